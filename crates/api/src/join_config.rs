//! The JoinConfig: how an instance joins its cluster, with a bootstrap token of its own.

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Template,
    condition::Conditions,
    schema::{LABEL_VALUE, QUALIFIED_NAME, is_default},
};

const TEMPLATE_STANDS_ALONE: &str = "!has(self.dataTemplate) || !(has(self.format) || has(self.nodeName) || \
    has(self.nodeLabels) || has(self.taints) || has(self.kubeletArgs) || has(self.preCommands) || \
    has(self.ignorePreflightErrors) || has(self.providerIDCommand))";

/// What goes into a Machine's bootstrap data. It is read once, when that is written.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "bootstrap.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "JoinConfig",
    doc = "Bootstrap data for one worker Machine: a kubeadm join with a pinned CA, and a token that is revoked once it is used.",
    namespaced,
    status = "JoinConfigStatus",
    category = "cluster-api",
    label("cluster.x-k8s.io/v1beta2", "v1alpha1"),
    printcolumn(name = "Secret", type_ = "string", json_path = ".status.dataSecretName"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new(TEMPLATE_STANDS_ALONE)
    .message("beside dataTemplate, only tokenTTLSeconds has any effect"))]
#[serde(rename_all = "camelCase")]
pub struct JoinConfigSpec {
    /// `Script` by default, which cloud-init runs too. `CloudInit` wraps it in a `#cloud-config`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
    /// The Node's name, in which `{{ join.machineName }}` is filled in. The host's name by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub node_name: Option<String>,
    /// Labels for the kubelet to register with.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub node_labels: BTreeMap<String, String>,
    /// Taints for the kubelet to register with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["key".into(), "effect".into()]))]
    pub taints: Vec<Taint>,
    /// Further arguments for the kubelet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["name".into()]))]
    pub kubelet_args: Vec<Argument>,
    /// Commands to run first, as root, each in a shell of its own. If one fails, the instance does not join.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 16384)))]
    pub pre_commands: Vec<String>,
    /// Those of kubeadm's checks, such as `Swap`, whose failure is only a warning.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 256), pattern("^[-A-Za-z0-9_./]+$")))]
    pub ignore_preflight_errors: Vec<String>,
    /// A command that prints the instance's provider ID, for the kubelet. Built-in infrastructure kinds need none.
    #[serde(rename = "providerIDCommand", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub provider_id_command: Option<String>,
    /// Your own bootstrap data, in which `{{ join.endpoint }}`, `{{ join.caHash }}`, `{{ join.token }}` and
    /// `{{ join.machineName }}` are filled in.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 65536))]
    pub data_template: Option<String>,
    /// How long the token lasts if the controller stops renewing it. 900 by default.
    #[serde(rename = "tokenTTLSeconds", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 5, max = 3600), extend("format" = "int32"))]
    pub token_ttl_seconds: Option<u16>,
}

/// The form of the bootstrap data.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "explained on the field")]
pub enum Format {
    Script,
    CloudInit,
}

/// A taint that the Node has from its first moment.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Taint {
    /// What it does to Pods that do not tolerate it.
    #[schemars(extend("enum" = ["NoSchedule", "PreferNoSchedule", "NoExecute"]))]
    pub effect: String,
    /// Its key.
    #[schemars(length(min = 1, max = 317), pattern(QUALIFIED_NAME))]
    pub key: String,
    /// Its value, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(LABEL_VALUE))]
    pub value: Option<String>,
}

/// One `--name=value`.
#[derive(Clone, Debug, Deserialize, KubeSchema, PartialEq, Serialize)]
pub struct Argument {
    /// Without the dashes before it.
    #[schemars(length(max = 128), pattern("^[a-z][-a-z0-9]*$"))]
    #[x_kube(validation = Rule::new("!(self in ['provider-id', 'hostname-override', 'node-labels', 'register-with-taints'])")
        .message("use providerIDCommand, nodeName, nodeLabels or taints for this"))]
    pub name: String,
    /// kubeadm hands it to systemd, which would split it at a space or a quote.
    #[schemars(length(max = 1024))]
    #[x_kube(validation = Rule::new(r"self.matches(r'^[\x21\x23-\x26\x28-\x5b\x5d-\x7e]*$')")
        .message("must be ASCII, with no space, quote or backslash"))]
    pub value: String,
}

/// What has been written.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinConfigStatus {
    /// The Secret that holds the bootstrap data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_secret_name: Option<String>,
    /// Milestones of the bootstrap contract.
    #[serde(default, skip_serializing_if = "is_default")]
    pub initialization: Initialization,
    /// `Ready` says whether the data has been written, and if not, why.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Conditions,
}

/// Milestones of the bootstrap contract.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Initialization {
    /// The Secret has been written, and its token made valid.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data_secret_created: bool,
}

/// What a group's JoinConfigs are cloned from.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "bootstrap.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "JoinConfigTemplate",
    doc = "What a MachineSet or MachineDeployment clones its JoinConfigs from.",
    namespaced,
    category = "cluster-api",
    label("cluster.x-k8s.io/v1beta2", "v1alpha1")
)]
pub struct JoinConfigTemplateSpec {
    /// The JoinConfig to clone.
    #[x_kube(validation = Rule::new("!has(self.spec.nodeName) || self.spec.nodeName.contains('join.machineName')")
        .message("nodeName needs {{ join.machineName }} in it, or every Machine would have the same Node"))]
    pub template: Template<JoinConfigSpec>,
}
