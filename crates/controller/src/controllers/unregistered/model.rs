//! The decision in seeded random histories, beside a set, an autoscaler, a user and crashes.
//!
//! The controller reads, decides, and then makes its writes one at a time, each pinned as the real ones are.
//! Anything may happen between two of them.

use std::{collections::VecDeque, time::Duration};

use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use machinist_api::{machine_set::Order, unregistered::Policy};

use super::plan::{Entry, Fate, GRACE, Hold, Situation, State, decide};
use crate::group::{Health, Member, Roster};

const SEEDS: u64 = 1000;
const BOOT: Duration = Duration::from_secs(40);
const TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, Default)]
struct Machine {
    id: usize,
    version: u32,
    created: Duration,
    /// When its Node comes, if one ever does.
    joins: Option<Duration>,
    has_node: bool,
    is_marked: bool,
    deleted: Option<Duration>,
    /// How long its instance takes to go.
    shutdown: Duration,
    hold: Option<u32>,
}

#[derive(Clone, Debug)]
enum Write {
    Hold { id: usize, version: u32, generation: Option<u32> },
    Delete { id: usize, version: u32 },
    Lower { generation: u32, payers: Vec<usize> },
}

#[derive(Clone, Copy)]
enum Move {
    Read,
    Mark(usize),
    Resize,
}

/// As the real one: it chooses from a cached view, reads the count once, and then marks and writes in turn.
#[derive(Default)]
struct Autoscaler {
    moves: VecDeque<Move>,
    /// It has made all its moves by then.
    done_by: Duration,
    count: usize,
}

struct World {
    random: Rng,
    now: Duration,
    policy: Policy,
    minimum: usize,
    /// An upstream MachineDeployment, whose set follows late. Otherwise a set of our own.
    is_upstream: bool,
    replicas: usize,
    generation: u32,
    set_replicas: usize,
    surplus: String,
    machines: Vec<Machine>,
    made: usize,
    /// Until it is mended, the template is bad and removals may hang.
    is_mended: bool,
    writes: VecDeque<Write>,
    autoscaler: Autoscaler,
    /// How far behind the autoscaler may be.
    lag: Duration,
    paid_for: Vec<usize>,
    healthy_victims: usize,
}

