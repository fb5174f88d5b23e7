//! Nodes that carry our marks and have lost their Machine. Marks prove too little to delete them, so they are reported.

use kube::ResourceExt;
use machinist_api::{
    Name,
    condition::{Truth, reasons, types},
};
use machinist_runtime::{error::Result, meta::MetaExt, text::join_first_few};

use super::Scope;
use crate::{index::Key, reconcile::result::ConditionValue, workload::ClusterAccessor};

/// Each costs two reads, and a message names fewer.
const CHECKED: usize = 8;

pub(super) async fn report(scope: &mut Scope<'_>, accessor: &ClusterAccessor) -> Result<()> {
    let (context, cluster) = (scope.context, Name::of(&*scope.cluster));
    let Ok(connection) = accessor.connection() else { return Ok(()) };
    let owed: Vec<_> = context.tombstones.find(&Key::Cluster(cluster.clone()));
    let mut suspects: Vec<_> = connection
        .nodes
        .all()
        .filter_map(|node| {
            let node = node.valid().filter(|node| !node.is_deleting())?;
            Some((node.name_any(), node.annotated_machine_in(&cluster)?))
        })
        .filter(|(_, machine)| context.machines.get(machine).is_none())
        .filter(|(_, machine)| owed.iter().all(|tombstone| tombstone.spec.machine_name != machine.name))
        .collect();
    suspects.sort();

    let mut orphans = Vec::new();
    for (node, machine) in suspects.into_iter().take(CHECKED) {
        // The two caches run apart, so an ordinary deletion can look like this for a moment.
        if context.machines.api.get(&machine).await?.is_none()
            && connection.nodes.api.get(&Name::new("", &node)).await?.is_some()
        {
            orphans.push(format!("{node} (Machine {})", machine.name));
        }
    }
    if !orphans.is_empty() {
        let message = format!(
            "these Nodes have outlived their Machines; delete each once its instance is known to be gone: {}",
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
