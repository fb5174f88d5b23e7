//! The steps of the demo, and the checks on each step.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams},
};
use machinist_actuator_local::Process;
use machinist_api::{Machine, condition::reasons, machine::DELETE_FIRST, replacement::REPLACE};
use machinist_sandbox::Kubectl;

use crate::timeline::{Observed, Timeline};

const APPLY: [&str; 4] = ["apply", "--validate=false", "-f", "-"];
const MACHINES: &str = include_str!("../../../../../docs/examples/local-machines.yaml");
const MACHINE_COUNT: usize = 3;
const DELETED_MACHINE: &str = "worker-2";
const GROUP: &str = include_str!("../../../../../docs/examples/node-group.yaml");
const GROUP_SIZE: usize = 2;
const UNREGISTERED_GROUP: &str = include_str!("../../../../../docs/examples/unregistered.yaml");

pub(crate) struct Steps<'a> {
    pub kubectl: Kubectl,
    pub instances: &'a Path,
    pub timeline: Timeline,
}

impl Steps<'_> {
    pub(crate) async fn run(mut self) -> Result<()> {
        let machines = Api::<Machine>::namespaced(self.kubectl.client()?, "default");
        println!("\n==> Creating {MACHINE_COUNT} Machines");
        self.apply(MACHINES, MACHINE_COUNT).await?;

        println!("\n==> Deleting Machine {DELETED_MACHINE}, whose instance takes 2 s to shut down");
        let delete =
            async { Ok(machines.delete(DELETED_MACHINE, &DeleteParams::default()).await.map(drop)?) };
        let gap = self.follow_deletion(machines.get(DELETED_MACHINE).await?, 0, delete).await?;
        println!("\nInstance gone to Node gone: {:.1} ms", gap.as_secs_f64() * 1000.0);

        println!("\n==> Creating a MachineDeployment of {GROUP_SIZE}, and a Pod to run on it");
        self.timeline.restart();
        self.apply(GROUP, MACHINE_COUNT + GROUP_SIZE).await?;
        let host = self.host_of_pod(&machines).await?;
        let (name, kubectl) = (host.name_any(), self.kubectl.clone());
        println!("\n==> Marking Machine {name}, which has the Pod, and scaling down by one");
        kubectl.run(&["annotate", "machine", &name, &format!("{DELETE_FIRST}=yes")], "").await?;
        let replicas = format!("--replicas={}", GROUP_SIZE - 1);
        let scale =
            async { kubectl.run(&["scale", "machinedeployment/pool", &replicas], "").await.map(drop) };
        self.follow_deletion(host, 0, scale).await?;
        self.repair(&machines).await?;
        self.replace(&machines).await?;
        self.trim().await
    }

    async fn repair(&mut self, machines: &Api<Machine>) -> Result<()> {
        let (host, kubectl) = (self.host_of_pod(machines).await?, self.kubectl.clone());
        let node = node_of(&host).context("the Machine has no Node")?.clone();
        println!(
            "\n==> Reporting a kernel deadlock on Node {node}, which the group's MachineHealthCheck looks for"
        );
        let deadlock =
            r#"--patch={"status": {"conditions": [{"type": "KernelDeadlock", "status": "True"}]}}"#;
        let report = async {
            kubectl.run(&["patch", "node", &node, "--subresource=status", deadlock], "").await.map(drop)
        };
        self.follow_deletion(host, 1, report).await.map(drop)
    }

    async fn replace(&mut self, machines: &Api<Machine>) -> Result<()> {
        let (host, kubectl) = (self.host_of_pod(machines).await?, self.kubectl.clone());
        let name = host.name_any();
        println!("\n==> Asking for Machine {name} to be replaced: the new Machine comes first");
        let ask = async {
            kubectl.run(&["annotate", "machine", &name, &format!("{REPLACE}=yes")], "").await.map(drop)
        };
        self.follow_deletion(host, 1, ask).await?;
        self.host_of_pod(machines).await.map(drop)
    }

    /// Waits until the Pod runs, and returns the Machine that it runs on.
    async fn host_of_pod(&mut self, machines: &Api<Machine>) -> Result<Machine> {
        self.timeline.until(|observed| !observed.running_pods.is_empty()).await?;
        let node = self.timeline.observed().running_pods.values().next();
        let host = machines.list(&ListParams::default()).await?.into_iter().find(|it| node_of(it) == node);
        host.context("the Pod's Node has no Machine")
    }

    async fn trim(&mut self) -> Result<()> {
        println!("\n==> Creating a group of 3 that never join, with a minimum of 1 and a timeout of 3 s");
        let (machines, instances) =
            (self.timeline.observed().machines.len(), Process::running(self.instances)?.len());
        self.timeline.restart();
        let is_trimmed = |observed: &Observed| {
            let group = observed.groups.get("duds");
            group.is_some_and(|it| {
                it.replicas == Some(1) && it.unregistered_reason.as_deref() == Some(reasons::AT_MINIMUM_SIZE)
            }) && observed.machines.len() == machines + 1
        };
        tokio::try_join!(self.kubectl.run(&APPLY, UNREGISTERED_GROUP), self.timeline.until(is_trimmed))?;
        ensure!(
            Process::running(self.instances)?.len() == instances + 1,
            "an instance was left, or one too many ended"
        );
        Ok(())
    }

    /// Applies `yaml`, and waits until `available` Machines have become available.
    async fn apply(&mut self, yaml: &str, available: usize) -> Result<()> {
        let applied = self.kubectl.run(&APPLY, yaml);
        tokio::try_join!(applied, self.timeline.until(|observed| observed.available.len() == available))
            .map(drop)
    }

    /// Runs `cause`, and follows the resulting deletion of `machine` to its end, and until its `replacements` are
    /// available. Returns the time from the instance being gone to the Node being gone.
    async fn follow_deletion(
        &mut self,
        machine: Machine,
        replacements: usize,
        cause: impl Future<Output = Result<()>>,
    ) -> Result<Duration> {
        let (name, node) = (machine.name_any(), node_of(&machine).context("the Machine has no Node")?);
        let process = machine.spec.provider_id.as_ref().and_then(|id| Process::find(self.instances, id));
        let process = process.context("the Machine has no local instance")?;
        ensure!(process.is_running()?, "the instance is not running");
        let (running, nodes_gone) =
            (Process::running(self.instances)?.len(), self.timeline.observed().nodes_gone.len());

        let available = self.timeline.observed().available.len() + replacements;
        self.timeline.follow(&name, process.clone());
        self.timeline.restart();
        tokio::try_join!(cause, self.timeline.until(|observed| observed.nodes_gone.contains_key(node)))?;
        ensure!(!process.is_running()?, "the Node was deleted while its instance was running");
        self.timeline
            .until(|observed| {
                observed.instances_gone.contains_key(&name)
                    && !observed.machines.contains_key(&name)
                    && observed.available.len() == available
            })
            .await?;

        let observed = self.timeline.observed();
        ensure!(observed.nodes_gone.len() == nodes_gone + 1, "another Node was deleted too");
        ensure!(
            Process::running(self.instances)?.len() + 1 == running + replacements,
            "another instance ended too"
        );
        let ends = observed.nodes_gone.get(node).zip(observed.instances_gone.get(&name));
        ends.map(|(node, instance)| node.duration_since(*instance)).context("an event is missing")
    }
}

fn node_of(machine: &Machine) -> Option<&String> {
    Some(&machine.status.as_ref()?.node_ref.as_ref()?.name)
}
