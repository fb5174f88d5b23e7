//! Which change wakes which object.

mod groups;
mod unregistered;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use kube::{Client, Resource, ResourceExt, api::ApiResource};
use machinist_api::{
    Cluster, Machine, MachineDeployment, MachineDrainRule, MachineSet, Name, NodeTombstone, ProviderRef,
    condition::reasons, keys, machine::FINALIZER,
};
use parking_lot::Mutex;
use tokio::sync::Notify;
use unregistered::UnregisteredQueues;

use crate::{
    cache::{Cache, Cached, Change, Decoded, Key, is_echo},
    meta::{MetaExt, only_version_differs},
    node_deletion::{self, vigil::Vigils},
    provider::GroupKind,
    queue::Queue,
    workload::Node,
};

#[derive(Clone)]
pub(crate) struct Router {
    pub machines: Arc<Cache<Machine>>,
    pub sets: Arc<Cache<MachineSet>>,
    pub deployments: Arc<Cache<MachineDeployment>>,
    pub clusters: Arc<Cache<Cluster>>,
    pub tombstones: Arc<Cache<NodeTombstone>>,
    pub machine_queue: Arc<Queue>,
    pub set_queue: Arc<Queue>,
    pub deployment_queue: Arc<Queue>,
    pub cluster_queue: Arc<Queue>,
    pub tombstone_queue: Arc<Queue>,
    pub unregistered: UnregisteredQueues,
    pub vigils: Arc<Vigils>,
    /// Rings when a Cluster may have gone.
    pub cluster_gone: Arc<Notify>,
    /// The UIDs of the Clusters whose deletion the watch showed to begin without `--cascade=orphan`.
    pub cascading: Arc<Mutex<HashSet<String>>>,
    /// For each Cluster, the Machines that wait on which Nodes there are, or on what its other Machines claim.
    pub awaiting_claims: Arc<Mutex<HashMap<Name, HashSet<String>>>>,
    /// One for each built-in kind that is on.
    pub builtin_queues: Arc<[(GroupKind, Arc<Queue>)]>,
}

impl Router {
    pub(crate) fn new(client: &Client, enabled_builtins: &[ApiResource]) -> Self {
        Self {
            machines: Cache::new(client.clone(), ()),
            sets: Cache::new(client.clone(), ()),
            deployments: Cache::new(client.clone(), ()),
            clusters: Cache::new(client.clone(), ()),
            tombstones: Cache::new(client.clone(), ()),
            tombstone_queue: Queue::new(),
            vigils: Arc::default(),
            cluster_gone: Arc::default(),
            cascading: Arc::default(),
            awaiting_claims: Arc::default(),
            machine_queue: Queue::new(),
            set_queue: Queue::new(),
            deployment_queue: Queue::new(),
            cluster_queue: Queue::new(),
            unregistered: UnregisteredQueues {
                deployments: Queue::new(),
                sets: Queue::new(),
                machines: Queue::new(),
            },
            builtin_queues: enabled_builtins.iter().map(|resource| (resource.into(), Queue::new())).collect(),
        }
    }

    pub(crate) fn machine_changed(&self, change: Change<Machine>) {
        let Change::Object { name, before, after } = change else {
            self.tombstone_queue.wake_all(self.tombstones.all().map(|tombstone| Name::of(&tombstone)));
            self.all_groups_changed();
            return self.machine_queue.wake_all(self.machines.all().map(|machine| Name::of(&machine)));
        };
        wake_changed(&self.machine_queue, name, before.as_ref(), after.as_ref());
        self.member_changed(before.as_ref(), after.as_ref());
        let Some(cluster) = before.as_ref().or(after.as_ref()).and_then(cluster_of) else { return };
        self.claims_changed(&cluster);
        // A Cluster looks at its Machines only to delete them, or for what they may have left behind.
        let may_have_left_something = |gone: &Arc<Machine>| {
            gone.spec
                .provider_id
                .clone()
                .is_none_or(|id| !self.vigils.is_kept(&cluster, &Key::ProviderId(id)))
        };
        if self.clusters.get(&cluster).is_some_and(|it| it.is_deleting())
            || after.is_none()
                && before.as_ref().and_then(Decoded::valid).is_some_and(may_have_left_something)
        {
            self.cluster_queue.wake(cluster);
        }

        if let Some(Decoded::Valid(gone)) = before
            && after.is_none_or(|after| after.is_past_finalizer(FINALIZER))
        {
            // It may have stood between another Machine and its Node, or between an instance and its clean-up.
            if let Some(id) = gone.spec.provider_id.clone().map(Key::ProviderId) {
                self.machine_queue.wake_all(self.machines.names(&id));
                self.tombstone_queue.wake_all(self.tombstones.names(&id));
            }
            let object = &gone.spec.infrastructure_ref;
            self.wake_builtin(&GroupKind::of(object), Name::of(&*gone).sibling(&object.name));
        }
    }

