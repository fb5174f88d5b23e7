//! What Cluster API has installed: its CRDs and its webhooks.

use serde_json::{Value, json};

use crate::check::{
    finding::{
        Findings, Rule,
        Severity::{Blocks, Changes},
        kubectl,
    },
    input::{Fields, Input},
    kinds::{CORE, CORE_KINDS, CRD, CURRENT, Kind, MACHINE, WEBHOOKS},
};

static OLD_CORE: Rule = Rule {
    severity: Blocks,
    id: "old-cluster-api",
    effect: "The cluster does not serve these kinds in v1beta2. machinist cannot convert the stored objects, and \
             would not start.",
    fix: "Upgrade Cluster API to v1.11 or later, and then run this check again. `clusterctl upgrade plan` shows \
          the steps.",
};

static STORED_VERSION: Rule = Rule {
    severity: Blocks,
    id: "stored-version",
    effect: "Objects of these CRDs may still be stored in an old version, so the API server would refuse \
             machinist's CRDs.",
    fix: "Cluster API's manager migrates them by itself, unless it has the flag --skip-crd-migration-phases or \
          the kind's feature is off. Otherwise, while that manager still runs, write every object again, and \
          then set the CRD's status.storedVersions.",
};

static CONVERSION: Rule = Rule {
    severity: Changes,
    id: "conversion-webhook",
    effect: "These CRDs convert between versions through Cluster API's manager. Once it stops, every conversion \
             fails, and objects lose their managed fields.",
    fix: "Change the CRDs during the handover, as docs/migrating.md describes.",
};

static ADMISSION: Rule = Rule {
    severity: Changes,
    id: "admission-webhook",
    effect: "These webhooks call Cluster API's manager. Once it stops, the API server refuses writes to Clusters \
             and Machines.",
    fix: "Remove them during the handover, as docs/migrating.md describes.",
};

pub(super) fn check(input: &Input, findings: &mut Findings) {
    let outdated = |kind: Kind| input.server.as_ref()?.newest(kind).filter(|newest| kind.drops(newest));
    for kind in CORE_KINDS {
        if let Some(newest) = outdated(kind) {
            findings.add_for_kind(&OLD_CORE, kind.name, format!("the newest version is {newest}"));
        }
    }
    for crd in input.all(CRD) {
        let Some(kind) = Kind::of_resource(crd.name()) else { continue };
        if crd.json.text("/spec/conversion/strategy") == "Webhook" {
            findings.add(&CONVERSION, crd, "", None);
        }
        let stored = crd.json.items("/status/storedVersions").iter().map(|it| it.text(""));
        let old: Vec<_> = stored.filter(|version| kind.drops(version)).collect();
        if !old.is_empty() && outdated(kind).is_none() {
            let versions = crd.json.items("/spec/versions");
            let stores_current = versions
                .iter()
                .any(|it| it.text("/name") == CURRENT && it.get("storage") == Some(&json!(true)));
            let command = migration_command(input, kind).filter(|_| stores_current);
            findings.add(&STORED_VERSION, crd, &old.join(", "), command);
        }
    }
    for configuration in WEBHOOKS.into_iter().flat_map(|kind| input.all(kind)) {
        if configuration.json.items("/webhooks").iter().any(is_upstream_webhook) {
            findings.add(&ADMISSION, configuration, "", None);
        }
    }
}

/// `kubectl replace` fails if it gets no object.
fn migration_command(input: &Input, kind: Kind) -> Option<String> {
    let (resource, patch) = (kind.resource(), json!({"status": {"storedVersions": [CURRENT]}}).to_string());
    let record = kubectl(
        input,
        &["patch", "crd", &resource, "--subresource", "status", "--type", "merge", "-p", &patch],
    )?;
    if input.server.as_ref()?.empty.contains(&kind) {
        return Some(record);
    }
    let read = kubectl(input, &["get", &resource, "-A", "-o", "json"])?;
    Some(format!("{read} | {} && {record}", kubectl(input, &["replace", "-f", "-"])?))
}

/// Installers rename the configuration, but not the webhooks in it.
fn is_upstream_webhook(webhook: &Value) -> bool {
    let has = |rule: &Value, list, wanted| rule.items(list).iter().any(|it| it == wanted);
    webhook.text("/name").ends_with("machine.cluster.x-k8s.io")
        && webhook
            .items("/rules")
            .iter()
            .any(|it| has(it, "/apiGroups", CORE) && has(it, "/resources", MACHINE.plural))
}

#[cfg(test)]
mod tests {
    use super::{super::testing::*, *};

    #[test]
    fn only_the_crds_and_webhooks_of_the_core_are_reported() {
        let stored =
            |name, version| object(CRD, name, json!({"status": {"storedVersions": [version, CURRENT]}}));
        let converted = |name| object(CRD, name, json!({"spec": {"conversion": {"strategy": "Webhook"}}}));
        let webhook = |name, group| {
            let rules = json!([{"apiGroups": [group], "resources": ["machines"]}]);
            object(WEBHOOKS[0], "any", json!({"webhooks": [{"name": name, "rules": rules}]}))
        };
        let cases = [
            (stored("machines.cluster.x-k8s.io", "v1beta1"), "stored-version"),
            (stored("ipaddresses.ipam.cluster.x-k8s.io", "v1alpha1"), "stored-version"),
            (stored("ipaddresses.ipam.cluster.x-k8s.io", "v1beta1"), ""),
            (stored("clusterclasses.cluster.x-k8s.io", "v1beta1"), ""),
            (converted("clusters.cluster.x-k8s.io"), "conversion-webhook"),
            (converted("kubeadmconfigs.bootstrap.cluster.x-k8s.io"), ""),
            (webhook("default.machine.cluster.x-k8s.io", CORE), "admission-webhook"),
            (webhook("policy.example.com", CORE), ""),
            (webhook("default.awsmachine.cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io"), ""),
        ];
        for (object, expected) in cases {
            assert_eq!(ids(&upstream([object.clone()])), expected, "{object}");
        }
        assert_eq!(
            ids(&cluster(&["v1beta1"], [stored("machines.cluster.x-k8s.io", "v1beta1")])),
            "old-cluster-api"
        );
    }
}
