//! Reads and writes objects on the API server. Every patch and delete has a precondition on the object's UID.
//! A patch also has a precondition on the resource version.

mod conflicts;
mod decoded;
mod list;
mod merge_patch;
mod watch;

use std::{cmp::Ordering, fmt::Debug, hash::Hash, sync::Arc};

use conflicts::Conflicts;
pub use decoded::{Decoded, Undecodable};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{
        DeleteParams, GetParams, ListParams, ObjectMeta, PartialObjectMeta, Patch, PatchParams, PostParams,
        Preconditions,
    },
    core::Request,
};
pub(crate) use list::Detail;
use list::PageSize;
use machinist_api::Name;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

pub use watch::Handler;
pub(crate) use watch::list_params;

use crate::{
    error::{Error, Result, is_not_found},
    memory::{self, MemoryLimit, Reservation},
    meta::can_be_name,
};

/// An API server may decode every object of a kind to answer one list. Many concurrent lists would all time
/// out.
const MAX_CONCURRENT_LISTS: usize = 2;

/// The bounds that a type needs to be read from the API server and cached.
pub trait KubeObject:
    Resource<DynamicType: Clone + Debug + Eq + Hash + Unpin>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl<K> KubeObject for K where
    K: Resource<DynamicType: Clone + Debug + Eq + Hash + Unpin>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

/// The field selector that matches objects with this name.
pub fn by_name(name: &str) -> String {
    format!("metadata.name={name}")
}

/// Compares two resource versions of one kind. Returns `None` if a version is not an integer.
pub fn compare_versions(left: &str, right: &str) -> Option<Ordering> {
    Some(left.parse::<u128>().ok()?.cmp(&right.parse().ok()?))
}

/// What must be unchanged for a delete to succeed.
#[derive(Clone, Copy, PartialEq)]
pub enum Precondition {
    /// The same object, in any version.
    Uid,
    /// The same object, in the same version.
    ResourceVersion,
}

/// An uncached client for one kind.
pub struct ApiClient<K: KubeObject> {
    client: Client,
    dyntype: K::DynamicType,
    lists: Semaphore,
    page_size: PageSize,
    conflicts: Conflicts,
    memory: Option<Accounting<K>>,
}

struct Accounting<K> {
    limit: MemoryLimit,
    estimate: fn(&K) -> usize,
}

impl<K: KubeObject<DynamicType = ()>> ApiClient<K> {
    /// For a kind that is known at compile time.
    pub fn new(client: &Client) -> Self {
        Self::with_type(client, ())
    }

    /// Like [`new`](Self::new). The objects of a list, or of a cache with this client, count towards `limit`.
    pub fn limited(client: &Client, limit: &MemoryLimit) -> Self
    where
        K: Serialize,
    {
        let memory = Some(Accounting { limit: limit.clone(), estimate: memory::estimate });
        Self { memory, ..Self::new(client) }
    }
}

impl<K: KubeObject> ApiClient<K> {
    /// For a kind that is known only at run time.
    pub fn with_type(client: &Client, dyntype: K::DynamicType) -> Self {
        Self {
            client: client.clone(),
            dyntype,
            lists: Semaphore::new(MAX_CONCURRENT_LISTS),
            page_size: PageSize::default(),
            conflicts: Conflicts::default(),
            memory: None,
        }
    }

    /// An empty reservation from this client's memory limit, for objects that the caller keeps.
    pub fn reserve(&self) -> Reservation {
        self.memory.as_ref().map(|memory| memory.limit.reserve()).unwrap_or_default()
    }

    /// How much an object counts towards this client's memory limit.
    pub fn size_of(&self, object: &Decoded<K>) -> usize {
        self.memory.as_ref().map_or(0, |memory| match object {
            Decoded::Valid(object) => (memory.estimate)(object),
            Decoded::Invalid(invalid) => {
                memory::estimate(&invalid.metadata).saturating_add(invalid.cause.len())
            }
        })
    }

    /// Which kind this client is for.
    pub fn dyntype(&self) -> &K::DynamicType {
        &self.dyntype
    }

    /// kube's own client for `namespace`, or for all namespaces if it is empty.
    pub fn kube_api(&self, namespace: &str) -> Api<Decoded<K>> {
        if namespace.is_empty() {
            Api::all_with(self.client.clone(), &self.dyntype)
        } else {
            Api::namespaced_with(self.client.clone(), namespace, &self.dyntype)
        }
    }

