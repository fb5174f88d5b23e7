//! Runs the Pods of the core managers as local processes, each with its Pod's arguments and service account.

use std::{collections::HashMap, fs, process::Command, time::Duration};

use machinist_testkit::JsonClient;
use tokio::net::TcpStream;

use super::Management;
use crate::{
    env::*,
    interop::{BackgroundProcess, path},
};

const UPSTREAM_NAMESPACE: &str = "capi-system";
const MACHINIST_NAMESPACE: &str = "machinist-system";

/// Keeps a Pod until its process has ended.
const FINALIZER: &str = "provider.example/process";

/// Upstream's manager reads the namespace of its Lease from the file that a Pod has.
const IN_POD: &str = r#"dir=/var/run/secrets/kubernetes.io/serviceaccount
mount -t tmpfs tmpfs /var/run && mkdir -p $dir && printf %s "$0" >$dir/namespace && exec "$@""#;

impl Management {
    /// Never ends. Run it beside the test's steps.
    pub async fn run_pods(&self) {
        let mut processes = HashMap::new();
        loop {
            for namespace in [UPSTREAM_NAMESPACE, MACHINIST_NAMESPACE] {
                let client = JsonClient::new(self.env.client.clone(), namespace);
                for pod in client.list(POD).await.unwrap() {
                    if pod.is_deleting() {
                        if let Some(process) = processes.remove(pod.uid()) {
                            BackgroundProcess::stop(process);
                            client
                                .patch(POD, pod.name(), json!({"metadata": {"finalizers": null}}))
                                .await
                                .unwrap();
                        }
                    } else if !processes.contains_key(pod.uid()) {
                        client
                            .patch(POD, pod.name(), json!({"metadata": {"finalizers": [FINALIZER]}}))
                            .await
                            .unwrap();
                        processes.insert(pod.uid().to_owned(), self.start_process(namespace, &pod).await);
                        let ready =
                            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
                        client
                            .patch(POD, &format!("{}/status", pod.name()), json!({"status": ready}))
                            .await
                            .unwrap();
                    }
                }
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    async fn start_process(&self, namespace: &str, pod: &Value) -> BackgroundProcess {
        let env = &self.env;
        let account = pod["spec"]["serviceAccountName"].text();
        let token =
            env.kubectl.run(&["create", "token", account, "--namespace", namespace], "").await.unwrap();
        let mut kubeconfig = env.admin_kubeconfig();
        kubeconfig["users"][0]["user"] = json!({"token": token.trim()});
        kubeconfig["contexts"][0]["context"]["namespace"] = json!(namespace);
        let args = items(&pod["spec"]["containers"][0]["args"]).iter().map(|it| it.text().to_owned());
        if namespace == MACHINIST_NAMESPACE {
            let mut command = env.pod_command(&Vec::from_iter(args), &kubeconfig);
            return BackgroundProcess::start(env, command.args(&self.machinist_flags));
        }

        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", IN_POD, namespace]).arg(path("INTEROP_MANAGER")).args(args);
        command
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap())
            .env("KUBECONFIG", env.file(pod.name(), kubeconfig));
        command.args(["--health-addr=127.0.0.1:0", "--diagnostics-address=0"]);
        crate::interop::serve_webhooks(env, &mut command, self.webhook_port);
        let process = BackgroundProcess::start(env, &mut command);
        eventually("the manager's webhook server", async || {
            let connected = TcpStream::connect(("127.0.0.1", self.webhook_port)).await;
            connected.map_err(|_| fs::read_to_string(&process.1).unwrap())
        })
        .await;
        process
    }
}
