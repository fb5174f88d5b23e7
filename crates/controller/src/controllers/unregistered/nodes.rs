//! Checks whether a Machine really has no Node. A Node that is not matched to its Machine may run Pods, and
//! its instance would be deleted without a drain.

use std::{collections::HashSet, sync::Arc};

use kube::ResourceExt;
use machinist_api::{Machine, Name, ProviderId, condition::reasons, machine::CLUSTER_UID};
use machinist_runtime::{cache::Outage, error::Result, meta::MetaExt};

use super::snapshot::ReadFrom;
use crate::{
    context::Context,
    index::Key,
    node::unclaimed::UnclaimedNodes,
    reconcile::step::Step,
    workload::{ClusterAccessor, Connection, wait_for_connection},
};

/// The Nodes of a workload cluster.
pub(super) struct WorkloadNodes {
    ids: HashSet<ProviderId>,
    /// The Nodes whose provider ID belongs to no Machine, or only to deleting Machines.
    unclaimed: UnclaimedNodes,
}

impl WorkloadNodes {
    pub(super) async fn read(
        context: &Context,
        accessor: &ClusterAccessor,
        cluster: &Name,
        from: ReadFrom,
    ) -> Result<Step<Self>> {
        let connection = match connection(context, accessor, cluster) {
            Ok(connection) => connection,
            Err(outage) => {
                return wait_for_connection(reasons::CONNECTION_DOWN, cluster, &outage).map(Step::Waiting);
            }
        };
        let nodes = match from {
            ReadFrom::Cache => connection.nodes.all().collect(),
            ReadFrom::ApiServer => connection.nodes.api.list("", |_| true).await?,
        };
        let mut nodes: Vec<_> =
            nodes.into_iter().map(|node| connection.nodes.api.require_valid(node)).collect::<Result<_>>()?;
        let ids = nodes.iter().filter_map(|node| node.spec.provider_id.clone()).collect();
        let is_claimed = |id: &ProviderId| {
            context.machines.find(&Key::ProviderId(id.clone())).iter().any(|machine| !machine.is_deleting())
        };
        nodes.retain(|node| !node.spec.provider_id.as_ref().is_some_and(is_claimed));
        Ok(Step::Done(Self { ids, unclaimed: UnclaimedNodes::new(nodes) }))
    }

    /// The provider ID as it is written on the Machine's Node, if the Machine has a Node.
    pub(super) fn id_for(&self, machine: &Machine) -> Option<&ProviderId> {
        self.ids.get(machine.spec.provider_id.as_ref()?)
    }

    /// If an unclaimed Node may belong to this Machine, returns a message that names the Node and the reason.
    pub(super) fn possible_node(&self, machine: &Machine) -> Option<String> {
        self.unclaimed.possible_nodes_of(machine).next().map(|(_, why)| why)
    }
}

/// Connects to the workload cluster. If other Machines have joined, it must be the cluster that they joined:
/// in any other cluster, every Node would seem to be missing.
fn connection(
    context: &Context,
    accessor: &ClusterAccessor,
    cluster: &Name,
) -> Result<Arc<Connection>, Outage> {
    let machines = context.machines.find(&Key::Cluster(cluster.clone()));
    let joined = machines.iter().filter(|machine| machine.has_joined() && !machine.is_deleting());
    let cluster_uids: Vec<_> = joined.filter_map(|machine| machine.annotations().get(CLUSTER_UID)).collect();
    let found = accessor.connection()?.cluster_uid();
    let uid = cluster_uids.iter().find(|uid| ***uid == found).or(cluster_uids.iter().min());
    accessor.connection_to(uid.map(|uid| uid.as_str()))
}
