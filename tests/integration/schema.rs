//! Validation in machinist's CRDs.

use crate::env::*;

/// The test installs machinist's CRDs in a separate API group, because the shared API server may be serving
/// upstream's CRDs.
const OUR_MACHINE: Kind = Kind { group: "schema.example", ..MACHINE };
const OUR_RULE: Kind = Kind { group: "schema.example", ..DRAIN_RULE };
const OUR_DEPLOYMENT: Kind = Kind { group: "schema.example", ..MACHINE_DEPLOYMENT };
const OUR_SET: Kind = Kind { group: "schema.example", ..MACHINE_SET };
const OUR_CLUSTER: Kind = Kind { group: "schema.example", ..CLUSTER };

#[tokio::test]
async fn crd_validation_rejects_what_upstream_webhooks_reject() {
    let env = TestEnv::without_controller().await;
    let mut crds = machinist_api::crds();
    crds.retain(|crd| crd.spec.group == MACHINE.group);
    let renamed = crds.into_iter().map(|mut crd| {
        crd.metadata.name = Some(format!("{}.{}", crd.spec.names.plural, OUR_MACHINE.group));
        crd.spec.group = OUR_MACHINE.group.into();
        json!(crd).to_string()
    });
    env.kubectl.install_crds(&renamed.collect::<String>()).await.unwrap();
    let machine = json!({"clusterName": "c", "bootstrap": {"dataSecretName": ""}, "infrastructureRef": SERVER.reference("s")});
    let cluster =
        json!({"infrastructureRef": NETWORK.reference("n"), "controlPlaneRef": PLANE.reference("p")});
    let long_name = "c".repeat(64);
    let group = json!({"spec": {"clusterName": "c", "replicas": 1, "template": {"spec": machine}}});
    let (.., too_long) = tokio::join!(
        env.create(OUR_SET, "it", group.clone()),
        env.create(OUR_DEPLOYMENT, "it", group),
        env.create(OUR_RULE, "it", json!({"spec": {"drain": {"behavior": "Drain", "order": 1}}})),
        env.create(OUR_MACHINE, "it", json!({"spec": machine})),
        env.create(OUR_CLUSTER, "it", json!({"spec": cluster})),
        env.try_create(OUR_CLUSTER, &long_name, json!({"spec": {}})),
    );
    assert!(too_long.unwrap_err().to_string().contains("at most 63 characters"));

    let scale = ["scale", "machinedeployments.schema.example/it", "--replicas=5001", "-n", &env.namespace];
    assert!(env.kubectl.run(&scale, "").await.unwrap_err().to_string().contains("from 0 to 5000"));

    let rolling_update = |surge: Value, unavailable: Value| rolling(surge, unavailable)["spec"].take();
    let taint = |key| json!({"taints": [{"key": key, "effect": "NoExecute", "propagation": "Always"}]});
    let pods = |block| json!({"clusterNetwork": {"pods": {"cidrBlocks": [block]}}});
    for (kind, spec, expected_error) in [
        (OUR_MACHINE, json!({"version": "v1.34.3"}), None),
        (OUR_MACHINE, json!({"version": "1.35.0-rc.1+build.7"}), None),
        (OUR_MACHINE, json!({"version": "v1.34"}), Some("must be a full version")),
        (OUR_MACHINE, json!({"clusterName": "d"}), Some("cannot move to another Cluster")),
        (
            OUR_MACHINE,
            json!({"bootstrap": {"dataSecretName": null}}),
            Some("set configRef or dataSecretName"),
        ),
        (OUR_MACHINE, json!({"infrastructureRef": {"apiGroup": "provider.example/v1"}}), Some("apiGroup")),
        (OUR_MACHINE, json!({"providerID": ""}), Some("providerID")),
        (OUR_MACHINE, taint("node.kubernetes.io/out-of-service"), None),
        (OUR_MACHINE, taint("node.kubernetes.io/not-ready"), Some("reserved")),
        (OUR_MACHINE, taint("node.cluster.x-k8s.io/uninitialized"), Some("reserved")),
        (OUR_SET, json!({"replicas": 5000}), None),
        (OUR_SET, json!({"replicas": 1_000_000}), Some("from 0 to 5000")),
        (OUR_SET, json!({"replicas": -1}), Some("from 0 to 5000")),
        (OUR_SET, json!({"template": {"spec": {"version": "v1.34"}}}), Some("must be a full version")),
        (OUR_DEPLOYMENT, json!({"clusterName": "d"}), Some("cannot move to another Cluster")),
        (OUR_DEPLOYMENT, rolling_update(json!("25%"), json!(0)), None),
        (OUR_DEPLOYMENT, rolling_update(json!(0), json!("10%")), None),
        (OUR_DEPLOYMENT, rolling_update(json!(0), json!(0)), Some("cannot both be 0")),
        (OUR_DEPLOYMENT, rolling_update(json!("25"), json!(0)), Some("a percentage such as")),
        (OUR_DEPLOYMENT, rolling_update(json!(1), json!(-1)), Some("a count such as")),
        (OUR_RULE, json!({"drain": {"behavior": "Skip"}}), Some("order can be set only when")),
        (OUR_RULE, json!({"drain": {"behavior": "Skip", "order": null}}), None),
        (OUR_CLUSTER, pods("fd00::/64"), None),
        (OUR_CLUSTER, pods("192.0.2.1/24"), None),
        (OUR_CLUSTER, pods("192.0.2.0"), Some("must be a CIDR")),
        (OUR_CLUSTER, json!({"infrastructureRef": null}), Some("cannot be removed")),
        (OUR_CLUSTER, json!({"controlPlaneRef": null}), Some("cannot be removed")),
    ] {
        match (env.try_patch(kind, "it", json!({"spec": spec})).await, expected_error) {
            (Ok(_), None) => {}
            (Err(error), Some(expected_error)) if error.to_string().contains(expected_error) => {}
            (outcome, _) => panic!("{spec}: expected {expected_error:?}, got {outcome:?}"),
        }
    }
}

