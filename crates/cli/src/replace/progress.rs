//! Works out how far a replacement has come. This module does no I/O.

use std::{cmp::Ordering, collections::HashSet, sync::Arc};

use kube::ResourceExt;
use machinist_api::{
    Machine, Time,
    condition::{Truth, reasons, types},
    replacement::{REPLACE, Started},
};
use machinist_controller::internal::{DeletionStep, pause};
use machinist_runtime::{api::compare_versions, meta::MetaExt, text::join_first_few};

use super::group::replacing_group;
use crate::{
    cluster_objects::{ClusterObjects, Group},
    follow::{
        Outcome, Work,
        progress::{Message, Progress, State, held, is_available, machine_holds},
    },
    target::node_name,
};

pub(super) struct Replacement {
    /// The old Machine, as it was last seen.
    pub old: Arc<Machine>,
    pub group_uid: Option<String>,
    /// The UIDs of the group's Machines when the command started.
    pub earlier: HashSet<Option<String>>,
    /// See [`Started::newest`]. `None` until the controller has started the replacement.
    pub newest: Option<Time>,
    pub first_step: Message,
    /// The command that cancels the request.
    pub cancel: String,
    /// False if the command ends before the controller has had time to act.
    pub is_followed: bool,
}

impl Work for Replacement {
    const WITHOUT_WAITING: Outcome = Outcome::Requested;

    fn progress(&mut self, objects: &ClusterObjects) -> Progress {
        let exists = self.update_old(objects);
        let mut progress = Progress { steps: vec![self.first_step.clone()], ..Progress::default() };
        let group = objects.groups().find(|it| it.metadata.uid == self.group_uid && !it.is_deleting());
        let Some(group) = group else {
            progress.state = State::Stopped(self.called_off("GroupDeleted", "its group has been deleted"));
            return progress;
        };
        let machines = objects.replicas_in(group);
        let is_leaving = !exists || self.old.is_deleting();
        let new: Vec<_> = machines.iter().copied().filter(|it| self.is_new(it, is_leaving)).collect();
        progress.steps.extend(new.iter().flat_map(|machine| steps_of_new(machine)));
        progress.steps.extend(self.steps_of_old(exists));
        progress.state = if is_leaving {
            self.state_of_deletion(exists, group, &machines, &new)
        } else {
            self.state_of_request(objects)
        };
        if !matches!(progress.state, State::Done(_) | State::Stopped(_)) {
            progress.holds.extend(self.hold_on_request(group, objects, is_leaving));
            progress.holds.extend(group.active_condition(types::BLOCKED).map(Message::from));
            // Until the old Machine is deleted, the controller also waits for any other that is starting or deleting.
            let matters = |it: &&Arc<Machine>| {
                if it.uid() == self.old.uid() {
                    it.is_deleting()
                } else if is_leaving {
                    self.is_new(it, true)
                } else {
                    self.newest.is_some() && (self.is_new(it, false) || it.is_deleting() || !it.has_joined())
                }
            };
            progress.holds.extend(machine_holds(machines.iter().copied().filter(matters)));
        }
        progress
    }

    fn unfinished(&self) -> String {
        let name = self.old.name_any();
        if self.old.is_deleting() {
            format!("The replacement of Machine {name} continues. It is too late to cancel it")
        } else {
            format!("The replacement of Machine {name} continues. To cancel it, run: {}", self.cancel)
        }
    }
}

impl Replacement {
    /// Returns whether the old Machine still exists.
    fn update_old(&mut self, objects: &ClusterObjects) -> bool {
        let Some(seen) = objects.machines.iter().find(|it| it.uid() == self.old.uid()) else { return false };
        // The watch may not show the request yet.
        let versions = seen.resource_version().zip(self.old.resource_version());
        if versions.and_then(|(seen, known)| compare_versions(&seen, &known)) != Some(Ordering::Less) {
            self.old = seen.clone();
        }
        let started = Started::of(&self.old).filter(|started| started.cause.replaces_first());
        self.newest = started.map(|started| started.newest).or(self.newest);
        true
    }

    /// Whether the Machine may be the replacement. A group does not record which Machine replaces which.
    fn is_new(&self, machine: &Machine, is_old_leaving: bool) -> bool {
        match self.newest {
            Some(newest) => machine.created() > newest && machine.uid() != self.old.uid(),
            // The old Machine was deleted first, as in a repair.
            None => is_old_leaving && !self.earlier.contains(&machine.uid()),
        }
    }

