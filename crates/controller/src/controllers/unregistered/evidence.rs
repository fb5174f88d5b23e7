//! The checks that must succeed before an overdue Machine may be removed.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{
    Machine, Name, ProviderId,
    condition::{Truth, reasons, types},
};
use machinist_runtime::error::Result;

use super::{
    nodes::WorkloadNodes,
    plan::{MachineFacts, OverdueState},
    sets,
    snapshot::ReadFrom,
};
use crate::{
    context::Context,
    group::{Group, OwnedSets},
    reconcile::step::{Step, proceed},
    safeguard,
    workload::ClusterAccessor,
};

/// Updates `machines` with what the cluster's Nodes show. Waits if no Machine may be removed.
pub(super) async fn check<G: Group>(
    context: &Context,
    (group, owned): (&G, &OwnedSets),
    machines: &mut [(Arc<Machine>, MachineFacts)],
    accessor: &ClusterAccessor,
    from: ReadFrom,
) -> Result<Step> {
    let cluster = group.cluster_name();
    let nodes = proceed!(WorkloadNodes::read(context, accessor, &cluster, from).await?);
    proceed!(cluster_reports_reachable(context, &cluster));
    proceed!(match_nodes(machines, &nodes, context.settings.is_companion()));
    proceed!(safeguard::check(context, group));
    proceed!(safeguard::check_cluster(context, &cluster)?);
    proceed!(sets::not_moved(owned));
    match from {
        ReadFrom::Cache => Ok(Step::Done(())),
        ReadFrom::ApiServer => safeguard::confirm(context, G::cache(context), group, Some(cluster)).await,
    }
}

/// Waits while the Cluster's `RemoteConnectionProbe` condition is not `True`. This controller may see the end
/// of an outage before the Cluster controller does, but the time that kubelets get to register starts from
/// that condition.
fn cluster_reports_reachable(context: &Context, name: &Name) -> Step {
    let cluster = context.clusters.get_valid(name);
    let probe =
        cluster.as_ref().and_then(|it| it.status.as_ref()?.conditions.get(types::REMOTE_CONNECTION_PROBE));
    probe.filter(|probe| probe.status != Truth::True).map_or(Step::Done(()), |probe| {
        Step::wait(
            reasons::CONNECTION_DOWN,
            format!("Cluster {} reports that it cannot be reached: {}", name.name, probe.message),
        )
    })
}

/// Records which Machines have a Node. Waits if a Node may belong to an overdue Machine that it is not
/// matched to.
fn match_nodes(
    machines: &mut [(Arc<Machine>, MachineFacts)],
    nodes: &WorkloadNodes,
    is_companion: bool,
) -> Step {
    let mut mismatch = None;
    for (machine, facts) in machines {
        let id = nodes.id_for(machine);
        facts.has_node |= id.is_some();
        // Cluster API's manager compares provider IDs exactly, so it never matches a Node whose ID is written
        // differently.
        let is_bound = |id: &ProviderId| {
            !is_companion || machine.spec.provider_id.iter().any(|it| it.as_str() == id.as_str())
        };
        match id {
            _ if !facts.is_overdue() => {}
            Some(id) if is_bound(id) => facts.state = OverdueState::NotOverdue,
            Some(id) => {
                mismatch = Some(format!(
                    "the Node of Machine {} has the provider ID in a different form: {id}",
                    machine.name_any()
                ));
            }
            None => mismatch = mismatch.or_else(|| nodes.possible_node(machine)),
        }
    }
    mismatch.map_or(Step::Done(()), |mismatch| {
        let remedy =
            "fix the component that sets provider IDs on Nodes, or delete the Node if it is no longer used";
        Step::wait(reasons::UNMATCHED_NODES, format!("{mismatch}; {remedy}"))
    })
}
