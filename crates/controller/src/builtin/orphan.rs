//! A built-in object that is deleted after its Machine has vanished still has its instance removed, once it has no Node.
//!
//! The Machine may live on elsewhere, as after a move that left the object behind, and nothing here could drain it.

use std::{sync::Arc, time::Duration};

use kube::{Resource, ResourceExt};
use machinist_actuator::{Error as ActuatorError, Instance, Removal, Report, State};
use machinist_api::{Machine, Name, condition::reasons, keys, machine};

use super::{InstanceIdentity, release};
use crate::{
    Context,
    cache::{Decoded, Key},
    error::{Error, Result},
    meta::MetaExt,
    provider::{Owner, ProviderKind, ProviderObject},
    queue::{Next, Reconciler},
    safeguard,
    step::{Step, proceed},
    workload::ClusterAccessor,
};

/// Nothing wakes an orphan when its Node goes, or when a pause or another safeguard lifts.
const RECHECK: Duration = Duration::from_secs(10);

pub(crate) struct Orphans {
    pub context: Arc<Context>,
    pub kind: Arc<ProviderKind>,
}

#[derive(Default)]
pub(crate) struct Memory {
    /// The last wait that was reported.
    reported: Option<String>,
    /// Holding it keeps the connection open.
    accessor: Option<Arc<ClusterAccessor>>,
}

impl Reconciler for Orphans {
    type Object = ProviderObject;
    type Memory = Memory;

    async fn reconcile(&self, object: Arc<ProviderObject>, state: &mut Memory) -> Result<Next> {
        if !object.is_deleting()
            || !object.has_finalizer(keys::instance::FINALIZER)
            || self.has_machine(&object).await?
        {
            return Ok(Next::default());
        }
        let subject = object.object_ref(self.kind.objects.dyntype());
        match self.remove_instance(&object, state).await? {
            Step::Done(()) => {
                release(&self.context, &self.kind, object).await?;
                let note = "its Machine had vanished, so the instance was removed. Any Node was left";
                self.context.events.warning(subject, "OrphanRemoved", note);
                Ok(Next::default())
            }
            Step::Waiting(wait) => {
                if state.reported.replace(wait.message.clone()) != state.reported {
                    self.context.events.warning(subject, wait.reason, &wait.message);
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
                && Owner::from(machine).other_owner(object).is_none()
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

    async fn remove_instance(&self, object: &ProviderObject, state: &mut Memory) -> Result<Step> {
        let Some(InstanceIdentity { token, scope }) = InstanceIdentity::of(object)? else {
            return Ok(Step::Done(()));
        };
        let (name, cluster) = (Name::of(object), object.labels().get(keys::CLUSTER_NAME));
        proceed!(safeguard::check(&self.context, object));
        proceed!(
            safeguard::confirm(&self.context, &self.kind.objects, object, cluster.map(|it| name.sibling(it)))
                .await?
        );

        let cluster = cluster.cloned().unwrap_or_default();
        let builtin = self.context.builtin(&self.kind.reference(&name.name)).ok_or(Error::Stale)?;
        let actuator = proceed!(
            builtin.actuator(&self.context, &name.sibling(&cluster), &object.spec.to_value()).await?
        );
        let instance = Instance {
            provider_id: object.provider_id(),
            cluster,
            has_run: object.provider_id().is_some(),
            ..Instance::new(name, token, scope)
        };
        let report = match actuator.observe(&instance).await {
            Err(ActuatorError::Foreign(_)) => return Ok(Step::Done(())),
            report => report?,
        };
        if !object.is_annotation_enabled(machine::FORCE_DELETE) {
            let accessor = state
                .accessor
                .insert(self.context.workloads.accessor(&instance.name.sibling(&instance.cluster)));
            proceed!(has_no_node(accessor, &instance, &report).await?);
        }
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

/// Holds while a Node may be working on the instance.
async fn has_no_node(accessor: &ClusterAccessor, instance: &Instance, report: &Report) -> Result<Step> {
    let id = report.provider_id.as_ref().or(instance.provider_id.as_ref());
    let has_ended = report.state == State::Gone && (!report.is_inferred || id.is_none());
    if has_ended || report.state == State::Stopping {
        return Ok(Step::Done(()));
    }
    let why = match accessor.connection() {
        Ok(connection) => {
            let names = report.addresses.iter().map(|it| &*it.address).chain(report.node_name.as_deref());
            let Some(node) = connection.node_of(id, names).await? else { return Ok(Step::Done(())) };
            format!("Node {} may still work on the instance; drain and delete the Node", node.name_any())
        }
        Err(outage) => {
            format!("its cluster cannot be asked for a Node: {}; restore that", outage.cause_or_stale()?)
        }
    };
    let message = format!(
        "its Machine has vanished, and {why}, or annotate this object {}=true. To keep the instance, remove the finalizer {}",
        machine::FORCE_DELETE,
        keys::instance::FINALIZER
    );
    Ok(Step::wait(reasons::DELETION_WITHHELD, message))
}
