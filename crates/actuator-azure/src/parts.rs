//! A VM's disk and interface. Azure is told to delete them with it, and does not always.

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
    pace: Pace,
}

impl Parts {
    pub(crate) fn new(pace: Pace) -> Self {
        Self { interfaces: Memo::new(pace.poll), pace }
    }

    /// Says what is still there.
    pub(crate) async fn remove(&self, arm: &Arm, subject: &Subject) -> Result<Option<String>, Failure> {
        let interfaces = self.interfaces_of(arm, subject).await?.into_iter().map(|name| (INTERFACES, name));
        let (vm_id, mut left) = (arm.place.vm_id(&names::vm(&subject.instance)), Vec::new());
        for (kind, name) in interfaces.chain([(DISKS, names::disk(&subject.instance))]) {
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
        let list = async {
            match arm.list::<Part>("list network interfaces", arm.url_of(INTERFACES, &[])).await {
                Ok(interfaces) => Ok(interfaces.into_iter().map(|interface| interface.name).collect()),
                Err(refusal) if refusal.absence().is_some() => Ok(Vec::new()),
                Err(refusal) => Err(refusal.into()),
            }
        };
        let (all, asked_for) = (
            self.interfaces.get_expiring("", list, |_| self.pace.poll).await?,
            names::interface(&subject.instance),
        );
        let ours: Vec<_> = all.into_iter().filter(|name| name.starts_with(&asked_for)).collect();
        Ok(if ours.is_empty() { vec![asked_for] } else { ours })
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
