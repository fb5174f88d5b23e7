//! Decides which candidate an instance is launched as.
//!
//! Repeating an attempt never creates a second instance, but a new attempt can. So a new attempt begins only
//! when no earlier one can have created an instance, or can still create one.

use machinist_actuator::{Error, Instance};
use machinist_api::launch::{Attempt, Candidate, Refusal};
use tokio::time::Instant;

use super::{InstanceState, Intent};
use crate::{Candidates, Failure, FailureKind, RulesOut, refusals::RecentRefusals};

const MAX_STORED_REFUSALS: usize = 16;
const MAX_REFUSALS_IN_MESSAGE: usize = 3;

/// What this process knows about the instance's stored attempt.
#[derive(Default)]
pub(super) struct Fallback {
    /// Whether the cloud may have accepted the attempt, or may still accept it.
    pub may_be_accepted: bool,
    /// Set if the cloud refused the attempt's latest request.
    pub refusal: Option<Refusal>,
    /// The attempt that the controller was last asked to store, and whether an earlier process may have sent
    /// it.
    planned: Option<(Attempt, bool)>,
    /// Whether the search for the next candidate starts from the first one, and not after the stored one.
    starts_again: bool,
    /// Why nothing is tried, and until when.
    wait: Option<(Error, Instant)>,
    constraints: String,
}

impl Fallback {
    /// An earlier process may have sent any attempt that it stored.
    pub(super) fn after_restart(instance: &Instance) -> Self {
        Self { may_be_accepted: instance.attempt.is_some(), ..Self::default() }
    }
}

/// What to do about an instance that has not been launched.
#[derive(Debug, PartialEq)]
pub(crate) enum Plan {
    /// Send the stored attempt.
    Keep,
    /// Store this attempt, and then send it.
    Store(Attempt),
    /// Nothing may be sent before this time.
    Wait(Error, Instant),
}

impl InstanceState {
    /// Whether the instance still has to be launched.
    pub(crate) fn needs_launch(&self) -> bool {
        self.intent == Intent::Create && (self.found.is_none() || self.launch_failure.is_some())
    }

    pub(crate) fn plan(&mut self, candidates: &Candidates, refusals: &RecentRefusals) -> Plan {
        // A poll may have found the instance while the caller listed the candidates.
        if !self.needs_launch() {
            return Plan::Keep;
        }
        self.fallback.constraints.clone_from(&candidates.constraints);
        if let Some(failure) = self.launch_failure.clone()
            && self.fallback.refusal.is_none()
            && self.record_refusal(&failure, refusals)
        {
            // The cloud accepted the attempt, and has now said how it ended.
            self.fallback.may_be_accepted = false;
        }
        if let Some(stored) = &self.instance.attempt
            && let Some(plan) = self.reason_to_stay_with(stored, candidates, refusals)
        {
            return plan;
        }
        if let Some((why, until)) = self.fallback.wait.clone().filter(|(_, until)| Instant::now() < *until) {
            return Plan::Wait(why, until);
        }
        // If every refusal has expired, there is no need to wait before the first candidate is tried again.
        let is_forgotten = |it| refusals.find(&candidates.constraints, it).is_none();
        let is_at_end = self.instance.attempt.as_ref().map(|it| &it.candidate) == candidates.in_order.last();
        self.fallback.starts_again |= is_at_end && candidates.in_order.iter().all(is_forgotten);
        let Some(attempt) = self.next_attempt(candidates, refusals) else {
            return self.wait_for_capacity(candidates, refusals);
        };
        // A release without fallback sent attempt 0 without storing it, and allowed one candidate.
        let may_have_been_sent = attempt.number == 0 && candidates.in_order.len() == 1;
        self.fallback.planned = Some((attempt.clone(), may_have_been_sent));
        Plan::Store(attempt)
    }

    /// A cloud may accept a launch, and then end the instance for a lack of capacity. This Machine cannot get
    /// another instance, but its replacement should try another candidate.
    pub(crate) fn remember_refusal_if_gone(&mut self, refusals: &RecentRefusals) {
        if self.is_gone()
            && let Some(failure) = self.launch_failure.take()
            && let Some(attempt) = self.instance.attempt.as_ref().filter(|_| !self.instance.has_run)
        {
            refusals.record(&self.fallback.constraints, &attempt.candidate, &failure);
        }
    }

    /// Takes note of the attempt that the controller has stored. An older attempt comes from a stale cache or a
    /// backup, and is ignored.
    pub(super) fn record_attempt(&mut self, stored: Option<&Attempt>) {
        let number = |attempt: Option<&Attempt>| attempt.map(|attempt| attempt.number);
        if number(stored) <= number(self.instance.attempt.as_ref()) {
            return;
        }
        let planned = self.fallback.planned.take().filter(|(planned, _)| Some(planned) == stored);
        if planned.is_none() {
            self.last_launch = Instant::now();
        }
        self.fallback.may_be_accepted = planned.is_none_or(|(_, may_have_been_sent)| may_have_been_sent);
        self.fallback.starts_again = false;
        self.backoff.clear();
        // The failure of a refused attempt says nothing about the next attempt.
        if self.fallback.refusal.take().is_some()
            && let Some(failure) = &mut self.launch_failure
        {
            *failure = Failure::new(FailureKind::Queued, failure.message.clone());
        }
        self.instance.attempt = stored.cloned();
    }

