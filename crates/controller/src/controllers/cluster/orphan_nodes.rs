//! Reports Nodes whose annotations name a Machine that no longer exists. The Nodes are not deleted, because
//! annotations do not prove that the instance is gone.

use kube::ResourceExt;
use machinist_api::{
    Name,
    condition::{Truth, reasons, types},
};
use machinist_runtime::{error::Result, meta::MetaExt, text::join_first_few};

use super::Scope;
use crate::{index::Key, reconcile::result::ConditionValue, workload::ClusterAccessor};

/// The most Nodes to check in one reconcile. Each check costs two API requests, and the message lists fewer
/// Nodes than this.
const MAX_CHECKED_NODES: usize = 8;

pub(super) async fn report(scope: &mut Scope<'_>, accessor: &ClusterAccessor) -> Result<()> {
    let (context, cluster) = (scope.context, Name::of(&*scope.cluster));
    let Ok(connection) = accessor.connection() else { return Ok(()) };
    let tombstones: Vec<_> = context.tombstones.find(&Key::Cluster(cluster.clone()));
    let mut candidates: Vec<_> = connection
        .nodes
        .all()
        .filter_map(|node| {
            let node = node.valid().filter(|node| !node.is_deleting())?;
            Some((node.name_any(), node.annotated_machine_in(&cluster)?))
        })
        .filter(|(_, machine)| context.machines.get(machine).is_none())
        .filter(|(_, machine)| tombstones.iter().all(|tombstone| tombstone.spec.machine_name != machine.name))
        .collect();
    candidates.sort();

    let mut orphans = Vec::new();
    for (node, machine) in candidates.into_iter().take(MAX_CHECKED_NODES) {
        // The two caches are updated independently, so an ordinary deletion can briefly look like an orphan.
        // Confirm with the API server.
        if context.machines.api.get(&machine).await?.is_none()
            && connection.nodes.api.get(&Name::new("", &node)).await?.is_some()
        {
            orphans.push(format!("{node} (Machine {})", machine.name));
        }
    }
    if !orphans.is_empty() {
        let message = format!(
            "the Machines of these Nodes no longer exist; check that each Node's instance is gone, and then \
             delete the Node: {}",
            join_first_few(orphans, ", ")
        );
        scope.result.set_condition(
            types::ORPHAN_NODES,
            ConditionValue::new(Truth::True, reasons::MACHINE_VANISHED, message),
        );
    } else if scope.status.conditions.get(types::ORPHAN_NODES).is_some() {
        scope.result.set_condition(types::ORPHAN_NODES, ConditionValue::no(reasons::NONE_FOUND, ""));
    }
    Ok(())
}
