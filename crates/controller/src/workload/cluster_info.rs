//! The ConfigMap `kube-public/cluster-info`, which tells joining Nodes the API server's address and CA.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, api::ObjectMeta};
use machinist_api::Name;
use serde::{Deserialize, Serialize};

use super::watch::Watched;

#[derive(Clone, Debug, Default, Deserialize, Resource, Serialize)]
#[resource(inherit = ConfigMap)]
#[serde(default)]
pub(crate) struct ClusterInfo {
    metadata: ObjectMeta,
    data: Data,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
struct Data {
    kubeconfig: Option<String>,
}

impl ClusterInfo {
    pub(crate) fn name() -> Name {
        Name::new("kube-public", "cluster-info")
    }

    pub(crate) fn kubeconfig(&self) -> Option<&str> {
        self.data.kubeconfig.as_deref()
    }
}

impl Watched for ClusterInfo {
    fn single_object() -> Option<Name> {
        Some(Self::name())
    }
}
