//! Noticing a machinist that leads under another Lease, as the chart's Pod does for one on a person's computer.
//!
//! It takes the right to list Leases in all namespaces. The chart's Pods lack that, so it is the other that yields.

use std::{future::pending, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, api::ListParams};
use machinist_api::Name;
use tokio::time::sleep;

use super::{ElectionConfig, lease::held_for};
use crate::api::Decoded;

const INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct OtherLeaders {
    pub client: Client,
    pub own_lease: Name,
    pub config: ElectionConfig,
}

impl OtherLeaders {
    /// The Lease of one that runs any of our controllers on any of our objects.
    async fn list(&self) -> Result<Option<Name>, kube::Error> {
        let selection =
            ListParams::default().labels(&format!("{}={}", self.config.label.0, self.config.label.1));
        let leases = Api::<Decoded<Lease>>::all(self.client.clone()).list(&selection).await?;
        Ok(leases.iter().find(|it| it.valid().is_some_and(|it| self.overlaps(it))).map(Name::of))
    }

    pub(super) async fn find(&self) -> Option<Name> {
        self.list().await.ok().flatten()
    }

    /// Ends once there is none. The wait is uneven, so that two which yielded to each other do not do so again.
    pub(super) async fn absence(&self, on_standby: impl Fn()) {
        let mut known = None;
        while let Some(lease) = self.find().await {
            if known.replace(lease.clone()) != known {
                tracing::info!(%lease, "standing by for a machinist that holds another Lease");
                on_standby();
            }
            sleep(INTERVAL.mul_f64(0.5 + fastrand::f64())).await;
        }
    }

    /// Ends when there is one, with what to do about it.
    pub(super) async fn arrival(&self) -> String {
        let mut earlier = None;
        loop {
            // It must be seen twice: one that has only just started sees us too, and gives its Lease up again.
            match self.list().await {
                Ok(Some(lease)) if earlier.as_ref() == Some(&lease) => {
                    return format!(
                        "another machinist holds Lease {lease}, and runs the same objects; stop one of the two"
                    );
                }
                Ok(found) => earlier = found,
                Err(kube::Error::Api(status)) if status.code == 403 => return pending().await,
                Err(_) => {}
            }
            sleep(INTERVAL).await;
        }
    }

    fn overlaps(&self, lease: &Lease) -> bool {
        Name::of(lease) != self.own_lease
            && held_for(lease, Duration::ZERO).is_some()
            && (self.config.overlaps)(lease)
    }
}
