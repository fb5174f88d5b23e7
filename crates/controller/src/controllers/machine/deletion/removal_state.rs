//! How far the removal of the instance has come. This is stored in the Machine's `InstanceRemoved` condition,
//! so that it survives a restart.
//!
//! The state is needed because "not found" alone proves nothing. An infrastructure object that is not found
//! counts as removed only if an earlier reconcile saw its removal begin.

use machinist_api::{
    Machine, Time,
    condition::{Truth, reasons, types},
};
use machinist_runtime::text::{MESSAGE_BYTES, sanitize};

use super::Scope;
use crate::reconcile::result::ConditionValue;

/// Each state is one reason of the `InstanceRemoved` condition.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RemovalState {
    /// The controller has requested the removal, and the removal is in progress.
    Removing,
    /// The instance is gone, but a disk or a network interface still has to be removed.
    RemovingLeftovers,
    /// The controller has requested the removal, and the actuator confirms that everything is gone.
    Removed,
    /// Something else is removing the instance. For example, the garbage collector deleted the provider's
    /// object.
    RemovingExternally,
    /// The instance is gone, and the controller has not requested its removal yet.
    RemovedExternally,
    /// No instance can be found, but no actuator has confirmed that the instance is gone.
    Unconfirmed,
    /// Like `Unconfirmed`, and the Node's heartbeats show that the instance still runs.
    NodeHeartbeating,
}

impl RemovalState {
    const ALL: [Self; 7] = [
        Self::Removing,
        Self::RemovingLeftovers,
        Self::Removed,
        Self::RemovingExternally,
        Self::RemovedExternally,
        Self::Unconfirmed,
        Self::NodeHeartbeating,
    ];

    fn status_and_reason(self) -> (Truth, &'static str) {
        match self {
            Self::Removing => (Truth::False, reasons::REMOVAL_UNDER_WAY),
            Self::RemovingLeftovers => (Truth::True, reasons::PARTS_REMAIN),
            Self::Removed => (Truth::True, reasons::CONFIRMED),
            Self::RemovingExternally => (Truth::False, reasons::GOING_UNASKED),
            Self::RemovedExternally => (Truth::True, reasons::GONE_UNASKED),
            Self::Unconfirmed => (Truth::Unknown, reasons::UNCONFIRMED),
            Self::NodeHeartbeating => (Truth::Unknown, reasons::NODE_HEARTBEATS),
        }
    }
}

/// The current state, and since when the condition has had its status. Returns `None` if the Machine's
/// `infrastructureRef` or provider ID has changed since then, because the state is about another instance.
pub(super) fn get(scope: &Scope<'_>) -> Option<(RemovalState, Time)> {
    let condition = scope
        .state
        .deletion
        .removed_condition
        .as_ref()
        .or(scope.status.conditions.get(types::INSTANCE_REMOVED))?;
    let state =
        RemovalState::ALL.into_iter().find(|state| state.status_and_reason().1 == condition.reason)?;
    let still_applies = condition.observed_generation == scope.machine.metadata.generation
        || condition.message == sanitize(&instance_id(&scope.machine), MESSAGE_BYTES);
    still_applies.then_some((state, condition.last_transition_time))
}

/// Whether a state has been written to the Machine's status, and is not only in memory.
pub(super) fn is_stored(machine: &Machine) -> bool {
    machine.status.iter().any(|status| status.conditions.get(types::INSTANCE_REMOVED).is_some())
}

pub(super) fn is_any_of(scope: &Scope<'_>, states: &[RemovalState]) -> bool {
    get(scope).is_some_and(|(state, _)| states.contains(&state))
}

/// Whether the controller has asked the actuator to remove the instance. After that, the hooks and the drain
/// never run again.
pub(in crate::controllers::machine) fn removal_was_requested(scope: &Scope<'_>) -> bool {
    is_any_of(scope, &[RemovalState::Removing, RemovalState::RemovingLeftovers, RemovalState::Removed])
}

/// Whether the actuator has confirmed that the instance is gone.
pub(in crate::controllers::machine) fn instance_is_gone(scope: &Scope<'_>) -> bool {
    is_any_of(
        scope,
        &[RemovalState::RemovingLeftovers, RemovalState::Removed, RemovalState::RemovedExternally],
    )
}

/// Whether the removal was seen to begin, no matter who requested it. If so, an infrastructure object that is
/// not found has finished deleting.
pub(super) fn removal_has_begun(scope: &Scope<'_>) -> bool {
    instance_is_gone(scope) || is_any_of(scope, &[RemovalState::Removing, RemovalState::RemovingExternally])
}

/// Sets the state in memory. The status is written at the end of a reconcile that has to wait, so that write
/// never delays the Node's deletion.
pub(super) fn set(scope: &mut Scope<'_>, state: RemovalState) {
    let (status, reason) = state.status_and_reason();
    let removed = ConditionValue::new(status, reason, instance_id(&scope.machine));
    let earlier = get(scope).filter(|(earlier, _)| earlier.status_and_reason().0 == removed.status);
    let since = earlier.map_or_else(Time::now, |(_, since)| since);
    let generation = scope.machine.metadata.generation;
    scope.state.deletion.removed_condition =
        Some(removed.clone().into_condition(types::INSTANCE_REMOVED, generation, since));
    scope.result.set_condition_since(types::INSTANCE_REMOVED, removed, since);
}

/// Forgets the state. This is for a Machine that has a running instance again, and so claims a Node again.
pub(in crate::controllers::machine) fn clear(scope: &mut Scope<'_>) {
    scope.state.deletion.removed_condition = None;
    scope.result.remove_condition(types::INSTANCE_REMOVED);
}

/// Identifies the instance that the state is about. A condition has no other field for this, so it is stored
/// as the message.
///
/// Do not change this format. An upgrade would then discard the state of the deletions that are in progress.
fn instance_id(machine: &Machine) -> String {
    let reference = &machine.spec.infrastructure_ref;
    let id = machine.spec.provider_id.as_ref().map(|id| format!(", instance {id}")).unwrap_or_default();
    format!("{} {} in {}{id}", reference.kind, reference.name, reference.api_group)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_instance_is_named_as_earlier_releases_stored_it() {
        let reference = json!({"apiGroup": "example.com", "kind": "Server", "name": "s"});
        let spec = json!({
            "clusterName": "c", "bootstrap": {}, "infrastructureRef": reference, "providerID": "x://1",
        });
        let mut machine: Machine = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        assert_eq!(instance_id(&machine), "Server s in example.com, instance x://1");
        machine.spec.provider_id = None;
        assert_eq!(instance_id(&machine), "Server s in example.com");
    }
}
