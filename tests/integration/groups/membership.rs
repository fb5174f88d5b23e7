//! Which Machines and sets a group takes, leaves and takes along.

use kube::api::DeleteParams;

use crate::world::*;

fn controller(object: &Value) -> &str {
    let owners = items(&object["metadata"]["ownerReferences"]).iter();
    owners.into_iter().find(|owner| owner["controller"] == true).map_or("", |owner| owner["name"].text())
}

#[tokio::test]
async fn a_set_adopts_only_free_workers_of_its_own_cluster() {
    let mut world = World::bare().await;
    let other = world.create(CONFIG_MAP, "other", json!({})).await;
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "other", "uid": other["metadata"]["uid"], "controller": true});
    for (name, extra) in [
        ("free", json!({})),
        ("taken", json!({"metadata": {"ownerReferences": [owner]}})),
        ("master", labelled("cluster.x-k8s.io/control-plane", "")),
        ("elsewhere", in_cluster("other")),
        ("unlike", labelled("pool", "h")),
    ] {
        world.machine(name, SERVER, merged(labelled("pool", "g"), extra)).await;
    }
    world.server_group(SET, 2, json!({})).await;
    let history = History::begin(&world).await;
    world.start();
    world.until(SET, "g", |set| set["status"]["replicas"] == 2).await;
    world.after_another_group_pass(SET).await;
    let machines = world.list(MACHINE).await;
    let members = names(machines.iter().filter(|machine| controller(machine) == "g"));
    assert_eq!((members.len(), &*members[0], history.so_far(&world).await.created), (2, "free", 1));

    world.patch(SET, "g", replicas(0)).await;
    assert_eq!(names(&world.until_count(MACHINE, 4).await), ["elsewhere", "master", "taken", "unlike"]);
}

#[tokio::test]
async fn orphans_outlive_their_group_and_the_next_one_takes_them_over() {
    let world = World::new().await;
    let machines = world.running_group(DEPLOYMENT, 2, json!({})).await;
    let (history, set) = (History::begin(&world).await, controller(&machines[0]));
    world.api(DEPLOYMENT).delete("g", &DeleteParams::orphan()).await.unwrap();
    world.until_gone(DEPLOYMENT, "g").await;
    world.until(MACHINE, machines[0].name(), |machine| machine.condition("UpToDate").is_null()).await;
    world.another_group(DEPLOYMENT, "g", json!({})).await;
    world.until(SET, set, |set| controller(set) == "g").await;
    world.until_settled(DEPLOYMENT, 2).await;

    for (kind, name) in [(DEPLOYMENT, "g"), (SET, set)] {
        world.api(kind).delete(name, &DeleteParams::orphan()).await.unwrap();
        world.until_gone(kind, name).await;
    }
    world.another_group(SET, "g", json!({})).await;
    world.until_settled(SET, 2).await;
    let record = history.so_far(&world).await;
    assert_eq!((record.created, record.deleted()), (0, vec![]));
}

#[tokio::test]
async fn a_machine_that_is_relabelled_is_replaced_named_and_never_the_victim() {
    let world = World::new().await;
    world.server_group(SET, 1, json!({})).await;
    let stray = world.until_count(MACHINE, 1).await.remove(0);
    world.patch(MACHINE, stray.name(), labelled("pool", "quarantine")).await;
    world.until_count(MACHINE, 2).await;
    world.patch(SET, "g", replicas(0)).await;
    world.until_it_says(SET, "g", "ScalingDown", "False/NotScalingDown", stray.name()).await;
    world.until_count(MACHINE, 1).await;
    assert!(world.is_intact(MACHINE, stray.name()).await);
    world.delete(SET, "g").await;
    world.until_gone(SET, "g").await;
    assert_eq!(world.list(MACHINE).await, [Value::Null; 0]);
}

#[tokio::test]
async fn an_empty_selector_is_filled_in_so_that_it_selects_no_other_groups_machines() {
    let world = World::new().await;
    world.machine("bystander", SERVER, json!({})).await;
    world.server_group(DEPLOYMENT, 1, json!({"spec": {"selector": {"matchLabels": null}}})).await;
    let group = world.until(DEPLOYMENT, "g", |group| group["status"]["replicas"] == 1).await;
    assert_eq!(
        group["status"]["selector"],
        "cluster.x-k8s.io/cluster-name=main,cluster.x-k8s.io/deployment-name=g"
    );
    assert_eq!(group["spec"]["selector"]["matchLabels"].as_object().unwrap().len(), 2);
    assert_eq!(controller(&world.until_count(MACHINE, 2).await[0]), "");
}

