//! Leader election, between real processes.

use std::sync::{Arc, Mutex};

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::Api;
use rustix::process::Signal;

use crate::env::*;

/// Starts a leader, whose API calls go through the returned proxy, and a standby replica.
async fn start_leader_and_standby(env: &TestEnv) -> (Replica, FaultProxy, Replica) {
    let release = env.release(env.with_local_cluster()).await;
    let (proxy, proxy_kubeconfig) = FaultProxy::to(release.kubeconfig.clone()).await;
    let leader = env.replica(&release.args, &proxy_kubeconfig);
    leader.until_logged("started").await;
    let standby = env.replica(&release.args, &release.kubeconfig);
    standby.until_ready().await;
    (leader, proxy, standby)
}

fn timestamp(entry: &Value) -> Timestamp {
    entry["timestamp"].text().parse().unwrap()
}

#[tokio::test]
async fn leader_finishes_its_reconcile_and_releases_the_lease_on_sigterm() {
    let env = TestEnv::without_controller().await;
    let (leader, proxy, standby) = start_leader_and_standby(&env).await;
    let node = env.running_machine("m", json!({})).await;
    standby.until_metric_is("leader", 0).await;
    leader.until_metric_is("leader", 1).await;

    let removal = proxy.delay("DELETE", "/servers/m");
    env.delete(MACHINE, "m").await;
    let removal = removal.await;
    leader.signal(Signal::TERM);
    let leases = Api::<Lease>::namespaced(env.client.clone(), &env.namespace);
    let (signalled, spec) = (now(), async || leases.get("machinist").await.unwrap().spec.unwrap());
    eventually("a Lease renewal", async || {
        spec().await.renew_time.filter(|it| it.0 > signalled).ok_or("none".into())
    })
    .await;
    assert!(!standby.log().contains("leading"));
    drop(removal);

    assert!(leader.until_exit().await.success());
    assert!(env.get(SERVER, "m").await.is_deleting());
    assert_eq!(env.get(MACHINE, "m").await.status_reason("InstanceRemoved"), "False/RemovalUnderWay");
    promptly(standby.until_logged("leading")).await;
    env.finish_removal("m").await;
    assert_eq!((env.find(NODE, &node).await, spec().await.lease_transitions), (None, Some(1)));
}

#[tokio::test]
async fn suspended_leader_is_replaced_and_writes_nothing_when_it_resumes() {
    let env = TestEnv::without_controller().await;
    let (leader, proxy, standby) = start_leader_and_standby(&env).await;
    env.running_machine("m", json!({})).await;

    // Suspend the leader in the middle of a reconcile, just before a write.
    let last_read = proxy.delay("GET", "/customresourcedefinitions/machines.cluster.x-k8s.io");
    env.delete(MACHINE, "m").await;
    let last_read = last_read.await;
    leader.signal(Signal::STOP);
    drop(last_read);
    standby.until_logged("started").await;
    env.finish_removal("m").await;

    let writes = Arc::new(Mutex::new(Vec::new()));
    let seen = writes.clone();
    proxy.handle(move |call| {
        seen.lock().unwrap().extend((call.method != "GET").then(|| call.path.clone()));
        ProxyAction::Forward
    });
    leader.signal(Signal::CONT);
    assert_eq!(leader.until_exit().await.code(), Some(1));
    leader.until_logged("Lease").await;
    // Ignore Lease renewals and Events, which may have been in flight when the leader was suspended.
    writes.lock().unwrap().retain(|path| path.contains("/nodes/") || path.contains("/servers/"));
    assert_eq!(*writes.lock().unwrap(), [""; 0]);
    standby.until_metric_is("leader", 1).await;
}

#[tokio::test]
async fn leader_that_cannot_renew_stops_before_the_next_starts_even_if_the_lease_is_deleted() {
    let env = TestEnv::without_controller().await;
    let (leader, proxy, standby) = start_leader_and_standby(&env).await;
    proxy.handle(|call| if call.path.contains("/leases") { ProxyAction::Hang } else { ProxyAction::Forward });
    let leases = Api::<Lease>::namespaced(env.client.clone(), &env.namespace);
    leases.delete("machinist", &Default::default()).await.unwrap();

    let stopped = leader.until_logged("could not renew").await;
    assert!(stopped["message"].text().contains("no answer within"), "{stopped}");
    assert!(timestamp(&stopped) < timestamp(&standby.until_logged("leading").await));
    assert_eq!(leader.until_exit().await.code(), Some(1));
    env.running_machine("m", json!({})).await;
}
