//! Lists a set in the bindings of its Clusters, owns its resources, and writes its status.

use std::sync::Arc;

use kube::{ResourceExt, runtime::controller::Action};
use machinist_api::{
    Cluster, ClusterResourceSet, ClusterResourceSetBinding, Name, Time,
    condition::{Truth, reasons, types},
    resource_set::{ClusterResourceSetBindingSpec, FINALIZER, ResourceRef, SetRecord},
};
use machinist_runtime::{
    api::Precondition,
    controller::ReconcileError,
    error::{Error, Result},
    meta::MetaExt,
    text::join_first_few,
};

use super::{Reconciler, SetVersion, sources::SourceWatch};
use crate::{
    reconcile::{
        batch,
        result::{ConditionValue, ReconcileResult},
        status::write_status,
    },
    safeguard,
};

pub(super) async fn reconcile(
    mut set: Arc<ClusterResourceSet>,
    reconciler: Arc<Reconciler>,
) -> Result<Action, ReconcileError> {
    if set.is_past_finalizer(FINALIZER) {
        return Ok(Action::await_change());
    }
    let mut status = set.status.clone().unwrap_or_default();
    let (mut result, pause) =
        (ReconcileResult::new(status.conditions.clone()), safeguard::paused_condition(&*set, None));
    let is_paused = pause.status == Truth::True;
    result.set_condition(types::PAUSED, pause);

    if !is_paused && set.is_deleting() {
        let removed = leave_bindings(&reconciler, &mut set).await;
        if result.continue_on_error(types::RESOURCES_APPLIED, removed)?.is_some() {
            return Ok(Action::await_change());
        }
    } else if !is_paused {
        let synced = sync(&reconciler, &mut set).await;
        if let Some(Some(applied)) = result.continue_on_error(types::RESOURCES_APPLIED, synced)? {
            result.set_condition(types::RESOURCES_APPLIED, applied);
            status.observed_generation = set.metadata.generation;
        }
    }
    status.conditions = result.conditions(set.metadata.generation, Time::now());
    let (events, edit) =
        (&reconciler.context.events, |set: &mut ClusterResourceSet| set.status = Some(status));
    write_status(&reconciler.sets, events, &mut set, |it| Some(&it.status.as_ref()?.conditions), edit)
        .await?;
    result.into_action()
}

/// Returns the condition `ResourcesApplied`, or `None` while a Cluster's outcome is not known yet.
async fn sync(reconciler: &Reconciler, set: &mut Arc<ClusterResourceSet>) -> Result<Option<ConditionValue>> {
    reconciler.sets.update(set, |set| set.add_finalizer(FINALIZER)).await?;
    let set = &**set;
    if let Err(why) = set.spec.cluster_selector.validate() {
        return Ok(Some(ConditionValue::no(reasons::INVALID_SPEC, format!("spec.clusterSelector: {why}"))));
    }
    let mut clusters: Vec<_> =
        reconciler.context.clusters.all().filter_map(|it| it.valid().cloned()).collect();
    clusters.retain(|it| set.selects(it) && !it.is_deleting());
    clusters.sort_by_key(|cluster| cluster.name_any());
    // `clusterctl move` pauses a Cluster until its binding has arrived.
    let (paused, active): (Vec<_>, Vec<_>) =
        clusters.into_iter().partition(|it| safeguard::pause(set, Some(it)).is_some());

    let bound =
        batch::try_each(active.iter().collect(), |cluster| join_binding(reconciler, set, cluster)).await;
    let watches = watch_resources(reconciler, set).await;
    // A set with a mistake in its selector must be deleted to correct it. That must not delete its resources.
    let owned = if active.is_empty() { Ok(()) } else { own_resources(reconciler, set, watches).await };
    batch::first_error([bound, owned])?;
    Ok(condition(reconciler, set, &active).map(|applied| {
        if applied.status == Truth::False || paused.is_empty() {
            return applied;
        }
        let names = join_first_few(paused.iter().map(|cluster| cluster.name_any()), ", ");
        ConditionValue::unknown(
            reasons::PAUSED,
            format!("nothing is applied to these Clusters while they are paused: {names}"),
        )
    }))
}

