//! The Machine controller.
//!
//! For a new Machine it gets the bootstrap data (`bootstrap.rs`), provisions the instance (`instance.rs`) and
//! binds the Node (`node_ref.rs`). To "bind" a Node is to set `status.nodeRef` and to annotate the Node with
//! its Machine. For a deleted Machine, see `deletion/mod.rs`.

mod bootstrap;
mod certificates;
mod cluster;
mod deletion;
mod image;
mod instance;
mod join;
mod launch;
mod missing_instance;
mod node_down;
mod node_metadata;
mod node_ref;
mod notices;
mod permissions;
mod similar_nodes;
mod status;
mod watches;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

pub use deletion::abandon_request;
pub(crate) use deletion::drain_preview;
use kube::{Resource, ResourceExt, runtime::controller::Action};
use machinist_actuator::{Instance, Token};
use machinist_api::{
    Cluster, Machine, MachineSet, Name, Time,
    condition::{Truth, reasons, types},
    keys,
    machine::{FINALIZER, MachineStatus},
};
use machinist_runtime::{
    controller::{PerObject, Priority, Queue, ReconcileError},
    error::Result,
    meta::MetaExt,
    weak_map::WeakMap,
};
use permissions::permissions;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    context::Context,
    controllers::setup::{Registration, Setup},
    group::revision::UpToDateState,
    infrastructure::{
        builtin::{InstanceIdentity, stored_attempt},
        provider::ProviderObject,
    },
    node::{NodeDeleter, deletion::InstanceEnd, late, ownership::reported_id},
    reconcile::{
        result::{ConditionValue, ReconcileResult},
        status::write_status,
        step::Step,
    },
    safeguard,
    settings::MACHINE_CONTROLLER,
    workload::ClusterAccessor,
};

pub(super) const REGISTRATION: Registration = Registration { name: MACHINE_CONTROLLER, permissions, start };

/// Within a reconcile, a check of the safeguards is reused for this long. A write that waits for admission takes longer.
const CONFIRMATION_LIFETIME: Duration = Duration::from_secs(2);

struct Reconciler {
    context: Arc<Context>,
    queue: Arc<Queue>,
    states: PerObject<MachineState>,
    node_deleter: Arc<NodeDeleter>,
    late_node_batcher: Arc<late::Batcher>,
    /// The watches on the bootstrap Secrets that Machines are waiting for.
    secret_watches: WeakMap<AbortOnDropHandle<()>>,
    final_events: deletion::FinalEvents,
}

/// What is remembered of a Machine between reconciles.
#[derive(Default)]
struct MachineState {
    /// This reference keeps the workload cluster's connection open, even after the Cluster or its Secret is
    /// gone.
    accessor: Option<Arc<ClusterAccessor>>,
    /// Set only while the Machine waits for its bootstrap Secret.
    secret_watch: Option<Arc<AbortOnDropHandle<()>>>,
    /// The last reconcile saw the instance running.
    saw_instance_running: bool,
    /// Since when every reconcile has seen the Node down.
    node_down_since: Option<Instant>,
    join: join::JoinState,
    deletion: deletion::DeletionState,
}

/// Everything that one reconcile of one Machine works with.
struct Scope<'a> {
    context: &'a Context,
    reconciler: &'a Reconciler,
    state: &'a mut MachineState,
    /// The Machine as it is stored, including the writes of this reconcile.
    machine: Arc<Machine>,
    cluster: Option<Arc<Cluster>>,
    /// `None` unless the Machine belongs to a MachineDeployment.
    up_to_date: Option<UpToDateState>,
    accessor: Arc<ClusterAccessor>,
    /// The status to store at the end of the reconcile. Its conditions are collected in `result`.
    status: MachineStatus,
    result: ReconcileResult,
    /// Moved out of `state` when the reconcile starts. Only a drain that has to wait moves it back, so the
    /// drain's watches stop when the drain ends.
    drain: Option<Box<deletion::DrainState>>,
    /// The previous reconcile saw the instance running.
    instance_was_running: bool,
    /// When this reconcile last checked the safeguards with the API server.
    safeguards_confirmed_at: Option<Instant>,
}

fn start(setup: &mut Setup) {
    let queue = Queue::new();
    let reconciler = Arc::new(Reconciler {
        context: setup.context.clone(),
        states: PerObject::new(&queue),
        queue,
        node_deleter: setup.node_deleter.clone(),
        late_node_batcher: late::Batcher::new(setup.context.clone()),
        secret_watches: WeakMap::default(),
        final_events: deletion::FinalEvents::default(),
    });
    watches::subscribe(&reconciler);
    let for_priority = reconciler.clone();
    let controller = setup
        .controller(&REGISTRATION, &setup.context.machines, &reconciler.queue)
        .limit_by_cluster(Machine::cluster_name)
        .priority(move |machine| priority(machine, &for_priority))
        .run(reconcile, error_policy, reconciler);
    setup.add("the Machine controller", controller);
}

