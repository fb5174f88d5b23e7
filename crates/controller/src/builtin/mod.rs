//! Infrastructure kinds whose actuator runs in this process. We play the provider's part on their objects.

mod cloud;
mod identity;
mod keyring;
mod orphan;

use std::sync::Arc;

pub(crate) use cloud::{CloudKind, CloudLocation};
pub(crate) use identity::InstanceIdentity;
pub(crate) use keyring::{CredentialsCache, Keeper};
use kube::{Resource, api::ApiResource};
use machinist_actuator::{Actuator, Cloud, Error as ActuatorError, Notifications, Report, State};
use machinist_api::{
    Name, ProviderRef, Time,
    builtin::BuiltinStatus,
    condition::{reasons, types},
    keys::instance::FINALIZER,
};
pub(crate) use orphan::Orphans;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Context,
    cache::Precondition,
    error::Result,
    meta::MetaExt,
    provider::{GroupKind, ProviderKind, ProviderObject},
    result::ConditionValue,
    step::Step,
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

    pub(crate) fn is_kind_of(&self, reference: &ProviderRef) -> bool {
        GroupKind::from(&self.resource) == GroupKind::of(reference)
    }

    pub(crate) fn is_cloud(&self) -> bool {
        matches!(self.source, Some(ActuatorSource::Cloud(..)))
    }

    /// The actuator for an object or a template that has this spec, and belongs to `cluster`.
    pub(crate) async fn actuator(
        &self,
        context: &Context,
        cluster: &Name,
        spec: &Value,
    ) -> Result<Step<Arc<dyn Actuator>>, ActuatorError> {
        if let Some(ActuatorSource::Single(actuator)) = &self.source {
            return Ok(Step::Done(context.supervise(self.name, actuator.clone())));
        }
        let Some(cloud) = context.cloud(&(&self.resource).into()) else {
            let why =
                format!("the actuator for {} is off; add {} to --actuators", self.resource.kind, self.name);
            return Ok(Step::wait(reasons::ACTUATOR_DISABLED, why));
        };
        let location = cloud.location(cluster, spec)?;
        let actuator = cloud.connect(context, &location).await?;
        cloud.locations.lock().insert(location);
        Ok(Step::Done(actuator))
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

/// Stores what `edit` changes of an object that has or will have an instance, having first made sure of its credentials.
pub(crate) async fn retain(
    context: &Context,
    kind: &ProviderKind,
    object: &mut Arc<ProviderObject>,
    edit: impl FnOnce(&mut ProviderObject),
) -> Result<(), ActuatorError> {
    let _guard = match keyring(context, kind) {
        Some(keyring) => keyring.keep(object).await?,
        None => None,
    };
    Ok(kind.objects.update(object, edit).await?)
}

fn keyring<'a>(context: &'a Context, kind: &ProviderKind) -> Option<&'a CredentialsCache> {
    context.cloud(&(&**kind.objects.dyntype()).into()).map(|cloud| &cloud.keyring)
}

/// Lets go of an object whose instance is gone. The finalizer goes last, or a crash could leave an object that names an
/// instance and has lost the credentials to ask about it.
pub(crate) async fn release(
    context: &Context,
    kind: &ProviderKind,
    object: Arc<ProviderObject>,
) -> Result<()> {
    let kept = if object.is_deleting() {
        Some(object.clone())
    } else {
        kind.objects.delete(&object, Precondition::Uid).await?
    };
    if let Some(mut kept) = kept {
        kind.objects.update(&mut kept, |object| object.remove_finalizer(FINALIZER)).await?;
    }
    if let Some(keyring) = keyring(context, kind) {
        keyring.reconsider(&object);
    }
    Ok(())
}
