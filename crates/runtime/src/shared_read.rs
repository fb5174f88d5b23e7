//! Lets concurrent reconciles share one uncached read of the same object.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use machinist_api::Name;
use tokio::sync::Mutex;

use crate::weak_map::WeakMap;

/// Merges concurrent reads of an object.
///
/// A caller only gets the result of a read that started after its call, so the result is as fresh as a read
/// of its own. All callers that arrive while one read is in flight share the next read.
pub struct SharedReads<T>(WeakMap<ObjectReads<T>>);

struct ObjectReads<T> {
    /// How many reads have started.
    started: AtomicU64,
    /// The sequence number and the result of the latest finished read. The lock is held while a read is in
    /// flight.
    latest: Mutex<Option<(u64, T)>>,
}

impl<T> Default for SharedReads<T> {
    fn default() -> Self {
        Self(WeakMap::default())
    }
}

impl<T: Clone> SharedReads<T> {
    /// Returns the result of `read`, or of another caller's read that started after this call. In the second
    /// case `read` is dropped without being polled. `read` must not have sent its request yet.
    pub async fn get(&self, name: &Name, read: impl Future<Output = T>) -> T {
        let reads = self.0.get_or_insert_with(name, || ObjectReads {
            started: AtomicU64::new(0),
            latest: Mutex::new(None),
        });
        let started_before_call = reads.started.load(SeqCst);
        let mut latest = reads.latest.lock().await;
        if let Some((_, result)) = latest.as_ref().filter(|(number, _)| *number > started_before_call) {
            return result.clone();
        }
        let number = reads.started.fetch_add(1, SeqCst) + 1;
        latest.insert((number, read.await)).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::join_all;
    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    /// Asks for a read `at` milliseconds after `start`. A read takes 10 ms, and returns the time when it
    /// started.
    async fn ask(shared: &SharedReads<u128>, start: Instant, at: u64) -> u128 {
        sleep(Duration::from_millis(at)).await;
        let read = async {
            let began = start.elapsed().as_millis();
            sleep(Duration::from_millis(10)).await;
            began
        };
        shared.get(&Name::new("", ""), read).await
    }

    #[tokio::test(start_paused = true)]
    async fn callers_share_a_read_but_never_one_that_began_before_they_asked() {
        let (shared, start) = (SharedReads::default(), Instant::now());
        let results = join_all([0, 1, 5, 9, 11, 50].map(|at| ask(&shared, start, at))).await;
        assert_eq!(results, [0, 10, 10, 10, 20, 50]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_next_caller_reads_if_the_first_caller_is_cancelled() {
        let (shared, start) = (SharedReads::default(), Instant::now());
        let cancelled = timeout(Duration::from_millis(5), ask(&shared, start, 0));
        assert_eq!(tokio::join!(cancelled, ask(&shared, start, 1)).1, 5);
    }
}
