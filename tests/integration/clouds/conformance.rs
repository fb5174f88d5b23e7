//! Runs the actuator conformance suite on the EC2 and Azure actuators.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use machinist_actuator::{
    Actuator, Instance, Launch, Notifier, State,
    conformance::{Subject, check},
};
use machinist_api::Name;

use super::{fake::*, test_each_cloud};

struct CloudSubject<B> {
    cloud: FakeCloud<B>,
    namespace: String,
}

#[async_trait]
impl<B: Backend> Subject for CloudSubject<B> {
    async fn start(&self, notifier: Notifier) -> Arc<dyn Actuator> {
        self.cloud.actuator(Duration::from_millis(50), self.settle_window(), notifier)
    }

    async fn prepare(&self, name: &str, scope: String) -> (Instance, Launch) {
        self.cloud.prepare(Name::new(&self.namespace, name), scope)
    }

    /// The suite runs one instance at a time, so every cloud resource belongs to that instance or to a
    /// duplicate.
    async fn count(&self, _: &Name) -> usize {
        let instances = self.cloud.states().await.into_iter().filter(|state| *state != State::Gone).count();
        instances.max(self.cloud.backend.leftovers().len().div_ceil(2))
    }

    fn settle_window(&self) -> Duration {
        Duration::from_millis(500)
    }
}

async fn actuator_passes_the_conformance_suite<B: Backend>() {
    let namespace = format!("c{}", fastrand::u32(..));
    check(&CloudSubject { cloud: FakeCloud::of(B::start(&namespace).await).await, namespace }).await.unwrap();
}

test_each_cloud!(actuator_passes_the_conformance_suite);
