//! Deleting a Cluster: workers first, while their Nodes can still be deleted, then what they stand on.

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use machinist_api::{Cluster, Machine, Name, cluster::FINALIZER, condition::reasons, keys};
use machinist_runtime::{
    api::{Decoded, Precondition},
    cache::Cache,
    error::Result,
    meta::MetaExt,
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
    let left = match proceed!(cascade::decide(context, cluster, was_seen_cascading).await?) {
        Cascade::Delete => {
            proceed!(delete_dependents(context, cluster, accessor).await?);
            String::new()
        }
        Cascade::Leave(names) => {
            proceed!(await_deleting_machines(context, cluster));
            proceed!(confirm(context, cluster).await?);
            names
        }
    };
    kubeconfig::release(context, cluster).await?;
    context.clusters.update(cluster, |cluster| cluster.remove_finalizer(FINALIZER)).await?;
    if !left.is_empty() {
        let note = format!("it owned none of these, as after --cascade=orphan, so they were left: {left}");
        context.events.warning(cluster.object_ref(&()), "Orphaned", &note);
    }
    Ok(Step::Done(()))
}

/// They may need the kubeconfig that the Cluster keeps. The control plane's wait for the workers, which may be staying.
fn await_deleting_machines(context: &Context, cluster: &Cluster) -> Step {
    let machines = context.machines.find(&Key::Cluster(Name::of(cluster))).into_iter();
    let deleting: Vec<_> =
        machines.filter(|it| it.is_deleting() && !it.is_control_plane()).map(Decoded::Valid).collect();
    let awaited = batch::awaited(&context.machines, &deleting);
    awaited.map_or(Step::Done(()), |names| Step::wait(reasons::WAITING_FOR_WORKERS_DELETION, names))
}

async fn delete_dependents(context: &Context, cluster: &Cluster, accessor: &ClusterAccessor) -> Result<Step> {
    let (namespace, owner) = (cluster.namespace().unwrap_or_default(), Owner::from(cluster));
    // The groups are deleted first, so that they replace nothing, and awaited last, since their Machines hold them.
    let reason = reasons::WAITING_FOR_WORKERS_DELETION;
    let deployments = delete(context, cluster, &context.deployments, |_| true, reason).await?;
    let sets = delete(context, cluster, &context.sets, |_| true, reason).await?;
    proceed!(delete_machines(context, cluster, Role::Worker).await?);
    proceed!(sets);
    proceed!(deployments);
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

/// Deletes the wanted objects that name the Cluster, and waits with `reason` until they have gone.
async fn delete<K: InCluster>(
    context: &Context,
    cluster: &Cluster,
    cache: &Cache<K, Key>,
    is_wanted: impl Fn(&Decoded<K>) -> bool + Sync,
    reason: &'static str,
) -> Result<Step> {
    let name = Name::of(cluster);
    let belongs = |object: &Decoded<K>| cluster_of(object).as_ref() == Some(&name) && is_wanted(object);
    let objects = batch::remaining(cache, (&name.namespace, &Key::Cluster(name.clone())), belongs).await?;
    let untouched = batch::untouched(&objects);
    if !untouched.is_empty() {
        proceed!(confirm(context, cluster).await?);
        batch::delete(cache, &untouched, Precondition::Uid).await?;
    }
    Ok(batch::awaited(cache, &objects).map_or(Step::Done(()), |waiting| Step::wait(reason, waiting)))
}
