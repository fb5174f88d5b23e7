//! Whether a Node may be deleted, as a plain function of the debt and the evidence.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::{Machine, ProviderId, machine::FINALIZER};

use super::Debt;
use crate::{
    claim::{Match, claimed_id, identify, may_have_instance},
    clock,
    meta::MetaExt,
    text::some_of,
    workload::{Heartbeat, LEASE_DURATION, Node},
};

/// How long after its instance's end a Node can still be that instance's.
pub(super) const LATE_WINDOW: Duration = Duration::from_mins(2);
/// A second that a stored time has lost, and one for an API server's clock to be ahead.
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
    /// It is claimed, but only by Machines that are being deleted, and each of those may leave it to the other.
    Contested(String),
    Wait(String, Option<Duration>),
    /// Nothing confirmed the instance gone, and its heartbeat is good for this long.
    Heartbeats(String, Duration),
}

pub(super) fn rule(debt: &Debt, occasion: Occasion, evidence: &Evidence) -> Ruling {
    let node = match whose(debt, &evidence.nodes, &evidence.machines) {
        Match::None => return Ruling::Nothing,
        Match::NotOurs(why) if is_kept_by_another(debt, evidence) => return Ruling::Spare(why),
        Match::NotOurs(why) => return Ruling::Contested(format!("{why}, and is being deleted")),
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
    if may_let_go && evidence.heartbeat.is_some_and(|beat| is_after_end(debt, beat.changed_at)) {
        return Ruling::Spare(format!(
            "Node {name} has heartbeated since {}, so something runs there",
            debt.since
        ));
    }

    let doubt = doubt(debt, &node, evidence);
    let heartbeats = evidence.heartbeat.is_some_and(|beat| beat.valid_for().is_some());
    if let Some(doubt) = doubt.filter(|_| heartbeats && !debt.confirmed) {
        return Ruling::Heartbeats(format!("Node {name} still heartbeats"), doubt);
    }

    let (heirs, is_known) = (possible_heirs(debt, &node, &evidence.machines), is_known(debt, &node));
    let waiting_for = |heirs: Vec<&Machine>| {
        let names = some_of(heirs.iter().map(|heir| heir.name_any()), ", ");
        format!(
            "Node {name} may belong to one of these Machines, so they must first get a provider ID or go: {names}"
        )
    };
    let earlier: Vec<_> = heirs.iter().copied().filter(|heir| created(*heir) <= appeared).collect();
    if !is_known && !earlier.is_empty() {
        Ruling::Wait(waiting_for(earlier), None)
    } else if doubt.is_some() && !heirs.is_empty() {
        // An heir with the same name heartbeats on the old Node, and makes no new one.
        Ruling::Wait(waiting_for(heirs), doubt)
    } else if doubt.is_some() && (!debt.confirmed || !is_known && node.spec.provider_id.is_none()) {
        Ruling::Wait(
            format!("something may still run on Node {name}, so it is given time to heartbeat"),
            doubt,
        )
    } else {
        Ruling::Delete(node)
    }
}

/// Whether the Node has the instance's ID, or for want of an ID to compare, other proof.
pub(super) fn may_be_owed(debt: &Debt, node: &Node) -> bool {
    let name = node.metadata.name.as_ref();
    match (&debt.provider_id, &node.spec.provider_id) {
        (Some(ours), Some(its)) => ours == its,
        // A Node that is older than the Machine was registered by something else, whatever it is called.
        (_, None) if debt.registers_as.as_ref() == name && created(node) >= debt.machine_created.into() => {
            true
        }
        _ => debt.node_name.as_ref() == name && is_known(debt, node),
    }
}

pub(super) fn whose(debt: &Debt, nodes: &[Arc<Node>], machines: &[Arc<Machine>]) -> Match {
    let is_rival = |other: &Machine, node: &Node| {
        let is_member = other.cluster_name() == debt.cluster();
        let has_id = |id: &Option<ProviderId>| id.is_some() && claimed_id(other) == id.as_ref();
        let claims_it = if node.spec.provider_id.is_some() {
            has_id(&node.spec.provider_id) && (is_member || node.is_marked_for(other))
        } else {
            is_member
                && (has_id(&debt.provider_id)
                    || node.is_marked_for(other)
                    || goes_by(other, &node.name_any()))
        };
        claims_it && !is_debtor(debt, other)
    };
    identify(nodes, debt.control_plane, machines, is_rival)
}

/// A rival that is being deleted can be relied on only if the Node has its mark, which one Machine at most can say.
fn is_kept_by_another(debt: &Debt, Evidence { nodes, machines, .. }: &Evidence) -> bool {
    let is_reliable = |machine: &&Arc<Machine>| {
        !machine.is_deleting()
            || !machine.is_past_finalizer(FINALIZER) && nodes.iter().any(|node| node.is_marked_for(machine))
    };
    let reliable: Vec<_> = machines.iter().filter(is_reliable).cloned().collect();
    matches!(whose(debt, nodes, &reliable), Match::NotOurs(_))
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

/// Whether a Lease that changed at this time did so after the instance's end.
pub(super) fn is_after_end(debt: &Debt, changed_at: Option<Timestamp>) -> bool {
    changed_at.is_some_and(|at| clock::remaining(debt.since.into(), LEEWAY, at).is_none())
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
    let newborn = clock::remaining(created(node), patience, *now).filter(|_| !is_known(debt, node));
    newborn.max(heartbeat.and_then(|beat| beat.may_resume_for(*connected_for)))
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_with_only_the_name_must_be_of_the_right_age_and_prove_silent() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let debt = json!({
            "clusterNamespace": "n", "clusterName": "c", "machineName": "m", "machineUID": "m", "registersAs": "a",
            "machineCreated": at(100).to_string(), "since": at(200).to_string(), "confirmed": true,
        });
        let debt: Debt = serde_json::from_value(debt).unwrap();
        for (case, created, heartbeat, now, expected) in [
            ("older than the Machine", 99, None, 300, "Nothing"),
            ("its own, and silent", 110, Some(195), 240, "Delete"),
            ("its own, perhaps", 110, Some(195), 210, "Wait"),
            ("a successor's, yet to heartbeat", 230, None, 231, "Wait"),
            ("a successor's", 230, Some(232), 271, "Spare"),
            ("a last request's", 201, None, 242, "Delete"),
            ("too late to be a last request's", 321, None, 400, "Spare"),
        ] {
            let node = json!({"metadata": {"name": "a", "creationTimestamp": at(created).to_string()}});
            let mut nodes = vec![Arc::new(serde_json::from_value(node).unwrap())];
            nodes.retain(|node| may_be_owed(&debt, node));
            let heartbeat = heartbeat.map(|second| Heartbeat {
                changed_at: Some(at(second)),
                unchanged_for: clock::elapsed(at(second), at(now)),
                lasts: LEASE_DURATION,
            });
            let evidence =
                Evidence { nodes, machines: vec![], heartbeat, connected_for: Duration::MAX, now: at(now) };
            let ruling = format!("{:?}", rule(&debt, Occasion::Posthumous, &evidence));
            assert!(ruling.starts_with(expected), "{case}: {ruling}");
        }
    }
}
