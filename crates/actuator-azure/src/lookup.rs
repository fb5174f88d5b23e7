//! Polls VMs. A list response can wrongly be empty, so only a request for the VM itself can show that the VM
//! is missing.

use std::{collections::HashMap, net::IpAddr, time::Duration};

use machinist_actuator::{Instance, Listed, Report, State};
use machinist_actuator_cloud::{Failure, FailureKind, NotFound, Observation};
use machinist_api::machine::{Address, AddressType};
use tokio::time::Instant;

use crate::{
    TAGS,
    arm::ArmClient,
    driver::TrackedInstance,
    models::{AttachedResource, Vm},
    names::{self, INTERFACES, VMS},
    operation::{Operation, OperationStatus},
};

/// Up to this many VMs, reading each VM is cheaper than listing the resource group.
const MAX_VMS_WITHOUT_LIST: usize = 8;
/// An idle VM is read individually at least this often, because a list does not show that a VM was shut down
/// from inside its operating system.
const MAX_TIME_BETWEEN_READS: Duration = Duration::from_mins(10);

/// What the driver remembers about one VM.
#[derive(Clone, Default)]
pub struct DriverState {
    pub(crate) create_operation: Option<Operation>,
    pub(crate) delete_operation: Option<Operation>,
    /// Whether Azure has accepted a deletion of the VM, or reports that it is deleting the VM. `None` until
    /// this process has found the VM.
    pub(crate) is_deleting: Option<bool>,
    pub(crate) interface: Option<String>,
    /// Whether the VM has been seen running without any data disk from its image.
    pub(crate) lacks_data_disks: bool,
    /// The error of a create operation that ended without a VM.
    pub(crate) launch_failure: Option<Failure>,
    /// The VM's [version](Vm::version) at the last poll, or `None` if the VM was missing, and the time of
    /// that poll.
    pub(crate) last_poll: Option<(Option<String>, Instant)>,
    deletion_error: Option<String>,
    address: Option<IpAddr>,
}

pub(crate) async fn poll(arm: &ArmClient, tracked: &TrackedInstance) -> Result<Observation, Failure> {
    let (instance, name) = (&tracked.instance, names::vm(&tracked.instance));
    let delete_operation = tracked.driver_state.lock().delete_operation.clone();
    let operation_status = poll_operation(arm, delete_operation).await?;
    if let OperationStatus::Running(operation) = operation_status {
        tracked.driver_state.lock().delete_operation = Some(operation);
        return Ok(Ok(report(arm, tracked, State::Stopping, format!("Azure is deleting VM {name}"))).into());
    }
    if let OperationStatus::Failed(failure) = &operation_status {
        let mut driver_state = tracked.driver_state.lock();
        (driver_state.delete_operation, driver_state.is_deleting, driver_state.deletion_error) =
            (None, Some(false), Some(failure.message.clone()));
    }

    let mut url = arm.url_of(VMS, &[&name]);
    url.query_pairs_mut().append_pair("$expand", "instanceView");
    let error = match arm.get::<Vm>(&format!("read VM {name}"), &url).await {
        Ok(vm) => return observe_found(arm, tracked, &vm).await,
        Err(error) => error,
    };
    tracked.driver_state.lock().last_poll = error.not_found().map(|_| (None, Instant::now()));
    let reason = error.not_found().ok_or(error)?;
    if let OperationStatus::Succeeded = operation_status {
        return Ok(Ok(report(arm, tracked, State::Gone, format!("Azure has deleted VM {name}"))).into());
    }
    let was_deleting =
        tracked.driver_state.lock().is_deleting.unwrap_or(instance.has_run && instance.removal_begun);
    observe_missing(
        arm,
        tracked,
        if was_deleting && reason == NotFound::Unexplained { NotFound::AfterRemoval } else { reason },
    )
    .await
}

/// Keeps the VMs that have changed according to the resource group's list, or that have not been polled for a
/// long time.
pub(crate) async fn filter_idle(arm: &ArmClient, mut idle: Vec<TrackedInstance>) -> Vec<TrackedInstance> {
    if idle.len() > MAX_VMS_WITHOUT_LIST
        && let Ok(vms) = list_vms(arm).await
    {
        let versions: HashMap<_, _> =
            vms.iter().map(|vm| (vm.name.to_ascii_lowercase(), vm.version())).collect();
        idle.retain(|tracked| {
            let listed = versions.get(&names::vm(&tracked.instance));
            let is_current = |(version, at): &(Option<_>, Instant)| {
                version.as_ref() == listed && at.elapsed() < MAX_TIME_BETWEEN_READS
            };
            !tracked.driver_state.lock().last_poll.as_ref().is_some_and(is_current)
        });
    }
    idle
}

