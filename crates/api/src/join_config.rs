//! The JoinConfig: how an instance joins its cluster, using its own bootstrap token.

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Template,
    condition::Conditions,
    schema::{LABEL_VALUE, QUALIFIED_NAME, is_default},
};

const DATA_TEMPLATE_IS_EXCLUSIVE: &str = "!has(self.dataTemplate) || !(has(self.format) || \
    has(self.nodeName) || has(self.nodeLabels) || has(self.taints) || has(self.kubeletArgs) || \
    has(self.preCommands) || has(self.ignorePreflightErrors) || has(self.providerIDCommand))";

/// The settings for a Machine's bootstrap data. The controller reads them only when it generates the data.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "bootstrap.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "JoinConfig",
    doc = "Bootstrap data for one worker Machine: a kubeadm join with a pinned CA, and a token that is \
           revoked once it is used.",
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
#[x_kube(validation = Rule::new(DATA_TEMPLATE_IS_EXCLUSIVE)
    .message("when dataTemplate is set, the only other allowed field is tokenTTLSeconds"))]
#[serde(rename_all = "camelCase")]
pub struct JoinConfigSpec {
    /// The format of the bootstrap data. `Script` is a shell script, which cloud-init can also run.
    /// `CloudInit` wraps the script in a `#cloud-config` document. Defaults to `Script` for built-in
    /// infrastructure kinds, and to `CloudInit` for external providers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
    /// The Node's name. `{{ join.machineName }}` is replaced with the Machine's name. Defaults to the host
    /// name. Do not set it for an Azure VM, because Azure's cloud provider needs the default.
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
    /// Additional arguments for the kubelet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["name".into()]))]
    pub kubelet_args: Vec<Argument>,
    /// Commands to run as root before the join, each in its own shell. If a command fails, the instance does
    /// not join.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 16384)))]
    pub pre_commands: Vec<String>,
    /// The kubeadm preflight checks, such as `Swap`, whose errors are treated as warnings.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 256), pattern("^[-A-Za-z0-9_./]+$")))]
    pub ignore_preflight_errors: Vec<String>,
    /// A command that prints the instance's provider ID, for the kubelet. Built-in infrastructure kinds do
    /// not need this field.
    #[serde(rename = "providerIDCommand", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub provider_id_command: Option<String>,
    /// A template for custom bootstrap data. The controller replaces `{{ join.endpoint }}`, `{{ join.caHash
    /// }}`, `{{ join.token }}` and `{{ join.machineName }}` with their values.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 65536))]
    pub data_template: Option<String>,
    /// How many seconds the bootstrap token stays valid if the controller stops renewing it. Defaults to 900.
    #[serde(rename = "tokenTTLSeconds", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 5, max = 3600), extend("format" = "int32"))]
    pub token_ttl_seconds: Option<u16>,
}

/// The format of the bootstrap data.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "explained on the field")]
pub enum Format {
    Script,
    CloudInit,
}

/// A taint that the Node has when it registers.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Taint {
    /// The effect of the taint on Pods that do not tolerate it.
    #[schemars(extend("enum" = ["NoSchedule", "PreferNoSchedule", "NoExecute"]))]
    pub effect: String,
    /// The taint's key.
    #[schemars(length(min = 1, max = 317), pattern(QUALIFIED_NAME))]
    pub key: String,
    /// The taint's value, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(LABEL_VALUE))]
    pub value: Option<String>,
}

/// A kubelet argument in the form `--name=value`.
#[derive(Clone, Debug, Deserialize, KubeSchema, PartialEq, Serialize)]
pub struct Argument {
    /// The argument's name, without the leading dashes.
    #[schemars(length(max = 128), pattern("^[a-z][-a-z0-9]*$"))]
    #[x_kube(validation = Rule::new("!(self in ['provider-id', 'hostname-override', 'node-labels', 'register-with-taints'])")
        .message("use providerIDCommand, nodeName, nodeLabels or taints instead of this argument"))]
    pub name: String,
    /// The argument's value. It must not contain spaces or quotes, because kubeadm passes the value to
    /// systemd, which would split it.
    #[schemars(length(max = 1024))]
    #[x_kube(validation = Rule::new(r"self.matches(r'^[\x21\x23-\x26\x28-\x5b\x5d-\x7e]*$')")
        .message("must be ASCII, with no space, quote or backslash"))]
    pub value: String,
}

/// The observed state of a JoinConfig.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinConfigStatus {
    /// The name of the Secret that holds the bootstrap data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_secret_name: Option<String>,
    /// The initialization status that Cluster API's bootstrap contract requires.
    #[serde(default, skip_serializing_if = "is_default")]
    pub initialization: Initialization,
    /// The `Ready` condition says whether the bootstrap data has been written, and if not, why.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Conditions,
}

/// The initialization status that Cluster API's bootstrap contract requires.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Initialization {
    /// True once the Secret has been written and its bootstrap token is valid.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data_secret_created: bool,
}

/// A template from which JoinConfigs are cloned.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "bootstrap.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "JoinConfigTemplate",
    doc = "A template from which a MachineSet or MachineDeployment clones its JoinConfigs.",
    namespaced,
    category = "cluster-api",
    label("cluster.x-k8s.io/v1beta2", "v1alpha1")
)]
pub struct JoinConfigTemplateSpec {
    /// The JoinConfig to clone.
    #[x_kube(validation = Rule::new("!has(self.spec.nodeName) || self.spec.nodeName.contains('join.machineName')")
        .message("nodeName must contain {{ join.machineName }}, so that each Node has a different name"))]
    pub template: Template<JoinConfigSpec>,
}
