//! Deleting the Machine's Node after the instance is gone, and deciding how long the finalizer waits for
//! that.
//!
//! [`crate::node`] decides whether the Node may be deleted. If the Node is not deleted within
//! `nodeDeletionTimeoutSeconds`, a NodeTombstone takes over, and the Machine's deletion continues.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_actuator::Report;
use machinist_api::{Time, condition::reasons};
use machinist_runtime::{clock::Timeout, error::Result};

use super::{
    Scope, history,
    removal_state::{self, RemovalState},
};
use crate::{
    controllers::machine::similar_nodes,
    deletion_step::DeletionStep,
    index::node_keys_of,
    node::{
        candidates::locate,
        deletion::{Attempt, InstanceEnd, NodeResult, PendingDeletion},
        ownership::reported_id,
        tombstone,
    },
    reconcile::step::{Step, Wait},
    workload::wait_for_connection,
};

const DEFAULT_TIMEOUT_SECONDS: i32 = 10;

/// Deletes the Node, waits, or hands the deletion over to a NodeTombstone.
pub(super) async fn delete(
    scope: &mut Scope<'_>,
    pending: &PendingDeletion,
    instance_end: InstanceEnd,
) -> Result<Step<NodeResult>> {
    history::start_step(scope, DeletionStep::Node);
    let wait = match attempt(scope, pending, instance_end).await {
        Ok(Attempt::Done(NodeResult::NotFound)) => {
            return Ok(Step::Done(
                similar_nodes::describe_one_without_id(scope).map_or(NodeResult::NotFound, NodeResult::Kept),
            ));
        }
        Ok(Attempt::Done(result)) => return Ok(Step::Done(result)),
        Ok(Attempt::Contested(wait)) => return hand_over(scope, pending, &wait).await,
        Ok(Attempt::Heartbeating(wait)) => {
            removal_state::set(scope, RemovalState::NodeHeartbeating);
            let reference = &scope.machine.spec.infrastructure_ref;
            let message = format!(
                "no instance can be found for {reference}, but {}; stop the instance manually",
                wait.message
            );
            return Ok(Step::Waiting(Wait { message, ..wait }));
        }
        Ok(Attempt::DeleteFailed(error)) => {
            let wait = scope.result.wait_on_error(reasons::DELETING_NODE, error)?;
            return wait_or_hand_over(scope, pending, wait).await;
        }
        Ok(Attempt::Waiting(wait))
            if scope.connection().is_err_and(|it| scope.has_lost_control_plane(&it)) =>
        {
            return Ok(keep_without_control_plane(&wait));
        }
        Ok(Attempt::Waiting(wait)) => wait,
        Err(error) => scope.result.wait_on_error(reasons::DELETING_NODE, error)?,
    };
    // The instance was running when it was last seen, so the timeout does not apply, even in an outage.
    if removal_state::is_any_of(scope, &[RemovalState::NodeHeartbeating])
        && !scope.control_plane_may_be_gone()
    {
        return Ok(Step::Waiting(wait).with_note("the instance cannot be found, but was last seen running"));
    }
    wait_or_hand_over(scope, pending, wait).await
}

/// Waits until `nodeDeletionTimeoutSeconds` has passed, and then hands the deletion over to a NodeTombstone.
async fn wait_or_hand_over(
    scope: &mut Scope<'_>,
    pending: &PendingDeletion,
    wait: Wait,
) -> Result<Step<NodeResult>> {
    if !removal_state::instance_is_gone(scope) {
        removal_state::set(scope, RemovalState::Unconfirmed);
    }
    let since = removal_state::get(scope).map_or(pending.since, |(_, since)| since);
    let seconds =
        scope.machine.spec.deletion.node_deletion_timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    let is_pointless = scope.connection().is_err() && scope.control_plane_is_deleting();
    match Timeout::of(seconds, since, Timestamp::now()) {
        Timeout::Expired if is_pointless => Ok(keep_without_control_plane(&wait)),
        Timeout::Never => Ok(Step::Waiting(wait)
            .with_note("spec.deletion.nodeDeletionTimeoutSeconds is 0, so there is no timeout")),
        Timeout::In(left) => Ok(Step::Waiting(wait.with_deadline(left))
            .with_note(&format!("a NodeTombstone takes over after {seconds} s"))),
        Timeout::Expired => hand_over(scope, pending, &wait).await,
    }
}

