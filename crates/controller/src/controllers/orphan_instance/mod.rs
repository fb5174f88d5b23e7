//! Deletes the instance of a built-in object that is being deleted and whose Machine no longer exists.
//!
//! The instance is deleted only when it has no Node. The Machine may still exist in another management
//! cluster, for example after a move that left the object behind, and this controller cannot drain the Node.

use std::{collections::HashSet, mem, sync::Arc};

use kube::{Resource, ResourceExt, runtime::controller::Action};
use machinist_actuator::{Error as ActuatorError, Instance, Removal, Report, State};
use machinist_api::{Machine, Name, condition::reasons, keys, machine};
use machinist_runtime::{
    api::Decoded,
    cache::Change,
    controller::{PerObject, Queue, ReconcileError},
    error::{Error, Result},
    meta::MetaExt,
};
use parking_lot::Mutex;

use crate::{
    context::Context,
    controllers::setup::{Registration, Setup},
    index::Key,
    infrastructure::{
        RETRY_WHEN_NOT_FOUND,
        builtin::{InstanceIdentity, release, stored_attempt},
        provider::{GroupKind, ObjectChange, Owner, ProviderKind, ProviderObject},
    },
    reconcile::step::{Step, Wait, proceed},
    safeguard,
    settings::MACHINE_CONTROLLER,
    workload::ClusterAccessor,
};

/// This controller needs only the permissions that the Machine controller has.
pub(super) const REGISTRATION: Registration =
    Registration { name: MACHINE_CONTROLLER, permissions: |_, _| {}, start };

/// There is one reconciler for each enabled built-in kind.
struct Reconciler {
    context: Arc<Context>,
    queue: Arc<Queue>,
    states: PerObject<OrphanState>,
    kind: Arc<ProviderKind>,
    /// The objects to enqueue when a Node is deleted, or when a Cluster or a connection changes.
    waiting: Mutex<HashSet<Name>>,
}

#[derive(Default)]
struct OrphanState {
    /// The message of the last wait that was published as an Event.
    reported: Option<String>,
    /// The accessor keeps the connection open.
    accessor: Option<Arc<ClusterAccessor>>,
}

fn start(setup: &mut Setup) {
    let context = setup.context.clone();
    for kind in context.providers.builtin_kinds() {
        let queue = Queue::new();
        let reconciler = Arc::new(Reconciler {
            context: context.clone(),
            states: PerObject::new(&queue),
            queue,
            kind: kind.clone(),
            waiting: Mutex::default(),
        });
        context.machines.changes.subscribe(&reconciler, Reconciler::machine_changed);
        context.providers.events.objects.subscribe(&reconciler, Reconciler::instance_changed);
        context.on_cluster_change(&reconciler, |it, _| it.enqueue_waiting());
        context.workloads.events.connections.subscribe(&reconciler, |it, _| it.enqueue_waiting());
        context.workloads.events.nodes.subscribe(&reconciler, |it, change| {
            if change.after.is_none() {
                it.enqueue_waiting();
            }
        });
        let controller = setup
            .controller(&REGISTRATION, &kind.objects, &reconciler.queue)
            .filter(|object| object.is_deleting() && object.has_finalizer(keys::instance::FINALIZER))
            .limit_by_cluster(|object| Name::of(object).sibling(cluster_name(object)))
            .run(reconcile, error_policy, reconciler);
        setup.add("the controller for orphan instances", controller);
    }
}

async fn reconcile(
    object: Arc<ProviderObject>,
    reconciler: Arc<Reconciler>,
) -> Result<Action, ReconcileError> {
    if reconciler.has_machine(&object).await? {
        return Ok(Action::await_change());
    }
    let Reconciler { context, kind, states, .. } = &*reconciler;
    reconciler.waiting.lock().insert(Name::of(&*object));
    let (subject, mut state) = (object.object_ref(kind.objects.dyntype()), states.lock(&*object).await);
    match reconciler.remove_instance(&object, &mut state).await? {
        Step::Done(()) => {
            reconciler.waiting.lock().remove(&Name::of(&*object));
            release(kind, object).await?;
            let note = "the instance was deleted, because its Machine no longer exists. No Node was deleted";
            context.events.warning(subject, "OrphanRemoved", note);
            Ok(Action::await_change())
        }
        Step::Waiting(wait) => {
            if state.reported.replace(wait.message.clone()) != state.reported {
                context.events.warning(subject, wait.reason, &wait.message);
            }
            Ok(wait.deadline.map_or_else(Action::await_change, Action::requeue))
        }
    }
}

fn error_policy(object: &ProviderObject, error: &ReconcileError, reconciler: &Reconciler) -> Action {
    reconciler.queue.retry_with_backoff(object, error)
}

impl Reconciler {
    fn machine_changed(&self, change: &Change<Machine>) {
        if change.after.as_ref().is_none_or(|it| it.is_past_finalizer(machine::FINALIZER)) {
            let references = change.valid_versions().map(|machine| &machine.spec.infrastructure_ref);
            let of_this_kind = references.filter(|it| GroupKind::of(it) == self.kind.group_kind());
            self.queue.enqueue_all(of_this_kind.map(|it| change.name.sibling(&it.name)));
        }
    }

