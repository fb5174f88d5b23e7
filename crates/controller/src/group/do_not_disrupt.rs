//! Finds the annotation `do-not-disrupt` on a Machine, on its Node and on its Pods.
//!
//! Pods are listed only for a Machine that is about to be chosen. So a caller makes a plan, passes the chosen Machines to
//! [`DoNotDisrupt::read_pods`], and plans again if that finds an annotation.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use kube::ResourceExt;
use machinist_api::{Machine, Name, replacement::DO_NOT_DISRUPT};
use machinist_runtime::{error::Result, meta::MetaExt};

use super::Hold;
use crate::{
    context::Context,
    reconcile::batch::MAX_CONCURRENT_CALLS,
    workload::{ClusterAccessor, Connection, Pod, PodSubscription},
};

/// No new list of Pods starts after this time. The Machines that have been checked by then may go ahead.
const TIME_LIMIT: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(5);
const HAS_ANNOTATION: &str = "has the annotation";

/// What a reconciler knows about the annotation in one Cluster. It keeps this from one reconcile to the next.
#[derive(Default)]
pub(crate) struct DoNotDisrupt {
    accessor: Option<Arc<ClusterAccessor>>,
    /// By the Machine's name. A change to these Pods is an event in `WorkloadEvents::machines`.
    watched: HashMap<String, WatchedPods>,
    reconcile: Option<ThisReconcile>,
}

struct WatchedPods {
    subscription: PodSubscription,
    /// A Pod that has the annotation.
    annotated: Option<Name>,
}

#[derive(Default)]
struct ThisReconcile {
    /// When the first list began. The caller's other reads can be slow too, and must not use up the time.
    began: Option<Instant>,
    /// The Machines whose Pods have been listed.
    listed: HashSet<String>,
    /// Why no more Pods are listed.
    failure: Option<String>,
}

impl DoNotDisrupt {
    /// Call this at the start of each reconcile, with the Machines whose Pods still matter.
    pub(crate) async fn refresh(&mut self, context: &Context, cluster: &Name, machines: &[Arc<Machine>]) {
        let connection = self.accessor.insert(context.workloads.accessor(cluster)).connection();
        let mut reconcile = ThisReconcile::default();
        let mut earlier = std::mem::take(&mut self.watched);
        for (machine, node) in machines.iter().filter_map(|it| Some((it, node_name(it)?))) {
            let Ok(connection) = &connection else { break };
            // A Pod that arrives after a rollout was allowed to delete the Machine must pass that turn on to another.
            let has_turn = machine.has_rollout_turn();
            let known = machine.metadata.name.as_ref().and_then(|name| earlier.remove(name));
            let subscribe = || WatchedPods::new(connection, machine, node, None);
            let Some(mut watched) = known.or_else(|| has_turn.then(subscribe)) else { continue };
            // The kubeconfig has changed, so the earlier credentials may soon be refused.
            if !connection.pods.has(&watched.subscription) {
                watched = WatchedPods::new(connection, machine, node, watched.annotated);
            }
            let pods = match watched.subscription.cached() {
                Some(pods) => Some(pods),
                None if reconcile.may_list() => {
                    reconcile.record(watched.subscription.fill_from(connection.list_pods(node)).await)
                }
                None => None,
            };
            watched.annotated = pods.map_or(watched.annotated, |pods| first_annotated(&pods));
            if has_turn || watched.annotated.is_some() {
                self.watched.insert(machine.name_any(), watched);
            }
        }
        self.reconcile = Some(ThisReconcile { began: None, ..reconcile });
    }

    /// Lists the Pods of these Machines from the API server. Returns whether the caller must plan again.
    pub(crate) async fn read_pods(&mut self, machines: &[Arc<Machine>]) -> Result<bool> {
        let Some((accessor, reconcile)) =
            self.accessor.as_ref().zip(self.reconcile.as_mut().filter(|it| it.failure.is_none()))
        else {
            return Ok(false);
        };
        let with_node = machines.iter().filter_map(|machine| Some((machine, node_name(machine)?)));
        let unread: Vec<_> = with_node.filter(|(it, _)| !reconcile.listed.contains(&it.name_any())).collect();
        let mut has_found = false;
        for batch in unread.chunks(MAX_CONCURRENT_CALLS) {
            let connection = match accessor.connection() {
                Ok(connection) => connection,
                Err(outage) => return outage.cause_or_stale().map(|_| false),
            };
            if !reconcile.may_list() {
                break;
            }
            let lists =
                join_all(batch.iter().map(|(_, node)| connection.list_pods(node)).collect::<Vec<_>>()).await;
            for ((machine, node), pods) in batch.iter().zip(lists) {
                let Some(pods) = reconcile.record(pods) else { continue };
                reconcile.listed.insert(machine.name_any());
                if let Some(pod) = first_annotated(&pods) {
                    self.watched
                        .insert(machine.name_any(), WatchedPods::new(&connection, machine, node, Some(pod)));
                    has_found = true;
                }
            }
        }
        Ok(has_found || reconcile.failure.is_some())
    }

