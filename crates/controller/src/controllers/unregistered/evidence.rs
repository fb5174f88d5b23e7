//! What must hold before an overdue Machine counts as dead.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{
    Machine, Name, ProviderId,
    condition::{Truth, reasons, types},
};
use machinist_runtime::error::Result;

use super::{
    family::Family,
    nodes::Nodes,
    plan::{Entry, State},
    survey::Source,
};
use crate::{
    context::Context,
    group::Group,
    reconcile::step::{Step, proceed},
    safeguard,
    workload::ClusterAccessor,
};

/// Corrects `machines` by the Nodes, and holds if nothing may be removed.
pub(super) async fn check<G: Group>(
    context: &Context,
    (group, family): (&G, &Family),
    machines: &mut [(Arc<Machine>, Entry)],
    accessor: &ClusterAccessor,
    source: Source,
) -> Result<Step> {
    let cluster = group.cluster_name();
    let nodes = proceed!(Nodes::read(context, accessor, &cluster, source).await?);
    proceed!(is_seen_by_its_controller(context, &cluster));
    proceed!(match_up(machines, &nodes, context.settings.is_companion()));
    proceed!(safeguard::check(context, group));
    proceed!(safeguard::check_cluster(context, &cluster)?);
    proceed!(family.not_moved());
    match source {
        Source::Cache => Ok(Step::Done(())),
        Source::Live => safeguard::confirm(context, G::cache(context), group, Some(cluster)).await,
    }
}

/// We may be the first to see a cluster come back. The time that its kubelets then get counts from this condition.
fn is_seen_by_its_controller(context: &Context, name: &Name) -> Step {
    let cluster = context.clusters.get_valid(name);
    let probe =
        cluster.as_ref().and_then(|it| it.status.as_ref()?.conditions.get(types::REMOTE_CONNECTION_PROBE));
    probe.filter(|probe| probe.status != Truth::True).map_or(Step::Done(()), |probe| {
        Step::wait(
            reasons::CONNECTION_DOWN,
            format!("Cluster {} says that it cannot be reached: {}", name.name, probe.message),
        )
    })
}

fn match_up(machines: &mut [(Arc<Machine>, Entry)], nodes: &Nodes, is_companion: bool) -> Step {
    let mut suspicion = None;
    for (machine, entry) in machines {
        let id = nodes.id_for(machine);
        entry.has_node |= id.is_some();
        // Upstream's manager matches IDs letter by letter, and would never bind a Node that spells one otherwise.
        let is_bound = |id: &ProviderId| {
            !is_companion || machine.spec.provider_id.iter().any(|it| it.as_str() == id.as_str())
        };
        match id {
            _ if !entry.is_dead() => {}
            Some(id) if is_bound(id) => entry.state = State::Alive,
            Some(id) => {
                suspicion =
                    Some(format!("a Node spells the provider ID of Machine {} as {id}", machine.name_any()));
            }
            None => suspicion = suspicion.or_else(|| nodes.suspect(machine)),
        }
    }
    suspicion.map_or(Step::Done(()), |suspicion| {
        let remedy = "mend whatever sets the Nodes' provider IDs, or delete the Node if it is left over";
        Step::wait(reasons::UNMATCHED_NODES, format!("{suspicion}; {remedy}"))
    })
}
