use std::fs;

use super::{Running, clear_up, program};
use crate::world::*;

const ROLE: &str = include_str!("../../../docs/examples/autoscaler-role.yaml");

/// It reaches the groups with only the rights that the manual gives it.
async fn start(world: &World) -> Running {
    let namespace = &world.namespace;
    world.kubectl.run(&["apply", "-n", namespace, "-f", "-"], ROLE).await.unwrap();
    let binding = [
        "create",
        "rolebinding",
        "it",
        "--role=cluster-autoscaler-groups",
        "--user=autoscaler",
        "-n",
        namespace,
    ];
    world.kubectl.run(&binding, "").await.unwrap();
    let (mut kubeconfig, file) = (world.kubeconfig(), world.dir.join("autoscaler-kubeconfig"));
    kubeconfig["users"][0]["user"]["as"] = json!("autoscaler");
    kubeconfig["users"][0]["user"]["as-groups"] = json!([]);
    fs::write(&file, kubeconfig.to_string()).unwrap();

    let mut command = program(world, "INTEROP_AUTOSCALER");
    command.arg("--cloud-provider=clusterapi").arg(format!("--cloud-config={}", file.display()));
    command.arg(format!("--node-group-auto-discovery=clusterapi:namespace={namespace},clusterName=main"));
    command.args([
        "--namespace",
        namespace,
        "--address=127.0.0.1:0",
        "--leader-elect=false",
        "--scan-interval=1s",
    ]);
    command.args([
        "--scale-down-unneeded-time=2s",
        "--scale-down-delay-after-add=0s",
        "--unremovable-node-recheck-timeout=1s",
    ]);
    Running::start(world, command.arg("--node-delete-delay-after-taint=0s"))
}

/// A Pod that needs a Node to itself.
async fn large_pod(world: &World, name: &str) {
    world.until(SERVICE_ACCOUNT, "default", |_| true).await;
    let container = json!({"name": "app", "image": "none", "resources": {"requests": {"cpu": "3"}}});
    world.create(POD, name, json!({"spec": {"containers": [container]}})).await;
}

async fn until_running(world: &World, count: usize) -> Vec<Value> {
    world
        .until_all(POD, |pods| {
            pods.len() == count && pods.iter().all(|pod| pod["status"]["phase"] == "Running")
        })
        .await
}

#[tokio::test]
#[ignore = "needs cluster-autoscaler: run hack/interop"]
async fn it_scales_up_for_pending_pods_and_down_by_the_node_that_it_chose() {
    let world = World::new().await;
    world.running_group(DEPLOYMENT, 1, autoscaled(1, 5)).await;
    let (history, _autoscaler) = (History::begin(&world).await, start(&world).await);
    for name in ["a", "b", "c"] {
        large_pod(&world, name).await;
    }
    let pods = until_running(&world, 3).await;
    let machines = world.until_settled(DEPLOYMENT, 3).await;

    // Left to itself, the set would take this one last.
    let idle = &machines[2];
    world.remove_pod(pods.iter().find(|pod| pod["spec"]["nodeName"] == node_of(idle)).unwrap().name()).await;
    world.until_gone(NODE, node_of(idle)).await;
    world.until_settled(DEPLOYMENT, 2).await;
    until_running(&world, 2).await;
    let record = history.so_far(&world).await;
    assert_eq!((record.created, record.deleted(), world.instance_count()), (2, vec![idle.name()], 2));
    clear_up(&world).await;
}

#[tokio::test]
#[ignore = "needs cluster-autoscaler: run hack/interop"]
async fn it_scales_up_from_zero_on_the_capacity_in_the_template_and_back_down() {
    let world = World::new().await;
    world.running_group(DEPLOYMENT, 0, autoscaled(0, 5)).await;
    world.until(LOCAL_TEMPLATE, "good", |template| template["status"]["capacity"].is_object()).await;
    let (history, _autoscaler) = (History::begin(&world).await, start(&world).await);
    large_pod(&world, "a").await;
    let node = until_running(&world, 1).await[0]["spec"]["nodeName"].clone();
    assert_eq!(node, node_of(&world.until_settled(DEPLOYMENT, 1).await[0]));

    world.remove_pod("a").await;
    world.until_settled(DEPLOYMENT, 0).await;
    assert_eq!((world.find(NODE, node.text()).await, history.so_far(&world).await.created), (None, 1));
    clear_up(&world).await;
}
