//! What things are called. All follows from the object's name and token, so a crash loses none of it.

use machinist_actuator::{Error, Instance};
use machinist_actuator_cloud::tags::fingerprint;
use machinist_api::ProviderId;

/// A kind of resource, and the version of its API that we speak.
#[derive(Clone, Copy)]
pub(crate) struct Kind {
    pub path: &'static str,
    pub version: &'static str,
}

pub(crate) const VMS: Kind = Kind { path: "Microsoft.Compute/virtualMachines", version: "2024-07-01" };
pub(crate) const DISKS: Kind = Kind { path: "Microsoft.Compute/disks", version: "2024-03-02" };
pub(crate) const INTERFACES: Kind =
    Kind { path: "Microsoft.Network/networkInterfaces", version: "2024-05-01" };

/// A resource group, in lower case.
pub(crate) struct Place {
    pub subscription: String,
    pub group: String,
}

impl Place {
    /// A user has written both parts, and they go into paths.
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        let is_name = |name: &str| {
            name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.()".contains(c))
                && name.ends_with(|c: char| c != '.')
        };
        match text.split_once('/').filter(|(subscription, group)| is_name(subscription) && is_name(group)) {
            Some((subscription, group)) => {
                Ok(Self { subscription: subscription.into(), group: group.into() })
            }
            None => Err(Error::Blocked(format!("{text:?} is not a subscription and a resource group"))),
        }
    }

    /// Objects store it, so its form is fixed.
    pub(crate) fn scope(&self) -> String {
        format!("azure:{}:{}", self.subscription, self.group)
    }

    pub(crate) fn id(&self) -> String {
        format!("/subscriptions/{}/resourceGroups/{}", self.subscription, self.group)
    }

    pub(crate) fn vm_id(&self, name: &str) -> String {
        format!("{}/providers/{}/{name}", self.id(), VMS.path)
    }

    pub(crate) fn provider_id(&self, name: &str) -> Option<ProviderId> {
        ProviderId::new(format!("azure://{}", self.vm_id(name)))
    }
}

/// It is the host's name too, which would end at a dot.
pub(crate) fn vm(instance: &Instance) -> String {
    instance.host_name().replace('.', "-")
}

pub(crate) fn disk(instance: &Instance) -> String {
    part(instance, "os")
}

/// Azure may add a suffix of its own.
pub(crate) fn interface(instance: &Instance) -> String {
    part(instance, "nic")
}

/// These cannot be tagged in the VM's request, so the name is the proof of whose they are.
fn part(instance: &Instance, role: &str) -> String {
    format!("{:.36}-{:.20}-{role}", vm(instance), fingerprint(instance))
}
