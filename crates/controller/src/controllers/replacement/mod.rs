//! The reconciler that removes Machines that nobody deleted: it repairs failed Machines, and replaces working ones.
//!
//! It reconciles a whole Cluster at a time, because the mass-failure brake, a MachineHealthCheck's `triggerIf` and a
//! DisruptionPolicy's limits all count Machines across groups. `observe.rs` takes a snapshot, `decide/` makes a plan from
//! it without I/O, `act.rs` carries the plan out, and `report.rs` writes the statuses.

mod act;
mod decide;
mod external;
mod observe;
mod ownership;
mod report;
mod snapshot;
mod watches;

use std::{collections::HashMap, sync::Arc, time::Duration};

use decide::{Clocks, Plan};
use kube::runtime::controller::Action;
use machinist_api::{Cluster, Name, condition::Conditions};
use machinist_runtime::{
    controller::{PerObject, Queue, ReconcileError},
    meta::MetaExt,
};
use observe::Observer;
use parking_lot::Mutex;
use snapshot::Snapshot;

use crate::{
    context::Context,
    controllers::setup::{Registration, Setup},
    group::{do_not_disrupt::DoNotDisrupt, min_interval_for},
    index::Key,
    permissions::{CLUSTER_API, OWN_GROUP, Permissions},
    reconcile::{batch, result::ReconcileResult},
    safeguard,
    settings::{SET_CONTROLLER, Settings},
};

pub(super) const REGISTRATION: Registration = Registration { name: SET_CONTROLLER, permissions, start };

/// Shorter than for a group, because an interruption leaves little time.
const INTERVAL_PER_MACHINE: Duration = Duration::from_millis(5);

struct Reconciler {
    context: Arc<Context>,
    queue: Arc<Queue>,
    /// Has an entry only for a Cluster that [needs attention](watches::needs_attention).
    clocks: Mutex<HashMap<Name, Clocks>>,
    do_not_disrupt: PerObject<DoNotDisrupt>,
}

fn permissions(settings: &Settings, needed: &mut Permissions) {
    let watched = settings.watched_namespace();
    needed.add(watched, CLUSTER_API, "machines", "patch delete");
    needed.add(watched, CLUSTER_API, "clusters/status machines/status machinesets", "patch");
    for (group, plural) in [(CLUSTER_API, "machinehealthchecks"), (OWN_GROUP, "disruptionpolicies")] {
        needed.add(watched, group, plural, "patch delete");
        needed.add(watched, group, &format!("{plural}/status"), "patch");
    }
}

fn start(setup: &mut Setup) {
    let (context, queue) = (setup.context.clone(), Queue::new());
    let reconciler = Arc::new(Reconciler {
        context: context.clone(),
        clocks: Mutex::default(),
        do_not_disrupt: PerObject::new(&queue),
        queue,
    });
    watches::subscribe(&reconciler);
    let controller = setup
        .controller(&REGISTRATION, &setup.context.clusters, &reconciler.queue)
        .limit_by_cluster(Name::of)
        .min_interval(move |cluster| {
            min_interval_for(context.machines.count(&Key::Cluster(Name::of(cluster))), INTERVAL_PER_MACHINE)
        })
        .run(reconcile, error_policy, reconciler);
    setup.add("the replacement controller", controller);
    ownership::start(setup);
}

async fn reconcile(cluster: Arc<Cluster>, reconciler: Arc<Reconciler>) -> Result<Action, ReconcileError> {
    let (context, name) = (&*reconciler.context, Name::of(&*cluster));
    let mut do_not_disrupt = reconciler.do_not_disrupt.lock(&*cluster).await;
    let is_paused = safeguard::pause(&*cluster, Some(&cluster)).is_some();
    if is_paused || cluster.is_deleting() || !watches::needs_attention(context, &cluster) {
        reconciler.clocks.lock().remove(&name);
        *do_not_disrupt = DoNotDisrupt::default();
        return Ok(Action::await_change());
    }
    reconciler.clocks.lock().entry(name.clone()).or_default();
    do_not_disrupt.refresh(context, &name, &context.machines.find(&Key::Cluster(name.clone()))).await;
    let mut observer = Observer::cached(context, cluster);
    // An event follows when the Nodes have been listed, or the list has failed.
    let Some(mut snapshot) = observer.snapshot() else { return Ok(Action::await_change()) };
    let mut plan = reconciler.plan(&snapshot, &do_not_disrupt);

    // The cache is trusted when it shows nothing to do.
    let mut confirmed = Ok(());
    if !plan.actions.is_empty() {
        confirmed = observer.fetch(&plan.groups()).await;
        let Some(fresh) = observer.snapshot() else { return Ok(Action::await_change()) };
        snapshot = fresh;
        plan = reconciler.plan(&snapshot, &do_not_disrupt);
        while do_not_disrupt.read_pods(&plan.disrupted()).await? {
            plan = reconciler.plan(&snapshot, &do_not_disrupt);
        }
    }

    let outcome = act::run(context, &observer, &snapshot, &plan).await;
    drop(observer);
    let reported = report::all(context, &snapshot, &plan).await;

    let mut result = ReconcileResult::new(Conditions::default());
    plan.deadline
        .into_iter()
        .chain(do_not_disrupt.retry_after())
        .for_each(|delay| result.requeue_after(delay));
    batch::first_error([confirmed, outcome, reported]).unwrap_or_else(|error| result.add_error(error));
    result.into_action()
}

fn error_policy(cluster: &Cluster, error: &ReconcileError, reconciler: &Reconciler) -> Action {
    reconciler.queue.retry_with_backoff(cluster, error)
}

impl Reconciler {
    fn plan(&self, snapshot: &Snapshot, do_not_disrupt: &DoNotDisrupt) -> Plan {
        let mut clocks = self.clocks.lock();
        let clocks = clocks.entry(Name::of(&*snapshot.cluster)).or_default();
        Plan::of(snapshot, clocks, &|machine| do_not_disrupt.hold(machine))
    }
}
