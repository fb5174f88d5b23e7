//! The MachineDeployment reconciler. It creates and scales MachineSets, which create and delete the Machines.

#[cfg(test)]
mod model;
mod plan;
mod rollout;
mod sets;
mod status;
mod watches;

use std::sync::Arc;

use kube::{Resource, ResourceExt, runtime::controller::Action};
use machinist_api::{MachineDeployment, MachineSet, Name, Time, keys::group::REVISION};
use machinist_runtime::{
    api::Precondition,
    controller::{Queue, ReconcileError},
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
    group::{self, Group, revision, spec},
    permissions::{CLUSTER_API, Permissions},
    reconcile::{
        batch,
        step::{Step, proceed},
    },
    safeguard,
    settings::Settings,
};

pub(super) const REGISTRATION: Registration = Registration { name: "machinedeployment", permissions, start };

struct Reconciler {
    context: Arc<Context>,
    queue: Arc<Queue>,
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
    let reconciler = Arc::new(Reconciler { context: setup.context.clone(), queue: Queue::new() });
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
            let outcome = sync_sets(&mut scope, &mut sets, now).await;
            revision::until_rollout(&scope.group, now).inspect(|delay| scope.result.requeue_after(*delay));
            scope.blocker(outcome)?
        }
    };
    status::report(scope, &sets, blocker.as_ref(), now).await
}

fn error_policy(deployment: &MachineDeployment, error: &ReconcileError, reconciler: &Reconciler) -> Action {
    reconciler.queue.retry_with_backoff(deployment, error)
}

/// If the cache shows nothing to do, no request is sent. Otherwise the sets and Machines are listed from the
/// API server and the plan is made again.
async fn sync_sets(scope: &mut Scope<'_>, sets: &mut DeploymentSets, now: Time) -> Result<Step> {
    proceed!(spec::check(&*scope.group));
    proceed!(safeguard::check(scope.context, &*scope.group));
    if scope.cluster.is_some() {
        proceed!(scope.cluster_accepts_machines());
    }
    let limits = proceed!(spec::or_invalid(RolloutLimits::of(&scope.group)));
    if scope.group.replicas().is_none() || !RolloutPlan::of(&scope.group, sets, limits, now).is_idle() {
        *sets = DeploymentSets::fetch(scope.context, &scope.group, now).await?;
        proceed!(scope.confirm().await?);
        if scope.group.replicas().is_none() {
            let replicas = spec::default_replicas(&*scope.group, sets.last_replicas());
            scope.update(|deployment| deployment.set_replicas(replicas)).await?;
        }
        let limits = proceed!(spec::or_invalid(RolloutLimits::of(&scope.group)));
        apply(scope, RolloutPlan::of(&scope.group, sets, limits, now)).await?;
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