    /// Returns whether `failure` is a refusal of the stored attempt.
    pub(super) fn record_refusal(&mut self, failure: &Failure, refusals: &RecentRefusals) -> bool {
        let record = |it: &Attempt| refusals.record(&self.fallback.constraints, &it.candidate, failure);
        self.fallback.refusal = self.instance.attempt.as_ref().and_then(record);
        self.fallback.starts_again |= failure.rules_out == Some(RulesOut::Attempt);
        self.fallback.refusal.is_some()
    }

    /// Whether a request for the stored attempt may have created an instance that no poll has found yet.
    pub(super) fn is_outcome_open(&self) -> bool {
        self.fallback.may_be_accepted
            && self.stale_before.saturating_duration_since(self.last_launch) < self.poll_config.settle_window
    }

    fn reason_to_stay_with(
        &self,
        stored: &Attempt,
        candidates: &Candidates,
        refusals: &RecentRefusals,
    ) -> Option<Plan> {
        if !candidates.in_order.contains(&stored.candidate) {
            let why = format!(
                "{} is no longer allowed, but an earlier request may have launched it; waiting for up to {:?}",
                stored.candidate, self.poll_config.settle_window
            );
            let retry_at = Instant::now() + self.poll_config.idle_interval();
            return self.is_outcome_open().then_some(Plan::Wait(Error::Transient(why), retry_at));
        }
        if self.fallback.refusal.is_some() {
            return self.is_outcome_open().then_some(Plan::Keep);
        }
        // While the attempt waits for its turn, the cloud may refuse the same candidate for another Machine.
        let is_ruled_out = refusals.find(&candidates.constraints, &stored.candidate).is_some();
        (self.fallback.may_be_accepted || !is_ruled_out).then_some(Plan::Keep)
    }

    /// The search continues after the stored candidate, because a long list may take longer to try than a
    /// refusal is remembered, and its end must still be reached. After a wait, it starts from the first.
    fn next_attempt(
        &self,
        Candidates { in_order, constraints }: &Candidates,
        refusals: &RecentRefusals,
    ) -> Option<Attempt> {
        let stored = self.instance.attempt.as_ref();
        let position = stored.and_then(|stored| in_order.iter().position(|it| *it == stored.candidate));
        let start = position.filter(|_| !self.fallback.starts_again).map_or(0, |it| it + 1);
        let mut refused: Vec<_> =
            stored.into_iter().flat_map(|it| &it.refused).chain(&self.fallback.refusal).cloned().collect();
        for candidate in in_order.iter().skip(start) {
            let Some((refusal, _)) = refusals.find(constraints, candidate) else {
                return Some(Attempt {
                    number: stored.map_or(0, |stored| stored.number.saturating_add(1)),
                    candidate: candidate.clone(),
                    refused: latest_refusals(refused, candidate),
                });
            };
            refused.push(refusal);
        }
        None
    }

    /// Waits until the first refusal is forgotten. If one already is, the list was long, and a whole retention
    /// period passes before it is tried again.
    fn wait_for_capacity(&mut self, candidates: &Candidates, refusals: &RecentRefusals) -> Plan {
        let retention = self.poll_config.refusal_retention();
        let (refused, forgotten_at): (Vec<_>, Vec<_>) =
            candidates.in_order.iter().filter_map(|it| refusals.find(&candidates.constraints, it)).unzip();
        let retry_at = forgotten_at.into_iter().min().filter(|_| refused.len() == candidates.in_order.len());
        let retry_at = retry_at.unwrap_or_else(|| Instant::now() + retention);

        let describe = |it: &Refusal| format!("{}: {}", it.candidate, it.message);
        let mut parts: Vec<_> = refused.iter().take(MAX_REFUSALS_IN_MESSAGE).map(describe).collect();
        if candidates.in_order.len() > parts.len() {
            parts.push(format!("and {} more", candidates.in_order.len() - parts.len()));
        }
        let why = Error::Transient(format!(
            "the cloud has refused everything that the spec allows, and is asked again within {retention:?}: {}",
            parts.join("; ")
        ));
        (self.fallback.starts_again, self.fallback.wait) = (true, Some((why.clone(), retry_at)));
        Plan::Wait(why, retry_at)
    }
}

/// Keeps the latest refusal of each candidate other than `chosen`.
fn latest_refusals(refusals: Vec<Refusal>, chosen: &Candidate) -> Vec<Refusal> {
    let mut latest = Vec::<Refusal>::new();
    for refusal in refusals.into_iter().filter(|it| it.candidate != *chosen) {
        match latest.iter_mut().find(|it| it.candidate == refusal.candidate) {
            Some(earlier) => *earlier = refusal,
            None => latest.push(refusal),
        }
    }
    latest.split_off(latest.len().saturating_sub(MAX_STORED_REFUSALS))
}
