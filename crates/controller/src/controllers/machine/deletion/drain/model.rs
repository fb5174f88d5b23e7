//! The drain's decisions against seeded random Nodes, with Pods and budgets seen through stale views.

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
    eviction::Attempts,
    plan::{Kubelet, Plan},
};
use crate::workload::{DisruptionBudget, Pod};

const SEEDS: u64 = 400;
const STEP: Duration = Duration::from_millis(500);
/// Until this step a webhook refuses some Pods, and budgets may stay closed.
const THAW: u32 = 240;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Life {
    Running,
    Stopping,
    Succeeded,
    Gone,
}

#[derive(Clone)]
struct Tenant {
    drain: Drain,
    is_daemon: bool,
    is_refused: bool,
    budget: Option<usize>,
    life: Life,
}

#[derive(Clone)]
struct Cluster {
    tenants: Vec<Tenant>,
    /// How many disruptions each budget allows, and its version.
    budgets: [(u32, u32); 2],
}

impl Tenant {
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
            budget: random.choice([None, Some(0), Some(1)]).unwrap(),
            life: Life::Running,
        }
    }

    /// Its place in the order, for as long as the instance must stay for it.
    fn holds_at(&self) -> Option<i32> {
        let order = match self.drain.behavior {
            Behavior::Drain => self.drain.order.unwrap_or(0),
            Behavior::WaitCompleted => 0,
            Behavior::Skip => return None,
        };
        (!self.is_daemon && matches!(self.life, Life::Running | Life::Stopping)).then_some(order)
    }

    fn object(&self, index: usize) -> Arc<Pod> {
        let daemon = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": true}]);
        let pod = json!({
            "metadata": {
                "name": index.to_string(), "uid": index.to_string(), "resourceVersion": format!("{:?}", self.life),
                "labels": {"budget": format!("{:?}", self.budget)},
                "ownerReferences": self.is_daemon.then_some(daemon),
                "deletionTimestamp": (self.life == Life::Stopping).then_some("1970-01-01T00:00:30Z"),
            },
            "status": {
                "phase": if self.life == Life::Succeeded { "Succeeded" } else { "Running" },
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        Arc::new(serde_json::from_value(pod).unwrap())
    }
}

impl Cluster {
    fn plan(&self, kubelet: Kubelet, now: Timestamp) -> Plan {
        let tenants = self.tenants.iter().enumerate().filter(|(_, tenant)| tenant.life != Life::Gone);
        Plan::new(tenants.map(|(index, tenant)| (tenant.object(index), tenant.drain)), kubelet, now)
    }

    fn budget_objects(&self) -> Vec<Arc<DisruptionBudget>> {
        let objects = self.budgets.iter().enumerate().map(|(index, (allowed, version))| {
            json!({
                "metadata": {"name": index.to_string(), "resourceVersion": version.to_string()},
                "spec": {"selector": {"matchLabels": {"budget": format!("{:?}", Some(index))}}},
                "status": {"disruptionsAllowed": allowed},
            })
        });
        objects.map(|budget| Arc::new(serde_json::from_value(budget).unwrap())).collect()
    }

    /// Pods stop and complete, and budgets open, in their own time.
    fn drift(&mut self, random: &mut Rng) {
        for tenant in self.tenants.iter_mut().filter(|_| random.u8(..4) == 0) {
            tenant.life = match (tenant.life, tenant.drain.behavior) {
                (Life::Stopping, _) => Life::Gone,
                (Life::Running, Behavior::WaitCompleted) => Life::Succeeded,
                (life, _) => life,
            };
        }
        for budget in &mut self.budgets {
            if budget.0 == 0 && random.u8(..10) == 0 {
                *budget = (random.u32(1..3), budget.1 + 1);
            }
        }
    }

    /// As the API server would.
    fn evict(&mut self, index: usize, step: u32) -> Option<String> {
        let tenant = &mut self.tenants[index];
        match tenant.budget.map(|budget| &mut self.budgets[budget]) {
            _ if tenant.life != Life::Running => return None,
            _ if tenant.is_refused && step < THAW => return Some("a webhook says no".into()),
            Some((0, _)) => return Some("the budget is spent".into()),
            Some(budget) => *budget = (budget.0 - 1, budget.1 + 1),
            None => {}
        }
        tenant.life = Life::Stopping;
        None
    }
}

#[test]
fn a_drain_keeps_the_order_spares_what_it_must_backs_off_and_ends() {
    let mut evictions = 0;
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let tenants = (0..random.usize(1..9)).map(|_| Tenant::random(&mut random)).collect();
        let mut cluster = Cluster { tenants, budgets: [(random.u32(..3), 0), (0, 0)] };
        let (mut past, mut attempts, began) = (Vec::new(), Attempts::default(), Instant::now());
        let (mut calls, mut seen) = ([0; 9], [0; 2]);
        for step in 0.. {
            assert!(step < THAW + 400, "seed {seed}: it never ends");
            cluster.drift(&mut random);
            past.push(cluster.clone());
            // The two watches lag each on its own, and neither goes back.
            seen = seen.map(|earlier: usize| earlier.max(past.len().saturating_sub(random.usize(1..6))));
            let (plan, budgets) =
                (past[seen[0]].plan(Kubelet::Well, Timestamp::UNIX_EPOCH), past[seen[1]].budget_objects());
            let lowest = cluster.tenants.iter().filter_map(Tenant::holds_at).min();
            if plan.is_done() {
                assert_eq!(lowest, None, "seed {seed}: the instance would go from under a Pod");
                break;
            }
            let now = began + STEP * step;
            attempts.follow(&plan.evict, now);
            let batch = attempts.batch(&plan.evict, &budgets, now);
            assert_eq!(
                batch.lanes.concat().len() + batch.accepted.len() + batch.holds.len(),
                plan.evict.len(),
                "seed {seed}: a silent wait"
            );
            for lane in batch.lanes {
                let budget = budgets.iter().find(|budget| budget.covers(&lane[0]));
                assert!(
                    lane.len() <= budget.map_or(1, |budget| budget.allowance()),
                    "seed {seed}: over budget"
                );
                for pod in lane {
                    let index: usize = pod.name_any().parse().unwrap();
                    let tenant = &cluster.tenants[index];
                    assert!(
                        tenant.drain.behavior == Behavior::Drain && !tenant.is_daemon,
                        "seed {seed}: a wrong victim"
                    );
                    assert_eq!(tenant.holds_at(), lowest, "seed {seed}: out of order");
                    calls[index] += 1;
                    assert!(calls[index] <= 25, "seed {seed}: no back-off");
                    attempts.note(&pod, &budgets, cluster.evict(index, step), now);
                    evictions += 1;
                }
            }
        }
    }
    assert!(evictions > SEEDS, "only {evictions} evictions");
}

#[test]
fn only_a_kubelet_that_is_well_is_awaited_past_the_grace_period() {
    let (within, past) = (Timestamp::UNIX_EPOCH, Timestamp::from_second(31).unwrap());
    for (life, behavior, kubelet, now, holds) in [
        (Life::Stopping, Behavior::Drain, Kubelet::Well, past, true),
        (Life::Stopping, Behavior::Drain, Kubelet::Ailing, within, true),
        (Life::Stopping, Behavior::Drain, Kubelet::Ailing, past, false),
        (Life::Stopping, Behavior::Drain, Kubelet::Silent, within, false),
        (Life::Running, Behavior::Drain, Kubelet::Silent, past, true),
        (Life::Running, Behavior::WaitCompleted, Kubelet::Ailing, past, true),
        (Life::Running, Behavior::WaitCompleted, Kubelet::Silent, within, false),
    ] {
        let tenant = Tenant {
            drain: Drain { behavior, order: None },
            is_daemon: false,
            is_refused: false,
            budget: None,
            life,
        };
        let plan = Cluster { tenants: vec![tenant], budgets: [(0, 0); 2] }.plan(kubelet, now);
        assert_eq!(
            (!plan.is_done(), plan.staying.is_empty()),
            (holds, holds),
            "{life:?} {behavior:?} {kubelet:?} {now}"
        );
    }
}
