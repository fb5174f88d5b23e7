//! What a MachineDeployment says beyond what a MachineSet does.

use kube::ResourceExt;
use machinist_api::{
    MachineDeployment, Time,
    condition::{Truth, reasons, types},
    machine_deployment::{MachineDeploymentStatus, Phase},
};

use super::{
    Pass,
    family::Family,
    rollout::{Mode, Pace},
};
use crate::{
    error::Result,
    findings::Verdict,
    group::{Group, revision, status::Tally},
    meta::MetaExt,
    queue::Next,
    text::some_of,
};

pub(super) async fn report(mut pass: Pass<'_>, family: &Family, now: Time) -> Result<Next> {
    let (deployment, children, machines) = (pass.group.clone(), &family.children, family.machines());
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
    pass.findings.set(types::AVAILABLE, availability(&deployment, &tally, pace));
    pass.findings.set(types::ROLLING_OUT, rolling_out(&deployment, family, pace, now));
    pass.findings.set(types::REMEDIATING, remediating(family));
    let phase = Some(if pass.is_blocked_by(reasons::INVALID_SPEC) {
        Phase::Failed
    } else if tally.counted < tally.desired {
        Phase::ScalingUp
    } else if machines.len() > tally.desired {
        Phase::ScalingDown
    } else {
        Phase::Running
    });
    pass.report(&tally, |deployment, group| {
        deployment.status = Some(MachineDeploymentStatus { group, phase });
    })
    .await
}

fn availability(deployment: &MachineDeployment, tally: &Tally<'_>, pace: Option<Pace>) -> Verdict {
    let available = tally.count(types::AVAILABLE);
    let required = tally.desired.saturating_sub(pace.map_or(0, |pace| pace.unavailable));
    if deployment.is_deleting() {
        Verdict::no(reasons::NOT_AVAILABLE, "it is being deleted")
    } else if deployment.replicas().is_none() {
        Verdict::unknown(reasons::WAITING_FOR_REPLICAS_SET, "waiting for a valid spec.replicas")
    } else if available < required {
        Verdict::no(
            reasons::NOT_AVAILABLE,
            format!("{available} available replicas, at least {required} required"),
        )
    } else {
        Verdict::yes(reasons::AVAILABLE)
    }
}

fn rolling_out(deployment: &MachineDeployment, family: &Family, pace: Option<Pace>, now: Time) -> Verdict {
    let old = || family.children.iter().filter(|child| !child.is_current && !child.census.members.is_empty());
    let count: usize = old().map(|child| child.census.members.len()).sum();
    if count == 0 || deployment.is_deleting() {
        return Verdict::no(reasons::NOT_ROLLING_OUT, "");
    }
    let awaited = match pace.map(|pace| pace.mode) {
        Some(Mode::Paused) => "; waiting for spec.paused to be unset",
        Some(Mode::OnDelete) => "; waiting for someone to delete them, as the strategy is OnDelete",
        Some(Mode::Rolling) => "; MachinesReady names any Machine that holds it up",
        None => "",
    };
    let why = some_of(old().flat_map(|child| revision::shortcomings(&child.set, deployment, now)), "\n");
    let message = format!("Rolling out {count} not up-to-date replicas{awaited}\n{why}");
    Verdict::new(Truth::True, reasons::ROLLING_OUT, message.trim_end())
}

fn remediating(family: &Family) -> Verdict {
    let accounts = family.children.iter().filter_map(|child| {
        let condition = child.set.status()?.conditions.get(types::REMEDIATING)?;
        (condition.status == Truth::True)
            .then(|| format!("MachineSet {}: {}", child.set.name_any(), condition.message))
    });
    match some_of(accounts, "\n") {
        none if none.is_empty() => Verdict::no(reasons::NOT_REMEDIATING, ""),
        accounts => Verdict::new(Truth::True, reasons::REMEDIATING, accounts),
    }
}
