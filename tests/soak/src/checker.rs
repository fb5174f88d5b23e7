//! The promises, checked against what the watches showed and what the cloud recorded. It sees nothing else.

use std::collections::{HashMap, HashSet};

use machinist_testkit::{
    Mark,
    kinds::{DEPLOYMENT, Kind, LOCAL_MACHINE, MACHINE, NODE, POD, SERVER},
};

use crate::{cloud::Record, history::Trace, lives::GROUP_SIZE};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Breach {
    OrphanNode,
    LeakedInstance,
    DuplicateInstance,
    EarlyNode,
    WrongVictim,
    Undrained,
    StuckMachine,
}

impl Breach {
    pub(crate) const ALL: [(Self, &str); 7] = [
        (Self::OrphanNode, "orphan Nodes"),
        (Self::LeakedInstance, "leaked instances"),
        (Self::DuplicateInstance, "duplicate instances"),
        (Self::EarlyNode, "Nodes deleted early"),
        (Self::WrongVictim, "wrong victims"),
        (Self::Undrained, "instances removed under their Pods"),
        (Self::StuckMachine, "stuck Machines"),
    ];
}

/// For a run that is over, so that everything in it should have gone. Each breach comes with what happened.
pub(crate) fn check(traces: &[Trace], records: &[Record]) -> Vec<(Breach, String)> {
    let of_kind = |kind: Kind| traces.iter().filter(move |trace| trace.kind == kind);
    let by_name = |kind| of_kind(kind).map(|trace| (&*trace.name, trace)).collect::<HashMap<_, _>>();
    let (machines, groups) = (by_name(MACHINE), by_name(DEPLOYMENT));
    let instances: HashMap<_, _> = records.iter().map(|record| (&*record.token, record)).collect();
    let mut found = Found::default();

    let mut served = HashSet::new();
    for record in records {
        found.unless(served.insert(&record.machine), Breach::DuplicateInstance, "has two", &record.machine);
        found.instance(record, machines.get(&*record.machine).copied());
    }
    for trace in of_kind(NODE).chain(of_kind(POD)) {
        let Some(record) = trace.instance.as_deref().and_then(|token| instances.get(token)) else { continue };
        let machine = machines.get(&*record.machine).copied();
        if trace.kind == NODE {
            found.node(trace, record, machine);
        } else {
            found.pod(trace, record, machine);
        }
    }
    let mut sizes = HashMap::<_, usize>::new();
    for machine in machines.values() {
        found.unless(machine.at(Mark::Gone).is_some(), Breach::StuckMachine, "is still there", &machine.name);
        let Some(group) = machine.group.as_deref() else { continue };
        let size = sizes.entry(group).and_modify(|size| *size += 1).or_insert(1);
        found.unless(*size <= GROUP_SIZE, Breach::DuplicateInstance, "is one too many", &machine.name);
        let is_due =
            machine.was_chosen || follows(machine.at(Mark::Deleting), doom(groups.get(group).copied()));
        found.unless(is_due, Breach::WrongVictim, "was deleted in another's stead", &machine.name);
    }
    for group in groups.values().filter(|group| group.at(Mark::Gone).is_none()) {
        found.0.push((Breach::StuckMachine, format!("MachineDeployment {} is still there", group.name)));
    }
    for object in of_kind(SERVER).chain(of_kind(LOCAL_MACHINE)) {
        let (is_gone, name) = (object.at(Mark::Gone).is_some(), &object.name);
        found.unless(is_gone, Breach::LeakedInstance, "has left its infrastructure object", name);
    }
    found.0
}

#[derive(Default)]
struct Found(Vec<(Breach, String)>);

impl Found {
    fn unless(&mut self, is_kept: bool, breach: Breach, what: &str, machine: &str) {
        if !is_kept {
            self.0.push((breach, format!("Machine {machine} {what}")));
        }
    }

    fn instance(&mut self, record: &Record, machine: Option<&Trace>) {
        let (name, machine_gone) = (&record.machine, machine.and_then(|it| it.at(Mark::Gone)));
        let went_first = record.ran_until.is_some() && outlasts(machine_gone, record);
        self.unless(went_first, Breach::LeakedInstance, "was outlived by its instance", name);
        let was_due = follows(record.asked_by, doom(machine));
        self.unless(was_due, Breach::WrongVictim, "lost its instance before it was deleted", name);
    }

    fn node(&mut self, node: &Trace, record: &Record, machine: Option<&Trace>) {
        let (name, gone) = (&record.machine, node.at(Mark::Gone));
        let is_orphan = gone.is_none() && record.ran_until.is_some();
        self.unless(!is_orphan, Breach::OrphanNode, &format!("has left Node {}", node.name), name);
        self.unless(outlasts(gone, record), Breach::EarlyNode, "lost its Node while its instance ran", name);
        let was_due = follows(node.at(Mark::Cordoned), doom(machine));
        self.unless(was_due, Breach::WrongVictim, "had its Node cordoned before it was deleted", name);
    }

