//! The IPAddressClaim and the IPAddress. machinist only serves them: an infrastructure provider creates the claims,
//! and an IPAM provider answers with addresses.
//!
//! Providers watch them in v1beta1 or in v1beta2. The two versions differ only in the conditions, so one schema
//! serves both, and no conversion is needed.

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ProviderRef;

/// What is requested, and from which pool.
#[derive(Clone, CustomResource, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "ipam.cluster.x-k8s.io",
    version = "v1beta2",
    kind = "IPAddressClaim",
    root = "IpAddressClaim",
    doc = "A request for an IP address from a pool. An IPAM provider answers it with an IPAddress.",
    namespaced,
    status = "ClaimStatus",
    category = "cluster-api",
    printcolumn(name = "Pool Name", type_ = "string", json_path = ".spec.poolRef.name"),
    printcolumn(name = "Pool Kind", type_ = "string", json_path = ".spec.poolRef.kind"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new("self == oldSelf").message("the spec of an IPAddressClaim cannot be changed"))]
#[serde(rename_all = "camelCase")]
pub(crate) struct ClaimSpec {
    /// The name of the Cluster that the address is for.
    #[schemars(length(min = 1, max = 63))]
    cluster_name: Option<String>,
    /// The pool to take the address from.
    pool_ref: ProviderRef,
}

/// The IPAM provider's answer, and its conditions.
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[serde(rename_all = "camelCase")]
pub(crate) struct ClaimStatus {
    /// The IPAddress that was created for this claim.
    address_ref: Option<Reference>,
}

/// The address, and where it comes from.
#[derive(Clone, CustomResource, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "ipam.cluster.x-k8s.io",
    version = "v1beta2",
    kind = "IPAddress",
    root = "IpAddress",
    doc = "An IP address that an IPAM provider has given to an IPAddressClaim.",
    namespaced,
    category = "cluster-api",
    printcolumn(name = "Address", type_ = "string", json_path = ".spec.address"),
    printcolumn(name = "Pool Name", type_ = "string", json_path = ".spec.poolRef.name"),
    printcolumn(name = "Pool Kind", type_ = "string", json_path = ".spec.poolRef.kind"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(
    validation = Rule::new("self == oldSelf").message("the spec of an IPAddress cannot be changed"),
    validation = Rule::new("self.address.contains(':') || self.prefix <= 32")
        .message("the prefix of an IPv4 address may be at most 32")
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AddressSpec {
    /// The claim that the address was created for.
    claim_ref: Reference,
    /// The pool that the address was taken from.
    pool_ref: ProviderRef,
    /// The IP address.
    #[schemars(length(min = 1, max = 39))]
    #[x_kube(validation = Rule::new("isIP(self)").message("must be an IP address"))]
    address: String,
    /// The length of the network's prefix.
    #[schemars(range(min = 0, max = 128))]
    prefix: i32,
    /// The network's gateway.
    #[schemars(length(min = 1, max = 39))]
    #[x_kube(validation = Rule::new("isIP(self)").message("must be an IP address"))]
    gateway: Option<String>,
}

/// An object in the same namespace.
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
struct Reference {
    /// The object's name. A v1beta1 client leaves it out until it is known.
    name: Option<String>,
}
