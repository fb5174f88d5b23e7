//! Runs the rollout decisions in seeded random simulations. Any controller or Machine may be slow, and any
//! reconcile may be interrupted.

use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use machinist_api::machine_set::Order;

use super::rollout::{RolloutLimits, RolloutMode, SetState, decide};
use crate::group::{Hold, MachineHealth, Member, Replicas};

const SEEDS: u64 = 400;
const STEPS: usize = 250;

/// A MachineSet as the API server stores it, with its Machines.
#[derive(Clone, Debug, Default, PartialEq)]
struct StoredSet {
    template: u32,
    replicas: usize,
    scaled_for: Option<usize>,
    stored_surplus: String,
    machines: Vec<Member>,
}

#[derive(Debug)]
struct RolloutModel {
    random: Rng,
    limits: RolloutLimits,
    order: Order,
    template: u32,
    /// The Machines of this template never join.
    bad_template: u32,
    sets: Vec<StoredSet>,
    created_count: i64,
    /// The Machines that the sets have deleted.
    deleted: Vec<Member>,
}

impl RolloutModel {
    /// A MachineDeployment in a steady state, with every Machine available.
    fn new(seed: u64, mode: RolloutMode) -> Self {
        let mut random = Rng::with_seed(seed);
        let (max_surge, max_unavailable) =
            if mode == RolloutMode::OnDelete { (0, 0) } else { (random.usize(0..4), random.usize(0..3)) };
        let max_unavailable =
            max_unavailable.max(usize::from(mode == RolloutMode::Rolling && max_surge == 0));
        let limits = RolloutLimits { mode, replicas: random.usize(1..10), max_surge, max_unavailable };
        let order = [Order::Random, Order::Oldest, Order::Newest][random.usize(0..3)];
        let mut group = Self {
            random,
            limits,
            order,
            template: 0,
            bad_template: u32::MAX,
            sets: Vec::new(),
            created_count: 0,
            deleted: Vec::new(),
        };
        group.run_to_steady_state();
        group
    }

    fn replicas(&self, set: &StoredSet) -> Replicas {
        Replicas::new(set.machines.iter().cloned(), Some(set.replicas), self.order, &set.stored_surplus)
    }

    fn machines(&self) -> impl Iterator<Item = &Member> {
        self.sets.iter().flat_map(|set| &set.machines)
    }

    fn counted(&self) -> usize {
        self.sets.iter().map(|set| self.replicas(set).counted().len()).sum()
    }

    fn available(&self) -> usize {
        self.machines().filter(|it| it.is_available()).count()
    }

    /// Reconciles the MachineDeployment, and stops after `writes` sets have been written.
    fn reconcile_deployment(&mut self, writes: usize) {
        let mut stored = self.sets.clone();
        if self.limits.mode != RolloutMode::Paused && stored.iter().all(|set| set.template != self.template) {
            stored.push(StoredSet { template: self.template, ..StoredSet::default() });
        }
        stored.sort_by_key(|set| set.template == self.template);
        let view = |set: &StoredSet| SetState {
            replicas: self.replicas(set),
            scaled_for: set.scaled_for,
            is_current: set.template == self.template,
            is_deleting: false,
        };
        let mut sets: Vec<_> = stored.iter().map(view).collect();
        for index in decide(&mut sets, self.limits, "").into_iter().take(writes) {
            let (set, SetState { replicas, scaled_for, .. }) = (&mut stored[index], &sets[index]);
            if set.replicas != replicas.desired {
                (set.replicas, set.stored_surplus) = (replicas.desired, replicas.surplus_annotation());
            }
            set.scaled_for = *scaled_for;
        }
        stored.retain(|set| set.scaled_for.is_some());
        self.sets = stored;
    }

    /// Reconciles one set, and stops after one Machine has been created or deleted.
    fn reconcile_set(&mut self, index: usize) {
        let replicas = self.replicas(&self.sets[index]);
        let set = &mut self.sets[index];
        if !replicas.matches_annotation(&set.stored_surplus) {
            set.stored_surplus = replicas.surplus_annotation();
        }
        if let Some(to_delete) = replicas.surplus().iter().find(|it| !it.is_deleting()) {
            self.deleted.push(to_delete.clone());
            set.machines.iter_mut().find(|it| it.name == to_delete.name).unwrap().health =
                MachineHealth::Deleting;
        } else if replicas.missing() > if set.template == self.template { 0 } else { replicas.uncounted() }
            && (self.limits.mode != RolloutMode::OnDelete || set.template == self.template)
        {
            self.created_count += 1;
            let (name, created) = (
                format!("{:x}-{}", self.random.u8(..), self.created_count),
                Timestamp::from_second(self.created_count).unwrap().into(),
            );
            set.machines.push(Member {
                uid_prefix: name.clone(),
                name,
                created,
                health: MachineHealth::Unhealthy,
                has_joined: false,
                has_delete_annotation: false,
                has_unregistered_finalizer: false,
                is_being_replaced: false,
                hold: None,
            });
        }
    }