    fn pod(&mut self, pod: &Trace, record: &Record, machine: Option<&Trace>) {
        let (name, evicted) = (&record.machine, pod.at(Mark::Deleting));
        let was_due = follows(evicted, doom(machine)) || outlasts(evicted, record);
        self.unless(was_due, Breach::WrongVictim, "lost a Pod before it was deleted", name);
        // A Node that registers just as its Machine is deleted may escape the drain.
        let has_joined = machine.and_then(|it| it.at(Mark::Running)).is_some();
        let vanished =
            record.ran_until.is_some() && follows(record.asked_by, record.ran_until.map(|at| at + 1));
        let is_owed_a_drain = has_joined && !vanished && follows(doom(machine), pod.at(Mark::Created));
        let was_drained = follows(record.asked_by, pod.at(Mark::Gone));
        self.unless(was_drained || !is_owed_a_drain, Breach::Undrained, "was not drained", name);
    }
}

fn doom(trace: Option<&Trace>) -> Option<u64> {
    trace?.at(Mark::Deleting)
}

/// Whether `effect`, if it came at all, came no sooner than `cause`.
fn follows(effect: Option<u64>, cause: Option<u64>) -> bool {
    effect.is_none_or(|effect| cause.is_some_and(|cause| cause <= effect))
}

/// Whether `end`, if it came at all, came after the instance was last known to run.
fn outlasts(end: Option<u64>, instance: &Record) -> bool {
    follows(end, instance.ran_until.map(|at| at + 1))
}

#[cfg(test)]
mod tests {
    use Mark::{Cordoned, Created, Deleting, Gone, Running};

    use super::*;

    struct Story {
        group: Trace,
        machine: Trace,
        server: Trace,
        node: Trace,
        pod: Trace,
        records: Vec<Record>,
        others: Vec<Trace>,
    }

    type Spoiler = fn(&mut Story);

    fn trace(kind: Kind, marks: &[(Mark, u64)]) -> Trace {
        let (instance, group, marks) = (Some("t".into()), Some("m".into()), marks.iter().copied().collect());
        Trace { kind, name: "m".into(), instance, group, was_chosen: false, marks }
    }

    fn breaches(spoil: impl FnOnce(&mut Story)) -> Vec<Breach> {
        let record =
            Record { token: "t".into(), machine: "m".into(), asked_by: Some(50), ran_until: Some(60) };
        let mut story = Story {
            group: trace(DEPLOYMENT, &[(Deleting, 20), (Gone, 90)]),
            machine: trace(MACHINE, &[(Running, 10), (Deleting, 21), (Gone, 80)]),
            server: trace(SERVER, &[(Gone, 61)]),
            node: trace(NODE, &[(Cordoned, 30), (Gone, 70)]),
            pod: trace(POD, &[(Created, 11), (Deleting, 40), (Gone, 41)]),
            records: vec![record],
            others: Vec::new(),
        };
        spoil(&mut story);
        story.others.extend([story.group, story.machine, story.server, story.node, story.pod]);
        check(&story.others, &story.records).into_iter().map(|(breach, _)| breach).collect()
    }

    fn set(trace: &mut Trace, mark: Mark, at: Option<u64>) {
        trace.marks.remove(&mark);
        trace.marks.extend(at.map(|at| (mark, at)));
    }

    #[test]
    fn finds_nothing_in_an_orderly_deletion() {
        assert_eq!(breaches(|_| {}), []);
    }

    #[test]
    fn finds_each_breach_and_no_other() {
        let siblings = |story: &mut Story| {
            let sibling = |number| Trace { name: format!("m{number}"), ..story.machine.clone() };
            story.others = (0..GROUP_SIZE).map(sibling).collect();
        };
        let cases: [(Breach, Spoiler); 14] = [
            (Breach::OrphanNode, |it| set(&mut it.node, Gone, None)),
            (Breach::LeakedInstance, |it| set(&mut it.machine, Gone, Some(60))),
            (Breach::LeakedInstance, |it| set(&mut it.server, Gone, None)),
            (Breach::LeakedInstance, |it| {
                it.records = vec![Record { machine: "other".into(), ..Record::default() }];
            }),
            (Breach::DuplicateInstance, |it| it.records.push(it.records[0].clone())),
            (Breach::DuplicateInstance, siblings),
            (Breach::EarlyNode, |it| set(&mut it.node, Gone, Some(60))),
            (Breach::WrongVictim, |it| set(&mut it.node, Cordoned, Some(20))),
            (Breach::WrongVictim, |it| set(&mut it.pod, Deleting, Some(20))),
            (Breach::WrongVictim, |it| set(&mut it.group, Deleting, Some(22))),
            (Breach::WrongVictim, |it| (it.pod.instance, it.records[0].asked_by) = (None, Some(20))),
            (Breach::Undrained, |it| set(&mut it.pod, Gone, Some(61))),
            (Breach::StuckMachine, |it| set(&mut it.machine, Gone, None)),
            (Breach::StuckMachine, |it| set(&mut it.group, Gone, None)),
        ];
        for (number, (breach, spoil)) in cases.into_iter().enumerate() {
            assert_eq!(breaches(spoil), [breach], "case {number}");
        }
    }
}
