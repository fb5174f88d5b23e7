//! Says on each MachinePool that nothing reconciles it.

use std::sync::Arc;

use kube::runtime::controller::Action;
use machinist_api::{
    MachinePool, Time,
    condition::{reasons, types},
};
use machinist_runtime::controller::{Queue, ReconcileError};

use crate::{
    context::Context,
    controllers::setup::{Registration, Setup},
    permissions::{CLUSTER_API, Permissions},
    reconcile::{result::ConditionValue, status::write_status},
    settings::{CLUSTER_CONTROLLER, Settings},
};

pub(super) const REGISTRATION: Registration = Registration { name: CLUSTER_CONTROLLER, permissions, start };

const MESSAGE: &str = "nothing reconciles this MachinePool: machinist does not create, scale or delete its \
                       instances. Use a MachineDeployment";

struct Reconciler {
    context: Arc<Context>,
    queue: Arc<Queue>,
}

fn permissions(settings: &Settings, needed: &mut Permissions) {
    needed.add(settings.watched_namespace(), CLUSTER_API, "machinepools", "list watch");
    needed.add(settings.watched_namespace(), CLUSTER_API, "machinepools/status", "patch");
}

fn start(setup: &mut Setup) {
    let (context, queue) = (setup.context.clone(), Queue::new());
    let controller = setup.controller(&REGISTRATION, &context.pools, &queue).run(
        reconcile,
        |pool, error, it| it.queue.retry_with_backoff(pool, error),
        Arc::new(Reconciler { context: context.clone(), queue }),
    );
    setup.add("the MachinePool controller", controller);
}

async fn reconcile(
    mut pool: Arc<MachinePool>,
    reconciler: Arc<Reconciler>,
) -> Result<Action, ReconcileError> {
    let Context { pools, events, .. } = &*reconciler.context;
    let condition = ConditionValue::unknown(reasons::UNSUPPORTED, MESSAGE);
    let condition = condition.into_condition(types::AVAILABLE, pool.metadata.generation, Time::now());
    let edit = |pool: &mut MachinePool| pool.status.get_or_insert_default().conditions.set(condition);
    write_status(pools, events, &mut pool, |it| Some(&it.status.as_ref()?.conditions), edit).await?;
    Ok(Action::await_change())
}
