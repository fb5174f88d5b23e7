//! How long a held deletion takes to go on once it is released.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use machinist_testkit::{
    Mark,
    kinds::{ATTACHMENT, BUDGET, MACHINE, NODE, POD, SERVER},
    manifests,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    Figures, Measure,
    cast::{Cast, STUBBORN},
};

/// Time for a manager to find that it is held.
const SETTLING: Duration = Duration::from_secs(3);
/// Upstream looks again this often. The releases are spread evenly over it, so that none is timed to suit.
const POLL: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
enum Hold {
    Pod,
    Budget,
    Volume,
}

const HOLDS: [(Hold, Measure); 3] = [
    (Hold::Pod, Measure::PodEnded),
    (Hold::Budget, Measure::BudgetOpened),
    (Hold::Volume, Measure::VolumeDetached),
];

pub(crate) async fn measure(cast: &Cast, cluster: &str, samples: usize, figures: &mut Figures) -> Result<()> {
    let count = samples * HOLDS.len();
    let cases = HOLDS.iter().cycle().take(count).enumerate();
    let cases: Vec<_> = cases.map(|(number, (hold, _))| (format!("held-{number}"), number, *hold)).collect();
    try_join_all(cases.iter().map(|(name, _, hold)| hold.prepare(cast, name, cluster))).await?;
    let delays = try_join_all(cases.iter().map(|(name, number, hold)| {
        hold.release_after(SETTLING + POLL.mul_f64(*number as f64 / count as f64), cast, name)
    }))
    .await?;
    for (hold, measure) in HOLDS {
        let own = cases.iter().zip(&delays).filter(|(case, _)| case.2 == hold);
        figures.set_percentile(measure, 50, own.map(|(_, delay)| *delay).collect());
    }
    Ok(())
}

impl Hold {
    /// Brings a Machine up. What is to hold it has its name.
    async fn prepare(self, cast: &Cast, name: &str, cluster: &str) -> Result<()> {
        let (api, status) = (&cast.api, &format!("{name}/status"));
        cast.order(name, cluster).await?;
        cast.journal.until(MACHINE, name, Mark::Running).await?;
        match self {
            Self::Pod => api.create(POD, name, manifests::pod(name, &json!({STUBBORN: ""}))).await?,
            Self::Budget => {
                let labels = json!({"app": name});
                api.create(POD, name, manifests::pod(name, &labels)).await?;
                let serving =
                    json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
                api.patch(POD, status, json!({"status": serving})).await?;
                let spec = json!({"minAvailable": 1, "selector": {"matchLabels": labels}});
                api.create(BUDGET, name, json!({"spec": spec})).await?;
                let closed = json!({"observedGeneration": 1, "currentHealthy": 1, "desiredHealthy": 1});
                api.patch(BUDGET, status, json!({"status": closed})).await?
            }
            Self::Volume => {
                let spec = json!({"attacher": "example", "nodeName": name, "source": {"persistentVolumeName": name}});
                api.create(ATTACHMENT, name, json!({"spec": spec})).await?;
                api.patch(ATTACHMENT, status, json!({"status": {"attached": true}})).await?
            }
        };
        Ok(())
    }

    async fn release_after(self, delay: Duration, cast: &Cast, name: &str) -> Result<Duration> {
        let Cast { api, journal, .. } = cast;
        api.delete(MACHINE, name).await?;
        journal.until(NODE, name, Mark::Cordoned).await?;
        sleep(delay).await;
        let began = Instant::now().into_std();
        let ((kind, release), next) = match self {
            Self::Pod => (api.delete(POD, name).await.map(|()| (POD, Mark::Gone))?, SERVER),
            Self::Volume => (api.delete(ATTACHMENT, name).await.map(|()| (ATTACHMENT, Mark::Gone))?, SERVER),
            Self::Budget => {
                let open = json!({"status": {"currentHealthy": 2, "disruptionsAllowed": 1}});
                api.patch(BUDGET, &format!("{name}/status"), open).await?;
                ((BUDGET, Mark::Open), POD)
            }
        };
        let released = journal.until(kind, name, release).await?.at;
        let acted = journal.until(next, name, Mark::Deleting).await?.at;
        ensure!(acted > began, "the {} {name} did not hold its Machine", kind.name);
        journal.until(MACHINE, name, Mark::Gone).await?;
        Ok(acted.saturating_duration_since(released))
    }
}
