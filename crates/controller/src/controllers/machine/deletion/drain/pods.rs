//! Cordoning the Node and evicting its Pods.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kube::ResourceExt;
use machinist_api::{Name, condition::reasons};
use machinist_runtime::{
    error::{Error, Result},
    text::join_first_few,
};

use super::{
    DrainState, Scope,
    attempts::{Attempts, Batch, Candidate},
    eviction::Evictor,
    observe::plan_drain,
    plan::Plan,
    state,
};
use crate::{
    controllers::machine::{
        deletion::{Deadline, exceptions, node_events},
        node_metadata,
    },
    node::drain_changes,
    reconcile::step::{Step, Wait, proceed},
    workload::{Connection, Node, Pod},
};

/// Drains the Nodes that belong to the Machine. Waits until no Pod is left to evict or to wait for.
pub(super) async fn cordon_and_evict(
    scope: &mut Scope<'_>,
    connection: &Arc<Connection>,
    mut nodes: Vec<Arc<Node>>,
) -> Result<Step> {
    for node in &mut nodes {
        proceed!(cordon(scope, connection, node).await?);
    }
    let mut unfinished = Vec::new();
    for node in &nodes {
        unfinished.extend(proceed!(drain_node(scope, connection, node).await?));
    }
    let combine = |first: Wait, next: Wait| Wait {
        message: format!("{}; {}", first.message, next.message),
        subject: format!("{}; {}", first.subject, next.subject),
        ..first
    };
    let step = unfinished.into_iter().reduce(combine).map_or(Step::Done(()), Step::Waiting);
    Ok(match Deadline::find(scope) {
        Some(deadline) => step.with_note(&deadline.note()),
        None => step,
    })
}

/// Also takes the Node out of its load balancers, which then have the whole drain to notice.
async fn cordon(scope: &mut Scope<'_>, connection: &Connection, node: &mut Arc<Node>) -> Result<Step> {
    if node.spec.unschedulable
        && (!drain_changes::is_in_load_balancers(node) || scope.state.deletion.label_has_failed)
        && node.was_bound_to(&scope.machine)
    {
        return Ok(Step::Done(()));
    }
    proceed!(scope.confirm_safeguards().await?);
    if !node.spec.unschedulable {
        // A Pod that comes to a Node without a cordon does not count as returning.
        *state::attempts(scope, node).lock() = Attempts::default();
    }
    let cordon_only = |node: &mut Node| {
        drain_changes::cordon(node);
        node_metadata::annotate_with_machine(node, &scope.machine);
    };
    let with_label = |node: &mut Node| {
        cordon_only(node);
        drain_changes::exclude_from_load_balancers(node);
    };
    match connection.nodes.update(node, with_label).await {
        // A policy may allow the cordon and refuse the label. The label is tried again after the drain.
        Err(Error::Failed(_)) => connection.nodes.update(node, cordon_only).await?,
        result => return result.map(Step::Done),
    }
    scope.state.deletion.label_has_failed = true;
    Ok(Step::Done(()))
}

/// Evicts the Pods that can be evicted now. Returns what is left to do, or `None` if the Node is drained.
async fn drain_node(
    scope: &mut Scope<'_>,
    connection: &Arc<Connection>,
    node: &Arc<Node>,
) -> Result<Step<Option<Wait>>> {
    // An answer may have come since the last reconcile.
    record_shortcuts(scope, node);
    let mut plan = plan_drain(scope, connection, node).await?;
    if plan.is_done() {
        return Ok(Step::Done(None));
    }
    tracing::debug!(
        node = node.name_any(),
        evict = plan.evict.len(),
        stopping = plan.stopping.len(),
        completing = plan.completing.len(),
        "planned the drain"
    );
    if state::attempts(scope, node).lock().should_announce_drain() {
        node_events::drain_started(scope, connection, node);
    }
    plan.evict.sort_by_key(|pod| Name::of(&**pod));
    let batch = proceed!(evict(scope, connection, node, &plan.evict).await?);
    record_shortcuts(scope, node);
    if let Some(delay) = if batch.sequences.is_empty() { batch.retry_in } else { Some(Duration::ZERO) } {
        scope.result.requeue_after(delay);
    }
    Ok(Step::Done(Some(describe_wait(node, &plan, batch))))
}

fn record_shortcuts(scope: &mut Scope<'_>, node: &Node) {
    let found = state::attempts(scope, node).lock().shortcuts.describe();
    for what in found {
        exceptions::record_for_deadline(scope, &what);
    }
}

