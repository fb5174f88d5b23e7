//! The resources of one resource group, and the operations on them.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::*;
use crate::env::{Object, merged};

/// How long each operation takes.
const OPERATION_TIME: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, Default)]
pub struct AzureFaults {
    pub refuses_force: bool,
    /// Deleting a VM leaves the disks and interfaces that should be deleted with it.
    pub keeps_resources: bool,
    pub locks_resources: bool,
    /// The number of data disks in the image. Azure creates them implicitly and never deletes them.
    pub data_disks: usize,
    /// The error with which each accepted creation ends.
    pub failed_creation: Option<CloudError>,
    /// A failed creation leaves no VM.
    pub rolls_back: bool,
    /// The error with which the next accepted deletion ends.
    pub failed_deletion: Option<CloudError>,
    /// The `Retry-After` header for polling an operation, in seconds.
    pub retry_after: u64,
}

#[derive(Default)]
pub struct ResourceGroup {
    pub faults: AzureFaults,
    /// The origin of the URLs in responses, if it is not this server.
    pub link_origin: Option<String>,
    /// Disks and interfaces, by their IDs in lower case.
    pub resources: BTreeMap<String, Value>,
    pub operations: Vec<Operation>,
    vms: Vec<Vm>,
}

pub struct Vm {
    pub body: Value,
    pub state: State,
    failure: Option<CloudError>,
    version: u32,
}

pub struct Operation {
    pub outcome: Option<Result<(), CloudError>>,
    vm: String,
    /// None for a creation.
    removal: Option<Removal>,
    began: Instant,
}

pub fn id(kind: &str, name: &str) -> String {
    format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/{}/providers/{kind}/{name}", GROUP.to_uppercase())
}

impl Vm {
    pub fn name(&self) -> &str {
        self.body["name"].text()
    }

    pub fn to_json(&self, with_instance_view: bool) -> Value {
        let (provisioning, power) = match (self.failure, self.state) {
            (Some(_), State::Pending) => ("Failed", None),
            (Some(_), _) => ("Failed", Some("running")),
            (None, State::Pending) => ("Creating", Some("starting")),
            (None, State::Stopping) => ("Deleting", Some("running")),
            (None, State::Stopped) => ("Succeeded", Some("deallocated")),
            (None, _) => ("Succeeded", Some("running")),
        };
        let mut statuses = vec![match self.failure {
            Some(CloudError(_, code, message)) => {
                json!({"code": format!("ProvisioningState/failed/{code}"), "message": message})
            }
            None => json!({"code": format!("ProvisioningState/{}", provisioning.to_lowercase())}),
        }];
        statuses.extend(power.map(|power| json!({"code": format!("PowerState/{power}")})));
        let view = with_instance_view.then(|| json!({"statuses": statuses}));
        let properties = json!({"provisioningState": provisioning, "instanceView": view, "osProfile": {"customData": null}});
        merged(self.body.clone(), json!({"etag": format!("\"{}\"", self.version), "properties": properties}))
    }

    pub fn enter(&mut self, state: State, failure: Option<CloudError>) {
        (self.state, self.failure, self.version) = (state, failure, self.version + 1);
    }
}

impl ResourceGroup {
    pub fn vms(&mut self) -> impl Iterator<Item = &mut Vm> {
        self.vms.iter_mut().filter(|vm| vm.state != State::Gone)
    }

    pub fn vm(&mut self, name: &str) -> Option<&mut Vm> {
        self.vms().find(|vm| vm.name().eq_ignore_ascii_case(name))
    }

    pub fn history(&self) -> impl Iterator<Item = (&str, State)> {
        self.vms.iter().map(|vm| (vm.name(), vm.state))
    }

