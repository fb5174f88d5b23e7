//! Reads, writes and waits on the objects of a test's namespace. A call that fails ends the test.

use kube::{Api, api::DynamicObject};

use super::*;

/// Drops the method and path from an error, so that an assertion on its text sees only the server's answer.
fn api_error(error: anyhow::Error) -> kube::Error {
    error.downcast().unwrap()
}

impl TestEnv {
    pub(super) fn json_client(&self) -> JsonClient {
        JsonClient::new(self.client.clone(), &self.namespace)
    }

    pub fn api(&self, kind: Kind) -> Api<DynamicObject> {
        self.json_client().api(kind)
    }

    pub async fn try_create(&self, kind: Kind, name: &str, mut content: Value) -> kube::Result<Value> {
        // Without this annotation the Node could belong to another test's Machine that has no provider ID
        // yet, and would block the deletion of that Machine.
        if kind.kind == "Node" && self.is_on_shared_control_plane() {
            let annotations = json!({"cluster.x-k8s.io/cluster-namespace": self.namespace});
            content = merged(content, json!({"metadata": {"annotations": annotations}}));
        }
        self.json_client().create(kind, name, content).await.map_err(api_error)
    }

    pub async fn create(&self, kind: Kind, name: &str, content: Value) -> Value {
        self.try_create(kind, name, content).await.unwrap()
    }

    pub async fn find(&self, kind: Kind, name: &str) -> Option<Value> {
        self.json_client().get(kind, name).await.unwrap()
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Value {
        self.find(kind, name).await.unwrap_or_else(|| panic!("{} {name} is gone", kind.kind))
    }

    pub async fn list(&self, kind: Kind) -> Vec<Value> {
        self.json_client().list(kind).await.unwrap()
    }

    /// Whether the object exists and is not being deleted.
    pub async fn is_intact(&self, kind: Kind, name: &str) -> bool {
        self.find(kind, name).await.is_some_and(|object| !object.is_deleting())
    }

    pub async fn try_patch(&self, kind: Kind, name: &str, patch: Value) -> kube::Result<Value> {
        self.json_client().patch(kind, name, patch).await.map_err(api_error)
    }

    pub async fn patch(&self, kind: Kind, name: &str, patch: Value) -> Value {
        self.try_patch(kind, name, patch).await.unwrap()
    }

    pub async fn patch_status(&self, kind: Kind, name: &str, status: Value) {
        self.patch(kind, &format!("{name}/status"), json!({"status": status})).await;
    }

    pub async fn annotate(&self, kind: Kind, name: &str, key: &str, value: Option<&str>) {
        self.patch(kind, name, json!({"metadata": {"annotations": {key: value}}})).await;
    }

    pub async fn delete(&self, kind: Kind, name: &str) {
        self.json_client().delete(kind, name, json!({})).await.unwrap();
    }

    pub async fn strip_finalizers(&self, kind: Kind, name: &str) {
        self.patch(kind, name, manifests::no_finalizers()).await;
    }

    pub async fn until(&self, kind: Kind, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{} {name}", kind.kind), async || match self.find(kind, name).await {
            Some(object) if holds(&object) => Ok(object),
            other => Err(format!("{:#}", merged(json!(other), json!({"metadata": {"managedFields": null}})))),
        })
        .await
    }

    /// Waits for a condition to have this `status/reason`, and `words` in its message.
    pub async fn until_condition(
        &self,
        kind: Kind,
        name: &str,
        type_: &str,
        status_reason: &str,
        words: &str,
    ) -> Value {
        self.until(kind, name, |object| {
            object.status_reason(type_) == status_reason && object.message(type_).contains(words)
        })
        .await
    }

    /// Waits for a Machine's `Deleting` condition to have this `status/reason`, and `words` in its message.
    pub async fn until_deletion_waits(&self, machine: &str, status_reason: &str, words: &str) -> Value {
        self.until_condition(MACHINE, machine, "Deleting", status_reason, words).await
    }

    pub async fn until_gone(&self, kind: Kind, name: &str) {
        let what = format!("{} {name} to go", kind.kind);
        eventually(&what, async || {
            self.find(kind, name).await.map_or(Ok(()), |it| Err(format!("{:#}", it["status"])))
        })
        .await;
    }

    /// Waits for an Event, and returns `type: note`.
    pub async fn until_event(&self, about: &str, reason: &str) -> String {
        eventually(&format!("the Event {reason} about {about}"), async || {
            let events = self.list(EVENT).await;
            let event =
                events.iter().find(|event| event["regarding"]["name"] == about && event["reason"] == reason);
            event
                .map(|event| format!("{}: {}", event["type"].text(), event["note"].text()))
                .ok_or(json!(events).to_string())
        })
        .await
    }
}
