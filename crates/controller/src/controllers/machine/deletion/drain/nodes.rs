//! The Nodes that a Machine answers for: those that are its own, and those that may be.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{Machine, Name, keys, machine::FINALIZER};
use machinist_runtime::{
    api::Decoded,
    error::{Error, Result},
    meta::MetaExt,
};

use super::Scope;
use crate::{
    controllers::machine::deletion::instance::Observation,
    index::{Key, addresses_of, node_keys_of},
    node::{
        deletion::{PendingDeletion, cached_nodes, locate},
        ownership::{NodeMatch, claimed_id, may_have_instance},
        unclaimed::UnclaimedNodes,
    },
    workload::{Connection, Node},
};

pub(super) enum Claim {
    /// It is drained.
    Own,
    /// It is not touched, and while it has Pods to drain the instance stays. The text says why it may be the Machine's.
    Possible(String),
}

#[derive(Default)]
pub(super) struct Nodes {
    /// Each Node once, the Machine's own first.
    pub all: Vec<(Arc<Node>, Claim)>,
    /// One of them has the provider ID that the actuator reports, and is the Machine's own.
    has_current: bool,
}

impl Nodes {
    /// From the cache.
    pub(super) fn of(scope: &Scope<'_>, connection: &Connection, observation: &Observation) -> Self {
        let (mut nodes, pending) = (Self::default(), &observation.node);
        nodes.add_current(scope, connection, pending);
        nodes.add_marked(scope, connection);
        if observation.can_destroy() {
            nodes.add_lookalikes(scope, connection, pending);
        }
        nodes.all.sort_by_key(|(_, claim)| !matches!(claim, Claim::Own));
        nodes
    }

    /// Fails if the cache may be hiding a Node that matters. It is asked when no Node gives a reason to wait.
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
        // The watch may have brought a Node while this pass waited for the API server.
        let has_new =
            Self::of(scope, connection, observation).all.iter().any(|(node, _)| !self.contains(node));
        if has_new { Err(Error::Stale) } else { Ok(()) }
    }

    fn contains(&self, node: &Node) -> bool {
        self.all.iter().any(|(known, _)| known.uid() == node.uid())
    }

    fn add(&mut self, node: Arc<Node>, claim: Claim) {
        if !self.contains(&node) {
            self.all.push((node, claim));
        }
    }

    fn add_current(&mut self, scope: &Scope<'_>, connection: &Connection, pending: &PendingDeletion) {
        let (why, may_be_anothers) = match locate(scope.context, connection, pending) {
            NodeMatch::None => return,
            NodeMatch::Ours(node) => {
                self.has_current = true;
                return self.add(node, Claim::Own);
            }
            NodeMatch::Ambiguous(why) => (why, false),
            NodeMatch::NotOurs(why) => (why, true),
        };
        for node in cached_nodes(connection, pending) {
            if !(may_be_anothers && is_anothers(scope, &node)) {
                self.add(node, Claim::Possible(why.clone()));
            }
        }
    }

    /// Those that it was bound to, whatever provider ID it has now.
    fn add_marked(&mut self, scope: &Scope<'_>, connection: &Connection) {
        let machine = &*scope.machine;
        for node in connection.nodes.find(&Key::Machine(Name::of(machine))) {
            let is_proven = (node.was_bound_to(machine) || has_bound_name(scope, &node))
                && (machine.is_control_plane() || !node.is_control_plane());
            let why = format!("the annotations of Node {} name this Machine", node.name_any());
            if !is_anothers(scope, &node) {
                self.add(node, if is_proven { Claim::Own } else { Claim::Possible(why) });
            }
        }
    }

    /// A kubelet whose Node is deleted registers it again when it restarts, without our marks and perhaps without its ID.
    fn add_lookalikes(&mut self, scope: &Scope<'_>, connection: &Connection, pending: &PendingDeletion) {
        let machine = &*scope.machine;
        let keys = node_keys_of(pending).chain(addresses_of(machine, &scope.status.addresses));
        let host = scope.status.node_info.as_ref().map(|it| &it.system_uuid).filter(|it| !it.is_empty());
        for node in keys.flat_map(|key| connection.nodes.find(&key)).filter(|node| !is_anothers(scope, node))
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
            self.add(node, Claim::Possible(why));
        }
        // Without bootstrap data nothing can have joined.
        if self.has_current || machine.spec.bootstrap.data_secret_name.is_none() && !machine.has_joined() {
            return;
        }
        let nodes = connection.nodes.all().filter_map(|node| node.valid().cloned());
        let unclaimed = UnclaimedNodes::new(nodes.filter(|node| !is_anothers(scope, node)).collect());
        for (node, why) in unclaimed.possible_nodes_of(machine) {
            self.add(node, Claim::Possible(why));
        }
    }
}

/// Fails if the API server has a Node that the cache lacks, and that no other Machine answers for.
async fn check_cache(scope: &Scope<'_>, connection: &Connection) -> Result<()> {
    let is_not_cached = |node: &Decoded<Node>| {
        connection.nodes.get(&Name::of(node)).is_none_or(|cached| cached.uid() != node.uid())
    };
    let missing = connection.nodes.api.list_valid("", is_not_cached).await?;
    if missing.iter().all(|node| is_anothers(scope, node)) { Ok(()) } else { Err(Error::Stale) }
}

fn has_bound_name(scope: &Scope<'_>, node: &Node) -> bool {
    scope.status.node_ref.as_ref().is_some_and(|bound| bound.name == node.name_any())
}

/// Whether another Machine answers for the Node, so that this one need not.
fn is_anothers(scope: &Scope<'_>, node: &Node) -> bool {
    let (machines, ours) = (&scope.context.machines, &*scope.machine);
    let is_other = |other: &Machine| {
        other.uid() != ours.uid() && other.cluster_name() == ours.cluster_name() && may_have_instance(other)
    };
    let claims_it = |other: &Arc<Machine>| {
        // Where two have one ID, only the mark tells whose the Node is.
        is_other(other)
            && claimed_id(other).is_some()
            && (claimed_id(other) != claimed_id(ours) || node.is_annotated_for(other))
    };
    let id = node.spec.provider_id.clone();
    let has_other_id = id.is_none() || id.as_ref() != claimed_id(ours);
    let marked_for = node
        .annotated_machine()
        .and_then(|name| machines.get(&name))
        .filter(|it| !it.is_past_finalizer(FINALIZER));
    id.is_some_and(|id| machines.find(&Key::ProviderId(id)).iter().any(claims_it))
        || has_other_id
            && (node.is_annotated_for_other_namespace(ours)
                || marked_for.is_some_and(|it| it.uid() != ours.uid()))
}
