//! What the driver remembers about one VM, and what it concludes from reading the VM. This module does no I/O.

use std::{collections::BTreeSet, sync::Arc};

use machinist_actuator::{Instance, State};
use machinist_actuator_cloud::{Failure, FailureKind};
use machinist_api::Time;
use tokio::time::Instant;

use crate::{
    arm::ArmClient,
    names,
    network::NetworkState,
    operation::{Operation, OperationStatus},
    rate_limits::VmLimits,
    vm::Vm,
};

/// What the driver remembers about one VM.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct DriverState {
    /// The number of the attempt that Azure last accepted, and its operation.
    pub(crate) create_operation: Option<(u32, Operation)>,
    pub(crate) delete_operation: Option<Operation>,
    pub(crate) deletion_error: Option<String>,
    /// Whether Azure has accepted or reports the VM's final deletion, after which no new VM is created.
    /// `None` until this process has found the VM.
    pub(crate) is_deleting: Option<bool>,
    /// Whether the controller has asked to remove the instance.
    pub(crate) is_removal_requested: bool,
    /// Whether Azure is deleting a VM that never booted, after which a new VM gets its name.
    pub(crate) is_making_room: bool,
    /// The number and the error of an attempt that ended without a VM that could boot. It is kept until Azure
    /// accepts another request, so that the missing VM does not count as gone.
    pub(crate) failed_attempt: Option<(u32, Failure)>,
    /// Whether nothing that an earlier VM left behind can be in the way of a new VM.
    pub(crate) is_ready_for_new_vm: bool,
    /// The VM's [version](Vm::version) at the last poll, or `None` if the VM was missing, and the time of
    /// that poll.
    pub(crate) last_poll: Option<(Option<String>, Instant)>,
    /// When the newest VM that this process knows under the instance's name was created.
    pub(crate) newest_vm: Option<Time>,
    pub(crate) network: NetworkState,
    /// The data disks that were created with the VM, as far as this process has seen them.
    pub(crate) data_disks: BTreeSet<String>,
    pub(crate) has_foreign_disks: bool,
    pub(crate) was_seen_running: bool,
    limits: Option<Arc<VmLimits>>,
}

impl DriverState {
    pub(crate) fn limits(&mut self, arm: &ArmClient) -> Arc<VmLimits> {
        self.limits.get_or_insert_with(|| Arc::new(arm.new_vm_limits())).clone()
    }

    /// Whether the VM is of no use, and may be deleted to launch the instance again.
    pub(crate) fn may_replace(&self, instance: &Instance, vm: &Vm) -> bool {
        self.may_launch_again(instance) && !self.is_superseded(vm) && vm.has_failed_before_boot(instance)
    }

    /// Whether a lagging read has returned an earlier VM. A deletion by name would hit the newer VM.
    pub(crate) fn is_superseded(&self, vm: &Vm) -> bool {
        vm.created_at().is_some_and(|created| Some(created) < self.newest_vm)
    }

    /// Returns the instance's state, a detail message, and the failure of its launch.
    pub(crate) fn record_found(&mut self, instance: &Instance, vm: &Vm) -> (State, String, Option<Failure>) {
        let (mut state, mut detail) = vm.state(instance.has_run);
        self.newest_vm = self.newest_vm.max(vm.created_at());
        self.was_seen_running |= state == State::Running;
        // Azure no longer shows the error of a VM that it is deleting, and an earlier process may have seen it.
        self.is_making_room = vm.is_deleting()
            && self.may_launch_again(instance)
            && (self.failed_attempt.is_some() || vm.is_unallocated());
        if self.is_making_room {
            let waiting = waiting_for_room(&vm.name);
            (state, detail) = (State::Pending, waiting.message.clone());
            self.failed_attempt.get_or_insert((vm.attempt(), waiting));
        } else {
            let failure = vm.failure().filter(|_| self.may_replace(instance, vm));
            self.failed_attempt = failure.map(|failure| (vm.attempt(), failure));
        }
        self.is_deleting = Some(state == State::Stopping);
        // The operation is kept until the VM runs or shows its error. Azure may delete a VM that it failed to
        // create, and then only the operation has the error.
        let shows_error = self.failed_attempt.is_some() && !self.is_making_room;
        self.create_operation.take_if(|_| state != State::Pending || shows_error);
        self.last_poll = Some((Some(vm.version()), Instant::now()));
        self.record_attached(instance, vm);
        // Any other failed VM stays, so no other candidate can be tried.
        let other_failure = vm.failure().filter(|_| state == State::Pending).map(|it| it.ruling_out(None));
        (state, detail, self.launch_failure(instance).or(other_failure))
    }

    /// Records the status of the operation that was to create a VM that is not found.
    pub(crate) fn record_create_operation(&mut self, attempt: u32, status: OperationStatus) {
        // Azure may have accepted a later attempt while the status was read.
        if self.create_operation.take_if(|(number, _)| *number == attempt).is_none() {
            return;
        }
        match status {
            OperationStatus::Running(operation) => self.create_operation = Some((attempt, operation)),
            OperationStatus::Failed(failure) => self.failed_attempt = Some((attempt, failure)),
            OperationStatus::Succeeded | OperationStatus::Unknown => {}
        }
    }

    /// The error of another attempt says nothing about the stored attempt, which is still to be sent.
    pub(crate) fn launch_failure(&self, instance: &Instance) -> Option<Failure> {
        let (number, failure) = self.failed_attempt.as_ref()?;
        let stored = instance.attempt.as_ref().map_or(0, |attempt| attempt.number);
        Some(if *number == stored { failure.clone() } else { waiting_for_room(&names::vm(instance)) })
    }

    fn may_launch_again(&self, instance: &Instance) -> bool {
        !(instance.has_run || self.was_seen_running || instance.removal_begun || self.is_removal_requested)
    }

    fn record_attached(&mut self, instance: &Instance, vm: &Vm) {
        let prefix = names::interface(instance);
        let interface = vm.interface_names().find(|name| name.starts_with(&prefix));
        self.network.record_attached(interface);
        self.data_disks.extend(vm.own_data_disks(instance));
        self.has_foreign_disks = vm.has_foreign_disks(instance);
        self.is_ready_for_new_vm = false;
    }
}

pub(crate) fn waiting_for_room(vm_name: &str) -> Failure {
    let message = format!("VM {vm_name} never ran, and is created again once Azure has deleted it");
    Failure::new(FailureKind::Queued, message)
}

#[cfg(test)]
mod tests;
