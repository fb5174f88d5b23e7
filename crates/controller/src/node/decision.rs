//! Whether a Node may be deleted, as a plain function of the debt and the evidence.

use std::{fmt, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::{
    Machine, ProviderId, machine::FINALIZER, tombstone::NodeTombstoneSpec as PendingDeletion,
};
use machinist_runtime::{
    clock,
    meta::MetaExt,
    text::{join_first_few, one_line},
};

use crate::{
    node::ownership::{NodeMatch, claimed_id, identify, may_have_instance},
    workload::{Heartbeat, LEASE_DURATION, Node},
};

/// How long after its instance's end a Node can still be that instance's.
pub(super) const LATE_WINDOW: Duration = Duration::from_mins(2);
/// A second that a stored time has lost, and one for an API server's clock to be ahead.
const LEEWAY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Freshness {
    /// We watched the instance go, just now, so nothing can have taken its place.
    JustNow,
    /// It went some time ago, or while we were not looking.
    Earlier,
    /// The same, and its Machine has gone too.
    MachineGone,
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
pub(super) enum Decision {
    Nothing,
    Delete(Arc<Node>),
    Spare(String),
    /// It is claimed, but only by Machines that are being deleted, and each of those may leave it to the other.
    Contested(String),
    Wait(String, Option<Duration>),
    /// Nothing confirmed the instance gone, and its heartbeat is good for this long.
    Heartbeats(String, Duration),
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nothing => f.write_str("there is no Node"),
            Self::Delete(node) => write!(f, "delete Node {}", node.name_any()),
            Self::Spare(why) => write!(f, "keep it: {}", one_line(why)),
            Self::Contested(why) | Self::Wait(why, _) | Self::Heartbeats(why, _) => {
                write!(f, "wait: {}", one_line(why))
            }
        }
    }
}

pub(super) fn rule(pending: &PendingDeletion, freshness: Freshness, evidence: &Evidence) -> Decision {
    let node = match whose(pending, &evidence.nodes, &evidence.machines) {
        NodeMatch::None => return Decision::Nothing,
        NodeMatch::NotOurs(why) if is_kept_by_another(pending, evidence) => return Decision::Spare(why),
        NodeMatch::NotOurs(why) => return Decision::Contested(format!("{why}, and is being deleted")),
        NodeMatch::Ambiguous(why) => return Decision::Wait(why, None),
        NodeMatch::Ours(node) if is_plain(pending, freshness, &node) => return Decision::Delete(node),
        NodeMatch::Ours(node) => node,
    };
    let (name, appeared) = (node.name_any(), created(&*node));
    if clock::remaining(pending.since.into(), LATE_WINDOW, appeared).is_none() {
        return Decision::Spare(format!("Node {name} registered long after the instance had gone"));
    }
    // A Machine that is unsure of its instance does not let go. It waits below for the heartbeat to end.
    let may_let_go = pending.confirmed || freshness == Freshness::MachineGone;
    if may_let_go && evidence.heartbeat.is_some_and(|beat| is_after_end(pending, beat.changed_at)) {
        return Decision::Spare(format!(
            "Node {name} has heartbeated since {}, so something runs there",
            pending.since
        ));
    }

    let doubt = doubt(pending, &node, evidence);
    let heartbeats = evidence.heartbeat.is_some_and(|beat| beat.valid_for().is_some());
    if let Some(doubt) = doubt.filter(|_| heartbeats && !pending.confirmed) {
        return Decision::Heartbeats(format!("Node {name} still heartbeats"), doubt);
    }

    let (heirs, is_known) = (possible_heirs(pending, &node, &evidence.machines), is_known(pending, &node));
    let waiting_for = |heirs: Vec<&Machine>| {
        let names = join_first_few(heirs.iter().map(|heir| heir.name_any()), ", ");
        format!(
            "Node {name} may belong to one of these Machines, so they must first get a provider ID or go: {names}"
        )
    };
    let earlier: Vec<_> = heirs.iter().copied().filter(|heir| created(*heir) <= appeared).collect();
    if !is_known && !earlier.is_empty() {
        Decision::Wait(waiting_for(earlier), None)
    } else if doubt.is_some() && !heirs.is_empty() {
        // An heir with the same name heartbeats on the old Node, and makes no new one.
        Decision::Wait(waiting_for(heirs), doubt)
    } else if doubt.is_some() && (!pending.confirmed || !is_known && node.spec.provider_id.is_none()) {
        Decision::Wait(
            format!("something may still run on Node {name}, so it is given time to heartbeat"),
            doubt,
        )
    } else {
        Decision::Delete(node)
    }
}

/// Whether the Node has the instance's ID, or for want of an ID to compare, other proof.
pub(super) fn may_be_owed(pending: &PendingDeletion, node: &Node) -> bool {
    let name = node.metadata.name.as_ref();
    match (&pending.provider_id, &node.spec.provider_id) {
        (Some(ours), Some(its)) => ours == its,
        // A Node that is older than the Machine was registered by something else, whatever it is called.
        (_, None)
            if pending.registers_as.as_ref() == name && created(node) >= pending.machine_created.into() =>
        {
            true
        }
        _ => pending.node_name.as_ref() == name && is_known(pending, node),
    }
}

