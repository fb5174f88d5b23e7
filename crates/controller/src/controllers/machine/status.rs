//! The parts of a Machine's status that are derived from the rest of the status.

use std::time::Duration;

use machinist_api::{
    Machine, Time,
    condition::{
        Conditions,
        Polarity::{Negative, Positive},
        Truth, reasons, types,
    },
    machine::{MachineStatus, Phase},
};
use machinist_runtime::meta::MetaExt;

use crate::reconcile::result::{ConditionValue, summarize};

/// Sets `Ready`, `Available`, the v1beta1 conditions and the phase. If the Machine is waiting for
/// `minReadySeconds`, returns the time that is left.
pub(super) fn derive(machine: &Machine, status: &mut MachineStatus, now: Time) -> Option<Duration> {
    let phase = Some(phase(machine, status));
    if status.phase != phase {
        (status.phase, status.last_updated) = (phase, Some(now));
    }
    let conditions = &mut status.conditions;
    let condition =
        |type_, value: ConditionValue| value.into_condition(type_, machine.metadata.generation, now);
    conditions.set(condition(types::UPDATING, ConditionValue::no(reasons::NOT_UPDATING, "")));
    conditions.set(condition(types::READY, readiness(machine, conditions)));
    let (available, remaining) = availability(machine, conditions, now);
    conditions.set(condition(types::AVAILABLE, available));
    status.update_deprecated();
    remaining
}

fn phase(machine: &Machine, status: &MachineStatus) -> Phase {
    if machine.is_deleting() {
        Phase::Deleting
    } else if status.is_provisioned() {
        if status.node_ref.is_some() { Phase::Running } else { Phase::Provisioned }
    } else if status.initialization.bootstrap_data_secret_created == Some(true) {
        Phase::Provisioning
    } else {
        Phase::Pending
    }
}

fn readiness(machine: &Machine, conditions: &Conditions) -> ConditionValue {
    let mut parts = vec![
        (types::DELETING, Negative),
        (types::BOOTSTRAP_CONFIG_READY, Positive),
        (types::INFRASTRUCTURE_READY, Positive),
        (types::NODE_HEALTHY, Positive),
    ];
    parts.extend(
        conditions.get(types::HEALTH_CHECK_SUCCEEDED).map(|_| (types::HEALTH_CHECK_SUCCEEDED, Positive)),
    );
    let reasons = [reasons::READY, reasons::NOT_READY, reasons::READY_UNKNOWN];
    summarize(conditions, &parts, &machine.spec.readiness_gates, reasons)
}

fn availability(machine: &Machine, conditions: &Conditions, now: Time) -> (ConditionValue, Option<Duration>) {
    let Some(ready) = conditions.get(types::READY).filter(|ready| ready.status == Truth::True) else {
        return (ConditionValue::no(reasons::NOT_READY, ""), None);
    };
    let required = Duration::from_secs(machine.spec.min_ready_seconds.unwrap_or(0).try_into().unwrap_or(0));
    match required.saturating_sub(now.since(ready.last_transition_time)) {
        Duration::ZERO => (ConditionValue::yes(reasons::AVAILABLE), None),
        remaining => (ConditionValue::no(reasons::WAITING_FOR_MIN_READY_SECONDS, ""), Some(remaining)),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;
    use machinist_api::machine::MachineSpec;

    use super::*;

    fn at(second: i64) -> Time {
        Timestamp::from_second(second).unwrap().into()
    }

    fn healthy() -> MachineStatus {
        let mut status = MachineStatus::default();
        for type_ in [types::BOOTSTRAP_CONFIG_READY, types::INFRASTRUCTURE_READY, types::NODE_HEALTHY] {
            status.conditions.set(ConditionValue::yes("Fine").into_condition(type_, None, at(0)));
        }
        status.conditions.set(ConditionValue::no("Fine", "").into_condition(types::DELETING, None, at(0)));
        status
    }

    #[test]
    fn is_available_once_ready_for_long_enough_and_then_does_not_change() {
        let machine =
            Machine::new("m", MachineSpec { min_ready_seconds: Some(30), ..MachineSpec::default() });
        let mut status = healthy();
        for (now, remaining) in [(100, Some(30)), (129, Some(1)), (130, None)] {
            assert_eq!(derive(&machine, &mut status, at(now)), remaining.map(Duration::from_secs));
            assert_eq!(status.conditions.is_true(types::AVAILABLE), remaining.is_none());
        }
        let stable = status.clone();
        derive(&machine, &mut status, at(9999));
        assert_eq!(status, stable);
    }

    #[test]
    fn a_failed_health_check_makes_it_not_ready() {
        let mut status = healthy();
        status.conditions.set(ConditionValue::no("UnhealthyNode", "").into_condition(
            types::HEALTH_CHECK_SUCCEEDED,
            None,
            at(0),
        ));
        derive(&Machine::new("m", MachineSpec::default()), &mut status, at(1));
        assert_eq!(
            status.conditions.get(types::READY).unwrap().message,
            "* HealthCheckSucceeded: UnhealthyNode"
        );
    }
}