fn keep_without_control_plane(wait: &Wait) -> Step<NodeResult> {
    Step::Done(NodeResult::Kept(format!("its control plane is being deleted, and {}", wait.message)))
}

async fn hand_over(scope: &Scope<'_>, pending: &PendingDeletion, wait: &Wait) -> Result<Step<NodeResult>> {
    let tombstone = tombstone::store(scope.context, pending).await?;
    Ok(Step::Done(NodeResult::HandedOver(format!("{}; NodeTombstone {tombstone} takes over", wait.message))))
}

/// Remembers the UID of the instance's Node while the instance still runs, and returns the UID. Later, a Node
/// with the same provider ID could belong to a new instance.
pub(super) fn remember_uid(scope: &mut Scope<'_>, pending: &PendingDeletion) -> Option<String> {
    if let Ok(connection) = scope.connection()
        && let Some(own) =
            locate(scope.context, &connection, pending).iter().find(|it| it.other_claim.is_none())
    {
        scope.state.deletion.node_uid = own.node.uid();
    }
    scope.state.deletion.node_uid.clone()
}

/// Tries once to delete the Node.
pub(super) async fn attempt(
    scope: &mut Scope<'_>,
    pending: &PendingDeletion,
    instance_end: InstanceEnd,
) -> Result<Attempt> {
    if !can_identify_node(pending) {
        return Ok(Attempt::Done(NodeResult::NotFound));
    }
    if scope.is_last_of_control_plane() {
        return Ok(Attempt::Done(NodeResult::Kept(
            "the API server was removed with the last control-plane Machine".into(),
        )));
    }
    match scope.connection() {
        Ok(connection) => {
            scope
                .reconciler
                .node_deleter
                .delete(&connection, pending, instance_end, &mut scope.state.deletion.progress)
                .await
        }
        Err(outage) if scope.may_have_joined() => {
            wait_for_connection(reasons::DELETING_NODE, &pending.cluster(), &outage).map(Attempt::Waiting)
        }
        Err(outage) => {
            let why = format!(
                "the Cluster has never been initialized, and cannot be reached: {}",
                outage.cause_or_stale()?
            );
            Ok(Attempt::Done(NodeResult::Kept(why)))
        }
    }
}

/// Collects what identifies the instance's Node, and whether and when the instance was confirmed gone.
pub(super) fn pending_deletion(scope: &Scope<'_>, report: &Report) -> PendingDeletion {
    let (machine, connection) = (&*scope.machine, scope.connection().ok());
    let provider_id = reported_id(machine).cloned();
    let registers_as = report.node_name.clone();
    let confirmed =
        removal_state::instance_is_gone(scope) && (provider_id.is_some() || registers_as.is_some());
    PendingDeletion {
        cluster_namespace: scope.namespace(),
        cluster_name: machine.spec.cluster_name.clone(),
        cluster_uid: connection.map(|it| it.cluster_uid()).or(scope.cluster_uid().map(String::from)),
        machine_name: machine.name_any(),
        machine_uid: machine.uid().unwrap_or_default(),
        machine_created: machine.creation_timestamp().map_or_else(Time::now, Time::from),
        control_plane: machine.is_control_plane(),
        provider_id,
        registers_as,
        node_name: scope.status.node_ref.as_ref().map(|node| node.name.clone()),
        node_uid: scope.state.deletion.node_uid.clone(),
        since: removal_state::get(scope).filter(|_| confirmed).map_or_else(Time::now, |(_, since)| since),
        confirmed,
        expires: None,
    }
}

/// Whether there is a provider ID or a name by which to look for the Node.
pub(super) fn can_identify_node(pending: &PendingDeletion) -> bool {
    node_keys_of(pending).next().is_some()
}
