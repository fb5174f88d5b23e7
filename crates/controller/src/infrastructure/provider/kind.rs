use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use kube::{Client, ResourceExt, api::ApiResource, runtime::watcher};
use machinist_api::{Name, ProviderId, ProviderRef, machine::CLUSTER_UID};
use machinist_runtime::{
    api::{ApiClient, Precondition},
    cache::{Cache, Change},
    error::{Error, Result},
    meta::MetaExt,
};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{Contract, GroupKind, Owner, ProviderObject};
use crate::index::Key;

/// This is much longer than the delay between an object's deletion and the reconcile that the deletion
/// triggers.
const REMEMBER_DELETED_FOR: Duration = Duration::from_mins(5);

/// One kind of provider object and its cache. The watch stops when this value is dropped.
pub(crate) struct ProviderKind {
    pub objects: Arc<Cache<ProviderObject, Key>>,
    pub contract: Contract,
    /// The provider IDs of recently deleted objects, oldest first. A provider may set the provider ID just
    /// before its object is deleted, so that no reconcile sees the ID on the object.
    recently_deleted: Arc<Mutex<VecDeque<Deleted>>>,
    _watch: AbortOnDropHandle<()>,
}

struct Deleted {
    at: Instant,
    name: Name,
    controller_uid: String,
    provider_id: ProviderId,
}

impl ProviderKind {
    /// `subscribe` adds event handlers before the watch starts.
    pub(super) fn watch(
        client: &Client,
        namespace: &str,
        (resource, contract): (ApiResource, Contract),
        subscribe: impl FnOnce(&Cache<ProviderObject, Key>),
    ) -> Arc<Self> {
        let objects = Cache::indexed(ApiClient::with_type(client, Arc::new(resource)), ProviderObject::keys);
        let recently_deleted = Arc::default();
        objects.changes.subscribe(&recently_deleted, remember_if_deleted);
        subscribe(&objects);
        let watch = objects.spawn_watch(namespace, watcher::Config::default());
        Arc::new(Self { objects, contract, recently_deleted, _watch: watch })
    }

    pub(crate) fn group_kind(&self) -> GroupKind {
        GroupKind::from(&**self.objects.dyntype())
    }

    /// The last provider ID of a recently deleted object, if the owner with this UID was the object's
    /// controller.
    pub(super) fn last_provider_id(&self, name: &Name, controller_uid: &str) -> Option<ProviderId> {
        let recently_deleted = self.recently_deleted.lock();
        let last = recently_deleted.iter().rfind(|deleted| deleted.name == *name)?;
        (last.controller_uid == controller_uid).then(|| last.provider_id.clone())
    }

    pub(crate) fn reference(&self, name: &str) -> ProviderRef {
        let resource = self.objects.dyntype();
        ProviderRef { api_group: resource.group.clone(), kind: resource.kind.clone(), name: name.into() }
    }

    pub(crate) fn cached(&self, name: &Name) -> Result<Option<Arc<ProviderObject>>> {
        if self.objects.outage().is_some() {
            return Err(Error::Stale);
        }
        self.objects.get(name).map(|object| self.objects.api.require_valid(object)).transpose()
    }

    /// Like [`cached`](Self::cached), but if the object is not in the cache, confirms with the API server
    /// that the object does not exist.
    pub(crate) async fn confirmed(&self, name: &Name) -> Result<Option<Arc<ProviderObject>>> {
        match self.cached(name)? {
            None if self.objects.api.get(name).await?.is_some() => Err(Error::Stale),
            object => Ok(object),
        }
    }

    pub(crate) async fn adopt(&self, object: &mut Arc<ProviderObject>, owner: &Owner) -> Result<()> {
        self.objects.update(object, |object| owner.set_on(object)).await
    }

    /// Stores the cluster in which the Node of an object without a Machine was seen. The object has no cluster yet if
    /// it lost its Machine before machinist could store one.
    pub(crate) async fn remember_cluster(&self, object: &ProviderObject, cluster_uid: &str) -> Result<()> {
        self.objects.api.update(object, |object| object.set_annotation(CLUSTER_UID, cluster_uid)).await
    }

    /// Deletes the object, unless it has changed since it was read. Returns the object if it still exists,
    /// which means that its provider is still deleting it.
    pub(crate) async fn delete(
        &self,
        mut object: Arc<ProviderObject>,
        owner: &Owner,
    ) -> Result<Option<Arc<ProviderObject>>> {
        if object.is_deleting() {
            return Ok(Some(object));
        }
        // Adopt the object first. If it has no owner, some providers remove their finalizer without deleting
        // the instance.
        if !object.finalizers().is_empty() {
            self.adopt(&mut object, owner).await?;
        }
        self.objects.delete(&object, Precondition::ResourceVersion).await
    }
}

fn remember_if_deleted(recently_deleted: &Mutex<VecDeque<Deleted>>, change: &Change<ProviderObject>) {
    let Some((object, provider_id)) = change.deleted().and_then(|it| Some((it, it.provider_id()?))) else {
        return;
    };
    let controller_uid = object.controller().map(|owner| owner.uid.clone()).unwrap_or_default();
    let mut recently_deleted = recently_deleted.lock();
    while recently_deleted.pop_front_if(|deleted| deleted.at.elapsed() > REMEMBER_DELETED_FOR).is_some() {}
    recently_deleted.push_back(Deleted {
        at: Instant::now(),
        name: change.name.clone(),
        controller_uid,
        provider_id,
    });
}
