//! Machines that are in no group. They are only reported, and let go if a group that has gone was holding them.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::runtime::controller::Action;
use machinist_api::{Machine, condition::reasons, unregistered::FINALIZER};
use machinist_runtime::{
    clock::remaining_since,
    controller::{PerObject, Queue, ReconcileError},
    error::Result,
    meta::MetaExt,
};

use super::{
    clock::{self, Clocks},
    family, hold,
    report::{self, Account, Herald},
};
use crate::{context::Context, controllers::setup::Setup, metrics::GaugeShare};

struct Reconciler {
    context: Arc<Context>,
    queue: Arc<Queue>,
    states: PerObject<MachineState>,
}

#[derive(Default)]
struct MachineState {
    clocks: Clocks,
    herald: Herald,
    overdue: Option<GaugeShare>,
}

pub(super) fn start(setup: &mut Setup) -> Arc<Queue> {
    let queue = Queue::new();
    let reconciler =
        Reconciler { context: setup.context.clone(), states: PerObject::new(&queue), queue: queue.clone() };
    let controller = setup
        .controller(&super::REGISTRATION, &setup.context.machines, &queue)
        .filter(super::concerns)
        .run(reconcile, error_policy, Arc::new(reconciler));
    setup.add("the controller for unregistered Machines in no group", controller);
    queue
}

async fn reconcile(machine: Arc<Machine>, reconciler: Arc<Reconciler>) -> Result<Action, ReconcileError> {
    let (context, mut state) = (&*reconciler.context, reconciler.states.lock(&*machine).await);
    state.overdue = None;
    if context.settings.dry_run && machine.has_finalizer(FINALIZER) {
        let summary = format!("an earlier run left the finalizer {FINALIZER}, which a dry run cannot lift");
        let account = Account { reason: reasons::DELETION_WITHHELD, summary, details: String::new() };
        state.herald.announce(context, &*machine, Some(&account));
        return Ok(Action::await_change());
    }
    if family::includes(context, &machine) {
        return Ok(Action::await_change());
    }
    if hold::is_on(&machine) && !context.settings.dry_run {
        hold::lift(context, machine.clone()).await?;
    }
    let cluster = context.clusters.get_valid(&machine.cluster_name());
    let start = state.clocks.start(&machine, cluster.as_deref(), Some(clock::long_ago()));
    let Some(start) = start.filter(|_| !machine.is_deleting() && !machine.has_joined()) else {
        return Ok(Action::await_change());
    };
    let timeout = context.settings.unregistered_timeout;
    if let Some(left) = remaining_since(start, timeout, Timestamp::now()) {
        return Ok(Action::requeue(left));
    }
    state.overdue = Some(GaugeShare::of(&context.metrics.unregistered, 1));
    let kept = match machine.controller() {
        _ if machine.is_control_plane() => "part of the control plane".into(),
        Some(owner) => format!("run by {} {}, and in no group that counts it", owner.kind, owner.name),
        None => "in no group".into(),
    };
    let summary = format!(
        "no Node within {}. It is {kept}, so it is only reported. Make sure that no Node is its own before you delete it",
        report::spelled(timeout)
    );
    let account = Account { reason: reasons::NEVER_JOINED, summary, details: report::cause(&machine) };
    state.herald.announce(context, &*machine, Some(&account));
    Ok(Action::await_change())
}

fn error_policy(machine: &Machine, error: &ReconcileError, reconciler: &Reconciler) -> Action {
    reconciler.queue.retry_with_backoff(machine, error)
}
