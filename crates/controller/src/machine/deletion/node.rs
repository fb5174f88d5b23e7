//! The Machine's side of deleting its Node: what is owed, and how long the finalizer waits for it.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_actuator::Report;
use machinist_api::{Name, Time, condition::reasons};

use super::{
    Scope,
    instance::Observation,
    record::{self, Seen},
    stopwatch,
};
use crate::{
    cache::Key,
    claim::{NodeMatch, reported_id},
    clock::Timeout,
    deletion_step::DeletionStep,
    error::Result,
    machine::lookalike,
    node_deletion::{self, Freshness, NodeResult, PendingDeletion, tombstone, vigil},
    step::{Step, Wait},
    workload::unreachable,
};

const DEFAULT_TIMEOUT_SECONDS: i32 = 10;

pub(super) async fn delete(scope: &mut Scope<'_>, observation: &Observation) -> Result<Step<NodeResult>> {
    stopwatch::begin(scope, DeletionStep::Node);
    let (pending, earlier) = (pending(scope, &observation.report), scope.state.deletion.progress.deletions());
    scope.state.deletion.progress.is_contested = false;
    let wait = match settle(scope, &pending).await {
        Ok(Step::Done(NodeResult::None)) => {
            return Ok(Step::Done(lookalike::unproven(scope).map_or(NodeResult::None, NodeResult::Left)));
        }
        Ok(Step::Done(fate)) if scope.state.deletion.progress.deletions() > earlier => {
            return Ok(give_way(scope, fate));
        }
        Ok(done @ Step::Done(_)) => return Ok(done),
        Ok(Step::Waiting(wait)) if scope.state.deletion.progress.is_contested => {
            return hand_over(scope, &pending, &wait).await;
        }
        Ok(Step::Waiting(wait)) if wait.reason == reasons::WAITING_FOR_INFRASTRUCTURE_DELETION => {
            record::note(scope, Seen::Heartbeating);
            let reference = &scope.machine.spec.infrastructure_ref;
            let message = format!(
                "no instance can be found through {reference}, yet {}; stop it by hand",
                wait.message
            );
            return Ok(Step::Waiting(Wait { message, ..wait }));
        }
        Ok(Step::Waiting(wait)) => wait,
        Err(error) => scope.result.wait_on_error(reasons::DELETING_NODE, error)?,
    };
    defer(scope, pending, wait).await
}

/// While other Machines queue to delete their Nodes, what is left of this one's deletion takes an ordinary turn.
/// That may be long in coming, so its status must already show the removal.
fn give_way(scope: &mut Scope<'_>, fate: NodeResult) -> Step<NodeResult> {
    let lanes = &scope.context.router.machine_queue.urgent_lanes;
    scope.gives_way = record::is_stored(&scope.machine) && lanes.is_full(&scope.machine.cluster_name());
    if scope.gives_way {
        Step::wait(reasons::DELETING_NODE, "other Nodes go first")
    } else {
        Step::Done(fate)
    }
}

/// Waits until the timeout, and then hands the debt to a tombstone.
async fn defer(scope: &mut Scope<'_>, pending: PendingDeletion, wait: Wait) -> Result<Step<NodeResult>> {
    // An outage is no reason to let go of an instance that was last seen running.
    let may_run =
        record::is_any_of(scope, &[Seen::Heartbeating]) && !scope.state.deletion.progress.is_cleared;
    if may_run && !scope.cluster_has_ended() {
        return Ok(Step::Waiting(wait).with_note("its instance cannot be found, and was last seen running"));
    }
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
            NodeResult::Left(format!("its control plane is being deleted, and {}", wait.message)),
        )),
        Timeout::Expired => hand_over(scope, &pending, &wait).await,
    }
}

async fn hand_over(scope: &Scope<'_>, pending: &PendingDeletion, wait: &Wait) -> Result<Step<NodeResult>> {
    let tombstone = tombstone::store(scope.context, pending).await?;
    Ok(Step::Done(NodeResult::Deferred(format!("{}; NodeTombstone {tombstone} takes over", wait.message))))
}

/// A Node that was bound under an earlier provider ID may have an instance of its own, of which nothing is known.
/// A tombstone deletes it once its Lease has stopped, and spares it if that goes on.
pub(super) async fn hand_over_earlier(scope: &Scope<'_>, observation: &Observation) -> Result<()> {
    let (Ok(connection), current) = (scope.connection(), pending(scope, &observation.report)) else {
        return Ok(());
    };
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

pub(super) fn keep_vigil(scope: &Scope<'_>, observation: &Observation, node: &NodeResult) {
    let pending = pending(scope, &observation.report);
    if !matches!(node, NodeResult::Left(_)) && can_owe(&pending) {
        vigil::keep(
            scope.context.clone(),
            scope.accessor.clone(),
            pending,
            scope.state.deletion.progress.clone(),
        );
    }
}

/// Notes which Node is the instance's while it still runs. Later, a Node with its ID could be a successor's.
pub(super) fn witness(scope: &mut Scope<'_>, observation: &Observation) {
    // The instance may end before this very pass does.
    (scope.state.deletion.is_watching, scope.was_watching) = (true, true);
    if let Ok(connection) = scope.connection()
        && let NodeMatch::Ours(node) =
            node_deletion::locate(scope.context, &connection, &pending(scope, &observation.report))
    {
        scope.state.deletion.node_uid = node.uid();
    }
}

pub(super) async fn settle(scope: &mut Scope<'_>, pending: &PendingDeletion) -> Result<Step<NodeResult>> {
    let freshness =
        if std::mem::take(&mut scope.was_watching) { Freshness::JustNow } else { Freshness::Earlier };
    if !can_owe(pending) {
        return Ok(Step::Done(NodeResult::None));
    }
    if scope.is_last_of_control_plane() {
        return Ok(Step::Done(NodeResult::Left(
            "its API server went with the last control-plane Machine".into(),
        )));
    }
    match scope.connection() {
        Ok(connection) => {
            node_deletion::settle(
                scope.context,
                &connection,
                pending,
                freshness,
                &mut scope.state.deletion.progress,
            )
            .await
        }
        Err(outage) if scope.may_have_joined() => {
            unreachable(reasons::DELETING_NODE, &pending.cluster(), &outage)
        }
        Err(outage) => {
            let why = format!(
                "the Cluster has never been initialized, and cannot be reached: {}",
                outage.cause_or_stale()?
            );
            Ok(Step::Done(NodeResult::Left(why)))
        }
    }
}

/// What identifies the instance's Node, and what is known of the instance's end.
pub(super) fn pending(scope: &Scope<'_>, report: &Report) -> PendingDeletion {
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
    node_deletion::keys(pending).next().is_some()
}
