use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use kube::{Client, Config, config::Kubeconfig};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::{Tools, User};

const CRD_PREFIX: &str = "customresourcedefinition.apiextensions.k8s.io/";

/// An administrator's access to a sandbox, which another process may be running.
#[derive(Clone)]
pub struct Kubectl {
    program: PathBuf,
    dir: PathBuf,
    user: User,
}

impl Kubectl {
    /// For the control plane whose files are in `dir`.
    pub fn new(tools: &Tools, dir: &Path) -> Self {
        Self { program: tools.path("kubectl"), dir: dir.into(), user: User::Admin }
    }

    /// The same access, as another user.
    #[must_use]
    pub fn acting_as(self, user: User) -> Self {
        Self { user, ..self }
    }

    /// The administrator's kubeconfig, which is JSON with its credentials inline.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join(self.user.kubeconfig())
    }

    /// The content of that kubeconfig, but leading to another port on loopback.
    pub fn kubeconfig_through(&self, port: u16) -> Result<String> {
        let mut kubeconfig = Kubeconfig::read_from(self.kubeconfig())?;
        for cluster in kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
            cluster.server = Some(format!("https://127.0.0.1:{port}"));
        }
        Ok(serde_json::to_string(&kubeconfig)?)
    }

    /// The API server's record of requests, one JSON object a line.
    pub fn audit_log(&self) -> PathBuf {
        self.dir.join("audit.log")
    }

    /// A client for the API server.
    pub fn client(&self) -> Result<Client> {
        Ok(Client::try_from(self.config()?)?)
    }

    /// A client for a proxy. It passes on a refusal such as 429, where kube would repeat the request.
    pub fn forwarding_client(&self) -> Result<Client> {
        let mut config = self.config()?;
        config.default_retry = false;
        Ok(Client::try_from(config)?)
    }

    fn config(&self) -> Result<Config> {
        let mut config = Config::try_from(Kubeconfig::read_from(self.kubeconfig())?)?;
        config.proxy_url = None;
        Ok(config)
    }

    /// Runs the real kubectl on `input`, and returns what it prints.
    pub async fn run(&self, args: &[&str], input: &str) -> Result<String> {
        let mut command = Command::new(&self.program);
        command
            .arg("--kubeconfig")
            .arg(self.kubeconfig())
            .arg("--cache-dir")
            .arg(self.dir.join("kubectl"))
            .args(args);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child =
            command.spawn().with_context(|| format!("cannot start {}", self.program.display()))?;
        let mut stdin = child.stdin.take().context("kubectl has no standard input")?;
        // If kubectl does not read all the input, its own error message says why.
        let feed = async move { drop(stdin.write_all(input.as_bytes()).await) };
        let output = tokio::join!(child.wait_with_output(), feed).0?;
        ensure!(
            output.status.success(),
            "kubectl {}: {}",
            args.join(" "),
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Applies CRDs and whatever comes with them, and waits until the CRDs are served.
    pub async fn install_crds(&self, yaml: &str) -> Result<()> {
        let names = self.run(&["apply", "--server-side", "--output=name", "-f", "-"], yaml).await?;
        let crds = kube::Api::all(self.client()?);
        for name in names.lines().filter_map(|line| line.strip_prefix(CRD_PREFIX)) {
            let established = kube::runtime::conditions::is_crd_established();
            let served = kube::runtime::wait::await_condition(crds.clone(), name, established);
            tokio::time::timeout(crate::control_plane::TIMEOUT, served)
                .await
                .with_context(|| format!("{name} is not served"))??;
        }
        Ok(())
    }
}
