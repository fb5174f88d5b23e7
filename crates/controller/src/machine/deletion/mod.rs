//! Deleting a Machine: remove the instance, then the Node.

mod instance;
mod node;

use kube::{Resource, ResourceExt};
use machinist_api::{
    Machine,
    condition::{Condition, reasons},
    machine::{FINALIZER, PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK},
};

use super::Pass;
use crate::{
    error::Result,
    meta::MetaExt,
    provider::Owner,
    safeguard,
    step::{Step, proceed},
};

/// Every pass starts again from the top, so it is safe to be killed at any point.
pub(super) async fn run(pass: &mut Pass<'_>) -> Result<Step> {
    proceed!(safeguard::check(pass.context, &*pass.machine));
    if instance::progress(pass).is_none() {
        proceed!(wait_for_hooks(pass));
        let cluster = Some(pass.machine.cluster_name());
        proceed!(safeguard::confirm(pass.context, &pass.context.machines, &pass.machine, cluster).await?);
    }
    let fate = proceed!(instance::remove(pass).await?);
    let node = proceed!(node::delete(pass, &fate).await?);
    proceed!(tidy_up(pass).await?);
    finish(pass, &fate, &node).await
}

#[derive(Default)]
pub(super) struct Memory {
    /// The `InstanceRemoved` condition, in case the write that should store it fails.
    removal: Option<Condition>,
    deleted_node: Option<String>,
}

/// How the instance's part ended.
enum Fate {
    /// The actuator confirms it.
    Gone,
    /// There is nothing left to ask. An instance may run all the same.
    Unknown { id_was_reported: bool },
    /// What the Machine refers to is someone else's, for this reason.
    NotOurs(String),
}

/// How the Node's part ended.
enum NodeFate {
    Deleted(String),
    None,
    /// There is or may be one, and this is why it stays.
    Left(String),
}

fn wait_for_hooks(pass: &Pass<'_>) -> Step {
    // As upstream: a pre-drain hook guards a Node, in a cluster that is staying.
    let has_node =
        pass.status.node_ref.is_some() && !pass.cluster.as_deref().is_some_and(MetaExt::is_deleting);
    let stages = [
        (has_node, PRE_DRAIN_HOOK, reasons::WAITING_FOR_PRE_DRAIN_HOOK),
        (true, PRE_TERMINATE_HOOK, reasons::WAITING_FOR_PRE_TERMINATE_HOOK),
    ];
    for (applies, prefix, reason) in stages {
        let hooks: Vec<_> =
            pass.machine.annotations().keys().filter(|key| key.starts_with(prefix)).cloned().collect();
        if applies && !hooks.is_empty() {
            return Step::wait(
                reason,
                format!("waiting for these annotations to be removed: {}", hooks.join(", ")),
            );
        }
    }
    Step::Done(())
}

async fn tidy_up(pass: &Pass<'_>) -> Result<Step> {
    instance::release(pass).await?;
    let Some(config) = &pass.machine.spec.bootstrap.config_ref else { return Ok(Step::Done(())) };
    let owner = Owner::from(&*pass.machine);
    pass.context
        .providers
        .remove(&pass.namespace(), config, &owner, reasons::WAITING_FOR_BOOTSTRAP_DELETION)
        .await
}

async fn finish(pass: &mut Pass<'_>, fate: &Fate, node: &NodeFate) -> Result<Step> {
    pass.context
        .machines
        .update(&mut pass.machine, |machine: &mut Machine| machine.remove_finalizer(FINALIZER))
        .await?;

    let reference = &pass.machine.spec.infrastructure_ref;
    let of_instance = match fate {
        Fate::Gone => format!("the instance of {reference} is gone"),
        Fate::Unknown { .. } => {
            format!("nothing is left of {reference}, and nothing confirmed an instance gone")
        }
        Fate::NotOurs(why) => format!("no instance was removed, because {why}"),
    };
    let of_node = match node {
        NodeFate::Deleted(name) => format!("Node {name} was deleted"),
        NodeFate::None => "there was no Node to delete".into(),
        NodeFate::Left(why) => format!("no Node was deleted, because {why}"),
    };
    let (subject, summary) = (pass.machine.object_ref(&()), format!("{of_instance}; {of_node}"));
    if matches!(node, NodeFate::Left(_))
        || matches!(fate, Fate::Unknown { .. }) && pass.status.is_provisioned()
    {
        pass.context.events.warning(subject, "Deleted", &summary);
    } else {
        pass.context.events.normal(subject, "Deleted", &summary);
    }
    Ok(Step::Done(()))
}
