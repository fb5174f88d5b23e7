//! Companion mode: only the `unregistered` controller runs, next to another Cluster API manager.

use std::fs;

use crate::env::*;

#[tokio::test]
async fn companion_trims_with_the_charts_role_and_changes_only_its_own_condition_in_the_status() {
    let mut env = TestEnv::without_controller().await;
    env.start_with(&[ALL_BUT_UNREGISTERED]);
    env.secret("main-kubeconfig", &env.kubeconfig().to_string()).await;
    let (_, dead) = env
        .mixed_group(
            MACHINE_DEPLOYMENT,
            (0, 3),
            merged(autoscaled(1, 5), unregistered_policy("Ignore", "1s")),
        )
        .await;
    env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
    env.stop();
    let (before, machines) = (env.get(MACHINE_DEPLOYMENT, "g").await, env.list(MACHINE).await);
    let _companion = env.companion().await;
    let mut after = env.until_reported(MACHINE_DEPLOYMENT, "Ignored", &dead.join(", ")).await;
    after["status"]["conditions"].as_array_mut().unwrap().retain(|it| it["type"] != UNREGISTERED);
    assert_eq!((&after["status"], env.list(MACHINE).await), (&before["status"], machines));

    env.start_with(&[ALL_BUT_UNREGISTERED]);
    let history = History::begin(&env).await;
    env.annotate(MACHINE_DEPLOYMENT, "g", POLICY_ANNOTATION, None).await;
    env.until_count(MACHINE, 1).await;
    assert_eq!(env.until_reported(MACHINE_DEPLOYMENT, "AtMinimumSize", "").await["spec"]["replicas"], 1);
    assert_eq!(history.so_far(&env).await.created, 0);
    env.until_event("g", "ReplicasLowered").await;
}

#[tokio::test]
async fn dry_run_counts_what_each_policy_would_remove_and_writes_nothing() {
    let mut env = TestEnv::new().await;
    let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (0, 3), autoscaled(1, 5)).await;
    env.another_group(MACHINE_SET, "h", merged(made_from(SERVER_TEMPLATE, "small"), replicas(1))).await;
    env.pending_machine("lone").await;
    env.until_count(MACHINE, 5).await;
    env.stop();
    let start = now();

    env.start_with(&["--dry-run", "--unregistered-timeout=1s"]);
    env.until_logged("in all groups: Trim=2 Replace=4 Force=4 Ignore=0").await;
    env.until_logged(&format!("Force would remove 3 ({}) and leave replicas at 0 of 3", dead.join(", ")))
        .await;
    env.until_logged("NeverJoined").await;
    env.until_logged("AtMinimumSize").await;
    env.stop();
    assert!(!env.log().contains("being removed"), "{}", env.log());
    assert_eq!(env.writes_since(start).await.into_iter().map(|it| it.what).collect::<Vec<_>>(), [""; 0]);
}

#[tokio::test]
async fn companion_reports_when_the_other_manager_would_never_match_the_node_or_initialize_the_cluster() {
    let mut env = TestEnv::new().await;
    let (_, dead) = env.mixed_group(MACHINE_SET, (0, 1), json!({})).await;
    env.provision(&dead[0], &format!("azure:///{}/VM", env.namespace)).await;
    env.until_condition(MACHINE, &dead[0], "InfrastructureReady", "True/Ready", "").await;
    env.stop();
    env.node("late", &format!("azure:///{}/vm", env.namespace)).await;
    env.start_with(&[
        "--controllers=unregistered",
        "--unregistered-timeout=1s",
        "--unregistered-policy=Force",
    ]);
    env.until_reported(
        MACHINE_SET,
        "UnmatchedNodes",
        &format!("different form: azure:///{}/vm", env.namespace),
    )
    .await;

    let uninitialized = json!({"conditions": null, "initialization": {"controlPlaneInitialized": false}});
    env.patch_status(CLUSTER, "main", uninitialized).await;
    env.until_reported(MACHINE_SET, "WaitingForCluster", "that its control plane is initialized").await;
    assert!(env.is_intact(MACHINE, &dead[0]).await);
}

