//! Timing the steps of a deletion, across passes and restarts.

use k8s_openapi::jiff::Timestamp;
use machinist_api::condition::types;

use super::Pass;
use crate::{clock::elapsed, deletion_step::DeletionStep};

/// The furthest step that was reached, and when.
pub(super) type Stopwatch = Option<(DeletionStep, Timestamp)>;

/// Every pass goes through the earlier steps again, which does not count.
pub(super) fn begin(pass: &mut Pass<'_>, step: DeletionStep) {
    let stored = || {
        let waiting = pass.status.conditions.get(types::DELETION_WAITING)?;
        Some((DeletionStep::of_reason(&waiting.reason)?, waiting.last_transition_time.into()))
    };
    pass.memory.deletion.stopwatch = pass.memory.deletion.stopwatch.or_else(stored);
    if pass.memory.deletion.stopwatch.is_none_or(|(reached, _)| reached < step) {
        stop(pass);
        pass.memory.deletion.stopwatch = Some((step, Timestamp::now()));
    }
}

pub(super) fn stop(pass: &mut Pass<'_>) {
    if let Some((step, since)) = pass.memory.deletion.stopwatch.take() {
        pass.context.metrics.step_ended(step, elapsed(since, Timestamp::now()));
    }
}
