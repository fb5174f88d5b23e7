//! Noticing upstream's manager. Two controllers on one Machine would each undo the other's safeguards.

use std::time::Duration;

use kube::Client;
use machinist_api::{Name, keys::leader::UPSTREAM_LEASE};
use machinist_runtime::leader::lease::{LeaseWatch, held_for};
use tokio::time::timeout;

/// A manager that is restarting, or whose clock is off, has not gone.
const LEEWAY: Duration = Duration::from_mins(5);

pub(crate) struct Upstream(LeaseWatch);

impl Upstream {
    /// In whichever namespace it is installed.
    pub(crate) fn watch(client: &Client) -> Self {
        Self(LeaseWatch::start(client, "", UPSTREAM_LEASE))
    }

    /// Ends once no manager holds the Lease. Until then `complain` is told why, whenever that changes.
    pub(crate) async fn absence(&self, complain: impl Fn(&str)) {
        self.0.leases.wait_for_sync().await;
        let mut told = String::new();
        loop {
            let left = match self.presence() {
                Some((why, left)) => {
                    if why != told {
                        complain(&why);
                        told = why;
                    }
                    left
                }
                // Renewals that we cannot see have not stopped.
                None if self.0.leases.outage().is_some() => LEEWAY,
                None => return,
            };
            let _ = timeout(left, self.0.changed.notified()).await;
        }
    }

    /// Ends when one does, with what to do about it.
    pub(crate) async fn arrival(&self) -> String {
        loop {
            if let Some((why, _)) = self.presence() {
                return why;
            }
            self.0.changed.notified().await;
        }
    }

    fn presence(&self) -> Option<(String, Duration)> {
        let held = self.0.leases.all().filter_map(|it| Some((Name::of(&it), held_for(it.valid()?, LEEWAY)?)));
        let (name, left) = held.min()?;
        let why = format!(
            "Cluster API's own manager holds Lease {name}, so nothing is reconciled. Run beside it with \
             --controllers=unregistered. If it has gone for good, run: kubectl delete lease -n {} {}. If it is \
             confined to other namespaces, pass --namespace and --ignore-upstream-lease",
            name.namespace, name.name
        );
        Some((why, left))
    }
}
