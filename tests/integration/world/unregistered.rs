//! Groups with Machines that never join.

use super::*;

pub const POLICY: &str = "machinist.cluster.x-k8s.io/unregistered-policy";
pub const TIMEOUT: &str = "machinist.cluster.x-k8s.io/unregistered-timeout";
pub const HOLD: &str = "machinist.cluster.x-k8s.io/unregistered";
pub const UNREGISTERED: &str = "UnregisteredMachines";
/// For a controller that plays the other manager, beside a companion.
pub const ALL_BUT_UNREGISTERED: &str = "--controllers=cluster,machine,machineset,machinedeployment";

pub fn is_held(machine: &Value) -> bool {
    items(&machine["metadata"]["finalizers"]).contains(&json!(HOLD))
}

pub fn rules(policy: &str, timeout: &str) -> Value {
    json!({"metadata": {"annotations": {POLICY: policy, TIMEOUT: timeout}}})
}

impl World {
    /// The group `g` of an outside provider's servers, of which the first `healthy` by name have joined.
    /// Returns their names, and those of the `dead` others. Its timeout is the default, so none is overdue.
    pub async fn mixed_group(
        &self,
        kind: Kind,
        (healthy, dead): (usize, usize),
        extra: Value,
    ) -> (Vec<String>, Vec<String>) {
        // No clock runs until then, and a test may stop the only controller that would say so.
        self.until(CLUSTER, "main", |cluster| {
            cluster["status"]["initialization"]["controlPlaneInitialized"] == true
                || cluster["spec"]["controlPlaneRef"].is_object()
        })
        .await;
        self.server_group(kind, healthy + dead, extra).await;
        let mut machines = names(&self.until_count(MACHINE, healthy + dead).await);
        let dead = machines.split_off(healthy);
        for name in &machines {
            self.join(name).await;
        }
        (machines, dead)
    }

    /// Gives a Machine on an outside provider's server its instance and its Node.
    pub async fn join(&self, name: &str) {
        self.node(name, &self.provider_id(name)).await;
        self.provision(name, &self.provider_id(name)).await;
        self.until_available(name).await;
    }

    /// Gives `g` this policy once all of `dead` are overdue, so that it meets them together.
    pub async fn give_up_on(&self, kind: Kind, dead: &[String], policy: &str) {
        self.until_overdue(kind, dead).await;
        self.annotate(kind, "g", POLICY, Some(policy)).await;
    }

    pub async fn until_overdue(&self, kind: Kind, dead: &[String]) {
        self.patch(kind, "g", rules("Ignore", "1s")).await;
        self.until_reported(kind, "Ignored", &dead.join(", ")).await;
    }

    pub async fn until_reported(&self, kind: Kind, reason: &str, words: &str) -> Value {
        self.until_it_says(kind, "g", UNREGISTERED, &format!("True/{reason}"), words).await
    }

    pub async fn until_held_and_deleted(&self, name: &str) {
        self.until(MACHINE, name, |machine| is_held(machine) && machine.is_deleting()).await;
    }

    /// Waits for these Machines to have gone, and returns the count that `g` then has.
    pub async fn replicas_without(&self, kind: Kind, machines: &[String]) -> u64 {
        for name in machines {
            self.until_gone(MACHINE, name).await;
        }
        self.get(kind, "g").await["spec"]["replicas"].as_u64().unwrap()
    }

    /// Makes the removal of a Machine on an outside provider's server hang.
    pub async fn jam(&self, name: &str) {
        self.patch(SERVER, name, json!({"metadata": {"finalizers": ["provider.example/busy"]}})).await;
    }

    /// A companion as the chart runs it, which reaches Cluster `main` by its Secret.
    pub async fn companion(&self) -> Daemon {
        let release = self.release(ready_made("companion")).await;
        Daemon::start(
            &mut self.pod_command(&release.args, &release.kubeconfig),
            self.dir.join("machinist.log"),
        )
        .unwrap()
    }
}
