//! The Machine reconciler.

mod absence;
mod bootstrap;
mod certificates;
mod cluster;
mod deletion;
mod instance;
mod join;
mod lookalike;
mod lull;
mod node;
mod node_down;
mod node_metadata;
mod status;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kube::{Resource, ResourceExt};
use lull::Lull;
use machinist_actuator::{Instance, Token};
use machinist_api::{
    Cluster, Machine, MachineSet, Name, Time,
    condition::{Truth, reasons, types},
    keys,
    machine::{FINALIZER, MachineStatus},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Context,
    builtin::InstanceIdentity,
    cache::{Cached, Key},
    claim::reported_id,
    error::Result,
    group::revision::UpToDateState,
    meta::MetaExt,
    provider::ProviderObject,
    queue::{Next, Reconciler},
    result::{ConditionValue, ReconcileResult},
    safeguard,
    step::Step,
    unregistered,
    workload::ClusterAccessor,
};

pub(crate) struct Machines(pub Arc<Context>);

#[derive(Default)]
pub(crate) struct Memory {
    /// Holding it keeps the connection open, even after the Cluster or its Secret has gone.
    accessor: Option<Arc<ClusterAccessor>>,
    /// Held only while the bootstrap Secret is awaited.
    secret_watch: Option<Arc<AbortOnDropHandle<()>>>,
    lull: Option<Box<Lull>>,
    /// Since when every pass has seen its Node down.
    node_down_since: Option<Instant>,
    join: join::Memory,
    deletion: deletion::Memory,
}

/// One pass over one Machine.
struct Scope<'a> {
    context: &'a Arc<Context>,
    state: &'a mut Memory,
    /// As stored, our own writes included.
    machine: Arc<Machine>,
    cluster: Option<Arc<Cluster>>,
    /// None unless it belongs to a MachineDeployment.
    up_to_date: Option<UpToDateState>,
    accessor: Arc<ClusterAccessor>,
    /// The status to store at the end, but for its conditions, which gather in `result`.
    status: MachineStatus,
    result: ReconcileResult,
    /// Taken from memory, and put back only by a drain that waits, so that its watches end with it.
    drain: Option<Box<deletion::DrainState>>,
    /// Taken from memory too, so that a pass which does not see the instance counts as looking away.
    was_watching: bool,
    is_confirmed: bool,
    /// It is to end without a status, and be followed by another.
    gives_way: bool,
}

impl Reconciler for Machines {
    type Object = Machine;
    type Memory = Memory;

    fn lane(machine: &Machine) -> Option<Name> {
        Some(machine.cluster_name())
    }

    fn is_urgent(machine: &Machine, state: &Memory) -> bool {
        deletion::awaits_node_deletion(machine, state)
    }

    /// A successor that did not find a removal in the status would have to wait for the Node's Lease to lapse.
    fn has_last_words(machine: &Machine, state: &Memory) -> bool {
        machine.is_deleting() && state.lull.is_some()
    }

    async fn reconcile(&self, machine: Arc<Machine>, state: &mut Memory) -> Result<Next> {
        if machine.is_past_finalizer(FINALIZER) {
            return Ok(Next::default());
        }
        let (mut scope, pause) = Scope::observe(&self.0, machine, state);
        let is_paused = pause.status != Truth::False;
        scope.result.set_condition(types::PAUSED, pause);
        let claimed = scope.claim(is_paused).await;
        scope.show_shared_control_plane();
        if scope.result.continue_on_error(types::INFRASTRUCTURE_READY, claimed)?.is_none() || is_paused {
            node_down::reset(&mut scope);
            return scope.report(is_paused).await;
        }

        scope.show_standing();
        if scope.machine.is_deleting() {
            let outcome = deletion::run(&mut scope).await;
            if scope.gives_way {
                return Ok(Next::after(Duration::ZERO));
            }
            if scope.result.deletion_is_done(outcome)? {
                return Ok(Next::default());
            }
            node::sync(&mut scope, None).await?;
        } else {
            scope.provision().await?;
        }
        scope.report(false).await
    }
}

impl<'a> Scope<'a> {
    fn observe(
        context: &'a Arc<Context>,
        machine: Arc<Machine>,
        state: &'a mut Memory,
    ) -> (Self, ConditionValue) {
        let (cluster, pause) = safeguard::cluster_and_pause(context, &*machine, &machine.cluster_name());
        let accessor = state.accessor.insert(context.workloads.accessor(&machine.cluster_name())).clone();
        let status = Lull::status(state.lull.as_deref(), &machine);
        let result = ReconcileResult::new(status.conditions.clone());
        let (up_to_date, drain) = (UpToDateState::of_machine(context, &machine), state.deletion.drain.take());
        let was_watching = std::mem::take(&mut state.deletion.is_watching);
        (
            Self {
                context,
                state,
                machine,
                cluster,
                up_to_date,
                accessor,
                status,
                result,
                drain,
                was_watching,
                is_confirmed: false,
                gives_way: false,
            },
            pause,
        )
    }

