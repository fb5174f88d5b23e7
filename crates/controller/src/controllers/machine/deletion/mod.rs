//! Deleting a Machine: drain the Node, remove the instance, then the Node.

mod abandon;
mod drain;
mod final_event;
mod hooks;
mod instance;
mod node;
pub(super) mod orphan;
mod owners;
mod record;
mod stopwatch;
mod vanished;

use std::time::Instant;

pub(super) use drain::DrainState;
pub(super) use final_event::FinalEvents;
use final_event::{FinalEvent, remove_finalizer};
use instance::Fate;
use machinist_api::{
    Machine,
    condition::{Condition, reasons},
};
use machinist_runtime::{
    error::{Error, Result},
    meta::MetaExt,
};
pub(super) use record::{clear as forget_end, is_gone, removal_was_asked};
pub(super) use vanished::follow_vanished_instance;

use super::{Scope, join};
use crate::{
    deletion_step::DeletionStep,
    index::Key,
    infrastructure::provider::Owner,
    node::deletion::{DeletionProgress, Freshness, NodeResult},
    reconcile::step::{Step, proceed},
    safeguard,
};

/// How far a reconcile got without having to wait.
pub(super) enum Progress {
    /// The Node has just been deleted. The rest is not urgent, so it is left to a reconcile of normal priority.
    NodeDeleted,
    /// The finalizer has been removed.
    Finished,
}

pub(super) async fn run(scope: &mut Scope<'_>) -> Result<Step<Progress>> {
    if let Step::Done(()) = safeguard::not_moved(&*scope.machine) {
        join::revoke(scope).await?;
    }
    match abandon::request(&scope.machine) {
        None => steps(scope).await,
        Some(Ok(())) => abandon::release(scope, "Abandoned").await,
        Some(Err(refusal)) => match steps(scope).await {
            Err(Error::Failed(why)) => Err(Error::Failed(format!("{why}; {refusal}"))),
            outcome => Ok(outcome?.with_note(&refusal)),
        },
    }
}

/// Every reconcile starts again from the top, so the process can be killed at any point.
/// `proceed!` returns from this function if a step has to wait.
async fn steps(scope: &mut Scope<'_>) -> Result<Step<Progress>> {
    proceed!(safeguard::check(scope.context, &*scope.machine));
    if proceed!(orphan::is_requested(scope).await?) {
        return abandon::release(scope, "Orphaned").await;
    }
    let observation = proceed!(instance::observe(scope).await?);
    let mut freshness = observation.freshness;

    if !record::removal_was_asked(scope) {
        // A hook may hold the Machine, but not the Node of an instance that has gone by itself.
        if record::is_gone(scope) {
            let _ = vanished::delete_node(scope, &observation.report, freshness).await?;
            freshness = Freshness::Earlier;
        }
        proceed!(owners::not_protected(scope).await?);
        proceed!(owners::workers_first(scope).await?);
        proceed!(hooks::pre_drain(scope, &observation));
        proceed!(drain::run(scope, &observation).await?);
        proceed!(hooks::pre_terminate(scope));
        proceed!(scope.confirm().await?);
    }

    let instance = proceed!(instance::remove(scope, &observation, freshness).await?);
    let pending = node::pending_deletion(scope, &observation.report);
    let node = proceed!(node::delete(scope, &pending, freshness).await?);
    // Unless the status shows the removal, a restart would lose it, so this reconcile must go on.
    if matches!(node, NodeResult::Deleted(_)) && record::is_stored(&scope.machine) {
        return Ok(Step::Done(Progress::NodeDeleted));
    }

    node::hand_over_earlier(scope, &pending).await?;
    proceed!(tidy_up(scope).await?);
    node::watch_for_late_node(scope, pending, &node);
    finish(scope, &instance, &node).await
}

#[derive(Default)]
pub(super) struct DeletionState {
    /// The `InstanceRemoved` condition, in case the write that should store it fails.
    record: Option<Condition>,

    /// The Node that was the instance's while it ran.
    node_uid: Option<String>,
    /// The API server has confirmed that the cache lacks no Node which could be this Machine's.
    has_listed_nodes: bool,
    progress: DeletionProgress,
    stopwatch: stopwatch::Stopwatch,
    disowning_since: Option<Instant>,
    /// Held only while a drain waits.
    pub drain: Option<Box<DrainState>>,
}

/// Whether the instance is going or gone and has a Node, so that the next pass may be the one that deletes it.
pub(super) fn awaits_node_deletion(machine: &Machine, state: &super::MachineState) -> bool {
    let Some(id) = machine.spec.provider_id.as_ref().filter(|_| machine.is_deleting()) else { return false };
    let DeletionState { record, progress, .. } = &state.deletion;
    let connection = state.accessor.as_ref().and_then(|accessor| accessor.connection().ok());
    (record.is_some() || record::is_stored(machine))
        && !progress.has_deleted_a_node()
        && connection.is_none_or(|it| !it.nodes.find(&Key::ProviderId(id.clone())).is_empty())
}

async fn tidy_up(scope: &mut Scope<'_>) -> Result<Step> {
    stopwatch::begin(scope, DeletionStep::TidyUp);
    instance::release(scope).await?;
    let Some(config) = &scope.machine.spec.bootstrap.config_ref else { return Ok(Step::Done(())) };
    let (owner, reason) = (Owner::from(&*scope.machine), reasons::WAITING_FOR_BOOTSTRAP_DELETION);
    scope.context.providers.remove(&scope.namespace(), config, &owner, reason).await
}

async fn finish(scope: &mut Scope<'_>, fate: &Fate, node: &NodeResult) -> Result<Step<Progress>> {
    let reference = &scope.machine.spec.infrastructure_ref;
    let of_instance = match fate {
        Fate::Gone => format!("the instance of {reference} is gone"),
        Fate::Unknown => format!("nothing is left of {reference}, and nothing confirmed an instance gone"),
        Fate::NotOurs(why) => format!("no instance was removed, because {why}"),
    };
    let of_node = match node {
        NodeResult::Deleted(name) | NodeResult::AlreadyDeleted(name) => format!("Node {name} was deleted"),
        NodeResult::NotFound => "there was no Node to delete".into(),
        NodeResult::Kept(why) | NodeResult::HandedOver(why) => format!("no Node was deleted, because {why}"),
    };
    let is_warning = matches!(node, NodeResult::Kept(_) | NodeResult::HandedOver(_))
        || matches!(fate, Fate::Unknown) && scope.status.is_provisioned();
    let event = FinalEvent { is_warning, reason: "Deleted", note: format!("{of_instance}; {of_node}") };
    remove_finalizer(scope, event).await?;
    stopwatch::stop(scope);
    Ok(Step::Done(Progress::Finished))
}
