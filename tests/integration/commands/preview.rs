//! `machinist preview`.

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use machinist_runtime::{
    client::{self, kubeconfig::CurrentContext},
    leader::LeaderFence,
};

use super::*;

fn preview(env: &TestEnv, name: &str) -> Value {
    run_command(&mut machinist(env, &["preview", name, "-o", "json"])).unwrap().parse().unwrap()
}

/// The same fields of each item, as text.
fn rows(list: &Value, fields: &[&str]) -> Vec<String> {
    let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    items(list)
        .iter()
        .map(|item| fields.iter().map(|it| cell(&item[it])).collect::<Vec<_>>().join(" "))
        .collect()
}

fn with_volumes(volumes: Value) -> Value {
    let mut pod = json!({"spec": {}});
    pod["spec"]["volumes"] = volumes;
    pod
}

fn with_claim(claim: &str) -> Value {
    with_volumes(json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]))
}

/// Returns the kubeconfig of a user who can only `get` and `list`.
async fn read_only_user(env: &TestEnv) -> String {
    let name = env.unique("reader");
    env.kubectl
        .run(&["create", "clusterrole", &name, "--verb=get,list", "--resource=*.*"], "")
        .await
        .unwrap();
    let (role, user) = (format!("--clusterrole={name}"), format!("--user={name}"));
    env.kubectl.run(&["create", "clusterrolebinding", &name, &role, &user], "").await.unwrap();
    eventually("the role to apply", async || {
        env.kubectl
            .run(&["auth", "can-i", "list", "pods", "--as", &name], "")
            .await
            .map_err(|it| it.to_string())
    })
    .await;
    env.file("reader", env.kubeconfig_of(&name)).display().to_string()
}

