//! The search for instances that have our tags and no Machine. No cloud bounds its lag, and a finalizer can be taken
//! off by hand, so one may be lost however careful a deletion is.

mod removal;
mod stray;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use kube::Resource;
use machinist_actuator::{Error as ActuatorError, Listed, Token};
use machinist_api::{
    Cluster, Name,
    condition::{Truth, reasons},
};
use parking_lot::Mutex;
use removal::Removals;
use stray::Stray;
use tokio::time::sleep;

use crate::{
    Context,
    builtin::{CloudKind, CloudLocation},
    provider::ProviderKind,
    result::ConditionValue,
    safeguard,
    text::join_first_few,
};

/// By then every Machine and group has had a pass, which is how sites are learnt.
const FIRST_SWEEP: Duration = Duration::from_mins(1);

/// What the last sweep has to say of each Cluster.
pub(crate) type Verdicts = Mutex<HashMap<Name, ConditionValue>>;

/// Sweeps until shutdown.
pub(crate) async fn run(context: Arc<Context>) {
    let interval = context.options.sweep_interval;
    let mut sweeper =
        Sweeper { context: context.clone(), strays: HashMap::new(), removals: Removals::default() };
    let sweeps = async {
        sleep(interval.min(FIRST_SWEEP)).await;
        loop {
            context.metrics.strays.set(sweeper.sweep().await.try_into().unwrap_or(i64::MAX));
            sleep(interval).await;
        }
    };
    context.shutdown.run_until_cancelled(sweeps).await;
}

struct Sweeper {
    context: Arc<Context>,
    /// It is not stored, so a restart begins every grace period again.
    strays: Ages,
    removals: Removals,
}

/// By each stray's Cluster and token: since when no sweep has found a reason to keep it.
type Ages = HashMap<(Name, Token), Option<Instant>>;
type Listing = Result<Arc<[Listed]>, ActuatorError>;

/// What one sweep has gathered.
#[derive(Default)]
struct Round {
    /// Many Clusters may share a place and credentials.
    listings: HashMap<(&'static str, String, Option<Name>), Listing>,
    seen: Ages,
    /// The Clusters whose strays may still be there, though they were not seen.
    unsearched: BTreeSet<Name>,
    result: BTreeMap<Name, Haul>,
}

/// What there is to say of one Cluster.
#[derive(Default)]
struct Haul {
    strays: Vec<String>,
    failures: Vec<String>,
}

impl Sweeper {
    /// Gives the number of strays.
    async fn sweep(&mut self) -> usize {
        let (context, mut round) = (self.context.clone(), Round::default());
        for cloud in &context.clouds {
            let Some(kind) = context.providers.builtin_kind(&cloud.kind) else { continue };
            let in_use: BTreeSet<_> =
                kind.objects.all().filter_map(|it| cloud.location_of(it.valid()?)).collect();
            cloud.locations.lock().retain(|location| context.clusters.get(&location.cluster).is_some());
            let remembered: BTreeSet<_> = cloud.locations.lock().iter().cloned().collect();
            for location in in_use.union(&remembered) {
                let cluster = context.clusters.get(&location.cluster).and_then(|it| it.valid().cloned());
                let Some(cluster) = cluster.filter(|it| safeguard::pause(&**it, Some(it)).is_none()) else {
                    continue;
                };
                round.of(location);
                let outcome = self.search(&mut round, (cloud, kind), location, &cluster).await;
                if outcome.is_err() {
                    round.unsearched.insert(location.cluster.clone());
                }
                match outcome {
                    Ok(()) => {}
                    // Its credentials may well have gone with its last Machine. A template brings it back.
                    Err(ActuatorError::Blocked(_)) if !in_use.contains(location) => {
                        cloud.locations.lock().retain(|it| it != location);
                    }
                    Err(error) => {
                        round
                            .of(location)
                            .failures
                            .push(format!("cannot search {}: {error}", location.place));
                    }
                }
            }
        }
        self.strays.retain(|(cluster, _), _| round.unsearched.contains(cluster));
        self.strays.extend(round.seen);
        publish(&context, round.result);
        self.strays.len()
    }

    async fn search(
        &mut self,
        round: &mut Round,
        (cloud, kind): (&CloudKind, &Arc<ProviderKind>),
        location: &CloudLocation,
        cluster: &Arc<Cluster>,
    ) -> Result<(), ActuatorError> {
        let context = &self.context;
        let actuator =
            cloud.connect(context, location).await.map_err(|it| ActuatorError::Blocked(it.to_string()))?;
        let key = (cloud.name, location.place.clone(), location.secret.clone());
        let listing = match round.listings.get(&key) {
            Some(listing) => listing.clone(),
            None => round.listings.entry(key).or_insert(actuator.list().await.map(Into::into)).clone(),
        }?;
        let is_new = |it: &&Listed| !round.seen.contains_key(&(location.cluster.clone(), it.instance.token));
        let examine = |listed| Stray::examine(context, kind, cluster, &actuator, listed);
        for stray in join_all(listing.iter().filter(is_new).map(examine)).await {
            let Some(stray) = stray? else { continue };
            let key = (location.cluster.clone(), stray.instance.token);
            if !self.strays.contains_key(&key) {
                let note = format!("{stray} has no Machine");
                context.events.warning(cluster.object_ref(&()), "StrayInstance", &note);
            }
            let earlier = self.strays.get(&key).copied().flatten();
            let since = stray.clearance().ok().map(|_| earlier.unwrap_or_else(Instant::now));
            round.seen.insert(key, since);
            let description = stray.to_string();
            let fate =
                self.removals.begin_if_due(stray, since.map_or(Duration::ZERO, |it| it.elapsed())).await;
            round.of(location).strays.push(format!("{description}, {fate}"));
        }
        Ok(())
    }
}

impl Round {
    fn of(&mut self, location: &CloudLocation) -> &mut Haul {
        self.result.entry(location.cluster.clone()).or_default()
    }
}

fn publish(context: &Context, result: BTreeMap<Name, Haul>) {
    let mut verdicts = context.sweep_verdicts.lock();
    let earlier = std::mem::take(&mut *verdicts);
    for (cluster, Haul { mut strays, failures }) in result {
        strays.sort();
        let verdict = if !strays.is_empty() {
            let message = format!("these instances have no Machine: {}", join_first_few(strays, "; "));
            ConditionValue::new(Truth::True, reasons::STRAYS_FOUND, message)
        } else if !failures.is_empty() {
            ConditionValue::unknown(reasons::SWEEP_FAILED, join_first_few(failures, "; "))
        } else {
            ConditionValue::no(reasons::NONE_FOUND, "")
        };
        if earlier.get(&cluster) != Some(&verdict) {
            context.router.cluster_queue.wake(cluster.clone());
        }
        verdicts.insert(cluster, verdict);
    }
}
