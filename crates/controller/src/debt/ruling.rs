//! Whether a Node may be deleted, as a plain function of the debt and the evidence.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::{Machine, ProviderId};

use super::Debt;
use crate::{
    claim::{Match, claimed_id, identify, may_have_instance},
    clock,
    text::some_of,
    workload::{Heartbeat, LEASE_DURATION, Node},
};

/// How long after its instance's end a Node can still be that instance's.
pub(super) const LATE_WINDOW: Duration = Duration::from_mins(2);
/// A second that a stored time has lost, and one for a kubelet's clock to be ahead.
const LEEWAY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Occasion {
    /// We watched the instance go, just now, so nothing can have taken its place.
    Watched,
    /// It went some time ago, or while we were not looking.
    Later,
    /// The same, and its Machine has gone too.
    Posthumous,
}

pub(super) struct Evidence {
    /// Those that [may be owed](may_be_owed).
    pub nodes: Vec<Arc<Node>>,
    /// Any that claim them, and unless the case [is plain](is_plain) all of the Cluster's.
    pub machines: Vec<Arc<Machine>>,
    /// The Node's last, unless the case is plain.
    pub heartbeat: Option<Heartbeat>,
    pub connected_for: Duration,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub(super) enum Ruling {
    Nothing,
    Delete(Arc<Node>),
    Spare(String),
    Wait(String, Option<Duration>),
    /// Nothing confirmed the instance gone, and its heartbeat is good for this long.
    Heartbeats(String, Duration),
}

pub(super) fn rule(debt: &Debt, occasion: Occasion, evidence: &Evidence) -> Ruling {
    let node = match whose(debt, &evidence.nodes, &evidence.machines) {
        Match::None => return Ruling::Nothing,
        Match::NotOurs(why) => return Ruling::Spare(why),
        Match::Ambiguous(why) => return Ruling::Wait(why, None),
        Match::Ours(node) if is_plain(debt, occasion, &node) => return Ruling::Delete(node),
        Match::Ours(node) => node,
    };
    let (name, appeared) = (node.name_any(), created(&*node));
    if clock::remaining(debt.since.into(), LATE_WINDOW, appeared).is_none() {
        return Ruling::Spare(format!("Node {name} registered long after the instance had gone"));
    }
    // A Machine that is unsure of its instance does not let go. It waits below for the heartbeat to end.
    let may_let_go = debt.confirmed || occasion == Occasion::Posthumous;
    if may_let_go && evidence.heartbeat.is_some_and(|beat| has_heartbeated_since(debt, beat)) {
        return Ruling::Spare(format!(
            "Node {name} has heartbeated since {}, so something runs there",
            debt.since
        ));
    }

    let heirs = possible_heirs(debt, &node, &evidence.machines);
    let waiting_for = |heirs: Vec<&Machine>| {
        let names = some_of(heirs.iter().map(|heir| heir.name_any()), ", ");
        format!(
            "Node {name} may belong to one of these Machines, so they must first get a provider ID or go: {names}"
        )
    };
    let earlier: Vec<_> = heirs.iter().copied().filter(|heir| created(*heir) <= appeared).collect();
    if !is_known(debt, &node) && !earlier.is_empty() {
        return Ruling::Wait(waiting_for(earlier), None);
    }
    // An heir with the same name heartbeats on the old Node, and makes no new one.
    match (doubt(debt, &node, evidence), evidence.heartbeat.and_then(|beat| beat.valid_for(evidence.now))) {
        (Some(doubt), _) if debt.confirmed && !heirs.is_empty() => {
            Ruling::Wait(waiting_for(heirs), Some(doubt))
        }
        (Some(doubt), Some(_)) if !debt.confirmed => {
            Ruling::Heartbeats(format!("Node {name} still heartbeats"), doubt)
        }
        (Some(doubt), None) if !debt.confirmed => Ruling::Wait(
            format!("nothing confirmed the instance gone, so Node {name} is given time to heartbeat"),
            Some(doubt),
        ),
        _ => Ruling::Delete(node),
    }
}

/// Whether the Node has the instance's ID, or for want of an ID to compare, other proof.
pub(super) fn may_be_owed(debt: &Debt, node: &Node) -> bool {
    let name = node.metadata.name.as_ref();
    match (&debt.provider_id, &node.spec.provider_id) {
        (Some(ours), Some(its)) => ours == its,
        (_, None) if debt.registers_as.as_ref() == name => true,
        _ => debt.node_name.as_ref() == name && is_known(debt, node),
    }
}

pub(super) fn whose(debt: &Debt, nodes: &[Arc<Node>], machines: &[Arc<Machine>]) -> Match {
    let is_rival = |other: &Machine, node: &Node| {
        let is_member = other.cluster_name() == debt.cluster();
        let claims_it = match &node.spec.provider_id {
            Some(id) => claimed_id(other) == Some(id) && (is_member || node.is_marked_for(other)),
            None => is_member && (node.is_marked_for(other) || goes_by(other, &node.name_any())),
        };
        claims_it && !is_debtor(debt, other)
    };
    identify(nodes, debt.control_plane, machines, is_rival)
}

/// Whether we saw or marked this very Node while the instance ran.
pub(super) fn is_known(debt: &Debt, node: &Node) -> bool {
    debt.node_uid.is_some() && debt.node_uid == node.metadata.uid
        || node.mark() == Some(debt.cluster().sibling(&debt.machine_name))
}

/// The ordinary case, which takes no further evidence.
pub(super) fn is_plain(debt: &Debt, occasion: Occasion, node: &Node) -> bool {
    debt.confirmed && occasion == Occasion::Watched && is_known(debt, node)
}

pub(super) fn has_heartbeated_since(debt: &Debt, beat: Heartbeat) -> bool {
    clock::remaining(debt.since.into(), LEEWAY, beat.at).is_none()
}

/// The Machines whose instances may have taken over the ID, or the name, without our having heard.
fn possible_heirs<'a>(debt: &Debt, node: &Node, machines: &'a [Arc<Machine>]) -> Vec<&'a Machine> {
    let can_be_reused = node.spec.provider_id.as_ref().is_none_or(ProviderId::can_be_reused);
    let is_heir = |other: &&Machine| {
        other.cluster_name() == debt.cluster()
            && may_have_instance(other)
            && claimed_id(other).is_none()
            && !is_debtor(debt, other)
    };
    machines.iter().map(AsRef::as_ref).filter(is_heir).filter(|_| can_be_reused).collect()
}

