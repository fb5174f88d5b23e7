//! Installs a Cluster API provider from its `config` folder, and runs its manager outside the cluster.

use std::{path::Path, process::Command};

use tokio::net::TcpStream;

use super::{BackgroundProcess, manager};
use crate::env::*;

/// These only serve to run the manager in a Pod.
const POD_KINDS: [&str; 5] = ["Deployment", "Service", "Certificate", "Issuer", "Secret"];

/// A provider whose manifests are installed. Nobody can write its kinds until its manager runs.
pub struct Provider {
    /// The manager's command, to which a test can add flags.
    pub command: Command,
    webhook_port: u16,
}

impl Provider {
    /// Applies `config/default`, with its admission and conversion webhooks on loopback. The environment
    /// variable `variable` names the manager. The webhooks outlast the test, so `env` needs a control plane
    /// of its own.
    pub async fn install(env: &TestEnv, variable: &str, config: &Path) -> Self {
        assert!(!env.is_on_shared_control_plane(), "the webhooks would break other tests");
        let (mut command, webhook_port) = manager(env, variable);
        let mut objects = components(env, config, webhook_port).await;
        let pod = &of_kind(&objects, "Deployment")[0]["spec"]["template"]["spec"];
        let args = items(&pod["containers"][0]["args"]).iter().map(Object::text);
        command.args(args.filter(|arg| arg.starts_with("--feature-gates=")).map(with_default_values));
        command.arg("--leader-elect=false");

        objects.retain(|object| !POD_KINDS.contains(&object["kind"].text()));
        env.kubectl.install_crds(&objects.iter().map(Value::to_string).collect::<String>()).await.unwrap();
        Self { command, webhook_port }
    }

    /// Starts the manager, and waits until it serves its webhooks.
    pub async fn start(&mut self, env: &TestEnv) -> BackgroundProcess {
        let process = BackgroundProcess::start(env, &mut self.command);
        eventually("the manager's webhook server", async || {
            TcpStream::connect(("127.0.0.1", self.webhook_port)).await.map_err(|error| error.to_string())
        })
        .await;
        process
    }
}

/// The objects of `config/default`, with the admission and conversion webhooks on this port of loopback.
pub async fn components(env: &TestEnv, config: &Path, webhook_port: u16) -> Vec<Value> {
    let yaml = env.kubectl.run(&["kustomize", config.join("default").to_str().unwrap()], "").await;
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&yaml.unwrap()).unwrap();
    let ca_bundle = env.kubeconfig()["clusters"][0]["cluster"]["certificate-authority-data"].take();
    for webhook in objects.iter_mut().flat_map(webhooks) {
        let path = webhook["clientConfig"]["service"]["path"].text();
        let url = format!("https://127.0.0.1:{webhook_port}{path}");
        webhook["clientConfig"] = json!({"url": url, "caBundle": ca_bundle});
    }
    objects
}

/// The parts of a CRD or a webhook configuration that have a `clientConfig`.
fn webhooks(object: &mut Value) -> Vec<&mut Value> {
    if object["webhooks"].is_array() {
        object["webhooks"].as_array_mut().unwrap().iter_mut().collect()
    } else {
        object.pointer_mut("/spec/conversion/webhook").into_iter().collect()
    }
}

/// Replaces each `${NAME:=value}` with its value, as clusterctl does if the variable is not set.
fn with_default_values(text: &str) -> String {
    let mut parts = text.split("${");
    let start = parts.next().unwrap().to_owned();
    parts.fold(start, |done, part| done + &part.split_once(":=").unwrap().1.replacen('}', "", 1))
}
