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
    eviction::{self, Batch},
    survey::survey,
};
use crate::{
    controllers::machine::node_metadata,
    reconcile::step::{Step, proceed},
    workload::{Connection, Node, Pod},
};

/// As upstream. If the kubelet does come back, it is to stop its Pods at once.
const GRACE_WHEN_UNREACHABLE: u32 = 1;

pub(super) async fn evacuate(
    scope: &mut Scope<'_>,
    connection: &Arc<Connection>,
    mut node: Arc<Node>,
) -> Result<Step> {
    if !node.spec.unschedulable || !node.was_bound_to(&scope.machine) {
        proceed!(scope.confirm().await?);
        let cordon = |node: &mut Node| {
            node.spec.unschedulable = true;
            node_metadata::mark(node, &scope.machine);
        };
        connection.nodes.update(&mut node, cordon).await?;
    }
    let mut plan = survey(scope, connection, &node).await?;
    if plan.is_done() {
        return Ok(Step::Done(()));
    }
    tracing::debug!(
        node = node.name_any(),
        evict = plan.evict.len(),
        stopping = plan.stopping.len(),
        completing = plan.completing.len(),
        "planned the drain"
    );
    plan.evict.sort_by_key(|pod| Name::of(&**pod));
    let Batch { lanes, accepted, mut holds, retry_in } =
        proceed!(evict(scope, connection, &node, &plan.evict).await?);
    if let Some(delay) = if lanes.is_empty() { retry_in } else { Some(Duration::ZERO) } {
        scope.result.requeue_after(delay);
    }
    holds.extend(
        plan.completing.iter().map(|pod| format!("Pod {} is to complete by itself", Name::of(&**pod))),
    );
    let queued = lanes.iter().flatten().map(|pod| format!("Pod {} is yet to be evicted", Name::of(&**pod)));
    let leaving = plan.stopping.iter().chain(&accepted).map(|pod| stopping(pod)).chain(queued);
    // Two lists, so that Pods which are merely on their way cannot crowd out one that is held.
    let mut lists = vec![join_first_few(holds, "; "), join_first_few(leaving, "; ")];
    lists.retain(|list| !list.is_empty());
    Ok(Step::wait(reasons::DRAINING_NODE, format!("draining Node {}: {}", node.name_any(), lists.join("; "))))
}

fn stopping(pod: &Pod) -> String {
    let finalizers = pod.finalizers().join(", ");
    let held =
        if finalizers.is_empty() { finalizers } else { format!(", and has the finalizers {finalizers}") };
    format!("Pod {} is stopping{held}", Name::of(pod))
}

/// A Node that may be another's is not touched, but nor is an instance removed from under its Pods.
pub(super) async fn await_vacancy(
    scope: &mut Scope<'_>,
    connection: &Arc<Connection>,
    node: &Arc<Node>,
    why: &str,
) -> Result<Step> {
    scope.reconciler.nodes.claims.wait(&scope.machine.cluster_name(), &scope.machine.name_any());
    if survey(scope, connection, node).await?.is_done() {
        return Ok(Step::Done(()));
    }
    let name = node.name_any();
    let message = format!(
        "{why}; the instance stays while Node {name} has Pods to drain, so drain it by hand, or delete it if it is left over"
    );
    Ok(Step::wait(reasons::DRAINING_NODE, message))
}

/// Returns how things then stand with `pods`.
async fn evict(
    scope: &mut Scope<'_>,
    connection: &Arc<Connection>,
    node: &Arc<Node>,
    pods: &[Arc<Pod>],
) -> Result<Step<Batch>> {
    let drain = DrainState::of(scope, connection, node);
    drain.attempts.follow(pods, Instant::now());
    if pods.is_empty() {
        return Ok(Step::Done(Batch::default()));
    }
    // The API server enforces budgets. Seeing them only saves asking in vain, and says when to ask again.
    let budgets =
        drain.budgets(pods.iter().filter_map(|pod| pod.namespace()).collect()).await.unwrap_or_default();
    let mut batch = drain.attempts.batch(pods, &budgets, Instant::now());
    if !batch.lanes.is_empty() {
        proceed!(scope.confirm().await?);
        // Pods name their Node. Those seen before this read were on ours, and not on a successor with its name.
        let live = connection.nodes.api.get(&Name::of(&**node)).await?;
        let is_same = |live: Arc<Node>| {
            (live.uid(), &live.spec.provider_id, live.readiness())
                == (node.uid(), &node.spec.provider_id, node.readiness())
        };
        if !live.is_some_and(is_same) {
            return Err(Error::Stale);
        }
        let grace = (node.readiness() == Some("Unknown")).then_some(GRACE_WHEN_UNREACHABLE);
        let answers = eviction::send(&connection.client, batch.lanes, grace).await;
        let attempts = &mut DrainState::of(scope, connection, node).attempts;
        for (pod, refusal) in answers {
            attempts.note(&pod, &budgets, refusal, Instant::now());
        }
        batch = attempts.batch(pods, &budgets, Instant::now());
    }
    Ok(Step::Done(batch))
}
