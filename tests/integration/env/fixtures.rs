//! Machines in the states that tests start from.

use machinist_actuator_local::Process;
use machinist_api::ProviderId;
use machinist_testkit::{manifests::Bootstrap, node};

use super::*;

impl TestEnv {
    /// Creates a Machine of Cluster `main` that needs no bootstrap data. Its infrastructure object has the
    /// same name.
    pub async fn machine(&self, name: &str, infrastructure: Kind, extra: Value) -> Value {
        let machine = manifests::machine("main", &infrastructure.reference(name), Bootstrap::Empty);
        self.create(MACHINE, name, merged(machine, extra)).await
    }

    pub async fn until_available(&self, name: &str) -> Value {
        self.until_condition(MACHINE, name, "Available", "True/Available", "").await
    }

    /// Waits for a reconcile of this or a later generation of a Machine to finish.
    pub async fn until_observed(&self, machine: &Value) {
        let (name, generation) = (machine.name(), machine["metadata"]["generation"].as_u64());
        self.until(MACHINE, name, |it| it["status"]["observedGeneration"].as_u64() >= generation).await;
    }

    pub async fn local_machine(&self, name: &str, extra: Value) {
        self.create(LOCAL_MACHINE, name, json!({"spec": {}})).await;
        self.machine(name, LOCAL_MACHINE, extra).await;
    }

    /// Creates an available Machine on the local actuator. Returns the name of its Node, and its process.
    pub async fn running_local_machine(&self, name: &str) -> (String, Process) {
        self.local_machine(name, json!({})).await;
        let machine = self.until_available(name).await;
        (node_of(&machine).into(), self.process_of(&machine))
    }

    pub fn process_of(&self, machine: &Value) -> Process {
        let id = ProviderId::new(machine["spec"]["providerID"].text()).unwrap();
        Process::find(&self.state_dir(), &id).unwrap()
    }

    pub fn instance_count(&self) -> usize {
        Process::running(&self.state_dir()).unwrap().len()
    }

    pub fn provider_id(&self, name: &str) -> String {
        format!("example://{}/{name}", self.namespace)
    }

    /// Creates a provider's object that has a finalizer until the test removes it.
    pub async fn create_with_finalizer(&self, kind: Kind, name: &str, content: Value) {
        self.create(
            kind,
            name,
            merged(json!({"metadata": {"finalizers": ["provider.example/busy"]}}), content),
        )
        .await;
    }

    /// Creates a Server whose instance runs.
    pub async fn server(&self, name: &str, id: &str) {
        self.create_with_finalizer(SERVER, name, manifests::provisioned(id)).await;
    }

    /// Registers a healthy Node as a kubelet would, and returns its name. An empty `id` means no provider ID.
    pub async fn node(&self, name: &str, id: &str) -> String {
        assert!(
            !(id.is_empty() && self.is_on_shared_control_plane()),
            "a Node without a provider ID would block deletions in other tests: use TestEnv::with_own_api_server"
        );
        self.create(NODE, &self.unique(name), node::minimal(id)).await;
        self.unique(name)
    }

    /// Replaces a Node with another instance's Node of the same name.
    pub async fn swap_node(&self, name: &str) {
        self.delete(NODE, &self.unique(name)).await;
        self.node(name, &self.provider_id("stranger")).await;
    }

    /// Renews a Node's Lease, as its kubelet would.
    pub async fn heartbeat(&self, node: &str, seconds: u32) {
        self.renew_lease(node, node::lease_renewal(seconds.into(), now())).await;
    }

    async fn renew_lease(&self, node: &str, lease: Value) {
        if self.try_create(NODE_LEASE, node, lease.clone()).await.is_err() {
            self.patch(NODE_LEASE, node, lease).await;
        }
    }

    /// Runs `steps` while a kubelet renews the Node's Lease twice a second, by a clock that is `skew` seconds
    /// ahead.
    pub async fn while_heartbeating<T>(&self, node: &str, skew: i64, steps: impl Future<Output = T>) -> T {
        let renew = async || {
            let time = now() + k8s_openapi::jiff::SignedDuration::from_secs(skew);
            self.renew_lease(node, node::lease_renewal(LEASE_SECONDS, time)).await;
        };
        renew().await;
        let kubelet = async {
            loop {
                tokio::time::sleep(Duration::from_millis(500)).await;
                renew().await;
            }
        };
        tokio::select! {
            value = steps => value,
            () = kubelet => unreachable!(),
        }
    }

