//! What the users do: each story brings one Machine, or one small group, up and then deletes it.

use std::{
    cell::Cell,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use anyhow::Result;
use fastrand::Rng;
use machinist_testkit::{
    Api, Journal, Mark,
    kinds::{DEPLOYMENT, Kind, LOCAL_MACHINE, LOCAL_TEMPLATE, MACHINE, SERVER, SERVER_TEMPLATE},
    manifests,
};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{cloud::Cloud, history::DELETE_MACHINE};

pub(crate) const CLUSTERS: [&str; 3] = ["red", "green", "blue"];
pub(crate) const GROUP_SIZE: usize = 3;
/// A Machine that takes longer over a step, with no fault in that time, is left for the checker to find.
pub(crate) const PATIENCE: Duration = Duration::from_mins(5);
/// After this long, the next story does not wait for a deletion to end.
const FAREWELL: Duration = Duration::from_secs(15);

/// Chances that depend only on the seed and on what they are for.
pub(crate) fn dice(seed: u64, purpose: impl Hash) -> Rng {
    let mut hasher = DefaultHasher::new();
    (seed, purpose).hash(&mut hasher);
    Rng::with_seed(hasher.finish())
}

pub(crate) fn up_to(milliseconds: u64, dice: &mut Rng) -> Duration {
    Duration::from_millis(dice.u64(..milliseconds))
}

pub(crate) struct Story {
    name: String,
    cluster: &'static str,
    infrastructure: Kind,
    plot: Plot,
    pause: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Plot {
    Ordinary,
    /// It is deleted without waiting for it to come up.
    Hasty,
    /// Its instance ends by itself first.
    Vanishing,
    /// A MachineDeployment is scaled down by one Machine that was chosen, and then deleted.
    Group,
}

pub(crate) struct Users {
    pub api: Api,
    pub journal: Journal,
    pub cloud: Cloud,
    pub last_fault: Cell<Instant>,
}

impl Users {
    /// A lapsed Lease proves nothing until a controller has had 40 s of peace, and the faults can come faster than that.
    async fn lose_patience(&self) {
        let mut since = Instant::now();
        loop {
            sleep_until(since + PATIENCE).await;
            if self.last_fault.get() <= since {
                return;
            }
            since = self.last_fault.get();
        }
    }
}

impl Story {
    /// Stories of so many Machines in all.
    pub(crate) fn all(seed: u64, mut lifetimes: usize) -> Vec<Self> {
        let (mut dice, mut stories) = (dice(seed, "stories"), Vec::new());
        while lifetimes > 0 {
            let infrastructure = if dice.bool() { LOCAL_MACHINE } else { SERVER };
            let plot = match dice.u32(..100) {
                0..15 => Plot::Hasty,
                15..25 if infrastructure == LOCAL_MACHINE => Plot::Vanishing,
                25..32 if lifetimes >= GROUP_SIZE => Plot::Group,
                _ => Plot::Ordinary,
            };
            let (name, cluster) =
                (format!("life-{}", stories.len()), dice.choice(CLUSTERS).unwrap_or_default());
            let story = Self { name, cluster, infrastructure, plot, pause: up_to(4000, &mut dice) };
            lifetimes -= story.lifetimes();
            stories.push(story);
        }
        stories
    }

    pub(crate) fn lifetimes(&self) -> usize {
        if self.plot == Plot::Group { GROUP_SIZE } else { 1 }
    }

    pub(crate) async fn play(&self, users: &Users) -> Result<()> {
        let life = async {
            match self.plot {
                Plot::Group => self.scale_group(users).await.map(|()| DEPLOYMENT),
                _ => self.use_machine(users).await.map(|()| MACHINE),
            }
        };
        let kind = tokio::select! {
            kind = life => kind?,
            () = users.lose_patience() => return Ok(()),
        };
        users.api.delete(kind, &self.name).await?;
        let _ = timeout(FAREWELL, users.journal.until(kind, &self.name, Mark::Gone)).await;
        Ok(())
    }

    async fn use_machine(&self, Users { api, journal, cloud, .. }: &Users) -> Result<()> {
        let Self { name, cluster, infrastructure, .. } = self;
        api.create(*infrastructure, name, json!({"spec": {}})).await?;
        api.create(MACHINE, name, manifests::machine(cluster, &infrastructure.reference(name), None)).await?;
        // A Machine that is deleted before it has a finalizer just goes, and its object is the user's to delete.
        journal.until(*infrastructure, name, Mark::Owned).await?;
        if self.plot != Plot::Hasty {
            journal.until(MACHINE, name, Mark::Running).await?;
        }
        if self.plot == Plot::Vanishing {
            cloud.reclaim(name);
        }
        sleep(self.pause).await;
        Ok(())
    }

    async fn scale_group(&self, Users { api, journal, .. }: &Users) -> Result<()> {
        let (name, prefix) = (&self.name, &format!("{}-", self.name));
        let template = if self.infrastructure == SERVER { SERVER_TEMPLATE } else { LOCAL_TEMPLATE };
        api.create(template, name, manifests::template(&json!({"spec": {}}))).await?;
        let machine = manifests::machine(self.cluster, &template.reference(name), None);
        api.create(DEPLOYMENT, name, manifests::deployment(self.cluster, GROUP_SIZE, &machine)).await?;
        let victim =
            journal.until_some(MACHINE, Mark::Running, prefix, GROUP_SIZE).await?.pop().unwrap_or_default();
        api.patch(MACHINE, &victim, json!({"metadata": {"annotations": {DELETE_MACHINE: "yes"}}})).await?;
        api.patch(DEPLOYMENT, name, json!({"spec": {"replicas": GROUP_SIZE - 1}})).await?;
        journal.until_some(MACHINE, Mark::Gone, prefix, 1).await?;
        sleep(self.pause).await;
        Ok(())
    }
}
