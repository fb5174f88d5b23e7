//! Looking at VMs. A list may be wrongly empty, so only a VM's own URL can say that it is missing.

use std::{collections::HashMap, net::IpAddr, time::Duration};

use machinist_actuator::{Instance, Listed, Report, State};
use machinist_actuator_cloud::{Absence, Failure, Fault, Sighting};
use machinist_api::machine::{Address, AddressType};
use tokio::time::Instant;

use crate::{
    TAGS,
    arm::Arm,
    driver::Subject,
    names::{self, INTERFACES, VMS},
    operation::{Operation, Progress},
    wire::{Part, Vm},
};

/// Up to so many are cheaper to look at than to list.
const FEW: usize = 8;
/// A list does not show that a VM has been shut down from within.
const LIST_SUFFICES_FOR: Duration = Duration::from_mins(10);

/// What we have learnt of one VM.
#[derive(Clone, Default)]
pub struct Notes {
    pub(crate) creation: Option<Operation>,
    pub(crate) deletion: Option<Operation>,
    /// Whether Azure has agreed to delete it, or showed that it is doing so. None until this process has found it.
    pub(crate) is_going: Option<bool>,
    pub(crate) interface: Option<String>,
    /// Whether it has been seen running without any data disk from its image.
    pub(crate) lacks_data_disks: bool,
    /// Why its creation ended without a VM.
    pub(crate) setback: Option<Failure>,
    /// Its [version](Vm::version) at the last look, or none if it was missing, and when that was.
    pub(crate) glance: Option<(Option<String>, Instant)>,
    failed_deletion: Option<String>,
    address: Option<IpAddr>,
}

pub(crate) async fn look(arm: &Arm, subject: &Subject) -> Result<Sighting, Failure> {
    let (instance, name) = (&subject.instance, names::vm(&subject.instance));
    let deletion = subject.notes.lock().deletion.clone();
    let progress = follow(arm, deletion).await?;
    if let Progress::Running(operation) = progress {
        subject.notes.lock().deletion = Some(operation);
        return Ok(Ok(report(arm, subject, State::Stopping, format!("Azure is deleting VM {name}"))).into());
    }
    if let Progress::Failed(failure) = &progress {
        let mut notes = subject.notes.lock();
        (notes.deletion, notes.is_going, notes.failed_deletion) =
            (None, Some(false), Some(failure.message.clone()));
    }

    let mut url = arm.url_of(VMS, &[&name]);
    url.query_pairs_mut().append_pair("$expand", "instanceView");
    let refusal = match arm.get::<Vm>(&format!("read VM {name}"), &url).await {
        Ok(vm) => return found(arm, subject, &vm).await,
        Err(refusal) => refusal,
    };
    subject.notes.lock().glance = refusal.absence().map(|_| (None, Instant::now()));
    let absence = refusal.absence().ok_or(refusal)?;
    if let Progress::Succeeded = progress {
        return Ok(Ok(report(arm, subject, State::Gone, format!("Azure has deleted VM {name}"))).into());
    }
    let was_going = subject.notes.lock().is_going.unwrap_or(instance.has_run && instance.removal_begun);
    missing(
        arm,
        subject,
        if was_going && absence == Absence::Unexplained { Absence::Expected } else { absence },
    )
    .await
}

/// Those that have changed by the group's list, or have not been looked at for long.
pub(crate) async fn sift(arm: &Arm, mut resting: Vec<Subject>) -> Vec<Subject> {
    if resting.len() > FEW
        && let Ok(vms) = all(arm).await
    {
        let versions: HashMap<_, _> =
            vms.iter().map(|vm| (vm.name.to_ascii_lowercase(), vm.version())).collect();
        resting.retain(|subject| {
            let listed = versions.get(&names::vm(&subject.instance));
            let is_current = |(version, at): &(Option<_>, Instant)| {
                version.as_ref() == listed && at.elapsed() < LIST_SUFFICES_FOR
            };
            !subject.notes.lock().glance.as_ref().is_some_and(is_current)
        });
    }
    resting
}

/// A list does not show the power, so each counts as pending unless it is being deleted.
pub(crate) async fn list(arm: &Arm) -> Result<Vec<Listed>, Failure> {
    let listed = |vm: &Vm| {
        let report = Report {
            provider_id: arm.place.provider_id(&vm.name),
            node_name: Some(vm.name.clone()),
            ..Report::new(vm.state(true).0, "")
        };
        // A copy has the tags, but cannot have the name.
        TAGS.listed(&vm.tags(), &arm.place.scope(), report).filter(|it| names::vm(&it.instance) == vm.name)
    };
    Ok(all(arm).await?.iter().filter_map(listed).collect())
}

