//! Which Node is a Machine's, and how it is doing.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_actuator::Report;
use machinist_api::{
    Machine, ProviderId,
    condition::{Truth, reasons, types},
    machine::{MachineStatus, NodeRef},
};

use super::{Pass, node_marks};
use crate::{cache::Key, error::Result, findings::Verdict, meta::MetaExt, workload::Node};

/// Reports on the Node. Only with the actuator's word in `instance` does it bind one, or write to it.
pub(super) async fn sync(pass: &mut Pass<'_>, instance: Option<&Report>) -> Result<()> {
    let Some(id) = pass.machine.spec.provider_id.clone().filter(|_| pass.status.is_provisioned()) else {
        let message = format!("waiting for {} to be provisioned", pass.machine.spec.infrastructure_ref);
        set_both(pass, &not_yet(pass, message));
        return Ok(());
    };
    let connection = match pass.link.connection() {
        Ok(connection) => connection,
        Err(outage) => {
            for type_ in [types::NODE_READY, types::NODE_HEALTHY] {
                pass.findings.blind(type_, reasons::CONNECTION_DOWN, "the cluster's Nodes", &outage);
            }
            return Ok(());
        }
    };
    let nodes = connection.nodes.find(&Key::ProviderId(id.clone()));
    let mut node = match identify(&pass.machine, nodes, &other_claimants(pass, &id)) {
        Match::Ours(node) if instance.is_some() || pass.status.node_ref == Some(reference(&node)) => node,
        Match::Ambiguous(why) | Match::NotOurs(why) => {
            set_both(pass, &Verdict::unknown(reasons::NODE_CONFLICT, why));
            return Ok(());
        }
        Match::Ours(_) | Match::None => {
            let verdict = match &pass.status.node_ref {
                Some(gone) => {
                    Verdict::no(reasons::NODE_DELETED, format!("Node {} has been deleted", gone.name))
                }
                None => not_yet(pass, format!("waiting for a Node with spec.providerID {id}")),
            };
            set_both(pass, &verdict);
            return Ok(());
        }
    };

    pass.status.node_ref = Some(reference(&node));
    pass.status.node_info.clone_from(&node.status.node_info);
    pass.findings.set(types::NODE_READY, readiness(&node));
    pass.findings.set(types::NODE_HEALTHY, health(&node));
    match instance {
        Some(instance) => {
            connection
                .nodes
                .update(&mut node, |node| node_marks::apply(node, &pass.machine, instance.interruptible))
                .await
        }
        None => Ok(()),
    }
}

/// What the Nodes that have a Machine's provider ID are to it.
#[derive(Debug, PartialEq)]
pub(super) enum Match {
    None,
    Ours(Arc<Node>),
    /// There is one, and it is not this Machine's to touch.
    NotOurs(String),
    /// There is no telling.
    Ambiguous(String),
}

/// `claimants` are the other Machines whose instances have the same ID. Names play no part: they get reused.
pub(super) fn identify(machine: &Machine, mut nodes: Vec<Arc<Node>>, claimants: &[Arc<Machine>]) -> Match {
    if nodes.len() > 1 {
        let mut names: Vec<_> = nodes.iter().map(|node| node.name_any()).collect();
        names.sort();
        return Match::Ambiguous(format!(
            "Nodes {} have the same provider ID; delete the wrong one",
            names.join(" and ")
        ));
    }
    let Some(node) = nodes.pop() else { return Match::None };
    if node.is_control_plane() && !machine.is_control_plane() {
        return Match::NotOurs(format!(
            "Node {} is part of the control plane, and this Machine is not",
            node.name_any()
        ));
    }
    // The first to mark a Node keeps it. But it may not take the Node down while another instance has that ID.
    let rival = claimants.iter().find(|other| {
        node.is_marked_for(other) || machine.is_deleting() && other.cluster_name() == machine.cluster_name()
    });
    match rival {
        Some(rival) => {
            Match::NotOurs(format!("Machine {} also claims Node {}", rival.name_any(), node.name_any()))
        }
        None => Match::Ours(node),
    }
}

pub(super) fn other_claimants(pass: &Pass<'_>, id: &ProviderId) -> Vec<Arc<Machine>> {
    let has_instance = |status: &MachineStatus| {
        status.is_provisioned() && !status.conditions.is_true(types::INSTANCE_REMOVED)
    };
    let mut machines = pass.context.machines.find(&Key::ProviderId(id.clone()));
    machines
        .retain(|other| other.uid() != pass.machine.uid() && other.status.as_ref().is_some_and(has_instance));
    machines.sort_by_key(|other| other.name_any());
    machines
}

