//! Runs the decision in seeded random simulations, together with a MachineSet controller, an autoscaler, a
//! user and crashes.
//!
//! The simulated controller reads, decides, and then makes its writes one at a time, with the same
//! preconditions as the real writes. Anything may happen between two writes.

use std::{collections::VecDeque, time::Duration};

use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use machinist_api::{machine_set::Order, unregistered::Policy};

use super::plan::{
    FinalizerState, GRACE_PERIOD, GroupFacts, MachineAction, MachineFacts, OverdueState, decide,
};
use crate::group::{MachineHealth, Member, Replicas};

const SEEDS: u64 = 1000;
const BOOT: Duration = Duration::from_secs(40);
const TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, Default)]
struct ModelMachine {
    id: usize,
    version: u32,
    created: Duration,
    /// When the Machine's Node registers, if it ever does.
    joins: Option<Duration>,
    has_node: bool,
    has_delete_annotation: bool,
    deleted: Option<Duration>,
    /// How long the instance takes to terminate.
    shutdown: Duration,
    /// The group generation that was recorded with the finalizer, if the Machine has the finalizer.
    finalizer: Option<u32>,
}

#[derive(Clone, Debug)]
enum PendingWrite {
    SetFinalizer { id: usize, version: u32, generation: Option<u32> },
    Delete { id: usize, version: u32 },
    Lower { generation: u32, trimmed: Vec<usize> },
}

#[derive(Clone, Copy)]
enum AutoscalerStep {
    Read,
    Annotate(usize),
    Resize,
}

/// Behaves like cluster-autoscaler: it selects Machines from a cached view and reads `replicas` once. Then,
/// for each Machine, it sets the `delete-machine` annotation and writes a lower `replicas`.
#[derive(Default)]
struct Autoscaler {
    steps: VecDeque<AutoscalerStep>,
    /// All steps are finished by this time.
    done_by: Duration,
    count: usize,
}

struct RemovalModel {
    random: Rng,
    now: Duration,
    policy: Policy,
    minimum: usize,
    /// If true, Cluster API's controllers run a MachineDeployment, whose set is scaled with a delay.
    /// Otherwise machinist runs a MachineSet.
    is_upstream: bool,
    replicas: usize,
    generation: u32,
    set_replicas: usize,
    surplus: String,
    machines: Vec<ModelMachine>,
    created_count: usize,
    /// Until this is true, the template is broken, the controller may crash, and the user may scale up.
    is_fixed: bool,
    writes: VecDeque<PendingWrite>,
    autoscaler: Autoscaler,
    /// The maximum time between the autoscaler's selection and its last write.
    lag: Duration,
    lowered_for: Vec<usize>,
    healthy_deleted: usize,
}

impl RemovalModel {
    fn new(seed: u64, lag: Duration) -> Self {
        let mut random = Rng::with_seed(seed);
        let replicas = random.usize(1..8);
        Self {
            now: Duration::ZERO,
            policy: Policy::ALL[random.usize(..4)],
            minimum: random.usize(..=replicas),
            is_upstream: random.bool(),
            replicas,
            generation: 1,
            set_replicas: replicas,
            surplus: String::new(),
            machines: Vec::new(),
            created_count: 0,
            is_fixed: false,
            writes: VecDeque::new(),
            autoscaler: Autoscaler::default(),
            lag,
            lowered_for: Vec::new(),
            healthy_deleted: 0,
            random,
        }
    }

    fn step(&mut self) {
        match self.random.u32(..100) {
            0..20 => self.tick(),
            20..40 => self.reconcile_set(),
            40..55 if self.writes.is_empty() => self.observe(),
            40..75 => self.write(),
            75..80 if !self.is_fixed => self.writes.clear(),
            80..90 if self.random.u8(..8) == 0 => self.autoscale(),
            90 if !self.is_fixed && self.replicas < 8 => self.resize(self.replicas + 1),
            _ => {}
        }
    }

    fn tick(&mut self) {
        self.now += Duration::from_millis(self.random.u64(..2000));
        while self.now >= self.autoscaler.done_by && !self.autoscaler.steps.is_empty() {
            self.autoscale();
        }
        let now = self.now;
        for machine in
            self.machines.iter_mut().filter(|it| !it.has_node && it.joins.is_some_and(|at| at <= now))
        {
            (machine.has_node, machine.version) = (true, machine.version + 1);
        }
        self.machines
            .retain(|it| it.finalizer.is_some() || it.deleted.is_none_or(|at| at + it.shutdown > now));
    }

    fn resize(&mut self, replicas: usize) {
        self.generation += u32::from(replicas != self.replicas);
        self.replicas = replicas;
    }

    fn is_overdue(&self, machine: &ModelMachine) -> bool {
        !machine.has_node && machine.deleted.is_none() && self.now >= machine.created + TIMEOUT
    }

