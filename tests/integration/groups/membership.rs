//! Which Machines and MachineSets a group adopts, releases and deletes.

use kube::api::DeleteParams;

use crate::env::*;

fn controller_name(object: &Value) -> &str {
    let owners = items(&object["metadata"]["ownerReferences"]).iter();
    owners.into_iter().find(|owner| owner["controller"] == true).map_or("", |owner| owner["name"].text())
}

#[tokio::test]
async fn machine_set_adopts_only_matching_unowned_workers_of_its_own_cluster() {
    let mut env = TestEnv::without_controller().await;
    let other = env.create(CONFIG_MAP, "other", json!({})).await;
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "other", "uid": other["metadata"]["uid"], "controller": true});
    for (name, extra) in [
        ("free", json!({})),
        ("taken", json!({"metadata": {"ownerReferences": [owner]}})),
        ("master", labelled("cluster.x-k8s.io/control-plane", "")),
        ("elsewhere", in_cluster("other")),
        ("unlike", labelled("pool", "h")),
    ] {
        env.machine(name, SERVER, merged(labelled("pool", "g"), extra)).await;
    }
    env.server_group(MACHINE_SET, 2, json!({})).await;
    let history = History::begin(&env).await;
    env.start();
    env.until(MACHINE_SET, "g", |set| set["status"]["replicas"] == 2).await;
    env.after_next_group_reconcile(MACHINE_SET).await;
    let machines = env.list(MACHINE).await;
    let owned = names(machines.iter().filter(|machine| controller_name(machine) == "g"));
    assert_eq!((owned.len(), &*owned[0], history.so_far(&env).await.created), (2, "free", 1));

    env.patch(MACHINE_SET, "g", replicas(0)).await;
    assert_eq!(names(&env.until_count(MACHINE, 4).await), ["elsewhere", "master", "taken", "unlike"]);
}

#[tokio::test]
async fn orphaned_machines_and_machine_sets_are_kept_and_adopted_by_a_new_owner() {
    let env = TestEnv::new().await;
    let machines = env.running_group(MACHINE_DEPLOYMENT, 2, json!({})).await;
    let (history, set) = (History::begin(&env).await, controller_name(&machines[0]));
    env.api(MACHINE_DEPLOYMENT).delete("g", &DeleteParams::orphan()).await.unwrap();
    env.until_gone(MACHINE_DEPLOYMENT, "g").await;
    env.until(MACHINE, machines[0].name(), |machine| machine.condition("UpToDate").is_null()).await;
    env.another_group(MACHINE_DEPLOYMENT, "g", json!({})).await;
    env.until(MACHINE_SET, set, |set| controller_name(set) == "g").await;
    env.until_settled(MACHINE_DEPLOYMENT, 2).await;

    for (kind, name) in [(MACHINE_DEPLOYMENT, "g"), (MACHINE_SET, set)] {
        env.api(kind).delete(name, &DeleteParams::orphan()).await.unwrap();
        env.until_gone(kind, name).await;
    }
    env.another_group(MACHINE_SET, "g", json!({})).await;
    env.until_settled(MACHINE_SET, 2).await;
    let record = history.so_far(&env).await;
    assert_eq!((record.created, record.deleted()), (0, vec![]));
}

#[tokio::test]
async fn relabelled_machine_is_replaced_reported_and_not_deleted_by_a_scale_down() {
    let env = TestEnv::new().await;
    env.server_group(MACHINE_SET, 1, json!({})).await;
    let relabelled_machine = env.until_count(MACHINE, 1).await.remove(0);
    env.patch(MACHINE, relabelled_machine.name(), labelled("pool", "quarantine")).await;
    env.until_count(MACHINE, 2).await;
    env.patch(MACHINE_SET, "g", replicas(0)).await;
    env.until_condition(MACHINE_SET, "g", "ScalingDown", "False/NotScalingDown", relabelled_machine.name())
        .await;
    env.until_count(MACHINE, 1).await;
    assert!(env.is_intact(MACHINE, relabelled_machine.name()).await);
    env.delete(MACHINE_SET, "g").await;
    env.until_gone(MACHINE_SET, "g").await;
    assert_eq!(env.list(MACHINE).await, [Value::Null; 0]);
}

#[tokio::test]
async fn empty_selector_is_defaulted_so_that_it_matches_no_unrelated_machines() {
    let env = TestEnv::new().await;
    env.machine("bystander", SERVER, json!({})).await;
    env.server_group(MACHINE_DEPLOYMENT, 1, json!({"spec": {"selector": {"matchLabels": null}}})).await;
    let group = env.until(MACHINE_DEPLOYMENT, "g", |group| group["status"]["replicas"] == 1).await;
    assert_eq!(
        group["status"]["selector"],
        "cluster.x-k8s.io/cluster-name=main,cluster.x-k8s.io/deployment-name=g"
    );
    assert_eq!(group["spec"]["selector"]["matchLabels"].as_object().unwrap().len(), 2);
    assert_eq!(controller_name(&env.until_count(MACHINE, 2).await[0]), "");
}

