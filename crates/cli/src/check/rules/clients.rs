//! Programs that still read or write an old version of the core kinds.
//!
//! Evidence blocks only if it goes away when the program is fixed. All other evidence is a hint.

use std::time::Duration;

use machinist_api::{Time, keys::contract};
use serde_json::{Value, json};

use crate::check::{
    finding::{
        Findings, Rule,
        Severity::{Blocks, Changes},
        kubectl_on,
    },
    input::{Fields, Input, Object, Server, group_and_version},
    kinds::{CRD, Kind},
    metrics::Sort,
};

/// The record of an update is kept after its program has gone, so only a recent one blocks.
const RECENT: Duration = Duration::from_hours(24);
/// The field managers of Cluster API's manager, of Kubernetes and of the API server itself.
const OWN_MANAGERS: [&str; 6] = [
    "capi-machinedeployment",
    "capi-machineset",
    "capi-machineset-metadata",
    "capi-topology",
    "kube-controller-manager",
    "before-first-apply",
];
/// Cluster API's manager has this name too, and so have most providers.
const SHARED_MANAGER: &str = "manager";

static WATCHER: Rule = Rule {
    severity: Blocks,
    id: "v1beta1-reader",
    effect: "A program is watching these kinds in an old version now. It would stop working, because machinist \
             serves only v1beta2.",
    fix: "Upgrade or stop the program. It is usually a provider, cluster-autoscaler or a dashboard, and the API \
          server's audit log names it. This finding ends when its watches end.",
};

static WRITER: Rule = Rule {
    severity: Blocks,
    id: "v1beta1-writer",
    effect: "These objects were last applied in an old version, or written in one in the last 24 hours. The \
             next such write would fail, because machinist serves only v1beta2.",
    fix: "Upgrade the program, or convert its manifests with `clusterctl convert` and apply them again. If the \
          program no longer writes the object, remove its entry from metadata.managedFields.",
};

static OLD_WRITE: Rule = Rule {
    severity: Changes,
    id: "v1beta1-earlier-writer",
    effect: "These objects were once written in an old version. If the program or its manifests still use that \
             version, its next write would fail. The name `manager` can be a provider, or Cluster API before an \
             upgrade.",
    fix: "Check the program's manifests with `machinist check -f`. Then you can remove its entry from \
          metadata.managedFields.",
};

static OLD_CONTRACT: Rule = Rule {
    severity: Changes,
    id: "v1beta1-provider",
    effect: "These CRDs follow only the v1beta1 contract. machinist supports that, but such a provider often also \
             reads Clusters and Machines in v1beta1, and would then stop working.",
    fix: "Use a release of the provider that is built on Cluster API v1.11 or later, and reads v1beta2.",
};

pub(super) fn check(input: &Input, now: Time, findings: &mut Findings) {
    // With only old versions, everything uses them. With only new ones, nothing can.
    if input.server.as_ref().is_some_and(|server| !server.has_old_and_new()) {
        return;
    }
    for crd in input.all(CRD).filter(|crd| Kind::of_resource(crd.name()).is_none()) {
        if crd.label(contract::V1BETA1).is_some() && crd.label(contract::V1BETA2).is_none() {
            findings.add(&OLD_CONTRACT, crd, "", None);
        }
    }
    let Some(server) = &input.server else { return };
    for usage in &server.usage {
        if usage.sort == Sort::Watches && is_optional(server, usage.kind, &usage.version) {
            let detail = format!("open watches in {}: {}", usage.version, usage.count);
            findings.add_for_kind(&WATCHER, usage.kind.name, detail);
        }
    }
    for object in &input.objects {
        let entries = object.json.items("/metadata/managedFields");
        // Last entry first, so that one command does not move the entry of the next.
        for (index, entry) in entries.iter().enumerate().rev() {
            let version = group_and_version(entry.text("/apiVersion")).1;
            if let Some(rule) =
                is_optional(server, object.kind, version).then(|| judge(entry, object, now)).flatten()
            {
                let time = entry.time("/time").map(|time| format!(" at {time}")).unwrap_or_default();
                let detail = format!("{:?} wrote {version}{time}", entry.text("/manager"));
                findings.add(rule, object, &detail, removal_command(input, object, index, entry));
            }
        }
    }
}

/// Whether the cluster serves this old version beside one that machinist serves.
fn is_optional(server: &Server, kind: Kind, version: &str) -> bool {
    kind.drops(version)
        && server.serves(kind, version)
        && server.newest(kind).is_some_and(|it| !kind.drops(it))
}

