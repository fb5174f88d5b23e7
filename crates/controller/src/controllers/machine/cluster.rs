//! What a reconcile knows about the Machine's workload cluster and its control plane.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{
    Cluster, Machine, Name,
    condition::{Truth, reasons, types},
    keys,
    machine::CLUSTER_UID,
};
use machinist_runtime::{api::Decoded, cache::Outage, meta::MetaExt};

use super::Scope;
use crate::{
    index::{Key, cluster_of},
    infrastructure::provider::{Owner, ProviderObject, Unavailable},
    reconcile::result::ConditionValue,
    safeguard,
    workload::{Connection, Node},
};

impl Scope<'_> {
    /// The connection to the workload cluster. Once the Machine has had a Node, a connection to any other
    /// cluster than that Node's counts as an outage.
    pub(super) fn connection(&self) -> Result<Arc<Connection>, Outage> {
        self.accessor.connection_to(self.cluster_uid().filter(|_| self.status.node_ref.is_some()))
    }

    pub(super) fn cluster_uid(&self) -> Option<&str> {
        self.machine.annotations().get(CLUSTER_UID).map(String::as_str)
    }

    /// Makes the Machine the owner of its infrastructure or bootstrap object. The object also gets the cluster's UID.
    /// If the Machine ever vanishes, that says where to look for its Node.
    pub(super) fn adopt(&self, object: &mut ProviderObject) {
        Owner::from(&*self.machine).set_on(object);
        if let Ok(connection) = self.connection() {
            object.set_annotation(CLUSTER_UID, &connection.cluster_uid());
        }
    }

    pub(super) fn cluster_is_deleting(&self) -> bool {
        self.cluster.as_deref().is_some_and(MetaExt::is_deleting)
    }

    /// Whether the Cluster is being deleted together with its control plane. Draining is then pointless,
    /// because the Pods have nowhere to move to. In all other cases the workload cluster keeps running after
    /// the Cluster object is deleted.
    pub(super) fn control_plane_is_deleting(&self) -> bool {
        let Some(cluster) = self.cluster.as_deref().filter(|it| safeguard::is_cascading(it)) else {
            return false;
        };
        if cluster.spec.control_plane_ref.is_some() {
            return self.may_delete_control_plane(cluster) == Some(true);
        }
        let machines = self.context.machines.find(&Key::Cluster(Name::of(cluster)));
        machines.iter().any(|it| it.is_control_plane()) && !self.has_control_plane_without_machine()
    }

    /// Whether the workload cluster is expected to be unreachable, because a user has deleted its control
    /// plane.
    pub(super) fn control_plane_may_be_gone(&self) -> bool {
        let may_be_gone = |cluster: &Cluster| {
            safeguard::is_cascading(cluster)
                && cluster.spec.control_plane_ref.is_some()
                && self.may_delete_control_plane(cluster) != Some(false)
        };
        self.cluster.as_deref().is_some_and(may_be_gone)
            || self.control_plane_is_deleting()
            || self.is_last_of_control_plane()
    }

    /// See [`safeguard::has_lost_control_plane`].
    pub(super) fn has_lost_control_plane(&mut self, outage: &Outage) -> bool {
        self.cluster
            .as_deref()
            .is_some_and(|it| safeguard::has_lost_control_plane(it, outage, &mut self.result))
    }

    /// Whether deleting the Cluster also deletes its control-plane object. `None` if there is no such object.
    fn may_delete_control_plane(&self, cluster: &Cluster) -> Option<bool> {
        let reference = cluster.spec.control_plane_ref.as_ref()?;
        let name = Name::of(cluster).sibling(&reference.name);
        match self.context.providers.kind(reference).map(|kind| kind.cached(&name)) {
            Ok(Ok(object)) => object.map(|object| Owner::from(cluster).may_delete(&object)),
            Err(Unavailable::NotInstalled) => None,
            Ok(Err(_)) | Err(_) => Some(false),
        }
    }

    pub(super) fn cluster_is_initialized(&self) -> bool {
        let status = self.cluster.as_ref().and_then(|cluster| cluster.status.as_ref());
        status.is_some_and(|status| status.initialization.control_plane_initialized == Some(true))
    }

    /// Whether the instance may have registered a Node. That is impossible if the cluster has never been up.
    pub(super) fn may_have_joined(&self) -> bool {
        self.status.node_ref.is_some()
            || self.machine.spec.provider_id.is_some()
                && (self.cluster_uid().is_some() || self.cluster.is_none() || self.cluster_is_initialized())
    }

    /// Whether no other control-plane Machine or Node will remain. As in Cluster API, such a Machine's Node
    /// is neither drained nor deleted, because no API server would be left to do it.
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

    /// Sets `ControlPlaneShared` if the control plane has a Node without a Machine. The condition preserves
    /// that fact during an outage, when the Nodes cannot be read.
    pub(super) fn report_shared_control_plane(&mut self) {
        if !self.machine.is_control_plane() {
            return;
        }
        if self.has_control_plane_without_machine() {
            let message = "the control plane also has a Node without a Machine, so the cluster keeps running \
                           after its Machines are deleted";
            let condition = ConditionValue::new(Truth::True, reasons::NODE_WITHOUT_MACHINE, message);
            self.result.set_condition(types::CONTROL_PLANE_SHARED, condition);
        } else {
            self.result.remove_condition(types::CONTROL_PLANE_SHARED);
        }
    }

    /// Whether the control plane has a Node without a Machine. The Node must have been seen Ready, because
    /// otherwise it may be left over from a deleted Machine.
    fn has_control_plane_without_machine(&self) -> bool {
        let machines = self.context.machines.find(&Key::Cluster(self.machine.cluster_name()));
        let was_seen = machines.iter().any(|it| it.condition(types::CONTROL_PLANE_SHARED).is_some());
        let Ok(connection) = self.connection() else { return was_seen };
        let has_machine = |node: &Node| {
            let id = node.spec.provider_id.clone();
            id.is_some_and(|id| !self.context.machines.names(&Key::ProviderId(id)).is_empty())
                || node.annotated_machine().is_some_and(|machine| machine.namespace == self.namespace())
        };
        // A Node can register before its Machine has a provider ID. So a Node does not count if it is newer
        // than a control-plane Machine that is still joining.
        let joining =
            machines.iter().filter(|it| it.is_control_plane() && !it.has_joined() && !it.is_deleting());
        let joining_since = joining.map(|it| it.created()).min();
        let is_unmanaged = |node: &Arc<Node>| {
            (was_seen || node.readiness() == Some("True"))
                && !has_machine(node)
                && joining_since.is_none_or(|since| node.created() < since)
        };
        connection.nodes.find(&Key::ControlPlane).iter().any(is_unmanaged)
    }
}
