//! Unusual or missing owner references neither delete an instance by mistake nor leak one without a report.

use crate::env::*;

const CLUSTER_UID: &str = "machinist.cluster.x-k8s.io/cluster-uid";

fn owner_kinds(object: &Value) -> Vec<&str> {
    items(&object["metadata"]["ownerReferences"]).iter().map(|it| it["kind"].text()).collect()
}

fn owner_reference_to(object: &Value, is_controller: bool) -> Value {
    let [api_version, kind, name, uid] =
        [&object["apiVersion"], &object["kind"], &object["metadata"]["name"], &object["metadata"]["uid"]];
    json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": is_controller})
}

#[tokio::test]
async fn foreground_deletion_is_not_mistaken_for_orphaning_when_the_infrastructure_has_a_second_owner() {
    let scenario = async |controller_is_down: bool| {
        let mut env = TestEnv::new().await;
        env.until_garbage_collector_watches(&[SERVER, RECIPE]).await;
        env.create(RECIPE, "m", json!({})).await;
        let bootstrap = json!({"spec": {"bootstrap": {"configRef": RECIPE.reference("m")}}});
        let node = env.blocked_machine("m", bootstrap).await;
        let first = env.get(SERVER, "m").await["metadata"]["ownerReferences"][0].take();
        let second = owner_reference_to(&env.create(NETWORK, "n", json!({})).await, false);
        env.patch(SERVER, "m", json!({"metadata": {"ownerReferences": [first, second]}})).await;
        if controller_is_down {
            env.kill();
        }
        env.delete_with("foreground", MACHINE, "m").await;
        if controller_is_down {
            env.until(SERVER, "m", |it| owner_kinds(it) == ["Network"]).await;
            env.start();
        }

        env.until_deletion_waits("m", DRAINING, "quorum").await;
        env.until(SERVER, "m", |it| owner_kinds(it).contains(&"Machine") && !it.is_deleting()).await;
        env.let_drain_finish().await;
        env.finish_removal("m").await;
        assert_eq!(env.find(NODE, &node).await, None);
    };
    tokio::join!(scenario(false), scenario(true));
}

#[tokio::test]
async fn adopted_machine_set_is_deleted_by_foreground_deletion_of_its_machine_deployment() {
    let mut env = TestEnv::new().await;
    env.running_group(MACHINE_DEPLOYMENT, 1, json!({})).await;
    env.delete_with("orphan", MACHINE_DEPLOYMENT, "g").await;
    env.until_gone(MACHINE_DEPLOYMENT, "g").await;
    env.until_all(MACHINE_SET, |all| owner_kinds(&all[0]) == ["Cluster"]).await;
    env.another_group(MACHINE_DEPLOYMENT, "g", replicas(1)).await;
    env.until_all(MACHINE_SET, |all| owner_kinds(&all[0]) == ["MachineDeployment"]).await;

    env.kill();
    env.delete_with("foreground", MACHINE_DEPLOYMENT, "g").await;
    env.until_all(MACHINE_SET, |all| all[0].is_deleting()).await;
    env.start();
    env.until_gone(MACHINE_DEPLOYMENT, "g").await;
    assert_eq!(env.instance_count(), 0);
}

#[tokio::test]
async fn cluster_deletion_deletes_a_machine_deployment_that_has_another_controller_owner() {
    let env = TestEnv::new().await;
    let operator = owner_reference_to(&env.create(CONFIG_MAP, "operator", json!({})).await, true);
    env.running_group(MACHINE_DEPLOYMENT, 1, json!({"metadata": {"ownerReferences": [operator]}})).await;
    env.delete(CLUSTER, "main").await;
    env.until_gone(MACHINE_DEPLOYMENT, "g").await;
    assert_eq!(env.instance_count(), 0);
}

#[tokio::test]
async fn orphan_deletion_of_a_cluster_does_not_wait_for_a_deleting_control_plane_machine() {
    let env = TestEnv::new().await;
    env.running_machine("worker", json!({})).await;
    let role = merged(labelled("cluster.x-k8s.io/control-plane", ""), annotated(PRE_TERMINATE_HOOK));
    env.running_machine("api", role).await;
    env.delete(MACHINE, "api").await;
    let cluster = env.get(CLUSTER, "main").await;
    env.delete_with("orphan", CLUSTER, "main").await;
    env.until_uid_gone(CLUSTER, &cluster).await;
    env.annotate(MACHINE, "api", PRE_TERMINATE_HOOK, None).await;
    env.finish_removal("api").await;
    assert!(env.is_intact(MACHINE, "worker").await);
}

#[tokio::test]
async fn ownerless_infrastructure_without_a_provider_id_is_reported_and_kept_while_a_node_may_run_on_it() {
    let (_control_plane, mut env) = TestEnv::with_own_api_server().await;
    env.start();
    env.pending_machine("m").await;
    env.until(SERVER, "m", |it| owner_kinds(it) == ["Machine"]).await;
    let node = env.node("ip-10-0-0-7", &env.provider_id("i-7")).await;
    env.kill();
    env.strip_finalizers(MACHINE, "m").await;
    env.delete(MACHINE, "m").await;
    env.start();

    env.until_condition(CLUSTER, "main", "OrphanObjects", "True/OwnerVanished", &node).await;
    assert!(env.is_intact(SERVER, "m").await);
    env.delete(NODE, &node).await;
    env.until(SERVER, "m", Object::is_deleting).await;
}

