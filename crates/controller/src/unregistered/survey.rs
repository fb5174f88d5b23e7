//! What one look at a group shows, in the terms that the decision takes.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::{
    Machine, Time,
    condition::reasons,
    machine::{DELETE_FIRST, SKIP_REMEDIATION},
    unregistered::Policy,
};

use super::{
    Memory, Rules, clock,
    family::{self, Family},
    hold,
    nodes::{Lookout, Nodes},
    plan::{self, Entry, Fate, Hold, Limit, Situation, State},
    round::{self, Round},
};
use crate::{
    Context,
    error::Result,
    group::Group,
    meta::MetaExt,
    safeguard,
    step::{Step, Wait, proceed},
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Cache,
    /// Nothing is deleted, and no count lowered, on the strength of any other.
    Live,
}

pub(super) struct Survey {
    pub rules: Rules,
    pub situation: Situation,
    /// In the order in which the dead are to go.
    pub machines: Vec<(Arc<Machine>, Entry)>,
    /// The last one, if it still counts.
    pub round: Option<Round>,
    pub template: u32,
    /// Why nothing may be removed, whatever the policy.
    pub obstacle: Option<Wait>,
    /// When time alone changes something.
    pub deadline: Option<Duration>,
}

impl Survey {
    pub(super) async fn take(
        context: &Context,
        group: &impl Group,
        memory: &mut Memory,
        source: Source,
    ) -> Result<Self> {
        let family = match source {
            Source::Cache => Family::cached(context, group),
            Source::Live => Family::fetch(context, group).await?,
        };
        let (machines, now, defaults) = (family.machines(), Timestamp::now(), context.options.unregistered);
        let rules = if super::is_group(group) { defaults.overridden_by(group) } else { Ok(defaults) };
        let obstacle = rules.clone().err().map(|message| Wait {
            reason: reasons::INVALID_ANNOTATION,
            message,
            deadline: None,
        });
        let rules = rules.unwrap_or(defaults);
        let replicas = group.replicas().unwrap_or(0);
        let situation = Situation {
            policy: rules.policy,
            minimum: rules.minimum,
            replicas,
            is_rolling_out: family.is_rolling_out(group, now.into()),
            sets_have_followed: family.has_followed(replicas) || memory.has_lingered_enough(),
        };
        let mut survey = Self {
            rules,
            situation,
            machines: Vec::new(),
            round: None,
            template: 0,
            obstacle,
            deadline: None,
        };
        if machines.iter().any(|machine| !machine.has_joined()) {
            survey.template = round::template(context, group)?;
            survey.round =
                Round::stored(group).filter(|it| it.still_counts(survey.template, &machines, now.into()));
        }
        survey.enter(context, group, &family, memory, now);

        let is_due = |(_, entry): &(_, Entry)| entry.is_dead() || entry.hold == Some(Hold::Open);
        if survey.obstacle.is_some() || !survey.machines.iter().any(is_due) {
            memory.lookout = None;
            return Ok(survey);
        }
        let lookout = memory.lookout.get_or_insert_with(|| Lookout::new(context, group.cluster_name()));
        if let Step::Waiting(wait) = survey.verify(context, group, &family, lookout, source).await? {
            survey.recheck_in(wait.deadline);
            survey.obstacle = Some(wait);
        }
        Ok(survey)
    }

    /// Each Machine with its fate under the group's own policy.
    pub(super) fn fates(&self) -> Vec<(Arc<Machine>, Fate)> {
        self.fates_under(self.rules.policy)
    }

    pub(super) fn fates_under(&self, policy: Policy) -> Vec<(Arc<Machine>, Fate)> {
        let policy = if self.obstacle.is_some() { Policy::Ignore } else { policy };
        let (machines, entries): (Vec<_>, Vec<_>) = self.machines.iter().cloned().unzip();
        machines.into_iter().zip(plan::decide(Situation { policy, ..self.situation }, &entries)).collect()
    }

