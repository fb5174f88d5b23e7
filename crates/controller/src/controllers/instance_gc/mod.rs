//! Searches the clouds for stray instances: those that have our tags and no Machine.
//!
//! Even a correct deletion can leave an instance behind: a cloud may list a new instance only much later, and
//! a person can remove a finalizer. Each Cluster is searched once in every sweep interval.

mod removal;
mod stray;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use kube::{Resource, ResourceExt, runtime::controller::Action};
use machinist_actuator::{Actuator, Error as ActuatorError, Listed, Token};
use machinist_api::{
    Cluster, Name, Time,
    condition::{Truth, reasons, types},
    keys,
};
use machinist_runtime::{
    controller::{PerObject, Queue, ReconcileError},
    error::Result,
    text::join_first_few,
};
use parking_lot::Mutex;
use removal::Removals;
use stray::Stray;
use tokio::sync::OnceCell;

use crate::{
    context::Context,
    controllers::setup::{Registration, Setup},
    infrastructure::{
        builtin::{CloudKind, CloudLocation},
        provider::ProviderKind,
    },
    metrics::GaugeShare,
    reconcile::{result::ConditionValue, status::write_status},
    safeguard,
    settings::{CLUSTER_CONTROLLER, MACHINE_CONTROLLER},
};

/// This controller needs only the permissions that the Machine and Cluster controllers have.
pub(super) const REGISTRATION: Registration =
    Registration { name: MACHINE_CONTROLLER, permissions: |_, _| {}, start };

/// The delay before the first sweep. By then every Machine and MachineSet has been reconciled, and those
/// reconciles record the locations to search.
const FIRST_SWEEP_DELAY: Duration = Duration::from_mins(1);

struct Reconciler {
    context: Arc<Context>,
    queue: Arc<Queue>,
    states: PerObject<ClusterState>,
    removals: Removals,
    /// Recent results of listing instances. Many Clusters may share a location and credentials, so the
    /// results are reused.
    listings: Mutex<HashMap<ListingKey, SharedListing>>,
}

