//! What a run does, in order: bring up, rest, upgrade and delete a fleet, and then time single Machines.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use machinist_testkit::{
    Milestone,
    kinds::{MACHINE, NODE, POD, SERVER},
    manifests,
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    Load, Metric, Results, Shape,
    fakes::{Fakes, IGNORES_DELETION, PODS_PER_NODE, for_each_as_users},
    floor::Floor,
    groups,
    load::BURST_PREFIX,
    meter::{Meter, Phase},
    process::Process,
    reactions,
};

/// For each Node, the time from its instance being gone to the Node being gone.
type Lags = Vec<Duration>;

pub(crate) struct Fleet {
    pub load: Load,
    pub fakes: Fakes,
    /// Does the manager's work, if there is no manager.
    pub floor: Option<Floor>,
}

impl Fleet {
    pub(crate) async fn run(&self, mut meter: Meter<'_>, manager: Option<&Process>) -> Result<Results> {
        let Load { shape, samples, no_upgrade, restart, .. } = self.load;
        self.prepare().await?;
        meter.settle().await?;

        let mut names = meter.time(Phase::BRING_UP, self.bring_up()).await?;
        self.until_pods_run(1).await?;
        meter.rest(self.idle(&names)).await?;
        if shape == Shape::Groups && !no_upgrade {
            names = meter.time(Phase::UPGRADE, self.upgrade(&names)).await?;
            self.until_pods_run(2).await?;
        }
        if let Some(manager) = manager.filter(|_| restart) {
            let lag = self.restart(manager, &mut meter).await?;
            meter.results.set(Metric::RestartLag, lag.as_secs_f64());
        }
        let lags = meter.time(Phase::DELETE, self.delete(&names)).await?;
        meter.results.set_percentile(Metric::BurstLag, 99, lags);

        if samples > 0 && manager.is_some() {
            reactions::measure(&self.fakes, &self.load.cluster(0), samples, &mut meter.results).await?;
        }
        Ok(meter.results)
    }

    async fn prepare(&self) -> Result<()> {
        // One Machine in each Cluster, so that every connection and watch exists before the measurement
        // starts.
        let warm_up = self.load.plan("warm-up-", self.load.clusters.get());
        self.bring_up_standalone(&warm_up).await?;
        self.delete_standalone(&names(&warm_up)).await?;
        if self.load.shape == Shape::Groups {
            self.fakes.workloads.create_namespaces_and_budgets().await?;
            for_each_as_users(&warm_up, |(_, cluster)| groups::add_health_check(&self.fakes.api, cluster))
                .await?;
        }
        Ok(())
    }

    /// Returns the names of the Machines.
    async fn bring_up(&self) -> Result<Vec<String>> {
        let (count, groups) = (self.load.machines.get(), self.load.groups());
        match (self.load.shape, &self.floor) {
            (Shape::Standalone, _) => self.bring_up_standalone(&self.load.plan(BURST_PREFIX, count)).await?,
            (Shape::Groups, Some(floor)) => floor.create_groups(&groups).await?,
            (Shape::Groups, None) => for_each_as_users(&groups, |it| it.create(&self.fakes.api)).await?,
        }
        self.fakes.recorder.until_count(MACHINE, Milestone::Available, BURST_PREFIX, count).await
    }

    async fn idle(&self, names: &[String]) -> Result<()> {
        let heartbeats = for_each_as_users(names, |name| self.fakes.heartbeat(name));
        tokio::join!(heartbeats, sleep(Duration::from_secs(self.load.idle_seconds))).0
    }

    /// Returns the names of the new Machines.
    async fn upgrade(&self, old: &[String]) -> Result<Vec<String>> {
        let groups = self.load.groups();
        match &self.floor {
            Some(floor) => floor.upgrade_groups(&groups).await?,
            None => for_each_as_users(&groups, |it| it.upgrade(&self.fakes.api)).await?,
        }
        self.until_gone(old).await?;
        let all = self.fakes.recorder.until_count(MACHINE, Milestone::Available, BURST_PREFIX, 2 * old.len());
        let old: HashSet<_> = old.iter().collect();
        Ok(all.await?.into_iter().filter(|name| !old.contains(name)).collect())
    }

    async fn delete(&self, names: &[String]) -> Result<Lags> {
        match (self.load.shape, &self.floor) {
            (Shape::Standalone, _) => return self.delete_standalone(names).await,
            (Shape::Groups, Some(floor)) => floor.delete_members(names).await?,
            (Shape::Groups, None) => {
                for_each_as_users(&self.load.groups(), |it| it.scale_to_zero(&self.fakes.api)).await?;
            }
        }
        self.until_gone(names).await
    }

    /// An instance ends while no manager runs. Returns the time from the next start until its Node is gone.
    async fn restart(&self, manager: &Process, meter: &mut Meter<'_>) -> Result<Duration> {
        // This name comes last in a list of all Machines.
        let (Fakes { api, recorder, .. }, name) = (&self.fakes, "zz-due");
        self.bring_up_standalone(&[(name.into(), self.load.cluster(0))]).await?;
        api.patch(SERVER, name, json!({"metadata": {"labels": {IGNORES_DELETION: ""}}})).await?;
        api.force_delete(MACHINE, name).await?;
        recorder.until(SERVER, name, Milestone::Deleting).await?;
        meter.settle().await?;
        manager.kill();
        api.patch(SERVER, name, manifests::no_finalizers()).await?;
        let began = Instant::now();
        manager.start_again()?;
        let gone = recorder.until(NODE, name, Milestone::Gone).await?;
        meter.settle().await?;
        Ok(gone.at.saturating_duration_since(began))
    }

    async fn bring_up_standalone(&self, machines: &[(String, String)]) -> Result<()> {
        let floor = async { if let Some(it) = &self.floor { it.bring_up(machines).await } else { Ok(()) } };
        tokio::try_join!(
            for_each_as_users(machines, |(name, cluster)| self.fakes.create_machine(name, cluster)),
            floor
        )?;
        for (name, _) in machines {
            self.fakes.recorder.until(MACHINE, name, Milestone::Available).await?;
        }
        Ok(())
    }

    async fn delete_standalone(&self, names: &[String]) -> Result<Lags> {
        let floor = async { if let Some(it) = &self.floor { it.delete(names).await } else { Ok(()) } };
        tokio::try_join!(for_each_as_users(names, |name| self.fakes.api.force_delete(MACHINE, name)), floor)?;
        self.until_gone(names).await
    }

    /// Waits for the Pods of a fleet whose Machines have been created this many times.
    async fn until_pods_run(&self, generations: usize) -> Result<()> {
        if self.load.shape == Shape::Groups {
            let count = generations * self.load.machines.get() * PODS_PER_NODE;
            self.fakes.recorder.until_count(POD, Milestone::Ready, BURST_PREFIX, count).await?;
        }
        Ok(())
    }

    /// Waits for the Machines and their Nodes to go.
    async fn until_gone(&self, names: &[String]) -> Result<Lags> {
        let mut lags = Vec::new();
        for name in names {
            let gone = |kind| self.fakes.recorder.until(kind, name, Milestone::Gone);
            let (_, server, node) = (gone(MACHINE).await?, gone(SERVER).await?, gone(NODE).await?);
            ensure!(server.revision < node.revision, "Node {name} was deleted before its instance was gone");
            // The two events come on different watches, so they can arrive in either order.
            lags.push(node.at.saturating_duration_since(server.at));
        }
        Ok(lags)
    }
}

fn names(machines: &[(String, String)]) -> Vec<String> {
    machines.iter().map(|(name, _)| name.clone()).collect()
}
