//! Saying which Machines never joined, what keeps them, and what would remove them.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::{api::core::v1::ObjectReference, jiff::SignedDuration};
use kube::{Resource, ResourceExt};
use machinist_api::{
    Machine, Time,
    condition::{Truth, reasons, types},
    keys::group::MIN_SIZE,
    machine::{DELETE_FIRST, SKIP_REMEDIATION},
    unregistered::{POLICY, REMOVALS},
};
use machinist_runtime::{error::Result, text::join_first_few};

use super::{
    Scope,
    act::{Fates, having},
    plan::{Fate, Limit},
    survey::Survey,
};
use crate::{
    context::Context,
    group::{Group, status},
    reconcile::result::ConditionValue,
    v1beta1,
};

/// The API server drops an Event after an hour.
const REPEAT: Duration = Duration::from_mins(30);

pub(super) struct Account {
    pub reason: &'static str,
    pub summary: String,
    /// What each Machine says of itself. It changes more often, and that is no news.
    pub details: String,
}

/// Warns of an account when it is new, and again while it lasts.
#[derive(Default)]
pub(super) struct Herald(Option<(String, Instant)>);

impl Account {
    /// None if there is nothing to say.
    pub(super) fn of(survey: &Survey, fates: &Fates, is_dry_run: bool) -> Option<Self> {
        let dead = having(fates, |fate| matches!(fate, Fate::Left(_) | Fate::Trim | Fate::Replace));
        let details = status::lines(dead.iter(), cause);
        let overdue = format!("no Node within {}", spelled(survey.rules.timeout));
        if let Some(obstacle) = &survey.obstacle {
            let summary = match names(&dead) {
                none if none.is_empty() => format!("no Machine is removed: {}", obstacle.message),
                names => format!("{overdue}: {names}. None is removed: {}", obstacle.message),
            };
            return Some(Self { reason: obstacle.reason, summary, details });
        }

        let mut left = BTreeMap::<_, Vec<_>>::new();
        for (machine, fate) in fates {
            match fate {
                Fate::Left(limit) => left.entry(*limit).or_default().push(machine.clone()),
                Fate::Trim | Fate::Replace | Fate::Wait(_) | Fate::Pay if !is_dry_run => {
                    left.entry(Limit::Queued).or_default().push(machine.clone());
                }
                _ => {}
            }
        }
        let sentences = left.iter().map(|(limit, machines)| {
            let (reason, why) = explain(*limit, survey);
            (reason, format!("{overdue}: {}. {why}", names(machines)))
        });
        let (reasons, sentences): (Vec<_>, Vec<_>) = sentences.unzip();
        Some(Self { reason: reasons.first()?, summary: sentences.join("\n"), details })
    }

    pub(super) fn message(&self) -> String {
        format!("{}\n{}", self.summary, self.details).trim_end().into()
    }
}

fn explain(limit: Limit, survey: &Survey) -> (&'static str, String) {
    let (situation, instead) = (survey.situation, format!("set the annotation {POLICY} to Replace"));
    match limit {
        Limit::BackOff => back_off(survey),
        Limit::Rollout => (
            reasons::ROLLING_OUT,
            format!("Replicas are not lowered during a rollout. Mend the template, or {instead}"),
        ),
        Limit::Size => {
            let why = match situation.minimum {
                None => format!(
                    "The group has no minimum size, and so can spare none. Give it the annotation {MIN_SIZE}"
                ),
                Some(minimum) => format!(
                    "Replicas are not lowered below the minimum size of {minimum}, or the number of Nodes. Lower the minimum"
                ),
            };
            (reasons::AT_MINIMUM_SIZE, format!("{why}, or {instead} or Force"))
        }
        Limit::ScaleDown => (reasons::SCALING_DOWN, "The group is scaling down, which may take them".into()),
        Limit::Policy => {
            (reasons::IGNORED, format!("The policy is Ignore. Delete them, or set the annotation {POLICY}"))
        }
        Limit::Marked => (
            reasons::EXEMPT,
            format!(
                "They have the annotation {DELETE_FIRST}, so they are left to whoever set it. Lower replicas, or remove it"
            ),
        ),
        Limit::Exempt => (
            reasons::EXEMPT,
            format!(
                "Control-plane Machines, and those with the annotation {SKIP_REMEDIATION}, are only reported"
            ),
        ),
        Limit::Queued => (reasons::REMOVAL_UNDER_WAY, "They are being removed".into()),
    }
}

