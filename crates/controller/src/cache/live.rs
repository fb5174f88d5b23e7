//! Calls to the API server about a cached kind. Every write is pinned to the object that was seen.

use std::sync::Arc;

use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
};
use machinist_api::Name;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Cache, Cached, Decoded, by_name, merge_patch};
use crate::error::{Error, Result, is_not_found};

/// What a delete insists on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Precondition {
    /// The same object, in any version.
    Uid,
    /// The same object, unchanged.
    ResourceVersion,
}

impl<K: Cached> Cache<K> {
    pub(crate) fn api(&self, namespace: &str) -> Api<Decoded<K>> {
        if namespace.is_empty() {
            Api::all_with(self.client.clone(), &self.dyntype)
        } else {
            Api::namespaced_with(self.client.clone(), namespace, &self.dyntype)
        }
    }

    /// Reads an object from the API server.
    pub(crate) async fn fetch(&self, name: &Name) -> Result<Option<Arc<K>>> {
        match self.api(&name.namespace).get(&name.name).await {
            Ok(object) => self.require_valid(object).map(Some),
            Err(error) if is_not_found(&error) => Ok(None),
            Err(error) => Err(self.failure("read", name, &error)),
        }
    }

    /// The same, for a role that may list and may not get.
    pub(crate) async fn fetch_by_list(&self, name: &Name) -> Result<Option<Arc<K>>> {
        let selection = ListParams::default().fields(&by_name(&name.name));
        let found = self.fetch_selected(&name.namespace, selection, |_| true).await?.pop();
        found.map(|object| self.require_valid(object)).transpose()
    }

    /// Reads the wanted objects of a namespace from the API server.
    pub(crate) async fn fetch_all(
        &self,
        namespace: &str,
        wanted: impl Fn(&Decoded<K>) -> bool,
    ) -> Result<Vec<Decoded<K>>> {
        self.fetch_selected(namespace, ListParams::default(), wanted).await
    }

    /// The same. It fails if one of them cannot be decoded.
    pub(crate) async fn fetch_valid(
        &self,
        namespace: &str,
        wanted: impl Fn(&Decoded<K>) -> bool,
    ) -> Result<Vec<Arc<K>>> {
        self.fetch_all(namespace, wanted).await?.into_iter().map(|it| self.require_valid(it)).collect()
    }

    /// Reads the wanted objects of those that the API server selects.
    pub(crate) async fn fetch_selected(
        &self,
        namespace: &str,
        selection: ListParams,
        wanted: impl Fn(&Decoded<K>) -> bool,
    ) -> Result<Vec<Decoded<K>>> {
        let _turn = self.lists.acquire().await;
        let (api, mut params, mut found) = (self.api(namespace), selection.limit(500), Vec::new());
        loop {
            let page = api.list(&params).await.map_err(|error| self.list_failure(&error))?;
            found.extend(page.items.into_iter().filter(&wanted));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(found);
            }
        }
    }

    /// Creates an object from `content`, which is in `api_version`. False if its name is taken.
    pub(crate) async fn create(&self, name: &Name, api_version: &str, mut content: Value) -> Result<bool> {
        let header = [("apiVersion", api_version), ("kind", &K::kind(&self.dyntype))]
            .map(|(key, it)| (key.into(), json!(it)));
        if let Value::Object(content) = &mut content {
            content.extend(header);
        }
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let path =
            format!("/{root}/{api_version}/namespaces/{}/{}", name.namespace, K::plural(&self.dyntype));
        let answer = match Request::new(path).create(&PostParams::default(), content.to_string().into()) {
            Ok(request) => self.client.request_text(request).await,
            Err(error) => Err(kube::Error::BuildRequest(error)),
        };
        match answer {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(false),
            answer => answer.map(|_| true).map_err(|error| self.failure("create", name, &error)),
        }
    }

    /// Deletes an object. Returns it if finalizers keep it.
    pub(crate) async fn delete(&self, object: &K, precondition: Precondition) -> Result<Option<Arc<K>>> {
        let name = Name::of(object);
        let resource_version =
            object.resource_version().filter(|_| precondition == Precondition::ResourceVersion);
        let params =
            DeleteParams::default().preconditions(Preconditions { uid: object.uid(), resource_version });
        match self.api(&name.namespace).delete(&name.name, &params).await {
            Ok(answer) => {
                let kept = answer.left().filter(|kept| !kept.finalizers().is_empty());
                kept.inspect(|kept| self.remember(kept)).map(|kept| self.require_valid(kept)).transpose()
            }
            Err(error) if is_not_found(&error) => Ok(None),
            Err(error) => Err(self.failure("delete", &name, &error)),
        }
    }

    pub(crate) fn require_valid(&self, object: Decoded<K>) -> Result<Arc<K>> {
        match object {
            Decoded::Valid(object) => Ok(object),
            Decoded::Invalid(remains) => {
                let (kind, name) =
                    (K::kind(&self.dyntype), remains.metadata.name.as_deref().unwrap_or_default());
                Err(Error::Failed(format!("{kind} {name} cannot be decoded: {}", remains.cause)))
            }
        }
    }

    fn list_failure(&self, error: &kube::Error) -> Error {
        Error::api(format_args!("list {}", K::plural(&self.dyntype)), error)
    }

    fn failure(&self, verb: &str, name: &Name, error: &kube::Error) -> Error {
        Error::api(format_args!("{verb} {} {}", K::kind(&self.dyntype), name.name), error)
    }
}

