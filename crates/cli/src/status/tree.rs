//! Clusters, their groups and their Machines, with the troubled ones first.

use std::{cmp::Reverse, collections::HashMap};

use kube::ResourceExt;
use machinist_api::{
    Cluster, Machine, Name, NodeTombstone, Time,
    condition::{Conditions, Truth, types},
    machine_set::{MachineSetSpec, MachineSetStatus},
};
use machinist_controller::internal::{InCluster, cluster_of};
use machinist_runtime::{
    api::{Decoded, KubeObject},
    meta::MetaExt,
};
use serde::Serialize;

use super::{diagnosis::Hold, source::Inventory};

#[derive(PartialEq, Serialize)]
pub(super) struct Tree {
    pub clusters: Vec<Entry>,
    /// What could not be read.
    pub notes: Vec<String>,
}

#[derive(Default, PartialEq, Serialize)]
pub(super) struct Entry {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub state: String,
    /// Of itself, whatever its children are.
    pub troubled: bool,
    /// The trouble, or else a Machine's Node.
    pub detail: String,
    pub created: Option<Time>,
    pub children: Vec<Entry>,
}

/// Its state, and its trouble if it has one.
type StateAndTrouble = (String, Option<String>);

/// Who an entry goes under: the owner with this UID if that is there, or else this Cluster.
struct Home {
    owner: Option<String>,
    cluster: Name,
}

impl Tree {
    pub(super) fn of(inventory: &Inventory) -> Self {
        let mut loose: Vec<_> = inventory.machines.iter().map(|it| (home(it), machine(it))).collect();
        gather(&mut loose, &inventory.sets, |set| group(&set.spec, set.status.as_ref()));
        gather(&mut loose, &inventory.deployments, |it| {
            group(&it.spec.group, it.status.as_ref().map(|status| &status.group))
        });
        let tombstones = inventory.tombstones.iter().flatten();
        loose.extend(tombstones.map(|it| (Home { owner: None, cluster: it.spec.cluster() }, tombstone(it))));

        let mut clusters: HashMap<_, _> =
            inventory.clusters.iter().map(|it| (Name::of(it), entry(it, cluster))).collect();
        for (Home { cluster, .. }, child) in loose {
            clusters.entry(cluster).or_insert_with_key(missing_cluster).children.push(child);
        }
        let mut clusters: Vec<_> = clusters.into_values().collect();
        sort(&mut clusters);
        let failure = inventory.tombstones.as_ref().err();
        Self {
            clusters,
            notes: failure.iter().map(|why| format!("NodeTombstones are not shown: {why}")).collect(),
        }
    }
}

/// Puts each of `groups` in the place of the entries that it controls.
fn gather<G: InCluster<DynamicType = ()>>(
    loose: &mut Vec<(Home, Entry)>,
    groups: &[Decoded<G>],
    group: fn(&G) -> StateAndTrouble,
) {
    let mut parents: HashMap<_, _> =
        groups.iter().map(|it| (it.uid(), (home(it), entry(it, group)))).collect();
    for (home, child) in std::mem::take(loose) {
        // A MachineDeployment keeps the empty sets of earlier rollouts.
        let is_spent = child.kind == "MachineSet" && child.children.is_empty() && !child.troubled;
        match parents.get_mut(&home.owner) {
            Some(_) if is_spent => {}
            Some((_, parent)) => parent.children.push(child),
            None => loose.push((home, child)),
        }
    }
    loose.extend(parents.into_values());
}

fn sort(entries: &mut [Entry]) {
    for entry in &mut *entries {
        sort(&mut entry.children);
    }
    entries.sort_by_cached_key(|it| {
        (Reverse(it.urgency()), it.namespace.clone(), it.kind.clone(), it.name.clone())
    });
}

impl Entry {
    /// Whether it or anything under it is troubled, and whether that is a deletion.
    fn urgency(&self) -> (bool, bool) {
        let own = (self.troubled, self.state == DELETING);
        self.children.iter().map(Self::urgency).fold(own, Ord::max)
    }
}

const DELETING: &str = "Deleting";

fn home<K: InCluster>(object: &Decoded<K>) -> Home {
    let cluster = cluster_of(object).unwrap_or_else(|| Name::of(object).sibling("?"));
    Home { owner: object.controller().map(|owner| owner.uid.clone()), cluster }
}