#[tokio::test]
async fn cluster_deletion_deletes_its_groups_and_they_create_no_replacements() {
    let env = TestEnv::new().await;
    env.running_group(MACHINE_DEPLOYMENT, 2, json!({})).await;
    env.another_group(MACHINE_SET, "h", json!({})).await;
    env.until(MACHINE_SET, "h", |set| set["status"]["availableReplicas"] == 1).await;
    let history = History::begin(&env).await;
    let cluster = env.get(CLUSTER, "main").await;
    env.delete(CLUSTER, "main").await;
    env.until_uid_gone(CLUSTER, &cluster).await;
    for kind in [MACHINE_DEPLOYMENT, MACHINE_SET, MACHINE, LOCAL_MACHINE] {
        assert_eq!(env.list(kind).await, [Value::Null; 0]);
    }
    assert_eq!((history.so_far(&env).await.created, env.instance_count()), (0, 0));
}

#[tokio::test]
async fn paused_or_moved_group_deletes_no_machines() {
    let env = TestEnv::new().await;
    env.server_group(MACHINE_DEPLOYMENT, 2, json!({})).await;
    env.until_count(MACHINE, 2).await;
    let (history, set) = (History::begin(&env).await, env.list(MACHINE_SET).await.remove(0));
    env.patch(CLUSTER, "main", json!({"spec": {"paused": true}})).await;
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(0)).await;
    env.patch(MACHINE_SET, set.name(), replicas(0)).await;
    for (kind, name) in [(MACHINE_DEPLOYMENT, "g"), (MACHINE_SET, set.name())] {
        env.until(kind, name, |it| {
            it.status_reason("Paused") == "True/Paused"
                && it.status_reason("ScalingDown") == "True/ScalingDown"
        })
        .await;
        env.annotate(kind, name, "clusterctl.cluster.x-k8s.io/delete-for-move", Some("")).await;
        env.delete(kind, name).await;
    }
    env.patch(CLUSTER, "main", json!({"spec": {"paused": false}})).await;
    for (kind, name) in [(MACHINE_DEPLOYMENT, "g"), (MACHINE_SET, set.name())] {
        env.until_condition(kind, name, "Deleting", "True/DeletionWithheld", "delete-for-move").await;
    }
    assert_eq!(history.so_far(&env).await.deleted(), [""; 0]);
}

#[tokio::test]
async fn selector_is_left_to_server_side_apply_unless_it_matches_another_clusters_objects() {
    let env = TestEnv::new().await;
    let machine = json!({"clusterName": "main", "bootstrap": {"dataSecretName": ""}, "infrastructureRef": SERVER_TEMPLATE.reference("none")});
    let spec = json!({"clusterName": "main", "selector": {"matchLabels": {"pool": "g"}}, "template": merged(labelled("pool", "g"), json!({"spec": machine}))});
    let manifest = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineDeployment", "metadata": {"name": "g"}, "spec": spec});
    for _ in 0..2 {
        env.kubectl
            .run(&["apply", "--server-side", "-n", &env.namespace, "-f", "-"], &manifest.to_string())
            .await
            .unwrap();
        env.until_blocked(MACHINE_DEPLOYMENT, "TemplateUnusable", "").await;
    }
    let twin = merged(json!({"spec": spec}), merged(in_cluster("other"), in_template(in_cluster("other"))));
    env.create(MACHINE_DEPLOYMENT, "twin", twin).await;
    env.until_count(MACHINE_SET, 2).await;
    env.annotate(MACHINE_DEPLOYMENT, "g", "another-pass", Some("")).await;
    for (name, cluster) in [("twin", "other"), ("g", "main")] {
        env.until(MACHINE_DEPLOYMENT, name, |it| {
            it["spec"]["selector"]["matchLabels"]["cluster.x-k8s.io/cluster-name"] == cluster
        })
        .await;
    }
}

#[tokio::test]
async fn adopted_machine_set_keeps_its_size_and_adopts_no_unrelated_machine_when_its_labels_change() {
    let env = TestEnv::new().await;
    env.machine("bystander", SERVER, json!({})).await;
    let stale =
        json!({"metadata": {"annotations": {"machinedeployment.clusters.x-k8s.io/desired-replicas": "1"}}});
    env.server_group(MACHINE_SET, 2, merged(stale, labelled("pool", "g"))).await;
    env.until_count(MACHINE, 3).await;
    let history = History::begin(&env).await;
    env.another_group(MACHINE_DEPLOYMENT, "g", made_from(SERVER_TEMPLATE, "small")).await;
    env.until(MACHINE_SET, "g", |set| controller_name(set) == "g").await;
    let relabelled = merged(
        json!({"spec": {"selector": {"matchLabels": {"pool": "h"}}}}),
        in_template(labelled("pool", "h")),
    );
    env.change_group(MACHINE_DEPLOYMENT, relabelled).await;
    env.until_all(MACHINE, |all| {
        all.iter().filter(|it| it["metadata"]["labels"]["pool"] == "h").count() >= 2
    })
    .await;
    env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
    let record = history.so_far(&env).await;
    assert_eq!(
        (record.created, record.deleted(), controller_name(&env.get(MACHINE, "bystander").await)),
        (0, vec![], "")
    );
}
