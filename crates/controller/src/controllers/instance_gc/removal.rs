//! Deletes a stray instance, and then its Node.

use std::{collections::HashMap, sync::Arc, time::Duration};

use kube::{Resource, ResourceExt};
use machinist_actuator::{Removal, State, Token};
use machinist_api::{Machine, Name, Time, condition::reasons};
use machinist_runtime::{api::Decoded, error::Result, meta::MetaExt};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::Stray;
use crate::{
    node::{
        NodeDeleter,
        deletion::{DeletionProgress, InstanceEnd, NodeResult, PendingDeletion},
    },
    reconcile::step::{Step, proceed},
    safeguard,
    workload::{Connection, Node},
};

/// The actuator answers from its cache, so frequent polling makes no cloud API calls.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const REMOVAL_TIMEOUT: Duration = Duration::from_hours(1);

/// The background tasks that wait for stray instances to be deleted.
pub(super) struct Removals {
    node_deleter: Arc<NodeDeleter>,
    tasks: Mutex<HashMap<Token, AbortOnDropHandle<()>>>,
}

impl Removals {
    pub(super) fn new(node_deleter: Arc<NodeDeleter>) -> Self {
        Self { node_deleter, tasks: Mutex::default() }
    }

    /// Starts to delete a stray instance if that is enabled, safe, and the grace period is over. `age` is how
    /// long the instance has been safe to delete. Returns the outcome as text for the condition's message.
    pub(super) async fn start_if_due(&self, stray: Stray, age: Duration) -> String {
        let Some(grace) = stray.context.settings.sweep_delete_after else {
            return "which is only reported, because --sweep-delete-after is not set".into();
        };
        let connection = match stray.check_deletable() {
            Err(why) => return format!("which is kept because {why}"),
            Ok(_) if age < grace => return "which will be deleted after the grace period".into(),
            Ok(connection) => connection,
        };
        match confirm(&stray).await {
            Ok(Step::Done(())) => {}
            Ok(Step::Waiting(wait)) => return format!("which is kept because {}", wait.message),
            Err(error) => return format!("which is kept because {error}"),
        }
        let (token, nodes) = (stray.instance.token, stray.nodes(&connection));
        let (actuator, instance) = (stray.actuator.clone(), stray.instance.clone());
        let removal = StrayRemoval {
            stray,
            connection,
            nodes,
            deleter: self.node_deleter.clone(),
            progress: DeletionProgress::default(),
            gone_since: None,
        };
        // The task starts before the call. The call may fail or time out although the cloud deletes the instance, and then
        // no later sweep would find the instance and delete its Node.
        self.tasks.lock().retain(|_, task| !task.is_finished());
        self.tasks.lock().insert(token, AbortOnDropHandle::new(tokio::spawn(removal.run())));
        actuator.delete(&instance, Removal::Graceful).await.map_or_else(
            |error| format!("which cannot be deleted: {error}"),
            |_| "which is being deleted".into(),
        )
    }
}

/// Confirms with the API server what the caches showed: that no Machine or object uses the instance.
async fn confirm(stray: &Stray) -> Result<Step> {
    let Stray { context, cluster, instance, .. } = stray;
    proceed!(safeguard::check(context, &**cluster));
    proceed!(safeguard::confirm(context, &context.clusters, cluster, Some(Name::of(&**cluster))).await?);
    let may_own_instance = |machine: &Decoded<Machine>| {
        machine.valid().is_none_or(|it| it.spec.provider_id == instance.provider_id)
    };
    if stray.kind.objects.api.get(&instance.name).await?.is_some_and(|object| stray.is_referenced_by(&object))
        || !context.machines.api.list(&instance.name.namespace, may_own_instance).await?.is_empty()
    {
        return Ok(Step::wait(reasons::DELETION_WITHHELD, "it may belong to a Machine"));
    }
    Ok(stray
        .check_deletable()
        .map_or_else(|why| Step::wait(reasons::DELETION_WITHHELD, why), |_| Step::Done(())))
}

