//! A VM's disks and interface. Azure is told to delete the OS disk and the interface with it, and does not always.
//! It always leaves the data disks that came with the image.

use http::Method;
use machinist_actuator_cloud::{Failure, Memo, Pace};

use crate::{
    arm::Arm,
    driver::Subject,
    names::{self, DISKS, INTERFACES, Kind},
    wire::Part,
};

pub(crate) struct Parts {
    /// The names of the group's interfaces, for when we never learnt what Azure called a VM's.
    interfaces: Memo<Vec<String>>,
    /// The names of the group's disks that were made from an image.
    image_disks: Memo<Vec<String>>,
    pace: Pace,
}

impl Parts {
    pub(crate) fn new(pace: Pace) -> Self {
        Self { interfaces: Memo::new(pace.poll), image_disks: Memo::new(pace.poll), pace }
    }

    /// Says what is still there.
    pub(crate) async fn remove(&self, arm: &Arm, subject: &Subject) -> Result<Option<String>, Failure> {
        let interfaces = self.interfaces_of(arm, subject).await?.into_iter().map(|name| (INTERFACES, name));
        let (vm_id, mut left) = (arm.place.vm_id(&names::vm(&subject.instance)), Vec::new());
        let disks =
            self.data_disks_of(arm, subject).await?.into_iter().chain([names::disk(&subject.instance)]);
        for (kind, name) in interfaces.chain(disks.map(|name| (DISKS, name))) {
            if remove_one(arm, kind, &name, &vm_id).await? {
                left.push(name);
            }
        }
        Ok((!left.is_empty())
            .then(|| format!("its VM is gone, and Azure is deleting {}", left.join(" and "))))
    }

    async fn interfaces_of(&self, arm: &Arm, subject: &Subject) -> Result<Vec<String>, Failure> {
        if let Some(name) = subject.notes.lock().interface.clone() {
            return Ok(vec![name]);
        }
        let list = list(arm, "list network interfaces", INTERFACES, |_| true);
        let (all, asked_for) = (
            self.interfaces.get_expiring("", list, |_| self.pace.poll).await?,
            names::interface(&subject.instance),
        );
        let ours: Vec<_> = all.into_iter().filter(|name| name.starts_with(&asked_for)).collect();
        Ok(if ours.is_empty() { vec![asked_for] } else { ours })
    }

    /// Azure names them after the VM. So does its portal with an empty disk that a person adds, which stays.
    async fn data_disks_of(&self, arm: &Arm, subject: &Subject) -> Result<Vec<String>, Failure> {
        if subject.notes.lock().lacks_data_disks {
            return Ok(Vec::new());
        }
        let list = list(arm, "list disks", DISKS, Part::is_from_image);
        let mut disks = self.image_disks.get_expiring("", list, |_| self.pace.poll).await?;
        let prefix = format!("{}_", names::vm(&subject.instance));
        disks.retain(|name| name.starts_with(&prefix));
        Ok(disks)
    }
}

async fn list(arm: &Arm, what: &str, kind: Kind, wanted: fn(&Part) -> bool) -> Result<Vec<String>, Failure> {
    match arm.list::<Part>(what, arm.url_of(kind, &[])).await {
        Ok(parts) => Ok(parts.into_iter().filter(wanted).map(|part| part.name).collect()),
        Err(refusal) if refusal.absence().is_some() => Ok(Vec::new()),
        Err(refusal) => Err(refusal.into()),
    }
}

/// True if it is still there. One that somebody has attached to another VM is theirs now.
async fn remove_one(arm: &Arm, kind: Kind, name: &str, vm_id: &str) -> Result<bool, Failure> {
    let url = arm.url_of(kind, &[name]);
    let part: Part = match arm.get(&format!("read {name}"), &url).await {
        Err(refusal) if refusal.absence().is_some() => return Ok(false),
        part => part?,
    };
    if part.holder().is_some_and(|holder| !holder.eq_ignore_ascii_case(vm_id)) {
        return Ok(false);
    }
    if !part.is_being_deleted() {
        arm.call(&format!("delete {name}"), Method::DELETE, &url, None).await?;
    }
    Ok(true)
}
