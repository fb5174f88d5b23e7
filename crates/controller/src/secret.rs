//! Reads the Secrets that users refer to by name. Each Secret has its own watch, so the other Secrets of its
//! namespace are not cached.

use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt, runtime::watcher};
use machinist_api::{Name, condition::reasons, keys};
use machinist_runtime::{
    api::{ApiClient, by_name},
    cache::Cache,
};
use tokio_util::task::AbortOnDropHandle;

use crate::reconcile::result::ConditionValue;

/// The maximum size of a kubeconfig or of bootstrap data. No cloud that we know accepts larger bootstrap
/// data.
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

/// Fails unless the Secret has Cluster API's Secret type, or the cluster-name label of `cluster`. Without
/// this check, anyone who can create a Machine could send any Secret of the namespace to their own instance,
/// or use the credentials in that Secret.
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
    let command = format!("kubectl label secret -n {namespace} {name} --overwrite {label}");
    Err(ConditionValue::no(
        reasons::SECRET_REFUSED,
        format!("Secret {name} is not labeled for this cluster; run: {command}"),
    ))
}

/// Returns the `value` key of the Secret. Fails if the Secret does not exist, does not pass
/// [`require_cluster_secret`], has no such key, or is too large.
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
    let problem = match value.map(|value| value.0.as_slice()) {
        Some(content) if content.len() <= MAX_KIB * 1024 => return Ok(content),
        Some(content) => format!("has {} bytes, which is larger than {MAX_KIB} KiB", content.len()),
        None => format!("has no key called {}", keys::SECRET_KEY),
    };
    Err(ConditionValue::no(reasons::SECRET_REFUSED, format!("Secret {} {problem}", name.name)))
}
