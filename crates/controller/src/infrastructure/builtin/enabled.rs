//! The built-in kinds of a running process, and the actuator for each of their objects.

use std::sync::Arc;

use kube::Client;
use machinist_actuator::{Actuator, Error as ActuatorError, Notifications};
use machinist_api::{Name, ProviderRef, condition::reasons};
use parking_lot::Mutex;
use serde_json::Value;

use super::{ActuatorSource, Builtin, CloudKind};
use crate::{
    infrastructure::{
        instrumented::Instrumentation,
        provider::{GroupKind, ProviderKind, ProviderObject},
    },
    reconcile::step::Step,
};

pub(crate) struct Builtins {
    /// Every built-in kind, enabled or not.
    kinds: Vec<Builtin>,
    /// The enabled cloud kinds.
    pub clouds: Vec<Arc<CloudKind>>,
    notifications: Mutex<Vec<(GroupKind, Notifications)>>,
    instrumentation: Instrumentation,
}

impl Builtins {
    pub(crate) fn new(mut kinds: Vec<Builtin>, client: &Client, instrumentation: Instrumentation) -> Self {
        let notifications =
            kinds.iter_mut().filter_map(|it| Some((GroupKind::from(&it.resource), it.notifications.take()?)));
        Self {
            notifications: Mutex::new(notifications.collect()),
            clouds: kinds.iter().filter_map(|kind| CloudKind::new(kind, client, &instrumentation)).collect(),
            kinds,
            instrumentation,
        }
    }

    /// Takes the streams on which the actuators report changes to their instances.
    pub(crate) fn take_notifications(&self) -> Vec<(GroupKind, Notifications)> {
        std::mem::take(&mut self.notifications.lock())
    }

    /// Returns `None` if the kind belongs to an outside provider.
    pub(crate) fn get(&self, reference: &ProviderRef) -> Option<&Builtin> {
        self.kinds.iter().find(|builtin| builtin.is_kind_of(reference))
    }

    pub(crate) fn cloud(&self, kind: &GroupKind) -> Option<&Arc<CloudKind>> {
        self.clouds.iter().find(|cloud| cloud.kind == *kind)
    }

    /// The actuator for an object or a template that has this spec, and belongs to `cluster`.
    pub(crate) async fn actuator(
        &self,
        builtin: &Builtin,
        cluster: &Name,
        spec: &Value,
    ) -> Result<Step<Arc<dyn Actuator>>, ActuatorError> {
        if let Some(ActuatorSource::Single(actuator)) = &builtin.source {
            return Ok(Step::Done(self.instrumentation.wrap(builtin.name, actuator.clone())));
        }
        let Some(cloud) = self.cloud(&(&builtin.resource).into()) else {
            let why = format!(
                "the actuator for {} is not enabled; add {} to --actuators",
                builtin.resource.kind, builtin.name
            );
            return Ok(Step::wait(reasons::ACTUATOR_DISABLED, why));
        };
        let location = cloud.location(cluster, spec)?;
        let actuator = cloud.connect(&location).await?;
        cloud.locations.lock().insert(location);
        Ok(Step::Done(actuator))
    }

    /// Updates an object that has or will have an instance. Its credentials Secret gets a finalizer first.
    pub(crate) async fn update_with_credentials(
        &self,
        kind: &ProviderKind,
        object: &mut Arc<ProviderObject>,
        edit: impl FnOnce(&mut ProviderObject),
    ) -> Result<(), ActuatorError> {
        let _guard = match self.cloud(&kind.group_kind()) {
            Some(cloud) => cloud.credentials.protect(object).await?,
            None => None,
        };
        Ok(kind.objects.update(object, edit).await?)
    }
}
