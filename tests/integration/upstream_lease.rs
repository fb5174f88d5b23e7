//! machinist does not reconcile while upstream's manager holds its leader election Lease. The Lease counts in
//! any namespace, so this test has its own API server.

use k8s_openapi::jiff::SignedDuration;

use crate::env::*;

const UPSTREAM_LEASE: &str = "controller-leader-election-capi";

fn renewed(seconds_ago: i64) -> Value {
    let time = format!("{:.6}", now() - SignedDuration::from_secs(seconds_ago));
    json!({"spec": {"holderIdentity": "capi-1", "leaseDurationSeconds": 15, "renewTime": time}})
}

#[tokio::test]
async fn only_a_companion_or_a_replica_that_ignores_the_lease_runs_while_upstream_holds_it() {
    let (_plane, env) = TestEnv::with_own_api_server().await;
    env.create(NODE_LEASE, UPSTREAM_LEASE, renewed(0)).await;
    env.create_with_finalizer(SERVER, "m", json!({})).await;
    env.machine("m", SERVER, json!({})).await;
    let (start, release) = (now(), env.release(env.with_local_cluster()).await);
    let replica = env.replica(&release.args, &release.kubeconfig);
    let log_entry = replica.until_logged(&format!("holds Lease kube-node-lease/{UPSTREAM_LEASE}")).await;
    assert!(log_entry["message"].text().contains("--controllers=unregistered"));
    replica.until_metric_is("upstream_conflict", 1).await;
    assert_eq!((replica.get("/healthz").await.0, replica.get("/readyz").await.0), (200, 503));
    assert!(env.writes_since(start).await.is_empty());
    env.patch(NODE_LEASE, UPSTREAM_LEASE, renewed(0)).await;
    let controller = env.diagnosis("m")["controller"].take();
    assert_eq!((&controller["name"], &controller["alive"]), (&json!("upstream"), &json!(true)));

    for flag in ["--controllers=unregistered", "--ignore-upstream-lease"] {
        let args = ["run", "--log-format=json", "--leader-elect=false", "--namespace", &env.namespace, flag]
            .map(String::from);
        env.replica(&args, &env.kubeconfig()).until_logged("started").await;
    }

    env.patch(NODE_LEASE, UPSTREAM_LEASE, renewed(3600)).await;
    promptly(replica.until_ready()).await;
    env.until_condition(MACHINE, "m", "InfrastructureReady", "False/NotReady", "").await;
    assert_eq!(env.diagnosis("m")["controller"]["name"], "machinist");

    env.patch(NODE_LEASE, UPSTREAM_LEASE, renewed(0)).await;
    assert_eq!(promptly(replica.until_exit()).await.code(), Some(1));
    assert!(replica.log().lines().last().unwrap().contains("own manager holds Lease"));
    let controller = env.diagnosis("m")["controller"].take();
    assert_eq!((&controller["name"], &controller["alive"]), (&json!("machinist"), &json!(false)));
}
