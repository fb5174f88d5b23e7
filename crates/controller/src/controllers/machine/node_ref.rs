//! Binding a Machine to its Node, and reporting the Node's health.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_actuator::Report;
use machinist_api::{
    Machine, Name, ProviderId,
    condition::{Truth, reasons, types},
    machine::NodeRef,
};
use machinist_runtime::{error::Result, meta::MetaExt, text::join_first_few};

use super::{Scope, node_metadata, similar_nodes};
use crate::{
    index::Key,
    node::{
        drain_changes,
        ownership::{claimed_id, other_claim},
    },
    reconcile::result::ConditionValue,
    workload::{Connection, Node},
};

/// Sets the Machine's conditions about its Node. A Node is bound or updated only if `instance` has a report
/// from the actuator.
pub(super) async fn sync(scope: &mut Scope<'_>, instance: Option<&Report>) -> Result<()> {
    let Some(id) = scope.machine.spec.provider_id.clone().filter(|_| scope.status.is_provisioned()) else {
        let message = format!("waiting for {} to be provisioned", scope.machine.spec.infrastructure_ref);
        set_node_conditions(scope, &condition_without_node(scope, message));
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
        match match_node(&scope.machine, &connection.nodes.find(&key), &scope.context.machines.find(&key)) {
            NodeMatch::Ours(node)
                if instance.is_some() || scope.status.node_ref == Some(node_ref_to(&node)) =>
            {
                node
            }
            NodeMatch::Conflict(why) => {
                set_node_conditions(scope, &ConditionValue::unknown(reasons::NODE_CONFLICT, why));
                return Ok(());
            }
            NodeMatch::Ours(_) | NodeMatch::None => {
                let condition = match &scope.status.node_ref {
                    Some(bound) => condition_for_lost_node(scope, &connection, bound, &id),
                    None => condition_for_awaited_node(scope, &id),
                };
                set_node_conditions(scope, &condition);
                return Ok(());
            }
        };

    scope.status.node_ref = Some(node_ref_to(&node));
    scope.status.node_info.clone_from(&node.status.node_info);
    scope.result.set_condition(types::NODE_READY, readiness(&node));
    scope.result.set_condition(types::NODE_HEALTHY, health(&node));
    match instance {
        Some(instance) => {
            let edit = |node: &mut Node| {
                // The host may come from a deleted Machine.
                drain_changes::undo(node);
                node_metadata::apply(node, &scope.machine, instance.interruptible);
                node_metadata::set_outdated(
                    node,
                    scope.up_to_date.as_ref().is_some_and(|it| it.is_superseded),
                );
            };
            connection.nodes.update(&mut node, edit).await
        }
        None => Ok(()),
    }
}

/// The result of looking for a Machine's Node among the Nodes that have its provider ID.
enum NodeMatch {
    None,
    Ours(Arc<Node>),
    /// There is a Node, but it must not be bound. Holds the reason.
    Conflict(String),
}

/// Finds the Machine's Node. If two Machines have the same provider ID, the Node belongs to the Machine that
/// annotated it first. But that Machine loses the Node when it is deleted, because the other Machine's
/// instance may be using the Node.
fn match_node(machine: &Machine, nodes: &[Arc<Node>], with_same_id: &[Arc<Machine>]) -> NodeMatch {
    let node = match nodes {
        [] => return NodeMatch::None,
        [node] => node,
        several => {
            let names = join_first_few(several.iter().map(|node| node.name_any()), " and ");
            return NodeMatch::Conflict(format!(
                "Nodes {names} have the same provider ID; delete the wrong one"
            ));
        }
    };
    let claim = other_claim(node, machine.is_control_plane(), with_same_id, |other| {
        let shares_cluster = other.cluster_name() == machine.cluster_name();
        other.uid() != machine.uid()
            && claimed_id(other).is_some()
            && (node.is_annotated_for(other) || machine.is_deleting() && shares_cluster)
    });
    claim.map_or_else(|| NodeMatch::Ours(node.clone()), NodeMatch::Conflict)
}

/// The condition for a Machine that had a Node, when no Node has the Machine's provider ID any more.
fn condition_for_lost_node(
    scope: &Scope<'_>,
    connection: &Connection,
    bound: &NodeRef,
    id: &ProviderId,
) -> ConditionValue {
    let name = &bound.name;
    match connection.nodes.get(&Name::new("", name)).map(|node| connection.nodes.api.require_valid(node)) {
        Some(Err(error)) => ConditionValue::unknown(reasons::INSPECTION_FAILED, error.to_string()),
        Some(Ok(node)) if node.is_annotated_for(&scope.machine) => ConditionValue::unknown(
            reasons::NODE_CONFLICT,
            format!("Node {name} is linked to this Machine, but its provider ID is not {id}"),
        ),
        Some(Ok(_)) | None => {
            ConditionValue::no(reasons::NODE_DELETED, format!("Node {name} has been deleted"))
        }
    }
}

/// The condition for a Machine that has no Node yet. It names a similar Node that may be in the way.
fn condition_for_awaited_node(scope: &Scope<'_>, id: &ProviderId) -> ConditionValue {
    let waiting = format!("waiting for a Node with spec.providerID {id}");
    if let Some(why) = similar_nodes::describe_one_without_id(scope) {
        return condition_without_node(scope, format!("{waiting}; {why}"));
    }
    let Some(node) = similar_nodes::find(scope, |_| true) else {
        return condition_without_node(scope, waiting);
    };
    let (name, other) = (node.name_any(), node.spec.provider_id.as_ref().map_or("", ProviderId::as_str));
    let conflict = format!("Node {name} has this Machine's name or address, but belongs to instance {other}");
    ConditionValue::unknown(
        reasons::NODE_CONFLICT,
        format!("{waiting}; {conflict}; if that instance is gone, delete the Node"),
    )
}

fn node_ref_to(node: &Node) -> NodeRef {
    NodeRef { name: node.name_any() }
}

fn condition_without_node(scope: &Scope<'_>, message: String) -> ConditionValue {
    if scope.machine.is_deleting() {
        ConditionValue::unknown(reasons::NODE_DOES_NOT_EXIST, "the Machine never had a Node")
    } else {
        ConditionValue::unknown(reasons::INSPECTION_FAILED, message)
    }
}

fn set_node_conditions(scope: &mut Scope<'_>, condition: &ConditionValue) {
    scope.result.set_condition(types::NODE_READY, condition.clone());
    scope.result.set_condition(types::NODE_HEALTHY, condition.clone());
}

fn readiness(node: &Node) -> ConditionValue {
    summarize_node(
        node,
        &[("Ready", "True")],
        [reasons::NODE_READY, reasons::NODE_NOT_READY, reasons::NODE_READY_UNKNOWN],
    )
}

fn health(node: &Node) -> ConditionValue {
    let expected =
        [("Ready", "True"), ("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False")];
    summarize_node(
        node,
        &expected,
        [reasons::NODE_HEALTHY, reasons::NODE_NOT_HEALTHY, reasons::NODE_HEALTHY_UNKNOWN],
    )
}

/// Compares the Node's conditions with the expected statuses. `reasons` are for True, False and Unknown.
fn summarize_node(node: &Node, expectations: &[(&str, &str)], reasons: [&str; 3]) -> ConditionValue {
    let problems = expectations.iter().filter_map(|(type_, expected)| {
        let (status, why) = match node.status.conditions.iter().find(|condition| condition.type_ == *type_) {
            Some(condition) if condition.status == *expected => return None,
            Some(condition) => (
                if matches!(&*condition.status, "True" | "False") { Truth::False } else { Truth::Unknown },
                if condition.message.is_empty() { &*condition.status } else { &*condition.message },
            ),
            None => (Truth::Unknown, "not reported yet"),
        };
        Some((status, format!("* Node.{type_}: {why}")))
    });
    ConditionValue::worst(problems, reasons)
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
    fn a_node_belongs_to_the_machine_only_if_no_other_machine_claims_it() {
        let (worker, other) = (machine(json!({"name": "m"})), machine(json!({"name": "other"})));
        let deleting = machine(json!({"name": "m", "deletionTimestamp": "2026-01-01T00:00:00Z"}));
        let control_plane_machine =
            machine(json!({"name": "m", "labels": {"cluster.x-k8s.io/control-plane": ""}}));
        let role = json!({"node-role.kubernetes.io/control-plane": ""});
        let plain = node(json!({}));
        let annotated = |name| {
            let keys = json!({"cluster.x-k8s.io/machine": name, "cluster.x-k8s.io/cluster-namespace": "n"});
            node(json!({"metadata": {"annotations": keys}}))
        };
        let control_plane = node(json!({"metadata": {"labels": role}}));
        let copied = json!({"cluster.x-k8s.io/labels-from-machine": "node-role.kubernetes.io/control-plane"});
        let labelled_by_us = node(json!({"metadata": {"labels": role, "annotations": copied}}));
        let others = [other];
        for (case, machine, node, claimants, is_ours) in [
            ("unclaimed", &worker, plain.clone(), &[][..], true),
            ("annotated for a Machine that is gone", &worker, annotated("other"), &[], true),
            ("annotated for a live Machine", &worker, annotated("other"), &others, false),
            ("annotated for us first", &worker, annotated("m"), &others, true),
            ("ours to keep but not to delete", &deleting, annotated("m"), &others, false),
            ("control plane, to a worker", &worker, control_plane.clone(), &[], false),
            ("control plane, to its own", &control_plane_machine, control_plane, &[], true),
            ("role copied from the Machine", &worker, labelled_by_us, &[], true),
        ] {
            assert_eq!(
                matches!(match_node(machine, &[node], claimants), NodeMatch::Ours(_)),
                is_ours,
                "{case}"
            );
        }
        assert!(matches!(match_node(&worker, &[plain.clone(), plain], &[]), NodeMatch::Conflict(_)));
    }

    #[test]
    fn health_needs_every_condition_and_readiness_only_one() {
        let ready = json!({"type": "Ready", "status": "True"});
        let only_ready = node(json!({"status": {"conditions": [ready]}}));
        assert_eq!(
            (readiness(&only_ready).status, health(&only_ready).status),
            (Truth::True, Truth::Unknown)
        );
        let pressure = json!({"type": "DiskPressure", "status": "True", "message": "full"});
        let full = node(json!({"status": {"conditions": [ready, pressure]}}));
        assert_eq!(health(&full).reason, "NodeNotHealthy");
        assert!(health(&full).message.contains("* Node.DiskPressure: full"));
    }
}
