//! The Secrets that hold a cloud's credentials. Each is kept, by a finalizer, until no instance needs it: a namespace
//! that is deleted would otherwise lose the only way to its instances first.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt, runtime::watcher};
use machinist_actuator::{Credentials, Error as ActuatorError};
use machinist_api::{Name, keys};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use tokio_util::task::AbortOnDropHandle;

use super::{CloudKind, cloud::secret_of};
use crate::{
    Context,
    cache::{Cache, Change, Decoded},
    error::{Error, Result},
    meta::{MetaExt, is_valid_name},
    provider::{ProviderKind, ProviderObject},
    queue::{Next, Queue, Reconciler},
    secret,
    shared::WeakMap,
};

/// Nothing wakes a Secret when someone else takes the finalizer off its last object.
const RECHECK_WHEN_DELETED: Duration = Duration::from_secs(30);

pub(crate) struct CredentialsCache {
    /// The finalizer, and the label that puts a Secret in `kept`.
    mark: String,
    pub kept: Arc<Cache<Secret>>,
    pub queue: Arc<Queue>,
    locks: WeakMap<RwLock<()>>,
}

impl CredentialsCache {
    pub(super) fn new(cloud: &str, client: Client) -> Self {
        let mark = format!("{}{cloud}-credentials", keys::OWN_PREFIX);
        Self { mark, kept: Cache::new(client, ()), queue: Queue::new(), locks: WeakMap::default() }
    }

    pub(crate) fn watch(&self, namespace: &str) -> AbortOnDropHandle<()> {
        let (queue, kept) = (self.queue.clone(), self.kept.clone());
        self.kept.spawn(
            namespace,
            watcher::Config::default().labels(&self.mark),
            move |change| match change {
                Change::Object { name, .. } => queue.wake(name),
                Change::Everything => queue.wake_all(kept.all().map(|secret| Name::of(&secret))),
            },
        )
    }

    pub(super) async fn read(&self, name: &Name, cluster: &str) -> Result<Credentials> {
        let secret = self.find(name).await?;
        secret::require_cluster_secret(name, &secret, cluster)
            .map_err(|refusal| Error::Failed(refusal.message))?;
        let data = secret.data.iter().flatten().map(|(key, value)| (key.clone(), value.0.clone()));
        Ok(Credentials::new(name.clone(), data.collect()))
    }

    /// Keeps the Secret that `object` names. It is not let go while the guard lives, which gives a new object the time
    /// to get the finalizer that shows its need.
    pub(super) async fn keep(
        &self,
        object: &ProviderObject,
    ) -> Result<Option<OwnedRwLockReadGuard<()>>, ActuatorError> {
        let Some(name) = secret_of(&Name::of(object), &object.spec.to_value()) else { return Ok(None) };
        let guard = self.lock(&name).read_owned().await;
        let mut secret = self.find(&name).await?;
        if secret.is_deleting() && !object.has_finalizer(keys::instance::FINALIZER) {
            let why = format!("Secret {} is being deleted, so no new instance is made with it", name.name);
            return Err(ActuatorError::Blocked(why));
        }
        let mark = |secret: &mut Secret| {
            secret.add_finalizer(&self.mark);
            secret.labels_mut().entry(self.mark.clone()).or_default();
        };
        self.kept.update(&mut secret, mark).await?;
        Ok(Some(guard))
    }

    /// For when an object's instance has gone.
    pub(super) fn reconsider(&self, object: &ProviderObject) {
        self.queue.wake_all(secret_of(&Name::of(object), &object.spec.to_value()));
    }

    async fn find(&self, name: &Name) -> Result<Arc<Secret>> {
        let secret = match self.kept.synced().await?.get(name) {
            Some(kept) => Some(self.kept.require_valid(kept)?),
            None if is_valid_name(name) => self.kept.fetch(name).await?,
            None => None,
        };
        secret.ok_or_else(|| {
            Error::Failed(format!("Secret {}, for the credentials, does not exist", name.name))
        })
    }

    fn lock(&self, name: &Name) -> Arc<RwLock<()>> {
        self.locks.get_or_insert_with(name, RwLock::default)
    }
}

/// Lets go of a Secret that is no longer needed.
pub(crate) struct Keeper {
    pub context: Arc<Context>,
    pub cloud: Arc<CloudKind>,
    pub kind: Arc<ProviderKind>,
}

impl Reconciler for Keeper {
    type Object = Secret;
    /// The version that the Secret's users were last woken for.
    type Memory = Option<String>;

    async fn reconcile(&self, mut secret: Arc<Secret>, announced: &mut Option<String>) -> Result<Next> {
        let (keyring, name) = (&self.cloud.keyring, Name::of(&*secret));
        let objects = self.kind.objects.synced().await?;
        let needs_it = |object: &Decoded<ProviderObject>| {
            let names_it =
                |it: &Arc<ProviderObject>| secret_of(&name, &it.spec.to_value()).as_ref() == Some(&name);
            object.namespace().as_ref() == Some(&name.namespace)
                && object.has_finalizer(keys::instance::FINALIZER)
                && object.valid().is_none_or(names_it)
        };
        let users = || objects.all().filter(needs_it).map(|object| Name::of(&object));
        if users().next().is_some() {
            if std::mem::replace(announced, secret.resource_version()) != *announced {
                users().for_each(|user| self.context.router.object_changed(&self.cloud.kind, user));
            }
            return Ok(if secret.is_deleting() {
                Next::after(RECHECK_WHEN_DELETED)
            } else {
                Next::default()
            });
        }
        let _guard = keyring.lock(&name).try_write_owned().map_err(|_| Error::Stale)?;
        if users().next().is_none() {
            let unmark = |secret: &mut Secret| {
                secret.remove_finalizer(&keyring.mark);
                secret.labels_mut().remove(&keyring.mark);
            };
            keyring.kept.update(&mut secret, unmark).await?;
        }
        Ok(Next::default())
    }
}
