//! Tests [`decide`] against seeded random histories. They include reused provider IDs and names, late Nodes,
//! outages, restarts, wrong clocks and stale caches.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::{Machine, ProviderId, machine::MachineSpec};
use serde_json::json;

use super::{
    decision::{Decision, Evidence, decide, is_candidate, may_be_another_host},
    deletion::{InstanceEnd, PendingDeletion},
};
use crate::{
    node::ownership::set_reported_id,
    workload::{Heartbeat, LeaseReadings, Node},
};

const SEEDS: u64 = 1500;
/// The length of a history. All times here are in seconds. Every wait is over well before the end.
const END: i64 = 400;
/// The index of the instance whose Node is to be deleted.
const REMOVED: usize = 0;

struct Instance {
    id: &'static str,
    name: &'static str,
    runs: std::ops::Range<i64>,
    /// When its Node registers. A kubelet's last request can arrive after the instance has stopped.
    registers_at: i64,
    /// When its Machine is created, and when that Machine gets its provider ID. `None` if the decision sees
    /// no Machine for this instance.
    machine: Option<(i64, i64)>,
    /// The UID of the Node that it heartbeats on.
    node: Option<String>,
}

/// What the caches could contain at one instant.
#[derive(Clone, Default)]
struct View {
    nodes: Vec<Arc<Node>>,
    machines: Vec<Arc<Machine>>,
}

struct History {
    random: Rng,
    instances: Vec<Instance>,
    outage: std::ops::Range<i64>,
    is_successor_slow: bool,
    views: Vec<View>,
    now: View,
    leases: HashMap<String, i64>,
    /// How far the kubelets' clocks are ahead.
    kubelet_skew: i64,
    restarts: [i64; 2],
    readings: LeaseReadings,
    started: Instant,
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

impl History {
    /// The first instance stops at `stops_at`. If `is_id_reused`, another Machine's instance then gets the
    /// same provider ID.
    fn new(seed: u64, stops_at: i64, is_id_reused: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let registers_at = random.choice([0, 0, 18, 21, 23]).unwrap();
        let mut instances = vec![Instance {
            id: "metal://a",
            name: "a",
            runs: 0..stops_at,
            registers_at,
            machine: None,
            node: None,
        }];
        let mut successor = |id, has_machine: bool| {
            let boot = stops_at.min(END) + random.i64(5..60);
            let machine = has_machine.then(|| (boot - random.i64(5..40), boot + random.i64(-4..90)));
            Instance {
                id,
                name: random.choice(["a", "b"]).unwrap(),
                runs: boot..END,
                registers_at: boot,
                machine,
                node: None,
            }
        };
        instances.extend([
            successor(if is_id_reused { "metal://a" } else { "metal://b" }, true),
            successor("metal://c", false),
        ]);
        let start = random.i64(10..80);
        let outage = start..start + random.choice([0, 5, 100]).unwrap();
        Self {
            is_successor_slow: random.bool(),
            kubelet_skew: random.choice([0, -60, -3600, 5, 3600]).unwrap(),
            restarts: [random.i64(20..200), random.i64(20..200)],
            readings: LeaseReadings::default(),
            started: Instant::now(),
            random,
            instances,
            outage,
            views: Vec::new(),
            now: View::default(),
            leases: HashMap::new(),
        }
    }

    fn advance(&mut self, time: i64) {
        // After an outage, kubelets reconnect some seconds later than the controller.
        let is_up = self.outage.is_empty() || !(self.outage.start..self.outage.end + 7).contains(&time);
        for (index, instance) in self.instances.iter_mut().enumerate() {
            if let Some((created, identified)) = instance.machine.filter(|(created, _)| time >= *created) {
                if self.now.machines.is_empty() {
                    let mut machine = Machine::new(
                        "successor",
                        MachineSpec { cluster_name: "c".into(), ..MachineSpec::default() },
                    );
                    let metadata = json!({
                        "name": "successor", "namespace": "n", "uid": "successor",
                        "creationTimestamp": at(created).to_string(),
                    });
                    machine.metadata = serde_json::from_value(metadata).unwrap();
                    self.now.machines.push(Arc::new(machine));
                }
                if time == identified {
                    set_reported_id(
                        Arc::make_mut(&mut self.now.machines[0]),
                        &ProviderId::new(instance.id).unwrap(),
                    );
                }
            }
            let runs = instance.runs.contains(&time);
            if is_up
                && instance.node.is_none()
                && (time == instance.registers_at || runs && time > instance.registers_at)
            {
                instance.node = register(&mut self.now.nodes, instance, index == REMOVED && time == 0, time);
            }
            let is_due = self.leases.get(instance.name).is_none_or(|last| time - last >= 10);
            // A successor that has registered its own Node may be slow to send the first heartbeat.
            let is_stalled = self.is_successor_slow
                && instance.machine.is_some()
                && instance.name != "a"
                && time < instance.registers_at + 60;
            if is_up && runs && instance.node.is_some() && is_due && !is_stalled {
                self.leases.insert(instance.name.into(), time);
            }
        }
        self.views.push(self.now.clone());
    }

