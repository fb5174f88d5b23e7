//! The `InstanceRemoved` condition: what earlier passes, perhaps of an earlier process, saw of the instance's end.

use machinist_api::{
    Machine, Time,
    condition::{Truth, reasons, types},
};
use machinist_runtime::text::{MESSAGE_BYTES, sanitize};

use super::Scope;
use crate::reconcile::result::ConditionValue;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Seen {
    /// We asked for its removal, and that is under way.
    Removing,
    /// It is gone, and its disk or its interface is not.
    Tidying,
    Removed,
    /// It is going without our asking, as when the garbage collector deletes a provider's object.
    Going,
    Gone,
    /// There is nothing left to ask about it.
    Missing,
    /// The same, and its Node shows that it runs.
    Heartbeating,
}

impl Seen {
    const ALL: [Self; 7] = [
        Self::Removing,
        Self::Tidying,
        Self::Removed,
        Self::Going,
        Self::Gone,
        Self::Missing,
        Self::Heartbeating,
    ];

    fn says(self) -> (Truth, &'static str) {
        match self {
            Self::Removing => (Truth::False, reasons::REMOVAL_UNDER_WAY),
            Self::Tidying => (Truth::True, reasons::PARTS_REMAIN),
            Self::Removed => (Truth::True, reasons::CONFIRMED),
            Self::Going => (Truth::False, reasons::GOING_UNASKED),
            Self::Gone => (Truth::True, reasons::GONE_UNASKED),
            Self::Missing => (Truth::Unknown, reasons::UNCONFIRMED),
            Self::Heartbeating => (Truth::Unknown, reasons::NODE_HEARTBEATS),
        }
    }
}

/// What was seen, and since when. It is void once the Machine has been pointed at another object or ID.
pub(super) fn read(scope: &Scope<'_>) -> Option<(Seen, Time)> {
    let record =
        scope.state.deletion.record.as_ref().or(scope.status.conditions.get(types::INSTANCE_REMOVED))?;
    let seen = Seen::ALL.into_iter().find(|seen| seen.says().1 == record.reason)?;
    let still_applies = record.observed_generation == scope.machine.metadata.generation
        || record.message == sanitize(&instance_id(&scope.machine), MESSAGE_BYTES);
    still_applies.then_some((seen, record.last_transition_time))
}

pub(super) fn is_stored(machine: &Machine) -> bool {
    machine.status.iter().any(|status| status.conditions.get(types::INSTANCE_REMOVED).is_some())
}

pub(super) fn is_any_of(scope: &Scope<'_>, states: &[Seen]) -> bool {
    read(scope).is_some_and(|(seen, _)| states.contains(&seen))
}

/// From then on there is no going back to the hooks or the drain.
pub(in crate::controllers::machine) fn removal_was_asked(scope: &Scope<'_>) -> bool {
    is_any_of(scope, &[Seen::Removing, Seen::Tidying, Seen::Removed])
}

pub(in crate::controllers::machine) fn is_gone(scope: &Scope<'_>) -> bool {
    is_any_of(scope, &[Seen::Tidying, Seen::Removed, Seen::Gone])
}

/// Whether its end was seen to begin, so that an object which is then absent has finished deleting.
pub(super) fn end_has_begun(scope: &Scope<'_>) -> bool {
    is_gone(scope) || is_any_of(scope, &[Seen::Removing, Seen::Going])
}

/// Status is stored only if the pass ends in a wait, and never before the Node has been dealt with.
pub(super) fn note(scope: &mut Scope<'_>, seen: Seen) {
    let (status, reason) = seen.says();
    let removed = ConditionValue::new(status, reason, instance_id(&scope.machine));
    let earlier = read(scope).filter(|(earlier, _)| earlier.says().0 == removed.status);
    let since = earlier.map_or_else(Time::now, |(_, since)| since);
    let generation = scope.machine.metadata.generation;
    scope.state.deletion.record =
        Some(removed.clone().into_condition(types::INSTANCE_REMOVED, generation, since));
    scope.result.set_condition_since(types::INSTANCE_REMOVED, removed, since);
}

/// For a Machine that has been given a running instance again, and so has a claim on a Node again.
pub(in crate::controllers::machine) fn clear(scope: &mut Scope<'_>) {
    scope.state.deletion.record = None;
    scope.result.remove_condition(types::INSTANCE_REMOVED);
}

/// Which instance a record is about. A condition has no other field for this, so it is stored as the message.
///
/// This is a stored format, not prose. If it changed, an upgrade would void the records of deletions in progress.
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
        let spec = json!({"clusterName": "c", "bootstrap": {}, "infrastructureRef": reference, "providerID": "x://1"});
        let mut machine: Machine = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        assert_eq!(instance_id(&machine), "Server s in example.com, instance x://1");
        machine.spec.provider_id = None;
        assert_eq!(instance_id(&machine), "Server s in example.com");
    }
}
