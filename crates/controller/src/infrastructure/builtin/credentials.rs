//! The Secrets that hold cloud credentials. A finalizer keeps each Secret until no instance needs it.
//! Otherwise, deleting a namespace would delete the Secret first, and the instances could no longer be
//! deleted.

use std::sync::Arc;

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt, runtime::watcher};
use machinist_actuator::{Credentials, Error as ActuatorError};
use machinist_api::{Name, keys};
use machinist_runtime::{
    api::ApiClient,
    cache::Cache,
    error::{Error, Result},
    meta::{MetaExt, is_valid_name},
    weak_map::WeakMap,
};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use super::cloud::secret_of;
use crate::{infrastructure::provider::ProviderObject, secret};

/// The value of [`keys::MOVE`] that tells our label from one that a user has set.
const OWN_MOVE_LABEL: &str = "machinist";

pub(crate) struct CredentialsCache {
    /// The name of the finalizer. It is also the key of the label that the watch of `secrets` selects.
    finalizer: String,
    pub secrets: Arc<Cache<Secret>>,
    /// One lock for each Secret. `protect` takes it for reading, and `release` for writing.
    locks: WeakMap<RwLock<()>>,
}

impl CredentialsCache {
    pub(super) fn new(cloud: &str, client: &Client) -> Self {
        let finalizer = format!("{}{cloud}-credentials", keys::OWN_PREFIX);
        Self { finalizer, secrets: Cache::new(ApiClient::new(client)), locks: WeakMap::default() }
    }

    pub(crate) fn watch(&self, namespace: &str) -> BoxFuture<'static, ()> {
        self.secrets.watch(namespace, watcher::Config::default().labels(&self.finalizer))
    }

    /// Removes our finalizer and labels from a Secret, unless `is_in_use` returns true. `is_in_use` is called
    /// under the lock, so that no object can start to use the Secret in the meantime.
    pub(crate) async fn release(&self, mut secret: Arc<Secret>, is_in_use: impl Fn() -> bool) -> Result<()> {
        let _guard = self.lock(&Name::of(&*secret)).try_write_owned().map_err(|_| Error::Stale)?;
        if is_in_use() {
            return Ok(());
        }
        let edit = |secret: &mut Secret| {
            secret.remove_finalizer(&self.finalizer);
            secret.labels_mut().retain(|key, value| {
                *key != self.finalizer && (key != keys::MOVE || value != OWN_MOVE_LABEL)
            });
        };
        self.secrets.update(&mut secret, edit).await
    }

    pub(super) async fn read(&self, name: &Name, cluster: &str) -> Result<Credentials> {
        let secret = self.find(name).await?;
        secret::require_cluster_secret(name, &secret, cluster)
            .map_err(|refusal| Error::Failed(refusal.message))?;
        let data = secret.data.iter().flatten().map(|(key, value)| (key.clone(), value.0.clone()));
        Ok(Credentials::new(name.clone(), data.collect()))
    }

    /// Adds our finalizer to the Secret that `object` refers to, and the label that makes `clusterctl move`
    /// move it. The finalizer is not removed while the returned guard exists. That gives the caller time to
    /// add a finalizer to `object`, which shows that the Secret is in use.
    pub(super) async fn protect(
        &self,
        object: &ProviderObject,
    ) -> Result<Option<OwnedRwLockReadGuard<()>>, ActuatorError> {
        let Some(name) = secret_of(&Name::of(object), &object.spec.to_value()) else { return Ok(None) };
        let guard = self.lock(&name).read_owned().await;
        let mut secret = self.find(&name).await?;
        if secret.is_deleting() && !object.has_finalizer(keys::instance::FINALIZER) {
            let why =
                format!("Secret {} is being deleted, so it cannot be used to create an instance", name.name);
            return Err(ActuatorError::Blocked(why));
        }
        let add_finalizer = |secret: &mut Secret| {
            secret.add_finalizer(&self.finalizer);
            secret.labels_mut().entry(self.finalizer.clone()).or_default();
            secret.labels_mut().entry(keys::MOVE.into()).or_insert_with(|| OWN_MOVE_LABEL.into());
        };
        self.secrets.update(&mut secret, add_finalizer).await?;
        Ok(Some(guard))
    }

    pub(super) async fn get(&self, name: &Name) -> Result<Option<Arc<Secret>>> {
        match self.secrets.synced().await?.get(name) {
            Some(cached) => self.secrets.api.require_valid(cached).map(Some),
            None if is_valid_name(name) => self.secrets.api.get(name).await,
            None => Ok(None),
        }
    }

    async fn find(&self, name: &Name) -> Result<Arc<Secret>> {
        let missing = || Error::Failed(format!("the credentials Secret {} does not exist", name.name));
        self.get(name).await?.ok_or_else(missing)
    }

    fn lock(&self, name: &Name) -> Arc<RwLock<()>> {
        self.locks.get_or_insert_with(name, RwLock::default)
    }
}