/// Returns a v1beta1 CRD. It has upstream's schema if upstream's CRDs are available, and no schema otherwise.
fn v1beta1_crd(kind: Kind) -> String {
    let mut crd: Value = kind.crd(None).parse().unwrap();
    crd["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    if let Some(dir) = tools().upstream_crds() {
        let files = fs::read_dir(dir).unwrap().map(|file| file.unwrap().path());
        let file =
            files.into_iter().find(|path| path.to_str().unwrap().ends_with(&format!("{}.yaml", kind.plural)));
        let upstream: Value = serde_saphyr::from_str(&fs::read_to_string(file.unwrap()).unwrap()).unwrap();
        let versions = upstream["spec"]["versions"].as_array().unwrap();
        crd["spec"]["versions"][0]["schema"] =
            versions.iter().find(|it| it["name"] == "v1beta1").unwrap()["schema"].clone();
    }
    format!("{crd}\n")
}

#[tokio::test]
async fn companion_works_when_only_v1beta1_is_served() {
    let (control_plane, kinds) = (start_control_plane().await, core_kinds("v1beta1"));
    let [cluster, deployment, set, machine] = kinds;
    control_plane.kubectl().install_crds(&kinds.map(v1beta1_crd).concat()).await.unwrap();
    let mut env = TestEnv::on(control_plane.kubectl()).await;
    let stderr = env.command().output().unwrap().stderr;
    assert!(String::from_utf8(stderr).unwrap().contains("only --controllers=unregistered works"));

    let spec = |kind, name| {
        let server = json!({"apiVersion": "provider.example/v1", "kind": kind, "name": name});
        json!({"spec": {"clusterName": "main", "bootstrap": {"dataSecretName": "data"}, "infrastructureRef": server}})
    };
    let owned_by = |owner: &Value| {
        let (kind, uid) = (&owner["kind"], &owner["metadata"]["uid"]);
        json!({"metadata": {"ownerReferences": [{"apiVersion": owner["apiVersion"], "kind": kind, "name": "g", "uid": uid, "controller": true}]}})
    };
    let conditions = |type_, status| json!([{"type": type_, "status": status, "lastTransitionTime": "2026-01-01T00:00:00Z"}]);
    let group = json!({"spec": {"clusterName": "main", "replicas": 4, "selector": {}, "template": spec("ServerTemplate", "small")}});
    env.create(cluster, "main", json!({"spec": {"paused": false}})).await;
    env.patch_status(cluster, "main", json!({"conditions": conditions("ControlPlaneInitialized", "True")}))
        .await;
    let owner = env
        .create(
            deployment,
            "g",
            [autoscaled(0, 5), unregistered_policy("Trim", "1s")].into_iter().fold(group.clone(), merged),
        )
        .await;
    let owner = env.create(set, "g", merged(group, owned_by(&owner))).await;
    for name in ["joined", "paused", "unnoticed", "dead"] {
        let id = json!({"spec": {"providerID": env.provider_id(name)}});
        env.create(machine, name, [id, owned_by(&owner)].into_iter().fold(spec("Server", name), merged))
            .await;
    }
    env.patch_status(machine, "joined", json!({"nodeRef": {"kind": "Node", "name": "n"}})).await;
    let paused = merged(conditions("Paused", "True")[0].clone(), json!({"reason": "Paused", "message": ""}));
    env.patch_status(machine, "paused", json!({"v1beta2": {"conditions": [paused]}})).await;
    env.patch_status(
        machine,
        "dead",
        json!({"infrastructureReady": true, "conditions": conditions("InfrastructureReady", "True")}),
    )
    .await;
    env.node("unnoticed", &env.provider_id("unnoticed")).await;
    let tree = run_command(&mut env.status(&[])).unwrap();
    assert!(tree.contains("MachineDeployment g") && tree.contains("Machine dead"), "{tree}");
    let (start, mut expected) = (now(), env.get(deployment, "g").await["spec"].take());

    env.start_with(&["--controllers=unregistered"]);
    expected["replicas"] = json!(3);
    env.until(deployment, "g", |group| group["spec"] == expected).await;
    assert!(
        has_unregistered_finalizer(&env.get(machine, "dead").await),
        "the finalizer must stay until the MachineSet is scaled down"
    );
    env.patch(set, "g", replicas(3)).await;
    promptly(env.until_gone(machine, "dead")).await;
    env.until_event("g", "ReplicasLowered").await;
    let [patch_deployment, patch_machine] = ["patch machinedeployments g", "patch machines dead"];
    assert_eq!(
        env.changes_since(start).await,
        [patch_deployment, patch_machine, "delete machines dead", patch_deployment, patch_machine]
    );
}