pub(crate) fn report(arm: &Arm, subject: &Subject, state: State, mut detail: String) -> Report {
    let (name, notes) = (names::vm(&subject.instance), subject.notes.lock());
    if let Some(why) = notes.failed_deletion.as_ref().filter(|_| state != State::Gone) {
        let joint = if detail.is_empty() { "" } else { "; " };
        detail = format!("{detail}{joint}an earlier try to delete it failed: {why}");
    }
    let addresses = notes.address.map(|ip| (AddressType::InternalIP, ip.to_string())).into_iter();
    let addresses = addresses.chain([(AddressType::Hostname, name.clone())]);
    Report {
        provider_id: arm.place.provider_id(&name),
        addresses: addresses.map(|(type_, address)| Address { type_, address }).collect(),
        node_name: Some(name),
        ..Report::new(state, detail)
    }
}

async fn all(arm: &Arm) -> Result<Vec<Vm>, Failure> {
    Ok(arm.list(&format!("list the VMs of {}", arm.place.group), arm.url_of(VMS, &[])).await?)
}

async fn follow(arm: &Arm, operation: Option<Operation>) -> Result<Progress, Failure> {
    match operation {
        Some(operation) => operation.follow(arm).await,
        None => Ok(Progress::Lost),
    }
}

async fn found(arm: &Arm, subject: &Subject, vm: &Vm) -> Result<Sighting, Failure> {
    let instance = &subject.instance;
    require_ours(instance, vm).inspect_err(|_| subject.notes.lock().glance = None)?;
    let (state, detail) = vm.state(instance.has_run);
    let ours = names::interface(instance);
    let interface = vm.interface_names().find(|name| name.starts_with(&ours));
    let lacks_address = state == State::Running && subject.notes.lock().address.is_none();
    let address = match interface.filter(|_| lacks_address) {
        // The VM runs whether or not this can be read, and the next look tries again.
        Some(name) => arm.get::<Part>("read an interface", &arm.url_of(INTERFACES, &[name])).await.ok(),
        None => None,
    };
    {
        let mut notes = subject.notes.lock();
        notes.address = notes.address.or(address.as_ref().and_then(Part::address));
        notes.interface = interface.map(String::from).or(notes.interface.take());
        notes.lacks_data_disks |= state == State::Running && !vm.has_data_disks_from_image();
        notes.is_going = Some(state == State::Stopping);
        // A creation that fails may take its VM with it, and then only the operation can say why.
        notes.creation.take_if(|_| state != State::Pending);
        notes.setback = None;
        notes.glance = Some((Some(vm.version()), Instant::now()));
    }
    let report = Report {
        failure_domain: vm.zone(),
        interruptible: vm.is_spot(),
        ..report(arm, subject, state, detail)
    };
    Ok(Sighting { found: Ok(report), setback: vm.failure().filter(|_| state == State::Pending) })
}

fn require_ours(instance: &Instance, vm: &Vm) -> Result<(), Failure> {
    let tags = vm.tags();
    match TAGS.owner(&tags) {
        _ if TAGS.identify(&tags, instance) => Ok(()),
        Some((name, _)) => {
            Err(Failure::new(Fault::Foreign, format!("VM {} was made for another {name}", vm.name)))
        }
        None => Err(TAGS.lost(&format!("VM {}", vm.name), instance)),
    }
}

/// A creation that is still under way, or has failed, explains more than the VM's absence does.
async fn missing(arm: &Arm, subject: &Subject, absence: Absence) -> Result<Sighting, Failure> {
    let creation = subject.notes.lock().creation.clone();
    match follow(arm, creation).await? {
        Progress::Running(operation) => {
            subject.notes.lock().creation = Some(operation);
            return Ok(Ok(report(arm, subject, State::Pending, "Azure is creating its VM".into())).into());
        }
        Progress::Failed(failure) => subject.notes.lock().setback = Some(failure),
        Progress::Succeeded | Progress::Lost => {}
    }
    let mut notes = subject.notes.lock();
    notes.creation = None;
    Ok(Sighting { found: Err(absence), setback: notes.setback.clone() })
}
