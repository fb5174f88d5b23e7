//! Tests the drain's decisions against seeded random Nodes, with stale caches of Pods and
//! PodDisruptionBudgets.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::drain_rule::{Behavior, Drain};
use serde_json::json;

use super::{
    attempts::{Answer, Attempts, Candidate},
    plan::{KubeletState, Plan},
};
use crate::workload::{EvictionTurns, Pod, PodDisruptionBudget};

const SEEDS: u64 = 400;
const STEP: Duration = Duration::from_millis(500);
/// Until this step, a webhook refuses to evict some Pods.
const WEBHOOK_FIXED_AT: u32 = 240;

#[derive(Clone, Copy, Debug, PartialEq)]
enum PodState {
    Running,
    Stopping,
    Succeeded,
    Gone,
}

#[derive(Clone)]
struct FakePod {
    drain: Drain,
    is_daemon: bool,
    is_refused: bool,
    pdb: Option<usize>,
    state: PodState,
}

#[derive(Clone)]
struct Cluster {
    pods: Vec<FakePod>,
    /// How many disruptions each PodDisruptionBudget allows, and its resourceVersion.
    pdbs: [(u32, u32); 2],
}

impl FakePod {
    fn random(random: &mut Rng) -> Self {
        let behavior = random
            .choice([
                Behavior::Drain,
                Behavior::Drain,
                Behavior::Drain,
                Behavior::Skip,
                Behavior::WaitCompleted,
            ])
            .unwrap();
        Self {
            drain: Drain { behavior, order: random.choice([None, None, Some(-1), Some(5)]).unwrap() },
            is_daemon: random.u8(..8) == 0,
            is_refused: random.u8(..8) == 0,
            pdb: random.choice([None, Some(0), Some(1)]).unwrap(),
            state: PodState::Running,
        }
    }

    /// The Pod's drain order, or `None` if the instance's removal need not wait for the Pod.
    fn blocking_order(&self) -> Option<i32> {
        let order = match self.drain.behavior {
            Behavior::Drain => self.drain.order.unwrap_or(0),
            Behavior::WaitCompleted => 0,
            Behavior::Skip => return None,
        };
        (!self.is_daemon && matches!(self.state, PodState::Running | PodState::Stopping)).then_some(order)
    }

