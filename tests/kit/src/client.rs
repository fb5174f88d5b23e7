use std::pin::pin;

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use http::{Method, Request, header::CONTENT_TYPE};
use kube::{
    Api, Client,
    api::{DynamicObject, WatchEvent},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Object,
    kinds::{Kind, POD, POD_TEMPLATE, Scope},
    merged,
    object::EssentialFields,
};

/// The namespace in which the benchmark and the soak work.
pub const DEFAULT_NAMESPACE: &str = "default";
const JSON: &str = "application/json";

/// A client for one namespace of an API server, with objects as JSON.
#[derive(Clone)]
pub struct JsonClient {
    client: Client,
    /// `None` stands for all namespaces.
    namespace: Option<String>,
    decodes_all_fields: bool,
}

/// Which list a watch starts from.
#[derive(Clone, Copy)]
pub enum WatchStart {
    /// A consistent list, which includes every write that has been answered.
    Latest,
    /// The API server's watch cache, which can be slightly stale. Use this for a CRD that was just installed:
    /// a list from etcd can be older than the start of the new cache, and the watch would then fail.
    Cache,
}

/// What a watch reports.
pub(crate) enum Change<'a> {
    /// A version of an object, from the first list or from an event.
    Applied(&'a Value),
    Deleted(&'a Value),
    /// Every object in the first list has been reported.
    Synced,
}

#[derive(Deserialize)]
struct List<T> {
    /// The API server can encode an empty list as null.
    items: Option<Vec<T>>,
    metadata: Value,
}

impl JsonClient {
    /// A client that returns whole objects.
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { client, namespace: Some(namespace.into()), decodes_all_fields: true }
    }

    /// A client for [`DEFAULT_NAMESPACE`] that keeps only a few fields of the objects that writes and watches
    /// return. A load generator shares its cores with the manager that it measures, so it must decode little.
    pub fn with_essential_fields(client: Client) -> Self {
        Self { decodes_all_fields: false, ..Self::new(client, DEFAULT_NAMESPACE) }
    }

    /// The same client for another namespace.
    #[must_use]
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self.clone() }
    }

    /// The same client for lists and watches of all namespaces.
    #[must_use]
    pub fn in_all_namespaces(&self) -> Self {
        Self { namespace: None, ..self.clone() }
    }

    /// kube's own API for a kind, for the calls that this client lacks.
    pub fn api(&self, kind: Kind) -> Api<DynamicObject> {
        match self.namespace_of(kind) {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &kind.resource()),
            None => Api::all_with(self.client.clone(), &kind.resource()),
        }
    }

    /// Creates an object. `content` needs no apiVersion, kind or name.
    pub async fn create(&self, kind: Kind, name: &str, content: Value) -> Result<Value> {
        self.call(Method::POST, self.path(kind), JSON, &with_header(kind, name, content)).await
    }

    /// Creates or overwrites an object, with a server-side apply.
    pub async fn apply(&self, kind: Kind, name: &str, content: Value) -> Result<Value> {
        let path = format!("{}?fieldManager=testkit&force=true", self.object_path(kind, name)?);
        self.call(Method::PATCH, path, "application/apply-patch+yaml", &with_header(kind, name, content))
            .await
    }

    /// Sends a merge patch. `target` is a name, optionally followed by `/status`.
    pub async fn patch(&self, kind: Kind, target: &str, patch: Value) -> Result<Value> {
        self.call(Method::PATCH, self.object_path(kind, target)?, "application/merge-patch+json", &patch)
            .await
    }

    /// Deletes an object. `options` is a `DeleteOptions`.
    pub async fn delete(&self, kind: Kind, name: &str, options: Value) -> Result<()> {
        self.send(Method::DELETE, self.object_path(kind, name)?, JSON, &options).await.map(drop)
    }

    /// Deletes an object with no grace period, and succeeds if the object is already gone.
    pub async fn force_delete(&self, kind: Kind, name: &str) -> Result<()> {
        if_found(self.delete(kind, name, json!({"gracePeriodSeconds": 0})).await).map(drop)
    }

    /// Evicts a Pod, if its PodDisruptionBudget allows that.
    pub async fn evict(&self, pod: &str) -> Result<()> {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        let path = self.object_path(POD, pod)? + "/eviction";
        self.send(Method::POST, path, JSON, &eviction).await.map(drop)
    }

    /// Reads a whole object, if it exists.
    pub async fn get(&self, kind: Kind, name: &str) -> Result<Option<Value>> {
        let text = if_found(self.send(Method::GET, self.object_path(kind, name)?, JSON, &Value::Null).await)?;
        Ok(text.map(|text| text.parse()).transpose()?)
    }

    /// Reads all objects of a kind, whole.
    pub async fn list(&self, kind: Kind) -> Result<Vec<Value>> {
        Ok(self.list_as(kind, WatchStart::Latest).await?.items.unwrap_or_default())
    }

    /// etcd's current revision, for comparison with [`Object::revision`].
    pub async fn revision(&self) -> Result<u64> {
        Ok(self.call(Method::GET, self.path(POD_TEMPLATE), JSON, &Value::Null).await?.revision())
    }

    /// Reports every version of every object of a kind. Fails instead of listing again, which could miss one.
    pub(crate) async fn watch(
        &self,
        kind: Kind,
        start: WatchStart,
        report: impl FnMut(Change),
    ) -> Result<()> {
        if self.decodes_all_fields {
            self.watch_as::<Value>(kind, start, report).await
        } else {
            self.watch_as::<EssentialFields>(kind, start, report).await
        }
    }

    async fn watch_as<T: Clone + DeserializeOwned + Into<Value>>(
        &self,
        kind: Kind,
        start: WatchStart,
        mut report: impl FnMut(Change),
    ) -> Result<()> {
        let List { items, metadata } = self.list_as::<T>(kind, start).await?;
        for object in items.unwrap_or_default() {
            report(Change::Applied(&object.into()));
        }
        report(Change::Synced);
        let mut revision = json!({"metadata": metadata}).revision();
        loop {
            let path =
                format!("{}?watch=true&allowWatchBookmarks=true&resourceVersion={revision}", self.path(kind));
            let mut events =
                pin!(self.client.request_events::<T>(Request::get(path).body(Vec::new())?).await?);
            while let Some(event) = events.next().await.transpose()? {
                let (object, is_gone): (Value, _) = match event {
                    WatchEvent::Added(object) | WatchEvent::Modified(object) => (object.into(), false),
                    WatchEvent::Deleted(object) => (object.into(), true),
                    WatchEvent::Bookmark(bookmark) => {
                        revision = bookmark.metadata.resource_version.parse()?;
                        continue;
                    }
                    WatchEvent::Error(status) => {
                        bail!("the watch on {} failed: {}", kind.plural, status.message)
                    }
                };
                revision = object.revision();
                report(if is_gone { Change::Deleted(&object) } else { Change::Applied(&object) });
            }
        }
    }

    async fn list_as<T: DeserializeOwned>(&self, kind: Kind, start: WatchStart) -> Result<List<T>> {
        let query = match start {
            WatchStart::Latest => "",
            WatchStart::Cache => "?resourceVersion=0",
        };
        Ok(serde_json::from_str(&self.send(Method::GET, self.path(kind) + query, JSON, &Value::Null).await?)?)
    }

    async fn call(&self, method: Method, path: String, type_: &str, body: &Value) -> Result<Value> {
        let text = self.send(method, path, type_, body).await?;
        if self.decodes_all_fields {
            Ok(text.parse()?)
        } else {
            Ok(serde_json::from_str::<EssentialFields>(&text)?.into())
        }
    }

    async fn send(&self, method: Method, path: String, type_: &str, body: &Value) -> Result<String> {
        let body = if body.is_null() { Vec::new() } else { serde_json::to_vec(body)? };
        let request = Request::builder().method(&method).uri(&path).header(CONTENT_TYPE, type_).body(body)?;
        self.client.request_text(request).await.with_context(|| format!("{method} {path}"))
    }

    fn namespace_of(&self, kind: Kind) -> Option<&str> {
        match kind.scope {
            Scope::Cluster => None,
            Scope::Namespaced => self.namespace.as_deref(),
            Scope::Fixed(namespace) => Some(namespace),
        }
    }

    fn path(&self, kind: Kind) -> String {
        let root = if kind.group.is_empty() { "api" } else { "apis" };
        let scope = self.namespace_of(kind).map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        format!("/{root}/{}{scope}/{}", kind.api_version(), kind.plural)
    }

    fn object_path(&self, kind: Kind, name: &str) -> Result<String> {
        // With an empty name, the call would address the whole collection.
        ensure!(!name.is_empty(), "the name of the {} is empty", kind.kind);
        Ok(format!("{}/{name}", self.path(kind)))
    }
}

/// Whether the API server answered with this HTTP status code.
pub fn has_status_code(error: &anyhow::Error, code: u16) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == code)
}

/// Turns the answer "not found" into `None`.
pub fn if_found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if has_status_code(&error, 404) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn with_header(kind: Kind, name: &str, content: Value) -> Value {
    merged(content, json!({"apiVersion": kind.api_version(), "kind": kind.kind, "metadata": {"name": name}}))
}
