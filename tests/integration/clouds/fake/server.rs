//! An HTTP server on loopback, with the control plane's certificate if it is to have TLS.

use std::time::Instant;

use http_body_util::BodyExt;
use hyper::{Request, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use machinist_testkit::tls_acceptor;
use tokio::{net::TcpListener, task::JoinSet};
use url::form_urlencoded;

use super::{CloudRequest, Reply};
use crate::env::sandbox_dir;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Starts a server, and returns its URL and its task. If `answer` returns `None`, the connection breaks.
pub async fn listen<F: Future<Output = Option<Reply>> + Send + 'static>(
    has_tls: bool,
    answer: impl Fn(CloudRequest) -> F + Clone + Send + Sync + 'static,
) -> (String, JoinSet<()>) {
    let (listener, mut task) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), JoinSet::new());
    let url = format!("{}://{}", if has_tls { "https" } else { "http" }, listener.local_addr().unwrap());
    let (tls, service) =
        (tls_acceptor(&sandbox_dir()).unwrap(), service_fn(move |incoming| serve(incoming, answer.clone())));
    task.spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            let (tls, service, http) = (tls.clone(), service.clone(), http1::Builder::new());
            connections.spawn(async move {
                if !has_tls {
                    drop(http.serve_connection(TokioIo::new(stream), service).await);
                } else if let Ok(stream) = tls.accept(stream).await {
                    drop(http.serve_connection(TokioIo::new(stream), service).await);
                }
            });
        }
    });
    (url, task)
}

async fn serve<F: Future<Output = Option<Reply>>>(
    incoming: Request<Incoming>,
    answer: impl Fn(CloudRequest) -> F,
) -> Result<Reply, Failure> {
    let (head, body) = incoming.into_parts();
    let body = String::from_utf8(body.collect().await?.to_bytes().into())?;
    let is_form =
        head.headers.get("content-type").is_some_and(|it| it.to_str().unwrap().contains("urlencoded"));
    let sources = [head.uri.query().unwrap_or_default(), if is_form { &body } else { "" }];
    let parameters =
        sources.iter().flat_map(|text| form_urlencoded::parse(text.as_bytes()).into_owned()).collect();
    let (method, path) = (head.method.to_string(), head.uri.path().into());
    let request = CloudRequest { method, path, headers: head.headers, parameters, body, at: Instant::now() };
    answer(request).await.ok_or("the reply is lost".into())
}
