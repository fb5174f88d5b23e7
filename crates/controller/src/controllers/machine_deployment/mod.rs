//! The MachineDeployment reconciler. It creates and scales MachineSets, which create and delete the Machines.

mod holds;
#[cfg(test)]
mod model;
mod plan;
mod rollout;
mod sets;
mod status;
mod watches;

use std::sync::Arc;

use holds::Holds;
use kube::{Resource, ResourceExt, runtime::controller::Action};
use machinist_api::{MachineDeployment, MachineSet, Name, Time, keys::group::REVISION};
use machinist_runtime::{
    api::Precondition,
    controller::{PerObject, Queue, ReconcileError},
    error::{Error, Result},
    meta::MetaExt,
};
use plan::{RolloutPlan, SetWrite};
use rollout::RolloutLimits;
use serde_json::json;
use sets::DeploymentSets;

use crate::{
    context::Context,
    controllers::setup::{Registration, Setup},
    group::{self, Group, do_not_disrupt::DoNotDisrupt, policies::Policies, revision, spec},
    permissions::{CLUSTER_API, Permissions},
    reconcile::{
        batch,
        step::{Step, proceed},
    },
    safeguard,
    settings::{DEPLOYMENT_CONTROLLER, Settings},
};

pub(super) const REGISTRATION: Registration =
    Registration { name: DEPLOYMENT_CONTROLLER, permissions, start };

struct Reconciler {
    context: Arc<Context>,
    queue: Arc<Queue>,
    do_not_disrupt: PerObject<DoNotDisrupt>,
}

type Scope<'a> = group::Scope<'a, MachineDeployment>;

fn permissions(settings: &Settings, needed: &mut Permissions) {
    needed.add(
        settings.watched_namespace(),
        CLUSTER_API,
        "machinedeployments machinedeployments/status",
        "patch",
    );
    needed.add(settings.watched_namespace(), CLUSTER_API, "machinesets", "create patch delete");
}

fn start(setup: &mut Setup) {
    let queue = Queue::new();
    let reconciler = Arc::new(Reconciler {
        context: setup.context.clone(),
        do_not_disrupt: PerObject::new(&queue),
        queue,
    });
    watches::subscribe(&reconciler);
    let controller = setup
        .controller(&REGISTRATION, &setup.context.deployments, &reconciler.queue)
        .limit_by_cluster(MachineDeployment::cluster_name)
        .min_interval(MachineDeployment::min_reconcile_interval)
        .run(reconcile, error_policy, reconciler);
    setup.add("the MachineDeployment controller", controller);
}

async fn reconcile(
    deployment: Arc<MachineDeployment>,
    reconciler: Arc<Reconciler>,
) -> Result<Action, ReconcileError> {
    let (context, now) = (&*reconciler.context, Time::now());
    let Some(mut scope) = Scope::new(context, &deployment).await else { return Ok(Action::await_change()) };
    let prepared = scope.add_finalizer_and_owner().await;
    let mut sets = DeploymentSets::cached(context, &scope.group, now);
    let (cluster, mut do_not_disrupt) =
        (scope.group.cluster_name(), reconciler.do_not_disrupt.lock(&*deployment).await);
    do_not_disrupt.refresh(context, &cluster, &sets.old_machines()).await;
    let mut holds =
        Holds { do_not_disrupt: &mut do_not_disrupt, policies: Policies::cached(context, &cluster) };

    let blocker = match prepared {
        Err(error) => scope.blocker(Err(error))?,
        Ok(()) if scope.is_paused => None,
        Ok(()) if scope.group.is_deleting() => {
            let outcome = scope.delete_children(&context.sets, &sets.machines()).await;
            if scope.finish_deletion(outcome).await? {
                return Ok(Action::await_change());
            }
            let propagated = propagate_timeouts(&scope, &sets).await;
            scope.non_scaling_blocker(propagated)
        }
        Ok(()) => {
            let outcome = sync_sets(&mut scope, &mut sets, &mut holds, now).await;
            holds.do_not_disrupt.retry_after().inspect(|delay| scope.result.requeue_after(*delay));
            revision::until_rollout(&scope.group, now).inspect(|delay| scope.result.requeue_after(*delay));
            scope.blocker(outcome)?
        }
    };
    status::report(scope, &sets, &holds, blocker.as_ref(), now).await
}

