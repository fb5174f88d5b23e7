//! What the drain and the wait for volumes have in common: an annotation that skips it, a clock and a timeout.

use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use machinist_api::{
    Time,
    condition::{reasons, types},
    machine::{DeletionClocks, DeletionTimeouts, SKIP_DRAIN, SKIP_VOLUME_WAIT},
};
use machinist_runtime::{clock::Timeout, error::Result, meta::MetaExt};

use super::Scope;
use crate::reconcile::{result::ConditionValue, step::Step};

pub(super) struct Stage {
    pub reason: &'static str,
    /// Records how it ended, so that a later outage does not send a deletion back to it.
    condition: &'static str,
    skip: &'static str,
    timeout_field: &'static str,
    timeout_event: &'static str,
    timeout: fn(&DeletionTimeouts) -> Option<i32>,
    clock: fn(&mut DeletionClocks) -> &mut Option<Time>,
}

pub(super) const PODS: Stage = Stage {
    reason: reasons::DRAINING_NODE,
    condition: types::NODE_DRAINED,
    skip: SKIP_DRAIN,
    timeout_field: "nodeDrainTimeoutSeconds",
    timeout_event: "DrainTimedOut",
    timeout: |timeouts| timeouts.node_drain_timeout_seconds,
    clock: |clocks| &mut clocks.node_drain_start_time,
};

pub(super) const VOLUMES: Stage = Stage {
    reason: reasons::WAITING_FOR_VOLUME_DETACH,
    condition: types::VOLUMES_DETACHED,
    skip: SKIP_VOLUME_WAIT,
    timeout_field: "nodeVolumeDetachTimeoutSeconds",
    timeout_event: "VolumeDetachTimedOut",
    timeout: |timeouts| timeouts.node_volume_detach_timeout_seconds,
    clock: |clocks| &mut clocks.wait_for_node_volume_detach_start_time,
};

impl Stage {
    /// One that was completed is checked again whenever it can be, since the Node may have filled up again.
    pub(super) fn is_due(&self, scope: &Scope<'_>, is_node_visible: bool) -> bool {
        !scope.machine.is_annotated(self.skip)
            && match self.stored_reason(scope) {
                Some(reasons::TIMED_OUT) => false,
                Some(reasons::COMPLETED) => is_node_visible,
                _ => true,
            }
    }

    /// Starts the clock if the stage must wait, and gives up once it has run out. A failure waits like any other.
    pub(super) fn conclude(&self, scope: &mut Scope<'_>, outcome: Result<Step>) -> Result<Step> {
        let wait = match outcome {
            Ok(Step::Done(())) => {
                scope.result.set_condition(self.condition, ConditionValue::yes(reasons::COMPLETED));
                return Ok(Step::Done(()));
            }
            Ok(Step::Waiting(wait)) if wait.reason != self.reason => return Ok(Step::Waiting(wait)),
            Ok(Step::Waiting(wait)) => wait,
            Err(error) => scope.result.wait_on_error(self.reason, error)?,
        };
        let start =
            *(self.clock)(scope.status.deletion.get_or_insert_default()).get_or_insert_with(Time::now);
        let seconds = (self.timeout)(&scope.machine.spec.deletion).unwrap_or(0);
        scope.result.set_condition(self.condition, ConditionValue::no(self.reason, ""));
        Ok(match Timeout::of(seconds, start, Timestamp::now()) {
            Timeout::Never => Step::Waiting(wait)
                .with_note(&format!("spec.deletion.{} would limit this", self.timeout_field)),
            Timeout::In(left) => Step::Waiting(wait.with_deadline(left))
                .with_note(&format!("this ends {seconds} s after {start}")),
            Timeout::Expired => {
                let note = format!("gave up after {seconds} s: {}", wait.message);
                scope.context.events.warning(scope.machine.object_ref(&()), self.timeout_event, &note);
                scope.result.set_condition(self.condition, ConditionValue::no(reasons::TIMED_OUT, note));
                Step::Done(())
            }
        })
    }

    fn stored_reason<'a>(&self, scope: &'a Scope<'_>) -> Option<&'a str> {
        scope.status.conditions.get(self.condition).map(|condition| &*condition.reason)
    }
}
