//! A proxy on loopback in front of an API server, which a test can cut or hang.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::Value;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    time::sleep,
};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig};

use crate::{ClusterView, Object, Tasks};

const SERVER_URL: &str = "/clusters/0/cluster/server";

/// A handle to a proxy. The proxy keeps running without the handle, until its [`Tasks`] end.
pub struct TcpProxy {
    /// The kubeconfig that the proxy was given, with the proxy as its server.
    pub kubeconfig: Value,
    state: watch::Sender<ProxyState>,
}

/// What a proxy does with its connections, both existing and new.
#[derive(Clone, Copy, PartialEq)]
pub enum ProxyState {
    /// Serves them.
    Up,
    /// Closes them.
    Cut,
    /// Keeps them open and never sends on them again, even after the proxy is back up.
    Hung,
    /// Keeps them open without sending, and closes them when the state changes.
    HungThenCut,
}

enum Backend {
    /// Copies bytes to and from this address.
    Passthrough(String),
    /// The same, with at most this many bytes a second from the server on each connection.
    Slow(String, u32),
    /// Terminates TLS, and lets the view answer.
    View(TlsAcceptor, ClusterView),
}

impl TcpProxy {
    /// Starts a proxy that passes bytes unchanged to the server in `kubeconfig`.
    pub async fn passthrough(kubeconfig: Value, tasks: &Tasks) -> Result<Self> {
        let backend = Backend::Passthrough(server_address(&kubeconfig)?);
        Self::start(kubeconfig, backend, tasks).await
    }

    /// Like [`passthrough`](Self::passthrough), over a slow link.
    pub async fn slow(kubeconfig: Value, bytes_per_second: u32, tasks: &Tasks) -> Result<Self> {
        let backend = Backend::Slow(server_address(&kubeconfig)?, bytes_per_second);
        Self::start(kubeconfig, backend, tasks).await
    }

    /// Starts a proxy that serves `view`, with the certificate of the control plane in `dir`.
    pub async fn for_cluster(
        view: ClusterView,
        kubeconfig: Value,
        dir: &Path,
        tasks: &Tasks,
    ) -> Result<Self> {
        Self::start(kubeconfig, Backend::View(tls_acceptor(dir)?, view), tasks).await
    }

    /// Begins or ends an outage.
    pub fn set(&self, state: ProxyState) {
        self.state.send_replace(state);
    }

    async fn start(mut kubeconfig: Value, backend: Backend, tasks: &Tasks) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        *kubeconfig.pointer_mut(SERVER_URL).context("the kubeconfig has no server")? =
            format!("https://{}", listener.local_addr()?).into();
        let proxy = Self { kubeconfig, state: watch::Sender::new(ProxyState::Up) };
        let (backend, state, connections) = (Arc::new(backend), proxy.state.clone(), tasks.clone());
        tasks.spawn(async move {
            loop {
                let (stream, _) = listener.accept().await?;
                connections.spawn(handle_connection(stream, backend.clone(), state.subscribe()));
            }
        });
        Ok(proxy)
    }
}

fn server_address(kubeconfig: &Value) -> Result<String> {
    let url = kubeconfig.pointer(SERVER_URL).context("the kubeconfig has no server")?;
    Ok(url.text().trim_start_matches("https://").into())
}

async fn copy_slowly(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, bytes_per_second: u32) -> Result<()> {
    let mut buffer = Vec::with_capacity(4096);
    while from.read_buf(&mut buffer).await? > 0 {
        sleep(Duration::from_secs(buffer.len().try_into()?) / bytes_per_second).await;
        to.write_all(&buffer).await?;
        buffer.clear();
    }
    Ok(())
}

async fn handle_connection(
    mut stream: TcpStream,
    backend: Arc<Backend>,
    mut state: watch::Receiver<ProxyState>,
) -> Result<()> {
    let outage = tokio::select! {
        biased;
        outage = state.wait_for(|state| *state != ProxyState::Up) => *outage?,
        // Tests kill clients, so a broken connection is not an error.
        _ = backend.serve(&mut stream) => return Ok(()),
    };
    match outage {
        ProxyState::Hung => drop(io::copy(&mut stream, &mut io::sink()).await),
        ProxyState::HungThenCut => drop(state.wait_for(|state| *state != outage).await?),
        ProxyState::Up | ProxyState::Cut => {}
    }
    Ok(())
}

impl Backend {
    async fn serve(&self, stream: &mut TcpStream) -> Result<()> {
        match self {
            Self::Passthrough(address) => {
                io::copy_bidirectional(stream, &mut TcpStream::connect(address).await?).await?;
            }
            Self::Slow(address, bytes_per_second) => {
                let mut server = TcpStream::connect(address).await?;
                let ((mut from_client, to_client), (from_server, mut to_server)) =
                    (stream.split(), server.split());
                tokio::select! {
                    copied = io::copy(&mut from_client, &mut to_server) => drop(copied?),
                    copied = copy_slowly(from_server, to_client, *bytes_per_second) => copied?,
                }
            }
            Self::View(tls, view) => {
                stream.set_nodelay(true)?;
                let stream = TokioIo::new(tls.accept(stream).await?);
                http1::Builder::new()
                    .serve_connection(stream, service_fn(|request| view.answer(request)))
                    .await?;
            }
        }
        Ok(())
    }
}

/// Serves TLS with the certificate of the control plane in `dir`.
#[allow(deprecated, reason = "it picks the crypto provider that the product uses")]
pub fn tls_acceptor(dir: &Path) -> Result<TlsAcceptor> {
    let certificate = CertificateDer::from_pem_file(dir.join("server.crt"))?;
    let key = PrivateKeyDer::from_pem_file(dir.join("server.key"))?;
    Ok(Arc::new(ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key)?)
        .into())
}
