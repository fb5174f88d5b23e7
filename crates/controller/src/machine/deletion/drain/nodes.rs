//! The Nodes that a Machine answers for: those that are its own, and those that may be.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{Machine, Name, keys, machine::FINALIZER};

use super::Pass;
use crate::{
    cache::{Decoded, Key},
    claim::{Match, claimed_id, may_have_instance},
    debt::{self, Debt},
    error::{Error, Result},
    machine::deletion::{instance::Observation, node},
    meta::MetaExt,
    unclaimed::Unclaimed,
    workload::{Connection, Node, addresses_of},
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
    pub(super) fn of(pass: &Pass<'_>, connection: &Connection, observation: &Observation) -> Self {
        let (mut nodes, debt) = (Self::default(), node::debt(pass, &observation.report));
        nodes.add_current(pass, connection, &debt);
        nodes.add_marked(pass, connection);
        if observation.can_destroy() {
            nodes.add_lookalikes(pass, connection, &debt);
        }
        nodes.all.sort_by_key(|(_, claim)| !matches!(claim, Claim::Own));
        nodes
    }

    /// Fails if the cache may be hiding a Node that matters. It is asked when no Node gives a reason to wait.
    pub(super) async fn check_complete(
        &self,
        pass: &mut Pass<'_>,
        connection: &Connection,
        observation: &Observation,
    ) -> Result<()> {
        if !self.has_current && !pass.memory.deletion.has_listed_nodes {
            check_cache(pass, connection).await?;
            pass.memory.deletion.has_listed_nodes = true;
        }
        let (machine, bound) = (Name::of(&*pass.machine), pass.status.node_ref.as_ref());
        connection.nodes.require_decoded(|node| {
            !self.has_current
                || bound.is_some_and(|it| it.name == node.name_any())
                || node.annotations().get(keys::node::MACHINE) == Some(&machine.name)
        })?;
        // The watch may have brought a Node while this pass waited for the API server.
        let has_new =
            Self::of(pass, connection, observation).all.iter().any(|(node, _)| !self.contains(node));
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

    fn add_current(&mut self, pass: &Pass<'_>, connection: &Connection, debt: &Debt) {
        let (why, may_be_anothers) = match debt::locate(pass.context, connection, debt) {
            Match::None => return,
            Match::Ours(node) => {
                self.has_current = true;
                return self.add(node, Claim::Own);
            }
            Match::Ambiguous(why) => (why, false),
            Match::NotOurs(why) => (why, true),
        };
        for node in debt::cached_nodes(connection, debt) {
            if !(may_be_anothers && is_anothers(pass, &node)) {
                self.add(node, Claim::Possible(why.clone()));
            }
        }
    }

    /// Those that it was bound to, whatever provider ID it has now.
    fn add_marked(&mut self, pass: &Pass<'_>, connection: &Connection) {
        let machine = &*pass.machine;
        for node in connection.nodes.find(&Key::Machine(Name::of(machine))) {
            let is_proven = (node.was_bound_to(machine) || has_bound_name(pass, &node))
                && (machine.is_control_plane() || !node.is_control_plane());
            let why = format!("the annotations of Node {} name this Machine", node.name_any());
            if !is_anothers(pass, &node) {
                self.add(node, if is_proven { Claim::Own } else { Claim::Possible(why) });
            }
        }
    }

    /// A kubelet whose Node is deleted registers it again when it restarts, without our marks and perhaps without its ID.
    fn add_lookalikes(&mut self, pass: &Pass<'_>, connection: &Connection, debt: &Debt) {
        let machine = &*pass.machine;
        let keys = debt::keys(debt).chain(addresses_of(machine, &pass.status.addresses));
        let host = pass.status.node_info.as_ref().map(|it| &it.system_uuid).filter(|it| !it.is_empty());
        for node in keys.flat_map(|key| connection.nodes.find(&key)).filter(|node| !is_anothers(pass, node)) {
            let name = node.name_any();
            let why = if node.spec.provider_id.is_none() {
                format!("Node {name} has this Machine's name or address, and no provider ID")
            } else if has_bound_name(pass, &node)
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
        let unclaimed = Unclaimed::new(nodes.filter(|node| !is_anothers(pass, node)).collect());
        for (node, why) in unclaimed.possible_nodes_of(machine) {
            self.add(node, Claim::Possible(why));
        }
    }
}

/// Fails if the API server has a Node that the cache lacks, and that no other Machine answers for.
async fn check_cache(pass: &Pass<'_>, connection: &Connection) -> Result<()> {
    let is_not_cached = |node: &Decoded<Node>| {
        connection.nodes.get(&Name::of(node)).is_none_or(|cached| cached.uid() != node.uid())
    };
    let missing = connection.nodes.fetch_valid("", is_not_cached).await?;
    if missing.iter().all(|node| is_anothers(pass, node)) { Ok(()) } else { Err(Error::Stale) }
}

fn has_bound_name(pass: &Pass<'_>, node: &Node) -> bool {
    pass.status.node_ref.as_ref().is_some_and(|bound| bound.name == node.name_any())
}

/// Whether another Machine answers for the Node, so that this one need not.
fn is_anothers(pass: &Pass<'_>, node: &Node) -> bool {
    let (machines, ours) = (&pass.context.machines, &*pass.machine);
    let is_other = |other: &Machine| {
        other.uid() != ours.uid() && other.cluster_name() == ours.cluster_name() && may_have_instance(other)
    };
    let claims_it = |other: &Arc<Machine>| {
        // Where two have one ID, only the mark tells whose the Node is.
        is_other(other)
            && claimed_id(other).is_some()
            && (claimed_id(other) != claimed_id(ours) || node.is_marked_for(other))
    };
    let id = node.spec.provider_id.clone();
    let has_other_id = id.is_none() || id.as_ref() != claimed_id(ours);
    let marked_for =
        node.mark().and_then(|name| machines.get(&name)).filter(|it| !it.is_past_finalizer(FINALIZER));
    id.is_some_and(|id| machines.find(&Key::ProviderId(id)).iter().any(claims_it))
        || has_other_id
            && (node.is_marked_outside(ours) || marked_for.is_some_and(|it| it.uid() != ours.uid()))
}
