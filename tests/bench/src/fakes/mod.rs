//! The fake infrastructure provider, bootstrap provider and kubelets. For a Machine of a group they take
//! seconds. For a standalone Machine they answer at once, and run no Pods.

mod workloads;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use machinist_testkit::{
    JsonClient, Milestone, Object, Recorder, Tasks, WatchStart,
    kinds::{Kind, MACHINE, NODE, NODE_LEASE, PDB, POD, RECIPE, SERVER, VOLUME_ATTACHMENT},
    manifests::{self, Bootstrap, CLUSTER_LABEL, DEPLOYMENT_LABEL},
    merged,
    node::{self, MAX_IMAGES, Node},
};
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::sleep};
pub(crate) use workloads::{PODS_PER_NODE, pods_on};
use workloads::{WORKLOAD_LABEL, Workloads};

use crate::Load;

/// The fakes do not finish the deletion of a Pod or a Server that has this label.
pub(crate) const IGNORES_DELETION: &str = "bench.example/ignores-deletion";
/// How many calls the users make at once, and how many the fakes make at once.
const USER_CONCURRENCY: usize = 16;
const FAKE_CONCURRENCY: usize = 64;

const TIME_TO_WRITE_BOOTSTRAP_DATA: Duration = Duration::from_secs(1);
const TIME_TO_LAUNCH: Duration = Duration::from_secs(3);
const TIME_TO_REGISTER: Duration = Duration::from_secs(3);
const TIME_TO_BECOME_READY: Duration = Duration::from_secs(2);
const TIME_TO_STOP_A_POD: Duration = Duration::from_secs(1);
const TIME_TO_REPLACE_A_POD: Duration = Duration::from_secs(2);
const TIME_TO_TERMINATE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct Fakes {
    pub api: JsonClient,
    pub recorder: Recorder,
    pub workloads: Arc<Workloads>,
    permits: Arc<Semaphore>,
    launches_left: Arc<AtomicUsize>,
}

impl Fakes {
    pub(crate) fn start(api: JsonClient, load: Load, tasks: &Tasks) -> Self {
        let fakes = Self {
            launches_left: Arc::new(AtomicUsize::new(3 * load.machines.get())),
            workloads: Arc::new(Workloads::new(api.clone(), load)),
            api,
            recorder: Recorder::default(),
            permits: Arc::new(Semaphore::new(FAKE_CONCURRENCY)),
        };
        for kind in [VOLUME_ATTACHMENT, PDB, MACHINE, NODE, POD, RECIPE, SERVER] {
            let (responder, responses) = (fakes.clone(), tasks.clone());
            let on_milestone = move |milestone, object: &Value| {
                if matches!(
                    (kind, milestone),
                    (SERVER | RECIPE, Milestone::OwnedByMachine) | (SERVER | POD, Milestone::Deleting)
                ) {
                    responses.spawn(responder.clone().respond(kind, milestone, object.clone()));
                }
            };
            tasks.spawn(fakes.recorder.clone().record(
                fakes.api.in_all_namespaces(),
                kind,
                WatchStart::Cache,
                on_milestone,
            ));
        }
        fakes
    }

    /// Creates a standalone Machine and its Server.
    pub(crate) async fn create_machine(&self, name: &str, cluster: &str) -> Result<()> {
        self.api.create(SERVER, name, manifests::server()).await?;
        let machine = manifests::machine(cluster, &SERVER.reference(name), Bootstrap::ClusterSecret);
        self.api.create(MACHINE, name, machine).await.map(drop)
    }

    /// Acts as a kubelet that has nothing new to report.
    pub(crate) async fn heartbeat(&self, name: &str) -> Result<()> {
        let node = self.api.patch(NODE, &format!("{name}/status"), node::heartbeat()).await?;
        self.api.apply(NODE_LEASE, name, node::lease(name, node.uid())).await.map(drop)
    }

