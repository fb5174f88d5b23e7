//! Deletes the disks and the network interface that remain after a VM is gone. The create request tells Azure
//! to delete the OS disk and the interface with the VM, but Azure sometimes does not. Azure never deletes the
//! data disks that came from the image.

use http::Method;
use machinist_actuator_cloud::{Failure, PollConfig, TtlCache};

use crate::{
    arm::ArmClient,
    driver::TrackedInstance,
    models::AttachedResource,
    names::{self, DISKS, INTERFACES, ResourceType},
};

pub(crate) struct LeftoverCleaner {
    /// The names of the resource group's network interfaces. They are used when this process never saw the
    /// name that Azure gave to a VM's interface.
    interfaces: TtlCache<Vec<String>>,
    /// The names of the resource group's disks that were created from an image.
    image_disks: TtlCache<Vec<String>>,
    poll_config: PollConfig,
}

impl LeftoverCleaner {
    pub(crate) fn new(poll_config: PollConfig) -> Self {
        Self {
            interfaces: TtlCache::new(poll_config.interval),
            image_disks: TtlCache::new(poll_config.interval),
            poll_config,
        }
    }

    /// Starts deleting the VM's leftover resources. Returns a message that names the resources that still
    /// exist.
    pub(crate) async fn remove(
        &self,
        arm: &ArmClient,
        tracked: &TrackedInstance,
    ) -> Result<Option<String>, Failure> {
        let interfaces = self.interfaces_of(arm, tracked).await?.into_iter().map(|name| (INTERFACES, name));
        let (vm_id, mut remaining) = (arm.resource_group.vm_id(&names::vm(&tracked.instance)), Vec::new());
        let disks =
            self.data_disks_of(arm, tracked).await?.into_iter().chain([names::disk(&tracked.instance)]);
        for (resource_type, name) in interfaces.chain(disks.map(|name| (DISKS, name))) {
            if remove_one(arm, resource_type, &name, &vm_id).await? {
                remaining.push(name);
            }
        }
        Ok((!remaining.is_empty())
            .then(|| format!("the VM is gone, and Azure is deleting {}", remaining.join(" and "))))
    }

    async fn interfaces_of(
        &self,
        arm: &ArmClient,
        tracked: &TrackedInstance,
    ) -> Result<Vec<String>, Failure> {
        if let Some(name) = tracked.driver_state.lock().interface.clone() {
            return Ok(vec![name]);
        }
        let list = list(arm, "list network interfaces", INTERFACES, |_| true);
        let (all, requested_name) = (
            self.interfaces.get_with_ttl("", list, |_| self.poll_config.interval).await?,
            names::interface(&tracked.instance),
        );
        let matching: Vec<_> = all.into_iter().filter(|name| name.starts_with(&requested_name)).collect();
        Ok(if matching.is_empty() { vec![requested_name] } else { matching })
    }

    /// Azure names the image's data disks after the VM. The Azure portal uses the same prefix for an empty
    /// disk that a user adds, and such a disk must not be deleted.
    async fn data_disks_of(
        &self,
        arm: &ArmClient,
        tracked: &TrackedInstance,
    ) -> Result<Vec<String>, Failure> {
        if tracked.driver_state.lock().lacks_data_disks {
            return Ok(Vec::new());
        }
        let list = list(arm, "list disks", DISKS, AttachedResource::is_from_image);
        let mut disks = self.image_disks.get_with_ttl("", list, |_| self.poll_config.interval).await?;
        let prefix = format!("{}_", names::vm(&tracked.instance));
        disks.retain(|name| name.starts_with(&prefix));
        Ok(disks)
    }
}

async fn list(
    arm: &ArmClient,
    action: &str,
    resource_type: ResourceType,
    wanted: fn(&AttachedResource) -> bool,
) -> Result<Vec<String>, Failure> {
    match arm.list::<AttachedResource>(action, arm.url_of(resource_type, &[])).await {
        Ok(resources) => Ok(resources.into_iter().filter(wanted).map(|resource| resource.name).collect()),
        Err(error) if error.not_found().is_some() => Ok(Vec::new()),
        Err(error) => Err(error.into()),
    }
}

/// Starts deleting a resource, and returns true if the resource still exists. A resource that has been
/// attached to another VM is not deleted, and returns false.
async fn remove_one(
    arm: &ArmClient,
    resource_type: ResourceType,
    name: &str,
    vm_id: &str,
) -> Result<bool, Failure> {
    let url = arm.url_of(resource_type, &[name]);
    let resource: AttachedResource = match arm.get(&format!("read {name}"), &url).await {
        Err(error) if error.not_found().is_some() => return Ok(false),
        resource => resource?,
    };
    if resource.attached_vm_id().is_some_and(|id| !id.eq_ignore_ascii_case(vm_id)) {
        return Ok(false);
    }
    if !resource.is_being_deleted() {
        arm.call(&format!("delete {name}"), Method::DELETE, &url, None).await?;
    }
    Ok(true)
}
