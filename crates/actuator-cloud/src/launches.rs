use std::{collections::HashMap, time::Duration};

use machinist_actuator::Token;
use parking_lot::Mutex;
use tokio::time::Instant;

/// The times of recent launches, shared by all actuators of a cloud. An object's credentials can change, so
/// one actuator may be asked about an instance that another actuator has just launched.
pub(crate) struct RecentLaunches {
    retention: Duration,
    recent: Mutex<HashMap<Token, Instant>>,
}

impl RecentLaunches {
    pub(crate) fn new(retention: Duration) -> Self {
        Self { retention, recent: Mutex::default() }
    }

    pub(crate) fn record(&self, token: Token) {
        let mut recent = self.recent.lock();
        if recent.len() == recent.capacity() {
            recent.retain(|_, launched| launched.elapsed() < self.retention);
        }
        recent.insert(token, Instant::now());
    }

    pub(crate) fn last(&self, token: Token) -> Option<Instant> {
        self.recent.lock().get(&token).copied()
    }
}
