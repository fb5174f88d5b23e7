//! The Machine: the lifecycle of one instance and its Node.

mod status;

use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use status::{
    Address, AddressType, DeletionClocks, Initialization, MachineStatus, NodeInfo, NodeRef, Phase, Swap,
};

use crate::{
    Name, ProviderId, ProviderRef,
    condition::{Condition, Gate, Truth, reasons, types},
    integer, keys,
    schema::{LABEL_VALUE, QUALIFIED_NAME, is_default},
};

/// Stays on a Machine until its instance and its Node are gone.
pub const FINALIZER: &str = "machine.cluster.x-k8s.io";
/// An annotation with this prefix blocks a deletion before its first step.
pub const PRE_DRAIN_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io";
/// An annotation with this prefix blocks a deletion just before the instance is removed.
pub const PRE_TERMINATE_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io";

/// Annotation, any value: do not cordon or drain.
pub const SKIP_DRAIN: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
/// Annotation, any value: do not wait for volumes to detach.
pub const SKIP_VOLUME_WAIT: &str = "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach";
/// Annotation, any value: delete this Machine first when its MachineSet or MachineDeployment scales down.
pub const DELETE_FIRST: &str = "cluster.x-k8s.io/delete-machine";
/// Annotation, any value: do not replace the Machine when it fails.
pub const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";
/// Annotation on a control-plane Machine or its bootstrap object: when its certificates expire, in RFC 3339.
pub const CERTIFICATES_EXPIRY: &str = "machine.cluster.x-k8s.io/certificates-expiry";
/// Annotation, any value except `false`: skip the drain and the wait for volumes, and force the removal of
/// the instance.
pub const FORCE_DELETE: &str = "machinist.cluster.x-k8s.io/force-delete";
/// Annotation: finish deleting the Machine without removing its instance or its Node. The value must be the
/// provider ID, or the Machine's name if there is no provider ID.
pub const ABANDON: &str = "machinist.cluster.x-k8s.io/abandon";
/// Annotation that the controller sets: the Machine's UID, a space, and the ID that its actuator reported.
pub const REPORTED_ID: &str = "machinist.cluster.x-k8s.io/reported-provider-id";
/// Annotation that the controller sets, also on the infrastructure object: the UID of `kube-system` in the
/// cluster where the Node is.
pub const CLUSTER_UID: &str = "machinist.cluster.x-k8s.io/cluster-uid";
/// Annotation that the controller sets: the ID (the public part) of a bootstrap token that has not been
/// revoked yet.
pub const JOIN_TOKEN_ID: &str = "machinist.cluster.x-k8s.io/join-token-id";

const SEMANTIC_VERSION: &str = concat!(
    r"self.matches(r'^v?(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)",
    r"(-[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?$')",
);

const UNRESERVED_TAINT: &str = "self == 'node.kubernetes.io/out-of-service' || !(\
    self.startsWith('node.kubernetes.io/') || self.startsWith('node.cloudprovider.kubernetes.io/') || \
    self in ['node.cluster.x-k8s.io/uninitialized', 'node.cluster.x-k8s.io/outdated-revision', \
    'node-role.kubernetes.io/master'])";

