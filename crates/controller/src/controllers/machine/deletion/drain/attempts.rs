//! Decides which Pods to ask to evict now, from the earlier answers and the PodDisruptionBudgets. This module does no
//! I/O.
//!
//! Every eviction is asked for, even under a budget that allows none. Some operators learn of a drain through admission,
//! and then move the Pod themselves.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    mem::discriminant,
    sync::Arc,
    time::{Duration, Instant},
};

use kube::ResourceExt;
use machinist_api::Name;
use machinist_runtime::{
    clock::{backoff, doubled},
    meta::MetaExt,
    text::join_first_few,
};

use super::shortcuts::Shortcuts;
use crate::workload::{EvictionTurns, Pod, PodDisruptionBudget};

/// How long to wait for the Pod watch to show an accepted eviction, before the eviction is sent again.
const WATCH_DELAY: Duration = Duration::from_secs(5);
/// The first and the longest delay after a budget's refusal. A watch shows when the budget allows a disruption.
const BUDGET_DELAYS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_mins(1));
/// With this, about ten drains in a cluster repeat their evictions each second. Thousands would take up all its reconciles.
const DELAY_PER_WAITING_DRAIN: Duration = Duration::from_millis(100);
/// A Pod counts as returning if this many of its predecessors were evicted from the Node, one after another.
const MAX_ROUNDS: u32 = 3;

/// A Pod to evict, and the PodDisruptionBudgets that cover it, by name.
#[derive(Clone)]
pub(super) struct Candidate {
    pub pod: Arc<Pod>,
    pub budgets: Vec<Arc<PodDisruptionBudget>>,
}

/// The API server's answer to an eviction.
#[derive(Debug)]
pub(super) enum Answer {
    Accepted,
    /// Holds the message.
    RefusedByBudget(String),
    /// Any other failure, with its message.
    Failed(String),
}

/// What is remembered of the evictions from one Node.
#[derive(Default)]
pub(super) struct Attempts {
    /// By UID.
    pods: HashMap<String, TrackedPod>,
    /// For each [workload](workload_of), how many of its Pods were evicted one after another.
    rounds: HashMap<String, u32>,
    /// The workloads for which an Event has said that their Pods stay.
    reported: HashSet<String>,
    /// The Node has an Event that says that it is being drained.
    is_announced: bool,
    /// The last plan does not wait for a Pod, only because the kubelet is down.
    pub has_given_up: bool,
    pub shortcuts: Shortcuts,
}

struct TrackedPod {
    /// How many predecessors had been evicted when the Pod was first seen.
    round: u32,
    wait: Option<Wait>,
}

/// Why, and until when, no eviction is sent for a Pod.
struct Wait {
    cause: Cause,
    /// How many times in a row this cause has applied before.
    count: u32,
    since: Instant,
    delay: Duration,
    is_in_flight: bool,
}

enum Cause {
    /// No eviction has been answered yet. A Pod that replaces an evicted Pod waits first, or evicting and recreating
    /// would run in a tight loop.
    New,
    /// Also holds the resource versions of the Pod and its budgets, as they were at the request.
    Answered(Answer, Vec<Option<String>>),
}

/// The Pods to evict, sorted by what happens to each Pod next.
#[derive(Default)]
pub(super) struct Batch {
    /// The Pods to evict now. The sequences run in parallel, and each sequence evicts one Pod at a time. The
    /// Pods of one PodDisruptionBudget share a sequence, because the API server makes concurrent evictions
    /// under one PodDisruptionBudget sleep and retry.
    pub sequences: Vec<Vec<Candidate>>,
    /// The Pods whose eviction was accepted, although the Pod watch does not show it yet.
    pub accepted: Vec<Arc<Pod>>,
    /// For each other Pod, a message that says what blocks its eviction.
    pub blocked: Vec<String>,
    /// The names of those Pods and of their PodDisruptionBudgets.
    pub blockers: Vec<String>,
    /// The time until the first back-off ends.
    pub retry_in: Option<Duration>,
}

