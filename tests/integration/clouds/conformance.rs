//! Both against the conformance suite.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use machinist_actuator::{
    Actuator, Instance, Launch, Notifier, State,
    conformance::{Subject, check},
};
use machinist_api::Name;

use super::{fake::*, on_both};

struct Tested<B> {
    cloud: FakeCloud<B>,
    namespace: String,
}

#[async_trait]
impl<B: Backend> Subject for Tested<B> {
    async fn start(&self, notifier: Notifier) -> Arc<dyn Actuator> {
        self.cloud.actuator(Duration::from_millis(50), self.settle_window(), notifier)
    }

    async fn prepare(&self, name: &str, scope: String) -> (Instance, Launch) {
        self.cloud.prepare(Name::new(&self.namespace, name), scope)
    }

    /// The suite runs one instance at a time, so whatever exists is this one's or a duplicate's.
    async fn count(&self, _: &Name) -> usize {
        let instances = self.cloud.states().await.into_iter().filter(|state| *state != State::Gone).count();
        instances.max(self.cloud.backend.leftovers().len().div_ceil(2))
    }

    fn settle_window(&self) -> Duration {
        Duration::from_millis(500)
    }
}

async fn it_conforms<B: Backend>() {
    let namespace = format!("c{}", fastrand::u32(..));
    check(&Tested { cloud: FakeCloud::of(B::start(&namespace).await).await, namespace }).await.unwrap();
}

on_both!(it_conforms);
