//! The counts and conditions that summarize a Cluster's control plane, groups and Machines.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use kube::ResourceExt;
use machinist_api::{
    Machine, MachineDeployment, MachineSet, Name,
    cluster::Counts,
    condition::{Truth, reasons, types},
    keys,
    replacement::Cause,
    version::VersionCount,
};
use machinist_runtime::{controller::Queue, meta::MetaExt, text::join_first_few};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use super::Scope;
use crate::{
    group::{
        Group,
        status::{Aggregate, count, replacements, versions},
    },
    index::Key,
    infrastructure::provider::{Contract, ProviderObject},
    reconcile::result::ConditionValue,
};

/// Changes are collected for this long, so that a Cluster's status is not written for each change to each Machine.
const BATCH_INTERVAL: Duration = Duration::from_secs(1);

/// The conditions that are true for the Cluster if they are for any of its parts, each with its reasons for
/// true and for false.
const PROGRESS: [(&str, &str, &str); 3] = [
    (types::ROLLING_OUT, reasons::ROLLING_OUT, reasons::NOT_ROLLING_OUT),
    (types::SCALING_UP, reasons::SCALING_UP, reasons::NOT_SCALING_UP),
    (types::SCALING_DOWN, reasons::SCALING_DOWN, reasons::NOT_SCALING_DOWN),
];

/// The Clusters whose summary may be out of date.
#[derive(Default)]
pub(super) struct Outdated {
    clusters: Mutex<HashSet<Name>>,
    added: Notify,
}

impl Outdated {
    pub(super) fn add(&self, cluster: Name) {
        self.clusters.lock().insert(cluster);
        self.added.notify_one();
    }

    /// Runs until shutdown.
    pub(super) async fn enqueue_in_batches(self: Arc<Self>, queue: Arc<Queue>) {
        loop {
            self.added.notified().await;
            sleep(BATCH_INTERVAL).await;
            queue.enqueue_all(std::mem::take(&mut *self.clusters.lock()));
        }
    }
}

/// What a Cluster consists of.
struct Parts {
    control_plane: Option<(String, Arc<ProviderObject>, Contract)>,
    deployments: Vec<Arc<MachineDeployment>>,
    /// The MachineSets that have no MachineDeployment.
    sets: Vec<Arc<MachineSet>>,
    control_plane_machines: Vec<Arc<Machine>>,
    workers: Vec<Arc<Machine>>,
}

/// When a Cluster's summary was last computed, and for which generation.
#[derive(Default)]
pub(super) struct LastReport(Option<(Instant, Option<i64>)>);

/// Other events reconcile a Cluster too. If one comes soon after the last report, the summary waits for the next batch.
pub(super) fn report_if_due(scope: &mut Scope<'_>, last: &mut LastReport, outdated: &Outdated) {
    let generation = scope.cluster.metadata.generation;
    if last.0.is_some_and(|(at, earlier)| earlier == generation && at.elapsed() < BATCH_INTERVAL) {
        return outdated.add(Name::of(&*scope.cluster));
    }
    last.0 = Some((Instant::now(), generation));
    report(scope);
}

fn report(scope: &mut Scope<'_>) {
    let parts = Parts::cached(scope);
    let control_plane = match (&scope.cluster.spec.control_plane_ref, &parts.control_plane) {
        (None, _) => counts(&parts.control_plane_machines, not_deleting(&parts.control_plane_machines)),
        (Some(_), Some((_, object, contract))) => object.control_plane_counts(*contract),
        (Some(_), None) => Counts::default(),
    };
    let (status, stores_versions) = (&mut scope.status, scope.context.providers.serves_v1_14_fields());
    for (stored, mut new) in [
        (&mut status.control_plane, control_plane),
        (&mut status.workers, counts(&parts.workers, parts.desired_workers())),
    ] {
        new.versions.truncate(if stores_versions { VersionCount::MAX_COUNT } else { 0 });
        new.upgrade_plan = stored.take().map(|it| it.upgrade_plan).unwrap_or_default();
        *stored = Some(new).filter(|it| *it != Counts::default());
    }

    for (type_, aggregate, machines) in [
        (types::CONTROL_PLANE_MACHINES_READY, Aggregate::READY, &parts.control_plane_machines),
        (types::CONTROL_PLANE_MACHINES_UP_TO_DATE, Aggregate::UP_TO_DATE, &parts.control_plane_machines),
        (types::WORKER_MACHINES_READY, Aggregate::READY, &parts.workers),
        (types::WORKER_MACHINES_UP_TO_DATE, Aggregate::UP_TO_DATE, &parts.workers),
    ] {
        scope.result.set_condition(type_, aggregate.of_stored(machines));
    }
    scope.result.set_condition(types::WORKERS_AVAILABLE, parts.workers_available());
    for (type_, yes, no) in PROGRESS {
        scope.result.set_condition(type_, true_if_any(join_first_few(parts.lines(type_), "\n"), yes, no));
    }
    let repairs = replacements(&[parts.control_plane_machines, parts.workers].concat(), Cause::is_repair);
    scope.result.set_condition(
        types::REMEDIATING,
        true_if_any(repairs, reasons::REMEDIATING, reasons::NOT_REMEDIATING),
    );
}

