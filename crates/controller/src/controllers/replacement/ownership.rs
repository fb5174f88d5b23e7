//! Ties each MachineHealthCheck and DisruptionPolicy to its Cluster, so that it is moved and deleted with the Cluster.
//! Also reports what the Cluster's own reconcile cannot: that the Cluster is missing or paused.

use std::sync::Arc;

use kube::{Resource, ResourceExt, runtime::controller::Action};
use machinist_api::{
    DisruptionPolicy, MachineHealthCheck, Time,
    condition::{Conditions, Truth, reasons, types},
    keys,
};
use machinist_runtime::{
    cache::Cache,
    controller::{Queue, ReconcileError},
    meta::MetaExt,
};
use serde::Serialize;

use super::REGISTRATION;
use crate::{
    context::Context,
    controllers::setup::Setup,
    index::{InCluster, Key},
    reconcile::{
        result::{ConditionValue, ReconcileResult},
        status::write_status,
    },
    safeguard,
};

/// A MachineHealthCheck or a DisruptionPolicy.
trait Rule: InCluster + Resource<DynamicType = ()> + PartialEq + Serialize {
    /// The condition that says whether it lets anything be replaced.
    const ALLOWED: &str;

    fn cache(context: &Context) -> &Arc<Cache<Self, Key>>;
    fn conditions(&self) -> Option<&Conditions>;
    fn set_conditions(&mut self, conditions: Conditions);
}

struct Reconciler {
    context: Arc<Context>,
    queue: Arc<Queue>,
}

pub(super) fn start(setup: &mut Setup) {
    start_for::<MachineHealthCheck>(setup, "the MachineHealthCheck controller");
    start_for::<DisruptionPolicy>(setup, "the DisruptionPolicy controller");
}

fn start_for<R: Rule>(setup: &mut Setup, name: &'static str) {
    let (context, queue) = (setup.context.clone(), Queue::new());
    let reconciler = Arc::new(Reconciler { context: context.clone(), queue: queue.clone() });
    context.on_cluster_change(&reconciler, |it, cluster| {
        it.queue.enqueue_all(R::cache(&it.context).names(&Key::Cluster(cluster.clone())));
    });
    let error_policy = |rule: &R, error: &_, it: &Reconciler| it.queue.retry_with_backoff(rule, error);
    let controller = setup.controller(&REGISTRATION, R::cache(&context), &queue).limit_by_cluster(R::cluster);
    setup.add(name, controller.run(reconcile, error_policy, reconciler));
}

async fn reconcile<R: Rule>(mut rule: Arc<R>, reconciler: Arc<Reconciler>) -> Result<Action, ReconcileError> {
    let (context, name) = (&*reconciler.context, rule.cluster());
    let (cluster, pause) = safeguard::cluster_and_pause(context, &*rule, &name);
    if let Some(cluster) =
        cluster.as_ref().filter(|it| pause.status == Truth::False && !it.is_deleting() && !rule.is_deleting())
    {
        if !rule.is_owned_by(&**cluster) {
            safeguard::require_not_deleting(context, cluster).await?;
        }
        let adopt = |rule: &mut R| {
            rule.labels_mut().insert(keys::CLUSTER_NAME.into(), name.name.clone());
            rule.add_owner(&**cluster);
        };
        R::cache(context).update(&mut rule, adopt).await?;
    }

    let mut result = ReconcileResult::new(rule.conditions().cloned().unwrap_or_default());
    result.set_condition(types::PAUSED, pause);
    if context.clusters.get(&name).is_none() {
        let message = format!("Cluster {} does not exist", name.name);
        result.set_condition(R::ALLOWED, ConditionValue::no(reasons::WAITING_FOR_CLUSTER, message));
    }
    let conditions = result.conditions(rule.meta().generation, Time::now());
    write_status(R::cache(context), &context.events, &mut rule, R::conditions, |it| {
        it.set_conditions(conditions);
    })
    .await?;
    Ok(Action::await_change())
}

impl Rule for MachineHealthCheck {
    const ALLOWED: &str = types::REMEDIATION_ALLOWED;

    fn cache(context: &Context) -> &Arc<Cache<Self, Key>> {
        &context.health_checks
    }

    fn conditions(&self) -> Option<&Conditions> {
        Some(&self.status.as_ref()?.conditions)
    }

    fn set_conditions(&mut self, conditions: Conditions) {
        self.status.get_or_insert_default().conditions = conditions;
    }
}

impl Rule for DisruptionPolicy {
    const ALLOWED: &str = types::DISRUPTION_ALLOWED;

    fn cache(context: &Context) -> &Arc<Cache<Self, Key>> {
        &context.policies
    }

    fn conditions(&self) -> Option<&Conditions> {
        Some(&self.status.as_ref()?.conditions)
    }

    fn set_conditions(&mut self, conditions: Conditions) {
        self.status.get_or_insert_default().conditions = conditions;
    }
}
