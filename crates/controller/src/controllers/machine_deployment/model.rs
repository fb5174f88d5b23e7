//! The rollout arithmetic, run through seeded histories in which any actor may be slow and any pass may break off.

use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use machinist_api::machine_set::Order;

use super::rollout::{Mode, Pace, Set, decide};
use crate::group::{Health, Member, Roster};

const SEEDS: u64 = 400;
const STEPS: usize = 250;

/// A MachineSet as it is stored, with its Machines.
#[derive(Clone, Debug, Default, PartialEq)]
struct Stored {
    template: u32,
    replicas: usize,
    acted_on: Option<usize>,
    chosen: String,
    machines: Vec<Member>,
}

#[derive(Debug)]
struct Group {
    random: Rng,
    pace: Pace,
    order: Order,
    template: u32,
    /// The Machines of this template never join.
    bad_template: u32,
    sets: Vec<Stored>,
    made: i64,
    /// The Machines that the sets have deleted.
    victims: Vec<Member>,
}

impl Group {
    /// At rest, with every Machine available.
    fn new(seed: u64, mode: Mode) -> Self {
        let mut random = Rng::with_seed(seed);
        let (surge, unavailable) =
            if mode == Mode::OnDelete { (0, 0) } else { (random.usize(0..4), random.usize(0..3)) };
        let unavailable = unavailable.max(usize::from(mode == Mode::Rolling && surge == 0));
        let pace = Pace { mode, replicas: random.usize(1..10), surge, unavailable };
        let order = [Order::Random, Order::Oldest, Order::Newest][random.usize(0..3)];
        let mut group = Self {
            random,
            pace,
            order,
            template: 0,
            bad_template: u32::MAX,
            sets: Vec::new(),
            made: 0,
            victims: Vec::new(),
        };
        group.settle();
        group
    }

    fn roster(&self, set: &Stored) -> Roster {
        Roster::new(set.machines.iter().cloned(), Some(set.replicas), self.order, &set.chosen)
    }

    fn machines(&self) -> impl Iterator<Item = &Member> {
        self.sets.iter().flat_map(|set| &set.machines)
    }

    fn counted(&self) -> usize {
        self.sets.iter().map(|set| self.roster(set).counted().len()).sum()
    }

    fn available(&self) -> usize {
        self.machines().filter(|it| it.is_available()).count()
    }

    /// A pass over the MachineDeployment that stores at most `writes` sets.
    fn steer(&mut self, writes: usize) {
        let mut stored = self.sets.clone();
        if self.pace.mode != Mode::Paused && stored.iter().all(|set| set.template != self.template) {
            stored.push(Stored { template: self.template, ..Stored::default() });
        }
        stored.sort_by_key(|set| set.template == self.template);
        let view = |set: &Stored| Set {
            roster: self.roster(set),
            acted_on: set.acted_on,
            is_current: set.template == self.template,
            is_deleting: false,
        };
        let mut sets: Vec<_> = stored.iter().map(view).collect();
        for index in decide(&mut sets, self.pace, "").into_iter().take(writes) {
            let (set, Set { roster, acted_on, .. }) = (&mut stored[index], &sets[index]);
            if set.replicas != roster.replicas {
                (set.replicas, set.chosen) = (roster.replicas, roster.choice());
            }
            set.acted_on = *acted_on;
        }
        stored.retain(|set| set.acted_on.is_some());
        self.sets = stored;
    }

    /// A pass over one set that gets as far as one Machine.
    fn scale(&mut self, index: usize) {
        let roster = self.roster(&self.sets[index]);
        let set = &mut self.sets[index];
        if !roster.agrees_with(&set.chosen) {
            set.chosen = roster.choice();
        }
        if let Some(victim) = roster.surplus().iter().find(|it| !it.is_deleting()) {
            self.victims.push(victim.clone());
            set.machines.iter_mut().find(|it| it.name == victim.name).unwrap().health = Health::Deleting;
        } else if roster.vacancies() > if set.template == self.template { 0 } else { roster.excused() }
            && (self.pace.mode != Mode::OnDelete || set.template == self.template)
        {
            self.made += 1;
            let (name, created) = (
                format!("{:x}-{}", self.random.u8(..), self.made),
                Timestamp::from_second(self.made).unwrap().into(),
            );
            set.machines.push(Member {
                tag: name.clone(),
                name,
                created,
                health: Health::Unhealthy,
                has_joined: false,
                is_marked: false,
                is_held: false,
            });
        }
    }

    /// One Machine takes its next step towards being available, or being gone.
    fn advance(&mut self, set: usize, machine: usize) {
        let Stored { machines, template, .. } = &mut self.sets[set];
        match machines[machine].health {
            Health::Deleting => drop(machines.remove(machine)),
            _ if *template == self.bad_template => {}
            Health::Unhealthy => {
                (machines[machine].health, machines[machine].has_joined) = (Health::Unavailable, true);
            }
            Health::Unavailable | Health::Available => machines[machine].health = Health::Available,
        }
    }

