//! Cordoning the Node and evicting its Pods.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::{MachineDrainRule, Name, condition::reasons, drain_rule::Drain};

use super::{
    Lookout, Pass,
    eviction::{self, Batch},
    plan::{Kubelet, Plan, grace_left},
    rules::{Labels, Rules},
};
use crate::{
    cache::Decoded,
    error::{Error, Result},
    machine::node_marks,
    step::{Step, proceed},
    text::some_of,
    workload::{Connection, Node, Pod},
};

/// As upstream. If the kubelet does come back, it is to stop its Pods at once.
const GRACE_WHEN_UNREACHABLE: u32 = 1;

pub(super) async fn evacuate(
    pass: &mut Pass<'_>,
    connection: &Arc<Connection>,
    mut node: Arc<Node>,
) -> Result<Step> {
    if !node.spec.unschedulable || !node.is_marked_for(&pass.machine) {
        proceed!(pass.confirm().await?);
        let cordon = |node: &mut Node| {
            node.spec.unschedulable = true;
            node_marks::mark(node, &pass.machine);
        };
        connection.nodes.update(&mut node, cordon).await?;
    }
    let mut plan = survey(pass, connection, &node).await?;
    if plan.is_done() {
        return Ok(Step::Done(()));
    }
    plan.evict.sort_by_key(|pod| Name::of(&**pod));
    let mut holds = proceed!(evict(pass, connection, &node, &plan.evict).await?);
    holds.extend(plan.stopping.iter().map(|pod| eviction::stopping(pod)));
    holds.extend(
        plan.completing.iter().map(|pod| format!("Pod {} is to complete by itself", Name::of(&**pod))),
    );
    Ok(Step::wait(
        reasons::DRAINING_NODE,
        format!("draining Node {}: {}", node.name_any(), some_of(holds, "; ")),
    ))
}

/// A Node that may be another's is not touched, but nor is an instance removed from under its Pods.
pub(super) async fn await_vacancy(
    pass: &mut Pass<'_>,
    connection: &Arc<Connection>,
    nodes: &[Arc<Node>],
    why: &str,
) -> Result<Step> {
    // Going over an empty Node would restart the watch on the occupied one, whose first list wakes us.
    let watched = pass.lookout.as_ref().map(|lookout| lookout.node_uid());
    let mut nodes: Vec<_> = nodes.iter().collect();
    nodes.sort_by_key(|node| Some(node.uid()) != watched);
    for node in nodes {
        if !survey(pass, connection, node).await?.is_done() {
            return Ok(Step::wait(reasons::DRAINING_NODE, why));
        }
    }
    Ok(Step::Done(()))
}

/// The cache is believed when it shows Pods to wait for, and checked when it shows none.
pub(super) async fn survey(
    pass: &mut Pass<'_>,
    connection: &Arc<Connection>,
    node: &Arc<Node>,
) -> Result<Plan> {
    if let Some(cached) = Lookout::of(pass, connection, node).cached_pods() {
        let plan = plan(pass, connection, node, cached).await?;
        if !plan.is_done() {
            return Ok(plan);
        }
    }
    let listed = Lookout::of(pass, connection, node).list_pods().await?;
    let plan = plan(pass, connection, node, listed).await;
    if !plan.as_ref().is_ok_and(Plan::is_done) {
        Lookout::of(pass, connection, node).watch_pods();
    }
    plan
}

async fn plan(
    pass: &mut Pass<'_>,
    connection: &Arc<Connection>,
    node: &Arc<Node>,
    pods: Vec<Decoded<Pod>>,
) -> Result<Plan> {
    let pods = Lookout::of(pass, connection, node).decode(pods)?;
    let pods = apply_rules(pass, connection, node, pods).await?;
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
        match heartbeat.may_resume_for(connection.contact().since.elapsed(), now) {
            Some(left) => pass.findings.recheck_in(left),
            None => plan = Plan::new(pods, Kubelet::Ailing, now),
        }
    }
    plan.stopping
        .iter()
        .filter_map(|pod| grace_left(pod, now))
        .for_each(|left| pass.findings.recheck_in(left));
    Ok(plan)
}

