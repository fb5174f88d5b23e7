//! Storing the Machine's LateNodeWatch, so that a Node that registers after the Machine is gone is deleted too.

use std::time::{Duration, Instant};

use machinist_api::condition::reasons;
use machinist_runtime::error::Result;

use super::{Scope, removal_state};
use crate::{
    node::{
        deletion::{NodeResult, PendingDeletion},
        late,
    },
    reconcile::step::Step,
};

/// The write normally takes a moment, which is not worth a status write. After this time, the status shows it.
const REPORT_AFTER: Duration = Duration::from_secs(5);

/// The Machine's part in a LateNodeWatch.
pub(super) struct WatchRequest {
    /// The pending deletion, as it was when the watch was requested. Without a confirmed removal, each
    /// reconcile would start the watch's time again.
    pending: PendingDeletion,
    made_at: Instant,
    result: late::BatchResult,
}

/// Has a LateNodeWatch stored, if the instance needs one. The Machine is enqueued when that write has ended.
pub(super) async fn store_watch(
    scope: &mut Scope<'_>,
    pending: &PendingDeletion,
    node: &NodeResult,
) -> Result<Step> {
    let request = &mut scope.state.deletion.watch_request;
    if !scope.state.deletion.progress.leaves_instance_unwatched(node)
        || !late::needs_watch(scope.context, request.as_ref().map_or(pending, |it| &it.pending))
    {
        return Ok(Step::Done(()));
    }
    let request = request.get_or_insert_with(|| {
        let result = scope.reconciler.late_node_batcher.add(pending.clone());
        Box::new(WatchRequest { pending: pending.clone(), made_at: Instant::now(), result })
    });
    match request.result.get() {
        None => {
            return Ok(Step::wait(
                reasons::DELETING_NODE,
                "waiting for the API server to store a LateNodeWatch",
            ));
        }
        Some(true) => {}
        // A write of its own gives the Machine the error for its status, and the usual back-off.
        Some(false) => {
            late::store(scope.context, vec![request.pending.clone()]).await?;
            request.result = late::BatchResult::new(true.into());
        }
    }
    Ok(Step::Done(()))
}

/// For how much longer the Machine may wait for its LateNodeWatch without a status write. It may not if the
/// status lacks the `InstanceRemoved` condition, which a restart would then lose.
pub(super) fn time_until_report(scope: &Scope<'_>) -> Option<Duration> {
    let waited = scope.state.deletion.watch_request.as_ref()?.made_at.elapsed();
    REPORT_AFTER.checked_sub(waited).filter(|_| removal_state::is_stored(&scope.machine))
}
