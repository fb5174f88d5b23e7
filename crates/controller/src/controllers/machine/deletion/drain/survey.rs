//! Gathering what a plan is made from: the Node's Pods, the rules, and the state of the kubelet.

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
    plan::{Kubelet, Plan, grace_left},
    rules::{Labels, Rules},
};
use crate::workload::{Connection, LEASE_READ_INTERVAL, Node, Pod};

/// The cache is believed when it shows Pods to wait for, and checked when it shows none.
pub(super) async fn survey(
    scope: &mut Scope<'_>,
    connection: &Arc<Connection>,
    node: &Arc<Node>,
) -> Result<Plan> {
    if let Some(cached) = DrainState::of(scope, connection, node).cached_pods() {
        let plan = plan(scope, connection, node, cached).await?;
        if !plan.is_done() {
            return Ok(plan);
        }
    }
    let listed = DrainState::of(scope, connection, node).list_pods().await?;
    let plan = plan(scope, connection, node, listed).await;
    if !plan.as_ref().is_ok_and(Plan::is_done) {
        DrainState::of(scope, connection, node).watch_pods();
    }
    plan
}

async fn plan(
    scope: &mut Scope<'_>,
    connection: &Arc<Connection>,
    node: &Arc<Node>,
    pods: Vec<Decoded<Pod>>,
) -> Result<Plan> {
    let pods = DrainState::of(scope, connection, node).decode(pods)?;
    let pods = apply_rules(scope, connection, node, pods).await?;
    let kubelet = match node.readiness() {
        Some("Unknown") => Kubelet::Silent,
        Some("False") => Kubelet::Ailing,
        _ => Kubelet::Well,
    };
    let now = Timestamp::now();
    let mut plan = Plan::new(pods.iter().cloned(), kubelet, now);
    // A Node stays Ready for as long as nothing says otherwise, so when a Pod is overdue the Lease is asked.
    if plan.stopping.iter().any(|pod| grace_left(pod, now).is_none())
        && let Some(heartbeat) = connection.heartbeat(&node.name_any()).await?
    {
        match heartbeat.may_resume_for(connection.identity().since.elapsed()) {
            Some(left) => scope.result.requeue_after(left.min(LEASE_READ_INTERVAL)),
            None => plan = Plan::new(pods, Kubelet::Ailing, now),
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
    let rules = if pods.iter().all(|pod| pod.belongs_to_node()) {
        Rules::default()
    } else {
        rules(scope, connection, node).await?
    };
    let mut labels = HashMap::new();
    if rules.look_at_namespaces() {
        let names: HashSet<_> = pods.iter().map(|pod| pod.namespace().unwrap_or_default()).collect();
        labels = DrainState::of(scope, connection, node).namespace_labels(names).await?;
    }
    let judge = |pod: Arc<Pod>| {
        let drain =
            rules.for_pod(&pod, labels.get(&pod.namespace().unwrap_or_default()).unwrap_or(&Labels::new()));
        (pod, drain)
    };
    Ok(pods.into_iter().map(judge).collect())
}

async fn rules(scope: &mut Scope<'_>, connection: &Arc<Connection>, node: &Arc<Node>) -> Result<Rules> {
    let (cache, namespace) = (scope.context.drain_rules.synced().await?, scope.namespace());
    let cached: Vec<_> = cache.all().filter(|rule| rule.namespace().as_ref() == Some(&namespace)).collect();
    // A rule that was written just before the deletion comes on another watch.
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
