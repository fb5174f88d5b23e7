//! The ConfigMaps and Secrets that sets refer to. Only their metadata is cached, because manifests can be large.

use std::{collections::BTreeMap, fmt::Write, sync::Arc};

use aws_lc_rs::digest::{Context as Hasher, SHA256};
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{Client, api::ApiResource, runtime::watcher};
use machinist_api::{
    Name,
    condition::reasons,
    resource_set::{ResourceKind, ResourceRef, SECRET_TYPE},
};
use machinist_runtime::{
    api::{ApiClient, by_name},
    cache::Cache,
    error::Error,
    listeners::Listeners,
    meta::is_valid_name,
    weak_map::WeakMap,
};
use tokio_util::task::AbortOnDropHandle;

use super::Problem;
use crate::infrastructure::provider::ProviderObject;

pub(super) struct Sources {
    client: Client,
    config_maps: ApiClient<ConfigMap>,
    secrets: ApiClient<Secret>,
    config_map_watches: WeakMap<SourceWatch>,
    secret_watches: WeakMap<SourceWatch>,
    /// Called with the namespace and the resource that may have changed.
    pub changes: Arc<Listeners<(String, ResourceRef)>>,
}

/// A cache of one ConfigMap or Secret. The watch stops when this value is dropped.
pub(super) struct SourceWatch {
    /// This type has no field for the data.
    pub cache: Arc<Cache<ProviderObject>>,
    _watch: AbortOnDropHandle<()>,
}

/// The values of a ConfigMap or a Secret, by their keys.
pub(super) struct Content(pub BTreeMap<String, Vec<u8>>);

impl Sources {
    pub(super) fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            config_maps: ApiClient::new(client),
            secrets: ApiClient::new(client),
            config_map_watches: WeakMap::default(),
            secret_watches: WeakMap::default(),
            changes: Arc::default(),
        }
    }

    /// Returns `None` if no object can have the resource's name. A Secret of another type is never in the cache, so
    /// a set cannot become its owner.
    pub(super) fn watch(&self, namespace: &str, resource: &ResourceRef) -> Option<Arc<SourceWatch>> {
        let name = Some(Name::new(namespace, &resource.name)).filter(is_valid_name)?;
        let (watches, kind, fields) = match resource.kind {
            ResourceKind::ConfigMap => {
                (&self.config_map_watches, ApiResource::erase::<ConfigMap>(&()), by_name(&name.name))
            }
            ResourceKind::Secret => {
                let fields = format!("{},type={SECRET_TYPE}", by_name(&name.name));
                (&self.secret_watches, ApiResource::erase::<Secret>(&()), fields)
            }
        };
        Some(watches.get_or_insert_with(&name, || {
            let cache = Cache::new(ApiClient::with_type(&self.client, Arc::new(kind)));
            let changed = (namespace.to_owned(), resource.clone());
            cache.on_any_change(&self.changes, move |changes| changes.notify(&changed));
            let watch = cache.spawn_watch(namespace, watcher::Config::default().fields(&fields));
            SourceWatch { cache, _watch: watch }
        }))
    }

    /// Reads a resource from the API server.
    pub(super) async fn read(&self, namespace: &str, resource: &ResourceRef) -> Result<Content, Problem> {
        let name = Name::new(namespace, &resource.name);
        let failed = |error: Error| Problem::temporary(reasons::INTERNAL_ERROR, error.to_string());
        let missing = || Problem::lasting(reasons::OBJECT_DOES_NOT_EXIST, "it does not exist");
        let values = match resource.kind {
            ResourceKind::ConfigMap => {
                let found = self.config_maps.get_by_list(&name).await.map_err(failed)?.ok_or_else(missing)?;
                match Arc::unwrap_or_clone(found) {
                    ConfigMap { data: Some(data), .. } => {
                        data.into_iter().map(|(key, text)| (key, text.into_bytes())).collect()
                    }
                    // kubectl puts a file in UTF-16 here.
                    ConfigMap { binary_data, .. } => bytes(binary_data),
                }
            }
            ResourceKind::Secret => {
                let found = self.secrets.get_by_list(&name).await.map_err(failed)?.ok_or_else(missing)?;
                // Otherwise, whoever can create a set could send any Secret of the namespace to their own cluster.
                if found.type_.as_deref() != Some(SECRET_TYPE) {
                    let message = format!("its type must be {SECRET_TYPE}");
                    return Err(Problem::lasting(reasons::WRONG_SECRET_TYPE, message));
                }
                bytes(Arc::unwrap_or_clone(found).data)
            }
        };
        Ok(Content(values))
    }
}

fn bytes(data: Option<BTreeMap<String, ByteString>>) -> BTreeMap<String, Vec<u8>> {
    data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect()
}

impl Content {
    /// The same hash as Cluster API stores, so that a handover applies nothing again.
    pub(super) fn hash(&self) -> String {
        let mut hasher = Hasher::new(&SHA256);
        self.0.values().for_each(|value| hasher.update(value));
        hasher.finish().as_ref().iter().fold("sha256:".into(), |mut text, byte| {
            let _ = write!(text, "{byte:02x}");
            text
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_of_the_values_in_the_order_of_their_keys() {
        let content = Content([("y".into(), b"c".into()), ("x".into(), b"ab".into())].into());
        let of_abc = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(content.hash(), of_abc);
    }
}
