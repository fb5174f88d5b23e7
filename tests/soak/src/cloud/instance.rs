//! One instance, and the kubelet on it.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use machinist_testkit::{
    JsonClient, Object, has_status_code,
    kinds::{NODE, NODE_LEASE, POD},
    manifests,
    node::{self, INSTANCE_LABEL, Node},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::{SetOnce, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{Cloud, InstanceTags, Phase, Record};
use crate::scenarios::random_duration;

const HEARTBEAT: Duration = Duration::from_secs(10);
const REGISTRATION_RETRY: Duration = Duration::from_millis(500);

pub(super) struct Instance {
    pub tags: InstanceTags,
    pub phase: watch::Sender<Phase>,
    pub provider_id: SetOnce<String>,
    pub record: Mutex<Record>,
    stopping: CancellationToken,
}

impl Instance {
    pub(super) fn new(tags: InstanceTags) -> Self {
        let record = Record { token: tags.token.clone(), machine: tags.machine.clone(), ..Record::default() };
        Self {
            tags,
            phase: watch::Sender::new(Phase::Pending),
            provider_id: SetOnce::new(),
            record: Mutex::new(record),
            stopping: CancellationToken::new(),
        }
    }

    pub(super) fn stop(&self) {
        self.stopping.cancel();
    }

    pub(super) fn phase(&self) -> Phase {
        match *self.phase.borrow() {
            Phase::Pending | Phase::Running if self.stopping.is_cancelled() => Phase::Stopping,
            phase => phase,
        }
    }

    pub(super) async fn run(self: Arc<Self>, cloud: Cloud, mut rng: Rng) -> Result<()> {
        let api = &cloud.api;
        let (name, provider_id) = self.identity(&cloud, &mut rng).await?;
        self.provider_id.set(provider_id.clone())?;
        let pods: Vec<_> =
            (0..rng.usize(1..=3)).map(|number| format!("{}-{number}", self.tags.token)).collect();
        if self.sleep_unless_stopped(random_duration(500, &mut rng)).await {
            self.phase.send_replace(Phase::Running);
        }
        if self.sleep_unless_stopped(random_duration(1000, &mut rng)).await {
            let InstanceTags { token, cluster, .. } = &self.tags;
            let node = Node { name: &name, cluster, provider_id: &provider_id, instance: token, images: 0 };
            self.run_kubelet(api, &node, &pods).await?;
        }
        self.stopping.cancelled().await;
        // Half of the instances stop without delay, which is the harder case for a controller that was just
        // killed.
        sleep(random_duration(3000, &mut rng).saturating_sub(Duration::from_millis(1500))).await;
        self.record.lock().ran_until = Some(api.revision().await?);
        self.phase.send_replace(Phase::Gone);

        // Delete the Pods, as the Pod garbage collector would.
        for pod in &pods {
            api.force_delete(POD, pod).await?;
        }
        cloud.free_node_names.lock().push((name, provider_id));
        Ok(())
    }

    /// Returns the Node name and the provider ID. Half of the instances reuse the Node name of the last
    /// instance that ended, even while that Node still exists. Some reuse its provider ID too.
    async fn identity(&self, cloud: &Cloud, rng: &mut Rng) -> Result<(String, String)> {
        let own_id = format!("soak://{}", self.tags.token);
        let Some((name, earlier_id)) = rng.bool().then(|| cloud.free_node_names.lock().pop()).flatten()
        else {
            return Ok((format!("node-{}", self.tags.token), own_id));
        };
        cloud.faults.count("Node names reused");
        if rng.bool() && cloud.api.get(NODE, &name).await?.is_none() {
            cloud.faults.count("provider IDs reused");
            return Ok((name, earlier_id));
        }
        Ok((name, own_id))
    }

    /// No API call here is cancelled, so no Node can register after its instance is gone.
    async fn run_kubelet(&self, api: &JsonClient, node: &Node<'_>, pods: &[String]) -> Result<()> {
        let registered = loop {
            match api.create(NODE, node.name, node.manifest()).await {
                Err(error) if has_status_code(&error, 409) => {}
                outcome => break outcome?,
            }
            if !self.sleep_unless_stopped(REGISTRATION_RETRY).await {
                return Ok(());
            }
        };
        let renew = || api.apply(NODE_LEASE, node.name, node::lease(node.name, registered.uid()));
        renew().await?;
        for pod in pods {
            api.create(POD, pod, manifests::pod(node.name, &json!({INSTANCE_LABEL: node.instance}))).await?;
        }
        while self.sleep_unless_stopped(HEARTBEAT).await {
            renew().await?;
        }
        Ok(())
    }

    /// Returns false if the instance is stopped first.
    async fn sleep_unless_stopped(&self, time: Duration) -> bool {
        self.stopping.run_until_cancelled(sleep(time)).await.is_some()
    }
}
