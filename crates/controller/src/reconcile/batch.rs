//! Acting on many objects in one pass.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use kube::ResourceExt;
use machinist_runtime::{
    api::{Decoded, KubeObject, Precondition},
    cache::Cache,
    error::{Error, Result},
    meta::MetaExt,
    text::join_first_few,
};

use crate::index::Key;

pub(crate) const CALLS_AT_ONCE: usize = 16;
/// After this long no more calls are begun, so that a webhook that hangs leaves the pass time to report it.
const BUDGET: Duration = Duration::from_secs(10);

/// Tries every call before a failure counts, so that one object cannot hold back the rest.
pub(crate) async fn try_all(calls: Vec<impl Future<Output = Result<()>>>) -> Result<()> {
    let began = Instant::now();
    let in_time = |call| async move { if began.elapsed() < BUDGET { call.await } else { Err(Error::Stale) } };
    let calls: Vec<_> = calls.into_iter().map(in_time).collect();
    first_error(stream::iter(calls).buffer_unordered(CALLS_AT_ONCE).collect::<Vec<_>>().await)
}

/// A failure that is worth reporting hides one that is not.
pub(crate) fn first_error(outcomes: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let failures = outcomes.into_iter().filter_map(Result::err);
    failures.min_by_key(|error| (matches!(error, Error::Stale), error.to_string())).map_or(Ok(()), Err)
}

pub(crate) async fn delete<K: KubeObject>(
    cache: &Cache<K, Key>,
    objects: &[Arc<K>],
    precondition: Precondition,
) -> Result<()> {
    let delete = |object: Arc<K>| async move { cache.delete(&object, precondition).await.map(drop) };
    try_all(objects.iter().cloned().map(delete).collect()).await
}

/// The objects that a deletion waits for. The cache is believed when it shows some, and checked when it shows none.
pub(crate) async fn remaining<K: KubeObject>(
    cache: &Cache<K, Key>,
    (namespace, key): (&str, &Key),
    belongs: impl Fn(&Decoded<K>) -> bool + Send + Sync,
) -> Result<Vec<Decoded<K>>> {
    let cached: Vec<_> = cache.find(key).into_iter().map(Decoded::Valid).filter(&belongs).collect();
    if cached.is_empty() { cache.api.list(namespace, belongs).await } else { Ok(cached) }
}

/// Those that have yet to be deleted.
pub(crate) fn untouched<K: KubeObject>(objects: &[Decoded<K>]) -> Vec<Arc<K>> {
    objects.iter().filter_map(Decoded::valid).filter(|object| !object.is_deleting()).cloned().collect()
}

/// Names those that a deletion still waits for, if there are any.
pub(crate) fn awaited<K: KubeObject>(cache: &Cache<K, Key>, objects: &[Decoded<K>]) -> Option<String> {
    let names = join_first_few(objects.iter().map(ResourceExt::name_any), ", ");
    (!objects.is_empty()).then(|| format!("waiting for these {}s to go: {names}", K::kind(cache.dyntype())))
}
