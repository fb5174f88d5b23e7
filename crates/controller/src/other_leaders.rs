//! Noticing a machinist that leads under another Lease, as the chart's Pod does for one on a person's computer.
//!
//! It takes the right to list Leases in all namespaces. The chart's Pods lack that, so it is the other that yields.

use std::{future::pending, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, ResourceExt, api::ListParams};
use machinist_api::{Name, keys::leader};
use tokio::time::sleep;

use crate::{Controller, Settings, cache::Decoded, election::lease_name, leader_lease::held_for};

const INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct OtherLeaders {
    client: Client,
    own_lease: Name,
    /// Empty for all.
    namespace: String,
    controllers: Vec<Controller>,
}

impl OtherLeaders {
    pub(crate) fn new(client: Client, settings: &Settings) -> Self {
        Self {
            own_lease: Name::new(client.default_namespace(), lease_name(settings)),
            client,
            namespace: settings.watched_namespace().into(),
            controllers: settings.controllers.clone(),
        }
    }

    /// The Lease of one that runs any of our controllers on any of our objects.
    async fn list(&self) -> Result<Option<Name>, kube::Error> {
        let selection = ListParams::default().labels(&format!("{}={}", leader::LABEL, leader::LABEL_VALUE));
        let leases = Api::<Decoded<Lease>>::all(self.client.clone()).list(&selection).await?;
        Ok(leases.iter().find(|it| it.valid().is_some_and(|it| self.overlaps(it))).map(Name::of))
    }

    pub(crate) async fn find(&self) -> Option<Name> {
        self.list().await.ok().flatten()
    }

    /// Ends once there is none. The wait is uneven, so that two which yielded to each other do not do so again.
    pub(crate) async fn absence(&self, on_standby: impl Fn()) {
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
    pub(crate) async fn arrival(&self) -> String {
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
        let annotation = |key| lease.annotations().get(key).map_or("", String::as_str);
        let (namespace, controllers) = (annotation(leader::NAMESPACE), annotation(leader::CONTROLLERS));
        Name::of(lease) != self.own_lease
            && held_for(lease, Duration::ZERO).is_some()
            && (namespace.is_empty() || self.namespace.is_empty() || namespace == self.namespace)
            && self.controllers.iter().any(|ours| controllers.split(',').any(|its| its == ours.name()))
    }
}
