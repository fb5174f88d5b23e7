//! A fake infrastructure provider, whose Servers are instances of the simulated cloud.

use std::time::Duration;

use anyhow::Result;
use machinist_testkit::{
    Milestone, Object, Recorder, has_status_code,
    kinds::SERVER,
    manifests::{self, CLUSTER_LABEL, FINALIZER},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Cloud, InstanceTags, Phase};
use crate::scenarios::{random_duration, seeded_rng};

/// The provider delays one in this many removals.
const STALL_ONE_IN: u32 = 10;

impl Cloud {
    /// Handles a Server from the time that a Machine owns it until its finalizer is removed.
    pub(crate) async fn run_provider(self, server: Value, recorder: Recorder) -> Result<()> {
        let (api, name, token) = (&self.api, server.name(), server.uid());
        match api.patch(SERVER, name, json!({"metadata": {"finalizers": [FINALIZER]}})).await {
            Err(error) if has_status_code(&error, 404) => return Ok(()),
            outcome => outcome?,
        };
        let cluster = server.label(CLUSTER_LABEL).unwrap_or_default().into();
        let instance = self.create(&InstanceTags { token: token.into(), machine: name.into(), cluster });
        let mut phase = instance.phase.subscribe();
        phase.wait_for(|phase| *phase != Phase::Pending).await?;
        api.patch(SERVER, name, manifests::provisioned_server(instance.provider_id.wait().await, &json!([])))
            .await?;

        recorder.until(SERVER, name, Milestone::Deleting).await?;
        sleep(self.stall(name)).await;
        self.delete(token).await?;
        phase.wait_for(|phase| *phase == Phase::Gone).await?;
        api.patch(SERVER, name, manifests::no_finalizers()).await.map(drop)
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