    /// Lists the Machines, as far as they can be judged without their Nodes.
    fn enter(
        &mut self,
        context: &Context,
        group: &impl Group,
        family: &Family,
        memory: &mut Memory,
        now: Timestamp,
    ) {
        let cluster = context.clusters.get(&group.cluster_name()).and_then(|it| it.valid().cloned());
        for (set, machines) in &family.sets {
            let unpaused =
                family::unpaused(group).zip(family::unpaused(&**set)).map(|(one, other)| one.max(other));
            for machine in machines {
                let state = match &machine.metadata.deletion_timestamp {
                    Some(deleted) => State::Deleting(age(deleted.0, now)),
                    None if machine.has_joined() => State::Alive,
                    None => (memory.clocks.start(machine, cluster.as_deref(), unpaused))
                        .map_or(State::Alive, |start| self.judge(machine, start, now)),
                };
                // A pause voids what was begun.
                let hold =
                    hold::of(machine, group).map(|hold| if unpaused.is_some() { hold } else { Hold::Closed });
                let has_node = machine.has_joined() && !machine.is_deleting();
                let entry = Entry { state, hold, has_node, is_marked: machine.is_annotated(DELETE_FIRST) };
                self.machines.push((machine.clone(), entry));
            }
        }
        memory.clocks.keep_only(self.machines.iter().map(|(machine, _)| &**machine));
        // One that cannot be deleted must not keep the headroom from the others.
        self.machines.sort_by_cached_key(|(it, _)| {
            (memory.refusals.get(&it.name_any()).copied(), it.created(), it.name_any())
        });
    }

    fn judge(&mut self, machine: &Machine, start: Time, now: Timestamp) -> State {
        let timeout = self.rules.timeout;
        let delay = self.round.and_then(|round| round.delay(machine.created(), timeout)).unwrap_or_default();
        let left = [timeout, timeout.saturating_add(delay)].map(|span| clock::remaining(start, span, now));
        self.recheck_in(left.into_iter().flatten().next());
        match left {
            [Some(_), _] => State::Alive,
            _ if machine.is_control_plane() || machine.is_annotated(SKIP_REMEDIATION) => {
                State::Spared(Limit::Exempt)
            }
            [None, Some(_)] => State::Spared(Limit::BackOff),
            [None, None] => State::Dead,
        }
    }

    /// Checks the dead against the Nodes, and the group against the safeguards.
    async fn verify<G: Group>(
        &mut self,
        context: &Context,
        group: &G,
        family: &Family,
        lookout: &mut Lookout,
        source: Source,
    ) -> Result<Step> {
        let nodes = proceed!(match source {
            Source::Cache => lookout.cached(context, self.rules.timeout)?,
            Source::Live => lookout.fetch(context, self.rules.timeout).await?,
        });
        proceed!(self.match_up(&nodes));
        proceed!(safeguard::check(context, group));
        proceed!(safeguard::check_cluster(context, &group.cluster_name())?);
        proceed!(family.not_moved());
        match source {
            Source::Cache => Ok(Step::Done(())),
            Source::Live => {
                safeguard::confirm(context, G::cache(context), group, Some(group.cluster_name())).await
            }
        }
    }

    fn match_up(&mut self, nodes: &Nodes) -> Step {
        for (machine, entry) in &mut self.machines {
            entry.has_node |= nodes.has_one_for(machine);
            if entry.has_node && entry.is_dead() {
                entry.state = State::Alive;
            }
        }
        let mut dead = self.machines.iter().filter(|(_, entry)| entry.is_dead());
        dead.find_map(|(machine, _)| nodes.suspect(machine)).map_or(Step::Done(()), |suspicion| {
            let remedy = "mend whatever sets the Nodes' provider IDs, or delete the Node if it is left over";
            Step::wait(reasons::UNMATCHED_NODES, format!("{suspicion}; {remedy}"))
        })
    }

    pub(super) fn recheck_in(&mut self, delay: Option<Duration>) {
        self.deadline = self.deadline.into_iter().chain(delay).min();
    }
}

/// At least how long ago a stored time is, given that it has lost its fraction of a second.
fn age(stored: Timestamp, now: Timestamp) -> Duration {
    Duration::try_from(now.duration_since(stored)).unwrap_or_default().saturating_sub(Duration::from_secs(1))
}
