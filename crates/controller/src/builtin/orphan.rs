//! A built-in object that is deleted after its Machine has vanished still has its instance removed.

use std::{sync::Arc, time::Duration};

use kube::{Resource, ResourceExt};
use machinist_actuator::{Error as ActuatorError, Instance, Removal, State};
use machinist_api::{Machine, Name, keys, machine};

use super::{Identity, release};
use crate::{
    Context,
    cache::{Decoded, Key},
    error::{Error, Result},
    meta::MetaExt,
    provider::{Kind, Owner, ProviderObject},
    queue::{Next, Reconciler},
    safeguard,
    step::{Step, proceed},
};

/// Nothing wakes an orphan when a pause or another safeguard lifts.
const RECHECK: Duration = Duration::from_secs(30);

pub(crate) struct Orphans {
    pub context: Arc<Context>,
    pub kind: Arc<Kind>,
}

impl Reconciler for Orphans {
    type Object = ProviderObject;
    /// The last wait that was reported.
    type Memory = Option<String>;

    async fn reconcile(&self, object: Arc<ProviderObject>, reported: &mut Option<String>) -> Result<Next> {
        if !object.is_deleting()
            || !object.has_finalizer(keys::instance::FINALIZER)
            || self.has_machine(&object).await?
        {
            return Ok(Next::default());
        }
        let subject = object.object_ref(self.kind.objects.dyntype());
        match self.remove_instance(&object).await? {
            Step::Done(()) => {
                release(&self.context, &self.kind, object).await?;
                let note = "its Machine had vanished, so the instance was removed and any Node was left";
                self.context.events.warning(subject, "OrphanRemoved", note);
                Ok(Next::default())
            }
            Step::Waiting(wait) => {
                if reported.replace(wait.message.clone()) != *reported {
                    self.context.events.normal(subject, wait.reason, &wait.message);
                }
                Ok(Next::after(RECHECK))
            }
        }
    }
}

impl Orphans {
    async fn has_machine(&self, object: &ProviderObject) -> Result<bool> {
        let Name { namespace, name } = Name::of(object);
        let reference = self.kind.reference(&name);
        let answers_for_it = |machine: &Machine| {
            !machine.is_past_finalizer(machine::FINALIZER)
                && machine.spec.infrastructure_ref == reference
                && Owner::from(machine).rival(object).is_none()
        };
        let machines = &self.context.machines;
        if machines
            .find(&Key::Object(namespace.clone(), reference.clone()))
            .iter()
            .any(|it| answers_for_it(it))
        {
            return Ok(true);
        }
        let may_answer_for_it = |machine: &Decoded<Machine>| match machine.valid() {
            Some(machine) => answers_for_it(machine),
            None => {
                object.owner_references().iter().any(|owner| Some(&owner.uid) == machine.meta().uid.as_ref())
            }
        };
        Ok(!machines.fetch_all(&namespace, may_answer_for_it).await?.is_empty())
    }

    async fn remove_instance(&self, object: &ProviderObject) -> Result<Step> {
        let Some(Identity { token, scope }) = Identity::of(object)? else { return Ok(Step::Done(())) };
        let (name, cluster) = (Name::of(object), object.labels().get(keys::CLUSTER_NAME));
        proceed!(safeguard::check(&self.context, object));
        proceed!(
            safeguard::confirm(&self.context, &self.kind.objects, object, cluster.map(|it| name.sibling(it)))
                .await?
        );

        let cluster = cluster.cloned().unwrap_or_default();
        let builtin = self.context.builtin(&self.kind.reference(&name.name)).ok_or(Error::Stale)?;
        let actuator =
            proceed!(builtin.actuator(&self.context, &name.sibling(&cluster), &object.spec.unpack()).await?);
        let instance = Instance {
            provider_id: object.provider_id(),
            cluster,
            has_run: object.provider_id().is_some(),
            ..Instance::new(name, token, scope)
        };
        match actuator.delete(&instance, Removal::Graceful).await {
            Ok(report) if report.state == State::Gone => Ok(Step::Done(())),
            Ok(report) => {
                Ok(Step::wait("RemovingOrphan", format!("waiting for the instance to go: {}", report.detail)))
            }
            Err(ActuatorError::Foreign(_)) => Ok(Step::Done(())),
            Err(error) => Err(error.into()),
        }
    }
}
