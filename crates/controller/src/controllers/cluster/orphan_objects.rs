//! Cleans up outside providers' objects whose Machine no longer exists, for example because someone removed
//! the Machine's finalizer.
//!
//! The admission policy prevents the garbage collector from deleting these objects. They are deleted here
//! instead, unless a Node may still be running on their instance.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{
    Cluster, Machine, Name,
    condition::{Truth, reasons, types},
    keys,
};
use machinist_runtime::{
    api::Precondition, controller::Queue, error::Result, meta::MetaExt, text::join_first_few,
};

use super::Scope;
use crate::{
    context::Context,
    index::Key,
    infrastructure::provider::{ProviderKind, ProviderObject},
    reconcile::{
        result::ConditionValue,
        step::{Step, proceed},
    },
    safeguard,
    workload::{ClusterAccessor, Node},
};

pub(super) async fn report(scope: &mut Scope<'_>, accessor: &ClusterAccessor) -> Result<()> {
    match remove(scope.context, &scope.cluster, accessor).await? {
        Step::Waiting(wait) => {
            scope.result.set_condition(
                types::ORPHAN_OBJECTS,
                ConditionValue::new(Truth::True, wait.reason, wait.message),
            );
        }
        Step::Done(()) if scope.status.conditions.get(types::ORPHAN_OBJECTS).is_some() => {
            scope.result.set_condition(types::ORPHAN_OBJECTS, ConditionValue::no(reasons::NONE_FOUND, ""));
        }
        Step::Done(()) => {}
    }
    Ok(())
}

/// Deletes the orphan objects that are safe to delete, and waits for a person to delete the others.
pub(super) async fn remove(context: &Context, cluster: &Cluster, accessor: &ClusterAccessor) -> Result<Step> {
    let (name, mut kept) = (Name::of(cluster), Vec::new());
    for (kind, object) in context.providers.adopted_in(&name) {
        if !is_orphan(context, &kind, &object).await? {
            continue;
        }
        if let Some(why) = reason_to_keep(accessor, &kind, &object).await? {
            kept.push(format!("{} ({why})", kind.reference(&object.name_any())));
            continue;
        }
        proceed!(safeguard::check(context, cluster));
        proceed!(safeguard::confirm(context, &context.clusters, cluster, Some(name.clone())).await?);
        kind.objects.delete(&object, Precondition::ResourceVersion).await?;
    }
    if kept.is_empty() {
        return Ok(Step::Done(()));
    }
    kept.sort();
    let message = format!(
        "the Machines of these objects no longer exist; drain each object's Node, and then delete the \
         object: {}",
        join_first_few(kept, ", ")
    );
    Ok(Step::wait(reasons::OWNER_VANISHED, message))
}

async fn is_orphan(context: &Context, kind: &ProviderKind, object: &Arc<ProviderObject>) -> Result<bool> {
    let Some(machine) = object.controller_name::<Machine>() else { return Ok(false) };
    let key = Key::Object(machine.namespace.clone(), kind.reference(&object.name_any()));
    let is_in_use = context.machines.get(&machine).is_some() || !context.machines.names(&key).is_empty();
    if is_in_use || object.is_deleting() || object.is_annotated(keys::DELETE_FOR_MOVE) {
        return Ok(false);
    }
    // The two caches are updated independently, so a new Machine or an ordinary deletion can briefly look
    // like an orphan. Confirm with the API server.
    Ok(context.machines.api.get(&machine).await?.is_none()
        && kind.objects.api.get(&Name::of(&**object)).await?.is_some())
}

async fn reason_to_keep(
    accessor: &ClusterAccessor,
    kind: &ProviderKind,
    object: &ProviderObject,
) -> Result<Option<String>> {
    let id = object.provider_id();
    // A bootstrap object has no instance. Neither does an object that has no provider ID and no finalizer.
    if id.is_none()
        && (object.finalizers().is_empty() || object.status.to_value().get("dataSecretName").is_some())
    {
        return Ok(None);
    }
    let connection = match accessor.connection_to(object.cluster_uid()) {
        Ok(connection) => connection,
        Err(outage) => {
            return Ok(Some(format!("its cluster cannot be reached: {}", outage.cause_or_stale()?)));
        }
    };
    let addresses = object.addresses();
    let mut node = connection.find_node(id.as_ref(), addresses.iter().map(|it| &*it.address)).await?;
    if id.is_none() && node.is_none() {
        // The instance may have joined the cluster before its provider reported a provider ID.
        let is_unclaimed = |node: &Arc<Node>| {
            node.created() >= object.created()
                && node.annotated_machine().is_none()
                && !node.is_annotated_for_other_namespace(object)
        };
        node = connection.nodes.all().filter_map(|node| node.valid().cloned()).find(is_unclaimed);
    }
    let Some(node) = node else {
        return Ok(object.cluster_uid().is_none().then(|| ProviderObject::UNKNOWN_CLUSTER.into()));
    };
    kind.remember_cluster(object, &connection.cluster_uid()).await?;
    Ok(Some(format!("Node {}", node.name_any())))
}

/// Starts to watch the kinds that may have orphan objects. A kind is normally watched from its first use, but
/// the last Machine that used it may have been removed before this process started.
pub(super) async fn watch_kinds_in_use(context: Arc<Context>, queue: Arc<Queue>) {
    for kind in context.providers.watch_kinds_with_adopted_objects().await {
        kind.objects.wait_for_sync().await;
    }
    queue.enqueue_all(context.clusters.all_names());
    std::future::pending::<()>().await;
}
