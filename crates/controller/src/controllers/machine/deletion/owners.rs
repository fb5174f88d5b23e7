//! Waits that apply when a Machine is deleted together with its Cluster, MachineDeployment or namespace.
//!
//! In a foreground deletion, and when a namespace is deleted, Kubernetes deletes all the Machines at once. So
//! each Machine has to check its owners itself.

use kube::ResourceExt;
use machinist_api::{MachineDeployment, MachineSet, Name, condition::reasons, keys, machine::FINALIZER};
use machinist_runtime::{api::KubeObject, cache::Cache, error::Result, meta::MetaExt, text::join_first_few};

use super::Scope;
use crate::{
    index::Key,
    reconcile::step::{Step, proceed},
    safeguard,
};

/// Waits while a protected Cluster or MachineDeployment, or its namespace, is being deleted. A Machine that a
/// scale-down, a rollout or a user deletes on its own does not wait.
pub(super) async fn wait_while_protected(scope: &Scope<'_>) -> Result<Step> {
    let context = scope.context;
    proceed!(check(scope, &context.clusters, &scope.machine.cluster_name()).await?);
    let set = scope.machine.controller_name::<MachineSet>().and_then(|set| context.sets.get(&set));
    match set.and_then(|set| set.controller_name::<MachineDeployment>()) {
        Some(deployment) => check(scope, &context.deployments, &deployment).await,
        None => Ok(Step::Done(())),
    }
}

/// The owner's deletion arrives on another watch and may not be cached yet, so a protected owner is read from
/// the API server.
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

/// Makes a control-plane Machine wait for the workers when the whole Cluster is deleted. The workers need the
/// control plane to drain and delete their Nodes.
pub(super) async fn wait_for_workers(scope: &Scope<'_>) -> Result<Step> {
    if !scope.machine.is_control_plane() {
        return Ok(Step::Done(()));
    }
    let (context, cluster) = (scope.context, scope.machine.cluster_name());
    let all_are_deleting = scope.cluster_is_deleting()
        || context.clusters.api.get(&cluster).await?.is_some_and(|it| it.is_deleting())
        || safeguard::is_namespace_deleting(context, &cluster.namespace).await?;
    let mut workers = context.machines.find(&Key::Cluster(cluster.clone()));
    workers.retain(|it| !it.is_control_plane() && !it.is_past_finalizer(FINALIZER));
    if !all_are_deleting || workers.is_empty() {
        return Ok(Step::Done(()));
    }
    scope.reconciler.node_deleter.claims.add(&cluster, &scope.machine.name_any());
    let names = join_first_few(workers.iter().map(|it| it.name_any()), ", ");
    Ok(Step::wait(
        reasons::WAITING_FOR_WORKERS_DELETION,
        format!("waiting for these workers to be deleted first: {names}"),
    ))
}
