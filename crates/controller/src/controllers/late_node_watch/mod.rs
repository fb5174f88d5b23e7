//! The LateNodeWatch reconciler. It deletes a Node that registers after its instance is gone.

mod watches;

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt, runtime::controller::Action};
use machinist_api::{LateNodeWatch, Name};
use machinist_runtime::{
    api::Precondition,
    cache::Outage,
    clock,
    controller::{PerObject, Queue, ReconcileError},
    error::Result,
    meta::is_valid_name,
    text::join_first_few,
};

use crate::{
    context::Context,
    controllers::setup::{Registration, Setup},
    node::{
        NodeDeleter,
        candidates::late_nodes,
        deletion::{DeletionProgress, NodeResult, PendingDeletion, is_cluster_replaced},
        late::WATCH_TIME,
        tombstone,
    },
    permissions::{OWN_GROUP, Permissions},
    reconcile::{batch::first_error, step::Step},
    safeguard,
    settings::{MACHINE_CONTROLLER, Settings},
    workload::ClusterAccessor,
};

pub(super) const REGISTRATION: Registration = Registration { name: MACHINE_CONTROLLER, permissions, start };

struct Reconciler {
    context: Arc<Context>,
    queue: Arc<Queue>,
    states: PerObject<WatchState>,
    node_deleter: Arc<NodeDeleter>,
}

#[derive(Default)]
struct WatchState {
    /// The accessor keeps the connection open, even after the Cluster or its kubeconfig Secret is gone.
    accessor: Option<Arc<ClusterAccessor>>,
    /// The UIDs of the late Nodes that have been deleted, kept, or left to a NodeTombstone.
    handled: HashSet<String>,
}

fn permissions(settings: &Settings, needed: &mut Permissions) {
    needed.add(&settings.config.default_namespace, OWN_GROUP, "latenodewatches", "delete");
}

fn start(setup: &mut Setup) {
    let (context, queue) = (setup.context.clone(), Queue::new());
    let reconciler = Arc::new(Reconciler {
        context,
        states: PerObject::new(&queue),
        queue,
        node_deleter: setup.node_deleter.clone(),
    });
    watches::subscribe(&reconciler);
    let controller = setup
        .controller(&REGISTRATION, &setup.context.late_node_watches, &reconciler.queue)
        .limit_by_cluster(|watch| watch.spec.cluster())
        .run(reconcile, error_policy, reconciler);
    setup.add("the LateNodeWatch controller", controller);
}

async fn reconcile(watch: Arc<LateNodeWatch>, reconciler: Arc<Reconciler>) -> Result<Action, ReconcileError> {
    let (context, cluster) = (&*reconciler.context, watch.spec.cluster());
    // It may belong to a controller that runs in the same namespace, and watches another.
    if !context.settings.watches(&cluster.namespace) || !is_valid_name(&cluster) {
        return Ok(Action::await_change());
    }
    let WatchState { accessor, handled } = &mut *reconciler.states.lock(&*watch).await;
    let accessor = accessor.insert(context.workloads.accessor(&cluster));
    let (now, mut results, mut time_left) = (Timestamp::now(), Vec::new(), None);
    let mut awaited_outage = None;
    for pending in watch.spec.instances.iter().filter(|it| it.cluster() == cluster) {
        // A Node may have registered during an outage, so the watch lasts until the cluster has been seen again.
        let lifetime = match accessor.connection_to(pending.cluster_uid.as_deref()) {
            Ok(connection) => {
                let nodes = late_nodes(&connection, pending).iter().filter_map(|it| it.uid()).collect();
                results.push(reconciler.handle_late_nodes(accessor, pending, nodes, handled).await);
                WATCH_TIME
            }
            Err(outage) if is_cluster_gone(context, &cluster, &outage) => WATCH_TIME,
            Err(_) if is_cluster_replaced(context, accessor, pending) => WATCH_TIME,
            Err(outage) => {
                awaited_outage = Some(outage);
                tombstone::LIFETIME
            }
        };
        time_left = time_left.max(clock::remaining(pending.since.into(), lifetime, now));
    }
    first_error(results)?;
    if let Some(time_left) = time_left {
        return Ok(Action::requeue(time_left));
    }
    // While a new connection is still being made, this fails, and the watch stays.
    let cause = awaited_outage.as_ref().map(Outage::cause_or_stale).transpose()?;
    context.late_node_watches.delete(&watch, Precondition::Uid).await?;
    if let Some(cause) = cause {
        let machines = join_first_few(watch.spec.instances.iter().map(|it| it.machine_name.clone()), ", ");
        let note = format!(
            "Cluster {cluster} cannot be reached: {cause}; if these deleted Machines still have Nodes, delete \
             the Nodes by hand: {machines}"
        );
        context.events.warning(watch.object_ref(&()), "Expired", &note);
    }
    Ok(Action::await_change())
}

fn error_policy(watch: &LateNodeWatch, error: &ReconcileError, reconciler: &Reconciler) -> Action {
    reconciler.queue.retry_with_backoff(watch, error)
}

/// Whether the cluster cannot be reached, and its Cluster or its control plane has been deleted.
fn is_cluster_gone(context: &Context, cluster: &Name, outage: &Outage) -> bool {
    let has_lost_control_plane = |it: &Arc<_>| safeguard::control_plane_is_lost_in(it, outage).is_some();
    outage.cause.is_some()
        && context.clusters.get(cluster).is_none_or(|it| it.valid().is_some_and(has_lost_control_plane))
}

impl Reconciler {
    /// Tries once to delete the Nodes with these UIDs. If that does not work, creates a NodeTombstone, which
    /// waits, retries and reports.
    async fn handle_late_nodes(
        &self,
        accessor: &ClusterAccessor,
        pending: &PendingDeletion,
        nodes: HashSet<String>,
        handled: &mut HashSet<String>,
    ) -> Result<()> {
        if nodes.is_subset(handled) || tombstone::exists(&self.context, pending) {
            return Ok(());
        }
        let (machine, mut progress) =
            (pending.cluster().sibling(&pending.machine_name), DeletionProgress::for_late_node());
        match self.node_deleter.delete_without_machine(accessor, pending, &mut progress).await {
            Ok(Step::Done(NodeResult::Deleted(node))) => {
                tracing::info!(%machine, node, "deleted a Node that registered late");
            }
            Ok(Step::Done(NodeResult::Kept(why))) => {
                tracing::info!(%machine, why, "kept a Node that registered late");
            }
            Ok(Step::Done(_)) => {}
            Ok(Step::Waiting(_)) | Err(_) => drop(tombstone::store(&self.context, pending).await?),
        }
        handled.extend(nodes);
        Ok(())
    }
}
