//! The Cluster reconciler. It implements only what Machines and providers need from a Cluster.

mod cascade;
mod control_plane_deletion;
mod deletion;
mod kubeconfig;
mod local;
mod orphan_nodes;
mod orphan_objects;
mod providers;
mod summary;
mod watches;

use std::{collections::HashSet, sync::Arc, time::Duration};

use kube::{ResourceExt, runtime::controller::Action};
pub(crate) use local::prepare;
use machinist_api::{
    Cluster, Name, Time,
    cluster::{ClusterSpec, ClusterStatus, Endpoint, FINALIZER, Phase},
    condition::{
        Gate,
        Polarity::{Negative, Positive},
        Truth, reasons, types,
    },
};
use machinist_runtime::{
    controller::{PerObject, Queue, ReconcileError},
    error::Result,
    meta::MetaExt,
};
use parking_lot::Mutex;

use crate::{
    context::Context,
    controllers::setup::{Registration, Setup},
    index::Key,
    permissions::{CLUSTER_API, Permissions},
    reconcile::{
        result::{ConditionValue, ReconcileResult, summarize},
        status::write_status,
    },
    safeguard,
    settings::{CLUSTER_CONTROLLER, Settings},
    workload::ClusterAccessor,
};

pub(super) const REGISTRATION: Registration = Registration { name: CLUSTER_CONTROLLER, permissions, start };

/// A reconcile reads each of the Cluster's Machines, Nodes and provider objects from the caches. With this much time
/// between two reconciles for each Machine, that takes the same small share of the CPU in a Cluster of any size.
const INTERVAL_PER_MACHINE: Duration = Duration::from_millis(1);

struct Reconciler {
    context: Arc<Context>,
    queue: Arc<Queue>,
    /// Holding a Cluster's accessor keeps its connection open.
    accessors: PerObject<Option<Arc<ClusterAccessor>>>,
    /// The UIDs of the Clusters for which the watch saw the deletion start without `--cascade=orphan`.
    seen_cascading: Mutex<HashSet<String>>,
    outdated: Arc<summary::Outdated>,
    last_summaries: PerObject<summary::LastReport>,
}

/// The state of one reconcile of one Cluster.
struct Scope<'a> {
    context: &'a Context,
    cluster: Arc<Cluster>,
    /// The status to write at the end of the reconcile. Its conditions are collected separately, in `result`.
    status: ClusterStatus,
    result: ReconcileResult,
}

fn permissions(settings: &Settings, needed: &mut Permissions) {
    let watched = settings.watched_namespace();
    needed.add(watched, CLUSTER_API, "clusters clusters/status", "patch");
    needed.add(watched, CLUSTER_API, "machinedeployments machinesets machines", "delete");
    needed.add(watched, "", "secrets", "patch");
    if settings.local_cluster.is_some() {
        needed.add(watched, CLUSTER_API, "clusters", "create");
    }
    needed.add_workload_access(settings);
}

fn start(setup: &mut Setup) {
    let (context, queue) = (setup.context.clone(), Queue::new());
    let reconciler = Arc::new(Reconciler {
        context: context.clone(),
        accessors: PerObject::new(&queue),
        queue: queue.clone(),
        seen_cascading: Mutex::default(),
        outdated: Arc::default(),
        last_summaries: PerObject::new(&queue),
    });
    watches::subscribe(&reconciler);
    setup.add_task(
        "the updates of Clusters' counts",
        reconciler.outdated.clone().enqueue_in_batches(queue.clone()),
    );
    let machines = context.machines.clone();
    let min_interval = move |cluster: &Cluster| {
        let count = machines.count(&Key::Cluster(Name::of(cluster)));
        INTERVAL_PER_MACHINE.saturating_mul(count.try_into().unwrap_or(u32::MAX))
    };
    let controller = setup
        .controller(&REGISTRATION, &context.clusters, &queue)
        .limit_by_cluster(Name::of)
        .min_interval(min_interval)
        .run(reconcile, error_policy, reconciler);
    setup.add("the Cluster controller", controller);
    if let Some(name) = &context.settings.local_cluster {
        setup.add_task(
            "the task that creates the local Cluster",
            local::recreate_when_deleted(context.clone(), name.clone()),
        );
    }
    setup.add_task("the discovery of provider kinds", orphan_objects::watch_kinds_in_use(context, queue));
}

