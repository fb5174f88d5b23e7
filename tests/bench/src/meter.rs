//! Records the time, the requests, the CPU time and the memory of each phase.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use machinist_sandbox::ControlPlane;
use machinist_testkit::usage;

use crate::{
    Load, Metric, Results,
    process::Process,
    requests::{RequestCounter, RequestCounts},
};

/// A timed phase: its name, and the metrics for its time, its writes and its reads.
pub(crate) struct Phase(&'static str, [Metric; 3]);

impl Phase {
    pub(crate) const BRING_UP: Self = Self("bring up", [Metric::UpTime, Metric::UpWrites, Metric::UpReads]);
    pub(crate) const UPGRADE: Self =
        Self("upgrade", [Metric::UpgradeTime, Metric::UpgradeWrites, Metric::UpgradeReads]);
    pub(crate) const DELETE: Self = Self("delete", [Metric::DownTime, Metric::DownWrites, Metric::DownReads]);
}

pub(crate) struct Meter<'a> {
    pub results: Results,
    machines: usize,
    plane: &'a ControlPlane,
    manager: Option<&'a Process>,
    requests: RequestCounter,
}

impl<'a> Meter<'a> {
    pub(crate) fn new(
        name: &str,
        load: Load,
        plane: &'a ControlPlane,
        manager: Option<&'a Process>,
    ) -> Result<Self> {
        Ok(Self {
            results: Results { name: name.into(), values: BTreeMap::new(), requests: BTreeMap::new() },
            machines: load.machines.get(),
            plane,
            manager,
            requests: RequestCounter::open(
                &plane.kubectl().audit_log(),
                load.machines.get() / load.clusters,
            )?,
        })
    }

    /// Waits until the target has stopped writing, and does not count its requests so far.
    pub(crate) async fn settle(&mut self) -> Result<()> {
        self.requests.until_quiet().await.map(drop)
    }

    pub(crate) async fn time<T>(
        &mut self,
        Phase(phase, [time, writes, reads]): Phase,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (output, took, counts) = self.count(work).await?;
        eprintln!("    {phase}: {:.1} s", took.as_secs_f64());
        let per_machine = |count: usize| count as f64 / self.machines as f64;
        self.results.set(time, took.as_secs_f64());
        self.results.set(writes, per_machine(counts.writes));
        self.results.set(reads, per_machine(counts.reads));
        self.results.requests.extend(
            counts.by_request.into_iter().map(|(request, count)| ((phase, request), per_machine(count))),
        );
        Ok(output)
    }

    /// Measures the target during `heartbeats`, which change nothing that it should act on.
    pub(crate) async fn rest(&mut self, heartbeats: impl Future<Output = Result<()>>) -> Result<()> {
        let ((), _, counts) = self.count(heartbeats).await?;
        self.results.set(Metric::RestWrites, counts.writes as f64);
        if let Some(process) = self.process() {
            self.results.set(Metric::RestConnections, usage::connections(process)? as f64);
        }
        Ok(())
    }

    /// Adds up what the processes use from the start of `work` until the target has stopped writing.
    async fn count<T>(
        &mut self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<(T, Duration, RequestCounts)> {
        let (before, began) = (self.cpu()?, Instant::now());
        let output = work.await?;
        let took = began.elapsed();
        let counts = self.requests.until_quiet().await?;
        for ((metric, after), (_, before)) in self.cpu()?.into_iter().zip(before) {
            *self.results.values.entry(metric).or_default() += after.saturating_sub(before).as_secs_f64();
        }
        if let Some(process) = self.process() {
            let peak = self.results.values.entry(Metric::PeakMemory).or_default();
            *peak = peak.max(usage::peak_memory(process)?);
        }
        Ok((output, took, counts))
    }

    fn cpu(&self) -> Result<Vec<(Metric, Duration)>> {
        let servers = self.plane.process_ids().into_iter().map(usage::cpu).sum::<Result<_>>()?;
        let manager = self.process().map(usage::cpu).transpose()?;
        Ok([(Metric::ServerCpu, servers)].into_iter().chain(manager.map(|cpu| (Metric::Cpu, cpu))).collect())
    }

    fn process(&self) -> Option<u32> {
        self.manager?.id()
    }
}
