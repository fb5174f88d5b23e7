use std::{
    env, fs,
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::Api;
use tempfile::TempDir;

use crate::{Daemon, Kubectl, Tools, pki, user::AUDIT_POLICY};

pub(crate) const TIMEOUT: Duration = Duration::from_mins(2);
const PORT_ATTEMPTS: u32 = 3;
/// For the controller manager and the scheduler.
const CLIENT_FLAGS: [&str; 4] =
    ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0", "--kube-api-qps=200"];

/// Running control-plane processes and their files. Dropping it ends and removes them all.
pub struct ControlPlane {
    // Fields drop in order: the processes must go before their directory.
    daemons: Vec<Daemon>,
    dir: TempDir,
    tools: Tools,
    /// Of the API server, of etcd's clients and of etcd's peers.
    ports: [u16; 3],
}

impl ControlPlane {
    /// Starts etcd and an API server, in a new directory under `parent`.
    pub async fn start(tools: &Tools, parent: &Path) -> Result<Self> {
        let mut attempt = 1;
        loop {
            let private = fs::Permissions::from_mode(0o700);
            let dir = tempfile::Builder::new()
                .prefix("machinist-sandbox-")
                .permissions(private)
                .tempdir_in(parent)?;
            let mut plane = Self { daemons: Vec::new(), dir, tools: tools.clone(), ports: free_ports()? };
            pki::write(plane.dir(), plane.ports[0])?;
            match plane.start_api_server().await {
                // Another process took a port after it was found to be free.
                Err(error)
                    if attempt < PORT_ATTEMPTS && error.to_string().contains("address already in use") =>
                {
                    attempt += 1;
                }
                outcome => return outcome.map(|()| plane),
            }
        }
    }

    /// Installs machinist's CRDs.
    pub async fn install_crds(&self) -> Result<()> {
        self.kubectl().install_crds(&self.tools.crds()?).await
    }

    /// Starts the controller manager and the scheduler. CRDs that come later take the garbage collector up to
    /// 30 s to notice.
    pub async fn start_controllers(&mut self) -> Result<()> {
        // Without the node-lifecycle controller, nothing but machinist can have changed or deleted a Node.
        self.start_controllers_with(&["--controllers=*,-node-lifecycle-controller"]).await
    }

    /// Like [`start_controllers`](Self::start_controllers). A Node whose kubelet is silent for `grace` becomes `Unknown`.
    pub async fn start_controllers_with_node_lifecycle(&mut self, grace: Duration) -> Result<()> {
        self.start_controllers_with(&[&format!("--node-monitor-grace-period={}s", grace.as_secs())]).await
    }

    /// Starts the controller manager with nothing but the garbage collector, and does not wait for it.
    pub fn start_garbage_collector(&mut self) -> Result<()> {
        self.spawn(
            "kube-controller-manager",
            CLIENT_FLAGS.into_iter().chain(["--controllers=garbage-collector-controller"]),
        )
    }

    async fn start_controllers_with(&mut self, flags: &[&str]) -> Result<()> {
        self.spawn("kube-controller-manager", CLIENT_FLAGS.into_iter().chain(flags.iter().copied()))?;
        self.spawn("kube-scheduler", CLIENT_FLAGS)?;
        let accounts = Api::<ServiceAccount>::namespaced(self.kubectl().client()?, "default");
        self.wait_for("the controller manager", async || accounts.get("default").await.is_ok()).await
    }

    /// The directory of the control plane's files. Files that callers add are removed with it.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// An administrator's access to the control plane.
    pub fn kubectl(&self) -> Kubectl {
        Kubectl::new(&self.tools, self.dir())
    }

    /// The IDs of its processes.
    pub fn process_ids(&self) -> Vec<u32> {
        self.daemons.iter().map(Daemon::id).collect()
    }

    /// Starts another API server on the same etcd, with no audit log. The caller waits for it and stops it.
    pub fn another_api_server(&self, port: u16) -> Result<Daemon> {
        Daemon::start(&mut self.api_server(port), self.dir().join(format!("kube-apiserver-{port}.log")))
    }

    /// Kills every process, calls `while_stopped` with etcd's data directory, and starts etcd and the API server again.
    pub async fn restart(&mut self, while_stopped: impl FnOnce(&Path)) -> Result<()> {
        self.daemons.clear();
        while_stopped(&self.dir().join("etcd"));
        self.start_api_server().await
    }

    async fn start_api_server(&mut self) -> Result<()> {
        let [port, etcd_port, peer_port] = self.ports;
        fs::write(self.dir().join("audit.yaml"), AUDIT_POLICY)?;
        let (etcd, peer) = (format!("http://127.0.0.1:{etcd_port}"), format!("http://127.0.0.1:{peer_port}"));
        self.spawn(
            "etcd",
            [
                "--data-dir=etcd",
                &format!("--listen-client-urls={etcd}"),
                &format!("--advertise-client-urls={etcd}"),
                &format!("--listen-peer-urls={peer}"),
                &format!("--initial-advertise-peer-urls={peer}"),
                &format!("--initial-cluster=default={peer}"),
                // 10,000 Machines can write more than the default between two compactions.
                "--quota-backend-bytes=8000000000",
            ],
        )?;
        let mut command = self.api_server(port);
        // In megabytes. The tests read one file, so it must not be rotated.
        command.arg("--audit-log-maxsize=100000");
        command.args(["--audit-policy-file=audit.yaml", "--audit-log-path=audit.log"]);
        self.daemons.push(Daemon::start(&mut command, self.dir().join("kube-apiserver.log"))?);
        let client = self.kubectl().client()?;
        let namespaces = Api::<Namespace>::all(client.clone());
        self.wait_for("the API server", async || {
            let Ok(request) = http::Request::get("/readyz").body(Vec::new()) else { return false };
            client.request_text(request).await.is_ok() && namespaces.get("default").await.is_ok()
        })
        .await
    }

    fn api_server(&self, port: u16) -> Command {
        let mut command = self.command("kube-apiserver");
        command.args([
            &format!("--etcd-servers=http://127.0.0.1:{}", self.ports[1]),
            &format!("--secure-port={port}"),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            // The kubernetes Service may not point at loopback.
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
            "--authorization-mode=RBAC",
            "--enable-bootstrap-token-auth",
            // As kubeadm sets it. Providers' add-ons have privileged containers.
            "--allow-privileged",
            "--service-account-issuer=sandbox",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            // This plugin taints new Nodes as not ready, and only the node-lifecycle controller would remove
            // the taint.
            "--disable-admission-plugins=TaintNodesByCondition",
        ]);
        command
    }

    fn spawn<'a>(&mut self, program: &str, args: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let log = self.dir().join(format!("{program}.log"));
        self.daemons.push(Daemon::start(self.command(program).args(args), log)?);
        Ok(())
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.tools.path(program));
        command.current_dir(self.dir()).env_clear();
        // Cores are scarcer than memory where the tests run.
        let limit = env::var_os("SANDBOX_GOMEMLIMIT").unwrap_or("1500MiB".into());
        command.env("GOGC", "400").env("GOMEMLIMIT", limit);
        command
    }

    async fn wait_for(&mut self, what: &str, is_up: impl AsyncFn() -> bool) -> Result<()> {
        let deadline = Instant::now() + TIMEOUT;
        while tokio::time::timeout(Duration::from_secs(5), is_up()).await != Ok(true) {
            self.daemons.iter_mut().try_for_each(Daemon::check)?;
            if Instant::now() > deadline {
                let logs: Vec<_> = self.daemons.iter().map(Daemon::log_tail).collect();
                bail!("{what} did not come up within {TIMEOUT:?}\n{}", logs.join("\n"));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }
}

fn free_ports() -> Result<[u16; 3]> {
    let bind = || TcpListener::bind("127.0.0.1:0");
    let [first, second, third] = [bind()?, bind()?, bind()?];
    Ok([first.local_addr()?.port(), second.local_addr()?.port(), third.local_addr()?.port()])
}

/// A port on loopback that was free a moment ago.
pub fn free_port() -> Result<u16> {
    free_ports().map(|[port, ..]| port)
}