impl<K: Cached + PartialEq + Serialize> Cache<K> {
    /// Creates an object, unless one of its name exists.
    pub(crate) async fn ensure(&self, object: &K) -> Result<()> {
        let name = Name::of(object);
        if self.get(&name).is_none() {
            self.create(&name, &K::api_version(&self.dyntype), json!(object)).await?;
        }
        Ok(())
    }

    /// Creates an object that was just seen not to exist.
    pub(crate) async fn insert(&self, object: &K) -> Result<()> {
        let is_new = self.create(&Name::of(object), &K::api_version(&self.dyntype), json!(object)).await?;
        if is_new { Ok(()) } else { Err(Error::Stale) }
    }

    /// Stores what `edit` changes outside the status, if anything, and brings `object` up to date.
    pub(crate) async fn update(&self, object: &mut Arc<K>, edit: impl FnOnce(&mut K)) -> Result<()> {
        self.patch(object, edit, None).await
    }

    /// Stores what `edit` changes in the status, if anything, and brings `object` up to date.
    pub(crate) async fn update_status(&self, object: &mut Arc<K>, edit: impl FnOnce(&mut K)) -> Result<()> {
        self.patch(object, edit, Some("status")).await
    }

    async fn patch(
        &self,
        object: &mut Arc<K>,
        edit: impl FnOnce(&mut K),
        subresource: Option<&str>,
    ) -> Result<()> {
        let mut wanted = K::clone(object);
        edit(&mut wanted);
        if wanted == **object {
            return Ok(());
        }
        let difference =
            merge_patch::between(&**object, &wanted).map_err(|error| Error::Failed(error.to_string()))?;
        let Some(Value::Object(mut patch)) = difference else {
            return Ok(());
        };
        if let Value::Object(metadata) = patch.entry("metadata").or_insert(json!({})) {
            metadata.insert("uid".into(), json!(wanted.uid()));
            metadata.insert("resourceVersion".into(), json!(wanted.resource_version()));
        }
        let (name, params) = (Name::of(&wanted), PatchParams::default());
        let (api, patch) = (self.api(&name.namespace), Patch::Merge(patch));
        let answer = match subresource {
            Some(subresource) => api.patch_subresource(subresource, &name.name, &params, &patch).await,
            None => api.patch(&name.name, &params, &patch).await,
        };
        let written = answer.map_err(|error| {
            if is_not_found(&error) { Error::Stale } else { self.failure("update", &name, &error) }
        })?;
        self.remember(&written);
        *object = self.require_valid(written)?;
        Ok(())
    }
}
