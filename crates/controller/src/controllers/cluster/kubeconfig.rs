//! Protects the kubeconfig Secret of a workload cluster that keeps running after its Cluster object is
//! deleted. An admission policy enforces the label that is set here.
//!
//! Deleting the namespace would otherwise delete the Secret first, and no Secret can be created in a
//! terminating namespace. A controller that started after that could never drain the Nodes.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use machinist_api::{Cluster, Name, keys};
use machinist_runtime::error::Result;

use crate::{
    context::Context,
    workload::{ClusterAccessor, secret_name},
};

/// Labels the Secret, unless the Cluster has a control plane provider. Such a provider creates its own
/// Secret, and its workload cluster is deleted together with the Cluster.
pub(super) async fn protect(context: &Context, cluster: &Cluster, accessor: &ClusterAccessor) -> Result<()> {
    let Some(secret) = accessor.accepted_secret() else { return Ok(()) };
    let is_protected = cluster.spec.control_plane_ref.is_none();
    context.secrets.update(&secret, |secret| set_protected(secret, is_protected)).await
}

/// Removes the label. The Secret is read from the API server, because its watch may not have started yet.
pub(super) async fn release(context: &Context, cluster: &Cluster) -> Result<()> {
    let name = secret_name(&Name::of(cluster));
    if let Some(secret) = context.secrets.get_by_list(&name).await? {
        context.secrets.update(&secret, |secret| set_protected(secret, false)).await?;
    }
    Ok(())
}

fn set_protected(secret: &mut Secret, is_protected: bool) {
    if is_protected {
        secret.labels_mut().insert(keys::KEPT_FOR.into(), keys::KEPT_FOR_DRAIN.into());
    } else if secret.labels().get(keys::KEPT_FOR).is_some_and(|it| it == keys::KEPT_FOR_DRAIN) {
        secret.labels_mut().remove(keys::KEPT_FOR);
    }
}
