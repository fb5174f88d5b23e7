//! The NodeTombstone: a record of a Node that must still be deleted after its Machine is gone.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, ProviderId, Time, condition::Conditions, schema::is_default};

/// Identifies the Node to delete and its cluster.
#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "machinist.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "NodeTombstone",
    doc = "Records a Node that must still be deleted after its Machine is gone. Only the controller \
           creates NodeTombstones. If you delete a NodeTombstone, the Node is not deleted.",
    namespaced,
    status = "NodeTombstoneStatus",
    derive = "PartialEq",
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterName"),
    printcolumn(name = "Machine", type_ = "string", json_path = ".spec.machineName"),
    printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName"),
    printcolumn(name = "Since", type_ = "date", json_path = ".spec.since"),
    printcolumn(
        name = "Waiting for",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Deleting\")].message"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct NodeTombstoneSpec {
    /// The namespace of the Cluster and the Machine.
    pub cluster_namespace: String,
    /// The name of the Cluster whose kubeconfig is used to delete the Node.
    pub cluster_name: String,
    /// The UID of the cluster's `kube-system` namespace, if the controller ever saw it. The controller does
    /// not delete Nodes in a cluster with a different UID.
    #[serde(rename = "clusterUID", skip_serializing_if = "Option::is_none")]
    pub cluster_uid: Option<String>,
    /// The name of the Machine that the Node belonged to.
    pub machine_name: String,
    /// The Machine's UID.
    #[serde(rename = "machineUID")]
    pub machine_uid: String,
    /// When the Machine was created.
    pub machine_created: Time,
    /// Whether the Machine was part of the control plane.
    #[serde(default, skip_serializing_if = "is_default")]
    pub control_plane: bool,
    /// The instance's provider ID, as its actuator reported it.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<ProviderId>,
    /// The name under which the instance registers its Node, if the actuator knows the name. The controller
    /// uses this name to find a Node that has no provider ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registers_as: Option<String>,
    /// The Node's last known name. The controller never deletes a Node only because this name matches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// The UID of the Node that was seen while the instance still ran.
    #[serde(rename = "nodeUID", skip_serializing_if = "Option::is_none")]
    pub node_uid: Option<String>,
    /// When the instance was observed to be gone or missing.
    pub since: Time,
    /// Whether an actuator confirmed that the instance is gone. If not, the Node is deleted only after its
    /// heartbeats stop.
    #[serde(default, skip_serializing_if = "is_default")]
    pub confirmed: bool,
    /// When the controller stops trying to delete the Node, and reports the Node instead. If unset, the
    /// controller never stops.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Time>,
}

impl NodeTombstoneSpec {
    /// The Cluster that the Node is in.
    pub fn cluster(&self) -> Name {
        Name::new(&self.cluster_namespace, &self.cluster_name)
    }
}

/// Why the Node has not been deleted yet.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct NodeTombstoneStatus {
    /// The `Deleting` condition says what blocks the Node's deletion.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Conditions,
}
