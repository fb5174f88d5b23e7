//! The tree of Clusters, MachineDeployments, MachineSets and Machines. Objects with a problem come first.

use std::{cmp::Reverse, collections::HashMap};

use kube::ResourceExt;
use machinist_api::{
    Cluster, Machine, MachinePool, Name, NodeTombstone, Time,
    condition::{Conditions, Truth, types},
    machine_set::{MachineSetSpec, MachineSetStatus},
};
use machinist_controller::internal::{InCluster, cluster_of};
use machinist_runtime::{
    api::{Decoded, KubeObject},
    meta::MetaExt,
};
use serde::Serialize;

use super::{blocker::Blocker, reader::TreeSnapshot};

const DELETING_STATE: &str = "Deleting";
const IS_PAUSED: (&str, Truth) = (types::PAUSED, Truth::True);
const IS_DELETING: (&str, Truth) = (types::DELETING, Truth::True);

#[derive(PartialEq, Serialize)]
pub(super) struct Tree {
    pub clusters: Vec<Entry>,
    /// What could not be read, and why.
    pub notes: Vec<String>,
}

#[derive(Default, PartialEq, Serialize)]
pub(super) struct Entry {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub state: String,
    /// Whether this object has a problem or is being deleted. Its children do not count.
    #[serde(rename = "troubled")]
    pub needs_attention: bool,
    /// The problem. For a Machine without a problem, the name of its Node.
    pub detail: String,
    pub created: Option<Time>,
    pub children: Vec<Entry>,
}

/// An object's state, and its problem if it has one.
type Summary = (String, Option<String>);

/// Where an entry goes in the tree: under its owner if the owner is in the tree, otherwise under its Cluster.
struct Parent {
    owner_uid: Option<String>,
    cluster: Name,
}

impl Tree {
    pub(super) fn of(snapshot: &TreeSnapshot) -> Self {
        let mut unplaced: Vec<_> =
            snapshot.machines.iter().map(|it| (parent_of(it), machine_entry(it))).collect();
        nest_under(&mut unplaced, &snapshot.sets, |set| summarize_group(&set.spec, set.status.as_ref()));
        nest_under(&mut unplaced, &snapshot.deployments, |it| {
            summarize_group(&it.spec.group, it.status.as_ref().map(|status| &status.group))
        });
        let pools = snapshot.pools.iter().flatten();
        unplaced.extend(pools.map(|pool| (parent_of(pool), entry(pool, summarize_pool))));
        let tombstones = snapshot.tombstones.iter().flatten();
        unplaced.extend(
            tombstones
                .map(|it| (Parent { owner_uid: None, cluster: it.spec.cluster() }, tombstone_entry(it))),
        );

        let mut clusters: HashMap<_, _> =
            snapshot.clusters.iter().map(|it| (Name::of(it), entry(it, summarize_cluster))).collect();
        for (Parent { cluster, .. }, child) in unplaced {
            clusters.entry(cluster).or_insert_with_key(missing_cluster_entry).children.push(child);
        }
        let mut clusters: Vec<_> = clusters.into_values().collect();
        sort(&mut clusters);
        let errors = [
            ("MachinePools", snapshot.pools.as_ref().err()),
            ("NodeTombstones", snapshot.tombstones.as_ref().err()),
        ];
        let notes =
            errors.into_iter().filter_map(|(kind, why)| Some(format!("{kind} are not shown: {}", why?)));
        Self { clusters, notes: notes.collect() }
    }
}

/// Moves each entry of `unplaced` under the group that owns it, and adds the groups to `unplaced`.
fn nest_under<G: InCluster<DynamicType = ()>>(
    unplaced: &mut Vec<(Parent, Entry)>,
    groups: &[Decoded<G>],
    summarize: fn(&G) -> Summary,
) {
    let mut owners: HashMap<_, _> =
        groups.iter().map(|it| (it.uid(), (parent_of(it), entry(it, summarize)))).collect();
    for (parent, child) in std::mem::take(unplaced) {
        // A MachineDeployment keeps the empty MachineSets of earlier rollouts. The tree hides them.
        let is_empty_set = child.kind == "MachineSet" && child.children.is_empty() && !child.needs_attention;
        match owners.get_mut(&parent.owner_uid) {
            Some(_) if is_empty_set => {}
            Some((_, owner)) => owner.children.push(child),
            None => unplaced.push((parent, child)),
        }
    }
    unplaced.extend(owners.into_values());
}

fn sort(entries: &mut [Entry]) {
    for entry in &mut *entries {
        sort(&mut entry.children);
    }
    entries.sort_by_cached_key(|it| {
        (Reverse(it.priority()), it.namespace.clone(), it.kind.clone(), it.name.clone())
    });
}

impl Entry {
    /// The highest priority of this entry and its descendants. A deletion is highest, then any other problem.
    fn priority(&self) -> (bool, bool) {
        let own = (self.needs_attention, self.state == DELETING_STATE);
        self.children.iter().map(Self::priority).fold(own, Ord::max)
    }
}