/// How much longer a live kubelet could stay as silent as this one has been.
fn doubt(
    debt: &Debt,
    node: &Node,
    Evidence { heartbeat, connected_for, now, .. }: &Evidence,
) -> Option<Duration> {
    let patience = heartbeat.map_or(LEASE_DURATION, |beat| beat.lasts.min(LEASE_DURATION));
    let unlapsed = heartbeat.and_then(|beat| beat.valid_for(*now));
    // While we could not reach the cluster, perhaps no kubelet could.
    let cut_off = heartbeat.and(patience.checked_sub(*connected_for));
    let newborn = clock::remaining(created(node), patience, *now).filter(|_| !is_known(debt, node));
    [unlapsed, cut_off, newborn].into_iter().flatten().max()
}

fn is_debtor(debt: &Debt, machine: &Machine) -> bool {
    machine.metadata.uid.as_ref() == Some(&debt.machine_uid)
}

fn goes_by(machine: &Machine, name: &str) -> bool {
    machine.status.as_ref().is_some_and(|status| {
        status.node_ref.as_ref().is_some_and(|node| node.name == name)
            || status.addresses.iter().any(|it| it.address == name)
    })
}

fn created(object: &impl ResourceExt) -> Timestamp {
    object.creation_timestamp().map(|time| time.0).unwrap_or_default()
}
