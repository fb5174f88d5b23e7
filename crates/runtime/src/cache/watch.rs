//! The list and watch loop that keeps a cache synced.

use std::{future::ready, pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture};
use kube::runtime::watcher::{self, Error, Event, watcher};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{Cache, IndexKey};
use crate::{
    api::KubeObject,
    error::describe,
    text::{MESSAGE_BYTES, sanitize},
};

const INITIAL_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

impl<K: KubeObject, I: IndexKey> Cache<K, I> {
    /// Keeps the cache synced with `namespace`, or with all namespaces if it is empty. The future never ends.
    pub fn watch(self: &Arc<Self>, namespace: &str, config: watcher::Config) -> BoxFuture<'static, ()> {
        let (cache, namespace) = (self.clone(), namespace.to_owned());
        Box::pin(async move { cache.watch_after(&namespace, config, || ready(Ok(()))).await })
    }

    /// Runs [`watch`](Self::watch) in a task, until the handle is dropped.
    pub fn spawn_watch(self: &Arc<Self>, namespace: &str, config: watcher::Config) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(self.watch(namespace, config)))
    }

    /// Like [`watch`](Self::watch), but runs `prepare` before each list. If that fails, the cache is not synced.
    ///
    /// Every failure is followed by a new list, so a cache is always up to date when an outage ends.
    pub async fn watch_after<F: Future<Output = Result<(), String>>>(
        &self,
        namespace: &str,
        config: watcher::Config,
        prepare: impl Fn() -> F,
    ) {
        let mut backoff = INITIAL_BACKOFF;
        loop {
            let began = Instant::now();
            let cause = match prepare().await {
                Ok(()) => self.watch_until_failure(namespace, config.clone()).await,
                Err(cause) => cause,
            };
            if self.begin_outage(cause.clone()) {
                tracing::warn!(kind = %K::kind(self.dyntype()), cause = sanitize(&cause, MESSAGE_BYTES), "cannot watch");
                self.resyncs.notify(&());
            }
            if began.elapsed() > Duration::from_mins(1) {
                backoff = INITIAL_BACKOFF;
            }
            // The delay counts from the start of the attempt, so an attempt that timed out is retried at
            // once.
            sleep_until(began + backoff).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    async fn watch_until_failure(&self, namespace: &str, config: watcher::Config) -> String {
        let mut events = pin!(watcher(self.api.kube_api(namespace), config));
        let mut failures = 0;
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    // A list that will fail also begins with these events, so they do not reset the count.
                    if !matches!(event, Event::Init | Event::InitApply(_)) {
                        failures = 0;
                    }
                    self.apply(event);
                }
                Err(error) if is_transient(&error) && failures < 10 => {
                    failures += 1;
                    sleep(INITIAL_BACKOFF * failures).await;
                }
                Err(
                    Error::InitialListFailed(error)
                    | Error::WatchStartFailed(error)
                    | Error::WatchFailed(error),
                ) => {
                    return describe(&error);
                }
                Err(Error::WatchError(status)) => return status.message,
                Err(error @ Error::NoResourceVersion) => return error.to_string(),
            }
        }
        "the watch ended".into()
    }
}

/// Whether kube's watcher recovers from the error by itself: a closed stream, an expired resource version
/// (410), or throttling (429). The API server also answers 429 while it initializes the storage for a new
/// CRD.
fn is_transient(error: &Error) -> bool {
    match error {
        Error::WatchFailed(kube::Error::ReadEvents(_)) => true,
        Error::WatchError(status) => status.code == 410,
        Error::InitialListFailed(kube::Error::Api(status))
        | Error::WatchStartFailed(kube::Error::Api(status)) => status.code == 429,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use k8s_openapi::api::core::v1::Node;
    use kube::{Client, client::Body};

    use super::*;
    use crate::api::ApiClient;

    #[tokio::test(start_paused = true)]
    async fn a_throttled_list_is_retried_with_backoff_and_then_reported() {
        static CALLS: AtomicU32 = AtomicU32::new(0);
        let throttle = tower::service_fn(async |_| {
            assert!(CALLS.fetch_add(1, Ordering::Relaxed) < 20, "too many requests were sent");
            http::Response::builder().status(429).body(Body::empty())
        });
        let (cache, began) = (Cache::<Node>::new(ApiClient::new(&Client::new(throttle, ""))), Instant::now());
        let cause = cache.watch_until_failure("", watcher::Config::default()).await;
        assert_eq!(cause, "the server answered HTTP 429");
        assert!(began.elapsed() > Duration::from_secs(10));
    }
}
