//! Checks the promises, using only the watch events and the simulated cloud's records.

use std::collections::{HashMap, HashSet};

use machinist_testkit::{
    Milestone,
    kinds::{EC2_MACHINE, Kind, MACHINE, MACHINE_DEPLOYMENT, NODE, POD, SERVER},
};

use crate::{
    cloud::Record,
    history::{Intent, Trace},
    scenarios::GROUP_SIZE,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Violation {
    OrphanNode,
    LeakedInstance,
    DuplicateInstance,
    EarlyNode,
    WrongVictim,
    HealthyMachineLost,
    UnevictedPod,
    Undrained,
    StuckMachine,
}

impl Violation {
    pub(crate) const ALL: [(Self, &str); 9] = [
        (Self::OrphanNode, "orphan Nodes"),
        (Self::LeakedInstance, "leaked instances"),
        (Self::DuplicateInstance, "duplicate instances"),
        (Self::EarlyNode, "Nodes deleted early"),
        (Self::WrongVictim, "wrong victims"),
        (Self::HealthyMachineLost, "healthy Machines lost"),
        (Self::UnevictedPod, "Pods killed without an eviction"),
        (Self::Undrained, "evicted Pods that were not given time to stop"),
        (Self::StuckMachine, "stuck Machines"),
    ];
}

/// Checks a finished run, in which every object should be gone. Returns each violation with a description.
pub(crate) fn check(traces: &[Trace], records: &[Record]) -> Vec<(Violation, String)> {
    let of_kind = |kind: Kind| traces.iter().filter(move |trace| trace.kind == kind);
    let by_name = |kind| of_kind(kind).map(|trace| (&*trace.name, trace)).collect::<HashMap<_, _>>();
    let machines = by_name(MACHINE);
    let instances: HashMap<_, _> = records.iter().map(|record| (&*record.id, record)).collect();
    let mut found = Found::default();

    let mut served = HashSet::new();
    for record in records {
        found.unless(
            record.was_replaced || served.insert(&record.machine),
            Violation::DuplicateInstance,
            "has two instances",
            &record.machine,
        );
        found.instance(record, machines.get(&*record.machine).copied());
    }
    for trace in of_kind(NODE).chain(of_kind(POD)) {
        let Some(record) = trace.instance.as_deref().and_then(|id| instances.get(id)) else { continue };
        let machine = machines.get(&*record.machine).copied();
        if trace.kind == NODE {
            found.node(trace, record, machine);
        } else {
            found.pod(trace, record, machine);
        }
    }
    let mut members = HashMap::<_, Vec<_>>::new();
    for machine in of_kind(MACHINE) {
        found.machine(machine);
        machine.group.iter().for_each(|group| members.entry(group).or_default().push(machine));
    }
    for members in members.values() {
        found.group(members);
    }
    for group in of_kind(MACHINE_DEPLOYMENT).filter(|group| group.at(Milestone::Gone).is_none()) {
        found.0.push((Violation::StuckMachine, format!("MachineDeployment {} is still there", group.name)));
    }
    for object in of_kind(SERVER).chain(of_kind(EC2_MACHINE)) {
        let (is_gone, name) = (object.at(Milestone::Gone).is_some(), &object.name);
        found.unless(is_gone, Violation::LeakedInstance, "left its infrastructure object behind", name);
    }
    found.0
}

#[derive(Default)]
struct Found(Vec<(Violation, String)>);

impl Found {
    fn unless(&mut self, holds: bool, violation: Violation, what: &str, machine: &str) {
        if !holds {
            self.0.push((violation, format!("Machine {machine} {what}")));
        }
    }

    fn machine(&mut self, machine: &Trace) {
        self.unless(
            machine.at(Milestone::Gone).is_some(),
            Violation::StuckMachine,
            "is still there",
            &machine.name,
        );
        let was_due = machine.intent.is_some() || machine.at(Milestone::Deleting).is_none();
        self.unless(was_due, Violation::HealthyMachineLost, "was deleted for no reason", &machine.name);
    }

    /// `members` are all Machines that the group has ever had.
    fn group(&mut self, members: &[&Trace]) {
        let replaced =
            members.iter().filter(|it| matches!(it.intent, Some(Intent::Repair | Intent::Replace)));
        for extra in members.iter().skip(GROUP_SIZE + replaced.count()) {
            self.unless(
                false,
                Violation::DuplicateInstance,
                "is in a group that created too many",
                &extra.name,
            );
        }
        for old in members.iter().filter(|it| it.intent == Some(Intent::Replace)) {
            let deleted = old.at(Milestone::Deleting);
            let serving = members.iter().filter(|it| {
                follows(deleted, it.at(Milestone::Available)) && !follows(deleted, it.at(Milestone::Deleting))
            });
            let what = "was deleted before its replacement was available";
            self.unless(serving.count() >= GROUP_SIZE, Violation::HealthyMachineLost, what, &old.name);
        }
    }

    fn instance(&mut self, record: &Record, machine: Option<&Trace>) {
        let (name, machine_gone) = (&record.machine, machine.and_then(|it| it.at(Milestone::Gone)));
        let went_first = record.ran_until.is_some() && is_after_instance_ran(machine_gone, record);
        self.unless(went_first, Violation::LeakedInstance, "was gone before its instance", name);
        let was_due = follows(record.removal_revision, deletion_start(machine));
        self.unless(was_due, Violation::WrongVictim, "lost its instance before it was deleted", name);
    }

    fn node(&mut self, node: &Trace, record: &Record, machine: Option<&Trace>) {
        let (name, gone) = (&record.machine, node.at(Milestone::Gone));
        let is_orphan = gone.is_none() && record.ran_until.is_some();
        self.unless(!is_orphan, Violation::OrphanNode, &format!("left Node {} behind", node.name), name);
        self.unless(
            is_after_instance_ran(gone, record),
            Violation::EarlyNode,
            "lost its Node while its instance ran",
            name,
        );
        let was_due = follows(node.at(Milestone::Cordoned), deletion_start(machine));
        self.unless(was_due, Violation::WrongVictim, "had its Node cordoned before it was deleted", name);
    }

    fn pod(&mut self, pod: &Trace, record: &Record, machine: Option<&Trace>) {
        let (name, evicted) = (&record.machine, pod.at(Milestone::Deleting));
        let was_due = follows(evicted, deletion_start(machine)) || is_after_instance_ran(evicted, record);
        self.unless(was_due, Violation::WrongVictim, "lost a Pod before it was deleted", name);
        // A Node that registers just as its Machine is deleted may escape the drain.
        let has_joined = machine.and_then(|it| it.at(Milestone::Running)).is_some();
        let vanished =
            record.ran_until.is_some() && follows(record.removal_revision, record.ran_until.map(|at| at + 1));
        let needs_drain =
            has_joined && !vanished && follows(deletion_start(machine), pod.at(Milestone::Created));
        let was_killed = if pod.was_evicted {
            !follows(record.removal_revision, evicted) && needs_drain
        } else {
            needs_drain || !is_after_instance_ran(evicted, record)
        };
        self.unless(!was_killed, Violation::UnevictedPod, &format!("lost Pod {}", pod.name), name);
        let has_stopped = follows(record.removal_revision, pod.at(Milestone::Gone));
        let was_unreachable = record.unreachable_until > deletion_start(machine);
        let needs_time = needs_drain && !was_killed && !was_unreachable;
        self.unless(
            has_stopped || !needs_time,
            Violation::Undrained,
            &format!("ended Pod {} early", pod.name),
            name,
        );
    }
}

fn deletion_start(trace: Option<&Trace>) -> Option<u64> {
    trace?.at(Milestone::Deleting)
}

/// True if `effect` never happened, or happened no earlier than `cause`.
fn follows(effect: Option<u64>, cause: Option<u64>) -> bool {
    effect.is_none_or(|effect| cause.is_some_and(|cause| cause <= effect))
}

/// True if `end` never happened, or happened after the instance was last known to run.
fn is_after_instance_ran(end: Option<u64>, instance: &Record) -> bool {
    follows(end, instance.ran_until.map(|at| at + 1))
}

#[cfg(test)]
mod tests {
    use Milestone::{Available, Cordoned, Created, Deleting, Gone, Running};

    use super::*;

    struct Case {
        group: Trace,
        machine: Trace,
        server: Trace,
        node: Trace,
        pod: Trace,
        records: Vec<Record>,
        others: Vec<Trace>,
    }

    type Mutation = fn(&mut Case);

    fn trace(kind: Kind, milestones: &[(Milestone, u64)]) -> Trace {
        let (instance, group, milestones) =
            (Some("t".into()), Some("m".into()), milestones.iter().copied().collect());
        Trace {
            kind,
            name: "m".into(),
            instance,
            group,
            intent: Some(Intent::Delete),
            was_evicted: true,
            milestones,
        }
    }

    fn violations(mutate: impl FnOnce(&mut Case)) -> Vec<Violation> {
        let record = Record {
            id: "t".into(),
            machine: "m".into(),
            removal_revision: Some(50),
            ran_until: Some(60),
            ..Record::default()
        };
        let mut case = Case {
            group: trace(MACHINE_DEPLOYMENT, &[(Deleting, 20), (Gone, 90)]),
            machine: trace(MACHINE, &[(Running, 10), (Available, 10), (Deleting, 21), (Gone, 80)]),
            server: trace(SERVER, &[(Gone, 61)]),
            node: trace(NODE, &[(Cordoned, 30), (Gone, 70)]),
            pod: trace(POD, &[(Created, 11), (Deleting, 40), (Gone, 41)]),
            records: vec![record],
            others: Vec::new(),
        };
        mutate(&mut case);
        case.others.extend([case.group, case.machine, case.server, case.node, case.pod]);
        check(&case.others, &case.records).into_iter().map(|(violation, _)| violation).collect()
    }

    fn set(trace: &mut Trace, milestone: Milestone, at: Option<u64>) {
        trace.milestones.remove(&milestone);
        trace.milestones.extend(at.map(|at| (milestone, at)));
    }

    fn replace_with_machine_available_at(case: &mut Case, at: u64) {
        case.machine.intent = Some(Intent::Replace);
        let member = |at| trace(MACHINE, &[(Available, at), (Deleting, 85), (Gone, 86)]);
        case.others = [10, 11, at].map(|at| Trace { name: format!("m{at}"), ..member(at) }).into();
    }

    fn end_pod_early(case: &mut Case, unreachable_until: u64) {
        set(&mut case.pod, Gone, Some(61));
        case.records[0].unreachable_until = Some(unreachable_until);
    }

    #[test]
    fn finds_nothing_in_an_orderly_deletion() {
        assert_eq!(violations(|_| {}), []);
        assert_eq!(violations(|it| replace_with_machine_available_at(it, 20)), []);
        assert_eq!(violations(|it| end_pod_early(it, 45)), []);
    }

    #[test]
    fn finds_each_breach_and_no_other() {
        let siblings = |case: &mut Case| {
            let sibling = |number| Trace { name: format!("m{number}"), ..case.machine.clone() };
            case.others = (0..GROUP_SIZE).map(sibling).collect();
        };
        let cases: [(Violation, Mutation); 19] = [
            (Violation::OrphanNode, |it| set(&mut it.node, Gone, None)),
            (Violation::LeakedInstance, |it| set(&mut it.machine, Gone, Some(60))),
            (Violation::LeakedInstance, |it| set(&mut it.server, Gone, None)),
            (Violation::LeakedInstance, |it| {
                it.records = vec![Record { machine: "other".into(), ..Record::default() }];
            }),
            (Violation::DuplicateInstance, |it| it.records.push(it.records[0].clone())),
            (Violation::DuplicateInstance, siblings),
            (Violation::EarlyNode, |it| set(&mut it.node, Gone, Some(60))),
            (Violation::WrongVictim, |it| set(&mut it.node, Cordoned, Some(20))),
            (Violation::WrongVictim, |it| set(&mut it.pod, Deleting, Some(20))),
            (Violation::WrongVictim, |it| {
                (it.pod.instance, it.records[0].removal_revision) = (None, Some(20));
            }),
            (Violation::HealthyMachineLost, |it| it.machine.intent = None),
            (Violation::HealthyMachineLost, |it| replace_with_machine_available_at(it, 22)),
            (Violation::UnevictedPod, |it| it.pod.was_evicted = false),
            (Violation::UnevictedPod, |it| it.pod.milestones.extend([(Deleting, 55), (Gone, 61)])),
            (Violation::UnevictedPod, |it| {
                it.pod.was_evicted = false;
                it.pod.milestones.extend([(Deleting, 61), (Gone, 61)]);
            }),
            (Violation::Undrained, |it| set(&mut it.pod, Gone, Some(61))),
            (Violation::Undrained, |it| end_pod_early(it, 20)),
            (Violation::StuckMachine, |it| set(&mut it.machine, Gone, None)),
            (Violation::StuckMachine, |it| set(&mut it.group, Gone, None)),
        ];
        for (number, (violation, mutate)) in cases.into_iter().enumerate() {
            assert_eq!(violations(mutate), [violation], "case {number}");
        }
    }
}
