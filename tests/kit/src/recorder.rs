//! Records what watches show: when each object reached each milestone, and totals for each kind.
#![allow(clippy::indexing_slicing, reason = "reading a missing field of a JSON value gives null")]

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{SetOnce, watch};

use crate::{JsonClient, Object, Totals, WatchStart, client::Change, items, kinds::Kind};

/// A record of watch events. If a name is reused, the newer object replaces the older one at each milestone.
#[derive(Clone, Default)]
pub struct Recorder {
    milestones: Arc<Mutex<ByMilestone>>,
    /// Wakes only those who wait for one object. Waking all would cost the square of their number.
    waiting: Arc<Mutex<HashMap<Awaited, Arc<SetOnce<Reached>>>>>,
    totals: Arc<Mutex<HashMap<Kind, Totals>>>,
}

type Awaited = (Kind, Milestone, String);
type ByMilestone = HashMap<(Kind, Milestone), watch::Sender<ByName>>;
type ByName = BTreeMap<String, Reached>;

/// A state that an object can reach.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Milestone {
    /// The object exists.
    Created,
    /// The object has an owner reference to a Machine.
    OwnedByMachine,
    /// The Machine or the bootstrap object names a Secret with bootstrap data.
    HasBootstrapData,
    /// The object has `spec.providerID`.
    HasProviderId,
    /// The object's phase is `Running`.
    Running,
    /// The object's condition `Ready` is true.
    Ready,
    /// The object's condition `Available` is true.
    Available,
    /// The Node is unschedulable.
    Cordoned,
    /// The PodDisruptionBudget allows at least one disruption.
    AllowsEviction,
    /// The object's deletion has begun.
    Deleting,
    /// The object no longer exists.
    Gone,
}

/// One object's arrival at one milestone.
#[derive(Clone)]
pub struct Reached {
    /// When the watch event arrived.
    pub at: Instant,
    /// The object's UID.
    pub uid: String,
    /// The etcd revision of the change.
    pub revision: u64,
}

impl Reached {
    fn new(object: &Value, at: Instant) -> Self {
        Self { at, uid: object.uid().into(), revision: object.revision() }
    }
}

impl Recorder {
    /// Watches one kind, and calls `on_milestone` the first time that an object reaches each milestone.
    /// Returns only if the watch fails.
    pub async fn record(
        self,
        client: JsonClient,
        kind: Kind,
        start: WatchStart,
        mut on_milestone: impl FnMut(Milestone, &Value),
    ) -> Result<()> {
        let on_change = |change: Change| {
            if let Change::Applied(object) | Change::Deleted(object) = change {
                let at = Instant::now();
                for milestone in milestones(object, matches!(change, Change::Deleted(_))) {
                    if self.reached(kind, milestone).send_if_modified(|all| insert_if_new(all, object, at)) {
                        if let Some(waiting) =
                            self.waiting.lock().remove(&(kind, milestone, object.name().into()))
                        {
                            // Nothing else sets it, because it has just left the map.
                            let _ = waiting.set(Reached::new(object, at));
                        }
                        on_milestone(milestone, object);
                    }
                }
            }
            self.totals.lock().entry(kind).or_default().update(&change);
        };
        client.watch(kind, start, on_change).await
    }

    /// Waits for one object to reach a milestone.
    pub async fn until(&self, kind: Kind, name: &str, milestone: Milestone) -> Result<Reached> {
        let arrival = {
            let mut waiting = self.waiting.lock();
            if let Some(reached) = self.reached(kind, milestone).borrow().get(name) {
                return Ok(reached.clone());
            }
            waiting.entry((kind, milestone, name.into())).or_default().clone()
        };
        Ok(arrival.wait().await.clone())
    }

    /// Waits until at least `count` objects whose names begin with `prefix` have reached a milestone, and
    /// returns their names.
    pub async fn until_count(
        &self,
        kind: Kind,
        milestone: Milestone,
        prefix: &str,
        count: usize,
    ) -> Result<Vec<String>> {
        let mut all = self.reached(kind, milestone).subscribe();
        let matching = |all: &ByName| {
            let names = all.range(prefix.to_owned()..).map(|(name, _)| name);
            names.take_while(|name| name.starts_with(prefix)).cloned().collect::<Vec<_>>()
        };
        Ok(matching(&*all.wait_for(|all| all.len() >= count && matching(all).len() >= count).await?))
    }

    /// The totals so far, or `None` until the watch has read its first list.
    pub fn totals(&self, kind: Kind) -> Option<Totals> {
        let mut totals = self.totals.lock().get(&kind).filter(|totals| totals.has_synced)?.clone();
        totals.deleted = self.reached(kind, Milestone::Deleting).borrow().keys().cloned().collect();
        Some(totals)
    }

    fn reached(&self, kind: Kind, milestone: Milestone) -> watch::Sender<ByName> {
        self.milestones.lock().entry((kind, milestone)).or_default().clone()
    }
}

fn insert_if_new(all: &mut ByName, object: &Value, at: Instant) -> bool {
    let is_new = all.get(object.name()).is_none_or(|reached| reached.uid != object.uid());
    if is_new {
        all.insert(object.name().into(), Reached::new(object, at));
    }
    is_new
}

fn milestones(object: &Value, is_gone: bool) -> impl Iterator<Item = Milestone> {
    let (owners, spec, status) =
        (items(&object["metadata"]["ownerReferences"]), &object["spec"], &object["status"]);
    let all = [
        (Milestone::Created, true),
        (Milestone::OwnedByMachine, owners.iter().any(|owner| owner["kind"] == "Machine")),
        (
            Milestone::HasBootstrapData,
            spec["bootstrap"]["dataSecretName"].is_string() || status["dataSecretName"].is_string(),
        ),
        (Milestone::HasProviderId, spec["providerID"].is_string()),
        (Milestone::Running, status["phase"] == "Running"),
        (Milestone::Ready, object.condition("Ready")["status"] == "True"),
        (Milestone::Available, object.condition("Available")["status"] == "True"),
        (Milestone::Cordoned, spec["unschedulable"] == true),
        (Milestone::AllowsEviction, status["disruptionsAllowed"].as_u64() > Some(0)),
        (Milestone::Deleting, is_gone || object.is_deleting()),
        (Milestone::Gone, is_gone),
    ];
    all.into_iter().filter_map(|(milestone, is_reached)| is_reached.then_some(milestone))
}
