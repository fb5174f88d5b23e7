//! One target's run, on its own control plane.

use std::{
    collections::BTreeMap,
    env, fs,
    num::NonZeroUsize,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use machinist_sandbox::{ControlPlane, Daemon, Tools, User};
use machinist_testkit::{
    JsonClient, Milestone, Object, Tasks, TcpProxy,
    kinds::{
        MACHINE, MACHINE_DEPLOYMENT, NODE, NODE_LEASE, POD, RECIPE_TEMPLATE, SECRET, SERVER, SERVER_TEMPLATE,
        SERVICE_ACCOUNT, provider_crds,
    },
    manifests::{self, Bootstrap},
    node, usage,
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    Metric, Results, Target,
    fakes::{Fakes, for_each_as_users},
    floor::Floor,
    reactions,
    requests::{RequestCounter, RequestCounts},
};

const GROUP_SIZE: usize = 100;
const PODS_IN_GROUPS: usize = 3;
const CLUTTER_BYTES: usize = 8192;
/// The names of the Machines that are timed together begin with this.
const BURST_PREFIX: &str = "burst-";
const RUN_TIMEOUT: Duration = Duration::from_hours(1);

/// The load that each target gets.
#[derive(Args, Clone, Copy)]
pub struct Load {
    /// How many Machines come and go at once
    #[arg(long, default_value = "1000")]
    pub machines: NonZeroUsize,
    /// How many Clusters share them
    #[arg(long, default_value = "1")]
    pub clusters: NonZeroUsize,
    /// What the Machines are like
    #[arg(long, default_value = "standalone")]
    pub shape: Shape,
    /// How many unrelated Secrets there are, and how many unrelated Pods
    #[arg(long, default_value_t = 0)]
    pub clutter: usize,
    /// How many Machines each median is taken over. 0, or `--shape groups`, leaves the medians out
    #[arg(long, default_value_t = 11)]
    pub samples: usize,
}

/// What the Machines are like.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Shape {
    /// No owner, a named bootstrap Secret, and no Pods
    Standalone,
    /// MachineDeployments of up to 100, bootstrap objects, and three Pods on each Node
    Groups,
}

/// For each Node, the time from its instance being gone to the Node being gone.
type Lags = Vec<Duration>;

struct Run<'a> {
    load: Load,
    plane: &'a ControlPlane,
    fakes: Fakes,
    floor: Option<Floor>,
    process: Option<u32>,
    requests: RequestCounter,
    results: Results,
}

/// Measures one target under `load`.
pub async fn measure(tools: &Tools, target: &Target, load: Load) -> Result<Results> {
    let plane = ControlPlane::start(tools, &env::temp_dir()).await?;
    let (tasks, api) = (
        Tasks::default(),
        JsonClient::with_essential_fields(plane.kubectl().acting_as(User::Unrecorded).client()?),
    );
    plane.kubectl().install_crds(&provider_crds()).await?;
    api.create(SERVICE_ACCOUNT, "default", json!({})).await?;
    add_clutter(&api, load.clutter).await?;
    let mut manager = target.start(tools, &plane).await?;

    let fakes = Fakes::start(api, if load.shape == Shape::Groups { PODS_IN_GROUPS } else { 0 }, &tasks);
    let floor = Floor {
        api: JsonClient::with_essential_fields(plane.kubectl().acting_as(User::Measured).client()?),
        recorder: fakes.recorder.clone(),
    };
    let run = Run {
        load,
        plane: &plane,
        fakes,
        floor: manager.is_none().then_some(floor),
        process: manager.as_ref().map(Daemon::id),
        requests: RequestCounter::open(&plane.kubectl().audit_log())?,
        results: Results { name: target.name().into(), values: BTreeMap::new(), requests: BTreeMap::new() },
    };
    let mut work = Box::pin(timeout(RUN_TIMEOUT, tasks.supervise(run.all(&tasks))));
    loop {
        if let Ok(outcome) = timeout(Duration::from_secs(1), &mut work).await {
            let log = || manager.as_ref().map(Daemon::log_tail).unwrap_or_default();
            return outcome
                .with_context(|| format!("the run did not finish within {RUN_TIMEOUT:?}; {}", log()))?;
        }
        manager.iter_mut().try_for_each(Daemon::check)?;
    }
}

