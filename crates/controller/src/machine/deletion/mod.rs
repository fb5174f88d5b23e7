//! Deleting a Machine: drain the Node, remove the instance, then the Node.

mod abandon;
mod drain;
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
use instance::Fate;
use kube::Resource;
use machinist_api::{
    Machine,
    condition::{Condition, reasons},
    machine::FINALIZER,
};
pub(super) use record::{clear as forget_end, is_gone, removal_was_asked};
pub(super) use vanished::follow_vanished_instance;

use super::{Scope, join};
use crate::{
    cache::Key,
    deletion_step::DeletionStep,
    error::{Error, Result},
    meta::MetaExt,
    node_deletion::{DeletionProgress, NodeResult},
    provider::Owner,
    safeguard,
    step::{Step, proceed},
};

pub(super) async fn run(scope: &mut Scope<'_>) -> Result<Step> {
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

/// Every pass starts again from the top, so it is safe to be killed at any point.
async fn steps(scope: &mut Scope<'_>) -> Result<Step> {
    proceed!(safeguard::check(scope.context, &*scope.machine));
    if proceed!(orphan::is_requested(scope).await?) {
        return abandon::release(scope, "Orphaned").await;
    }
    let observation = proceed!(instance::observe(scope).await?);
    if !record::removal_was_asked(scope) {
        vanished::delete_node_if_gone(scope, &observation).await?;
        proceed!(owners::not_protected(scope).await?);
        proceed!(owners::workers_first(scope).await?);
        proceed!(hooks::pre_drain(scope, &observation));
        proceed!(drain::run(scope, &observation).await?);
        proceed!(hooks::pre_terminate(scope));
        proceed!(scope.confirm().await?);
    }
    let fate = proceed!(instance::remove(scope, &observation).await?);
    let node = proceed!(node::delete(scope, &observation).await?);
    node::hand_over_earlier(scope, &observation).await?;
    proceed!(tidy_up(scope).await?);
    node::keep_vigil(scope, &observation, &node);
    finish(scope, &fate, &node).await
}

#[derive(Default)]
pub(super) struct Memory {
    /// The `InstanceRemoved` condition, in case the write that should store it fails.
    record: Option<Condition>,
    /// The last pass saw the instance running.
    pub is_watching: bool,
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
pub(super) fn awaits_node_deletion(machine: &Machine, state: &super::Memory) -> bool {
    let Some(id) = machine.spec.provider_id.as_ref().filter(|_| machine.is_deleting()) else { return false };
    let Memory { record, progress, .. } = &state.deletion;
    let connection = state.accessor.as_ref().and_then(|accessor| accessor.connection().ok());
    (record.is_some() || record::is_stored(machine))
        && progress.deletions() == 0
        && connection.is_none_or(|it| !it.nodes.find(&Key::ProviderId(id.clone())).is_empty())
}

async fn tidy_up(scope: &mut Scope<'_>) -> Result<Step> {
    stopwatch::begin(scope, DeletionStep::TidyUp);
    instance::release(scope).await?;
    let Some(config) = &scope.machine.spec.bootstrap.config_ref else { return Ok(Step::Done(())) };
    let (owner, reason) = (Owner::from(&*scope.machine), reasons::WAITING_FOR_BOOTSTRAP_DELETION);
    scope.context.providers.remove(&scope.namespace(), config, &owner, reason).await
}

async fn drop_finalizer(scope: &mut Scope<'_>) -> Result<()> {
    scope
        .context
        .machines
        .update(&mut scope.machine, |machine: &mut Machine| machine.remove_finalizer(FINALIZER))
        .await
}

async fn finish(scope: &mut Scope<'_>, fate: &Fate, node: &NodeResult) -> Result<Step> {
    drop_finalizer(scope).await?;
    stopwatch::stop(scope);

    let reference = &scope.machine.spec.infrastructure_ref;
    let of_instance = match fate {
        Fate::Gone => format!("the instance of {reference} is gone"),
        Fate::Unknown => format!("nothing is left of {reference}, and nothing confirmed an instance gone"),
        Fate::NotOurs(why) => format!("no instance was removed, because {why}"),
    };
    let of_node = match node {
        NodeResult::Deleted(name) => format!("Node {name} was deleted"),
        NodeResult::None => "there was no Node to delete".into(),
        NodeResult::Left(why) | NodeResult::Deferred(why) => format!("no Node was deleted, because {why}"),
    };
    let (subject, summary) = (scope.machine.object_ref(&()), format!("{of_instance}; {of_node}"));
    if matches!(node, NodeResult::Left(_) | NodeResult::Deferred(_))
        || matches!(fate, Fate::Unknown) && scope.status.is_provisioned()
    {
        scope.context.events.warning(subject, "Deleted", &summary);
    } else {
        scope.context.events.normal(subject, "Deleted", &summary);
    }
    Ok(Step::Done(()))
}
