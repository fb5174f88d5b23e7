//! Removes Machines that never get a Node. A Machine is "overdue" once it has had no Node for the whole
//! timeout.
//!
//! To trim an overdue Machine, the controller adds a finalizer, records the group's generation on the
//! Machine, and deletes the Machine. A few seconds later, if the generation is unchanged, it lowers the
//! group's `replicas`. Then it removes the finalizer.
//!
//! `snapshot` reads, `plan` decides, `act` writes, and `report` sets the condition and records Events.

mod act;
mod backoff;
mod dry_run;
mod evidence;
mod finalizer;
mod group_settings;
#[cfg(test)]
mod model;
mod nodes;
mod plan;
mod progress;
mod report;
mod sets;
mod snapshot;
mod timeout;
mod timeout_start;
mod ungrouped;
mod watches;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use kube::{ResourceExt, runtime::controller::Action};
use machinist_api::{Machine, MachineDeployment, MachineSet, Name, condition::reasons, unregistered::Policy};
use machinist_runtime::{
    controller::{PerObject, Queue, ReconcileError},
    error::{Error, Result},
    meta::{MetaExt, only_version_differs},
};
use plan::{FinalizerState, MachineAction};
use report::OverdueReport;
use snapshot::{GroupSnapshot, ReadFrom};

use crate::{
    context::Context,
    controllers::setup::{Registration, Setup},
    group::Group,
    metrics::GaugeShare,
    permissions::{CLUSTER_API, Permissions},
    reconcile::{batch, result::action},
    settings::{Settings, UNREGISTERED_CONTROLLER},
    workload::ClusterAccessor,
};

/// How long the finalizer is kept if the sets do not scale down, or if lowering `replicas` keeps failing.
const FINALIZER_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) const REGISTRATION: Registration =
    Registration { name: UNREGISTERED_CONTROLLER, permissions, start };

/// One instance reconciles MachineDeployments, and another reconciles MachineSets.
struct Reconciler {
    context: Arc<Context>,
    queue: Arc<Queue>,
    states: PerObject<GroupState>,
}

/// What the controller remembers about a group between reconciles.
#[derive(Default)]
struct GroupState {
    timeout_starts: timeout_start::TimeoutStarts,
    progress: progress::ProviderProgress,
    /// Set only while a Machine is overdue, so that a companion watches no Nodes the rest of the time.
    accessor: Option<Arc<ClusterAccessor>>,
    /// By Machine name: when this process deleted the Machine.
    deletions: HashMap<String, Instant>,
    /// By Machine name: since when its deletion has been failing. Machines with a later time are tried later.
    failed_deletions: HashMap<String, Instant>,
    /// Since when a Machine has had an outdated finalizer.
    waiting_for_sets_since: Option<Instant>,
    /// Since when lowering `replicas` has been failing.
    failing_since: Option<Instant>,
    events: report::EventDeduplicator,
    dry_run: dry_run::DryRunState,
    overdue: Option<GaugeShare>,
}

struct Scope<'a, G> {
    context: &'a Context,
    /// The latest known version of the group, including the writes of this reconcile.
    group: Arc<G>,
    state: &'a mut GroupState,
    began: Instant,
}

fn permissions(settings: &Settings, needed: &mut Permissions) {
    needed.add_workload_access(settings);
    if !settings.dry_run {
        let watched = settings.watched_namespace();
        needed.add(
            watched,
            CLUSTER_API,
            "machinedeployments machinedeployments/status machinesets machinesets/status",
            "patch",
        );
        needed.add(watched, CLUSTER_API, "machines", "patch delete");
    }
}

fn start(setup: &mut Setup) {
    let watches = Arc::new(watches::Watches {
        context: setup.context.clone(),
        deployments: start_for::<MachineDeployment>(setup),
        sets: start_for::<MachineSet>(setup),
        machines: ungrouped::start(setup),
    });
    setup.add_task("the event handlers for unregistered Machines", watches.subscribe());
}

fn start_for<G: Group>(setup: &mut Setup) -> Arc<Queue> {
    let queue = Queue::new();
    let reconciler =
        Reconciler { context: setup.context.clone(), states: PerObject::new(&queue), queue: queue.clone() };
    let controller = setup
        .controller(&REGISTRATION, G::cache(&setup.context), &queue)
        .limit_by_cluster(G::cluster_name)
        .min_interval(G::min_reconcile_interval)
        .run(reconcile, error_policy, Arc::new(reconciler));
    setup.add("the controller for unregistered Machines in groups", controller);
    queue
}

async fn reconcile<G: Group>(group: Arc<G>, reconciler: Arc<Reconciler>) -> Result<Action, ReconcileError> {
    let mut state = reconciler.states.lock(&*group).await;
    let mut scope = Scope { context: &reconciler.context, group, state: &mut state, began: Instant::now() };
    let mut snapshot = scope.snapshot(ReadFrom::Cache).await?;
    let mut outcome = Ok(());
    if scope.context.settings.dry_run {
        dry_run::log(&mut scope, &snapshot);
    } else {
        outcome = scope.apply(&mut snapshot).await;
    }

    let actions = snapshot.actions();
    let report = match &outcome {
        Err(Error::Stale) => return scope.into_action(&snapshot, outcome),
        Err(Error::Failed(why)) => Some(OverdueReport {
            reason: reasons::INTERNAL_ERROR,
            summary: why.clone(),
            details: String::new(),
        }),
        Ok(()) => OverdueReport::of(&snapshot, &actions, &G::kind(&()), scope.context.settings.dry_run),
    };
    let published = report::publish(&mut scope, report.as_ref()).await;
    scope.into_action(&snapshot, batch::first_error([outcome, published]))
}

