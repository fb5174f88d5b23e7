//! Timing the steps of a deletion, across passes and restarts.

use k8s_openapi::jiff::Timestamp;
use machinist_api::condition::types;
use machinist_runtime::clock::elapsed;

use super::Scope;
use crate::deletion_step::DeletionStep;

/// The furthest step that was reached, and when.
pub(super) type Stopwatch = Option<(DeletionStep, Timestamp)>;

/// Every pass goes through the earlier steps again, which does not count.
pub(super) fn begin(scope: &mut Scope<'_>, step: DeletionStep) {
    let stored = || {
        let waiting = scope.status.conditions.get(types::DELETION_WAITING)?;
        Some((DeletionStep::of_reason(&waiting.reason)?, waiting.last_transition_time.into()))
    };
    scope.state.deletion.stopwatch = scope.state.deletion.stopwatch.or_else(stored);
    if scope.state.deletion.stopwatch.is_none_or(|(reached, _)| reached < step) {
        stop(scope);
        scope.state.deletion.stopwatch = Some((step, Timestamp::now()));
    }
}

pub(super) fn stop(scope: &mut Scope<'_>) {
    if let Some((step, since)) = scope.state.deletion.stopwatch.take() {
        scope.context.metrics.step_ended(step, elapsed(since, Timestamp::now()));
    }
}
