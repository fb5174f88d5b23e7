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

use std::{
    collections::{HashMap, HashSet},
    marker::PhantomData,
    sync::Arc,
    time::{Duration, Instant},
};

use kube::ResourceExt;
pub(crate) use lone::LoneMachines;
use machinist_api::{Machine, Name, condition::reasons, unregistered::Policy};
use plan::{Fate, Hold};
use report::Account;
pub(crate) use rules::Rules;
use survey::{Source, Survey};

use crate::{
    Context, batch,
    error::{Error, Result},
    group::Group,
    meta::{MetaExt, only_version_differs},
    monitor::GaugeShare,
    queue::{Next, Reconciler},
    workload::ClusterAccessor,
};

/// How long a victim is held for sets that do not follow the count, or for a count that cannot be lowered.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Unregistered<G>(Arc<Context>, PhantomData<G>);

#[derive(Default)]
pub(crate) struct Memory {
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
    state: &'a mut Memory,
    /// The next step then follows at once, even if some other write has failed.
    has_advanced: bool,
}

impl<G> Unregistered<G> {
    pub(crate) fn new(context: &Arc<Context>) -> Self {
        Self(context.clone(), PhantomData)
    }
}

impl<G: Group> Reconciler for Unregistered<G> {
    type Object = G;
    type Memory = Memory;

    fn lane(group: &G) -> Option<Name> {
        Some(group.cluster_name())
    }

    fn rest(group: &G) -> Duration {
        group.rest()
    }

    async fn reconcile(&self, group: Arc<G>, state: &mut Memory) -> Result<Next> {
        let mut scope = Scope { context: &self.0, group, state, has_advanced: false };
        let mut survey = scope.survey(Source::Cache).await?;
        let mut outcome = Ok(());
        if scope.context.options.is_dry_run {
            dry_run::log(&mut scope, &survey);
        } else {
            outcome = scope.carry_out(&mut survey).await;
        }

        let fates = survey.fates();
        let account = match &outcome {
            Err(Error::Stale) => return Ok(scope.next(&survey, outcome)),
            Err(Error::Failed(why)) => Some(Account {
                reason: reasons::INTERNAL_ERROR,
                summary: why.clone(),
                details: String::new(),
            }),
            Ok(()) => Account::of(&survey, &fates, scope.context.options.is_dry_run),
        };
        let shown = report::show(&mut scope, account.as_ref()).await;
        Ok(scope.next(&survey, batch::first_error([outcome, shown])))
    }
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
        let latest = G::cache(self.context).fetch(&Name::of(&*self.group)).await?;
        self.group =
            latest.filter(|it| only_version_differs(it.meta(), self.group.meta())).ok_or(Error::Stale)?;
        Ok(())
    }

    async fn update(&mut self, edit: impl FnOnce(&mut G)) -> Result<()> {
        let outcome = G::cache(self.context).update(&mut self.group, edit).await;
        // The watch's echo of our own write does not wake the group's own reconciler.
        G::queue(self.context).wake(Name::of(&*self.group));
        outcome
    }

    fn next(self, survey: &Survey, outcome: Result<()>) -> Next {
        let state = self.state;
        state.keep_up_with(survey);
        let overdue = survey.machines.iter().filter(|(_, entry)| entry.is_dead()).count();
        state.overdue = Some(GaugeShare::of(&self.context.metrics.unregistered, overdue));
        let waits = survey.fates().into_iter().filter_map(|(_, fate)| match fate {
            Fate::Wait(left) => Some(left),
            Fate::Linger => state.lingering_since.map(|since| PATIENCE.saturating_sub(since.elapsed())),
            _ => None,
        });
        let deadline = waits.chain(survey.deadline).chain(self.has_advanced.then_some(Duration::ZERO)).min();
        Next { deadline, failure: outcome.err() }
    }
}

impl Memory {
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
pub(crate) fn concerns(machine: &Machine) -> bool {
    hold::is_on(machine) || !machine.has_joined() && !machine.is_deleting()
}