#[tokio::test]
async fn a_read_only_user_sees_the_order_and_the_waits_that_a_real_drain_then_has() {
    let env = TestEnv::new().await;
    let node = env
        .blocked_machine("m", json!({"metadata": {"annotations": {PRE_TERMINATE_HOOK: "backup\x1b[2J"}}}))
        .await;
    for (app, drain) in [
        ("zebra", json!({"behavior": "Drain", "order": -1})),
        ("agent", json!({"behavior": "Skip"})),
        ("csi", json!({"behavior": "Drain", "order": 9})),
    ] {
        let pods = json!([{"selector": {"matchLabels": {"app": app}}}]);
        env.create(DRAIN_RULE, app, json!({"spec": {"drain": drain, "pods": pods}})).await;
    }
    let (logs, disk) = (env.attach("logs", &node).await, env.attach("disk", &node).await);
    let scratch = json!([{"name": "cache", "emptyDir": {}}, {"name": "host", "hostPath": {"path": "/data"}}]);
    env.pod("zebra", &node, with_volumes(scratch)).await;
    env.pod("agent", &node, with_claim("logs")).await;
    env.pod("csi", &node, with_claim("disk")).await;
    env.pod("job", &node, labelled("cluster.x-k8s.io/drain", "wait-completed")).await;

    let reader = read_only_user(&env).await;
    let as_reader = |format| {
        run_command(&mut machinist(&env, &["preview", &node, "--kubeconfig", &reader, "-o", format])).unwrap()
    };
    let (text, json) = (as_reader("text"), as_reader("json").parse::<Value>().unwrap());
    println!("{text}");
    let machine = &json["machines"][0];
    assert_eq!(
        rows(&machine["pods"], &["step", "name", "action", "budgetVerdict", "why"]),
        [
            "1 zebra Evict null MachineDrainRule zebra",
            "2 db Evict Blocked null",
            "2 job WaitForCompletion null label cluster.x-k8s.io/drain",
            "3 csi Evict null MachineDrainRule csi",
            "null agent Skip null MachineDrainRule agent",
        ]
    );
    assert_eq!(
        rows(&machine["volumes"], &["name", "waitedFor"]),
        [format!("{disk} true"), format!("{logs} false")]
    );
    let parts = [
        "no timeout",
        "emptyDir cache, hostPath /data",
        "blocked",
        "backup [2J",
        "blocks the drain",
        "5 Pods without a controller",
    ];
    assert_in_order(&text, &parts);
    assert!(
        run_command(machinist(&env, &["preview", "m"]).env("CLICOLOR_FORCE", "1"))
            .unwrap()
            .contains("\x1b[31mblocked")
    );

    let start = now();
    env.delete(MACHINE, "m").await;
    env.finish_evicting("zebra").await;
    env.until_deletion_waits("m", DRAINING, "db is blocked by PodDisruptionBudget quorum").await;
    env.let_drain_finish().await;
    env.set_phase("job", "Succeeded").await;
    env.finish_evicting("csi").await;
    assert!(!env.until_deletion_waits("m", DETACHING, &disk).await.message("Deleting").contains(&logs));
    let mut evicted = env.changes_since(start).await;
    evicted.retain(|write| write.contains("eviction"));
    evicted.dedup();
    let previewed = items(&machine["pods"]).iter().filter(|pod| pod["action"] == "Evict");
    assert_eq!(
        evicted,
        previewed.map(|pod| format!("create pods/eviction {}", pod["name"].text())).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn the_verdict_on_each_eviction_is_the_answer_of_the_api_server() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    let pods = [
        ("allowed", "pair", "Running", true),
        ("second", "pair", "Running", true),
        ("ready", "strict", "Running", true),
        ("sick", "strict", "Running", false),
        ("pending", "short", "Pending", false),
        ("unready", "short", "Running", false),
        ("tolerated", "lenient", "Running", false),
        ("twice", "double", "Running", true),
    ];
    for (name, app, phase, is_ready) in pods {
        env.pod(name, &node, labelled("app", app)).await;
        let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
        env.patch_status(POD, name, json!({"phase": phase, "conditions": [ready]})).await;
    }
    for (name, app, needs, policy) in [
        ("pair", "pair", 1, "IfHealthyBudget"),
        ("strict", "strict", 1, "IfHealthyBudget"),
        ("short", "short", 1, "IfHealthyBudget"),
        ("lenient", "lenient", 1, "AlwaysAllow"),
        ("one", "double", 0, "IfHealthyBudget"),
        ("other", "double", 0, "IfHealthyBudget"),
    ] {
        let spec = json!({"minAvailable": needs, "selector": {"matchLabels": {"app": app}}, "unhealthyPodEvictionPolicy": policy});
        env.create(PDB, name, json!({"spec": spec})).await;
        let healthy = pods.iter().filter(|pod| pod.1 == app && pod.3).count();
        env.until(PDB, name, |it| {
            it["status"]["observedGeneration"] == 1 && it["status"]["currentHealthy"] == healthy
        })
        .await;
    }
    // kube's own client would repeat a refused eviction.
    let kubeconfig = serde_json::from_value(env.admin_kubeconfig()).unwrap();
    let config = CurrentContext::of(&kubeconfig).unwrap().into_config().unwrap();
    let api =
        Api::<Pod>::namespaced(client::connect(config, LeaderFence::default()).unwrap(), &env.namespace);
    let (json, mut blocked) = (preview(&env, "m"), Vec::new());
    for pod in items(&json["machines"][0]["pods"]) {
        let answer = api.evict(pod["name"].text(), &Default::default()).await;
        assert_eq!(answer.is_err(), pod["budgetVerdict"] == "Blocked", "{pod}: {answer:?}");
        blocked.extend(answer.is_err().then(|| pod["name"].text()));
    }
    assert_eq!(blocked, ["ready", "second", "twice", "unready"]);
}

#[tokio::test]
async fn a_group_shows_a_budget_across_its_nodes_and_what_would_skip_or_hold_each_drain() {
    let env = TestEnv::new().await;
    let (machines, _) = env.mixed_group(MACHINE_DEPLOYMENT, (4, 0), annotated(PROTECT)).await;
    let [first, second, skipped, forced] = &machines[..] else { panic!("{machines:?}") };
    let nodes: Vec<_> = machines.iter().map(|machine| env.unique(machine)).collect();
    let owner = env.create(CONFIG_MAP, "web", json!({})).await["metadata"]["uid"].take();
    let owner =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "web", "uid": owner, "controller": true});
    let web = merged(labelled("app", "web"), json!({"metadata": {"ownerReferences": [owner]}}));
    env.pod("web-1", &nodes[0], merged(web.clone(), annotated(DO_NOT_DISRUPT))).await;
    env.pod("web-2", &nodes[1], merged(web, with_claim("local"))).await;
    env.pdb("web", "web", 1).await;
    let affinity = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [nodes[1]]});
    let (volume, size) = (env.unique("local"), json!({"storage": "1Gi"}));
    let spec = json!({
        "capacity": size, "accessModes": ["ReadWriteOnce"], "local": {"path": "/disk"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [affinity]}]}},
    });
    env.create(PERSISTENT_VOLUME, &volume, json!({"spec": spec})).await;
    let spec =
        json!({"volumeName": volume, "accessModes": ["ReadWriteOnce"], "resources": {"requests": size}});
    env.create(PERSISTENT_VOLUME_CLAIM, "local", json!({"spec": spec})).await;
    let daemon = env.daemon_pod(&nodes[0], json!({})).await;
    env.add_blocking_pdb(&nodes[2]).await;
    env.annotate(MACHINE, first, PAUSED, Some("")).await;
    env.set_timeouts(first, json!({"nodeDrainTimeoutSeconds": 60})).await;
    env.set_readiness(&nodes[1], "Unknown").await;
    env.annotate(MACHINE, skipped, SKIP_DRAIN, Some("")).await;
    env.annotate(MACHINE, forced, FORCE_DELETE, Some("")).await;

    println!("{}", run_command(&mut machinist(&env, &["preview", "md/g"])).unwrap());
    let json = preview(&env, "md/g");
    let of = |name: &String| items(&json["machines"]).iter().find(|it| it["name"] == *name).unwrap();
    assert_eq!(rows(&json["notes"], &["reason", "warning"]), ["Group false", "Protected true"]);
    assert_eq!(
        rows(&json["budgets"], &["name", "evictions", "disruptionsAllowed", "verdict"]),
        ["web 2 1 Delayed"]
    );
    for (machine, notes) in [
        (first, &["Paused", "DoNotDisrupt", "DrainTimeout"][..]),
        (second, &["NodeUnreachable"]),
        (skipped, &["DrainSkipped"]),
        (forced, &["DrainSkipped", "VolumeWaitSkipped"]),
    ] {
        assert_eq!(rows(&of(machine)["notes"], &["reason"]), notes);
    }
    let pods = |machine| rows(&of(machine)["pods"], &["name", "action", "controller"]);
    assert_eq!(pods(first), ["web-1 Evict ConfigMap/web".into(), format!("{daemon} Skip DaemonSet/agent")]);
    assert_eq!(pods(skipped), ["db Skip null"]);
    assert_eq!(of(second)["pods"][0]["localData"], json!([format!("local PersistentVolume {volume}")]));
    let set = format!("ms/{}", env.list(MACHINE_SET).await[0].name());
    assert_eq!(preview(&env, &set)["budgets"], json["budgets"]);
}

#[tokio::test]
async fn a_cluster_that_cannot_be_read_is_an_error_and_not_an_empty_node() {
    let (env, proxy) = TestEnv::with_tcp_proxy().await;
    env.remote_cluster("remote", &proxy.kubeconfig).await;
    let node = env.running_machine("m", merged(in_cluster("remote"), annotated(PRE_DRAIN_HOOK))).await;
    env.pod("web", &node, json!({})).await;
    let run = |format| Running::start(&env, &["preview", "m", "-o", format]);
    run("text").ends_with(0, &["/web  evict"]).await;

    let pods = json!([{"selector": {"matchExpressions": [{"key": "app", "operator": "Like"}]}}]);
    env.create(DRAIN_RULE, "typo", json!({"spec": {"drain": {"behavior": "Skip"}, "pods": pods}})).await;
    run("text").ends_with(1, &["MachineDrainRule typo must be fixed"]).await;

    proxy.set(ProxyState::Cut);
    let parts = ["are not known: cannot read Cluster remote", PRE_DRAIN_HOOK, "The preview is incomplete"];
    run("text").ends_with(1, &parts).await;
    run("json").ends_with(1, &[r#""pods": null"#, r#""error": "cannot read"#, r#""budgets": null"#]).await;
}
