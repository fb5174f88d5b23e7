//! Collects the conditions, the requeue time and the error of one reconcile.

use std::{collections::BTreeMap, time::Duration};

use kube::runtime::controller::Action;
use machinist_api::{
    Time,
    condition::{Condition, Conditions, Gate, Polarity, Truth, reasons, types},
};
use machinist_runtime::{
    cache::Outage,
    controller::ReconcileError,
    error::{Error, Result},
    text::{MESSAGE_BYTES, sanitize},
};

use crate::reconcile::step::{Step, Wait};

/// How long a condition stays True while its source cannot be read. A short outage must not make all Machines
/// unavailable.
const OUTAGE_GRACE: Duration = Duration::from_mins(5);

/// The status, reason and message of a condition.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ConditionValue {
    pub status: Truth,
    pub reason: String,
    pub message: String,
}

impl ConditionValue {
    pub(crate) fn new(status: Truth, reason: &str, message: impl AsRef<str>) -> Self {
        Self { status, reason: reason.into(), message: sanitize(message.as_ref(), MESSAGE_BYTES) }
    }

    pub(crate) fn yes(reason: &str) -> Self {
        Self::new(Truth::True, reason, "")
    }

    pub(crate) fn no(reason: &str, message: impl AsRef<str>) -> Self {
        Self::new(Truth::False, reason, message)
    }

    pub(crate) fn unknown(reason: &str, message: impl AsRef<str>) -> Self {
        Self::new(Truth::Unknown, reason, message)
    }

    /// Combines `problems` into one condition. The status is True if there are no problems, False if any
    /// problem has the status False, and Unknown otherwise. Each problem is one line of the message. The
    /// array has the reason for each of these three cases.
    pub(crate) fn worst(
        problems: impl Iterator<Item = (Truth, String)>,
        [good, bad, unknown]: [&str; 3],
    ) -> Self {
        let (statuses, lines): (Vec<_>, Vec<_>) = problems.unzip();
        if lines.is_empty() {
            Self::yes(good)
        } else if statuses.contains(&Truth::False) {
            Self::no(bad, lines.join("\n"))
        } else {
            Self::unknown(unknown, lines.join("\n"))
        }
    }

    pub(crate) fn into_condition(self, type_: &str, generation: Option<i64>, now: Time) -> Condition {
        let Self { status, reason, message } = self;
        Condition {
            type_: type_.into(),
            status,
            reason,
            message,
            last_transition_time: now,
            observed_generation: generation,
        }
    }
}

/// The result of one reconcile. A condition that the reconcile does not set keeps its stored value.
pub(crate) struct ReconcileResult {
    stored: Conditions,
    updated: BTreeMap<&'static str, ConditionValue>,
    /// The `lastTransitionTime` of each condition for which the reconcile set that time explicitly.
    transition_times: BTreeMap<&'static str, Time>,
    requeue_after: Option<Duration>,
    /// The error of the first step that failed. The reconcile is retried with back-off.
    error: Option<Error>,
}

impl ReconcileResult {
    pub(crate) fn new(stored: Conditions) -> Self {
        Self {
            stored,
            updated: BTreeMap::new(),
            transition_times: BTreeMap::new(),
            requeue_after: None,
            error: None,
        }
    }

    pub(crate) fn set_condition(&mut self, type_: &'static str, value: ConditionValue) {
        if self
            .stored
            .get(type_)
            .is_none_or(|stored| (stored.status, &stored.reason) != (value.status, &value.reason))
        {
            tracing::debug!(
                condition = type_,
                status = ?value.status,
                reason = value.reason,
                why = value.message,
                "condition changes"
            );
        }
        self.updated.insert(type_, value);
    }

    /// The value that this reconcile has set, or else the stored value.
    pub(crate) fn condition(&self, type_: &str) -> Option<ConditionValue> {
        let stored =
            || self.stored.get(type_).map(|it| ConditionValue::new(it.status, &it.reason, &it.message));
        self.updated.get(type_).cloned().or_else(stored)
    }

    pub(crate) fn remove_condition(&mut self, type_: &str) {
        self.stored.remove(type_);
        self.updated.remove(type_);
    }

    /// Sets a condition with an explicit `lastTransitionTime`. Use this if the condition records when
    /// something began.
    pub(crate) fn set_condition_since(&mut self, type_: &'static str, value: ConditionValue, since: Time) {
        self.set_condition(type_, value);
        self.transition_times.insert(type_, since);
    }

    pub(crate) fn requeue_after(&mut self, delay: Duration) {
        self.requeue_after = Some(self.requeue_after.map_or(delay, |earlier| earlier.min(delay)));
    }

