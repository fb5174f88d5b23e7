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
        revision::{self, UpToDateState},
        status::Tally,
    },
    meta::MetaExt,
    queue::{Next, Reconciler},
    step::{Step, proceed},
};

pub(crate) struct MachineSets(pub Arc<Context>);

type Scope<'a> = group::Scope<'a, MachineSet>;

#[derive(Default)]
pub(crate) struct Memory {
    attempts: creation::Attempts,
    /// What its Machines were last woken to show.
    up_to_date: Option<UpToDateState>,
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

    async fn reconcile(&self, set: Arc<MachineSet>, state: &mut Memory) -> Result<Next> {
        let context = &*self.0;
        let Some(mut scope) = Scope::begin(context, &set).await? else { return Ok(Next::default()) };
        let deployment = revision::controller::<MachineDeployment>(context, &*scope.group);
        let mut census = Census::cached(context, &scope.group);
        pass_on_standing(&mut scope, deployment.as_deref(), state);

        if scope.may_act {
            if scope.group.is_deleting() {
                let outcome = delete(&scope, &census).await;
                if scope.finish_deletion(outcome).await? {
                    return Ok(Next::default());
                }
            } else {
                let outcome =
                    scale::run(&mut scope, &mut census, deployment.as_deref(), &mut state.attempts).await;
                scope.note_obstacle(outcome)?;
                let tended = templates::tend(&scope).await;
                scope.note_chore(tended)?;
            }
            // Even a set that is going hands its timeouts down, so that one can free a drain.
            if !scope.is_blocked_by(reasons::INVALID_SPEC) {
                let handed_down = in_place::hand_down(&scope).await;
                scope.note_chore(handed_down)?;
            }
        }

        let roster = census.roster(&scope.group);
        let tally = Tally {
            machines: &census.members,
            counted: roster.counted().len(),
            desired: roster.replicas,
            can_be_outdated: deployment.is_some(),
            strays: &census.strays,
        };
        scope.report(&tally, |set, status| set.status = Some(status)).await
    }
}

/// Each Machine shows whether it is up to date. They are woken only when the answer changes.
fn pass_on_standing(scope: &mut Scope<'_>, deployment: Option<&MachineDeployment>, state: &mut Memory) {
    let now = Time::now();
    if let Some(delay) = deployment.and_then(|deployment| revision::until_rollout(deployment, now)) {
        scope.result.requeue_after(delay);
    }
    let up_to_date = deployment.map(|deployment| UpToDateState::of(&scope.group, deployment, now));
    if state.up_to_date != up_to_date {
        state.up_to_date = up_to_date;
        scope.context.router.machine_queue.wake_all(scope.context.machines.names(&scope.group.as_owner()));
    }
}

async fn delete(scope: &Scope<'_>, census: &Census) -> Result<Step> {
    let context = scope.context;
    let machines = [&census.members[..], &census.strays].concat();
    proceed!(scope.delete_children((&context.machines, &context.router.machine_queue), &machines).await?);
    // The garbage collector would get to them too, but only if it knows their kind yet.
    creation::sweep(scope, creation::leftovers(scope, census)?).await.map(Step::Done)
}