    /// The controller knows a Lease only from its own reads, and forgets those reads when it restarts.
    fn read_lease(&mut self, name: &str, time: i64) -> Option<Heartbeat> {
        let written = *self.leases.get(name)?;
        if self.restarts.contains(&time) {
            self.readings = LeaseReadings::default();
        }
        let stated = at(written + self.kubelet_skew).to_string();
        let lease = json!({
            "metadata": {
                "name": name, "resourceVersion": written.to_string(),
                "managedFields": [{"time": at(written).to_string()}],
            },
            "spec": {"renewTime": stated},
        });
        let now = self.started + Duration::from_secs(time.unsigned_abs());
        Some(self.readings.record(&serde_json::from_value(lease).unwrap(), (now, at(time)), now))
    }

    fn evidence(&mut self, pending: &PendingDeletion, time: i64) -> Vec<Evidence> {
        let mut stale = |seconds: usize| {
            &self.views[self.views.len() - 1 - self.random.usize(..=seconds).min(self.views.len() - 1)]
        };
        let (mut nodes, machines) = (stale(10).nodes.clone(), stale(3).machines.clone());
        nodes.retain(|node| is_candidate(pending, node));
        let connected_at =
            if time >= self.outage.end && !self.outage.is_empty() { self.outage.end } else { -100 };
        let names: Vec<_> = nodes.iter().map(|node| node.name_any()).collect();
        let evidence = |node: Arc<Node>| Evidence {
            may_be_another_host: may_be_another_host(pending, &node, &names),
            heartbeat: self.read_lease(&node.name_any(), time),
            connected_for: Duration::from_secs((time - connected_at).unsigned_abs()),
            now: at(time),
            node,
            machines: machines.clone(),
        };
        nodes.into_iter().map(evidence).collect()
    }

    /// Runs the history to its end. The Node deletion is pending from `noticed` on. Returns how many Nodes
    /// were deleted.
    fn run(&mut self, seed: u64, noticed: i64, confirmed: bool) -> usize {
        let (mut pending, mut deleted) = (pending(noticed, confirmed), 0);
        let (machine_gone_at, was_watching) =
            (noticed + self.random.i64(1..30), noticed == self.instances[REMOVED].runs.end);
        for time in 0..END {
            self.advance(time);
            if time < noticed || self.outage.contains(&time) {
                continue;
            }
            let instance_end = match time {
                _ if time == noticed && was_watching => InstanceEnd::JustNow,
                _ if time < machine_gone_at => InstanceEnd::Earlier,
                _ => InstanceEnd::MachineGone,
            };
            if !confirmed && instance_end != InstanceEnd::MachineGone {
                pending.since = at(time).into();
            }
            let mut all = self.evidence(&pending, time);
            all.retain(|evidence| decide(&pending, instance_end, evidence) == Decision::Delete);
            // The delete call has a UID precondition, so it does nothing if that Node is already gone.
            all.retain(|evidence| self.now.nodes.iter().any(|live| live.uid() == evidence.node.uid()));
            for Evidence { node, .. } in all {
                let user =
                    self.instances.iter().position(|it| it.node == node.uid() && it.runs.contains(&time));
                assert_eq!(
                    user, None,
                    "seed {seed}: at {time} s, the Node of a running instance was deleted"
                );
                self.now.nodes.retain(|live| live.uid() != node.uid());
                deleted += 1;
            }
        }
        deleted
    }

