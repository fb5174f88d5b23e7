//! Builds Kubernetes clients that wait for a slow or throttled API server, and whose memory is limited.
//!
//! A request passes through three layers: this file checks the [`LeaderFence`] and repeats a throttled request,
//! `pool.rs` sends it, and `response.rs` reads the answer.

pub mod kubeconfig;
mod pool;
mod proxy;
mod response;
#[cfg(test)]
mod tests;
mod throttling;
mod tls;

use std::sync::Arc;

use http::{HeaderValue, Method, Request, Response, header::USER_AGENT};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use pool::Server;
use response::Content;
use throttling::Retries;
pub use throttling::without_throttling_errors;
use tower::{BoxError, ServiceBuilder, service_fn};

use crate::{error::describe, leader::LeaderFence};

/// Like [`connect`], with an error message for the user.
pub fn to_management_cluster(config: Config, fence: LeaderFence) -> Result<Client, String> {
    connect(config, fence).map_err(|why| format!("cannot use the kubeconfig: {why}"))
}

/// Builds a client for `config`. The client sends writes only while `fence` allows them. An error says what is wrong
/// with the kubeconfig, and never quotes it.
pub fn connect(mut config: Config, fence: LeaderFence) -> Result<Client, String> {
    if config.headers.iter().all(|(name, _)| name != USER_AGENT) {
        let agent = HeaderValue::from_static(concat!("machinist/", env!("CARGO_PKG_VERSION")));
        config.headers.push((USER_AGENT, agent));
    }
    let credentials =
        config.auth_layer().map_err(|error| format!("its user is not usable: {}", describe(&error)))?;
    let headers = config.extra_headers_layer().map_err(|_| "its `as` fields contain a control character")?;
    let server = Arc::new(Server::new(&config)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(credentials)
        .layer(headers)
        .service(service_fn(move |request| call(server.clone(), fence.clone(), request)));
    Ok(Client::new(service, config.default_namespace))
}

async fn call(
    server: Arc<Server>,
    fence: LeaderFence,
    request: Request<Body>,
) -> Result<Response<response::Body>, BoxError> {
    let (head, body) = request.into_parts();
    let (body, is_write, mut retries) =
        (body.collect_bytes().await?, head.method != Method::GET, Retries::new());
    loop {
        if is_write {
            fence.check()?;
        }
        let response = server.send(Request::from_parts(head.clone(), body.clone().into())).await;
        if is_write {
            let status = response.as_ref().ok().map(|response| response.status().as_u16());
            tracing::debug!(method = %head.method, path = head.uri.path(), status, "write");
        }
        let response = response?;
        match throttling::requested_delay(&response, is_write) {
            Some(delay) if retries.wait(delay).await => {}
            _ => return Ok(response.map(Content::into_body)),
        }
    }
}
