//! Deletion hooks: annotations with which other controllers block a deletion. The force annotation does not
//! skip hooks. Abandoning the Machine does.

use kube::ResourceExt;
use machinist_api::{
    Time,
    condition::reasons,
    machine::{DeletionClocks, PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK},
};
use machinist_runtime::text::join_first_few;

use super::{Scope, drain, instance::Observation, step_timer};
use crate::{deletion_step::DeletionStep, reconcile::step::Step};

/// Waits for the pre-drain hooks. As in Cluster API, they apply only if the Machine may have a Node and the
/// control plane is not being deleted.
pub(super) fn pre_drain(scope: &mut Scope<'_>, observation: &Observation) -> Step {
    step_timer::start(scope, DeletionStep::PreDrainHooks);
    match wait_for(scope, PRE_DRAIN_HOOK, reasons::WAITING_FOR_PRE_DRAIN_HOOK) {
        Step::Waiting(wait)
            if drain::may_have_node(scope, observation) && !scope.control_plane_is_deleting() =>
        {
            record_start(scope, |clocks| &mut clocks.wait_for_pre_drain_hook_start_time);
            Step::Waiting(wait)
        }
        _ => Step::Done(()),
    }
}

pub(super) fn pre_terminate(scope: &mut Scope<'_>) -> Step {
    step_timer::start(scope, DeletionStep::PreTerminateHooks);
    let step = wait_for(scope, PRE_TERMINATE_HOOK, reasons::WAITING_FOR_PRE_TERMINATE_HOOK);
    if matches!(step, Step::Waiting(_)) {
        record_start(scope, |clocks| &mut clocks.wait_for_pre_terminate_hook_start_time);
    }
    step
}

fn record_start(scope: &mut Scope<'_>, clock: fn(&mut DeletionClocks) -> &mut Option<Time>) {
    if scope.context.providers.serves_v1_14_fields() {
        clock(scope.status.deletion.get_or_insert_default()).get_or_insert_with(Time::now);
    }
}

fn wait_for(scope: &Scope<'_>, prefix: &str, reason: &'static str) -> Step {
    let hooks = join_first_few(
        scope.machine.annotations().keys().filter(|key| key.starts_with(prefix)).cloned(),
        ", ",
    );
    if hooks.is_empty() {
        return Step::Done(());
    }
    Step::wait(reason, format!("waiting for these annotations to be removed: {hooks}"))
}