    /// What is known to hold the Machine, and a message that names it.
    pub(crate) fn hold(&self, machine: &Machine) -> Option<(Hold, String)> {
        let held_by =
            |what: String| Some((Hold::DoNotDisrupt, format!("{what} {HAS_ANNOTATION} {DO_NOT_DISRUPT}")));
        let unknown = |why: &str| {
            Some((Hold::Unknown, format!("cannot check for the annotation {DO_NOT_DISRUPT}: {why}")))
        };
        if machine.is_annotation_enabled(DO_NOT_DISRUPT) {
            return held_by(format!("Machine {}", machine.name_any()));
        }
        let (node, reconcile) = (node_name(machine)?, self.reconcile.as_ref()?);
        let connection = match self.accessor.as_ref()?.connection() {
            Ok(connection) => connection,
            Err(outage) => return unknown(outage.cause()),
        };
        if connection
            .nodes
            .get(&Name::new("", node))
            .is_some_and(|it| it.is_annotation_enabled(DO_NOT_DISRUPT))
        {
            return held_by(format!("Node {node}"));
        }
        match self.watched.get(machine.metadata.name.as_ref()?).and_then(|it| it.annotated.as_ref()) {
            Some(pod) => held_by(format!("Pod {pod}")),
            None if reconcile.listed.contains(machine.metadata.name.as_ref()?) => None,
            None => reconcile.failure.as_deref().and_then(unknown),
        }
    }

    /// When to reconcile again, if a list has failed.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        self.reconcile.as_ref()?.failure.as_ref().map(|_| RETRY_AFTER)
    }
}

impl WatchedPods {
    fn new(connection: &Connection, machine: &Machine, node: &str, annotated: Option<Name>) -> Self {
        Self { subscription: connection.pods.subscribe(node, &Name::of(machine)), annotated }
    }
}

impl ThisReconcile {
    fn may_list(&mut self) -> bool {
        if self.began.get_or_insert_with(Instant::now).elapsed() > TIME_LIMIT {
            self.failure.get_or_insert("not all Pods have been listed yet".into());
        }
        self.failure.is_none()
    }

    fn record(&mut self, listed: Result<Vec<Arc<Pod>>>) -> Option<Vec<Arc<Pod>>> {
        listed.map_err(|error| self.failure = Some(error.to_string())).ok()
    }
}

/// Whether a message says that an object has the annotation, and not only that it could not be checked.
pub(crate) fn is_named_in(message: &str) -> bool {
    message.contains(&format!("{HAS_ANNOTATION} {DO_NOT_DISRUPT}"))
}

fn node_name(machine: &Machine) -> Option<&str> {
    machine.status.as_ref()?.node_ref.as_ref().filter(|_| !machine.is_deleting()).map(|node| &*node.name)
}

fn first_annotated(pods: &[Arc<Pod>]) -> Option<Name> {
    pods.iter().filter(|pod| pod.must_not_be_disrupted()).map(|pod| Name::of(&**pod)).min()
}

/// Calls `handler` with each Machine for which [`DoNotDisrupt::hold`] may have changed, although the Machine has not.
pub(crate) fn subscribe<R: Send + Sync + 'static>(
    context: &Context,
    reconciler: &Arc<R>,
    handler: fn(&R, &Name),
) {
    let events = &context.workloads.events;
    events.machines.subscribe(reconciler, handler);
    events.nodes.subscribe(reconciler, move |reconciler, change| {
        if change.affects_annotation(DO_NOT_DISRUPT) {
            change.annotated_machines().for_each(|machine| handler(reconciler, &machine));
        }
    });
}
