//! Lets one API server act as many workload clusters.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anyhow::Result;
use http::{
    Request, Response, StatusCode,
    header::{CONTENT_TYPE, HOST, RETRY_AFTER},
};
use http_body_util::{BodyExt, Either, StreamBody};
use hyper::body::Incoming;
use kube::{Client, client::Body};

use crate::{
    ClusterWatches,
    cluster_watches::{Events, PATHS},
    manifests::CLUSTER_LABEL,
};

/// Shows only the Nodes, Pods and PodDisruptionBudgets that have the label of one Cluster.
#[derive(Clone)]
pub struct ClusterView {
    cluster: String,
    server: Client,
    watches: Option<ClusterWatches>,
    is_throttling: Arc<AtomicBool>,
}

impl ClusterView {
    /// Every request goes to `server`, except for the watches that `watches` answers.
    pub fn new(cluster: &str, server: Client, watches: Option<ClusterWatches>) -> Self {
        Self { cluster: cluster.into(), server, watches, is_throttling: Arc::default() }
    }

    /// While this is on, half of the requests are refused, as by an overloaded API server.
    pub fn set_throttling(&self, is_on: bool) {
        self.is_throttling.store(is_on, Ordering::Relaxed);
    }

    pub(crate) async fn answer(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Either<Body, StreamBody<Events>>>> {
        if self.is_throttling.load(Ordering::Relaxed) && fastrand::bool() {
            let refusal = Response::builder().status(StatusCode::TOO_MANY_REQUESTS).header(RETRY_AFTER, 1);
            return Ok(refusal.body(Either::Left(b"Too many requests".to_vec().into()))?);
        }
        let (mut head, body) = request.into_parts();
        if let Some(events) = self.watches.as_ref().and_then(|it| it.answer(&self.cluster, &head.uri)) {
            let response = Response::builder().header(CONTENT_TYPE, "application/json");
            return Ok(response.body(Either::Right(StreamBody::new(events)))?);
        }
        head.headers.remove(HOST);
        if PATHS.contains(&head.uri.path()) {
            let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
            head.uri = format!("{path}?labelSelector={CLUSTER_LABEL}%3D{}&{query}", self.cluster).parse()?;
        }
        let request = Request::from_parts(head, body.collect().await?.to_bytes().into());
        Ok(self.server.send(request).await?.map(Either::Left))
    }
}
