//! Noticing upstream's manager. Two controllers on one Machine would each undo the other's safeguards.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Client, runtime::watcher};
use machinist_api::{Name, keys::leader::UPSTREAM_LEASE};
use tokio::{sync::Notify, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{cache::Cache, election::held_for};

/// A manager that is restarting, or whose clock is off, has not gone.
const LEEWAY: Duration = Duration::from_mins(5);

pub(crate) struct Upstream {
    leases: Arc<Cache<Lease>>,
    changed: Arc<Notify>,
    _watch: AbortOnDropHandle<()>,
}

/// Selects its Lease, in whichever namespace it is installed.
pub(crate) fn selection() -> String {
    format!("metadata.name={UPSTREAM_LEASE}")
}

impl Upstream {
    pub(crate) fn watch(client: Client) -> Self {
        let (leases, changed) = (Cache::new(client, ()), Arc::new(Notify::new()));
        let (config, bell) = (watcher::Config::default().fields(&selection()), changed.clone());
        Self { _watch: leases.spawn("", config, move |_| bell.notify_one()), leases, changed }
    }

    /// Ends once no manager holds the Lease. Until then `complain` is told why, whenever that changes.
    pub(crate) async fn absence(&self, complain: impl Fn(&str)) {
        let _ = self.leases.store().wait_until_ready().await;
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
                None if self.leases.outage().is_some() => LEEWAY,
                None => return,
            };
            let _ = timeout(left, self.changed.notified()).await;
        }
    }

    /// Ends when one does, with what to do about it.
    pub(crate) async fn arrival(&self) -> String {
        loop {
            if let Some((why, _)) = self.presence() {
                return why;
            }
            self.changed.notified().await;
        }
    }

    fn presence(&self) -> Option<(String, Duration)> {
        let held = self.leases.all().filter_map(|it| Some((Name::of(&it), held_for(it.valid()?, LEEWAY)?)));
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
