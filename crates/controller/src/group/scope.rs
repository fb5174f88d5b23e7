//! The steps at the start and at the end of a reconcile that MachineSets and MachineDeployments share.

use std::sync::Arc;

use kube::{ResourceExt, api::ListParams, runtime::controller::Action};
use machinist_api::{
    Cluster, Machine, MachineDeployment, Name, Time,
    condition::{Truth, reasons, types},
    machine_set::MachineSetStatus,
};
use machinist_runtime::{
    api::{KubeObject, Precondition},
    cache::Cache,
    controller::ReconcileError,
    error::Result,
    meta::MetaExt,
};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{Group, naming, spec, status};
use crate::{
    context::Context,
    index::Key,
    reconcile::{
        batch,
        result::{ConditionValue, ReconcileResult},
        status::write_status,
        step::{Step, Wait, proceed},
    },
    safeguard,
};

pub(crate) struct Scope<'a, G> {
    pub context: &'a Context,
    /// The latest known version of the group, including the writes of this reconcile.
    pub group: Arc<G>,
    pub cluster: Option<Arc<Cluster>>,
    pub result: ReconcileResult,
    pub is_paused: bool,
    /// A MachineDeployment and its sets share one lock, so that none of them counts Machines while another is
    /// creating Machines.
    _lock: OwnedMutexGuard<()>,
}

impl<'a, G: Group> Scope<'a, G> {
    /// Returns `None` if there is nothing left to do for the group.
    pub(crate) async fn new(context: &'a Context, group: &G) -> Option<Self> {
        let lock_name = group.controller_name::<MachineDeployment>().unwrap_or_else(|| Name::of(group));
        let lock = context.group_locks.get_or_insert_with(&lock_name, Mutex::default).lock_owned().await;
        let latest = G::cache(context).get_valid(&Name::of(group));
        let group = latest.filter(|it| it.uid() == group.uid() && !it.is_past_finalizer(G::FINALIZER))?;

        let (cluster, pause) = safeguard::cluster_and_pause(context, &*group, &group.cluster_name());
        let mut result =
            ReconcileResult::new(group.status().map(|it| it.conditions.clone()).unwrap_or_default());
        let is_paused = pause.status != Truth::False;
        result.set_condition(types::PAUSED, pause);
        Some(Self { context, group, cluster, result, is_paused, _lock: lock })
    }

    pub(crate) async fn add_finalizer_and_owner(&mut self) -> Result<()> {
        let sets = &self.context.sets;
        let may_act = !self.is_paused && !self.group.is_deleting();
        let needs_owner =
            |cluster: &Cluster| self.group.controller().is_none() && !self.group.is_owned_by(cluster);
        let new_owner = self.cluster.clone().filter(|it| may_act && !it.is_deleting() && needs_owner(it));
        if let Some(cluster) = &new_owner {
            safeguard::require_not_deleting(self.context, cluster).await?;
        }
        self.update(|group| {
            group.add_finalizer(G::FINALIZER);
            if may_act {
                spec::fill_in_labels(group, sets);
            }
            if let Some(cluster) = new_owner {
                group.add_owner(&*cluster);
            } else if may_act && group.controller_name::<MachineDeployment>().is_some() {
                group.remove_owners_of_kind::<Cluster>();
            }
        })
        .await
    }

    pub(crate) async fn update(&mut self, edit: impl FnOnce(&mut G)) -> Result<()> {
        G::cache(self.context).update(&mut self.group, edit).await
    }

    /// Checks with the API server that the group has not changed and that no safeguard applies. Call this
    /// after reading the children: if someone changed a child and then the group, both changes are then seen.
    pub(crate) async fn confirm(&self) -> Result<Step> {
        safeguard::confirm(self.context, G::cache(self.context), &self.group, Some(self.group.cluster_name()))
            .await
    }

    /// Waits unless the Cluster exists and is not being deleted.
    pub(crate) fn cluster_accepts_machines(&self) -> Step {
        let state = match &self.cluster {
            None => "does not exist",
            Some(cluster) if cluster.is_deleting() => "is being deleted",
            Some(_) => return Step::Done(()),
        };
        Step::wait(
            reasons::WAITING_FOR_CLUSTER,
            format!("Cluster {} {state}", self.group.spec().cluster_name),
        )
    }

