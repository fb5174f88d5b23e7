//! A Machine's life as a list of steps, with the times that its status has kept.

use kube::Resource;
use machinist_api::{
    Machine, Time,
    condition::{Truth, reasons, types},
    machine::{SKIP_DRAIN, SKIP_VOLUME_WAIT},
};
use machinist_controller::internal::DeletionStep;
use machinist_runtime::meta::MetaExt;
use serde::Serialize;

use super::diagnosis::{Hold, OTHER_FINALIZERS};

#[derive(PartialEq, Serialize)]
pub(super) struct StepRow {
    pub name: &'static str,
    /// `done`, `skipped`, `timed_out`, `ended` in one of those ways, `waiting`, `pending` or `unknown`.
    pub state: &'static str,
    pub began: Option<Time>,
    pub ended: Option<Time>,
}

pub(super) fn of(machine: &Machine, hold: Option<&Hold>) -> Vec<StepRow> {
    let done = |name, ended| StepRow { name, state: "done", began: None, ended };
    let mut steps = vec![done("created", Some(machine.created()))];
    let status = machine.status.clone().unwrap_or_default();
    let is_healthy =
        status.conditions.is_true(types::NODE_HEALTHY) || status.conditions.is_true(types::READY);
    let milestones = [
        ("bootstrap_data", types::BOOTSTRAP_CONFIG_READY, machine.spec.bootstrap.data_secret_name.is_some()),
        ("instance_running", types::INFRASTRUCTURE_READY, status.is_provisioned()),
        ("node_healthy", types::NODE_HEALTHY, is_healthy || machine.is_deleting() && machine.has_joined()),
    ];
    let mut unreached = if machine.is_deleting() { "skipped" } else { "waiting" };
    for (name, type_, is_reached) in milestones {
        if is_reached {
            steps.push(done(name, when(machine, type_, Truth::True)));
        } else {
            steps.push(StepRow { name, state: unreached, began: None, ended: None });
            unreached = if machine.is_deleting() { "skipped" } else { "pending" };
        }
    }
    if let Some((deleted, hold)) = machine.meta().deletion_timestamp.clone().zip(hold) {
        steps.push(done("deleted", Some(deleted.into())));
        steps.extend(DeletionStep::ALL.map(|step| of_deletion(machine, hold, step)));
    }
    steps
}

fn of_deletion(machine: &Machine, hold: &Hold, step: DeletionStep) -> StepRow {
    let clocks = machine.status.as_ref().and_then(|status| status.deletion.clone()).unwrap_or_default();
    let (began, record, skip) = match step {
        DeletionStep::Drain => (clocks.node_drain_start_time, types::NODE_DRAINED, SKIP_DRAIN),
        DeletionStep::Volumes => {
            (clocks.wait_for_node_volume_detach_start_time, types::VOLUMES_DETACHED, SKIP_VOLUME_WAIT)
        }
        DeletionStep::Instance => {
            (when(machine, types::INSTANCE_REMOVED, Truth::False), types::INSTANCE_REMOVED, "")
        }
        _ => (None, "", ""),
    };
    let (ended, current) = (when(machine, record, Truth::True), DeletionStep::of_reason(&hold.reason));
    let state = match current {
        Some(current) if step == current => {
            return StepRow {
                name: step.label(),
                state: "waiting",
                began: began.or(hold.since),
                ended: None,
            };
        }
        _ if ended.is_some() => "done",
        _ if machine.condition(record).is_some_and(|it| it.reason == reasons::TIMED_OUT) => "timed_out",
        _ if machine.is_annotated(skip) => "skipped",
        Some(current) if step > current => "pending",
        None if hold.reason != OTHER_FINALIZERS => "unknown",
        // We record how these two end. Upstream records only that they began.
        _ if [DeletionStep::Drain, DeletionStep::Volumes].contains(&step) => {
            began.map_or("skipped", |_| "ended")
        }
        _ => "done",
    };
    StepRow { name: step.label(), state, began, ended }
}

fn when(machine: &Machine, type_: &str, status: Truth) -> Option<Time> {
    machine.condition(type_).filter(|it| it.status == status).map(|it| it.last_transition_time)
}
