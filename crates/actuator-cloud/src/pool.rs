use std::{collections::HashMap, sync::Arc, time::Duration};

use machinist_actuator::{Actuator, Cloud, Credentials, Error, Notifier};
use machinist_api::Name;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use crate::{Vendor, launches::Launches, polled::Polled, register::Register};

/// The controller asks about each instance more often than this.
const UNUSED: Duration = Duration::from_mins(30);

/// A cloud's actuators: one for each place and Secret.
pub struct Pool<V> {
    vendor: V,
    notifier: Notifier,
    launches: Arc<Launches>,
    members: Mutex<HashMap<(String, Option<Name>), Member>>,
}

struct Member {
    credentials: Option<Credentials>,
    actuator: Arc<dyn Actuator>,
    used: Instant,
}

impl<V: Vendor> Pool<V> {
    /// It makes no call until an actuator is asked something.
    pub fn new(vendor: V, notifier: Notifier) -> Self {
        Self {
            launches: Arc::new(Launches::new(vendor.pace().settle)),
            vendor,
            notifier,
            members: Mutex::default(),
        }
    }
}

impl<V: Vendor> Cloud for Pool<V> {
    fn place(&self, spec: &Value) -> Result<String, Error> {
        self.vendor.place(spec)
    }

    fn connect(&self, place: &str, credentials: Option<&Credentials>) -> Result<Arc<dyn Actuator>, Error> {
        let (mut members, now) = (self.members.lock(), Instant::now());
        let key = (place.to_owned(), credentials.map(|it| it.secret().clone()));
        if let Some(member) = members.get_mut(&key).filter(|it| it.credentials.as_ref() == credentials) {
            member.used = now;
            return Ok(member.actuator.clone());
        }
        let driver = self.vendor.driver(place, credentials)?;
        let register =
            Register::new(driver, self.vendor.pace(), self.notifier.clone(), self.launches.clone());
        let actuator = Arc::new(Polled::start(register));
        members.retain(|_, member| now - member.used < UNUSED);
        members
            .insert(key, Member { credentials: credentials.cloned(), actuator: actuator.clone(), used: now });
        Ok(actuator)
    }
}
