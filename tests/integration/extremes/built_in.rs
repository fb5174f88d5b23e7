//! Extremes in the kinds that have no schema of ours: Kubernetes' own, and those of providers.

use crate::env::*;

/// The API server stores the second as a time in the year 10000.
const TIMES: [&str; 3] = ["9999-12-31T23:59:59Z", "9999-12-31T23:59:59-12:00", "0000-01-01T00:00:00Z"];

/// A label named `spec` makes the controller decode the managed fields too.
fn written_at(time: &str) -> Value {
    let entry = json!({
        "manager": "odd", "operation": "Update", "apiVersion": "v1", "time": time,
        "fieldsType": "FieldsV1", "fieldsV1": {"f:metadata": {"f:name": {}}},
    });
    json!({"metadata": {"labels": {"spec": ""}, "managedFields": [entry]}})
}

#[tokio::test]
async fn machine_is_drained_and_deleted_whatever_times_the_objects_around_it_have() {
    let (_plane, mut env) = TestEnv::with_own_api_server().await;
    // The test's own client could not decode the answers.
    let patch = async |env: &TestEnv, target: String, patch: Value| {
        let arguments = format!("patch -n {} --type=merge {target} -p", env.namespace);
        let patch = patch.to_string();
        env.kubectl.run(&arguments.split(' ').chain([&*patch]).collect::<Vec<_>>(), "").await.unwrap();
    };
    let in_any_namespace = json!([{"namespaceSelector": {"matchLabels": {"spec": ""}}, "selector": {"matchLabels": {"app": "kept"}}}]);
    env.create(DRAIN_RULE, "r", json!({"spec": {"drain": {"behavior": "Skip"}, "pods": in_any_namespace}}))
        .await;
    env.start();
    let node = env.running_machine("m", json!({})).await;
    env.kill();
    env.heartbeat(&node, 1).await;
    env.attach("data", &node).await;
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    env.pod("kept", &node, json!({"spec": {"volumes": volumes}})).await;
    env.pod("app", &node, json!({"spec": {"terminationGracePeriodSeconds": i64::MAX}})).await;

    let (namespace, volume) = (format!("namespace/{}", env.namespace), format!("pv/{}", env.unique("data")));
    let lease = format!("lease/{node} -n kube-node-lease");
    for target in [
        &namespace,
        "namespace/kube-system",
        &format!("node/{node}"),
        &lease,
        "pod/kept",
        "crd/machines.cluster.x-k8s.io",
    ] {
        patch(&env, target.into(), written_at(TIMES[0])).await;
    }
    let conditions = TIMES.map(|time| json!({"type": time, "status": "True", "lastTransitionTime": time}));
    patch(&env, "pvc/data --subresource=status".into(), json!({"status": {"conditions": conditions}})).await;
    patch(
        &env,
        format!("{volume} --subresource=status"),
        json!({"status": {"lastPhaseTransitionTime": TIMES[0]}}),
    )
    .await;

    env.start();
    env.delete(MACHINE, "m").await;
    env.finish_evicting("app").await;
    env.finish_removal("m").await;
    assert_eq!(env.find(NODE, &node).await, None);
}

#[tokio::test]
async fn provider_object_that_is_nested_too_deeply_to_decode_is_followed_but_not_cloned() {
    let env = TestEnv::new().await;
    let deep = (0..200).fold(json!(1), |inner, _| json!({"a": inner}));
    let mut server = machinist_testkit::manifests::provisioned(&env.provider_id("m"));
    server["spec"]["deep"] = deep.clone();
    for (kind, mut object) in [(SERVER, server), (SERVER_TEMPLATE, in_template(json!({"spec": deep})))] {
        (object["apiVersion"], object["kind"]) = (json!(kind.api_version()), json!(kind.kind));
        object["metadata"] = json!({"name": "m"});
        env.kubectl.run(&["create", "-n", &env.namespace, "-f", "-"], &object.to_string()).await.unwrap();
    }
    env.node("m", &env.provider_id("m")).await;
    env.machine("m", SERVER, json!({})).await;
    env.until_available("m").await;
    env.delete(MACHINE, "m").await;
    env.until_gone(MACHINE, "m").await;

    env.group(MACHINE_SET, 1, made_from(SERVER_TEMPLATE, "m")).await;
    env.until_blocked(MACHINE_SET, "TemplateUnusable", "nested more than 100 levels").await;
}
