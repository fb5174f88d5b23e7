//! What the users do. Each scenario creates one Machine or one small MachineDeployment, lets something happen
//! to it, and then deletes it.

mod group;
mod standalone;

use std::{cell::Cell, time::Duration};

use anyhow::Result;
use fastrand::Rng;
pub(crate) use group::GROUP_SIZE;
use group::GroupEvent;
use machinist_testkit::{
    JsonClient, Milestone, Recorder, if_found,
    kinds::{EC2_MACHINE, Kind, MACHINE, MACHINE_DEPLOYMENT, SERVER},
};
use serde_json::{Value, json};
use standalone::MachineEvent;
use tokio::time::{Instant, sleep_until, timeout};

use crate::{
    cloud::{Cloud, ec2},
    history::{History, Intent},
    random::{random_duration, seeded_rng},
};

pub(crate) const CLUSTERS: [&str; 3] = ["red", "green", "blue"];
/// If a step takes this long with no fault in that time, the scenario gives up, and the checker reports the
/// Machine.
pub(crate) const STUCK_AFTER: Duration = Duration::from_mins(5);
/// The next scenario starts after this time, even if the deletion has not finished.
const DELETION_WAIT: Duration = Duration::from_secs(15);

/// Each variant, and in how many of 100 scenarios it occurs. The first scenarios have one of each.
const VARIANTS: [(Variant, u32); 10] = [
    (Variant::Group(GroupEvent::Rollout), 2),
    (Variant::Group(GroupEvent::BrokenKubelet), 2),
    (Variant::Group(GroupEvent::Replacement), 2),
    (Variant::Group(GroupEvent::InstanceLost), 1),
    (Variant::Group(GroupEvent::ScaleDown), 4),
    (Variant::Machine(MachineEvent::InstanceNotFound), 4),
    (Variant::Machine(MachineEvent::NewProviderId), 4),
    (Variant::Machine(MachineEvent::InstanceLost), 5),
    (Variant::Machine(MachineEvent::DeletedEarly), 15),
    (Variant::Machine(MachineEvent::Nothing), 61),
];

pub(crate) struct Scenario {
    name: String,
    cluster: &'static str,
    infrastructure: Kind,
    /// The spec of the infrastructure object.
    spec: Value,
    variant: Variant,
    pause: Duration,
    /// The `propagationPolicy` of the deletion.
    propagation: &'static str,
}

#[derive(Clone, Copy)]
enum Variant {
    Machine(MachineEvent),
    Group(GroupEvent),
}

pub(crate) struct Users {
    pub api: JsonClient,
    pub recorder: Recorder,
    pub history: History,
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

impl Variant {
    fn random(rng: &mut Rng) -> Self {
        let weighted = VARIANTS.into_iter().flat_map(|(variant, weight)| (0..weight).map(move |_| variant));
        rng.choice(weighted.collect::<Vec<_>>()).unwrap_or(Self::Machine(MachineEvent::Nothing))
    }

    fn lifetimes(self) -> usize {
        match self {
            Self::Machine(_) => 1,
            Self::Group(event) => GROUP_SIZE + event.replacements(),
        }
    }

    fn infrastructure(self, rng: &mut Rng) -> Kind {
        match self {
            Self::Machine(MachineEvent::NewProviderId) => SERVER,
            Self::Machine(MachineEvent::InstanceLost | MachineEvent::InstanceNotFound)
            | Self::Group(GroupEvent::InstanceLost) => EC2_MACHINE,
            _ if rng.bool() => EC2_MACHINE,
            _ => SERVER,
        }
    }
}

impl Scenario {
    /// One group in each Cluster, to which nothing happens until the end of the run. None of its Machines may
    /// be lost.
    pub(crate) fn bystanders(seed: u64) -> [Self; 3] {
        let mut rng = seeded_rng(seed, "bystanders");
        CLUSTERS.map(|cluster| Self {
            cluster,
            ..Self::new(format!("bystander-{cluster}"), Variant::Group(GroupEvent::Nothing), &mut rng)
        })
    }

    /// Returns scenarios that together create `lifetimes` Machines.
    pub(crate) fn all(seed: u64, mut lifetimes: usize) -> Vec<Self> {
        let (mut rng, mut scenarios) = (seeded_rng(seed, "scenarios"), Vec::new());
        while lifetimes > 0 {
            let variant = VARIANTS.get(scenarios.len()).map_or_else(|| Variant::random(&mut rng), |it| it.0);
            let variant = if variant.lifetimes() <= lifetimes {
                variant
            } else {
                Variant::Machine(MachineEvent::Nothing)
            };
            lifetimes -= variant.lifetimes();
            scenarios.push(Self::new(format!("life-{}", scenarios.len()), variant, &mut rng));
        }
        scenarios
    }

    fn new(name: String, variant: Variant, rng: &mut Rng) -> Self {
        let (infrastructure, region) =
            (variant.infrastructure(rng), rng.choice(ec2::REGIONS).unwrap_or_default());
        Self {
            name,
            cluster: rng.choice(CLUSTERS).unwrap_or_default(),
            infrastructure,
            spec: if infrastructure == SERVER { json!({}) } else { ec2::spec(region) },
            variant,
            pause: random_duration(4000, rng),
            propagation: if rng.u32(..5) == 0 { "Foreground" } else { "Background" },
        }
    }

    pub(crate) fn lifetimes(&self) -> usize {
        self.variant.lifetimes()
    }

    pub(crate) async fn run(&self, users: &Users) -> Result<()> {
        if self.start(users).await? { self.delete(users).await } else { Ok(()) }
    }

    /// Does everything before the deletion. Returns false if that got stuck.
    pub(crate) async fn start(&self, users: &Users) -> Result<bool> {
        let steps = async {
            match self.variant {
                Variant::Machine(event) => self.use_machine(event, users).await,
                Variant::Group(event) => self.use_group(event, users).await,
            }
        };
        tokio::select! {
            outcome = steps => outcome.map(|()| true),
            () = users.until_stuck() => Ok(false),
        }
    }

    pub(crate) async fn delete(&self, Users { api, recorder, history, cloud, .. }: &Users) -> Result<()> {
        let kind = if matches!(self.variant, Variant::Group(_)) { MACHINE_DEPLOYMENT } else { MACHINE };
        if self.propagation == "Foreground" {
            cloud.faults.count("foreground deletions");
        }
        history.expect_deletion(&self.name, Intent::Delete);
        // It is already gone only if the controller has deleted it, which the checker reports.
        if_found(api.delete(kind, &self.name, json!({"propagationPolicy": self.propagation})).await)?;
        if kind == MACHINE_DEPLOYMENT {
            api.force_delete(self.template(), &self.name).await?;
        }
        let _ = timeout(DELETION_WAIT, recorder.until(kind, &self.name, Milestone::Gone)).await;
        Ok(())
    }
}
