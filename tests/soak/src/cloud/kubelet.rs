//! The kubelet on an instance. It also marks its own Node as unreachable, in place of the node-lifecycle
//! controller.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use machinist_testkit::{
    Object, has_status_code, if_found,
    kinds::{NODE, NODE_LEASE, POD},
    manifests::{self, CLUSTER_LABEL},
    merged,
    node::{self, INSTANCE_LABEL, Node},
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{Cloud, Instance, Launch, Trouble};
use crate::random::{random_duration, seeded_rng};

const HEARTBEAT: Duration = Duration::from_secs(10);
const LEASE_SECONDS: u64 = 40;
const REGISTRATION_RETRY: Duration = Duration::from_millis(500);
const UNREACHABLE: &str = "Unknown";
/// Names the Machine whose instance runs a Pod.
const MACHINE_LABEL: &str = "provider.example/machine";

pub(super) struct Kubelet<'a> {
    pub pods: Vec<String>,
    cloud: &'a Cloud,
    instance: &'a Instance,
    /// How far its clock is ahead.
    skew: SignedDuration,
}

impl<'a> Kubelet<'a> {
    pub(super) fn new(cloud: &'a Cloud, instance: &'a Instance, rng: &mut Rng) -> Self {
        let pods = (0..rng.usize(1..=3)).map(|number| format!("{}-{number}", instance.launch.id)).collect();
        let mut skew = SignedDuration::ZERO;
        if rng.u32(..3) == 0 {
            cloud.faults.count("kubelets with a wrong clock");
            skew = SignedDuration::from_mins(rng.i64(-120..120));
        }
        Self { pods, cloud, instance, skew }
    }

    /// Returns when the instance stops. No API call here is cancelled, so no Node can register after its
    /// instance is gone.
    pub(super) async fn run(&self, name: &str, provider_id: &str) -> Result<()> {
        let (api, Launch { id, machine, cluster, .. }) = (&self.cloud.api, &self.instance.launch);
        let node = Node { name, cluster, provider_id, instance: id, images: 0 };
        let Some(registered) = self.register(&node).await? else { return Ok(()) };
        self.renew_lease(&registered).await?;
        let labels = json!({INSTANCE_LABEL: id, MACHINE_LABEL: machine, CLUSTER_LABEL: cluster});
        for pod in &self.pods {
            api.create(POD, pod, manifests::pod(name, &labels)).await?;
        }

        let (mut trouble, mut reported) = (self.cloud.trouble.subscribe(), "True");
        loop {
            let change =
                async { drop(trouble.wait_for(|it| readiness(it, self.instance) != reported).await) };
            if self.instance.stopping.run_until_cancelled(timeout(HEARTBEAT, change)).await.is_none() {
                return Ok(());
            }
            let ready = readiness(&trouble.borrow(), self.instance);
            if reported != ready {
                self.report_readiness(name, reported, ready).await?;
                reported = ready;
            }
            if ready != UNREACHABLE {
                self.renew_lease(&registered).await?;
            }
        }
    }

    async fn report_readiness(&self, name: &str, before: &str, ready: &str) -> Result<()> {
        if ready == UNREACHABLE {
            self.instance.record.lock().unreachable_until = Some(u64::MAX);
        }
        // The checker reports a missing Node.
        let node =
            if_found(self.cloud.api.patch(NODE, &format!("{name}/status"), node::with_ready(ready)).await)?;
        if let Some(node) = node.filter(|_| before == UNREACHABLE) {
            self.instance.record.lock().unreachable_until = Some(node.revision());
        }
        Ok(())
    }

    /// Waits until the API server can be reached, and the Node's name is free.
    async fn register(&self, node: &Node<'_>) -> Result<Option<Value>> {
        loop {
            if readiness(&self.cloud.trouble.borrow(), self.instance) != UNREACHABLE {
                match self.cloud.api.create(NODE, node.name, node.manifest()).await {
                    Err(error) if has_status_code(&error, 409) => {}
                    outcome => return outcome.map(Some),
                }
            }
            if !self.instance.sleep_unless_stopped(REGISTRATION_RETRY).await {
                return Ok(None);
            }
        }
    }

    async fn renew_lease(&self, node: &Value) -> Result<()> {
        let renewal = node::lease_renewal(LEASE_SECONDS, Timestamp::now().checked_add(self.skew)?);
        let lease = merged(node::lease(node.name(), node.uid()), renewal);
        self.cloud.api.apply(NODE_LEASE, node.name(), lease).await.map(drop)
    }
}

/// The status that the condition `Ready` of the instance's Node should have.
fn readiness(trouble: &Trouble, instance: &Instance) -> &'static str {
    let Launch { machine, cluster, .. } = &instance.launch;
    // An instance that is not found and has no heartbeat cannot be told from one that is gone.
    if trouble.partitioned == Some(cluster) && !trouble.hidden.contains(machine) {
        return UNREACHABLE;
    }
    trouble.broken.get(machine).unwrap_or(&"True")
}

impl Cloud {
    /// Removes a Pod that is being deleted, once its kubelet can learn of that and has stopped it.
    pub(crate) async fn stop_pod(self, pod: Value) -> Result<()> {
        let instances = self.instances_of(pod.label(MACHINE_LABEL).unwrap_or_default());
        let Some(instance) = instances.iter().find(|it| pod.label(INSTANCE_LABEL) == Some(&it.launch.id))
        else {
            return Ok(());
        };
        let stop = async {
            self.trouble.subscribe().wait_for(|it| readiness(it, instance) != UNREACHABLE).await.map(drop)?;
            sleep(random_duration(500, &mut seeded_rng(self.seed, pod.name()))).await;
            self.api.force_delete(POD, pod.name()).await
        };
        instance.stopping.run_until_cancelled(stop).await.unwrap_or(Ok(()))
    }
}
