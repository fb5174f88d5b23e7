//! Carrying out the decision. Each write is pinned to what was seen, and the order is safe to stop at any point.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kube::ResourceExt;
use machinist_api::{Machine, Time, keys::group::SURPLUS, unregistered::Policy};
use machinist_runtime::{
    api::Precondition,
    error::{Error, Result},
    meta::MetaExt,
};
use parking_lot::Mutex;

use super::{Scope, hold, plan::Fate, report, round::Round, survey::Survey};
use crate::{
    group::{Group, Member},
    reconcile::batch,
};

/// When several Machines cannot be deleted, each is tried for this long before the next.
const TURN: Duration = Duration::from_mins(1);

pub(super) type Fates = [(Arc<Machine>, Fate)];

pub(super) fn having(fates: &Fates, is_wanted: impl Fn(Fate) -> bool) -> Vec<Arc<Machine>> {
    fates.iter().filter(|(_, fate)| is_wanted(*fate)).map(|(machine, _)| machine.clone()).collect()
}

/// Lets go of every Machine that is held for nothing. That is always safe: at worst its place is filled.
pub(super) async fn release(scope: &Scope<'_, impl Group>, fates: &Fates) -> Result<()> {
    let free = having(fates, |fate| matches!(fate, Fate::Free | Fate::Left(_)));
    let held = free.into_iter().filter(|machine| hold::is_on(machine));
    batch::try_all(held.map(|machine| hold::lift(scope.context, machine)).collect()).await
}

/// Stores the round, and then holds and deletes its victims.
pub(super) async fn remove<G: Group>(scope: &mut Scope<'_, G>, survey: &Survey, fates: &Fates) -> Result<()> {
    let victims: Vec<_> =
        fates.iter().filter(|(_, fate)| matches!(fate, Fate::Trim | Fate::Replace)).collect();
    if victims.is_empty() {
        return Ok(());
    }
    let round = next_round(survey, fates, victims.iter().map(|(machine, _)| machine.created()));
    scope.update(|group| round.store(group)).await?;

    let (context, stamp, outcomes) = (scope.context, hold::stamp(&*scope.group), Mutex::new(Vec::new()));
    let remove = async |mut machine: Arc<Machine>, fate| {
        let (stamp, is_forced) =
            ((fate == Fate::Trim).then_some(&*stamp), survey.rules.policy == Policy::Force);
        let removal = async {
            context.machines.update(&mut machine, |machine| hold::prepare(machine, stamp, is_forced)).await?;
            // One that has changed may have got its Node, or another's mark.
            context.machines.delete(&machine, Precondition::ResourceVersion).await.map(drop)
        };
        let outcome = removal.await;

        outcomes.lock().push((machine, fate, outcome.clone()));
        outcome
    };
    let outcome =
        batch::try_all(victims.into_iter().map(|(machine, fate)| remove(machine.clone(), *fate)).collect())
            .await;

    let mut deleted = Vec::new();
    for (machine, fate, outcome) in outcomes.into_inner() {
        match outcome {
            Ok(()) => {
                scope.state.deletions.insert(machine.name_any(), Instant::now());
                context.metrics.removals.get_or_create(&[("policy", survey.rules.policy.name())]).inc();

                deleted.push((machine, fate));
            }
            Err(Error::Failed(_)) => {
                let since = scope.state.refusals.entry(machine.name_any()).or_insert_with(Instant::now);
                if since.elapsed() > TURN {
                    *since = Instant::now();
                }
            }
            Err(Error::Stale) => {}
        }
    }
    report::removed(scope, survey, &deleted);
    outcome
}

/// `created` is when each of its victims was.
fn next_round(survey: &Survey, fates: &Fates, created: impl Iterator<Item = Time>) -> Round {
    let (now, newest) = (Time::now(), fates.iter().map(|(machine, _)| machine.created()).max());
    let first = Round {
        number: 1,
        at: now,
        newest: newest.unwrap_or(now),
        template: survey.template,
        lowered_to: None,
    };
    survey.round.map_or(first, |last| last.next(created, first))
}

/// Lowers the count for the victims that have had their grace. The write closes every open hold.
pub(super) async fn pay<G: Group>(scope: &mut Scope<'_, G>, survey: &Survey, fates: &Fates) -> Result<()> {
    let payers = having(fates, |fate| fate == Fate::Pay);
    if payers.is_empty() {
        return Ok(());
    }
    let before = survey.situation.replicas;
    let after = before.saturating_sub(payers.len());
    // Upstream's sets take a deleting Machine first. Ours would take a marked one, unless told who pays.
    let earlier = scope.group.stored_surplus();
    let tags = fates.iter().map(|(machine, fate)| (Member::from(&**machine).tag, fate));
    let surplus: Vec<_> =
        tags.filter(|(tag, fate)| **fate == Fate::Pay || earlier.contains(tag)).map(|(tag, _)| tag).collect();
    scope
        .update(|group| {
            group.set_replicas(after);
            group.set_annotation(SURPLUS, &surplus.join(","));
            if let Some(round) = Round::stored(group) {
                Round { lowered_to: Some(after), ..round }.store(group);
            }
        })
        .await?;

    report::lowered(scope, before, after, &payers);
    Ok(())
}
