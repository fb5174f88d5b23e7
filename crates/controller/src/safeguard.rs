//! Safeguards: the checks that run before a controller drains or deletes anything.
//!
//! A deletion waits if the object is paused, protected or being moved by `clusterctl move`, or if one of
//! machinist's CRDs is being deleted. [`check`] reads the caches, and covers only the CRDs and a move. For
//! the rest, use [`pause`] and [`not_protected`]. [`confirm`] reads the API server.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use kube::{Resource, ResourceExt};
use machinist_api::{
    Cluster, Name,
    condition::{Truth, reasons, types},
    keys,
};
use machinist_runtime::{
    api::{ApiClient, KubeObject},
    cache::{Cache, Outage},
    error::{Error, Result},
    meta::{MetaExt, only_version_differs},
};

use crate::{
    context::{Context, Reads},
    index::Key,
    reconcile::{
        result::{ConditionValue, ReconcileResult},
        step::{Step, Wait, proceed},
    },
};

/// Returns why `object` is paused, or `None` if it is not paused. `cluster` is the Cluster that it belongs
/// to.
pub fn pause(object: &impl Resource, cluster: Option<&Cluster>) -> Option<String> {
    if let Some(cluster) = cluster.filter(|cluster| cluster.spec.paused == Some(true)) {
        Some(format!("Cluster {} has spec.paused set", cluster.name_any()))
    } else {
        object
            .is_annotated(keys::PAUSED)
            .then(|| format!("{} has the annotation {}", object.name_any(), keys::PAUSED))
    }
}

pub(crate) fn paused_condition(object: &impl Resource, cluster: Option<&Cluster>) -> ConditionValue {
    match pause(object, cluster) {
        Some(message) => ConditionValue::new(Truth::True, reasons::PAUSED, message),
        None => ConditionValue::no(reasons::NOT_PAUSED, ""),
    }
}

/// Returns the cached Cluster that `object` belongs to, and the `Paused` condition for `object`.
pub(crate) fn cluster_and_pause(
    context: &Context,
    object: &impl Resource,
    cluster: &Name,
) -> (Option<Arc<Cluster>>, ConditionValue) {
    match context.clusters.get(cluster).map(|cluster| context.clusters.api.require_valid(cluster)).transpose()
    {
        Ok(cluster) => (cluster.clone(), paused_condition(object, cluster.as_deref())),
        Err(error) => {
            (None, ConditionValue::unknown(reasons::INTERNAL_ERROR, format!("{error}; it may be paused")))
        }
    }
}

/// Waits if `clusterctl move` is deleting `object`, which now exists in another management cluster.
pub(crate) fn not_moved(object: &impl Resource) -> Step {
    if object.is_annotated(keys::DELETE_FOR_MOVE) {
        let (name, annotation) = (object.name_any(), keys::DELETE_FOR_MOVE);
        return deletion_withheld(format!(
            "{name} is being moved (it has the annotation {annotation}), so its instances are not deleted"
        ));
    }
    Step::Done(())
}

/// Waits if `object` has the `protect` annotation. Call this before deleting anything as a part of the
/// deletion of `object`.
pub(crate) fn not_protected(kind: &str, object: &impl Resource) -> Step {
    if object.is_annotation_enabled(keys::PROTECT) {
        let (name, annotation) = (object.name_any(), keys::PROTECT);
        return deletion_withheld(format!(
            "{kind} {name} is protected; to continue the deletion, remove its annotation {annotation}"
        ));
    }
    Step::Done(())
}

/// Whether the Cluster is being deleted, and its `cascade` annotation records that this is not an orphan
/// deletion.
pub(crate) fn is_cascading(cluster: &Cluster) -> bool {
    cluster.is_deleting() && cluster.annotations().get(keys::CASCADE) == cluster.metadata.uid.as_ref()
}

/// If a person has deleted the Cluster's control plane and its API server has stopped, there is nothing to wait for.
/// Returns how much longer the outage must last to show that, or `None` if it cannot.
pub(crate) fn control_plane_is_lost_in(cluster: &Cluster, outage: &Outage) -> Option<Duration> {
    const MIN_OUTAGE: Duration = Duration::from_secs(10);
    let deleting = cluster.status.as_ref()?.conditions.get(types::CONTROL_PLANE_DELETING)?;
    // While the control plane's object exists, a refused request or a missing kubeconfig does not show that it has stopped.
    let has_stopped =
        outage.is_unanswered || outage.cause.is_some() && deleting.reason == reasons::OBJECT_DELETED;
    (deleting.status == Truth::True && has_stopped).then(|| MIN_OUTAGE.saturating_sub(outage.since.elapsed()))
}

/// Like [`control_plane_is_lost_in`]. If the outage is still too short to tell, asks for another reconcile.
pub(crate) fn has_lost_control_plane(
    cluster: &Cluster,
    outage: &Outage,
    result: &mut ReconcileResult,
) -> bool {
    let left = control_plane_is_lost_in(cluster, outage);
    left.filter(|left| !left.is_zero()).inspect(|left| result.requeue_after(*left));
    left == Some(Duration::ZERO)
}

