//! Which Node is a Machine's, and how it is doing.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_actuator::Report;
use machinist_api::{
    Machine, Name, ProviderId,
    condition::{Truth, reasons, types},
    machine::NodeRef,
};
use machinist_runtime::{error::Result, meta::MetaExt};

use super::{Scope, lookalike, node_metadata};
use crate::{
    index::Key,
    node::ownership::{NodeMatch, claimed_id, identify},
    reconcile::result::ConditionValue,
    workload::{Connection, Node},
};

/// Reports on the Node. Only with the actuator's word in `instance` does it bind one, or write to it.
pub(super) async fn sync(scope: &mut Scope<'_>, instance: Option<&Report>) -> Result<()> {
    let Some(id) = scope.machine.spec.provider_id.clone().filter(|_| scope.status.is_provisioned()) else {
        let message = format!("waiting for {} to be provisioned", scope.machine.spec.infrastructure_ref);
        set_both(scope, &not_yet(scope, message));
        return Ok(());
    };
    let connection = match scope.connection() {
        Ok(connection) => connection,
        Err(outage) => {
            for type_ in [types::NODE_READY, types::NODE_HEALTHY] {
                scope.result.set_unreadable(type_, reasons::CONNECTION_DOWN, "the cluster's Nodes", &outage);
            }
            return Ok(());
        }
    };
    let key = Key::ProviderId(id.clone());
    let mut node =
        match bind(&scope.machine, &connection.nodes.find(&key), &scope.context.machines.find(&key)) {
            NodeMatch::Ours(node)
                if instance.is_some() || scope.status.node_ref == Some(reference(&node)) =>
            {
                node
            }
            NodeMatch::Ambiguous(why) | NodeMatch::NotOurs(why) => {
                set_both(scope, &ConditionValue::unknown(reasons::NODE_CONFLICT, why));
                return Ok(());
            }
            NodeMatch::Ours(_) | NodeMatch::None => {
                let verdict = match &scope.status.node_ref {
                    Some(bound) => unmatched(scope, &connection, bound, &id),
                    None => awaited(scope, &id),
                };
                set_both(scope, &verdict);
                return Ok(());
            }
        };

    scope.status.node_ref = Some(reference(&node));
    scope.status.node_info.clone_from(&node.status.node_info);
    scope.result.set_condition(types::NODE_READY, readiness(&node));
    scope.result.set_condition(types::NODE_HEALTHY, health(&node));
    match instance {
        Some(instance) => {
            let mark = |node: &mut Node| {
                node_metadata::apply(node, &scope.machine, instance.interruptible);
                node_metadata::set_outdated(
                    node,
                    scope.up_to_date.as_ref().is_some_and(|it| it.is_superseded),
                );
            };
            connection.nodes.update(&mut node, mark).await
        }
        None => Ok(()),
    }
}

/// The first to mark a Node keeps it. But it may not take the Node down while another instance has that ID.
fn bind(machine: &Machine, nodes: &[Arc<Node>], with_same_id: &[Arc<Machine>]) -> NodeMatch {
    identify(nodes, machine.is_control_plane(), with_same_id, |other, node| {
        let shares_cluster = other.cluster_name() == machine.cluster_name();
        other.uid() != machine.uid()
            && claimed_id(other).is_some()
            && (node.is_annotated_for(other) || machine.is_deleting() && shares_cluster)
    })
}

/// What has become of the Node that was bound, now that no Node has the Machine's ID.
fn unmatched(scope: &Scope<'_>, connection: &Connection, bound: &NodeRef, id: &ProviderId) -> ConditionValue {
    let name = &bound.name;
    match connection.nodes.get(&Name::new("", name)).map(|node| connection.nodes.api.require_valid(node)) {
        Some(Err(error)) => ConditionValue::unknown(reasons::INSPECTION_FAILED, error.to_string()),
        Some(Ok(node)) if node.is_annotated_for(&scope.machine) => ConditionValue::unknown(
            reasons::NODE_CONFLICT,
            format!("Node {name} was bound, but its provider ID is not {id}"),
        ),
        Some(Ok(_)) | None => {
            ConditionValue::no(reasons::NODE_DELETED, format!("Node {name} has been deleted"))
        }
    }
}

/// What is in the way of a Machine that has no Node yet, if anything can be seen to be.
fn awaited(scope: &Scope<'_>, id: &ProviderId) -> ConditionValue {
    let waiting = format!("waiting for a Node with spec.providerID {id}");
    if let Some(why) = lookalike::unproven(scope) {
        return not_yet(scope, format!("{waiting}; {why}"));
    }
    let Some(node) = lookalike::find(scope, |_| true) else { return not_yet(scope, waiting) };
    let (name, other) = (node.name_any(), node.spec.provider_id.as_ref().map_or("", ProviderId::as_str));
    let clash = format!("Node {name} has this Machine's name or address, but belongs to instance {other}");
    ConditionValue::unknown(
        reasons::NODE_CONFLICT,
        format!("{waiting}; {clash}; if that is gone, delete the Node"),
    )
}

fn reference(node: &Node) -> NodeRef {
    NodeRef { name: node.name_any() }
}

fn not_yet(scope: &Scope<'_>, message: String) -> ConditionValue {
    if scope.machine.is_deleting() {
        ConditionValue::unknown(reasons::NODE_DOES_NOT_EXIST, "no Node was ever bound")
    } else {
        ConditionValue::unknown(reasons::INSPECTION_FAILED, message)
    }
}

fn set_both(scope: &mut Scope<'_>, verdict: &ConditionValue) {
    scope.result.set_condition(types::NODE_READY, verdict.clone());
    scope.result.set_condition(types::NODE_HEALTHY, verdict.clone());
}

fn readiness(node: &Node) -> ConditionValue {
    check(
        node,
        &[("Ready", "True")],
        [reasons::NODE_READY, reasons::NODE_NOT_READY, reasons::NODE_READY_UNKNOWN],
    )
}

fn health(node: &Node) -> ConditionValue {
    let good =
        [("Ready", "True"), ("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False")];
    check(node, &good, [reasons::NODE_HEALTHY, reasons::NODE_NOT_HEALTHY, reasons::NODE_HEALTHY_UNKNOWN])
}

fn check(node: &Node, expectations: &[(&str, &str)], reasons: [&str; 3]) -> ConditionValue {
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
    ConditionValue::worst(complaints, reasons)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn machine(metadata: Value) -> Arc<Machine> {
        let mut machine = Machine::new("", machinist_api::machine::MachineSpec::default());
        machine.metadata = serde_json::from_value(metadata).unwrap();
        (machine.metadata.namespace, machine.metadata.uid) =
            (Some("n".into()), machine.metadata.name.clone());
        crate::node::ownership::set_reported_id(&mut machine, &ProviderId::new("id").unwrap());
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
        let marked = |name| {
            node(
                json!({"metadata": {"annotations": {"cluster.x-k8s.io/machine": name, "cluster.x-k8s.io/cluster-namespace": "n"}}}),
            )
        };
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
            assert_eq!(matches!(bind(machine, &[node], claimants), NodeMatch::Ours(_)), is_ours, "{case}");
        }
        assert!(matches!(bind(&worker, &[plain.clone(), plain], &[]), NodeMatch::Ambiguous(_)));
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