/// A list does not include the power state, so each VM is reported as pending unless it is being deleted.
pub(crate) async fn list(arm: &ArmClient) -> Result<Vec<Listed>, Failure> {
    let listed = |vm: &Vm| {
        let report = Report {
            provider_id: arm.resource_group.provider_id(&vm.name),
            node_name: Some(vm.name.clone()),
            ..Report::new(vm.state(true).0, "")
        };
        // A copy of a VM has the same tags, but cannot have the same name.
        TAGS.to_listed(&vm.tags(), &arm.resource_group.scope(), report)
            .filter(|it| names::vm(&it.instance) == vm.name)
    };
    Ok(list_vms(arm).await?.iter().filter_map(listed).collect())
}

pub(crate) fn report(arm: &ArmClient, tracked: &TrackedInstance, state: State, mut detail: String) -> Report {
    let (name, driver_state) = (names::vm(&tracked.instance), tracked.driver_state.lock());
    if let Some(cause) = driver_state.deletion_error.as_ref().filter(|_| state != State::Gone) {
        let separator = if detail.is_empty() { "" } else { "; " };
        detail = format!("{detail}{separator}an earlier attempt to delete the VM failed: {cause}");
    }
    let addresses = driver_state.address.map(|ip| (AddressType::InternalIP, ip.to_string())).into_iter();
    let addresses = addresses.chain([(AddressType::Hostname, name.clone())]);
    Report {
        provider_id: arm.resource_group.provider_id(&name),
        addresses: addresses.map(|(type_, address)| Address { type_, address }).collect(),
        node_name: Some(name),
        ..Report::new(state, detail)
    }
}

async fn list_vms(arm: &ArmClient) -> Result<Vec<Vm>, Failure> {
    Ok(arm.list(&format!("list the VMs of {}", arm.resource_group.name), arm.url_of(VMS, &[])).await?)
}

async fn poll_operation(arm: &ArmClient, operation: Option<Operation>) -> Result<OperationStatus, Failure> {
    match operation {
        Some(operation) => operation.poll(arm).await,
        None => Ok(OperationStatus::Unknown),
    }
}

async fn observe_found(arm: &ArmClient, tracked: &TrackedInstance, vm: &Vm) -> Result<Observation, Failure> {
    let instance = &tracked.instance;
    require_owned(instance, vm).inspect_err(|_| tracked.driver_state.lock().last_poll = None)?;
    let (state, detail) = vm.state(instance.has_run);
    let prefix = names::interface(instance);
    let interface = vm.interface_names().find(|name| name.starts_with(&prefix));
    let lacks_address = state == State::Running && tracked.driver_state.lock().address.is_none();
    let address = match interface.filter(|_| lacks_address) {
        // A failure to read the address is ignored: the VM is running anyway, and the next poll tries again.
        Some(name) => arm
            .get::<AttachedResource>("read a network interface", &arm.url_of(INTERFACES, &[name]))
            .await
            .ok(),
        None => None,
    };
    {
        let mut driver_state = tracked.driver_state.lock();
        driver_state.address = driver_state.address.or(address.as_ref().and_then(AttachedResource::address));
        driver_state.interface = interface.map(String::from).or(driver_state.interface.take());
        driver_state.lacks_data_disks |= state == State::Running && !vm.has_data_disks_from_image();
        driver_state.is_deleting = Some(state == State::Stopping);
        // The operation is kept while the VM is pending. A failed creation may delete the VM, and then only
        // the operation has the error.
        driver_state.create_operation.take_if(|_| state != State::Pending);
        driver_state.launch_failure = None;
        driver_state.last_poll = Some((Some(vm.version()), Instant::now()));
    }
    let report = Report {
        failure_domain: vm.zone(),
        interruptible: vm.is_spot(),
        ..report(arm, tracked, state, detail)
    };
    Ok(Observation { found: Ok(report), launch_failure: vm.failure().filter(|_| state == State::Pending) })
}

fn require_owned(instance: &Instance, vm: &Vm) -> Result<(), Failure> {
    let tags = vm.tags();
    match TAGS.owner(&tags) {
        _ if TAGS.matches(&tags, instance) => Ok(()),
        Some((name, _)) => Err(Failure::new(
            FailureKind::Foreign,
            format!("VM {} belongs to another instance of {name}", vm.name),
        )),
        None => Err(TAGS.missing_tags_failure(&format!("VM {}", vm.name), instance)),
    }
}

/// Handles a VM that was not found. If its create operation is still running or has failed, the operation's
/// status is reported, because that status explains why there is no VM.
async fn observe_missing(
    arm: &ArmClient,
    tracked: &TrackedInstance,
    reason: NotFound,
) -> Result<Observation, Failure> {
    let create_operation = tracked.driver_state.lock().create_operation.clone();
    match poll_operation(arm, create_operation).await? {
        OperationStatus::Running(operation) => {
            tracked.driver_state.lock().create_operation = Some(operation);
            return Ok(Ok(report(arm, tracked, State::Pending, "Azure is creating the VM".into())).into());
        }
        OperationStatus::Failed(failure) => tracked.driver_state.lock().launch_failure = Some(failure),
        OperationStatus::Succeeded | OperationStatus::Unknown => {}
    }
    let mut driver_state = tracked.driver_state.lock();
    driver_state.create_operation = None;
    Ok(Observation { found: Err(reason), launch_failure: driver_state.launch_failure.clone() })
}