impl Attempts {
    /// Starts tracking the new Pods in `pods`, and forgets the Pods that are not in `pods`.
    pub(super) fn track<'a>(&mut self, pods: impl Iterator<Item = &'a Pod>, now: Instant) {
        let mut earlier = std::mem::take(&mut self.pods);
        for pod in pods {
            let (uid, tracked) = earlier.remove_entry(uid(pod)).unwrap_or_else(|| {
                let round = self.rounds.get(&workload_of(pod)).copied().unwrap_or(0);
                let wait =
                    (round > 0).then(|| Wait::new(Cause::New, 0, now, backoff(round.saturating_add(2))));
                (uid(pod).into(), TrackedPod { round, wait })
            });
            self.pods.insert(uid, tracked);
        }
        // The watch can show that a Pod is gone before its eviction is answered, and the answer still counts.
        self.pods
            .extend(earlier.into_iter().filter(|(_, it)| it.wait.as_ref().is_some_and(|it| it.is_in_flight)));
    }

    /// Whether the Pod's workload has put a new Pod on the cordoned Node after each eviction.
    pub(super) fn keeps_returning(&self, pod: &Pod) -> bool {
        self.pods.get(uid(pod)).is_some_and(|tracked| tracked.round >= MAX_ROUNDS)
    }

    /// Returns true only the first time for each workload.
    pub(super) fn should_report(&mut self, pod: &Pod) -> bool {
        self.reported.insert(workload_of(pod))
    }

    pub(super) fn has_reported_any(&self) -> bool {
        !self.reported.is_empty()
    }

    /// Returns true only the first time.
    pub(super) fn should_announce_drain(&mut self) -> bool {
        !std::mem::replace(&mut self.is_announced, true)
    }

    /// Ends the back-off of every failed eviction. Call this after an outage, which may have caused the failures.
    pub(super) fn forget_failures(&mut self) {
        for tracked in self.pods.values_mut() {
            tracked
                .wait
                .take_if(|it| matches!(it.cause, Cause::Answered(Answer::Failed(_), _)) && !it.is_in_flight);
        }
    }

    /// Call this when there is no time for a long back-off.
    pub(super) fn shorten_backoffs(&mut self) {
        for wait in self.pods.values_mut().filter_map(|tracked| tracked.wait.as_mut()) {
            if matches!(wait.cause, Cause::Answered(Answer::RefusedByBudget(_) | Answer::Failed(_), _)) {
                wait.delay = wait.delay.min(BUDGET_DELAYS.0);
            }
        }
    }

    pub(super) fn batch(&self, candidates: &[Candidate], turns: &EvictionTurns, now: Instant) -> Batch {
        let (mut batch, mut by_budget) = (Batch::default(), BTreeMap::<Name, Vec<Candidate>>::new());
        for candidate in candidates {
            let budget =
                candidate.only_budget().map(|budget| (Name::of(budget), budget.disruptions_allowed()));
            let has_room = budget
                .as_ref()
                .is_none_or(|(name, allowed)| by_budget.get(name).map_or(0, Vec::len) < *allowed);
            let wait = self.pods.get(uid(&candidate.pod)).and_then(|tracked| tracked.wait.as_ref());
            let left = wait.map_or(Some(Duration::ZERO), |wait| wait.left(candidate, has_room, turns, now));
            match (wait.filter(|_| left != Some(Duration::ZERO)), budget) {
                (None, Some((name, _))) => by_budget.entry(name).or_default().push(candidate.clone()),
                (None, None) => batch.sequences.push(vec![candidate.clone()]),
                (Some(wait), _) => {
                    match self.describe(candidate, wait) {
                        Some(why) => {
                            batch.blocked.push(why);
                            batch.blockers.push(candidate.names());
                        }
                        None => batch.accepted.push(candidate.pod.clone()),
                    }
                    batch.retry_in = batch.retry_in.into_iter().chain(left).min();
                }
            }
        }
        batch.sequences.extend(by_budget.into_values());
        batch
    }

    /// Records that a request has been sent. No other is sent for the Pod until [`record`](Self::record) is called.
    pub(super) fn begin(&mut self, pod: &Pod, now: Instant) {
        if let Some(tracked) = self.pods.get_mut(uid(pod)) {
            tracked.wait.get_or_insert(Wait::new(Cause::New, 0, now, Duration::ZERO)).is_in_flight = true;
        }
    }

    /// `waiting_drains` is how many drains wait in the whole cluster.
    pub(super) fn record(
        &mut self,
        candidate: &Candidate,
        answer: Answer,
        waiting_drains: usize,
        now: Instant,
    ) {
        let Some(tracked) = self.pods.get_mut(uid(&candidate.pod)) else { return };
        let count = match &tracked.wait {
            Some(Wait { cause: Cause::Answered(earlier, _), count, .. })
                if discriminant(earlier) == discriminant(&answer) =>
            {
                count.saturating_add(1)
            }
            _ => 0,
        };
        let shortest = DELAY_PER_WAITING_DRAIN.saturating_mul(waiting_drains.try_into().unwrap_or(u32::MAX));
        let delay = match answer {
            Answer::Accepted => WATCH_DELAY,
            Answer::RefusedByBudget(_) => doubled(BUDGET_DELAYS.0, count, BUDGET_DELAYS.1).max(shortest),
            Answer::Failed(_) => backoff(count.saturating_add(2)).max(shortest),
        };
        if matches!(answer, Answer::Accepted) {
            let rounds = self.rounds.entry(workload_of(&candidate.pod)).or_default();
            *rounds = tracked.round.saturating_add(1).max(*rounds);
        }
        tracked.wait = Some(Wait::new(Cause::Answered(answer, candidate.versions()), count, now, delay));
    }

    /// Says what blocks the eviction. `None` if it has been accepted.
    fn describe(&self, candidate: &Candidate, wait: &Wait) -> Option<String> {
        let (name, budgets) = (Name::of(&*candidate.pod), &candidate.budgets);
        let budget_names = || join_first_few(budgets.iter().map(|it| it.name_any()), " and ");
        Some(match (&wait.cause, candidate.only_budget()) {
            (Cause::Answered(Answer::Accepted, _), _) => return None,
            (Cause::New, _) if wait.is_in_flight => {
                format!("the eviction of Pod {name} has not been answered yet")
            }
            (Cause::New, _) if self.keeps_returning(&candidate.pod) => {
                let budgets = if budgets.is_empty() {
                    "cannot be read".into()
                } else {
                    format!("{} cannot lose it", budget_names())
                };
                format!(
                    "Pod {name} keeps returning to the cordoned Node, and its PodDisruptionBudget {budgets}"
                )
            }
            (Cause::New, _) => format!("Pod {name} was recreated on the cordoned Node"),
            (Cause::Answered(Answer::RefusedByBudget(_), _), Some(budget)) => {
                let (needs, has) = (budget.status.desired_healthy, budget.remaining_healthy());
                let budget = budget.name_any();
                format!(
                    "Pod {name} is blocked by PodDisruptionBudget {budget}, which needs {needs} healthy Pods and has {has}"
                )
            }
            (Cause::Answered(Answer::RefusedByBudget(why) | Answer::Failed(why), _), _)
                if budgets.is_empty() =>
            {
                format!("Pod {name} cannot be evicted: {why}")
            }
            (Cause::Answered(Answer::RefusedByBudget(why) | Answer::Failed(why), _), _) => {
                format!("Pod {name}, under PodDisruptionBudget {}, cannot be evicted: {why}", budget_names())
            }
        })
    }
}

