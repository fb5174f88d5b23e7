//! Outside providers' objects whose Machine has vanished, as when someone strips its finalizer.
//!
//! The admission policy keeps the garbage collector from them. They are deleted here, unless a Node may still work on
//! their instance.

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

/// Deletes those that it can, and waits for a person to deal with the others.
pub(super) async fn remove(context: &Context, cluster: &Cluster, accessor: &ClusterAccessor) -> Result<Step> {
    let (name, mut kept) = (Name::of(cluster), Vec::new());
    for (kind, object) in context.providers.adopted_in(&name) {
        if !has_lost_its_machine(context, &kind, &object).await? {
            continue;
        }
        if let Some(why) = reason_to_keep(accessor, &object).await? {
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
        "these objects have outlived their Machines; delete each once its Node has been drained: {}",
        join_first_few(kept, ", ")
    );
    Ok(Step::wait(reasons::OWNER_VANISHED, message))
}

async fn has_lost_its_machine(
    context: &Context,
    kind: &ProviderKind,
    object: &Arc<ProviderObject>,
) -> Result<bool> {
    let Some(machine) = object.controller_name::<Machine>() else { return Ok(false) };
    let users = Key::Object(machine.namespace.clone(), kind.reference(&object.name_any()));
    let is_in_use = context.machines.get(&machine).is_some() || !context.machines.names(&users).is_empty();
    if is_in_use || object.is_deleting() || object.is_annotated(keys::DELETE_FOR_MOVE) {
        return Ok(false);
    }
    // The caches run apart, so a new Machine and an ordinary deletion can both look like this for a moment.
    Ok(context.machines.api.get(&machine).await?.is_none()
        && kind.objects.api.get(&Name::of(&**object)).await?.is_some())
}

async fn reason_to_keep(accessor: &ClusterAccessor, object: &ProviderObject) -> Result<Option<String>> {
    let id = object.provider_id();
    // Neither a bootstrap object nor one that no provider holds stands for an instance.
    if id.is_none()
        && (object.finalizers().is_empty() || object.status.to_value().get("dataSecretName").is_some())
    {
        return Ok(None);
    }
    let connection = match accessor.connection() {
        Ok(connection) => connection,
        Err(outage) => return outage.cause_or_stale().map(|_| Some("its cluster cannot be reached".into())),
    };
    let addresses = object.addresses();
    let mut node = connection.node_of(id.as_ref(), addresses.iter().map(|it| &*it.address)).await?;
    if id.is_none() && node.is_none() {
        // Its instance may have joined before its provider has reported an ID.
        let is_unclaimed = |node: &Arc<Node>| {
            node.created() >= object.created()
                && node.annotated_machine().is_none()
                && !node.is_annotated_for_other_namespace(object)
        };
        node = connection.nodes.all().filter_map(|node| node.valid().cloned()).find(is_unclaimed);
    }
    Ok(node.map(|node| format!("Node {}", node.name_any())))
}

/// A kind is watched from its first use, but its last Machine may have vanished before this process started.
pub(super) async fn watch_kinds_in_use(context: Arc<Context>, queue: Arc<Queue>) {
    for kind in context.providers.watch_kinds_with_adopted_objects().await {
        kind.objects.wait_for_sync().await;
    }
    queue.enqueue_all(context.clusters.all_names());
    std::future::pending().await
}