impl World {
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
            made: 0,
            is_mended: false,
            writes: VecDeque::new(),
            autoscaler: Autoscaler::default(),
            lag,
            paid_for: Vec::new(),
            healthy_victims: 0,
            random,
        }
    }

    fn step(&mut self) {
        match self.random.u32(..100) {
            0..20 => self.tick(),
            20..40 => self.reconcile_set(),
            40..55 if self.writes.is_empty() => self.observe(),
            40..75 => self.write(),
            75..80 if !self.is_mended => self.writes.clear(),
            80..90 if self.random.u8(..8) == 0 => self.autoscale(),
            90 if !self.is_mended && self.replicas < 8 => self.resize(self.replicas + 1),
            _ => {}
        }
    }

    fn tick(&mut self) {
        self.now += Duration::from_millis(self.random.u64(..2000));
        while self.now >= self.autoscaler.done_by && !self.autoscaler.moves.is_empty() {
            self.autoscale();
        }
        let now = self.now;
        for machine in
            self.machines.iter_mut().filter(|it| !it.has_node && it.joins.is_some_and(|at| at <= now))
        {
            (machine.has_node, machine.version) = (true, machine.version + 1);
        }
        self.machines.retain(|it| it.hold.is_some() || it.deleted.is_none_or(|at| at + it.shutdown > now));
    }

    fn resize(&mut self, replicas: usize) {
        self.generation += u32::from(replicas != self.replicas);
        self.replicas = replicas;
    }

    fn is_dead(&self, machine: &Machine) -> bool {
        !machine.has_node && machine.deleted.is_none() && self.now >= machine.created + TIMEOUT
    }

    fn observe(&mut self) {
        let entry = |machine: &Machine| Entry {
            state: match machine.deleted {
                Some(at) => State::Deleting(self.now.saturating_sub(at)),
                None if self.is_dead(machine) => State::Dead,
                None => State::Alive,
            },
            hold: machine.hold.map(|it| if it == self.generation { Hold::Open } else { Hold::Closed }),
            has_node: machine.has_node,
            is_marked: machine.is_marked,
        };
        let group = Situation {
            policy: self.policy,
            minimum: Some(self.minimum),
            replicas: self.replicas,
            is_rolling_out: false,
            sets_have_followed: !self.is_upstream || self.set_replicas <= self.replicas,
        };
        let fates = decide(group, &self.machines.iter().map(entry).collect::<Vec<_>>());
        let mut payers = Vec::new();
        for (&Machine { id, version, hold, .. }, fate) in self.machines.iter().zip(fates) {
            match fate {
                Fate::Trim | Fate::Replace => {
                    let generation = (fate == Fate::Trim).then_some(self.generation);
                    self.writes.push_back(Write::Hold { id, version, generation });
                    self.writes.push_back(Write::Delete { id, version: version + 1 });
                }
                Fate::Free | Fate::Left(_) if hold.is_some() => {
                    self.writes.push_front(Write::Hold { id, version, generation: None });
                }
                Fate::Pay => payers.push(id),
                _ => {}
            }
        }
        self.writes
            .extend((!payers.is_empty()).then_some(Write::Lower { generation: self.generation, payers }));
    }

    fn write(&mut self) {
        let now = self.now;
        let is_accepted = match self.writes.pop_front() {
            Some(Write::Hold { id, version, generation }) => {
                self.pinned(id, version).map(|machine| machine.hold = generation).is_some()
            }
            Some(Write::Delete { id, version }) => self.pinned(id, version).is_some_and(|machine| {
                assert!(!machine.has_node && !machine.is_marked, "deleted {machine:?}");
                machine.deleted = Some(now);
                true
            }),
            Some(Write::Lower { generation, payers }) if generation == self.generation => {
                self.lower(&payers);
                true
            }
            _ => false,
        };
        if !is_accepted {
            self.writes.clear();
        }
    }

    fn pinned(&mut self, id: usize, version: u32) -> Option<&mut Machine> {
        let machine = self.machines.iter_mut().find(|it| (it.id, it.version) == (id, version))?;
        machine.version += 1;
        Some(machine)
    }

    fn lower(&mut self, payers: &[usize]) {
        assert!(payers.iter().all(|id| !self.paid_for.contains(id)), "paid twice for one of {payers:?}");
        self.paid_for.extend(payers);
        self.resize(self.replicas - payers.len());
        self.surplus = payers.iter().fold(self.surplus.clone(), |tags, id| format!("{tags},{id}"));
        assert!(self.policy == Policy::Force || self.replicas >= self.minimum, "below the minimum");
        let not_deleting = self.machines.iter().filter(|machine| machine.deleted.is_none());
        assert!(self.replicas >= not_deleting.filter(|machine| machine.has_node).count(), "below the Nodes");
    }

    fn autoscale(&mut self) {
        let Some(next) = self.autoscaler.moves.pop_front() else {
            // With no help from us, it would pay twice for a Machine that the set is slow to delete.
            let not_deleting = self.machines.iter().filter(|machine| machine.deleted.is_none()).count();
            let batch = if not_deleting > self.replicas { 0 } else { self.random.usize(1..4) };
            // A Node that joins as the autoscaler strikes is the autoscaler's own affair.
            let chosen =
                self.machines.iter().filter(|machine| self.is_dead(machine) && machine.joins.is_none());
            let moves = chosen.take(batch).flat_map(|it| [Move::Mark(it.id), Move::Resize]);
            let moves = [Move::Read].into_iter().chain(moves).collect();
            self.autoscaler = Autoscaler { moves, done_by: self.now + self.lag, count: 0 };
            return;
        };
        match next {
            Move::Read if self.replicas < self.minimum + self.autoscaler.moves.len() / 2 => {
                self.autoscaler.moves.clear();
            }
            Move::Read => self.autoscaler.count = self.replicas,
            Move::Mark(id) => match self.machines.iter_mut().find(|machine| machine.id == id) {
                Some(machine) => (machine.is_marked, machine.version) = (true, machine.version + 1),
                None => self.autoscaler.moves.clear(),
            },
            Move::Resize => {
                self.autoscaler.count -= 1;
                self.resize(self.autoscaler.count);
            }
        }
    }

    fn reconcile_set(&mut self) {
        let (victims, vacancies) = if self.is_upstream {
            if self.random.bool() {
                self.set_replicas = self.replicas;
            }
            let mut ranked = self.machines.clone();
            ranked.sort_by_key(|it| (it.deleted.is_none(), !it.is_marked, it.has_node));
            ranked.truncate(ranked.len().saturating_sub(self.set_replicas));
            (ranked.iter().map(|it| it.id).collect(), self.set_replicas.saturating_sub(self.machines.len()))
        } else {
            let roster = Roster::new(
                self.machines.iter().map(member),
                Some(self.replicas),
                Order::Oldest,
                &self.surplus,
            );
            self.surplus = roster.choice();
            (
                roster.surplus().iter().map(|it| it.name.parse().unwrap()).collect::<Vec<usize>>(),
                roster.vacancies(),
            )
        };
        for machine in self.machines.iter_mut().filter(|it| victims.contains(&it.id) && it.deleted.is_none())
        {
            self.healthy_victims += usize::from(machine.has_node);
            (machine.deleted, machine.version) = (Some(self.now), machine.version + 1);
        }
        for _ in 0..vacancies {
            self.make();
        }
    }

    fn make(&mut self) {
        let boot = match self.random.u8(..10) {
            _ if self.is_mended => Some(BOOT),
            0..4 => Some(BOOT),
            // It joins at about the moment when it is given up.
            4 if self.lag.is_zero() => Some(TIMEOUT + Duration::from_millis(self.random.u64(..8000))),
            _ => None,
        };
        let shutdown = Duration::from_secs([0, 0, 3, 60][self.random.usize(..4)]);
        let (id, created) = (self.made, self.now);
        self.made += 1;
        self.machines.push(Machine {
            id,
            created,
            joins: boot.map(|it| created + it),
            shutdown,
            ..Machine::default()
        });
    }

    fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            self.step();
        }
    }
}