    /// Moves one Machine one step closer to being available or, if it is deleting, to being gone.
    fn advance(&mut self, set: usize, machine: usize) {
        let StoredSet { machines, template, .. } = &mut self.sets[set];
        match machines[machine].health {
            MachineHealth::Deleting => drop(machines.remove(machine)),
            _ if *template == self.bad_template => {}
            MachineHealth::Unhealthy => {
                (machines[machine].health, machines[machine].has_joined) = (MachineHealth::Unavailable, true);
            }
            MachineHealth::Unavailable | MachineHealth::Available => {
                machines[machine].health = MachineHealth::Available;
            }
        }
    }

    fn pick(&mut self) -> Option<(usize, usize)> {
        let sets = self.sets.iter().enumerate();
        let indexes: Vec<_> =
            sets.flat_map(|(set, it)| (0..it.machines.len()).map(move |machine| (set, machine))).collect();
        self.random.choice(indexes)
    }

    fn edit_random_machine(&mut self, edit: impl FnOnce(&mut Member)) {
        if let Some((set, machine)) = self.pick() {
            edit(&mut self.sets[set].machines[machine]);
        }
    }

    /// A randomly chosen controller or Machine takes one step.
    fn step(&mut self) {
        match self.random.u8(0..6) {
            0 => {
                let writes = self.random.usize(0..5);
                self.reconcile_deployment(writes);
            }
            1 | 2 => {
                self.random.choice(0..self.sets.len()).into_iter().for_each(|set| self.reconcile_set(set));
            }
            _ => self.pick().into_iter().for_each(|(set, machine)| self.advance(set, machine)),
        }
    }

    /// Repeats `action` until it changes nothing.
    fn repeat(&mut self, action: impl Fn(&mut Self)) {
        for _ in 0..1000 {
            let before = self.sets.clone();
            action(self);
            if before == self.sets {
                return;
            }
        }
        panic!("the simulation never reaches a steady state: {self:#?}");
    }

    fn let_controllers_finish(&mut self) {
        self.repeat(|group| {
            group.reconcile_deployment(usize::MAX);
            (0..group.sets.len()).for_each(|set| group.reconcile_set(set));
        });
    }

    fn run_to_steady_state(&mut self) {
        self.repeat(|group| {
            group.let_controllers_finish();
            for set in 0..group.sets.len() {
                (0..group.sets[set].machines.len()).rev().for_each(|machine| group.advance(set, machine));
            }
        });
    }

    fn assert_converges(&mut self, seed: u64) {
        self.run_to_steady_state();
        let current: Vec<_> = self
            .sets
            .iter()
            .filter(|set| set.template == self.template)
            .flat_map(|set| &set.machines)
            .collect();
        let counts = [self.machines().count(), self.available(), current.len()];
        assert_eq!(counts, [self.limits.replicas; 3], "seed {seed}: {self:#?}");
    }
}

#[test]
fn a_rollout_respects_max_surge_and_max_unavailable_for_any_template_changes() {
    let (mut at_max_surge, mut at_min_available) = (0, 0);
    for seed in 0..SEEDS {
        let mut group = RolloutModel::new(seed, RolloutMode::Rolling);
        group.bad_template = 1;
        for step in 0..STEPS {
            match group.random.u8(0..60) {
                _ if step == 0 => group.template = group.random.u32(1..3),
                0 => group.template = group.random.u32(0..4),
                1 => {
                    group.limits.mode = [RolloutMode::Rolling, RolloutMode::Rolling, RolloutMode::Paused]
                        [group.random.usize(0..3)];
                }
                2 => group.edit_random_machine(|machine| machine.has_delete_annotation = true),
                _ => group.step(),
            }
            assert!(group.counted() <= group.limits.max_machines(), "seed {seed}: {group:#?}");
            assert!(group.available() >= group.limits.min_available(), "seed {seed}: {group:#?}");
            at_max_surge +=
                usize::from(group.limits.max_surge > 0 && group.counted() == group.limits.max_machines());
            at_min_available += usize::from(
                group.limits.max_unavailable > 0 && group.available() == group.limits.min_available(),
            );
        }
        (group.template, group.limits.mode) = (group.random.u32(2..4), RolloutMode::Rolling);
        group.assert_converges(seed);
    }
    assert!(
        at_max_surge > 1000 && at_min_available > 1000,
        "the limits were hardly reached: {at_max_surge}, {at_min_available}"
    );
}

