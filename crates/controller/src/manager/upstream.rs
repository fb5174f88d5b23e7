//! Detects the upstream Cluster API manager by its leader election Lease. If both managers reconciled a
//! Machine, each could delete something that the other is still waiting for.

use std::time::Duration;

use kube::Client;
use machinist_api::{Name, keys::leader::UPSTREAM_LEASE};
use machinist_runtime::leader::lease::{LeaseWatch, held_for};
use tokio::time::timeout;

/// An expired Lease still counts for this long, because the manager may be restarting, or its clock may be
/// wrong.
const LEEWAY: Duration = Duration::from_mins(5);

pub(crate) struct UpstreamManager(LeaseWatch);

impl UpstreamManager {
    /// Watches for the manager's Lease in all namespaces.
    pub(crate) fn watch(client: &Client) -> Self {
        Self(LeaseWatch::start(client, "", UPSTREAM_LEASE))
    }

    /// Waits until no manager holds the Lease. Meanwhile, calls `report` once for each new message for the
    /// user.
    pub(crate) async fn wait_until_stopped(&self, report: impl Fn(&str)) {
        self.0.leases.wait_for_sync().await;
        let mut last_reported = String::new();
        loop {
            let left = match self.find_running() {
                Some((message, left)) => {
                    if message != last_reported {
                        report(&message);
                        last_reported = message;
                    }
                    left
                }
                // While the watch is failing, the manager may be renewing its Lease unseen.
                None if self.0.leases.outage().is_some() => LEEWAY,
                None => return,
            };
            let _ = timeout(left, self.0.changed.notified()).await;
        }
    }

    /// Waits until a manager holds the Lease, and returns a message for the user.
    pub(crate) async fn wait_until_running(&self) -> String {
        loop {
            if let Some((message, _)) = self.find_running() {
                return message;
            }
            self.0.changed.notified().await;
        }
    }

    /// If a manager holds the Lease, returns a message for the user and the time until the Lease stops
    /// counting.
    fn find_running(&self) -> Option<(String, Duration)> {
        let held = self.0.leases.all().filter_map(|it| Some((Name::of(&it), held_for(it.valid()?, LEEWAY)?)));
        let (name, left) = held.min()?;
        let message = format!(
            "Cluster API's own manager holds Lease {name}, so machinist reconciles nothing. To run both, set \
             --controllers=unregistered. If that manager was uninstalled, run: kubectl delete lease -n \
             {} {}. If it watches only other namespaces, set --namespace and --ignore-upstream-lease",
            name.namespace, name.name
        );
        Some((message, left))
    }
}
