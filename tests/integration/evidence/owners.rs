//! Owner references that are unusual, or have been lost, neither cost a server nor leave one behind in silence.

use crate::world::*;

fn owner_kinds(object: &Value) -> Vec<&str> {
    items(&object["metadata"]["ownerReferences"]).iter().map(|it| it["kind"].text()).collect()
}

fn owner_of(object: &Value, is_controller: bool) -> Value {
    let [api_version, kind, name, uid] =
        [&object["apiVersion"], &object["kind"], &object["metadata"]["name"], &object["metadata"]["uid"]];
    json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": is_controller})
}

#[tokio::test]
async fn a_foreground_deletion_is_no_orphaning_although_the_providers_object_has_a_second_owner() {
    let story = async |is_down: bool| {
        let mut world = World::new().await;
        world.until_collected(&[SERVER, RECIPE]).await;
        world.create(RECIPE, "m", json!({})).await;
        let bootstrap = json!({"spec": {"bootstrap": {"configRef": RECIPE.reference("m")}}});
        let node = world.blocked_machine("m", bootstrap).await;
        let first = world.get(SERVER, "m").await["metadata"]["ownerReferences"][0].take();
        let second = owner_of(&world.create(NETWORK, "n", json!({})).await, false);
        world.patch(SERVER, "m", json!({"metadata": {"ownerReferences": [first, second]}})).await;
        if is_down {
            world.kill();
        }
        world.delete_with("foreground", MACHINE, "m").await;
        if is_down {
            world.until(SERVER, "m", |it| owner_kinds(it) == ["Network"]).await;
            world.start();
        }

        world.until_held("m", DRAINING, "quorum").await;
        world.until(SERVER, "m", |it| owner_kinds(it).contains(&"Machine") && !it.is_deleting()).await;
        world.let_drain_finish().await;
        world.finish_removal("m").await;
        assert_eq!(world.find(NODE, &node).await, None);
    };
    tokio::join!(story(false), story(true));
}

#[tokio::test]
async fn a_set_that_was_adopted_goes_with_its_group_in_the_foreground() {
    let mut world = World::new().await;
    world.running_group(DEPLOYMENT, 1, json!({})).await;
    world.delete_with("orphan", DEPLOYMENT, "g").await;
    world.until_gone(DEPLOYMENT, "g").await;
    world.until_all(SET, |all| owner_kinds(&all[0]) == ["Cluster"]).await;
    world.another_group(DEPLOYMENT, "g", replicas(1)).await;
    world.until_all(SET, |all| owner_kinds(&all[0]) == ["MachineDeployment"]).await;

    world.kill();
    world.delete_with("foreground", DEPLOYMENT, "g").await;
    world.until_all(SET, |all| all[0].is_deleting()).await;
    world.start();
    world.until_gone(DEPLOYMENT, "g").await;
    assert_eq!(world.instance_count(), 0);
}

#[tokio::test]
async fn a_cluster_takes_along_a_group_that_something_else_controls() {
    let world = World::new().await;
    let operator = owner_of(&world.create(CONFIG_MAP, "operator", json!({})).await, true);
    world.running_group(DEPLOYMENT, 1, json!({"metadata": {"ownerReferences": [operator]}})).await;
    world.delete(CLUSTER, "main").await;
    world.until_gone(DEPLOYMENT, "g").await;
    assert_eq!(world.instance_count(), 0);
}

#[tokio::test]
async fn orphaning_a_cluster_does_not_wait_for_a_control_plane_machine_that_waits_for_its_workers() {
    let world = World::new().await;
    world.running_machine("worker", json!({})).await;
    let role = merged(labelled("cluster.x-k8s.io/control-plane", ""), annotated(PRE_TERMINATE_HOOK));
    world.running_machine("api", role).await;
    world.delete(MACHINE, "api").await;
    let cluster = world.get(CLUSTER, "main").await;
    world.delete_with("orphan", CLUSTER, "main").await;
    world.until_ended(CLUSTER, &cluster).await;
    world.annotate(MACHINE, "api", PRE_TERMINATE_HOOK, None).await;
    world.finish_removal("api").await;
    assert!(world.is_intact(MACHINE, "worker").await);
}

#[tokio::test]
async fn an_object_without_an_id_that_lost_its_machine_before_a_restart_is_named_and_kept_for_a_new_node() {
    let (_plane, mut world) = World::apart().await;
    world.start();
    world.pending_machine("m").await;
    world.until(SERVER, "m", |it| owner_kinds(it) == ["Machine"]).await;
    let node = world.node("ip-10-0-0-7", &world.provider_id("i-7")).await;
    world.kill();
    world.strip_finalizers(MACHINE, "m").await;
    world.delete(MACHINE, "m").await;
    world.start();

    world.until_it_says(CLUSTER, "main", "OrphanObjects", "True/OwnerVanished", &node).await;
    assert!(world.is_intact(SERVER, "m").await);
    world.delete(NODE, &node).await;
    world.until(SERVER, "m", Object::is_deleting).await;
}

#[tokio::test]
async fn the_bootstrap_object_of_an_abandoned_machine_goes_although_there_is_no_cluster() {
    let world = World::new().await;
    world.until_collected(&[RECIPE]).await;
    world.remote_cluster("c", &world.kubeconfig()).await;
    world.create(RECIPE, "m", json!({})).await;
    let bootstrap = json!({"spec": {"clusterName": "c", "bootstrap": {"configRef": RECIPE.reference("m")}}});
    world.running_machine("m", bootstrap).await;
    world.delete_with("orphan", CLUSTER, "c").await;
    world.until_gone(CLUSTER, "c").await;
    world.annotate(MACHINE, "m", "machinist.cluster.x-k8s.io/abandon", Some(&world.provider_id("m"))).await;
    world.delete(MACHINE, "m").await;
    world.until_gone(RECIPE, "m").await;
}

#[tokio::test]
async fn an_object_that_was_never_adopted_does_not_look_orphaned() {
    let mut world = World::new().await;
    world.running_machine("m", json!({})).await;
    world.kill();
    world.held(SERVER, "other", json!({})).await;
    world.patch(MACHINE, "m", json!({"spec": {"infrastructureRef": {"name": "other"}}})).await;
    world.delete(MACHINE, "m").await;
    world.start();
    world.until(SERVER, "other", Object::is_deleting).await;
}
