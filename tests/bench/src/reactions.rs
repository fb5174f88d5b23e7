//! Measures how long a blocked deletion takes to continue after it is unblocked.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use machinist_testkit::{
    Milestone,
    kinds::{MACHINE, NODE, PDB, POD, SERVER, VOLUME_ATTACHMENT},
    manifests::{self, CLUSTER_LABEL},
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    Metric, Results,
    fakes::{Fakes, IGNORES_DELETION},
};

/// The time that a manager gets to notice that a deletion is blocked.
const TIME_TO_BLOCK: Duration = Duration::from_secs(3);
/// Upstream polls a blocked deletion this often. The deletions are unblocked evenly over this interval, so
/// the timing favours no manager.
const UPSTREAM_POLL_INTERVAL: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
enum Blocker {
    Pod,
    Pdb,
    Volume,
    Instance,
}

const BLOCKERS: [(Blocker, Metric); 4] = [
    (Blocker::Pod, Metric::PodEnded),
    (Blocker::Pdb, Metric::EvictionAllowed),
    (Blocker::Volume, Metric::VolumeDetached),
    (Blocker::Instance, Metric::SingleLag),
];

pub(crate) async fn measure(
    fakes: &Fakes,
    cluster: &str,
    samples: usize,
    results: &mut Results,
) -> Result<()> {
    let count = samples * BLOCKERS.len();
    let cases = BLOCKERS.iter().cycle().take(count).enumerate();
    let cases: Vec<_> =
        cases.map(|(number, (blocker, _))| (format!("held-{number}"), number, *blocker)).collect();
    try_join_all(cases.iter().map(|(name, _, blocker)| blocker.prepare(fakes, name, cluster))).await?;
    let delays = try_join_all(cases.iter().map(|(name, number, blocker)| {
        blocker.release_after(
            TIME_TO_BLOCK + UPSTREAM_POLL_INTERVAL.mul_f64(*number as f64 / count as f64),
            fakes,
            name,
        )
    }))
    .await?;
    for (blocker, metric) in BLOCKERS {
        let own = cases.iter().zip(&delays).filter(|(case, _)| case.2 == blocker);
        results.set_percentile(metric, 50, own.map(|(_, delay)| *delay).collect());
    }
    Ok(())
}

impl Blocker {
    /// Brings a Machine up, and creates the object that will block its deletion. Both have the same name.
    async fn prepare(self, fakes: &Fakes, name: &str, cluster: &str) -> Result<()> {
        let (api, status) = (&fakes.api, &format!("{name}/status"));
        fakes.create_machine(name, cluster).await?;
        fakes.recorder.until(MACHINE, name, Milestone::Running).await?;
        match self {
            Self::Pod => {
                let labels = json!({IGNORES_DELETION: "", CLUSTER_LABEL: cluster});
                api.create(POD, name, manifests::pod(name, &labels)).await?
            }
            Self::Pdb => {
                let labels = json!({"app": name, CLUSTER_LABEL: cluster});
                api.create(POD, name, manifests::pod(name, &labels)).await?;
                api.patch(POD, status, manifests::ready_pod()).await?;
                let spec = json!({"minAvailable": 1, "selector": {"matchLabels": labels}});
                api.create(PDB, name, json!({"metadata": {"labels": labels}, "spec": spec})).await?;
                let no_disruptions =
                    json!({"observedGeneration": 1, "currentHealthy": 1, "desiredHealthy": 1});
                api.patch(PDB, status, json!({"status": no_disruptions})).await?
            }
            Self::Volume => {
                let spec = json!({"attacher": "example", "nodeName": name, "source": {"persistentVolumeName": name}});
                api.create(VOLUME_ATTACHMENT, name, json!({"spec": spec})).await?;
                api.patch(VOLUME_ATTACHMENT, status, json!({"status": {"attached": true}})).await?
            }
            Self::Instance => {
                api.patch(SERVER, name, json!({"metadata": {"labels": {IGNORES_DELETION: ""}}})).await?
            }
        };
        Ok(())
    }

    async fn release_after(self, delay: Duration, fakes: &Fakes, name: &str) -> Result<Duration> {
        let Fakes { api, recorder, .. } = fakes;
        api.force_delete(MACHINE, name).await?;
        recorder.until(NODE, name, Milestone::Cordoned).await?;
        sleep(delay).await;
        let began = Instant::now().into_std();
        let ((kind, release), next) = match self {
            Self::Pod => (api.force_delete(POD, name).await.map(|()| (POD, Milestone::Gone))?, SERVER),
            Self::Volume => (
                api.force_delete(VOLUME_ATTACHMENT, name)
                    .await
                    .map(|()| (VOLUME_ATTACHMENT, Milestone::Gone))?,
                SERVER,
            ),
            Self::Pdb => {
                let allows_one = json!({"status": {"currentHealthy": 2, "disruptionsAllowed": 1}});
                api.patch(PDB, &format!("{name}/status"), allows_one).await?;
                ((PDB, Milestone::AllowsEviction), POD)
            }
            Self::Instance => {
                recorder.until(SERVER, name, Milestone::Deleting).await?;
                api.patch(SERVER, name, manifests::no_finalizers()).await?;
                ((SERVER, Milestone::Gone), NODE)
            }
        };
        let released = recorder.until(kind, name, release).await?.at;
        let acted = recorder.until(next, name, Milestone::Deleting).await?.at;
        ensure!(acted > began, "the {} {name} did not block the deletion of its Machine", kind.kind);
        recorder.until(MACHINE, name, Milestone::Gone).await?;
        Ok(acted.saturating_duration_since(released))
    }
}
