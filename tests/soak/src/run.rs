//! Setting the stage, and one run on it.

use std::{cell::Cell, env, fs, num::NonZeroUsize, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use machinist_sandbox::{ControlPlane, Tools, User, free_port};
use machinist_testkit::{
    Api, Gateway, Journal, Mark, Object, Tasks,
    kinds::{DEPLOYMENT, Kind, LOCAL_MACHINE, MACHINE, NODE, POD, SERVER, SERVICE_ACCOUNT, provider_crds},
    manifests, usage,
};
use serde_json::json;
use tokio::{
    net::UnixListener,
    time::{Instant, sleep, timeout},
};

use crate::{
    Report, checker,
    cloud::Cloud,
    faults::{Fault, Tally, Targets},
    history::History,
    lives::{CLUSTERS, PATIENCE, Story, Users, dice},
    memory::Memory,
    replicas::Replicas,
};

const SECOND: Duration = Duration::from_secs(1);

/// How long and how hard.
#[derive(Args)]
pub struct Plan {
    /// It fixes the stories and the order of the faults, though not how they interleave
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many Machines come and go
    #[arg(long, default_value = "10000")]
    lifetimes: NonZeroUsize,
    /// How many stories are played at a time
    #[arg(long, default_value = "120")]
    at_once: NonZeroUsize,
    /// A fault is due each time that so many Machines have gone
    #[arg(long, default_value = "100", value_name = "LIFETIMES")]
    fault_every: NonZeroUsize,
    /// The last leader is spared for so many, to show whether its memory grows
    #[arg(long, default_value_t = 4000, value_name = "LIFETIMES")]
    calm: usize,
    /// Give up after this long
    #[arg(long, default_value_t = 90)]
    minutes: u32,
    /// Keep the controllers' logs, and the Machines that are stuck, in this folder
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
}

/// Runs the plan on a control plane of its own.
pub async fn soak(tools: &Tools, plan: &Plan) -> Result<Report> {
    let plane = ControlPlane::start(tools, &env::temp_dir()).await?;
    plane.install_crds().await?;
    plane.kubectl().install_crds(&provider_crds()).await?;
    let logs = plan.logs.as_deref().unwrap_or(plane.dir());
    fs::create_dir_all(logs).with_context(|| format!("cannot make {}", logs.display()))?;

    let (tasks, history, tally) = (Tasks::default(), History::default(), Tally::default());
    let access = plane.kubectl().acting_as(User::Unrecorded);
    let api = Api::new(&access)?;
    api.create(SERVICE_ACCOUNT, "default", json!({})).await?;
    let mut gateways = Vec::new();
    for cluster in CLUSTERS {
        let gateway = Gateway::open(cluster, access.client()?, plane.dir(), &tasks).await?;
        manifests::add_cluster(&api, cluster, &access.kubeconfig_through(gateway.port)?).await?;
        gateways.push(Arc::new(gateway));
    }
    let (cloud, socket) =
        (Cloud::new(api.clone(), plan.seed, tasks.clone(), tally.clone()), plane.dir().join("cloud"));
    tasks.spawn(cloud.clone().serve(UnixListener::bind(&socket)?));
    let last_fault = Cell::new(Instant::now());
    let users = Users { api: api.clone(), journal: Journal::default(), cloud, last_fault };
    for kind in [DEPLOYMENT, LOCAL_MACHINE, MACHINE, NODE, POD, SERVER] {
        follow(kind, &users, &history, &tasks);
    }

    // The controller has an API server to itself, so that the checker misses no event when that restarts.
    let (port, kubeconfig) = (free_port()?, plane.dir().join("controller.kubeconfig"));
    fs::write(&kubeconfig, access.kubeconfig_through(port)?)?;
    let api_server = (Some(plane.another_api_server(port)?), port);
    let replicas = Replicas::new(kubeconfig, socket, logs);
    let mut targets = Targets { api, plane: &plane, api_server, replicas, gateways, tally };

    let (began, mut memory) = (Instant::now(), Memory::default());
    let limit = Duration::from_mins(plan.minutes.into());
    let outcome =
        timeout(limit, tasks.support(play(plan, &users, &mut targets, &history, &mut memory))).await;
    let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("it took more than {} minutes", plan.minutes)));
    let traces = history.traces();
    let of_kind = |kind| traces.iter().filter(move |trace| trace.kind == kind);
    for stuck in of_kind(MACHINE).filter(|trace| trace.at(Mark::Gone).is_none()) {
        let machine = users.api.get(MACHINE, &stuck.name).await.ok().flatten();
        fs::write(logs.join(format!("{}.json", stuck.name)), machine.unwrap_or_default())?;
    }
    Ok(Report {
        seed: plan.seed,
        took: began.elapsed(),
        lifetimes: of_kind(MACHINE).count(),
        pods: of_kind(POD).count(),
        faults: targets.tally.totals(),
        breaches: checker::check(&traces, &users.cloud.records()),
        memory,
        trouble: outcome.and(targets.replicas.finish()).err().map(|error| format!("{error:#}")),
    })
}

