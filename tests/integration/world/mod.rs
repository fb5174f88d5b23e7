//! A test's own namespace and controller, on the control plane that all tests share.

mod audit;
mod chart;
mod cloud;
mod fixtures;
mod garbage;
mod groups;
mod history;
mod joining;
mod kinds;
mod objects;
mod relay;
mod replica;
mod roles;
mod status;
mod tap;
mod unregistered;
mod workloads;

use std::{
    env, fs,
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

pub use audit::now;
pub use chart::*;
pub use cloud::{Cloud, Embedded};
pub use groups::*;
pub use history::History;
pub use joining::*;
pub use kinds::*;
use kube::Client;
use machinist_sandbox::{ControlPlane, DIR_VARIABLE, Daemon, Kubectl, Tools, kill_instances};
pub use objects::{Object, items, merged};
pub use relay::{Line, Relay};
pub use replica::Replica;
pub use serde_json::{Value, json};
pub use tap::{Call, Handling, Rule, Tap};
pub use unregistered::*;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Set by `hack/e2e`: the name of its kind cluster.
pub const KIND_VARIABLE: &str = "E2E_CLUSTER";

/// Far more than it takes, and less than a call deadline, a Lease or a resync, which could stand in for an event.
const AT_ONCE: Duration = Duration::from_secs(7);

/// How long the Lease of [`World::while_heartbeating`] lasts.
pub const LEASE_SECONDS: u64 = 8;

pub const DRAINING: &str = "True/DrainingNode";
pub const DETACHING: &str = "True/WaitingForVolumeDetach";
pub const REMOVING: &str = "True/WaitingForInfrastructureDeletion";
pub const PRE_TERMINATE_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/hold";
pub const PRE_DRAIN_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/hold";
pub const WITHHELD: &str = "True/DeletionWithheld";
pub const FORCE: &str = "machinist.cluster.x-k8s.io/force-delete";

/// For what must follow from an event, and not from a timer.
pub async fn at_once<T>(steps: impl Future<Output = T>) -> T {
    let began = Instant::now();
    let value = steps.await;
    assert!(began.elapsed() < AT_ONCE, "it took {:?}", began.elapsed());
    value
}

/// Only for a test that is about a deadline, and has to get past it.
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

/// A second API server, for a test that needs another cluster or would spoil the shared one.
pub async fn private_plane() -> ControlPlane {
    ControlPlane::start(&tools(), &sandbox_dir()).await.unwrap()
}

pub async fn in_time<T>(wait: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, wait).await.expect("it never came")
}

/// Repeats `check` until it gives a value. What it says otherwise is shown if it never does.
pub async fn eventually<T>(what: &str, check: impl AsyncFn() -> Result<T, String>) -> T {
    // Real servers have to boot.
    let (began, patience) =
        (Instant::now(), PATIENCE * if env::var_os(KIND_VARIABLE).is_some() { 3 } else { 1 });
    loop {
        match check().await {
            Ok(value) => return value,
            Err(seen) => assert!(began.elapsed() < patience, "gave up waiting for {what}; last saw {seen}"),
        }
        // Asking often would slow down the very server that the test is waiting for.
        tokio::time::sleep(
            (began.elapsed() / 5).clamp(Duration::from_millis(25), Duration::from_millis(250)),
        )
        .await;
    }
}

pub struct World {
    pub namespace: String,
    pub kubectl: Kubectl,
    pub client: Client,
    pub dir: PathBuf,
    /// How long the audit log was before this world began.
    audit_offset: u64,
    controller: Option<Daemon>,
}

impl World {
    /// With a controller that has the local actuator on, and whose Cluster `main` is this cluster.
    pub async fn new() -> Self {
        let mut world = Self::bare().await;
        world.start();
        world
    }

    /// With no controller yet.
    pub async fn bare() -> Self {
        let kubectl = Kubectl::new(&tools(), &sandbox_dir());
        install_providers_once(&kubectl).await;
        Self::on(kubectl).await
    }

