//! The NodeTombstone reconciler. It deletes a Node that could not be deleted before its Machine was removed.

mod lost_cluster;
mod watches;

use std::{sync::Arc, time::Duration};

use kube::{Resource, runtime::controller::Action};
use machinist_api::{
    NodeTombstone, Time,
    condition::{reasons, types},
    tombstone::NodeTombstoneStatus,
};
use machinist_runtime::{
    api::Precondition,
    controller::{PerObject, Queue, ReconcileError},
    meta::is_valid_name,
};

use crate::{
    context::Context,
    controllers::setup::{Registration, Setup},
    node::{
        NodeDeleter,
        deletion::{DeletionProgress, NodeResult},
        late,
        tombstone::{is_for_last_instance, store_for_earlier_nodes},
    },
    permissions::{OWN_GROUP, Permissions},
    reconcile::{result::ReconcileResult, status::write_status, step::Step},
    settings::{MACHINE_CONTROLLER, Settings},
    workload::ClusterAccessor,
};

pub(super) const REGISTRATION: Registration = Registration { name: MACHINE_CONTROLLER, permissions, start };

struct Reconciler {
    context: Arc<Context>,
    queue: Arc<Queue>,
    states: PerObject<TombstoneState>,
    node_deleter: Arc<NodeDeleter>,
}

#[derive(Default)]
struct TombstoneState {
    /// The accessor keeps the connection open, even after the Cluster or its kubeconfig Secret is gone.
    accessor: Option<Arc<ClusterAccessor>>,
    progress: DeletionProgress,
}

fn permissions(settings: &Settings, needed: &mut Permissions) {
    let namespace = &settings.config.default_namespace;
    needed.add(namespace, OWN_GROUP, "nodetombstones", "delete");
    needed.add(namespace, OWN_GROUP, "nodetombstones/status", "patch");
    needed.add(namespace, "events.k8s.io", "events", "create");
}

fn start(setup: &mut Setup) {
    let (context, queue) = (setup.context.clone(), Queue::new());
    let reconciler = Arc::new(Reconciler {
        context,
        states: PerObject::new(&queue),
        queue,
        node_deleter: setup.node_deleter.clone(),
    });
    watches::subscribe(&reconciler);
    let controller = setup
        .controller(&REGISTRATION, &setup.context.tombstones, &reconciler.queue)
        .limit_by_cluster(|tombstone| tombstone.spec.cluster())
        .run(reconcile, error_policy, reconciler);
    setup.add("the NodeTombstone controller", controller);
}

async fn reconcile(
    mut tombstone: Arc<NodeTombstone>,
    reconciler: Arc<Reconciler>,
) -> Result<Action, ReconcileError> {
    let (context, pending) = (&*reconciler.context, &tombstone.spec);
    // Controllers that watch different namespaces may store their NodeTombstones in the same namespace. Skip
    // the NodeTombstones of the other controllers.
    if !context.settings.watches(&pending.cluster_namespace) || !is_valid_name(&pending.cluster()) {
        return Ok(Action::await_change());
    }
    let mut status = tombstone.status.clone().unwrap_or_default();
    let time_left = pending.expires.map(|expires| expires.since(Time::now()));
    if time_left == Some(Duration::ZERO) {
        return finish(context, &tombstone, "Expired", &expiry_note(&status)).await;
    }

    let TombstoneState { accessor, progress } = &mut *reconciler.states.lock(&*tombstone).await;
    let accessor = accessor.insert(context.workloads.accessor(&pending.cluster()));
    let mut result = ReconcileResult::new(status.conditions.clone());
    if let Some(why) = lost_cluster::why_lost(context, &tombstone, accessor, &mut result).await? {
        let note =
            format!("the cluster cannot be reached, and {why}; if the Node still exists, delete it by hand");
        return finish(context, &tombstone, "ClusterGone", &note).await;
    }
    let outcome = match reconciler.node_deleter.delete_without_machine(accessor, pending, progress).await {
        Ok(Step::Done(result)) => {
            // The Machine could not do this during an outage.
            if let Ok(connection) = accessor.connection_to(pending.cluster_uid.as_deref())
                && is_for_last_instance(&tombstone)
            {
                store_for_earlier_nodes(context, &connection, pending).await?;
            }
            if is_for_last_instance(&tombstone)
                && progress.leaves_instance_unwatched(&result)
                && late::needs_watch(context, pending)
            {
                late::store(context, vec![pending.clone()]).await?;
            }
            let (reason, note) = match result {
                NodeResult::Deleted(node) | NodeResult::AlreadyDeleted(node) => {
                    (reasons::NODE_DELETED, format!("Node {node} was deleted"))
                }
                NodeResult::NotFound => (reasons::NODE_DELETED, "there was no Node to delete".into()),
                NodeResult::Kept(why) | NodeResult::HandedOver(why) => ("NodeSpared", why),
            };
            return finish(context, &tombstone, reason, &note).await;
        }
        outcome => outcome.map(|step| step.map(drop)),
    };

    result.record_deletion_outcome(outcome)?;
    time_left.inspect(|time_left| result.requeue_after(*time_left));
    status.conditions = result.conditions(tombstone.metadata.generation, Time::now());
    let edit = |tombstone: &mut NodeTombstone| tombstone.status = Some(status);
    write_status(
        &context.tombstones,
        &context.events,
        &mut tombstone,
        |it| Some(&it.status.as_ref()?.conditions),
        edit,
    )
    .await?;
    result.into_action()
}

fn error_policy(tombstone: &NodeTombstone, error: &ReconcileError, reconciler: &Reconciler) -> Action {
    reconciler.queue.retry_with_backoff(tombstone, error)
}

/// Deletes the NodeTombstone, and publishes an Event with its result.
async fn finish(
    context: &Context,
    tombstone: &NodeTombstone,
    reason: &str,
    result: &str,
) -> Result<Action, ReconcileError> {
    let pending = &tombstone.spec;
    let node = pending.node_name.as_ref().map(|node| format!(" (Node {node})")).unwrap_or_default();
    let message =
        format!("for Machine {}{node} of Cluster {}: {result}", pending.machine_name, pending.cluster());
    context.tombstones.delete(tombstone, Precondition::Uid).await?;
    if reason == reasons::NODE_DELETED {
        context.events.normal(tombstone.object_ref(&()), reason, &message);
    } else {
        context.events.warning(tombstone.object_ref(&()), reason, &message);
    }
    Ok(Action::await_change())
}

fn expiry_note(status: &NodeTombstoneStatus) -> String {
    let last_wait = status.conditions.get(types::DELETING);
    let last_wait = last_wait
        .map(|condition| format!("; the deletion had been waiting {}", condition.message))
        .unwrap_or_default();
    format!("the NodeTombstone has expired; if the Node still exists, delete it by hand{last_wait}")
}