fn parent_of<K: InCluster>(object: &Decoded<K>) -> Parent {
    let cluster = cluster_of(object).unwrap_or_else(|| Name::of(object).sibling("?"));
    Parent { owner_uid: object.controller().map(|owner| owner.uid.clone()), cluster }
}

fn entry<K: KubeObject<DynamicType = ()>>(
    object: &Decoded<K>,
    summarize: impl FnOnce(&K) -> Summary,
) -> Entry {
    let (state, problem) = match object {
        Decoded::Valid(object) => summarize(object),
        Decoded::Invalid(invalid) => ("Undecodable".into(), Some(invalid.cause.clone())),
    };
    let Name { namespace, name } = Name::of(object);
    Entry {
        kind: K::kind(&()).into(),
        namespace,
        name,
        state: if object.is_deleting() { DELETING_STATE.into() } else { state },
        needs_attention: problem.is_some() || object.is_deleting(),
        detail: problem.unwrap_or_default(),
        created: object.creation_timestamp().map(Time::from),
        children: Vec::new(),
    }
}

fn machine_entry(machine: &Decoded<Machine>) -> Entry {
    let mut entry = entry(machine, |machine| {
        let phase = machine.status.as_ref().and_then(|status| status.phase);
        let pause = machine.status.as_ref().and_then(|it| first_problem(&it.conditions, &[IS_PAUSED]));
        let problem = pause.or_else(|| {
            Blocker::of(machine).map(|blocker| reason_and_message(&blocker.reason, &blocker.message))
        });
        (phase.map_or("Unknown".into(), |phase| format!("{phase:?}")), problem)
    });
    let node = machine.valid().and_then(|machine| machine.status.as_ref()?.node_ref.as_ref());
    if let Some(node) = node.filter(|_| !entry.needs_attention) {
        entry.detail = format!("Node {}", node.name);
    }
    entry
}

fn summarize_group(spec: &MachineSetSpec, status: Option<&MachineSetStatus>) -> Summary {
    let MachineSetStatus { conditions, ready_replicas, .. } = status.cloned().unwrap_or_default();
    let problems = [
        types::BLOCKED,
        types::UNREGISTERED_MACHINES,
        types::REMEDIATING,
        types::ROLLING_OUT,
        types::REPLACING,
        types::SCALING_UP,
        types::SCALING_DOWN,
    ];
    let problem = first_problem(&conditions, &[IS_PAUSED, IS_DELETING])
        .or_else(|| first_problem(&conditions, &problems.map(|type_| (type_, Truth::True))));
    (format!("{}/{} ready", ready_replicas.unwrap_or(0), spec.replicas.unwrap_or(0).max(0)), problem)
}

fn summarize_pool(pool: &MachinePool) -> Summary {
    let condition = pool.status.as_ref().and_then(|status| status.conditions.get(types::AVAILABLE));
    ("Unsupported".into(), condition.map(|it| it.message.clone()))
}

fn summarize_cluster(cluster: &Cluster) -> Summary {
    let status = cluster.status.clone().unwrap_or_default();
    let problems = [
        IS_PAUSED,
        IS_DELETING,
        (types::KUBECONFIG_ACCEPTED, Truth::False),
        (types::REMOTE_CONNECTION_PROBE, Truth::False),
        (types::MASS_FAILURE, Truth::True),
        (types::ORPHAN_NODES, Truth::True),
        (types::STRAY_INSTANCES, Truth::True),
        (types::AVAILABLE, Truth::False),
    ];
    (
        status.phase.map_or("Unknown".into(), |phase| format!("{phase:?}")),
        first_problem(&status.conditions, &problems),
    )
}

fn missing_cluster_entry(name: &Name) -> Entry {
    let Name { namespace, name } = name.clone();
    Entry {
        kind: "Cluster".into(),
        namespace,
        name,
        state: "Missing".into(),
        needs_attention: true,
        ..Entry::default()
    }
}

fn tombstone_entry(tombstone: &NodeTombstone) -> Entry {
    let problem =
        tombstone.status.as_ref().and_then(|status| first_problem(&status.conditions, &[IS_DELETING]));
    entry(&Decoded::Valid(tombstone.clone().into()), |_| {
        (DELETING_STATE.into(), Some(problem.unwrap_or("not reconciled yet".into())))
    })
}

/// Describes the first condition that matches a type and status in `problems`.
fn first_problem(conditions: &Conditions, problems: &[(&str, Truth)]) -> Option<String> {
    let condition =
        problems.iter().find_map(|(type_, bad)| conditions.get(type_).filter(|it| it.status == *bad))?;
    Some(reason_and_message(&condition.reason, &condition.message))
}

fn reason_and_message(reason: &str, message: &str) -> String {
    if message.is_empty() { reason.into() } else { format!("{reason}: {message}") }
}
