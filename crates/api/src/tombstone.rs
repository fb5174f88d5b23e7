//! The NodeTombstone: a Node's deletion that is still owed after its Machine has gone.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, ProviderId, Time, condition::Conditions, schema::is_default};

/// Which Node is owed a deletion, in which cluster, and since when.
#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "machinist.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "NodeTombstone",
    doc = "A Node that could not be deleted before its Machine went. Only the controller writes these. Deleting one leaves the Node.",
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
    /// The Cluster, whose kubeconfig leads to the Node.
    pub cluster_name: String,
    /// The UID of the cluster's `kube-system` namespace, if it was ever seen. No other cluster is touched.
    #[serde(rename = "clusterUID", skip_serializing_if = "Option::is_none")]
    pub cluster_uid: Option<String>,
    /// The Machine that the Node belonged to.
    pub machine_name: String,
    /// That Machine's UID.
    #[serde(rename = "machineUID")]
    pub machine_uid: String,
    /// When that Machine was created.
    pub machine_created: Time,
    /// Whether that Machine was part of the control plane.
    #[serde(default, skip_serializing_if = "is_default")]
    pub control_plane: bool,
    /// The instance's ID, as its actuator reported it.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<ProviderId>,
    /// The name under which the instance registers, if its actuator knows. It finds a Node that has no ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registers_as: Option<String>,
    /// The name that the Node last had. Alone, it proves nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// The UID of the Node that was seen while the instance still ran.
    #[serde(rename = "nodeUID", skip_serializing_if = "Option::is_none")]
    pub node_uid: Option<String>,
    /// When the instance was seen gone, or found missing.
    pub since: Time,
    /// Whether an actuator confirmed the instance gone. If not, the Node's heartbeat must lapse first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub confirmed: bool,
    /// When to give up and report the Node. Never, if unset.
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
    /// `Deleting` names what holds it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Conditions,
}
