//! Decides whether the Node of a removed instance may be deleted. This module does no I/O.
//!
//! The danger is to delete a Node that a running instance still uses. That can happen in two ways:
//!
//! - The instance is not really gone. Then the Node still heartbeats.
//! - A successor has taken over the Node. A successor is a new instance that has been given the old
//!   instance's provider ID or name.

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
    node::ownership::{self, claimed_id, may_have_instance},
    workload::{Heartbeat, LEASE_DURATION, Node},
};

/// A Node that registers up to this long after the instance is gone can still belong to that instance.
pub(super) const LATE_NODE_WINDOW: Duration = Duration::from_mins(2);
/// Stored times are rounded down to a second, and an API server's clock may be ahead by another second.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(2);

/// When the instance ended. The longer ago, the more likely there is a successor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum InstanceEnd {
    /// The controller has just seen the instance go from running to gone, so there is no successor yet.
    JustNow,
    /// The instance was removed some time ago, or while the controller was not watching.
    Earlier,
    /// Like `Earlier`, and the Machine no longer exists.
    MachineGone,
}

/// The observations that [`decide`] works from.
pub(super) struct Evidence {
    /// One [candidate](is_candidate) Node. A host that comes back under a new name leaves two Nodes with one provider
    /// ID, and each gets its own decision.
    pub node: Arc<Node>,
    /// See [`may_be_another_host`].
    pub may_be_another_host: bool,
    /// The Machines that may claim the Node. Outside the [fast path](is_fast_path), this also includes all
    /// Machines of the Cluster.
    pub machines: Vec<Arc<Machine>>,
    /// The Node's heartbeat. `None` if the Node has no Lease, and on the fast path.
    pub heartbeat: Option<Heartbeat>,
    /// How long the workload cluster has been reachable without an outage.
    pub connected_for: Duration,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    Delete,
    /// The Node must not be deleted, for the given reason. This decision is final.
    Keep(String),
    /// Other Machines claim the Node, but they are being deleted too. If each Machine left the Node to the
    /// other, none would delete it.
    Contested(String),
    /// It is too early to decide. Holds the reason, and the time to wait if the wait has a known end.
    Wait(String, Option<Duration>),
    /// The instance is not confirmed gone, and the Node still heartbeats. Holds the reason and the time to
    /// wait.
    Heartbeating(String, Duration),
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Delete => f.write_str("delete the Node"),
            Self::Keep(why) => write!(f, "keep the Node: {}", one_line(why)),
            Self::Contested(why) | Self::Wait(why, _) | Self::Heartbeating(why, _) => {
                write!(f, "wait: {}", one_line(why))
            }
        }
    }
}

/// Decides what to do with the Node that `pending` describes.
pub(super) fn decide(pending: &PendingDeletion, instance_end: InstanceEnd, evidence: &Evidence) -> Decision {
    let node = &*evidence.node;
    match other_claim(pending, node, &evidence.machines) {
        Some(why) if is_kept_by_another(pending, evidence) => return Decision::Keep(why),
        Some(why) => return Decision::Contested(format!("{why}, and is being deleted")),
        None if is_fast_path(pending, instance_end, node) && !evidence.may_be_another_host => {
            return Decision::Delete;
        }
        None => {}
    }
    let (name, node_created) = (node.name_any(), created(node));
    if clock::remaining(pending.since.into(), LATE_NODE_WINDOW, node_created).is_none() {
        return Decision::Keep(format!("Node {name} registered long after the instance was gone"));
    }
    // A heartbeat after the instance was confirmed gone shows that something runs on the Node, so the Node is
    // kept. Without that confirmation, the heartbeat may come from the Machine's own instance. The Machine
    // must then keep its finalizer, so it waits below until the heartbeat stops.
    let may_keep_node = pending.confirmed || instance_end == InstanceEnd::MachineGone;
    if may_keep_node
        && evidence.heartbeat.is_some_and(|heartbeat| is_after_instance_gone(pending, heartbeat.changed_at))
    {
        return Decision::Keep(format!(
            "Node {name} has sent a heartbeat since {}, so a kubelet still runs there",
            pending.since
        ));
    }

    let time_left = remaining_heartbeat_wait(pending, node, evidence);
    let is_heartbeating = evidence.heartbeat.is_some_and(|heartbeat| heartbeat.valid_for().is_some());
    if let Some(time_left) = time_left.filter(|_| is_heartbeating && !pending.confirmed) {
        return Decision::Heartbeating(format!("Node {name} still sends heartbeats"), time_left);
    }

    let successors = possible_successors(pending, node, &evidence.machines);
    let is_known = is_known_node(pending, node);
    let waiting_for = |successors: Vec<&Machine>| {
        let names = join_first_few(successors.iter().map(|successor| successor.name_any()), ", ");
        format!(
            "Node {name} may belong to one of these Machines, so they must first get a provider ID or be \
             deleted: {names}"
        )
    };
    // Only a Machine that is older than the Node can have registered the Node.
    let older: Vec<_> =
        successors.iter().copied().filter(|successor| created(*successor) <= node_created).collect();
    if !is_known && !older.is_empty() {
        Decision::Wait(waiting_for(older), None)
    } else if time_left.is_some() && !successors.is_empty() {
        // A successor with the same name does not register a new Node. It heartbeats on the old Node.
        Decision::Wait(waiting_for(successors), time_left)
    } else if time_left.is_some()
        && (!pending.confirmed
            || evidence.may_be_another_host && evidence.heartbeat.is_some()
            || !is_known && node.spec.provider_id.is_none())
    {
        Decision::Wait(
            format!("Node {name} may still be in use; waiting to see whether it sends a heartbeat"),
            time_left,
        )
    } else {
        Decision::Delete
    }
}