    fn request(&self, namespace: &str) -> Request {
        Request::new(K::url_path(&self.dyntype, Some(namespace).filter(|namespace| !namespace.is_empty())))
    }

    /// Reads one object. The name may come from any text field: no object has a name that is not valid in a URL.
    pub async fn get(&self, name: &Name) -> Result<Option<Arc<K>>> {
        if !can_be_name(name) {
            return Ok(None);
        }
        match self.kube_api(&name.namespace).get(&name.name).await {
            Ok(object) => self.require_valid(object).map(Some),
            Err(error) if is_not_found(&error) => Ok(None),
            Err(error) => Err(self.failure("read", name, &error)),
        }
    }

    /// Reads only the metadata of one object.
    pub async fn get_metadata(&self, name: &Name) -> kube::Result<ObjectMeta> {
        let request = self.request(&name.namespace).get_metadata(&name.name, &GetParams::default());
        let object: Decoded<PartialObjectMeta<K>> =
            self.client.request(request.map_err(kube::Error::BuildRequest)?).await?;
        Ok(object.meta().clone())
    }

    /// Reads one object with a list request. Use this where RBAC allows `list` but not `get`.
    pub async fn get_by_list(&self, name: &Name) -> Result<Option<Arc<K>>> {
        if !can_be_name(name) {
            return Ok(None);
        }
        let selectors = ListParams::default().fields(&by_name(&name.name));
        let found = self.list_selected(&name.namespace, selectors, |_| true).await?.pop();
        found.map(|object| self.require_valid(object)).transpose()
    }

    /// Lists a namespace, and keeps the `wanted` objects.
    pub async fn list(
        &self,
        namespace: &str,
        wanted: impl Fn(&Decoded<K>) -> bool + Send + Sync,
    ) -> Result<Vec<Decoded<K>>> {
        self.list_pages(namespace, ListParams::default(), &wanted).await
    }

    /// Like [`list`](Self::list), but fails if a wanted object cannot be decoded.
    pub async fn list_valid(
        &self,
        namespace: &str,
        wanted: impl Fn(&Decoded<K>) -> bool + Send + Sync,
    ) -> Result<Vec<Arc<K>>> {
        self.list(namespace, wanted).await?.into_iter().map(|it| self.require_valid(it)).collect()
    }

    /// Like [`list`](Self::list), with selectors that the API server applies first.
    pub async fn list_selected(
        &self,
        namespace: &str,
        selectors: ListParams,
        wanted: impl Fn(&Decoded<K>) -> bool + Send + Sync,
    ) -> Result<Vec<Decoded<K>>> {
        self.list_pages(namespace, selectors, &wanted).await
    }

    async fn list_pages(
        &self,
        namespace: &str,
        selectors: ListParams,
        wanted: &(dyn Fn(&Decoded<K>) -> bool + Sync),
    ) -> Result<Vec<Decoded<K>>> {
        let _permit = self.lists.acquire().await;
        let (mut found, mut memory) = (Vec::new(), self.reserve());
        let keep = |object| {
            if wanted(&object) {
                memory.grow(self.size_of(&object))?;
                found.push(object);
            }
            Ok(())
        };
        let listed = self.for_each_decoded(namespace, selectors, keep).await;
        listed.map_err(|error| Error::api(format_args!("list {}", K::plural(&self.dyntype)), &error))?;
        Ok(found)
    }

    /// Creates an object from `content`, which is in `api_version`. Returns false if the object already
    /// exists.
    pub async fn create_from_json(&self, name: &Name, api_version: &str, mut content: Value) -> Result<bool> {
        let header = [("apiVersion", api_version), ("kind", &K::kind(&self.dyntype))]
            .map(|(key, it)| (key.into(), json!(it)));
        if let Value::Object(content) = &mut content {
            content.extend(header);
        }
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let path =
            format!("/{root}/{api_version}/namespaces/{}/{}", name.namespace, K::plural(&self.dyntype));
        let response = match Request::new(path).create(&PostParams::default(), content.to_string().into()) {
            Ok(request) => self.client.request_text(request).await,
            Err(error) => Err(kube::Error::BuildRequest(error)),
        };
        match response {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(false),
            response => self.check_write("create", name, response).map(|_| true),
        }
    }

