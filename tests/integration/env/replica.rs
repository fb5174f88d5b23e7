//! A controller process that stands in for a Pod: it has the chart's arguments and its own log.

use std::{cell::RefCell, process::ExitStatus};

use rustix::process::Signal;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::*;

pub struct Replica {
    process: RefCell<Daemon>,
    log: PathBuf,
}

/// Returns the status code and the body. HTTP/1.0 makes the server send the body in one piece, and then close.
pub async fn http_get(address: &str, path: &str) -> std::io::Result<(u16, String)> {
    let (mut stream, mut answer) = (TcpStream::connect(address).await?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\nhost: test\r\n\r\n").as_bytes()).await?;
    stream.read_to_string(&mut answer).await?;
    Ok((answer.split(' ').nth(1).unwrap().parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into()))
}

impl TestEnv {
    /// The Pod's command, changed to listen on loopback only and to keep its files in this test's directory.
    pub fn pod_command(&self, args: &[String], kubeconfig: &Value) -> Command {
        let mut command = Command::new(tools().machinist());
        command
            .env_clear()
            .env("KUBECONFIG", self.file(&format!("kubeconfig-{}", fastrand::u32(..)), kubeconfig));
        command.args(args.iter().map(|arg| match arg.split_once('=') {
            Some((flag, _)) if flag.ends_with("-addr") => format!("{flag}=127.0.0.1:0"),
            Some((flag @ "--local-state-dir", _)) => format!("{flag}={}", self.state_dir().display()),
            _ => arg.clone(),
        }));
        command
    }

    pub fn replica(&self, args: &[String], kubeconfig: &Value) -> Replica {
        let log = self.dir.join(format!("replica-{}.log", fastrand::u32(..)));
        let process = Daemon::start(&mut self.pod_command(args, kubeconfig), log.clone()).unwrap();
        Replica { process: RefCell::new(process), log }
    }

    /// Values for a release whose Cluster `main` is this cluster.
    pub fn with_local_cluster(&self) -> Value {
        json!({"localCluster": format!("{}/main", self.namespace)})
    }
}

impl Replica {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Waits for a line of its JSON log whose message has these words.
    pub async fn until_logged(&self, words: &str) -> Value {
        eventually(words, async || {
            let log = self.log();
            let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            let mut entries =
                lines.map(|line| line.parse::<Value>().unwrap_or_else(|_| panic!("not JSON: {line}")));
            entries.find(|entry| entry["message"].text().contains(words)).ok_or(log.clone())
        })
        .await
    }

    /// The status code and the body.
    pub async fn get(&self, path: &str) -> (u16, String) {
        let listening = self.until_logged("listening").await;
        http_get(listening["address"].text(), path).await.unwrap()
    }

    pub async fn until_ready(&self) {
        eventually(
            "/readyz",
            async || if self.get("/readyz").await.0 == 200 { Ok(()) } else { Err(self.log()) },
        )
        .await;
    }

    /// Waits for a metric. `series` has no `machinist_` prefix, and includes any labels.
    pub async fn until_metric(&self, series: &str, holds: impl Fn(f64) -> bool) {
        eventually(series, async || {
            let (page, start) = (self.get("/metrics").await.1, format!("machinist_{series} "));
            let value = page.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok());
            value.filter(|value| holds(*value)).map(drop).ok_or(page)
        })
        .await;
    }

    pub async fn until_metric_is(&self, series: &str, wanted: u8) {
        self.until_metric(series, |value| value == f64::from(wanted)).await;
    }

    pub fn signal(&self, signal: Signal) {
        self.process.borrow_mut().signal(signal).unwrap();
    }

    pub async fn until_exit(&self) -> ExitStatus {
        eventually("its exit", async || self.process.borrow_mut().exit_status().unwrap().ok_or(self.log()))
            .await
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("a replica's log:\n{}", self.log());
        } else {
            assert_no_panic_or_missing_permission(&self.log());
        }
    }
}