#[test]
fn a_rollout_converges_after_any_edits_and_failures_and_never_creates_too_many_machines() {
    for seed in 0..SEEDS {
        let mode = if seed % 4 == 0 { RolloutMode::OnDelete } else { RolloutMode::Rolling };
        let mut group = RolloutModel::new(seed, mode);
        group.bad_template = 1;
        let committed = |group: &RolloutModel| {
            let sets = group.sets.iter().map(|set| group.replicas(set));
            sets.map(|it| it.desired.max(it.counted().len())).sum::<usize>()
        };
        for _ in 0..STEPS {
            let before = committed(&group);
            match group.random.u8(0..60) {
                0 => group.template = group.random.u32(0..4),
                1 => group.limits.mode = [mode, mode, RolloutMode::Paused][group.random.usize(0..3)],
                2 | 3 => group.limits.replicas = group.random.usize(0..12),
                4 | 5 => group.edit_random_machine(|machine| machine.has_delete_annotation = true),
                6 => group.edit_random_machine(|machine| machine.health = MachineHealth::Deleting),
                7 => group.edit_random_machine(|machine| {
                    machine.health = machine.health.min(MachineHealth::Unavailable);
                }),
                _ => group.step(),
            }
            assert!(committed(&group) <= before.max(group.limits.max_machines()), "seed {seed}: {group:#?}");
        }
        (group.template, group.limits.mode) = (2, mode);
        if mode == RolloutMode::OnDelete {
            let old = group.sets.iter_mut().filter(|set| set.template != 2);
            old.flat_map(|set| &mut set.machines)
                .for_each(|machine| machine.health = MachineHealth::Deleting);
        }
        group.assert_converges(seed);
    }
}

#[test]
fn a_rollout_respects_max_surge_for_old_machines_in_any_state() {
    let mut at_the_limit = 0;
    for seed in 0..SEEDS {
        let mut group = RolloutModel::new(seed, RolloutMode::Rolling);
        for machine in &mut group.sets[0].machines {
            let states = [
                (MachineHealth::Unhealthy, false),
                (MachineHealth::Unhealthy, true),
                (MachineHealth::Unavailable, true),
            ];
            if let Some(state) = states.get(group.random.usize(0..4)) {
                (machine.health, machine.has_joined) = *state;
            }
        }
        // Old Machines that have not joined never will, and some deletions are slow.
        (group.bad_template, group.template) = (0, 1);
        for _ in 0..STEPS {
            let old = group.sets.iter().position(|set| set.template == 0 && !set.machines.is_empty());
            match old.filter(|_| group.random.u8(0..30) == 0) {
                Some(old) => group.sets[old].machines[0].health = MachineHealth::Deleting,
                None => group.step(),
            }
            assert!(group.machines().count() <= group.limits.max_machines(), "seed {seed}: {group:#?}");
            at_the_limit += usize::from(
                group.machines().count() == group.limits.max_machines()
                    && group.machines().any(Member::can_be_replaced_early),
            );
        }
        group.assert_converges(seed);
    }
    assert!(at_the_limit > 1000, "the limit was hardly reached: {at_the_limit}");
}

#[test]
fn on_delete_never_deletes_a_machine_by_itself() {
    for seed in 0..SEEDS {
        let mut group = RolloutModel::new(seed, RolloutMode::OnDelete);
        group.template = 1;
        for _ in 0..STEPS {
            match group.random.u8(0..30) {
                0 => group.edit_random_machine(|machine| machine.health = MachineHealth::Deleting),
                1 => group.edit_random_machine(|machine| machine.has_delete_annotation = true),
                _ => group.step(),
            }
            assert!(group.counted() <= group.limits.replicas, "seed {seed}: {group:#?}");
        }
        group.run_to_steady_state();
        assert_eq!((group.deleted.len(), group.available()), (0, group.limits.replicas), "seed {seed}");
    }
}

#[test]
fn unavailable_machines_are_deleted_no_faster_than_available_machines() {
    for seed in 0..SEEDS {
        let mut group = RolloutModel::new(seed, RolloutMode::Rolling);
        group.sets[0].machines.iter_mut().for_each(|machine| machine.health = MachineHealth::Unavailable);
        group.template = 1;
        group.let_controllers_finish();
        assert_eq!(
            group.deleted.len(),
            group.limits.max_unavailable.min(group.limits.replicas),
            "seed {seed}"
        );
    }
}