    /// Deletes an object. Returns the object if it still exists because it has finalizers.
    pub async fn delete(&self, object: &K, precondition: Precondition) -> Result<Option<Decoded<K>>> {
        let name = Name::of(object);
        let resource_version =
            object.resource_version().filter(|_| precondition == Precondition::ResourceVersion);
        let params =
            DeleteParams::default().preconditions(Preconditions { uid: object.uid(), resource_version });
        // The response is the object or a `Status`, which has no finalizers. kube's `delete` would parse it into a
        // tree first, and fail on a deeply nested object.
        let response = match self.request(&name.namespace).delete(&name.name, &params) {
            Ok(request) => self.client.request::<Decoded<K>>(request).await,
            Err(error) => Err(kube::Error::BuildRequest(error)),
        };
        match response {
            Err(error) if is_not_found(&error) => Ok(None),
            response => {
                Ok(Some(self.check_write("delete", &name, response)?)
                    .filter(|it| !it.finalizers().is_empty()))
            }
        }
    }

    /// Returns the object, or an error that says why it cannot be decoded.
    pub fn require_valid(&self, object: Decoded<K>) -> Result<Arc<K>> {
        match object {
            Decoded::Valid(object) => Ok(object),
            Decoded::Invalid(invalid) => {
                let (kind, name) =
                    (K::kind(&self.dyntype), invalid.metadata.name.as_deref().unwrap_or_default());
                Err(Error::Failed(format!("{kind} {name} cannot be decoded: {}", invalid.cause)))
            }
        }
    }

    /// Converts the response to a write. A conflict becomes [`Error::Stale`], unless it has happened many
    /// times in a row.
    fn check_write<T>(&self, action: &'static str, name: &Name, response: kube::Result<T>) -> Result<T> {
        match response {
            Ok(response) => {
                self.conflicts.reset(name, action);
                Ok(response)
            }
            Err(kube::Error::Api(status)) if status.code == 409 => {
                if self.conflicts.add(name, action) {
                    let error = self.failure(action, name, &kube::Error::Api(status));
                    Err(Error::Failed(format!("every attempt fails with a conflict (HTTP 409): {error}")))
                } else {
                    Err(Error::Stale)
                }
            }
            Err(error) => Err(self.failure(action, name, &error)),
        }
    }

    fn failure(&self, action: &str, name: &Name, error: &kube::Error) -> Error {
        Error::api(format_args!("{action} {} {}", K::kind(&self.dyntype), name.name), error)
    }
}

impl<K: KubeObject + PartialEq + Serialize> ApiClient<K> {
    /// Creates an object. Returns false if the object already exists.
    pub async fn create(&self, object: &K) -> Result<bool> {
        self.create_from_json(&Name::of(object), &K::api_version(&self.dyntype), json!(object)).await
    }

    /// Creates an object that the caller expects not to exist. Fails with [`Error::Stale`] if it exists.
    pub async fn create_new(&self, object: &K) -> Result<()> {
        if self.create(object).await? { Ok(()) } else { Err(Error::Stale) }
    }

    /// Patches the metadata and the spec with the changes that `edit` makes. Sends no request if there are
    /// none.
    pub async fn update(&self, object: &K, edit: impl FnOnce(&mut K)) -> Result<()> {
        let mut wanted = object.clone();
        edit(&mut wanted);
        self.patch(object, wanted, None).await.map(drop)
    }

    /// Patches the difference between `seen` and `wanted`. Returns the response, or `None` if there is no
    /// difference.
    pub(crate) async fn patch(
        &self,
        seen: &K,
        wanted: K,
        subresource: Option<&str>,
    ) -> Result<Option<Decoded<K>>> {
        if wanted == *seen {
            return Ok(None);
        }
        let difference =
            merge_patch::between(seen, &wanted).map_err(|error| Error::Failed(error.to_string()))?;
        drop(wanted);
        let Some(Value::Object(mut patch)) = difference else { return Ok(None) };
        tracing::debug!(kind = %K::kind(&self.dyntype), name = seen.name_any(), fields = merge_patch::field_names(&patch), "patching");
        if let Value::Object(metadata) = patch.entry("metadata").or_insert(json!({})) {
            metadata.insert("uid".into(), json!(seen.uid()));
            metadata.insert("resourceVersion".into(), json!(seen.resource_version()));
        }
        let (name, params) = (Name::of(seen), PatchParams::default());
        let (api, patch) = (self.kube_api(&name.namespace), Patch::Merge(patch));
        let (action, response) = match subresource {
            Some(part) => {
                ("update the status of", api.patch_subresource(part, &name.name, &params, &patch).await)
            }
            None => ("update", api.patch(&name.name, &params, &patch).await),
        };
        match response {
            Err(error) if is_not_found(&error) => Err(Error::Stale),
            response => self.check_write(action, &name, response).map(Some),
        }
    }
}