    /// With no controller yet, on an API server of its own, where nothing schedules Pods or collects garbage.
    pub async fn apart() -> (ControlPlane, Self) {
        let plane = private_plane().await;
        plane.install_crds().await.unwrap();
        plane.kubectl().install_crds(&provider_crds()).await.unwrap();
        let world = Self::on(plane.kubectl()).await;
        (plane, world)
    }

    /// The same, with the controllers that collect garbage and count budgets.
    pub async fn apart_with_controllers() -> (ControlPlane, Self) {
        let (mut plane, world) = Self::apart().await;
        plane.start_controllers().await.unwrap();
        (plane, world)
    }

    pub async fn on(kubectl: Kubectl) -> Self {
        let namespace = format!("t{:08x}", fastrand::u32(..));
        let dir = sandbox_dir().join(&namespace);
        fs::create_dir(&dir).unwrap();
        let audit_offset = fs::metadata(kubectl.audit_log()).unwrap().len();
        let world = Self {
            client: kubectl.client().unwrap(),
            namespace,
            kubectl,
            dir,
            audit_offset,
            controller: None,
        };
        world.create(NAMESPACE, &world.namespace, json!({})).await;
        world.file("kubeconfig", world.kubeconfig());
        world.grant_suite_roles().await;
        world
    }

    /// The namespace `default` of the cluster that `hack/e2e` has made, where the chart runs the controller.
    pub fn on_kind() -> Self {
        let (kubectl, dir) = (Kubectl::new(&tools(), &sandbox_dir()), sandbox_dir());
        let (client, namespace) = (kubectl.client().unwrap(), "default".into());
        Self { namespace, kubectl, client, dir, audit_offset: 0, controller: None }
    }

    pub fn is_on_shared_plane(&self) -> bool {
        self.kubectl.kubeconfig().parent() == Some(&sandbox_dir())
    }

    /// It has the rights that the chart grants, and no others.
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

    /// Writes a file of this world's, and returns its path.
    pub fn file(&self, name: &str, content: impl ToString) -> PathBuf {
        fs::write(self.dir.join(name), content.to_string()).unwrap();
        self.dir.join(name)
    }

    pub fn state_dir(&self) -> PathBuf {
        self.dir.join("instances")
    }

    /// `machinist run`, aimed at this world and nothing else. With no Lease, a restart after `kill -9` need not wait.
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

    /// A controller that the caller owns. Dropping it is `kill -9`.
    pub fn spawn(&self, args: &[&str]) -> Daemon {
        self.spawn_command(self.command().args(args))
    }

    /// The same, for a [`command`](Self::command) that has been added to.
    pub fn spawn_command(&self, command: &mut Command) -> Daemon {
        command.arg(format!("--local-cluster={}/main", self.namespace));
        Daemon::start(command, self.dir.join("machinist.log")).unwrap()
    }

    /// Like [`new`](Self::new), with a tap between the controller and the API server.
    pub async fn tapped() -> (Self, Tap) {
        let mut world = Self::bare().await;
        let tap = Tap::on(&world).await;
        world.start();
        (world, tap)
    }

    /// With a relay to the same API server, to serve as a workload cluster that can fail.
    pub async fn relayed() -> (Self, Relay) {
        let world = Self::new().await;
        let relay = Relay::to(world.kubeconfig()).await;
        (world, relay)
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.controller = None;
    }

    /// Stops the controller once the passes in flight have finished.
    pub fn stop(&mut self) {
        assert!(self.controller.take().unwrap().terminate().unwrap().success());
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.join("machinist.log")).unwrap_or_default()
    }

    pub async fn until_logged(&self, words: &str) {
        eventually(words, async || if self.log().contains(words) { Ok(()) } else { Err(self.log()) }).await;
    }

    /// Makes a name for a Node or a CRD, which all tests see, this test's own.
    pub fn unique(&self, name: &str) -> String {
        format!("{name}-{}", self.namespace)
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.kill();
        let killed = kill_instances(&self.state_dir());
        if std::thread::panicking() {
            eprintln!("the controller's log:\n{}", self.log());
        } else {
            killed.unwrap();
            let log = self.log();
            assert!(!log.contains("panicked"), "{log}");
            assert!(!log.contains("system:serviceaccount:"), "the chart's role lacks something: {log}");
        }
    }
}
