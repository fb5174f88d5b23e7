//! What a MachineDeployment says beyond what a MachineSet does.

use kube::{ResourceExt, runtime::controller::Action};
use machinist_api::{
    MachineDeployment, Time,
    condition::{Truth, reasons, types},
    machine_deployment::{MachineDeploymentStatus, Phase},
};
use machinist_runtime::{controller::ReconcileError, error::Result, meta::MetaExt, text::join_first_few};

use super::{
    Scope,
    family::Family,
    rollout::{Mode, Pace},
};
use crate::{
    group::{Group, revision, status::Tally},
    reconcile::{result::ConditionValue, step::Wait},
};

pub(super) async fn report(
    mut scope: Scope<'_>,
    family: &Family,
    blocker: Option<&Wait>,
    now: Time,
) -> Result<Action, ReconcileError> {
    let (deployment, children, machines) = (scope.group.clone(), &family.children, family.machines());
    let strays: Vec<_> = children.iter().flat_map(|child| child.census.strays.clone()).collect();
    let tally = Tally {
        machines: &machines,
        counted: children.iter().map(|child| child.census.roster(&child.set).counted().len()).sum(),
        desired: if deployment.is_deleting() {
            0
        } else {
            deployment.replicas().or_else(|| family.size()).unwrap_or(0)
        },
        can_be_outdated: true,
        strays: &strays,
    };
    let pace = Pace::of(&deployment).ok();
    scope.result.set_condition(types::AVAILABLE, availability(&deployment, &tally, pace));
    scope.result.set_condition(types::ROLLING_OUT, rolling_out(&deployment, family, pace, now));
    scope.result.set_condition(types::REMEDIATING, remediating(family));
    let phase = Some(if blocker.is_some_and(|wait| wait.reason == reasons::INVALID_SPEC) {
        Phase::Failed
    } else if tally.counted < tally.desired {
        Phase::ScalingUp
    } else if machines.len() > tally.desired {
        Phase::ScalingDown
    } else {
        Phase::Running
    });
    scope
        .report(&tally, blocker, |deployment, group| {
            deployment.status = Some(MachineDeploymentStatus { group, phase });
        })
        .await
}

fn availability(deployment: &MachineDeployment, tally: &Tally<'_>, pace: Option<Pace>) -> ConditionValue {
    let available = tally.count(types::AVAILABLE);
    let required = tally.desired.saturating_sub(pace.map_or(0, |pace| pace.unavailable));
    if deployment.is_deleting() {
        ConditionValue::no(reasons::NOT_AVAILABLE, "it is being deleted")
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
    family: &Family,
    pace: Option<Pace>,
    now: Time,
) -> ConditionValue {
    let old = || family.children.iter().filter(|child| !child.is_current && !child.census.members.is_empty());
    let count: usize = old().map(|child| child.census.members.len()).sum();
    if count == 0 || deployment.is_deleting() {
        return ConditionValue::no(reasons::NOT_ROLLING_OUT, "");
    }
    let awaited = match pace.map(|pace| pace.mode) {
        Some(Mode::Paused) => "; waiting for spec.paused to be unset",
        Some(Mode::OnDelete) => "; waiting for someone to delete them, as the strategy is OnDelete",
        Some(Mode::Rolling) => "; MachinesReady names any Machine that holds it up",
        None => "",
    };
    let why =
        join_first_few(old().flat_map(|child| revision::shortcomings(&child.set, deployment, now)), "\n");
    let message = format!("Rolling out {count} not up-to-date replicas{awaited}\n{why}");
    ConditionValue::new(Truth::True, reasons::ROLLING_OUT, message.trim_end())
}

fn remediating(family: &Family) -> ConditionValue {
    let accounts = family.children.iter().filter_map(|child| {
        let condition = child.set.status()?.conditions.get(types::REMEDIATING)?;
        (condition.status == Truth::True)
            .then(|| format!("MachineSet {}: {}", child.set.name_any(), condition.message))
    });
    match join_first_few(accounts, "\n") {
        none if none.is_empty() => ConditionValue::no(reasons::NOT_REMEDIATING, ""),
        accounts => ConditionValue::new(Truth::True, reasons::REMEDIATING, accounts),
    }
}
