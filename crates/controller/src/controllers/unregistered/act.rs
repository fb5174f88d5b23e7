//! Performs the writes that were decided. Each write has a resourceVersion precondition, and it is safe to
//! stop after any write.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kube::ResourceExt;
use machinist_api::{DeletionCause, Machine, Time, keys::group::SURPLUS, unregistered::Policy};
use machinist_runtime::{
    api::Precondition,
    error::{Error, Result},
    meta::MetaExt,
};
use parking_lot::Mutex;

use super::{
    Scope, backoff::RemovalBackoff, finalizer, plan::MachineAction, report, snapshot::GroupSnapshot,
};
use crate::{
    group::{Group, Member, backoff::Backoff, deletion_causes, uid_prefix},
    reconcile::batch,
};

/// If the deletion of several Machines keeps failing, each is retried for this long before the next is tried.
const RETRY_PERIOD: Duration = Duration::from_mins(1);

pub(super) type MachineActions = [(Arc<Machine>, MachineAction)];

pub(super) fn machines_with(
    actions: &MachineActions,
    predicate: impl Fn(MachineAction) -> bool,
) -> Vec<Arc<Machine>> {
    actions.iter().filter(|(_, action)| predicate(*action)).map(|(machine, _)| machine.clone()).collect()
}

/// Removes the finalizer from every Machine that no longer needs it. This is always safe: at worst, the
/// Machine is replaced.
pub(super) async fn remove_finalizers(scope: &Scope<'_, impl Group>, actions: &MachineActions) -> Result<()> {
    let to_release =
        machines_with(actions, |action| matches!(action, MachineAction::Nothing | MachineAction::Keep(_)));
    let with_finalizer = to_release.into_iter().filter(|machine| finalizer::is_set(machine));
    batch::try_each(with_finalizer.collect(), |machine| finalizer::remove(scope.context, machine)).await
}

/// Stores the back-off and the cause. Then deletes the selected Machines, after adding the finalizer to those that are
/// trimmed.
pub(super) async fn remove<G: Group>(
    scope: &mut Scope<'_, G>,
    snapshot: &GroupSnapshot,
    actions: &MachineActions,
) -> Result<()> {
    let to_delete: Vec<_> = actions
        .iter()
        .filter(|(_, action)| matches!(action, MachineAction::Trim | MachineAction::Replace))
        .collect();
    if to_delete.is_empty() {
        return Ok(());
    }
    let backoff = next_backoff(snapshot, actions, to_delete.iter().map(|(machine, _)| machine.created()));
    let store_decision = |group: &mut G| {
        backoff.store(group);
        let (all, chosen) =
            (actions.iter().map(|(it, _)| it), to_delete.iter().map(|(it, _)| uid_prefix(it)));
        deletion_causes::record(group, all, DeletionCause::Unregistered, chosen);
    };
    scope.update(store_decision).await?;

    let (context, generation, outcomes) =
        (scope.context, finalizer::group_generation(&*scope.group), Mutex::new(Vec::new()));
    let remove = async |mut machine: Arc<Machine>, action| {
        let (generation, is_forced) = (
            (action == MachineAction::Trim).then_some(&*generation),
            snapshot.settings.policy == Policy::Force,
        );
        let removal = async {
            context
                .machines
                .update(&mut machine, |machine| finalizer::prepare(machine, generation, is_forced))
                .await?;
            // The resourceVersion is a precondition because a changed Machine may now have a Node, or the
            // `delete-machine` annotation.
            context.machines.delete(&machine, Precondition::ResourceVersion).await.map(drop)
        };
        let outcome = removal.await;

        outcomes.lock().push((machine, action, outcome.clone()));
        outcome
    };
    let outcome = batch::try_each(to_delete, |(machine, action)| remove(machine.clone(), *action)).await;

    let mut deleted = Vec::new();
    for (machine, action, outcome) in outcomes.into_inner() {
        match outcome {
            Ok(()) => {
                scope.state.deletions.insert(machine.name_any(), Instant::now());
                context.metrics.removals.get_or_create(&[("policy", snapshot.settings.policy.name())]).inc();

                deleted.push((machine, action));
            }
            Err(Error::Failed(_)) => {
                let since =
                    scope.state.failed_deletions.entry(machine.name_any()).or_insert_with(Instant::now);
                if since.elapsed() > RETRY_PERIOD {
                    *since = Instant::now();
                }
            }
            Err(Error::Stale) => {}
        }
    }
    report::removed(scope, snapshot, &deleted);
    outcome
}

/// `created` holds the creation times of the Machines that are about to be deleted.
fn next_backoff(
    snapshot: &GroupSnapshot,
    actions: &MachineActions,
    created: impl Iterator<Item = Time>,
) -> RemovalBackoff {
    let (now, newest) = (Time::now(), actions.iter().map(|(machine, _)| machine.created()).max());
    let first = RemovalBackoff {
        common: Backoff::first(snapshot.template_hash, now),
        newest: newest.unwrap_or(now),
        lowered_to: None,
    };
    snapshot.backoff.map_or(first, |last| last.next(created, first))
}

/// Lowers `replicas` for the deleted Machines whose grace period has ended. The write raises the group's
/// generation, so the finalizer of every Machine becomes [outdated](super::plan::FinalizerState::Outdated).
pub(super) async fn lower_replicas<G: Group>(
    scope: &mut Scope<'_, G>,
    snapshot: &GroupSnapshot,
    actions: &MachineActions,
) -> Result<()> {
    let trimmed = machines_with(actions, |action| action == MachineAction::LowerReplicas);
    if trimmed.is_empty() {
        return Ok(());
    }
    let before = snapshot.group_facts.replicas;
    let after = before.saturating_sub(trimmed.len());
    // On a scale-down, Cluster API's MachineSet controller selects deleting Machines first. machinist's would
    // select a Machine with the `delete-machine` annotation, unless the `surplus` annotation lists these
    // Machines.
    let earlier = scope.group.stored_surplus();
    let uid_prefixes = actions.iter().map(|(machine, action)| (Member::from(&**machine).uid_prefix, action));
    let surplus: Vec<_> = uid_prefixes
        .filter(|(uid_prefix, action)| {
            **action == MachineAction::LowerReplicas || earlier.contains(uid_prefix)
        })
        .map(|(uid_prefix, _)| uid_prefix)
        .collect();
    scope
        .update(|group| {
            group.set_replicas(after);
            group.set_annotation(SURPLUS, &surplus.join(","));
            if let Some(backoff) = RemovalBackoff::stored(group) {
                RemovalBackoff { lowered_to: Some(after), ..backoff }.store(group);
            }
        })
        .await?;

    report::lowered(scope, before, after, &trimmed);
    Ok(())
}
