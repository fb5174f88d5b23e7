//! What holds a Machine that is being deleted with its Cluster, its MachineDeployment or its namespace.
//!
//! In a foreground deletion and in a namespace's, Kubernetes deletes the Machines itself, all at once.

use kube::ResourceExt;
use machinist_api::{MachineDeployment, MachineSet, Name, condition::reasons, keys, machine::FINALIZER};
use machinist_runtime::{api::KubeObject, cache::Cache, error::Result, meta::MetaExt, text::join_first_few};

use super::Scope;
use crate::{
    index::Key,
    reconcile::step::{Step, proceed},
    safeguard,
};

/// A Machine that a scale-down, a rollout or a person deletes on its own is not held.
pub(super) async fn not_protected(scope: &Scope<'_>) -> Result<Step> {
    let context = scope.context;
    proceed!(check(scope, &context.clusters, &scope.machine.cluster_name()).await?);
    let set = scope.machine.controller_name::<MachineSet>().and_then(|set| context.sets.get(&set));
    match set.and_then(|set| set.controller_name::<MachineDeployment>()) {
        Some(deployment) => check(scope, &context.deployments, &deployment).await,
        None => Ok(Step::Done(())),
    }
}

/// The owner's deletion comes on another watch, so the API server is asked about one that is protected.
async fn check<K: KubeObject>(scope: &Scope<'_>, cache: &Cache<K, Key>, name: &Name) -> Result<Step> {
    if !cache.get(name).is_some_and(|owner| owner.is_annotation_enabled(keys::PROTECT)) {
        return Ok(Step::Done(()));
    }
    match cache.api.get(name).await? {
        Some(owner)
            if owner.is_deleting()
                || safeguard::is_namespace_deleting(scope.context, &name.namespace).await? =>
        {
            Ok(safeguard::not_protected(&K::kind(cache.dyntype()), &*owner))
        }
        _ => Ok(Step::Done(())),
    }
}

/// Workers need the control plane for their drains, and for their Nodes to be deleted.
pub(super) async fn workers_first(scope: &Scope<'_>) -> Result<Step> {
    if !scope.machine.is_control_plane() {
        return Ok(Step::Done(()));
    }
    let (context, cluster) = (scope.context, scope.machine.cluster_name());
    let all_are_going = scope.cluster_is_deleting()
        || context.clusters.api.get(&cluster).await?.is_some_and(|it| it.is_deleting())
        || safeguard::is_namespace_deleting(context, &cluster.namespace).await?;
    let mut workers = context.machines.find(&Key::Cluster(cluster.clone()));
    workers.retain(|it| !it.is_control_plane() && !it.is_past_finalizer(FINALIZER));
    if !all_are_going || workers.is_empty() {
        return Ok(Step::Done(()));
    }
    scope.reconciler.nodes.claims.wait(&cluster, &scope.machine.name_any());
    let names = join_first_few(workers.iter().map(|it| it.name_any()), ", ");
    Ok(Step::wait(
        reasons::WAITING_FOR_WORKERS_DELETION,
        format!("waiting for these workers to go first: {names}"),
    ))
}