    fn observe(&mut self) {
        let facts = |machine: &ModelMachine| MachineFacts {
            state: match machine.deleted {
                Some(at) => OverdueState::Deleting(self.now.saturating_sub(at)),
                None if self.is_overdue(machine) => OverdueState::Overdue,
                None => OverdueState::NotOverdue,
            },
            finalizer: machine.finalizer.map(|it| {
                if it == self.generation { FinalizerState::Current } else { FinalizerState::Outdated }
            }),
            has_node: machine.has_node,
            has_delete_annotation: machine.has_delete_annotation,
        };
        let group = GroupFacts {
            policy: self.policy,
            minimum: Some(self.minimum),
            replicas: self.replicas,
            being_replaced: 0,
            is_rolling_out: false,
            sets_are_scaled_down: !self.is_upstream || self.set_replicas <= self.replicas,
        };
        let actions = decide(group, &self.machines.iter().map(facts).collect::<Vec<_>>());
        let mut trimmed = Vec::new();
        for (&ModelMachine { id, version, finalizer, .. }, action) in self.machines.iter().zip(actions) {
            match action {
                MachineAction::Trim | MachineAction::Replace => {
                    let generation = (action == MachineAction::Trim).then_some(self.generation);
                    self.writes.push_back(PendingWrite::SetFinalizer { id, version, generation });
                    self.writes.push_back(PendingWrite::Delete { id, version: version + 1 });
                }
                MachineAction::Nothing | MachineAction::Keep(_) if finalizer.is_some() => {
                    self.writes.push_front(PendingWrite::SetFinalizer { id, version, generation: None });
                }
                MachineAction::LowerReplicas => trimmed.push(id),
                _ => {}
            }
        }
        self.writes.extend(
            (!trimmed.is_empty()).then_some(PendingWrite::Lower { generation: self.generation, trimmed }),
        );
    }

    fn write(&mut self) {
        let now = self.now;
        let is_accepted = match self.writes.pop_front() {
            Some(PendingWrite::SetFinalizer { id, version, generation }) => {
                self.machine_at_version(id, version).map(|machine| machine.finalizer = generation).is_some()
            }
            Some(PendingWrite::Delete { id, version }) => {
                self.machine_at_version(id, version).is_some_and(|machine| {
                    assert!(!machine.has_node && !machine.has_delete_annotation, "deleted {machine:?}");
                    machine.deleted = Some(now);
                    true
                })
            }
            Some(PendingWrite::Lower { generation, trimmed }) if generation == self.generation => {
                self.lower(&trimmed);
                true
            }
            _ => false,
        };
        if !is_accepted {
            self.writes.clear();
        }
    }

    /// Returns the Machine for a write, if the version precondition is met.
    fn machine_at_version(&mut self, id: usize, version: u32) -> Option<&mut ModelMachine> {
        let machine = self.machines.iter_mut().find(|it| (it.id, it.version) == (id, version))?;
        machine.version += 1;
        Some(machine)
    }

    fn lower(&mut self, trimmed: &[usize]) {
        assert!(
            trimmed.iter().all(|id| !self.lowered_for.contains(id)),
            "replicas were lowered twice for one of {trimmed:?}"
        );
        self.lowered_for.extend(trimmed);
        self.resize(self.replicas - trimmed.len());
        self.surplus =
            trimmed.iter().fold(self.surplus.clone(), |uid_prefixes, id| format!("{uid_prefixes},{id}"));
        assert!(self.policy == Policy::Force || self.replicas >= self.minimum, "below the minimum");
        let not_deleting = self.machines.iter().filter(|machine| machine.deleted.is_none());
        assert!(self.replicas >= not_deleting.filter(|machine| machine.has_node).count(), "below the Nodes");
    }

    fn autoscale(&mut self) {
        let Some(next) = self.autoscaler.steps.pop_front() else {
            // Even without this controller, the autoscaler would scale down twice for a Machine that the set
            // is slow to delete.
            let not_deleting = self.machines.iter().filter(|machine| machine.deleted.is_none()).count();
            let batch = if not_deleting > self.replicas { 0 } else { self.random.usize(1..4) };
            // A Node that joins just as the autoscaler deletes its Machine is not this controller's fault.
            let selected =
                self.machines.iter().filter(|machine| self.is_overdue(machine) && machine.joins.is_none());
            let steps =
                selected.take(batch).flat_map(|it| [AutoscalerStep::Annotate(it.id), AutoscalerStep::Resize]);
            let steps = [AutoscalerStep::Read].into_iter().chain(steps).collect();
            self.autoscaler = Autoscaler { steps, done_by: self.now + self.lag, count: 0 };
            return;
        };
        match next {
            AutoscalerStep::Read if self.replicas < self.minimum + self.autoscaler.steps.len() / 2 => {
                self.autoscaler.steps.clear();
            }
            AutoscalerStep::Read => self.autoscaler.count = self.replicas,
            AutoscalerStep::Annotate(id) => match self.machines.iter_mut().find(|machine| machine.id == id) {
                Some(machine) => {
                    (machine.has_delete_annotation, machine.version) = (true, machine.version + 1);
                }
                None => self.autoscaler.steps.clear(),
            },
            AutoscalerStep::Resize => {
                self.autoscaler.count -= 1;
                self.resize(self.autoscaler.count);
            }
        }
    }

