//! The Cluster reconciler: as much as Machines and providers need, and no more.

pub(crate) mod cascade;
mod deletion;
mod kubeconfig;
pub(crate) mod local;
mod orphan_nodes;
pub(crate) mod orphan_objects;
mod providers;

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use machinist_api::{
    Cluster, Name, Time,
    cluster::{ClusterStatus, Endpoint, FINALIZER, Phase},
    condition::{
        Polarity::{Negative, Positive},
        Truth, reasons, types,
    },
};

use crate::{
    Context,
    cache::{Cached, Key},
    error::Result,
    meta::MetaExt,
    queue::{Next, Reconciler},
    result::{ConditionValue, ReconcileResult, summarize},
    safeguard,
    workload::ClusterAccessor,
};

pub(crate) struct Clusters(pub Arc<Context>);

/// One pass over one Cluster.
struct Scope<'a> {
    context: &'a Context,
    cluster: Arc<Cluster>,
    /// The status to store at the end, but for its conditions, which gather in `result`.
    status: ClusterStatus,
    result: ReconcileResult,
}

impl Reconciler for Clusters {
    type Object = Cluster;
    /// Holding it keeps the connection open.
    type Memory = Option<Arc<ClusterAccessor>>;

    fn lane(cluster: &Cluster) -> Option<Name> {
        Some(Name::of(cluster))
    }

    async fn reconcile(&self, cluster: Arc<Cluster>, accessor: &mut Self::Memory) -> Result<Next> {
        if cluster.is_past_finalizer(FINALIZER) {
            return Ok(Next::default());
        }
        let context = &*self.0;
        let accessor = accessor.insert(context.workloads.accessor(&Name::of(&*cluster)));
        let pause = safeguard::paused_condition(&*cluster, Some(&cluster));
        let status = cluster.status.clone().unwrap_or_default();
        let mut scope =
            Scope { context, result: ReconcileResult::new(status.conditions.clone()), cluster, status };
        let is_paused = pause.status == Truth::True;
        scope.result.set_condition(types::PAUSED, pause);
        let claimed =
            context.clusters.update(&mut scope.cluster, |cluster| cluster.add_finalizer(FINALIZER)).await;
        if scope.result.continue_on_error(types::INFRASTRUCTURE_READY, claimed)?.is_none() || is_paused {
            return scope.report(is_paused).await;
        }

        let answers = scope.observe_connection(accessor);
        scope.show_sweep();
        if scope.cluster.is_deleting() {
            let outcome = deletion::run(context, &mut scope.cluster, accessor).await;
            if scope.result.deletion_is_done(outcome)? {
                return Ok(Next::default());
            }
        } else {
            scope.result.set_condition(types::DELETING, ConditionValue::no(reasons::NOT_DELETING, ""));
            providers::sync(&mut scope, answers).await?;
            let reported = orphan_nodes::report(&mut scope, accessor).await;
            scope.result.continue_on_error(types::ORPHAN_NODES, reported)?;
            let reported = orphan_objects::report(&mut scope, accessor).await;
            scope.result.continue_on_error(types::ORPHAN_OBJECTS, reported)?;
            let kept = kubeconfig::keep(context, &scope.cluster, accessor).await;
            scope.result.continue_on_error(types::KUBECONFIG_ACCEPTED, kept)?;
        }
        scope.report(false).await
    }
}

impl Scope<'_> {
    /// True if the cluster answers.
    fn observe_connection(&mut self, accessor: &ClusterAccessor) -> bool {
        if let Some(verdict) = accessor.kubeconfig_condition() {
            self.result.set_condition(types::KUBECONFIG_ACCEPTED, verdict);
        }
        let probe = match accessor.connection().map_err(|outage| outage.cause) {
            Ok(_) => ConditionValue::yes(reasons::PROBE_SUCCEEDED),
            Err(Some(cause)) => ConditionValue::no(reasons::PROBE_FAILED, cause),
            Err(None) => return false,
        };
        let answers = probe.status == Truth::True;
        self.result.set_condition(types::REMOTE_CONNECTION_PROBE, probe);
        answers
    }

    /// A Cluster that has never had a stray does not get the condition.
    fn show_sweep(&mut self) {
        let was_shown = self.status.conditions.get(types::STRAY_INSTANCES).is_some();
        let verdict = self.context.sweep_verdicts.lock().get(&Name::of(&*self.cluster)).cloned();
        if let Some(verdict) = verdict.filter(|verdict| was_shown || verdict.status != Truth::False) {
            self.result.set_condition(types::STRAY_INSTANCES, verdict);
        }
    }

    async fn report(mut self, is_paused: bool) -> Result<Next> {
        let (now, generation) = (Time::now(), self.cluster.metadata.generation);
        let before = std::mem::replace(&mut self.status.conditions, self.result.conditions(generation, now));
        if !is_paused {
            let available = availability(&self.cluster, &self.status);
            self.status.conditions.set(available.into_condition(types::AVAILABLE, generation, now));
            self.status.phase = Some(phase(&self.cluster, &self.status));
            if !self.result.has_failed() {
                self.status.observed_generation = generation;
            }
        }
        let status = Some(self.status.clone());
        self.context.clusters.update_status(&mut self.cluster, |cluster| cluster.status = status).await?;
        self.context.events.warn_of_new_problems(
            &self.cluster.object_ref(&()),
            &before,
            &self.status.conditions,
        );
        Ok(self.result.into_action())
    }
}

fn availability(cluster: &Cluster, status: &ClusterStatus) -> ConditionValue {
    let parts = [
        (types::DELETING, Negative),
        (types::INFRASTRUCTURE_READY, Positive),
        (types::CONTROL_PLANE_AVAILABLE, Positive),
        (types::REMOTE_CONNECTION_PROBE, Positive),
    ];
    let reasons = [reasons::AVAILABLE, reasons::NOT_AVAILABLE, reasons::AVAILABLE_UNKNOWN];
    summarize(&status.conditions, &parts, &cluster.spec.availability_gates, reasons)
}

fn phase(cluster: &Cluster, status: &ClusterStatus) -> Phase {
    // A cluster that exists already need not say where it listens: its kubeconfig does.
    let has_address = cluster.spec.control_plane_endpoint.as_ref().is_some_and(Endpoint::is_complete)
        || status.initialization.control_plane_initialized == Some(true);
    if cluster.is_deleting() {
        Phase::Deleting
    } else if status.initialization.infrastructure_provisioned == Some(true) && has_address {
        Phase::Provisioned
    } else if cluster.spec.infrastructure_ref.is_some() || cluster.spec.control_plane_ref.is_some() {
        Phase::Provisioning
    } else {
        Phase::Pending
    }
}

impl Cached for Cluster {
    fn keys(&self) -> Vec<Key> {
        let objects = self.spec.infrastructure_ref.iter().chain(&self.spec.control_plane_ref);
        objects.map(|object| Key::Object(self.namespace().unwrap_or_default(), object.clone())).collect()
    }
}