async fn reconcile(machine: Arc<Machine>, reconciler: Arc<Reconciler>) -> Result<Action, ReconcileError> {
    let mut state = reconciler.states.lock(&*machine).await;
    if machine.is_past_finalizer(FINALIZER) {
        // Another finalizer may keep the Machine for a long time. Its connection and its watches are not needed.
        *state = MachineState::default();
        return Ok(Action::await_change());
    }
    let (mut scope, paused) = Scope::new(&reconciler, machine, &mut state);
    let is_paused = paused.status != Truth::False;
    scope.result.set_condition(types::PAUSED, paused);

    let prepared = scope.add_finalizer_and_owner(is_paused).await;
    scope.report_shared_control_plane();
    if scope.result.continue_on_error(types::INFRASTRUCTURE_READY, prepared)?.is_none() || is_paused {
        node_down::reset(&mut scope);
        deletion::report_pause(&mut scope);
        return scope.report(is_paused).await;
    }
    scope.report_up_to_date();

    if scope.machine.is_deleting() {
        let outcome = match deletion::run(&mut scope).await {
            Ok(Step::Done(deletion::Outcome::NodeDeleted)) => return Ok(Action::requeue(Duration::ZERO)),
            Ok(Step::Done(deletion::Outcome::StoringLateNodeWatch(left))) => {
                return Ok(Action::requeue(left));
            }
            outcome => outcome.map(|step| step.map(drop)),
        };
        let Some(wait) = scope.result.deletion_wait(outcome)? else { return Ok(Action::await_change()) };
        deletion::report_wait(&mut scope, &wait);
        // Without the actuator's report, this only updates the conditions about the Node.
        node_ref::sync(&mut scope, None).await?;
    } else {
        scope.provision().await?;
    }
    scope.report(false).await
}

fn error_policy(machine: &Machine, error: &ReconcileError, reconciler: &Reconciler) -> Action {
    reconciler.queue.retry_with_backoff(machine, error)
}

/// In a burst, deleting the Nodes of instances that are gone comes before all other work.
fn priority(machine: &Machine, reconciler: &Reconciler) -> Priority {
    let is_urgent = reconciler.states.peek(machine, |state| deletion::awaits_node_deletion(machine, state));
    if is_urgent == Some(true) { Priority::High } else { Priority::Normal }
}

impl<'a> Scope<'a> {
    /// Reads what the caches have about the Machine. Also returns its `Paused` condition.
    fn new(
        reconciler: &'a Reconciler,
        machine: Arc<Machine>,
        state: &'a mut MachineState,
    ) -> (Self, ConditionValue) {
        let context = &*reconciler.context;
        let (cluster, paused) = safeguard::cluster_and_pause(context, &*machine, &machine.cluster_name());
        let status = machine.status.clone().unwrap_or_default();
        let scope = Self {
            context,
            reconciler,
            cluster,
            up_to_date: UpToDateState::of_machine(context, &machine),
            accessor: state.accessor.insert(context.workloads.accessor(&machine.cluster_name())).clone(),
            result: ReconcileResult::new(status.conditions.clone()),
            status,
            drain: state.deletion.drain.take(),
            instance_was_running: std::mem::take(&mut state.saw_instance_running),
            safeguards_confirmed_at: None,
            machine,
            state,
        };
        (scope, paused)
    }

    /// The finalizer is stored before anything that it protects can exist.
    async fn add_finalizer_and_owner(&mut self, is_paused: bool) -> Result<()> {
        let (machine, may_act) = (&self.machine, !is_paused && !self.machine.is_deleting());
        let has_owner =
            machine.owner_references().iter().any(|it| it.controller == Some(true) || it.kind == "Cluster")
                || keys::GROUP_NAMES.iter().any(|label| machine.labels().contains_key(*label));
        let new_owner =
            self.cluster.as_ref().filter(|cluster| may_act && !has_owner && !cluster.is_deleting());
        if let Some(cluster) = new_owner {
            safeguard::require_not_deleting(self.context, cluster).await?;
        }
        let edit = |machine: &mut Machine| {
            machine.add_finalizer(FINALIZER);
            if may_act {
                let cluster_name = machine.spec.cluster_name.clone();
                machine.labels_mut().insert(keys::CLUSTER_NAME.into(), cluster_name);
            }
            if let Some(cluster) = new_owner {
                machine.add_owner(&**cluster);
            } else if may_act && machine.controller_name::<MachineSet>().is_some() {
                machine.remove_owners_of_kind::<Cluster>();
            }
        };
        self.context.machines.update(&mut self.machine, edit).await
    }

    /// Sets `UpToDate` on the Machines of a MachineDeployment. A control plane provider sets that condition
    /// on its own Machines.
    fn report_up_to_date(&mut self) {
        let is_in_a_set = self.machine.labels().contains_key(keys::group::SET_NAME);
        match &self.up_to_date {
            Some(state) => {
                self.result.set_condition(types::UP_TO_DATE, state.up_to_date.clone());
                state.changes_in.inspect(|delay| self.result.requeue_after(*delay));
            }
            None if is_in_a_set => self.result.remove_condition(types::UP_TO_DATE),
            None => {}
        }
    }