    async fn respond(self, kind: Kind, milestone: Milestone, object: Value) -> Result<()> {
        let (name, cluster) = (object.name(), object.label(CLUSTER_LABEL).unwrap_or_default());
        let is_in_group = object.label(DEPLOYMENT_LABEL).or(object.label(WORKLOAD_LABEL)).is_some();
        match (kind, milestone) {
            (RECIPE, _) => self.write_bootstrap_data(name, cluster).await,
            (SERVER, Milestone::OwnedByMachine) if is_in_group => self.launch_slowly(name, cluster).await,
            (SERVER, Milestone::OwnedByMachine) => self.launch_at_once(name, cluster).await,
            _ if object.label(IGNORES_DELETION).is_some() => Ok(()),
            (SERVER, _) => {
                let time = if is_in_group { TIME_TO_TERMINATE } else { Duration::ZERO };
                self.after(time, self.api.patch(SERVER, name, manifests::no_finalizers())).await.map(drop)
            }
            _ if is_in_group => {
                self.after(TIME_TO_STOP_A_POD, self.workloads.stopped(name)).await?;
                sleep(TIME_TO_REPLACE_A_POD).await;
                self.workloads.replaced(name).await
            }
            _ => self.after(Duration::ZERO, self.api.force_delete(POD, name)).await,
        }
    }

    /// Waits for `time`, and then makes the calls.
    async fn after<T>(&self, time: Duration, calls: impl Future<Output = Result<T>>) -> Result<T> {
        if !time.is_zero() {
            sleep(time).await;
        }
        let _permit = self.permits.acquire().await?;
        calls.await
    }

    async fn write_bootstrap_data(&self, name: &str, cluster: &str) -> Result<()> {
        let secret = manifests::bootstrap_secret(cluster);
        let status =
            json!({"status": {"initialization": {"dataSecretCreated": true}, "dataSecretName": secret}});
        self.after(TIME_TO_WRITE_BOOTSTRAP_DATA, self.api.patch(RECIPE, name, status)).await.map(drop)
    }

    async fn launch_at_once(&self, name: &str, cluster: &str) -> Result<()> {
        self.after(Duration::ZERO, async {
            self.report_provisioned(name).await?;
            self.api.create(NODE, name, node_manifest(name, cluster)).await.map(drop)
        })
        .await
    }

    async fn launch_slowly(&self, name: &str, cluster: &str) -> Result<()> {
        // A manager that keeps replacing Machines would otherwise run until the timeout.
        let left = self.launches_left.fetch_sub(1, Ordering::Relaxed);
        ensure!(left > 0, "the manager has created three times as many Machines as the fleet has");
        self.recorder.until(MACHINE, name, Milestone::HasBootstrapData).await?;
        self.after(TIME_TO_LAUNCH, self.report_provisioned(name)).await?;
        self.after(TIME_TO_REGISTER, async {
            let node = self
                .api
                .create(NODE, name, merged(node_manifest(name, cluster), node::not_ready_yet()))
                .await?;
            self.api.create(NODE_LEASE, name, node::lease(name, node.uid())).await
        })
        .await?;
        self.after(TIME_TO_BECOME_READY, async {
            self.api.patch(NODE, &format!("{name}/status"), node::heartbeat()).await?;
            self.workloads.start_pods(name, cluster).await
        })
        .await
    }

    async fn report_provisioned(&self, name: &str) -> Result<()> {
        let provisioned = manifests::provisioned_server(&provider_id(name), &node::addresses(name));
        self.api.patch(SERVER, name, provisioned).await.map(drop)
    }
}

fn node_manifest(name: &str, cluster: &str) -> Value {
    Node { name, cluster, provider_id: &provider_id(name), instance: name, images: MAX_IMAGES }.manifest()
}

pub(crate) fn provider_id(name: &str) -> String {
    format!("example://north-a/{name}")
}

/// Acts on each item, with as many calls at once as the users make.
pub(crate) async fn for_each_as_users<T, F: Future<Output = Result<()>>>(
    items: impl IntoIterator<Item = T>,
    act: impl FnMut(T) -> F,
) -> Result<()> {
    stream::iter(items).map(Ok).try_for_each_concurrent(USER_CONCURRENCY, act).await
}
