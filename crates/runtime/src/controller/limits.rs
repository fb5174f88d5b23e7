//! How many reconciles run at once.
//!
//! kube's `Controller` has one limit for all objects, so the objects of one cluster that hangs could use all of it.
//! Here each cluster has a limit of its own. An object that is over it does not occupy the `Controller`: its reconcile
//! is skipped, and it is enqueued again when a permit has been reserved for it.

use std::{collections::HashMap, sync::Arc};

use machinist_api::Name;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Queue;
use crate::weak_map::WeakMap;

/// The limit for all clusters together, for each priority.
pub(super) const TOTAL: u16 = 256;

/// Enough to keep an API server busy. More requests would only queue there, where there are no priorities.
pub(super) const NORMAL_PER_CLUSTER: usize = 8;

/// Providers often finish many instances together, and the last of them should not wait for the first.
const HIGH_PER_CLUSTER: usize = 32;

/// Each priority has limits of its own, so a reconcile of high priority never waits for one of normal priority.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    /// The default.
    Normal,
    /// For work that is short and urgent.
    High,
}

pub(super) struct Limits {
    normal: Pool,
    high: Pool,
    /// The objects that were over a limit, each with its permit once that has been reserved.
    waiting: Mutex<HashMap<Name, Option<Permit>>>,
}

struct Pool {
    total: Arc<Semaphore>,
    by_cluster: WeakMap<Semaphore>,
    per_cluster: usize,
}

/// The right to run one reconcile.
pub(super) struct Permit {
    _of_cluster: OwnedSemaphorePermit,
    _of_total: OwnedSemaphorePermit,
}

impl Limits {
    pub(super) fn new() -> Arc<Self> {
        let pool = |per_cluster| Pool {
            total: Arc::new(Semaphore::new(TOTAL.into())),
            by_cluster: WeakMap::default(),
            per_cluster,
        };
        Arc::new(Self {
            normal: pool(NORMAL_PER_CLUSTER),
            high: pool(HIGH_PER_CLUSTER),
            waiting: Mutex::default(),
        })
    }

    /// Returns a permit if `name` may be reconciled now. Otherwise `name` is enqueued later, first come first served.
    pub(super) fn try_acquire(
        self: &Arc<Self>,
        name: &Name,
        cluster: &Name,
        priority: Priority,
        queue: &Arc<Queue>,
    ) -> Option<Permit> {
        let pool = if priority == Priority::High { &self.high } else { &self.normal };
        let of_cluster = pool.by_cluster.get_or_insert_with(cluster, || Semaphore::new(pool.per_cluster));
        let take_free = || {
            Some(Permit {
                _of_cluster: of_cluster.clone().try_acquire_owned().ok()?,
                _of_total: pool.total.clone().try_acquire_owned().ok()?,
            })
        };
        let mut waiting = self.waiting.lock();
        if let Some(permit) = waiting.get_mut(name).and_then(Option::take).or_else(take_free) {
            waiting.remove(name);
            return Some(permit);
        }
        if waiting.insert(name.clone(), None).is_none() {
            tokio::spawn(self.clone().reserve(name.clone(), of_cluster, pool.total.clone(), queue.clone()));
        }
        None
    }

    /// Gives up the place, or the reserved permit, of an object that is gone.
    pub(super) fn cancel(&self, name: &Name) {
        self.waiting.lock().remove(name);
    }

    async fn reserve(
        self: Arc<Self>,
        name: Name,
        of_cluster: Arc<Semaphore>,
        total: Arc<Semaphore>,
        queue: Arc<Queue>,
    ) -> Option<()> {
        let permit = Permit {
            _of_cluster: of_cluster.acquire_owned().await.ok()?,
            _of_total: total.acquire_owned().await.ok()?,
        };
        *self.waiting.lock().get_mut(&name)? = Some(permit);
        queue.enqueue(name);
        Some(())
    }
}
