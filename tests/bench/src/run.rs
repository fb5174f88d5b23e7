//! One contender's run, on a control plane of its own.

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
    Api, Gateway, Mark, Tasks,
    kinds::{
        DEPLOYMENT, MACHINE, NODE, NODE_LEASE, POD, RECIPE_TEMPLATE, SECRET, SERVER, SERVER_TEMPLATE,
        SERVICE_ACCOUNT, provider_crds,
    },
    manifests, node, usage,
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    Contender, Figures, Measure,
    audit::{Audit, Tally},
    cast::{Cast, each},
    floor::Floor,
    reactions,
};

const GROUP_SIZE: usize = 100;
const PODS_IN_GROUPS: usize = 3;
const CLUTTER_BYTES: usize = 8192;
/// The names of the Machines that are timed together begin with this.
const BURST: &str = "burst-";
const PATIENCE: Duration = Duration::from_hours(1);

/// What a contender is put through.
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
    /// How many Machines each median is taken over. 0 leaves the medians out, as groups do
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

/// How long each Node outlasted its instance.
type Lags = Vec<Duration>;

struct Run<'a> {
    load: Load,
    plane: &'a ControlPlane,
    cast: Cast,
    floor: Option<Floor>,
    process: Option<u32>,
    audit: Audit,
    figures: Figures,
}

/// Puts one contender through `load`.
pub async fn measure(tools: &Tools, contender: &Contender, load: Load) -> Result<Figures> {
    let plane = ControlPlane::start(tools, &env::temp_dir()).await?;
    let (tasks, api) = (Tasks::default(), Api::new(&plane.kubectl().acting_as(User::Unrecorded))?);
    plane.kubectl().install_crds(&provider_crds()).await?;
    api.create(SERVICE_ACCOUNT, "default", json!({})).await?;
    add_clutter(&api, load.clutter).await?;
    let mut manager = contender.start(tools, &plane).await?;

    let cast = Cast::start(api, if load.shape == Shape::Groups { PODS_IN_GROUPS } else { 0 }, &tasks);
    let floor =
        Floor { api: Api::new(&plane.kubectl().acting_as(User::Measured))?, journal: cast.journal.clone() };
    let run = Run {
        load,
        plane: &plane,
        cast,
        floor: manager.is_none().then_some(floor),
        process: manager.as_ref().map(Daemon::id),
        audit: Audit::open(&plane.kubectl().audit_log())?,
        figures: Figures {
            name: contender.name().into(),
            values: BTreeMap::new(),
            requests: BTreeMap::new(),
        },
    };
    let mut work = Box::pin(timeout(PATIENCE, tasks.support(run.all(&tasks))));
    loop {
        if let Ok(outcome) = timeout(Duration::from_secs(1), &mut work).await {
            let log = || manager.as_ref().map(Daemon::log_tail).unwrap_or_default();
            return outcome.with_context(|| format!("it did not finish within {PATIENCE:?}; {}", log()))?;
        }
        manager.iter_mut().try_for_each(Daemon::check)?;
    }
}

async fn add_clutter(api: &Api, count: usize) -> Result<()> {
    each(0..count, async |number| {
        let name = format!("clutter-{number}");
        api.create(SECRET, &name, json!({"stringData": {"value": "x".repeat(CLUTTER_BYTES)}})).await?;
        api.create(POD, &name, manifests::pod("elsewhere", &json!({}))).await.map(drop)
    })
    .await
}

