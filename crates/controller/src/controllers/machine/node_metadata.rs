//! The labels, annotations and taints that a Machine puts on its Node.

use std::collections::BTreeMap;

use kube::ResourceExt;
use machinist_api::{
    Machine,
    keys::{self, node},
    machine::{Propagation, Taint},
};
use machinist_runtime::meta::MetaExt;

use crate::workload::{Node, Taint as NodeTaint};

type Map = BTreeMap<String, String>;

/// Applies everything in one edit, so that no Pod is scheduled before the Node has its labels and taints.
pub(super) fn apply(node: &mut Node, machine: &Machine, is_interruptible: bool) {
    let before = node.clone();
    let mut labels = select(machine.labels(), |domain| {
        domain == node::ROLE_PREFIX
            || is_within(domain, node::RESTRICTION_DOMAIN)
            || is_within(domain, node::MANAGED_DOMAIN)
    });
    labels.extend(is_interruptible.then(|| (node::INTERRUPTIBLE.into(), String::new())));
    let annotations = select(machine.annotations(), |domain| is_within(domain, node::MANAGED_DOMAIN));

    let label_keys = replace(node.labels_mut(), before.listed(node::LABELS_FROM_MACHINE), labels);
    let annotation_keys =
        replace(node.annotations_mut(), before.listed(node::ANNOTATIONS_FROM_MACHINE), annotations);
    let taint_keys = apply_taints(&mut node.spec.taints, &before, machine);

    annotate_with_machine(node, machine);
    let controller = machine.controller();
    let bookkeeping = [
        (node::OWNER_KIND, controller.map(|owner| owner.kind.clone())),
        (node::OWNER_NAME, controller.map(|owner| owner.name.clone())),
        (node::LABELS_FROM_MACHINE, Some(label_keys)),
        (node::ANNOTATIONS_FROM_MACHINE, Some(annotation_keys)),
        (node::TAINTS_FROM_MACHINE, Some(taint_keys).filter(|keys| !keys.is_empty())),
    ];
    for (key, value) in bookkeeping {
        match value {
            Some(value) => node.annotations_mut().insert(key.into(), value),
            None => node.annotations_mut().remove(key),
        };
    }
}

/// Adds or removes the taint that makes the scheduler prefer the Nodes that a rollout will keep. This matters
/// most for the Pods that a drain evicts.
pub(super) fn set_outdated(node: &mut Node, is_outdated: bool) {
    let taints = &mut node.spec.taints;
    if !is_outdated {
        taints.retain(|taint| taint.key != node::OUTDATED);
    } else if taints.iter().all(|taint| taint.key != node::OUTDATED) {
        taints.push(NodeTaint {
            key: node::OUTDATED.into(),
            effect: "PreferNoSchedule".into(),
            ..NodeTaint::default()
        });
    }
}

/// Sets the annotations that say which Machine and Cluster the Node belongs to.
pub(super) fn annotate_with_machine(node: &mut Node, machine: &Machine) {
    node.annotations_mut().extend([
        (keys::CLUSTER_NAME.into(), machine.spec.cluster_name.clone()),
        (node::CLUSTER_NAMESPACE.into(), machine.namespace().unwrap_or_default()),
        (node::MACHINE.into(), machine.name_any()),
        (node::MACHINE_UID.into(), machine.uid().unwrap_or_default()),
    ]);
}