    /// The finalizer is stored before anything that it protects can exist.
    async fn claim(&mut self, is_paused: bool) -> Result<()> {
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
                machine.remove_cluster_as_owner();
            }
        };
        self.context.machines.update(&mut self.machine, edit).await
    }

    /// A control plane writes `UpToDate` on its own Machines.
    fn show_standing(&mut self) {
        let is_in_a_set = self.machine.labels().contains_key(keys::group::SET_NAME);
        match &self.up_to_date {
            Some(up_to_date) => self.result.set_condition(types::UP_TO_DATE, up_to_date.up_to_date.clone()),
            None if is_in_a_set => self.result.remove_condition(types::UP_TO_DATE),
            None => {}
        }
    }

    /// A step that fails shows why in its own condition, and does not stop the others.
    async fn provision(&mut self) -> Result<()> {
        self.result.set_condition(types::DELETING, ConditionValue::no(reasons::NOT_DELETING, ""));
        let bootstrapped = bootstrap::sync(self).await;
        self.result.continue_on_error(types::BOOTSTRAP_CONFIG_READY, bootstrapped)?;
        let provisioned = instance::provision(self).await;
        let instance = self.result.continue_on_error(types::INFRASTRUCTURE_READY, provisioned)?.flatten();
        let joined = node::sync(self, instance.as_ref()).await;
        self.result.continue_on_error(types::NODE_HEALTHY, joined)?;
        node_down::track(self);
        certificates::sync(self);
        if self.status.node_ref.is_some() || deletion::is_gone(self) {
            join::revoke(self).await?;
        }
        Ok(())
    }

    /// Stores the status, once and only if it changed, and then tells of what is new in it.
    async fn report(mut self, is_paused: bool) -> Result<Next> {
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
        if !self.result.has_failed()
            && !self.context.shutdown.is_cancelled()
            && let Some(lull) = Lull::put_off(&mut self.state.lull, &self.machine, &self.status)
        {
            self.result.requeue_after(lull);
            return Ok(self.result.into_action());
        }
        if self.machine.status.as_ref() == Some(&self.status) {
            self.state.lull = None;
            return Ok(self.result.into_action());
        }
        let (before, status) = (self.machine.status.clone().unwrap_or_default(), Some(self.status.clone()));
        self.context.machines.update_status(&mut self.machine, |machine| machine.status = status).await?;
        self.state.lull = None;

        let (events, subject) = (&self.context.events, self.machine.object_ref(&()));
        events.warn_of_new_problems(&subject, &before.conditions, &self.status.conditions);
        if let Some(node) = self.status.node_ref.filter(|node| before.node_ref.as_ref() != Some(node)) {
            events.normal(subject, "SuccessfulSetNodeRef", &node.name);
        }
        Ok(self.result.into_action())
    }

    /// Checks the safeguards with the API server, once in a pass, before the first act that cannot be undone.
    async fn confirm(&mut self) -> Result<Step> {
        if self.is_confirmed {
            return Ok(Step::Done(()));
        }
        let cluster = Some(self.machine.cluster_name());
        let (step, ()) = tokio::try_join!(
            Box::pin(safeguard::confirm(self.context, &self.context.machines, &self.machine, cluster)),
            Box::pin(deletion::orphan::require_current_owner(self)),
        )?;
        self.is_confirmed = matches!(step, Step::Done(()));
        Ok(step)
    }

    fn object_name(&self) -> Name {
        Name::new(self.namespace(), &self.machine.spec.infrastructure_ref.name)
    }

    fn namespace(&self) -> String {
        self.machine.namespace().unwrap_or_default()
    }

    fn instance(&self, token: Token, scope: String) -> Instance {
        Instance {
            name: self.object_name(),
            token,
            scope,
            machine: self.machine.name_any(),
            cluster: self.machine.spec.cluster_name.clone(),
            has_run: self.status.is_provisioned(),
            removal_begun: false,
            may_heartbeat: true,
            provider_id: None,
        }
    }

    /// Either copy of the ID could have been typed, or be another object's. Where they agree, it is neither.
    fn builtin_instance(
        &self,
        InstanceIdentity { token, scope }: InstanceIdentity,
        object: &ProviderObject,
    ) -> Instance {
        let provider_id = object.provider_id().filter(|id| reported_id(&self.machine) == Some(id));
        Instance { provider_id, ..self.instance(token, scope) }
    }
}

impl Cached for Machine {
    fn keys(&self) -> Vec<Key> {
        let objects = self
            .spec
            .references()
            .map(|object| Key::Object(self.namespace().unwrap_or_default(), object.clone()));
        objects
            .chain([Key::Cluster(self.cluster_name()), Key::owner_of(self, self.cluster_name())])
            .chain(self.spec.provider_id.clone().map(Key::ProviderId))
            .chain(unregistered::concerns(self).then(|| Key::Unjoined(self.cluster_name())))
            .chain(self.status.iter().flat_map(|status| lookalike::keys(self, status)))
            .collect()
    }
}