#[tokio::test]
async fn kubectl_resolves_short_names_and_prints_the_printer_columns() {
    let env = TestEnv::new().await;
    let (node, _) = env.running_local_machine("m").await;
    let row = async |resource| {
        let table =
            env.kubectl.run(&["get", resource, "-n", &env.namespace, "--no-headers"], "").await.unwrap();
        table.split_whitespace().map(str::to_owned).collect::<Vec<_>>()
    };
    assert_eq!(row("ma.cluster.x-k8s.io").await[..6], ["m", "main", &node, "True", "True", "Running"]);
    env.until_condition(CLUSTER, "main", "Available", "True/Available", "").await;
    assert_eq!(row("cl.cluster.x-k8s.io").await[..2], ["main", "True"]);
    assert_eq!(row("localmachines").await[2], "True");
}

#[tokio::test]
async fn local_machine_has_no_field_for_a_command() {
    let env = TestEnv::without_controller().await;
    let created = env
        .create(LOCAL_MACHINE, "m", json!({"spec": {"command": "id", "args": [], "bootSeconds": 1}}))
        .await;
    assert_eq!(created["spec"], json!({"bootSeconds": 1}));
}

#[tokio::test]
async fn built_in_template_is_immutable_and_the_error_says_what_to_do() {
    let env = TestEnv::without_controller().await;
    env.local_template("t", json!({})).await;
    let edit = |template| env.try_patch(LOCAL_TEMPLATE, "t", json!({"spec": {"template": template}}));
    let error = edit(json!({"spec": {"bootSeconds": 5}})).await.unwrap_err().to_string();
    assert!(error.contains("create a new template, and reference it"), "{error}");
    edit(labelled("team", "a")).await.unwrap();
}
