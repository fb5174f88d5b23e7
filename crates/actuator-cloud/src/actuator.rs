//! The actuator that a driver becomes. It answers from its dossiers, which polling keeps current.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    ops::ControlFlow::{Break, Continue},
    sync::Arc,
};

use async_trait::async_trait;
use machinist_actuator::{Actuator, Error, Instance, Launch, Listed, Removal, Report};
use machinist_api::builtin::TemplateStatus;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Batcher, Driver, Failure, Subject,
    dossier::{Chore, Purpose, Tempo},
    register::{Entry, Register, require_scope},
};

pub(crate) struct Polled<D: Driver> {
    register: Arc<Register<D>>,
    first_looks: Batcher<Subject<D::Notes>, ()>,
    _loops: [AbortOnDropHandle<()>; 2],
}

impl<D: Driver> Polled<D> {
    pub(crate) fn start(register: Register<D>) -> Self {
        let register = Arc::new(register);
        let spawn = |tempo| AbortOnDropHandle::new(tokio::spawn(register.clone().poll(tempo)));
        Self { _loops: [Tempo::Quick, Tempo::Resting].map(spawn), first_looks: Batcher::default(), register }
    }

    async fn open(&self, instance: &Instance, purpose: Purpose) -> Result<Arc<Entry<D::Notes>>, Error> {
        let (entry, register) = (self.register.entry(instance), self.register.clone());
        if entry.dossier.lock().ask(instance, purpose) {
            let look = async move |subjects: Vec<_>| {
                register.look(&subjects).await;
                vec![Ok(()); subjects.len()]
            };
            self.first_looks.join(entry.subject(), look).await?;
        }
        Ok(entry)
    }

    /// The driver, for a call that changes something.
    async fn driver_for(&self, instance: &Instance) -> Result<&D, Failure> {
        let driver = &self.register.driver;
        require_scope(instance, &driver.scope().await.map_err(Failure::beforehand)?).map(|()| driver)
    }

    fn announce_end_of_hold(&self, entry: &Entry<D::Notes>) {
        let dossier = entry.dossier.lock();
        if let Some(wait) = dossier.held_for() {
            let (notifier, name) = (self.register.notifier.clone(), dossier.instance.name.clone());
            tokio::spawn(async move {
                tokio::time::sleep(wait).await;
                notifier.notify(name);
            });
        }
    }
}

impl<D: Driver> Drop for Polled<D> {
    fn drop(&mut self) {
        self.register.hand_over();
    }
}

#[async_trait]
impl<D: Driver> Actuator for Polled<D> {
    async fn scope(&self) -> Result<String, Error> {
        self.register.driver.admit().await?;
        Ok(self.register.driver.scope().await?)
    }

    async fn create(&self, instance: &Instance, launch: &Launch) -> Result<Report, Error> {
        let entry = self.open(instance, Purpose::Create).await?;
        let mut request = DefaultHasher::new();
        (&launch.spec, &launch.bootstrap_data).hash(&mut request);
        let (was_held, step) = {
            let mut dossier = entry.dossier.lock();
            (dossier.held_for().is_some(), dossier.begin_launch(request.finish()))
        };
        let answer = match step {
            Break(answer) if was_held => return answer,
            Break(answer) => answer,
            Continue(before) => {
                let outcome =
                    async { self.driver_for(instance).await?.launch(&entry.subject(), launch).await };
                let outcome = outcome.await;
                self.register.launches.note(instance.token);
                entry.dossier.lock().end_launch(outcome, before)
            }
        };
        self.announce_end_of_hold(&entry);
        answer
    }

    async fn observe(&self, instance: &Instance) -> Result<Report, Error> {
        self.open(instance, Purpose::Observe).await?.dossier.lock().answer()
    }

    async fn delete(&self, instance: &Instance, removal: Removal) -> Result<Report, Error> {
        let entry = self.open(instance, Purpose::Delete).await?;
        let (subject, step) = (entry.subject(), entry.dossier.lock().begin_deletion(removal));
        let answer = match step {
            Break(answer) => return answer,
            Continue(Chore::Remove) => {
                let outcome =
                    async { self.driver_for(instance).await?.remove(&subject, removal).await }.await;
                entry.dossier.lock().end_removal(outcome, removal)
            }
            Continue(Chore::Tidy) => {
                let outcome = async { self.driver_for(instance).await?.tidy(&subject).await }.await;
                entry.dossier.lock().end_tidying(outcome)
            }
        };
        self.announce_end_of_hold(&entry);
        answer
    }

    async fn capacity(&self, spec: &Value) -> Result<TemplateStatus, Error> {
        Ok(self.register.driver.capacity(spec).await?)
    }

    async fn list(&self) -> Result<Vec<Listed>, Error> {
        Ok(self.register.driver.list().await?)
    }
}
