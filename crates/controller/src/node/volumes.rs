//! Frees the volumes that were still attached when an instance ended.
//!
//! Kubernetes waits six minutes for the dead kubelet to unmount such a volume, and until then no other Node can attach
//! it. Deleting the VolumeAttachment makes the driver detach the volume at once.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, ListParams, Preconditions},
};
use machinist_api::{Machine, Name};
use machinist_runtime::{
    cache::Cache,
    error::{Error, Result, describe, is_not_found},
    meta::MetaExt,
};

use super::{NodeDeleter, decision::is_after_instance_gone, deletion::PendingDeletion};
use crate::workload::{Connection, VolumeAttachment};

impl NodeDeleter {
    /// Deletes the `VolumeAttachment`s that name `node`, if the instance is confirmed gone. `deleted` has the UIDs of
    /// the instance's Nodes that were deleted.
    ///
    /// A request that the cluster forbids is reported with an Event, and is not an error.
    pub(super) async fn free_volumes(
        &self,
        connection: &Connection,
        pending: &PendingDeletion,
        node: &str,
        deleted: &[Option<String>],
    ) -> Result<()> {
        let subscription = connection.attachments.subscribe_to_read();
        let cache = match subscription.synced().await {
            Ok(cache) => cache,
            Err(error) => {
                let listed = connection.attachments.api().current_version("", ListParams::default()).await;
                return listed.map_or_else(|it| self.report_if_forbidden(pending, node, &it), |_| Err(error));
            }
        };
        let mut attachments = cache.find(&node.into());
        attachments.retain(|attachment| !attachment.is_deleting());
        if attachments.is_empty() || is_name_in_use(connection, pending, node, deleted).await? {
            return Ok(());
        }
        delete_all(cache, &attachments).await.or_else(|error| self.report_if_forbidden(pending, node, &error))
    }

    fn report_if_forbidden(&self, pending: &PendingDeletion, node: &str, error: &kube::Error) -> Result<()> {
        if !matches!(error, kube::Error::Api(status) if status.code == 403) {
            return Err(Error::api(format_args!("delete the VolumeAttachments of Node {node}"), error));
        }
        let machine = ObjectReference {
            api_version: Some(Machine::api_version(&()).into()),
            kind: Some(Machine::kind(&()).into()),
            namespace: Some(pending.cluster_namespace.clone()),
            name: Some(pending.machine_name.clone()),
            uid: Some(pending.machine_uid.clone()),
            ..ObjectReference::default()
        };
        let message = format!(
            "the VolumeAttachments of Node {node} were not deleted, so Kubernetes may wait six minutes before another \
             Node can use the volumes: {}",
            describe(error)
        );
        self.context.events.warning(machine, "VolumesNotFreed", &message);
        Ok(())
    }
}

/// A `VolumeAttachment` knows its Node only by name, and another instance may have that name by now.
async fn is_name_in_use(
    connection: &Connection,
    pending: &PendingDeletion,
    node: &str,
    deleted: &[Option<String>],
) -> Result<bool> {
    let name = Name::new("", node);
    let (node, lease) = tokio::try_join!(connection.nodes.api.get(&name), connection.lease(node))?;
    Ok(node.is_some_and(|node| !deleted.contains(&node.metadata.uid))
        || lease.is_some_and(|lease| is_after_instance_gone(pending, lease.written_at())))
}

async fn delete_all(
    cache: &Cache<VolumeAttachment, String>,
    attachments: &[Arc<VolumeAttachment>],
) -> kube::Result<()> {
    for attachment in attachments {
        let params = DeleteParams::default()
            .preconditions(Preconditions { uid: attachment.uid(), resource_version: None });
        match cache.api.kube_api("").delete(&attachment.name_any(), &params).await {
            Err(error) if !is_not_found(&error) => return Err(error),
            _ => tracing::info!(
                attachment = attachment.name_any(),
                "deleted a VolumeAttachment of a Node that is gone"
            ),
        }
    }
    Ok(())
}
