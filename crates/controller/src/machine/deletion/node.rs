//! The Machine's side of deleting its Node: what is owed, and how long the finalizer waits for it.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_actuator::Report;
use machinist_api::{Name, Time, condition::reasons};

use super::{
    Pass,
    instance::Observation,
    record::{self, Seen},
    stopwatch,
};
use crate::{
    cache::Key,
    claim::{Match, reported_id},
    clock::Timeout,
    debt::{self, Debt, NodeFate, Occasion, tombstone, vigil},
    deletion_step::DeletionStep,
    error::Result,
    machine::lookalike,
    step::{Step, Wait},
    workload::unreachable,
};

const DEFAULT_TIMEOUT_SECONDS: i32 = 10;

pub(super) async fn delete(pass: &mut Pass<'_>, observation: &Observation) -> Result<Step<NodeFate>> {
    stopwatch::begin(pass, DeletionStep::Node);
    let (debt, earlier) = (debt(pass, &observation.report), pass.memory.deletion.ledger.deletions());
    pass.memory.deletion.ledger.is_contested = false;
    let wait = match settle(pass, &debt).await {
        Ok(Step::Done(NodeFate::None)) => {
            return Ok(Step::Done(lookalike::unproven(pass).map_or(NodeFate::None, NodeFate::Left)));
        }
        Ok(Step::Done(fate)) if pass.memory.deletion.ledger.deletions() > earlier => {
            return Ok(give_way(pass, fate));
        }
        Ok(done @ Step::Done(_)) => return Ok(done),
        Ok(Step::Waiting(wait)) if pass.memory.deletion.ledger.is_contested => {
            return hand_over(pass, &debt, &wait).await;
        }
        Ok(Step::Waiting(wait)) if wait.reason == reasons::WAITING_FOR_INFRASTRUCTURE_DELETION => {
            record::note(pass, Seen::Heartbeating);
            let reference = &pass.machine.spec.infrastructure_ref;
            let message = format!(
                "no instance can be found through {reference}, yet {}; stop it by hand",
                wait.message
            );
            return Ok(Step::Waiting(Wait { message, ..wait }));
        }
        Ok(Step::Waiting(wait)) => wait,
        Err(error) => pass.findings.retry(reasons::DELETING_NODE, error)?,
    };
    defer(pass, debt, wait).await
}

/// While other Machines queue to delete their Nodes, what is left of this one's deletion takes an ordinary turn.
/// That may be long in coming, so its status must already show the removal.
fn give_way(pass: &mut Pass<'_>, fate: NodeFate) -> Step<NodeFate> {
    let lanes = &pass.context.router.machine_queue.urgent_lanes;
    pass.gives_way = record::is_stored(&pass.machine) && lanes.is_full(&pass.machine.cluster_name());
    if pass.gives_way { Step::wait(reasons::DELETING_NODE, "other Nodes go first") } else { Step::Done(fate) }
}

/// Waits until the timeout, and then hands the debt to a tombstone.
async fn defer(pass: &mut Pass<'_>, debt: Debt, wait: Wait) -> Result<Step<NodeFate>> {
    // An outage is no reason to let go of an instance that was last seen running.
    let may_run = record::is_any_of(pass, &[Seen::Heartbeating]) && !pass.memory.deletion.ledger.is_cleared;
    if may_run && !pass.cluster_has_ended() {
        return Ok(Step::Waiting(wait).remarking("its instance cannot be found, and was last seen running"));
    }
    if !record::is_gone(pass) {
        record::note(pass, Seen::Missing);
    }
    let since = record::read(pass).map_or(debt.since, |(_, since)| since);
    let seconds = pass.machine.spec.deletion.node_deletion_timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    match Timeout::of(seconds, since, Timestamp::now()) {
        Timeout::Never => Ok(Step::Waiting(wait)
            .remarking("spec.deletion.nodeDeletionTimeoutSeconds is 0, so this has no limit")),
        Timeout::In(left) => Ok(Step::Waiting(wait.at_most(left))
            .remarking(&format!("a NodeTombstone takes over after {seconds} s"))),
        Timeout::Expired if pass.connection().is_err() && pass.cluster_is_ending() => Ok(Step::Done(
            NodeFate::Left(format!("its control plane is being deleted, and {}", wait.message)),
        )),
        Timeout::Expired => hand_over(pass, &debt, &wait).await,
    }
}

