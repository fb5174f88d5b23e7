//! Repairs and replaces workers that run real kubelets.

use std::pin::pin;

use futures::TryStreamExt;
use kube::api::{WatchEvent, WatchParams};

use super::*;

#[tokio::test]
#[ignore = "needs Docker: run hack/e2e"]
async fn frozen_worker_is_repaired_and_another_is_replaced_with_no_dip_in_ready_pods() {
    let env = KindEnv::new().await;
    env.create_workers(json!({}), json!({})).await;
    let [frozen, other] = <[_; 2]>::try_from(env.until_settled(MACHINE_DEPLOYMENT, 2).await).unwrap();
    env.patch(HEALTH_CHECK, "workers", not_ready_for(20)).await;
    let pods = env.create_web_pods(2).await;
    env.pdb("quorum", "web", 1).await;

    let (history, container) = (History::begin(&env).await, container_of(&frozen));
    until_booted(&container, 1).await;
    docker(&["pause", &container]);
    let machine = env.until_replacing(frozen.name(), "True/Unhealthy", "Ready is Unknown").await;
    assert_eq!(machine.status_reason("HealthCheckSucceeded"), "False/UnhealthyNode");
    env.until_gone(MACHINE, frozen.name()).await;
    assert!(env.find(NODE, node_of(&frozen)).await.is_none() && !containers().contains(&container));
    env.until_settled(MACHINE_DEPLOYMENT, 2).await;
    assert_eq!(history.so_far(&env).await.deleted(), [frozen.name()]);

    // Each worker has room for one Pod. So the third Pod can run only on the replacement, and only then does the budget
    // allow an eviction.
    let stale = pods.iter().find(|pod| pod["spec"]["nodeName"] == node_of(&frozen)).unwrap();
    env.until_gone(POD, stale.name()).await;
    env.patch(REPLICA_SET, "web", replicas(3)).await;
    env.patch(PDB, "quorum", json!({"spec": {"minAvailable": 2}})).await;
    env.until(REPLICA_SET, "web", |it| it["status"]["readyReplicas"] == 2 && it["status"]["replicas"] == 3)
        .await;
    let (history, start) =
        (History::begin(&env).await, env.api(REPLICA_SET).list(&ListParams::default()).await.unwrap());
    env.annotate(MACHINE, other.name(), REPLACE, Some("")).await;
    env.until_gone(MACHINE, other.name()).await;
    env.until_settled(MACHINE_DEPLOYMENT, 2).await;
    assert_eq!(history.so_far(&env).await.fewest_available, 2);

    let replay = WatchParams::default().timeout(2).disable_bookmarks();
    let replay =
        env.api(REPLICA_SET).watch(&replay, &start.metadata.resource_version.unwrap()).await.unwrap();
    let events: Vec<_> = pin!(replay).try_collect().await.unwrap();
    let ready = events.iter().map(|event| match event {
        WatchEvent::Modified(it) => it.data["status"]["readyReplicas"].as_u64().unwrap_or(0),
        other => panic!("{other:?}"),
    });
    assert_eq!((ready.clone().min(), ready.max()), (Some(2), Some(3)));
    env.clean_up().await;
}