/// A stray instance whose deletion has been requested.
struct StrayRemoval {
    stray: Stray,
    connection: Arc<Connection>,
    /// The Nodes that had the instance's provider ID before the instance was deleted.
    nodes: Vec<Arc<Node>>,
    deleter: Arc<NodeDeleter>,
    progress: DeletionProgress,
    gone_since: Option<Time>,
}

impl StrayRemoval {
    async fn run(mut self) {
        let (context, subject, started) =
            (self.stray.context.clone(), self.stray.cluster.object_ref(&()), Instant::now());
        let of_node = loop {
            let why = match self.finish().await {
                Ok(Step::Done(NodeResult::Kept(why))) => {
                    break format!("; its Node was not deleted, because {why}");
                }
                Ok(Step::Done(_)) => break String::new(),
                Ok(Step::Waiting(wait)) => wait.message,
                Err(error) => error.to_string(),
            };
            if started.elapsed() > REMOVAL_TIMEOUT {
                return context.events.warning(
                    subject,
                    "StrayNotRemoved",
                    &format!("stopped waiting for the deletion of {}: {why}", self.stray),
                );
            }
            sleep(POLL_INTERVAL).await;
        };
        context.metrics.strays_removed.inc();
        context.events.normal(
            subject,
            "StrayRemoved",
            &format!("{} had no Machine, and has been deleted{of_node}", self.stray),
        );
    }

    /// Waits until the instance is gone, and then deletes its Node. This function never requests the deletion
    /// of an instance that still exists. Only a sweep does that, after its safety checks.
    async fn finish(&mut self) -> Result<Step<NodeResult>> {
        let Stray { context, cluster, actuator, instance, .. } = &self.stray;
        let report = actuator.observe(instance).await?;
        if report.state != State::Gone {
            return Ok(Step::wait(reasons::DELETING, "the instance still exists"));
        }
        for name in self.nodes.iter().filter(|_| report.is_inferred).map(|node| node.name_any()) {
            if self.connection.may_heartbeat(&name).await? {
                return Ok(Step::wait(
                    reasons::DELETING,
                    format!("the instance is not found, but Node {name} still sends heartbeats"),
                ));
            }
        }
        proceed!(safeguard::check_cluster(context, &Name::of(&**cluster))?);
        let gone_since = *self.gone_since.get_or_insert_with(Time::now);
        let node = match self.pending_deletion(gone_since) {
            Some(pending) => self
                .deleter
                .delete(&self.connection, &pending, InstanceEnd::MachineGone, &mut self.progress)
                .await?
                .into_step()?,
            None => Step::Done(NodeResult::NotFound),
        };
        // This call deletes the instance's disks and network interfaces, which need not wait for the Node's
        // deletion.
        let report = actuator.delete(instance, Removal::Graceful).await?;
        Ok(if report.state == State::Gone { node } else { Step::wait(reasons::DELETING, report.detail) })
    }

    /// Returns `None` unless a Node that was seen with the instance still exists. Any newer Node is not the instance's.
    fn pending_deletion(&self, since: Time) -> Option<PendingDeletion> {
        let exists = |node: &&Arc<Node>| {
            self.connection.nodes.get(&Name::of(&***node)).is_some_and(|it| it.uid() == node.uid())
        };
        let (node, Stray { cluster, instance, .. }) = (self.nodes.iter().find(exists)?, &self.stray);
        Some(PendingDeletion {
            cluster_namespace: cluster.namespace().unwrap_or_default(),
            cluster_name: cluster.name_any(),
            cluster_uid: Some(self.connection.cluster_uid()),
            machine_name: instance.machine.clone(),
            machine_uid: String::new(),
            machine_created: node.created(),
            control_plane: false,
            provider_id: instance.provider_id.clone(),
            registers_as: None,
            node_name: Some(node.name_any()),
            node_uid: node.uid(),
            since,
            confirmed: true,
            expires: None,
        })
    }
}
