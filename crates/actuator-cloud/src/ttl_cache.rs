use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Failure;

type Slot<V> = Arc<tokio::sync::Mutex<Option<(Instant, Result<V, Failure>)>>>;

/// Answers that rarely change. However many ask at once, one call is made, and even its failure stands for a while.
pub struct Memo<V> {
    slots: Mutex<HashMap<String, Slot<V>>>,
    failure_lasts: Duration,
}

impl<V: Clone> Memo<V> {
    /// How long an answer stands, unless it says otherwise.
    const LASTS: Duration = Duration::from_hours(1);

    /// An empty one.
    pub fn new(failure_lasts: Duration) -> Self {
        Self { slots: Mutex::default(), failure_lasts }
    }

    /// The answer for `key`. `fetch` runs only if there is none.
    pub async fn get(
        &self,
        key: &str,
        fetch: impl Future<Output = Result<V, Failure>>,
    ) -> Result<V, Failure> {
        self.get_expiring(key, fetch, |_| Self::LASTS).await
    }

    /// The same, for an answer that knows how long it lasts.
    pub async fn get_expiring(
        &self,
        key: &str,
        fetch: impl Future<Output = Result<V, Failure>>,
        lasts: impl FnOnce(&V) -> Duration,
    ) -> Result<V, Failure> {
        let slot = self.slot(key);
        let mut slot = slot.lock().await;
        if let Some((_, answer)) = slot.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return answer.clone();
        }
        let answer = fetch.await;
        let lasts = answer.as_ref().map_or(self.failure_lasts, lasts).min(Self::LASTS);
        *slot = Some((Instant::now() + lasts, answer.clone()));
        answer
    }

    fn slot(&self, key: &str) -> Slot<V> {
        let (mut slots, now) = (self.slots.lock(), Instant::now());
        slots.retain(|_, slot| {
            Arc::strong_count(slot) > 1
                || slot.try_lock().is_ok_and(|it| it.as_ref().is_some_and(|(until, _)| now < *until))
        });
        slots.entry(key.into()).or_default().clone()
    }
}
