use std::{collections::HashMap, time::Duration};

use machinist_actuator::Token;
use parking_lot::Mutex;
use tokio::time::Instant;

/// The recent launches of all of a cloud's actuators. One may be asked about an instance that another has just
/// launched, because an object can be given other credentials.
pub(crate) struct Launches {
    kept_for: Duration,
    recent: Mutex<HashMap<Token, Instant>>,
}

impl Launches {
    pub(crate) fn new(kept_for: Duration) -> Self {
        Self { kept_for, recent: Mutex::default() }
    }

    pub(crate) fn note(&self, token: Token) {
        let mut recent = self.recent.lock();
        if recent.len() == recent.capacity() {
            recent.retain(|_, launched| launched.elapsed() < self.kept_for);
        }
        recent.insert(token, Instant::now());
    }

    pub(crate) fn last(&self, token: Token) -> Option<Instant> {
        self.recent.lock().get(&token).copied()
    }
}
