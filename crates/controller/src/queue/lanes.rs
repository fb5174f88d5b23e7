//! How many passes run at once.

use machinist_api::Name;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::shared::WeakMap;

const PASSES_AT_ONCE: usize = 256;
/// Enough to keep an API server busy. More would only queue there, where a Node's deletion has no precedence.
pub(super) const ORDINARY: usize = 8;
/// Providers tend to answer in batches, and the last of a batch should not wait for the first.
pub(super) const URGENT: usize = 32;

/// A lane for each Cluster, so that one which hangs cannot take up all the room.
pub(crate) struct Lanes {
    by_cluster: WeakMap<Semaphore>,
    width: usize,
    room: Semaphore,
}

pub(crate) struct Turn<'a> {
    _in_lane: OwnedSemaphorePermit,
    _in_room: SemaphorePermit<'a>,
}

impl Lanes {
    /// Each takes `width` passes at once.
    pub(super) fn new(width: usize) -> Self {
        Self { by_cluster: WeakMap::default(), width, room: Semaphore::new(PASSES_AT_ONCE) }
    }

    /// First come, first served.
    pub(crate) async fn enter(&self, lane: &Name) -> Option<Turn<'_>> {
        let lane = self.by_cluster.get_or_insert_with(lane, || Semaphore::new(self.width));
        Some(Turn { _in_lane: lane.acquire_owned().await.ok()?, _in_room: self.room.acquire().await.ok()? })
    }

    /// Whether a pass that entered `lane` now would have to wait.
    pub(crate) fn is_full(&self, lane: &Name) -> bool {
        self.room.available_permits() == 0
            || self.by_cluster.get(lane).is_some_and(|it| it.available_permits() == 0)
    }
}