    /// Reconciles a Machine that is not being deleted. A step that fails reports the error in its own
    /// condition, and does not stop the other steps.
    async fn provision(&mut self) -> Result<()> {
        self.result.set_condition(types::DELETING, ConditionValue::no(reasons::NOT_DELETING, ""));
        let bootstrapped = bootstrap::sync(self).await;
        self.result.continue_on_error(types::BOOTSTRAP_CONFIG_READY, bootstrapped)?;
        let provisioned = instance::provision(self).await;
        let instance = self.result.continue_on_error(types::INFRASTRUCTURE_READY, provisioned)?.flatten();
        let joined = node_ref::sync(self, instance.as_ref()).await;
        self.result.continue_on_error(types::NODE_HEALTHY, joined)?;
        notices::sync(self, instance.as_ref());
        node_down::track(self);
        certificates::sync(self);
        if self.status.node_ref.is_some() || deletion::instance_is_gone(self) {
            join::revoke(self).await?;
        }
        Ok(())
    }

    /// Stores the status if it changed, and then publishes Events for the changes. This is the only status
    /// write of a reconcile.
    async fn report(mut self, is_paused: bool) -> Result<Action, ReconcileError> {
        let now = Time::now();
        self.status.conditions = self.result.conditions(self.machine.metadata.generation, now);
        if !is_paused {
            if let Some(until_available) = status::derive(&self.machine, &mut self.status, now) {
                self.result.requeue_after(until_available);
            }
            if !self.result.has_failed() {
                self.status.observed_generation = self.machine.metadata.generation;
            }
        }
        if self.machine.status.as_ref() != Some(&self.status) {
            let Context { machines, events, .. } = self.context;
            let earlier_node = self.machine.status.as_ref().and_then(|status| status.node_ref.clone());
            let new_node = self.status.node_ref.clone().filter(|node| Some(node) != earlier_node.as_ref());
            let (before, edit) =
                (self.machine.clone(), |machine: &mut Machine| machine.status = Some(self.status));
            write_status(
                machines,
                events,
                &mut self.machine,
                |it| Some(&it.status.as_ref()?.conditions),
                edit,
            )
            .await?;
            if let Some(node) = new_node {
                events.normal(self.machine.object_ref(&()), "SuccessfulSetNodeRef", &node.name);
            }
            notices::publish_changes(events, &before, &self.machine);
            if let Some(problem) = node_down::new_problem(&before, &self.machine) {
                events.warning(self.machine.object_ref(&()), "NodeUnhealthy", &problem.message);
            }
        }
        self.result.into_action()
    }

    /// Checks the safeguards with the API server instead of the caches. Call this
    /// before an action that cannot be undone.
    async fn confirm_safeguards(&mut self) -> Result<Step> {
        if self.safeguards_confirmed_at.is_some_and(|at| at.elapsed() < CONFIRMATION_LIFETIME) {
            return Ok(Step::Done(()));
        }
        let cluster = Some(self.machine.cluster_name());
        let (step, ()) = tokio::try_join!(
            Box::pin(safeguard::confirm(self.context, &self.context.machines, &self.machine, cluster)),
            Box::pin(deletion::orphan::require_current_owner(self)),
        )?;
        self.safeguards_confirmed_at = matches!(step, Step::Done(())).then(Instant::now);
        Ok(step)
    }

    /// How recently the instance stopped running, in case this reconcile finds the instance gone.
    fn instance_end(&self) -> InstanceEnd {
        if self.instance_was_running { InstanceEnd::JustNow } else { InstanceEnd::Earlier }
    }

    /// The name of the Machine's infrastructure object.
    fn object_name(&self) -> Name {
        Name::new(self.namespace(), &self.machine.spec.infrastructure_ref.name)
    }

    fn namespace(&self) -> String {
        self.machine.namespace().unwrap_or_default()
    }

    fn instance(&self, token: Token, scope: String) -> Instance {
        Instance {
            machine: self.machine.name_any(),
            cluster: self.machine.spec.cluster_name.clone(),
            has_run: self.status.is_provisioned(),
            may_heartbeat: true,
            ..Instance::new(self.object_name(), token, scope)
        }
    }

    /// Identifies a built-in instance for its actuator.
    ///
    /// The Machine and the infrastructure object each store the provider ID. A person could have typed either
    /// value, or copied it from another object, so the ID is passed on only if the two agree.
    fn builtin_instance(
        &self,
        InstanceIdentity { token, scope }: InstanceIdentity,
        object: &ProviderObject,
    ) -> Instance {
        let provider_id = object.provider_id().filter(|id| reported_id(&self.machine) == Some(id));
        let spec = if self.machine.is_deleting() { object.spec.to_value() } else { serde_json::Value::Null };
        Instance { provider_id, spec, attempt: stored_attempt(object), ..self.instance(token, scope) }
    }
}