async fn add_clutter(api: &JsonClient, count: usize) -> Result<()> {
    for_each_as_users(0..count, async |number| {
        let name = format!("clutter-{number}");
        api.create(SECRET, &name, json!({"stringData": {"value": "x".repeat(CLUTTER_BYTES)}})).await?;
        api.create(POD, &name, manifests::pod("elsewhere", &json!({}))).await.map(drop)
    })
    .await
}

impl Run<'_> {
    async fn all(mut self, tasks: &Tasks) -> Result<Results> {
        self.add_clusters(tasks).await?;
        // One Machine in each Cluster, so that every connection and watch exists before the measurement
        // starts.
        let warm_up = self.plan("warm-up-", self.load.clusters.get());
        self.bring_up(&warm_up).await?;
        self.delete(&names(&warm_up)).await?;
        self.requests.until_quiet().await?;

        self.burst().await?;
        if self.load.shape == Shape::Standalone && self.load.samples > 0 {
            self.singles().await?;
            if self.floor.is_none() {
                reactions::measure(&self.fakes, &self.cluster(0), self.load.samples, &mut self.results)
                    .await?;
            }
        }
        Ok(self.results)
    }

    async fn add_clusters(&self, tasks: &Tasks) -> Result<()> {
        let access = self.plane.kubectl().acting_as(User::Measured);
        let client = access.client()?;
        for_each_as_users(0..self.load.clusters.get(), async |number| {
            let name = self.cluster(number);
            let mut kubeconfig = fs::read_to_string(access.kubeconfig())?;
            if self.load.clusters.get() > 1 {
                let (direct, dir) = (kubeconfig.parse()?, self.plane.dir());
                let proxy = TcpProxy::for_cluster(&name, direct, client.clone(), dir, tasks).await?;
                kubeconfig = proxy.kubeconfig.to_string();
            }
            loop {
                match manifests::add_cluster(&self.fakes.api, &name, &kubeconfig).await {
                    Err(error) if format!("{error:#}").contains("connection refused") => {}
                    outcome => return outcome,
                }
                // The manager's webhooks are not up yet.
                sleep(Duration::from_millis(200)).await;
            }
        })
        .await
    }

    async fn burst(&mut self) -> Result<()> {
        let (cpu, server_cpu) = (self.process.map(usage::cpu).transpose()?, self.server_cpu()?);
        let began = Instant::now();
        match self.load.shape {
            Shape::Standalone => self.bring_up(&self.plan(BURST_PREFIX, self.load.machines.get())).await?,
            Shape::Groups => self.add_groups().await?,
        }
        self.results.set(Metric::UpTime, began.elapsed().as_secs_f64());
        let counts = self.requests.until_quiet().await?;
        self.record_requests("bring up", [Metric::UpWrites, Metric::UpReads], counts);

        let names = self
            .fakes
            .recorder
            .until_count(MACHINE, Milestone::Running, BURST_PREFIX, self.load.machines.get())
            .await?;
        self.heartbeat(&names).await?;
        self.results.set(Metric::RestWrites, self.requests.until_quiet().await?.writes as f64);

        let began = Instant::now();
        let lags = match self.load.shape {
            Shape::Standalone => self.delete(&names).await?,
            Shape::Groups => self.empty_groups(&names).await?,
        };
        self.results.set(Metric::DownTime, began.elapsed().as_secs_f64());
        self.results.set_percentile(Metric::BurstLag, 99, lags);
        let counts = self.requests.until_quiet().await?;
        self.record_requests("delete", [Metric::DownWrites, Metric::DownReads], counts);

        self.results.set(Metric::ServerCpu, self.server_cpu()?.saturating_sub(server_cpu).as_secs_f64());
        if let Some((process, before)) = self.process.zip(cpu) {
            self.results.set(Metric::Cpu, usage::cpu(process)?.saturating_sub(before).as_secs_f64());
            self.results.set(Metric::PeakMemory, usage::peak_memory(process)?);
        }
        Ok(())
    }

    async fn singles(&mut self) -> Result<()> {
        let singles = self.plan("single-", self.load.samples);
        self.bring_up(&singles).await?;
        self.requests.until_quiet().await?;
        let (names, mut lags) = (names(&singles), Vec::new());
        for alone in names.chunks(1) {
            lags.extend(self.delete(alone).await?);
        }
        self.results.set_percentile(Metric::SingleLag, 50, lags);
        Ok(())
    }

    /// Returns the names of `count` Machines, each with its Cluster.
    fn plan(&self, prefix: &str, count: usize) -> Vec<(String, String)> {
        (0..count).map(|number| (format!("{prefix}{number}"), self.cluster(number))).collect()
    }

    fn cluster(&self, number: usize) -> String {
        format!("cluster-{}", number % self.load.clusters)
    }

    async fn bring_up(&self, machines: &[(String, String)]) -> Result<()> {
        let floor = async { if let Some(it) = &self.floor { it.bring_up(machines).await } else { Ok(()) } };
        tokio::try_join!(
            for_each_as_users(machines, |(name, cluster)| self.fakes.create_machine(name, cluster)),
            floor
        )?;
        for (name, _) in machines {
            self.fakes.recorder.until(MACHINE, name, Milestone::Running).await?;
        }
        Ok(())
    }

    async fn delete(&self, names: &[String]) -> Result<Lags> {
        let floor = async { if let Some(it) = &self.floor { it.delete(names).await } else { Ok(()) } };
        tokio::try_join!(for_each_as_users(names, |name| self.fakes.api.force_delete(MACHINE, name)), floor)?;
        self.until_gone(names).await
    }

    /// Each group's name, Cluster and size.
    fn groups(&self) -> Vec<(String, String, usize)> {
        let machines = self.load.machines.get();
        let count = machines.div_ceil(GROUP_SIZE).max(self.load.clusters.get());
        let groups = self.plan(BURST_PREFIX, count).into_iter().enumerate();
        groups.map(|(number, (name, cluster))| (name, cluster, (machines + number) / count)).collect()
    }

    async fn add_groups(&self) -> Result<()> {
        let Fakes { api, recorder, .. } = &self.fakes;
        for_each_as_users(self.groups(), async |(name, cluster, size)| {
            api.create(SERVER_TEMPLATE, &name, manifests::in_template(manifests::server())).await?;
            api.create(RECIPE_TEMPLATE, &name, manifests::in_template(json!({"spec": {"role": "worker"}})))
                .await?;
            let (server, recipe) = (SERVER_TEMPLATE.reference(&name), RECIPE_TEMPLATE.reference(&name));
            let machine = manifests::machine(&cluster, &server, Bootstrap::Config(recipe));
            api.create(MACHINE_DEPLOYMENT, &name, manifests::deployment(&cluster, size, &machine))
                .await
                .map(drop)
        })
        .await?;
        recorder
            .until_count(MACHINE, Milestone::Running, BURST_PREFIX, self.load.machines.get())
            .await
            .map(drop)
    }

    async fn empty_groups(&self, machines: &[String]) -> Result<Lags> {
        for_each_as_users(self.groups(), async |(name, ..)| {
            self.fakes.api.patch(MACHINE_DEPLOYMENT, &name, json!({"spec": {"replicas": 0}})).await.map(drop)
        })
        .await?;
        self.until_gone(machines).await
    }

    async fn heartbeat(&self, nodes: &[String]) -> Result<()> {
        for_each_as_users(nodes, async |name| {
            let node = self.fakes.api.patch(NODE, &format!("{name}/status"), node::heartbeat()).await?;
            self.fakes.api.create(NODE_LEASE, name, node::lease(name, node.uid())).await.map(drop)
        })
        .await
    }

    /// Waits for the Machines and their Nodes to go.
    async fn until_gone(&self, names: &[String]) -> Result<Lags> {
        let mut lags = Vec::new();
        for name in names {
            let gone =
                async |kind| self.fakes.recorder.until(kind, name, Milestone::Gone).await.map(|it| it.at);
            gone(MACHINE).await?;
            lags.push(gone(NODE).await?.saturating_duration_since(gone(SERVER).await?));
        }
        Ok(lags)
    }

    fn record_requests(&mut self, phase: &'static str, [writes, reads]: [Metric; 2], counts: RequestCounts) {
        let per_machine = |count: usize| count as f64 / self.load.machines.get() as f64;
        self.results.set(writes, per_machine(counts.writes));
        self.results.set(reads, per_machine(counts.reads));
        self.results.requests.extend(
            counts.by_request.into_iter().map(|(request, count)| ((phase, request), per_machine(count))),
        );
    }

    fn server_cpu(&self) -> Result<Duration> {
        self.plane.process_ids().into_iter().map(usage::cpu).sum()
    }
}

fn names(machines: &[(String, String)]) -> Vec<String> {
    machines.iter().map(|(name, _)| name.clone()).collect()
}
