//! The Warning Event about a deletion that has waited for long.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use machinist_api::{Time, condition::reasons};
use machinist_runtime::{
    clock::remaining,
    events::{NewEvent, Severity, id_of},
};

use super::{Scope, history, node_events};
use crate::reconcile::step::Wait;

const REASON: &str = "DeletionWaiting";
/// How long a step must take before it is reported. It is also the least time between two Events about one Machine.
const DELAY: Duration = Duration::from_secs(30);
/// How long the same wait must last before it is reported. One failed request in a long drain is not worth an
/// Event.
const MIN_DURATION: Duration = Duration::from_secs(5);

/// The waits that this process has reported for one Machine.
#[derive(Default)]
pub(super) struct Reported {
    /// A hash of the reason and the subject of each, oldest first.
    waits: Vec<u64>,
    last_event: Option<Instant>,
    /// The hash of the latest wait, and since when every reconcile has seen it.
    latest: Option<(u64, Instant)>,
}

/// Publishes an Event, unless the step is young or the last Event was about the same wait. `since` is the start of the wait
/// according to the status.
///
/// [`DELAY`] counts from the start of the step. Otherwise a drain that waits for one Pod after another would never be
/// reported.
pub(super) fn report(scope: &mut Scope<'_>, wait: &Wait, since: Time) {
    let Some(deleted) = scope.machine.metadata.deletion_timestamp.as_ref().map(|it| it.0) else { return };
    let step_began = history::of(scope).current.map_or(deleted, |(_, began)| began);
    let reported = &mut scope.state.deletion.reported;
    let this_wait = id_of((wait.reason, &wait.subject));
    reported.latest.take_if(|(latest, _)| *latest != this_wait);
    let (_, first_seen) = *reported.latest.get_or_insert((this_wait, Instant::now()));
    if reported.waits.last() == Some(&this_wait) {
        return;
    }
    let times_left = [
        remaining(step_began, DELAY, Timestamp::now()),
        reported.last_event.and_then(|last| DELAY.checked_sub(last.elapsed())),
        MIN_DURATION.checked_sub(first_seen.elapsed()),
    ];
    if let Some(left) = times_left.into_iter().flatten().max() {
        return scope.result.requeue_after(left);
    }

    // A restarted process computes the same ID, so the API server refuses the Event as a duplicate.
    let repetition = reported.waits.iter().filter(|it| **it == this_wait).count();
    let id = Some(id_of((this_wait, since.to_string(), repetition)));
    reported.waits.push(this_wait);
    reported.last_event = Some(Instant::now());

    let note = &format!("{} since {since}: {}", wait.reason, wait.message);
    let event = |object| NewEvent { object, severity: Severity::Warning, reason: REASON, note, id };
    scope.context.events.log_and_publish(event(scope.machine.object_ref(&())));
    if [reasons::DRAINING_NODE, reasons::WAITING_FOR_VOLUME_DETACH].contains(&wait.reason) {
        node_events::on_bound_node(scope, event);
    }
}