    fn steps_of_old(&self, exists: bool) -> Vec<Message> {
        let (name, node) = (self.old.name_any(), node_name(&self.old));
        if !exists {
            return vec![Message::new("Deleted", format!("Old Machine {name} is gone"))];
        }
        if !self.old.is_deleting() {
            return Vec::new();
        }
        let mut steps = vec![Message::new(reasons::DELETING, format!("Old Machine {name} is being deleted"))];
        steps.extend(self.old.condition(types::DELETING).and_then(|deleting| {
            let node = node.map_or("its Node".into(), |node| format!("Node {node}"));
            let step = match DeletionStep::of_reason(&deleting.reason)? {
                DeletionStep::PreDrainHooks => "waiting for its pre-drain hooks".into(),
                DeletionStep::Drain => format!("draining {node}"),
                DeletionStep::Volumes => "waiting for its volumes to detach".into(),
                DeletionStep::PreTerminateHooks => "waiting for its pre-terminate hooks".into(),
                DeletionStep::Instance => "removing its instance".into(),
                DeletionStep::Node => format!("deleting {node}"),
                DeletionStep::CleanUp => "deleting its bootstrap object".into(),
            };
            Some(Message::new(&deleting.reason, format!("Old Machine {name}: {step}")))
        }));
        steps
    }

    fn state_of_request(&self, objects: &ClusterObjects) -> State {
        if !self.old.is_annotation_enabled(REPLACE) {
            let why = format!("the annotation {REPLACE} was removed or set to false");
            return State::Stopped(self.called_off("CalledOff", &why));
        }
        match replacing_group(&self.old, objects) {
            Ok(_) => State::UnderWay,
            Err(why) => State::SeemsStopped(self.called_off("CalledOff", &why)),
        }
    }

    /// A repair or a person may delete the old Machine first, so its absence does not show that it was
    /// replaced.
    fn state_of_deletion(
        &self,
        exists: bool,
        group: Group<'_>,
        machines: &[&Arc<Machine>],
        new: &[&Arc<Machine>],
    ) -> State {
        let successors =
            join_first_few(new.iter().filter(|it| is_available(it)).map(|it| it.name_any()), " or ");
        let available = machines.iter().filter(|it| is_available(it)).count();
        let is_full = i32::try_from(available).ok() >= group.spec.replicas;
        let name = self.old.name_any();
        if exists || successors.is_empty() && !is_full {
            State::UnderWay
        } else if successors.is_empty() {
            let message =
                format!("Machine {name} was deleted, and {} has all its replicas without it", group.title());
            State::Done(Message::new("Replaced", message))
        } else {
            State::Done(Message::new(
                "Replaced",
                format!("Machine {name} was replaced by Machine {successors}"),
            ))
        }
    }

    /// What keeps the controller from starting the replacement, or from deleting the old Machine.
    fn hold_on_request(
        &self,
        group: Group<'_>,
        objects: &ClusterObjects,
        is_leaving: bool,
    ) -> Option<Message> {
        if let Some(why) = objects.pause_of(group).or_else(|| pause(&*self.old, None)) {
            return Some(Message::new(reasons::PAUSED, why));
        }
        let Some(replacing) = self.old.condition(types::REPLACING) else {
            return (self.is_followed && !is_leaving)
                .then(|| Message::new("NotObserved", "no controller has acted on the request yet"));
        };
        let marker = if replacing.status == Truth::True { "; held: " } else { "; not replaced yet: " };
        let (_, why) = replacing.message.split_once(marker).filter(|_| !is_leaving)?;
        Some(held(why))
    }

    fn called_off(&self, reason: &str, why: &str) -> Message {
        Message::new(
            reason,
            format!("the replacement of Machine {} is called off: {why}", self.old.name_any()),
        )
    }
}

fn steps_of_new(machine: &Machine) -> Vec<Message> {
    let step =
        |reason, what: &str| Message::new(reason, format!("New Machine {} {what}", machine.name_any()));
    let mut steps = vec![step("Created", "was created")];
    if machine.is_deleting() {
        steps.push(step(reasons::DELETING, "is being deleted"));
    } else if is_available(machine) {
        let node = node_name(machine).map(|node| format!(", with Node {node}")).unwrap_or_default();
        steps.push(step(reasons::AVAILABLE, &format!("is available{node}")));
    }
    steps
}
