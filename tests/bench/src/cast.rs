//! The provider, the bootstrap provider and the kubelets. They answer at once.

use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use machinist_testkit::{
    Api, Journal, Mark, Object, Tasks,
    kinds::{ATTACHMENT, BUDGET, Kind, MACHINE, NODE, POD, RECIPE, SERVER},
    manifests::{self, CLUSTER_LABEL},
    node::{self, MOST_IMAGES, Node},
};
use serde_json::json;
use tokio::sync::Semaphore;

/// A Pod with this label does not end when it is asked to.
pub(crate) const STUBBORN: &str = "bench.example/stubborn";
/// How many calls the users make at once, and how many the cast.
const USERS: usize = 16;
const PLAYERS: usize = 64;

#[derive(Clone)]
pub(crate) struct Cast {
    pub api: Api,
    pub journal: Journal,
    pods_per_node: usize,
    players: Arc<Semaphore>,
}

impl Cast {
    pub(crate) fn start(api: Api, pods_per_node: usize, tasks: &Tasks) -> Self {
        let players = Arc::new(Semaphore::new(PLAYERS));
        let cast = Self { api, journal: Journal::default(), pods_per_node, players };
        for kind in [ATTACHMENT, BUDGET, MACHINE, NODE, POD, RECIPE, SERVER] {
            let (player, answers) = (cast.clone(), tasks.clone());
            let cue = move |mark, object: &Object| {
                if matches!((kind, mark), (SERVER | RECIPE, Mark::Owned) | (SERVER | POD, Mark::Deleting)) {
                    answers.spawn(player.clone().answer(kind, mark, object.clone()));
                }
            };
            tasks.spawn(cast.journal.clone().keep(cast.api.clone(), kind, cue));
        }
        cast
    }

    /// Asks for a Machine that no group owns.
    pub(crate) async fn order(&self, name: &str, cluster: &str) -> Result<()> {
        self.api.create(SERVER, name, manifests::server()).await?;
        self.api
            .create(MACHINE, name, manifests::machine(cluster, &SERVER.reference(name), None))
            .await
            .map(drop)
    }

    async fn answer(self, kind: Kind, mark: Mark, object: Object) -> Result<()> {
        let (_turn, name) = (self.players.acquire().await?, object.name());
        let cluster = object.label(CLUSTER_LABEL).unwrap_or_default();
        match (kind, mark) {
            (SERVER, Mark::Owned) => self.launch(name, cluster).await,
            (SERVER, _) => self.api.patch(SERVER, name, manifests::released()).await.map(drop),
            (RECIPE, _) => {
                let secret = format!("{cluster}-bootstrap");
                let status = json!({"initialization": {"dataSecretCreated": true}, "dataSecretName": secret});
                self.api.patch(RECIPE, name, json!({"status": status})).await.map(drop)
            }
            _ if object.label(STUBBORN).is_some() => Ok(()),
            _ => self.api.delete(POD, name).await,
        }
    }

    async fn launch(&self, name: &str, cluster: &str) -> Result<()> {
        let provider_id = &provider_id(name);
        self.api.patch(SERVER, name, manifests::provisioned(provider_id, &node::addresses(name))).await?;
        let node = Node { name, cluster, provider_id, instance: name, images: MOST_IMAGES };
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

/// Acts on each item, as a number of users would together.
pub(crate) async fn each<T, F: Future<Output = Result<()>>>(
    items: impl IntoIterator<Item = T>,
    act: impl FnMut(T) -> F,
) -> Result<()> {
    stream::iter(items).map(Ok).try_for_each_concurrent(USERS, act).await
}