async fn join_binding(reconciler: &Reconciler, set: &ClusterResourceSet, cluster: &Cluster) -> Result<()> {
    let (bindings, name) = (reconciler.bindings.synced().await?, Name::of(cluster));
    let join = |binding: &mut ClusterResourceSetBinding| {
        binding.add_owner(set);
        if binding.record_of(&set.name_any()).is_none() {
            binding
                .spec
                .bindings
                .push(SetRecord { cluster_resource_set_name: set.name_any(), resources: Vec::new() });
        }
    };
    let Some(stored) = bindings.get(&name) else {
        let spec = ClusterResourceSetBindingSpec { cluster_name: name.name.clone(), bindings: Vec::new() };
        let mut binding = ClusterResourceSetBinding::new(&name.name, spec);
        binding.metadata.namespace = Some(name.namespace);
        join(&mut binding);
        return bindings.api.create_new(&binding).await;
    };
    bindings.update(&mut bindings.api.require_valid(stored)?, join).await
}

/// Returns each resource's name and watch. The watches run until the set is gone, or no longer lists them.
async fn watch_resources(reconciler: &Reconciler, set: &ClusterResourceSet) -> Vec<(Name, Arc<SourceWatch>)> {
    let name = Name::of(set);
    let watch =
        |it: &ResourceRef| Some((name.sibling(&it.name), reconciler.sources.watch(&name.namespace, it)?));
    let watches: Vec<_> = set.spec.resources.iter().filter_map(watch).collect();
    *reconciler.source_watches.lock(set).await = watches.iter().map(|(_, watch)| watch.clone()).collect();
    watches
}

/// `clusterctl move` moves only the ConfigMaps and Secrets that have an owner.
async fn own_resources(
    reconciler: &Reconciler,
    set: &ClusterResourceSet,
    watches: Vec<(Name, Arc<SourceWatch>)>,
) -> Result<()> {
    let mut outcomes = Vec::new();
    for (source, watch) in watches {
        let Some(mut source) = watch.cache.get_valid(&source).filter(|it| !it.is_owned_by(set)) else {
            continue;
        };
        // After `--cascade=orphan`, the event that removes the owner can arrive before the set's deletion.
        let live = reconciler.sets.api.get(&Name::of(set)).await?;
        live.filter(|it| it.uid() == set.uid() && !it.is_deleting()).ok_or(Error::Stale)?;
        outcomes.push(watch.cache.update(&mut source, |it| it.add_owner(set)).await);
    }
    batch::first_error(outcomes)
}

fn condition(
    reconciler: &Reconciler,
    set: &ClusterResourceSet,
    clusters: &[Arc<Cluster>],
) -> Option<ConditionValue> {
    let (outcomes, version) = (reconciler.outcomes.lock(), SetVersion::of(set));
    let outcome_in =
        |cluster: &Cluster| outcomes.get(&Name::of(cluster))?.iter().find(|it| it.set == version);
    let mut problems: Vec<_> = clusters
        .iter()
        .flat_map(|cluster| {
            outcome_in(cluster).into_iter().flat_map(|it| &it.problems).map(move |it| (cluster, it))
        })
        .collect();
    // A new cluster is not reachable for a while. That must not hide a resource that is wrong.
    problems.sort_by_key(|(_, problem)| problem.reason == reasons::CONNECTION_DOWN);
    let lines = problems
        .iter()
        .map(|(cluster, problem)| format!("* Cluster {}, {}", cluster.name_any(), problem.message));
    match problems.first() {
        Some((_, first)) => Some(ConditionValue::no(first.reason, join_first_few(lines, "\n"))),
        None if clusters.is_empty() => Some(ConditionValue::new(
            Truth::True,
            reasons::APPLIED,
            "spec.clusterSelector selects no Cluster",
        )),
        None => {
            clusters.iter().all(|it| outcome_in(it).is_some()).then(|| ConditionValue::yes(reasons::APPLIED))
        }
    }
}

/// Removes the set from every binding, and then removes its finalizer. What was applied stays in the clusters.
async fn leave_bindings(reconciler: &Reconciler, set: &mut Arc<ClusterResourceSet>) -> Result<()> {
    let (bindings, name, uid) = (&reconciler.bindings, Name::of(&**set), set.uid());
    let lists_set = |binding: &ClusterResourceSetBinding| binding.record_of(&name.name).is_some();
    let leave = |binding: &mut ClusterResourceSetBinding| {
        binding.spec.bindings.retain(|record| record.cluster_resource_set_name != name.name);
        binding.owner_references_mut().retain(|owner| Some(&owner.uid) != uid.as_ref());
    };
    for mut binding in
        bindings.api.list_valid(&name.namespace, |it| it.valid().is_some_and(|it| lists_set(it))).await?
    {
        if binding.spec.bindings.len() == 1 {
            bindings.delete(&binding, Precondition::ResourceVersion).await?;
        } else {
            bindings.update(&mut binding, leave).await?;
        }
    }
    reconciler.sets.update(set, |set| set.remove_finalizer(FINALIZER)).await
}
