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

pub(super) use drain::Lookout;
use instance::Fate;
use kube::Resource;
use machinist_api::{
    Machine,
    condition::{Condition, reasons},
    machine::FINALIZER,
};
pub(super) use record::{clear as forget_end, is_gone, removal_was_asked};
pub(super) use vanished::follow_vanished_instance;

use super::{Pass, join};
use crate::{
    cache::Key,
    debt::{Ledger, NodeFate},
    deletion_step::DeletionStep,
    error::{Error, Result},
    meta::MetaExt,
    provider::Owner,
    safeguard,
    step::{Step, proceed},
};

pub(super) async fn run(pass: &mut Pass<'_>) -> Result<Step> {
    if let Step::Done(()) = safeguard::not_moved(&*pass.machine) {
        join::revoke(pass).await?;
    }
    match abandon::request(&pass.machine) {
        None => steps(pass).await,
        Some(Ok(())) => abandon::release(pass, "Abandoned").await,
        Some(Err(refusal)) => match steps(pass).await {
            Err(Error::Failed(why)) => Err(Error::Failed(format!("{why}; {refusal}"))),
            outcome => Ok(outcome?.remarking(&refusal)),
        },
    }
}

/// Every pass starts again from the top, so it is safe to be killed at any point.
async fn steps(pass: &mut Pass<'_>) -> Result<Step> {
    proceed!(safeguard::check(pass.context, &*pass.machine));
    if proceed!(orphan::is_requested(pass).await?) {
        return abandon::release(pass, "Orphaned").await;
    }
    let observation = proceed!(instance::observe(pass).await?);
    if !record::removal_was_asked(pass) {
        vanished::delete_node_if_gone(pass, &observation).await?;
        proceed!(owners::not_protected(pass).await?);
        proceed!(owners::workers_first(pass).await?);
        proceed!(hooks::pre_drain(pass, &observation));
        proceed!(drain::run(pass, &observation).await?);
        proceed!(hooks::pre_terminate(pass));
        proceed!(pass.confirm().await?);
    }
    let fate = proceed!(instance::remove(pass, &observation).await?);
    let node = proceed!(node::delete(pass, &observation).await?);
    node::hand_over_earlier(pass, &observation).await?;
    proceed!(tidy_up(pass).await?);
    node::keep_vigil(pass, &observation, &node);
    finish(pass, &fate, &node).await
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
    ledger: Ledger,
    stopwatch: stopwatch::Stopwatch,
    disowning_since: Option<Instant>,
    /// Held only while a drain waits.
    pub lookout: Option<Box<Lookout>>,
}

/// Whether the instance is going or gone and has a Node, so that the next pass may be the one that deletes it.
pub(super) fn awaits_node_deletion(machine: &Machine, memory: &super::Memory) -> bool {
    let Some(id) = machine.spec.provider_id.as_ref().filter(|_| machine.is_deleting()) else { return false };
    let Memory { record, ledger, .. } = &memory.deletion;
    let connection = memory.link.as_ref().and_then(|link| link.connection().ok());
    (record.is_some() || record::is_stored(machine))
        && ledger.deletions() == 0
        && connection.is_none_or(|it| !it.nodes.find(&Key::ProviderId(id.clone())).is_empty())
}

async fn tidy_up(pass: &mut Pass<'_>) -> Result<Step> {
    stopwatch::begin(pass, DeletionStep::TidyUp);
    instance::release(pass).await?;
    let Some(config) = &pass.machine.spec.bootstrap.config_ref else { return Ok(Step::Done(())) };
    let (owner, reason) = (Owner::from(&*pass.machine), reasons::WAITING_FOR_BOOTSTRAP_DELETION);
    pass.context.providers.remove(&pass.namespace(), config, &owner, reason).await
}

async fn drop_finalizer(pass: &mut Pass<'_>) -> Result<()> {
    pass.context
        .machines
        .update(&mut pass.machine, |machine: &mut Machine| machine.remove_finalizer(FINALIZER))
        .await
}

async fn finish(pass: &mut Pass<'_>, fate: &Fate, node: &NodeFate) -> Result<Step> {
    drop_finalizer(pass).await?;
    stopwatch::stop(pass);

    let reference = &pass.machine.spec.infrastructure_ref;
    let of_instance = match fate {
        Fate::Gone => format!("the instance of {reference} is gone"),
        Fate::Unknown => format!("nothing is left of {reference}, and nothing confirmed an instance gone"),
        Fate::NotOurs(why) => format!("no instance was removed, because {why}"),
    };
    let of_node = match node {
        NodeFate::Deleted(name) => format!("Node {name} was deleted"),
        NodeFate::None => "there was no Node to delete".into(),
        NodeFate::Left(why) | NodeFate::Deferred(why) => format!("no Node was deleted, because {why}"),
    };
    let (subject, summary) = (pass.machine.object_ref(&()), format!("{of_instance}; {of_node}"));
    if matches!(node, NodeFate::Left(_) | NodeFate::Deferred(_))
        || matches!(fate, Fate::Unknown) && pass.status.is_provisioned()
    {
        pass.context.events.warning(subject, "Deleted", &summary);
    } else {
        pass.context.events.normal(subject, "Deleted", &summary);
    }
    Ok(Step::Done(()))
}