    /// Turns the outcome of scaling into the reason why the group is blocked, if it is. An error is retried.
    pub(crate) fn blocker(&mut self, outcome: Result<Step>) -> Result<Option<Wait>> {
        match outcome {
            Ok(Step::Done(())) => Ok(None),
            Ok(Step::Waiting(wait)) => Ok(Some(wait)),
            Err(error) => self.result.wait_on_error(reasons::INTERNAL_ERROR, error).map(Some),
        }
    }

    /// Like [`blocker`](Self::blocker), for work that does not affect the group's size. An error is retried,
    /// and does not end the reconcile.
    pub(crate) fn non_scaling_blocker(&mut self, outcome: Result<()>) -> Option<Wait> {
        let error = outcome.err()?;
        self.result.add_error(error.clone());
        self.result.wait_on_error(reasons::INTERNAL_ERROR, error).ok()
    }

    /// Deletes every object in `cache` that the group controls, and waits until they are gone. The wait
    /// message shows what the deleting `machines` are waiting for.
    pub(crate) async fn delete_children<K: KubeObject>(
        &self,
        cache: &Cache<K, Key>,
        machines: &[Arc<Machine>],
    ) -> Result<Step> {
        proceed!(safeguard::check(self.context, &*self.group));
        proceed!(safeguard::not_orphaning(&*self.group));
        proceed!(safeguard::not_protected(&G::kind(&()), &*self.group));
        let (namespace, key) = (self.group.namespace().unwrap_or_default(), self.group.as_owner());
        // A group creates its children with this label.
        let label = format!("{}={}", G::NAME_LABEL, naming::label_value(&self.group.name_any()));
        let children =
            batch::remaining(cache, (&namespace, &key), ListParams::default().labels(&label), |child| {
                self.group.controls(child)
            })
            .await?;
        let untouched = batch::not_deleting(&children);
        if children.is_empty() || !untouched.is_empty() {
            proceed!(self.confirm().await?);
            // The resourceVersion is a precondition because a changed child may no longer belong to the
            // group.
            batch::delete(cache, &untouched, Precondition::ResourceVersion).await?;
        }
        let Some(waiting) = batch::waiting_message(cache, &children) else { return Ok(Step::Done(())) };
        Ok(Step::wait(reasons::DELETING, status::with_deletion_progress(waiting, machines)))
    }

    /// Removes the group's finalizer if `outcome` says that its children are gone. Returns whether it was
    /// removed.
    pub(crate) async fn finish_deletion(&mut self, outcome: Result<Step>) -> Result<bool> {
        let outcome = match outcome {
            Ok(Step::Done(())) => {
                self.update(|group| group.remove_finalizer(G::FINALIZER)).await.map(Step::Done)
            }
            other => other,
        };
        self.result.record_deletion_outcome(outcome)
    }

    /// Writes the status if it has changed. `store` sets the new status on the group.
    pub(crate) async fn report(
        mut self,
        counts: &status::MachineCounts<'_>,
        blocker: Option<&Wait>,
        store: impl FnOnce(&mut G, MachineSetStatus),
    ) -> Result<Action, ReconcileError> {
        let mut status = self.group.status().cloned().unwrap_or_default();
        counts.update_status(&mut status, &mut self.result, blocker);
        if self.context.providers.serves_v1_14_fields() {
            status.versions = status::versions(counts.machines);
        }
        match blocker {
            Some(wait) => self
                .result
                .set_condition(types::BLOCKED, ConditionValue::new(Truth::True, wait.reason, &wait.message)),
            None if self.is_paused => {}
            None => self.result.set_condition(types::BLOCKED, ConditionValue::no(reasons::NOT_BLOCKED, "")),
        }
        status.selector = spec::selector_text(&*self.group);
        if !self.group.is_deleting() {
            self.result.set_condition(types::DELETING, ConditionValue::no(reasons::NOT_DELETING, ""));
        }
        let generation = self.group.meta().generation;
        if !self.is_paused && !self.result.has_failed() {
            status.observed_generation = generation;
        }
        status.conditions = self.result.conditions(generation, Time::now());
        let (cache, edit) = (G::cache(self.context), |group: &mut G| store(group, status));
        write_status(cache, &self.context.events, &mut self.group, |it| Some(&it.status()?.conditions), edit)
            .await?;
        self.result.into_action()
    }

    pub(crate) fn record_event(&self, reason: &str, note: &str) {
        self.context.events.normal(self.group.object_ref(&()), reason, note);
    }
}
