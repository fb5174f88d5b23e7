//! The fields of Azure's resources that machinist reads. Azure may send `null` for any absent field.

use machinist_actuator::State;
use machinist_actuator_cloud::{Failure, tags::Tags};
use serde::Deserialize;

use crate::error::ErrorDetail;

#[derive(Deserialize)]
pub(crate) struct Vm {
    pub name: String,
    etag: Option<String>,
    tags: Option<Tags>,
    zones: Option<Vec<String>>,
    properties: VmProperties,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VmProperties {
    provisioning_state: Option<String>,
    priority: Option<String>,
    instance_view: Option<InstanceView>,
    network_profile: Option<NetworkProfile>,
    storage_profile: Option<StorageProfile>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StorageProfile {
    data_disks: Option<Vec<CreationData>>,
}

/// How a disk was created.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CreationData {
    create_option: Option<String>,
}

impl CreationData {
    fn is_from_image(&self) -> bool {
        self.create_option.as_deref().is_some_and(|it| it.eq_ignore_ascii_case("FromImage"))
    }
}

#[derive(Deserialize)]
struct InstanceView {
    statuses: Option<Vec<Status>>,
}

#[derive(Deserialize)]
struct Status {
    code: Option<String>,
    message: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NetworkProfile {
    network_interfaces: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    id: Option<String>,
}

impl Vm {
    pub(crate) fn tags(&self) -> Tags {
        self.tags.clone().unwrap_or_default()
    }

    pub(crate) fn zone(&self) -> Option<String> {
        self.zones.as_ref()?.first().cloned()
    }

    pub(crate) fn is_spot(&self) -> bool {
        self.properties.priority.as_deref() == Some("Spot")
    }

    /// A value that is available in a list response, and that changes when the VM is updated.
    pub(crate) fn version(&self) -> String {
        format!("{} {}", self.etag.as_deref().unwrap_or_default(), self.provisioning_state())
    }

    pub(crate) fn interface_names(&self) -> impl Iterator<Item = &str> {
        let interfaces =
            self.properties.network_profile.iter().flat_map(|it| it.network_interfaces.iter().flatten());
        interfaces.filter_map(|interface| interface.id.as_deref()?.rsplit('/').next())
    }

    pub(crate) fn has_data_disks_from_image(&self) -> bool {
        let profile = self.properties.storage_profile.iter();
        profile.flat_map(|it| it.data_disks.iter().flatten()).any(CreationData::is_from_image)
    }

    /// The power state takes precedence over the provisioning state. A VM whose provisioning is slow or has
    /// timed out may already have joined its cluster.
    pub(crate) fn state(&self, has_run: bool) -> (State, String) {
        let (power, name) = (self.status("PowerState/").map(|(state, _)| state), &self.name);
        let state = match power {
            _ if self.provisioning_state().eq_ignore_ascii_case("Deleting") => {
                return (State::Stopping, format!("Azure is deleting VM {name}"));
            }
            Some("running") => return (State::Running, String::new()),
            Some("stopping" | "stopped" | "deallocating" | "deallocated")
                if has_run || self.failure().is_none() =>
            {
                State::Stopped
            }
            _ => State::Pending,
        };
        let detail = match self.failure() {
            Some(failure) => format!("VM {name} has failed: {}", failure.message),
            None => {
                format!("VM {name} is {}", power.unwrap_or(self.provisioning_state()).to_ascii_lowercase())
            }
        };
        (state, detail)
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.provisioning_state().eq_ignore_ascii_case("Failed").then(|| {
            let (code, message) = self.status("ProvisioningState/failed/").unwrap_or(("InternalError", None));
            ErrorDetail { code: code.into(), message: message.map(String::from) }.operation_failure()
        })
    }

    fn provisioning_state(&self) -> &str {
        self.properties.provisioning_state.as_deref().unwrap_or("in an unknown state")
    }

    /// Finds the status whose code starts with `prefix`. Returns the rest of the code, and the message.
    fn status(&self, prefix: &str) -> Option<(&str, Option<&str>)> {
        let mut statuses = self.properties.instance_view.as_ref()?.statuses.iter().flatten();
        statuses.find_map(|it| Some((it.code.as_deref()?.strip_prefix(prefix)?, it.message.as_deref())))
    }
}

/// A disk or a network interface.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AttachedResource {
    pub name: String,
    managed_by: Option<String>,
    properties: AttachedResourceProperties,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachedResourceProperties {
    provisioning_state: Option<String>,
    virtual_machine: Option<Reference>,
    ip_configurations: Option<Vec<IpConfiguration>>,
    creation_data: Option<CreationData>,
}

#[derive(Deserialize)]
struct IpConfiguration {
    properties: Option<IpProperties>,
}

#[derive(Deserialize)]
struct IpProperties {
    #[serde(rename = "privateIPAddress")]
    private_ip_address: Option<String>,
}

impl AttachedResource {
    /// The ID of the VM that the resource is attached to.
    pub(crate) fn attached_vm_id(&self) -> Option<&str> {
        let vm_id =
            self.managed_by.as_deref().or_else(|| self.properties.virtual_machine.as_ref()?.id.as_deref());
        vm_id.filter(|id| !id.is_empty())
    }

    pub(crate) fn is_from_image(&self) -> bool {
        self.properties.creation_data.as_ref().is_some_and(CreationData::is_from_image)
    }

    pub(crate) fn is_being_deleted(&self) -> bool {
        self.properties
            .provisioning_state
            .as_deref()
            .is_some_and(|state| state.eq_ignore_ascii_case("Deleting"))
    }

    pub(crate) fn address(&self) -> Option<std::net::IpAddr> {
        let mut configurations = self.properties.ip_configurations.iter().flatten();
        configurations.find_map(|it| it.properties.as_ref()?.private_ip_address.as_ref()?.parse().ok())
    }
}
