use std::{collections::HashMap, sync::Arc, time::Duration};

use machinist_actuator::{Actuator, Cloud, Credentials, Error, Notifier};
use machinist_api::Name;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use crate::{Vendor, actuator::PollingActuator, launches::RecentLaunches, tracker::Tracker};

/// An actuator that is unused for this long is dropped, with its credentials, at the next call to the pool. The
/// controller reconciles every instance more often than this.
const IDLE_TIMEOUT: Duration = Duration::from_mins(30);

/// Creates and caches the actuators of one cloud: one actuator for each place and credentials Secret.
pub struct Pool<V> {
    vendor: V,
    notifier: Notifier,
    launches: Arc<RecentLaunches>,
    actuators: Mutex<HashMap<(String, Option<Name>), CachedActuator>>,
}

struct CachedActuator {
    credentials: Option<Credentials>,
    actuator: Arc<dyn Actuator>,
    last_used: Instant,
}

impl<V: Vendor> Pool<V> {
    /// Creates an empty pool. No API call is made until an actuator is used.
    pub fn new(vendor: V, notifier: Notifier) -> Self {
        Self {
            launches: Arc::new(RecentLaunches::new(vendor.poll_config().settle_window)),
            vendor,
            notifier,
            actuators: Mutex::default(),
        }
    }
}

impl<V: Vendor> Cloud for Pool<V> {
    fn place(&self, spec: &Value) -> Result<String, Error> {
        self.vendor.place(spec)
    }

    fn connect(&self, place: &str, credentials: Option<&Credentials>) -> Result<Arc<dyn Actuator>, Error> {
        let (mut actuators, now) = (self.actuators.lock(), Instant::now());
        let key = (place.to_owned(), credentials.map(|it| it.secret().clone()));
        actuators.retain(|it, cached| *it == key || now - cached.last_used < IDLE_TIMEOUT);
        if let Some(cached) = actuators.get_mut(&key).filter(|it| it.credentials.as_ref() == credentials) {
            cached.last_used = now;
            return Ok(cached.actuator.clone());
        }
        let driver = self.vendor.driver(place, credentials)?;
        let tracker =
            Tracker::new(driver, self.vendor.poll_config(), self.notifier.clone(), self.launches.clone());
        let actuator = Arc::new(PollingActuator::start(tracker));
        actuators.insert(
            key,
            CachedActuator { credentials: credentials.cloned(), actuator: actuator.clone(), last_used: now },
        );
        Ok(actuator)
    }
}
