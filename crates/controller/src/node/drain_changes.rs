//! What a drain changes on a Node, and how that is undone if the host lives on.
//!
//! An annotation lists the changes, and is stored in the same write. A cordon or a label that someone else had set
//! before is not listed, and so it stays.

use kube::ResourceExt;
use machinist_api::keys::node::{DRAIN_CHANGES, EXCLUDE_FROM_LOAD_BALANCERS};
use machinist_runtime::meta::MetaExt;

use crate::workload::Node;

const CORDONED: &str = "cordon";
const LABEL_ADDED: &str = "load-balancer-label";
/// Kubernetes keeps a Node in its load balancers if the label is `false`.
const LABEL_WAS_FALSE: &str = "load-balancer-label-was-false";

pub(crate) fn cordon(node: &mut Node) {
    if !std::mem::replace(&mut node.spec.unschedulable, true) {
        record(node, CORDONED);
    }
}

pub(crate) fn is_in_load_balancers(node: &Node) -> bool {
    node.labels().get(EXCLUDE_FROM_LOAD_BALANCERS).is_none_or(|value| value == "false")
}

pub(crate) fn exclude_from_load_balancers(node: &mut Node) {
    if is_in_load_balancers(node) {
        let earlier = node.labels_mut().insert(EXCLUDE_FROM_LOAD_BALANCERS.into(), "true".into());
        record(node, if earlier.is_some() { LABEL_WAS_FALSE } else { LABEL_ADDED });
    }
}

pub(crate) fn undo(node: &mut Node) {
    for change in node.listed(DRAIN_CHANGES).map(String::from).collect::<Vec<_>>() {
        match &*change {
            CORDONED => node.spec.unschedulable = false,
            LABEL_ADDED => drop(node.labels_mut().remove(EXCLUDE_FROM_LOAD_BALANCERS)),
            LABEL_WAS_FALSE => {
                node.labels_mut().insert(EXCLUDE_FROM_LOAD_BALANCERS.into(), "false".into());
            }
            _ => {}
        }
    }
    node.metadata.annotations.iter_mut().for_each(|annotations| drop(annotations.remove(DRAIN_CHANGES)));
}

fn record(node: &mut Node, change: &str) {
    let changes: Vec<_> = node.listed(DRAIN_CHANGES).filter(|it| *it != change).chain([change]).collect();
    node.set_annotation(DRAIN_CHANGES, &changes.join(","));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn undo_restores_the_node_as_it_was_before_the_drain() {
        for is_cordoned in [false, true] {
            for labels in [
                json!({}),
                json!({EXCLUDE_FROM_LOAD_BALANCERS: ""}),
                json!({EXCLUDE_FROM_LOAD_BALANCERS: "false"}),
            ] {
                let before = json!({"metadata": {"labels": labels, "annotations": {}}, "spec": {"unschedulable": is_cordoned}});
                let before: Node = serde_json::from_value(before).unwrap();
                let mut node = before.clone();
                for _ in 0..2 {
                    cordon(&mut node);
                    exclude_from_load_balancers(&mut node);
                }
                assert!(node.spec.unschedulable && !is_in_load_balancers(&node));
                undo(&mut node);
                assert_eq!(node, before);
            }
        }
    }
}
