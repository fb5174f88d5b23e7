//! The HTTP server for `/healthz`, `/readyz` and `/metrics`.

use std::{
    convert::Infallible,
    future::ready,
    io::ErrorKind,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures::future::BoxFuture;
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{sleep, timeout},
};

/// Idle connections must not use up the file descriptors that the API clients need.
const MAX_CONNECTIONS: usize = 128;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);
const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What the endpoints report.
pub trait Health: Send + Sync {
    /// Whether `/readyz` succeeds.
    fn is_ready(&self) -> bool;

    /// The body of `/metrics`, in the OpenMetrics format.
    fn metrics(&self) -> String;
}

/// Which endpoints one address serves.
#[derive(Clone, Copy)]
pub struct Routes {
    /// `/healthz` and `/readyz`.
    pub health: bool,
    /// `/metrics`.
    pub metrics: bool,
}

/// Binds `address`, and returns a future that serves requests and never ends.
pub async fn listen(
    address: SocketAddr,
    routes: Routes,
    state: Arc<dyn Health>,
) -> Result<BoxFuture<'static, ()>, String> {
    let listener = match TcpListener::bind(address).await {
        // Fall back to IPv4 on a host without IPv6.
        Err(error) if address.ip() == Ipv6Addr::UNSPECIFIED && error.kind() != ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    };
    let listener = listener.map_err(|error| format!("cannot listen on {address}: {error}"))?;
    let address = listener.local_addr().unwrap_or(address);
    tracing::info!(%address, health = routes.health, metrics = routes.metrics, "listening");
    Ok(Box::pin(serve(listener, routes, state)))
}

async fn serve(listener: TcpListener, routes: Routes, state: Arc<dyn Health>) {
    let mut connections = JoinSet::new();
    loop {
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let state = state.clone();
        let service =
            service_fn(move |request| ready(Ok::<_, Infallible>(respond(&request, routes, &*state))));
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        connections.spawn(timeout(CONNECTION_LIFETIME, connection));
    }
}

fn respond<B>(request: &Request<B>, routes: Routes, state: &dyn Health) -> Response<String> {
    let plain = |status: StatusCode| (status, TEXT, format!("{status}\n"));
    let (status, content_type, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => plain(StatusCode::METHOD_NOT_ALLOWED),
        "/readyz" if routes.health && !state.is_ready() => plain(StatusCode::SERVICE_UNAVAILABLE),
        "/healthz" | "/readyz" if routes.health => plain(StatusCode::OK),
        "/metrics" if routes.metrics => (StatusCode::OK, OPEN_METRICS, state.metrics()),
        _ => plain(StatusCode::NOT_FOUND),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