fn member(machine: &Machine) -> Member {
    Member {
        name: machine.id.to_string(),
        tag: machine.id.to_string(),
        created: (Timestamp::UNIX_EPOCH + machine.created).into(),
        health: match machine {
            Machine { deleted: Some(_), .. } => Health::Deleting,
            Machine { has_node: false, .. } => Health::Unhealthy,
            _ => Health::Available,
        },
        has_joined: machine.has_node,
        is_marked: machine.is_marked,
        is_held: machine.hold.is_some(),
    }
}

fn history(seed: u64, lag: Duration) -> World {
    let mut world = World::new(seed, lag);
    world.run_for(Duration::from_mins(4));
    world.is_mended = true;
    world.run_for(Duration::from_mins(4));
    world
}

#[test]
fn no_healthy_machine_goes_while_the_autoscaler_is_within_the_grace() {
    let mut payments = 0;
    for seed in 0..SEEDS {
        let world = history(seed, if seed % 4 == 0 { Duration::ZERO } else { GRACE });
        assert_eq!(world.healthy_victims, 0, "seed {seed}");
        payments += world.paid_for.len() as u64;
    }
    assert!(payments > SEEDS / 2, "only {payments} payments were made, so the histories prove little");
}

#[test]
fn in_the_end_nothing_is_held_and_only_what_the_policy_spares_is_left() {
    for seed in 0..SEEDS {
        let world = history(seed, GRACE);
        assert!(world.machines.iter().all(|machine| machine.hold.is_none()), "seed {seed}");
        let may_stay =
            world.policy == Policy::Ignore || world.policy == Policy::Trim && world.replicas <= world.minimum;
        let is_left = |machine: &Machine| world.is_dead(machine) && !machine.is_marked;
        assert!(may_stay || !world.machines.iter().any(is_left), "seed {seed}");
    }
}

/// The window that the manual describes.
#[test]
fn an_autoscaler_that_is_further_behind_can_cost_a_healthy_machine() {
    assert!((0..SEEDS).any(|seed| history(seed, GRACE * 4).healthy_victims > 0));
}