#[tokio::test]
async fn instances_without_a_machine_are_kept_if_the_kubeconfig_points_to_another_cluster() {
    let plane = start_control_plane().await;
    let other = TestEnv::on(plane.kubectl()).await;
    let scenario = async |has_cluster_uid: bool, why: &str| {
        let mut env = TestEnv::new().await;
        env.remote_cluster("c", &env.kubeconfig()).await;
        env.running_machine("external", in_cluster("c")).await;
        env.create(LOCAL_MACHINE, "local", json!({"spec": {}})).await;
        env.machine("local", LOCAL_MACHINE, in_cluster("c")).await;
        env.until_available("local").await;
        env.kill();
        for (kind, name) in [(SERVER, "external"), (LOCAL_MACHINE, "local")] {
            if !has_cluster_uid {
                env.annotate(kind, name, CLUSTER_UID, None).await;
            }
            env.strip_finalizers(MACHINE, name).await;
            env.delete(MACHINE, name).await;
        }
        env.set_kubeconfig("c", &other.kubeconfig()).await;
        env.start();

        env.until_condition(CLUSTER, "c", "OrphanObjects", "True/OwnerVanished", why).await;
        assert!(env.until_event("local", "DeletionWithheld").await.contains(why));
        assert!(env.is_intact(SERVER, "external").await && env.instance_count() == 1);
    };
    tokio::join!(scenario(true, "points to another cluster"), scenario(false, "not known which cluster"));
}

#[tokio::test]
async fn an_object_that_has_lost_its_machine_and_names_no_cluster_gets_the_cluster_of_its_node() {
    let mut env = TestEnv::new().await;
    env.running_machine("external", json!({})).await;
    env.running_local_machine("local").await;
    let uid = env.get(NAMESPACE, "kube-system").await.uid().to_owned();
    env.kill();
    let objects = [(SERVER, "external"), (LOCAL_MACHINE, "local")];
    for (kind, name) in objects {
        env.annotate(kind, name, CLUSTER_UID, None).await;
        env.strip_finalizers(MACHINE, name).await;
        env.delete(MACHINE, name).await;
    }
    env.start();
    for (kind, name) in objects {
        env.until(kind, name, |it| it["metadata"]["annotations"][CLUSTER_UID] == uid).await;
    }
    assert!(env.is_intact(SERVER, "external").await && env.instance_count() == 1);
}

#[tokio::test]
async fn cluster_that_owns_nothing_waits_for_an_instance_without_a_machine() {
    let mut env = TestEnv::new().await;
    env.remote_cluster("c", &env.kubeconfig()).await;
    let node = env.running_machine("m", in_cluster("c")).await;
    env.kill();
    env.strip_finalizers(MACHINE, "m").await;
    env.delete(MACHINE, "m").await;
    env.start();
    env.until_condition(CLUSTER, "c", "OrphanObjects", "True/OwnerVanished", &node).await;

    env.delete(CLUSTER, "c").await;
    env.until_condition(CLUSTER, "c", "Deleting", "True/OwnerVanished", &node).await;
    env.delete(NODE, &node).await;
    env.until(SERVER, "m", Object::is_deleting).await;
    env.until_gone(CLUSTER, "c").await;
}

#[tokio::test]
async fn bootstrap_config_of_an_abandoned_machine_is_deleted_even_without_a_cluster() {
    let env = TestEnv::new().await;
    env.until_garbage_collector_watches(&[RECIPE]).await;
    env.remote_cluster("c", &env.kubeconfig()).await;
    env.create(RECIPE, "m", json!({})).await;
    let bootstrap = json!({"spec": {"clusterName": "c", "bootstrap": {"configRef": RECIPE.reference("m")}}});
    env.running_machine("m", bootstrap).await;
    env.delete_with("orphan", CLUSTER, "c").await;
    env.until_gone(CLUSTER, "c").await;
    env.annotate(MACHINE, "m", "machinist.cluster.x-k8s.io/abandon", Some(&env.provider_id("m"))).await;
    env.delete(MACHINE, "m").await;
    env.until_gone(RECIPE, "m").await;
}

#[tokio::test]
async fn infrastructure_object_that_was_never_adopted_is_not_mistaken_for_an_orphaned_one() {
    let mut env = TestEnv::new().await;
    env.running_machine("m", json!({})).await;
    env.kill();
    env.create_with_finalizer(SERVER, "other", json!({})).await;
    env.patch(MACHINE, "m", json!({"spec": {"infrastructureRef": {"name": "other"}}})).await;
    env.delete(MACHINE, "m").await;
    env.start();
    env.until(SERVER, "other", Object::is_deleting).await;
}
