//! Keeping the kubeconfig of a cluster that outlives its Cluster.
//!
//! Deleting the namespace would take the Secret first, and it cannot be made again there. A controller that started
//! after that could never drain the Nodes.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use machinist_api::{Cluster, Name, keys};
use machinist_runtime::error::Result;

use crate::{
    context::Context,
    workload::{ClusterAccessor, secret_name},
};

/// A control-plane provider makes its own Secret, and its cluster ends with the Cluster.
pub(super) async fn keep(context: &Context, cluster: &Cluster, accessor: &ClusterAccessor) -> Result<()> {
    let Some(secret) = accessor.accepted_secret() else { return Ok(()) };
    let is_kept = cluster.spec.control_plane_ref.is_none();
    context.secrets.update(&secret, |secret| set_kept(secret, is_kept)).await
}

/// The API server is asked, because the watch may not have begun.
pub(super) async fn release(context: &Context, cluster: &Cluster) -> Result<()> {
    let name = secret_name(&Name::of(cluster));
    if let Some(secret) = context.secrets.get_by_list(&name).await? {
        context.secrets.update(&secret, |secret| set_kept(secret, false)).await?;
    }
    Ok(())
}

fn set_kept(secret: &mut Secret, is_kept: bool) {
    if is_kept {
        secret.labels_mut().insert(keys::KEPT_FOR.into(), keys::KEPT_FOR_DRAIN.into());
    } else if secret.labels().get(keys::KEPT_FOR).is_some_and(|it| it == keys::KEPT_FOR_DRAIN) {
        secret.labels_mut().remove(keys::KEPT_FOR);
    }
}
