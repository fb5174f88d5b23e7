//! API clients whose every call has a deadline.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Request, Response, header::USER_AGENT};
use http_body_util::{BodyExt, Either, Full};
use kube::{
    Client, Config,
    client::{Body, ClientBuilder, DynBody},
};
use tower::{BoxError, Service, layer::layer_fn, util::BoxService};

const DEADLINE: Duration = Duration::from_secs(10);

pub(crate) fn connect(mut config: Config) -> kube::Result<Client> {
    // kube would retry for minutes inside one call. We back off per object instead.
    config.default_retry = false;
    let agent = HeaderValue::from_static(concat!("machinist/", env!("CARGO_PKG_VERSION")));
    config.headers.push((USER_AGENT, agent));
    Ok(ClientBuilder::try_from(config)?.with_layer(&layer_fn(Deadline)).build())
}

/// Bounds a call from its first byte to its last. For a watch it bounds only the wait for the headers.
struct Deadline(BoxService<Request<Body>, Response<Box<DynBody>>, BoxError>);

impl Service<Request<Body>> for Deadline {
    type Response = Response<Either<Box<DynBody>, Full<bytes::Bytes>>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let is_watch =
            request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        let response = self.0.call(request);
        let answer = async move {
            let (head, body) = response.await?.into_parts();
            let body = if is_watch && head.status.is_success() {
                Either::Left(body)
            } else {
                Either::Right(Full::new(body.collect().await?.to_bytes()))
            };
            Ok(Response::from_parts(head, body))
        };
        tokio::time::timeout(DEADLINE, answer)
            .map(|answer| answer.unwrap_or_else(|_| Err(format!("no answer within {DEADLINE:?}").into())))
            .boxed()
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        net::TcpListener,
    };

    use super::*;
    use crate::error::describe;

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
        let error = connect(config).unwrap().apiserver_version().await.unwrap_err();
        drop(server.join());
        describe(&error)
    }

    #[tokio::test]
    async fn gives_up_on_a_server_that_hangs_before_or_within_its_answer() {
        let failures = tokio::join!(
            failure_of_call(""),
            failure_of_call("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n{")
        );
        assert_eq!(<[_; 2]>::from(failures), ["no answer within 10s"; 2]);
    }

    #[tokio::test]
    async fn does_not_repeat_a_foreign_body() {
        let failure = failure_of_call("HTTP/1.1 500 Oops\r\ncontent-length: 7\r\n\r\nprivate").await;
        assert_eq!(failure, "the server answered HTTP 500");
    }
}