/// Records what happens to one kind, and answers for the provider and the kubelets.
fn follow(kind: Kind, Users { api, journal, cloud, .. }: &Users, history: &History, tasks: &Tasks) {
    let (history, answers) = (history.clone(), tasks.clone());
    let (kubelet, journal_read, cloud) = (api.clone(), journal.clone(), cloud.clone());
    let on_mark = move |mark, object: &Object| {
        history.note(kind, mark, object);
        match (kind, mark) {
            (SERVER, Mark::Owned) => {
                answers.spawn(cloud.clone().provide(object.clone(), journal_read.clone()));
            }
            (POD, Mark::Deleting) => {
                let (api, name) = (kubelet.clone(), object.name().to_owned());
                answers.spawn(async move { api.delete(POD, &name).await });
            }
            _ => {}
        }
    };
    tasks.spawn(journal.clone().keep(api.clone(), kind, on_mark));
}

#[derive(Default)]
struct Progress {
    /// Lifetimes.
    done: Cell<usize>,
    /// Faults.
    dealt: Cell<usize>,
    /// Its process ID.
    leader: Cell<u32>,
}

async fn play(
    plan: &Plan,
    users: &Users,
    targets: &mut Targets<'_>,
    history: &History,
    memory: &mut Memory,
) -> Result<()> {
    targets.leader().await?;
    let (stories, progress) = (Story::all(plan.seed, plan.lifetimes.get()), Progress::default());
    let Progress { done, dealt, leader } = &progress;
    let lives = stream::iter(&stories).map(Ok).try_for_each_concurrent(plan.at_once.get(), async |story| {
        // Or the stories could end with faults still to come.
        while done.get() / plan.fault_every > dealt.get() + 1 {
            sleep(SECOND).await;
        }
        story.play(users).await?;
        let before = done.replace(done.get() + story.lifetimes());
        if before / 500 < done.get() / 500 {
            eprintln!("==> {} of {} lifetimes", done.get(), plan.lifetimes);
        }
        anyhow::Ok(())
    });
    let measure = async {
        while done.get() < plan.lifetimes.get() {
            // It fails for a leader that has just been killed.
            let _ = usage::memory(leader.get()).map(|it| memory.note(leader.get(), done.get(), it));
            sleep(SECOND).await;
        }
        Ok(())
    };
    tokio::try_join!(lives, measure, disturb(plan, users, targets, &progress))?;

    let ended = Instant::now();
    while history.has_survivors() && ended.elapsed() < PATIENCE {
        targets.idle(SECOND).await?;
    }
    Ok(())
}

/// Deals faults as lifetimes pass, so that a seed has the same ones on a fast computer and on a slow one.
async fn disturb(
    plan: &Plan,
    users: &Users,
    targets: &mut Targets<'_>,
    Progress { done, dealt, leader }: &Progress,
) -> Result<()> {
    let (mut dice, total) = (dice(plan.seed, "faults"), plan.lifetimes.get());
    let mut deck = Fault::DECK;
    let mut due = (0..total).step_by(plan.fault_every.get()).skip(1).peekable();
    while done.get() < total || due.peek().is_some() {
        leader.set(targets.leader().await?);
        targets.idle(SECOND / 4).await?;
        let Some(at) = due.next_if(|at| *at <= done.get()) else { continue };
        let earlier = dealt.replace(dealt.get() + 1);
        if earlier > 0 && earlier % deck.len() == 0 {
            dice.shuffle(&mut deck);
        }
        let fault = deck.get(earlier % deck.len()).copied();
        if let Some(fault) = fault.filter(|it| it.may_strike(total - at, plan.calm)) {
            targets.strike(fault, &mut dice).await?;
            users.last_fault.set(Instant::now());
        }
    }
    Ok(())
}
