//! Fresh reads that passes share.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use machinist_api::Name;
use tokio::sync::Mutex;

use crate::weak_map::WeakMap;

/// Each caller gets the answer to a read that began after it asked, so that is as fresh as a read of its own.
/// All who ask about an object while one read of it is on its way share the next.
pub struct SharedReads<T>(WeakMap<Series<T>>);

struct Series<T> {
    begun: AtomicU64,
    /// With its number. The lock is held for the whole of a read.
    latest: Mutex<Option<(u64, T)>>,
}

impl<T> Default for SharedReads<T> {
    fn default() -> Self {
        Self(WeakMap::default())
    }
}

impl<T: Clone> SharedReads<T> {
    /// `read` must not have been started, and is dropped if another's answer will do.
    pub async fn get(&self, name: &Name, read: impl Future<Output = T>) -> T {
        let series =
            self.0.get_or_insert_with(name, || Series { begun: AtomicU64::new(0), latest: Mutex::new(None) });
        let too_early = series.begun.load(SeqCst);
        let mut latest = series.latest.lock().await;
        if let Some((_, answer)) = latest.as_ref().filter(|(number, _)| *number > too_early) {
            return answer.clone();
        }
        let number = series.begun.fetch_add(1, SeqCst) + 1;
        latest.insert((number, read.await)).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::join_all;
    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    /// A read takes 10 ms, and answers with when it began.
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
        let answers = join_all([0, 1, 5, 9, 11, 50].map(|at| ask(&shared, start, at))).await;
        assert_eq!(answers, [0, 10, 10, 10, 20, 50]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_gives_up_leaves_the_read_to_the_next() {
        let (shared, start) = (SharedReads::default(), Instant::now());
        let impatient = timeout(Duration::from_millis(5), ask(&shared, start, 0));
        assert_eq!(tokio::join!(impatient, ask(&shared, start, 1)).1, 5);
    }
}