    pub fn create(&mut self, name: &str, body: Value) {
        let (vm_id, properties) = (id("Microsoft.Compute/virtualMachines", name), &body["properties"]);
        let (disk, interface) = (
            &properties["storageProfile"]["osDisk"],
            &properties["networkProfile"]["networkInterfaceConfigurations"][0],
        );
        let address = json!([{"properties": {"privateIPAddress": format!("10.0.0.{}", self.vms.len() + 4)}}]);
        let held = json!({"properties": {"virtualMachine": {"id": vm_id}, "ipConfigurations": address}});
        let interface_name = format!("{}-{:08x}", interface["name"].text(), fastrand::u32(..));
        let interface_id = id("Microsoft.Network/networkInterfaces", &interface_name);
        let disk_id = id("Microsoft.Compute/disks", disk["name"].text());
        for (id, option, content) in [
            (&interface_id, &interface["properties"]["deleteOption"], held),
            (&disk_id, &disk["deleteOption"], json!({"managedBy": vm_id, "properties": {}})),
        ] {
            let header =
                json!({"id": id, "name": name_of(id), "goesWith": (option == "Delete").then_some(name)});
            self.resources.insert(id.to_lowercase(), merged(content, header));
        }
        for lun in 0..self.faults.data_disks {
            self.add_disk(&format!("{name}_lun_{lun}_2_{:032x}", fastrand::u128(..)), "FromImage");
        }
        let added = json!({
            "networkProfile": {"networkInterfaces": [{"id": interface_id}]},
            "storageProfile": {"dataDisks": vec![json!({"createOption": "FromImage"}); self.faults.data_disks]},
        });
        let body = merged(body, json!({"id": vm_id, "name": name, "properties": added}));
        self.vms.push(Vm { body, state: State::Pending, failure: None, version: 0 });
    }

    /// Returns the disk's ID.
    pub fn add_disk(&mut self, name: &str, create_option: &str) -> String {
        let id = id("Microsoft.Compute/disks", name).to_lowercase();
        let properties = json!({"creationData": {"createOption": create_option}});
        self.resources.insert(id.clone(), json!({"id": id, "name": name, "properties": properties}));
        id
    }

    /// Starts an operation, and returns its number.
    pub fn begin(&mut self, name: &str, removal: Option<Removal>) -> usize {
        self.vm(name).unwrap().enter(if removal.is_some() { State::Stopping } else { State::Pending }, None);
        for earlier in self.operations.iter_mut().filter(|it| it.vm == name && it.outcome.is_none()) {
            earlier.outcome =
                Some(Err(CloudError(409, "OperationPreempted", "A later operation took its place.")));
        }
        self.operations.push(Operation { outcome: None, vm: name.into(), removal, began: Instant::now() });
        self.operations.len() - 1
    }

    pub fn remove(&mut self, name: &str) {
        self.vm(name).unwrap().enter(State::Gone, None);
        let keeps_resources = self.faults.keeps_resources;
        self.resources.retain(|_, resource| {
            let goes = resource["goesWith"] == name;
            if goes {
                *resource = merged(
                    resource.take(),
                    json!({"managedBy": null, "properties": {"virtualMachine": null}}),
                );
            }
            keeps_resources || !goes
        });
    }

    /// Finishes the operations that have run for long enough.
    pub fn advance(&mut self, behavior: Behavior) {
        for index in 0..self.operations.len() {
            let Operation { outcome, ref vm, removal, began } = self.operations[index];
            if outcome.is_some()
                || began.elapsed() < OPERATION_TIME
                || behavior.delays_shutdown && removal == Some(Removal::Graceful)
            {
                continue;
            }
            let name = vm.clone();
            let failure = if removal.is_some() {
                self.faults.failed_deletion.take()
            } else {
                self.faults.failed_creation
            };
            self.operations[index].outcome = Some(failure.map_or(Ok(()), Err));
            let rolls_back = self.faults.rolls_back;
            match (self.vm(&name), removal, failure) {
                (None, ..) => {}
                (Some(_), Some(_), None) => self.remove(&name),
                (Some(_), None, Some(_)) if rolls_back => self.remove(&name),
                (Some(vm), None, Some(_)) => vm.enter(State::Pending, failure),
                (Some(vm), ..) => vm.enter(State::Running, failure),
            }
        }
    }
}
