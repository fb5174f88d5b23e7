//! API clients whose every call has a deadline, and whose every write needs a mandate.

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

/// Short enough that a cluster which hung is picked up within 10 s of its return.
const DEADLINE: Duration = Duration::from_secs(8);
/// A watch that the server should have ended this long ago is dead.
const OVERDUE: Duration = Duration::from_secs(3);

pub fn to_management_cluster(config: Config, fence: LeaderFence) -> Result<Client, String> {
    connect(config, fence).map_err(|error| format!("cannot use the kubeconfig: {}", describe(&error)))
}

pub fn connect(mut config: Config, fence: LeaderFence) -> kube::Result<Client> {
    // kube would retry for minutes inside one call. We back off per object instead.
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
            let (pool, lifetime) = (server.pool()?, watch_lifetime(&request));
            let Ok(response) = timeout(DEADLINE, pool.send(request, lifetime.is_some())).await else {
                pool.retired.cancel();
                return Err(BoxError::from(format!("no answer within {DEADLINE:?}")));
            };
            if let Some((method, uri)) = write {
                let status = response.as_ref().ok().map(|response| response.status().as_u16());
                tracing::debug!(%method, path = uri.path(), status, "write");
            }
            Ok(response?.map(|body| match lifetime {
                None => Either::Left(body),
                Some(lifetime) => {
                    let end = async move {
                        let _ = timeout(lifetime + OVERDUE, pool.retired.cancelled()).await;
                        pool.retired.cancel();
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

/// Connections to one API server. When one proves dead the rest likely are, and each would cost another deadline.
/// So the pool is retired whole, and its watches end, to be resumed on the next.
#[derive(Clone)]
struct Pool {
    client: Client,
    retired: CancellationToken,
}

impl Server {
    fn pool(&self) -> kube::Result<Pool> {
        let mut current = self.pool.lock();
        if let Some(pool) = current.as_ref().filter(|pool| !pool.retired.is_cancelled()) {
            return Ok(pool.clone());
        }
        let pool = Pool { client: Client::try_from(self.config.clone())?, retired: CancellationToken::new() };
        Ok(current.insert(pool).clone())
    }
}

impl Pool {
    /// Ends with the last byte of the answer, or for a watch with its headers.
    async fn send(&self, request: Request<Body>, is_watch: bool) -> kube::Result<Response<Body>> {
        let (head, mut body) = self.client.send(request).await?.into_parts();
        if !(is_watch && head.status.is_success()) {
            body = body.collect_bytes().await?.into();
        }
        Ok(Response::from_parts(head, body))
    }
}

/// After how long the server is to end this request, if it is a watch.
fn watch_lifetime(request: &Request<Body>) -> Option<Duration> {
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

    /// Calls a server that says `reply` and then hangs.
    async fn failure_of_call(reply: &'static str) -> String {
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
    async fn gives_up_on_a_server_that_hangs_before_or_within_its_answer() {
        let failures = tokio::join!(
            failure_of_call(""),
            failure_of_call("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n{")
        );
        assert_eq!(<[_; 2]>::from(failures), ["no answer within 8s"; 2]);
    }

    #[tokio::test]
    async fn sends_no_write_without_a_mandate() {
        let (listener, fence) = (TcpListener::bind("127.0.0.1:0").unwrap(), LeaderFence::default());
        let config = Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        let client = connect(config, fence.clone()).unwrap();
        fence.revoke();
        let error = client.request_text(Request::delete("/a").body(Vec::new()).unwrap()).await.unwrap_err();
        assert_eq!(describe(&error), "this process is no longer in charge");
    }

    #[tokio::test]
    async fn does_not_repeat_a_foreign_body() {
        let failure = failure_of_call("HTTP/1.1 500 Oops\r\ncontent-length: 7\r\n\r\nprivate").await;
        assert_eq!(failure, "the server answered HTTP 500");
    }
}