/// The desired state of a Machine.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "Machine",
    doc = "An instance that joins a Cluster as a Node. Deleting it drains the Node, removes the instance, \
           then deletes the Node.",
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
    printcolumn(name = "Version", type_ = "string", json_path = ".spec.version"),
    printcolumn(
        name = "Deletion cause",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"DeletionCause\")].reason"
    ),
    printcolumn(
        name = "Deletion step",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"DeletionWaiting\")].reason",
        priority = 10
    )
)]
#[serde(rename_all = "camelCase")]
pub struct MachineSpec {
    /// The name of the Cluster that this Machine joins. The Cluster must be in the same namespace.
    #[schemars(length(min = 1, max = 63))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("a Machine cannot move to another Cluster"))]
    pub cluster_name: String,
    /// The source of the bootstrap data, which makes the instance join the cluster as a Node.
    #[x_kube(validation = Rule::new("has(self.configRef) || has(self.dataSecretName)")
        .message("set configRef or dataSecretName"))]
    pub bootstrap: Bootstrap,
    /// The infrastructure object that describes the instance. Its kind selects the provider or the built-in
    /// actuator.
    pub infrastructure_ref: ProviderRef,
    /// The Kubernetes version that the providers install.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    #[x_kube(validation = Rule::new(SEMANTIC_VERSION).message("must be a full version, such as v1.34.3"))]
    pub version: Option<String>,
    /// The instance's provider ID. The controller sets this field to the ID that the provider or the actuator
    /// reports.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = ProviderId::MAX_LENGTH))]
    pub provider_id: Option<ProviderId>,
    /// The failure domain, such as a zone, to create the instance in.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub failure_domain: Option<String>,
    /// How many seconds the Machine must be Ready before it is Available. Defaults to 0.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub min_ready_seconds: Option<i32>,
    /// Additional conditions that the Machine must meet to be Ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["conditionType".into()]))]
    pub readiness_gates: Vec<Gate>,
    /// Timeouts for the steps of the Machine's deletion.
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
    /// The Machine's condition of this type.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.get(type_)
    }

    /// Whether the Machine has ever had a Node.
    pub fn has_joined(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.node_ref.is_some())
    }

    /// The condition `NodeHealthy`, if it says that the Machine's Node is unhealthy or has been deleted. A cluster that
    /// cannot be reached says nothing about its Nodes.
    pub fn node_problem(&self) -> Option<&Condition> {
        let is_problem = |it: &&Condition| it.status != Truth::True && it.reason != reasons::CONNECTION_DOWN;
        self.condition(types::NODE_HEALTHY).filter(is_problem).filter(|_| self.has_joined())
    }

    /// The condition `HealthCheckSucceeded`, if it is false.
    pub fn failed_health_check(&self) -> Option<&Condition> {
        self.condition(types::HEALTH_CHECK_SUCCEEDED).filter(|it| it.status == Truth::False)
    }

    /// The version that the kubelet reports, or else the version in the spec.
    pub fn version(&self) -> Option<&str> {
        let reported = self.status.as_ref().and_then(|status| status.node_info.as_ref());
        reported.map(|it| &*it.kubelet_version).filter(|it| !it.is_empty()).or(self.spec.version.as_deref())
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
    /// A reference to a bootstrap provider's object. The provider creates the Secret with the bootstrap data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_ref: Option<ProviderRef>,
    /// The name of the Secret that holds the bootstrap data. An empty string means that no bootstrap data is
    /// needed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub data_secret_name: Option<String>,
}

/// Timeouts for the steps of a deletion, in seconds.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeletionTimeouts {
    /// The timeout for draining the Node, measured from the start of the drain. If unset or 0, there is no
    /// timeout.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub node_drain_timeout_seconds: Option<i32>,
    /// The timeout for volumes to detach, measured from the start of that wait. If unset or 0, there is no
    /// timeout.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub node_volume_detach_timeout_seconds: Option<i32>,
    /// The timeout for deleting the Node, measured from when the instance was observed to be gone. After the
    /// timeout the Machine's deletion continues, and the controller creates a NodeTombstone to delete the
    /// Node later. Defaults to 10. If 0, there is no timeout.
    #[serde(default, deserialize_with = "integer::optional_i32", skip_serializing_if = "Option::is_none")]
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
    /// The effect of the taint on Pods that do not tolerate it.
    #[schemars(extend("enum" = ["NoSchedule", "PreferNoSchedule", "NoExecute"]))]
    pub effect: String,
    /// `Always` keeps the taint on the Node. `OnInitialization` adds the taint once, and does not add it
    /// again after it is removed.
    pub propagation: Propagation,
}

/// When a taint is put on the Node.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "explained on the field")]
pub enum Propagation {
    Always,
    OnInitialization,
}