/// The cloud, the place in it, and the Secret with the credentials.
type ListingKey = (&'static str, String, Option<Name>);
type Listing = Result<Arc<[Listed]>, ActuatorError>;
/// When the listing was first asked for, and its result once there is one.
type SharedListing = (Instant, Arc<OnceCell<Listing>>);

/// For each stray instance, the time since which every sweep has found it safe to delete. The grace period
/// counts from that time. `None` if the last sweep found a reason to keep the instance.
type DeletableSince = HashMap<Token, Option<Instant>>;

/// This state is only in memory, so a restart starts every grace period again.
#[derive(Default)]
struct ClusterState {
    next_sweep: Option<Instant>,
    strays: DeletableSince,
    /// The `StrayInstances` condition, as the last sweep found it.
    condition: Option<ConditionValue>,
    gauge: Option<GaugeShare>,
}

/// What one sweep has found so far.
#[derive(Default)]
struct Sweep {
    strays: DeletableSince,
    descriptions: Vec<String>,
    failures: Vec<String>,
}

fn start(setup: &mut Setup) {
    if setup.context.builtins.clouds.is_empty() {
        return;
    }
    let (context, queue) = (setup.context.clone(), Queue::new());
    let reconciler = Arc::new(Reconciler {
        context,
        states: PerObject::new(&queue),
        queue,
        removals: Removals::new(setup.node_deleter.clone()),
        listings: Mutex::default(),
    });
    let controller = setup
        .controller(&REGISTRATION, &setup.context.clusters, &reconciler.queue)
        .limit_by_cluster(Name::of)
        .run(reconcile, error_policy, reconciler);
    setup.add("the controller for stray instances", controller);
}

async fn reconcile(mut cluster: Arc<Cluster>, reconciler: Arc<Reconciler>) -> Result<Action, ReconcileError> {
    let (context, mut state) = (&*reconciler.context, reconciler.states.lock(&*cluster).await);
    if safeguard::pause(&*cluster, Some(&cluster)).is_some() {
        *state = ClusterState::default();
        return Ok(Action::await_change());
    }
    let interval = context.settings.sweep_interval;
    let mut next_sweep =
        *state.next_sweep.get_or_insert_with(|| Instant::now() + interval.min(FIRST_SWEEP_DELAY));
    if next_sweep <= Instant::now() {
        // This is set first, so that a sweep which times out is not repeated at once.
        next_sweep = *state.next_sweep.insert(Instant::now() + interval);
        reconciler.sweep(&cluster, &mut state).await;
    }
    if let Some(condition) = state.condition.clone() {
        report(context, &mut cluster, condition).await?;
    }
    Ok(Action::requeue(next_sweep.saturating_duration_since(Instant::now())))
}

fn error_policy(cluster: &Cluster, error: &ReconcileError, reconciler: &Reconciler) -> Action {
    reconciler.queue.retry_with_backoff(cluster, error)
}

impl Reconciler {
    async fn sweep(&self, cluster: &Arc<Cluster>, state: &mut ClusterState) {
        let (context, name) = (&self.context, Name::of(&**cluster));
        // If the reconcile times out in mid-sweep, the state stays empty, and every grace period starts again.
        let previous = std::mem::take(&mut state.strays);
        let (mut sweep, mut is_complete, mut has_searched) = (Sweep::default(), true, false);
        for cloud in &context.builtins.clouds {
            let Some(kind) = context.providers.builtin_kind(&cloud.kind) else { continue };
            let objects = kind
                .objects
                .all()
                .filter(|object| object.labels().get(keys::CLUSTER_NAME) == Some(&name.name));
            let locations = objects.filter_map(|object| cloud.location_of(object.valid()?));
            let in_use: BTreeSet<_> = locations.filter(|it| it.cluster == name).collect();
            cloud.locations.lock().retain(|it| context.clusters.get(&it.cluster).is_some());
            let remembered = cloud.locations.lock().iter().filter(|it| it.cluster == name).cloned().collect();
            for location in in_use.union(&remembered) {
                let outcome = self.search(&mut sweep, &previous, (cloud, kind), location, cluster).await;
                (is_complete, has_searched) = (is_complete && outcome.is_ok(), true);
                match outcome {
                    Ok(()) => {}
                    // No object uses this location, and its credentials may have been deleted with the last
                    // Machine, so forget the location. It is recorded again if a template still uses it.
                    Err(ActuatorError::Blocked(_)) if !in_use.contains(location) => {
                        cloud.locations.lock().retain(|it| it != location);
                    }
                    Err(error) => sweep.failures.push(format!("cannot search {}: {error}", location.place)),
                }
            }
        }
        // Forget the earlier stray instances only if every location was searched. Otherwise they may still
        // exist.
        if !is_complete {
            state.strays = previous;
        }
        state.condition = has_searched.then(|| sweep.condition());
        state.strays.extend(sweep.strays);
        state.gauge = Some(GaugeShare::of(&context.metrics.strays, state.strays.len()));
    }

    async fn search(
        &self,
        sweep: &mut Sweep,
        previous: &DeletableSince,
        (cloud, kind): (&CloudKind, &Arc<ProviderKind>),
        location: &CloudLocation,
        cluster: &Arc<Cluster>,
    ) -> Result<(), ActuatorError> {
        let actuator = match cloud.connect(location).await {
            Err(error) if cloud.has_lost_secret(location).await => {
                Err(ActuatorError::Blocked(error.to_string()))
            }
            connected => connected,
        }?;
        let listing =
            self.list((cloud.name, location.place.clone(), location.secret.clone()), &*actuator).await?;
        let is_new = |it: &&Listed| !sweep.strays.contains_key(&it.instance.token);
        let examine = |listed| Stray::examine(&self.context, kind, cluster, &actuator, listed);
        for stray in join_all(listing.iter().filter(is_new).map(examine)).await {
            let Some(stray) = stray? else { continue };
            let (token, description) = (stray.instance.token, stray.to_string());
            if !previous.contains_key(&token) {
                self.context.events.warning(
                    cluster.object_ref(&()),
                    "StrayInstance",
                    &format!("{stray} has no Machine"),
                );
            }
            let since = stray
                .check_deletable()
                .ok()
                .map(|_| previous.get(&token).copied().flatten().unwrap_or_else(Instant::now));
            sweep.strays.insert(token, since);
            let decision =
                self.removals.start_if_due(stray, since.map_or(Duration::ZERO, |it| it.elapsed())).await;
            sweep.descriptions.push(format!("{description}, {decision}"));
        }
        Ok(())
    }

    async fn list(&self, key: ListingKey, actuator: &dyn Actuator) -> Listing {
        let listing = {
            let mut listings = self.listings.lock();
            listings.retain(|_, (began, _)| began.elapsed() < self.context.settings.sweep_interval / 2);
            listings.entry(key).or_insert_with(|| (Instant::now(), Arc::default())).1.clone()
        };
        listing.get_or_init(async || actuator.list().await.map(Into::into)).await.clone()
    }
}

impl Sweep {
    fn condition(&self) -> ConditionValue {
        if !self.descriptions.is_empty() {
            let message = format!(
                "these instances have no Machine: {}",
                join_first_few(self.descriptions.clone(), "; ")
            );
            ConditionValue::new(Truth::True, reasons::STRAYS_FOUND, message)
        } else if !self.failures.is_empty() {
            ConditionValue::unknown(reasons::SWEEP_FAILED, join_first_few(self.failures.clone(), "; "))
        } else {
            ConditionValue::no(reasons::NONE_FOUND, "")
        }
    }
}

/// Writes the `StrayInstances` condition. A False condition is not added to a Cluster that has never had the
/// condition. Nothing is written if another manager reconciles the Clusters.
async fn report(context: &Context, cluster: &mut Arc<Cluster>, condition: ConditionValue) -> Result<()> {
    let has_condition =
        cluster.status.iter().any(|status| status.conditions.get(types::STRAY_INSTANCES).is_some());
    if !context.settings.runs(CLUSTER_CONTROLLER) || !has_condition && condition.status == Truth::False {
        return Ok(());
    }
    let condition =
        condition.into_condition(types::STRAY_INSTANCES, cluster.metadata.generation, Time::now());
    let edit = |cluster: &mut Cluster| cluster.status.get_or_insert_default().conditions.set(condition);
    write_status(
        &context.clusters,
        &context.events,
        cluster,
        |it| Some(&it.status.as_ref()?.conditions),
        edit,
    )
    .await
}
