//! The failures that need no MachineHealthCheck, because the provider or the actuator reports them.

use machinist_api::{
    Machine,
    condition::{Condition, Truth, reasons, types},
    keys,
    machine::{MachineStatus, SKIP_REMEDIATION},
    replacement::Cause,
};
use machinist_runtime::meta::MetaExt;

/// With these reasons, `InfrastructureReady` is false although the provider has said nothing about the instance.
const OWN_REASONS: [&str; 9] = [
    reasons::ACTUATOR_DISABLED,
    reasons::ACTUATOR_FAILED,
    reasons::DELETING,
    reasons::OWNED_BY_ANOTHER,
    reasons::SECRET_REFUSED,
    reasons::UNSUPPORTED,
    reasons::WAITING_FOR_BOOTSTRAP_DATA,
    reasons::WAITING_FOR_CLUSTER,
    reasons::WAITING_FOR_CLUSTER_INFRASTRUCTURE,
];

/// What is known against a Machine's Node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum NodeEvidence {
    None,
    /// There has been no Ready Node for a long time.
    StaysDown,
    Deleted,
}

/// Whether the Machine would count as failed if its Node were deleted.
pub(in crate::controllers::replacement) fn is_reported(machine: &Machine) -> bool {
    let worst = if machine.has_joined() { NodeEvidence::Deleted } else { NodeEvidence::StaysDown };
    find(machine, worst).is_some()
}

/// The condition that shows that the Machine has failed for good.
///
/// Providers have wrongly reported failures for whole fleets, so a report counts only if the Node is down too.
pub(super) fn find(machine: &Machine, node: NodeEvidence) -> Option<(Cause, &Condition)> {
    if machine.is_annotated(SKIP_REMEDIATION) || machine.is_annotated(keys::PAUSED) {
        return None;
    }
    let never_had_instance = !machine.has_joined() && machine.spec.provider_id.is_none();
    let is_down = never_had_instance || node != NodeEvidence::None;
    let infrastructure =
        machine.condition(types::INFRASTRUCTURE_READY).filter(|it| it.status == Truth::False);
    if let Some(gone) = infrastructure.filter(|it| it.reason == reasons::INSTANCE_GONE)
        && (never_had_instance || machine.condition(types::INSTANCE_REMOVED).is_some())
    {
        return Some((Cause::InstanceGone, gone));
    }
    let infrastructure = infrastructure.filter(|it| match &*it.reason {
        reasons::INSTANCE_GONE | reasons::TERMINAL_FAILURE | reasons::OBJECT_DELETED => is_down,
        reasons::OBJECT_DOES_NOT_EXIST => {
            is_down && machine.status.as_ref().is_some_and(MachineStatus::is_provisioned)
        }
        reason => node == NodeEvidence::Deleted && !OWN_REASONS.contains(&reason),
    });
    let bootstrap = machine.condition(types::BOOTSTRAP_CONFIG_READY);
    let bootstrap =
        bootstrap.filter(|it| it.reason == reasons::TERMINAL_FAILURE && !machine.has_joined() && is_down);
    infrastructure.or(bootstrap).map(|condition| (Cause::ProviderFailure, condition))
}

/// Whether the actuator or the provider says that the instance does not run.
pub(super) fn is_confirmed_stopped(machine: &Machine) -> bool {
    let reason = machine.condition(types::INFRASTRUCTURE_READY).map(|it| &*it.reason);
    matches!(reason, Some(reasons::INSTANCE_STOPPED | reasons::INSTANCE_GONE))
}

#[cfg(test)]
mod tests {
    use NodeEvidence::{Deleted, StaysDown};
    use machinist_api::{Time, machine::MachineSpec};

    use super::*;
    use crate::reconcile::result::ConditionValue;

    #[test]
    fn a_reported_failure_counts_only_if_the_node_is_down() {
        for (reason, node, has_failed) in [
            ("InstanceGone", Deleted, true),
            ("ActuatorFailed", Deleted, false),
            ("ActuatorDisabled", Deleted, false),
            ("TerminalFailure", NodeEvidence::None, false),
            ("TerminalFailure", StaysDown, true),
            ("TerminalFailure", Deleted, true),
            ("ObjectDeleted", NodeEvidence::None, false),
            ("ObjectDeleted", StaysDown, true),
            ("ObjectDoesNotExist", StaysDown, true),
            ("ObjectDoesNotExist", NodeEvidence::None, false),
            ("NotReady", StaysDown, false),
            ("NotReady", Deleted, true),
            ("InstanceStopped", StaysDown, false),
            ("InstanceStopped", Deleted, true),
        ] {
            let condition =
                ConditionValue::no(reason, "").into_condition(types::INFRASTRUCTURE_READY, None, Time::now());
            let status = serde_json::json!({
                "conditions": [condition],
                "nodeRef": {"name": "n"},
                "initialization": {"infrastructureProvisioned": true},
            });
            let mut machine = Machine::new("m", MachineSpec::default());
            machine.status = serde_json::from_value(status).unwrap();
            assert_eq!(find(&machine, node).is_some(), has_failed, "{reason}, {node:?}");
        }
    }
}