/// Waits until the garbage collector has finished a deletion with `--cascade=orphan`.
pub(crate) fn not_orphaning(object: &impl Resource) -> Step {
    if object.is_orphaning() {
        return Step::wait(
            reasons::DELETING,
            "waiting for the garbage collector to orphan this object's dependents",
        );
    }
    Step::Done(())
}

/// Reads the Cluster from the API server, and fails if the Cluster is gone or is being deleted.
///
/// Call this before adding an owner reference to the Cluster. After a deletion with `--cascade=orphan`, the
/// watch event that removes the reference from a dependent can arrive before the event for the Cluster's
/// deletion. Adding the reference again would make the garbage collector delete the dependent.
pub(crate) async fn require_not_deleting(context: &Context, cluster: &Cluster) -> Result<()> {
    let name = Name::of(cluster);
    let live = context.shared_reads.clusters.get(&name, context.clusters.api.get(&name)).await?;
    live.filter(|live| live.uid() == cluster.uid() && !live.is_deleting()).map(drop).ok_or(Error::Stale)
}

/// Whether the namespace is gone or is being deleted. Reads from the API server.
pub(crate) async fn is_namespace_deleting(context: &Context, namespace: &str) -> Result<bool> {
    let name = Name::new("", namespace);
    let read = async {
        let namespace = ApiClient::<Namespace>::new(&context.client).get(&name).await?;
        Ok(namespace.is_none_or(|it| it.is_deleting()))
    };
    context.shared_reads.namespaces.get(&name, read).await
}

/// Waits if the caches show that one of machinist's CRDs is being deleted, or that `object` is being moved.
pub(crate) fn check(context: &Context, object: &impl Resource) -> Step {
    match context.providers.own_crd_being_deleted() {
        Some(crd) => blocked_by_crd_deletion(&crd),
        None => not_moved(object),
    }
}

/// Like [`check`], for a Node of `cluster` that has no Machine. Also waits if the Cluster is paused.
pub(crate) fn check_cluster(context: &Context, cluster: &Name) -> Result<Step> {
    let Some(cluster) = context.clusters.get(cluster) else {
        return Ok(context
            .providers
            .own_crd_being_deleted()
            .map_or(Step::Done(()), |crd| blocked_by_crd_deletion(&crd)));
    };
    let cluster = context.clusters.api.require_valid(cluster)?;
    proceed!(check(context, &*cluster));
    Ok(pause(&*cluster, Some(&cluster)).map_or(Step::Done(()), deletion_withheld))
}

/// Repeats the checks with reads from the API server. Call this before the first action that cannot be
/// undone.
///
/// The caches are not enough, because events on different watches arrive in any order:
///
/// - The Cluster's pause can arrive after the deletion of `object` that the pause should stop.
/// - The deletion of a CRD can arrive after the deletion of `object` that it caused.
/// - A new deletion hook on `object` can arrive after the Pod deletion that starts the next step.
pub(crate) async fn confirm<K: KubeObject>(
    context: &Context,
    cache: &Cache<K, Key>,
    object: &K,
    cluster: Option<Name>,
) -> Result<Step> {
    let crd = format!("{}.{}", K::plural(cache.dyntype()), K::group(cache.dyntype()));
    let Reads { crds, clusters, .. } = &context.shared_reads;
    let cluster = async {
        match cluster {
            Some(name) => clusters.get(&name, context.clusters.api.get(&name)).await,
            None => Ok(None),
        }
    };
    let (name, crd_name) = (Name::of(object), Name::new("", &crd));
    let is_crd_deleting = crds.get(&crd_name, context.providers.fetch_is_being_deleted(&crd));
    let (is_crd_deleting, cluster, live) =
        tokio::try_join!(Box::pin(is_crd_deleting), Box::pin(cluster), cache.api.get(&name))?;
    if is_crd_deleting {
        return Ok(blocked_by_crd_deletion(&crd));
    }
    if !live.is_some_and(|live| only_version_differs(object.meta(), live.meta())) {
        return Err(Error::Stale);
    }
    if let Some(cluster) = &cluster {
        proceed!(not_moved(&**cluster));
        if cluster.is_deleting() {
            proceed!(not_protected("Cluster", &**cluster));
        }
    }
    Ok(pause(object, cluster.as_deref()).map_or(Step::Done(()), deletion_withheld))
}

fn blocked_by_crd_deletion(crd: &str) -> Step {
    deletion_withheld(format!(
        "the CRD {crd} is being deleted, which deletes all its objects, so machinist does not delete their \
         instances; to keep the instances, first remove every ownerReference to this object, and then remove \
         its finalizer"
    ))
}

fn deletion_withheld(message: String) -> Step {
    Step::Waiting(Wait::new(reasons::DELETION_WITHHELD, &message).about(message))
}