impl Run<'_> {
    async fn all(mut self, tasks: &Tasks) -> Result<Figures> {
        self.add_clusters(tasks).await?;
        // One for each Cluster, so that every connection and watch is there before the clock starts.
        let scouts = self.plan("scout-", self.load.clusters.get());
        self.bring_up(&scouts).await?;
        self.delete(&names(&scouts)).await?;
        self.audit.until_quiet().await?;

        self.burst().await?;
        if self.load.shape == Shape::Standalone && self.load.samples > 0 {
            self.singles().await?;
            if self.floor.is_none() {
                reactions::measure(&self.cast, &self.cluster(0), self.load.samples, &mut self.figures)
                    .await?;
            }
        }
        Ok(self.figures)
    }

    async fn add_clusters(&self, tasks: &Tasks) -> Result<()> {
        let access = self.plane.kubectl().acting_as(User::Measured);
        let client = access.client()?;
        each(0..self.load.clusters.get(), async |number| {
            let name = self.cluster(number);
            let kubeconfig = if self.load.clusters.get() == 1 {
                fs::read_to_string(access.kubeconfig())?
            } else {
                access.kubeconfig_through(
                    Gateway::open(&name, client.clone(), self.plane.dir(), tasks).await?.port,
                )?
            };
            loop {
                match manifests::add_cluster(&self.cast.api, &name, &kubeconfig).await {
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
            Shape::Standalone => self.bring_up(&self.plan(BURST, self.load.machines.get())).await?,
            Shape::Groups => self.add_groups().await?,
        }
        self.figures.set(Measure::UpTime, began.elapsed().as_secs_f64());
        let tally = self.audit.until_quiet().await?;
        self.note_requests("bring up", [Measure::UpWrites, Measure::UpReads], tally);

        let names =
            self.cast.journal.until_some(MACHINE, Mark::Running, BURST, self.load.machines.get()).await?;
        self.heartbeat(&names).await?;
        self.figures.set(Measure::RestWrites, self.audit.until_quiet().await?.writes as f64);

        let began = Instant::now();
        let lags = match self.load.shape {
            Shape::Standalone => self.delete(&names).await?,
            Shape::Groups => self.empty_groups(&names).await?,
        };
        self.figures.set(Measure::DownTime, began.elapsed().as_secs_f64());
        self.figures.set_percentile(Measure::BurstLag, 99, lags);
        let tally = self.audit.until_quiet().await?;
        self.note_requests("delete", [Measure::DownWrites, Measure::DownReads], tally);

        self.figures.set(Measure::ServerCpu, self.server_cpu()?.saturating_sub(server_cpu).as_secs_f64());
        if let Some((process, before)) = self.process.zip(cpu) {
            self.figures.set(Measure::Cpu, usage::cpu(process)?.saturating_sub(before).as_secs_f64());
            self.figures.set(Measure::PeakMemory, usage::peak_memory(process)?);
        }
        Ok(())
    }

    async fn singles(&mut self) -> Result<()> {
        let singles = self.plan("single-", self.load.samples);
        self.bring_up(&singles).await?;
        self.audit.until_quiet().await?;
        let (names, mut lags) = (names(&singles), Vec::new());
        for alone in names.chunks(1) {
            lags.extend(self.delete(alone).await?);
        }
        self.figures.set_percentile(Measure::SingleLag, 50, lags);
        Ok(())
    }

    /// Names Machines, each with its Cluster.
    fn plan(&self, prefix: &str, count: usize) -> Vec<(String, String)> {
        (0..count).map(|number| (format!("{prefix}{number}"), self.cluster(number))).collect()
    }

    fn cluster(&self, number: usize) -> String {
        format!("cluster-{}", number % self.load.clusters)
    }

    async fn bring_up(&self, machines: &[(String, String)]) -> Result<()> {
        let floor = async { if let Some(it) = &self.floor { it.bring_up(machines).await } else { Ok(()) } };
        tokio::try_join!(each(machines, |(name, cluster)| self.cast.order(name, cluster)), floor)?;
        for (name, _) in machines {
            self.cast.journal.until(MACHINE, name, Mark::Running).await?;
        }
        Ok(())
    }

    async fn delete(&self, names: &[String]) -> Result<Lags> {
        let floor = async { if let Some(it) = &self.floor { it.delete(names).await } else { Ok(()) } };
        tokio::try_join!(each(names, |name| self.cast.api.delete(MACHINE, name)), floor)?;
        self.until_gone(names).await
    }

    /// Each group's name, Cluster and size.
    fn groups(&self) -> Vec<(String, String, usize)> {
        let machines = self.load.machines.get();
        let count = machines.div_ceil(GROUP_SIZE).max(self.load.clusters.get());
        let groups = self.plan(BURST, count).into_iter().enumerate();
        groups.map(|(number, (name, cluster))| (name, cluster, (machines + number) / count)).collect()
    }

    async fn add_groups(&self) -> Result<()> {
        let Cast { api, journal, .. } = &self.cast;
        each(self.groups(), async |(name, cluster, size)| {
            api.create(SERVER_TEMPLATE, &name, manifests::template(&manifests::server())).await?;
            api.create(RECIPE_TEMPLATE, &name, manifests::template(&json!({"spec": {"role": "worker"}})))
                .await?;
            let (server, recipe) = (SERVER_TEMPLATE.reference(&name), RECIPE_TEMPLATE.reference(&name));
            let machine = manifests::machine(&cluster, &server, Some(recipe));
            api.create(DEPLOYMENT, &name, manifests::deployment(&cluster, size, &machine)).await.map(drop)
        })
        .await?;
        journal.until_some(MACHINE, Mark::Running, BURST, self.load.machines.get()).await.map(drop)
    }

    async fn empty_groups(&self, machines: &[String]) -> Result<Lags> {
        each(self.groups(), async |(name, ..)| {
            self.cast.api.patch(DEPLOYMENT, &name, json!({"spec": {"replicas": 0}})).await.map(drop)
        })
        .await?;
        self.until_gone(machines).await
    }

    async fn heartbeat(&self, nodes: &[String]) -> Result<()> {
        each(nodes, async |name| {
            let node = self.cast.api.patch(NODE, &format!("{name}/status"), node::heartbeat()).await?;
            self.cast.api.create(NODE_LEASE, name, node::lease(name, node.uid())).await.map(drop)
        })
        .await
    }

    /// Waits for the Machines and their Nodes to go.
    async fn until_gone(&self, names: &[String]) -> Result<Lags> {
        let mut lags = Vec::new();
        for name in names {
            let gone = async |kind| self.cast.journal.until(kind, name, Mark::Gone).await.map(|it| it.at);
            gone(MACHINE).await?;
            lags.push(gone(NODE).await?.saturating_duration_since(gone(SERVER).await?));
        }
        Ok(lags)
    }

    fn note_requests(&mut self, phase: &'static str, [writes, reads]: [Measure; 2], tally: Tally) {
        let each = |count: usize| count as f64 / self.load.machines.get() as f64;
        self.figures.set(writes, each(tally.writes));
        self.figures.set(reads, each(tally.reads));
        self.figures
            .requests
            .extend(tally.sorts.into_iter().map(|(sort, count)| ((phase, sort), each(count))));
    }

    fn server_cpu(&self) -> Result<Duration> {
        self.plane.process_ids().into_iter().map(usage::cpu).sum()
    }
}

fn names(machines: &[(String, String)]) -> Vec<String> {
    machines.iter().map(|(name, _)| name.clone()).collect()
}
