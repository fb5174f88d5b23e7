use std::{env, path::PathBuf, process::Command, time::Duration};

use anyhow::{Context, Result};
use machinist_sandbox::{ControlPlane, Daemon, Tools, kill_instances};

use crate::{steps::Steps, timeline::Timeline};

const TIMEOUT: Duration = Duration::from_mins(2);

/// Fields drop in order: the controller stops making instances before they are killed.
pub(crate) struct Demo {
    controller: Daemon,
    instances: Instances,
    plane: ControlPlane,
}

struct Instances(PathBuf);

impl Drop for Instances {
    fn drop(&mut self) {
        if let Err(error) = kill_instances(&self.0) {
            eprintln!("sandbox: {error}");
        }
    }
}

pub(crate) async fn run(tools: &Tools) -> Result<Demo> {
    println!("==> Starting etcd and kube-apiserver on loopback");
    let mut plane = ControlPlane::start(tools, &env::temp_dir()).await?;
    plane.install_crds().await?;
    println!(
        "==> Starting kube-scheduler, and kube-controller-manager without its node-lifecycle controller"
    );
    plane.start_controllers().await?;

    println!("==> Starting machinist");
    let instances = Instances(plane.dir().join("instances"));
    let mut command = Command::new(tools.machinist());
    command.env_clear().args(["run", "--local-cluster=default/demo", "--actuators=local"]);
    command.arg("--kubeconfig").arg(plane.kubectl().kubeconfig()).arg("--local-state-dir").arg(&instances.0);
    let controller = Daemon::start(&mut command, plane.dir().join("machinist.log"))?;

    let demo = Demo { controller, instances, plane };
    let outcome =
        tokio::time::timeout(TIMEOUT, demo.run_steps()).await.context("the demo did not finish in time");
    outcome.flatten().map_err(|error| anyhow::anyhow!("{error:#}\n{}", demo.controller.log_tail()))?;
    Ok(demo)
}

impl Demo {
    async fn run_steps(&self) -> Result<()> {
        let (kubectl, instances) = (self.plane.kubectl(), &self.instances.0);
        let timeline = Timeline::start(kubectl.client()?).await?;
        Steps { kubectl, instances, timeline }.run().await
    }

    pub(crate) fn print_things_to_try(&self, tools: &Tools) {
        let quoted = |path: PathBuf| format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
        println!(
            "\nEverything keeps running until you press Ctrl-C here. In another terminal, try:\n\n  \
             export KUBECONFIG={} PATH={}:\"$PATH\"\n  \
             kubectl get machinedeployments,machines,nodes\n  \
             kubectl describe machine worker-1\n  \
             kubectl delete machine worker-1\n  \
             kubectl scale machinedeployment pool --replicas 3\n  \
             kubectl annotate machinedeployment duds --overwrite machinist.cluster.x-k8s.io/unregistered-policy=Force\n  \
             tail -f {}",
            quoted(self.plane.kubectl().kubeconfig()),
            quoted(tools.path("")),
            quoted(self.plane.dir().join("machinist.log")),
        );
    }
}
