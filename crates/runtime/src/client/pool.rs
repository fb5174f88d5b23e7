//! The connections to one API server, and how long a request waits on them.
//!
//! A request that times out closes only its own connection, because a slow webhook looks the same as a dead
//! connection. A watch is different: a live server always ends it on time. So a watch that is overdue retires the
//! whole pool.

use std::time::Duration;

use http::{HeaderValue, Method, Request, Response, Uri, header::ACCEPT_ENCODING};
use hyper_rustls::MaybeHttpsStream;
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Config, client::Body};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tower::{
    BoxError, ServiceExt,
    timeout::{Timeout, error::Elapsed},
    util::BoxCloneSyncService,
};

use super::{
    proxy,
    response::{Content, Limits},
    tls,
};
use crate::error::ClientError;

/// How long a read may receive nothing. A cluster that hangs is noticed when its watch is overdue, and is
/// reported when the next read has waited this long.
pub(super) const MAX_SILENCE: Duration = Duration::from_secs(12);
/// How long a write may wait for admission. The API server itself gives up after a minute.
const MAX_WRITE_WAIT: Duration = Duration::from_secs(65);
/// How long an overdue watch, or any request on a retired pool, may receive nothing.
pub(super) const GRACE_PERIOD: Duration = Duration::from_secs(3);
/// This is shorter than [`MAX_SILENCE`], so the retry of a read that timed out does not get another dead connection.
const MAX_IDLE: Duration = Duration::from_secs(5);

type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<proxy::Stream>, BoxError>;

pub(super) struct Server {
    connector: Connector,
    pool: Mutex<Pool>,
    accepts_gzip: bool,
    limits: Limits,
}

#[derive(Clone)]
pub(super) struct Pool {
    client: Client<Connector, Body>,
    retired: CancellationToken,
}

impl Server {
    pub(super) fn new(config: &Config) -> Result<Self, String> {
        let tls = tls::client_config(config)?;
        let https = tls::connector(config, tls.clone(), proxy::connector(config, tls)?)?;
        let connector = Connector::new(Timeout::new(https, MAX_SILENCE).map_err(|error: BoxError| {
            if error.is::<Elapsed>() { ClientError::Silent(MAX_SILENCE).into() } else { error }
        }));
        let pool = Mutex::new(Pool::new(&connector));
        Ok(Self { connector, pool, accepts_gzip: !config.disable_compression, limits: Limits::new() })
    }

    /// Returns when the whole response has arrived. For a watch, returns when the headers have arrived.
    pub(super) async fn send(&self, mut request: Request<Body>) -> Result<Response<Content>, BoxError> {
        let (pool, watch_timeout) = (self.pool(), watch_timeout(request.uri()));
        let is_read = request.method() == Method::GET;
        let encoding =
            if is_read && self.accepts_gzip && watch_timeout.is_none() { "gzip" } else { "identity" };
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static(encoding));
        let limit = if is_read { MAX_SILENCE } else { MAX_WRITE_WAIT };
        let (head, body) = pool.within(limit, pool.client.request(request)).await??.into_parts();
        let content = match watch_timeout.filter(|_| head.status.is_success()) {
            Some(watch_timeout) => self.limits.read_events(body, pool, Instant::now() + watch_timeout),
            None => self.limits.read_whole(&head, body, &pool).await?,
        };
        Ok(Response::from_parts(head, content))
    }

    fn pool(&self) -> Pool {
        let mut pool = self.pool.lock();
        if pool.retired.is_cancelled() {
            *pool = Pool::new(&self.connector);
        }
        pool.clone()
    }
}

impl Pool {
    fn new(connector: &Connector) -> Self {
        let mut builder = Client::builder(TokioExecutor::new());
        let client =
            builder.pool_timer(TokioTimer::new()).pool_idle_timeout(MAX_IDLE).build(connector.clone());
        Self { client, retired: CancellationToken::new() }
    }

    /// New requests then get new connections. A request that is still receiving data is not interrupted.
    pub(super) fn retire(&self) {
        self.retired.cancel();
    }

    /// Waits for `data` from the server. The limit drops to [`GRACE_PERIOD`] if the pool is retired.
    pub(super) async fn within<T>(
        &self,
        limit: Duration,
        data: impl Future<Output = T>,
    ) -> Result<T, ClientError> {
        let began = Instant::now();
        let is_dead = async {
            self.retired.cancelled().await;
            sleep_until(began + GRACE_PERIOD).await;
        };
        tokio::select! {
            biased;
            data = timeout(limit, data) => data.map_err(|_| ClientError::Silent(limit)),
            () = is_dead => Err(ClientError::ConnectionDead),
        }
    }
}

/// The `timeoutSeconds` of a watch request, or `None` if the request is not a watch.
fn watch_timeout(uri: &Uri) -> Option<Duration> {
    let value = |key| uri.query()?.split('&').find_map(|pair| pair.strip_prefix(key));
    value("watch=true")?;
    let seconds = value("timeoutSeconds=").and_then(|it| it.parse::<u16>().ok());
    Some(Duration::from_secs(seconds.unwrap_or(u16::MAX).into()))
}
