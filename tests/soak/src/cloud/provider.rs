//! A fake infrastructure provider, whose Servers are instances of the simulated cloud.

use std::time::Duration;

use anyhow::{Context, Result};
use machinist_testkit::{
    Milestone, Object, Recorder, if_found,
    kinds::SERVER,
    manifests::{self, CLUSTER_LABEL, FINALIZER},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Cloud, Launch, Phase};
use crate::random::{random_duration, seeded_rng};

/// The provider delays one in this many removals.
const STALL_ONE_IN: u32 = 10;

impl Cloud {
    /// Handles a Server from the time that a Machine owns it until its finalizer is removed.
    pub(crate) async fn run_provider(self, server: Value, recorder: Recorder) -> Result<()> {
        let (api, name) = (&self.api, server.name());
        if if_found(api.patch(SERVER, name, json!({"metadata": {"finalizers": [FINALIZER]}})).await)?
            .is_none()
        {
            return Ok(());
        }
        self.provision(server.uid(), name, server.label(CLUSTER_LABEL).unwrap_or_default()).await?;

        recorder.until(SERVER, name, Milestone::Deleting).await?;
        sleep(self.stall(name)).await;
        let instance = self.instances_of(name).pop().context("the Server has no instance")?;
        self.delete(&instance).await?;
        instance.until(|phase| *phase == Phase::Gone).await?;
        api.patch(SERVER, name, manifests::no_finalizers()).await.map(drop)
    }

    /// Ends a Server's instance, and gives the Server a new one with another provider ID.
    pub(crate) async fn replace_instance(&self, name: &str) -> Result<()> {
        self.faults.count("provider IDs that changed");
        let old = self.instances_of(name).pop().context("the Server has no instance")?;
        old.record.lock().was_replaced = true;
        old.stop();
        old.until(|phase| *phase == Phase::Gone).await?;
        self.provision(&format!("{}-new", old.launch.id), name, &old.launch.cluster).await
    }

    async fn provision(&self, id: &str, name: &str, cluster: &str) -> Result<()> {
        let launch =
            Launch { id: id.into(), machine: name.into(), cluster: cluster.into(), provider_id: None };
        let instance = self.launch(launch);
        instance.until(|phase| *phase != Phase::Pending).await?;
        let provisioned = manifests::provisioned_server(instance.provider_id.wait().await, &json!([]));
        self.api.patch(SERVER, name, provisioned).await.map(drop)
    }

    fn stall(&self, name: &str) -> Duration {
        let mut rng = seeded_rng(self.seed, ("stall", name));
        if rng.u32(..STALL_ONE_IN) > 0 {
            return Duration::ZERO;
        }
        self.faults.count("provider stalls");
        random_duration(5000, &mut rng)
    }
}
