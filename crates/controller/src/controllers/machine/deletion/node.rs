//! The Machine's side of deleting its Node: what is owed, and how long the finalizer waits for it.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_actuator::Report;
use machinist_api::{Name, Time, condition::reasons};
use machinist_runtime::{clock::Timeout, error::Result};

use super::{
    Scope,
    record::{self, Seen},
    stopwatch,
};
use crate::{
    controllers::machine::lookalike,
    deletion_step::DeletionStep,
    index::{Key, node_keys_of},
    node::{
        deletion::{Attempt, Freshness, NodeResult, PendingDeletion, locate},
        ownership::{NodeMatch, reported_id},
        tombstone,
    },
    reconcile::step::{Step, Wait},
    workload::wait_for_connection,
};

const DEFAULT_TIMEOUT_SECONDS: i32 = 10;

pub(super) async fn delete(
    scope: &mut Scope<'_>,
    pending: &PendingDeletion,
    freshness: Freshness,
) -> Result<Step<NodeResult>> {
    stopwatch::begin(scope, DeletionStep::Node);
    let wait = match attempt(scope, pending, freshness).await {
        Ok(Attempt::Done(NodeResult::NotFound)) => {
            return Ok(Step::Done(lookalike::unproven(scope).map_or(NodeResult::NotFound, NodeResult::Kept)));
        }
        Ok(Attempt::Done(result)) => return Ok(Step::Done(result)),
        Ok(Attempt::Contested(wait)) => return hand_over(scope, pending, &wait).await,
        Ok(Attempt::Heartbeating(wait)) => {
            record::note(scope, Seen::Heartbeating);
            let reference = &scope.machine.spec.infrastructure_ref;
            let message = format!(
                "no instance can be found through {reference}, yet {}; stop it by hand",
                wait.message
            );
            return Ok(Step::Waiting(Wait { message, ..wait }));
        }
        Ok(Attempt::DeleteFailed(error)) => {
            let wait = scope.result.wait_on_error(reasons::DELETING_NODE, error)?;
            return wait_or_hand_over(scope, pending, wait).await;
        }
        Ok(Attempt::Waiting(wait)) => wait,
        Err(error) => scope.result.wait_on_error(reasons::DELETING_NODE, error)?,
    };
    // An outage is no reason to give up on an instance that was last seen running.
    if record::is_any_of(scope, &[Seen::Heartbeating]) && !scope.cluster_has_ended() {
        return Ok(Step::Waiting(wait).with_note("its instance cannot be found, and was last seen running"));
    }
    wait_or_hand_over(scope, pending, wait).await
}

/// Waits until the timeout, and then hands the debt to a tombstone.
async fn wait_or_hand_over(
    scope: &mut Scope<'_>,
    pending: &PendingDeletion,
    wait: Wait,
) -> Result<Step<NodeResult>> {
    if !record::is_gone(scope) {
        record::note(scope, Seen::Missing);
    }
    let since = record::read(scope).map_or(pending.since, |(_, since)| since);
    let seconds =
        scope.machine.spec.deletion.node_deletion_timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    match Timeout::of(seconds, since, Timestamp::now()) {
        Timeout::Never => Ok(Step::Waiting(wait)
            .with_note("spec.deletion.nodeDeletionTimeoutSeconds is 0, so this has no limit")),
        Timeout::In(left) => Ok(Step::Waiting(wait.with_deadline(left))
            .with_note(&format!("a NodeTombstone takes over after {seconds} s"))),
        Timeout::Expired if scope.connection().is_err() && scope.cluster_is_ending() => Ok(Step::Done(
            NodeResult::Kept(format!("its control plane is being deleted, and {}", wait.message)),
        )),
        Timeout::Expired => hand_over(scope, pending, &wait).await,
    }
}

async fn hand_over(scope: &Scope<'_>, pending: &PendingDeletion, wait: &Wait) -> Result<Step<NodeResult>> {
    let tombstone = tombstone::store(scope.context, pending).await?;
    Ok(Step::Done(NodeResult::HandedOver(format!("{}; NodeTombstone {tombstone} takes over", wait.message))))
}

