//! A token's life.

use k8s_openapi::jiff::Timestamp;

use crate::world::*;

const TOKEN_ID: &str = "machinist.cluster.x-k8s.io/join-token-id";

async fn ready_world() -> World {
    let world = World::new().await;
    world.publish_cluster_info().await;
    world
}

fn expiry(token: &Value) -> Timestamp {
    entry(token, "expiration").parse().unwrap()
}

#[tokio::test]
async fn each_machine_has_its_own_token_until_it_joins_or_goes() {
    let world = ready_world().await;
    let mut tokens = Vec::new();
    for name in ["joins", "goes", "abandoned"] {
        world.joining_machine(name, json!({}), json!({})).await;
        let secret = world.until_bootstrap_secret(name).await;
        let token = entry(&secret, "token");
        assert!(entry(&secret, "value").contains(&token) && !tokens.contains(&token));
        let groups = world.bearer_of(&token).await["groups"].take();
        assert!(
            items(&groups).contains(&json!("system:bootstrappers:kubeadm:default-node-token")),
            "{groups}"
        );
        tokens.push(token);
    }
    let lifetime = expiry(&world.until_tokens(3).await[0]).duration_since(now()).as_secs();
    assert!((800..=900).contains(&lifetime), "{lifetime}");

    world.join("joins").await;
    assert_eq!(world.tokens().await.len(), 2);
    world.annotate(MACHINE, "abandoned", "machinist.cluster.x-k8s.io/abandon", Some("abandoned")).await;
    for name in ["abandoned", "goes"] {
        world.delete(MACHINE, name).await;
        world.until_gone(MACHINE, name).await;
    }
    assert_eq!(world.tokens().await, [Value::Null; 0]);
    world.until_count(SECRET, 1).await;

    let start = now();
    world.after_another_pass("joins").await;
    assert_eq!(world.changes_since(start).await, ["patch machines/status joins"]);
    let (log, events) = (world.log(), json!(world.list(EVENT).await).to_string());
    assert!(tokens.iter().all(|token| !log.contains(&token[7..]) && !events.contains(&token[7..])));
}

#[tokio::test]
async fn a_token_is_renewed_and_one_that_lapsed_is_made_again_unchanged() {
    let mut world = ready_world().await;
    world.joining_machine("m", json!({"tokenTTLSeconds": 5}), json!({})).await;
    let token = entry(&world.until_bootstrap_secret("m").await, "token");
    let first = world.until_tokens(1).await.remove(0);
    until_after(expiry(&first)).await;
    let renewed =
        async || world.tokens().await.pop().filter(|it| expiry(it) > now()).ok_or("an expired token".into());
    eventually("a renewal", renewed).await;

    world.kill();
    let _ = world.system_secrets().delete(first.name(), &Default::default()).await;
    world.start();
    let again = world.until_tokens(1).await.remove(0);
    assert_eq!(format!("{}.{}", entry(&again, "token-id"), entry(&again, "token-secret")), token);
}

#[tokio::test]
async fn a_machine_can_neither_revoke_nor_prolong_anothers_token() {
    let world = ready_world().await;
    world.joining_machine("original", json!({}), json!({})).await;
    let secret = world.until_bootstrap_secret("original").await;
    let before = world.until_tokens(1).await;
    let copied = json!({
        "metadata": {"annotations": {TOKEN_ID: entry(&before[0], "token-id")}},
        "spec": {"bootstrap": {"dataSecretName": secret.name()}},
    });
    world.joining_machine("copy", json!({"tokenTTLSeconds": 3600}), copied).await;
    let words = "holds no token that was made for this Machine";
    world.until_it_says(MACHINE, "copy", "BootstrapConfigReady", "Unknown/InternalError", words).await;
    world.delete(MACHINE, "copy").await;
    world.until_gone(MACHINE, "copy").await;
    assert_eq!(world.tokens().await, before);
}

#[tokio::test]
async fn a_token_ends_with_an_instance_that_never_joined() {
    let world = ready_world().await;
    world.create(LOCAL_MACHINE, "m", json!({"spec": {"bootSeconds": 86400}})).await;
    world
        .joining_machine("m", json!({}), json!({"spec": {"infrastructureRef": LOCAL_MACHINE.reference("m")}}))
        .await;
    let machine = world.until_it_says(MACHINE, "m", "InfrastructureReady", "True/Ready", "").await;
    assert_eq!(world.tokens().await.len(), 1);
    world.kill_instance(&machine);
    world.until_it_says(MACHINE, "m", "InfrastructureReady", "False/InstanceGone", "").await;
    assert_eq!(world.tokens().await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_machine_that_only_moves_keeps_its_token() {
    let world = ready_world().await;
    world.joining_machine("m", json!({}), annotated("clusterctl.cluster.x-k8s.io/delete-for-move")).await;
    world.until_bootstrap_secret("m").await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", "True/DeletionWithheld", "").await;
    assert_eq!(world.tokens().await.len(), 1);
}

#[tokio::test]
async fn an_outage_delays_the_data_and_does_not_hold_a_deletion() {
    let (world, relay) = World::relayed().await;
    world.publish_cluster_info().await;
    relay.set(Line::Cut);
    world.remote_cluster("c", &relay.kubeconfig).await;
    world.joining_machine("m", json!({}), in_cluster("c")).await;
    world
        .until_it_says(MACHINE, "m", "BootstrapConfigReady", "False/ConnectionDown", "cannot be reached")
        .await;
    relay.set(Line::Up);
    world.until_bootstrap_secret("m").await;

    relay.set(Line::Cut);
    world.delete(MACHINE, "m").await;
    world.until_gone(MACHINE, "m").await;
    assert!(world.until_event("m", "TokenNotRevoked").await.contains("until it is revoked or expires"));
}

#[tokio::test]
async fn a_revocation_that_fails_is_repeated_and_does_not_hold_the_node_back() {
    let (world, tap) = World::tapped().await;
    world.publish_cluster_info().await;
    tap.handle(|call| if call.method == "DELETE" { Handling::Forbid } else { Handling::Pass });
    world.joining_machine("m", json!({}), json!({})).await;
    world.until_bootstrap_secret("m").await;
    world.join("m").await;
    assert!(world.until_event("m", "TokenNotRevoked").await.contains("it is forbidden"));
    assert_eq!(world.tokens().await.len(), 1);
    tap.handle(|_| Handling::Pass);
    world.until_tokens(0).await;
}

#[tokio::test]
async fn the_documented_role_is_enough_for_a_tokens_whole_life() {
    let world = ready_world().await;
    world.grant_documented_role().await;
    world.remote_cluster("c", &world.kubeconfig_of("machinist")).await;
    world.joining_machine("m", json!({"tokenTTLSeconds": 6}), in_cluster("c")).await;
    let first = world.until_tokens(1).await.remove(0);
    let is_renewed =
        |it: &Value| it["metadata"]["uid"] == first["metadata"]["uid"] && expiry(it) > expiry(&first);
    eventually("a renewal", async || world.tokens().await.pop().filter(is_renewed).ok_or(world.log())).await;
    world.join("m").await;
    assert_eq!(world.tokens().await, [Value::Null; 0]);
}
