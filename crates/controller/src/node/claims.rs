//! Waiting for a change in which Machine claims which Node.

use std::collections::{HashMap, HashSet};

use machinist_api::Name;
use machinist_runtime::listeners::Listeners;
use parking_lot::Mutex;

/// The Machines that cannot continue until another Machine or a Node of their Cluster changes.
#[derive(Default)]
pub(crate) struct ClaimWaiters {
    by_cluster: Mutex<HashMap<Name, HashSet<Name>>>,
    /// Notified at the next such change. A Machine that still has to wait must call `add` again.
    pub changed: Listeners<ClaimsChange>,
}

pub(crate) struct ClaimsChange {
    pub cluster: Name,
    /// The Machines that were waiting. Some may no longer exist, and a NodeTombstone may wait in their place.
    pub machines: HashSet<Name>,
}

impl ClaimWaiters {
    /// Asks for a notification at the next change. Call this before reading the other Machines, so that no
    /// change is missed.
    pub(crate) fn add(&self, cluster: &Name, machine: &str) {
        self.by_cluster.lock().entry(cluster.clone()).or_default().insert(cluster.sibling(machine));
    }

    pub(super) fn notify(&self, cluster: &Name) {
        let Some(machines) = self.by_cluster.lock().remove(cluster) else { return };
        self.changed.notify(&ClaimsChange { cluster: cluster.clone(), machines });
    }
}
