use std::{path::Path, pin::pin, sync::Arc};

use anyhow::Result;
use http::{Request, Response, header::HOST};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kube::{Client, client::Body};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig};

use crate::{Tasks, manifests::CLUSTER_LABEL};

/// A way to the API server that shows only one cluster's Nodes, so that one server can stand for many clusters.
pub struct Gateway {
    /// On loopback.
    pub port: u16,
    line: watch::Sender<Line>,
}

/// What a gateway does with its connections.
#[derive(Clone, Copy, PartialEq)]
pub enum Line {
    /// It serves them.
    Up,
    /// It drops them, old and new.
    Cut,
    /// It holds them in silence, and drops them once it is no longer hung.
    Hung,
}

impl Gateway {
    /// It has the certificate of the control plane in `dir`, and passes calls on through `server`.
    pub async fn open(cluster: &str, server: Client, dir: &Path, tasks: &Tasks) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let gateway = Self { port: listener.local_addr()?.port(), line: watch::Sender::new(Line::Up) };
        let selector = format!("labelSelector={CLUSTER_LABEL}%3D{cluster}");
        let route = Arc::new(Route { tls: acceptor(dir)?, server, selector });
        let (line, connections) = (gateway.line.clone(), tasks.clone());
        tasks.spawn(async move {
            loop {
                let (stream, _) = listener.accept().await?;
                connections.spawn(route.clone().attend(stream, line.subscribe()));
            }
        });
        Ok(gateway)
    }

    /// Begins or ends an outage.
    pub fn set(&self, line: Line) {
        self.line.send_replace(line);
    }
}

/// Serves TLS with the certificate of the control plane in `dir`.
#[allow(deprecated, reason = "it picks the provider that the product uses")]
pub fn acceptor(dir: &Path) -> Result<TlsAcceptor> {
    let certificate = CertificateDer::from_pem_file(dir.join("server.crt"))?;
    let key = PrivateKeyDer::from_pem_file(dir.join("server.key"))?;
    Ok(Arc::new(ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key)?)
        .into())
}

struct Route {
    tls: TlsAcceptor,
    server: Client,
    selector: String,
}

impl Route {
    async fn attend(self: Arc<Self>, stream: TcpStream, mut line: watch::Receiver<Line>) -> Result<()> {
        let mut serving = pin!(async {
            stream.set_nodelay(true)?;
            let stream = TokioIo::new(self.tls.accept(stream).await?);
            let service = service_fn(|request| self.forward(request));
            anyhow::Ok(http1::Builder::new().serve_connection(stream, service).await?)
        });
        tokio::select! {
            biased;
            _ = line.wait_for(|line| *line != Line::Up) => {}
            // A client that is killed breaks its connections, which is no fault.
            _ = &mut serving => return Ok(()),
        }
        line.wait_for(|line| *line != Line::Hung).await?;
        Ok(())
    }

    async fn forward(&self, request: Request<Incoming>) -> Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        head.headers.remove(HOST);
        if head.uri.path() == "/api/v1/nodes" {
            let query = head.uri.query().unwrap_or_default();
            head.uri = format!("/api/v1/nodes?{}&{query}", self.selector).parse()?;
        }
        Ok(self.server.send(Request::from_parts(head, body.collect().await?.to_bytes().into())).await?)
    }
}
