//! How many passes run at once.

use machinist_api::Name;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::shared::Shared;

const PASSES_AT_ONCE: usize = 256;
/// Enough to keep an API server busy. More would only queue there, where a Node's deletion has no precedence.
const PASSES_IN_A_LANE: usize = 16;

/// A lane for each Cluster, so that one which hangs cannot take up all the room.
pub(crate) struct Lanes {
    lanes: Shared<Semaphore>,
    room: Semaphore,
}

pub(crate) struct Turn<'a> {
    _in_lane: OwnedSemaphorePermit,
    _in_room: SemaphorePermit<'a>,
}

impl Default for Lanes {
    fn default() -> Self {
        Self { lanes: Shared::default(), room: Semaphore::new(PASSES_AT_ONCE) }
    }
}

impl Lanes {
    /// First come, first served.
    pub(crate) async fn enter(&self, lane: &Name) -> Option<Turn<'_>> {
        let lane = self.lanes.get_or_start(lane, || Semaphore::new(PASSES_IN_A_LANE));
        Some(Turn { _in_lane: lane.acquire_owned().await.ok()?, _in_room: self.room.acquire().await.ok()? })
    }

    /// Whether a pass that entered `lane` now would have to wait.
    pub(crate) fn is_full(&self, lane: &Name) -> bool {
        self.room.available_permits() == 0
            || self.lanes.get(lane).is_some_and(|it| it.available_permits() == 0)
    }
}
