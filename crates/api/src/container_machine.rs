//! The ContainerMachine: an instance that is a kind-style node container on a Docker Engine.

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ProviderId, Template,
    builtin::{BuiltinStatus, TemplateStatus},
};

const DOCKER_NAME: &str = "^[a-zA-Z0-9][-a-zA-Z0-9_.]*$";

/// The configuration of the container. The controller reads it only when it creates the container.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, KubeSchema, PartialEq, Serialize)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "ContainerMachine",
    doc = "A privileged container that runs systemd and a kubelet, as kind's nodes do. It has root \
           access to the Docker host.",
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
    /// A kind node image. The image is pulled if the Docker Engine does not have it. Defaults to
    /// `kindest/node`, with the Machine's version as the tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), pattern("^[a-zA-Z0-9]([.:/@]?[-a-zA-Z0-9_])*$"))]
    pub image: Option<String>,
    /// The Docker network of the cluster's nodes. Defaults to `kind`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DOCKER_NAME))]
    #[x_kube(validation = Rule::new("self != 'host'")
        .message("must not be host, because the node would reconfigure the host's network"))]
    pub network: Option<String>,
    /// The name of a kind cluster to add the container to, so that `kind load` and `kind delete cluster`
    /// include the container.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DOCKER_NAME))]
    pub kind_cluster: Option<String>,
    /// The instance's provider ID. The controller sets this field, and never uses it as proof of which
    /// instance it owns.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = ProviderId::MAX_LENGTH))]
    pub provider_id: Option<ProviderId>,
}

/// A template from which ContainerMachines are cloned.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "ContainerMachineTemplate",
    doc = "A template from which a MachineSet or MachineDeployment clones its ContainerMachines.",
    namespaced,
    status = "TemplateStatus",
    category = "cluster-api",
    label("cluster.x-k8s.io/v1beta2", "v1alpha1")
)]
pub struct ContainerMachineTemplateSpec {
    /// The ContainerMachine to clone.
    pub template: Template<ContainerMachineSpec>,
}
