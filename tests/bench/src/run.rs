//! One target's run, on its own control plane.

use std::{env, fs, time::Duration};

use anyhow::{Context, Result};
use machinist_sandbox::{ControlPlane, Tools, User};
use machinist_testkit::{
    ClusterView, ClusterWatches, JsonClient, Tasks, TcpProxy,
    kinds::{POD, SECRET, SERVICE_ACCOUNT, provider_crds},
    manifests,
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    Load, Results, Target,
    fakes::{Fakes, for_each_as_users},
    fleet::Fleet,
    floor::Floor,
    meter::Meter,
    process::Process,
};

const CLUTTER_BYTES: usize = 8192;
const RUN_TIMEOUT: Duration = Duration::from_hours(2);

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
    let manager = target.start(tools, &plane).await?;

    let fakes = Fakes::start(api, load, &tasks);
    let measured = JsonClient::with_essential_fields(plane.kubectl().acting_as(User::Measured).client()?);
    let fleet = Fleet { load, floor: manager.is_none().then(|| Floor::new(measured, fakes.clone())), fakes };
    let work = async {
        add_clusters(load, &plane, &fleet.fakes.api, &tasks).await?;
        fleet.run(Meter::new(target.name(), load, &plane, manager.as_ref())?, manager.as_ref()).await
    };
    let mut work = Box::pin(timeout(RUN_TIMEOUT, tasks.supervise(work)));
    loop {
        if let Ok(outcome) = timeout(Duration::from_secs(1), &mut work).await {
            let log = || manager.as_ref().map(Process::log_tail).unwrap_or_default();
            return outcome
                .with_context(|| format!("the run did not finish within {RUN_TIMEOUT:?}; {}", log()))?;
        }
        manager.iter().try_for_each(Process::check)?;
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

async fn add_clusters(load: Load, plane: &ControlPlane, api: &JsonClient, tasks: &Tasks) -> Result<()> {
    let access = plane.kubectl().acting_as(User::Measured);
    let (client, has_many) = (access.forwarding_client()?, load.clusters.get() > 1);
    let watches = if has_many { Some(ClusterWatches::start(&client, tasks).await?) } else { None };
    for_each_as_users(0..load.clusters.get(), async |number| {
        let name = load.cluster(number);
        let mut kubeconfig = fs::read_to_string(access.kubeconfig())?;
        if has_many {
            let view = ClusterView::new(&name, client.clone(), watches.clone());
            kubeconfig = TcpProxy::for_cluster(view, kubeconfig.parse()?, plane.dir(), tasks)
                .await?
                .kubeconfig
                .to_string();
        }
        loop {
            match manifests::add_cluster(api, &name, &kubeconfig).await {
                Err(error) if format!("{error:#}").contains("connection refused") => {}
                outcome => return outcome,
            }
            // The manager's webhooks are not up yet.
            sleep(Duration::from_millis(200)).await;
        }
    })
    .await
}
