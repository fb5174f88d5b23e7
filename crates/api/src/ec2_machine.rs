//! The EC2Machine: an instance on Amazon EC2.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ProviderId, Template,
    builtin::{BuiltinStatus, Spot, TemplateStatus},
    schema::{DNS_NAME, cloud_tags, fixed_at_launch},
};

/// What the instance is made of. Only `credentialsSecretName` can be changed.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "EC2Machine",
    root = "Ec2Machine",
    doc = "An instance on Amazon EC2.",
    namespaced,
    status = "BuiltinStatus",
    category = "cluster-api",
    label("cluster.x-k8s.io/v1beta2", "v1alpha1"),
    printcolumn(name = "Type", type_ = "string", json_path = ".spec.instanceType"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Provider ID", type_ = "string", json_path = ".spec.providerID"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(transform = fixed_at_launch)]
#[serde(rename_all = "camelCase")]
pub struct Ec2MachineSpec {
    /// Such as `eu-west-1`.
    #[schemars(length(max = 32), pattern("^[a-z]+(-[a-z]+)+-[0-9]+$"))]
    pub region: String,
    /// A Secret in this namespace with `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and perhaps `AWS_SESSION_TOKEN`.
    /// Without it the controller's own credentials are used, if this namespace may use them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DNS_NAME))]
    pub credentials_secret_name: Option<String>,
    /// The AMI.
    #[serde(rename = "imageID")]
    #[schemars(length(max = 64), pattern("^ami-[0-9a-f]+$"))]
    pub image_id: String,
    /// Such as `m7g.large`.
    #[schemars(length(max = 64), pattern("^[a-z0-9][-a-z0-9]*\\.[-a-z0-9]+$"))]
    pub instance_type: String,
    /// The subnet, which also decides the zone.
    #[serde(rename = "subnetID")]
    #[schemars(length(max = 64), pattern("^subnet-[0-9a-f]+$"))]
    pub subnet_id: String,
    /// By default, the default group of the subnet's VPC.
    #[serde(rename = "securityGroupIDs", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 64), pattern("^sg-[0-9a-f]+$")))]
    pub security_group_ids: Vec<String>,
    /// Whether it gets a public IPv4 address. By default the subnet decides.
    #[serde(rename = "publicIP", skip_serializing_if = "Option::is_none")]
    pub public_ip: Option<bool>,
    /// The name or ARN of an IAM instance profile.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub instance_profile: Option<String>,
    /// The key pair for SSH.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub key_name: Option<String>,
    /// What to change of the image's root volume. Every volume of the image is deleted with the instance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root_volume: Option<RootVolume>,
    /// Tags for the instance, its volumes and its interface.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = cloud_tags)]
    pub tags: BTreeMap<String, String>,
    /// If present, even empty, it is a spot instance, and is terminated when EC2 takes it back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spot: Option<Spot>,
    /// How many hops an answer of the metadata service survives. The default of 1 keeps the instance's role and its
    /// user data from Pods that are not on the host's network. IMDSv2 is always required.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 64))]
    pub metadata_hop_limit: Option<i32>,
    /// The instance's ID. The controller sets it, and never picks an instance by it.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = ProviderId::MAX_LENGTH))]
    pub provider_id: Option<ProviderId>,
}

/// An EBS volume. What is left out is as in the image.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct RootVolume {
    /// No less than the image's own.
    #[serde(rename = "sizeGiB", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub size_gib: Option<i32>,
    /// Such as `gp3`.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 32))]
    pub type_: Option<String>,
    /// Operations each second.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub iops: Option<i32>,
    /// MiB each second.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub throughput: Option<i32>,
    /// Whether it is encrypted. Naming a key implies that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encrypted: Option<bool>,
    /// The KMS key to encrypt it with.
    #[serde(rename = "kmsKeyID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub kms_key_id: Option<String>,
}

/// What a group's EC2Machines are cloned from.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "EC2MachineTemplate",
    root = "Ec2MachineTemplate",
    doc = "What a MachineSet or MachineDeployment clones its EC2Machines from.",
    namespaced,
    status = "TemplateStatus",
    category = "cluster-api",
    label("cluster.x-k8s.io/v1beta2", "v1alpha1")
)]
pub struct Ec2MachineTemplateSpec {
    /// The EC2Machine to clone.
    pub template: Template<Ec2MachineSpec>,
}
