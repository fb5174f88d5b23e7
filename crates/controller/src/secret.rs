//! Secrets that users name. Each is watched on its own, so unrelated Secrets cost nothing.

use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt, runtime::watcher};
use machinist_api::{Name, condition::reasons, keys};
use machinist_runtime::{
    api::{ApiClient, by_name},
    cache::Cache,
};
use tokio_util::task::AbortOnDropHandle;

use crate::reconcile::result::ConditionValue;

/// For a kubeconfig and for bootstrap data. No cloud that we know takes more of the latter.
const MAX_KIB: usize = 256;

/// Calls `on_change` whenever the Secret may have changed or the watch has failed, until the handle is dropped.
pub(crate) fn watch(
    client: &Client,
    name: &Name,
    on_change: impl Fn(&Cache<Secret>) + Clone + Send + Sync + 'static,
) -> AbortOnDropHandle<()> {
    let cache = Cache::new(ApiClient::new(client));
    cache.on_any_change(&cache, on_change);
    cache.spawn_watch(&name.namespace, watcher::Config::default().fields(&by_name(&name.name)))
}

/// Refuses a Secret that is not marked for Cluster API's use. Otherwise whoever can write a Machine could have any
/// Secret of the namespace delivered to a server of theirs, or used in their name.
pub(crate) fn require_cluster_secret(
    name: &Name,
    secret: &Secret,
    cluster: &str,
) -> Result<(), ConditionValue> {
    if secret.type_.as_deref() == Some(keys::SECRET_TYPE)
        || secret.labels().get(keys::CLUSTER_NAME).is_some_and(|label| label == cluster)
    {
        return Ok(());
    }
    let (Name { namespace, name }, label) = (name, format!("{}={cluster}", keys::CLUSTER_NAME));
    let remedy = format!("kubectl label secret -n {namespace} {name} --overwrite {label}");
    Err(ConditionValue::no(
        reasons::SECRET_REFUSED,
        format!("Secret {name} is not marked for this cluster; run: {remedy}"),
    ))
}

/// The content of the Secret called `name`, if it is marked.
pub(crate) fn content<'a>(
    name: &Name,
    secret: Option<&'a Secret>,
    cluster: &str,
) -> Result<&'a [u8], ConditionValue> {
    let absent =
        || ConditionValue::no(reasons::OBJECT_DOES_NOT_EXIST, format!("Secret {} does not exist", name.name));
    let secret = secret.ok_or_else(absent)?;
    require_cluster_secret(name, secret, cluster)?;
    let value = secret.data.as_ref().and_then(|data| data.get(keys::SECRET_KEY));
    let why = match value.map(|value| value.0.as_slice()) {
        Some(content) if content.len() <= MAX_KIB * 1024 => return Ok(content),
        Some(content) => format!("holds {} bytes, which is larger than {MAX_KIB} KiB", content.len()),
        None => format!("has no key called {}", keys::SECRET_KEY),
    };
    Err(ConditionValue::no(reasons::SECRET_REFUSED, format!("Secret {} {why}", name.name)))
}
