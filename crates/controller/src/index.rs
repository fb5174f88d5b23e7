//! The index keys of the caches, like the field indexers of controller-runtime.

use std::net::IpAddr;

use kube::{Resource, ResourceExt};
use machinist_api::{
    Cluster, DisruptionPolicy, LateNodeWatch, Machine, MachineDeployment, MachineHealthCheck, MachinePool,
    MachineSet, Name, NodeTombstone, ProviderId, ProviderRef, keys,
    machine::{Address, AddressType, MachineStatus},
    tombstone::NodeTombstoneSpec,
};
use machinist_runtime::{
    api::{Decoded, KubeObject},
    meta::MetaExt,
};

/// A value by which cached objects can be looked up.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(crate) enum Key {
    /// The object belongs to this Cluster.
    Cluster(Name),
    /// The object is in this namespace.
    Namespace(String),
    /// The object refers to this provider object in this namespace.
    Object(String, ProviderRef),
    /// The object has this provider ID.
    ProviderId(ProviderId),
    /// The object has this host name or IP address.
    Address(String),
    /// The object's controller owner has this UID. A provider object that was cloned from a template has this
    /// key for each MachineSet that owns it.
    Owner(String),
    /// The object belongs to this Cluster, and has no controller owner.
    Unowned(Name),
    /// The object is a Node whose annotations name this Machine.
    Machine(Name),
    /// The object is a MachineHealthCheck that makes remediation requests of this kind.
    RequestKind(String),
    /// The object is a control-plane Node.
    ControlPlane,
}

impl Key {
    pub(crate) fn owner_of(object: &impl Resource, cluster: Name) -> Self {
        object.controller().map_or(Self::Unowned(cluster), |owner| Self::Owner(owner.uid.clone()))
    }
}

/// An object that belongs to a Cluster.
pub trait InCluster: KubeObject {
    /// The name of that Cluster.
    fn cluster(&self) -> Name;
}

impl InCluster for Machine {
    fn cluster(&self) -> Name {
        self.cluster_name()
    }
}

impl InCluster for MachineSet {
    fn cluster(&self) -> Name {
        Name::of(self).sibling(&self.spec.cluster_name)
    }
}

impl InCluster for MachineDeployment {
    fn cluster(&self) -> Name {
        Name::of(self).sibling(&self.spec.group.cluster_name)
    }
}

impl InCluster for MachineHealthCheck {
    fn cluster(&self) -> Name {
        Name::of(self).sibling(&self.spec.cluster_name)
    }
}

impl InCluster for DisruptionPolicy {
    fn cluster(&self) -> Name {
        Name::of(self).sibling(&self.spec.cluster_name)
    }
}

impl InCluster for MachinePool {
    fn cluster(&self) -> Name {
        Name::of(self).sibling(&self.spec.cluster_name)
    }
}

/// The Cluster of an object. If the object cannot be decoded, its label is used.
pub fn cluster_of<K: InCluster>(object: &Decoded<K>) -> Option<Name> {
    match object.valid() {
        Some(object) => Some(object.cluster()),
        None => object.labels().get(keys::CLUSTER_NAME).map(|cluster| Name::of(object).sibling(cluster)),
    }
}

pub(crate) fn machine_keys(machine: &Machine) -> Vec<Key> {
    references(machine, machine.spec.references())
        .chain([Key::Cluster(machine.cluster()), Key::owner_of(machine, machine.cluster())])
        .chain(machine.spec.provider_id.clone().map(Key::ProviderId))
        .chain(machine.status.iter().flat_map(|status| addresses_while_unbound(machine, status)))
        .collect()
}

pub(crate) fn set_keys(set: &MachineSet) -> Vec<Key> {
    references(set, set.spec.template.spec.references())
        .chain([Key::Cluster(set.cluster()), Key::owner_of(set, set.cluster())])
        .collect()
}

pub(crate) fn by_cluster(object: &impl InCluster) -> Vec<Key> {
    vec![Key::Cluster(object.cluster())]
}

pub(crate) fn health_check_keys(check: &MachineHealthCheck) -> Vec<Key> {
    let requests =
        check.spec.remediation.template_ref.iter().map(|it| Key::RequestKind(it.request_kind().into()));
    requests.chain([Key::Cluster(check.cluster())]).collect()
}

pub(crate) fn cluster_keys(cluster: &Cluster) -> Vec<Key> {
    references(cluster, cluster.spec.infrastructure_ref.iter().chain(&cluster.spec.control_plane_ref))
        .collect()
}

pub(crate) fn tombstone_keys(tombstone: &NodeTombstone) -> Vec<Key> {
    node_keys_of(&tombstone.spec).chain([Key::Cluster(tombstone.spec.cluster())]).collect()
}

pub(crate) fn late_node_watch_keys(watch: &LateNodeWatch) -> Vec<Key> {
    watch.spec.instances.iter().flat_map(node_keys_of).chain([Key::Cluster(watch.spec.cluster())]).collect()
}

/// The keys for looking up the Nodes of a pending Node deletion. If there are no keys, there is no Node to
/// delete.
pub(crate) fn node_keys_of(pending: &NodeTombstoneSpec) -> impl Iterator<Item = Key> {
    let names = pending.registers_as.iter().chain(&pending.node_name).cloned().map(Key::Address);
    names.chain(pending.provider_id.clone().map(Key::ProviderId))
}

/// The names and addresses of a Machine that has a provider ID and no Node yet.
pub(crate) fn addresses_while_unbound(machine: &Machine, status: &MachineStatus) -> Vec<Key> {
    if status.node_ref.is_some() || machine.spec.provider_id.is_none() {
        return Vec::new();
    }
    addresses_of(machine, &status.addresses)
}

/// Keys for the names and addresses that the Node of this Machine may have.
pub(crate) fn addresses_of(machine: &Machine, addresses: &[Address]) -> Vec<Key> {
    // Many hosts can share an external address.
    let addresses = addresses.iter().filter(|it| it.type_ != AddressType::ExternalIP).map(|it| &*it.address);
    let names = machine.metadata.name.as_deref().into_iter().chain([&*machine.spec.infrastructure_ref.name]);
    identifying_addresses(addresses.chain(names)).collect()
}

/// Keys for a host's names and addresses. `localhost` and loopback addresses are skipped, because every host
/// has them.
pub(crate) fn identifying_addresses<'a>(
    addresses: impl Iterator<Item = &'a str>,
) -> impl Iterator<Item = Key> {
    let is_loopback =
        |address: &str| address == "localhost" || address.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    addresses.filter(move |address| !is_loopback(address)).map(|address| Key::Address(address.into()))
}

fn references<'a>(
    object: &impl Resource,
    references: impl Iterator<Item = &'a ProviderRef>,
) -> impl Iterator<Item = Key> {
    references.map(|reference| Key::Object(object.namespace().unwrap_or_default(), reference.clone()))
}
