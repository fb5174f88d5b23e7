//! The fields of a `VolumeAttachment` that a drain uses, and the names under which a volume is attached.

use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1 as storage,
};
use kube::{Resource, api::ObjectMeta};
use machinist_api::Name;
use machinist_runtime::{
    api::ApiClient,
    error::Result,
    meta::{is_valid_name, without_annotations},
};
use serde::{Deserialize, Serialize};

use super::{Connection, watch::Watched};

#[derive(Clone, Debug, Default, Deserialize, Resource, Serialize)]
#[resource(inherit = storage::VolumeAttachment)]
#[serde(default)]
pub(crate) struct VolumeAttachment {
    #[serde(deserialize_with = "without_annotations")]
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: String,
    source: Source,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    persistent_volume_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    attached: bool,
    detach_error: Option<VolumeError>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct VolumeError {
    message: Option<String>,
}

impl Watched for VolumeAttachment {
    fn subscription_key(&self) -> String {
        self.spec.node_name.clone()
    }
}

impl VolumeAttachment {
    pub(crate) fn is_attached(&self) -> bool {
        self.status.attached
    }

    pub(crate) fn volume(&self) -> Option<&str> {
        self.spec.source.persistent_volume_name.as_deref()
    }

    pub(crate) fn detach_error(&self) -> Option<&str> {
        self.status.detach_error.as_ref()?.message.as_deref()
    }
}

impl Connection {
    /// The names of the volume that a claim is bound to: the name of the `PersistentVolume`, and the name
    /// that appears in a Node's `status.volumesAttached`.
    pub(crate) async fn volume_names(&self, claim: &Name) -> Result<Vec<String>> {
        if !is_valid_name(claim) {
            return Ok(Vec::new());
        }
        let claim = ApiClient::<PersistentVolumeClaim>::new(&self.client).get(claim).await?;
        let name = claim.and_then(|claim| claim.spec.as_ref()?.volume_name.clone());
        // Validate the name, because the author of the claim chose it and it becomes part of a URL path.
        let Some(name) = name.filter(|name| is_valid_name(&Name::new("x", name))) else {
            return Ok(Vec::new());
        };
        let volume = ApiClient::<PersistentVolume>::new(&self.client).get(&Name::new("", &name)).await?;
        let csi = volume.as_ref().and_then(|volume| volume.spec.as_ref()?.csi.as_ref());
        let on_node = csi.map(|csi| format!("kubernetes.io/csi/{}^{}", csi.driver, csi.volume_handle));
        Ok(on_node.into_iter().chain([name]).collect())
    }
}
