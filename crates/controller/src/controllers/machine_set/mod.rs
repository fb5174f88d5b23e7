//! The MachineSet reconciler.

mod creation;
mod in_place;
mod scale;
mod templates;
mod watches;

use std::sync::Arc;

use kube::runtime::controller::Action;
use machinist_api::{MachineDeployment, MachineSet, Time};
use machinist_runtime::{
    controller::{PerObject, Queue, ReconcileError},
    error::Result,
    meta::MetaExt,
};

use crate::{
    context::Context,
    controllers::setup::{Registration, Setup},
    group::{
        self, Group, OwnedMachines,
        revision::{self, UpToDateState},
        spec,
        status::MachineCounts,
    },
    permissions::{CLUSTER_API, Permissions},
    reconcile::{
        batch,
        step::{Step, proceed},
    },
    settings::{SET_CONTROLLER, Settings},
};

pub(super) const REGISTRATION: Registration = Registration { name: SET_CONTROLLER, permissions, start };

struct Reconciler {
    context: Arc<Context>,
    queue: Arc<Queue>,
    states: PerObject<scale::ScaleState>,
}

type Scope<'a> = group::Scope<'a, MachineSet>;

fn permissions(settings: &Settings, needed: &mut Permissions) {
    needed.add(settings.watched_namespace(), CLUSTER_API, "machinesets machinesets/status", "patch");
    needed.add(settings.watched_namespace(), CLUSTER_API, "machines", "create patch delete");
}

fn start(setup: &mut Setup) {
    let queue = Queue::new();
    let reconciler =
        Arc::new(Reconciler { context: setup.context.clone(), states: PerObject::new(&queue), queue });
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
    let mut owned = OwnedMachines::cached(context, &scope.group);

    let blocker = match prepared {
        Err(error) => scope.blocker(Err(error))?,
        Ok(()) if scope.is_paused => None,
        Ok(()) if scope.group.is_deleting() => {
            let outcome = delete(&scope, &owned).await;
            if scope.finish_deletion(outcome).await? {
                return Ok(Action::await_change());
            }
            // Timeouts are propagated even during deletion, so that a new timeout can end a drain.
            let propagated = in_place::update_machines(&scope).await;
            scope.non_scaling_blocker(propagated)
        }
        Ok(()) => {
            let mut state = reconciler.states.lock(&*set).await;
            let scaled = scale::run(&mut scope, &mut owned, deployment.as_deref(), &mut state).await;
            let (blocker, updated) = (scope.blocker(scaled)?, update_related_objects(&scope).await);
            let non_scaling_blocker = scope.non_scaling_blocker(updated);
            blocker.or(non_scaling_blocker)
        }
    };

    let replicas = owned.replicas(&scope.group);
    let counts = MachineCounts {
        machines: &owned.members,
        counted: replicas.counted().len(),
        desired: replicas.desired,
        up_to_date: deployment.map(|it| UpToDateState::by_set([&scope.group], &it, Time::now())),
        non_matching: &owned.non_matching,
    };
    scope.report(&counts, blocker.as_ref(), |set, status| set.status = Some(status)).await
}

fn error_policy(set: &MachineSet, error: &ReconcileError, reconciler: &Reconciler) -> Action {
    reconciler.queue.retry_with_backoff(set, error)
}

/// Brings the set's templates and its existing Machines up to date.
async fn update_related_objects(scope: &Scope<'_>) -> Result<()> {
    let templates = templates::update_owner_and_capacity(scope).await;
    let machines = match spec::check(&*scope.group) {
        Step::Done(()) => in_place::update_machines(scope).await,
        Step::Waiting(_) => Ok(()),
    };
    batch::first_error([templates, machines])
}

async fn delete(scope: &Scope<'_>, owned: &OwnedMachines) -> Result<Step> {
    let context = scope.context;
    let machines = [&owned.members[..], &owned.non_matching].concat();
    proceed!(scope.delete_children(&context.machines, &machines).await?);
    // The garbage collector would delete the unused clones too, but only once it has discovered their kind.
    creation::delete_unused_clones(scope, creation::unused_clones(scope, owned)?).await.map(Step::Done)
}
