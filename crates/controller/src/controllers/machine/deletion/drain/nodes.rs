//! Which Nodes must be empty before a Machine's instance is removed: the Nodes that belong to the Machine,
//! and the Nodes that may belong to it.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{Machine, Name, keys, machine::FINALIZER};
use machinist_runtime::{
    api::Decoded,
    error::{Error, Result},
    meta::MetaExt,
    text::join_first_few,
};

use super::Scope;
use crate::{
    controllers::machine::deletion::instance::Observation,
    index::{Key, addresses_of, node_keys_of},
    node::{
        candidates::{Located, locate},
        deletion::PendingDeletion,
        ownership::{claimed_id, may_have_instance},
        unclaimed::UnclaimedNodes,
    },
    workload::{Connection, LEASE_READ_INTERVAL, Node},
};

/// How certain it is that a Node belongs to the Machine.
pub(super) enum Ownership {
    /// The Node belongs to the Machine, and is drained.
    Certain,
    /// The Node may belong to the Machine, for the given reason. The Node is not changed, but the instance is
    /// not removed while the Node has Pods to drain.
    Possible(String),
}

#[derive(Default)]
pub(super) struct NodesToDrain {
    /// Each Node appears once.
    pub all: Vec<(Arc<Node>, Ownership)>,
    /// Whether a `Certain` Node was found by what the actuator currently reports about the instance.
    has_current: bool,
}

impl NodesToDrain {
    /// Finds the Nodes in the cache. Two Nodes with one provider ID are one host only if at most one of them is alive.
    /// Otherwise another host may have copied the ID, and only the bound Node is `Certain`.
    pub(super) async fn find(
        scope: &mut Scope<'_>,
        connection: &Connection,
        observation: &Observation,
    ) -> Result<Self> {
        let mut nodes = Self::cached(scope, connection, observation);
        let has_id = |node: &Node| {
            node.spec.provider_id.is_some() && node.spec.provider_id == observation.node.provider_id
        };
        let reporting: Vec<_> =
            (nodes.certain().filter(|node| has_id(node) && node.readiness() != Some("Unknown")))
                .map(|node| node.name_any())
                .collect();
        if reporting.len() < 2 {
            return Ok(nodes);
        }
        let mut alive = Vec::new();
        for name in reporting {
            if connection.may_heartbeat(&name).await? {
                alive.push(name);
            }
        }
        if alive.len() > 1 {
            scope.result.requeue_after(LEASE_READ_INTERVAL);
            let why = format!(
                "Nodes {} have the same provider ID, and each sends heartbeats",
                join_first_few(alive, " and ")
            );
            for (_, ownership) in
                nodes.all.iter_mut().filter(|(node, _)| has_id(node) && !has_bound_name(scope, node))
            {
                *ownership = Ownership::Possible(why.clone());
            }
        }
        Ok(nodes)
    }

    /// Like [`find`](Self::find), without reading any Lease.
    pub(super) fn cached(scope: &Scope<'_>, connection: &Connection, observation: &Observation) -> Self {
        let (mut nodes, pending) = (Self::default(), &observation.node);
        nodes.add_current(scope, connection, pending);
        nodes.add_annotated(scope, connection);
        if observation.may_destroy_instance() {
            nodes.add_similar(scope, connection, pending);
        }
        nodes
    }

    /// The Nodes that belong to the Machine.
    pub(super) fn certain(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.all.iter().filter(|(_, ownership)| matches!(ownership, Ownership::Certain)).map(|(node, _)| node)
    }

    /// Fails if the cache may be missing a Node of this Machine. Call this before concluding that nothing is
    /// left to drain.
    pub(super) async fn check_complete(
        &self,
        scope: &mut Scope<'_>,
        connection: &Connection,
        observation: &Observation,
    ) -> Result<()> {
        if !self.has_current && !scope.state.deletion.has_listed_nodes {
            check_cache(scope, connection).await?;
            scope.state.deletion.has_listed_nodes = true;
        }
        let (machine, bound) = (Name::of(&*scope.machine), scope.status.node_ref.as_ref());
        connection.nodes.require_decoded(|node| {
            !self.has_current
                || bound.is_some_and(|it| it.name == node.name_any())
                || node.annotations().get(keys::node::MACHINE) == Some(&machine.name)
        })?;
        // A Node may have been added to the cache while this reconcile waited for the API server.
        let has_new =
            Self::cached(scope, connection, observation).all.iter().any(|(node, _)| !self.contains(node));
        if has_new { Err(Error::Stale) } else { Ok(()) }
    }

    fn contains(&self, node: &Node) -> bool {
        self.all.iter().any(|(known, _)| known.uid() == node.uid())
    }

    fn add(&mut self, node: Arc<Node>, ownership: Ownership) {
        if !self.contains(&node) {
            self.all.push((node, ownership));
        }
    }

