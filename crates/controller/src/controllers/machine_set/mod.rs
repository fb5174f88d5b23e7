//! The MachineSet reconciler.

mod creation;
mod in_place;
mod replacement;
mod scale;
mod templates;
mod watches;

use std::sync::Arc;

use kube::runtime::controller::Action;
use machinist_api::{MachineDeployment, MachineSet};
use machinist_runtime::{
    controller::{PerObject, Queue, ReconcileError},
    error::Result,
    meta::MetaExt,
};

use crate::{
    context::Context,
    controllers::setup::{Registration, Setup},
    group::{self, Census, Group, revision, spec, status::Tally},
    permissions::{CLUSTER_API, Permissions},
    reconcile::{
        batch,
        step::{Step, proceed},
    },
    settings::Settings,
};

pub(super) const REGISTRATION: Registration = Registration { name: "machineset", permissions, start };

struct Reconciler {
    context: Arc<Context>,
    queue: Arc<Queue>,
    attempts: PerObject<creation::Attempts>,
}

type Scope<'a> = group::Scope<'a, MachineSet>;

fn permissions(settings: &Settings, needed: &mut Permissions) {
    needed.add(settings.watched_namespace(), CLUSTER_API, "machinesets machinesets/status", "patch");
    needed.add(settings.watched_namespace(), CLUSTER_API, "machines", "create patch delete");
}

fn start(setup: &mut Setup) {
    let queue = Queue::new();
    let reconciler =
        Arc::new(Reconciler { context: setup.context.clone(), attempts: PerObject::new(&queue), queue });
    watches::subscribe(&reconciler);
    let controller = setup
        .controller(&REGISTRATION, &setup.context.sets, &reconciler.queue)
        .limit_by_cluster(MachineSet::cluster_name)
        .min_interval(MachineSet::min_reconcile_interval)
        .run(reconcile, error_policy, reconciler);
    setup.add("the MachineSet controller", controller);
}

async fn reconcile(set: Arc<MachineSet>, reconciler: Arc<Reconciler>) -> Result<Action, ReconcileError> {
    let context = &*reconciler.context;
    let Some(mut scope) = Scope::new(context, &set).await else { return Ok(Action::await_change()) };
    let prepared = scope.add_finalizer_and_owner().await;
    let deployment = revision::controller::<MachineDeployment>(context, &*scope.group);
    let mut census = Census::cached(context, &scope.group);

    let blocker = match prepared {
        Err(error) => scope.blocker(Err(error))?,
        Ok(()) if scope.is_paused => None,
        Ok(()) if scope.group.is_deleting() => {
            let outcome = delete(&scope, &census).await;
            if scope.finish_deletion(outcome).await? {
                return Ok(Action::await_change());
            }
            // A new timeout must reach the Machines even now, so that it can end a drain.
            let propagated = in_place::hand_down(&scope).await;
            scope.minor_blocker(propagated)
        }
        Ok(()) => {
            let mut attempts = reconciler.attempts.lock(&*set).await;
            let scaled = scale::run(&mut scope, &mut census, deployment.as_deref(), &mut attempts).await;
            let (blocker, updated) = (scope.blocker(scaled)?, update_related_objects(&scope).await);
            let minor_blocker = scope.minor_blocker(updated);
            blocker.or(minor_blocker)
        }
    };

    let roster = census.roster(&scope.group);
    let tally = Tally {
        machines: &census.members,
        counted: roster.counted().len(),
        desired: roster.replicas,
        can_be_outdated: deployment.is_some(),
        strays: &census.strays,
    };
    scope.report(&tally, blocker.as_ref(), |set, status| set.status = Some(status)).await
}

fn error_policy(set: &MachineSet, error: &ReconcileError, reconciler: &Reconciler) -> Action {
    reconciler.queue.retry_with_backoff(set, error)
}

/// Brings the set's templates and its existing Machines up to date.
async fn update_related_objects(scope: &Scope<'_>) -> Result<()> {
    let templates = templates::tend(scope).await;
    let machines = match spec::check(&*scope.group) {
        Step::Done(()) => in_place::hand_down(scope).await,
        Step::Waiting(_) => Ok(()),
    };
    batch::first_error([templates, machines])
}

async fn delete(scope: &Scope<'_>, census: &Census) -> Result<Step> {
    let context = scope.context;
    let machines = [&census.members[..], &census.strays].concat();
    proceed!(scope.delete_children(&context.machines, &machines).await?);
    // The garbage collector would get to them too, but only if it knows their kind yet.
    creation::sweep(scope, creation::leftovers(scope, census)?).await.map(Step::Done)
}
