//! What a pass finds out, on its way to becoming conditions.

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

/// How long a good condition outlasts our view of its source. A short outage must not make a fleet unavailable.
const OUTAGE_GRACE: Duration = Duration::from_mins(5);

/// A condition, less its type and its times.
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

    /// True with no complaints, false if any of them is, else unknown. Each is a line of the message.
    pub(crate) fn worst(
        complaints: impl Iterator<Item = (Truth, String)>,
        [good, bad, unknown]: [&str; 3],
    ) -> Self {
        let (statuses, lines): (Vec<_>, Vec<_>) = complaints.unzip();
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

/// The verdicts of one pass. A condition that gets none keeps its stored value.
pub(crate) struct ReconcileResult {
    stored: Conditions,
    verdicts: BTreeMap<&'static str, ConditionValue>,
    /// Transition times that are not simply when the status changed.
    since: BTreeMap<&'static str, Time>,
    requeue_after: Option<Duration>,
    /// The first step that failed. The reconcile is retried with back-off.
    error: Option<Error>,
}

impl ReconcileResult {
    pub(crate) fn new(stored: Conditions) -> Self {
        Self { stored, verdicts: BTreeMap::new(), since: BTreeMap::new(), requeue_after: None, error: None }
    }

    pub(crate) fn set_condition(&mut self, type_: &'static str, verdict: ConditionValue) {
        if self
            .stored
            .get(type_)
            .is_none_or(|stored| (stored.status, &stored.reason) != (verdict.status, &verdict.reason))
        {
            tracing::debug!(condition = type_, status = ?verdict.status, reason = verdict.reason, why = verdict.message, "condition changes");
        }
        self.verdicts.insert(type_, verdict);
    }

    pub(crate) fn remove_condition(&mut self, type_: &str) {
        self.stored.remove(type_);
    }

    /// For a condition that serves as a clock.
    pub(crate) fn set_condition_since(&mut self, type_: &'static str, verdict: ConditionValue, since: Time) {
        self.set_condition(type_, verdict);
        self.since.insert(type_, since);
    }

    pub(crate) fn requeue_after(&mut self, delay: Duration) {
        self.requeue_after = Some(self.requeue_after.map_or(delay, |earlier| earlier.min(delay)));
    }

    /// Whether the stored condition shows that the object it is about was once there.
    pub(crate) fn source_existed(&self, type_: &str) -> bool {
        self.stored.get(type_).is_some_and(|stored| {
            stored.status == Truth::True
                || [reasons::DELETING, reasons::OBJECT_DELETED].contains(&&*stored.reason)
        })
    }

    /// The source of a condition, which the message calls `source`, cannot be seen.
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

    /// Lets the pass go on past a step that failed: its condition shows why, and the pass is retried.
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

    /// Makes a wait of a failure, so that the step's timeout applies to it. The pass is retried.
    pub(crate) fn wait_on_error(&mut self, reason: &'static str, error: Error) -> Result<Wait> {
        let Error::Failed(message) = error.clone() else { return Err(error) };
        self.add_error(error);
        Ok(Wait { reason, message, deadline: None })
    }

    /// Whether a deletion has finished. If not, the `Deleting` condition shows what holds it, or what broke,
    /// and `DeletionWaiting` keeps since when.
    pub(crate) fn deletion_is_done(&mut self, outcome: Result<Step>) -> Result<bool> {
        let (reason, message) = match outcome {
            Ok(Step::Done(())) => return Ok(true),
            Err(Error::Stale) => return Err(Error::Stale),
            Ok(Step::Waiting(Wait { reason, message, deadline })) => {
                if let Some(deadline) = deadline {
                    self.requeue_after(deadline);
                }
                (reason, message)
            }
            Err(error) => {
                let message = error.to_string();
                self.add_error(error);
                (reasons::INTERNAL_ERROR, message)
            }
        };
        tracing::debug!(reason, why = sanitize(&message, MESSAGE_BYTES), "the deletion waits");
        let earlier = self.stored.get(types::DELETION_WAITING).filter(|earlier| earlier.reason == reason);
        let since = earlier.map_or_else(Time::now, |earlier| earlier.last_transition_time);
        self.set_condition_since(types::DELETION_WAITING, ConditionValue::yes(reason), since);
        self.set_condition(
            types::DELETING,
            ConditionValue::new(Truth::True, reason, format!("since {since}: {message}")),
        );
        Ok(false)
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    pub(crate) fn conditions(&self, generation: Option<i64>, now: Time) -> Conditions {
        let mut conditions = self.stored.clone();
        for (type_, verdict) in &self.verdicts {
            let since = self.since.get(type_).copied();
            if since.is_some() && since != conditions.get(type_).map(|stored| stored.last_transition_time) {
                conditions.remove(type_);
            }
            conditions.set(verdict.clone().into_condition(type_, generation, since.unwrap_or(now)));
        }
        conditions
    }

    /// What `reconcile` returns.
    pub(crate) fn into_action(self) -> Result<Action, ReconcileError> {
        action(self.requeue_after, self.error)
    }
}

/// Sums up the conditions named by `parts` and `gates`, as [`ConditionValue::worst`] does. A missing one is unknown.
pub(crate) fn summarize(
    conditions: &Conditions,
    parts: &[(&str, Polarity)],
    gates: &[Gate],
    reasons: [&str; 3],
) -> ConditionValue {
    let gates =
        gates.iter().map(|gate| (gate.condition_type.as_str(), gate.polarity.unwrap_or(Polarity::Positive)));
    let complaints = parts.iter().copied().chain(gates).filter_map(|(type_, polarity)| {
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
    ConditionValue::worst(complaints, reasons)
}

/// What `reconcile` returns if it must run again within `deadline`, and perhaps has failed.
pub(crate) fn action(deadline: Option<Duration>, error: Option<Error>) -> Result<Action, ReconcileError> {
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
    fn a_summary_is_as_bad_as_its_worst_part() {
        use Truth::{False, True, Unknown};
        let gates = [Gate { condition_type: "Broken".into(), polarity: Some(Polarity::Negative) }];
        for (statuses, expected) in [
            (&[("Up", True), ("Broken", False)][..], ("good", "")),
            (&[("Up", True), ("Broken", True)], ("bad", "* Broken: Because")),
            (&[("Up", True)], ("unknown", "* Broken: not reported yet")),
            (&[("Up", False), ("Broken", Unknown)], ("bad", "* Up: Because\n* Broken: Because")),
        ] {
            let verdict = summarize(
                &conditions(statuses),
                &[("Up", Polarity::Positive)],
                &gates,
                ["good", "bad", "unknown"],
            );
            assert_eq!((verdict.reason.as_str(), verdict.message.as_str()), expected);
        }
    }

    #[test]
    fn only_a_good_condition_outlasts_an_outage_and_only_for_a_while() {
        let long_ago = Instant::now().checked_sub(OUTAGE_GRACE + Duration::from_secs(1)).unwrap();
        for (stored, since, expected) in [
            (Truth::True, Instant::now(), Truth::True),
            (Truth::True, long_ago, Truth::Unknown),
            (Truth::False, Instant::now(), Truth::Unknown),
        ] {
            let mut result = ReconcileResult::new(conditions(&[("Up", stored)]));
            result.set_unreadable("Up", "Down", "it", &Outage { since, cause: Some("refused".into()) });
            assert_eq!(result.conditions(None, Time::now()).get("Up").unwrap().status, expected);
            assert_eq!(
                result.requeue_after.is_some(),
                expected == Truth::True,
                "the grace must end by itself"
            );
        }
    }

    #[test]
    fn a_wait_keeps_its_start_until_its_reason_changes() {
        let long_ago = Time::from(k8s_openapi::jiff::Timestamp::UNIX_EPOCH);
        let mut stored = Conditions::default();
        stored.set(ConditionValue::yes("Draining").into_condition(types::DELETION_WAITING, None, long_ago));
        for (reason, is_kept) in [("Draining", true), ("Detaching", false)] {
            let mut result = ReconcileResult::new(stored.clone());
            assert!(!result.deletion_is_done(Ok(Step::wait(reason, "why"))).unwrap());
            let conditions = result.conditions(None, Time::now());
            let since = conditions.get(types::DELETION_WAITING).unwrap().last_transition_time;
            assert_eq!(since == long_ago, is_kept);
            assert_eq!(conditions.get(types::DELETING).unwrap().message, format!("since {since}: why"));
        }
    }
}