/// A Node that was bound under an earlier provider ID may have an instance of its own, of which nothing is known.
/// A tombstone deletes it once its Lease has stopped, and spares it if that goes on.
pub(super) async fn hand_over_earlier(scope: &Scope<'_>, current: &PendingDeletion) -> Result<()> {
    let Ok(connection) = scope.connection() else { return Ok(()) };
    let mut nodes = connection.nodes.find(&Key::Machine(Name::of(&*scope.machine)));
    nodes.retain(|node| {
        node.was_bound_to(&scope.machine)
            && node.spec.provider_id.is_some()
            && node.spec.provider_id != current.provider_id
    });
    for node in nodes {
        let earlier = PendingDeletion {
            provider_id: node.spec.provider_id.clone(),
            registers_as: None,
            node_name: Some(node.name_any()),
            node_uid: node.uid(),
            since: Time::now(),
            confirmed: false,
            ..current.clone()
        };
        tombstone::store_as(scope.context, &earlier, &node.uid().unwrap_or_default()).await?;
    }
    Ok(())
}

pub(super) fn watch_for_late_node(scope: &Scope<'_>, pending: PendingDeletion, result: &NodeResult) {
    if !matches!(result, NodeResult::Kept(_)) && can_owe(&pending) {
        let progress = scope.state.deletion.progress.clone();
        scope.reconciler.nodes.clone().watch_for_late_node(scope.accessor.clone(), pending, progress);
    }
}

/// Remembers which Node is the instance's while the instance still runs, and returns that Node's UID. Later, a Node
/// with the same provider ID could belong to a new instance.
pub(super) fn remember_uid(scope: &mut Scope<'_>, pending: &PendingDeletion) -> Option<String> {
    if let Ok(connection) = scope.connection()
        && let NodeMatch::Ours(node) = locate(scope.context, &connection, pending)
    {
        scope.state.deletion.node_uid = node.uid();
    }
    scope.state.deletion.node_uid.clone()
}

pub(super) async fn attempt(
    scope: &mut Scope<'_>,
    pending: &PendingDeletion,
    freshness: Freshness,
) -> Result<Attempt> {
    if !can_owe(pending) {
        return Ok(Attempt::Done(NodeResult::NotFound));
    }
    if scope.is_last_of_control_plane() {
        return Ok(Attempt::Done(NodeResult::Kept(
            "its API server went with the last control-plane Machine".into(),
        )));
    }
    match scope.connection() {
        Ok(connection) => {
            scope
                .reconciler
                .nodes
                .delete(&connection, pending, freshness, &mut scope.state.deletion.progress)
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

/// What identifies the instance's Node, and what is known of the instance's end.
pub(super) fn pending_deletion(scope: &Scope<'_>, report: &Report) -> PendingDeletion {
    let (machine, connection) = (&*scope.machine, scope.connection().ok());
    let provider_id = reported_id(machine).cloned();
    let registers_as = report.node_name.clone();
    let confirmed = record::is_gone(scope) && (provider_id.is_some() || registers_as.is_some());
    PendingDeletion {
        cluster_namespace: scope.namespace(),
        cluster_name: machine.spec.cluster_name.clone(),
        cluster_uid: connection.map(|it| it.identity().cluster_uid).or(scope.cluster_uid().map(String::from)),
        machine_name: machine.name_any(),
        machine_uid: machine.uid().unwrap_or_default(),
        machine_created: machine.creation_timestamp().map_or_else(Time::now, Time::from),
        control_plane: machine.is_control_plane(),
        provider_id,
        registers_as,
        node_name: scope.status.node_ref.as_ref().map(|node| node.name.clone()),
        node_uid: scope.state.deletion.node_uid.clone(),
        since: record::read(scope).filter(|_| confirmed).map_or_else(Time::now, |(_, since)| since),
        confirmed,
        expires: None,
    }
}

pub(super) fn can_owe(pending: &PendingDeletion) -> bool {
    node_keys_of(pending).next().is_some()
}
