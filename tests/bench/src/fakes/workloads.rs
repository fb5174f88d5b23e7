//! The workloads on a group's Nodes, and their PodDisruptionBudgets. The API server's Eviction API lowers a
//! budget. This code raises it again, as Kubernetes would once a replacement Pod is ready on another Node.
//!
//! Each Cluster's workloads have their own namespace, because an eviction reads every budget in the Pod's namespace.

use std::{collections::HashMap, mem, sync::Arc};

use anyhow::{Context, Result};
use machinist_testkit::{
    JsonClient, Object, has_status_code,
    kinds::{NAMESPACE, PDB, POD, SERVICE_ACCOUNT},
    manifests::{self, CLUSTER_LABEL},
};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;

use super::for_each_as_users;
use crate::Load;

/// Names the workload of a Pod, which is also the name of its PodDisruptionBudget.
pub(super) const WORKLOAD_LABEL: &str = "bench.example/workload";
pub(crate) const PODS_PER_NODE: usize = 3;
/// In a Cluster with fewer Nodes, a workload has one Pod on each Node.
const REPLICAS: usize = 30;

pub(crate) struct Workloads {
    api: JsonClient,
    by_name: HashMap<String, Arc<Workload>>,
    /// The workloads of each Cluster, in the order in which they get their next Pod.
    by_cluster: Mutex<HashMap<String, Vec<Arc<Workload>>>>,
    by_pod: Mutex<HashMap<String, Arc<Workload>>>,
}

struct Workload {
    name: String,
    cluster: String,
    /// A client for the namespace that is named after the Cluster.
    api: JsonClient,
    replicas: usize,
    /// The evicted Pods whose replacements are ready, and are not in the budget's status yet.
    replaced: Mutex<Vec<String>>,
    /// Held during a write to the budget, because concurrent writes would conflict.
    writing: tokio::sync::Mutex<()>,
    /// Tells the floor when the budget allows an eviction.
    allowed: Semaphore,
}

impl Workloads {
    pub(super) fn new(api: JsonClient, load: Load) -> Self {
        let mut nodes = HashMap::<_, usize>::new();
        for group in load.groups() {
            *nodes.entry(group.cluster).or_default() += group.size;
        }
        let of_cluster = |(cluster, nodes): (String, usize)| {
            let (count, replicas) = (nodes.div_ceil(REPLICAS) * PODS_PER_NODE, nodes.min(REPLICAS));
            let workloads =
                (0..count).map(|number| Arc::new(Workload::new(&api, &cluster, number, replicas))).collect();
            (cluster, workloads)
        };
        let by_cluster: HashMap<_, Vec<_>> = nodes.into_iter().map(of_cluster).collect();
        let by_name = by_cluster.values().flatten().map(|it| (it.name.clone(), it.clone())).collect();
        Self { api, by_name, by_cluster: Mutex::new(by_cluster), by_pod: Mutex::default() }
    }

    pub(crate) async fn create_namespaces_and_budgets(&self) -> Result<()> {
        let clusters: Vec<_> = self.by_cluster.lock().keys().cloned().collect();
        for_each_as_users(&clusters, async |cluster| {
            self.api.create(NAMESPACE, cluster, json!({})).await?;
            self.api.in_namespace(cluster).create(SERVICE_ACCOUNT, "default", json!({})).await.map(drop)
        })
        .await?;
        for_each_as_users(self.by_name.values(), async |workload| {
            let (name, most) = (&workload.name, Workload::max_unavailable(workload.replicas));
            let spec = json!({"maxUnavailable": most, "selector": {"matchLabels": {WORKLOAD_LABEL: name}}});
            let budget = json!({"metadata": {"labels": {CLUSTER_LABEL: workload.cluster}}, "spec": spec});
            workload.api.create(PDB, name, budget).await?;
            let status = json!({"status": workload.status(most, &Map::new())});
            workload.api.patch(PDB, &format!("{name}/status"), status).await.map(drop)
        })
        .await
    }

