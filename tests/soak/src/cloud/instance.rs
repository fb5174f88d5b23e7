//! One instance, from its launch until it is gone.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use machinist_testkit::kinds::{NODE, POD};
use parking_lot::Mutex;
use tokio::{
    sync::{SetOnce, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{Cloud, Launch, Phase, Record, kubelet::Kubelet};
use crate::random::random_duration;

pub(super) struct Instance {
    pub launch: Launch,
    pub provider_id: SetOnce<String>,
    pub record: Mutex<Record>,
    pub stopping: CancellationToken,
    phase: watch::Sender<Phase>,
}

impl Instance {
    pub(super) fn new(launch: Launch) -> Self {
        let record = Record { id: launch.id.clone(), machine: launch.machine.clone(), ..Record::default() };
        Self {
            launch,
            provider_id: SetOnce::new(),
            record: Mutex::new(record),
            stopping: CancellationToken::new(),
            phase: watch::Sender::new(Phase::Pending),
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

    pub(super) async fn until(&self, is_reached: fn(&Phase) -> bool) -> Result<()> {
        Ok(self.phase.subscribe().wait_for(is_reached).await.map(drop)?)
    }

    pub(super) async fn run(self: Arc<Self>, cloud: Cloud, mut rng: Rng) -> Result<()> {
        let (name, provider_id) = self.identity(&cloud, &mut rng).await?;
        self.provider_id.set(provider_id.clone())?;
        let kubelet = Kubelet::new(&cloud, &self, &mut rng);
        if self.sleep_unless_stopped(random_duration(500, &mut rng)).await {
            self.phase.send_replace(Phase::Running);
        }
        if self.sleep_unless_stopped(random_duration(1000, &mut rng)).await {
            kubelet.run(&name, &provider_id).await?;
        }
        self.stopping.cancelled().await;
        // Half of the instances stop without delay, which is the harder case for a controller that was just
        // killed.
        sleep(random_duration(3000, &mut rng).saturating_sub(Duration::from_millis(1500))).await;
        self.record.lock().ran_until = Some(cloud.api.revision().await?);
        self.phase.send_replace(Phase::Gone);

        // Delete the Pods, as the Pod garbage collector would.
        for pod in &kubelet.pods {
            cloud.api.force_delete(POD, pod).await?;
        }
        cloud.trouble.send_if_modified(|it| it.broken.remove(&self.launch.machine).is_some());
        cloud.free_node_names.lock().push((name, self.launch.provider_id.is_none().then_some(provider_id)));
        Ok(())
    }

    /// Returns the Node name and the provider ID. Half of the instances reuse the Node name of the last
    /// instance that ended, even while that Node still exists. Outside EC2, some reuse its provider ID too.
    async fn identity(&self, cloud: &Cloud, rng: &mut Rng) -> Result<(String, String)> {
        let Launch { id, provider_id, .. } = &self.launch;
        let own_id = provider_id.clone().unwrap_or_else(|| format!("soak://{id}"));
        let Some((name, earlier_id)) = rng.bool().then(|| cloud.free_node_names.lock().pop()).flatten()
        else {
            return Ok((format!("node-{id}"), own_id));
        };
        cloud.faults.count("Node names reused");
        if let Some(earlier_id) = earlier_id.filter(|_| provider_id.is_none())
            && cloud.api.get(NODE, &name).await?.is_none()
        {
            cloud.faults.count("provider IDs reused");
            return Ok((name, earlier_id));
        }
        Ok((name, own_id))
    }

    /// Returns false if the instance is stopped first.
    pub(super) async fn sleep_unless_stopped(&self, time: Duration) -> bool {
        self.stopping.run_until_cancelled(sleep(time)).await.is_some()
    }
}