#[test]
fn a_scale_down_deletes_annotated_machines_in_any_set_even_if_reconciles_are_interrupted() {
    let mut across_sets = 0;
    for seed in 0..SEEDS * 3 {
        let mut group = RolloutModel::new(seed, RolloutMode::Rolling);
        group.template = 1;
        (0..group.random.usize(0..80)).for_each(|_| group.step());
        group.let_controllers_finish();
        group.limits.mode = if group.random.bool() { RolloutMode::Rolling } else { RolloutMode::Paused };
        (0..3).for_each(|_| {
            group.edit_random_machine(|machine| machine.has_delete_annotation = !machine.is_deleting());
        });
        let annotated = group.machines().filter(|it| it.has_delete_annotation).count();
        let scale_down = group.random.usize(0..=annotated.min(group.limits.replicas));
        let has_annotated = |set: &&StoredSet| set.machines.iter().any(|it| it.has_delete_annotation);
        across_sets += usize::from(scale_down > 1 && group.sets.iter().filter(has_annotated).count() > 1);

        let unavailable =
            group.machines().filter(|it| it.has_delete_annotation && !it.is_available()).count();
        let in_new_set = group.sets.last().unwrap().replicas;
        group.limits.replicas -= scale_down;
        group.deleted.clear();
        (0..3).for_each(|_| group.reconcile_deployment(1));
        group.let_controllers_finish();
        let deleted_annotated = group.deleted.iter().filter(|it| it.has_delete_annotation).count();
        assert!(deleted_annotated >= scale_down, "seed {seed}: scaled down by {scale_down}, {group:#?}");
        let others = group.deleted.len() - scale_down;
        // Deleting an unavailable Machine lets a running rollout take another step. So may a `maxUnavailable`
        // that requires no available Machine. Also, the new set cannot be larger than the MachineDeployment.
        // No other Machine may be deleted.
        let room = if group.limits.mode == RolloutMode::Paused { 0 } else { unavailable };
        let allowed = room + in_new_set.saturating_sub(group.limits.replicas);
        assert!(
            others <= allowed || group.limits.min_available() == 0,
            "seed {seed}: scaled down by {scale_down}, {group:#?}"
        );
    }
    assert!(across_sets > 50, "only {across_sets} scale-downs affected two sets");
}

#[test]
fn a_paused_rollout_gains_or_loses_one_machine_for_each_replica() {
    for seed in 0..SEEDS {
        let mut group = RolloutModel::new(seed, RolloutMode::Rolling);
        (group.template, group.bad_template) = (1, 1);
        group.run_to_steady_state();
        group.limits.mode = RolloutMode::Paused;
        group.run_to_steady_state();
        let max_surge = group.counted() - group.limits.replicas;
        for _ in 0..3 {
            group.limits.replicas = group.random.usize(1..12);
            group.reconcile_deployment(1);
            group.run_to_steady_state();
            let is_midway = group.sets.iter().any(|set| set.template == 0 && set.replicas > 0);
            assert!(
                group.counted() == group.limits.replicas + max_surge || !is_midway,
                "seed {seed}: {group:#?}"
            );
        }
    }
}

#[test]
fn a_rollout_deletes_no_held_machine_and_a_scale_down_is_carried_out_all_the_same() {
    let mut scaled_down = 0;
    for seed in 0..SEEDS {
        let mut group = RolloutModel::new(seed, RolloutMode::Rolling);
        for machine in &mut group.sets[0].machines {
            machine.hold = [None, Some(Hold::Policy), Some(Hold::DoNotDisrupt)][group.random.usize(0..3)];
        }
        let held = group.machines().filter(|it| it.is_held()).count();
        group.template = 1;
        for _ in 0..STEPS {
            group.step();
            assert!(group.available() >= group.limits.min_available(), "seed {seed}: {group:#?}");
        }
        group.run_to_steady_state();
        assert!(group.deleted.iter().all(|it| it.hold.is_none()), "seed {seed}: {group:#?}");
        let old = group.sets.iter().filter(|set| set.template == 0).map(|set| set.machines.len()).sum();
        assert_eq!([old, group.available()], [held, group.limits.replicas], "seed {seed}: {group:#?}");

        group.limits.replicas = group.random.usize(0..=group.limits.replicas);
        group.run_to_steady_state();
        assert_eq!(group.available(), group.limits.replicas, "seed {seed}: {group:#?}");
        let has_lost_one = group.deleted.iter().any(Member::must_not_be_disrupted);
        assert!(
            !has_lost_one || group.machines().all(Member::must_not_be_disrupted),
            "seed {seed}: {group:#?}"
        );
        scaled_down += usize::from(has_lost_one);

        group.sets.iter_mut().flat_map(|set| &mut set.machines).for_each(|machine| machine.hold = None);
        group.assert_converges(seed);
    }
    assert!(scaled_down > 20, "only {scaled_down} scale-downs reached a held Machine");
}
