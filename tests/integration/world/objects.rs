//! Objects as plain JSON, so that the tests hold the wire format and not our own types.

use kube::{
    Api,
    api::{DeleteParams, DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{EVENT, Kind, LEASE, MACHINE, World, eventually};

pub trait Object {
    fn condition(&self, type_: &str) -> &Value;

    /// The condition as `status/reason`.
    fn says(&self, type_: &str) -> String {
        format!("{}/{}", self.condition(type_)["status"].text(), self.condition(type_)["reason"].text())
    }

    fn message(&self, type_: &str) -> &str {
        self.condition(type_)["message"].text()
    }

    fn text(&self) -> &str;

    fn is_deleting(&self) -> bool;

    fn name(&self) -> &str;
}

impl Object for Value {
    fn condition(&self, type_: &str) -> &Value {
        let mut conditions = items(&self["status"]["conditions"]).iter();
        conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
    }

    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn is_deleting(&self) -> bool {
        self["metadata"]["deletionTimestamp"].is_string()
    }
}

pub fn merged(base: Value, extra: Value) -> Value {
    match (base, extra) {
        (Value::Object(mut base), Value::Object(extra)) => {
            for (key, value) in extra {
                let earlier = base.remove(&key).unwrap_or_default();
                base.extend((!value.is_null()).then(|| (key, merged(earlier, value))));
            }
            Value::Object(base)
        }
        (_, extra) => extra,
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl World {
    pub fn api(&self, kind: Kind) -> Api<DynamicObject> {
        if kind.plural == LEASE.plural {
            Api::namespaced_with(self.client.clone(), "kube-node-lease", &kind.resource())
        } else if kind.is_namespaced {
            Api::namespaced_with(self.client.clone(), &self.namespace, &kind.resource())
        } else {
            Api::all_with(self.client.clone(), &kind.resource())
        }
    }

    pub async fn try_create(&self, kind: Kind, name: &str, content: Value) -> kube::Result<Value> {
        let mut header =
            json!({"apiVersion": kind.resource().api_version, "kind": kind.kind, "metadata": {"name": name}});
        // Without this, the Node could belong to any test's Machine that has no provider ID yet, and would hold that.
        if kind.kind == "Node" && self.is_on_shared_plane() {
            header["metadata"]["annotations"] = json!({"cluster.x-k8s.io/cluster-namespace": self.namespace});
        }
        let object = serde_json::from_value(merged(content, header)).unwrap();
        Ok(json!(self.api(kind).create(&Default::default(), &object).await?))
    }

    pub async fn create(&self, kind: Kind, name: &str, content: Value) -> Value {
        self.try_create(kind, name, content).await.unwrap()
    }

    pub async fn find(&self, kind: Kind, name: &str) -> Option<Value> {
        self.api(kind).get_opt(name).await.unwrap().map(|object| json!(object))
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Value {
        self.find(kind, name).await.unwrap_or_else(|| panic!("{} {name} is gone", kind.kind))
    }

    pub async fn list(&self, kind: Kind) -> Vec<Value> {
        self.api(kind)
            .list(&Default::default())
            .await
            .unwrap()
            .into_iter()
            .map(|object| json!(object))
            .collect()
    }

    /// Whether it is there, and nobody has asked for it to go.
    pub async fn is_intact(&self, kind: Kind, name: &str) -> bool {
        self.find(kind, name).await.is_some_and(|object| !object.is_deleting())
    }

    pub async fn try_patch(&self, kind: Kind, name: &str, patch: Value) -> kube::Result<Value> {
        Ok(json!(self.api(kind).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?))
    }

    pub async fn patch(&self, kind: Kind, name: &str, patch: Value) -> Value {
        self.try_patch(kind, name, patch).await.unwrap()
    }

    pub async fn patch_status(&self, kind: Kind, name: &str, status: Value) {
        let patch = Patch::Merge(json!({"status": status}));
        self.api(kind).patch_status(name, &PatchParams::default(), &patch).await.unwrap();
    }

    pub async fn annotate(&self, kind: Kind, name: &str, key: &str, value: Option<&str>) {
        self.patch(kind, name, json!({"metadata": {"annotations": {key: value}}})).await;
    }

    pub async fn delete(&self, kind: Kind, name: &str) {
        self.api(kind).delete(name, &DeleteParams::default()).await.unwrap();
    }

    pub async fn strip_finalizers(&self, kind: Kind, name: &str) {
        self.patch(kind, name, json!({"metadata": {"finalizers": null}})).await;
    }

    pub async fn until(&self, kind: Kind, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{} {name}", kind.kind), async || match self.find(kind, name).await {
            Some(object) if holds(&object) => Ok(object),
            other => Err(format!("{:#}", merged(json!(other), json!({"metadata": {"managedFields": null}})))),
        })
        .await
    }

    /// Waits for a condition to have this `status/reason`, and `words` in its message.
    pub async fn until_it_says(
        &self,
        kind: Kind,
        name: &str,
        type_: &str,
        verdict: &str,
        words: &str,
    ) -> Value {
        self.until(kind, name, |object| {
            object.says(type_) == verdict && object.message(type_).contains(words)
        })
        .await
    }

    /// Waits for a Machine's deletion to be held for this `status/reason`.
    pub async fn until_held(&self, machine: &str, verdict: &str, words: &str) -> Value {
        self.until_it_says(MACHINE, machine, "Deleting", verdict, words).await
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
