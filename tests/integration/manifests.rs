//! Manifests that were written for Cluster API's webhooks work without them, on machinist's own CRDs.

use crate::env::*;

/// Applies as Helm 4 and Flux do. Unlike them, it never forces a conflict.
async fn apply(env: &TestEnv, kind: Kind, name: &str, spec: &Value) -> Value {
    let manifest = json!({"apiVersion": kind.api_version(), "kind": kind.kind, "metadata": {"name": name}, "spec": spec});
    let args =
        ["apply", "--server-side", "-n", &env.namespace, "-o", "json", "--show-managed-fields", "-f", "-"];
    env.kubectl.run(&args, &manifest.to_string()).await.unwrap().parse().unwrap()
}

fn group(selector: Value) -> Value {
    let machine = json!({
        "clusterName": "main", "version": "1.34.3",
        "bootstrap": {"dataSecretName": ""}, "infrastructureRef": LOCAL_TEMPLATE.reference("good"),
    });
    json!({"clusterName": "main", "selector": selector, "template": {"metadata": {"labels": null}, "spec": machine}})
}

#[tokio::test]
async fn group_with_an_empty_selector_is_applied_again_without_conflict_or_drift() {
    let env = TestEnv::new().await;
    env.local_template("good", json!({})).await;
    for (kind, name, selector) in [
        (MACHINE_DEPLOYMENT, "empty-labels", json!({"matchLabels": {}})),
        (MACHINE_DEPLOYMENT, "null-labels", json!({"matchLabels": null})),
        (MACHINE_DEPLOYMENT, "empty", json!({})),
        (MACHINE_DEPLOYMENT, "null", Value::Null),
        (MACHINE_SET, "set", json!({"matchLabels": {}})),
    ] {
        let spec = group(selector);
        apply(&env, kind, name, &spec).await;
        let settled = env.until(kind, name, |it| it["status"]["availableReplicas"] == 1).await;
        assert_eq!(settled["spec"]["selector"]["matchLabels"]["cluster.x-k8s.io/cluster-name"], "main");
        for _ in 0..2 {
            let again = apply(&env, kind, name, &spec).await;
            assert_eq!(
                (&again["spec"], &again["metadata"]["generation"]),
                (&settled["spec"], &settled["metadata"]["generation"])
            );
        }
    }
    let machines = env.list(MACHINE).await;
    assert_eq!(Vec::from_iter(machines.iter().map(|it| it["spec"]["version"].text())), ["v1.34.3"; 5]);
}

#[tokio::test]
async fn selector_that_names_another_cluster_is_corrected() {
    let env = TestEnv::new().await;
    let copied = json!({"spec": {"selector": {"matchLabels": {"cluster.x-k8s.io/cluster-name": "other"}}}});
    env.running_group(MACHINE_DEPLOYMENT, 1, copied).await;
    let selector = &env.get(MACHINE_DEPLOYMENT, "g").await["spec"]["selector"];
    assert_eq!(selector["matchLabels"], json!({"pool": "g", "cluster.x-k8s.io/cluster-name": "main"}));
}