pub(super) fn whose(pending: &PendingDeletion, nodes: &[Arc<Node>], machines: &[Arc<Machine>]) -> NodeMatch {
    let is_rival = |other: &Machine, node: &Node| {
        let is_member = other.cluster_name() == pending.cluster();
        let has_id = |id: &Option<ProviderId>| id.is_some() && claimed_id(other) == id.as_ref();
        let claims_it = if node.spec.provider_id.is_some() {
            has_id(&node.spec.provider_id) && (is_member || node.is_annotated_for(other))
        } else {
            is_member
                && (has_id(&pending.provider_id)
                    || node.is_annotated_for(other)
                    || goes_by(other, &node.name_any()))
        };
        claims_it && !is_debtor(pending, other)
    };
    identify(nodes, pending.control_plane, machines, is_rival)
}

/// A rival that is being deleted can be relied on only if the Node has its mark, which one Machine at most can say.
fn is_kept_by_another(pending: &PendingDeletion, Evidence { nodes, machines, .. }: &Evidence) -> bool {
    let is_reliable = |machine: &&Arc<Machine>| {
        !machine.is_deleting()
            || !machine.is_past_finalizer(FINALIZER)
                && nodes.iter().any(|node| node.is_annotated_for(machine))
    };
    let reliable: Vec<_> = machines.iter().filter(is_reliable).cloned().collect();
    matches!(whose(pending, nodes, &reliable), NodeMatch::NotOurs(_))
}

/// Whether we saw or marked this very Node while the instance ran.
pub(super) fn is_known(pending: &PendingDeletion, node: &Node) -> bool {
    pending.node_uid.is_some() && pending.node_uid == node.metadata.uid
        || node.annotated_machine() == Some(pending.cluster().sibling(&pending.machine_name))
}

/// The ordinary case, which takes no further evidence.
pub(super) fn is_plain(pending: &PendingDeletion, freshness: Freshness, node: &Node) -> bool {
    pending.confirmed && freshness == Freshness::JustNow && is_known(pending, node)
}

/// Whether a Lease that changed at this time did so after the instance's end.
pub(super) fn is_after_end(pending: &PendingDeletion, changed_at: Option<Timestamp>) -> bool {
    changed_at.is_some_and(|at| clock::remaining(pending.since.into(), LEEWAY, at).is_none())
}

/// The Machines whose instances may have taken over the ID, or the name, without our having heard.
fn possible_heirs<'a>(
    pending: &PendingDeletion,
    node: &Node,
    machines: &'a [Arc<Machine>],
) -> Vec<&'a Machine> {
    let can_be_reused = node.spec.provider_id.as_ref().is_none_or(ProviderId::can_be_reused);
    let is_heir = |other: &&Machine| {
        other.cluster_name() == pending.cluster()
            && may_have_instance(other)
            && claimed_id(other).is_none()
            && !is_debtor(pending, other)
    };
    machines.iter().map(AsRef::as_ref).filter(is_heir).filter(|_| can_be_reused).collect()
}

/// How much longer a live kubelet could stay as silent as this one has been.
fn doubt(
    pending: &PendingDeletion,
    node: &Node,
    Evidence { heartbeat, connected_for, now, .. }: &Evidence,
) -> Option<Duration> {
    let patience = heartbeat.map_or(LEASE_DURATION, |beat| beat.lasts.min(LEASE_DURATION));
    let newborn = clock::remaining(created(node), patience, *now).filter(|_| !is_known(pending, node));
    newborn.max(heartbeat.and_then(|beat| beat.may_resume_for(*connected_for)))
}

fn is_debtor(pending: &PendingDeletion, machine: &Machine) -> bool {
    machine.metadata.uid.as_ref() == Some(&pending.machine_uid)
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
        let pending = json!({
            "clusterNamespace": "n", "clusterName": "c", "machineName": "m", "machineUID": "m", "registersAs": "a",
            "machineCreated": at(100).to_string(), "since": at(200).to_string(), "confirmed": true,
        });
        let pending: PendingDeletion = serde_json::from_value(pending).unwrap();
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
            nodes.retain(|node| may_be_owed(&pending, node));
            let heartbeat = heartbeat.map(|second| Heartbeat {
                changed_at: Some(at(second)),
                unchanged_for: clock::elapsed(at(second), at(now)),
                lasts: LEASE_DURATION,
            });
            let evidence =
                Evidence { nodes, machines: vec![], heartbeat, connected_for: Duration::MAX, now: at(now) };
            let decision = format!("{:?}", rule(&pending, Freshness::MachineGone, &evidence));
            assert!(decision.starts_with(expected), "{case}: {decision}");
        }
    }
}
