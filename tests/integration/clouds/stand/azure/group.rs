//! The resources of one resource group, and the operations on them.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::*;
use crate::world::{Object, merged};

/// How long each operation takes.
const WORK: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, Default)]
pub struct Quirks {
    pub refuses_force: bool,
    /// It deletes a VM and not what was to go with it.
    pub keeps_parts: bool,
    pub locks_parts: bool,
    /// The data disks in the image, which Azure makes unasked and never deletes.
    pub data_disks: usize,
    /// What each creation that it accepts ends in.
    pub failed_creation: Option<Refusal>,
    /// Such a creation leaves no VM.
    pub rolls_back: bool,
    /// What the next deletion that it accepts ends in.
    pub failed_deletion: Option<Refusal>,
    /// The seconds between two questions about an operation.
    pub retry_after: u64,
}

#[derive(Default)]
pub struct Group {
    pub quirks: Quirks,
    /// Where its links lead, if not to itself.
    pub link_origin: Option<String>,
    /// Disks and interfaces, by their IDs in lower case.
    pub parts: BTreeMap<String, Value>,
    pub operations: Vec<Operation>,
    vms: Vec<Vm>,
}

pub struct Vm {
    pub body: Value,
    pub state: State,
    failure: Option<Refusal>,
    version: u32,
}

pub struct Operation {
    pub outcome: Option<Result<(), Refusal>>,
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

    pub fn show(&self, with_instance_view: bool) -> Value {
        let (provisioning, power) = match (self.failure, self.state) {
            (Some(_), State::Pending) => ("Failed", None),
            (Some(_), _) => ("Failed", Some("running")),
            (None, State::Pending) => ("Creating", Some("starting")),
            (None, State::Stopping) => ("Deleting", Some("running")),
            (None, State::Stopped) => ("Succeeded", Some("deallocated")),
            (None, _) => ("Succeeded", Some("running")),
        };
        let mut statuses = vec![match self.failure {
            Some(Refusal(_, code, message)) => {
                json!({"code": format!("ProvisioningState/failed/{code}"), "message": message})
            }
            None => json!({"code": format!("ProvisioningState/{}", provisioning.to_lowercase())}),
        }];
        statuses.extend(power.map(|power| json!({"code": format!("PowerState/{power}")})));
        let view = with_instance_view.then(|| json!({"statuses": statuses}));
        let properties = json!({"provisioningState": provisioning, "instanceView": view, "osProfile": {"customData": null}});
        merged(self.body.clone(), json!({"etag": format!("\"{}\"", self.version), "properties": properties}))
    }

    pub fn enter(&mut self, state: State, failure: Option<Refusal>) {
        (self.state, self.failure, self.version) = (state, failure, self.version + 1);
    }
}

impl Group {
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
            self.parts.insert(id.to_lowercase(), merged(content, header));
        }
        for lun in 0..self.quirks.data_disks {
            self.add_disk(&format!("{name}_lun_{lun}_2_{:032x}", fastrand::u128(..)), "FromImage");
        }
        let added = json!({
            "networkProfile": {"networkInterfaces": [{"id": interface_id}]},
            "storageProfile": {"dataDisks": vec![json!({"createOption": "FromImage"}); self.quirks.data_disks]},
        });
        let body = merged(body, json!({"id": vm_id, "name": name, "properties": added}));
        self.vms.push(Vm { body, state: State::Pending, failure: None, version: 0 });
    }

    /// Gives its ID.
    pub fn add_disk(&mut self, name: &str, create_option: &str) -> String {
        let id = id("Microsoft.Compute/disks", name).to_lowercase();
        let properties = json!({"creationData": {"createOption": create_option}});
        self.parts.insert(id.clone(), json!({"id": id, "name": name, "properties": properties}));
        id
    }

    /// Gives the operation's number.
    pub fn begin(&mut self, name: &str, removal: Option<Removal>) -> usize {
        self.vm(name).unwrap().enter(if removal.is_some() { State::Stopping } else { State::Pending }, None);
        for earlier in self.operations.iter_mut().filter(|it| it.vm == name && it.outcome.is_none()) {
            earlier.outcome =
                Some(Err(Refusal(409, "OperationPreempted", "A later operation took its place.")));
        }
        self.operations.push(Operation { outcome: None, vm: name.into(), removal, began: Instant::now() });
        self.operations.len() - 1
    }

    pub fn remove(&mut self, name: &str) {
        self.vm(name).unwrap().enter(State::Gone, None);
        let keeps_parts = self.quirks.keeps_parts;
        self.parts.retain(|_, part| {
            let goes = part["goesWith"] == name;
            if goes {
                *part =
                    merged(part.take(), json!({"managedBy": null, "properties": {"virtualMachine": null}}));
            }
            keeps_parts || !goes
        });
    }

    /// Finishes the operations whose time has come.
    pub fn advance(&mut self, mood: Mood) {
        for index in 0..self.operations.len() {
            let Operation { outcome, ref vm, removal, began } = self.operations[index];
            if outcome.is_some()
                || began.elapsed() < WORK
                || mood.lingers && removal == Some(Removal::Graceful)
            {
                continue;
            }
            let name = vm.clone();
            let failure = if removal.is_some() {
                self.quirks.failed_deletion.take()
            } else {
                self.quirks.failed_creation
            };
            self.operations[index].outcome = Some(failure.map_or(Ok(()), Err));
            let rolls_back = self.quirks.rolls_back;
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
