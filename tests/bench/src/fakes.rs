//! The fake infrastructure provider, bootstrap provider and kubelets. They respond without delay.

use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use machinist_testkit::{
    JsonClient, Milestone, Object, Recorder, Tasks, WatchStart,
    kinds::{Kind, MACHINE, NODE, PDB, POD, RECIPE, SERVER, VOLUME_ATTACHMENT},
    manifests::{self, Bootstrap, CLUSTER_LABEL},
    node::{self, MAX_IMAGES, Node},
};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

/// The fake kubelet does not remove a deleted Pod that has this label.
pub(crate) const IGNORES_DELETION: &str = "bench.example/ignores-deletion";
/// How many calls the users make at once, and how many the fakes make at once.
const USER_CONCURRENCY: usize = 16;
const FAKE_CONCURRENCY: usize = 64;

#[derive(Clone)]
pub(crate) struct Fakes {
    pub api: JsonClient,
    pub recorder: Recorder,
    pods_per_node: usize,
    permits: Arc<Semaphore>,
}

impl Fakes {
    pub(crate) fn start(api: JsonClient, pods_per_node: usize, tasks: &Tasks) -> Self {
        let permits = Arc::new(Semaphore::new(FAKE_CONCURRENCY));
        let fakes = Self { api, recorder: Recorder::default(), pods_per_node, permits };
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
                fakes.api.clone(),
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
        self.api
            .create(
                MACHINE,
                name,
                manifests::machine(cluster, &SERVER.reference(name), Bootstrap::ClusterSecret),
            )
            .await
            .map(drop)
    }

    async fn respond(self, kind: Kind, milestone: Milestone, object: Value) -> Result<()> {
        let (_permit, name) = (self.permits.acquire().await?, object.name());
        let cluster = object.label(CLUSTER_LABEL).unwrap_or_default();
        match (kind, milestone) {
            (SERVER, Milestone::OwnedByMachine) => self.launch(name, cluster).await,
            (SERVER, _) => self.api.patch(SERVER, name, manifests::no_finalizers()).await.map(drop),
            (RECIPE, _) => {
                let secret = format!("{cluster}-bootstrap");
                let status = json!({"initialization": {"dataSecretCreated": true}, "dataSecretName": secret});
                self.api.patch(RECIPE, name, json!({"status": status})).await.map(drop)
            }
            _ if object.label(IGNORES_DELETION).is_some() => Ok(()),
            _ => self.api.force_delete(POD, name).await,
        }
    }

    async fn launch(&self, name: &str, cluster: &str) -> Result<()> {
        let provider_id = &provider_id(name);
        self.api
            .patch(SERVER, name, manifests::provisioned_server(provider_id, &node::addresses(name)))
            .await?;
        let node = Node { name, cluster, provider_id, instance: name, images: MAX_IMAGES };
        self.api.create(NODE, name, node.manifest()).await?;
        for number in 0..self.pods_per_node {
            self.api.create(POD, &format!("{name}-{number}"), manifests::pod(name, &json!({}))).await?;
        }
        Ok(())
    }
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
