//! Removing Machines that never join.
//!
//! A victim is held by a finalizer that records its group's generation, and deleted. A few seconds later the count is
//! lowered, if that generation still stands, and the victim is let go. `plan` decides, and `act` writes.

mod act;
mod clock;
mod dry_run;
mod evidence;
mod family;
mod hold;
mod lone;
#[cfg(test)]
mod model;
mod nodes;
mod plan;
mod progress;
mod report;
mod round;
mod rules;
mod survey;
mod timing;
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
use plan::{Fate, Hold};
use report::Account;
use rules::Rules;
use survey::{Source, Survey};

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

/// How long a victim is held for sets that do not follow the count, or for a count that cannot be lowered.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) const REGISTRATION: Registration =
    Registration { name: UNREGISTERED_CONTROLLER, permissions, start };

/// There is one for MachineDeployments, and one for MachineSets.
struct Reconciler {
    context: Arc<Context>,
    queue: Arc<Queue>,
    states: PerObject<GroupState>,
}

#[derive(Default)]
struct GroupState {
    clocks: clock::Clocks,
    progress: progress::Progress,
    /// Held only while a Machine is overdue, so that a companion watches no Nodes while all is well.
    accessor: Option<Arc<ClusterAccessor>>,
    /// When we deleted each victim.
    deletions: HashMap<String, Instant>,
    /// The Machines whose removal has been refused, and their places in the line.
    refusals: HashMap<String, Instant>,
    lingering_since: Option<Instant>,
    failing_since: Option<Instant>,
    herald: report::Herald,
    rehearsal: dry_run::Rehearsal,
    overdue: Option<GaugeShare>,
}

struct Scope<'a, G> {
    context: &'a Context,
    /// As stored, our own writes included.
    group: Arc<G>,
    state: &'a mut GroupState,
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
        machines: lone::start(setup),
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
    let mut scope = Scope { context: &reconciler.context, group, state: &mut state };
    let mut survey = scope.survey(Source::Cache).await?;
    let mut outcome = Ok(());
    if scope.context.settings.dry_run {
        dry_run::log(&mut scope, &survey);
    } else {
        outcome = scope.carry_out(&mut survey).await;
    }

    let fates = survey.fates();
    let account = match &outcome {
        Err(Error::Stale) => return scope.into_action(&survey, outcome),
        Err(Error::Failed(why)) => {
            Some(Account { reason: reasons::INTERNAL_ERROR, summary: why.clone(), details: String::new() })
        }
        Ok(()) => Account::of(&survey, &fates, scope.context.settings.dry_run),
    };
    let shown = report::show(&mut scope, account.as_ref()).await;
    scope.into_action(&survey, batch::first_error([outcome, shown]))
}

fn error_policy(group: &impl Group, error: &ReconcileError, reconciler: &Reconciler) -> Action {
    reconciler.queue.retry_with_backoff(group, error)
}

impl<G: Group> Scope<'_, G> {
    async fn survey(&mut self, source: Source) -> Result<Survey> {
        Survey::take(self.context, &*self.group, self.state, source).await
    }

    /// The cache is believed when it shows nothing to remove. Otherwise all is read afresh, and decided again.
    async fn carry_out(&mut self, survey: &mut Survey) -> Result<()> {
        let fates = survey.fates();
        let released = act::release(self, &fates).await;
        let is_due = |wanted: &[Fate]| fates.iter().any(|(_, fate)| wanted.contains(fate));
        if !is_due(&[Fate::Trim, Fate::Replace, Fate::Pay]) {
            self.state.failing_since = None;
            return released;
        }
        let acted = async {
            *survey = self.survey(Source::Live).await?;
            self.catch_up_with_status().await?;
            let fates = survey.fates();
            for (machine, fate) in fates.iter().filter(|(_, fate)| *fate != Fate::Free) {
                tracing::debug!(machine = machine.name_any(), decision = ?fate, "decided about a Machine that has not joined");
            }
            act::pay(self, survey, &fates).await?;
            act::remove(self, survey, &fates).await
        };
        let acted = acted.await;

        // A victim that was held for ever would keep a place that nothing can fill.
        let is_failing = is_due(&[Fate::Pay]) && acted.is_err();
        self.state.failing_since = is_failing.then(|| self.state.failing_since.unwrap_or_else(Instant::now));
        if has_run_out(self.state.failing_since) {
            act::release(self, &survey.fates_under(Policy::Ignore)).await?;
        }
        batch::first_error([released, acted])
    }

    /// A busy group's status changes while its Machines are listed, and would fail every write that is pinned to it.
    async fn catch_up_with_status(&mut self) -> Result<()> {
        let latest = G::cache(self.context).api.get(&Name::of(&*self.group)).await?;
        self.group =
            latest.filter(|it| only_version_differs(it.meta(), self.group.meta())).ok_or(Error::Stale)?;
        Ok(())
    }

    async fn update(&mut self, edit: impl FnOnce(&mut G)) -> Result<()> {
        G::cache(self.context).update(&mut self.group, edit).await
    }

    fn into_action(self, survey: &Survey, outcome: Result<()>) -> Result<Action, ReconcileError> {
        let state = self.state;
        state.keep_up_with(survey);
        let overdue = survey.machines.iter().filter(|(_, entry)| entry.is_dead()).count();
        state.overdue = Some(GaugeShare::of(&self.context.metrics.unregistered, overdue));
        let waits = survey.fates().into_iter().filter_map(|(_, fate)| match fate {
            Fate::Wait(left) => Some(left),
            Fate::Linger => state.lingering_since.map(|since| PATIENCE.saturating_sub(since.elapsed())),
            _ => None,
        });
        action(waits.chain(survey.deadline).min(), outcome.err())
    }
}

impl GroupState {
    fn keep_up_with(&mut self, survey: &Survey) {
        let is_lingering = survey.machines.iter().any(|(_, entry)| entry.hold == Some(Hold::Closed));
        self.lingering_since = is_lingering.then(|| self.lingering_since.unwrap_or_else(Instant::now));
        let unjoined = || survey.machines.iter().map(|(machine, _)| &**machine).filter(|it| !it.has_joined());
        let names: HashSet<_> = unjoined().map(ResourceExt::name_any).collect();
        self.refusals.retain(|name, _| names.contains(name));
        self.deletions.retain(|name, _| names.contains(name));
        self.clocks.keep_only(unjoined());
        self.progress.keep_only(unjoined());
    }

    fn has_lingered_enough(&self) -> bool {
        has_run_out(self.lingering_since)
    }
}

fn has_run_out(since: Option<Instant>) -> bool {
    since.is_some_and(|since| since.elapsed() >= PATIENCE)
}

/// Whether there may be something to do or to say about this Machine.
fn concerns(machine: &Machine) -> bool {
    hold::is_on(machine) || !machine.has_joined() && !machine.is_deleting()
}
