//! A management cluster that is set up as users do it, with clusterctl, Helm and kubectl.

pub mod fleet;
mod pods;
mod repository;

use std::{env, fs, os::unix::fs::symlink, path::PathBuf};

use machinist_sandbox::ControlPlane;
use tokio::process::Command;

use super::path;
use crate::env::*;

/// The version under which upstream's core is installed.
pub const UPSTREAM_VERSION: &str = "v1.13.4";

/// clusterctl installs cert-manager unless it can create these kinds.
const ISSUER: Kind =
    Kind { group: "cert-manager.io", version: "v1", kind: "Issuer", plural: "issuers", ..SERVER };
const CERTIFICATE: Kind = Kind { kind: "Certificate", plural: "certificates", ..ISSUER };

pub struct Management {
    /// For the namespace `fleet`.
    pub env: TestEnv,
    /// More flags for machinist's Pods.
    pub machinist_flags: Vec<String>,
    webhook_port: u16,
    _plane: ControlPlane,
}

impl Management {
    /// A cluster with no core, and with the fake provider's CRDs and role.
    pub async fn start() -> Self {
        let mut plane = start_control_plane().await;
        let mut env = TestEnv::on(plane.kubectl()).await;
        env.namespace = "fleet".into();
        env.create(NAMESPACE, "fleet", json!({})).await;
        let moved = |kind: Kind| {
            merged(kind.crd(Some("v1beta2")).parse().unwrap(), labelled("clusterctl.cluster.x-k8s.io", ""))
        };
        let crds = [NETWORK, PLANE, SERVER, SERVER_TEMPLATE].map(|kind| moved(kind).to_string()).concat();
        let others = [ISSUER.crd(None), CERTIFICATE.crd(None), provider_role().to_string()].concat();
        env.kubectl.install_crds(&(crds + &others)).await.unwrap();
        plane.start_controllers().await.unwrap();

        let bin = env.dir.join("bin");
        fs::create_dir(&bin).unwrap();
        let programs: [(_, PathBuf); 3] = [
            ("clusterctl", path("INTEROP_CLUSTERCTL")),
            ("helm", helm().get_program().into()),
            ("machinist", tools().machinist().into()),
        ];
        programs.iter().for_each(|(name, program)| symlink(program, bin.join(name)).unwrap());
        symlink(project_file("charts"), env.dir.join("charts")).unwrap();
        Self {
            env,
            machinist_flags: Vec::new(),
            webhook_port: machinist_sandbox::free_port().unwrap(),
            _plane: plane,
        }
    }

    /// Runs a script as this cluster's administrator, and returns what it prints.
    pub async fn run(&self, script: &str) -> String {
        let (dir, variable) = (&self.env.dir, |name| env::var(name).unwrap());
        let search_path =
            format!("{}:{}:{}", dir.join("bin").display(), variable("KUBEBUILDER_ASSETS"), variable("PATH"));
        let mut shell = Command::new("bash");
        shell.args(["-euo", "pipefail", "-c", script]).current_dir(dir).kill_on_drop(true);
        shell
            .env_clear()
            .env("PATH", search_path)
            .env("HOME", dir)
            .env("KUBECONFIG", self.env.kubectl.kubeconfig());
        shell.envs([
            ("CLUSTERCTL_DISABLE_VERSIONCHECK", "true"),
            ("REGISTRY", "registry.example"),
            ("VERSION", UPSTREAM_VERSION),
        ]);
        let output = shell.output().await.unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(output.status.success(), "{script}\n{stdout}\n{stderr}");
        stdout
    }

    pub async fn install_upstream(&self) {
        self.use_upstream_repository().await;
        self.run(
            "clusterctl init --core cluster-api:$VERSION --bootstrap - --control-plane - --wait-providers",
        )
        .await;
    }

    pub async fn install_chart(&self) {
        self.run(
            "helm install machinist charts/machinist --namespace machinist-system --create-namespace --wait",
        )
        .await;
    }

    /// The entries of clusterctl's inventory, as `namespace/name version`.
    pub async fn inventory(&self) -> Vec<String> {
        let list: Value =
            self.run("kubectl get providers --all-namespaces --output json").await.parse().unwrap();
        let entry = |it: &Value| {
            format!("{}/{} {}", it["metadata"]["namespace"].text(), it.name(), it["version"].text())
        };
        items(&list["items"]).iter().map(entry).collect()
    }
}
