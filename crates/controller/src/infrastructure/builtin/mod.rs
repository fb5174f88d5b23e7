//! Infrastructure kinds whose actuator runs in this process. We play the provider's part on their objects.

mod cloud;
mod credentials;
mod enabled;
mod identity;

use std::sync::Arc;

pub(crate) use cloud::{CloudKind, CloudLocation, secret_of};
pub(crate) use credentials::CredentialsCache;
pub(crate) use enabled::Builtins;
pub(crate) use identity::InstanceIdentity;
use kube::{Resource, api::ApiResource};
use machinist_actuator::{Actuator, Cloud, Notifications, Report, State};
use machinist_api::{ProviderRef, Time, builtin::BuiltinStatus, condition::types, keys::instance::FINALIZER};
use machinist_runtime::{api::Precondition, error::Result, meta::MetaExt};
use serde::Deserialize;
use serde_json::json;

use crate::{
    infrastructure::provider::{GroupKind, ProviderKind, ProviderObject},
    reconcile::result::ConditionValue,
};

/// An infrastructure kind that is built in, whether it is on or off.
pub struct Builtin {
    pub(crate) name: &'static str,
    pub(crate) resource: ApiResource,
    pub(crate) provider_id_command: Option<&'static str>,
    /// None while it is off.
    pub(crate) source: Option<ActuatorSource>,
    pub(crate) notifications: Option<Notifications>,
}

/// Where a kind's actuators come from.
#[derive(Clone)]
pub(crate) enum ActuatorSource {
    Single(Arc<dyn Actuator>),
    /// With the namespaces that may use the controller's own credentials.
    Cloud(Arc<dyn Cloud>, Vec<String>),
}

impl Builtin {
    /// The kind `K`, switched off. Its Machines wait, and are told to add `name` to `--actuators`.
    pub fn new<K: Resource<DynamicType = ()>>(name: &'static str) -> Self {
        Self {
            name,
            resource: ApiResource::erase::<K>(&()),
            provider_id_command: None,
            source: None,
            notifications: None,
        }
    }

    /// Tells JoinConfigs the shell command that, on an instance of this kind, prints its provider ID.
    #[must_use]
    pub fn with_provider_id_command(self, command: &'static str) -> Self {
        Self { provider_id_command: Some(command), ..self }
    }

    /// Switches it on.
    #[must_use]
    pub fn with_actuator(self, actuator: impl Actuator + 'static, notifications: Notifications) -> Self {
        Self {
            source: Some(ActuatorSource::Single(Arc::new(actuator))),
            notifications: Some(notifications),
            ..self
        }
    }

    /// Switches it on, for a kind whose objects may name a Secret in `spec.credentialsSecretName`. Those that do not
    /// use the controller's own credentials, and must be in a `trusted` namespace. There, `*` stands for all.
    #[must_use]
    pub fn with_cloud(
        self,
        cloud: impl Cloud + 'static,
        notifications: Notifications,
        trusted: Vec<String>,
    ) -> Self {
        Self {
            source: Some(ActuatorSource::Cloud(Arc::new(cloud), trusted)),
            notifications: Some(notifications),
            ..self
        }
    }

    /// Whether `reference` is to an object of this kind.
    pub fn is_kind_of(&self, reference: &ProviderRef) -> bool {
        GroupKind::from(&self.resource) == GroupKind::of(reference)
    }

    pub(crate) fn is_cloud(&self) -> bool {
        matches!(self.source, Some(ActuatorSource::Cloud(..)))
    }
}

/// Shows a report on the object, as a provider would. A stored provider ID also means: never create again.
pub(crate) async fn publish(
    kind: &ProviderKind,
    object: &mut Arc<ProviderObject>,
    report: &Report,
    ready: ConditionValue,
) -> Result<()> {
    if let Some(id) = report.provider_id.as_ref().filter(|_| report.state != State::Pending) {
        let set_id = |object: &mut ProviderObject| {
            object.spec.edit(|spec| spec.insert("providerID".into(), json!(id)));
        };
        kind.objects.update(object, set_id).await?;
    }
    let mut status = BuiltinStatus::deserialize(&object.status.to_value()).unwrap_or_default();
    status.initialization.provisioned |= report.state == State::Running;
    status.addresses.clone_from(&report.addresses);
    status.conditions.set(ready.into_condition(types::READY, object.metadata.generation, Time::now()));
    kind.objects.update_status(object, |object| object.status = json!(status).into()).await
}

/// Lets go of an object whose instance is gone. The finalizer goes last, or a crash could leave an object that names an
/// instance and has lost the credentials to ask about it.
pub(crate) async fn release(kind: &ProviderKind, object: Arc<ProviderObject>) -> Result<()> {
    let kept = if object.is_deleting() {
        Some(object.clone())
    } else {
        kind.objects.delete(&object, Precondition::Uid).await?
    };
    if let Some(mut kept) = kept {
        kind.objects.update(&mut kept, |object| object.remove_finalizer(FINALIZER)).await?;
    }

    Ok(())
}
