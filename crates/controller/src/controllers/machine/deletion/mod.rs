//! Deleting a Machine. [`steps`] has the whole sequence:
//!
//! 1. Wait for the hooks, and drain the Node. An interruption limits the time for that (`deadline.rs`).
//! 2. Ask the actuator to remove the instance, and wait until the instance is gone (`instance.rs`).
//! 3. Delete the Node (`node.rs`). This comes after the instance, because a running kubelet could register
//!    the Node again.
//! 4. Record the instance, in case a Node still registers for it (`late_node.rs`).
//! 5. Delete the infrastructure and bootstrap objects that are left, and remove the finalizer.
//!
//! The `InstanceRemoved` condition remembers how far step 2 has come (`removal_state.rs`). A person can also ask to
//! keep the instance and the Node: with an annotation (`abandon.rs`), or with `--cascade=orphan` (`orphan.rs`).
//!
//! Step 1 also waits for the Machine's owners (`owners.rs`), and takes the Node out of its load balancers
//! (`load_balancers.rs`). `external_removal.rs` deletes the Node of an instance that something else removed.
//! These modules report: why the Machine is deleted (`cause.rs`), what it waits for (`long_wait.rs`,
//! `node_events.rs`), and how the deletion went (`history.rs`, `exceptions.rs`, `final_event.rs`).

mod abandon;
mod cause;
mod deadline;
mod drain;
mod exceptions;
mod external_removal;
mod final_event;
mod history;
mod hooks;
mod instance;
mod late_node;
mod load_balancers;
mod long_wait;
mod node;
mod node_events;
pub(super) mod orphan;
mod owners;
mod removal_state;

use std::time::{Duration, Instant};

pub use abandon::request as abandon_request;
pub(super) use deadline::Deadline;
pub(super) use drain::DrainState;
pub(crate) use drain::preview as drain_preview;
pub(super) use external_removal::handle_external_removal;
pub(super) use final_event::FinalEvents;
use final_event::{FinalEvent, remove_finalizer};
use instance::InstanceResult;
use machinist_api::{
    Machine, Time,
    condition::{Condition, Truth, reasons, types},
    keys,
};
use machinist_runtime::{
    error::{Error, Result},
    events::Severity,
    meta::MetaExt,
};
pub(super) use removal_state::{clear as clear_removal_state, instance_is_gone, removal_was_requested};

use super::{Scope, join, notices};
use crate::{
    deletion_step::DeletionStep,
    index::Key,
    infrastructure::provider::Owner,
    node::{
        deletion::{DeletionProgress, InstanceEnd, NodeResult},
        tombstone,
    },
    reconcile::step::{Step, Wait, proceed},
    safeguard,
    workload::ListRequest,
};

/// How far a reconcile got without having to wait.
pub(super) enum Outcome {
    /// The Node has just been deleted. The remaining steps are not urgent, so a reconcile of normal priority
    /// does them.
    NodeDeleted,
    /// A LateNodeWatch is being stored. The status shows that wait only if it is not over within this time.
    StoringLateNodeWatch(Duration),
    /// The finalizer has been removed.
    Finished,
}

