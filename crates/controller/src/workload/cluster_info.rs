//! The ConfigMap in which a cluster tells those who would join where it is.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, api::ObjectMeta};
use machinist_api::Name;
use serde::Deserialize;

use super::watch::Topical;

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = ConfigMap)]
#[serde(default)]
pub(crate) struct ClusterInfo {
    metadata: ObjectMeta,
    data: Data,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Data {
    kubeconfig: Option<String>,
}

impl ClusterInfo {
    pub(crate) const TOPIC: &str = "cluster-info";

    pub(crate) fn name() -> Name {
        Name::new("kube-public", Self::TOPIC)
    }

    pub(crate) fn kubeconfig(&self) -> Option<&str> {
        self.data.kubeconfig.as_deref()
    }
}

impl Topical for ClusterInfo {
    fn topic(&self) -> Option<&str> {
        Some(Self::TOPIC)
    }

    fn only() -> Option<Name> {
        Some(Self::name())
    }
}
