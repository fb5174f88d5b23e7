//! From one template to the next.

use crate::world::*;

const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";

fn is_tainted(node: &Value) -> bool {
    node["spec"]["taints"].to_string().contains("node.cluster.x-k8s.io/outdated-revision")
}

#[tokio::test]
async fn a_rolling_update_replaces_every_machine_within_its_limits() {
    for (pace, most, fewest) in [(json!({}), 4, 3), (rolling(0, "34%"), 3, 2), (rolling("34%", 0), 5, 3)] {
        let world = World::new().await;
        let old = world.running_group(DEPLOYMENT, 3, merged(pace, at_version("v1.34.3"))).await;
        let history = History::begin(&world).await;
        world.change_group(DEPLOYMENT, at_version("1.34.3")).await;
        assert_eq!(world.list(SET).await.len(), 1, "the same version, spelt another way");

        world.patch(DEPLOYMENT, "g", at_version("v1.35.0")).await;
        let new = world.until_settled(DEPLOYMENT, 3).await;
        assert!(new.iter().all(|machine| machine["status"]["nodeInfo"]["kubeletVersion"] == "v1.35.0"));
        let record = history.so_far(&world).await;
        assert_eq!((record.created, record.most, record.fewest_available), (3, most, fewest));
        assert_eq!(record.deleted(), names(&old));
        let set = world.until_count(SET, 1).await.remove(0);
        let group = world.until(DEPLOYMENT, "g", |group| group["status"]["upToDateReplicas"] == 3).await;
        assert_eq!([&set, &group].map(|it| it["metadata"]["annotations"][REVISION].text()), ["2"; 2]);
        assert_eq!(world.instance_count(), 3);
    }
}

#[tokio::test]
async fn a_rollout_to_a_bad_template_and_back_costs_no_good_machine() {
    let world = World::new().await;
    let history = History::begin(&world).await;
    let (good, bad) = world.stalled_rollout().await;
    world.until(NODE, node_of(&good[0]), is_tainted).await;
    world.until_it_says(MACHINE, good[0].name(), "UpToDate", "False/NotUpToDate", "bad required").await;
    world.until_it_says(DEPLOYMENT, "g", "MachinesReady", "Unknown/ReadyUnknown", "waiting for a Node").await;
    let group = world.after_another_group_pass(DEPLOYMENT).await;
    assert_eq!([group.says("RollingOut"), group.says("Available")], ["True/RollingOut", "True/Available"]);

    world.patch(DEPLOYMENT, "g", made_from(LOCAL_TEMPLATE, "good")).await;
    assert_eq!(names(&world.until_settled(DEPLOYMENT, 3).await), names(&good));
    world.until(NODE, node_of(&good[0]), |node| !is_tainted(node)).await;
    assert_eq!(world.until_count(SET, 1).await[0]["metadata"]["annotations"][REVISION], "3");
    let record = history.so_far(&world).await;
    assert_eq!(record.deleted(), names(&bad));
    assert_eq!((record.created, world.instance_count()), (5, 3));
}

#[tokio::test]
async fn a_stalled_rollout_goes_on_to_a_third_template() {
    let world = World::new().await;
    world.stalled_rollout().await;
    let history = History::begin(&world).await;
    world.local_template("mended", json!({})).await;
    world.patch(DEPLOYMENT, "g", made_from(LOCAL_TEMPLATE, "mended")).await;
    world.until_settled(DEPLOYMENT, 3).await;
    let record = history.so_far(&world).await;
    assert_eq!((record.created, record.deleted().len(), record.fewest_available), (3, 5, 3));
}

#[tokio::test]
async fn on_delete_replaces_only_what_someone_deletes() {
    let world = World::new().await;
    let old = world
        .running_group(DEPLOYMENT, 2, json!({"spec": {"rollout": {"strategy": {"type": "OnDelete"}}}}))
        .await;
    let history = History::begin(&world).await;
    world.patch(DEPLOYMENT, "g", at_version("v1.35.0")).await;
    for (done, machine) in old.iter().enumerate() {
        world
            .until(DEPLOYMENT, "g", |it| {
                it.message("RollingOut").contains("OnDelete") && it["status"]["upToDateReplicas"] == done
            })
            .await;
        let group = world.after_another_group_pass(DEPLOYMENT).await;
        assert_eq!(
            (history.so_far(&world).await.created, &*group.says("Blocked")),
            (done, "False/NotBlocked")
        );
        world.delete(MACHINE, machine.name()).await;
        world.until(DEPLOYMENT, "g", |group| group["status"]["upToDateReplicas"] == done + 1).await;
    }
    world.until_settled(DEPLOYMENT, 2).await;
    let record = history.so_far(&world).await;
    assert_eq!((record.created, record.most), (2, 2));
}

#[tokio::test]
async fn a_paused_deployment_scales_and_does_not_roll_out() {
    let world = World::new().await;
    world.running_group(DEPLOYMENT, 1, at_version("v1.34.3")).await;
    world
        .patch(
            DEPLOYMENT,
            "g",
            merged(at_version("v1.35.0"), json!({"spec": {"paused": true, "replicas": 2}})),
        )
        .await;
    let is_old =
        |it: &Value| it["spec"]["version"] == "v1.34.3" && it.says("UpToDate") == "False/NotUpToDate";
    world.until_all(MACHINE, |machines| machines.len() == 2 && machines.iter().all(is_old)).await;
    world.until_it_says(DEPLOYMENT, "g", "RollingOut", "True/RollingOut", "spec.paused").await;
    assert_eq!(world.list(SET).await.len(), 1);
    world.patch(DEPLOYMENT, "g", json!({"spec": {"paused": false}})).await;
    assert_eq!(world.until_settled(DEPLOYMENT, 2).await[0]["spec"]["version"], "v1.35.0");
}

#[tokio::test]
async fn rollout_after_replaces_the_machines_once_when_its_time_comes() {
    let world = World::new().await;
    let old = world.running_group(DEPLOYMENT, 1, json!({})).await.remove(0);
    let (history, after) =
        (History::begin(&world).await, format!("{:.0}", now() + std::time::Duration::from_secs(3)));
    world.patch(DEPLOYMENT, "g", json!({"spec": {"rollout": {"after": after}}})).await;
    world.until_gone(MACHINE, old.name()).await;
    let new = world.until_settled(DEPLOYMENT, 1).await.remove(0);
    assert!(new["metadata"]["creationTimestamp"].text() >= &*after);
    world.after_another_group_pass(DEPLOYMENT).await;
    assert_eq!(history.so_far(&world).await.created, 1);
}

#[tokio::test]
async fn a_paused_rollout_follows_each_change_of_the_count_by_just_so_many() {
    let world = World::new().await;
    let (old, new) = world.stalled_rollout().await;
    world.change_group(DEPLOYMENT, json!({"spec": {"paused": true}})).await;
    let history = History::begin(&world).await;
    world.annotate(MACHINE, new[1].name(), MARK, Some("")).await;
    world.patch(DEPLOYMENT, "g", replicas(2)).await;
    world.until_gone(MACHINE, new[1].name()).await;
    world.patch(DEPLOYMENT, "g", replicas(3)).await;
    world.until(DEPLOYMENT, "g", |group| group["status"]["availableReplicas"] == old.len() + 1).await;
    let record = history.so_far(&world).await;
    assert_eq!((record.created, record.deleted()), (1, vec![new[1].name()]));
}
