//! Infrastructure kinds whose actuator runs in this process. We play the provider's part on their objects.

mod identity;
mod orphan;

use std::sync::Arc;

pub(crate) use identity::Identity;
use kube::{Resource, api::ApiResource};
use machinist_actuator::{Actuator, Notifications, Report, State};
use machinist_api::{ProviderRef, Time, builtin::BuiltinStatus, condition::types, keys::instance::FINALIZER};
pub(crate) use orphan::Orphans;
use serde::Deserialize;
use serde_json::json;

use crate::{
    cache::Pin,
    error::Result,
    findings::Verdict,
    meta::MetaExt,
    provider::{GroupKind, Kind, ProviderObject},
};

/// An infrastructure kind that is built in, whether it is on or off.
pub struct Builtin {
    pub(crate) name: &'static str,
    pub(crate) resource: ApiResource,
    pub(crate) provider_id_command: Option<&'static str>,
    pub(crate) actuator: Option<Arc<dyn Actuator>>,
    pub(crate) notifications: Option<Notifications>,
}

impl Builtin {
    /// The kind `K`, switched off. Its Machines wait, and are told to add `name` to `--actuators`.
    pub fn new<K: Resource<DynamicType = ()>>(name: &'static str) -> Self {
        Self {
            name,
            resource: ApiResource::erase::<K>(&()),
            provider_id_command: None,
            actuator: None,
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
        Self { actuator: Some(Arc::new(actuator)), notifications: Some(notifications), ..self }
    }

    pub(crate) fn is_kind_of(&self, reference: &ProviderRef) -> bool {
        GroupKind::from(&self.resource) == GroupKind::of(reference)
    }

    pub(crate) fn why_off(&self) -> String {
        format!("the actuator for {} is off; add {} to --actuators", self.resource.kind, self.name)
    }
}

/// Shows a report on the object, as a provider would. A stored provider ID also means: never create again.
pub(crate) async fn publish(
    kind: &Kind,
    object: &mut Arc<ProviderObject>,
    report: &Report,
    ready: Verdict,
) -> Result<()> {
    if let Some(id) = report.provider_id.as_ref().filter(|_| report.state != State::Pending) {
        let set_id = |object: &mut ProviderObject| {
            object
                .spec
                .as_object_mut()
                .into_iter()
                .for_each(|spec| drop(spec.insert("providerID".into(), json!(id))));
        };
        kind.objects.update(object, set_id).await?;
    }
    let mut status = BuiltinStatus::deserialize(&object.status).unwrap_or_default();
    status.initialization.provisioned |= report.state == State::Running;
    status.addresses.clone_from(&report.addresses);
    status.conditions.set(ready.into_condition(types::READY, object.metadata.generation, Time::now()));
    kind.objects.update_status(object, |object| object.status = json!(status)).await
}

/// Lets go of an object whose instance is gone.
pub(crate) async fn release(kind: &Kind, mut object: Arc<ProviderObject>) -> Result<()> {
    kind.objects.update(&mut object, |object| object.remove_finalizer(FINALIZER)).await?;
    if !object.is_deleting() {
        kind.objects.delete(&object, Pin::Identity).await?;
    }
    Ok(())
}
