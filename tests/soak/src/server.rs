//! An HTTP server on loopback, for the simulated EC2 and the admission webhook.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use machinist_testkit::Tasks;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

/// Starts a server. If `answer` returns `None`, the connection closes without a response.
pub(crate) async fn serve<F: Future<Output = Option<Response<String>>> + Send + 'static>(
    tls: Option<TlsAcceptor>,
    tasks: &Tasks,
    answer: impl Fn(Request<Bytes>) -> F + Clone + Send + Sync + 'static,
) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (address, connections) = (listener.local_addr()?, tasks.clone());
    let service = service_fn(move |request: Request<Incoming>| {
        let ((head, body), answer) = (request.into_parts(), answer.clone());
        async move {
            answer(Request::from_parts(head, body.collect().await?.to_bytes())).await.context("no response")
        }
    });
    tasks.spawn(async move {
        loop {
            let ((stream, _), tls, service) = (listener.accept().await?, tls.clone(), service.clone());
            stream.set_nodelay(true)?;
            let connection = async move {
                let stream = match tls {
                    Some(tls) => Either::Left(tls.accept(stream).await?),
                    None => Either::Right(stream),
                };
                anyhow::Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service).await?)
            };
            // A client can be killed at any point of a call, so a broken connection is not an error.
            connections.spawn(async move { connection.await.or(Ok(())) });
        }
    });
    Ok(address)
}
