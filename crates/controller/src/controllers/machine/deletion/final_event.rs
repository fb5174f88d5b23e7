//! Removing the Machine's finalizer, and publishing the Event that summarizes the deletion.
//!
//! The Event is published when the cache shows that the finalizer is gone, not when the API call returns. The
//! call can time out and still succeed, and then there is no further reconcile that could publish the Event.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use machinist_api::{Name, machine::FINALIZER};
use machinist_runtime::{
    error::{Error, Result},
    events::Events,
    meta::MetaExt,
};
use parking_lot::Mutex;

use super::Scope;

pub(super) struct FinalEvent {
    pub is_warning: bool,
    pub reason: &'static str,
    pub note: String,
}

/// The Events of the Machines whose finalizer is being removed.
#[derive(Default)]
pub(in crate::controllers::machine) struct FinalEvents(Mutex<HashMap<Name, (ObjectReference, FinalEvent)>>);

impl FinalEvents {
    /// Publishes the Machine's Event, if there is one. Call this when the Machine's finalizer is gone.
    pub(in crate::controllers::machine) fn publish(&self, events: &Events, machine: &Name) {
        let Some((subject, FinalEvent { is_warning, reason, note })) = self.0.lock().remove(machine) else {
            return;
        };
        if is_warning {
            events.warning(subject, reason, &note);
        } else {
            events.normal(subject, reason, &note);
        }
    }
}

pub(super) async fn remove_finalizer(scope: &mut Scope<'_>, event: FinalEvent) -> Result<()> {
    let (waiting, name) = (&scope.reconciler.final_events.0, Name::of(&*scope.machine));
    waiting.lock().insert(name.clone(), (scope.machine.object_ref(&()), event));
    let outcome = scope
        .context
        .machines
        .update(&mut scope.machine, |machine| machine.remove_finalizer(FINALIZER))
        .await;
    if matches!(outcome, Err(Error::Stale)) {
        waiting.lock().remove(&name);
    }
    outcome
}
