//! The list and watch loop that keeps a cache synced.

use std::{
    future::{pending, ready},
    sync::Arc,
    time::Duration,
};

use futures::future::BoxFuture;
use kube::runtime::watcher::{Config, Event};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{Cache, IndexKey, audit::Audit};
use crate::{
    api::{Decoded, KubeObject, list_params},
    error::{describe, is_unanswered},
    text::{MESSAGE_BYTES, sanitize},
};

const INITIAL_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// A list has no timeout while data arrives. After this time it is reported as an outage, and continues.
const SLOW_LIST: Duration = Duration::from_mins(1);

impl<K: KubeObject, I: IndexKey> Cache<K, I> {
    /// Keeps the cache synced with `namespace`, or with all namespaces if it is empty. The future never ends.
    pub fn watch(self: &Arc<Self>, namespace: &str, config: Config) -> BoxFuture<'static, ()> {
        let (cache, namespace) = (self.clone(), namespace.to_owned());
        Box::pin(async move { cache.watch_source(&namespace, &config, || ready(Ok(String::new()))).await })
    }

    /// Runs [`watch`](Self::watch) in a task, until the handle is dropped.
    pub fn spawn_watch(self: &Arc<Self>, namespace: &str, config: Config) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(self.watch(namespace, config)))
    }

    /// Like [`watch`](Self::watch), for an address that may come to lead to another cluster. `identify` says which
    /// cluster answers now. It runs before each list and after each interruption, and its result is the cache's
    /// [`source`](Self::source).
    ///
    /// Every failure is followed by a new list, so a cache is always up to date when an outage ends.
    pub async fn watch_source<F: Future<Output = kube::Result<String>>>(
        &self,
        namespace: &str,
        config: &Config,
        identify: impl Fn() -> F,
    ) {
        let mut backoff = INITIAL_BACKOFF;
        loop {
            let began = Instant::now();
            let outcome = self.list_and_follow(namespace, config, &identify).await;
            self.begin_list();
            if let Err(error) = outcome {
                self.report_outage(&describe(&error), is_unanswered(&error));
            }
            if began.elapsed() > Duration::from_mins(1) {
                backoff = INITIAL_BACKOFF;
            }
            // The delay counts from the start of the attempt, so an attempt that timed out is retried at once.
            sleep_until(began + backoff).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    /// Returns `Ok` if nothing has failed, but a new list is needed.
    async fn list_and_follow<F: Future<Output = kube::Result<String>>>(
        &self,
        namespace: &str,
        config: &Config,
        identify: &impl Fn() -> F,
    ) -> kube::Result<()> {
        let source = identify().await?;
        let report_if_slow = async {
            sleep(SLOW_LIST).await;
            let kind = K::plural(self.dyntype());
            self.report_outage(&format!("the list of {kind} is still arriving after {SLOW_LIST:?}"), false);
            pending().await
        };
        let mut version = tokio::select! {
            version = self.list(namespace, config, &source) => version?,
            never = report_if_slow => never,
        };
        let (audit, is_same_cluster) = (Audit::default(), || async { Ok(identify().await? == source) });
        let mut handle = |event: Event<Decoded<K>>| {
            audit.record(&event);
            self.apply(event)
        };
        tokio::select! {
            outcome = self.api.follow(namespace, config, &mut version, is_same_cluster, &mut handle) => outcome,
            () = audit.wait_for_missed_change(self, namespace, config) => Ok(()),
        }
    }

    async fn list(&self, namespace: &str, config: &Config, source: &str) -> kube::Result<String> {
        let mut memory = self.api.reserve();
        let add = |object: Decoded<K>| {
            memory.grow(self.api.size_of(&object))?;
            self.add_listed(object);
            Ok(())
        };
        let version = self.api.for_each_decoded(namespace, list_params(config), add).await?;
        self.finish_list(source, memory);
        Ok(version)
    }

    fn report_outage(&self, cause: &str, is_unanswered: bool) {
        if self.begin_outage(cause.into(), is_unanswered) {
            tracing::warn!(kind = %K::kind(self.dyntype()), cause = sanitize(cause, MESSAGE_BYTES), "cannot watch");
            self.resyncs.notify(&());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures::StreamExt;
    use http::{Request, Response};
    use http_body_util::{BodyExt, Full, StreamBody};
    use hyper::body::{Bytes, Frame};
    use k8s_openapi::api::core::v1::Node;
    use kube::{Client, client::Body};
    use machinist_api::Name;
    use parking_lot::Mutex;
    use serde_json::{Value, json};

    use super::*;
    use crate::{api::ApiClient, controller::RESYNC_PERIOD};

    /// Starts a cache whose watches end on time without any event. `list` gives the seconds that a page takes, and the page.
    fn start(
        list: impl Fn(&str) -> (u64, Value) + Send + 'static,
    ) -> (Arc<Cache<Node>>, AbortOnDropHandle<()>) {
        let server = tower::service_fn(move |request: Request<Body>| {
            let query = request.uri().query().unwrap();
            let (seconds, body) = if query.contains("watch=true") { (290, Value::Null) } else { list(query) };
            async move {
                let wait = sleep(Duration::from_secs(seconds));
                if body.is_null() {
                    let no_events =
                        futures::stream::once(wait).map(|()| Ok::<_, Infallible>(Frame::data(Bytes::new())));
                    return Response::builder().body(StreamBody::new(no_events).boxed_unsync());
                }
                wait.await;
                Response::builder().body(Full::from(body.to_string()).boxed_unsync())
            }
        });
        let cache = Cache::new(ApiClient::new(&Client::new(server, "")));
        (cache.clone(), cache.spawn_watch("", Config::default()))
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_that_the_watch_has_missed_is_found_by_the_next_resync_and_nothing_else_causes_a_list() {
        let name = Arc::new(Mutex::new("before"));
        let listed = name.clone();
        let (cache, _watch) = start(move |_| {
            let node = json!({"metadata": {"name": *listed.lock(), "resourceVersion": "1"}});
            (0, json!({"metadata": {"resourceVersion": "9"}, "items": [node]}))
        });
        let lists = Arc::new(Mutex::new(0));
        cache.resyncs.subscribe(&lists, |lists, ()| *lists.lock() += 1);
        sleep(2 * RESYNC_PERIOD + Duration::from_secs(1)).await;
        assert_eq!(*lists.lock(), 1);

        *name.lock() = "after";
        sleep(RESYNC_PERIOD).await;
        assert_eq!(cache.all_names(), [Name::new("", "after")]);
    }

    #[tokio::test(start_paused = true)]
    async fn pages_get_smaller_while_they_are_slow_and_a_long_list_is_reported() {
        let sizes = Arc::new(Mutex::new(Vec::new()));
        let asked = sizes.clone();
        let (cache, _watch) = start(move |query| {
            let mut sizes = asked.lock();
            sizes.extend(query.split('&').find_map(|it| it.strip_prefix("limit=")?.parse::<u32>().ok()));
            let token = if sizes.len() < 6 { "more" } else { "" };
            (
                if sizes.len() <= 3 { 25 } else { 1 },
                json!({"metadata": {"resourceVersion": "1", "continue": token}}),
            )
        });
        assert!(cache.synced().await.err().unwrap().to_string().ends_with("is still arriving after 60s"));
        cache.wait_for_sync().await;
        assert_eq!(*sizes.lock(), [500, 125, 31, 25, 100, 400]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_cannot_be_resumed_is_an_outage() {
        let (cache, _watch) = start(|query| {
            (
                if query.contains("limit=1&") || query.ends_with("limit=1") { 60 } else { 0 },
                json!({"metadata": {}}),
            )
        });
        let causes = Arc::new(Mutex::new(Vec::new()));
        let watched = Arc::downgrade(&cache);
        cache.resyncs.subscribe(&causes, move |causes, ()| {
            causes.lock().extend(watched.upgrade().unwrap().outage().and_then(|it| it.cause));
        });
        sleep(Duration::from_secs(290 + 16)).await;
        assert_eq!(*causes.lock(), ["a watch could not be resumed within 15s"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_of_endless_empty_pages_fails() {
        let (cache, _watch) = start(|_| (0, json!({"metadata": {"continue": "more"}})));
        assert!(cache.synced().await.err().unwrap().to_string().ends_with("more than 20000 pages"));
    }
}
