//! What a pass knows of its Machine's cluster.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{Cluster, Machine, Name, keys, machine::CLUSTER_UID};

use super::Pass;
use crate::{
    cache::{Decoded, Key, Outage},
    cluster::cascade,
    meta::MetaExt,
    provider::Owner,
    router::cluster_of,
    workload::{Connection, Node},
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

    /// Whether a person has deleted the Cluster, and its control plane is ours to delete with it. No Pod then has
    /// anywhere to go. Any other cluster lives on without its Cluster.
    pub(super) fn cluster_is_ending(&self) -> bool {
        let Some(cluster) = self.cluster.as_deref().filter(|it| cascade::is_decided(it)) else {
            return false;
        };
        let Some(reference) = &cluster.spec.control_plane_ref else {
            let machines = self.context.machines.find(&Key::Cluster(Name::of(cluster)));
            return machines.iter().any(|it| it.is_control_plane())
                && !self.has_control_plane_without_machine();
        };
        let kind = self.context.providers.kind(reference).ok();
        let object = kind.and_then(|kind| kind.cached(&Name::of(cluster).sibling(&reference.name)).ok()?);
        object.is_some_and(|object| Owner::from(cluster).may_delete(&object))
    }

    /// Whether a cluster that does not answer has a reason not to: a person has deleted its control plane.
    pub(super) fn cluster_has_ended(&self) -> bool {
        let has_ended =
            |cluster: &Cluster| cascade::is_decided(cluster) && cluster.spec.control_plane_ref.is_some();
        self.cluster.as_deref().is_some_and(has_ended)
            || self.cluster_is_ending()
            || self.is_last_of_control_plane()
    }

    pub(super) fn cluster_is_initialized(&self) -> bool {
        let status = self.cluster.as_ref().and_then(|cluster| cluster.status.as_ref());
        status.is_some_and(|status| status.initialization.control_plane_initialized == Some(true))
    }

    /// Nothing can have joined a cluster that has never been up.
    pub(super) fn may_have_joined(&self) -> bool {
        self.status.node_ref.is_some()
            || self.machine.spec.provider_id.is_some()
                && (self.cluster_uid().is_some() || self.cluster.is_none() || self.cluster_is_initialized())
    }

    /// As upstream: no API server is left to drain or delete such a Machine's Node through.
    pub(super) fn is_last_of_control_plane(&self) -> bool {
        let (machines, cluster) = (&self.context.machines, self.machine.cluster_name());
        let stays = |other: &Decoded<Machine>| {
            other.labels().contains_key(keys::CONTROL_PLANE)
                && !other.is_deleting()
                && cluster_of(other).as_ref() == Some(&cluster)
        };
        let members = || machines.find(&Key::Cluster(cluster.clone())).into_iter().map(Decoded::Valid);
        self.machine.is_control_plane()
            && !members().chain(machines.undecodable()).any(|other| stays(&other))
            && !self.has_control_plane_without_machine()
    }

    /// Whether a Ready control-plane Node can be seen that no Machine stands for. It outlives all of them.
    fn has_control_plane_without_machine(&self) -> bool {
        let has_machine = |node: &Node| {
            let id = node.spec.provider_id.clone();
            id.is_some_and(|id| !self.context.machines.names(&Key::ProviderId(id)).is_empty())
                || node.mark().is_some_and(|machine| machine.namespace == self.namespace())
        };
        let is_foreign = |node: &Arc<Node>| node.readiness() == Some("True") && !has_machine(node);
        self.connection()
            .is_ok_and(|connection| connection.nodes.find(&Key::ControlPlane).iter().any(is_foreign))
    }
}
