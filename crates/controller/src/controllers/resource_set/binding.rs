//! Applies the sets that a binding lists to its Cluster, and records that in the binding.

use std::sync::Arc;

use futures::future::join_all;
use kube::{Client, ResourceExt, runtime::controller::Action};
use machinist_api::{
    Cluster, ClusterResourceSet, ClusterResourceSetBinding, Name, Time,
    condition::{Truth, reasons},
    resource_set::{ResourceRecord, ResourceRef, SetRecord, Strategy},
};
use machinist_runtime::{
    api::Precondition,
    controller::ReconcileError,
    error::{Error, Result},
    meta::MetaExt,
};

use super::{Outcome, Problem, Reconciler, SetVersion, apply::Applier, manifests};
use crate::{reconcile::result::action, safeguard};

/// A client for the workload cluster, or why nothing can be applied there.
type Target = Result<Client, Problem>;

pub(super) async fn reconcile(
    mut binding: Arc<ClusterResourceSetBinding>,
    reconciler: Arc<Reconciler>,
) -> Result<Action, ReconcileError> {
    let (context, name) = (&*reconciler.context, Name::of(&*binding));
    let cluster = context.clusters.get_valid(&name.sibling(&binding.spec.cluster_name));
    if safeguard::pause(&*binding, cluster.as_deref()).is_some() || binding.is_deleting() {
        return Ok(Action::await_change());
    }
    let Some(cluster) = cluster.filter(|cluster| !cluster.is_deleting()) else {
        delete_if_cluster_is_gone(&reconciler, &binding).await?;
        return Ok(Action::await_change());
    };
    // An event follows when the connection has succeeded or failed.
    let Some(target) = target(&reconciler, &cluster) else { return Ok(Action::await_change()) };

    let sets = reconciler.sets.synced().await?;
    let listed = binding.spec.bindings.iter().filter_map(|record| {
        let set = sets.get_valid(&name.sibling(&record.cluster_resource_set_name))?;
        let is_active =
            set.selects(&cluster) && !set.is_deleting() && safeguard::pause(&*set, None).is_none();
        is_active.then(|| apply_set(&reconciler, set, record.clone(), &target))
    });
    let (records, outcomes): (Vec<_>, Vec<_>) =
        join_all(listed.collect::<Vec<_>>()).await.into_iter().unzip();

    let store = |binding: &mut ClusterResourceSetBinding| {
        for stored in &mut binding.spec.bindings {
            if let Some(new) =
                records.iter().find(|it| it.cluster_resource_set_name == stored.cluster_resource_set_name)
            {
                stored.clone_from(new);
            }
        }
    };
    reconciler.bindings.update(&mut binding, store).await?;

    let retried = outcomes.iter().flat_map(|it| &it.problems).find(|problem| problem.needs_retry);
    let error = retried.map(|problem| Error::Failed(problem.message.clone()));
    if reconciler.outcomes.lock().insert(name.clone(), outcomes.clone()) != Some(outcomes) {
        reconciler.enqueue_sets_in(&name.namespace);
    }
    action(None, error)
}

/// A Cluster's deletion removes its binding too, unless the Cluster's finalizer was removed by hand.
async fn delete_if_cluster_is_gone(
    reconciler: &Reconciler,
    binding: &ClusterResourceSetBinding,
) -> Result<()> {
    let cluster = Name::of(binding).sibling(&binding.spec.cluster_name);
    if reconciler.context.clusters.api.get(&cluster).await?.is_none_or(|it| it.is_deleting()) {
        reconciler.bindings.delete(binding, Precondition::Uid).await?;
    }
    Ok(())
}

fn target(reconciler: &Reconciler, cluster: &Cluster) -> Option<Target> {
    let (context, name) = (&reconciler.context, Name::of(cluster));
    // Otherwise, whoever can create a set would have the controller's own permissions.
    if context.settings.local_cluster.as_ref() == Some(&name) {
        let message = "this is the local Cluster, to which the controller applies no resources";
        return Some(Err(Problem::lasting(reasons::UNSUPPORTED, message)));
    }
    let accessor = context.workloads.accessor(&name);
    let why = match (accessor.kubeconfig_condition()?, accessor.connection()) {
        // The connection outlives its Secret. It may lead to the cluster of an earlier Cluster with this name.
        (kubeconfig, _) if kubeconfig.status != Truth::True => kubeconfig.message,
        (_, Ok(connection)) => return Some(Ok(connection.client.clone())),
        (_, Err(outage)) => outage.cause?,
    };
    Some(Err(Problem::lasting(reasons::CONNECTION_DOWN, format!("the cluster cannot be reached: {why}"))))
}

/// A resource that fails does not hold the others.
async fn apply_set(
    reconciler: &Reconciler,
    set: Arc<ClusterResourceSet>,
    mut record: SetRecord,
    target: &Target,
) -> (SetRecord, Outcome) {
    let mut problems = Vec::new();
    for resource in &set.spec.resources {
        if let Err(problem) = apply_resource(reconciler, &set, resource, &mut record, target).await {
            problems.push(Problem { message: format!("{resource}: {}", problem.message), ..problem });
        }
    }
    // The record of a resource that has left the set is kept while there is room, in case it comes back.
    if record.resources.len() > SetRecord::MAX_RESOURCES {
        record.resources.retain(|it| set.spec.resources.contains(&it.resource));
    }
    (record, Outcome { set: SetVersion::of(&set), problems })
}

async fn apply_resource(
    reconciler: &Reconciler,
    set: &ClusterResourceSet,
    resource: &ResourceRef,
    record: &mut SetRecord,
    target: &Target,
) -> Result<(), Problem> {
    let strategy = set.spec.strategy.unwrap_or_default();
    let applied = record.resources.iter().find(|it| it.resource == *resource && it.applied);
    if applied.is_some() && strategy == Strategy::ApplyOnce {
        return Ok(());
    }
    let content = reconciler.sources.read(&set.namespace().unwrap_or_default(), resource).await?;
    let hash = Some(content.hash());
    if applied.is_some_and(|it| it.hash == hash) {
        return Ok(());
    }
    let manifests = manifests::parse(&content).map_err(|why| Problem::lasting(reasons::NOT_APPLIED, why))?;
    let client = target.as_ref().map_err(Clone::clone)?;
    let outcome = Applier::new(client, strategy).apply(resource.kind, manifests).await;

    let new = ResourceRecord {
        resource: resource.clone(),
        applied: outcome.is_ok(),
        hash,
        last_applied_time: Some(Time::now()),
    };
    match record.resources.iter_mut().find(|it| it.resource == *resource) {
        Some(earlier) if (earlier.applied, &earlier.hash) == (new.applied, &new.hash) => {}
        Some(earlier) => *earlier = new,
        None => record.resources.push(new),
    }
    outcome.map_err(|why| Problem::temporary(reasons::NOT_APPLIED, why))
}