    /// Asks for one pass over a Machine, or its tombstone, when any Machine of its Cluster next changes, or a Node
    /// there comes, goes or is claimed.
    pub(crate) fn await_claims(&self, cluster: &Name, machine: &str) {
        self.awaiting_claims.lock().entry(cluster.clone()).or_default().insert(machine.into());
    }

    fn claims_changed(&self, cluster: &Name) {
        if let Some(machines) = self.awaiting_claims.lock().remove(cluster) {
            self.machine_queue.wake_all(machines.into_iter().map(|machine| cluster.sibling(machine)));
            self.tombstone_queue.wake_all(self.tombstones.names(&Key::Cluster(cluster.clone())));
        }
    }

    pub(crate) fn drain_rule_changed(&self, change: Change<MachineDrainRule>) {
        let namespace = match change {
            Change::Object { name, .. } => Some(name.namespace),
            Change::Everything => None,
        };
        let deleting = self.machines.all().filter(MetaExt::is_deleting).map(|machine| Name::of(&machine));
        self.machine_queue.wake_all(
            deleting.filter(|it| namespace.as_ref().is_none_or(|namespace| it.namespace == *namespace)),
        );
    }

    pub(crate) fn tombstone_changed(&self, change: Change<NodeTombstone>) {
        let Change::Object { name, before, after } = change else {
            return self
                .tombstone_queue
                .wake_all(self.tombstones.all().map(|tombstone| Name::of(&tombstone)));
        };
        wake_changed(&self.tombstone_queue, name, before.as_ref(), after.as_ref());
        if let (Some(Decoded::Valid(gone)), None) = (before, after) {
            self.cluster_queue.wake(gone.spec.cluster());
            node_deletion::keys(&gone.spec).for_each(|key| self.vigils.wake(&gone.spec.cluster(), &key));
        }
    }

    pub(crate) fn cluster_changed(&self, change: Change<Cluster>) {
        if !matches!(change, Change::Object { after: Some(_), .. }) {
            self.cluster_gone.notify_one();
        }
        let Change::Object { name, before, after } = change else { return self.everything_changed() };
        match (&before, &after) {
            (Some(before), Some(after))
                if !before.is_deleting() && after.is_deleting() && !after.is_orphaning() =>
            {
                self.cascading.lock().extend(after.uid());
            }
            (Some(gone), None) => self.cascading.lock().retain(|uid| Some(uid) != gone.uid().as_ref()),
            _ => {}
        }
        self.machine_queue.wake_all(self.machines.names(&Key::Cluster(name.clone())));
        self.tombstone_queue.wake_all(self.tombstones.names(&Key::Cluster(name.clone())));
        self.wake_groups(&Key::Cluster(name.clone()));
        self.recheck_unjoined(name.clone());
        wake_changed(&self.cluster_queue, name, before.as_ref(), after.as_ref());
    }

    pub(crate) fn everything_changed(&self) {
        self.cluster_queue.wake_all(self.clusters.all().map(|cluster| Name::of(&cluster)));
        self.machine_changed(Change::Everything);
    }

    /// The connection to a workload cluster came, went, or has a new reason to be down.
    pub(crate) fn connection_changed(&self, cluster: &Name) {
        self.cluster_queue.wake(cluster.clone());
        self.tombstone_queue.wake_all(self.tombstones.names(&Key::Cluster(cluster.clone())));
        self.vigils.wake_all(cluster);
        self.recheck_groups(cluster);
        self.machine_queue.wake_all(self.machines.names(&Key::Cluster(cluster.clone())));
    }

    pub(crate) fn node_changed(&self, cluster: &Name, change: Change<Node>) {
        let Change::Object { before, after, .. } = change else { return self.connection_changed(cluster) };
        // One that cannot be decoded may concern anything.
        let is_undecodable = |node: &Option<Decoded<Node>>| matches!(node, Some(Decoded::Invalid(_)));
        if is_undecodable(&before) != is_undecodable(&after) {
            return self.connection_changed(cluster);
        }
        let (before, after) =
            (before.as_ref().and_then(Decoded::valid), after.as_ref().and_then(Decoded::valid));
        if before.zip(after).is_some_and(|(before, after)| before.differs_only_in_heartbeat(after)) {
            return;
        }
        if before.map(|node| node.keys()) != after.map(|node| node.keys()) {
            self.node_claims_changed(cluster);
        }
        let versions = || before.into_iter().chain(after);
        for key in versions().flat_map(|node| node.keys()).collect::<HashSet<_>>() {
            self.machine_queue.wake_all(self.machines.names(&key));
            self.tombstone_queue.wake_all(self.tombstones.names(&key));
            self.vigils.wake(cluster, &key);
        }
        // A Node without an ID is found by its marks, and one whose Machine has gone is reported on the Cluster.
        for machine in versions().filter_map(|node| node.annotated_machine_in(cluster)) {
            match self.machines.get(&machine) {
                Some(_) => self.machine_queue.wake(machine),
                None => self.cluster_queue.wake(cluster.clone()),
            }
        }
    }

