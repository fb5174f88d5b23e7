//! How a pass over either kind of group begins and ends.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{
    Cluster, Machine, MachineDeployment, Name, Time,
    condition::{Truth, reasons, types},
    machine_set::MachineSetStatus,
};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{Group, spec, status};
use crate::{
    Context, batch,
    cache::{Cache, Cached, Precondition},
    error::{Error, Result},
    meta::MetaExt,
    queue::{Next, Queue},
    result::{ConditionValue, ReconcileResult},
    safeguard,
    step::{Step, Wait, proceed},
};

pub(crate) struct Scope<'a, G> {
    pub context: &'a Context,
    /// As stored, our own writes included.
    pub group: Arc<G>,
    pub cluster: Option<Arc<Cluster>>,
    pub result: ReconcileResult,
    /// False while it is paused, or its finalizer cannot be stored.
    pub may_act: bool,
    /// What keeps it from its size.
    obstacle: Option<Wait>,
    /// A MachineDeployment and its sets take turns, so that none counts Machines while another is making them.
    _turn: OwnedMutexGuard<()>,
}

impl<'a, G: Group> Scope<'a, G> {
    /// None if there is nothing left to do for the group.
    pub(crate) async fn begin(context: &'a Context, group: &G) -> Result<Option<Self>> {
        let family = group.controller_name::<MachineDeployment>().unwrap_or_else(|| Name::of(group));
        let turn = context.group_turns.get_or_insert_with(&family, Mutex::default).lock_owned().await;
        let latest = G::cache(context).get(&Name::of(group)).and_then(|latest| latest.valid().cloned());
        let Some(group) = latest.filter(|it| it.uid() == group.uid() && !it.is_past_finalizer(G::FINALIZER))
        else {
            return Ok(None);
        };

        let (cluster, pause) = safeguard::cluster_and_pause(context, &*group, &group.cluster_name());
        let mut result =
            ReconcileResult::new(group.status().map(|it| it.conditions.clone()).unwrap_or_default());
        let may_act = pause.status == Truth::False;
        result.set_condition(types::PAUSED, pause);
        let mut scope = Self { context, group, cluster, result, may_act, obstacle: None, _turn: turn };
        if let Err(error) = scope.claim().await {
            scope.may_act = false;
            scope.note_obstacle(Err(error))?;
        }
        Ok(Some(scope))
    }

    async fn claim(&mut self) -> Result<()> {
        let sets = &self.context.sets;
        let may_act = self.may_act && !self.group.is_deleting();
        let is_free =
            |cluster: &Cluster| self.group.controller().is_none() && !self.group.is_owned_by(cluster);
        let new_owner = self.cluster.clone().filter(|it| may_act && !it.is_deleting() && is_free(it));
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
                group.remove_cluster_as_owner();
            }
        })
        .await
    }

    pub(crate) async fn update(&mut self, edit: impl FnOnce(&mut G)) -> Result<()> {
        G::cache(self.context).update(&mut self.group, edit).await
    }

    /// Checks with the API server that the group is as we saw it, and that no safeguard holds. It comes after
    /// the reading of the children, so that whoever changed a child and then the group is seen to have done both.
    pub(crate) async fn confirm(&self) -> Result<Step> {
        safeguard::confirm(self.context, G::cache(self.context), &self.group, Some(self.group.cluster_name()))
            .await
    }

    /// Holds unless the Cluster can take new Machines.
    pub(crate) fn cluster_is_open(&self) -> Step {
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

    /// Shows in the `Blocked` condition what came of the attempt to bring the group to its size.
    pub(crate) fn note_obstacle(&mut self, outcome: Result<Step>) -> Result<()> {
        self.obstacle = match outcome {
            Ok(Step::Done(())) => None,
            Ok(Step::Waiting(wait)) => Some(wait),
            Err(error) => Some(self.result.wait_on_error(reasons::INTERNAL_ERROR, error)?),
        };
        let verdict = self.obstacle.as_ref().map_or_else(
            || ConditionValue::no(reasons::NOT_BLOCKED, ""),
            |wait| ConditionValue::new(Truth::True, wait.reason, &wait.message),
        );
        self.result.set_condition(types::BLOCKED, verdict);
        Ok(())
    }

    /// Deletes all that the group controls, and waits for it to go. `machines` are what it may be held by.
    pub(crate) async fn delete_children<K: Cached>(
        &self,
        (cache, queue): (&Cache<K>, &Queue),
        machines: &[Arc<Machine>],
    ) -> Result<Step> {
        proceed!(safeguard::check(self.context, &*self.group));
        proceed!(safeguard::not_orphaning(&*self.group));
        proceed!(safeguard::not_protected(&G::kind(&()), &*self.group));
        let (namespace, key) = (self.group.namespace().unwrap_or_default(), self.group.as_owner());
        let children =
            batch::remaining(cache, (&namespace, &key), |child| self.group.controls(child)).await?;
        let untouched = batch::untouched(&children);
        if children.is_empty() || !untouched.is_empty() {
            proceed!(self.confirm().await?);
            // One that has changed may have been disowned.
            batch::delete(cache, queue, &untouched, Precondition::ResourceVersion).await?;
        }
        let Some(waiting) = batch::awaited(cache, &children) else { return Ok(Step::Done(())) };
        Ok(Step::wait(reasons::DELETING, status::with_holdups(waiting, machines)))
    }

    /// Lets the group go if `outcome` says that its children have gone. True if it has.
    pub(crate) async fn finish_deletion(&mut self, outcome: Result<Step>) -> Result<bool> {
        self.note_obstacle(Ok(Step::Done(())))?;
        let outcome = match outcome {
            Ok(Step::Done(())) => {
                self.update(|group| group.remove_finalizer(G::FINALIZER)).await.map(Step::Done)
            }
            other => other,
        };
        self.result.deletion_is_done(outcome)
    }

    /// Stores the status, once and only if it changed. `store` puts it on the group.
    pub(crate) async fn report(
        mut self,
        tally: &status::Tally<'_>,
        store: impl FnOnce(&mut G, MachineSetStatus),
    ) -> Result<Next> {
        let mut status = self.group.status().cloned().unwrap_or_default();
        tally.sum_up(&mut status, &mut self.result, self.obstacle.as_ref());
        status.selector = spec::selector_text(&*self.group);
        if !self.group.is_deleting() {
            self.result.set_condition(types::DELETING, ConditionValue::no(reasons::NOT_DELETING, ""));
        }
        let generation = self.group.meta().generation;
        if self.may_act && !self.result.has_failed() {
            status.observed_generation = generation;
        }
        let conditions = self.result.conditions(generation, Time::now());
        let before = std::mem::replace(&mut status.conditions, conditions.clone());
        G::cache(self.context).update_status(&mut self.group, |group| store(group, status)).await?;
        self.context.events.warn_of_new_problems(&self.group.object_ref(&()), &before, &conditions);
        Ok(self.result.into_action())
    }

    pub(crate) fn is_blocked_by(&self, reason: &str) -> bool {
        self.obstacle.as_ref().is_some_and(|wait| wait.reason == reason)
    }

    /// For a chore that failed without keeping the group from its size. It is retried, and shown if nothing else is.
    pub(crate) fn note_chore(&mut self, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(error @ Error::Failed(_)) if self.obstacle.is_none() => {
                return self.note_obstacle(Err(error));
            }
            Err(error) => self.result.add_error(error),
            Ok(()) => {}
        }
        Ok(())
    }

    pub(crate) fn tell(&self, reason: &str, note: &str) {
        self.context.events.normal(self.group.object_ref(&()), reason, note);
    }
}