#[tokio::test]
async fn what_the_webhooks_fill_in_is_stored() {
    let env = TestEnv::without_controller().await;
    let strategy =
        |type_, surge| json!({"type": type_, "rollingUpdate": {"maxSurge": surge, "maxUnavailable": 0}});
    let with_strategy = |it| merged(group(json!({})), json!({"rollout": {"strategy": it}}));
    let machine = group(json!({}))["template"]["spec"].take();
    let selector = json!({"matchLabels": {"a": "b"}});
    let resources = json!({"clusterSelector": selector, "resources": [{"kind": "Secret", "name": "s"}]});
    for (kind, spec, path, expected) in [
        (MACHINE_DEPLOYMENT, group(json!({})), "/rollout/strategy", strategy("RollingUpdate", 1)),
        (
            MACHINE_DEPLOYMENT,
            with_strategy(json!({"rollingUpdate": {"maxSurge": 3}})),
            "/rollout/strategy",
            strategy("RollingUpdate", 3),
        ),
        (
            MACHINE_DEPLOYMENT,
            with_strategy(json!({"type": "OnDelete"})),
            "/rollout/strategy",
            strategy("OnDelete", 1),
        ),
        (MACHINE, machine, "/deletion/nodeDeletionTimeoutSeconds", json!(10)),
        (
            HEALTH_CHECK,
            json!({"clusterName": "main", "selector": selector}),
            "/checks/nodeStartupTimeoutSeconds",
            json!(600),
        ),
        (RESOURCE_SET, resources, "/strategy", json!("ApplyOnce")),
    ] {
        assert_eq!(apply(&env, kind, "it", &spec).await["spec"].pointer(path), Some(&expected), "{spec}");
    }
    for (spec, words) in [
        (json!({"strategy": "Reconcile"}), "cannot be changed"),
        (json!({"clusterSelector": {"matchLabels": {"a": "c"}}}), "cannot be changed"),
        (json!({"clusterSelector": {"matchLabels": null}}), "must not be empty"),
    ] {
        let error = env.try_patch(RESOURCE_SET, "it", json!({"spec": spec})).await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test]
async fn providers_exchange_ip_addresses_across_api_versions() {
    let env = TestEnv::without_controller().await;
    let (old_claim, old_address) =
        (Kind { version: "v1beta1", ..IP_ADDRESS_CLAIM }, Kind { version: "v1beta1", ..IP_ADDRESS });
    let pool = json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "p"});
    env.create(old_claim, "vm", json!({"spec": {"clusterName": "c", "poolRef": pool}})).await;
    let conditions = json!([{"type": "Ready", "status": "False", "severity": "Info", "lastTransitionTime": "2026-01-01T00:00:00Z"}]);
    let status = json!({"addressRef": {}, "conditions": conditions, "v1beta2": {"conditions": []}});
    env.patch_status(old_claim, "vm", status.clone()).await;
    assert_eq!(env.get(IP_ADDRESS_CLAIM, "vm").await["status"], status);

    let spec = json!({"claimRef": {"name": "vm"}, "poolRef": pool, "address": "192.0.2.7", "prefix": 24, "gateway": "192.0.2.1"});
    env.create(IP_ADDRESS, "vm", json!({"spec": spec})).await;
    env.patch_status(IP_ADDRESS_CLAIM, "vm", json!({"addressRef": {"name": "vm"}})).await;
    assert_eq!(env.get(old_claim, "vm").await["status"]["addressRef"]["name"], "vm");
    assert_eq!(env.get(old_address, "vm").await["spec"], spec);

    for (change, words) in
        [(json!({"address": "host"}), "must be an IP address"), (json!({"prefix": 33}), "at most 32")]
    {
        let created = env.try_create(IP_ADDRESS, "bad", json!({"spec": merged(spec.clone(), change)})).await;
        assert!(created.unwrap_err().to_string().contains(words));
    }
    for kind in [old_claim, IP_ADDRESS] {
        let changed = env.try_patch(kind, "vm", json!({"spec": {"poolRef": {"name": "q"}}})).await;
        assert!(changed.unwrap_err().to_string().contains("cannot be changed"));
    }
}

#[tokio::test]
async fn object_with_managed_fields_in_v1beta1_can_be_applied_and_keeps_them() {
    let env = TestEnv::without_controller().await;
    let rule = |order| json!({"drain": {"behavior": "Drain", "order": order}});
    let mut managers = apply(&env, DRAIN_RULE, "it", &rule(1)).await["metadata"]["managedFields"].take();
    // A handover leaves such entries, and `clusterctl move` copies them.
    managers[0]["apiVersion"] = json!("cluster.x-k8s.io/v1beta1");
    env.patch(DRAIN_RULE, "it", json!({"metadata": {"managedFields": managers}})).await;
    let labelled = env.patch(DRAIN_RULE, "it", labelled("a", "b")).await;
    assert!(items(&labelled["metadata"]["managedFields"]).contains(&managers[0]), "{labelled}");
    assert_eq!(apply(&env, DRAIN_RULE, "it", &rule(2)).await["spec"], rule(2));
}