async fn reconcile(cluster: Arc<Cluster>, reconciler: Arc<Reconciler>) -> Result<Action, ReconcileError> {
    if cluster.is_past_finalizer(FINALIZER) {
        return Ok(Action::await_change());
    }
    let (context, mut accessor) = (&*reconciler.context, reconciler.accessors.lock(&*cluster).await);
    let accessor = accessor.insert(context.workloads.accessor(&Name::of(&*cluster)));
    let pause = safeguard::paused_condition(&*cluster, Some(&cluster));
    let status = cluster.status.clone().unwrap_or_default();
    let mut scope =
        Scope { context, result: ReconcileResult::new(status.conditions.clone()), cluster, status };
    let is_paused = pause.status == Truth::True;
    scope.result.set_condition(types::PAUSED, pause);
    let prepare = |cluster: &mut Cluster| {
        cluster.add_finalizer(FINALIZER);
        keep_spec_from_emptying(&mut cluster.spec);
    };
    let finalizer_added = context.clusters.update(&mut scope.cluster, prepare).await;
    if scope.result.continue_on_error(types::INFRASTRUCTURE_READY, finalizer_added)?.is_none() || is_paused {
        return scope.report(is_paused).await;
    }

    let is_reachable = scope.observe_connection(accessor);
    control_plane_deletion::report(&mut scope, is_reachable);

    if scope.cluster.is_deleting() {
        let was_seen_cascading =
            reconciler.seen_cascading.lock().contains(&scope.cluster.uid().unwrap_or_default());
        let outcome = deletion::run(context, &mut scope.cluster, accessor, was_seen_cascading).await;
        if scope.result.record_deletion_outcome(outcome)? {
            return Ok(Action::await_change());
        }
    } else {
        scope.result.set_condition(types::DELETING, ConditionValue::no(reasons::NOT_DELETING, ""));
        providers::sync(&mut scope, is_reachable).await?;
        let reported = orphan_nodes::report(&mut scope, accessor).await;
        scope.result.continue_on_error(types::ORPHAN_NODES, reported)?;
        let reported = orphan_objects::report(&mut scope, accessor).await;
        scope.result.continue_on_error(types::ORPHAN_OBJECTS, reported)?;
        let protected = kubeconfig::protect(context, &scope.cluster, accessor).await;
        scope.result.continue_on_error(types::KUBECONFIG_ACCEPTED, protected)?;
    }
    let mut last_summary = reconciler.last_summaries.lock(&*scope.cluster).await;
    summary::report_if_due(&mut scope, &mut last_summary, &reconciler.outdated);
    scope.report(false).await
}

/// `clusterctl move` ends by removing `paused`, and Cluster API's CRD refuses an empty spec. So a spec that has
/// nothing else gets a gate for a condition that `Available` includes anyway.
fn keep_spec_from_emptying(spec: &mut ClusterSpec) {
    if *spec == (ClusterSpec { paused: Some(true), ..ClusterSpec::default() }) {
        spec.availability_gates
            .push(Gate { condition_type: types::REMOTE_CONNECTION_PROBE.into(), polarity: None });
    }
}

fn error_policy(cluster: &Cluster, error: &ReconcileError, reconciler: &Reconciler) -> Action {
    reconciler.queue.retry_with_backoff(cluster, error)
}

impl Scope<'_> {
    /// Sets the kubeconfig and connection conditions. Returns whether the workload cluster is reachable.
    fn observe_connection(&mut self, accessor: &ClusterAccessor) -> bool {
        if let Some(condition) = accessor.kubeconfig_condition() {
            self.result.set_condition(types::KUBECONFIG_ACCEPTED, condition);
        }
        let probe = match accessor.connection().map_err(|outage| outage.cause) {
            Ok(_) => ConditionValue::yes(reasons::PROBE_SUCCEEDED),
            Err(Some(cause)) => ConditionValue::no(reasons::PROBE_FAILED, cause),
            Err(None) => return false,
        };
        let is_reachable = probe.status == Truth::True;
        self.result.set_condition(types::REMOTE_CONNECTION_PROBE, probe);
        is_reachable
    }

    async fn report(mut self, is_paused: bool) -> Result<Action, ReconcileError> {
        let (now, generation) = (Time::now(), self.cluster.metadata.generation);
        self.status.conditions = self.result.conditions(generation, now);
        if !is_paused {
            let available = availability(&self.cluster, &self.status);
            self.status.conditions.set(available.into_condition(types::AVAILABLE, generation, now));
            self.status.phase = Some(phase(&self.cluster, &self.status));
            self.status.update_deprecated();
            if !self.result.has_failed() {
                self.status.observed_generation = generation;
            }
        }
        let Context { clusters, events, .. } = self.context;
        let edit = |cluster: &mut Cluster| cluster.status = Some(self.status);
        write_status(clusters, events, &mut self.cluster, |it| Some(&it.status.as_ref()?.conditions), edit)
            .await?;
        self.result.into_action()
    }
}

fn availability(cluster: &Cluster, status: &ClusterStatus) -> ConditionValue {
    let parts = [
        (types::DELETING, Negative),
        (types::INFRASTRUCTURE_READY, Positive),
        (types::CONTROL_PLANE_AVAILABLE, Positive),
        (types::REMOTE_CONNECTION_PROBE, Positive),
        (types::WORKERS_AVAILABLE, Positive),
    ];
    let reasons = [reasons::AVAILABLE, reasons::NOT_AVAILABLE, reasons::AVAILABLE_UNKNOWN];
    summarize(&status.conditions, &parts, &cluster.spec.availability_gates, reasons)
}

fn phase(cluster: &Cluster, status: &ClusterStatus) -> Phase {
    // A cluster that already exists needs no `controlPlaneEndpoint`, because its kubeconfig has the address.
    let has_address = cluster.spec.control_plane_endpoint.as_ref().is_some_and(Endpoint::is_complete)
        || status.initialization.control_plane_initialized == Some(true);
    if cluster.is_deleting() {
        Phase::Deleting
    } else if status.initialization.infrastructure_provisioned == Some(true) && has_address {
        Phase::Provisioned
    } else if cluster.spec.infrastructure_ref.is_some() || cluster.spec.control_plane_ref.is_some() {
        Phase::Provisioning
    } else {
        Phase::Pending
    }
}
