//! Sets up the control plane and the simulated cloud, and runs one soak.

use std::{cell::Cell, env, fs, num::NonZeroUsize, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use machinist_sandbox::{ControlPlane, Tools, User, free_port};
use machinist_testkit::{
    ClusterView, JsonClient, Milestone, Recorder, Tasks, TcpProxy, WatchStart,
    kinds::{
        EC2_MACHINE, HEALTH_CHECK, Kind, MACHINE, MACHINE_DEPLOYMENT, NODE, POD, SERVER, SERVICE_ACCOUNT,
        provider_crds,
    },
    manifests, usage,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;

use crate::{
    Report, checker,
    cloud::Cloud,
    faults::{Fault, FaultCounts, FaultTargets, LastingFaults, Webhook},
    history::History,
    memory::{FEWEST_LIFETIMES, Memory},
    random::seeded_rng,
    replicas::{CONTROLLER_USER, Replicas},
    scenarios::{CLUSTERS, STUCK_AFTER, Scenario, Users},
};

const SECOND: Duration = Duration::from_secs(1);
const HEALTH_CHECK_SECONDS: u64 = 5;

/// The length and the load of a soak.
#[derive(Args)]
pub struct Options {
    /// Determines the scenarios and the order of the faults, but not how they interleave
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many Machines come and go
    #[arg(long, default_value = "10000")]
    lifetimes: NonZeroUsize,
    /// How many scenarios run at a time
    #[arg(long, default_value = "120")]
    at_once: NonZeroUsize,
    /// Inject a fault each time this many Machines have been deleted
    #[arg(long, default_value = "100", value_name = "LIFETIMES")]
    fault_every: NonZeroUsize,
    /// Keep one leader for this many Machines at the end, to show whether its memory grows
    #[arg(long, default_value_t = 4000, value_name = "LIFETIMES")]
    calm: usize,
    /// Give up after this long
    #[arg(long, default_value_t = 90)]
    minutes: u32,
    /// Keep the controllers' logs, and the Machines that are stuck, in this folder
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
}

/// Runs a soak on its own control plane.
pub async fn soak(tools: &Tools, options: &Options) -> Result<Report> {
    let mut plane = ControlPlane::start(tools, &env::temp_dir()).await?;
    plane.install_crds().await?;
    plane.kubectl().install_crds(&provider_crds()).await?;
    plane.start_garbage_collector()?;
    let logs = options.logs.as_deref().unwrap_or(plane.dir());
    fs::create_dir_all(logs).with_context(|| format!("cannot make {}", logs.display()))?;

    let (tasks, fault_counts) = (Tasks::default(), FaultCounts::default());
    let api = JsonClient::with_essential_fields(plane.kubectl().acting_as(User::Unrecorded).client()?);
    let proxies = add_clusters(&api, &plane, &tasks).await?;
    let cloud = Cloud::new(api.clone(), options.seed, tasks.clone(), fault_counts.clone());
    let lasting =
        LastingFaults::new(proxies, cloud.clone(), Webhook::start(api.clone(), &plane, &tasks).await?);
    let (recorder, history, last_fault) =
        (Recorder::default(), History::default(), Cell::new(Instant::now()));
    let users = Users { api: api.clone(), recorder, history, cloud, last_fault };
    for kind in [MACHINE_DEPLOYMENT, EC2_MACHINE, MACHINE, NODE, POD, SERVER] {
        follow(kind, &users, &tasks);
    }

    // The controller has an API server to itself, so that the checker misses no event when that restarts.
    let (port, kubeconfig) = (free_port()?, plane.dir().join("controller.kubeconfig"));
    fs::write(&kubeconfig, plane.kubectl().acting_as(CONTROLLER_USER).kubeconfig_through(port)?)?;
    let api_server = (Some(plane.another_api_server(port)?), port);
    let replicas = Replicas::new(tools.machinist(), &kubeconfig, users.cloud.serve_ec2().await?, logs);
    let mut targets = FaultTargets {
        api,
        plane: &plane,
        api_server,
        replicas,
        lasting,
        running: TaskTracker::new(),
        tasks: &tasks,
        fault_counts,
    };

    let (began, mut memory) = (Instant::now(), Memory::default());
    let limit = Duration::from_mins(options.minutes.into());
    let outcome =
        timeout(limit, tasks.supervise(run_scenarios(options, &users, &mut targets, &mut memory))).await;
    let outcome =
        outcome.unwrap_or_else(|_| Err(anyhow!("the soak took more than {} minutes", options.minutes)));
    let traces = users.history.traces();
    let of_kind = |kind| traces.iter().filter(move |trace| trace.kind == kind);
    for stuck in of_kind(MACHINE).filter(|trace| trace.at(Milestone::Gone).is_none()) {
        let machine = users.api.get(MACHINE, &stuck.name).await.ok().flatten();
        fs::write(
            logs.join(format!("{}.json", stuck.name)),
            machine.map(|it| it.to_string()).unwrap_or_default(),
        )?;
    }
    Ok(Report {
        seed: options.seed,
        took: began.elapsed(),
        lifetimes: of_kind(MACHINE).count(),
        pods: of_kind(POD).count(),
        faults: targets.fault_counts.totals(),
        violations: checker::check(&traces, &users.cloud.records()),
        memory,
        error: outcome.and(targets.replicas.finish()).err().map(|error| format!("{error:#}")),
    })
}

/// Adds the Clusters, each with a health check for its groups. Returns the proxies that they are reached through.
async fn add_clusters(
    api: &JsonClient,
    plane: &ControlPlane,
    tasks: &Tasks,
) -> Result<Vec<(TcpProxy, ClusterView)>> {
    api.create(SERVICE_ACCOUNT, "default", json!({})).await?;
    let (access, mut proxies) = (plane.kubectl().acting_as(CONTROLLER_USER), Vec::new());
    for cluster in CLUSTERS {
        let direct = fs::read_to_string(access.kubeconfig())?.parse()?;
        let view = ClusterView::new(cluster, access.forwarding_client()?, None);
        let proxy = TcpProxy::for_cluster(view.clone(), direct, plane.dir(), tasks).await?;
        manifests::add_cluster(api, cluster, &proxy.kubeconfig.to_string()).await?;
        api.create(HEALTH_CHECK, cluster, manifests::health_check(cluster, HEALTH_CHECK_SECONDS)).await?;
        proxies.push((proxy, view));
    }
    Ok(proxies)
}

/// Records the events of one kind, and responds to them as the provider and the kubelets would.
fn follow(kind: Kind, Users { api, recorder, history, cloud, .. }: &Users, tasks: &Tasks) {
    let (history, responses) = (history.clone(), tasks.clone());
    let (recorder_for_provider, cloud) = (recorder.clone(), cloud.clone());
    let on_milestone = move |milestone, object: &Value| {
        history.note(kind, milestone, object);
        match (kind, milestone) {
            (SERVER, Milestone::OwnedByMachine) => {
                responses.spawn(cloud.clone().run_provider(object.clone(), recorder_for_provider.clone()));
            }
            (POD, Milestone::Deleting) => responses.spawn(cloud.clone().stop_pod(object.clone())),
            _ => {}
        }
    };
    tasks.spawn(recorder.clone().record(api.clone(), kind, WatchStart::Cache, on_milestone));
}

#[derive(Default)]
struct Progress {
    /// The number of finished lifetimes.
    done: Cell<usize>,
    /// The number of faults that have come due.
    injected: Cell<usize>,
    /// The leader's process ID.
    leader: Cell<u32>,
}

async fn run_scenarios(
    options: &Options,
    users: &Users,
    targets: &mut FaultTargets<'_>,
    memory: &mut Memory,
) -> Result<()> {
    targets.leader().await?;
    let (bystanders, progress) = (Scenario::bystanders(options.seed), Progress::default());
    let Progress { done, injected, leader } = &progress;
    let started = try_join_all(bystanders.iter().map(|it| it.start(users))).await?;
    ensure!(!started.contains(&false), "a group did not come up before the first fault");
    done.set(bystanders.iter().map(Scenario::lifetimes).sum());
    let scenarios = Scenario::all(options.seed, options.lifetimes.get().saturating_sub(done.get()));
    let scenarios =
        stream::iter(&scenarios).map(Ok).try_for_each_concurrent(options.at_once.get(), async |scenario| {
            // Without this wait, the scenarios could finish before all faults have been injected.
            while done.get() / options.fault_every > injected.get() + 1 {
                sleep(SECOND).await;
            }
            scenario.run(users).await?;
            let before = done.replace(done.get() + scenario.lifetimes());
            if before / 500 < done.get() / 500 {
                eprintln!("==> {} of {} lifetimes", done.get(), options.lifetimes);
            }
            anyhow::Ok(())
        });
    let measure = async {
        while done.get() < options.lifetimes.get() {
            // The read fails for a leader that has just been killed.
            let _ = usage::memory(leader.get()).map(|it| memory.note(leader.get(), done.get(), it));
            sleep(SECOND).await;
        }
        Ok(())
    };
    tokio::try_join!(scenarios, measure, inject_faults(options, users, targets, &progress))?;

    // The last fault is a test for the bystanders too.
    targets.running.close();
    targets.running.wait().await;
    try_join_all(bystanders.iter().map(|it| it.delete(users))).await?;
    let ended = Instant::now();
    while users.history.has_remaining_objects() && ended.elapsed() < STUCK_AFTER {
        targets.idle(SECOND).await?;
    }
    let is_long_enough = options.calm.min(options.lifetimes.get()) > FEWEST_LIFETIMES;
    ensure!(memory.is_flat().is_some() || !is_long_enough, "the leader changed without a fault");
    Ok(())
}

/// Injects faults by the count of lifetimes, so that a seed has the same faults on a fast and on a slow
/// computer.
async fn inject_faults(
    options: &Options,
    users: &Users,
    targets: &mut FaultTargets<'_>,
    Progress { done, injected, leader }: &Progress,
) -> Result<()> {
    let (mut rng, total) = (seeded_rng(options.seed, "faults"), options.lifetimes.get());
    let mut sequence = Fault::SEQUENCE;
    let mut due = (0..total).step_by(options.fault_every.get()).skip(1).peekable();
    while done.get() < total || due.peek().is_some() {
        leader.set(targets.leader().await?);
        targets.idle(SECOND / 4).await?;
        let Some(at) = due.next_if(|at| *at <= done.get()) else { continue };
        let earlier = injected.replace(injected.get() + 1);
        if earlier > 0 && earlier % sequence.len() == 0 {
            rng.shuffle(&mut sequence);
        }
        let fault = sequence.get(earlier % sequence.len()).copied();
        if let Some(fault) = fault.filter(|it| it.is_allowed(total - at, options.calm)) {
            targets.inject(fault, &mut rng).await?;
            users.last_fault.set(Instant::now());
        }
    }
    Ok(())
}
