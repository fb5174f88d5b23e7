//! Answers the watches of many simulated clusters from one real watch for each kind. Real clusters each have their
//! own API server. One API server on a small computer cannot serve thousands of watches.

use std::{collections::HashMap, convert::Infallible, pin::pin, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt, future::ready, stream, stream::BoxStream};
use http::{Request, Uri};
use hyper::body::{Bytes, Frame};
use kube::Client;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::{sync::watch, time::sleep};

use crate::{Object, Tasks, manifests::CLUSTER_LABEL, object::EssentialFields};

/// The kinds of which each cluster has its own objects.
pub(crate) const PATHS: [&str; 3] = ["/api/v1/nodes", "/api/v1/pods", "/apis/policy/v1/poddisruptionbudgets"];

pub(crate) type Events = BoxStream<'static, Result<Frame<Bytes>, Infallible>>;
/// Every event of one kind in one cluster.
type Log = watch::Sender<Vec<LoggedEvent>>;

/// The events of each cluster, by the path of their kind and the cluster's name.
#[derive(Clone, Default)]
pub struct ClusterWatches(Arc<Mutex<HashMap<(&'static str, String), Log>>>);

#[derive(Deserialize)]
struct Event {
    object: EssentialFields,
}

#[derive(Clone)]
struct LoggedEvent {
    revision: u64,
    /// For a Pod, its Node.
    node: Option<String>,
    line: Bytes,
}

impl ClusterWatches {
    /// Call this before any cluster has objects.
    pub async fn start(server: &Client, tasks: &Tasks) -> Result<Self> {
        let watches = Self::default();
        for path in PATHS {
            let list: Value = server.request(Request::get(path).body(Vec::new())?).await?;
            tasks.spawn(watches.clone().record(server.clone(), path, list.revision()));
        }
        Ok(watches)
    }

    /// The API server ends a watch whose reader falls behind, so this continues from the last event.
    async fn record(self, server: Client, path: &'static str, mut revision: u64) -> Result<()> {
        loop {
            let request = Request::get(format!("{path}?watch=true&resourceVersion={revision}"));
            let mut lines = pin!(server.request_stream(request.body(Vec::new())?).await?.lines());
            while let Some(line) = lines.try_next().await? {
                let object = Value::from(serde_json::from_str::<Event>(&line)?.object);
                revision = object.revision();
                let node = object.pointer("/spec/nodeName").and_then(Value::as_str).map(String::from);
                let event = LoggedEvent { revision, node, line: (line + "\n").into() };
                self.log(path, object.label(CLUSTER_LABEL).unwrap_or_default())
                    .send_modify(|log| log.push(event));
            }
        }
    }

    /// Returns `None` unless the request is a watch that continues from a version, and selects by nothing but a Pod's Node.
    pub(crate) fn answer(&self, cluster: &str, uri: &Uri) -> Option<Events> {
        let path = PATHS.into_iter().find(|path| *path == uri.path())?;
        let query: HashMap<_, _> = url::form_urlencoded::parse(uri.query()?.as_bytes()).collect();
        let number = |name| query.get(name)?.parse::<u64>().ok().filter(|number| *number > 0);
        if query.get("watch")? != "true"
            || query.contains_key("sendInitialEvents")
            || query.contains_key("labelSelector")
        {
            return None;
        }
        let only_node = match query.get("fieldSelector").map(AsRef::as_ref) {
            // Every Pod of a cluster is created with its Node.
            None | Some("spec.nodeName!=") => None,
            Some(selector) => Some(selector.strip_prefix("spec.nodeName=")?.to_owned()),
        };
        let (after, seconds) = (number("resourceVersion")?, number("timeoutSeconds")?);
        let log = self.log(path, cluster).subscribe();
        let events = stream::unfold((log, after), |(mut log, after)| async move {
            let next = |log: &[LoggedEvent]| log.get(log.partition_point(|it| it.revision <= after)).cloned();
            let event = next(&log.wait_for(|log| next(log).is_some()).await.ok()?)?;
            let revision = event.revision;
            Some((event, (log, revision)))
        });
        let selected = events.filter(move |event| ready(only_node.is_none() || event.node == only_node));
        let frames = selected.map(|event| Ok(Frame::data(event.line)));
        Some(frames.take_until(sleep(Duration::from_secs(seconds))).boxed())
    }

    fn log(&self, path: &'static str, cluster: &str) -> Log {
        self.0.lock().entry((path, cluster.into())).or_default().clone()
    }
}