fn error_policy(deployment: &MachineDeployment, error: &ReconcileError, reconciler: &Reconciler) -> Action {
    reconciler.queue.retry_with_backoff(deployment, error)
}

/// If the cache shows nothing to do, no request is sent. Otherwise the sets and Machines are listed from the
/// API server and the plan is made again.
async fn sync_sets(
    scope: &mut Scope<'_>,
    sets: &mut DeploymentSets,
    holds: &mut Holds<'_>,
    now: Time,
) -> Result<Step> {
    proceed!(spec::check(&*scope.group));
    proceed!(safeguard::check(scope.context, &*scope.group));
    if scope.cluster.is_some() {
        proceed!(scope.cluster_accepts_machines());
    }
    let limits = proceed!(spec::or_invalid(RolloutLimits::of(&scope.group)));
    if scope.group.replicas().is_none() || !RolloutPlan::of(&scope.group, sets, limits, holds, now).is_idle()
    {
        *sets = DeploymentSets::fetch(scope.context, &scope.group, now).await?;
        if !sets.old_machines().is_empty() {
            holds.policies = Policies::fetch(scope.context, &scope.group.cluster_name()).await?;
        }
        proceed!(scope.confirm().await?);
        if scope.group.replicas().is_none() {
            let replicas = spec::default_replicas(&*scope.group, sets.last_replicas());
            scope.update(|deployment| deployment.set_replicas(replicas)).await?;
        }
        let limits = proceed!(spec::or_invalid(RolloutLimits::of(&scope.group)));
        let mut plan = RolloutPlan::of(&scope.group, sets, limits, holds, now);
        while holds.do_not_disrupt.read_pods(&plan.chosen).await? {
            plan = RolloutPlan::of(&scope.group, sets, limits, holds, now);
        }
        apply(scope, plan).await?;
    }
    Ok(sets.blocker(&scope.group))
}

async fn apply(scope: &mut Scope<'_>, plan: RolloutPlan) -> Result<()> {
    let sets = &scope.context.sets;
    tracing::debug!(
        write = plan.writes.len(),
        delete = plan.empty_sets.len(),
        revision = plan.revision,
        "planned the MachineSets"
    );
    for SetWrite { stored, wanted } in plan.writes {
        let (name, replicas) =
            (Name::of(&*scope.group).sibling(wanted.name_any()), wanted.replicas().unwrap_or(0));
        let Some(mut set) = stored else {
            if !sets.api.create_from_json(&name, &MachineSet::api_version(&()), json!(wanted)).await? {
                return Err(Error::Failed(format!(
                    "cannot create MachineSet {}: another MachineSet already has this name",
                    name.name
                )));
            }
            scope.record_event(
                "SuccessfulCreate",
                &format!("created MachineSet {} with {replicas} replicas", name.name),
            );
            continue;
        };
        let earlier = set.replicas().filter(|earlier| *earlier != replicas);
        sets.update(&mut set, |set| *set = wanted).await?;
        if let Some(earlier) = earlier {
            scope.record_event(
                "SuccessfulScale",
                &format!("scaled MachineSet {} from {earlier} to {replicas}", name.name),
            );
        }
    }
    if let Some(revision) = plan.revision {
        scope.update(|deployment| deployment.set_annotation(REVISION, &revision.to_string())).await?;
    }
    batch::delete(sets, &plan.empty_sets, Precondition::ResourceVersion).await
}

/// Propagates the deletion timeouts even to deleting sets, so that a new timeout can end a drain.
async fn propagate_timeouts(scope: &Scope<'_>, sets: &DeploymentSets) -> Result<()> {
    let (context, timeouts) = (scope.context, &scope.group.spec().template.spec.deletion);
    for child in sets.all().iter().filter(|child| child.set.spec.template.spec.deletion != *timeouts) {
        let name = Name::of(&*child.set);
        let Some(mut set) = context.sets.api.get(&name).await?.filter(|set| scope.group.controls(&**set))
        else {
            continue;
        };
        context.sets.update(&mut set, |set| set.spec.template.spec.deletion.clone_from(timeouts)).await?;
    }
    Ok(())
}
