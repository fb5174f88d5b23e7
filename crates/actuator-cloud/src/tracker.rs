//! The instances that the controller has asked about, and the looks that keep their dossiers current.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use machinist_actuator::{Instance, Notifier, Token};
use machinist_api::Name;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    Driver, Failure, Fault, Pace, Sighting, Subject,
    dossier::{Dossier, Tempo},
    launches::Launches,
};

/// More than twice the time in which the controller passes over every Machine.
const FORGOTTEN_AFTER: Duration = Duration::from_mins(25);
const LOOKS_AT_ONCE: usize = 8;

type Key = (Name, Token, String);

pub(crate) struct Register<D: Driver> {
    pub driver: D,
    pub notifier: Notifier,
    pub launches: Arc<Launches>,
    pace: Pace,
    /// An earlier process may have launched anything until then.
    started: Instant,
    entries: Mutex<HashMap<Key, Arc<Entry<D::Notes>>>>,
}

pub(crate) struct Entry<N> {
    pub dossier: Mutex<Dossier>,
    notes: Arc<Mutex<N>>,
}

impl<N> Entry<N> {
    pub(crate) fn subject(&self) -> Subject<N> {
        Subject { instance: self.dossier.lock().instance.clone(), notes: self.notes.clone() }
    }
}

impl<D: Driver> Register<D> {
    pub(crate) fn new(driver: D, pace: Pace, notifier: Notifier, launches: Arc<Launches>) -> Self {
        Self { driver, notifier, launches, pace, started: Instant::now(), entries: Mutex::default() }
    }

    pub(crate) fn entry(&self, instance: &Instance) -> Arc<Entry<D::Notes>> {
        let new = || {
            let last_launch =
                self.launches.last(instance.token).map_or(self.started, |it| it.max(self.started));
            let dossier = Dossier::new(instance.clone(), self.pace, last_launch);
            Arc::new(Entry { dossier: Mutex::new(dossier), notes: Arc::default() })
        };
        self.entries.lock().entry(key(instance)).or_insert_with(new).clone()
    }

    /// Never returns. Each tempo has a loop of its own, so that a long round of the one does not delay the other.
    pub(crate) async fn poll(self: Arc<Self>, tempo: Tempo) {
        loop {
            sleep(if tempo == Tempo::Quick { self.pace.poll } else { self.pace.rest() }).await;
            let mut due = self.due(tempo);
            if tempo == Tempo::Resting && !due.is_empty() {
                due = self.driver.sift(due).await;
            }
            self.look(&due).await;
        }
    }

    /// Brings these dossiers up to date, and announces each change as soon as it is known.
    pub(crate) async fn look(&self, subjects: &[Subject<D::Notes>]) {
        let batches: Vec<_> = subjects.chunks(D::BATCH).map(|batch| self.look_at_batch(batch)).collect();
        stream::iter(batches).buffer_unordered(LOOKS_AT_ONCE).collect::<()>().await;
    }

    /// Has the controller ask again about every instance, for when another actuator takes over.
    pub(crate) fn hand_over(&self) {
        self.entries.lock().keys().for_each(|(name, ..)| self.notifier.notify(name.clone()));
    }

    fn due(&self, tempo: Tempo) -> Vec<Subject<D::Notes>> {
        let mut entries = self.entries.lock();
        entries.retain(|_, entry| {
            Arc::strong_count(entry) > 1 || entry.dossier.lock().asked.elapsed() < FORGOTTEN_AFTER
        });
        let due = entries.values().filter(|entry| entry.dossier.lock().tempo() == Some(tempo));
        due.map(|entry| entry.subject()).collect()
    }

    async fn look_at_batch(&self, batch: &[Subject<D::Notes>]) {
        let began = Instant::now();
        let outcomes =
            self.look_in_scope(batch).await.unwrap_or_else(|failure| vec![Err(failure); batch.len()]);
        for (Subject { instance, .. }, outcome) in batch.iter().zip(outcomes) {
            let Some(entry) = self.entries.lock().get(&key(instance)).cloned() else { continue };
            let mut dossier = entry.dossier.lock();
            dossier.see(outcome, began);
            if dossier.has_news() {
                self.notifier.notify(instance.name.clone());
            }
        }
    }

    /// Credentials can come to mean another account at any time, and there every instance of ours is missing.
    async fn look_in_scope(
        &self,
        batch: &[Subject<D::Notes>],
    ) -> Result<Vec<Result<Sighting, Failure>>, Failure> {
        let before = self.driver.scope().await?;
        let outcomes = self.driver.look(batch).await;
        let after = self.driver.scope().await?;
        let vouch = |(Subject { instance, .. }, outcome): (&Subject<D::Notes>, _)| {
            require_scope(instance, &before).and(require_scope(instance, &after)).and(outcome)
        };
        Ok(batch.iter().zip(outcomes).map(vouch).collect())
    }
}

pub(crate) fn require_scope(instance: &Instance, scope: &str) -> Result<(), Failure> {
    if instance.scope == scope {
        return Ok(());
    }
    let message = format!(
        "the instance was created in {}, but its credentials now lead to {scope}; restore the earlier ones",
        instance.scope
    );
    Err(Failure::new(Fault::Denied, message))
}

fn key(instance: &Instance) -> Key {
    (instance.name.clone(), instance.token, instance.scope.clone())
}
