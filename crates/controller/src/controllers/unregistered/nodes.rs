//! Whether a Machine really has no Node. One that runs Pods unmatched would be destroyed without a drain.

use std::{collections::HashSet, sync::Arc};

use kube::ResourceExt;
use machinist_api::{Machine, Name, ProviderId, condition::reasons, machine::CLUSTER_UID};
use machinist_runtime::{cache::Outage, error::Result, meta::MetaExt};

use super::survey::Source;
use crate::{
    context::Context,
    index::Key,
    node::unclaimed::UnclaimedNodes,
    reconcile::step::Step,
    workload::{ClusterAccessor, Connection, wait_for_connection},
};

/// A current view of a cluster's Nodes.
pub(super) struct Nodes {
    ids: HashSet<ProviderId>,
    /// Those that are no standing Machine's.
    unclaimed: UnclaimedNodes,
}

impl Nodes {
    pub(super) async fn read(
        context: &Context,
        accessor: &ClusterAccessor,
        cluster: &Name,
        source: Source,
    ) -> Result<Step<Self>> {
        let connection = match connection(context, accessor, cluster) {
            Ok(connection) => connection,
            Err(outage) => {
                return wait_for_connection(reasons::CONNECTION_DOWN, cluster, &outage).map(Step::Waiting);
            }
        };
        let nodes = match source {
            Source::Cache => connection.nodes.all().collect(),
            Source::Live => connection.nodes.api.list("", |_| true).await?,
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

    /// The Machine's provider ID as its Node spells it, if it has a Node.
    pub(super) fn id_for(&self, machine: &Machine) -> Option<&ProviderId> {
        self.ids.get(machine.spec.provider_id.as_ref()?)
    }

    /// Says which Node may be this Machine's after all, if any may.
    pub(super) fn suspect(&self, machine: &Machine) -> Option<String> {
        self.unclaimed.possible_nodes_of(machine).next().map(|(_, why)| why)
    }
}

/// Only to a cluster that other Machines have joined, if any have. In any other, every Node would seem to be missing.
fn connection(
    context: &Context,
    accessor: &ClusterAccessor,
    cluster: &Name,
) -> Result<Arc<Connection>, Outage> {
    let machines = context.machines.find(&Key::Cluster(cluster.clone()));
    let joined = machines.iter().filter(|machine| machine.has_joined() && !machine.is_deleting());
    let homes: Vec<_> = joined.filter_map(|machine| machine.annotations().get(CLUSTER_UID)).collect();
    let found = accessor.connection()?.identity().cluster_uid;
    let home = homes.iter().find(|home| ***home == found).or(homes.iter().min());
    accessor.connection_to(home.map(|home| home.as_str()))
}