    /// Adds the Nodes that match the instance's current provider ID or Node name.
    fn add_current(&mut self, scope: &Scope<'_>, connection: &Connection, pending: &PendingDeletion) {
        for Located { node, other_claim, is_known } in locate(scope.context, connection, pending) {
            match other_claim {
                None => {
                    self.has_current = true;
                    self.add(node, Ownership::Certain);
                }
                // This Machine must not change the Node, but the Node's Pods may still run on this instance.
                Some(why) if is_known || !belongs_to_another(scope, &node) => {
                    self.add(node, Ownership::Possible(why));
                }
                Some(_) => {}
            }
        }
    }

    /// Adds the Nodes whose annotations name the Machine, whatever provider ID the Machine has now.
    fn add_annotated(&mut self, scope: &Scope<'_>, connection: &Connection) {
        let machine = &*scope.machine;
        for node in connection.nodes.find(&Key::Machine(Name::of(machine))) {
            let is_proven = (node.was_bound_to(machine) || has_bound_name(scope, &node))
                && (machine.is_control_plane() || !node.is_control_plane());
            let why = format!("the annotations of Node {} name this Machine", node.name_any());
            if !belongs_to_another(scope, &node) {
                self.add(node, if is_proven { Ownership::Certain } else { Ownership::Possible(why) });
            }
        }
    }

    /// Adds the Nodes that only look like the Machine's Node. If a Node is deleted, its kubelet registers it
    /// again after a restart, without the annotations and perhaps without the provider ID.
    fn add_similar(&mut self, scope: &Scope<'_>, connection: &Connection, pending: &PendingDeletion) {
        let machine = &*scope.machine;
        let keys = node_keys_of(pending).chain(addresses_of(machine, &scope.status.addresses));
        let host = scope.status.node_info.as_ref().map(|it| &it.system_uuid).filter(|it| !it.is_empty());
        for node in
            keys.flat_map(|key| connection.nodes.find(&key)).filter(|node| !belongs_to_another(scope, node))
        {
            let name = node.name_any();
            let why = if node.spec.provider_id.is_none() {
                format!("Node {name} has this Machine's name or address, and no provider ID")
            } else if has_bound_name(scope, &node)
                && node.status.node_info.as_ref().is_some_and(|it| Some(&it.system_uuid) == host)
            {
                format!("Node {name} has registered again from the same host, with another provider ID")
            } else {
                continue;
            };
            self.add(node, Ownership::Possible(why));
        }
        // Without bootstrap data, the instance cannot have registered a Node.
        if self.has_current || machine.spec.bootstrap.data_secret_name.is_none() && !machine.has_joined() {
            return;
        }
        let nodes = connection.nodes.all().filter_map(|node| node.valid().cloned());
        let unclaimed = UnclaimedNodes::new(nodes.filter(|node| !belongs_to_another(scope, node)).collect());
        for (node, why) in unclaimed.possible_nodes_of(machine) {
            self.add(node, Ownership::Possible(why));
        }
    }
}

/// Fails if the API server has a Node that is not in the cache and does not belong to another Machine.
async fn check_cache(scope: &mut Scope<'_>, connection: &Connection) -> Result<()> {
    let is_not_cached = |node: &Decoded<Node>| {
        connection.nodes.get(&Name::of(node)).is_none_or(|cached| cached.uid() != node.uid())
    };
    let listed =
        connection.uncached_nodes(&mut scope.state.deletion.node_list, Name::of(&*scope.machine)).await?;
    let missing = connection.require_valid_nodes(listed.into_iter().filter(is_not_cached))?;
    if missing.iter().all(|node| belongs_to_another(scope, node)) { Ok(()) } else { Err(Error::Stale) }
}

fn has_bound_name(scope: &Scope<'_>, node: &Node) -> bool {
    scope.status.node_ref.as_ref().is_some_and(|bound| bound.name == node.name_any())
}

/// Whether the Node belongs to another Machine, so that this Machine can ignore it.
fn belongs_to_another(scope: &Scope<'_>, node: &Node) -> bool {
    let (machines, ours) = (&scope.context.machines, &*scope.machine);
    let is_other = |other: &Machine| {
        other.uid() != ours.uid() && other.cluster_name() == ours.cluster_name() && may_have_instance(other)
    };
    let claims_it = |other: &Arc<Machine>| {
        // If both Machines have the same provider ID, only the Node's annotations tell which Machine owns it.
        is_other(other)
            && claimed_id(other).is_some()
            && (claimed_id(other) != claimed_id(ours) || node.is_annotated_for(other))
    };
    let id = node.spec.provider_id.clone();
    let has_other_id = id.is_none() || id.as_ref() != claimed_id(ours);
    let annotated_for = node
        .annotated_machine()
        .and_then(|name| machines.get(&name))
        .filter(|it| !it.is_past_finalizer(FINALIZER));
    id.is_some_and(|id| machines.find(&Key::ProviderId(id)).iter().any(claims_it))
        || has_other_id
            && (node.is_annotated_for_other_namespace(ours)
                || annotated_for.is_some_and(|it| it.uid() != ours.uid()))
}
