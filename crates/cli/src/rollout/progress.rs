//! Decides whether a rollout is complete, under way or stalled. This module does no I/O.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use machinist_api::{
    Machine, MachineDeployment, MachineSet, Time,
    condition::{reasons, types},
    machine_deployment::StrategyType,
    replacement::REPLACE,
};
use machinist_controller::internal::template_diff;
use machinist_runtime::{meta::MetaExt, text::join_first_few};

use crate::{
    cluster_objects::{ClusterObjects, Group},
    follow::progress::{Message, Progress, Replicas, State, held, is_available, machine_holds},
};

/// A `rollout.after` that is at most this far ahead counts as reached. It is usually set to "now", by another clock.
const MAX_CLOCK_SKEW: Duration = Duration::from_mins(1);

/// The reasons of the condition `Blocked` that only a person can clear. The others clear when a template, a provider
/// or a Cluster appears, when a control plane is upgraded, or when a request is retried.
const LASTING_BLOCKS: [&str; 5] = [
    reasons::CREATION_DISABLED,
    reasons::DELETION_WITHHELD,
    reasons::INVALID_SPEC,
    reasons::PAUSED,
    reasons::SET_EDITED,
];
/// The reasons of the condition `UnregisteredMachines` for which a Machine that never joined is not tried again.
const NO_RETRY: [&str; 5] = [
    reasons::AT_MINIMUM_SIZE,
    reasons::EXEMPT,
    reasons::IGNORED,
    reasons::INVALID_ANNOTATION,
    reasons::ROLLING_OUT,
];

struct Observed<'a> {
    deployment: &'a MachineDeployment,
    group: Group<'a>,
    objects: &'a ClusterObjects,
    /// The MachineSets that do not match the template, and that have or want Machines.
    old_sets: Vec<&'a MachineSet>,
    machines: Vec<&'a Arc<Machine>>,
    /// `spec.rollout.after`, if it is in the future.
    scheduled: Option<Time>,
    now: Time,
}

pub(super) fn of(deployment: &MachineDeployment, objects: &ClusterObjects, now: Time) -> Progress {
    let observed = Observed::new(deployment, objects, now);
    let replicas = observed.replicas();
    if let Some(replicas) = replicas.filter(|it| observed.is_complete(*it)) {
        let state = State::Done(observed.completion(replicas));
        return Progress { replicas: Some(replicas), state, ..Progress::default() };
    }
    let step = match replicas {
        Some(replicas) => {
            Message::new(reasons::ROLLING_OUT, format!("{}: {replicas}", observed.group.title()))
        }
        None => Message::new(
            "NotObserved",
            format!("{}: its status is not up to date yet", observed.group.title()),
        ),
    };
    let state = observed.stall();
    // A stall that the spec shows does not depend on the status.
    if replicas.is_none() && matches!(state, State::Stopped(_)) {
        return Progress { state, ..Progress::default() };
    }
    Progress { steps: vec![step], holds: observed.holds(), replicas, state }
}

impl<'a> Observed<'a> {
    fn new(deployment: &'a MachineDeployment, objects: &'a ClusterObjects, now: Time) -> Self {
        let group = Group::from(deployment);
        let scheduled = deployment.spec.rollout.after.filter(|after| *after > now);
        let horizon = scheduled.filter(|after| after.since(now) <= MAX_CLOCK_SKEW).unwrap_or(now);
        // The MachineDeployment's status does not show that `rollout.after` has passed until the controller acts.
        let is_old = |set: &&MachineSet| {
            set.spec.replicas.max(set.status.as_ref().and_then(|status| status.replicas)) > Some(0)
                && !template_diff(set, deployment, horizon).is_empty()
        };
        let old_sets = objects.sets_in(group).filter(is_old).collect();
        Self { deployment, group, objects, old_sets, machines: objects.replicas_in(group), scheduled, now }
    }

    /// `None` unless the counts were computed from the present spec.
    fn replicas(&self) -> Option<Replicas> {
        // `observedGeneration` stays behind while a reconcile fails, but the counts and the conditions are written.
        let is_current = self.is_observed() || self.group.active_condition(types::BLOCKED).is_some();
        let status = self.group.status.filter(|_| is_current)?;
        Some(Replicas {
            desired: self.group.spec.replicas?,
            current: status.replicas.unwrap_or(0),
            up_to_date: status.up_to_date_replicas.unwrap_or(0),
            available: status.available_replicas.unwrap_or(0),
        })
    }

    fn is_observed(&self) -> bool {
        self.group.status.is_some_and(|it| it.observed_generation >= self.group.metadata.generation)
    }

    fn is_complete(&self, Replicas { desired, current, up_to_date, available }: Replicas) -> bool {
        // An invalid spec is observed, but not applied.
        let is_invalid =
            self.group.active_condition(types::BLOCKED).is_some_and(|it| it.reason == reasons::INVALID_SPEC);
        self.is_observed()
            && !is_invalid
            && [current, up_to_date, available] == [desired; 3]
            && self.old_sets.is_empty()
            // A change to a Machine does not raise the generation, so the counts may be behind.
            && usize::try_from(desired) == Ok(self.machines.len())
            && self.machines.iter().all(|machine| is_available(machine))
    }

