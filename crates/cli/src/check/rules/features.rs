//! Features of Cluster API that machinist does not have.

use std::collections::HashSet;

use machinist_api::machine_set::MAX_REPLICAS;
use serde_json::Value;

use crate::check::{
    finding::{
        Findings, Rule,
        Severity::{Blocks, Changes},
        kubectl_on,
    },
    input::{Fields, Input, Object},
    kinds::{CLASS, CLUSTER, DEPLOYMENT, EXTENSION, POOL, SET},
};

static TOPOLOGY: Rule = Rule {
    severity: Blocks,
    id: "topology",
    effect: "machinist does not implement ClusterClass. Nothing would create, upgrade or scale these Clusters from \
             their spec.topology.",
    fix: "Keep these Clusters with Cluster API, in another management cluster. Its webhook refuses to remove \
          spec.topology from an existing Cluster. For a new Cluster, write the control plane and the \
          MachineDeployments yourself.",
};

static MACHINE_POOL: Rule = Rule {
    severity: Blocks,
    id: "machine-pool",
    effect: "machinist does not reconcile MachinePools. A new one would do nothing, and an existing one would not \
             finish deleting.",
    fix: "Replace each with a MachineDeployment. Delete an existing MachinePool while Cluster API still runs, \
          after its Pods have moved.",
};

static TOO_LARGE: Rule = Rule {
    severity: Blocks,
    id: "too-many-replicas",
    effect: "machinist refuses a group of more than 5000 replicas.",
    fix: "Split each into several groups.",
};

static UNSERVED: Rule = Rule {
    severity: Blocks,
    id: "unserved-kind",
    effect: "machinist does not serve these kinds, so the API server would refuse them, or nothing would use them.",
    fix: "Remove them from the manifests. In place of a ClusterClass, write each Cluster's control plane and \
          MachineDeployments.",
};

static UNUSED: Rule = Rule {
    severity: Changes,
    id: "unused-kind",
    effect: "machinist ignores these objects. It implements no ClusterClass, and calls no runtime extension.",
    fix: "Keep them if you may return to Cluster API. Otherwise delete them while Cluster API still runs.",
};

pub(super) fn check(input: &Input, findings: &mut Findings) {
    let mut used_classes = HashSet::new();
    for cluster in input.all(CLUSTER) {
        let Some((namespace, name)) = class_of(cluster) else { continue };
        used_classes.insert((namespace, name));
        let command =
            kubectl_on(input, "patch", cluster, &["--type", "merge", "-p", r#"{"spec":{"topology":null}}"#]);
        findings.add(&TOPOLOGY, cluster, &format!("class {name:?}"), command);
    }
    for pool in input.all(POOL) {
        findings.add(&MACHINE_POOL, pool, "", None);
    }
    for object in input.all(CLASS).chain(input.all(EXTENSION)) {
        if object.origin.is_some() {
            findings.add(&UNSERVED, object, "", None);
        } else if object.kind == EXTENSION || !used_classes.contains(&(object.namespace(), object.name())) {
            findings.add(&UNUSED, object, "", None);
        }
    }
    for group in input.all(DEPLOYMENT).chain(input.all(SET)) {
        let replicas = group.json.pointer("/spec/replicas").and_then(Value::as_u64);
        let replicas =
            replicas.or_else(|| group.json.text("/spec/replicas").parse().ok()).unwrap_or_default();
        if replicas > MAX_REPLICAS as u64 {
            findings.add(&TOO_LARGE, group, &format!("{replicas} replicas"), None);
        }
    }
}

/// The namespace and name of the class, if the Cluster has a topology. v1beta1 has other fields for them.
fn class_of(cluster: &Object) -> Option<(&str, &str)> {
    let topology = cluster.json.pointer("/spec/topology").filter(|it| !it.is_null())?;
    let first = |fields: [&str; 2]| fields.into_iter().map(|it| topology.text(it)).find(|it| !it.is_empty());
    Some((
        first(["/classRef/namespace", "/classNamespace"]).unwrap_or(cluster.namespace()),
        first(["/classRef/name", "/class"]).unwrap_or_default(),
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::testing::*, *};

    #[test]
    fn missing_features_block_in_a_cluster_only_if_they_are_used() {
        let class = || object(CLASS, "small", json!({}));
        let with = |topology| object(CLUSTER, "c", json!({"spec": {"topology": topology}}));
        let group = |kind, replicas| object(kind, "g", json!({"spec": {"replicas": replicas}}));
        let elsewhere = json!({"classRef": {"name": "small", "namespace": "other"}});
        let cases = [
            (vec![with(json!(null)), group(SET, json!(5000)), group(SET, json!("$COUNT"))], "", ""),
            (
                vec![class(), with(json!({"classRef": {"name": "small"}}))],
                "topology",
                "topology unserved-kind",
            ),
            (vec![class(), with(json!({"class": "small"}))], "topology", "topology unserved-kind"),
            (vec![class(), with(elsewhere)], "topology unused-kind", "topology unserved-kind"),
            (vec![object(EXTENSION, "e", json!({}))], "unused-kind", "unserved-kind"),
            (vec![group(SET, json!("5001"))], "too-many-replicas", "too-many-replicas"),
            (vec![group(POOL, json!(0))], "machine-pool", "machine-pool"),
            (vec![group(DEPLOYMENT, json!(5001))], "too-many-replicas", "too-many-replicas"),
        ];
        for (objects, in_cluster, in_manifests) in cases {
            assert_eq!(ids(&upstream(objects.clone())), in_cluster, "{objects:?}");
            assert_eq!(ids(&manifests(objects.clone())), in_manifests, "{objects:?}");
        }
    }
}
