//! The Machine: one server, from before it exists until after it is gone.

mod status;

use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use status::{
    Address, AddressType, DeletionClocks, Initialization, MachineStatus, NodeInfo, NodeRef, Phase, Swap,
};

use crate::{
    Name, ProviderId, ProviderRef,
    condition::{Condition, Gate},
    keys,
    schema::{LABEL_VALUE, QUALIFIED_NAME, is_default},
};

/// Stays on a Machine until its instance and its Node are gone.
pub const FINALIZER: &str = "machine.cluster.x-k8s.io";
/// An annotation with this prefix holds a deletion before its first step.
pub const PRE_DRAIN_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io";
/// An annotation with this prefix holds a deletion just before the instance is removed.
pub const PRE_TERMINATE_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io";

/// Annotation, any value: do not cordon or drain.
pub const SKIP_DRAIN: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
/// Annotation, any value: do not wait for volumes to detach.
pub const SKIP_VOLUME_WAIT: &str = "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach";
/// Annotation, any value: be the first to go when the group scales down.
pub const DELETE_FIRST: &str = "cluster.x-k8s.io/delete-machine";
/// Annotation, any value: do not replace the Machine when it fails.
pub const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";
/// Annotation on a control-plane Machine or its bootstrap object: when its certificates expire, in RFC 3339.
pub const CERTIFICATES_EXPIRY: &str = "machine.cluster.x-k8s.io/certificates-expiry";
/// Annotation, any value but `false`: skip the drain and the volumes, and ask for forced removal.
pub const FORCE_DELETE: &str = "machinist.cluster.x-k8s.io/force-delete";
/// Annotation whose value repeats the provider ID, or else the name: let the Machine go, and leave the rest.
pub const ABANDON: &str = "machinist.cluster.x-k8s.io/abandon";
/// Annotation that the controller sets: the Machine's UID, a space, and the ID that its actuator reported.
pub const REPORTED_ID: &str = "machinist.cluster.x-k8s.io/reported-provider-id";
/// Annotation that the controller sets: the UID of `kube-system` in the cluster where the Node is.
pub const CLUSTER_UID: &str = "machinist.cluster.x-k8s.io/cluster-uid";
/// Annotation that the controller sets: the public half of a bootstrap token that has yet to be revoked.
pub const JOIN_TOKEN_ID: &str = "machinist.cluster.x-k8s.io/join-token-id";

const SEMANTIC_VERSION: &str = concat!(
    r"self.matches(r'^v?(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)",
    r"(-[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?$')",
);

const UNRESERVED_TAINT: &str = "self == 'node.kubernetes.io/out-of-service' || !(\
    self.startsWith('node.kubernetes.io/') || self.startsWith('node.cloudprovider.kubernetes.io/') || \
    self in ['node.cluster.x-k8s.io/uninitialized', 'node.cluster.x-k8s.io/outdated-revision', \
    'node-role.kubernetes.io/master'])";

