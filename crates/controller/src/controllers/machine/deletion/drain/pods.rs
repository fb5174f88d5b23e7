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
    observe::plan_drain,
};
use crate::{
    controllers::machine::node_metadata,
    reconcile::step::{Step, proceed},
    workload::{Connection, Node, Pod},
};

/// The grace period, in seconds, for Pods on an unreachable Node. As in Cluster API, it is short so that the
/// kubelet stops the Pods immediately if it comes back.
const GRACE_WHEN_UNREACHABLE: u32 = 1;

/// Drains a Node that belongs to the Machine. Waits until no Pod is left to evict or to wait for.
pub(super) async fn cordon_and_evict(
    scope: &mut Scope<'_>,
    connection: &Arc<Connection>,
    mut node: Arc<Node>,
) -> Result<Step> {
    if !node.spec.unschedulable || !node.was_bound_to(&scope.machine) {
        proceed!(scope.confirm_safeguards().await?);
        let cordon = |node: &mut Node| {
            node.spec.unschedulable = true;
            node_metadata::annotate_with_machine(node, &scope.machine);
        };
        connection.nodes.update(&mut node, cordon).await?;
    }
    let mut plan = plan_drain(scope, connection, &node).await?;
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
    let Batch { sequences, accepted, mut blocked, retry_in } =
        proceed!(evict(scope, connection, &node, &plan.evict).await?);
    if let Some(delay) = if sequences.is_empty() { retry_in } else { Some(Duration::ZERO) } {
        scope.result.requeue_after(delay);
    }
    blocked
        .extend(plan.completing.iter().map(|pod| format!("Pod {} must run to completion", Name::of(&**pod))));
    let queued = sequences.iter().flatten().map(|pod| format!("Pod {} is not evicted yet", Name::of(&**pod)));
    let leaving = plan.stopping.iter().chain(&accepted).map(|pod| describe_stopping(pod)).chain(queued);
    // Each list is cut off after a few Pods. There are two lists, so that Pods which are only stopping cannot
    // push a blocked Pod out of the message.
    let mut lists = vec![join_first_few(blocked, "; "), join_first_few(leaving, "; ")];
    lists.retain(|list| !list.is_empty());
    Ok(Step::wait(reasons::DRAINING_NODE, format!("draining Node {}: {}", node.name_any(), lists.join("; "))))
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
    Ok(Step::wait(reasons::DRAINING_NODE, message))
}

/// Evicts those of `pods` that can be evicted now. Returns the state of all `pods` after that.
async fn evict(
    scope: &mut Scope<'_>,
    connection: &Arc<Connection>,
    node: &Arc<Node>,
    pods: &[Arc<Pod>],
) -> Result<Step<Batch>> {
    let drain = DrainState::of(scope, connection, node);
    drain.attempts.track(pods, Instant::now());
    if pods.is_empty() {
        return Ok(Step::Done(Batch::default()));
    }
    // The API server enforces PodDisruptionBudgets, so the drain also works if they cannot be read. Reading
    // them avoids requests that would be refused, and shows when to try again.
    let pdbs = drain.pdbs(pods.iter().filter_map(|pod| pod.namespace()).collect()).await.unwrap_or_default();
    let mut batch = drain.attempts.batch(pods, &pdbs, Instant::now());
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
        let grace = (node.readiness() == Some("Unknown")).then_some(GRACE_WHEN_UNREACHABLE);
        let answers = eviction::send(&connection.client, batch.sequences, grace).await;
        let attempts = &mut DrainState::of(scope, connection, node).attempts;
        for (pod, refusal) in answers {
            attempts.record(&pod, &pdbs, refusal, Instant::now());
        }
        batch = attempts.batch(pods, &pdbs, Instant::now());
    }
    Ok(Step::Done(batch))
}