async fn hand_over(pass: &Pass<'_>, debt: &Debt, wait: &Wait) -> Result<Step<NodeFate>> {
    let tombstone = tombstone::store(pass.context, debt).await?;
    Ok(Step::Done(NodeFate::Deferred(format!("{}; NodeTombstone {tombstone} takes over", wait.message))))
}

/// A Node that was bound under an earlier provider ID may have an instance of its own, of which nothing is known.
/// A tombstone deletes it once its Lease has stopped, and spares it if that goes on.
pub(super) async fn hand_over_earlier(pass: &Pass<'_>, observation: &Observation) -> Result<()> {
    let (Ok(connection), current) = (pass.connection(), debt(pass, &observation.report)) else {
        return Ok(());
    };
    let mut nodes = connection.nodes.find(&Key::Machine(Name::of(&*pass.machine)));
    nodes.retain(|node| {
        node.was_bound_to(&pass.machine)
            && node.spec.provider_id.is_some()
            && node.spec.provider_id != current.provider_id
    });
    for node in nodes {
        let earlier = Debt {
            provider_id: node.spec.provider_id.clone(),
            registers_as: None,
            node_name: Some(node.name_any()),
            node_uid: node.uid(),
            since: Time::now(),
            confirmed: false,
            ..current.clone()
        };
        tombstone::store_as(pass.context, &earlier, &node.uid().unwrap_or_default()).await?;
    }
    Ok(())
}

pub(super) fn keep_vigil(pass: &Pass<'_>, observation: &Observation, node: &NodeFate) {
    let debt = debt(pass, &observation.report);
    if !matches!(node, NodeFate::Left(_)) && can_owe(&debt) {
        vigil::keep(pass.context.clone(), pass.link.clone(), debt, pass.memory.deletion.ledger.clone());
    }
}

/// Notes which Node is the instance's while it still runs. Later, a Node with its ID could be a successor's.
pub(super) fn witness(pass: &mut Pass<'_>, observation: &Observation) {
    // The instance may end before this very pass does.
    (pass.memory.deletion.is_watching, pass.was_watching) = (true, true);
    if let Ok(connection) = pass.connection()
        && let Match::Ours(node) = debt::locate(pass.context, &connection, &debt(pass, &observation.report))
    {
        pass.memory.deletion.node_uid = node.uid();
    }
}

pub(super) async fn settle(pass: &mut Pass<'_>, debt: &Debt) -> Result<Step<NodeFate>> {
    let occasion = if std::mem::take(&mut pass.was_watching) { Occasion::Watched } else { Occasion::Later };
    if !can_owe(debt) {
        return Ok(Step::Done(NodeFate::None));
    }
    if pass.is_last_of_control_plane() {
        return Ok(Step::Done(NodeFate::Left(
            "its API server went with the last control-plane Machine".into(),
        )));
    }
    match pass.connection() {
        Ok(connection) => {
            debt::settle(pass.context, &connection, debt, occasion, &mut pass.memory.deletion.ledger).await
        }
        Err(outage) if pass.may_have_joined() => {
            unreachable(reasons::DELETING_NODE, &debt.cluster(), &outage)
        }
        Err(outage) => {
            let why = format!(
                "the Cluster has never been initialized, and cannot be reached: {}",
                outage.reportable()?
            );
            Ok(Step::Done(NodeFate::Left(why)))
        }
    }
}

/// What identifies the instance's Node, and what is known of the instance's end.
pub(super) fn debt(pass: &Pass<'_>, report: &Report) -> Debt {
    let (machine, connection) = (&*pass.machine, pass.connection().ok());
    let provider_id = reported_id(machine).cloned();
    let registers_as = report.node_name.clone();
    let confirmed = record::is_gone(pass) && (provider_id.is_some() || registers_as.is_some());
    Debt {
        cluster_namespace: pass.namespace(),
        cluster_name: machine.spec.cluster_name.clone(),
        cluster_uid: connection.map(|it| it.contact().cluster_uid).or(pass.cluster_uid().map(String::from)),
        machine_name: machine.name_any(),
        machine_uid: machine.uid().unwrap_or_default(),
        machine_created: machine.creation_timestamp().map_or_else(Time::now, Time::from),
        control_plane: machine.is_control_plane(),
        provider_id,
        registers_as,
        node_name: pass.status.node_ref.as_ref().map(|node| node.name.clone()),
        node_uid: pass.memory.deletion.node_uid.clone(),
        since: record::read(pass).filter(|_| confirmed).map_or_else(Time::now, |(_, since)| since),
        confirmed,
        expires: None,
    }
}

pub(super) fn can_owe(debt: &Debt) -> bool {
    debt::keys(debt).next().is_some()
}