fn error_policy(group: &impl Group, error: &ReconcileError, reconciler: &Reconciler) -> Action {
    reconciler.queue.retry_with_backoff(group, error)
}

impl<G: Group> Scope<'_, G> {
    async fn snapshot(&mut self, from: ReadFrom) -> Result<GroupSnapshot> {
        GroupSnapshot::take(self.context, &*self.group, self.state, from).await
    }

    /// If the cached snapshot shows nothing to delete or to scale down, only finalizers are removed.
    /// Otherwise everything is read from the API server and decided again.
    async fn apply(&mut self, snapshot: &mut GroupSnapshot) -> Result<()> {
        let actions = snapshot.actions();
        let removed_finalizers = act::remove_finalizers(self, &actions).await;
        let is_due = |wanted: &[MachineAction]| actions.iter().any(|(_, action)| wanted.contains(action));
        if !is_due(&[MachineAction::Trim, MachineAction::Replace, MachineAction::LowerReplicas]) {
            self.state.failing_since = None;
            return removed_finalizers;
        }
        let acted = async {
            *snapshot = self.snapshot(ReadFrom::ApiServer).await?;
            self.refresh_resource_version().await?;
            let actions = snapshot.actions();
            for (machine, action) in actions.iter().filter(|(_, action)| *action != MachineAction::Nothing) {
                tracing::debug!(
                    machine = machine.name_any(),
                    decision = ?action,
                    "decided about a Machine that has not joined"
                );
            }
            act::lower_replicas(self, snapshot, &actions).await?;
            act::remove(self, snapshot, &actions).await
        };
        let acted = acted.await;

        // The finalizer must not stay forever, because the Machine cannot be replaced while it has the
        // finalizer.
        let is_failing = is_due(&[MachineAction::LowerReplicas]) && acted.is_err();
        self.state.failing_since = is_failing.then(|| self.state.failing_since.unwrap_or_else(Instant::now));
        if finalizer_timed_out(self.state.failing_since) {
            act::remove_finalizers(self, &snapshot.actions_under(Policy::Ignore)).await?;
        }
        batch::first_error([removed_finalizers, acted])
    }

    /// Reads the group's latest resourceVersion. The status of a busy group changes while its Machines are
    /// listed, so every write with the old resourceVersion would conflict.
    async fn refresh_resource_version(&mut self) -> Result<()> {
        let latest = G::cache(self.context).api.get(&Name::of(&*self.group)).await?;
        self.group =
            latest.filter(|it| only_version_differs(it.meta(), self.group.meta())).ok_or(Error::Stale)?;
        Ok(())
    }

    async fn update(&mut self, edit: impl FnOnce(&mut G)) -> Result<()> {
        G::cache(self.context).update(&mut self.group, edit).await
    }

    fn into_action(self, snapshot: &GroupSnapshot, outcome: Result<()>) -> Result<Action, ReconcileError> {
        let state = self.state;
        state.update(snapshot);
        let overdue = snapshot.machines.iter().filter(|(_, facts)| facts.is_overdue()).count();
        state.overdue = Some(GaugeShare::of(&self.context.metrics.unregistered, overdue));
        let waits = snapshot.actions().into_iter().filter_map(|(_, action)| match action {
            MachineAction::Wait(left) => Some(left),
            MachineAction::WaitForSets => {
                state.waiting_for_sets_since.map(|since| FINALIZER_TIMEOUT.saturating_sub(since.elapsed()))
            }
            _ => None,
        });
        // The back-off may be longer than the finalizer's timeout. This counts from the start of the reconcile,
        // in case the timeout ended after `apply` had checked it.
        let until_finalizer_timeout = state
            .failing_since
            .and_then(|since| (since + FINALIZER_TIMEOUT).checked_duration_since(self.began));
        action(waits.chain(snapshot.deadline).chain(until_finalizer_timeout).min(), outcome.err())
    }
}

impl GroupState {
    /// Updates the timer for outdated finalizers, and forgets the Machines that have joined or are gone.
    fn update(&mut self, snapshot: &GroupSnapshot) {
        let is_waiting_for_sets =
            snapshot.machines.iter().any(|(_, facts)| facts.finalizer == Some(FinalizerState::Outdated));
        self.waiting_for_sets_since =
            is_waiting_for_sets.then(|| self.waiting_for_sets_since.unwrap_or_else(Instant::now));
        let unjoined =
            || snapshot.machines.iter().map(|(machine, _)| &**machine).filter(|it| !it.has_joined());
        let names: HashSet<_> = unjoined().map(ResourceExt::name_any).collect();
        self.failed_deletions.retain(|name, _| names.contains(name));
        self.deletions.retain(|name, _| names.contains(name));
        self.timeout_starts.retain(unjoined());
        self.progress.retain(unjoined());
    }

    fn wait_for_sets_timed_out(&self) -> bool {
        finalizer_timed_out(self.waiting_for_sets_since)
    }
}

fn finalizer_timed_out(since: Option<Instant>) -> bool {
    since.is_some_and(|since| since.elapsed() >= FINALIZER_TIMEOUT)
}

/// Whether the controller may have to act on this Machine, or report it.
fn is_relevant(machine: &Machine) -> bool {
    finalizer::is_set(machine) || !machine.has_joined() && !machine.is_deleting()
}
