use std::sync::Arc;

use kube::{Client, ResourceExt, api::ApiResource, runtime::watcher};
use machinist_api::{Name, ProviderRef};
use tokio_util::task::AbortOnDropHandle;

use super::{Contract, Owner, ProviderObject};
use crate::{
    cache::{Cache, Change, Precondition},
    error::{Error, Result},
    meta::MetaExt,
};

/// One kind of provider object, watched for as long as this lives.
pub(crate) struct ProviderKind {
    pub objects: Arc<Cache<ProviderObject>>,
    pub contract: Contract,
    _watch: AbortOnDropHandle<()>,
}

impl ProviderKind {
    pub(crate) fn watch(
        client: Client,
        namespace: &str,
        (resource, contract): (ApiResource, Contract),
        on_change: impl Fn(&Cache<ProviderObject>, Change<ProviderObject>) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let objects = Cache::new(client, Arc::new(resource));
        let view = Arc::clone(&objects);
        let watch =
            objects.spawn(namespace, watcher::Config::default(), move |change| on_change(&view, change));
        Arc::new(Self { objects, contract, _watch: watch })
    }

    pub(crate) fn reference(&self, name: &str) -> ProviderRef {
        let resource = self.objects.dyntype();
        ProviderRef { api_group: resource.group.clone(), kind: resource.kind.clone(), name: name.into() }
    }

    pub(crate) fn cached(&self, name: &Name) -> Result<Option<Arc<ProviderObject>>> {
        if self.objects.outage().is_some() {
            return Err(Error::Stale);
        }
        self.objects.get(name).map(|object| self.objects.require_valid(object)).transpose()
    }

    /// Like [`cached`](Self::cached), but an absence is checked with the API server.
    pub(crate) async fn confirmed(&self, name: &Name) -> Result<Option<Arc<ProviderObject>>> {
        match self.cached(name)? {
            None if self.objects.fetch(name).await?.is_some() => Err(Error::Stale),
            object => Ok(object),
        }
    }

    pub(crate) async fn adopt(&self, object: &mut Arc<ProviderObject>, owner: &Owner) -> Result<()> {
        self.objects.update(object, |object| owner.set_on(object)).await
    }

    /// Deletes the object as it was seen. Returns it while its provider is still at work.
    pub(crate) async fn delete(
        &self,
        mut object: Arc<ProviderObject>,
        owner: &Owner,
    ) -> Result<Option<Arc<ProviderObject>>> {
        if object.is_deleting() {
            return Ok(Some(object));
        }
        // Some providers drop their finalizer and leave the instance if they find no owner.
        if !object.finalizers().is_empty() {
            self.adopt(&mut object, owner).await?;
        }
        self.objects.delete(&object, Precondition::ResourceVersion).await
    }
}
