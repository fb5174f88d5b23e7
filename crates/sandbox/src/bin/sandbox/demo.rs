use std::{env, path::PathBuf, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use kube::{Api, api::DeleteParams};
use machinist_actuator_local::Process;
use machinist_api::Machine;
use machinist_sandbox::{ControlPlane, Daemon, Tools, kill_instances};

use crate::timeline::Timeline;

const MACHINES: &str = include_str!("../../../../../docs/examples/local-machines.yaml");
const MACHINE_COUNT: usize = 3;
const VICTIM: &str = "worker-2";
const PATIENCE: Duration = Duration::from_mins(1);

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
        tokio::time::timeout(PATIENCE, demo.play()).await.context("the demo did not finish in time");
    outcome.flatten().map_err(|error| anyhow::anyhow!("{error:#}\n{}", demo.controller.log_tail()))?;
    Ok(demo)
}

impl Demo {
    async fn play(&self) -> Result<()> {
        let kubectl = self.plane.kubectl();
        let machines = Api::<Machine>::namespaced(kubectl.client()?, "default");
        println!("\n==> Creating {MACHINE_COUNT} Machines");
        let mut timeline = Timeline::start(kubectl.client()?).await?;
        let created = kubectl.run(&["apply", "--validate=false", "-f", "-"], MACHINES);
        tokio::try_join!(created, timeline.until(|seen| seen.available.len() == MACHINE_COUNT))?;

        let victim = machines.get(VICTIM).await?;
        let node = victim.status.and_then(|status| status.node_ref).context("the Machine has no Node")?.name;
        let process = victim.spec.provider_id.and_then(|id| Process::find(&self.instances.0, &id));
        let process = process.context("the Machine has no local instance")?;
        ensure!(process.is_running()?, "the instance is not running");

        println!("\n==> Deleting Machine {VICTIM}, whose instance takes 2 s to shut down");
        timeline.restart_with(VICTIM, process.clone());
        let deleted = async { Ok(machines.delete(VICTIM, &DeleteParams::default()).await?) };
        tokio::try_join!(deleted, timeline.until(|seen| seen.nodes_gone.contains_key(&node)))?;
        ensure!(!process.is_running()?, "the Node was deleted while its instance was running");
        timeline.until(|seen| seen.instance_gone.is_some() && !seen.machines.contains_key(VICTIM)).await?;

        let seen = timeline.seen();
        ensure!(seen.nodes_gone.len() == 1, "another Node was deleted too");
        ensure!(
            Process::running(&self.instances.0)?.len() == MACHINE_COUNT - 1,
            "another instance ended too"
        );
        let (node_gone, instance_gone) =
            seen.nodes_gone.get(&node).zip(seen.instance_gone).context("an event is missing")?;
        println!(
            "\nInstance gone to Node gone: {:.1} ms",
            node_gone.duration_since(instance_gone).as_secs_f64() * 1000.0
        );
        Ok(())
    }

    pub(crate) fn print_things_to_try(&self, tools: &Tools) {
        let quoted = |path: PathBuf| format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
        println!(
            "\nEverything keeps running until you press Ctrl-C here. In another terminal, try:\n\n  \
             export KUBECONFIG={} PATH={}:\"$PATH\"\n  \
             kubectl get machines,nodes\n  \
             kubectl describe machine worker-1\n  \
             kubectl delete machine worker-1\n  \
             kubectl apply -f docs/examples/local-machines.yaml\n  \
             tail -f {}",
            quoted(self.plane.kubectl().kubeconfig()),
            quoted(tools.path("")),
            quoted(self.plane.dir().join("machinist.log")),
        );
    }
}
