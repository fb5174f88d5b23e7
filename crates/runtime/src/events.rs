//! Publishes Kubernetes Events, and logs each of them. Events are sent in the background and cannot fail a
//! reconcile.

use std::sync::Arc;

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Client, api::ObjectMeta};
use machinist_api::Name;
use serde_json::json;
use tokio::{sync::Semaphore, time::sleep};
use tokio_util::task::TaskTracker;

use crate::{
    api::ApiClient,
    clock::backoff,
    text::{MESSAGE_BYTES, sanitize},
};

/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1024;

const REPORTER: &str = "machinist";

/// A burst of deletions can overload the API server. Retrying keeps the Events about those deletions from
/// being lost.
const ATTEMPTS: u32 = 3;

/// Each request takes a connection, for long if admission is slow.
const MAX_CONCURRENT: usize = 16;

/// Publishes Events.
///
/// kube's `Recorder` is not used: it drops the note of a repeated Event, and cannot retry without making a duplicate.
#[derive(Clone)]
pub struct Events {
    client: Option<Client>,
    in_flight: TaskTracker,
    requests: Arc<Semaphore>,
}

impl Events {
    /// Without a client, Events are only logged.
    pub fn new(client: Option<Client>) -> Self {
        Self { client, in_flight: TaskTracker::new(), requests: Arc::new(Semaphore::new(MAX_CONCURRENT)) }
    }

    /// Publishes an Event of type `Normal`.
    pub fn normal(&self, object: ObjectReference, reason: &str, note: &str) {
        tracing::info!(object = %label(&object), note = sanitize(note, MESSAGE_BYTES), "{reason}");
        self.publish(object, "Normal", reason, note);
    }

    /// Publishes an Event of type `Warning`.
    pub fn warning(&self, object: ObjectReference, reason: &str, note: &str) {
        tracing::warn!(object = %label(&object), note = sanitize(note, MESSAGE_BYTES), "{reason}");
        self.publish(object, "Warning", reason, note);
    }

    /// Waits for the Events that are being sent.
    pub async fn flush(&self) {
        self.in_flight.close();
        self.in_flight.wait().await;
    }

    fn publish(&self, object: ObjectReference, type_: &str, reason: &str, note: &str) {
        let Some(client) = &self.client else { return };
        let (api, label, now) = (ApiClient::<Event>::new(client), label(&object), Timestamp::now());
        let prefix = format!("{:.230}", object.name.as_deref().unwrap_or(REPORTER));
        let name = Name::new(
            object.namespace.as_deref().unwrap_or("default"),
            format!("{}.{:x}", prefix.trim_end_matches(['.', '-']), now.as_nanosecond()),
        );
        let event = Event {
            metadata: ObjectMeta { name: Some(name.name.clone()), ..ObjectMeta::default() },
            type_: Some(type_.into()),
            reason: Some(reason.into()),
            note: Some(sanitize(note, NOTE_BYTES)),
            action: Some("Reconcile".into()),
            event_time: Some(MicroTime(now)),
            regarding: Some(object),
            reporting_controller: Some(REPORTER.into()),
            reporting_instance: Some(REPORTER.into()),
            ..Event::default()
        };
        let (in_flight, requests) = (self.in_flight.clone(), self.requests.clone());
        self.in_flight.spawn(async move {
            let _permit = requests.acquire().await;
            for attempt in 1..=ATTEMPTS {
                // The name is fixed, so a retry after a lost reply does not make a second Event.
                let Err(error) = api.create_from_json(&name, "events.k8s.io/v1", json!(event)).await else {
                    return;
                };
                if attempt == ATTEMPTS || in_flight.is_closed() {
                    return tracing::info!(object = label, cause = %error, "cannot record an Event");
                }
                sleep(backoff(attempt + 2)).await;
            }
        });
    }
}

fn label(object: &ObjectReference) -> String {
    [&object.kind, &object.namespace, &object.name].map(|part| part.as_deref().unwrap_or_default()).join("/")
}
