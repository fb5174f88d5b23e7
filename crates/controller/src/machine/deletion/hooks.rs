//! Annotations by which other controllers hold a deletion. Nothing but abandoning skips them.

use kube::ResourceExt;
use machinist_api::{
    condition::reasons,
    machine::{PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK},
};

use super::{Pass, drain, instance::Observation, stopwatch};
use crate::{deletion_step::DeletionStep, step::Step, text::some_of};

/// As upstream, it guards a Node, in a cluster that is staying.
pub(super) fn pre_drain(pass: &mut Pass<'_>, observation: &Observation) -> Step {
    stopwatch::begin(pass, DeletionStep::PreDrainHooks);
    match wait_for(pass, PRE_DRAIN_HOOK, reasons::WAITING_FOR_PRE_DRAIN_HOOK) {
        Step::Waiting(wait) if drain::may_have_node(pass, observation) && !pass.cluster_is_ending() => {
            Step::Waiting(wait)
        }
        _ => Step::Done(()),
    }
}

pub(super) fn pre_terminate(pass: &mut Pass<'_>) -> Step {
    stopwatch::begin(pass, DeletionStep::PreTerminateHooks);
    wait_for(pass, PRE_TERMINATE_HOOK, reasons::WAITING_FOR_PRE_TERMINATE_HOOK)
}

fn wait_for(pass: &Pass<'_>, prefix: &str, reason: &'static str) -> Step {
    let hooks =
        some_of(pass.machine.annotations().keys().filter(|key| key.starts_with(prefix)).cloned(), ", ");
    if hooks.is_empty() {
        return Step::Done(());
    }
    Step::wait(reason, format!("waiting for these annotations to be removed: {hooks}"))
}
