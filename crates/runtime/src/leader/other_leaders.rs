//! Detects another machinist process that reconciles the same objects under a different Lease. For example, a
//! user runs machinist on a laptop while the Helm chart's Pod is running.
//!
//! This needs permission to list Leases in all namespaces. The chart's Pods do not have that permission, so
//! the process on the laptop is the one that stops.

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
    /// Returns the Lease of a process that runs any of this process's controllers on any of the same objects.
    async fn list(&self) -> Result<Option<Name>, kube::Error> {
        let params =
            ListParams::default().labels(&format!("{}={}", self.config.label.0, self.config.label.1));
        let leases = Api::<Decoded<Lease>>::all(self.client.clone()).list(&params).await?;
        Ok(leases.iter().find(|it| it.valid().is_some_and(|it| self.overlaps(it))).map(Name::of))
    }

    pub(super) async fn find(&self) -> Option<Name> {
        self.list().await.ok().flatten()
    }

    /// Waits until there is no other leader. The interval has jitter, so that two processes that both
    /// released their Leases do not acquire them at the same time again.
    pub(super) async fn wait_until_none(&self, on_standby: impl Fn()) {
        let mut last_logged = None;
        while let Some(lease) = self.find().await {
            if last_logged.replace(lease.clone()) != last_logged {
                tracing::info!(%lease, "standing by for a machinist that holds another Lease");
                on_standby();
            }
            sleep(INTERVAL.mul_f64(0.5 + fastrand::f64())).await;
        }
    }

    /// Waits until there is another leader, and returns a message for the user.
    pub(super) async fn wait_until_found(&self) -> String {
        let mut previous = None;
        loop {
            // The other Lease must be seen twice. A process that has just started sees this process's Lease
            // too, and then releases its own.
            match self.list().await {
                Ok(Some(lease)) if previous.as_ref() == Some(&lease) => {
                    return format!(
                        "another machinist holds Lease {lease} and reconciles the same objects; stop one of \
                         the two processes"
                    );
                }
                Ok(found) => previous = found,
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
