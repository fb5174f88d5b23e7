//! Deletes a Cluster. The workers are deleted first, while the control plane still runs and their Nodes can
//! be deleted. The control plane follows, and then the infrastructure.

use std::sync::Arc;

use kube::{Resource, ResourceExt, api::ListParams};
use machinist_api::{
    Cluster, ClusterResourceSetBinding, Machine, Name, cluster::FINALIZER, condition::reasons, keys,
};
use machinist_runtime::{
    api::{ApiClient, Decoded, Precondition},
    cache::Cache,
    error::Result,
    meta::MetaExt,
    text::join_first_few,
};

use super::{
    cascade::{self, Cascade},
    kubeconfig, orphan_objects,
};
use crate::{
    context::Context,
    index::{InCluster, Key, cluster_of},
    infrastructure::provider::Owner,
    reconcile::{
        batch,
        step::{Step, proceed},
    },
    safeguard,
    workload::ClusterAccessor,
};

pub(super) async fn run(
    context: &Context,
    cluster: &mut Arc<Cluster>,
    accessor: &ClusterAccessor,
    was_seen_cascading: bool,
) -> Result<Step> {
    proceed!(safeguard::check(context, &**cluster));
    proceed!(safeguard::not_protected("Cluster", &**cluster));
    let orphaned = match proceed!(cascade::decide(context, cluster, was_seen_cascading).await?) {
        Cascade::Delete => {
            proceed!(delete_dependents(context, cluster, accessor).await?);
            String::new()
        }
        Cascade::Orphan(names) => {
            proceed!(wait_for_deleting_workers(context, cluster));
            proceed!(confirm(context, cluster).await?);
            names
        }
    };
    kubeconfig::release(context, cluster).await?;
    delete_binding(context, cluster).await?;
    context.clusters.update(cluster, |cluster| cluster.remove_finalizer(FINALIZER)).await?;
    if !orphaned.is_empty() {
        let note = format!(
            "these objects were not deleted, because the Cluster did not own them \
             (as after --cascade=orphan): {orphaned}"
        );
        context.events.warning(cluster.object_ref(&()), "Orphaned", &note);
    }
    Ok(Step::Done(()))
}

/// A later Cluster of the same name must not inherit the record of the resources that were applied to this one.
async fn delete_binding(context: &Context, cluster: &Cluster) -> Result<()> {
    let bindings = ApiClient::<ClusterResourceSetBinding>::new(&context.client);
    if let Some(binding) = bindings.get_by_list(&Name::of(cluster)).await? {
        bindings.delete(&binding, Precondition::Uid).await?;
    }
    Ok(())
}

/// Waits for the worker Machines that are already being deleted, because they may need the kubeconfig Secret
/// that the Cluster protects. Control plane Machines are not awaited: they wait for all workers, and the
/// orphaned workers may never be deleted.
fn wait_for_deleting_workers(context: &Context, cluster: &Cluster) -> Step {
    let machines = context.machines.find(&Key::Cluster(Name::of(cluster))).into_iter();
    let deleting: Vec<_> =
        machines.filter(|it| it.is_deleting() && !it.is_control_plane()).map(Decoded::Valid).collect();
    let awaited = batch::waiting_message(&context.machines, &deleting);
    awaited.map_or(Step::Done(()), |names| Step::wait(reasons::WAITING_FOR_WORKERS_DELETION, names))
}

async fn delete_dependents(context: &Context, cluster: &Cluster, accessor: &ClusterAccessor) -> Result<Step> {
    let (namespace, owner) = (cluster.namespace().unwrap_or_default(), Owner::from(cluster));
    // MachineDeployments and MachineSets are deleted first, so that they do not replace Machines. They are
    // awaited after the Machines, because they exist until their Machines are gone.
    let reason = reasons::WAITING_FOR_WORKERS_DELETION;
    let deployments = delete(context, cluster, &context.deployments, |_| true, reason).await?;
    let sets = delete(context, cluster, &context.sets, |_| true, reason).await?;
    proceed!(delete_machines(context, cluster, Role::Worker).await?);
    proceed!(sets);
    proceed!(deployments);
    proceed!(wait_for_pools(context, cluster));
    proceed!(orphan_objects::remove(context, cluster, accessor).await?);

    proceed!(confirm(context, cluster).await?);
    if let Some(control_plane) = &cluster.spec.control_plane_ref {
        proceed!(
            context
                .providers
                .remove(&namespace, control_plane, &owner, reasons::WAITING_FOR_CONTROL_PLANE_DELETION)
                .await?
        );
    }
    proceed!(delete_machines(context, cluster, Role::ControlPlane).await?);
    if let Some(infrastructure) = &cluster.spec.infrastructure_ref {
        proceed!(
            context
                .providers
                .remove(&namespace, infrastructure, &owner, reasons::WAITING_FOR_INFRASTRUCTURE_DELETION)
                .await?
        );
    }
    Ok(Step::Done(()))
}

/// A pool's provider needs the Cluster and its infrastructure to remove the pool's instances.
fn wait_for_pools(context: &Context, cluster: &Cluster) -> Step {
    let pools = context.pools.names(&Key::Cluster(Name::of(cluster)));
    match join_first_few(pools.into_iter().map(|pool| pool.name), ", ") {
        none if none.is_empty() => Step::Done(()),
        names => Step::wait(
            reasons::WAITING_FOR_WORKERS_DELETION,
            format!(
                "machinist does not delete MachinePools. Delete their provider's objects, then delete these \
                 MachinePools and remove their finalizers: {names}"
            ),
        ),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Worker,
    ControlPlane,
}

async fn confirm(context: &Context, cluster: &Cluster) -> Result<Step> {
    safeguard::confirm(context, &context.clusters, cluster, Some(Name::of(cluster))).await
}

async fn delete_machines(context: &Context, cluster: &Cluster, role: Role) -> Result<Step> {
    let has_role = |machine: &Decoded<Machine>| {
        machine.labels().contains_key(keys::CONTROL_PLANE) == (role == Role::ControlPlane)
    };
    let reason = match role {
        Role::Worker => reasons::WAITING_FOR_WORKERS_DELETION,
        Role::ControlPlane => reasons::WAITING_FOR_CONTROL_PLANE_DELETION,
    };
    delete(context, cluster, &context.machines, has_role, reason).await
}

/// Deletes the Cluster's objects that match `filter`, and waits with `reason` until they are gone.
async fn delete<K: InCluster>(
    context: &Context,
    cluster: &Cluster,
    cache: &Cache<K, Key>,
    filter: impl Fn(&Decoded<K>) -> bool + Sync,
    reason: &'static str,
) -> Result<Step> {
    let name = Name::of(cluster);
    let belongs = |object: &Decoded<K>| cluster_of(object).as_ref() == Some(&name) && filter(object);
    let objects = batch::remaining(
        cache,
        (&name.namespace, &Key::Cluster(name.clone())),
        ListParams::default(),
        belongs,
    )
    .await?;
    let to_delete = batch::not_deleting(&objects);
    if !to_delete.is_empty() {
        proceed!(confirm(context, cluster).await?);
        batch::delete(cache, &to_delete, Precondition::Uid).await?;
    }
    Ok(batch::waiting_message(cache, &objects).map_or(Step::Done(()), |waiting| Step::wait(reason, waiting)))
}
