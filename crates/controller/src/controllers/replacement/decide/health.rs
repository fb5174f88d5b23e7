//! Finds the Machines that have failed, and whether the evidence allows their repair.

use std::{collections::HashMap, time::Duration};

use kube::ResourceExt;
use machinist_api::{
    Time,
    condition::{Truth, reasons, types},
    health_check::{REMEDIATE, REQUEST},
    keys,
    replacement::Cause,
};
use machinist_runtime::meta::MetaExt;

use super::{
    Due, MachineReport, Plan, Request, Update,
    brake::Brake,
    check::Check,
    clocks::{Clocks, MachineClocks, Subject},
    provider_failure::{self, NodeEvidence},
    requests::OpenRequests,
    timeouts::Verdict,
};
use crate::{
    controllers::replacement::snapshot::{NodeState, ObservedGroup, ObservedMachine, Snapshot},
    reconcile::result::ConditionValue,
};

/// Nodes that lose the API server together are marked silent up to 15 s apart: kubelets renew their Leases every 10 s,
/// and Kubernetes looks every 5 s. However short a check's timeout is, the brake gets this long to come on.
const SILENCE_SPREAD: Duration = Duration::from_secs(15);

/// A Machine that its group should repair.
pub(super) struct Failure {
    pub due: Due,
    pub since: Time,
}

/// What is known of one Machine before `triggerIf` can be evaluated.
struct Findings<'a> {
    observed: &'a ObservedMachine,
    group: Option<&'a ObservedGroup>,
    /// One for each check, or `None` if that check does not select the Machine.
    verdicts: Vec<Option<Verdict>>,
    reported: Option<Failure>,
    /// Why the evidence is not trusted at the moment.
    doubt: Option<String>,
}

/// Returns the failures by the Machine's name. A Machine whose repair is held is only reported.
pub(super) fn assess<'a>(
    snapshot: &'a Snapshot,
    brake: &Brake,
    clocks: &mut Clocks,
    plan: &mut Plan,
) -> HashMap<&'a str, Failure> {
    let mut checks: Vec<_> = snapshot.checks.iter().map(Check::new).collect();
    let mut earlier = clocks.take(snapshot.connected_since.as_ref().ok().copied());
    let examine = |(observed, group): (&'a ObservedMachine, _)| {
        let mut own = earlier.remove(&observed.machine);
        let findings = Findings::of(observed, group, (snapshot, brake), &mut checks, &mut own, plan);
        clocks.keep(&observed.machine, own);
        findings
    };
    let mut findings: Vec<_> = snapshot.machines().map(examine).collect();
    findings.sort_by_key(|it| it.observed.name());
    let mut requests = OpenRequests::of(snapshot);
    let conclude = |findings: Findings<'a>| {
        Some((findings.observed.name(), findings.conclude(snapshot, &checks, &mut requests, plan)?))
    };
    let failures = findings.into_iter().filter_map(conclude).collect();
    plan.checks = checks.into_iter().map(|check| check.into_status(snapshot)).collect();
    failures
}

impl<'a> Findings<'a> {
    fn of(
        observed: &'a ObservedMachine,
        group: Option<&'a ObservedGroup>,
        (snapshot, brake): (&Snapshot, &Brake),
        checks: &mut [Check],
        clocks: &mut MachineClocks,
        plan: &mut Plan,
    ) -> Self {
        let (machine, now) = (&*observed.machine, snapshot.instant);
        let is_stopped = provider_failure::is_confirmed_stopped(machine);
        let may_run_unheard = observed.is_silent() && !is_stopped && !machine.is_deleting();
        let braked = may_run_unheard.then(|| brake.around(machine)).flatten();
        let is_paused = group.is_some_and(|it| it.blocker.is_some()) || machine.is_annotated(keys::PAUSED);
        if is_stopped && !is_paused {
            clocks.release();
        }
        clocks.set_held(braked.is_some() || is_paused, now);

        let mut verdicts = Vec::new();
        for check in checks {
            let verdict = check.selects(machine).then(|| check.judge(observed, snapshot, clocks));
            if let Some(Verdict::Undecided(Some(left))) = verdict {
                plan.wake_after(left);
            }
            if verdict.is_some() && check.braked.is_none() {
                check.braked.clone_from(&braked);
            }
            verdicts.push(verdict);
        }
        let silent_for = (may_run_unheard && brake.is_possible)
            .then(|| clocks.read(Subject::Silence, &["Unknown"], "Unknown", now).in_any_status);
        let spread = SILENCE_SPREAD.min(snapshot.node_down_after);
        let unsettled = silent_for.filter(|time| *time < spread).map(|time| {
            plan.wake_after(spread.saturating_sub(time));
            format!("waiting {} s, in case other Nodes have gone silent too", spread.as_secs())
        });
        let reported = provider_failure::find(machine, node_evidence(observed, snapshot, clocks, plan)).map(
            |(cause, it)| Failure {
                due: Due { cause, why: format!("{}: {}", it.reason, it.message) },
                since: it.last_transition_time,
            },
        );
        Self { observed, group, verdicts, reported, doubt: braked.or(unsettled) }
    }