impl Parts {
    fn cached(scope: &Scope<'_>) -> Self {
        let (context, name) = (scope.context, Name::of(&*scope.cluster));
        let control_plane = scope.cluster.spec.control_plane_ref.as_ref().and_then(|reference| {
            let kind = context.providers.kind(reference).ok()?;
            Some((reference.to_string(), kind.cached(&name.sibling(&reference.name)).ok()??, kind.contract))
        });
        let key = Key::Cluster(name);
        let (mut deployments, mut sets) = (context.deployments.find(&key), context.sets.find(&key));
        sets.retain(|set| set.controller_name::<MachineDeployment>().is_none());
        deployments.sort_by_key(|it| it.name_any());
        sets.sort_by_key(|it| it.name_any());
        let (control_plane_machines, workers) =
            context.machines.find(&key).into_iter().partition(|machine| machine.is_control_plane());
        Self { control_plane, deployments, sets, control_plane_machines, workers }
    }

    fn desired_workers(&self) -> usize {
        fn desired<G: Group>(groups: &[Arc<G>]) -> usize {
            groups.iter().filter(|it| !it.is_deleting()).filter_map(|it| it.replicas()).sum()
        }
        let is_ungrouped =
            |it: &&Arc<Machine>| !it.is_deleting() && !it.labels().contains_key(keys::group::SET_NAME);
        desired(&self.deployments) + desired(&self.sets) + self.workers.iter().filter(is_ungrouped).count()
    }

    /// As in Cluster API, only MachineDeployments count.
    fn workers_available(&self) -> ConditionValue {
        if self.deployments.is_empty() {
            return ConditionValue::yes(reasons::NO_WORKERS);
        }
        let problems = self.deployments.iter().filter_map(|deployment| {
            let condition = deployment.status().and_then(|it| it.conditions.get(types::AVAILABLE));
            let (status, why) =
                condition.map_or((Truth::Unknown, "not reported yet"), |it| (it.status, &it.message));
            (status != Truth::True)
                .then(|| (status, format!("* MachineDeployment {}: {why}", deployment.name_any())))
        });
        ConditionValue::worst(
            problems,
            [reasons::AVAILABLE, reasons::NOT_AVAILABLE, reasons::AVAILABLE_UNKNOWN],
        )
    }

    /// A line for each part whose condition of this type is true.
    fn lines(&self, type_: &str) -> Vec<String> {
        fn line(part: &str, message: &str) -> String {
            format!("* {part}: {}", message.lines().next().unwrap_or_default())
        }
        fn of_group<G: Group>(group: &G, type_: &str) -> Option<String> {
            let condition = group.status()?.conditions.get(type_).filter(|it| it.status == Truth::True)?;
            Some(line(&format!("{} {}", G::kind(&()), group.name_any()), &condition.message))
        }
        let control_plane = self.control_plane.iter().filter_map(|(name, object, _)| {
            let condition = object.mirror(type_, type_, type_).filter(|it| it.status == Truth::True)?;
            Some(line(name, &condition.message))
        });
        control_plane
            .chain(self.deployments.iter().filter_map(|it| of_group(&**it, type_)))
            .chain(self.sets.iter().filter_map(|it| of_group(&**it, type_)))
            .collect()
    }
}

fn not_deleting(machines: &[Arc<Machine>]) -> usize {
    machines.iter().filter(|machine| !machine.is_deleting()).count()
}

fn counts(machines: &[Arc<Machine>], desired: usize) -> Counts {
    let stored = |count: usize| i32::try_from(count).ok();
    Counts {
        desired_replicas: stored(desired),
        replicas: stored(machines.len()),
        ready_replicas: stored(count(machines, types::READY)),
        available_replicas: stored(count(machines, types::AVAILABLE)),
        up_to_date_replicas: stored(count(machines, types::UP_TO_DATE)),
        versions: versions(machines),
        upgrade_plan: Vec::new(),
    }
}

fn true_if_any(lines: String, yes: &str, no: &str) -> ConditionValue {
    if lines.is_empty() { ConditionValue::no(no, "") } else { ConditionValue::new(Truth::True, yes, lines) }
}
