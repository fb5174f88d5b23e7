//! The cloud as an outside provider's controller presents it.

use std::time::Duration;

use anyhow::Result;
use machinist_testkit::{
    Journal, Mark, Object, is_refusal,
    kinds::SERVER,
    manifests::{self, CLUSTER_LABEL, FINALIZER},
};
use serde_json::json;
use tokio::time::sleep;

use super::{Cloud, Order, Phase};
use crate::lives::{dice, up_to};

/// One time in so many, it is slow to remove an instance.
const STALLS: u32 = 10;

impl Cloud {
    /// Sees a Server that a Machine has just taken to its end.
    pub(crate) async fn provide(self, server: Object, journal: Journal) -> Result<()> {
        let (api, name, token) = (&self.api, server.name(), server.uid());
        match api.patch(SERVER, name, json!({"metadata": {"finalizers": [FINALIZER]}})).await {
            Err(error) if is_refusal(&error, 404) => return Ok(()),
            outcome => outcome?,
        };
        let cluster = server.label(CLUSTER_LABEL).unwrap_or_default().into();
        if let Some(instance) = self.create(&Order { token: token.into(), machine: name.into(), cluster }) {
            let mut phase = instance.phase.subscribe();
            phase.wait_for(|phase| *phase != Phase::Pending).await?;
            api.patch(SERVER, name, manifests::provisioned(instance.provider_id.wait().await, &json!([])))
                .await?;

            journal.until(SERVER, name, Mark::Deleting).await?;
            sleep(self.stall(name)).await;
            self.delete(token).await?;
            phase.wait_for(|phase| *phase == Phase::Gone).await?;
        }
        api.patch(SERVER, name, manifests::released()).await.map(drop)
    }

    fn stall(&self, name: &str) -> Duration {
        let mut dice = dice(self.seed, ("stall", name));
        if dice.u32(..STALLS) > 0 {
            return Duration::ZERO;
        }
        self.faults.count("provider stalls");
        up_to(5000, &mut dice)
    }
}
