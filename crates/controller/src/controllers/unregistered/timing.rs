//! Which Machines have had their time.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::{
    Cluster, Machine, Name, Time,
    condition::{Condition, Truth, reasons, types},
    machine::SKIP_REMEDIATION,
};
use machinist_runtime::{
    clock::{elapsed, remaining_since},
    meta::MetaExt,
};

use super::{
    GroupState, clock, hold,
    plan::{Limit, State},
    progress::MOST_TIMEOUTS,
    round::Round,
};
use crate::{context::Context, reconcile::step::Wait};

/// How long kubelets get once their cluster is back, and actuators once we are, unless the timeout itself is shorter.
const RECOVERY: Duration = Duration::from_mins(1);

pub(super) struct Timekeeper<'a> {
    context: &'a Context,
    cluster_name: String,
    cluster: Option<Arc<Cluster>>,
    timeout: Duration,
    round: Option<Round>,
    now: Timestamp,
    /// When the first of its answers will change.
    pub deadline: Option<Duration>,
}

impl<'a> Timekeeper<'a> {
    pub(super) fn new(
        context: &'a Context,
        name: &Name,
        timeout: Duration,
        round: Option<Round>,
        now: Timestamp,
    ) -> Self {
        let (cluster_name, cluster) = (name.name.clone(), context.clusters.get_valid(name));
        Self { context, cluster_name, cluster, timeout, round, now, deadline: None }
    }

    /// As far as time can tell. `unpaused` is when the Machine's groups were.
    pub(super) fn state(
        &mut self,
        machine: &Machine,
        unpaused: Option<Time>,
        state: &mut GroupState,
    ) -> State {
        if let Some(deleted) = &machine.metadata.deletion_timestamp {
            // The stored time has lost its fraction of a second, and is by a clock that may be behind ours.
            let stored = elapsed(deleted.0, self.now);
            let measured = state.deletions.get(&machine.name_any()).map_or(Duration::MAX, Instant::elapsed);
            return State::Deleting(stored.saturating_sub(Duration::from_secs(1)).min(measured));
        }
        // Its creation time is by the API server's clock. Our first write of `Paused` starts one by our own.
        let is_unseen = self.context.settings.runs_machines() && machine.condition(types::PAUSED).is_none();
        if machine.has_joined() || is_unseen {
            return State::Alive;
        }
        let unpaused = unpaused.map(|unpaused| unpaused.max(self.last_unseen_pause(machine)));
        let Some(start) = state.clocks.start(machine, self.cluster.as_deref(), unpaused) else {
            return State::Alive;
        };
        let latest = Timestamp::from(start).checked_add(self.timeout.saturating_mul(MOST_TIMEOUTS - 1));
        let progress = state.progress.last(self.context, machine).unwrap_or(start);
        let start = latest.map_or(progress, |latest| progress.min(latest.into())).max(start);
        let delay =
            self.round.and_then(|round| round.delay(machine.created(), self.timeout)).unwrap_or_default();
        if self.is_within(start, self.timeout) || self.may_be_catching_up(machine) {
            State::Alive
        } else if machine.is_control_plane() || machine.is_annotated(SKIP_REMEDIATION) {
            State::Spared(Limit::Exempt)
        } else if self.is_within(start, self.timeout.saturating_add(delay)) {
            State::Spared(Limit::BackOff)
        } else {
            State::Dead
        }
    }

    /// Says so if some of `machines` would be overdue, but that their Cluster keeps their clocks from starting.
    pub(super) fn standstill(&mut self, machines: &[Arc<Machine>]) -> Option<Wait> {
        let why = clock::opened(self.cluster.as_deref()).err()?;
        let is_paused =
            self.cluster.as_deref().is_some_and(|cluster| clock::cluster_unpaused(cluster).is_none());
        let oldest = machines
            .iter()
            .filter(|it| !it.has_joined() && !it.is_deleting())
            .map(|it| it.created())
            .min()?;
        let message = format!("no clock runs, because Cluster {} {why}", self.cluster_name);
        let wait = Wait { reason: reasons::WAITING_FOR_CLUSTER, message, deadline: None };
        (!is_paused && !self.is_within(oldest, self.timeout)).then_some(wait)
    }

    /// Its kubelet may have been waiting for the cluster. Or its instance came up while we were down, and is not on
    /// record until the Machine has had a pass.
    fn may_be_catching_up(&mut self, machine: &Machine) -> bool {
        let probe =
            self.condition(types::REMOTE_CONNECTION_PROBE).filter(|probe| probe.status == Truth::True);
        let is_unrecorded = machine.spec.provider_id.is_none() && self.context.settings.runs_machines();
        let back = probe
            .map(|probe| probe.last_transition_time)
            .max(is_unrecorded.then(|| self.blind_until(machine)));
        back.is_some_and(|back| self.is_within(back, RECOVERY.min(self.timeout)))
    }

    /// Before Cluster API v1.9 a pause left no trace, so one may have ended just before we started.
    fn last_unseen_pause(&self, machine: &Machine) -> Time {
        let leaves_no_trace = self.context.is_v1beta1 && self.condition(types::PAUSED).is_none();
        if leaves_no_trace { self.blind_until(machine) } else { clock::long_ago() }
    }

    /// When we started. A victim is not reprieved by that, or each restart would undo its hold.
    fn blind_until(&self, machine: &Machine) -> Time {
        if hold::is_on(machine) { clock::long_ago() } else { self.context.started }
    }

    fn condition(&self, type_: &str) -> Option<&Condition> {
        self.cluster.as_ref()?.status.as_ref()?.conditions.get(type_)
    }

    fn is_within(&mut self, start: Time, span: Duration) -> bool {
        let left = remaining_since(start, span, self.now);
        self.deadline = self.deadline.into_iter().chain(left).min();
        left.is_some()
    }
}