fn back_off(survey: &Survey) -> (&'static str, String) {
    let Some(round) = survey.round else { return (reasons::BACKING_OFF, String::new()) };
    let delay = spelled(round.extension(survey.rules.timeout));
    let wait = format!(
        "They were made after round {} of removals, at {}, so they get {delay} more",
        round.number, round.at
    );
    let (replicas, remedy) =
        (survey.situation.replicas, format!("Mend the template, or remove the annotation {REMOVALS}"));
    let Some(lowered_to) = round.lowered_to.filter(|lowered_to| *lowered_to < replicas) else {
        return (reasons::BACKING_OFF, format!("{wait}. {remedy}"));
    };
    let restored = format!(
        "Replicas were lowered to {lowered_to}, and something has raised them to {replicas}. An autoscaler may. \
         If it is a GitOps tool or a Cluster's topology, take replicas out of its manifest"
    );
    (reasons::REPLICAS_RESTORED, format!("{wait}. {restored}. {remedy}"))
}

/// What a Machine without a Node is waiting for, by its own account.
pub(super) fn cause(machine: &Machine) -> String {
    let steps = [types::BOOTSTRAP_CONFIG_READY, types::INFRASTRUCTURE_READY, types::NODE_HEALTHY];
    let unmet =
        steps.into_iter().filter_map(|type_| machine.condition(type_)).find(|it| it.status != Truth::True);
    unmet.map_or_else(
        || "no Node has registered".into(),
        |it| format!("{}: {}", it.type_, if it.message.is_empty() { &it.reason } else { &it.message }),
    )
}

impl Herald {
    pub(super) fn announce(
        &mut self,
        context: &Context,
        about: &impl Resource<DynamicType = ()>,
        account: Option<&Account>,
    ) {
        // A removal has Events of its own.
        let Some(account) = account.filter(|it| it.reason != reasons::REMOVAL_UNDER_WAY) else {
            self.0 = None;
            return;
        };
        if self.0.as_ref().is_none_or(|(told, at)| *told != account.summary || at.elapsed() > REPEAT) {
            self.0 = Some((account.summary.clone(), Instant::now()));
            context.events.warning(subject(context, about), account.reason, &account.message());
        }
    }
}

/// The condition is there only while there is something to say, so that a group which is well costs no write.
pub(super) async fn show<G: Group>(scope: &mut Scope<'_, G>, account: Option<&Account>) -> Result<()> {
    let (context, generation) = (scope.context, scope.group.meta().generation);
    scope.state.herald.announce(context, &*scope.group, account);
    let is_shown =
        scope.group.status().is_some_and(|it| it.conditions.get(types::UNREGISTERED_MACHINES).is_some());
    // In v1beta1 the conditions have another shape.
    if context.settings.dry_run || context.is_v1beta1 || account.is_none() && !is_shown {
        return Ok(());
    }
    let edit = |group: &mut G| match account {
        Some(account) => {
            let verdict = ConditionValue::new(Truth::True, account.reason, account.message());
            group.status_mut().conditions.set(verdict.into_condition(
                types::UNREGISTERED_MACHINES,
                generation,
                Time::now(),
            ));
        }
        None => group.status_mut().conditions.remove(types::UNREGISTERED_MACHINES),
    };
    G::cache(context).update_status(&mut scope.group, edit).await
}

pub(super) fn removed(scope: &Scope<'_, impl Group>, survey: &Survey, deleted: &Fates) {
    let (timeout, policy) = (spelled(survey.rules.timeout), survey.rules.policy);
    for (fate, purpose) in [(Fate::Trim, "to lower replicas"), (Fate::Replace, "to replace them")] {
        let machines = having(deleted, |it| it == fate);
        if !machines.is_empty() {
            let note = format!(
                "no Node within {timeout}: {}. Deleted {purpose}, under the policy {policy}\n{}",
                names(&machines),
                status::lines(machines.iter(), cause)
            );
            scope.context.events.warning(subject(scope.context, &*scope.group), "UnregisteredDeleted", &note);
        }
    }
}

pub(super) fn lowered(scope: &Scope<'_, impl Group>, before: usize, after: usize, payers: &[Arc<Machine>]) {
    let note = format!(
        "lowered replicas from {before} to {after}, for Machines that never joined: {}",
        names(payers)
    );
    scope.context.events.normal(subject(scope.context, &*scope.group), "ReplicasLowered", &note);
}

pub(super) fn names(machines: &[Arc<Machine>]) -> String {
    join_first_few(machines.iter().map(|machine| machine.name_any()), ", ")
}

pub(super) fn spelled(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

fn subject(context: &Context, object: &impl Resource<DynamicType = ()>) -> ObjectReference {
    let mut subject = object.object_ref(&());
    if context.is_v1beta1 {
        subject.api_version = Some(v1beta1::API_VERSION.into());
    }
    subject
}
