//! When not to destroy.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use kube::{Resource, ResourceExt};
use machinist_api::{
    Cluster, Name,
    condition::{Truth, reasons},
    keys,
};
use machinist_runtime::{
    api::{ApiClient, KubeObject},
    cache::Cache,
    error::{Error, Result},
    meta::{MetaExt, only_version_differs},
};

use crate::{
    context::{Context, Reads},
    index::Key,
    reconcile::{
        result::ConditionValue,
        step::{Step, proceed},
    },
};

/// Why `object`, which belongs to `cluster`, is paused, if it is.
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
        Some(why) => ConditionValue::new(Truth::True, reasons::PAUSED, why),
        None => ConditionValue::no(reasons::NOT_PAUSED, ""),
    }
}

/// The Cluster that `object` belongs to, from the cache, and whether either is paused.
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

/// Holds if `object` is being deleted only because it now lives in another management cluster.
pub(crate) fn not_moved(object: &impl Resource) -> Step {
    if object.is_annotated(keys::DELETE_FOR_MOVE) {
        let (name, annotation) = (object.name_any(), keys::DELETE_FOR_MOVE);
        return withheld(format!("{name} has the annotation {annotation}, so its servers live on elsewhere"));
    }
    Step::Done(())
}

/// Holds if `object` is protected. It is for whatever would be destroyed as a part of deleting `object`.
pub(crate) fn not_protected(kind: &str, object: &impl Resource) -> Step {
    if object.is_annotation_enabled(keys::PROTECT) {
        let (name, annotation) = (object.name_any(), keys::PROTECT);
        return withheld(format!(
            "{kind} {name} is protected; to let this go on, remove its annotation {annotation}"
        ));
    }
    Step::Done(())
}

/// Whether the Cluster is being deleted, and that is known to cascade.
pub(crate) fn is_cascading(cluster: &Cluster) -> bool {
    cluster.is_deleting() && cluster.annotations().get(keys::CASCADE) == cluster.metadata.uid.as_ref()
}

/// Holds until the garbage collector has finished with `--cascade=orphan`.
pub(crate) fn not_orphaning(object: &impl Resource) -> Step {
    if object.is_orphaning() {
        return Step::wait(
            reasons::DELETING,
            "waiting for the garbage collector to disown what it leaves behind",
        );
    }
    Step::Done(())
}

/// Fails unless the API server has the Cluster, and it is not being deleted. It comes before making the Cluster an
/// owner: a dependent that `--cascade=orphan` has disowned may reach us before the Cluster's deletion does.
pub(crate) async fn require_not_deleting(context: &Context, cluster: &Cluster) -> Result<()> {
    let name = Name::of(cluster);
    let live = context.shared_reads.clusters.get(&name, context.clusters.api.get(&name)).await?;
    live.filter(|live| live.uid() == cluster.uid() && !live.is_deleting()).map(drop).ok_or(Error::Stale)
}

/// Asks the API server.
pub(crate) async fn is_namespace_deleting(context: &Context, namespace: &str) -> Result<bool> {
    let name = Name::new("", namespace);
    let read = async {
        let namespace = ApiClient::<Namespace>::new(&context.client).get(&name).await?;
        Ok(namespace.is_none_or(|it| it.is_deleting()))
    };
    context.shared_reads.namespaces.get(&name, read).await
}

/// Holds while the cached view gives a reason not to destroy anything for `object`.
pub(crate) fn check(context: &Context, object: &impl Resource) -> Step {
    match context.providers.own_crd_being_deleted() {
        Some(crd) => crd_is_going(&crd),
        None => not_moved(object),
    }
}

/// The same for a Node of `cluster` whose Machine has gone, and with it the check for a pause.
pub(crate) fn check_cluster(context: &Context, cluster: &Name) -> Result<Step> {
    let Some(cluster) = context.clusters.get(cluster) else {
        return Ok(context
            .providers
            .own_crd_being_deleted()
            .map_or(Step::Done(()), |crd| crd_is_going(&crd)));
    };
    let cluster = context.clusters.api.require_valid(cluster)?;
    proceed!(check(context, &*cluster));
    Ok(pause(&*cluster, Some(&cluster)).map_or(Step::Done(()), withheld))
}

/// Asks the API server, before the first act that cannot be undone. A pause, or the deletion of the CRD that
/// took `object` with it, comes on another watch and may reach us after the deletion that it should stop.
/// So may a new hook on `object` itself, after the end of the Pod that sets the next step off.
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
    let is_going = crds.get(&crd_name, context.providers.fetch_is_being_deleted(&crd));
    let (is_going, cluster, live) =
        tokio::try_join!(Box::pin(is_going), Box::pin(cluster), cache.api.get(&name))?;
    if is_going {
        return Ok(crd_is_going(&crd));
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
    Ok(pause(object, cluster.as_deref()).map_or(Step::Done(()), withheld))
}

fn crd_is_going(crd: &str) -> Step {
    withheld(format!(
        "the CRD {crd} is being deleted, which deletes its objects whether or not their servers should go; \
         to keep them, remove every ownerReference to this object, and only then its finalizer"
    ))
}

fn withheld(why: String) -> Step {
    Step::wait(reasons::DELETION_WITHHELD, why)
}
