//! The ContainerMachine: an instance that is a node container, as kind makes them, on a Docker Engine.

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ProviderId, Template,
    builtin::{BuiltinStatus, TemplateStatus},
};

const DOCKER_NAME: &str = "^[a-zA-Z0-9][-a-zA-Z0-9_.]*$";

/// What the container is made of. It is read once, when the container is made.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "ContainerMachine",
    doc = "A privileged container that runs systemd and a kubelet, as kind's nodes do. It is root on its Docker Engine's host.",
    namespaced,
    status = "BuiltinStatus",
    category = "cluster-api",
    label("cluster.x-k8s.io/v1beta2", "v1alpha1"),
    printcolumn(name = "Image", type_ = "string", json_path = ".spec.image"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Provider ID", type_ = "string", json_path = ".spec.providerID", priority = 10),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct ContainerMachineSpec {
    /// A node image for kind, which is pulled if the engine lacks it. By default `kindest/node`, with the Machine's
    /// version as its tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), pattern("^[a-zA-Z0-9]([.:/@]?[-a-zA-Z0-9_])*$"))]
    pub image: Option<String>,
    /// The Docker network on which the cluster's nodes are. `kind` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DOCKER_NAME))]
    #[x_kube(validation = Rule::new("self != 'host'").message("a node would take over its host's network"))]
    pub network: Option<String>,
    /// The kind cluster to count the container in, so that `kind load` and `kind delete cluster` reach it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DOCKER_NAME))]
    pub kind_cluster: Option<String>,
    /// The instance's ID. The controller sets it, and never picks an instance by it.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = ProviderId::MAX_LENGTH))]
    pub provider_id: Option<ProviderId>,
}

/// What a group's ContainerMachines are cloned from.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "ContainerMachineTemplate",
    doc = "What a MachineSet or MachineDeployment clones its ContainerMachines from.",
    namespaced,
    status = "TemplateStatus",
    category = "cluster-api",
    label("cluster.x-k8s.io/v1beta2", "v1alpha1")
)]
pub struct ContainerMachineTemplateSpec {
    /// The ContainerMachine to clone.
    pub template: Template<ContainerMachineSpec>,
}
