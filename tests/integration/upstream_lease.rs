//! Yielding to upstream's manager. Its Lease counts in any namespace, so this has an API server of its own.

use k8s_openapi::jiff::SignedDuration;

use crate::env::*;

const NAME: &str = "controller-leader-election-capi";

fn renewed(seconds_ago: i64) -> Value {
    let time = format!("{:.6}", now() - SignedDuration::from_secs(seconds_ago));
    json!({"spec": {"holderIdentity": "capi-1", "leaseDurationSeconds": 15, "renewTime": time}})
}

#[tokio::test]
async fn while_it_is_held_only_a_companion_or_a_confined_shard_runs() {
    let (_plane, env) = TestEnv::with_own_api_server().await;
    env.create(NODE_LEASE, NAME, renewed(0)).await;
    env.create_with_finalizer(SERVER, "m", json!({})).await;
    env.machine("m", SERVER, json!({})).await;
    let (start, release) = (now(), env.release(env.with_local_cluster()).await);
    let replica = env.replica(&release.args, &release.kubeconfig);
    let complaint = replica.until_logged(&format!("holds Lease kube-node-lease/{NAME}")).await;
    assert!(complaint["message"].text().contains("--controllers=unregistered"));
    replica.until_metric_is("upstream_conflict", 1).await;
    assert_eq!((replica.get("/healthz").await.0, replica.get("/readyz").await.0), (200, 503));
    assert_eq!(env.changes_since(start).await, [""; 0]);
    env.patch(NODE_LEASE, NAME, renewed(0)).await;
    let runner = env.diagnosis("m")["controller"].take();
    assert_eq!((&runner["name"], &runner["alive"]), (&json!("upstream"), &json!(true)));

    for flag in ["--controllers=unregistered", "--ignore-upstream-lease"] {
        let args = ["run", "--log-format=json", "--leader-elect=false", "--namespace", &env.namespace, flag]
            .map(String::from);
        env.replica(&args, &env.kubeconfig()).until_logged("started").await;
    }

    env.patch(NODE_LEASE, NAME, renewed(3600)).await;
    promptly(replica.until_ready()).await;
    env.until_condition(MACHINE, "m", "InfrastructureReady", "False/NotReady", "").await;
    assert_eq!(env.diagnosis("m")["controller"]["name"], "machinist");

    env.patch(NODE_LEASE, NAME, renewed(0)).await;
    assert_eq!(promptly(replica.until_exit()).await.code(), Some(1));
    assert!(replica.log().lines().last().unwrap().contains("own manager holds Lease"));
    let runner = env.diagnosis("m")["controller"].take();
    assert_eq!((&runner["name"], &runner["alive"]), (&json!("machinist"), &json!(false)));
}
