//! The condition `ControlPlaneDeleting`: a person has deleted the control plane, with or without its Cluster. Once the API
//! server has stopped too, deletions no longer wait for it.
//!
//! A control plane that is only missing proves nothing. So the condition is set when the deletion is seen, and is kept
//! after the control plane is gone.

use std::time::Duration;

use kube::ResourceExt;
use machinist_api::{
    Cluster, Machine, Name, Time,
    condition::{Truth, reasons, types},
    keys,
    machine::ABANDON,
};
use machinist_runtime::meta::MetaExt;

use super::Scope;
use crate::{
    context::Context,
    index::Key,
    infrastructure::provider::{Owner, Unavailable},
    reconcile::result::ConditionValue,
};

/// If the API server still answers this long after the control plane's objects are gone, their deletion has
/// not stopped it.
const SHUTDOWN_TIME: Duration = Duration::from_mins(2);

enum ControlPlane {
    Staying,
    /// Holds what is being deleted.
    Deleting(String),
    Missing,
    Unreadable,
}

pub(super) fn report(scope: &mut Scope<'_>, is_reachable: bool) {
    let (type_, now) = (types::CONTROL_PLANE_DELETING, Time::now());
    match (observe(scope.context, &scope.cluster), scope.status.conditions.get(type_)) {
        (ControlPlane::Deleting(what), _) => {
            let message = format!("{what} is being deleted");
            scope.result.set_condition(type_, ConditionValue::new(Truth::True, reasons::DELETING, message));
        }
        (ControlPlane::Missing, Some(stored)) => {
            let since =
                if stored.reason == reasons::OBJECT_DELETED { stored.last_transition_time } else { now };
            let left = SHUTDOWN_TIME.saturating_sub(now.since(since));
            if is_reachable && left.is_zero() {
                return scope.result.remove_condition(type_);
            }
            let value = ConditionValue::new(
                Truth::True,
                reasons::OBJECT_DELETED,
                "the control plane has been deleted",
            );
            scope.result.set_condition_since(type_, value, since);
            if is_reachable {
                scope.result.requeue_after(left);
            }
        }
        (ControlPlane::Staying, _) => scope.result.remove_condition(type_),
        (ControlPlane::Missing | ControlPlane::Unreadable, _) => {}
    }
}

fn observe(context: &Context, cluster: &Cluster) -> ControlPlane {
    let Some(reference) = &cluster.spec.control_plane_ref else { return observe_machines(context, cluster) };
    match context
        .providers
        .kind(reference)
        .map(|kind| kind.cached(&Name::of(cluster).sibling(&reference.name)))
    {
        Ok(Ok(Some(object))) if is_being_destroyed(&*object) && Owner::from(cluster).may_delete(&object) => {
            ControlPlane::Deleting(reference.to_string())
        }
        Ok(Ok(Some(_))) => ControlPlane::Staying,
        Ok(Ok(None)) | Err(Unavailable::NotInstalled) => ControlPlane::Missing,
        Ok(Err(_)) | Err(_) => ControlPlane::Unreadable,
    }
}

/// For a Cluster whose control plane consists only of Machines.
fn observe_machines(context: &Context, cluster: &Cluster) -> ControlPlane {
    let mut machines = context.machines.find(&Key::Cluster(Name::of(cluster)));
    machines.retain(|machine| machine.is_control_plane());
    let is_going = |machine: &Machine| {
        is_being_destroyed(machine)
            && !machine.is_annotated(ABANDON)
            && machine.condition(types::CONTROL_PLANE_SHARED).is_none()
    };
    if context.machines.require_decoded(|it| it.labels().contains_key(keys::CONTROL_PLANE)).is_err() {
        ControlPlane::Unreadable
    } else if machines.is_empty() {
        ControlPlane::Missing
    } else if machines.iter().all(|machine| is_going(machine)) {
        ControlPlane::Deleting("every control-plane Machine".into())
    } else {
        ControlPlane::Staying
    }
}

fn is_being_destroyed(object: &impl MetaExt) -> bool {
    object.is_deleting()
        && !object.is_orphaning()
        && !object.is_annotated(keys::DELETE_FOR_MOVE)
        && !object.is_annotated(keys::PAUSED)
}
