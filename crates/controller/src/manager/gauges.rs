//! The gauges that are computed from the caches at each scrape.

use kube::Resource;
use machinist_api::{
    Cluster, Machine, Time,
    condition::{Truth, types},
};
use machinist_runtime::meta::MetaExt;
use prometheus_client::metrics::gauge::Gauge;

use crate::{context::Context, deletion_step::DeletionStep};

pub(super) fn update(context: &Context) {
    let metrics = &context.metrics;
    update_deletions(context);
    update_health(context);
    let tombstones = context.tombstones.all();
    let watched = tombstones
        .filter(|it| it.valid().is_some_and(|it| context.settings.watches(&it.spec.cluster_namespace)));
    set(&metrics.tombstones, watched.count());

    let states: Vec<_> = context
        .clusters
        .all()
        .map(|it| it.valid().map_or(UNKNOWN, |it| connection_state(it, context)))
        .collect();
    for state in [REACHABLE, UNREACHABLE, UNKNOWN] {
        set(
            &metrics.clusters.get_or_create(&[("state", state)]),
            states.iter().filter(|it| **it == state).count(),
        );
    }
}

fn update_health(context: &Context) {
    let is_unhealthy = |machine: &Machine| {
        !machine.is_deleting()
            && (machine.node_problem().is_some() || machine.failed_health_check().is_some())
    };
    let unhealthy = context.machines.all().filter(|it| it.valid().is_some_and(|it| is_unhealthy(it)));
    set(&context.metrics.unhealthy, unhealthy.count());
    let is_braked =
        |cluster: &Cluster| cluster.status.iter().any(|it| it.conditions.is_true(types::MASS_FAILURE));
    let braked = context.clusters.all().filter(|it| it.valid().is_some_and(|it| is_braked(it)));
    set(&context.metrics.mass_failures, braked.count());
}

fn update_deletions(context: &Context) {
    let (metrics, now) = (&context.metrics, Time::now());
    let waiting: Vec<_> = (context.machines.all())
        .filter_map(|machine| {
            let age = now.since(machine.meta().deletion_timestamp.clone()?.into());
            Some((machine.valid().and_then(|machine| DeletionStep::current(machine)), age.as_secs()))
        })
        .collect();
    for step in DeletionStep::ALL.map(Some).into_iter().chain([None]) {
        let ages = waiting.iter().filter(|(current_step, _)| *current_step == step).map(|(_, age)| *age);
        let labels = [("step", step.map_or("other", DeletionStep::label))];
        set(&metrics.deletions_waiting.get_or_create(&labels), ages.clone().count());
        set(&metrics.oldest_deletion_seconds.get_or_create(&labels), ages.max().unwrap_or(0));
    }
}

const REACHABLE: &str = "reachable";
const UNREACHABLE: &str = "unreachable";
const UNKNOWN: &str = "unknown";

/// The value of the `state` label for a Cluster. A Cluster whose control plane is not initialized yet is
/// expected to be unreachable, so it counts as `unknown`.
fn connection_state(cluster: &Cluster, context: &Context) -> &'static str {
    let Some(status) = &cluster.status else { return UNKNOWN };
    let is_initialized = status.initialization.control_plane_initialized == Some(true)
        || status.conditions.is_true(types::CONTROL_PLANE_INITIALIZED)
        || cluster.spec.control_plane_ref.is_none() && !context.settings.is_companion();
    match status.conditions.get(types::REMOTE_CONNECTION_PROBE).map(|probe| probe.status) {
        Some(Truth::True) => REACHABLE,
        Some(Truth::False) if is_initialized => UNREACHABLE,
        _ => UNKNOWN,
    }
}

fn set(gauge: &Gauge, value: impl TryInto<i64>) {
    gauge.set(value.try_into().unwrap_or(i64::MAX));
}