    /// Whether the stored condition shows that the object that it describes existed at some time.
    pub(crate) fn source_existed(&self, type_: &str) -> bool {
        self.stored.get(type_).is_some_and(|stored| {
            stored.status == Truth::True
                || [reasons::DELETING, reasons::OBJECT_DELETED].contains(&&*stored.reason)
        })
    }

    /// Records that the source of a condition cannot be read. `source` names it in the message. The condition
    /// becomes Unknown, but a condition that is True first stays True for [`OUTAGE_GRACE`].
    pub(crate) fn set_unreadable(
        &mut self,
        type_: &'static str,
        reason: &str,
        source: &str,
        outage: &Outage,
    ) {
        let Some(cause) = &outage.cause else { return };
        match OUTAGE_GRACE.checked_sub(outage.since.elapsed()) {
            Some(grace) if self.stored.is_true(type_) => self.requeue_after(grace),
            _ => self.set_condition(
                type_,
                ConditionValue::unknown(reason, format!("cannot read {source}: {cause}")),
            ),
        }
    }

    /// Lets the reconcile continue after a step has failed. The condition `type_` shows the error, and the
    /// reconcile is retried later. [`Error::Stale`] still ends the reconcile.
    pub(crate) fn continue_on_error<T>(
        &mut self,
        type_: &'static str,
        result: Result<T>,
    ) -> Result<Option<T>> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(Error::Stale) => Err(Error::Stale),
            Err(error) => {
                self.set_condition(
                    type_,
                    ConditionValue::unknown(reasons::INTERNAL_ERROR, error.to_string()),
                );
                self.add_error(error);
                Ok(None)
            }
        }
    }

    pub(crate) fn add_error(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    /// Converts an error into a [`Wait`], so that the step's timeout also applies while the step fails. The
    /// reconcile is retried with back-off.
    pub(crate) fn wait_on_error(&mut self, reason: &'static str, error: Error) -> Result<Wait> {
        let Error::Failed(message) = error.clone() else { return Err(error) };
        self.add_error(error);
        Ok(Wait::new(reason, message))
    }

    /// Returns what a deletion waits for, or `None` if it has finished. An error counts as a wait.
    pub(crate) fn deletion_wait(&mut self, outcome: Result<Step>) -> Result<Option<Wait>> {
        match outcome {
            Ok(Step::Done(())) => Ok(None),
            Ok(Step::Waiting(wait)) => Ok(Some(wait)),
            Err(error) => self.wait_on_error(reasons::INTERNAL_ERROR, error).map(Some),
        }
    }

    /// Returns whether a deletion has finished. If not, records what it waits for.
    pub(crate) fn record_deletion_outcome(&mut self, outcome: Result<Step>) -> Result<bool> {
        let Some(wait) = self.deletion_wait(outcome)? else { return Ok(true) };
        self.record_deletion_wait(&wait, "");
        Ok(false)
    }

    /// Sets two conditions. `Deleting` shows what the deletion waits for. `DeletionWaiting` records when that reason first
    /// appeared, and has `history` as its message. Returns that time.
    pub(crate) fn record_deletion_wait(&mut self, wait: &Wait, history: &str) -> Time {
        let Wait { reason, message, deadline, .. } = wait;
        deadline.inspect(|deadline| self.requeue_after(*deadline));
        tracing::debug!(reason, why = sanitize(message, MESSAGE_BYTES), "the deletion waits");
        let earlier = self.stored.get(types::DELETION_WAITING).filter(|earlier| earlier.reason == *reason);
        let since = earlier.map_or_else(Time::now, |earlier| earlier.last_transition_time);
        self.set_condition_since(
            types::DELETION_WAITING,
            ConditionValue::new(Truth::True, reason, history),
            since,
        );
        self.set_condition(
            types::DELETING,
            ConditionValue::new(Truth::True, reason, format!("since {since}: {message}")),
        );
        since
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    pub(crate) fn conditions(&self, generation: Option<i64>, now: Time) -> Conditions {
        let mut conditions = self.stored.clone();
        for (type_, value) in &self.updated {
            let since = self.transition_times.get(type_).copied();
            if since.is_some() && since != conditions.get(type_).map(|stored| stored.last_transition_time) {
                conditions.remove(type_);
            }
            conditions.set(value.clone().into_condition(type_, generation, since.unwrap_or(now)));
        }
        conditions
    }

    /// Builds the return value of `reconcile`.
    pub(crate) fn into_action(self) -> Result<Action, ReconcileError> {
        action(self.requeue_after, self.error)
    }
}

/// Combines the conditions named by `parts` and `gates` with [`ConditionValue::worst`]. A missing condition
/// counts as Unknown.
pub(crate) fn summarize(
    conditions: &Conditions,
    parts: &[(&str, Polarity)],
    gates: &[Gate],
    reasons: [&str; 3],
) -> ConditionValue {
    let gates =
        gates.iter().map(|gate| (gate.condition_type.as_str(), gate.polarity.unwrap_or(Polarity::Positive)));
    let gates = gates.filter(|gate| !parts.contains(gate));
    let problems = parts.iter().copied().chain(gates).filter_map(|(type_, polarity)| {
        let Some(condition) = conditions.get(type_) else {
            return Some((Truth::Unknown, format!("* {type_}: not reported yet")));
        };
        let status = match (condition.status, polarity) {
            (Truth::True, Polarity::Positive) | (Truth::False, Polarity::Negative) => return None,
            (Truth::Unknown, _) => Truth::Unknown,
            _ => Truth::False,
        };
        let why = if condition.message.is_empty() { &condition.reason } else { &condition.message };
        Some((status, format!("* {type_}: {}", why.replace('\n', "\n  "))))
    });
    ConditionValue::worst(problems, reasons)
}

/// Builds the return value of `reconcile`. The object is reconciled again within `deadline`, also after an
/// error.
pub(crate) fn action(deadline: Option<Duration>, error: Option<Error>) -> Result<Action, ReconcileError> {
    // A stored timeout can be thousands of years, which no timer can hold.
    let deadline = deadline.map(|deadline| deadline.min(Duration::from_hours(24)));
    match error {
        Some(cause) => Err(ReconcileError { cause, deadline }),
        None => Ok(deadline.map_or_else(Action::await_change, Action::requeue)),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    fn conditions(statuses: &[(&str, Truth)]) -> Conditions {
        let mut conditions = Conditions::default();
        for (type_, status) in statuses {
            conditions.set(ConditionValue::new(*status, "Because", "").into_condition(
                type_,
                None,
                Time::now(),
            ));
        }
        conditions
    }

    #[test]
    fn a_summary_has_the_worst_status_of_its_conditions() {
        use Truth::{False, True, Unknown};
        let gates = [Gate { condition_type: "Broken".into(), polarity: Some(Polarity::Negative) }];
        for (statuses, expected) in [
            (&[("Up", True), ("Broken", False)][..], ("good", "")),
            (&[("Up", True), ("Broken", True)], ("bad", "* Broken: Because")),
            (&[("Up", True)], ("unknown", "* Broken: not reported yet")),
            (&[("Up", False), ("Broken", Unknown)], ("bad", "* Up: Because\n* Broken: Because")),
        ] {
            let value = summarize(
                &conditions(statuses),
                &[("Up", Polarity::Positive)],
                &gates,
                ["good", "bad", "unknown"],
            );
            assert_eq!((value.reason.as_str(), value.message.as_str()), expected);
        }
    }

    #[test]
    fn in_an_outage_only_a_true_condition_is_kept_and_only_for_the_grace_period() {
        let long_ago = Instant::now().checked_sub(OUTAGE_GRACE + Duration::from_secs(1)).unwrap();
        for (stored, since, expected) in [
            (Truth::True, Instant::now(), Truth::True),
            (Truth::True, long_ago, Truth::Unknown),
            (Truth::False, Instant::now(), Truth::Unknown),
        ] {
            let mut result = ReconcileResult::new(conditions(&[("Up", stored)]));
            result.set_unreadable(
                "Up",
                "Down",
                "it",
                &Outage { since, cause: Some("refused".into()), is_unanswered: true },
            );
            assert_eq!(result.conditions(None, Time::now()).get("Up").unwrap().status, expected);
            assert_eq!(
                result.requeue_after.is_some(),
                expected == Truth::True,
                "a requeue must end the grace period"
            );
        }
    }

    #[test]
    fn a_wait_keeps_its_start_time_until_its_reason_changes() {
        let long_ago = Time::from(k8s_openapi::jiff::Timestamp::UNIX_EPOCH);
        let mut stored = Conditions::default();
        stored.set(ConditionValue::yes("Draining").into_condition(types::DELETION_WAITING, None, long_ago));
        for (reason, is_kept) in [("Draining", true), ("Detaching", false)] {
            let mut result = ReconcileResult::new(stored.clone());
            assert!(!result.record_deletion_outcome(Ok(Step::wait(reason, "why"))).unwrap());
            let conditions = result.conditions(None, Time::now());
            let since = conditions.get(types::DELETION_WAITING).unwrap().last_transition_time;
            assert_eq!(since == long_ago, is_kept);
            assert_eq!(conditions.get(types::DELETING).unwrap().message, format!("since {since}: why"));
        }
    }
}
