//! Machines that are in no group. They are reported but never deleted. If such a Machine still has the
//! finalizer, because its group is gone, the finalizer is removed.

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
    finalizer,
    report::{self, EventDeduplicator, OverdueReport},
    sets,
    timeout_start::{self, TimeoutStarts},
};
use crate::{context::Context, controllers::setup::Setup, metrics::GaugeShare};

struct Reconciler {
    context: Arc<Context>,
    queue: Arc<Queue>,
    states: PerObject<UngroupedState>,
}

#[derive(Default)]
struct UngroupedState {
    timeout_starts: TimeoutStarts,
    events: EventDeduplicator,
    overdue: Option<GaugeShare>,
}

pub(super) fn start(setup: &mut Setup) -> Arc<Queue> {
    let queue = Queue::new();
    let reconciler =
        Reconciler { context: setup.context.clone(), states: PerObject::new(&queue), queue: queue.clone() };
    let controller = setup
        .controller(&super::REGISTRATION, &setup.context.machines, &queue)
        .filter(super::is_relevant)
        .run(reconcile, error_policy, Arc::new(reconciler));
    setup.add("the controller for unregistered Machines in no group", controller);
    queue
}

async fn reconcile(machine: Arc<Machine>, reconciler: Arc<Reconciler>) -> Result<Action, ReconcileError> {
    let (context, mut state) = (&*reconciler.context, reconciler.states.lock(&*machine).await);
    state.overdue = None;
    if context.settings.dry_run && machine.has_finalizer(FINALIZER) {
        let summary = format!(
            "an earlier run left the finalizer {FINALIZER}, which a dry run cannot remove. Run without \
             --dry-run, or remove the finalizer by hand"
        );
        let report = OverdueReport { reason: reasons::DELETION_WITHHELD, summary, details: String::new() };
        state.events.warn(context, &*machine, Some(&report));
        return Ok(Action::await_change());
    }
    if sets::is_in_a_group(context, &machine) {
        return Ok(Action::await_change());
    }
    if finalizer::is_set(&machine) && !context.settings.dry_run {
        finalizer::remove(context, machine.clone()).await?;
    }
    let cluster = context.clusters.get_valid(&machine.cluster_name());
    let start = state.timeout_starts.start(&machine, cluster.as_deref(), Some(timeout_start::long_ago()));
    let Some(start) = start.filter(|_| !machine.is_deleting() && !machine.has_joined()) else {
        return Ok(Action::await_change());
    };
    let timeout = context.settings.unregistered_timeout;
    if let Some(left) = remaining_since(start, timeout, Timestamp::now()) {
        return Ok(Action::requeue(left));
    }
    state.overdue = Some(GaugeShare::of(&context.metrics.unregistered, 1));
    let ownership = match machine.controller() {
        _ if machine.is_control_plane() => "part of the control plane".into(),
        Some(owner) => format!(
            "controlled by {} {} but is not a replica of a MachineSet or MachineDeployment",
            owner.kind, owner.name
        ),
        None => "not in a MachineSet".into(),
    };
    let summary = format!(
        "no Node within {}. The Machine is {ownership}, so it is only reported. Check that it has no Node \
         before you delete it",
        report::format_duration(timeout)
    );
    let report = OverdueReport { reason: reasons::NEVER_JOINED, summary, details: report::cause(&machine) };
    state.events.warn(context, &*machine, Some(&report));
    Ok(Action::await_change())
}

fn error_policy(machine: &Machine, error: &ReconcileError, reconciler: &Reconciler) -> Action {
    reconciler.queue.retry_with_backoff(machine, error)
}