    fn object(&self, index: usize) -> Arc<Pod> {
        let daemon = json!([
            {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": true},
        ]);
        let pod = json!({
            "metadata": {
                "name": index.to_string(), "uid": index.to_string(),
                "resourceVersion": format!("{:?}", self.state),
                "labels": {"budget": format!("{:?}", self.pdb)},
                "ownerReferences": self.is_daemon.then_some(daemon),
                "deletionTimestamp": (self.state == PodState::Stopping).then_some("1970-01-01T00:00:30Z"),
            },
            "status": {
                "phase": if self.state == PodState::Succeeded { "Succeeded" } else { "Running" },
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        Arc::new(serde_json::from_value(pod).unwrap())
    }
}

impl Cluster {
    fn plan(&self, kubelet: KubeletState, now: Timestamp) -> Plan {
        let pods = self.pods.iter().enumerate().filter(|(_, fake)| fake.state != PodState::Gone);
        Plan::new(pods.map(|(index, fake)| (fake.object(index), fake.drain)), kubelet, now)
    }

    fn pdb_objects(&self) -> Vec<Arc<PodDisruptionBudget>> {
        let objects = self.pdbs.iter().enumerate().map(|(index, (allowed, version))| {
            json!({
                "metadata": {"name": index.to_string(), "resourceVersion": version.to_string()},
                "spec": {"selector": {"matchLabels": {"budget": format!("{:?}", Some(index))}}},
                "status": {"disruptionsAllowed": allowed},
            })
        });
        objects.map(|pdb| Arc::new(serde_json::from_value(pdb).unwrap())).collect()
    }

    /// At random, lets Pods stop or complete, and lets PodDisruptionBudgets allow disruptions again.
    fn advance(&mut self, random: &mut Rng) {
        for fake in self.pods.iter_mut().filter(|_| random.u8(..4) == 0) {
            fake.state = match (fake.state, fake.drain.behavior) {
                (PodState::Stopping, _) => PodState::Gone,
                (PodState::Running, Behavior::WaitCompleted) => PodState::Succeeded,
                (state, _) => state,
            };
        }
        for pdb in &mut self.pdbs {
            if pdb.0 == 0 && random.u8(..10) == 0 {
                *pdb = (random.u32(1..3), pdb.1 + 1);
            }
        }
    }

    /// Handles an eviction like the API server.
    fn evict(&mut self, index: usize, step: u32) -> Answer {
        let fake = &mut self.pods[index];
        match fake.pdb.map(|pdb| &mut self.pdbs[pdb]) {
            _ if fake.state != PodState::Running => return Answer::Accepted,
            _ if fake.is_refused && step < WEBHOOK_FIXED_AT => {
                return Answer::Failed("a webhook says no".into());
            }
            Some((0, _)) => return Answer::RefusedByBudget("no disruptions are allowed".into()),
            Some(pdb) => *pdb = (pdb.0 - 1, pdb.1 + 1),
            None => {}
        }
        fake.state = PodState::Stopping;
        Answer::Accepted
    }
}

#[test]
fn a_drain_keeps_the_order_evicts_only_what_it_should_backs_off_and_ends() {
    let mut evictions = 0;
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let pods = (0..random.usize(1..9)).map(|_| FakePod::random(&mut random)).collect();
        let mut cluster = Cluster { pods, pdbs: [(random.u32(..3), 0), (0, 0)] };
        let (mut past, mut attempts, started) = (Vec::new(), Attempts::default(), Instant::now());
        let (mut calls, mut seen, turns) = ([0; 9], [0; 2], EvictionTurns::default());
        for step in 0.. {
            assert!(step < WEBHOOK_FIXED_AT + 400, "seed {seed}: the drain never ends");
            cluster.advance(&mut random);
            past.push(cluster.clone());
            // The two caches lag independently, and neither goes back in time.
            seen = seen.map(|earlier: usize| earlier.max(past.len().saturating_sub(random.usize(1..6))));
            let (plan, pdbs) =
                (past[seen[0]].plan(KubeletState::Ready, Timestamp::UNIX_EPOCH), past[seen[1]].pdb_objects());
            let lowest = cluster.pods.iter().filter_map(FakePod::blocking_order).min();
            if plan.is_done() {
                assert_eq!(lowest, None, "seed {seed}: the drain ended too early");
                break;
            }
            let now = started + STEP * step;
            attempts.track(plan.evict.iter().map(AsRef::as_ref), now);
            let with_budgets = |pod: &Arc<Pod>| Candidate {
                pod: pod.clone(),
                budgets: pdbs.iter().filter(|it| it.covers(pod)).cloned().collect(),
            };
            let batch = attempts.batch(&plan.evict.iter().map(with_budgets).collect::<Vec<_>>(), &turns, now);
            assert_eq!(
                batch.sequences.concat().len() + batch.accepted.len() + batch.blocked.len(),
                plan.evict.len(),
                "seed {seed}: a Pod is not reported"
            );
            for sequence in batch.sequences {
                for candidate in sequence {
                    let index: usize = candidate.pod.name_any().parse().unwrap();
                    let fake = &cluster.pods[index];
                    assert!(
                        fake.drain.behavior == Behavior::Drain && !fake.is_daemon,
                        "seed {seed}: evicted a Pod that must stay"
                    );
                    assert_eq!(fake.blocking_order(), lowest, "seed {seed}: out of order");
                    calls[index] += 1;
                    assert!(calls[index] <= 25, "seed {seed}: no back-off");
                    attempts.record(&candidate, cluster.evict(index, step), 1, now);
                    evictions += 1;
                }
            }
            let was_asked = |pod: &Arc<Pod>| calls[pod.name_any().parse::<usize>().unwrap()] > 0;
            assert!(plan.evict.iter().all(was_asked), "seed {seed}: an eviction was not asked for at once");
        }
    }
    assert!(evictions > SEEDS, "only {evictions} evictions");
}

#[test]
fn only_a_ready_kubelet_is_awaited_past_the_grace_period() {
    let (within, past) = (Timestamp::UNIX_EPOCH, Timestamp::from_second(31).unwrap());
    for (state, behavior, kubelet, now, waits) in [
        (PodState::Stopping, Behavior::Drain, KubeletState::Ready, past, true),
        (PodState::Stopping, Behavior::Drain, KubeletState::NotReady, within, true),
        (PodState::Stopping, Behavior::Drain, KubeletState::NotReady, past, false),
        (PodState::Stopping, Behavior::Drain, KubeletState::Unreachable, within, false),
        (PodState::Running, Behavior::Drain, KubeletState::Unreachable, past, true),
        (PodState::Running, Behavior::WaitCompleted, KubeletState::NotReady, past, true),
        (PodState::Running, Behavior::WaitCompleted, KubeletState::Unreachable, within, false),
    ] {
        let fake = FakePod {
            drain: Drain { behavior, order: None },
            is_daemon: false,
            is_refused: false,
            pdb: None,
            state,
        };
        let plan = Cluster { pods: vec![fake], pdbs: [(0, 0); 2] }.plan(kubelet, now);
        assert_eq!(
            (!plan.is_done(), plan.staying.is_empty()),
            (waits, waits),
            "{state:?} {behavior:?} {kubelet:?} {now}"
        );
    }
}

#[test]
fn when_a_budget_allows_one_eviction_only_one_of_the_refused_drains_asks_again() {
    let drain = Drain { behavior: Behavior::Drain, order: None };
    let fake = FakePod { drain, is_daemon: false, is_refused: false, pdb: Some(0), state: PodState::Running };
    let candidate = |index, allowed| {
        let budgets = Cluster { pods: Vec::new(), pdbs: [(allowed, allowed); 2] }.pdb_objects();
        Candidate { pod: fake.object(index), budgets: budgets[..1].to_vec() }
    };
    let (turns, now) = (EvictionTurns::default(), Instant::now());
    let batches = [0, 1, 2].map(|index| {
        let (mut attempts, refused) = (Attempts::default(), candidate(index, 0));
        attempts.track([&*refused.pod].into_iter(), now);
        attempts.record(&refused, Answer::RefusedByBudget(String::new()), 1000, now);
        attempts.batch(&[candidate(index, 1)], &turns, now)
    });
    let later = Some(EvictionTurns::LIFETIME);
    assert_eq!(batches.map(|it| (it.sequences.len(), it.retry_in)), [(1, None), (0, later), (0, later)]);
}
