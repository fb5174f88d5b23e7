//! Answers the Node watches of many simulated clusters from one real watch. Real clusters each have their own
//! API server. One API server on a small computer cannot renew a thousand watches every few seconds.

use std::{collections::HashMap, convert::Infallible, pin::pin, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt, stream, stream::BoxStream};
use http::{Request, Uri};
use hyper::body::{Bytes, Frame};
use kube::Client;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio::{sync::watch, time::sleep};

use crate::{Object, Tasks, manifests::CLUSTER_LABEL, object::EssentialFields};

pub(crate) type Events = BoxStream<'static, Result<Frame<Bytes>, Infallible>>;
/// Every event of one cluster, with its revision.
type Log = watch::Sender<Vec<(u64, Bytes)>>;

/// The Node events of each cluster.
#[derive(Clone, Default)]
pub struct NodeWatches(Arc<Mutex<HashMap<String, Log>>>);

#[derive(Deserialize)]
struct Event {
    object: EssentialFields,
}

impl NodeWatches {
    /// Call this before any Node exists.
    pub async fn start(server: &Client, tasks: &Tasks) -> Result<Self> {
        let request = Request::get("/api/v1/nodes?watch=true&resourceVersion=0&timeoutSeconds=86400");
        let (watches, body) = (Self::default(), server.request_stream(request.body(Vec::new())?).await?);
        let logs = watches.clone();
        tasks.spawn(async move {
            let mut lines = pin!(body.lines());
            while let Some(line) = lines.try_next().await? {
                let node = Value::from(serde_json::from_str::<Event>(&line)?.object);
                let log = logs.log(node.label(CLUSTER_LABEL).unwrap_or_default());
                log.send_modify(|log| log.push((node.revision(), (line + "\n").into())));
            }
            bail!("the watch on all Nodes has ended")
        });
        Ok(watches)
    }

    /// Returns `None` unless the request is a watch on Nodes that continues from a version.
    pub(crate) fn answer(&self, cluster: &str, uri: &Uri) -> Option<Events> {
        let parameter = |name| uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name));
        let number = |name| parameter(name)?.parse::<u64>().ok().filter(|number| *number > 0);
        if uri.path() != "/api/v1/nodes"
            || parameter("watch=")? != "true"
            || parameter("sendInitialEvents").is_some()
        {
            return None;
        }
        let (after, seconds) = (number("resourceVersion=")?, number("timeoutSeconds=")?);
        let events = stream::unfold((self.log(cluster).subscribe(), after), |(mut log, after)| async move {
            let next = |log: &[(u64, Bytes)]| log.iter().find(|(revision, _)| *revision > after).cloned();
            let (revision, line) = next(&log.wait_for(|log| next(log).is_some()).await.ok()?)?;
            Some((Ok(Frame::data(line)), (log, revision)))
        });
        Some(events.take_until(sleep(Duration::from_secs(seconds))).boxed())
    }

    fn log(&self, cluster: &str) -> Log {
        self.0.lock().entry(cluster.into()).or_default().clone()
    }
}
