//! Keeping a cache filled.

use std::{future::ready, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::runtime::watcher::{self, Error, Event, watcher};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{Cache, Cached, Change};
use crate::{
    error::describe,
    text::{MESSAGE_BYTES, sanitize},
};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

impl<K: Cached> Cache<K> {
    /// Follows `namespace`, or all of them if it is empty, until the handle is dropped.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        namespace: &str,
        config: watcher::Config,
        on_change: impl Fn(Change<K>) + Send + Sync + 'static,
    ) -> AbortOnDropHandle<()> {
        let (cache, namespace) = (self.clone(), namespace.to_owned());
        AbortOnDropHandle::new(tokio::spawn(async move {
            cache.follow(&namespace, config, || ready(Ok(())), &on_change).await;
        }))
    }

    /// Never returns. After a failure it lists again, so the end of an outage always means a fresh view.
    /// `prepare` runs before each such list, and its failure is the cache's.
    pub(crate) async fn follow<F: Future<Output = Result<(), String>>>(
        &self,
        namespace: &str,
        config: watcher::Config,
        prepare: impl Fn() -> F,
        on_change: &(impl Fn(Change<K>) + Sync),
    ) {
        let mut retry = FIRST_RETRY;
        loop {
            let began = Instant::now();
            let cause = match prepare().await {
                Ok(()) => self.follow_until_failure(namespace, config.clone(), on_change).await,
                Err(cause) => cause,
            };
            if self.interrupt(cause.clone()) {
                tracing::warn!(kind = %K::kind(&self.dyntype), cause = sanitize(&cause, MESSAGE_BYTES), "cannot watch");
                on_change(Change::Everything);
            }
            if began.elapsed() > Duration::from_mins(1) {
                retry = FIRST_RETRY;
            }
            // A try that hung has waited long enough.
            sleep_until(began + retry).await;
            retry = LONGEST_RETRY.min(retry * 2);
        }
    }

    async fn follow_until_failure(
        &self,
        namespace: &str,
        config: watcher::Config,
        on_change: &(impl Fn(Change<K>) + Sync),
    ) -> String {
        let mut events = pin!(watcher(self.api(namespace), config));
        let mut setbacks = 0;
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    // Every try at a list begins with `Init`, so that is no sign of recovery.
                    if !matches!(event, Event::Init | Event::InitApply(_)) {
                        setbacks = 0;
                    }
                    self.apply(&event).into_iter().for_each(on_change);
                }
                Err(error) if is_routine(&error) && setbacks < 10 => {
                    setbacks += 1;
                    sleep(FIRST_RETRY * setbacks).await;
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

/// What the watcher gets over by itself: a cut stream, an expired version, or a new CRD that is warming up.
fn is_routine(error: &Error) -> bool {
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

    use kube::{Client, client::Body};

    use super::*;
    use crate::workload::Node;

    #[tokio::test(start_paused = true)]
    async fn a_list_that_stays_throttled_is_paced_and_then_reported() {
        static CALLS: AtomicU32 = AtomicU32::new(0);
        let throttle = tower::service_fn(async |_| {
            assert!(CALLS.fetch_add(1, Ordering::Relaxed) < 20, "the server is being hammered");
            http::Response::builder().status(429).body(Body::empty())
        });
        let (cache, began) = (Cache::<Node>::new(Client::new(throttle, ""), ()), Instant::now());
        let cause = cache.follow_until_failure("", watcher::Config::default(), &|_| {}).await;
        assert_eq!(cause, "the server answered HTTP 429");
        assert!(began.elapsed() > Duration::from_secs(10));
    }
}