    /// Sets a Node's `Ready` condition, as its kubelet or the node-lifecycle controller would.
    pub async fn set_readiness(&self, node: &str, status: &str) {
        self.patch_status(NODE, node, json!({"conditions": [{"type": "Ready", "status": status}]})).await;
    }

    /// A Machine whose provider has not given it an ID yet.
    pub async fn pending_machine(&self, name: &str) {
        self.create_with_finalizer(SERVER, name, json!({})).await;
        self.machine(name, SERVER, json!({})).await;
        self.until_condition(MACHINE, name, "InfrastructureReady", "False/NotReady", "").await;
    }

    pub async fn provision(&self, name: &str, id: &str) {
        self.patch(SERVER, name, manifests::provisioned(id)).await;
    }

    /// Sets some of a Machine's `spec.deletion`.
    pub async fn set_timeouts(&self, machine: &str, timeouts: Value) {
        self.patch(MACHINE, machine, json!({"spec": {"deletion": timeouts}})).await;
    }

    /// Triggers another reconcile of a Machine and waits for it, to show that the reconcile changes nothing.
    pub async fn after_next_reconcile(&self, name: &str) -> Value {
        let generation = self.get(MACHINE, name).await["metadata"]["generation"].take();
        let edited = self
            .patch(MACHINE, name, json!({"spec": {"failureDomain": format!("after-{generation}")}}))
            .await;
        self.until_observed(&edited).await;
        self.get(MACHINE, name).await
    }

    /// Creates an available Machine on a Server, and returns the name of its Node.
    pub async fn running_machine(&self, name: &str, extra: Value) -> String {
        self.server(name, &self.provider_id(name)).await;
        let node = self.node(name, &self.provider_id(name)).await;
        self.machine(name, SERVER, extra).await;
        self.until_available(name).await;
        node
    }

    /// Waits for machinist to delete a provider's object, and then removes the finalizer as the provider
    /// would.
    pub async fn finish_deleting(&self, kind: Kind, name: &str) {
        self.until(kind, name, Object::is_deleting).await;
        self.strip_finalizers(kind, name).await;
    }

    /// Deletes a Machine on a Server, and waits until the Machine is gone.
    pub async fn remove_machine(&self, name: &str) {
        self.delete(MACHINE, name).await;
        self.finish_removal(name).await;
    }

    /// Finishes the deletion of a Machine that waits only for its Server.
    pub async fn finish_removal(&self, name: &str) {
        self.finish_deleting(SERVER, name).await;
        self.until_gone(MACHINE, name).await;
    }

    pub async fn secret(&self, name: &str, value: &str) {
        self.create(SECRET, name, json!({"type": "cluster.x-k8s.io/secret", "stringData": {"value": value}}))
            .await;
    }

    pub async fn set_kubeconfig(&self, cluster: &str, kubeconfig: &Value) {
        let secret = json!({"stringData": {"value": kubeconfig.to_string()}});
        self.patch(SECRET, &format!("{cluster}-kubeconfig"), secret).await;
    }

    /// Waits for a Machine to go. Only the start of its deletion must be prompt: the rest is a chain of writes,
    /// which takes long on a busy API server.
    pub async fn until_promptly_deleted(&self, machine: &str) {
        promptly(eventually(&format!("the deletion of {machine} to start"), async || {
            let intact = self.find(MACHINE, machine).await.filter(|it| !it.is_deleting());
            intact.map_or(Ok(()), |it| Err(format!("{:#}", it["status"])))
        }))
        .await;
        self.until_gone(MACHINE, machine).await;
    }

    /// Waits for there to be a NodeTombstone, and returns its name.
    pub async fn until_tombstone(&self) -> String {
        eventually("a NodeTombstone", async || {
            self.list(TOMBSTONE).await.pop().map(|it| it.name().into()).ok_or("none".into())
        })
        .await
    }

    /// A Cluster that is reached through a kubeconfig Secret.
    pub async fn remote_cluster(&self, name: &str, kubeconfig: &Value) {
        self.secret(&format!("{name}-kubeconfig"), &kubeconfig.to_string()).await;
        self.create(CLUSTER, name, json!({"spec": {"paused": false}})).await;
    }
}
