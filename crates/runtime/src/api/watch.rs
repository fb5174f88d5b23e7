//! Follows the changes to a kind, from a resource version on.
//!
//! kube's `watcher` is not used. It resumes a broken watch without asking whether the same cluster still answers, and
//! its lists have a fixed page size.

use std::{pin::pin, time::Duration};

use futures::AsyncBufReadExt;
use kube::{
    ResourceExt,
    api::{ListParams, WatchParams},
    core::Status,
    runtime::watcher::{Config, Event},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout_at};

use super::{ApiClient, Decoded, KubeObject, compare_versions};
use crate::error::ClientError;

/// The `timeoutSeconds` of a watch whose `Config` has none.
const DEFAULT_SECONDS: u32 = 290;
/// A watch that ends on time is resumed without any check for this long.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);
/// A watch that ends at once is resumed after this delay, times the number of such watches in a row.
const RESUME_DELAY: Duration = Duration::from_millis(200);
const MAX_SHORT_WATCHES: u32 = 10;
/// The longest time between two watches. The client repeats throttled requests for longer, while the cache would look synced.
const MAX_GAP: Duration = Duration::from_secs(15);

/// Receives each `Apply` and `Delete`.
pub type Handler<'a, K> = dyn FnMut(Event<Decoded<K>>) -> Result<(), ClientError> + Send + 'a;

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    type_: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// The selectors and the page size of a watch, for its list.
pub(crate) fn list_params(config: &Config) -> ListParams {
    let Config { label_selector, field_selector, page_size, .. } = config.clone();
    ListParams { label_selector, field_selector, limit: page_size, ..ListParams::default() }
}

impl<K: KubeObject> ApiClient<K> {
    /// Passes each change after `version` to `handle`, and keeps `version` up to date.
    ///
    /// Returns `Ok` if the changes cannot be followed any further, so that the caller must list again. That happens
    /// if the version has expired, if etcd was restored to an earlier version, or if `is_same_cluster` says no.
    pub async fn follow<F: Future<Output = kube::Result<bool>>>(
        &self,
        namespace: &str,
        config: &Config,
        version: &mut String,
        is_same_cluster: impl Fn() -> F,
        handle: &mut Handler<'_, K>,
    ) -> kube::Result<()> {
        let (seconds, mut checked, mut short_watches) =
            (config.timeout.unwrap_or(DEFAULT_SECONDS), Instant::now(), 0);
        let mut deadline = Instant::now() + MAX_GAP;
        loop {
            let began = Instant::now();
            let outcome = match self.watch_once(namespace, config, version, deadline, handle).await {
                Err(kube::Error::Api(status)) if status.code == 410 => return Ok(()),
                Err(error) if !is_interruption(&error) => return Err(error),
                outcome => outcome,
            };
            let lasted = began.elapsed();
            let is_on_time =
                outcome.is_ok() && lasted.abs_diff(Duration::from_secs(seconds.into())).as_secs() < 2;
            short_watches = if lasted.as_secs() == 0 { short_watches + 1 } else { 0 };
            if short_watches > MAX_SHORT_WATCHES {
                return outcome.and(Err(kube::Error::Service("every watch ends at once".into())));
            }
            deadline = Instant::now() + MAX_GAP;
            sleep(RESUME_DELAY * short_watches.saturating_sub(1)).await;
            if !is_on_time || checked.elapsed() > CHECK_INTERVAL {
                if !until(deadline, is_same_cluster()).await?
                    || until(deadline, self.has_gone_back(namespace, config, version)).await?
                {
                    return Ok(());
                }
                checked = Instant::now();
            }
        }
    }

    /// The API server accepts a watch from a version that it has not reached, and then sends nothing.
    async fn has_gone_back(&self, namespace: &str, config: &Config, version: &str) -> kube::Result<bool> {
        let current = self.current_version(namespace, list_params(config)).await?;
        let has_gone_back = compare_versions(&current, version).is_some_and(std::cmp::Ordering::is_lt);
        if has_gone_back {
            tracing::warn!(kind = %K::kind(&self.dyntype), "the resource version has gone back, as after a restore of etcd");
        }
        Ok(has_gone_back)
    }

    /// `deadline` is for the start of the watch.
    async fn watch_once(
        &self,
        namespace: &str,
        config: &Config,
        version: &mut String,
        deadline: Instant,
        handle: &mut Handler<'_, K>,
    ) -> kube::Result<()> {
        let Config { label_selector, field_selector, timeout, .. } = config.clone();
        let timeout = timeout.or(Some(DEFAULT_SECONDS));
        let params = WatchParams { label_selector, field_selector, timeout, ..WatchParams::default() };
        let request = self.request(namespace).watch(&params, version).map_err(kube::Error::BuildRequest)?;
        let mut lines = pin!(until(deadline, self.client.request_stream(request)).await?);
        loop {
            let mut line = Vec::new();
            if lines.read_until(b'\n', &mut line).await.map_err(kube::Error::ReadEvents)? == 0 {
                return Ok(());
            }
            let Line { type_, object } = serde_json::from_slice(&line).map_err(kube::Error::SerdeError)?;
            if type_ == "ERROR" {
                let status = serde_json::from_str::<Status>(object.get());
                return Err(
                    status.map_or_else(kube::Error::SerdeError, |status| kube::Error::Api(status.boxed()))
                );
            }
            let object = Decoded::<K>::from_json(object.get()).map_err(kube::Error::SerdeError)?;
            let reached = object.resource_version().filter(|version| !version.is_empty());
            match type_ {
                "ADDED" | "MODIFIED" => handle(Event::Apply(object))?,
                "DELETED" => handle(Event::Delete(object))?,
                _ => {}
            }
            if let Some(reached) = reached {
                *version = reached;
            }
            // Events that have already arrived are read without waiting, so a long run of them would delay other tasks.
            tokio::task::coop::consume_budget().await;
        }
    }
}

async fn until<T>(deadline: Instant, call: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    timeout_at(deadline, call).await.map_err(|_| ClientError::NotResumed(MAX_GAP))?
}

/// Whether a running watch lost its connection.
fn is_interruption(error: &kube::Error) -> bool {
    matches!(error, kube::Error::ReadEvents(_)) && !ClientError::is_over_limit(error)
}
