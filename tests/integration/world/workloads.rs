//! Pods, budgets and volumes. On a Node from [`World::node`] the test plays the kubelet.

use kube::api::DeleteParams;

use super::*;

impl World {
    pub fn pod_spec(&self, node: &str) -> Value {
        json!({"nodeName": node, "terminationGracePeriodSeconds": 3600, "containers": [{"name": "app", "image": "none"}]})
    }

    /// A Pod that runs and is ready, with its name as its `app` label. Once deleted it stops when the test says.
    pub async fn pod(&self, name: &str, node: &str, extra: Value) {
        // Where no controller manager runs, nothing else makes it.
        let _ = self.try_create(SERVICE_ACCOUNT, "default", json!({})).await;
        let pod = merged(labelled("app", name), json!({"spec": self.pod_spec(node)}));
        self.create(POD, name, merged(pod, extra)).await;
        self.set_phase(name, "Running").await;
    }

    pub async fn set_phase(&self, pod: &str, phase: &str) {
        let ready = json!({"type": "Ready", "status": if phase == "Running" { "True" } else { "False" }});
        self.patch_status(POD, pod, json!({"phase": phase, "conditions": [ready]})).await;
    }

    pub async fn remove_pod(&self, name: &str) {
        self.api(POD).delete(name, &DeleteParams::default().grace_period(0)).await.unwrap();
    }

    /// Waits for a Pod to be evicted, and then lets it stop.
    pub async fn finish_evicting(&self, name: &str) {
        let pod = self.until(POD, name, Object::is_deleting).await;
        assert_eq!(pod.condition("DisruptionTarget")["reason"], "EvictionByEvictionAPI");
        self.remove_pod(name).await;
    }

    /// A budget for the Pods with this `app` label, once its controller has counted them.
    pub async fn budget(&self, name: &str, app: &str, min_available: u32) {
        let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}});
        self.create(BUDGET, name, json!({"spec": spec})).await;
        let pods = self.list(POD).await.iter().filter(|pod| pod["metadata"]["labels"]["app"] == app).count();
        self.until(BUDGET, name, |budget| budget["status"]["currentHealthy"] == pods).await;
    }

    /// A running Machine with a Pod `db` that the budget `quorum` never lets go. Returns the name of its Node.
    pub async fn blocked_machine(&self, name: &str, extra: Value) -> String {
        let node = self.running_machine(name, extra).await;
        self.guard(&node).await;
        node
    }

    /// Gives the Node that Pod and that budget.
    pub async fn guard(&self, node: &str) {
        self.pod("db", node, json!({})).await;
        self.budget("quorum", "db", 1).await;
    }

    /// Opens that budget, and lets the Pod stop once it has been evicted.
    pub async fn let_drain_finish(&self) {
        self.delete(BUDGET, "quorum").await;
        self.finish_evicting("db").await;
    }

    /// A claim whose volume is attached to the Node, by both accounts. Returns the name of volume and attachment.
    pub async fn attach(&self, claim: &str, node: &str) -> String {
        let name = self.unique(claim);
        let csi = json!({"driver": "disk.example", "volumeHandle": format!("handle-{claim}")});
        let (size, modes) = (json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
        self.create(VOLUME, &name, json!({"spec": {"capacity": size, "accessModes": modes, "csi": csi}}))
            .await;
        let spec = json!({"volumeName": name, "accessModes": modes, "resources": {"requests": size}});
        self.create(CLAIM, claim, json!({"spec": spec})).await;
        let spec =
            json!({"attacher": "disk.example", "nodeName": node, "source": {"persistentVolumeName": name}});
        self.create(ATTACHMENT, &name, json!({"spec": spec})).await;
        self.patch_status(ATTACHMENT, &name, json!({"attached": true})).await;
        let volume =
            json!({"name": format!("kubernetes.io/csi/disk.example^handle-{claim}"), "devicePath": ""});
        self.patch_status(NODE, node, json!({"volumesAttached": [volume]})).await;
        name
    }

    /// A real DaemonSet that tolerates everything, confined to one Node. Returns the name of its Pod.
    pub async fn daemon_pod(&self, node: &str, spec: Value) -> String {
        self.patch(NODE, node, labelled("only", node)).await;
        let placement = json!({"nodeName": null, "nodeSelector": {"only": node}, "tolerations": [{"operator": "Exists"}]});
        self.controlled_pod(DAEMON_SET, "agent", merged(merged(self.pod_spec(node), placement), spec)).await
    }

    /// Creates a workload of one Pod, and returns the name of that Pod once it runs.
    pub async fn controlled_pod(&self, kind: Kind, name: &str, spec: Value) -> String {
        self.until(SERVICE_ACCOUNT, "default", |_| true).await;
        let template = merged(labelled("app", name), json!({"spec": spec}));
        self.create(
            kind,
            name,
            json!({"spec": {"selector": {"matchLabels": {"app": name}}, "template": template}}),
        )
        .await;
        let pod = eventually("a Pod on a Node", async || {
            let pods = self.list(POD).await;
            let pod = pods
                .iter()
                .find(|pod| pod["metadata"]["labels"]["app"] == name && pod["spec"]["nodeName"].is_string());
            pod.map(|pod| pod.name().to_owned()).ok_or(json!(pods).to_string())
        })
        .await;
        self.set_phase(&pod, "Running").await;
        pod
    }
}
