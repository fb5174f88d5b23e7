//! Builds Kubernetes clients. Every request has a timeout, and every write first checks the [`LeaderFence`].

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use http::{HeaderValue, Method, Request, Response, header::USER_AGENT};
use http_body_util::{BodyStream, Either, StreamBody};
use kube::{Client, Config, client::Body};
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tower::{BoxError, service_fn};

use crate::{error::describe, leader::LeaderFence};

/// Short enough that machinist reconnects within 10 s after an unresponsive API server recovers.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
/// If a watch is still open this long after its `timeoutSeconds`, its connection is treated as dead.
const WATCH_GRACE_PERIOD: Duration = Duration::from_secs(3);

/// Like [`connect`], with an error message for the user.
pub fn to_management_cluster(config: Config, fence: LeaderFence) -> Result<Client, String> {
    connect(config, fence).map_err(|error| format!("cannot use the kubeconfig: {}", describe(&error)))
}

/// Builds a client for `config`. The client sends writes only while `fence` allows them.
pub fn connect(mut config: Config, fence: LeaderFence) -> kube::Result<Client> {
    // kube would retry for minutes inside one request. The controllers retry each object with back-off
    // instead.
    config.default_retry = false;
    let agent = HeaderValue::from_static(concat!("machinist/", env!("CARGO_PKG_VERSION")));
    config.headers.push((USER_AGENT, agent));
    let namespace = config.default_namespace.clone();
    let server = Arc::new(Server { config, pool: Mutex::default() });
    server.pool()?;
    let call = move |request: Request<Body>| {
        let (server, fence) = (server.clone(), fence.clone());
        async move {
            let write =
                (request.method() != Method::GET).then(|| (request.method().clone(), request.uri().clone()));
            if write.is_some() {
                fence.check()?;
            }
            let (pool, watch_timeout) = (server.pool()?, watch_timeout(&request));
            let Ok(response) = timeout(REQUEST_TIMEOUT, pool.send(request, watch_timeout.is_some())).await
            else {
                pool.closed.cancel();
                return Err(BoxError::from(format!("no answer within {REQUEST_TIMEOUT:?}")));
            };
            if let Some((method, uri)) = write {
                let status = response.as_ref().ok().map(|response| response.status().as_u16());
                tracing::debug!(%method, path = uri.path(), status, "write");
            }
            Ok(response?.map(|body| match watch_timeout {
                None => Either::Left(body),
                Some(watch_timeout) => {
                    let end = async move {
                        let _ = timeout(watch_timeout + WATCH_GRACE_PERIOD, pool.closed.cancelled()).await;
                        pool.closed.cancel();
                    };
                    Either::Right(StreamBody::new(BodyStream::new(body).take_until(end).boxed()))
                }
            }))
        }
    };
    Ok(Client::new(service_fn(call), namespace))
}

struct Server {
    config: Config,
    pool: Mutex<Option<Pool>>,
}

/// The connections to one API server. If one connection is dead, the others are probably dead too, and a
/// request on each would have to time out. So the whole pool is closed and replaced. Its watches end, and
/// resume on the new pool.
#[derive(Clone)]
struct Pool {
    client: Client,
    closed: CancellationToken,
}

impl Server {
    fn pool(&self) -> kube::Result<Pool> {
        let mut current = self.pool.lock();
        if let Some(pool) = current.as_ref().filter(|pool| !pool.closed.is_cancelled()) {
            return Ok(pool.clone());
        }
        let pool = Pool { client: Client::try_from(self.config.clone())?, closed: CancellationToken::new() };
        Ok(current.insert(pool).clone())
    }
}

impl Pool {
    /// Returns when the whole response has arrived. For a watch, returns when the headers have arrived.
    async fn send(&self, request: Request<Body>, is_watch: bool) -> kube::Result<Response<Body>> {
        let (head, mut body) = self.client.send(request).await?.into_parts();
        if !(is_watch && head.status.is_success()) {
            body = body.collect_bytes().await?.into();
        }
        Ok(Response::from_parts(head, body))
    }
}

/// The `timeoutSeconds` of a watch request, or `None` if the request is not a watch.
fn watch_timeout(request: &Request<Body>) -> Option<Duration> {
    let value = |key| request.uri().query()?.split('&').find_map(|pair| pair.strip_prefix(key));
    value("watch=true")?;
    Some(Duration::from_secs(
        value("timeoutSeconds=").and_then(|it| it.parse::<u16>().ok()).unwrap_or(u16::MAX).into(),
    ))
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        net::TcpListener,
    };

    use super::*;

    /// Calls a server that sends `reply` and then hangs. Returns the error message.
    async fn error_from_server(reply: &'static str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let config = Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        let server = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            assert!(stream.read(&mut [0; 1024]).unwrap() > 0);
            stream.write_all(reply.as_bytes()).unwrap();
            stream
        });
        let error = connect(config, LeaderFence::default()).unwrap().apiserver_version().await.unwrap_err();
        drop(server.join());
        describe(&error)
    }

    #[tokio::test]
    async fn a_request_times_out_if_the_server_hangs_before_or_during_its_response() {
        let failures = tokio::join!(
            error_from_server(""),
            error_from_server("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n{")
        );
        assert_eq!(<[_; 2]>::from(failures), ["no answer within 8s"; 2]);
    }

    #[tokio::test]
    async fn no_write_is_sent_after_the_fence_is_revoked() {
        let (listener, fence) = (TcpListener::bind("127.0.0.1:0").unwrap(), LeaderFence::default());
        let config = Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        let client = connect(config, fence.clone()).unwrap();
        fence.revoke();
        let error = client.request_text(Request::delete("/a").body(Vec::new()).unwrap()).await.unwrap_err();
        assert_eq!(describe(&error), "this process is no longer the leader");
    }

    #[tokio::test]
    async fn an_error_does_not_include_a_body_that_is_not_a_kubernetes_status() {
        let failure = error_from_server("HTTP/1.1 500 Oops\r\ncontent-length: 7\r\n\r\nprivate").await;
        assert_eq!(failure, "the server answered HTTP 500");
    }
}
