use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Failure;

type Slot<V> = Arc<tokio::sync::Mutex<Option<(Instant, Result<V, Failure>)>>>;

/// A cache for API results that rarely change. Concurrent callers share one API call, and failures are cached
/// too.
pub struct TtlCache<V> {
    slots: Mutex<HashMap<String, Slot<V>>>,
    failure_ttl: Duration,
}

impl<V: Clone> TtlCache<V> {
    /// The default and maximum time for which a result is cached.
    const MAX_TTL: Duration = Duration::from_hours(1);

    /// Creates an empty cache that keeps each failure for `failure_ttl`.
    pub fn new(failure_ttl: Duration) -> Self {
        Self { slots: Mutex::default(), failure_ttl }
    }

    /// Returns the cached result for `key`. `fetch` runs only if there is no unexpired result.
    pub async fn get(
        &self,
        key: &str,
        fetch: impl Future<Output = Result<V, Failure>>,
    ) -> Result<V, Failure> {
        self.get_with_ttl(key, fetch, |_| Self::MAX_TTL).await
    }

    /// Like [`get`](Self::get), but `ttl` computes from the value how long to cache it.
    pub async fn get_with_ttl(
        &self,
        key: &str,
        fetch: impl Future<Output = Result<V, Failure>>,
        ttl: impl FnOnce(&V) -> Duration,
    ) -> Result<V, Failure> {
        let slot = self.slot(key);
        let mut slot = slot.lock().await;
        if let Some((_, result)) = slot.as_ref().filter(|(expires_at, _)| Instant::now() < *expires_at) {
            return result.clone();
        }
        let result = fetch.await;
        let ttl = result.as_ref().map_or(self.failure_ttl, ttl).min(Self::MAX_TTL);
        *slot = Some((Instant::now() + ttl, result.clone()));
        result
    }

    fn slot(&self, key: &str) -> Slot<V> {
        let (mut slots, now) = (self.slots.lock(), Instant::now());
        slots.retain(|_, slot| {
            Arc::strong_count(slot) > 1
                || slot
                    .try_lock()
                    .is_ok_and(|it| it.as_ref().is_some_and(|(expires_at, _)| now < *expires_at))
        });
        slots.entry(key.into()).or_default().clone()
    }
}
