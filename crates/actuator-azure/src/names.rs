//! The names of Azure resources. Every name is derived from the object's name and token, so no name is lost
//! in a crash.

use machinist_actuator::{Error, Instance};
use machinist_actuator_cloud::tags::fingerprint;
use machinist_api::ProviderId;

/// A resource type, and the API version that machinist uses for it.
#[derive(Clone, Copy)]
pub(crate) struct ResourceType {
    pub path: &'static str,
    pub version: &'static str,
}

pub(crate) const VMS: ResourceType =
    ResourceType { path: "Microsoft.Compute/virtualMachines", version: "2024-07-01" };
pub(crate) const DISKS: ResourceType =
    ResourceType { path: "Microsoft.Compute/disks", version: "2024-03-02" };
pub(crate) const INTERFACES: ResourceType =
    ResourceType { path: "Microsoft.Network/networkInterfaces", version: "2024-05-01" };

/// A subscription ID and a resource group name, in lower case.
pub(crate) struct ResourceGroup {
    pub subscription: String,
    pub name: String,
}

impl ResourceGroup {
    /// Parses `subscription/group`. Both parts are user input and are used in URL paths, so they are
    /// validated.
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        let is_name = |name: &str| {
            name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.()".contains(c))
                && name.ends_with(|c: char| c != '.')
        };
        match text.split_once('/').filter(|(subscription, group)| is_name(subscription) && is_name(group)) {
            Some((subscription, group)) => Ok(Self { subscription: subscription.into(), name: group.into() }),
            None => Err(Error::Blocked(format!(
                "{text:?} is not a valid subscription ID and resource group name"
            ))),
        }
    }

    /// Objects store this value, so its format must not change.
    pub(crate) fn scope(&self) -> String {
        format!("azure:{}:{}", self.subscription, self.name)
    }

    pub(crate) fn id(&self) -> String {
        format!("/subscriptions/{}/resourceGroups/{}", self.subscription, self.name)
    }

    pub(crate) fn vm_id(&self, name: &str) -> String {
        format!("{}/providers/{}/{name}", self.id(), VMS.path)
    }

    pub(crate) fn provider_id(&self, name: &str) -> Option<ProviderId> {
        ProviderId::new(format!("azure://{}", self.vm_id(name)))
    }
}

/// The VM's name is also its host name, and a host name would be cut off at the first dot.
pub(crate) fn vm(instance: &Instance) -> String {
    instance.host_name().replace('.', "-")
}

pub(crate) fn disk(instance: &Instance) -> String {
    attached_resource(instance, "os")
}

/// Azure may append a suffix to this name.
pub(crate) fn interface(instance: &Instance) -> String {
    attached_resource(instance, "nic")
}

/// The request that creates a VM cannot tag its disk or its network interface, so their names prove who owns
/// them.
fn attached_resource(instance: &Instance, suffix: &str) -> String {
    format!("{:.36}-{:.20}-{suffix}", vm(instance), fingerprint(instance))
}
