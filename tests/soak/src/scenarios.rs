//! What the users do. Each scenario creates one Machine or one small MachineDeployment, and then deletes it.

use std::{
    cell::Cell,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use anyhow::Result;
use fastrand::Rng;
use machinist_testkit::{
    JsonClient, Milestone, Recorder,
    kinds::{Kind, LOCAL_MACHINE, LOCAL_TEMPLATE, MACHINE, MACHINE_DEPLOYMENT, SERVER, SERVER_TEMPLATE},
    manifests::{self, Bootstrap, DELETE_MACHINE},
};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::cloud::Cloud;

pub(crate) const CLUSTERS: [&str; 3] = ["red", "green", "blue"];
pub(crate) const GROUP_SIZE: usize = 3;
/// If a step takes this long with no fault in that time, the scenario gives up, and the checker reports the
/// Machine.
pub(crate) const STUCK_AFTER: Duration = Duration::from_mins(5);
/// The next scenario starts after this time, even if the deletion has not finished.
const DELETION_WAIT: Duration = Duration::from_secs(15);

/// A random number generator that depends only on the seed and on `purpose`. Changing a purpose changes the
/// run that each seed produces.
pub(crate) fn seeded_rng(seed: u64, purpose: impl Hash) -> Rng {
    let mut hasher = DefaultHasher::new();
    (seed, purpose).hash(&mut hasher);
    Rng::with_seed(hasher.finish())
}

pub(crate) fn random_duration(milliseconds: u64, rng: &mut Rng) -> Duration {
    Duration::from_millis(rng.u64(..milliseconds))
}

pub(crate) struct Scenario {
    name: String,
    cluster: &'static str,
    infrastructure: Kind,
    variant: Variant,
    pause: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Variant {
    Ordinary,
    /// The Machine is deleted without waiting for it to run.
    DeletedEarly,
    /// The instance ends by itself before the Machine is deleted.
    InstanceLost,
    /// A MachineDeployment is scaled down by one annotated Machine, and then deleted.
    Group,
}

pub(crate) struct Users {
    pub api: JsonClient,
    pub recorder: Recorder,
    pub cloud: Cloud,
    pub last_fault: Cell<Instant>,
}

impl Users {
    /// Returns after [`STUCK_AFTER`] without a fault. A controller needs 40 s without interruption before it
    /// trusts that a Node's Lease has expired, and faults can come more often than that.
    async fn until_stuck(&self) {
        let mut since = Instant::now();
        loop {
            sleep_until(since + STUCK_AFTER).await;
            if self.last_fault.get() <= since {
                return;
            }
            since = self.last_fault.get();
        }
    }
}

impl Scenario {
    /// Returns scenarios that together create `lifetimes` Machines.
    pub(crate) fn all(seed: u64, mut lifetimes: usize) -> Vec<Self> {
        let (mut rng, mut scenarios) = (seeded_rng(seed, "stories"), Vec::new());
        while lifetimes > 0 {
            let infrastructure = if rng.bool() { LOCAL_MACHINE } else { SERVER };
            let variant = match rng.u32(..100) {
                0..15 => Variant::DeletedEarly,
                15..25 if infrastructure == LOCAL_MACHINE => Variant::InstanceLost,
                25..32 if lifetimes >= GROUP_SIZE => Variant::Group,
                _ => Variant::Ordinary,
            };
            let (name, cluster) =
                (format!("life-{}", scenarios.len()), rng.choice(CLUSTERS).unwrap_or_default());
            let scenario =
                Self { name, cluster, infrastructure, variant, pause: random_duration(4000, &mut rng) };
            lifetimes -= scenario.lifetimes();
            scenarios.push(scenario);
        }
        scenarios
    }

    pub(crate) fn lifetimes(&self) -> usize {
        if self.variant == Variant::Group { GROUP_SIZE } else { 1 }
    }

    pub(crate) async fn run(&self, users: &Users) -> Result<()> {
        let setup = async {
            match self.variant {
                Variant::Group => self.scale_group(users).await.map(|()| MACHINE_DEPLOYMENT),
                _ => self.use_machine(users).await.map(|()| MACHINE),
            }
        };
        let kind = tokio::select! {
            kind = setup => kind?,
            () = users.until_stuck() => return Ok(()),
        };
        users.api.force_delete(kind, &self.name).await?;
        let _ = timeout(DELETION_WAIT, users.recorder.until(kind, &self.name, Milestone::Gone)).await;
        Ok(())
    }

    async fn use_machine(&self, Users { api, recorder, cloud, .. }: &Users) -> Result<()> {
        let Self { name, cluster, infrastructure, .. } = self;
        api.create(*infrastructure, name, json!({"spec": {}})).await?;
        api.create(
            MACHINE,
            name,
            manifests::machine(cluster, &infrastructure.reference(name), Bootstrap::ClusterSecret),
        )
        .await?;
        // A Machine that is deleted before it has a finalizer disappears at once, and leaves its
        // infrastructure object for the user to delete.
        recorder.until(*infrastructure, name, Milestone::OwnedByMachine).await?;
        if self.variant != Variant::DeletedEarly {
            recorder.until(MACHINE, name, Milestone::Running).await?;
        }
        if self.variant == Variant::InstanceLost {
            cloud.kill_instance(name);
        }
        sleep(self.pause).await;
        Ok(())
    }

    async fn scale_group(&self, Users { api, recorder, .. }: &Users) -> Result<()> {
        let (name, prefix) = (&self.name, &format!("{}-", self.name));
        let template = if self.infrastructure == SERVER { SERVER_TEMPLATE } else { LOCAL_TEMPLATE };
        api.create(template, name, manifests::in_template(json!({"spec": {}}))).await?;
        let machine = manifests::machine(self.cluster, &template.reference(name), Bootstrap::ClusterSecret);
        api.create(MACHINE_DEPLOYMENT, name, manifests::deployment(self.cluster, GROUP_SIZE, &machine))
            .await?;
        let selected = recorder
            .until_count(MACHINE, Milestone::Running, prefix, GROUP_SIZE)
            .await?
            .pop()
            .unwrap_or_default();
        api.patch(MACHINE, &selected, json!({"metadata": {"annotations": {DELETE_MACHINE: "yes"}}})).await?;
        api.patch(MACHINE_DEPLOYMENT, name, json!({"spec": {"replicas": GROUP_SIZE - 1}})).await?;
        recorder.until_count(MACHINE, Milestone::Gone, prefix, 1).await?;
        sleep(self.pause).await;
        Ok(())
    }
}