    /// Runs Pods of different workloads on a Node.
    pub(super) async fn start_pods(&self, node: &str, cluster: &str) -> Result<()> {
        let chosen: Vec<_> = {
            let mut by_cluster = self.by_cluster.lock();
            let workloads = by_cluster.get_mut(cluster).context("the Cluster has no workloads")?;
            workloads.rotate_left(PODS_PER_NODE);
            workloads.iter().take(PODS_PER_NODE).cloned().collect()
        };
        for (pod, workload) in pods_on(node).zip(chosen) {
            let labels = json!({WORKLOAD_LABEL: workload.name, CLUSTER_LABEL: cluster});
            self.by_pod.lock().insert(pod.clone(), workload.clone());
            workload.api.create(POD, &pod, manifests::pod(node, &labels)).await?;
            workload.api.patch(POD, &format!("{pod}/status"), manifests::ready_pod()).await?;
        }
        Ok(())
    }

    /// Evicts a Pod as soon as its budget allows that, and never asks earlier. `evict` gets the Pod's namespace.
    pub(crate) async fn evict_when_allowed<F: Future<Output = Result<()>>>(
        &self,
        pod: &str,
        evict: impl FnOnce(String) -> F,
    ) -> Result<()> {
        let workload = self.of_pod(pod)?;
        workload.allowed.acquire().await?.forget();
        let _writing = workload.writing.lock().await;
        evict(workload.cluster.clone()).await
    }

    /// Acts as the kubelet of a Pod that has stopped.
    pub(super) async fn stopped(&self, pod: &str) -> Result<()> {
        self.of_pod(pod)?.api.force_delete(POD, pod).await
    }

    /// Gives the budget of an evicted Pod its disruption back.
    pub(super) async fn replaced(&self, pod: &str) -> Result<()> {
        let workload = self.of_pod(pod)?;
        workload.replaced.lock().push(pod.into());
        let _writing = workload.writing.lock().await;
        let pods = mem::take(&mut *workload.replaced.lock());
        let disrupted: Map<_, _> = pods.into_iter().map(|pod| (pod, Value::Null)).collect();
        while !disrupted.is_empty() {
            match workload.raise(&disrupted).await {
                Err(error) if has_status_code(&error, 409) => {}
                outcome => return outcome.map(|()| workload.allowed.add_permits(disrupted.len())),
            }
        }
        Ok(())
    }

    fn of_pod(&self, pod: &str) -> Result<Arc<Workload>> {
        self.by_pod.lock().get(pod).cloned().with_context(|| format!("Pod {pod} has no workload"))
    }
}

impl Workload {
    fn new(api: &JsonClient, cluster: &str, number: usize, replicas: usize) -> Self {
        Self {
            name: format!("{cluster}-workload-{number}"),
            cluster: cluster.into(),
            api: api.in_namespace(cluster),
            replicas,
            replaced: Mutex::default(),
            writing: tokio::sync::Mutex::default(),
            allowed: Semaphore::new(Self::max_unavailable(replicas)),
        }
    }

    async fn raise(&self, disrupted: &Map<String, Value>) -> Result<()> {
        let budget = self.api.get(PDB, &self.name).await?.context("the budget is gone")?;
        let allowed =
            budget.pointer("/status/disruptionsAllowed").and_then(Value::as_u64).unwrap_or_default();
        let status = self.status(usize::try_from(allowed)? + disrupted.len(), disrupted);
        let patch = json!({"metadata": {"resourceVersion": budget.revision().to_string()}, "status": status});
        self.api.patch(PDB, &format!("{}/status", self.name), patch).await.map(drop)
    }

    fn max_unavailable(replicas: usize) -> usize {
        replicas.div_ceil(10)
    }

    fn status(&self, allowed: usize, disrupted: &Map<String, Value>) -> Value {
        let desired = self.replicas - Self::max_unavailable(self.replicas);
        json!({
            "observedGeneration": 1,
            "expectedPods": self.replicas,
            "desiredHealthy": desired,
            "currentHealthy": desired + allowed,
            "disruptionsAllowed": allowed,
            "disruptedPods": disrupted,
        })
    }
}

/// The names of the Pods on a group's Node.
pub(crate) fn pods_on(node: &str) -> impl Iterator<Item = String> {
    (0..PODS_PER_NODE).map(move |number| format!("{node}-{number}"))
}
