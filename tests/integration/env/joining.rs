//! JoinConfigs, and what they write.

use std::path::Path;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use super::*;

pub const ENDPOINT: &str = "api.example:6443";

/// One entry of a Secret.
pub fn entry(secret: &Value, key: &str) -> String {
    String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].text()).unwrap()).unwrap()
}

impl TestEnv {
    /// Publishes the `cluster-info` ConfigMap as kubeadm would. The content is the same for every test.
    pub async fn publish_cluster_info(&self) {
        let server = json!({"cluster": {"server": format!("https://{ENDPOINT}")}, "name": ""});
        let kubeconfig = json!({"clusters": [merged(self.admin_kubeconfig()["clusters"][0].take(), server)]});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "cluster-info"}, "data": {"kubeconfig": kubeconfig.to_string()}});
        self.kubectl
            .run(&["apply", "--server-side", "-n", "kube-public", "-f", "-"], &map.to_string())
            .await
            .unwrap();
    }

    /// A Machine on an outside provider's server that is not provisioned yet, with a JoinConfig of the same
    /// name.
    pub async fn joining_machine(&self, name: &str, spec: Value, extra: Value) {
        self.create(JOIN_CONFIG, name, json!({"spec": spec})).await;
        self.create(SERVER, name, json!({})).await;
        let bootstrap = manifests::Bootstrap::Config(JOIN_CONFIG.reference(name));
        let machine = manifests::machine("main", &SERVER.reference(name), bootstrap);
        self.create(MACHINE, name, merged(machine, extra)).await;
    }

    pub async fn until_bootstrap_secret(&self, machine: &str) -> Value {
        let machine = self.until_condition(MACHINE, machine, "BootstrapConfigReady", "True/Ready", "").await;
        self.get(SECRET, machine["spec"]["bootstrap"]["dataSecretName"].text()).await
    }

    pub fn system_secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), "kube-system")
    }

    /// The bootstrap token Secrets of this test's Machines.
    pub async fn tokens(&self) -> Vec<Value> {
        let secrets =
            self.system_secrets().list(&Default::default()).await.unwrap().into_iter().map(|it| json!(it));
        secrets
            .filter(|it| {
                it["metadata"]["annotations"]["cluster.x-k8s.io/cluster-namespace"] == self.namespace
            })
            .collect()
    }

    pub async fn until_tokens(&self, count: usize) -> Vec<Value> {
        eventually(&format!("{count} tokens"), async || {
            let tokens = self.tokens().await;
            if tokens.len() == count { Ok(tokens) } else { Err(format!("{:?}", names(&tokens))) }
        })
        .await
    }

    /// The user that the API server authenticates with this token, or null.
    pub async fn token_user(&self, token: &str) -> Value {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
        let answer =
            self.kubectl.run(&["create", "-o", "json", "-f", "-"], &review.to_string()).await.unwrap();
        answer.parse::<Value>().unwrap()["status"]["user"].take()
    }
}

/// A shell that runs a bootstrap script in `dir`, which stands for `/`. Its `kubeadm` prints the configuration that it
/// is given.
pub fn bootstrap_shell(dir: &Path, script: &str) -> Command {
    let kubeadm = "kubeadm() { [ \"$1 $2\" = 'join --config' ] && cat \"$3\"; }";
    let (mut shell, script) = (Command::new("sh"), script.replace("/run/cluster-api", "run/cluster-api"));
    shell.arg("-c").arg(format!("{kubeadm}\n{script}")).current_dir(dir).env("TMPDIR", dir);
    shell
}
