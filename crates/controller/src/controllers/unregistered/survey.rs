//! What one look at a group shows, in the terms that the decision takes.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::{Machine, condition::reasons, machine::DELETE_FIRST, unregistered::Policy};
use machinist_runtime::{error::Result, meta::MetaExt};

use super::{
    GroupState, Rules, evidence,
    family::{self, Family},
    hold,
    plan::{self, Entry, Fate, Hold, Situation},
    round::{self, Round},
    timing::Timekeeper,
};
use crate::{
    context::Context,
    group::Group,
    reconcile::step::{Step, Wait},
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
        state: &mut GroupState,
        source: Source,
    ) -> Result<Self> {
        let family = match source {
            Source::Cache => Family::cached(context, group),
            Source::Live => Family::fetch(context, group).await?,
        };
        let mut survey = Self::without_nodes(context, group, &family, state)?;
        let is_due = |(_, entry): &(_, Entry)| entry.is_dead() || entry.hold == Some(Hold::Open);
        if survey.obstacle.is_some() || !survey.machines.iter().any(is_due) {
            state.accessor = None;
            return Ok(survey);
        }
        let accessor = state.accessor.insert(context.workloads.accessor(&group.cluster_name()));
        if let Step::Waiting(wait) =
            evidence::check(context, (group, &family), &mut survey.machines, accessor, source).await?
        {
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

    fn without_nodes(
        context: &Context,
        group: &impl Group,
        family: &Family,
        state: &mut GroupState,
    ) -> Result<Self> {
        let (all, now, defaults) = (family.machines(), Timestamp::now(), Rules::defaults(&context.settings));
        let (rules, invalid) = match defaults.overridden_by(group) {
            Err(message) if family::is_group(group) => {
                (defaults, Some(Wait { reason: reasons::INVALID_ANNOTATION, message, deadline: None }))
            }
            rules => (rules.unwrap_or(defaults), None),
        };
        let template =
            if all.iter().all(|machine| machine.has_joined()) { 0 } else { round::template(context, group)? };
        let round = Round::stored(group).filter(|round| round.still_counts(template, &all, now.into()));

        let mut timekeeper = Timekeeper::new(context, &group.cluster_name(), rules.timeout, round, now);
        let mut machines = Vec::new();
        for (set, members) in &family.sets {
            let unpaused =
                family::unpaused(group).zip(family::unpaused(&**set)).map(|(one, other)| one.max(other));
            for machine in members {
                // A pause voids what was begun, and so does a Node.
                let is_void = unpaused.is_none() || machine.has_joined();
                let entry = Entry {
                    state: timekeeper.state(machine, unpaused, state),
                    hold: hold::of(machine, group).map(|hold| if is_void { Hold::Closed } else { hold }),
                    has_node: machine.has_joined() && !machine.is_deleting(),
                    is_marked: machine.is_annotated(DELETE_FIRST),
                };
                machines.push((machine.clone(), entry));
            }
        }
        // One that cannot be deleted must not keep the headroom from the others.
        machines.sort_by_cached_key(|(it, _)| {
            (state.refusals.get(&it.name_any()).copied(), it.created(), it.name_any())
        });

        let replicas = group.replicas().unwrap_or(0);
        let situation = Situation {
            policy: rules.policy,
            minimum: rules.minimum,
            replicas,
            is_rolling_out: family.is_rolling_out(group, now.into()),
            sets_have_followed: family.has_followed(replicas) || state.has_lingered_enough(),
        };
        let obstacle = invalid.or_else(|| timekeeper.standstill(&all));
        Ok(Self { rules, situation, machines, round, template, obstacle, deadline: timekeeper.deadline })
    }
}
