//! The inside of an instance's process.

mod node;
mod pods;

use std::{io, path::Path, time::Duration};

use http::{HeaderValue, header::USER_AGENT};
use kube::Client;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use crate::{process::Process, record::Record};

pub(crate) const CAPACITY: [(&str, &str); 3] = [("cpu", "4"), ("memory", "16Gi"), ("pods", "110")];
const RETRY: Duration = Duration::from_secs(1);
/// The deadline of every call. Watches end sooner by themselves.
const READ_TIMEOUT: Duration = Duration::from_mins(1);

/// Acts as the instance in `dir` until it is told to stop.
pub async fn run_instance(dir: &Path) -> io::Result<()> {
    let process = Process { dir: dir.into() };
    let mut terminate = signal(SignalKind::terminate())?;
    let record = Record::read(&process)?
        .ok_or_else(|| io::Error::other(format!("{} is not an instance's directory", dir.display())))?;
    process.announce()?;
    let client = connect(&record)?;

    let life = async {
        sleep(Duration::from_secs(record.spec.boot_seconds.into())).await;
        let node = node::register(&client, &record).await;
        tokio::join!(node::heartbeat(&client, &node), pods::run(&client, &record.node_name));
    };
    let shutdown = async {
        terminate.recv().await;
        sleep(Duration::from_secs(record.spec.shutdown_seconds.into())).await;
    };
    // Without its directory nobody could find the process again.
    let forgotten = async {
        while dir.exists() {
            sleep(RETRY).await;
        }
    };
    tokio::select! {
        () = life => {}
        () = shutdown => {}
        () = forgotten => {}
    }
    Ok(())
}

fn connect(record: &Record) -> io::Result<Client> {
    let mut config = kube::Config::try_from(&record.access).map_err(io::Error::other)?;
    config.read_timeout = Some(READ_TIMEOUT);
    config.default_retry = false;
    config.headers.push((USER_AGENT, HeaderValue::from_static("machinist-local-instance")));
    Client::try_from(config).map_err(io::Error::other)
}

/// Repeats a call until it succeeds.
async fn persist<T, F: Future<Output = kube::Result<T>>>(action: &str, call: impl Fn() -> F) -> T {
    loop {
        match call().await {
            Ok(value) => return value,
            Err(error) => tracing::warn!(%error, "cannot {action}"),
        }
        sleep(RETRY).await;
    }
}
