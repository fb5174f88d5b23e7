//! Existing Machines that Cluster API leaves alone, and that machinist would delete or report.

use std::{collections::HashMap, time::Duration};

use machinist_api::{
    Time,
    condition::{reasons, types},
    keys::{
        CONTROL_PLANE,
        group::{MAX_PROVISION_TIME, MIN_SIZE},
    },
    machine::{DELETE_FIRST, SKIP_REMEDIATION},
    unregistered::{DEFAULT_TIMEOUT, POLICY, Policy, TIMEOUT, parse_timeout, timeout_beside_autoscaler},
};
use serde_json::Value;

use crate::check::{
    finding::{Findings, Rule, Severity::Changes, kubectl_on},
    input::{Fields, Input, Object},
    kinds::{DEPLOYMENT, MACHINE, SET},
};

static REMOVED: Rule = Rule {
    severity: Changes,
    id: "unregistered-removed",
    effect: "These Machines have had no Node for longer than their group's timeout. machinist would delete them, \
             and may lower the group's replicas. The default policy stops at the group's minimum size.",
    fix: "To keep them, set the group's policy to Ignore, or run machinist with --unregistered-policy=Ignore. \
          See docs/unregistered-machines.md.",
};

static REPORTED: Rule = Rule {
    severity: Changes,
    id: "unregistered-reported",
    effect: "These Machines have had no Node for longer than their group's timeout. machinist would report them. \
             With the default policy it deletes them only once their group is above a minimum size.",
    fix: "To keep them in every case, set the group's policy to Ignore. See docs/unregistered-machines.md.",
};

static FAILED: Rule = Rule {
    severity: Changes,
    id: "failed-machine",
    effect: "machinist would replace these Machines, even without a MachineHealthCheck, once both are true: the \
             provider reports a problem, and the Node is deleted or down.",
    fix: "To keep a Machine, annotate it with cluster.x-k8s.io/skip-remediation. That also exempts it from \
          health checks. See \"Without a check\" in docs/replacement.md.",
};

pub(super) fn check(input: &Input, now: Time, findings: &mut Findings) {
    let by_name =
        |kind| input.all(kind).map(|it| ((it.namespace(), it.name()), it)).collect::<HashMap<_, _>>();
    let (sets, deployments) = (by_name(SET), by_name(DEPLOYMENT));
    for machine in input.all(MACHINE).filter(|it| would_be_taken_over(it)) {
        let Some(set) = machine.owner(SET) else { continue };
        if let Some(detail) = failure(machine) {
            let command = kubectl_on(input, "annotate", machine, &[&format!("{SKIP_REMEDIATION}=")]);
            findings.add(&FAILED, machine, &detail, command);
        }
        let namespace = machine.namespace();
        let group = sets.get(&(namespace, set)).and_then(|set| match set.owner(DEPLOYMENT) {
            Some(deployment) => deployments.get(&(namespace, deployment)),
            None => Some(set),
        });
        if let Some((group, rule)) = group.and_then(|group| Some((group, unregistered(machine, group, now)?)))
        {
            let command = kubectl_on(
                input,
                "annotate",
                group,
                &["--overwrite", &format!("{POLICY}={}", Policy::Ignore)],
            );
            findings.add(rule, machine, &format!("in {} {}", group.kind.name, group.name()), command);
        }
    }
}

/// Nothing changes for a Machine that is exempt, that is being deleted, or that machinist already runs.
fn would_be_taken_over(machine: &Object) -> bool {
    let entries = machine.json.items("/metadata/managedFields").iter();
    let last_status =
        entries.filter(|it| it.text("/subresource") == "status").max_by_key(|it| it.time("/time"));
    last_status.is_none_or(|it| it.text("/manager") != "machinist")
        && machine.json.time("/metadata/deletionTimestamp").is_none()
        && machine.annotation(SKIP_REMEDIATION).is_none()
        && machine.label(CONTROL_PLANE).is_none()
}

/// Counts from the Machine's creation, which is the earliest time at which the controller's timeout can start.
/// An invalid annotation stops all removals in its group.
fn unregistered(machine: &Object, group: &Object, now: Time) -> Option<&'static Rule> {
    let duration = |key| group.annotation(key).map(parse_timeout).transpose().ok();
    let default = || {
        let autoscalers = duration(MAX_PROVISION_TIME)?.unwrap_or(Duration::ZERO);
        Some(timeout_beside_autoscaler(DEFAULT_TIMEOUT, autoscalers))
    };
    let timeout = duration(TIMEOUT)?.or_else(default)?;
    if !machine.json.text("/status/nodeRef/name").is_empty()
        || machine.annotation(DELETE_FIRST).is_some()
        || now.since(machine.json.time("/metadata/creationTimestamp")?) <= timeout
    {
        return None;
    }
    let minimum = group.annotation(MIN_SIZE).map(|it| it.trim().parse::<u64>()).transpose().ok()?;
    let replicas = group.json.pointer("/spec/replicas").and_then(Value::as_u64);
    match group.annotation(POLICY).map_or(Ok(Policy::default()), str::parse).ok()? {
        Policy::Ignore => None,
        Policy::Trim if minimum.is_none() || replicas <= minimum => Some(&REPORTED),
        _ => Some(&REMOVED),
    }
}

