//! Recognizes a cluster that will never be reached again, so that its NodeTombstones do not wait until they expire.

use std::time::Duration;

use machinist_api::NodeTombstone;
use machinist_runtime::error::Result;

use crate::{
    context::Context, node::deletion::is_cluster_replaced, reconcile::result::ReconcileResult, safeguard,
    workload::ClusterAccessor,
};

/// How long to keep trying the last kubeconfig of a Cluster that is gone.
const LAST_KUBECONFIG_TIME: Duration = Duration::from_mins(2);

/// Returns why there is no way to the cluster any more, or `None` if there may still be one.
pub(super) async fn why_lost(
    context: &Context,
    tombstone: &NodeTombstone,
    accessor: &ClusterAccessor,
    result: &mut ReconcileResult,
) -> Result<Option<&'static str>> {
    let (pending, cluster) = (&tombstone.spec, &tombstone.spec.cluster());
    let Some(outage) =
        accessor.connection_to(pending.cluster_uid.as_deref()).err().filter(|it| it.cause.is_some())
    else {
        return Ok(None);
    };
    if is_cluster_replaced(context, accessor, pending) {
        return Ok(Some("a new Cluster with the same name leads to another cluster"));
    }
    if let Some(object) = context.clusters.get(cluster) {
        let is_gone = object.valid().is_some_and(|it| safeguard::has_lost_control_plane(it, &outage, result));
        return Ok(is_gone.then_some("its control plane has been deleted"));
    }
    let why = if accessor.lacks_kubeconfig() {
        "the Cluster has been deleted, and there is no usable kubeconfig"
    } else if pending.node_name.is_none() {
        "the Cluster has been deleted, and the instance was never seen with a Node"
    } else {
        return Ok(None);
    };
    if let Some(left) =
        LAST_KUBECONFIG_TIME.checked_sub(outage.since.elapsed()).filter(|_| accessor.has_had_kubeconfig())
    {
        result.requeue_after(left);
        return Ok(None);
    }
    let is_gone = context.clusters.api.get(cluster).await?.is_none();
    Ok(is_gone.then_some(why))
}
