//! Events, each also a line in the log. They are sent in the background and cannot fail a pass.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Client,
    runtime::events::{Event, EventType, Recorder, Reporter},
};
use machinist_api::condition::{Conditions, reasons};
use tokio_util::task::TaskTracker;

use crate::{
    error::describe,
    text::{MESSAGE_BYTES, sanitize},
};

/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1024;

/// The reasons that call for a person.
const TROUBLES: [&str; 20] = [
    reasons::ACTUATOR_DISABLED,
    reasons::ACTUATOR_FAILED,
    reasons::CREATION_FAILED,
    reasons::DELETION_WITHHELD,
    reasons::INSTANCE_GONE,
    reasons::INSTANCE_STOPPED,
    reasons::INTERNAL_ERROR,
    reasons::INVALID_CERTIFICATES_EXPIRY,
    reasons::INVALID_SPEC,
    reasons::MACHINE_VANISHED,
    reasons::NODE_CONFLICT,
    reasons::OWNED_BY_ANOTHER,
    reasons::OWNER_VANISHED,
    reasons::SECRET_REFUSED,
    reasons::SET_EDITED,
    reasons::SWEEP_FAILED,
    reasons::TEMPLATE_UNUSABLE,
    reasons::TERMINAL_FAILURE,
    reasons::TOO_MANY_STRAGGLERS,
    reasons::UNSUPPORTED,
];

#[derive(Clone)]
pub(crate) struct Events {
    /// None in a dry run, which only logs.
    client: Option<Client>,
    reporter: Reporter,
    in_flight: TaskTracker,
}

impl Events {
    pub(crate) fn new(client: Option<Client>) -> Self {
        Self { client, reporter: "machinist".into(), in_flight: TaskTracker::new() }
    }

    pub(crate) fn normal(&self, object: ObjectReference, reason: &str, note: &str) {
        tracing::info!(object = %label(&object), note = sanitize(note, MESSAGE_BYTES), "{reason}");
        self.publish(object, EventType::Normal, reason, note);
    }

    pub(crate) fn warning(&self, object: ObjectReference, reason: &str, note: &str) {
        tracing::warn!(object = %label(&object), note = sanitize(note, MESSAGE_BYTES), "{reason}");
        self.publish(object, EventType::Warning, reason, note);
    }

    /// Warns once of each trouble that a stored status has and the one before had not.
    pub(crate) fn warn_of_new_problems(
        &self,
        object: &ObjectReference,
        before: &Conditions,
        after: &Conditions,
    ) {
        for trouble in TROUBLES {
            if before.iter().all(|condition| condition.reason != trouble)
                && let Some(condition) = after.iter().find(|condition| condition.reason == trouble)
            {
                self.warning(object.clone(), trouble, &condition.message);
            }
        }
    }

    /// Waits for the Events that are on their way.
    pub(crate) async fn flush(&self) {
        self.in_flight.close();
        self.in_flight.wait().await;
    }

    fn publish(&self, object: ObjectReference, type_: EventType, reason: &str, note: &str) {
        let Some(client) = self.client.clone() else { return };
        let note = Some(sanitize(note, NOTE_BYTES));
        let event = Event { type_, reason: reason.into(), note, action: "Reconcile".into(), secondary: None };
        // A shared recorder would fold a repeat into a series and lose its note. We publish only on changes.
        let recorder = Recorder::new(client, self.reporter.clone());
        self.in_flight.spawn(async move {
            if let Err(error) = recorder.publish(&event, &object).await {
                tracing::info!(object = %label(&object), cause = describe(&error), "cannot record an Event");
            }
        });
    }
}

fn label(object: &ObjectReference) -> String {
    [&object.kind, &object.namespace, &object.name].map(|part| part.as_deref().unwrap_or_default()).join("/")
}
