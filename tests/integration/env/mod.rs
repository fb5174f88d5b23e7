//! The test environment: a test's own namespace and controller, on the control plane that all tests share.

mod audit;
mod backoff;
mod chart;
mod fake_actuator;
mod fault_proxy;
mod fixtures;
mod garbage_collection;
mod groups;
mod history;
mod in_process;
mod in_process_log;
mod joining;
mod notices;
mod objects;
mod replacement;
mod replica;
mod roles;
mod status;
mod unregistered;
mod workloads;

use std::{
    env, fs,
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

pub use audit::now;
pub use backoff::before_backoff_ends;
pub use chart::*;
pub use fake_actuator::FakeActuator;
pub use groups::*;
pub use history::History;
pub use in_process::InProcessController;
pub use joining::*;
pub use notices::*;

use kube::Client;
use machinist_sandbox::{ControlPlane, DIR_VARIABLE, Daemon, Kubectl, Tools, kill_instances};
use machinist_testkit::{JsonClient, Tasks, manifests};
pub use machinist_testkit::{
    Object, ProxyState, TcpProxy, items,
    kinds::*,
    manifests::{DELETE_MACHINE, in_template},
    merged,
};
use tokio::sync::OnceCell;

pub use fault_proxy::{Call, FaultProxy, ProxyAction, Rule};
pub use replacement::*;
pub use replica::{Replica, http_get};
pub use roles::provider_role;
pub use serde_json::{Value, json};
pub use unregistered::*;

/// Only a failing test waits this long.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Set by `hack/e2e`: the name of its kind cluster.
pub const KIND_VARIABLE: &str = "E2E_CLUSTER";

/// The limit for [`promptly`]. It is far longer than a reaction to a watch event takes. It is shorter than a
/// call timeout, a Lease or a resync, any of which could otherwise hide a missed event.
const PROMPT_LIMIT: Duration = Duration::from_secs(7);

/// How long the Lease of [`TestEnv::while_heartbeating`] lasts.
pub const LEASE_SECONDS: u64 = 8;

pub const DRAINING: &str = "True/DrainingNode";
pub const DETACHING: &str = "True/WaitingForVolumeDetach";
pub const REMOVING: &str = "True/WaitingForInfrastructureDeletion";
pub const PRE_TERMINATE_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/hold";
pub const PRE_DRAIN_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/hold";
pub const WITHHELD: &str = "True/DeletionWithheld";
pub const FORCE_DELETE: &str = "machinist.cluster.x-k8s.io/force-delete";
pub const PROTECT: &str = "machinist.cluster.x-k8s.io/protect";
pub const SKIP_DRAIN: &str = "machine.cluster.x-k8s.io/exclude-node-draining";

/// Asserts that `steps` finish so soon that a watch event must have driven them, and not a timer.
pub async fn promptly<T>(steps: impl Future<Output = T>) -> T {
    let began = Instant::now();
    let value = steps.await;
    assert!(began.elapsed() < PROMPT_LIMIT, "it took {:?}", began.elapsed());
    value
}

/// Sleeps until `instant`. Use this only in a test that has to get past a deadline.
pub async fn until_after(instant: k8s_openapi::jiff::Timestamp) {
    tokio::time::sleep(instant.duration_since(now()).try_into().unwrap_or_default()).await;
}

pub fn in_cluster(name: &str) -> Value {
    json!({"spec": {"clusterName": name}})
}

pub fn annotated(key: &str) -> Value {
    json!({"metadata": {"annotations": {key: ""}}})
}

pub fn labelled(key: &str, value: &str) -> Value {
    json!({"metadata": {"labels": {key: value}}})
}

pub fn tools() -> Tools {
    Tools::from_env().unwrap()
}

pub fn sandbox_dir() -> PathBuf {
    env::var_os(DIR_VARIABLE).expect("there is no control plane: run the tests with hack/test").into()
}

/// Starts a second API server, for a test that needs another cluster or would disturb other tests.
pub async fn start_control_plane() -> ControlPlane {
    ControlPlane::start(&tools(), &sandbox_dir()).await.unwrap()
}

pub async fn with_timeout<T>(wait: impl Future<Output = T>) -> T {
    tokio::time::timeout(WAIT_TIMEOUT, wait).await.expect("the wait timed out")
}

/// Repeats `check` until it returns `Ok`. On a timeout, the panic shows the last `Err`.
pub async fn eventually<T>(what: &str, check: impl AsyncFn() -> Result<T, String>) -> T {
    // Real servers have to boot.
    eventually_within(WAIT_TIMEOUT * if env::var_os(KIND_VARIABLE).is_some() { 3 } else { 1 }, what, check)
        .await
}

/// Like [`eventually`], for something that takes minutes.
pub async fn eventually_within<T>(
    limit: Duration,
    what: &str,
    check: impl AsyncFn() -> Result<T, String>,
) -> T {
    let began = Instant::now();
    loop {
        match check().await {
            Ok(value) => return value,
            Err(seen) => assert!(began.elapsed() < limit, "gave up waiting for {what}; last saw {seen}"),
        }
        // Frequent polling would slow down the API server that the test is waiting for.
        tokio::time::sleep(
            (began.elapsed() / 5).clamp(Duration::from_millis(25), Duration::from_millis(250)),
        )
        .await;
    }
}

/// The fake provider's CRDs, including those that follow the v1beta1 contract, and a remediator's, which follow none.
fn all_provider_crds() -> String {
    provider_crds()
        + &[OLD_SERVER, OLD_RECIPE].map(|kind| kind.crd(Some("v1beta1"))).concat()
        + &[REBOOT, REBOOT_TEMPLATE].map(|kind| kind.crd(None)).concat()
}

async fn install_providers_once(kubectl: &Kubectl) {
    static INSTALLED: OnceCell<()> = OnceCell::const_new();
    INSTALLED.get_or_init(async || kubectl.install_crds(&all_provider_crds()).await.unwrap()).await;
}

pub struct TestEnv {
    pub namespace: String,
    pub kubectl: Kubectl,
    pub client: Client,
    pub dir: PathBuf,
    /// The length of the audit log when this test began.
    audit_offset: u64,
    controller: Option<Daemon>,
}

impl TestEnv {
    /// Starts a controller with the local actuator enabled. The Cluster `main` is the test's own API server.
    pub async fn new() -> Self {
        let mut env = Self::without_controller().await;
        env.start();
        env
    }

    /// An environment on the shared control plane, with no controller started.
    pub async fn without_controller() -> Self {
        let kubectl = Kubectl::new(&tools(), &sandbox_dir());
        install_providers_once(&kubectl).await;
        Self::on(kubectl).await
    }

    /// An environment on a new API server, with no controller started. Nothing there schedules Pods or
    /// collects garbage.
    pub async fn with_own_api_server() -> (ControlPlane, Self) {
        let plane = start_control_plane().await;
        plane.install_crds().await.unwrap();
        plane.kubectl().install_crds(&all_provider_crds()).await.unwrap();
        let env = Self::on(plane.kubectl()).await;
        (plane, env)
    }

    /// Like [`with_own_api_server`](Self::with_own_api_server), with kube-controller-manager and
    /// kube-scheduler.
    pub async fn with_own_control_plane() -> (ControlPlane, Self) {
        let (mut plane, env) = Self::with_own_api_server().await;
        plane.start_controllers().await.unwrap();
        (plane, env)
    }

    pub async fn on(kubectl: Kubectl) -> Self {
        let namespace = format!("t{:08x}", fastrand::u32(..));
        let dir = sandbox_dir().join(&namespace);
        fs::create_dir(&dir).unwrap();
        let audit_offset = fs::metadata(kubectl.audit_log()).unwrap().len();
        let env = Self {
            client: kubectl.client().unwrap(),
            namespace,
            kubectl,
            dir,
            audit_offset,
            controller: None,
        };
        env.create(NAMESPACE, &env.namespace, json!({})).await;
        env.file("kubeconfig", env.kubeconfig());
        env.grant_suite_roles().await;
        env
    }

    /// Stops the controller, and continues on another API server with the same namespace name, files and local
    /// instances.
    pub async fn switch_to(&mut self, kubectl: Kubectl) {
        self.kill();
        self.audit_offset = fs::metadata(kubectl.audit_log()).unwrap().len();
        (self.client, self.kubectl) = (kubectl.client().unwrap(), kubectl);
        self.json_client().apply(NAMESPACE, &self.namespace, json!({})).await.unwrap();
        self.file("kubeconfig", self.kubeconfig());
        self.file("admin", self.admin_kubeconfig());
        self.grant_suite_roles().await;
    }

    /// The namespace `default` of the cluster that `hack/e2e` has made, where the chart runs the controller.
    pub fn on_kind() -> Self {
        let (kubectl, dir) = (Kubectl::new(&tools(), &sandbox_dir()), sandbox_dir());
        let (client, namespace) = (kubectl.client().unwrap(), "default".into());
        Self { namespace, kubectl, client, dir, audit_offset: 0, controller: None }
    }

    pub fn is_on_shared_control_plane(&self) -> bool {
        self.kubectl.kubeconfig().parent() == Some(&sandbox_dir())
    }

    /// A kubeconfig with the permissions that the chart grants, and no others.
    pub fn kubeconfig(&self) -> Value {
        self.kubeconfig_of(roles::SUITE_ACCOUNT)
    }

    /// The user is in a group named after the namespace, so that the audit log tells the tests apart.
    pub fn kubeconfig_of(&self, user: &str) -> Value {
        let mut kubeconfig = self.admin_kubeconfig();
        kubeconfig["users"][0]["user"]["as"] = json!(user);
        kubeconfig["users"][0]["user"]["as-groups"] = json!([self.namespace, "system:serviceaccounts"]);
        kubeconfig
    }

    pub fn admin_kubeconfig(&self) -> Value {
        let mut kubeconfig: Value =
            serde_json::from_slice(&fs::read(self.kubectl.kubeconfig()).unwrap()).unwrap();
        kubeconfig["contexts"][0]["context"]["namespace"] = json!(self.namespace);
        kubeconfig
    }

    /// Writes a file in this test's directory, and returns its path.
    pub fn file(&self, name: &str, content: impl ToString) -> PathBuf {
        fs::write(self.dir.join(name), content.to_string()).unwrap();
        self.dir.join(name)
    }

    pub fn state_dir(&self) -> PathBuf {
        self.dir.join("instances")
    }

    /// `machinist run` for this test's namespace only. Leader election is off, so a restart after `kill -9`
    /// does not wait for a Lease.
    pub fn command(&self) -> Command {
        let mut command = Command::new(tools().machinist());
        command.env_clear().env("KUBECONFIG", self.dir.join("kubeconfig"));
        command.env("MACHINIST_LEADER_ELECT", "false");
        command.env("MACHINIST_LOCAL_STATE_DIR", self.state_dir()).args([
            "run",
            "--namespace",
            &self.namespace,
        ]);
        command
    }

    pub fn start(&mut self) {
        self.start_with(&["--actuators=local"]);
    }

    pub fn start_with(&mut self, args: &[&str]) {
        self.kill();
        self.controller = Some(self.spawn(args));
    }

    /// Starts a controller that the caller owns. Dropping the controller sends `kill -9`.
    pub fn spawn(&self, args: &[&str]) -> Daemon {
        self.spawn_command(self.command().args(args))
    }

    /// Like [`spawn`](Self::spawn), for a [`command`](Self::command) that the caller has changed.
    pub fn spawn_command(&self, command: &mut Command) -> Daemon {
        command.arg(format!("--local-cluster={}/main", self.namespace));
        Daemon::start(command, self.log_path()).unwrap()
    }

    /// Like [`spawn`](Self::spawn), after a shell has run `ulimit` with each of these options.
    pub fn spawn_with_limits(&self, limits: &[&str]) -> Daemon {
        let (inner, mut shell) = (self.command(), Command::new("/bin/sh"));
        let script: String = limits.iter().map(|limit| format!("ulimit {limit} && ")).collect();
        shell.env_clear().envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        self.spawn_command(
            shell
                .args(["-c", &(script + r#"exec "$0" "$@""#)])
                .arg(inner.get_program())
                .args(inner.get_args()),
        )
    }

    /// Like [`new`](Self::new), with a [`FaultProxy`] between the controller and the API server.
    pub async fn with_fault_proxy() -> (Self, FaultProxy) {
        let mut env = Self::without_controller().await;
        let proxy = FaultProxy::on(&env).await;
        env.start();
        (env, proxy)
    }

    /// Like [`new`](Self::new), with a [`TcpProxy`] that acts as a workload cluster that can fail.
    pub async fn with_tcp_proxy() -> (Self, TcpProxy) {
        let env = Self::new().await;
        let tcp_proxy = env.tcp_proxy().await;
        (env, tcp_proxy)
    }

    /// Starts a proxy to this API server that the test can cut or hang. The proxy ends with the test's
    /// runtime.
    pub async fn tcp_proxy(&self) -> TcpProxy {
        TcpProxy::passthrough(self.kubeconfig(), &Tasks::default()).await.unwrap()
    }

    /// Stops the controller with `kill -9`.
    pub fn kill(&mut self) {
        self.controller = None;
    }

    /// Stops the controller after its running reconciles have finished.
    pub fn stop(&mut self) {
        assert!(self.controller.take().unwrap().terminate().unwrap().success());
    }

    /// Every controller of this test appends to this file. Dropping the environment checks its content.
    fn log_path(&self) -> PathBuf {
        self.dir.join("machinist.log")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log_path()).unwrap_or_default()
    }

    pub async fn until_logged(&self, words: &str) {
        eventually(words, async || if self.log().contains(words) { Ok(()) } else { Err(self.log()) }).await;
    }

    /// Makes a name unique to this test. Nodes and CRDs need such names, because all tests see them.
    pub fn unique(&self, name: &str) -> String {
        format!("{name}-{}", self.namespace)
    }
}

impl Drop for TestEnv {
    fn drop(&mut self) {
        self.kill();
        let killed = kill_instances(&self.state_dir());
        if std::thread::panicking() {
            eprintln!("the controller's log:\n{}", self.log());
        } else {
            killed.unwrap();
            assert_no_panic_or_missing_permission(&self.log());
            if self.is_on_shared_control_plane() && env::var_os(KIND_VARIABLE).is_none() {
                // The test's own runtime cannot run anything during a drop.
                std::thread::scope(|scope| {
                    drop(scope.spawn(|| delete_nodes(&self.kubectl, &self.namespace)))
                });
            }
        }
    }
}

/// Deletes the Nodes that name a test's namespace. The controller of every later test would otherwise have to list them.
#[tokio::main(flavor = "current_thread")]
async fn delete_nodes(kubectl: &Kubectl, namespace: &str) {
    let api = JsonClient::new(kubectl.client().unwrap(), namespace);
    for node in api.list(NODE).await.unwrap().iter().filter(|node| node.to_string().contains(namespace)) {
        api.force_delete(NODE, node.name()).await.unwrap();
    }
}

fn assert_no_panic_or_missing_permission(log: &str) {
    assert!(!log.contains("panicked"), "the controller panicked: {log}");
    assert!(!log.contains("system:serviceaccount:"), "the chart's role lacks a permission: {log}");
}
