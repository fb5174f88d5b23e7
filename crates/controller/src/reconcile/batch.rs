//! Sends requests for many objects in one reconcile.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use kube::{ResourceExt, api::ListParams};
use machinist_runtime::{
    api::{Decoded, KubeObject, Precondition},
    cache::Cache,
    error::{Error, Result},
    meta::MetaExt,
    text::join_first_few,
};

use crate::index::Key;

pub(crate) const MAX_CONCURRENT_CALLS: usize = 16;
/// No new call starts after this time. If a webhook hangs, the reconcile then still has time to report the
/// error before the reconcile times out.
const TIME_LIMIT: Duration = Duration::from_secs(10);

/// Calls `call` for each item, concurrently. A failed call does not stop the other calls, so one object cannot block
/// the rest.
pub(crate) async fn try_each<T, F: Future<Output = Result<()>>>(
    items: Vec<T>,
    call: impl Fn(T) -> F,
) -> Result<()> {
    let (began, mut running, mut results) = (Instant::now(), FuturesUnordered::new(), Vec::new());
    for item in items {
        if running.len() == MAX_CONCURRENT_CALLS {
            results.extend(running.next().await);
        }
        if began.elapsed() >= TIME_LIMIT {
            results.push(Err(Error::Stale));
            break;
        }
        running.push(call(item));
    }
    results.extend(running.collect::<Vec<_>>().await);
    first_error(results)
}

/// Returns one of the errors, if there are any. [`Error::Failed`] is preferred to [`Error::Stale`], which the
/// status does not show.
pub(crate) fn first_error(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let failures = results.into_iter().filter_map(Result::err);
    failures.min_by_key(|error| (matches!(error, Error::Stale), error.to_string())).map_or(Ok(()), Err)
}

pub(crate) async fn delete<K: KubeObject>(
    cache: &Cache<K, Key>,
    objects: &[Arc<K>],
    precondition: Precondition,
) -> Result<()> {
    try_each(objects.to_vec(), |object| async move { cache.delete(&object, precondition).await.map(drop) })
        .await
}

/// Returns the objects that a deletion must still wait for. If the cache has none, they are listed from the
/// API server with `selectors`, because the cache may lack an object that was just created.
pub(crate) async fn remaining<K: KubeObject>(
    cache: &Cache<K, Key>,
    (namespace, key): (&str, &Key),
    selectors: ListParams,
    belongs: impl Fn(&Decoded<K>) -> bool + Send + Sync,
) -> Result<Vec<Decoded<K>>> {
    let cached: Vec<_> = cache.find(key).into_iter().map(Decoded::Valid).filter(&belongs).collect();
    if cached.is_empty() { cache.api.list_selected(namespace, selectors, belongs).await } else { Ok(cached) }
}

/// Returns the objects that have no deletion timestamp yet.
pub(crate) fn not_deleting<K: KubeObject>(objects: &[Decoded<K>]) -> Vec<Arc<K>> {
    objects.iter().filter_map(Decoded::valid).filter(|object| !object.is_deleting()).cloned().collect()
}

/// Returns a message that names the objects that a deletion waits for, or `None` if there are none.
pub(crate) fn waiting_message<K: KubeObject>(
    cache: &Cache<K, Key>,
    objects: &[Decoded<K>],
) -> Option<String> {
    let names = join_first_few(objects.iter().map(ResourceExt::name_any), ", ");
    (!objects.is_empty())
        .then(|| format!("waiting for these {}s to be deleted: {names}", K::kind(cache.dyntype())))
}
