//! Detects a write that fails with a conflict (HTTP 409) again and again.
//!
//! A conflict usually means that the cache was stale, and the next attempt succeeds, so it is not reported.
//! But an admission webhook can answer 409 to every write, and the user must be told about that.

use std::{collections::HashMap, time::Duration};

use machinist_api::Name;
use parking_lot::Mutex;
use tokio::time::Instant;

/// A conflict is reported once it has happened this many times in a row, over at least this much time.
const REPORT_AFTER: (u32, Duration) = (5, Duration::from_secs(10));

/// Longer than the maximum back-off between two attempts.
const FORGET_AFTER: Duration = Duration::from_mins(5);

/// The conflicts since the last successful write, by object and by action.
#[derive(Default)]
pub(super) struct Conflicts(Mutex<HashMap<(Name, &'static str), ConflictCount>>);

struct ConflictCount {
    count: u32,
    first: Instant,
    last: Instant,
}

impl Conflicts {
    /// Counts one more conflict. Returns true if the conflict should be reported.
    pub(super) fn add(&self, name: &Name, action: &'static str) -> bool {
        let (mut all, now) = (self.0.lock(), Instant::now());
        all.retain(|_, entry| now - entry.last < FORGET_AFTER);
        let entry =
            all.entry((name.clone(), action)).or_insert(ConflictCount { count: 0, first: now, last: now });
        (entry.count, entry.last) = (entry.count.saturating_add(1), now);
        entry.count >= REPORT_AFTER.0 && now - entry.first >= REPORT_AFTER.1
    }

    pub(super) fn reset(&self, name: &Name, action: &'static str) {
        self.0.lock().remove(&(name.clone(), action));
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_conflict_is_reported_only_after_many_tries_and_some_time() {
        let (conflicts, name) = (Conflicts::default(), Name::new("a", "m"));
        assert!((0..20).all(|_| !conflicts.add(&name, "update")));
        assert!(!conflicts.add(&name, "delete"));
        advance(REPORT_AFTER.1).await;
        assert!(conflicts.add(&name, "update") && !conflicts.add(&name, "delete"));
        conflicts.reset(&name, "update");
        assert!(!conflicts.add(&name, "update"));
    }
}
