//! Reads what a drain [`Plan`] is made from: the Node's Pods, the drain rules and the kubelet's state.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::{MachineDrainRule, drain_rule::Drain};
use machinist_runtime::{
    api::Decoded,
    error::{Error, Result},
};

use super::{
    DrainState, Scope,
    plan::{KubeletState, Plan, grace_left},
    rules::{Labels, Rules},
};
use crate::workload::{Connection, LEASE_READ_INTERVAL, Node, Pod};

/// Plans the drain from the current Pods. If the cache shows no Pod to wait for, the Pods are listed from the
/// API server, because a stale cache must not end a drain.
pub(super) async fn plan_drain(
    scope: &mut Scope<'_>,
    connection: &Arc<Connection>,
    node: &Arc<Node>,
) -> Result<Plan> {
    if let Some(cached) = DrainState::of(scope, connection, node).cached_pods() {
        let plan = plan_for_pods(scope, connection, node, cached).await?;
        if !plan.is_done() {
            return Ok(plan);
        }
    }
    let listed = DrainState::of(scope, connection, node).list_pods().await?;
    let plan = plan_for_pods(scope, connection, node, listed).await;
    if !plan.as_ref().is_ok_and(Plan::is_done) {
        DrainState::of(scope, connection, node).watch_pods();
    }
    plan
}

async fn plan_for_pods(
    scope: &mut Scope<'_>,
    connection: &Arc<Connection>,
    node: &Arc<Node>,
    pods: Vec<Decoded<Pod>>,
) -> Result<Plan> {
    let pods = DrainState::of(scope, connection, node).decode(pods)?;
    let pods = apply_rules(scope, connection, node, pods).await?;
    let kubelet = match node.readiness() {
        Some("Unknown") => KubeletState::Unreachable,
        Some("False") => KubeletState::NotReady,
        _ => KubeletState::Ready,
    };
    let now = Timestamp::now();
    let mut plan = Plan::new(pods.iter().cloned(), kubelet, now);
    // A Node stays Ready until something updates its status, even if its kubelet is dead. So if a Pod is past
    // its grace period, check the Node's Lease.
    if plan.stopping.iter().any(|pod| grace_left(pod, now).is_none())
        && let Some(heartbeat) = connection.heartbeat(&node.name_any()).await?
    {
        match heartbeat.may_resume_for(connection.identity().since.elapsed()) {
            Some(left) => scope.result.requeue_after(left.min(LEASE_READ_INTERVAL)),
            None => plan = Plan::new(pods, KubeletState::NotReady, now),
        }
    }
    plan.stopping
        .iter()
        .filter_map(|pod| grace_left(pod, now))
        .for_each(|left| scope.result.requeue_after(left));
    Ok(plan)
}

async fn apply_rules(
    scope: &mut Scope<'_>,
    connection: &Arc<Connection>,
    node: &Arc<Node>,
    pods: Vec<Arc<Pod>>,
) -> Result<Vec<(Arc<Pod>, Drain)>> {
    let rules = if pods.iter().all(|pod| pod.is_daemon_set_or_mirror()) {
        Rules::default()
    } else {
        rules_for_machine(scope, connection, node).await?
    };
    let mut labels = HashMap::new();
    if rules.need_namespace_labels() {
        let names: HashSet<_> = pods.iter().map(|pod| pod.namespace().unwrap_or_default()).collect();
        labels = DrainState::of(scope, connection, node).namespace_labels(names).await?;
    }
    let with_rule = |pod: Arc<Pod>| {
        let drain =
            rules.for_pod(&pod, labels.get(&pod.namespace().unwrap_or_default()).unwrap_or(&Labels::new()));
        (pod, drain)
    };
    Ok(pods.into_iter().map(with_rule).collect())
}

async fn rules_for_machine(
    scope: &mut Scope<'_>,
    connection: &Arc<Connection>,
    node: &Arc<Node>,
) -> Result<Rules> {
    let (cache, namespace) = (scope.context.drain_rules.synced().await?, scope.namespace());
    let cached: Vec<_> = cache.all().filter(|rule| rule.namespace().as_ref() == Some(&namespace)).collect();
    // A rule that was created just before the Machine's deletion may not be cached yet, so compare the cache
    // with the API server once per drain.
    let drain = DrainState::of(scope, connection, node);
    if !drain.has_checked_rules {
        if versions(&cache.api.list(&namespace, |_| true).await?) != versions(&cached) {
            return Err(Error::Stale);
        }
        drain.has_checked_rules = true;
    }
    let cluster = scope.cluster.as_ref().map(|cluster| cluster.labels().clone()).unwrap_or_default();
    Rules::select(cached, scope.machine.labels(), &cluster).map_err(Error::Failed)
}

fn versions(rules: &[Decoded<MachineDrainRule>]) -> BTreeSet<Option<String>> {
    rules.iter().map(ResourceExt::resource_version).collect()
}