/// Reads the status as Cluster API writes it, in v1beta2 or v1beta1.
fn failure(machine: &Object) -> Option<String> {
    let status = machine.json.get("status")?;
    let reason_if_false = |type_: &str| {
        let mut conditions = status.items("/v1beta2/conditions").iter().chain(status.items("/conditions"));
        let condition = conditions.find(|it| it.text("/type") == type_);
        condition.filter(|it| it.text("/status") == "False").map(|it| it.text("/reason"))
    };
    let has_failure = ["/deprecated/v1beta1", ""].iter().any(|at| {
        ["failureReason", "failureMessage"].iter().any(|it| !status.text(&format!("{at}/{it}")).is_empty())
    });
    let is_node_deleted = reason_if_false(types::NODE_HEALTHY) == Some(reasons::NODE_DELETED);
    let provider = match reason_if_false(types::INFRASTRUCTURE_READY) {
        _ if has_failure => Some("its provider reports a failure"),
        Some(reasons::OBJECT_DELETED) => Some("its infrastructure object is deleted"),
        Some(_) if is_node_deleted => Some("its instance is not ready"),
        _ => None,
    };
    let facts: Vec<_> =
        provider.into_iter().chain(is_node_deleted.then_some("its Node is deleted")).collect();
    (!facts.is_empty()).then(|| facts.join(", and "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::testing::*, *};
    use crate::check::kinds::Kind;

    /// The findings for a Machine that is half an hour old, in a MachineDeployment of two.
    fn ids_for(annotations: &Value, mut machine: Value) -> String {
        let owner =
            |kind: Kind| json!([{"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": kind.name, "name": "g"}]);
        machine["metadata"]["ownerReferences"] = owner(SET);
        machine["metadata"]["creationTimestamp"] = json!("2026-06-10T11:30:00Z");
        ids(&upstream([
            object(
                DEPLOYMENT,
                "g",
                json!({"metadata": {"annotations": annotations}, "spec": {"replicas": 2}}),
            ),
            object(SET, "g", json!({"metadata": {"ownerReferences": owner(DEPLOYMENT)}})),
            object(MACHINE, "m", machine),
        ]))
    }

    #[test]
    fn a_machine_without_a_node_follows_its_groups_settings() {
        let cases = [
            (json!({}), "unregistered-reported"),
            (json!({MIN_SIZE: "2"}), "unregistered-reported"),
            (json!({MIN_SIZE: "1"}), "unregistered-removed"),
            (json!({POLICY: "replace"}), "unregistered-removed"),
            (json!({MIN_SIZE: "1", POLICY: "Ignore"}), ""),
            (json!({MIN_SIZE: "1", TIMEOUT: "1h"}), ""),
            (json!({MIN_SIZE: "1", MAX_PROVISION_TIME: "25m"}), ""),
            (json!({MIN_SIZE: "one"}), ""),
        ];
        for (annotations, expected) in cases {
            assert_eq!(ids_for(&annotations, json!({})), expected, "{annotations}");
        }
    }

    #[test]
    fn exempt_machines_and_those_that_machinist_runs_are_left_out() {
        for metadata in [
            json!({"annotations": {SKIP_REMEDIATION: ""}}),
            json!({"labels": {CONTROL_PLANE: ""}}),
            json!({"deletionTimestamp": NOW}),
            json!({"managedFields": [{"manager": "machinist", "subresource": "status"}]}),
        ] {
            let machine = json!({"metadata": metadata, "status": {"failureReason": "CreateError"}});
            assert_eq!(ids_for(&json!({MIN_SIZE: "0"}), machine), "", "{metadata}");
        }
    }

    #[test]
    fn a_deleted_node_or_a_providers_failure_is_reported() {
        let no =
            |type_, reason| json!({"conditions": [{"type": type_, "status": "False", "reason": reason}]});
        let cases = [
            (json!({}), ""),
            (no("NodeHealthy", "NodeNotHealthy"), ""),
            (no("InfrastructureReady", "NotReady"), ""),
            (no("NodeHealthy", "NodeDeleted"), "failed-machine"),
            (no("InfrastructureReady", "ObjectDeleted"), "failed-machine"),
            (json!({"deprecated": {"v1beta1": {"failureMessage": "gone"}}}), "failed-machine"),
        ];
        for (mut status, expected) in cases {
            status["nodeRef"] = json!({"name": "n"});
            assert_eq!(ids_for(&json!({}), json!({"status": status})), expected, "{status}");
        }
    }
}