    fn completion(&self, replicas: Replicas) -> Message {
        let machines = match replicas.desired {
            1 => "1 Machine is".into(),
            count => format!("{count} Machines are"),
        };
        let later =
            self.scheduled.map(|at| format!(". spec.rollout.after schedules another rollout for {at}"));
        let title = self.group.title();
        Message::new(
            "Complete",
            format!(
                "{title} successfully rolled out: {machines} up to date and available{}",
                later.unwrap_or_default()
            ),
        )
    }

    fn is_old(&self, machine: &Machine) -> bool {
        self.old_sets.iter().any(|set| machine.is_owned_by(*set))
    }

    fn holds(&self) -> Vec<Message> {
        let conditions =
            [types::BLOCKED, types::UNREGISTERED_MACHINES].map(|it| self.group.active_condition(it));
        let mut holds: Vec<_> = conditions.into_iter().flatten().map(Message::from).collect();
        if holds.is_empty() && !self.is_observed() {
            holds.push(Message::new("NotObserved", "no controller has finished reconciling the latest spec"));
        }
        if let Some(at) = self.scheduled.filter(|at| at.since(self.now) <= MAX_CLOCK_SKEW) {
            holds.push(Message::new("Scheduled", format!("spec.rollout.after starts a rollout at {at}")));
        }
        let lines =
            self.group.active_condition(types::ROLLING_OUT).into_iter().flat_map(|it| it.message.lines());
        holds.extend(lines.filter_map(|line| Some(held(line.strip_prefix("* Held: ")?))));
        holds.extend(machine_holds(self.machines.iter().copied()));
        holds
    }

    fn stall(&self) -> State {
        let stalled = |Message { reason, text }| {
            Message::new(&reason, format!("the rollout of {} has stalled: {text}", self.group.title()))
        };
        if let Some(cause) = self.stall_in_spec() {
            State::Stopped(stalled(cause))
        } else {
            self.stall_in_status().map_or(State::UnderWay, |cause| State::SeemsStopped(stalled(cause)))
        }
    }

    fn stall_in_spec(&self) -> Option<Message> {
        if let Some(why) = self.objects.pause_of(self.group) {
            return Some(Message::new(reasons::PAUSED, why));
        }
        let stays = |it: &&&Arc<Machine>| {
            self.is_old(it)
                && !it.is_deleting()
                && !it.is_being_replaced()
                && !it.is_annotation_enabled(REPLACE)
        };
        let staying = join_first_few(self.machines.iter().filter(stays).map(|it| it.name_any()), ", ");
        let spec = &self.deployment.spec;
        if staying.is_empty() || spec.group.replicas == Some(0) {
            None
        } else if spec.paused == Some(true) {
            Some(Message::new(
                reasons::PAUSED,
                format!("spec.paused is set, and these Machines are old: {staying}"),
            ))
        } else {
            let is_on_delete =
                spec.rollout.strategy.as_ref().is_some_and(|it| it.type_ == StrategyType::OnDelete);
            let message =
                format!("the strategy is OnDelete, so replace or delete these old Machines: {staying}");
            // A scale-down may yet remove the old Machines.
            let remaining = self.machines.iter().filter(|it| !it.is_deleting()).count();
            let is_scaling_down =
                spec.group.replicas.is_some_and(|it| usize::try_from(it).is_ok_and(|it| it < remaining));
            (is_on_delete && !is_scaling_down).then(|| Message::new("OnDelete", message))
        }
    }