/// The server that is wanted.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "Machine",
    doc = "A server that joins a Cluster as a Node. Deleting it drains the Node, removes the instance, then deletes the Node.",
    namespaced,
    status = "MachineStatus",
    derive = "PartialEq",
    shortname = "ma",
    category = "cluster-api",
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterName"),
    printcolumn(name = "Node Name", type_ = "string", json_path = ".status.nodeRef.name"),
    printcolumn(name = "Provider ID", type_ = "string", json_path = ".spec.providerID", priority = 10),
    printcolumn(name = "Failure domain", type_ = "string", json_path = ".status.failureDomain"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Available",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Available\")].status"
    ),
    printcolumn(
        name = "Up-to-date",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"UpToDate\")].status"
    ),
    printcolumn(
        name = "Internal-IP",
        type_ = "string",
        json_path = ".status.addresses[?(@.type==\"InternalIP\")].address",
        priority = 10
    ),
    printcolumn(
        name = "External-IP",
        type_ = "string",
        json_path = ".status.addresses[?(@.type==\"ExternalIP\")].address",
        priority = 10
    ),
    printcolumn(name = "OS-Image", type_ = "string", json_path = ".status.nodeInfo.osImage", priority = 10),
    printcolumn(
        name = "Paused",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Paused\")].status",
        priority = 10
    ),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Version", type_ = "string", json_path = ".spec.version")
)]
#[serde(rename_all = "camelCase")]
pub struct MachineSpec {
    /// The Cluster, in the same namespace, that this Machine joins.
    #[schemars(length(min = 1, max = 63))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("a Machine cannot move to another Cluster"))]
    pub cluster_name: String,
    /// Where the data that turns the server into a Node comes from.
    #[x_kube(validation = Rule::new("has(self.configRef) || has(self.dataSecretName)")
        .message("set configRef or dataSecretName"))]
    pub bootstrap: Bootstrap,
    /// The object that describes the instance. Its kind picks the actuator.
    pub infrastructure_ref: ProviderRef,
    /// The Kubernetes version, for the providers to install.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    #[x_kube(validation = Rule::new(SEMANTIC_VERSION).message("must be a full version, such as v1.34.3"))]
    pub version: Option<String>,
    /// The instance's ID. The controller sets it from what the actuator reports.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = ProviderId::MAX_LENGTH))]
    pub provider_id: Option<ProviderId>,
    /// The zone, or the like, to place the instance in.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub failure_domain: Option<String>,
    /// How long the Machine must be Ready before it is Available. 0 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub min_ready_seconds: Option<i32>,
    /// Further conditions that count towards Ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["conditionType".into()]))]
    pub readiness_gates: Vec<Gate>,
    /// Limits on the steps of deletion.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion: DeletionTimeouts,
    /// Taints to put on the Node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["key".into(), "effect".into()]))]
    pub taints: Vec<Taint>,
}

impl MachineSpec {
    /// The bootstrap object, if there is one, and then the infrastructure object.
    pub fn references(&self) -> impl Iterator<Item = &ProviderRef> {
        self.bootstrap.config_ref.iter().chain([&self.infrastructure_ref])
    }
}

impl Machine {
    /// Its condition of this type.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.get(type_)
    }

    /// Whether it has ever had a Node.
    pub fn has_joined(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.node_ref.is_some())
    }

    /// The Cluster that this Machine belongs to.
    pub fn cluster_name(&self) -> Name {
        Name::new(self.namespace().unwrap_or_default(), &self.spec.cluster_name)
    }

    /// Whether this Machine is part of its cluster's control plane.
    pub fn is_control_plane(&self) -> bool {
        self.labels().contains_key(keys::CONTROL_PLANE)
    }
}

/// A source of bootstrap data.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Bootstrap {
    /// A bootstrap provider's object, which will name the Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_ref: Option<ProviderRef>,
    /// The Secret that holds the data. The empty string means that none is needed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub data_secret_name: Option<String>,
}

/// Limits on the steps of deletion, in seconds.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeletionTimeouts {
    /// For draining the Node, from when the drain began. Unset or 0 waits for ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub node_drain_timeout_seconds: Option<i32>,
    /// For volumes to detach, from when that wait began. Unset or 0 waits for ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub node_volume_detach_timeout_seconds: Option<i32>,
    /// For deleting the Node, from when the instance was seen gone. A NodeTombstone then takes over.
    /// 10 by default; 0 waits for ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub node_deletion_timeout_seconds: Option<i32>,
}

/// A taint for the Machine's Node.
#[derive(Clone, Debug, Deserialize, KubeSchema, PartialEq, Serialize)]
pub struct Taint {
    /// The taint's key.
    #[schemars(length(min = 1, max = 317), pattern(QUALIFIED_NAME))]
    #[x_kube(validation = Rule::new(UNRESERVED_TAINT).message("this key is reserved for Kubernetes or Cluster API"))]
    pub key: String,
    /// The taint's value.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63), pattern(LABEL_VALUE))]
    pub value: Option<String>,
    /// What it does to Pods that do not tolerate it.
    #[schemars(extend("enum" = ["NoSchedule", "PreferNoSchedule", "NoExecute"]))]
    pub effect: String,
    /// `Always` keeps it on the Node. `OnInitialization` adds it once, for something else to remove.
    pub propagation: Propagation,
}

/// When a taint is put on the Node.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "explained on the field")]
pub enum Propagation {
    Always,
    OnInitialization,
}