#[tokio::test]
async fn a_cluster_takes_its_groups_along_and_they_replace_nothing_meanwhile() {
    let world = World::new().await;
    world.running_group(DEPLOYMENT, 2, json!({})).await;
    world.another_group(SET, "h", json!({})).await;
    world.until(SET, "h", |set| set["status"]["availableReplicas"] == 1).await;
    let history = History::begin(&world).await;
    let cluster = world.get(CLUSTER, "main").await;
    world.delete(CLUSTER, "main").await;
    world.until_ended(CLUSTER, &cluster).await;
    for kind in [DEPLOYMENT, SET, MACHINE, LOCAL_MACHINE] {
        assert_eq!(world.list(kind).await, [Value::Null; 0]);
    }
    assert_eq!((history.so_far(&world).await.created, world.instance_count()), (0, 0));
}

#[tokio::test]
async fn a_group_that_is_paused_or_has_moved_costs_no_machine() {
    let world = World::new().await;
    world.server_group(DEPLOYMENT, 2, json!({})).await;
    world.until_count(MACHINE, 2).await;
    let (history, set) = (History::begin(&world).await, world.list(SET).await.remove(0));
    world.patch(CLUSTER, "main", json!({"spec": {"paused": true}})).await;
    world.patch(DEPLOYMENT, "g", replicas(0)).await;
    world.patch(SET, set.name(), replicas(0)).await;
    for (kind, name) in [(DEPLOYMENT, "g"), (SET, set.name())] {
        world
            .until(kind, name, |it| {
                it.says("Paused") == "True/Paused" && it.says("ScalingDown") == "True/ScalingDown"
            })
            .await;
        world.annotate(kind, name, "clusterctl.cluster.x-k8s.io/delete-for-move", Some("")).await;
        world.delete(kind, name).await;
    }
    world.patch(CLUSTER, "main", json!({"spec": {"paused": false}})).await;
    for (kind, name) in [(DEPLOYMENT, "g"), (SET, set.name())] {
        world.until_it_says(kind, name, "Deleting", "True/DeletionWithheld", "delete-for-move").await;
    }
    assert_eq!(history.so_far(&world).await.deleted(), [""; 0]);
}

#[tokio::test]
async fn a_selector_is_left_to_server_side_apply_unless_it_reaches_into_another_cluster() {
    let world = World::new().await;
    let machine = json!({"clusterName": "main", "bootstrap": {"dataSecretName": ""}, "infrastructureRef": SERVER_TEMPLATE.reference("none")});
    let spec = json!({"clusterName": "main", "selector": {"matchLabels": {"pool": "g"}}, "template": merged(labelled("pool", "g"), json!({"spec": machine}))});
    let manifest = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineDeployment", "metadata": {"name": "g"}, "spec": spec});
    for _ in 0..2 {
        world
            .kubectl
            .run(&["apply", "--server-side", "-n", &world.namespace, "-f", "-"], &manifest.to_string())
            .await
            .unwrap();
        world.until_blocked(DEPLOYMENT, "TemplateUnusable", "").await;
    }
    let twin = merged(json!({"spec": spec}), merged(in_cluster("other"), in_template(in_cluster("other"))));
    world.create(DEPLOYMENT, "twin", twin).await;
    world.until_count(SET, 2).await;
    world.annotate(DEPLOYMENT, "g", "another-pass", Some("")).await;
    for (name, cluster) in [("twin", "other"), ("g", "main")] {
        world
            .until(DEPLOYMENT, name, |it| {
                it["spec"]["selector"]["matchLabels"]["cluster.x-k8s.io/cluster-name"] == cluster
            })
            .await;
    }
}

#[tokio::test]
async fn an_adopted_set_keeps_its_size_and_takes_no_bystander_when_its_labels_change() {
    let world = World::new().await;
    world.machine("bystander", SERVER, json!({})).await;
    let stale =
        json!({"metadata": {"annotations": {"machinedeployment.clusters.x-k8s.io/desired-replicas": "1"}}});
    world.server_group(SET, 2, merged(stale, labelled("pool", "g"))).await;
    world.until_count(MACHINE, 3).await;
    let history = History::begin(&world).await;
    world.another_group(DEPLOYMENT, "g", made_from(SERVER_TEMPLATE, "small")).await;
    world.until(SET, "g", |set| controller(set) == "g").await;
    let relabelled = merged(
        json!({"spec": {"selector": {"matchLabels": {"pool": "h"}}}}),
        in_template(labelled("pool", "h")),
    );
    world.change_group(DEPLOYMENT, relabelled).await;
    world
        .until_all(MACHINE, |all| {
            all.iter().filter(|it| it["metadata"]["labels"]["pool"] == "h").count() >= 2
        })
        .await;
    world.after_another_group_pass(DEPLOYMENT).await;
    let record = history.so_far(&world).await;
    assert_eq!(
        (record.created, record.deleted(), controller(&world.get(MACHINE, "bystander").await)),
        (0, vec![], "")
    );
}
