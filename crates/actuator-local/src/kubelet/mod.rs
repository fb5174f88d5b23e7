//! The simulated kubelet that runs in an instance's process.

mod node;
mod pods;

use std::{io, path::Path, time::Duration};

use http::{HeaderValue, header::USER_AGENT};
use kube::{Client, Config};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use crate::{config::InstanceConfig, process::Process};

pub(crate) const CAPACITY: [(&str, &str); 3] = [("cpu", "4"), ("memory", "16Gi"), ("pods", "110")];
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Runs the instance whose directory is `dir`, until the process receives `SIGTERM`. `connect` builds its client.
pub async fn run_instance(dir: &Path, connect: fn(Config) -> Result<Client, String>) -> io::Result<()> {
    let process = Process { dir: dir.into() };
    let mut terminate = signal(SignalKind::terminate())?;
    let config = InstanceConfig::read(&process)?
        .ok_or_else(|| io::Error::other(format!("{} is not an instance's directory", dir.display())))?;
    process.write_pid()?;
    let mut access = Config::try_from(&config.access).map_err(io::Error::other)?;
    access.headers.push((USER_AGENT, HeaderValue::from_static("machinist-local-instance")));
    let client = connect(access).map_err(io::Error::other)?;

    let kubelet = async {
        sleep(Duration::from_secs(config.spec.boot_seconds.into())).await;
        let node = node::register(&client, &config).await;
        tokio::join!(node::heartbeat(&client, &node), pods::run(&client, &config.node_name));
    };
    let shutdown = async {
        terminate.recv().await;
        sleep(Duration::from_secs(config.spec.shutdown_seconds.into())).await;
    };
    // The process exits when its directory is removed, because the actuator could never find the process
    // again.
    let dir_removed = async {
        while dir.exists() {
            sleep(RETRY_DELAY).await;
        }
    };
    tokio::select! {
        () = kubelet => {}
        () = shutdown => {}
        () = dir_removed => {}
    }
    Ok(())
}

/// Repeats a call until it succeeds.
async fn retry<T, F: Future<Output = kube::Result<T>>>(action: &str, call: impl Fn() -> F) -> T {
    loop {
        match call().await {
            Ok(value) => return value,
            Err(error) => tracing::warn!(%error, "cannot {action}"),
        }
        sleep(RETRY_DELAY).await;
    }
}