/// Whether the Node may be the instance's Node. The provider IDs decide if both sides have one. Otherwise the
/// Node's name must match, and a second fact must support the match.
pub(super) fn is_candidate(pending: &PendingDeletion, node: &Node) -> bool {
    let name = node.metadata.name.as_ref();
    match (&pending.provider_id, &node.spec.provider_id) {
        (Some(ours), Some(theirs)) => ours == theirs,
        // A Node that is older than the Machine was registered by another instance, even if the name matches.
        (_, None)
            if pending.registers_as.as_ref() == name && created(node) >= pending.machine_created.into() =>
        {
            true
        }
        _ => pending.node_name.as_ref() == name && is_known_node(pending, node),
    }
}

/// Returns why a candidate is not the instance's Node, if another Machine claims it or it is part of the control plane.
pub(super) fn other_claim(
    pending: &PendingDeletion,
    node: &Node,
    machines: &[Arc<Machine>],
) -> Option<String> {
    let is_claimed_by = |other: &Machine| {
        let is_in_cluster = other.cluster_name() == pending.cluster();
        let has_id = |id: &Option<ProviderId>| id.is_some() && claimed_id(other) == id.as_ref();
        let claims_it = if node.spec.provider_id.is_some() {
            has_id(&node.spec.provider_id) && (is_in_cluster || node.is_annotated_for(other))
        } else {
            is_in_cluster
                && (has_id(&pending.provider_id)
                    || node.is_annotated_for(other)
                    || has_name_or_address(other, &node.name_any()))
        };
        claims_it && !is_same_machine(pending, other)
    };
    ownership::other_claim(node, pending.control_plane, machines, is_claimed_by)
}

/// Whether the Node can be left to another Machine that claims it. If that Machine is being deleted too, the
/// Node's annotations must name it. They name only one Machine, so two Machines never leave the Node to each
/// other.
fn is_kept_by_another(pending: &PendingDeletion, Evidence { node, machines, .. }: &Evidence) -> bool {
    let is_responsible = |machine: &&Arc<Machine>| {
        !machine.is_deleting() || !machine.is_past_finalizer(FINALIZER) && node.is_annotated_for(machine)
    };
    let responsible: Vec<_> = machines.iter().filter(is_responsible).cloned().collect();
    other_claim(pending, node, &responsible).is_some()
}

/// Whether the controller saw this Node's UID, or annotated this Node, while the instance was running.
pub(super) fn is_known_node(pending: &PendingDeletion, node: &Node) -> bool {
    pending.node_uid.is_some() && pending.node_uid == node.metadata.uid
        || node.annotated_machine() == Some(pending.cluster().sibling(&pending.machine_name))
}

/// Whether the Node is a second Node with the instance's provider ID. It is either the same host under a new name, or
/// another host that has copied the ID. Only its heartbeats after the instance is gone can tell.
pub(super) fn may_be_another_host(
    pending: &PendingDeletion,
    node: &Node,
    candidate_names: &[String],
) -> bool {
    let name = node.name_any();
    match &pending.node_name {
        Some(bound) => *bound != name,
        None => candidate_names.iter().any(|other| *other != name),
    }
}