fn select(map: &Map, is_copied: impl Fn(&str) -> bool) -> Map {
    let entries = map.iter().filter(|(key, _)| key.split('/').next().is_some_and(&is_copied));
    entries.map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// Whether `domain` is `parent` or a subdomain of `parent`.
pub(super) fn is_within(domain: &str, parent: &str) -> bool {
    domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// Replaces the entries that were copied `earlier` with `current`. Returns the new keys, separated by commas.
fn replace<'a>(map: &mut Map, earlier: impl Iterator<Item = &'a str>, current: Map) -> String {
    earlier.for_each(|key| drop(map.remove(key)));
    let keys = current.keys().cloned().collect::<Vec<_>>().join(",");
    map.extend(current);
    keys
}

/// Applies the Machine's taints. Returns the taints that are propagated `Always`, separated by commas.
fn apply_taints(taints: &mut Vec<NodeTaint>, before: &Node, machine: &Machine) -> String {
    let id = |key: &str, effect: &str| format!("{key}:{effect}");
    let is_kept = |taint: &&Taint| taint.propagation == Propagation::Always;
    let mut kept: Vec<_> =
        machine.spec.taints.iter().filter(is_kept).map(|it| id(&it.key, &it.effect)).collect();
    kept.sort();
    taints.retain(|taint| {
        let id = id(&taint.key, &taint.effect);
        let is_removed =
            before.listed(node::TAINTS_FROM_MACHINE).any(|earlier| earlier == id) && !kept.contains(&id);
        taint.key != node::UNINITIALIZED && !is_removed
    });
    let is_first_time = !before.is_annotated_for(machine);
    for Taint { key, value, effect, .. } in
        machine.spec.taints.iter().filter(|taint| is_first_time || is_kept(taint))
    {
        match taints.iter_mut().find(|taint| taint.key == *key && taint.effect == *effect) {
            Some(taint) => taint.value.clone_from(value),
            None => taints.push(NodeTaint {
                key: key.clone(),
                value: value.clone(),
                effect: effect.clone(),
                time_added: None,
            }),
        }
    }
    kept.join(",")
}

#[cfg(test)]
mod tests {
    use machinist_api::machine::MachineSpec;
    use serde_json::json;

    use super::*;

    fn keys(map: &Map) -> Vec<&str> {
        map.keys().map(String::as_str).collect()
    }

    #[test]
    fn copies_only_its_own_domains_and_removes_only_what_it_copied() {
        let mut machine = Machine::new("m", MachineSpec::default());
        let copied = [
            "a.node-restriction.kubernetes.io/x",
            "node-role.kubernetes.io/worker",
            "node.cluster.x-k8s.io/x",
        ];
        let others = ["app", "evilnode.cluster.x-k8s.io/x", "a.node-role.kubernetes.io/x"];
        machine.labels_mut().extend(copied.iter().chain(&others).map(|key| ((*key).into(), "v".into())));
        let mut node = Node::default();
        apply(&mut node, &machine, false);
        assert_eq!(keys(node.labels()), copied);

        node.labels_mut().insert("node-role.kubernetes.io/by-hand".into(), String::new());
        machine.labels_mut().clear();
        apply(&mut node, &machine, true);
        assert_eq!(keys(node.labels()), [node::INTERRUPTIBLE, "node-role.kubernetes.io/by-hand"]);
    }

    #[test]
    fn keeps_some_taints_and_adds_others_once() {
        let taint =
            |key, propagation| json!({"key": key, "effect": "NoSchedule", "propagation": propagation});
        let mut machine = Machine::new("m", MachineSpec::default());
        machine.metadata.namespace = Some("default".into());
        machine.spec.taints =
            serde_json::from_value(json!([taint("kept", "Always"), taint("once", "OnInitialization")]))
                .unwrap();
        let mut node: Node = serde_json::from_value(
            json!({"spec": {"taints": [taint(node::UNINITIALIZED, ""), taint("theirs", "")]}}),
        )
        .unwrap();
        let taints_after = |node: &mut Node, machine: &Machine| {
            apply(node, machine, false);
            node.spec.taints.iter().map(|taint| taint.key.clone()).collect::<Vec<_>>()
        };
        assert_eq!(taints_after(&mut node, &machine), ["theirs", "kept", "once"]);
        node.spec.taints.truncate(1);
        assert_eq!(taints_after(&mut node, &machine), ["theirs", "kept"]);
        machine.spec.taints.clear();
        assert_eq!(taints_after(&mut node, &machine), ["theirs"]);
    }
}