fn describe_wait(node: &Node, plan: &Plan, batch: Batch) -> Wait {
    let Batch { sequences, accepted, mut blocked, mut blockers, .. } = batch;
    blockers.extend(plan.completing.iter().map(|pod| Name::of(&**pod).to_string()));
    // Pods that are only stopping come and go, so they are the subject only if nothing is blocked.
    if blockers.is_empty() {
        blockers
            .extend(plan.stopping.iter().chain(&accepted).map(|pod| format!("{} stops", Name::of(&**pod))));
    }
    blocked
        .extend(plan.completing.iter().map(|pod| format!("Pod {} must run to completion", Name::of(&**pod))));
    let queued =
        sequences.iter().flatten().map(|it| format!("Pod {} is not evicted yet", Name::of(&*it.pod)));
    let leaving = plan.stopping.iter().chain(&accepted).map(|pod| describe_stopping(pod)).chain(queued);
    // Each list is cut off after a few Pods. There are two lists, so that Pods which are only stopping cannot
    // push a blocked Pod out of the message.
    let mut lists = vec![join_first_few(blocked, "; "), join_first_few(leaving, "; ")];
    lists.retain(|list| !list.is_empty());
    let message = format!("draining Node {}: {}", node.name_any(), lists.join("; "));
    Wait::new(reasons::DRAINING_NODE, message).about(join_first_few(blockers, "; "))
}

fn describe_stopping(pod: &Pod) -> String {
    let finalizers = pod.finalizers().join(", ");
    let suffix =
        if finalizers.is_empty() { finalizers } else { format!(", and has the finalizers {finalizers}") };
    format!("Pod {} is stopping{suffix}", Name::of(pod))
}

/// Waits until a Node that may belong to the Machine has no Pods to drain. The Node is not cordoned or
/// drained, because it may belong to another instance.
pub(super) async fn wait_until_empty(
    scope: &mut Scope<'_>,
    connection: &Arc<Connection>,
    node: &Arc<Node>,
    why: &str,
) -> Result<Step> {
    scope.reconciler.node_deleter.claims.add(&scope.machine.cluster_name(), &scope.machine.name_any());
    if plan_drain(scope, connection, node).await?.is_done() {
        return Ok(Step::Done(()));
    }
    let name = node.name_any();
    let message = format!(
        "{why}; the instance is not removed while Node {name} has Pods to drain; drain the Node manually, or \
         delete the Node if it is no longer in use"
    );
    Ok(Step::Waiting(Wait::new(reasons::DRAINING_NODE, message).about(name)))
}

/// Evicts those of `pods` that can be evicted now. Returns the state of all `pods` after that.
async fn evict(
    scope: &mut Scope<'_>,
    connection: &Arc<Connection>,
    node: &Arc<Node>,
    pods: &[Arc<Pod>],
) -> Result<Step<Batch>> {
    if pods.is_empty() {
        return Ok(Step::Done(Batch::default()));
    }
    // The API server enforces PodDisruptionBudgets, so the drain also works if they cannot be read. Reading
    // them shows when to try again.
    let without_budgets =
        |_| pods.iter().map(|pod| Candidate { pod: pod.clone(), budgets: Vec::new() }).collect();
    let candidates =
        DrainState::of(scope, connection).with_budgets(pods).await.unwrap_or_else(without_budgets);
    let attempts = state::attempts(scope, node);
    let deadline = Deadline::find(scope);
    let next_batch = || {
        let mut attempts = attempts.lock();
        if deadline.is_some_and(Deadline::is_near) {
            attempts.shorten_backoffs();
        }
        attempts.batch(&candidates, &connection.eviction_turns, Instant::now())
    };
    let mut batch = next_batch();
    if !batch.sequences.is_empty() {
        proceed!(scope.confirm_safeguards().await?);
        // A Pod refers to its Node only by name. If the Node is still the same now, the Pods that were read
        // earlier are on this Node, and not on a new Node with the same name.
        let live = connection.nodes.api.get(&Name::of(&**node)).await?;
        let is_same = |live: Arc<Node>| {
            (live.uid(), &live.spec.provider_id, live.readiness())
                == (node.uid(), &node.spec.provider_id, node.readiness())
        };
        if !live.is_some_and(is_same) {
            return Err(Error::Stale);
        }
        let evictor = Evictor {
            connection: connection.clone(),
            attempts: attempts.clone(),
            is_unreachable: node.readiness() == Some("Unknown"),
            interruption: deadline,
            machine: (scope.reconciler.queue.clone(), Name::of(&*scope.machine)),
        };
        evictor.send(batch.sequences).await;
        batch = next_batch();
    }
    Ok(Step::Done(batch))
}