    fn pick(&mut self) -> Option<(usize, usize)> {
        let sets = self.sets.iter().enumerate();
        let places: Vec<_> =
            sets.flat_map(|(set, it)| (0..it.machines.len()).map(move |machine| (set, machine))).collect();
        self.random.choice(places)
    }

    fn meddle(&mut self, edit: impl FnOnce(&mut Member)) {
        if let Some((set, machine)) = self.pick() {
            edit(&mut self.sets[set].machines[machine]);
        }
    }

    /// Someone among the controllers and the Machines takes a step.
    fn step(&mut self) {
        match self.random.u8(0..6) {
            0 => {
                let writes = self.random.usize(0..5);
                self.steer(writes);
            }
            1 | 2 => self.random.choice(0..self.sets.len()).into_iter().for_each(|set| self.scale(set)),
            _ => self.pick().into_iter().for_each(|(set, machine)| self.advance(set, machine)),
        }
    }

    /// Repeats `round` until it changes nothing.
    fn repeat(&mut self, round: impl Fn(&mut Self)) {
        for _ in 0..1000 {
            let before = self.sets.clone();
            round(self);
            if before == self.sets {
                return;
            }
        }
        panic!("it never comes to rest: {self:#?}");
    }

    fn let_controllers_finish(&mut self) {
        self.repeat(|group| {
            group.steer(usize::MAX);
            (0..group.sets.len()).for_each(|set| group.scale(set));
        });
    }

    fn settle(&mut self) {
        self.repeat(|group| {
            group.let_controllers_finish();
            for set in 0..group.sets.len() {
                (0..group.sets[set].machines.len()).rev().for_each(|machine| group.advance(set, machine));
            }
        });
    }

    fn assert_converges(&mut self, seed: u64) {
        self.settle();
        let current: Vec<_> = self
            .sets
            .iter()
            .filter(|set| set.template == self.template)
            .flat_map(|set| &set.machines)
            .collect();
        let counts = [self.machines().count(), self.available(), current.len()];
        assert_eq!(counts, [self.pace.replicas; 3], "seed {seed}: {self:#?}");
    }
}

#[test]
fn a_rollout_keeps_within_its_surge_and_its_unavailability_whatever_the_templates() {
    let (mut surged, mut dipped) = (0, 0);
    for seed in 0..SEEDS {
        let mut group = Group::new(seed, Mode::Rolling);
        group.bad_template = 1;
        for step in 0..STEPS {
            match group.random.u8(0..60) {
                _ if step == 0 => group.template = group.random.u32(1..3),
                0 => group.template = group.random.u32(0..4),
                1 => group.pace.mode = [Mode::Rolling, Mode::Rolling, Mode::Paused][group.random.usize(0..3)],
                2 => group.meddle(|machine| machine.is_marked = true),
                _ => group.step(),
            }
            assert!(group.counted() <= group.pace.most(), "seed {seed}: {group:#?}");
            assert!(group.available() >= group.pace.fewest_available(), "seed {seed}: {group:#?}");
            surged += usize::from(group.pace.surge > 0 && group.counted() == group.pace.most());
            dipped +=
                usize::from(group.pace.unavailable > 0 && group.available() == group.pace.fewest_available());
        }
        (group.template, group.pace.mode) = (group.random.u32(2..4), Mode::Rolling);
        group.assert_converges(seed);
    }
    assert!(surged > 1000 && dipped > 1000, "the limits were hardly reached: {surged}, {dipped}");
}

#[test]
fn it_converges_whatever_people_and_failures_did_and_never_orders_too_many() {
    for seed in 0..SEEDS {
        let mode = if seed % 4 == 0 { Mode::OnDelete } else { Mode::Rolling };
        let mut group = Group::new(seed, mode);
        group.bad_template = 1;
        let promised = |group: &Group| {
            let rosters = group.sets.iter().map(|set| group.roster(set));
            rosters.map(|it| it.replicas.max(it.counted().len())).sum::<usize>()
        };
        for _ in 0..STEPS {
            let before = promised(&group);
            match group.random.u8(0..60) {
                0 => group.template = group.random.u32(0..4),
                1 => group.pace.mode = [mode, mode, Mode::Paused][group.random.usize(0..3)],
                2 | 3 => group.pace.replicas = group.random.usize(0..12),
                4 | 5 => group.meddle(|machine| machine.is_marked = true),
                6 => group.meddle(|machine| machine.health = Health::Deleting),
                7 => group.meddle(|machine| machine.health = machine.health.min(Health::Unavailable)),
                _ => group.step(),
            }
            assert!(promised(&group) <= before.max(group.pace.most()), "seed {seed}: {group:#?}");
        }
        (group.template, group.pace.mode) = (2, mode);
        if mode == Mode::OnDelete {
            let old = group.sets.iter_mut().filter(|set| set.template != 2);
            old.flat_map(|set| &mut set.machines).for_each(|machine| machine.health = Health::Deleting);
        }
        group.assert_converges(seed);
    }
}

