//! MachineHealthChecks, DisruptionPolicies, and the replacements that they lead to.

pub use machinist_testkit::manifests::REPLACE;

use super::*;

pub const DO_NOT_DISRUPT: &str = "machinist.cluster.x-k8s.io/do-not-disrupt";
pub const REMEDIATE: &str = "cluster.x-k8s.io/remediate-machine";
pub const PAUSED: &str = "cluster.x-k8s.io/paused";

/// For a MachineHealthCheck: a Node that is not Ready for this long is unhealthy.
pub fn not_ready_for(seconds: u32) -> Value {
    let conditions = ["False", "Unknown"]
        .map(|status| json!({"type": "Ready", "status": status, "timeoutSeconds": seconds}));
    json!({"spec": {"checks": {"unhealthyNodeConditions": conditions}}})
}

pub fn on_delete() -> Value {
    json!({"spec": {"rollout": {"strategy": {"type": "OnDelete"}}}})
}

impl TestEnv {
    /// Creates a check for all Machines of Cluster `main`.
    pub async fn health_check(&self, name: &str, extra: Value) {
        let spec = json!({"clusterName": "main", "selector": {"matchLabels": {"cluster.x-k8s.io/cluster-name": "main"}}});
        self.create(HEALTH_CHECK, name, merged(json!({"spec": spec}), extra)).await;
    }

    /// Creates a policy for all Machines of Cluster `main`.
    pub async fn policy(&self, name: &str, spec: Value) {
        self.create(DISRUPTION_POLICY, name, merged(in_cluster("main"), json!({"spec": spec}))).await;
    }

    /// Waits for a Machine's `Replacing` condition to have this `status/reason`, and `words` in its message.
    pub async fn until_replacing(&self, machine: &str, status_reason: &str, words: &str) -> Value {
        self.until_condition(MACHINE, machine, "Replacing", status_reason, words).await
    }

    /// Waits for a Machine that is not among `known`, adds it there, and returns its name.
    pub async fn until_new_machine(&self, known: &mut Vec<String>) -> String {
        let new = |all: &[Value]| names(all).into_iter().find(|name| !known.contains(name));
        let name = new(&self.until_all(MACHINE, |all| new(all).is_some()).await).unwrap();
        known.push(name.clone());
        name
    }

    /// Triggers another plan for Cluster `main` and waits for it, to show that it changes nothing. A check's status is the
    /// last thing that a plan writes.
    pub async fn after_next_plan(&self) {
        let name = format!("nothing-{}", fastrand::u32(..));
        self.health_check(&name, json!({"spec": {"selector": {"matchLabels": {"no-such-label": ""}}}})).await;
        self.until(HEALTH_CHECK, &name, |check| check["status"]["observedGeneration"] == 1).await;
        self.delete(HEALTH_CHECK, &name).await;
    }

    /// Adds a true condition to a Node, as node-problem-detector would.
    pub async fn add_node_condition(&self, node: &str, type_: &str) {
        let patch = kube::api::Patch::Strategic(
            json!({"status": {"conditions": [{"type": type_, "status": "True"}]}}),
        );
        self.api(NODE).patch_status(node, &Default::default(), &patch).await.unwrap();
    }

    /// Sets the `Ready` condition of the Node that [`join`](Self::join) made, and keeps its other conditions healthy.
    pub async fn set_node_ready(&self, machine: &str, status: &str) {
        let mut node = machinist_testkit::node::minimal("");
        node["status"]["conditions"][0]["status"] = json!(status);
        node["status"]["conditions"][0]["lastTransitionTime"] = json!("2020-01-01T00:00:00Z");
        self.patch_status(NODE, &self.unique(machine), node["status"].take()).await;
    }

    /// Adds conditions with these types and reasons to a Machine, as another controller would.
    pub async fn add_false_conditions(&self, name: &str, added: &[(&str, &str)]) {
        eventually("the conditions to be stored", async || {
        let mut machine = self.get(MACHINE, name).await;
        let mut conditions = items(&machine["status"]["conditions"]).to_vec();
        conditions.retain(|it| added.iter().all(|(type_, _)| it["type"] != *type_));
        conditions.extend(added.iter().map(|(type_, reason)| {
            json!({"type": type_, "status": "False", "reason": reason, "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"})
        }));
        let version = machine["metadata"]["resourceVersion"].take();
        let patch = json!({"metadata": {"resourceVersion": version}, "status": {"conditions": conditions}});
        self.try_patch(MACHINE, &format!("{name}/status"), patch).await.map(drop).map_err(|it| it.to_string())
    })
    .await;
    }
}
