//! Groups with Machines that never join.

use super::*;

pub const POLICY_ANNOTATION: &str = "machinist.cluster.x-k8s.io/unregistered-policy";
pub const TIMEOUT_ANNOTATION: &str = "machinist.cluster.x-k8s.io/unregistered-timeout";
pub const PROVISION_TIME_ANNOTATION: &str = "cluster.x-k8s.io/autoscaling-options-maxnodeprovisiontime";
pub const UNREGISTERED_FINALIZER: &str = "machinist.cluster.x-k8s.io/unregistered";
pub const UNREGISTERED: &str = "UnregisteredMachines";
/// The flag for a controller that stands in for another manager, next to machinist in companion mode.
pub const ALL_BUT_UNREGISTERED: &str = "--controllers=cluster,machine,machineset,machinedeployment";

pub fn has_unregistered_finalizer(machine: &Value) -> bool {
    items(&machine["metadata"]["finalizers"]).contains(&json!(UNREGISTERED_FINALIZER))
}

pub fn unregistered_policy(policy: &str, timeout: &str) -> Value {
    json!({"metadata": {"annotations": {POLICY_ANNOTATION: policy, TIMEOUT_ANNOTATION: timeout}}})
}

impl TestEnv {
    /// Creates the group `g` of Machines on Servers. The first `healthy` Machines by name join, and the
    /// `dead` others do not. Returns both lists of names. The timeout is the default, so no Machine is
    /// overdue.
    pub async fn mixed_group(
        &self,
        kind: Kind,
        (healthy, dead): (usize, usize),
        extra: Value,
    ) -> (Vec<String>, Vec<String>) {
        // The registration timeout does not start until the control plane is initialized, and a test may stop
        // the only controller that would record the initialization.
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

    /// Sets the policy of `g` after all of `dead` are overdue, so that the policy applies to all of them at
    /// once.
    pub async fn set_policy_once_overdue(&self, kind: Kind, dead: &[String], policy: &str) {
        self.until_overdue(kind, dead).await;
        self.annotate(kind, "g", POLICY_ANNOTATION, Some(policy)).await;
    }

    pub async fn until_overdue(&self, kind: Kind, dead: &[String]) {
        self.patch(kind, "g", unregistered_policy("Ignore", "1s")).await;
        self.until_reported(kind, "Ignored", &dead.join(", ")).await;
    }

    pub async fn until_reported(&self, kind: Kind, reason: &str, words: &str) -> Value {
        self.until_condition(kind, "g", UNREGISTERED, &format!("True/{reason}"), words).await
    }

    pub async fn until_deleting_with_finalizer(&self, name: &str) {
        self.until(MACHINE, name, |machine| has_unregistered_finalizer(machine) && machine.is_deleting())
            .await;
    }

    /// Waits until these Machines are gone, and returns `spec.replicas` of `g`.
    pub async fn replicas_without(&self, kind: Kind, machines: &[String]) -> u64 {
        for name in machines {
            self.until_gone(MACHINE, name).await;
        }
        self.get(kind, "g").await["spec"]["replicas"].as_u64().unwrap()
    }

    /// Adds a finalizer to a Machine's Server, so that the Machine's deletion cannot finish.
    pub async fn block_server_deletion(&self, name: &str) {
        self.patch(SERVER, name, json!({"metadata": {"finalizers": ["provider.example/busy"]}})).await;
    }

    /// Starts machinist in companion mode, as the chart runs it. It reaches Cluster `main` through a
    /// kubeconfig Secret.
    pub async fn companion(&self) -> Daemon {
        let release = self.release(preset_values("companion")).await;
        Daemon::start(&mut self.pod_command(&release.args, &release.kubeconfig), self.log_path()).unwrap()
    }
}