    fn stall_in_status(&self) -> Option<Message> {
        let with_reason = |type_, wanted: &[&str]| {
            self.group.active_condition(type_).filter(|condition| wanted.contains(&&*condition.reason))
        };
        if let Some(blocked) = with_reason(types::BLOCKED, &LASTING_BLOCKS) {
            return Some(blocked.into());
        }
        // The rollout itself removes the Machines of an earlier template that never joined.
        let overdue = with_reason(types::UNREGISTERED_MACHINES, &NO_RETRY)?;
        let is_new_and_overdue = |it: &&Arc<Machine>| {
            !self.is_old(it)
                && !it.has_joined()
                && !it.is_deleting()
                && crate::text::mentions(&overdue.message, &it.name_any())
        };
        self.machines
            .iter()
            .any(is_new_and_overdue)
            .then(|| Message::new(reasons::NEVER_JOINED, &overdue.message))
    }
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};

    use super::*;

    const NOW: &str = "2026-01-02T00:00:00Z";

    /// A MachineDeployment whose one Machine is up to date and available, with `changes` at these JSON pointers.
    fn state_after(changes: &[(&str, Value)]) -> String {
        fn decode<K: DeserializeOwned>(object: &Value) -> Vec<Arc<K>> {
            vec![Arc::new(K::deserialize(object).unwrap())]
        }
        let reference = json!({"apiGroup": "example.com", "kind": "ServerTemplate", "name": "small"});
        let machine = json!({"clusterName": "c", "version": "v1.34.0", "bootstrap": {}, "infrastructureRef": reference});
        let spec = json!({"clusterName": "c", "replicas": 1, "template": {"spec": machine}, "paused": false, "rollout": {}});
        let meta = |name: &str, owner: &str| {
            let owner =
                json!({"apiVersion": "", "kind": "", "name": owner, "uid": owner, "controller": true});
            json!({"name": name, "uid": name, "generation": 2, "creationTimestamp": "2026-01-01T00:00:00Z", "ownerReferences": [owner]})
        };
        let status = json!({"observedGeneration": 2, "replicas": 1, "upToDateReplicas": 1, "availableReplicas": 1, "conditions": []});
        let mut all = json!({
            "md": {"metadata": meta("md", "c"), "spec": spec, "status": status},
            "ms": {"metadata": meta("ms", "md"), "spec": spec},
            "machine": {"metadata": meta("machine-1", "ms"), "spec": machine, "status": {"conditions": [
                {"type": "Available", "status": "True", "reason": "Available", "message": "", "lastTransitionTime": NOW},
            ]}},
        });
        for (pointer, value) in changes {
            *all.pointer_mut(pointer).unwrap() = value.clone();
        }
        let objects = ClusterObjects {
            cluster: None,
            deployments: decode(&all["md"]),
            sets: decode(&all["ms"]),
            machines: decode(&all["machine"]),
        };
        match of(&objects.deployments[0], &objects, NOW.to_owned().try_into().unwrap()).state {
            State::UnderWay => "under way".into(),
            State::Done(_) => "done".into(),
            State::Stopped(why) => format!("stopped: {}", why.reason),
            State::SeemsStopped(why) => format!("seems stopped: {}", why.reason),
        }
    }

    fn condition(type_: &str, reason: &str, generation: u8) -> (&'static str, Value) {
        let condition = json!({
            "type": type_, "status": "True", "reason": reason, "message": "no Node within 20m: machine-1",
            "lastTransitionTime": NOW, "observedGeneration": generation,
        });
        ("/md/status/conditions", json!([condition]))
    }

    #[test]
    fn a_rollout_is_complete_only_if_a_current_status_and_the_machine_sets_agree() {
        let after = |time: &str| ("/md/spec/rollout", json!({"after": time}));
        for (change, expected) in [
            (("/md/spec/paused", json!(true)), "done"),
            (("/md/metadata/generation", json!(3)), "under way"),
            (("/md/status", Value::Null), "under way"),
            (("/md/spec/replicas", Value::Null), "under way"),
            (("/md/status/replicas", json!(2)), "under way"),
            (("/md/status/upToDateReplicas", json!(0)), "under way"),
            (("/md/status/availableReplicas", json!(0)), "under way"),
            (("/machine/status/conditions/0/status", json!("False")), "under way"),
            (("/machine/metadata/ownerReferences", json!([])), "under way"),
            (("/ms/spec/template/spec/version", json!("v1.33.0")), "under way"),
            (condition("Blocked", "InvalidSpec", 2), "seems stopped: InvalidSpec"),
            (after("2025-12-31T00:00:00Z"), "done"),
            (after("2026-01-01T12:00:00Z"), "under way"),
            (after("2026-01-02T00:01:00Z"), "under way"),
            (after("2026-01-02T00:01:01Z"), "done"),
        ] {
            assert_eq!(state_after(std::slice::from_ref(&change)), expected, "{change:?}");
        }
    }

    #[test]
    fn a_rollout_stalls_only_on_what_a_person_must_clear() {
        let (short, old) = (
            ("/md/status/availableReplicas", json!(0)),
            ("/ms/spec/template/spec/version", json!("v1.33.0")),
        );
        let (paused, on_delete) = (
            ("/md/spec/paused", json!(true)),
            ("/md/spec/rollout", json!({"strategy": {"type": "OnDelete"}})),
        );
        for (changes, expected) in [
            ([&old, &paused], "stopped: Paused"),
            ([&short, &paused], "under way"),
            ([&old, &on_delete], "stopped: OnDelete"),
            ([&short, &on_delete], "under way"),
            ([&short, &condition("Blocked", "CreationDisabled", 2)], "seems stopped: CreationDisabled"),
            ([&short, &condition("Blocked", "InvalidSpec", 1)], "under way"),
            ([&short, &condition("Blocked", "TemplateUnusable", 2)], "under way"),
            ([&short, &condition("Blocked", "PreflightCheckFailed", 2)], "under way"),
            ([&short, &condition("UnregisteredMachines", "RollingOut", 2)], "seems stopped: NeverJoined"),
            ([&short, &condition("UnregisteredMachines", "BackingOff", 2)], "under way"),
            ([&old, &condition("UnregisteredMachines", "RollingOut", 2)], "under way"),
        ] {
            assert_eq!(state_after(&changes.map(Clone::clone)), expected, "{changes:?}");
        }
    }
}