async fn apply_rules(
    pass: &mut Pass<'_>,
    connection: &Arc<Connection>,
    node: &Arc<Node>,
    pods: Vec<Arc<Pod>>,
) -> Result<Vec<(Arc<Pod>, Drain)>> {
    let rules = if pods.iter().all(|pod| pod.belongs_to_node()) {
        Rules::default()
    } else {
        rules(pass, connection, node).await?
    };
    let mut labels = HashMap::new();
    if rules.look_at_namespaces() {
        let names: HashSet<_> = pods.iter().map(|pod| pod.namespace().unwrap_or_default()).collect();
        labels = Lookout::of(pass, connection, node).namespace_labels(names).await?;
    }
    let judge = |pod: Arc<Pod>| {
        let drain =
            rules.for_pod(&pod, labels.get(&pod.namespace().unwrap_or_default()).unwrap_or(&Labels::new()));
        (pod, drain)
    };
    Ok(pods.into_iter().map(judge).collect())
}

async fn rules(pass: &mut Pass<'_>, connection: &Arc<Connection>, node: &Arc<Node>) -> Result<Rules> {
    let (cache, namespace) = (pass.context.drain_rules.current().await?, pass.namespace());
    let cached: Vec<_> = cache.all().filter(|rule| rule.namespace().as_ref() == Some(&namespace)).collect();
    // A rule that was written just before the deletion comes on another watch.
    let lookout = Lookout::of(pass, connection, node);
    if !lookout.has_checked_rules {
        if versions(&cache.fetch_all(&namespace, |_| true).await?) != versions(&cached) {
            return Err(Error::Stale);
        }
        lookout.has_checked_rules = true;
    }
    let cluster = pass.cluster.as_ref().map(|cluster| cluster.labels().clone()).unwrap_or_default();
    Rules::select(cached, pass.machine.labels(), &cluster).map_err(Error::Failed)
}

fn versions(rules: &[Decoded<MachineDrainRule>]) -> BTreeSet<Option<String>> {
    rules.iter().map(ResourceExt::resource_version).collect()
}

/// Returns what then holds each of `pods`.
async fn evict(
    pass: &mut Pass<'_>,
    connection: &Arc<Connection>,
    node: &Arc<Node>,
    pods: &[Arc<Pod>],
) -> Result<Step<Vec<String>>> {
    let lookout = Lookout::of(pass, connection, node);
    lookout.attempts.follow(pods, Instant::now());
    if pods.is_empty() {
        return Ok(Step::Done(Vec::new()));
    }
    // The API server enforces budgets. Seeing them only saves asking in vain, and says when to ask again.
    let budgets =
        lookout.budgets(pods.iter().filter_map(|pod| pod.namespace()).collect()).await.unwrap_or_default();
    let mut batch = lookout.attempts.batch(pods, &budgets, Instant::now());
    if !batch.lanes.is_empty() {
        proceed!(pass.confirm().await?);
        // Pods name their Node. Those seen before this read were on ours, and not on a successor with its name.
        let live = connection.nodes.fetch(&Name::of(&**node)).await?;
        let is_same = |live: Arc<Node>| {
            (live.uid(), &live.spec.provider_id, live.readiness())
                == (node.uid(), &node.spec.provider_id, node.readiness())
        };
        if !live.is_some_and(is_same) {
            return Err(Error::Stale);
        }
        let grace = (node.readiness() == Some("Unknown")).then_some(GRACE_WHEN_UNREACHABLE);
        let answers = eviction::send(&connection.client, batch.lanes, grace).await;
        let attempts = &mut Lookout::of(pass, connection, node).attempts;
        for (pod, refusal) in answers {
            attempts.note(&pod, &budgets, refusal, Instant::now());
        }
        batch = attempts.batch(pods, &budgets, Instant::now());
    }
    let Batch { lanes, mut holds, retry_in } = batch;
    if !lanes.is_empty() {
        holds.extend(
            lanes.iter().flatten().map(|pod| format!("Pod {} is yet to be evicted", Name::of(&**pod))),
        );
        pass.findings.recheck_in(Duration::ZERO);
    }
    retry_in.inspect(|delay| pass.findings.recheck_in(*delay));
    Ok(Step::Done(holds))
}