    fn has_node_with(&self, id: &str) -> bool {
        self.now.nodes.iter().any(|node| node.spec.provider_id == ProviderId::new(id))
    }
}

/// Returns the UID of the Node that the kubelet uses. A kubelet reuses a Node that has its name and its
/// provider ID. It cannot register if another Node has its name.
fn register(
    nodes: &mut Vec<Arc<Node>>,
    instance: &Instance,
    is_annotated: bool,
    time: i64,
) -> Option<String> {
    if let Some(node) = nodes.iter().find(|node| node.name_any() == instance.name) {
        return node.uid().filter(|_| node.spec.provider_id == ProviderId::new(instance.id));
    }
    let annotations = is_annotated
        .then(|| json!({"cluster.x-k8s.io/machine": "m", "cluster.x-k8s.io/cluster-namespace": "n"}));
    let uid = format!("{}-{}-{time}", instance.id, instance.name);
    let metadata = json!({
        "name": instance.name, "uid": uid, "annotations": annotations,
        "creationTimestamp": at(time).to_string(),
    });
    nodes.push(Arc::new(
        serde_json::from_value(json!({"metadata": metadata, "spec": {"providerID": instance.id}})).unwrap(),
    ));
    Some(uid)
}

fn pending(since: i64, confirmed: bool) -> PendingDeletion {
    let pending = json!({
        "clusterNamespace": "n", "clusterName": "c", "machineName": "m", "machineUID": "m", "nodeName": "a",
        "machineCreated": at(0).to_string(),
        "providerID": "metal://a", "since": at(since).to_string(), "confirmed": confirmed,
    });
    serde_json::from_value(pending).unwrap()
}

/// When the controller notices that the instance is gone: immediately, or after some downtime.
fn noticed(seed: u64) -> i64 {
    20 + Rng::with_seed(!seed).choice([0, 0, 3, 30, 70]).unwrap()
}

#[test]
fn a_node_whose_id_is_not_reused_is_always_deleted_and_no_other_node_is() {
    let mut deleted = 0;
    for seed in 0..SEEDS {
        let mut history = History::new(seed, 20, false);
        deleted += history.run(seed, noticed(seed), seed % 4 != 0);
        assert!(!history.has_node_with("metal://a"), "seed {seed}: an orphan Node");
    }
    assert!(deleted > 1000, "only {deleted} histories had a Node");
}

#[test]
fn a_successor_with_the_same_id_never_loses_its_node() {
    let mut successors = 0;
    for seed in 0..SEEDS {
        let mut history = History::new(seed, 20, true);
        history.run(seed, noticed(seed), seed % 4 != 0);
        successors += usize::from(history.instances[1].node.is_some());
    }
    assert!(successors > 500, "only {successors} successors had a Node");
}

#[test]
fn an_instance_that_is_missing_but_runs_never_loses_its_node() {
    for seed in 0..SEEDS {
        let mut history = History::new(seed, END, false);
        assert_eq!(history.run(seed, noticed(seed), false), 0, "seed {seed}");
        assert!(history.has_node_with("metal://a"), "seed {seed}");
    }
}

/// A cloud has wrongly confirmed that the instance is gone, but the instance runs and heartbeats.
///
/// The decision trusts the confirmation until a heartbeat contradicts it. So this test shows a promise and
/// its limit: the Node is kept once its Lease has been renewed after the confirmation, and a known Node is
/// deleted before that. No deletion is carried out here, as if the calls failed, so that every second is
/// checked.
#[test]
fn an_instance_that_is_wrongly_confirmed_gone_keeps_its_node_from_its_next_heartbeat_on() {
    let all = [InstanceEnd::JustNow, InstanceEnd::Earlier, InstanceEnd::MachineGone];
    let (mut kept, mut deleted) = ([0; 3], 0);
    for seed in 0..SEEDS {
        let (mut history, since) = (History::new(seed, END, false), noticed(seed));
        let pending = pending(since, true);
        for time in 0..END {
            history.advance(time);
            if time < since || history.outage.contains(&time) {
                continue;
            }
            let Some(evidence) = history.evidence(&pending, time).pop() else { continue };
            let is_known = evidence.node.annotated_machine().is_some();
            // A renewal counts only from two seconds after the confirmation, to allow for clock errors.
            let has_renewed = history.leases.get("a").is_some_and(|renewed| renewed - since >= 2);
            for (instance_end, kept) in all.into_iter().zip(&mut kept) {
                // This is the fast path, which does not read the heartbeat.
                if instance_end == InstanceEnd::JustNow && is_known {
                    continue;
                }
                let decision = decide(&pending, instance_end, &evidence);
                let case = || format!("seed {seed}, at {time} s, {instance_end:?}: {decision}");
                if has_renewed {
                    assert!(matches!(decision, Decision::Keep(_)), "{}", case());
                    *kept += 1;
                } else if is_known {
                    assert!(decision == Decision::Delete, "{}", case());
                    deleted += 1;
                }
            }
        }
    }
    assert!(kept.iter().all(|count| *count > SEEDS), "too few cases with a heartbeat: {kept:?}");
    assert!(deleted > SEEDS, "only {deleted} cases before the next heartbeat");
}
