//! What a pass knows of its Machine's cluster.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{Cluster, machine::CLUSTER_UID};

use super::Pass;
use crate::{
    cache::{Key, Outage},
    meta::MetaExt,
    workload::Connection,
};

impl Pass<'_> {
    /// Once the Machine has had a Node, only a connection to that Node's cluster will do.
    pub(super) fn connection(&self) -> Result<Arc<Connection>, Outage> {
        self.link.connection_to(self.cluster_uid().filter(|_| self.status.node_ref.is_some()))
    }

    pub(super) fn cluster_uid(&self) -> Option<&str> {
        self.machine.annotations().get(CLUSTER_UID).map(String::as_str)
    }

    pub(super) fn cluster_is_deleting(&self) -> bool {
        self.cluster.as_deref().is_some_and(MetaExt::is_deleting)
    }

    /// A namespace that is going takes the Cluster with it, so this covers that too.
    pub(super) fn cluster_is_going(&self) -> bool {
        self.cluster.is_none() || self.cluster_is_deleting()
    }

    /// Nothing can have joined a cluster that has never been up.
    pub(super) fn may_have_joined(&self) -> bool {
        let is_initialized = |cluster: &Arc<Cluster>| {
            cluster.status.as_ref().and_then(|status| status.initialization.control_plane_initialized)
                == Some(true)
        };
        self.status.node_ref.is_some()
            || self.machine.spec.provider_id.is_some()
                && (self.cluster_uid().is_some() || self.cluster.as_ref().is_none_or(is_initialized))
    }

    /// As upstream: no API server is left to drain or delete such a Machine's Node through.
    pub(super) fn is_last_of_control_plane(&self) -> bool {
        self.machine.is_control_plane() && {
            let machines = self.context.machines.find(&Key::Cluster(self.machine.cluster_name()));
            machines.iter().all(|other| !other.is_control_plane() || other.is_deleting())
        }
    }
}
