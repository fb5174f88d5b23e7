//! The MachineDeployment reconciler. It sizes MachineSets, and they create and delete the Machines.

mod family;
#[cfg(test)]
mod model;
mod plan;
mod rollout;
mod status;

use std::{sync::Arc, time::Duration};

use family::Family;
use kube::{Resource, ResourceExt};
use machinist_api::{MachineDeployment, MachineSet, Name, Time, keys::group::REVISION};
use plan::{Plan, Write};
use rollout::Pace;
use serde_json::json;

use crate::{
    Context, batch,
    cache::Precondition,
    error::{Error, Result},
    group::{self, Group, revision, spec},
    meta::MetaExt,
    queue::{Next, Reconciler},
    safeguard,
    step::{Step, proceed},
};

pub(crate) struct MachineDeployments(pub Arc<Context>);

type Scope<'a> = group::Scope<'a, MachineDeployment>;

impl Reconciler for MachineDeployments {
    type Object = MachineDeployment;
    type Memory = ();

    fn lane(deployment: &MachineDeployment) -> Option<Name> {
        Some(deployment.cluster_name())
    }

    fn rest(deployment: &MachineDeployment) -> Duration {
        deployment.rest()
    }

    async fn reconcile(&self, deployment: Arc<MachineDeployment>, (): &mut ()) -> Result<Next> {
        let (context, now) = (&*self.0, Time::now());
        let Some(mut scope) = Scope::begin(context, &deployment).await? else { return Ok(Next::default()) };
        let mut family = Family::cached(context, &scope.group, now);
        if scope.may_act && scope.group.is_deleting() {
            let outcome =
                scope.delete_children((&context.sets, &context.router.set_queue), &family.machines()).await;
            if scope.finish_deletion(outcome).await? {
                return Ok(Next::default());
            }
            let handed_down = hand_down_timeouts(&scope, &family).await;
            scope.note_chore(handed_down)?;
        } else if scope.may_act {
            let outcome = steer(&mut scope, &mut family, now).await;
            scope.note_obstacle(outcome)?;
            revision::until_rollout(&scope.group, now).inspect(|delay| scope.result.requeue_after(*delay));
        }
        status::report(scope, &family, now).await
    }
}

/// The cache is believed when it shows nothing to do. Otherwise the sets and Machines are counted afresh.
async fn steer(scope: &mut Scope<'_>, family: &mut Family, now: Time) -> Result<Step> {
    proceed!(spec::check(&*scope.group));
    proceed!(safeguard::check(scope.context, &*scope.group));
    if scope.cluster.is_some() {
        proceed!(scope.cluster_is_open());
    }
    let pace = proceed!(spec::or_invalid(Pace::of(&scope.group)));
    if scope.group.replicas().is_none() || !Plan::of(&scope.group, family, pace, now).is_idle() {
        *family = Family::fetch(scope.context, &scope.group, now).await?;
        proceed!(scope.confirm().await?);
        if scope.group.replicas().is_none() {
            let replicas = spec::default_replicas(&*scope.group, family.size());
            scope.update(|deployment| deployment.set_replicas(replicas)).await?;
        }
        let pace = proceed!(spec::or_invalid(Pace::of(&scope.group)));
        carry_out(scope, Plan::of(&scope.group, family, pace, now)).await?;
    }
    Ok(family.obstacle(&scope.group))
}

async fn carry_out(scope: &mut Scope<'_>, plan: Plan) -> Result<()> {
    let (sets, router) = (&scope.context.sets, &scope.context.router);
    for Write { stored, wanted } in plan.writes {
        let (name, replicas) =
            (Name::of(&*scope.group).sibling(wanted.name_any()), wanted.replicas().unwrap_or(0));
        let Some(mut set) = stored else {
            if !sets.create(&name, &MachineSet::api_version(&()), json!(wanted)).await? {
                return Err(Error::Failed(format!(
                    "cannot create MachineSet {}: the name is taken",
                    name.name
                )));
            }
            scope.tell(
                "SuccessfulCreate",
                &format!("created MachineSet {} with {replicas} replicas", name.name),
            );
            continue;
        };
        let earlier = set.replicas().filter(|earlier| *earlier != replicas);
        sets.update(&mut set, |set| *set = wanted).await?;
        if let Some(earlier) = earlier {
            scope.tell(
                "SuccessfulScale",
                &format!("scaled MachineSet {} from {earlier} to {replicas}", name.name),
            );
        }
        router.set_queue.wake(name);
    }
    if let Some(revision) = plan.revision {
        scope.update(|deployment| deployment.set_annotation(REVISION, &revision.to_string())).await?;
        router.wake_sets_of(&*scope.group);
    }
    batch::delete(sets, &router.set_queue, &plan.spent, Precondition::ResourceVersion).await
}

/// They reach even a set that is going, so that one can free a drain.
async fn hand_down_timeouts(scope: &Scope<'_>, family: &Family) -> Result<()> {
    let (context, timeouts) = (scope.context, &scope.group.spec().template.spec.deletion);
    for child in family.children.iter().filter(|child| child.set.spec.template.spec.deletion != *timeouts) {
        let name = Name::of(&*child.set);
        let Some(mut set) = context.sets.fetch(&name).await?.filter(|set| scope.group.controls(&**set))
        else {
            continue;
        };
        context.sets.update(&mut set, |set| set.spec.template.spec.deletion.clone_from(timeouts)).await?;
        context.router.set_queue.wake(name);
    }
    Ok(())
}
