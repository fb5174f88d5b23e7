use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Deprecated, Time,
    condition::Conditions,
    integer,
    schema::{DNS_NAME, is_default},
};

/// The observed state of a Machine.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineStatus {
    /// Conditions that describe the Machine's current state, and what the controller is waiting for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    /// The provisioning steps that have completed. A completed step is never reset.
    #[serde(default, skip_serializing_if = "is_default")]
    pub initialization: Initialization,
    /// The Node that has the Machine's provider ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_ref: Option<NodeRef>,
    /// The system information that the Node reports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_info: Option<NodeInfo>,
    /// The instance's addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = Address::MAX_COUNT), extend("x-kubernetes-list-type" = "atomic"))]
    pub addresses: Vec<Address>,
    /// The failure domain, such as a zone, that the instance is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub failure_domain: Option<String>,
    /// The Machine's lifecycle phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// When the phase last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_updated: Option<Time>,
    /// When a control-plane Machine's certificates expire.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificates_expiry_date: Option<Time>,
    /// The last generation that was reconciled without an error.
    #[serde(default, deserialize_with = "integer::optional_i64", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub observed_generation: Option<i64>,
    /// The start times of the deletion steps that had to wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion: Option<DeletionClocks>,
    /// The v1beta1 conditions, for providers that still read them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<Deprecated>,
}

impl MachineStatus {
    /// Copies the conditions to their v1beta1 types.
    pub fn update_deprecated(&mut self) {
        Deprecated::update_for_machine(&mut self.deprecated, &self.conditions);
    }

    /// Whether the instance has ever been seen running.
    pub fn is_provisioned(&self) -> bool {
        self.initialization.infrastructure_provisioned == Some(true)
    }
}

/// The provisioning steps that have completed.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Initialization {
    /// True once the instance has been observed running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub infrastructure_provisioned: Option<bool>,
    /// True once the bootstrap provider has created the Secret with the bootstrap data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bootstrap_data_secret_created: Option<bool>,
}

/// A Node in the Machine's cluster.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct NodeRef {
    /// The Node's name.
    #[schemars(length(min = 1, max = 253), pattern(DNS_NAME))]
    pub name: String,
}

/// A Node's `status.nodeInfo`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(missing_docs, reason = "the fields are the Node's, by the same names")]
pub struct NodeInfo {
    pub architecture: String,
    #[serde(rename = "bootID")]
    pub boot_id: String,
    pub container_runtime_version: String,
    pub kernel_version: String,
    pub kube_proxy_version: String,
    pub kubelet_version: String,
    #[serde(rename = "machineID")]
    pub machine_id: String,
    pub operating_system: String,
    pub os_image: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub swap: Option<Swap>,
    #[serde(rename = "systemUUID")]
    pub system_uuid: String,
}

impl NodeInfo {
    /// Every field that holds text.
    pub fn texts_mut(&mut self) -> [&mut String; 10] {
        [
            &mut self.architecture,
            &mut self.boot_id,
            &mut self.container_runtime_version,
            &mut self.kernel_version,
            &mut self.kube_proxy_version,
            &mut self.kubelet_version,
            &mut self.machine_id,
            &mut self.operating_system,
            &mut self.os_image,
            &mut self.system_uuid,
        ]
    }
}

/// A Node's swap space.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Swap {
    /// The size of the swap space in bytes.
    #[serde(default, deserialize_with = "integer::optional_i64", skip_serializing_if = "Option::is_none")]
    pub capacity: Option<i64>,
}

/// An address of an instance.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Address {
    /// The type of the address.
    #[serde(rename = "type")]
    pub type_: AddressType,
    /// The IP address, host name or DNS name.
    #[schemars(length(min = 1, max = Address::MAX_LENGTH))]
    pub address: String,
}

impl Address {
    /// The most addresses that a Machine can store.
    pub const MAX_COUNT: usize = 256;
    /// The longest address that a Machine can store.
    pub const MAX_LENGTH: usize = 256;
}

/// The type of an address.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the names are self-explanatory")]
pub enum AddressType {
    Hostname,
    ExternalIP,
    InternalIP,
    ExternalDNS,
    InternalDNS,
}

/// A Machine's lifecycle phase.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the names are self-explanatory")]
pub enum Phase {
    Pending,
    Provisioning,
    Provisioned,
    Running,
    Updating,
    Deleting,
    Deleted,
    Failed,
    Unknown,
}

/// The start times of deletion steps.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeletionClocks {
    /// When the wait for pre-drain hooks began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_for_pre_drain_hook_start_time: Option<Time>,
    /// When the drain began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_drain_start_time: Option<Time>,
    /// When the wait for volumes to detach began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_for_node_volume_detach_start_time: Option<Time>,
    /// When the wait for pre-terminate hooks began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_for_pre_terminate_hook_start_time: Option<Time>,
}