    fn reconcile_set(&mut self) {
        let (to_delete, missing) = if self.is_upstream {
            if self.random.bool() {
                self.set_replicas = self.replicas;
            }
            let mut ranked = self.machines.clone();
            ranked.sort_by_key(|it| (it.deleted.is_none(), !it.has_delete_annotation, it.has_node));
            ranked.truncate(ranked.len().saturating_sub(self.set_replicas));
            (ranked.iter().map(|it| it.id).collect(), self.set_replicas.saturating_sub(self.machines.len()))
        } else {
            let set = Replicas::new(
                self.machines.iter().map(member),
                Some(self.replicas),
                Order::Oldest,
                &self.surplus,
            );
            self.surplus = set.surplus_annotation();
            (set.surplus().iter().map(|it| it.name.parse().unwrap()).collect::<Vec<usize>>(), set.missing())
        };
        for machine in
            self.machines.iter_mut().filter(|it| to_delete.contains(&it.id) && it.deleted.is_none())
        {
            self.healthy_deleted += usize::from(machine.has_node);
            (machine.deleted, machine.version) = (Some(self.now), machine.version + 1);
        }
        for _ in 0..missing {
            self.create_machine();
        }
    }

    fn create_machine(&mut self) {
        let boot = match self.random.u8(..10) {
            _ if self.is_fixed => Some(BOOT),
            0..4 => Some(BOOT),
            // The Machine joins at about the time when it becomes overdue.
            4 if self.lag.is_zero() => Some(TIMEOUT + Duration::from_millis(self.random.u64(..8000))),
            _ => None,
        };
        let shutdown = Duration::from_secs([0, 0, 3, 60][self.random.usize(..4)]);
        let (id, created) = (self.created_count, self.now);
        self.created_count += 1;
        self.machines.push(ModelMachine {
            id,
            created,
            joins: boot.map(|it| created + it),
            shutdown,
            ..ModelMachine::default()
        });
    }

    fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            self.step();
        }
    }
}

fn member(machine: &ModelMachine) -> Member {
    Member {
        name: machine.id.to_string(),
        uid_prefix: machine.id.to_string(),
        created: (Timestamp::UNIX_EPOCH + machine.created).into(),
        health: match machine {
            ModelMachine { deleted: Some(_), .. } => MachineHealth::Deleting,
            ModelMachine { has_node: false, .. } => MachineHealth::Unhealthy,
            _ => MachineHealth::Available,
        },
        has_joined: machine.has_node,
        has_delete_annotation: machine.has_delete_annotation,
        has_unregistered_finalizer: machine.finalizer.is_some(),
        is_being_replaced: false,
        hold: None,
    }
}

fn simulate(seed: u64, lag: Duration) -> RemovalModel {
    let mut model = RemovalModel::new(seed, lag);
    model.run_for(Duration::from_mins(4));
    model.is_fixed = true;
    model.run_for(Duration::from_mins(4));
    model
}

#[test]
fn no_healthy_machine_is_deleted_if_the_autoscaler_lags_by_at_most_the_grace_period() {
    let mut trims = 0;
    for seed in 0..SEEDS {
        let model = simulate(seed, if seed % 4 == 0 { Duration::ZERO } else { GRACE_PERIOD });
        assert_eq!(model.healthy_deleted, 0, "seed {seed}");
        trims += model.lowered_for.len() as u64;
    }
    assert!(trims > SEEDS / 2, "replicas were lowered only {trims} times, which proves little");
}

#[test]
fn in_the_end_no_finalizer_remains_and_overdue_machines_remain_only_if_the_policy_keeps_them() {
    for seed in 0..SEEDS {
        let model = simulate(seed, GRACE_PERIOD);
        assert!(model.machines.iter().all(|machine| machine.finalizer.is_none()), "seed {seed}");
        let may_stay =
            model.policy == Policy::Ignore || model.policy == Policy::Trim && model.replicas <= model.minimum;
        let remains = |machine: &ModelMachine| model.is_overdue(machine) && !machine.has_delete_annotation;
        assert!(may_stay || !model.machines.iter().any(remains), "seed {seed}");
    }
}

/// This is the remaining race that `docs/unregistered-machines.md` describes.
#[test]
fn a_healthy_machine_can_be_deleted_if_the_autoscaler_lags_by_more_than_the_grace_period() {
    assert!((0..SEEDS).any(|seed| simulate(seed, GRACE_PERIOD * 4).healthy_deleted > 0));
}
