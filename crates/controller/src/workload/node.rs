use std::collections::HashSet;

use k8s_openapi::api::core::v1::{self as core, AttachedVolume, NodeAddress};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use machinist_api::{Machine, Name, ProviderId, keys, machine::NodeInfo};
use machinist_runtime::{
    meta::{is_valid_name, only_version_differs},
    text::sanitize,
};
use serde::{Deserialize, Deserializer, Serialize};

use crate::index::{Key, identifying_addresses};

/// The fields of a Node that machinist uses. Images and heartbeat times, which are most of a real Node, are
/// never decoded.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Resource, Serialize)]
#[resource(inherit = core::Node)]
#[serde(default)]
pub(crate) struct Node {
    #[serde(deserialize_with = "without_unmanaged_keys")]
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
    pub unschedulable: bool,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    pub effect: String,
    /// This is a string, because the API server accepts times that `k8s_openapi` cannot parse.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeStatus {
    pub conditions: Vec<Condition>,
    #[serde(deserialize_with = "with_short_fields")]
    pub node_info: Option<NodeInfo>,
    pub addresses: Vec<NodeAddress>,
    pub volumes_attached: Vec<AttachedVolume>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    pub type_: String,
    pub status: String,
    pub message: String,
    /// A string for the same reason as [`Taint::time_added`].
    pub last_transition_time: Option<Box<str>>,
}

/// Drops the labels and annotations that others have set. A merge patch does not change keys that it omits,
/// so they need not be cached.
fn without_unmanaged_keys<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    let mut node = Node { metadata: ObjectMeta::deserialize(deserializer)?, ..Node::default() };
    let [labels, annotations] = [keys::node::LABELS_FROM_MACHINE, keys::node::ANNOTATIONS_FROM_MACHINE]
        .map(|list| node.listed(list).map(String::from).collect::<HashSet<_>>());
    for (map, copied) in [(&mut node.metadata.labels, labels), (&mut node.metadata.annotations, annotations)]
    {
        if let Some(map) = map {
            map.retain(|key, _| may_be_managed(key) || copied.contains(key));
        }
    }
    Ok(node.metadata)
}

/// The Machine's status has a copy of `nodeInfo`, which must not make the Machine too large to be stored.
fn with_short_fields<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<NodeInfo>, D::Error> {
    const MAX_BYTES: usize = 1024;
    let mut info = Option::<NodeInfo>::deserialize(deserializer)?;
    for text in info.iter_mut().flat_map(NodeInfo::texts_mut).filter(|text| text.len() > MAX_BYTES) {
        *text = sanitize(text, MAX_BYTES);
    }
    Ok(info)
}

fn may_be_managed(key: &str) -> bool {
    let domain = key.split('/').next().unwrap_or_default();
    [keys::node::ROLE_PREFIX, keys::node::RESTRICTION_DOMAIN, &Machine::group(&())]
        .into_iter()
        .any(|it| domain.ends_with(it))
        || key == keys::node::EXCLUDE_FROM_LOAD_BALANCERS
}

impl Node {
    /// The Node's index keys in the cache.
    pub(crate) fn keys(&self) -> Vec<Key> {
        let addresses =
            self.status.addresses.iter().filter(|it| it.type_ != "ExternalIP").map(|it| &*it.address);
        identifying_addresses(addresses.chain(self.metadata.name.as_deref()))
            .chain(self.spec.provider_id.clone().map(Key::ProviderId))
            .chain(self.annotated_machine().map(Key::Machine))
            .chain(self.is_control_plane().then_some(Key::ControlPlane))
            .collect()
    }

    pub(crate) fn differs_only_in_heartbeat(&self, other: &Self) -> bool {
        self.spec == other.spec
            && self.status == other.status
            && only_version_differs(&self.metadata, &other.metadata)
    }

    /// The status of the Node's `Ready` condition. `Unknown` means that the kubelet has stopped reporting.
    pub(crate) fn readiness(&self) -> Option<&str> {
        self.condition_status("Ready")
    }

    pub(crate) fn condition_status(&self, type_: &str) -> Option<&str> {
        self.status.conditions.iter().find(|it| it.type_ == type_).map(|it| &*it.status)
    }

    /// The Machine that the Node's annotations name.
    pub(crate) fn annotated_machine(&self) -> Option<Name> {
        let annotation = |key| self.annotations().get(key);
        Some(Name::new(annotation(keys::node::CLUSTER_NAMESPACE)?, annotation(keys::node::MACHINE)?))
    }

    pub(crate) fn is_annotated_for(&self, machine: &Machine) -> bool {
        self.annotated_machine() == Some(Name::of(machine))
    }

    /// Whether the Node's annotations name this Machine and its UID. An earlier Machine with the same name
    /// does not match.
    pub(crate) fn was_bound_to(&self, machine: &Machine) -> bool {
        self.is_annotated_for(machine) && self.bound_machine_uid() == machine.metadata.uid.as_ref()
    }

    /// The UID of the Machine that the Node's annotations name.
    pub(crate) fn bound_machine_uid(&self) -> Option<&String> {
        self.annotations().get(keys::node::MACHINE_UID)
    }

    /// Whether the Node's annotations say that it belongs to a Cluster in a different namespace from
    /// `object`.
    pub(crate) fn is_annotated_for_other_namespace(&self, object: &impl Resource) -> bool {
        let namespace = self.annotations().get(keys::node::CLUSTER_NAMESPACE);
        namespace.is_some() && namespace != object.meta().namespace.as_ref()
    }

    /// The Machine that the Node's annotations name, if that Machine is in `cluster`. A kubelet can write the
    /// annotations, so the name is validated.
    pub(crate) fn annotated_machine_in(&self, cluster: &Name) -> Option<Name> {
        let machine = self.annotated_machine().filter(is_valid_name)?;
        (machine.sibling(self.annotations().get(keys::CLUSTER_NAME)?) == *cluster).then_some(machine)
    }

    /// The entries of a comma-separated annotation, such as the list of the labels that were copied from the
    /// Machine.
    pub(crate) fn listed(&self, annotation: &str) -> impl Iterator<Item = &str> {
        self.annotations()
            .get(annotation)
            .into_iter()
            .flat_map(|list| list.split(','))
            .filter(|entry| !entry.is_empty())
    }

    /// Whether the Node has a control plane role label. A label that was copied from the Machine does not
    /// count. Otherwise, a worker Machine with such a label would lose the right to manage its own Node.
    pub(crate) fn is_control_plane(&self) -> bool {
        keys::node::CONTROL_PLANE_ROLES.into_iter().any(|role| {
            self.labels().contains_key(role)
                && self.listed(keys::node::LABELS_FROM_MACHINE).all(|copied| copied != role)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;

    #[test]
    fn decoding_a_node_keeps_only_the_labels_that_machinist_may_manage() {
        let kept = ["by.flag/copied", "node-role.kubernetes.io/a", "x.node.cluster.x-k8s.io/b"];
        let labels: BTreeMap<_, _> = kept.iter().chain(&["kubernetes.io/os"]).map(|key| (key, "")).collect();
        let annotations = json!({"cluster.x-k8s.io/labels-from-machine": "by.flag/copied"});
        let node =
            Node::deserialize(json!({"metadata": {"labels": labels, "annotations": annotations}})).unwrap();
        assert_eq!(node.labels().keys().collect::<Vec<_>>(), kept);
    }
}