    /// A Node has come or gone, or is known by something new. A pass that binds one says so too, because the echo of
    /// our own write shows no change.
    pub(crate) fn node_claims_changed(&self, cluster: &Name) {
        self.recheck_groups(cluster);
        self.claims_changed(cluster);
        if self.clusters.get(cluster).is_some_and(|it| it.valid().is_some_and(|it| keeps_orphan_objects(it)))
        {
            self.cluster_queue.wake(cluster.clone());
        }
    }

    pub(crate) fn object_changed(&self, kind: &GroupKind, name: Name) {
        for machine in self.machines.names(&object_key(kind, &name)) {
            // Its provider may have made progress that the Machine does not show.
            if let Some(Decoded::Valid(machine)) = self.machines.get(&machine)
                && !machine.has_joined()
                && let Some(set) = machine.controller_name::<MachineSet>()
            {
                self.recheck_set(set, Queue::wake_unless_backing_off);
            }
            self.machine_queue.wake(machine);
        }
        self.object_written(kind, name);
    }

    /// For the echo of our own write, which is no news to the object's Machine.
    pub(crate) fn object_written(&self, kind: &GroupKind, name: Name) {
        let key = object_key(kind, &name);
        self.wake_groups(&key);
        self.cluster_queue.wake_all(self.clusters.names(&key));
        self.wake_builtin(kind, name);
    }

    /// A provider's CRD changed, or our view of all its objects did.
    pub(crate) fn kind_changed(&self, kind: &GroupKind) {
        self.machine_queue.wake_all(referrers(&self.machines, kind));
        self.cluster_queue.wake_all(referrers(&self.clusters, kind));
        self.wake_cloners(kind);
    }

    pub(crate) fn secret_changed(&self, secret: &Name) {
        let users = self.machines.all().filter(|machine| {
            machine
                .valid()
                .is_some_and(|machine| machine.spec.bootstrap.data_secret_name.as_ref() == Some(&secret.name))
        });
        self.machine_queue.wake_all(users.map(|machine| Name::of(&machine)));
    }

    pub(crate) fn wake_builtin(&self, kind: &GroupKind, name: Name) {
        if let Some((_, queue)) = self.builtin_queues.iter().find(|(builtin, _)| builtin == kind) {
            queue.wake(name);
        }
    }
}

/// The Cluster of a Machine or a group, even of one that cannot be decoded.
pub(crate) fn cluster_of<K: Cached>(object: &Decoded<K>) -> Option<Name> {
    match object.valid() {
        Some(object) => object.keys().into_iter().find_map(|key| match key {
            Key::Cluster(cluster) => Some(cluster),
            _ => None,
        }),
        None => object.labels().get(keys::CLUSTER_NAME).map(|cluster| Name::of(object).sibling(cluster)),
    }
}

fn object_key(kind: &GroupKind, name: &Name) -> Key {
    let reference =
        ProviderRef { api_group: kind.group.clone(), kind: kind.kind.clone(), name: name.name.clone() };
    Key::Object(name.namespace.clone(), reference)
}

fn wake_changed<K: Cached>(
    queue: &Queue,
    name: Name,
    before: Option<&Decoded<K>>,
    after: Option<&Decoded<K>>,
) {
    match before.map(Resource::meta).zip(after.map(Resource::meta)) {
        _ if is_echo(before, after) => {}
        Some((before, after)) if only_version_differs(before, after) => queue.wake_unless_backing_off(name),
        _ => queue.wake(name),
    }
}

fn referrers<K: Cached>(cache: &Cache<K>, kind: &GroupKind) -> Vec<Name> {
    let refers = |key: &Key| matches!(key, Key::Object(_, object) if GroupKind::of(object) == *kind);
    let objects =
        cache.all().filter(|object| object.valid().is_some_and(|object| object.keys().iter().any(refers)));
    objects.map(|object| Name::of(&object)).collect()
}

/// Whether it waits for Nodes to go before it deletes objects that have lost their Machines.
fn keeps_orphan_objects(cluster: &Cluster) -> bool {
    cluster.status.iter().flat_map(|it| it.conditions.iter()).any(|it| it.reason == reasons::OWNER_VANISHED)
}
