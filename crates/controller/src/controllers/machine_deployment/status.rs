//! The parts of a MachineDeployment's status that a MachineSet does not have.

use kube::{Resource, ResourceExt, runtime::controller::Action};
use machinist_api::{
    MachineDeployment, Time,
    condition::{Truth, reasons, types},
    machine_deployment::{MachineDeploymentStatus, Phase},
};
use machinist_runtime::{controller::ReconcileError, error::Result, meta::MetaExt, text::join_first_few};

use super::{
    Scope,
    holds::Holds,
    rollout::{RolloutLimits, RolloutMode},
    sets::DeploymentSets,
};
use crate::{
    group::{
        Group,
        revision::{self, UpToDateState},
        status::{MachineCounts, count},
    },
    reconcile::{result::ConditionValue, step::Wait},
};

pub(super) async fn report(
    mut scope: Scope<'_>,
    sets: &DeploymentSets,
    holds: &Holds<'_>,
    blocker: Option<&Wait>,
    now: Time,
) -> Result<Action, ReconcileError> {
    let (deployment, children, machines) = (scope.group.clone(), sets.all(), sets.machines());
    let non_matching: Vec<_> =
        children.iter().flat_map(|child| child.machines.non_matching.clone()).collect();
    let counts = MachineCounts {
        machines: &machines,
        counted: children.iter().map(|child| child.replicas().counted().len()).sum(),
        desired: if deployment.is_deleting() {
            0
        } else {
            deployment.replicas().or_else(|| sets.last_replicas()).unwrap_or(0)
        },
        up_to_date: Some(UpToDateState::by_set(children.iter().map(|it| &it.set), &deployment, now)),
        non_matching: &non_matching,
    };
    let limits = RolloutLimits::of(&deployment).ok();
    scope.result.set_condition(types::AVAILABLE, availability(&deployment, &counts, limits));
    let is_rolling = limits.is_some_and(|it| it.mode == RolloutMode::Rolling) && !deployment.is_deleting();
    let held =
        if is_rolling { join_first_few(holds.lines(&sets.old_machines()), "\n") } else { String::new() };
    let earlier = deployment.status().and_then(|it| it.conditions.get(types::ROLLING_OUT));
    let is_newly_held = held.lines().any(|line| earlier.is_none_or(|it| !it.message.contains(line)));
    scope.result.set_condition(types::ROLLING_OUT, rolling_out(&deployment, sets, limits, &held, now));
    scope.result.set_condition(types::REMEDIATING, remediating(sets));
    let phase = Some(if blocker.is_some_and(|wait| wait.reason == reasons::INVALID_SPEC) {
        Phase::Failed
    } else if counts.counted < counts.desired {
        Phase::ScalingUp
    } else if counts.is_scaling_down() {
        Phase::ScalingDown
    } else {
        Phase::Running
    });
    let events = &scope.context.events;
    let store = |deployment: &mut MachineDeployment, group| {
        deployment.status = Some(MachineDeploymentStatus { group, phase });
    };
    let action = scope.report(&counts, blocker, store).await?;
    if is_newly_held {
        events.normal(deployment.object_ref(&()), "RolloutHeld", &held);
    }
    Ok(action)
}

fn availability(
    deployment: &MachineDeployment,
    counts: &MachineCounts<'_>,
    limits: Option<RolloutLimits>,
) -> ConditionValue {
    let available = count(counts.machines, types::AVAILABLE);
    let required = counts.desired.saturating_sub(limits.map_or(0, |limits| limits.max_unavailable));
    if deployment.is_deleting() {
        ConditionValue::no(reasons::NOT_AVAILABLE, "the MachineDeployment is being deleted")
    } else if deployment.replicas().is_none() {
        ConditionValue::unknown(reasons::WAITING_FOR_REPLICAS_SET, "waiting for a valid spec.replicas")
    } else if available < required {
        ConditionValue::no(
            reasons::NOT_AVAILABLE,
            format!("{available} available replicas, at least {required} required"),
        )
    } else {
        ConditionValue::yes(reasons::AVAILABLE)
    }
}

fn rolling_out(
    deployment: &MachineDeployment,
    sets: &DeploymentSets,
    limits: Option<RolloutLimits>,
    held: &str,
    now: Time,
) -> ConditionValue {
    let old = || sets.old().filter(|child| !child.machines.members.is_empty());
    let count: usize = old().map(|child| child.machines.members.len()).sum();
    if count == 0 || deployment.is_deleting() {
        return ConditionValue::no(reasons::NOT_ROLLING_OUT, "");
    }
    let hint = match limits.map(|limits| limits.mode) {
        Some(RolloutMode::Paused) => "; waiting for spec.paused to be unset",
        Some(RolloutMode::OnDelete) => "; the strategy is OnDelete, so delete each old Machine to replace it",
        Some(RolloutMode::Rolling) => "; if the rollout is stuck, see the MachinesReady condition",
        None => "",
    };
    let why =
        join_first_few(old().flat_map(|child| revision::template_diff(&child.set, deployment, now)), "\n");
    let message = format!("Rolling out {count} not up-to-date replicas{hint}\n{why}\n{held}");
    ConditionValue::new(Truth::True, reasons::ROLLING_OUT, message.trim_end())
}

fn remediating(sets: &DeploymentSets) -> ConditionValue {
    let messages = sets.all().iter().filter_map(|child| {
        let condition = child.set.status()?.conditions.get(types::REMEDIATING)?;
        (condition.status == Truth::True)
            .then(|| format!("MachineSet {}: {}", child.set.name_any(), condition.message))
    });
    match join_first_few(messages, "\n") {
        none if none.is_empty() => ConditionValue::no(reasons::NOT_REMEDIATING, ""),
        messages => ConditionValue::new(Truth::True, reasons::REMEDIATING, messages),
    }
}