    fn conclude(
        mut self,
        snapshot: &Snapshot,
        checks: &[Check],
        requests: &mut OpenRequests<'_>,
        plan: &mut Plan,
    ) -> Option<Failure> {
        let machine = &*self.observed.machine;
        if machine.is_deleting() || machine.is_annotated(keys::PAUSED) {
            return None;
        }
        let checked = self.apply_checks(snapshot, checks, requests, plan);
        // A remediator that reboots a host may stop it and delete its Node on the way.
        let is_requested = |report: &MachineReport| matches!(report.request, Request::Create(_));
        if machine.is_annotated(REQUEST) || plan.machines.get(self.observed.name()).is_some_and(is_requested)
        {
            self.reported.take_if(|it| it.due.cause != Cause::InstanceGone);
        }
        let Some(reported) = self.reported.take().filter(|_| self.group.is_some()) else { return checked };
        match self.doubt.filter(|_| reported.due.cause != Cause::InstanceGone) {
            Some(doubt) if checked.is_none() => plan.hold(self.observed, &reported.due, &doubt),
            Some(_) => {}
            None => return Some(reported),
        }
        checked
    }

    /// Sets the conditions that a check is responsible for. Returns the failure, if the Machine's group should repair it.
    fn apply_checks(
        &self,
        snapshot: &Snapshot,
        checks: &[Check],
        requests: &mut OpenRequests<'_>,
        plan: &mut Plan,
    ) -> Option<Failure> {
        let (observed, machine) = (self.observed, &*self.observed.machine);
        let verdicts =
            || checks.iter().zip(&self.verdicts).filter_map(|(check, it)| Some((check, it.as_ref()?)));
        let template = verdicts().find_map(|(check, _)| check.object.spec.remediation.template_ref.as_ref());
        if verdicts().next().is_none() {
            self.report_without_check(plan);
            return None;
        }
        let report = plan.report_for(observed);
        if verdicts().all(|(_, verdict)| *verdict == Verdict::Healthy) {
            report.health_check_succeeded = Update::Set(ConditionValue::yes(reasons::HEALTH_CHECK_SUCCEEDED));
            report.request = Request::Delete(template.cloned());
            return None;
        }

        // An external remediator that gives up asks for a replacement with this condition.
        let has_given_up = template.is_some()
            && machine.condition(types::EXTERNALLY_REMEDIATED).is_some()
            && machine.condition(types::OWNER_REMEDIATED).is_some_and(|it| it.status == Truth::False);
        report.request = Request::Keep;
        report.owner_remediated = if has_given_up { Update::Keep } else { Update::Remove };
        let failed = verdicts()
            .filter_map(|(check, it)| if let Verdict::Unhealthy(it) = it { Some((check, it)) } else { None });
        let Some((check, condition)) = failed.min_by_key(|(check, _)| !check.allows_repairs()) else {
            report.health_check_succeeded = Update::Keep;
            let due = Due { cause: Cause::Unhealthy, why: machine.failed_health_check()?.message.clone() };
            let pause = verdicts().find_map(|(check, _)| check.pause.as_deref());
            let restarted = "waiting for the check's timeout, which starts again after a restart, a pause, an \
                             outage or a mass failure";
            plan.hold(
                observed,
                &due,
                snapshot.outage().or(pause).or(self.doubt.as_deref()).unwrap_or(restarted),
            );
            return None;
        };
        report.health_check_succeeded = Update::Set(condition.clone());

        let due = Due { cause: Cause::Unhealthy, why: condition.message.clone() };
        if let Some(hold) = self.hold_of(check, snapshot) {
            plan.hold(observed, &due, &hold);
            return None;
        }
        if let Some(template) = check.object.spec.remediation.template_ref.clone().filter(|_| !has_given_up) {
            match self.group.map_or(Ok(()), |group| requests.add(group, machine)) {
                Ok(()) => report.request = Request::Create(template),
                Err(hold) => plan.hold(observed, &due, &hold),
            }
            return None;
        }
        if self.group.is_some() {
            let since =
                machine.failed_health_check().map_or(snapshot.now.into(), |it| it.last_transition_time);
            return Some(Failure { due, since });
        }
        // A control plane provider takes over from here, and writes its own reasons.
        let is_marked =
            machine.condition(types::OWNER_REMEDIATED).is_some_and(|it| it.status == Truth::False);
        let waiting = ConditionValue::no(
            reasons::WAITING_FOR_REMEDIATION,
            "waiting for the Machine's owner to replace it",
        );
        report.owner_remediated = if is_marked { Update::Keep } else { Update::Set(waiting) };
        if machine.controller().is_none() {
            plan.hold(observed, &due, "the Machine has no owner that could replace it; delete it yourself");
        }
        None
    }

