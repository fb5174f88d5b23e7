//! The one part of a kubelet's API that the kubeadm control plane uses: port forwarding, over SPDY/3.1. It
//! reaches etcd that way, and reads the API server's certificate.

use std::{io::Write, path::PathBuf};

use anyhow::{Result, ensure};
use flate2::{Compression, write::ZlibEncoder};
use machinist_testkit::tls_acceptor;
use tokio::{
    io::{self, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::Mutex,
    task::JoinSet,
};

const UPGRADED: &str = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\
    X-Stream-Protocol-Version: portforward.k8s.io\r\n\r\n";

// The first word of a control frame: the control bit, the version and the type.
const SYN_STREAM: u32 = 0x8003_0001;
const SYN_REPLY: u32 = 0x8003_0002;
const PING: u32 = 0x8003_0006;
/// The first word of a data frame is its stream. A client opens stream 1 for errors, and then this one.
const DATA_STREAM: u32 = 3;

/// Serves until it is dropped.
pub struct PortForwarder {
    pub port: u16,
    _task: JoinSet<()>,
}

impl PortForwarder {
    /// The certificate in `dir` is the kubelet's and that of the Node's API server.
    pub async fn start(dir: PathBuf, etcd_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, mut task) = (listener.local_addr().unwrap().port(), JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                connections.spawn(serve(stream, dir.clone(), etcd_port));
            }
        });
        Self { port, _task: task }
    }
}

/// Ends with an error when either side closes the connection.
async fn serve(stream: TcpStream, dir: PathBuf, etcd_port: u16) -> Result<()> {
    stream.set_nodelay(true)?;
    let tls = tls_acceptor(&dir)?;
    let mut client = BufReader::new(tls.accept(stream).await?);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(client.read_line(&mut head).await? > 0, "the request is incomplete");
    }
    client.write_all(UPGRADED.as_bytes()).await?;
    client.flush().await?;

    if head.contains("/portForward/kube-system/etcd-") {
        let etcd = TcpStream::connect(("127.0.0.1", etcd_port)).await?;
        etcd.set_nodelay(true)?;
        return forward(client, etcd).await;
    }
    let (near, far) = io::duplex(1 << 16);
    let api_server = async { Ok(io::copy(&mut tls.accept(far).await?, &mut io::sink()).await?) };
    tokio::try_join!(forward(client, near), api_server).map(drop)
}

async fn forward(client: impl AsyncRead + AsyncWrite, pod: impl AsyncRead + AsyncWrite) -> Result<()> {
    let ((mut from_client, to_client), (mut from_pod, mut to_pod)) = (io::split(client), io::split(pod));
    let to_client = Mutex::new(to_client);
    let send = async |first_word: u32, payload: &[u8]| {
        let length = u32::try_from(payload.len())?;
        let mut to_client = to_client.lock().await;
        to_client.write_all(&[&first_word.to_be_bytes(), &length.to_be_bytes(), payload].concat()).await?;
        anyhow::Ok(to_client.flush().await?)
    };
    let inbound = async {
        // The headers of all replies are one zlib stream.
        let mut headers = ZlibEncoder::new(Vec::new(), Compression::default());
        loop {
            let first_word = from_client.read_u32().await?;
            let mut payload = vec![0; (from_client.read_u32().await? & 0x00ff_ffff) as usize];
            from_client.read_exact(&mut payload).await?;
            match first_word {
                SYN_STREAM => {
                    let header_count = 0_u32;
                    headers.write_all(&header_count.to_be_bytes())?;
                    headers.flush()?;
                    let reply = [&payload[..4], &std::mem::take(headers.get_mut())].concat();
                    send(SYN_REPLY, &reply).await?;
                }
                PING => send(PING, &payload).await?,
                DATA_STREAM => to_pod.write_all(&payload).await?,
                _ => {}
            }
        }
    };
    // The client speaks first in TLS, so the data stream is open before the Pod sends anything.
    let outbound = async {
        let mut buffer = Vec::with_capacity(1 << 14);
        while from_pod.read_buf(&mut buffer).await? > 0 {
            send(DATA_STREAM, &buffer).await?;
            buffer.clear();
        }
        Ok(())
    };
    tokio::select! {
        outcome = inbound => outcome,
        outcome = outbound => outcome,
    }
}
