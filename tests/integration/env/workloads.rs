//! Pods, PodDisruptionBudgets and volumes. For a Node from [`TestEnv::node`], the test acts as the kubelet.

use super::*;

impl TestEnv {
    pub fn pod_spec(&self, node: &str) -> Value {
        merged(manifests::pod_spec(node), json!({"terminationGracePeriodSeconds": 3600}))
    }

    /// Creates a running, ready Pod with its name as its `app` label. After a delete, the Pod stays until the
    /// test removes it.
    pub async fn pod(&self, name: &str, node: &str, extra: Value) {
        // Without kube-controller-manager, nothing else creates the default ServiceAccount.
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
        self.json_client().delete(POD, name, json!({"gracePeriodSeconds": 0})).await.unwrap();
    }

    /// Waits for a Pod to be evicted, and then lets it stop.
    pub async fn finish_evicting(&self, name: &str) {
        let pod = self.until(POD, name, Object::is_deleting).await;
        assert_eq!(pod.condition("DisruptionTarget")["reason"], "EvictionByEvictionAPI");
        self.remove_pod(name).await;
    }

    /// Creates a PodDisruptionBudget for the Pods with this `app` label, and waits until its status counts
    /// them.
    pub async fn pdb(&self, name: &str, app: &str, min_available: u32) {
        let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}});
        self.create(PDB, name, json!({"spec": spec})).await;
        let pods = self.list(POD).await.iter().filter(|pod| pod["metadata"]["labels"]["app"] == app).count();
        self.until(PDB, name, |budget| budget["status"]["currentHealthy"] == pods).await;
    }

    /// Creates an available Machine with a Pod `db` whose eviction the PodDisruptionBudget `quorum` refuses.
    /// Returns the name of the Node.
    pub async fn blocked_machine(&self, name: &str, extra: Value) -> String {
        let node = self.running_machine(name, extra).await;
        self.add_blocking_pdb(&node).await;
        node
    }

    /// Creates the Pod `db` on a Node, and the PodDisruptionBudget `quorum`, which refuses the Pod's
    /// eviction.
    pub async fn add_blocking_pdb(&self, node: &str) {
        self.pod("db", node, json!({})).await;
        self.pdb("quorum", "db", 1).await;
    }

    /// Deletes the PodDisruptionBudget `quorum`, and removes the Pod `db` after its eviction.
    pub async fn let_drain_finish(&self) {
        self.delete(PDB, "quorum").await;
        self.finish_evicting("db").await;
    }

    /// Creates a claim whose volume is attached to the Node, according to both a VolumeAttachment and the
    /// Node's status. Returns the name that the PersistentVolume and the VolumeAttachment share.
    pub async fn attach(&self, claim: &str, node: &str) -> String {
        let name = self.unique(claim);
        let csi = json!({"driver": "disk.example", "volumeHandle": format!("handle-{claim}")});
        let (size, modes) = (json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
        self.create(
            PERSISTENT_VOLUME,
            &name,
            json!({"spec": {"capacity": size, "accessModes": modes, "csi": csi}}),
        )
        .await;
        let spec = json!({"volumeName": name, "accessModes": modes, "resources": {"requests": size}});
        self.create(PERSISTENT_VOLUME_CLAIM, claim, json!({"spec": spec})).await;
        let spec =
            json!({"attacher": "disk.example", "nodeName": node, "source": {"persistentVolumeName": name}});
        self.create(VOLUME_ATTACHMENT, &name, json!({"spec": spec})).await;
        self.patch_status(VOLUME_ATTACHMENT, &name, json!({"attached": true})).await;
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