/// Whether this is the usual case: the Node is known, and its instance was confirmed gone just now. The Node
/// is then deleted without reading its Lease.
pub(super) fn is_fast_path(pending: &PendingDeletion, instance_end: InstanceEnd, node: &Node) -> bool {
    pending.confirmed && instance_end == InstanceEnd::JustNow && is_known_node(pending, node)
}

/// Whether a change to the Node's Lease at `changed_at` happened after the instance was seen gone.
pub(super) fn is_after_instance_gone(pending: &PendingDeletion, changed_at: Option<Timestamp>) -> bool {
    changed_at.is_some_and(|at| clock::remaining(pending.since.into(), CLOCK_TOLERANCE, at).is_none())
}

/// The Machines that have no provider ID yet. Their instances may have been given this Node's provider ID or
/// name.
fn possible_successors<'a>(
    pending: &PendingDeletion,
    node: &Node,
    machines: &'a [Arc<Machine>],
) -> Vec<&'a Machine> {
    let can_be_reused = node.spec.provider_id.as_ref().is_none_or(ProviderId::can_be_reused);
    let may_be_successor = |other: &&Machine| {
        other.cluster_name() == pending.cluster()
            && may_have_instance(other)
            && claimed_id(other).is_none()
            && !is_same_machine(pending, other)
    };
    machines.iter().map(AsRef::as_ref).filter(may_be_successor).filter(|_| can_be_reused).collect()
}

/// How much longer to wait for a heartbeat. `None` means that a running kubelet would have sent one by now.
fn remaining_heartbeat_wait(
    pending: &PendingDeletion,
    node: &Node,
    Evidence { heartbeat, connected_for, now, .. }: &Evidence,
) -> Option<Duration> {
    let lease_duration =
        heartbeat.map_or(LEASE_DURATION, |heartbeat| heartbeat.lease_duration.min(LEASE_DURATION));
    // A Node that has only just registered may not have a Lease yet.
    let first_heartbeat_wait =
        clock::remaining(created(node), lease_duration, *now).filter(|_| !is_known_node(pending, node));
    first_heartbeat_wait.max(heartbeat.and_then(|heartbeat| heartbeat.may_resume_for(*connected_for)))
}

fn is_same_machine(pending: &PendingDeletion, machine: &Machine) -> bool {
    machine.metadata.uid.as_ref() == Some(&pending.machine_uid)
}

fn has_name_or_address(machine: &Machine, name: &str) -> bool {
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
    fn a_node_that_matches_only_by_name_is_deleted_only_if_its_age_fits_and_it_has_no_heartbeat() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let pending = json!({
            "clusterNamespace": "n", "clusterName": "c", "machineName": "m", "machineUID": "m",
            "registersAs": "a", "machineCreated": at(100).to_string(), "since": at(200).to_string(),
            "confirmed": true,
        });
        let pending: PendingDeletion = serde_json::from_value(pending).unwrap();
        for (case, created, heartbeat, now, expected) in [
            ("older than the Machine", 99, None, 300, "NoNode"),
            ("the instance's, heartbeat stopped", 110, Some(195), 240, "Delete"),
            ("perhaps the instance's, recent heartbeat", 110, Some(195), 210, "Wait"),
            ("a successor's, no heartbeat yet", 230, None, 231, "Wait"),
            ("a successor's", 230, Some(232), 271, "Keep"),
            ("registered by the kubelet's last request", 201, None, 242, "Delete"),
            ("registered too late to be the instance's", 321, None, 400, "Keep"),
        ] {
            let node = json!({"metadata": {"name": "a", "creationTimestamp": at(created).to_string()}});
            let node: Arc<Node> = Arc::new(serde_json::from_value(node).unwrap());
            assert_eq!(is_candidate(&pending, &node), expected != "NoNode", "{case}");
            if expected == "NoNode" {
                continue;
            }
            let heartbeat = heartbeat.map(|second| Heartbeat {
                changed_at: Some(at(second)),
                unchanged_for: clock::elapsed(at(second), at(now)),
                lease_duration: LEASE_DURATION,
            });
            let evidence = Evidence {
                node,
                may_be_another_host: false,
                machines: vec![],
                heartbeat,
                connected_for: Duration::MAX,
                now: at(now),
            };
            let decision = format!("{:?}", decide(&pending, InstanceEnd::MachineGone, &evidence));
            assert!(decision.starts_with(expected), "{case}: {decision}");
        }
    }
}
