//! The MachineSet reconciler.

mod creation;
mod in_place;
mod replacement;
mod scale;
mod templates;

use std::{sync::Arc, time::Duration};

use machinist_api::{MachineDeployment, MachineSet, Name, Time, condition::reasons};

use crate::{
    Context,
    error::Result,
    group::{
        self, Census, Group,
        revision::{self, Standing},
        status::Tally,
    },
    meta::MetaExt,
    queue::{Next, Reconciler},
    step::{Step, proceed},
};

pub(crate) struct MachineSets(pub Arc<Context>);

type Pass<'a> = group::Pass<'a, MachineSet>;

#[derive(Default)]
pub(crate) struct Memory {
    attempts: creation::Attempts,
    /// What its Machines were last woken to show.
    standing: Option<Standing>,
}

impl Reconciler for MachineSets {
    type Object = MachineSet;
    type Memory = Memory;

    fn lane(set: &MachineSet) -> Option<Name> {
        Some(set.cluster_name())
    }

    fn rest(set: &MachineSet) -> Duration {
        set.rest()
    }

    async fn reconcile(&self, set: Arc<MachineSet>, memory: &mut Memory) -> Result<Next> {
        let context = &*self.0;
        let Some(mut pass) = Pass::begin(context, &set).await? else { return Ok(Next::default()) };
        let deployment = revision::controller::<MachineDeployment>(context, &*pass.group);
        let mut census = Census::cached(context, &pass.group);
        pass_on_standing(&mut pass, deployment.as_deref(), memory);

        if pass.may_act {
            if pass.group.is_deleting() {
                let outcome = delete(&pass, &census).await;
                if pass.finish_deletion(outcome).await? {
                    return Ok(Next::default());
                }
            } else {
                let outcome =
                    scale::run(&mut pass, &mut census, deployment.as_deref(), &mut memory.attempts).await;
                pass.note_obstacle(outcome)?;
                let tended = templates::tend(&pass).await;
                pass.note_chore(tended)?;
            }
            // Even a set that is going hands its timeouts down, so that one can free a drain.
            if !pass.is_blocked_by(reasons::INVALID_SPEC) {
                let handed_down = in_place::hand_down(&pass).await;
                pass.note_chore(handed_down)?;
            }
        }

        let roster = census.roster(&pass.group);
        let tally = Tally {
            machines: &census.members,
            counted: roster.counted().len(),
            desired: roster.replicas,
            can_be_outdated: deployment.is_some(),
            strays: &census.strays,
        };
        pass.report(&tally, |set, status| set.status = Some(status)).await
    }
}

/// Each Machine shows whether it is up to date. They are woken only when the answer changes.
fn pass_on_standing(pass: &mut Pass<'_>, deployment: Option<&MachineDeployment>, memory: &mut Memory) {
    let now = Time::now();
    if let Some(delay) = deployment.and_then(|deployment| revision::until_rollout(deployment, now)) {
        pass.findings.recheck_in(delay);
    }
    let standing = deployment.map(|deployment| Standing::of(&pass.group, deployment, now));
    if memory.standing != standing {
        memory.standing = standing;
        pass.context.router.machine_queue.wake_all(pass.context.machines.names(&pass.group.as_owner()));
    }
}

async fn delete(pass: &Pass<'_>, census: &Census) -> Result<Step> {
    let context = pass.context;
    let machines = [&census.members[..], &census.strays].concat();
    proceed!(pass.delete_children((&context.machines, &context.router.machine_queue), &machines).await?);
    // The garbage collector would get to them too, but only if it knows their kind yet.
    creation::sweep(pass, creation::leftovers(pass, census)?).await.map(Step::Done)
}
