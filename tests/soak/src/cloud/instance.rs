//! One instance, and the kubelet on it.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use machinist_testkit::{
    Api, is_refusal,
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

use super::{Cloud, Order, Phase, Record};
use crate::lives::up_to;

const HEARTBEAT: Duration = Duration::from_secs(10);
const REGISTRATION_RETRY: Duration = Duration::from_millis(500);

pub(super) struct Instance {
    pub order: Order,
    pub phase: watch::Sender<Phase>,
    pub provider_id: SetOnce<String>,
    pub record: Mutex<Record>,
    stopping: CancellationToken,
}

impl Instance {
    pub(super) fn new(order: Order) -> Self {
        let record =
            Record { token: order.token.clone(), machine: order.machine.clone(), ..Record::default() };
        Self {
            order,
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

    pub(super) async fn live(self: Arc<Self>, cloud: Cloud, mut dice: Rng) -> Result<()> {
        let (api, machine) = (&cloud.api, &self.order.machine);
        let (name, provider_id) = self.identity(&cloud, &mut dice).await?;
        self.provider_id.set(provider_id.clone())?;
        let enter = |phase| {
            self.phase.send_replace(phase);
            cloud.announce(machine);
        };
        let pods: Vec<_> =
            (0..dice.usize(1..=3)).map(|number| format!("{}-{number}", self.order.token)).collect();
        if self.outlasts(up_to(500, &mut dice)).await {
            enter(Phase::Running);
        }
        if self.outlasts(up_to(1000, &mut dice)).await {
            let Order { token, cluster, .. } = &self.order;
            let node = Node { name: &name, cluster, provider_id: &provider_id, instance: token, images: 0 };
            self.run_kubelet(api, &node, &pods).await?;
        }
        self.stopping.cancelled().await;
        // Half of them go at once, which is the harder case for a controller that was just killed.
        sleep(up_to(3000, &mut dice).saturating_sub(Duration::from_millis(1500))).await;
        self.record.lock().ran_until = Some(api.revision().await?);
        enter(Phase::Gone);

        // As the Pod garbage collector would.
        for pod in &pods {
            api.delete(POD, pod).await?;
        }
        cloud.vacated.lock().push((name, provider_id));
        Ok(())
    }

    /// Half take the name of the instance that went last, even while its Node is there. Some take its ID too.
    async fn identity(&self, cloud: &Cloud, dice: &mut Rng) -> Result<(String, String)> {
        let own_id = format!("soak://{}", self.order.token);
        let Some((name, earlier_id)) = dice.bool().then(|| cloud.vacated.lock().pop()).flatten() else {
            return Ok((format!("node-{}", self.order.token), own_id));
        };
        cloud.faults.count("Node names reused");
        if dice.bool() && cloud.api.get(NODE, &name).await?.is_none() {
            cloud.faults.count("provider IDs reused");
            return Ok((name, earlier_id));
        }
        Ok((name, own_id))
    }

    /// No call is cut short, so no Node registers after its instance has gone.
    async fn run_kubelet(&self, api: &Api, node: &Node<'_>, pods: &[String]) -> Result<()> {
        let registered = loop {
            match api.create(NODE, node.name, node.manifest()).await {
                Err(error) if is_refusal(&error, 409) => {}
                outcome => break outcome?,
            }
            if !self.outlasts(REGISTRATION_RETRY).await {
                return Ok(());
            }
        };
        let renew = || api.apply(NODE_LEASE, node.name, node::lease(node.name, registered.uid()));
        renew().await?;
        for pod in pods {
            api.create(POD, pod, manifests::pod(node.name, &json!({INSTANCE_LABEL: node.instance}))).await?;
        }
        while self.outlasts(HEARTBEAT).await {
            renew().await?;
        }
        Ok(())
    }

    /// False if it is stopped first.
    async fn outlasts(&self, time: Duration) -> bool {
        self.stopping.run_until_cancelled(sleep(time)).await.is_some()
    }
}