/// Reconciles a Machine that is being deleted.
pub(super) async fn run(scope: &mut Scope<'_>) -> Result<Step<Outcome>> {
    cause::report(scope);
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
async fn steps(scope: &mut Scope<'_>) -> Result<Step<Outcome>> {
    proceed!(safeguard::check(scope.context, &*scope.machine));
    if proceed!(orphan::is_requested(scope).await?) {
        return abandon::release(scope, "Orphaned").await;
    }
    let observation = proceed!(instance::observe(scope).await?);
    let mut instance_end = observation.instance_end;
    notices::sync(scope, Some(&observation.report));

    if !removal_state::removal_was_requested(scope) {
        // If something else removed the instance, its Node is deleted without waiting for the hooks.
        if removal_state::instance_is_gone(scope) {
            let _ = external_removal::delete_node(scope, &observation.report, instance_end).await?;
            // If that attempt has failed, time has passed, so a second attempt needs more evidence.
            instance_end = InstanceEnd::Earlier;
        }
        proceed!(owners::wait_while_protected(scope).await?);
        proceed!(owners::wait_for_workers(scope).await?);
        proceed!(hooks::pre_drain(scope, &observation));
        proceed!(drain::run(scope, &observation).await?);
        proceed!(hooks::remaining_pre_drain(scope, &observation));
        proceed!(hooks::pre_terminate(scope));
        proceed!(load_balancers::leave(scope, &observation).await?);
        proceed!(scope.confirm_safeguards().await?);
        exceptions::record_before_removal(scope, &observation);
    }

    let instance = proceed!(instance::remove(scope, &observation, instance_end).await?);
    // Unlike `observation.node`, this includes what the removal has confirmed.
    let pending = node::pending_deletion(scope, &observation.report);
    let node = proceed!(node::delete(scope, &pending, instance_end).await?);
    if let Step::Waiting(wait) = late_node::store_watch(scope, &pending, &node).await? {
        let unreported = late_node::time_until_report(scope).map(Outcome::StoringLateNodeWatch);
        return Ok(unreported.map_or(Step::Waiting(wait), Step::Done));
    }
    // Stop early only if the status has an `InstanceRemoved` condition, so that a restart does not lose it.
    if matches!(node, NodeResult::Deleted(_)) && removal_state::is_stored(&scope.machine) {
        return Ok(Step::Done(Outcome::NodeDeleted));
    }

    if let Ok(connection) = scope.connection() {
        tombstone::store_for_earlier_nodes(scope.context, &connection, &pending).await?;
    }
    proceed!(clean_up(scope).await?);
    finish(scope, &instance, &node).await
}

/// Shows in the status what the deletion waits for, and in an Event if that takes long.
pub(super) fn report_wait(scope: &mut Scope<'_>, wait: &Wait) {
    let history = history::of(scope).to_message();
    let since = scope.result.record_deletion_wait(wait, &history);
    long_wait::report(scope, wait, since);
}

/// Reports a deletion that a pause keeps waiting: its cause, and an Event if the pause lasts long.
pub(super) fn report_pause(scope: &mut Scope<'_>) {
    let is_deleted = scope.machine.is_deleting() && !scope.machine.is_annotated(keys::DELETE_FOR_MOVE);
    let paused = scope.result.condition(types::PAUSED).filter(|it| it.status != Truth::False);
    let Some(paused) = paused.filter(|_| is_deleted) else { return };
    cause::report(scope);
    let stored = scope.status.conditions.get(types::PAUSED).filter(|it| it.status == paused.status);
    let since = stored.map_or_else(Time::now, |it| it.last_transition_time);
    long_wait::report(scope, &Wait::new(reasons::PAUSED, paused.message), since);
}

/// What a deletion keeps in memory between reconciles.
#[derive(Default)]
pub(super) struct DeletionState {
    /// A copy of the `InstanceRemoved` condition, in case the status write fails.
    removed_condition: Option<Condition>,
    /// The UID of the instance's Node, as seen while the instance was running.
    node_uid: Option<String>,
    /// A list from the API server has confirmed that the cache has every Node that could be this Machine's.
    has_listed_nodes: bool,
    node_list: ListRequest,
    /// A Node could be cordoned only without the label that takes it out of its load balancers.
    label_has_failed: bool,
    evictions: drain::Evictions,
    progress: DeletionProgress,
    watch_request: Option<Box<late_node::WatchRequest>>,
    history: Option<Box<history::History>>,
    reported: long_wait::Reported,
    /// When removing the owner reference of an abandoned Machine's infrastructure object first failed.
    disown_failing_since: Option<Instant>,
    /// Set only while a drain is waiting.
    pub drain: Option<Box<DrainState>>,
}

/// Whether the next reconcile may delete the Node: the instance is being removed or is gone, and its Node may
/// still exist.
pub(super) fn awaits_node_deletion(machine: &Machine, state: &super::MachineState) -> bool {
    let Some(id) = machine.spec.provider_id.as_ref().filter(|_| machine.is_deleting()) else { return false };
    let DeletionState { removed_condition, progress, .. } = &state.deletion;
    let connection = state.accessor.as_ref().and_then(|accessor| accessor.connection().ok());
    (removed_condition.is_some() || removal_state::is_stored(machine))
        && !progress.has_deleted_a_node()
        && connection.is_none_or(|it| !it.nodes.find(&Key::ProviderId(id.clone())).is_empty())
}

/// Deletes the built-in infrastructure object and the bootstrap object, and waits for the bootstrap object to
/// be gone.
async fn clean_up(scope: &mut Scope<'_>) -> Result<Step> {
    history::start_step(scope, DeletionStep::CleanUp);
    instance::delete_builtin_object(scope).await?;
    let Some(config) = &scope.machine.spec.bootstrap.config_ref else { return Ok(Step::Done(())) };
    let (owner, reason) = (Owner::from(&*scope.machine), reasons::WAITING_FOR_BOOTSTRAP_DELETION);
    scope.context.providers.remove(&scope.namespace(), config, &owner, reason).await
}

/// Removes the finalizer, with an Event that says what happened to the instance and the Node.
async fn finish(
    scope: &mut Scope<'_>,
    instance: &InstanceResult,
    node: &NodeResult,
) -> Result<Step<Outcome>> {
    let reference = &scope.machine.spec.infrastructure_ref;
    let instance_note = match instance {
        InstanceResult::Gone => format!("the instance of {reference} is gone"),
        InstanceResult::Unconfirmed => {
            format!("no instance was found for {reference}, and no removal was confirmed")
        }
        InstanceResult::NotOurs(why) => format!("no instance was removed, because {why}"),
    };
    let node_note = match node {
        NodeResult::Deleted(name) | NodeResult::AlreadyDeleted(name) => format!("Node {name} was deleted"),
        NodeResult::NotFound => "there was no Node to delete".into(),
        NodeResult::Kept(why) | NodeResult::HandedOver(why) => {
            match scope.state.deletion.progress.deleted_names() {
                Some(names) => format!("Node {names} was deleted, but {why}"),
                None => format!("no Node was deleted, because {why}"),
            }
        }
    };
    let is_warning = matches!(node, NodeResult::Kept(_) | NodeResult::HandedOver(_))
        || matches!(instance, InstanceResult::Unconfirmed) && scope.status.is_provisioned();
    let severity = if is_warning { Severity::Warning } else { Severity::Normal };
    let outcome = format!("{instance_note}; {node_note}");
    remove_finalizer(scope, FinalEvent { severity, reason: "Deleted", outcome }).await?;
    Ok(Step::Done(Outcome::Finished))
}
