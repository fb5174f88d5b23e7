//! What surrounds every actuator: its calls are counted, and those that change something need a mandate.

use std::{sync::Arc, time::Instant};

use async_trait::async_trait;
use machinist_actuator::{Actuator, Error, Instance, Launch, Listed, Removal, Report};
use machinist_api::builtin::TemplateStatus;
use machinist_runtime::leader::LeaderFence;
use serde_json::Value;

use crate::metrics::Metrics;

/// What every actuator is wrapped with.
#[derive(Clone, Default)]
pub(crate) struct Instrumentation {
    pub metrics: Arc<Metrics>,
    pub fence: LeaderFence,
}

impl Instrumentation {
    /// `name` is the actuator's label in the metrics.
    pub(super) fn wrap(&self, name: &'static str, inner: Arc<dyn Actuator>) -> Arc<dyn Actuator> {
        Arc::new(InstrumentedActuator {
            name,
            inner,
            metrics: self.metrics.clone(),
            fence: self.fence.clone(),
        })
    }
}

struct InstrumentedActuator {
    name: &'static str,
    inner: Arc<dyn Actuator>,
    metrics: Arc<Metrics>,
    fence: LeaderFence,
}

impl InstrumentedActuator {
    fn may_act(&self) -> Result<(), Error> {
        self.fence.check().map_err(|why| Error::Transient(why.into()))
    }

    async fn count<T>(
        &self,
        call: &'static str,
        answer: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let began = Instant::now();
        let answer = answer.await;
        let result = match &answer {
            Ok(_) => "ok",
            Err(Error::Transient(_)) => "error",
            Err(Error::Stale) => "stale",
            Err(Error::Blocked(_)) => "blocked",
            Err(Error::Foreign(_)) => "foreign",
        };
        tracing::debug!(actuator = self.name, call, result, "called the actuator");
        self.metrics.actuator_called(self.name, call, result, began.elapsed());
        answer
    }
}

#[async_trait]
impl Actuator for InstrumentedActuator {
    async fn scope(&self) -> Result<String, Error> {
        self.count("scope", self.inner.scope()).await
    }

    async fn create(&self, instance: &Instance, launch: &Launch) -> Result<Report, Error> {
        self.may_act()?;
        self.count("create", self.inner.create(instance, launch)).await
    }

    async fn observe(&self, instance: &Instance) -> Result<Report, Error> {
        self.count("observe", self.inner.observe(instance)).await
    }

    async fn delete(&self, instance: &Instance, removal: Removal) -> Result<Report, Error> {
        self.may_act()?;
        self.count("delete", self.inner.delete(instance, removal)).await
    }

    async fn capacity(&self, spec: &Value) -> Result<TemplateStatus, Error> {
        self.count("capacity", self.inner.capacity(spec)).await
    }

    async fn list(&self) -> Result<Vec<Listed>, Error> {
        self.count("list", self.inner.list()).await
    }
}

#[cfg(test)]
mod tests {
    use machinist_actuator::Token;
    use machinist_api::Name;

    use super::*;

    /// Shows that a call got through, by the error that it gives.
    struct Reached;

    #[async_trait]
    impl Actuator for Reached {
        async fn scope(&self) -> Result<String, Error> {
            Err(Error::Stale)
        }

        async fn create(&self, _: &Instance, _: &Launch) -> Result<Report, Error> {
            Err(Error::Stale)
        }

        async fn observe(&self, _: &Instance) -> Result<Report, Error> {
            Err(Error::Stale)
        }

        async fn delete(&self, _: &Instance, _: Removal) -> Result<Report, Error> {
            Err(Error::Stale)
        }
    }

    #[tokio::test]
    async fn without_a_mandate_an_actuator_can_only_look() {
        let fence = LeaderFence::default();
        let actuator = Instrumentation { fence: fence.clone(), ..Instrumentation::default() }
            .wrap("test", Arc::new(Reached));
        let instance = Instance::new(Name::new("default", "m"), Token::random(), "here".into());
        let reached = async || {
            let answers = [
                actuator.observe(&instance).await,
                actuator.create(&instance, &Launch::default()).await,
                actuator.delete(&instance, Removal::Forced).await,
            ];
            answers.map(|answer| matches!(answer, Err(Error::Stale)))
        };
        assert_eq!(reached().await, [true; 3]);
        fence.revoke();
        assert_eq!(reached().await, [true, false, false]);
    }
}