#[test]
fn a_rollout_makes_no_machine_beyond_its_surge_whatever_state_the_old_ones_are_in() {
    let mut at_the_limit = 0;
    for seed in 0..SEEDS {
        let mut group = Group::new(seed, Mode::Rolling);
        for machine in &mut group.sets[0].machines {
            let states = [(Health::Unhealthy, false), (Health::Unhealthy, true), (Health::Unavailable, true)];
            if let Some(state) = states.get(group.random.usize(0..4)) {
                (machine.health, machine.has_joined) = *state;
            }
        }
        // Those that never joined stay so, and some deletions take long.
        (group.bad_template, group.template) = (0, 1);
        for _ in 0..STEPS {
            let old = group.sets.iter().position(|set| set.template == 0 && !set.machines.is_empty());
            match old.filter(|_| group.random.u8(0..30) == 0) {
                Some(old) => group.sets[old].machines[0].health = Health::Deleting,
                None => group.step(),
            }
            assert!(group.machines().count() <= group.pace.most(), "seed {seed}: {group:#?}");
            at_the_limit += usize::from(
                group.machines().count() == group.pace.most() && group.machines().any(Member::is_straggler),
            );
        }
        group.assert_converges(seed);
    }
    assert!(at_the_limit > 1000, "the limit was hardly reached: {at_the_limit}");
}

#[test]
fn on_delete_takes_no_machine_by_itself() {
    for seed in 0..SEEDS {
        let mut group = Group::new(seed, Mode::OnDelete);
        group.template = 1;
        for _ in 0..STEPS {
            match group.random.u8(0..30) {
                0 => group.meddle(|machine| machine.health = Health::Deleting),
                1 => group.meddle(|machine| machine.is_marked = true),
                _ => group.step(),
            }
            assert!(group.counted() <= group.pace.replicas, "seed {seed}: {group:#?}");
        }
        group.settle();
        assert_eq!((group.victims.len(), group.available()), (0, group.pace.replicas), "seed {seed}");
    }
}

#[test]
fn machines_that_all_look_unavailable_go_no_faster_than_any_others() {
    for seed in 0..SEEDS {
        let mut group = Group::new(seed, Mode::Rolling);
        group.sets[0].machines.iter_mut().for_each(|machine| machine.health = Health::Unavailable);
        group.template = 1;
        group.let_controllers_finish();
        assert_eq!(group.victims.len(), group.pace.unavailable.min(group.pace.replicas), "seed {seed}");
    }
}

#[test]
fn marked_machines_pay_for_a_scale_down_once_in_whichever_set_and_however_passes_break_off() {
    let mut across_sets = 0;
    for seed in 0..SEEDS * 3 {
        let mut group = Group::new(seed, Mode::Rolling);
        group.template = 1;
        (0..group.random.usize(0..80)).for_each(|_| group.step());
        group.let_controllers_finish();
        group.pace.mode = if group.random.bool() { Mode::Rolling } else { Mode::Paused };
        (0..3).for_each(|_| group.meddle(|machine| machine.is_marked = !machine.is_deleting()));
        let marked = group.machines().filter(|it| it.is_marked).count();
        let owed = group.random.usize(0..=marked.min(group.pace.replicas));
        let has_marked = |set: &&Stored| set.machines.iter().any(|it| it.is_marked);
        across_sets += usize::from(owed > 1 && group.sets.iter().filter(has_marked).count() > 1);

        let unavailable = group.machines().filter(|it| it.is_marked && !it.is_available()).count();
        let in_new_set = group.sets.last().unwrap().replicas;
        group.pace.replicas -= owed;
        group.victims.clear();
        (0..3).for_each(|_| group.steer(1));
        group.let_controllers_finish();
        let paid = group.victims.iter().filter(|it| it.is_marked).count();
        assert!(paid >= owed, "seed {seed}: {owed} owed, {group:#?}");
        let others = group.victims.len() - owed;
        // One that was not available leaves a running rollout room for a step, and so may a group that needs none
        // available. The new set cannot be larger than the group. Nothing else may go.
        let room = if group.pace.mode == Mode::Paused { 0 } else { unavailable };
        let allowed = room + in_new_set.saturating_sub(group.pace.replicas);
        assert!(
            others <= allowed || group.pace.fewest_available() == 0,
            "seed {seed}: {owed} owed, {group:#?}"
        );
    }
    assert!(across_sets > 50, "only {across_sets} scale-downs were paid by two sets");
}

#[test]
fn a_paused_rollout_gains_or_loses_one_machine_for_each_replica() {
    for seed in 0..SEEDS {
        let mut group = Group::new(seed, Mode::Rolling);
        (group.template, group.bad_template) = (1, 1);
        group.settle();
        group.pace.mode = Mode::Paused;
        group.settle();
        let surge = group.counted() - group.pace.replicas;
        for _ in 0..3 {
            group.pace.replicas = group.random.usize(1..12);
            group.steer(1);
            group.settle();
            let is_midway = group.sets.iter().any(|set| set.template == 0 && set.replicas > 0);
            assert!(group.counted() == group.pace.replicas + surge || !is_midway, "seed {seed}: {group:#?}");
        }
    }
}