fn reference(node: &Node) -> NodeRef {
    NodeRef { name: node.name_any() }
}

fn not_yet(pass: &Pass<'_>, message: String) -> Verdict {
    if pass.machine.is_deleting() {
        Verdict::unknown(reasons::NODE_DOES_NOT_EXIST, "no Node was ever bound")
    } else {
        Verdict::unknown(reasons::INSPECTION_FAILED, message)
    }
}

fn set_both(pass: &mut Pass<'_>, verdict: &Verdict) {
    pass.findings.set(types::NODE_READY, verdict.clone());
    pass.findings.set(types::NODE_HEALTHY, verdict.clone());
}

fn readiness(node: &Node) -> Verdict {
    check(
        node,
        &[("Ready", "True")],
        [reasons::NODE_READY, reasons::NODE_NOT_READY, reasons::NODE_READY_UNKNOWN],
    )
}

fn health(node: &Node) -> Verdict {
    let good =
        [("Ready", "True"), ("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False")];
    check(node, &good, [reasons::NODE_HEALTHY, reasons::NODE_NOT_HEALTHY, reasons::NODE_HEALTHY_UNKNOWN])
}

fn check(node: &Node, expectations: &[(&str, &str)], reasons: [&str; 3]) -> Verdict {
    let complaints = expectations.iter().filter_map(|(type_, good)| {
        let (status, why) = match node.status.conditions.iter().find(|condition| condition.type_ == *type_) {
            Some(condition) if condition.status == *good => return None,
            Some(condition) => (
                if matches!(&*condition.status, "True" | "False") { Truth::False } else { Truth::Unknown },
                if condition.message.is_empty() { &*condition.status } else { &*condition.message },
            ),
            None => (Truth::Unknown, "not reported yet"),
        };
        Some((status, format!("* Node.{type_}: {why}")))
    });
    Verdict::worst(complaints, reasons)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn machine(metadata: Value) -> Arc<Machine> {
        let mut machine = Machine::new("", machinist_api::machine::MachineSpec::default());
        machine.metadata = serde_json::from_value(metadata).unwrap();
        Arc::new(machine)
    }

    fn node(content: Value) -> Arc<Node> {
        Arc::new(serde_json::from_value(content).unwrap())
    }

    #[test]
    fn a_node_is_ours_only_if_nothing_else_has_a_claim() {
        let (worker, other) = (machine(json!({"name": "m"})), machine(json!({"name": "other"})));
        let deleting = machine(json!({"name": "m", "deletionTimestamp": "2026-01-01T00:00:00Z"}));
        let master = machine(json!({"name": "m", "labels": {"cluster.x-k8s.io/control-plane": ""}}));
        let role = json!({"node-role.kubernetes.io/control-plane": ""});
        let plain = node(json!({}));
        let marked = |name| node(json!({"metadata": {"annotations": {"cluster.x-k8s.io/machine": name}}}));
        let control_plane = node(json!({"metadata": {"labels": role}}));
        let copied = json!({"cluster.x-k8s.io/labels-from-machine": "node-role.kubernetes.io/control-plane"});
        let labelled_by_us = node(json!({"metadata": {"labels": role, "annotations": copied}}));
        let others = [other];
        for (case, machine, node, claimants, is_ours) in [
            ("unclaimed", &worker, plain.clone(), &[][..], true),
            ("marked for a Machine that is gone", &worker, marked("other"), &[], true),
            ("marked for a live Machine", &worker, marked("other"), &others, false),
            ("marked for us first", &worker, marked("m"), &others, true),
            ("ours to keep but not to delete", &deleting, marked("m"), &others, false),
            ("control plane, to a worker", &worker, control_plane.clone(), &[], false),
            ("control plane, to its own", &master, control_plane, &[], true),
            ("role copied from the Machine", &worker, labelled_by_us, &[], true),
        ] {
            assert_eq!(matches!(identify(machine, vec![node], claimants), Match::Ours(_)), is_ours, "{case}");
        }
        assert!(matches!(identify(&worker, vec![plain.clone(), plain], &[]), Match::Ambiguous(_)));
    }

    #[test]
    fn health_needs_every_condition_and_readiness_only_one() {
        let ready = json!({"type": "Ready", "status": "True"});
        let quiet = node(json!({"status": {"conditions": [ready]}}));
        assert_eq!((readiness(&quiet).status, health(&quiet).status), (Truth::True, Truth::Unknown));
        let full = node(
            json!({"status": {"conditions": [ready, {"type": "DiskPressure", "status": "True", "message": "full"}]}}),
        );
        assert_eq!(health(&full).reason, "NodeNotHealthy");
        assert!(health(&full).message.contains("* Node.DiskPressure: full"));
    }
}
