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
    cache::Pin,
    error::{Error, Result},
    group::{self, Group, revision, spec},
    meta::MetaExt,
    queue::{Next, Reconciler},
    safeguard,
    step::{Step, proceed},
};

pub(crate) struct MachineDeployments(pub Arc<Context>);

type Pass<'a> = group::Pass<'a, MachineDeployment>;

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
        let Some(mut pass) = Pass::begin(context, &deployment).await? else { return Ok(Next::default()) };
        let mut family = Family::cached(context, &pass.group, now);
        if pass.may_act && pass.group.is_deleting() {
            let outcome =
                pass.delete_children((&context.sets, &context.router.set_queue), &family.machines()).await;
            if pass.finish_deletion(outcome).await? {
                return Ok(Next::default());
            }
            let handed_down = hand_down_timeouts(&pass, &family).await;
            pass.note_chore(handed_down)?;
        } else if pass.may_act {
            let outcome = steer(&mut pass, &mut family, now).await;
            pass.note_obstacle(outcome)?;
            revision::until_rollout(&pass.group, now).inspect(|delay| pass.findings.recheck_in(*delay));
        }
        status::report(pass, &family, now).await
    }
}

/// The cache is believed when it shows nothing to do. Otherwise the sets and Machines are counted afresh.
async fn steer(pass: &mut Pass<'_>, family: &mut Family, now: Time) -> Result<Step> {
    proceed!(spec::check(&*pass.group));
    proceed!(safeguard::check(pass.context, &*pass.group));
    if pass.cluster.is_some() {
        proceed!(pass.cluster_is_open());
    }
    let pace = proceed!(spec::or_invalid(Pace::of(&pass.group)));
    if pass.group.replicas().is_none() || !Plan::of(&pass.group, family, pace, now).is_idle() {
        *family = Family::fetch(pass.context, &pass.group, now).await?;
        proceed!(pass.confirm().await?);
        if pass.group.replicas().is_none() {
            let replicas = spec::default_replicas(&*pass.group, family.size());
            pass.update(|deployment| deployment.set_replicas(replicas)).await?;
        }
        let pace = proceed!(spec::or_invalid(Pace::of(&pass.group)));
        carry_out(pass, Plan::of(&pass.group, family, pace, now)).await?;
    }
    Ok(family.obstacle(&pass.group))
}

async fn carry_out(pass: &mut Pass<'_>, plan: Plan) -> Result<()> {
    let (sets, router) = (&pass.context.sets, &pass.context.router);
    for Write { stored, wanted } in plan.writes {
        let (name, replicas) =
            (Name::of(&*pass.group).sibling(wanted.name_any()), wanted.replicas().unwrap_or(0));
        let Some(mut set) = stored else {
            if !sets.create(&name, &MachineSet::api_version(&()), json!(wanted)).await? {
                return Err(Error::Failed(format!(
                    "cannot create MachineSet {}: the name is taken",
                    name.name
                )));
            }
            pass.tell(
                "SuccessfulCreate",
                &format!("created MachineSet {} with {replicas} replicas", name.name),
            );
            continue;
        };
        let earlier = set.replicas().filter(|earlier| *earlier != replicas);
        sets.update(&mut set, |set| *set = wanted).await?;
        if let Some(earlier) = earlier {
            pass.tell(
                "SuccessfulScale",
                &format!("scaled MachineSet {} from {earlier} to {replicas}", name.name),
            );
        }
        router.set_queue.wake(name);
    }
    if let Some(revision) = plan.revision {
        pass.update(|deployment| deployment.set_annotation(REVISION, &revision.to_string())).await?;
        router.wake_sets_of(&*pass.group);
    }
    batch::delete(sets, &router.set_queue, &plan.spent, Pin::Version).await
}

/// They reach even a set that is going, so that one can free a drain.
async fn hand_down_timeouts(pass: &Pass<'_>, family: &Family) -> Result<()> {
    let (context, timeouts) = (pass.context, &pass.group.spec().template.spec.deletion);
    for child in family.children.iter().filter(|child| child.set.spec.template.spec.deletion != *timeouts) {
        let name = Name::of(&*child.set);
        let Some(mut set) = context.sets.fetch(&name).await?.filter(|set| pass.group.controls(&**set)) else {
            continue;
        };
        context.sets.update(&mut set, |set| set.spec.template.spec.deletion.clone_from(timeouts)).await?;
        context.router.set_queue.wake(name);
    }
    Ok(())
}
