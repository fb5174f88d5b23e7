//! Alone, beside another manager.

use std::fs;

use crate::world::*;

#[tokio::test]
async fn with_the_charts_role_it_trims_and_writes_only_a_condition_of_its_own() {
    let mut world = World::bare().await;
    world.start_with(&[ALL_BUT_UNREGISTERED]);
    world.secret("main-kubeconfig", &world.kubeconfig().to_string()).await;
    let (_, dead) =
        world.mixed_group(DEPLOYMENT, (0, 3), merged(autoscaled(1, 5), rules("Ignore", "1s"))).await;
    world.after_another_group_pass(DEPLOYMENT).await;
    world.stop();
    let (before, machines) = (world.get(DEPLOYMENT, "g").await, world.list(MACHINE).await);
    let _companion = world.companion().await;
    let mut after = world.until_reported(DEPLOYMENT, "Ignored", &dead.join(", ")).await;
    after["status"]["conditions"].as_array_mut().unwrap().retain(|it| it["type"] != UNREGISTERED);
    assert_eq!((&after["status"], world.list(MACHINE).await), (&before["status"], machines));

    world.start_with(&[ALL_BUT_UNREGISTERED]);
    let history = History::begin(&world).await;
    world.annotate(DEPLOYMENT, "g", POLICY, None).await;
    world.until_count(MACHINE, 1).await;
    assert_eq!(world.until_reported(DEPLOYMENT, "AtMinimumSize", "").await["spec"]["replicas"], 1);
    assert_eq!(history.so_far(&world).await.created, 0);
    world.until_event("g", "ReplicasLowered").await;
}

#[tokio::test]
async fn a_dry_run_counts_what_each_policy_would_remove_and_writes_nothing() {
    let mut world = World::new().await;
    let (_, dead) = world.mixed_group(DEPLOYMENT, (0, 3), autoscaled(1, 5)).await;
    world.another_group(SET, "h", merged(made_from(SERVER_TEMPLATE, "small"), replicas(1))).await;
    world.pending_machine("lone").await;
    world.until_count(MACHINE, 5).await;
    world.stop();
    let start = now();

    world.start_with(&["--dry-run", "--unregistered-timeout=1s"]);
    world.until_logged("in all groups: Trim=2 Replace=4 Force=4 Ignore=0").await;
    world
        .until_logged(&format!("Force would remove 3 ({}) and leave replicas at 0 of 3", dead.join(", ")))
        .await;
    world.until_logged("NeverJoined").await;
    world.until_logged("AtMinimumSize").await;
    world.stop();
    assert!(!world.log().contains("being removed"), "{}", world.log());
    assert_eq!(world.writes_since(start).await.into_iter().map(|it| it.what).collect::<Vec<_>>(), [""; 0]);
}

#[tokio::test]
async fn it_says_why_if_the_other_manager_would_never_bind_a_node_or_start_the_clock() {
    let mut world = World::new().await;
    let (_, dead) = world.mixed_group(SET, (0, 1), json!({})).await;
    world.provision(&dead[0], &format!("azure:///{}/VM", world.namespace)).await;
    world.until_it_says(MACHINE, &dead[0], "InfrastructureReady", "True/Ready", "").await;
    world.stop();
    world.node("late", &format!("azure:///{}/vm", world.namespace)).await;
    world.start_with(&[
        "--controllers=unregistered",
        "--unregistered-timeout=1s",
        "--unregistered-policy=Force",
    ]);
    world.until_reported(SET, "UnmatchedNodes", &format!("as azure:///{}/vm", world.namespace)).await;

    let closed = json!({"conditions": null, "initialization": {"controlPlaneInitialized": false}});
    world.patch_status(CLUSTER, "main", closed).await;
    world.until_reported(SET, "WaitingForCluster", "that its control plane is initialized").await;
    assert!(world.is_intact(MACHINE, &dead[0]).await);
}

/// With upstream's schema for that version where we have it, and otherwise with none.
fn old_crd(kind: Kind) -> String {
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
async fn it_works_where_only_v1beta1_is_served() {
    let (plane, kinds) = (private_plane().await, core_kinds("v1beta1"));
    let [cluster, deployment, set, machine] = kinds;
    plane.kubectl().install_crds(&kinds.map(old_crd).concat()).await.unwrap();
    let mut world = World::on(plane.kubectl()).await;
    let refusal = world.command().output().unwrap().stderr;
    assert!(String::from_utf8(refusal).unwrap().contains("only --controllers=unregistered works"));

    let spec = |kind, name| {
        let server = json!({"apiVersion": "provider.example/v1", "kind": kind, "name": name});
        json!({"spec": {"clusterName": "main", "bootstrap": {"dataSecretName": "data"}, "infrastructureRef": server}})
    };
    let owned_by = |owner: &Value| {
        let (kind, uid) = (&owner["kind"], &owner["metadata"]["uid"]);
        json!({"metadata": {"ownerReferences": [{"apiVersion": owner["apiVersion"], "kind": kind, "name": "g", "uid": uid, "controller": true}]}})
    };
    let says = |type_, status| json!([{"type": type_, "status": status, "lastTransitionTime": "2026-01-01T00:00:00Z"}]);
    let group = json!({"spec": {"clusterName": "main", "replicas": 4, "selector": {}, "template": spec("ServerTemplate", "small")}});
    world.create(cluster, "main", json!({"spec": {"paused": false}})).await;
    world.patch_status(cluster, "main", json!({"conditions": says("ControlPlaneInitialized", "True")})).await;
    let owner = world
        .create(
            deployment,
            "g",
            [autoscaled(0, 5), rules("Trim", "1s")].into_iter().fold(group.clone(), merged),
        )
        .await;
    let owner = world.create(set, "g", merged(group, owned_by(&owner))).await;
    for name in ["joined", "paused", "unnoticed", "dead"] {
        let id = json!({"spec": {"providerID": world.provider_id(name)}});
        world
            .create(machine, name, [id, owned_by(&owner)].into_iter().fold(spec("Server", name), merged))
            .await;
    }
    world.patch_status(machine, "joined", json!({"nodeRef": {"kind": "Node", "name": "n"}})).await;
    let paused = merged(says("Paused", "True")[0].clone(), json!({"reason": "Paused", "message": ""}));
    world.patch_status(machine, "paused", json!({"v1beta2": {"conditions": [paused]}})).await;
    world
        .patch_status(
            machine,
            "dead",
            json!({"infrastructureReady": true, "conditions": says("InfrastructureReady", "True")}),
        )
        .await;
    world.node("unnoticed", &world.provider_id("unnoticed")).await;
    let tree = outcome(&mut world.status(&[])).unwrap();
    assert!(tree.contains("MachineDeployment g") && tree.contains("Machine dead"), "{tree}");
    let (start, mut expected) = (now(), world.get(deployment, "g").await["spec"].take());

    world.start_with(&["--controllers=unregistered"]);
    expected["replicas"] = json!(3);
    world.until(deployment, "g", |group| group["spec"] == expected).await;
    assert!(is_held(&world.get(machine, "dead").await), "the set has yet to follow");
    world.patch(set, "g", replicas(3)).await;
    at_once(world.until_gone(machine, "dead")).await;
    world.until_event("g", "ReplicasLowered").await;
    let [of_group, of_machine] = ["patch machinedeployments g", "patch machines dead"];
    assert_eq!(
        world.changes_since(start).await,
        [of_group, of_machine, "delete machines dead", of_group, of_machine]
    );
}