/// An apply replaces its manager's entry, and keeps the time if it changes nothing. So an old `Apply` can be from
/// a tool that applies every minute. An update in another version adds a second entry.
fn judge(entry: &Value, object: &Object, now: Time) -> Option<&'static Rule> {
    let (manager, time) = (entry.text("/manager"), entry.time("/time"));
    let is_apply = entry.text("/operation") == "Apply";
    let has_moved_on = object.json.items("/metadata/managedFields").iter().any(|other| {
        ["/manager", "/subresource"].iter().all(|field| other.text(field) == entry.text(field))
            && !object.kind.drops(group_and_version(other.text("/apiVersion")).1)
            && other.time("/time") >= time
    });
    let is_shared = manager == SHARED_MANAGER;
    if OWN_MANAGERS.contains(&manager) || has_moved_on || is_shared && entry.text("/subresource") == "status"
    {
        None
    } else if !is_shared && (is_apply || time.is_some_and(|time| now.since(time) < RECENT)) {
        Some(&WRITER)
    } else {
        Some(&OLD_WRITE)
    }
}

/// The patch fails if another entry has come to that position.
fn removal_command(input: &Input, object: &Object, index: usize, entry: &Value) -> Option<String> {
    let pointer = format!("/metadata/managedFields/{index}");
    let test = |field| json!({"op": "test", "path": format!("{pointer}{field}"), "value": entry.text(field)});
    // The API server ignores an empty list of entries, and takes `[{}]` for none.
    let removal = if object.json.items("/metadata/managedFields").len() == 1 {
        json!({"op": "replace", "path": pointer, "value": {}})
    } else {
        json!({"op": "remove", "path": pointer})
    };
    let patch = json!([test("/manager"), test("/apiVersion"), removal]);
    kubectl_on(input, "patch", object, &["--type", "json", "-p", &patch.to_string()])
}

#[cfg(test)]
mod tests {
    use super::{super::testing::*, *};
    use crate::check::kinds::MACHINE;

    #[test]
    fn a_write_blocks_only_while_its_program_may_still_use_the_old_version() {
        const OLD: &str = "2026-01-01T00:00:00Z";
        let entry = |manager, operation, version, time| {
            let api_version = format!("cluster.x-k8s.io/{version}");
            json!({"manager": manager, "operation": operation, "apiVersion": api_version, "time": time})
        };
        let (old, new) = (
            |manager, time| entry(manager, "Update", "v1beta1", time),
            |manager, time| entry(manager, "Update", "v1beta2", time),
        );
        let mut status = old("manager", NOW);
        status["subresource"] = json!("status");
        let cases = [
            (vec![entry("flux", "Apply", "v1beta1", OLD)], "v1beta1-writer"),
            (vec![entry("flux", "Apply", "v1beta2", OLD)], ""),
            (vec![old("helm", NOW)], "v1beta1-writer"),
            (vec![old("helm", OLD)], "v1beta1-earlier-writer"),
            (vec![old("helm", OLD), new("helm", NOW)], ""),
            (vec![old("helm", NOW), new("helm", OLD), new("other", NOW)], "v1beta1-writer"),
            (vec![old("manager", NOW)], "v1beta1-earlier-writer"),
            (
                vec![
                    status,
                    old("kube-controller-manager", NOW),
                    entry("capi-machineset", "Apply", "v1beta1", NOW),
                ],
                "",
            ),
        ];
        for (entries, expected) in cases {
            let machine = object(MACHINE, "m", json!({"metadata": {"managedFields": entries}}));
            assert_eq!(ids(&upstream([machine.clone()])), expected, "{machine}");
            assert_eq!(ids(&cluster(&["v1beta2"], [machine.clone()])), "");
            assert_eq!(ids(&cluster(&["v1beta1"], [machine])), "old-cluster-api");
        }
    }

    #[test]
    fn the_old_contract_is_a_hint_until_v1beta1_is_gone() {
        let crd = |labels| object(CRD, "vms.example.com", json!({"metadata": {"labels": labels}}));
        let (old, both) =
            (json!({contract::V1BETA1: "v1"}), json!({contract::V1BETA1: "v1", contract::V1BETA2: "v1"}));
        assert_eq!(ids(&upstream([crd(&old)])), "v1beta1-provider");
        assert_eq!(ids(&manifests([crd(&old)])), "v1beta1-provider");
        assert_eq!(ids(&upstream([crd(&both)])), "");
        assert_eq!(ids(&cluster(&["v1beta2"], [crd(&old)])), "");
    }
}
