use std::pin::pin;

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use http::{Method, Request, header::CONTENT_TYPE};
use kube::{Client, api::WatchEvent};
use machinist_sandbox::Kubectl;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Object,
    kinds::{Kind, POD_TEMPLATE},
};

const JSON: &str = "application/json";

/// Calls to an API server, with objects as JSON.
#[derive(Clone)]
pub struct Api(Client);

#[derive(Deserialize)]
struct List {
    items: Vec<Object>,
    #[serde(flatten)]
    list: Object,
}

impl Api {
    /// It calls as `kubectl`'s user.
    pub fn new(kubectl: &Kubectl) -> Result<Self> {
        kubectl.client().map(Self)
    }

    /// `content` needs no kind and no name.
    pub async fn create(&self, kind: Kind, name: &str, content: Value) -> Result<Object> {
        self.call(Method::POST, kind.path(), JSON, &whole(kind, name, content)).await
    }

    /// Creates the object, or overwrites it.
    pub async fn apply(&self, kind: Kind, name: &str, content: Value) -> Result<Object> {
        let path = format!("{}/{name}?fieldManager=stage&force=true", kind.path());
        self.call(Method::PATCH, path, "application/apply-patch+yaml", &whole(kind, name, content)).await
    }

    /// A merge patch. `target` is a name, perhaps followed by `/status`.
    pub async fn patch(&self, kind: Kind, target: &str, change: Value) -> Result<Object> {
        let path = format!("{}/{target}", kind.path());
        self.call(Method::PATCH, path, "application/merge-patch+json", &change).await
    }

    /// With no grace period. It does not mind if the object has gone.
    pub async fn delete(&self, kind: Kind, name: &str) -> Result<()> {
        let (path, options) = (format!("{}/{name}", kind.path()), json!({"gracePeriodSeconds": 0}));
        match self.send(Method::DELETE, path, JSON, &options).await {
            Err(error) if !is_refusal(&error, 404) => Err(error),
            _ => Ok(()),
        }
    }

    /// The object, as text.
    pub async fn get(&self, kind: Kind, name: &str) -> Result<Option<String>> {
        match self.send(Method::GET, format!("{}/{name}", kind.path()), JSON, &Value::Null).await {
            Err(error) if is_refusal(&error, 404) => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// The time, on the clock of [`Object::revision`].
    pub async fn revision(&self) -> Result<u64> {
        Ok(self.call(Method::GET, POD_TEMPLATE.path(), JSON, &Value::Null).await?.revision())
    }

    /// Reports each version of each object, and whether it has gone. It fails rather than miss one.
    pub(crate) async fn watch(&self, kind: Kind, mut on_event: impl FnMut(&Object, bool)) -> Result<()> {
        // From the watch cache. A list from etcd can be older than the start of a new kind's cache.
        let cached = format!("{}?resourceVersion=0", kind.path());
        let List { items, list } =
            serde_json::from_str(&self.send(Method::GET, cached, JSON, &Value::Null).await?)?;
        for object in &items {
            on_event(object, false);
        }
        let mut revision = list.revision();
        loop {
            let path =
                format!("{}?watch=true&allowWatchBookmarks=true&resourceVersion={revision}", kind.path());
            let mut events =
                pin!(self.0.request_events::<Object>(Request::get(path).body(Vec::new())?).await?);
            while let Some(event) = events.next().await.transpose()? {
                let (object, is_gone) = match event {
                    WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, false),
                    WatchEvent::Deleted(object) => (object, true),
                    WatchEvent::Bookmark(bookmark) => {
                        revision = bookmark.metadata.resource_version.parse()?;
                        continue;
                    }
                    WatchEvent::Error(status) => {
                        bail!("the watch on {}s broke: {}", kind.name, status.message)
                    }
                };
                revision = object.revision();
                on_event(&object, is_gone);
            }
        }
    }

    async fn call(&self, method: Method, path: String, type_: &str, body: &Value) -> Result<Object> {
        Ok(serde_json::from_str(&self.send(method, path, type_, body).await?)?)
    }

    async fn send(&self, method: Method, path: String, type_: &str, body: &Value) -> Result<String> {
        let body = if body.is_null() { Vec::new() } else { serde_json::to_vec(body)? };
        let request = Request::builder().method(&method).uri(&path).header(CONTENT_TYPE, type_).body(body)?;
        self.0.request_text(request).await.with_context(|| format!("{method} {path}"))
    }
}

/// Whether the API server answered with this code.
pub fn is_refusal(error: &anyhow::Error, code: u16) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == code)
}

fn whole(kind: Kind, name: &str, mut content: Value) -> Value {
    if let Value::Object(object) = &mut content {
        object.extend([("apiVersion".into(), kind.api_version.into()), ("kind".into(), kind.name.into())]);
        if let Value::Object(metadata) = object.entry("metadata").or_insert(json!({})) {
            metadata.insert("name".into(), name.into());
        }
    }
    content
}
