//! The AzureVirtualMachine: a Linux VM on Azure.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ProviderId, Template,
    builtin::{BuiltinStatus, Spot, TemplateStatus},
    schema::{DNS_NAME, cloud_tags, fixed_at_launch, is_default},
};

const RESOURCE_ID: &str = "^/[sS]ubscriptions/[^/]+/.+$";
const WORD: &str = "^[A-Za-z0-9][-A-Za-z0-9_.]*$";

/// What the VM is made of. Only `credentialsSecretName` can be changed.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "AzureVirtualMachine",
    doc = "A Linux virtual machine on Azure.",
    namespaced,
    status = "BuiltinStatus",
    category = "cluster-api",
    label("cluster.x-k8s.io/v1beta2", "v1alpha1"),
    printcolumn(name = "Size", type_ = "string", json_path = ".spec.size"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Provider ID", type_ = "string", json_path = ".spec.providerID", priority = 10),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(transform = fixed_at_launch)]
#[serde(rename_all = "camelCase")]
pub struct AzureVirtualMachineSpec {
    /// The subscription's GUID.
    #[serde(rename = "subscriptionID")]
    #[schemars(length(max = 36), pattern("^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"))]
    pub subscription_id: String,
    /// A resource group that exists.
    #[schemars(length(max = 90), pattern("^[-A-Za-z0-9_.()]*[-A-Za-z0-9_()]$"))]
    pub resource_group: String,
    /// Such as `westeurope`.
    #[schemars(length(max = 64), pattern("^[a-z0-9]+$"))]
    pub location: String,
    /// A Secret in this namespace with `AZURE_TENANT_ID`, `AZURE_CLIENT_ID` and `AZURE_CLIENT_SECRET`. Without it the
    /// controller's own identity is used, if this namespace may use it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DNS_NAME))]
    pub credentials_secret_name: Option<String>,
    /// Such as `Standard_D4s_v5`.
    #[schemars(length(max = 64), pattern(WORD))]
    pub size: String,
    /// The image. Give one of its fields.
    pub image: Image,
    /// The subnet's resource ID.
    #[serde(rename = "subnetID")]
    #[schemars(length(max = 512), pattern(RESOURCE_ID))]
    pub subnet_id: String,
    /// The resource ID of a network security group for the interface.
    #[serde(rename = "securityGroupID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), pattern(RESOURCE_ID))]
    pub security_group_id: Option<String>,
    /// Lets the interface carry other addresses than its own, as a routed Pod network needs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ip_forwarding: bool,
    /// The OS disk. It is deleted with the VM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub os_disk: Option<OsDisk>,
    /// An availability zone, such as `"1"`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2), pattern("^[0-9]+$"))]
    pub zone: Option<String>,
    /// Gives the VM an identity of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub system_assigned_identity: bool,
    /// The resource IDs of user-assigned identities.
    #[serde(rename = "identityIDs", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 512), pattern(RESOURCE_ID)))]
    pub identity_ids: Vec<String>,
    /// Tags for the VM.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = cloud_tags)]
    pub tags: BTreeMap<String, String>,
    /// If present, even empty, it is a spot VM, and is deleted when Azure takes it back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spot: Option<Spot>,
    /// The resource ID of a scale set, in Flexible mode, for the VM to be a member of.
    #[serde(rename = "scaleSetID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), pattern(RESOURCE_ID))]
    pub scale_set_id: Option<String>,
    /// The administrator's account. `azureuser` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern("^[a-z_][-a-z0-9_]*$"))]
    pub admin_username: Option<String>,
    /// That account's key, as a line of `authorized_keys`. Azure makes no VM without a way in.
    #[schemars(length(max = 8192), pattern("^ssh-"))]
    pub ssh_public_key: String,
    /// Secure boot and a virtual TPM. Some images require them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trusted_launch: bool,
    /// The instance's ID. The controller sets it, and never picks an instance by it.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = ProviderId::MAX_LENGTH))]
    pub provider_id: Option<ProviderId>,
}

/// A generalized Linux image.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct Image {
    /// The resource ID of an image or of a gallery's image version, or an ID that begins with `/SharedGalleries/` or
    /// `/CommunityGalleries/`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), pattern("^/.+$"))]
    pub id: Option<String>,
    /// An image from the marketplace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub marketplace: Option<MarketplaceImage>,
}

/// The four parts of a marketplace image's URN.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct MarketplaceImage {
    /// Such as `Canonical`.
    #[schemars(length(max = 128), pattern(WORD))]
    pub publisher: String,
    /// Such as `ubuntu-24_04-lts`.
    #[schemars(length(max = 128), pattern(WORD))]
    pub offer: String,
    /// Such as `server`.
    #[schemars(length(max = 128), pattern(WORD))]
    pub sku: String,
    /// A version, or `latest`.
    #[schemars(length(max = 128), pattern(WORD))]
    pub version: String,
}

/// A managed disk. What is left out is Azure's to choose.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct OsDisk {
    /// No less than the image's own.
    #[serde(rename = "sizeGiB", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub size_gib: Option<i32>,
    /// Such as `Premium_LRS`.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), pattern(WORD))]
    pub type_: Option<String>,
    /// The resource ID of a disk encryption set.
    #[serde(rename = "encryptionSetID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), pattern(RESOURCE_ID))]
    pub encryption_set_id: Option<String>,
}

/// What a group's AzureVirtualMachines are cloned from.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "AzureVirtualMachineTemplate",
    doc = "What a MachineSet or MachineDeployment clones its AzureVirtualMachines from.",
    namespaced,
    status = "TemplateStatus",
    category = "cluster-api",
    label("cluster.x-k8s.io/v1beta2", "v1alpha1")
)]
pub struct AzureVirtualMachineTemplateSpec {
    /// The AzureVirtualMachine to clone.
    pub template: Template<AzureVirtualMachineSpec>,
}
