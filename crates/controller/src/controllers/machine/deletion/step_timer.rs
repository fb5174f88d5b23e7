//! Measures how long each step of a deletion takes, across reconciles and restarts.

use k8s_openapi::jiff::Timestamp;
use machinist_api::condition::types;
use machinist_runtime::clock::elapsed;

use super::Scope;
use crate::deletion_step::DeletionStep;

/// The furthest step that was reached, and when.
pub(super) type StepTimer = Option<(DeletionStep, Timestamp)>;

/// Starts timing `step`, and stops timing the step before it. Every reconcile repeats the earlier steps, so a
/// step that was already reached is ignored.
pub(super) fn start(scope: &mut Scope<'_>, step: DeletionStep) {
    let stored = || {
        let waiting = scope.status.conditions.get(types::DELETION_WAITING)?;
        Some((DeletionStep::of_reason(&waiting.reason)?, waiting.last_transition_time.into()))
    };
    scope.state.deletion.step_timer = scope.state.deletion.step_timer.or_else(stored);
    if scope.state.deletion.step_timer.is_none_or(|(reached, _)| reached < step) {
        stop(scope);
        scope.state.deletion.step_timer = Some((step, Timestamp::now()));
    }
}

pub(super) fn stop(scope: &mut Scope<'_>) {
    if let Some((step, since)) = scope.state.deletion.step_timer.take() {
        scope.context.metrics.step_ended(step, elapsed(since, Timestamp::now()));
    }
}
