//! How long each sign of failure has been seen.
//!
//! The clocks are kept in memory, and a condition's `lastTransitionTime` is never read. It comes from another computer's
//! clock, and says nothing of the time in which this process could not watch.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use machinist_api::Machine;

/// The clocks of one Cluster.
#[derive(Default)]
pub(in crate::controllers::replacement) struct Clocks {
    connected_since: Option<Instant>,
    /// By the Machine's name. Only for the Machines that have a clock running.
    machines: HashMap<String, MachineClocks>,
}

#[derive(Default)]
pub(super) struct MachineClocks {
    uid: Option<String>,
    is_held: bool,
    /// When a hold last ended.
    pub restarted: Option<Instant>,
    running: Vec<Clock>,
    /// The clocks of the last plan that this plan has not asked for yet.
    earlier: Vec<Clock>,
}

/// What a clock measures.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::controllers::replacement) enum Subject {
    NodeCondition(String),
    MachineCondition(String),
    /// The Machine has no Node yet.
    Startup,
    /// The Machine's Node is silent.
    Silence,
}

struct Clock {
    subject: Subject,
    /// The statuses in which the clock runs.
    statuses: Vec<String>,
    status: String,
    status_since: Instant,
    running_since: Instant,
}

/// What a clock shows.
pub(super) struct Elapsed {
    pub in_this_status: Duration,
    pub in_any_status: Duration,
}

impl Clocks {
    /// Takes out the clocks, to be put back with [`keep`](Self::keep). After an outage there are none.
    pub(super) fn take(&mut self, connected_since: Option<Instant>) -> Self {
        let earlier = std::mem::replace(self, Self { connected_since, machines: HashMap::new() });
        if earlier.connected_since == connected_since { earlier } else { Self::default() }
    }

    pub(super) fn remove(&mut self, machine: &Machine) -> MachineClocks {
        let clocks = machine.metadata.name.as_ref().and_then(|name| self.machines.remove(name));
        let mut clocks = clocks.filter(|it| it.uid == machine.metadata.uid).unwrap_or_default();
        clocks.earlier = std::mem::take(&mut clocks.running);
        clocks
    }

    pub(super) fn keep(&mut self, machine: &Machine, clocks: MachineClocks) {
        if let Some(name) = &machine.metadata.name
            && (clocks.is_held || clocks.restarted.is_some() || !clocks.running.is_empty())
        {
            self.machines.insert(
                name.clone(),
                MachineClocks { uid: machine.metadata.uid.clone(), earlier: Vec::new(), ..clocks },
            );
        }
    }

    /// Call this for each watch event, because a short recovery may lie between two plans. `status_of` returns `None` for
    /// a subject that the event says nothing about.
    pub(in crate::controllers::replacement) fn observe<'a>(
        &mut self,
        machine: &str,
        status_of: impl Fn(&Subject) -> Option<&'a str>,
        now: Instant,
    ) {
        if let Some(clocks) = self.machines.get_mut(machine) {
            clocks.running.retain_mut(|clock| {
                status_of(&clock.subject).is_none_or(|status| clock.observe(status, now))
            });
        }
    }
}

impl MachineClocks {
    /// When a hold ends, every clock starts again.
    pub(super) fn set_held(&mut self, is_held: bool, now: Instant) {
        if self.is_held && !is_held {
            *self = Self { restarted: Some(now), ..Self::default() };
        }
        self.is_held = is_held;
    }

    /// Ends a hold, and lets the clocks run on.
    pub(super) fn release(&mut self) {
        self.is_held = false;
    }

    /// Starts the clock, or reads it. `status` must be one of `statuses`. A clock that a plan does not read is stopped.
    pub(super) fn read(
        &mut self,
        subject: Subject,
        statuses: &[&str],
        status: &str,
        now: Instant,
    ) -> Elapsed {
        let is_same = |clock: &Clock| clock.subject == subject && clock.statuses == statuses;
        let found = self
            .running
            .extract_if(.., |it| is_same(it))
            .chain(self.earlier.extract_if(.., |it| is_same(it)))
            .next();
        let mut clock = found.unwrap_or_else(|| Clock {
            subject,
            statuses: statuses.iter().map(|status| (*status).into()).collect(),
            status: status.into(),
            status_since: now,
            running_since: now,
        });
        clock.observe(status, now);
        let elapsed =
            Elapsed { in_this_status: now - clock.status_since, in_any_status: now - clock.running_since };
        self.running.push(clock);
        elapsed
    }
}

impl Clock {
    /// Returns whether the clock goes on running.
    fn observe(&mut self, status: &str, now: Instant) -> bool {
        if self.status != status {
            (self.status, self.status_since) = (status.into(), now);
        }
        self.statuses.contains(&self.status)
    }
}
