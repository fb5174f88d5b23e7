//! The lifecycle of a bootstrap token.

use k8s_openapi::jiff::Timestamp;

use crate::env::*;

const TOKEN_ID: &str = "machinist.cluster.x-k8s.io/join-token-id";

async fn env_with_cluster_info() -> TestEnv {
    let env = TestEnv::new().await;
    env.publish_cluster_info().await;
    env
}

fn expiry(token: &Value) -> Timestamp {
    entry(token, "expiration").parse().unwrap()
}

#[tokio::test]
async fn each_machine_has_its_own_token_until_it_joins_or_is_deleted() {
    let env = env_with_cluster_info().await;
    let mut tokens = Vec::new();
    for name in ["joins", "goes", "abandoned"] {
        env.joining_machine(name, json!({"format": "Script"}), json!({})).await;
        let secret = env.until_bootstrap_secret(name).await;
        let token = entry(&secret, "token");
        assert!(entry(&secret, "value").contains(&token) && !tokens.contains(&token));
        let groups = env.token_user(&token).await["groups"].take();
        assert!(
            items(&groups).contains(&json!("system:bootstrappers:kubeadm:default-node-token")),
            "{groups}"
        );
        tokens.push(token);
    }
    let lifetime = expiry(&env.until_tokens(3).await[0]).duration_since(now()).as_secs();
    assert!((800..=900).contains(&lifetime), "{lifetime}");

    env.join("joins").await;
    assert_eq!(env.tokens().await.len(), 2);
    env.annotate(MACHINE, "abandoned", "machinist.cluster.x-k8s.io/abandon", Some("abandoned")).await;
    for name in ["abandoned", "goes"] {
        env.delete(MACHINE, name).await;
        env.until_gone(MACHINE, name).await;
    }
    assert_eq!(env.tokens().await, [Value::Null; 0]);
    env.until_count(SECRET, 1).await;

    let start = now();
    env.after_next_reconcile("joins").await;
    assert_eq!(env.changes_since(start).await, ["patch machines/status joins"]);
    let (log, events) = (env.log(), json!(env.list(EVENT).await).to_string());
    assert!(tokens.iter().all(|token| !log.contains(&token[7..]) && !events.contains(&token[7..])));
}

#[tokio::test]
async fn token_is_renewed_and_a_missing_token_is_recreated_with_the_same_value() {
    let mut env = env_with_cluster_info().await;
    env.joining_machine("m", json!({"tokenTTLSeconds": 5}), json!({})).await;
    let token = entry(&env.until_bootstrap_secret("m").await, "token");
    let first = env.until_tokens(1).await.remove(0);
    until_after(expiry(&first)).await;
    let renewed =
        async || env.tokens().await.pop().filter(|it| expiry(it) > now()).ok_or("an expired token".into());
    eventually("a renewal", renewed).await;

    env.kill();
    let _ = env.system_secrets().delete(first.name(), &Default::default()).await;
    env.start();
    let recreated = env.until_tokens(1).await.remove(0);
    assert_eq!(format!("{}.{}", entry(&recreated, "token-id"), entry(&recreated, "token-secret")), token);
}

#[tokio::test]
async fn machine_can_neither_revoke_nor_renew_the_token_of_another_machine() {
    let env = env_with_cluster_info().await;
    env.joining_machine("original", json!({}), json!({})).await;
    let secret = env.until_bootstrap_secret("original").await;
    let before = env.until_tokens(1).await;
    let copied = json!({
        "metadata": {"annotations": {TOKEN_ID: entry(&before[0], "token-id")}},
        "spec": {"bootstrap": {"dataSecretName": secret.name()}},
    });
    env.joining_machine("copy", json!({"tokenTTLSeconds": 3600}), copied).await;
    let text = "holds no token that was created for this Machine";
    env.until_condition(MACHINE, "copy", "BootstrapConfigReady", "Unknown/InternalError", text).await;
    env.delete(MACHINE, "copy").await;
    env.until_gone(MACHINE, "copy").await;
    assert_eq!(env.tokens().await, before);
}

#[tokio::test]
async fn token_is_revoked_when_its_instance_is_gone_before_joining() {
    let env = env_with_cluster_info().await;
    env.create(LOCAL_MACHINE, "m", json!({"spec": {"bootSeconds": 86400}})).await;
    env.joining_machine("m", json!({}), json!({"spec": {"infrastructureRef": LOCAL_MACHINE.reference("m")}}))
        .await;
    let machine = env.until_condition(MACHINE, "m", "InfrastructureReady", "True/Ready", "").await;
    assert_eq!(env.tokens().await.len(), 1);
    env.kill_instance(&machine);
    env.until_condition(MACHINE, "m", "InfrastructureReady", "False/InstanceGone", "").await;
    assert_eq!(env.tokens().await, [Value::Null; 0]);
}

#[tokio::test]
async fn machine_deleted_by_clusterctl_move_keeps_its_token() {
    let env = env_with_cluster_info().await;
    env.joining_machine("m", json!({}), annotated("clusterctl.cluster.x-k8s.io/delete-for-move")).await;
    env.until_bootstrap_secret("m").await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", "True/DeletionWithheld", "").await;
    assert_eq!(env.tokens().await.len(), 1);
}

#[tokio::test]
async fn outage_delays_the_bootstrap_data_but_does_not_block_deletion() {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    env.publish_cluster_info().await;
    tcp_proxy.set(ProxyState::Cut);
    env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
    env.joining_machine("m", json!({}), in_cluster("c")).await;
    env.until_condition(MACHINE, "m", "BootstrapConfigReady", "False/ConnectionDown", "cannot be reached")
        .await;
    tcp_proxy.set(ProxyState::Up);
    env.until_bootstrap_secret("m").await;

    tcp_proxy.set(ProxyState::Cut);
    env.delete(MACHINE, "m").await;
    env.until_gone(MACHINE, "m").await;
    assert!(env.until_event("m", "TokenNotRevoked").await.contains("until it is revoked or expires"));
}

#[tokio::test]
async fn failed_revocation_is_retried_and_does_not_delay_the_node() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    env.publish_cluster_info().await;
    proxy.handle(|call| if call.method == "DELETE" { ProxyAction::Forbid } else { ProxyAction::Forward });
    env.joining_machine("m", json!({}), json!({})).await;
    env.until_bootstrap_secret("m").await;
    env.join("m").await;
    assert!(env.until_event("m", "TokenNotRevoked").await.contains("it is forbidden"));
    assert_eq!(env.tokens().await.len(), 1);
    proxy.handle(|_| ProxyAction::Forward);
    env.until_tokens(0).await;
}

#[tokio::test]
async fn documented_role_is_enough_to_create_renew_and_revoke_a_token() {
    let env = env_with_cluster_info().await;
    env.grant_documented_role().await;
    env.remote_cluster("c", &env.kubeconfig_of("machinist")).await;
    env.joining_machine("m", json!({"tokenTTLSeconds": 6}), in_cluster("c")).await;
    let first = env.until_tokens(1).await.remove(0);
    let is_renewed =
        |it: &Value| it["metadata"]["uid"] == first["metadata"]["uid"] && expiry(it) > expiry(&first);
    eventually("a renewal", async || env.tokens().await.pop().filter(is_renewed).ok_or(env.log())).await;
    env.join("m").await;
    assert_eq!(env.tokens().await, [Value::Null; 0]);
}