    /// Why the failure that `check` has found is not repaired.
    fn hold_of(&self, check: &Check, snapshot: &Snapshot) -> Option<String> {
        let is_asked_for = self.observed.machine.is_annotated(REMEDIATE);
        let restricted =
            || format!("triggerIf of MachineHealthCheck {} does not allow repairs", check.object.name_any());
        let unidentified = matches!(self.observed.node, NodeState::Unknown).then(|| {
            "a Node that may be this Machine's cannot be identified; see the condition NodeHealthy".into()
        });
        (snapshot.outage().map(String::from))
            .or_else(|| self.group?.blocker.clone())
            .or_else(|| (!check.allows_repairs()).then(restricted))
            .or_else(|| self.doubt.clone().or(unidentified).filter(|_| !is_asked_for))
    }

    /// The Machine may have conditions from a check that is gone, or from Cluster API's manager.
    fn report_without_check(&self, plan: &mut Plan) {
        let (observed, machine) = (self.observed, &*self.observed.machine);
        let has_recovered = observed.readiness() == Some("True") && machine.node_problem().is_none();
        if machine.failed_health_check().is_some() && !has_recovered {
            plan.report_for(observed).health_check_succeeded = Update::Keep;
        }
        if machine.is_annotated(REMEDIATE) {
            let due =
                Due { cause: Cause::Unhealthy, why: format!("the Machine has the annotation {REMEDIATE}") };
            plan.hold(observed, &due, "no MachineHealthCheck selects it");
        }
    }
}

/// A `NodeDown` condition from before this process started is ignored, because the Node may have recovered since.
fn node_evidence(
    observed: &ObservedMachine,
    snapshot: &Snapshot,
    clocks: &mut MachineClocks,
    plan: &mut Plan,
) -> NodeEvidence {
    let left = clocks.restarted.map(|at| snapshot.node_down_after.saturating_sub(snapshot.instant - at));
    clocks.restarted.take_if(|_| left == Some(Duration::ZERO));
    let stays_down = observed
        .machine
        .condition(types::NODE_DOWN)
        .is_some_and(|it| it.last_transition_time > snapshot.started);
    match (&observed.node, left.filter(|left| !left.is_zero())) {
        (NodeState::Deleted, _) => NodeEvidence::Deleted,
        _ if !stays_down || observed.readiness() == Some("True") || snapshot.connected_since.is_err() => {
            NodeEvidence::None
        }
        (_, None) => NodeEvidence::StaysDown,
        (_, Some(left)) => {
            plan.wake_after(left);
            NodeEvidence::None
        }
    }
}