    fn enqueue_waiting(&self) {
        self.queue.enqueue_all(mem::take(&mut *self.waiting.lock()));
    }

    fn instance_changed(&self, change: &ObjectChange) {
        if change.object.is_none() && change.kind == self.kind.group_kind() {
            self.queue.enqueue(change.name.clone());
        }
    }

    async fn has_machine(&self, object: &ProviderObject) -> Result<bool> {
        let Name { namespace, name } = Name::of(object);
        let reference = self.kind.reference(&name);
        let uses_object = |machine: &Machine| {
            !machine.is_past_finalizer(machine::FINALIZER)
                && machine.spec.infrastructure_ref == reference
                && Owner::from(machine).other_owner(object).is_none()
        };
        let machines = &self.context.machines;
        if machines.find(&Key::Object(namespace.clone(), reference.clone())).iter().any(|it| uses_object(it))
        {
            return Ok(true);
        }
        let may_use_object = |machine: &Decoded<Machine>| match machine.valid() {
            Some(machine) => uses_object(machine),
            None => {
                object.owner_references().iter().any(|owner| Some(&owner.uid) == machine.meta().uid.as_ref())
            }
        };
        Ok(!machines.api.list(&namespace, may_use_object).await?.is_empty())
    }

    async fn remove_instance(&self, object: &ProviderObject, state: &mut OrphanState) -> Result<Step> {
        let Some(InstanceIdentity { token, scope }) = InstanceIdentity::of(object)? else {
            return Ok(Step::Done(()));
        };
        let (name, cluster) = (Name::of(object), object.labels().get(keys::CLUSTER_NAME));
        proceed!(safeguard::check(&self.context, object));
        proceed!(
            safeguard::confirm(&self.context, &self.kind.objects, object, cluster.map(|it| name.sibling(it)))
                .await?
        );

        let cluster = cluster_name(object);
        let builtin = self.context.builtins.get(&self.kind.reference(&name.name)).ok_or(Error::Stale)?;
        let actuator = proceed!(
            self.context.builtins.actuator(builtin, &name.sibling(&cluster), &object.spec.to_value()).await?
        );
        let instance = Instance {
            provider_id: object.provider_id(),
            cluster,
            has_run: object.provider_id().is_some(),
            spec: object.spec.to_value(),
            attempt: stored_attempt(object),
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
            proceed!(wait_until_no_node(accessor, (&self.kind, object), &instance, &report).await?);
        }
        match actuator.delete(&instance, Removal::Graceful).await {
            Ok(report) if report.state == State::Gone => Ok(Step::Done(())),
            Ok(report) => {
                let message = format!("waiting for the instance to be deleted: {}", report.detail);
                let deadline = (report.state == State::Absent).then_some(RETRY_WHEN_NOT_FOUND);
                Ok(Step::Waiting(Wait { deadline, ..Wait::new(reasons::REMOVING_ORPHAN, message) }))
            }
            Err(ActuatorError::Foreign(_)) => Ok(Step::Done(())),
            Err(error) => Err(error.into()),
        }
    }
}

fn cluster_name(object: &ProviderObject) -> String {
    object.labels().get(keys::CLUSTER_NAME).cloned().unwrap_or_default()
}

/// Waits while a Node may be running on the instance.
async fn wait_until_no_node(
    accessor: &ClusterAccessor,
    (kind, object): (&ProviderKind, &ProviderObject),
    instance: &Instance,
    report: &Report,
) -> Result<Step> {
    let id = report.provider_id.as_ref().or(instance.provider_id.as_ref());
    let is_gone = report.state == State::Gone && (!report.is_inferred || id.is_none());
    if is_gone || report.state == State::Stopping {
        return Ok(Step::Done(()));
    }
    let why = match accessor.connection_to(object.cluster_uid()) {
        Ok(connection) => {
            let names = report.addresses.iter().map(|it| &*it.address).chain(report.node_name.as_deref());
            match connection.find_node(id, names).await? {
                Some(node) => {
                    kind.remember_cluster(object, &connection.cluster_uid()).await?;
                    let node = node.name_any();
                    format!("Node {node} may still be running on the instance; drain and delete the Node")
                }
                None if object.cluster_uid().is_some() => return Ok(Step::Done(())),
                None => format!("{}; check the kubeconfig", ProviderObject::UNKNOWN_CLUSTER),
            }
        }
        Err(outage) => {
            format!(
                "its cluster cannot be reached to check for a Node: {}; restore the connection",
                outage.cause_or_stale()?
            )
        }
    };
    let message = format!(
        "its Machine no longer exists, and {why}, or annotate this object {}=true. To keep the instance, \
         remove the finalizer {}",
        machine::FORCE_DELETE,
        keys::instance::FINALIZER
    );
    Ok(Step::wait(reasons::DELETION_WITHHELD, message))
}
