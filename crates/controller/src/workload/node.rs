use k8s_openapi::api::core::v1::{self as core, Taint};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use machinist_api::{Machine, ProviderId, keys, machine::NodeInfo};
use serde::{Deserialize, Serialize};

use crate::{
    cache::{Cached, Key},
    meta::same_but_for_version,
};

/// The part of a Node that we use. Images and heartbeat times, most of a real one, are never decoded.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Resource, Serialize)]
#[resource(inherit = core::Node)]
#[serde(default)]
pub(crate) struct Node {
    pub metadata: ObjectMeta,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub(crate) struct NodeSpec {
    #[serde(rename = "providerID")]
    pub provider_id: Option<ProviderId>,
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeStatus {
    pub conditions: Vec<NodeCondition>,
    pub node_info: Option<NodeInfo>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub(crate) struct NodeCondition {
    #[serde(rename = "type")]
    pub type_: String,
    pub status: String,
    pub message: String,
}

impl Cached for Node {
    fn keys(&self) -> Vec<Key> {
        self.spec.provider_id.iter().cloned().map(Key::ProviderId).collect()
    }
}

impl Node {
    pub(crate) fn differs_only_in_heartbeat(&self, other: &Self) -> bool {
        self.spec == other.spec
            && self.status == other.status
            && same_but_for_version(&self.metadata, &other.metadata)
    }

    /// Whether its annotations name this Machine.
    pub(crate) fn is_marked_for(&self, machine: &Machine) -> bool {
        let annotation = |key| self.annotations().get(key);
        annotation(keys::node::MACHINE) == machine.metadata.name.as_ref()
            && annotation(keys::node::CLUSTER_NAMESPACE) == machine.metadata.namespace.as_ref()
    }

    /// The entries of an annotation that lists what came from the Machine.
    pub(crate) fn listed(&self, annotation: &str) -> impl Iterator<Item = &str> {
        self.annotations()
            .get(annotation)
            .into_iter()
            .flat_map(|list| list.split(','))
            .filter(|entry| !entry.is_empty())
    }

    /// A role that we copied from a Machine does not count, or a worker could lock itself out of its own Node.
    pub(crate) fn is_control_plane(&self) -> bool {
        keys::node::CONTROL_PLANE_ROLES.into_iter().any(|role| {
            self.labels().contains_key(role)
                && self.listed(keys::node::LABELS_FROM_MACHINE).all(|copied| copied != role)
        })
    }
}