impl Wait {
    fn new(cause: Cause, count: u32, since: Instant, delay: Duration) -> Self {
        Self { cause, count, since, delay, is_in_flight: false }
    }

    /// The time until the eviction may be sent, or `None` while a request is in flight.
    ///
    /// A back-off ends early if the Pod or a budget has changed, unless the budget still has no room for the Pod, or
    /// other drains are using that room. It may also end in its last quarter, so that Pods with similar back-offs share
    /// a batch.
    fn left(
        &self,
        candidate: &Candidate,
        has_room: bool,
        turns: &EvictionTurns,
        now: Instant,
    ) -> Option<Duration> {
        if self.is_in_flight {
            return None;
        }
        if now - self.since >= self.delay * 3 / 4 {
            return Some(Duration::ZERO);
        }
        let left = self.delay.saturating_sub(now - self.since);
        let Cause::Answered(answer, versions) = &self.cause else { return Some(left) };
        let has_changed = has_room && *versions != candidate.versions();
        Some(match (answer, candidate.only_budget()) {
            (Answer::RefusedByBudget(_), Some(budget))
                if has_changed && !turns.take(budget, &candidate.pod, now) =>
            {
                left.min(EvictionTurns::LIFETIME)
            }
            (Answer::RefusedByBudget(_) | Answer::Failed(_), _) if has_changed => Duration::ZERO,
            _ => left,
        })
    }
}

impl Candidate {
    /// The budget that the eviction is known to count against. For a Pod that is not Ready, only the API server can tell.
    fn only_budget(&self) -> Option<&PodDisruptionBudget> {
        self.budgets
            .first()
            .map(AsRef::as_ref)
            .filter(|_| self.budgets.len() == 1 && self.pod.is_running_and_ready())
    }

    fn names(&self) -> String {
        let budgets = self.budgets.iter().map(|it| it.name_any());
        [Name::of(&*self.pod).to_string()].into_iter().chain(budgets).collect::<Vec<_>>().join(" ")
    }

    fn versions(&self) -> Vec<Option<String>> {
        self.budgets.iter().map(|it| it.resource_version()).chain([self.pod.resource_version()]).collect()
    }
}

fn uid(pod: &Pod) -> &str {
    pod.metadata.uid.as_deref().unwrap_or_default()
}

/// What a Pod has in common with its replacements: its controller, or else its name or the prefix of its name.
fn workload_of(pod: &Pod) -> String {
    let name = || pod.metadata.generate_name.clone().unwrap_or_else(|| pod.name_any());
    pod.controller().map_or_else(|| Name::of(pod).sibling(name()).to_string(), |owner| owner.uid.clone())
}