fn entry<K: KubeObject<DynamicType = ()>>(
    object: &Decoded<K>,
    judge: impl FnOnce(&K) -> StateAndTrouble,
) -> Entry {
    let (state, trouble) = match object {
        Decoded::Valid(object) => judge(object),
        Decoded::Invalid(remains) => ("Undecodable".into(), Some(remains.cause.clone())),
    };
    let Name { namespace, name } = Name::of(object);
    Entry {
        kind: K::kind(&()).into(),
        namespace,
        name,
        state: if object.is_deleting() { DELETING.into() } else { state },
        troubled: trouble.is_some() || object.is_deleting(),
        detail: trouble.unwrap_or_default(),
        created: object.creation_timestamp().map(Time::from),
        children: Vec::new(),
    }
}

fn machine(machine: &Decoded<Machine>) -> Entry {
    let mut entry = entry(machine, |machine| {
        let phase = machine.status.as_ref().and_then(|status| status.phase);
        let pause = machine.status.as_ref().and_then(|it| complaint(&it.conditions, &[PAUSE]));
        let trouble = pause.or_else(|| Hold::of(machine).map(|hold| said(&hold.reason, &hold.message)));
        (phase.map_or("Unknown".into(), |phase| format!("{phase:?}")), trouble)
    });
    let node = machine.valid().and_then(|machine| machine.status.as_ref()?.node_ref.as_ref());
    if let Some(node) = node.filter(|_| !entry.troubled) {
        entry.detail = format!("Node {}", node.name);
    }
    entry
}

const PAUSE: (&str, Truth) = (types::PAUSED, Truth::True);
const DELETION: (&str, Truth) = (types::DELETING, Truth::True);

fn group(spec: &MachineSetSpec, status: Option<&MachineSetStatus>) -> StateAndTrouble {
    let MachineSetStatus { conditions, ready_replicas, .. } = status.cloned().unwrap_or_default();
    let signs = [
        types::BLOCKED,
        types::UNREGISTERED_MACHINES,
        types::ROLLING_OUT,
        types::SCALING_UP,
        types::SCALING_DOWN,
    ];
    let trouble = complaint(&conditions, &[PAUSE, DELETION])
        .or_else(|| complaint(&conditions, &signs.map(|type_| (type_, Truth::True))));
    (format!("{}/{} ready", ready_replicas.unwrap_or(0), spec.replicas.unwrap_or(0).max(0)), trouble)
}

fn cluster(cluster: &Cluster) -> StateAndTrouble {
    let status = cluster.status.clone().unwrap_or_default();
    let signs = [
        PAUSE,
        DELETION,
        (types::KUBECONFIG_ACCEPTED, Truth::False),
        (types::REMOTE_CONNECTION_PROBE, Truth::False),
        (types::ORPHAN_NODES, Truth::True),
        (types::STRAY_INSTANCES, Truth::True),
        (types::AVAILABLE, Truth::False),
    ];
    (
        status.phase.map_or("Unknown".into(), |phase| format!("{phase:?}")),
        complaint(&status.conditions, &signs),
    )
}

fn missing_cluster(name: &Name) -> Entry {
    let Name { namespace, name } = name.clone();
    Entry {
        kind: "Cluster".into(),
        namespace,
        name,
        state: "Missing".into(),
        troubled: true,
        ..Entry::default()
    }
}

fn tombstone(tombstone: &NodeTombstone) -> Entry {
    let held = tombstone.status.as_ref().and_then(|status| complaint(&status.conditions, &[DELETION]));
    entry(&Decoded::Valid(tombstone.clone().into()), |_| {
        (DELETING.into(), Some(held.unwrap_or("it has not been looked at yet".into())))
    })
}

/// The first of these conditions that has the status beside it.
fn complaint(conditions: &Conditions, signs: &[(&str, Truth)]) -> Option<String> {
    let sign = signs.iter().find_map(|(type_, bad)| conditions.get(type_).filter(|it| it.status == *bad))?;
    Some(said(&sign.reason, &sign.message))
}

fn said(reason: &str, message: &str) -> String {
    if message.is_empty() { reason.into() } else { format!("{reason}: {message}") }
}
