//! A Machine counts as unregistered only after its whole timeout has passed, and only if it really has no
//! Node.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use machinist_actuator::{Removal, State};

use crate::env::*;

const SHORT_TIMEOUT: SignedDuration = SignedDuration::from_secs(3);

/// Waits until the Machine would be overdue, runs `restart`, and asserts that the Machine's timeout starts
/// again.
async fn assert_timeout_restarts(env: &TestEnv, machine_name: &str, restart: impl Future) {
    until_after(created(&env.get(MACHINE, machine_name).await) + SHORT_TIMEOUT * 2).await;
    let started = now();
    restart.await;
    env.patch(MACHINE_DEPLOYMENT, "g", unregistered_policy("Force", "3s")).await;
    assert_deleted_after(env, machine_name, started + SHORT_TIMEOUT).await;
}

async fn assert_deleted_after(env: &TestEnv, machine_name: &str, due: Timestamp) {
    let machine = env.until(MACHINE, machine_name, Object::is_deleting).await;
    let deleted = deletion_timestamp(&machine);
    // Kubernetes stores timestamps in whole seconds.
    assert!(deleted.as_second() >= due.as_second(), "deleted at {deleted}, before the deadline {due}");
}

#[tokio::test]
async fn timeout_restarts_after_a_pause_even_if_the_controller_never_saw_the_pause() {
    let annotation = |value: Value| json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": value}}});
    let scenario = async |kind: Kind, pause: Value, unpause: Value| {
        let mut env = TestEnv::without_controller().await;
        env.start_with(&[ALL_BUT_UNREGISTERED]);
        let (_, dead) =
            env.mixed_group(MACHINE_DEPLOYMENT, (0, 1), unregistered_policy("Force", "10s")).await;
        let name = env.list(kind).await[0].name().to_owned();
        env.patch(kind, &name, pause).await;
        env.until_condition(kind, &name, "Paused", "True/Paused", "").await;
        until_after(created(&env.get(MACHINE, &dead[0]).await) + SHORT_TIMEOUT * 2).await;
        let started = now();
        env.patch(kind, &name, unpause).await;
        env.until_condition(kind, &name, "Paused", "False/NotPaused", "").await;
        let _companion = env.spawn(&["--controllers=unregistered"]);
        assert_deleted_after(&env, &dead[0], started + SignedDuration::from_secs(10)).await;
    };
    tokio::join!(
        scenario(CLUSTER, json!({"spec": {"paused": true}}), json!({"spec": {"paused": false}})),
        scenario(MACHINE_DEPLOYMENT, annotation(json!("")), annotation(Value::Null)),
        scenario(MACHINE, annotation(json!("")), annotation(Value::Null)),
    );
}

#[tokio::test]
async fn timeout_restarts_when_the_instance_is_provisioned_or_the_control_plane_is_initialized() {
    let instance = async {
        let env = TestEnv::new().await;
        let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (0, 1), json!({})).await;
        let provision = async {
            env.provision(&dead[0], &env.provider_id(&dead[0])).await;
            env.until_condition(MACHINE, &dead[0], "InfrastructureReady", "True/Ready", "").await;
        };
        assert_timeout_restarts(&env, &dead[0], provision).await;
    };
    let control_plane = async {
        let mut env = TestEnv::without_controller().await;
        env.create(PLANE, "plane", json!({})).await;
        env.create(CLUSTER, "main", json!({"spec": {"controlPlaneRef": PLANE.reference("plane")}})).await;
        env.start();
        let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (0, 1), unregistered_policy("Force", "3s")).await;
        let initialized = json!({"status": {"initialization": {"controlPlaneInitialized": true}}});
        assert_timeout_restarts(&env, &dead[0], env.patch(PLANE, "plane", initialized)).await;
    };
    tokio::join!(instance, control_plane);
}

#[tokio::test]
async fn removal_stops_and_is_reported_while_an_unmatched_node_may_belong_to_the_machine() {
    let (_control_plane, mut env) = TestEnv::with_own_api_server().await;
    env.start();
    let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (0, 2), json!({})).await;
    env.provision(&dead[0], "example://zone/vm-1").await;
    env.until_condition(MACHINE, &dead[0], "InfrastructureReady", "True/Ready", "").await;
    env.until_overdue(MACHINE_DEPLOYMENT, &dead).await;

    let without_id = env.node("stranger", "").await;
    env.until_reported(
        MACHINE_DEPLOYMENT,
        "UnmatchedNodes",
        &format!("Node {without_id} has no provider ID"),
    )
    .await;
    env.annotate(MACHINE_DEPLOYMENT, "g", POLICY_ANNOTATION, Some("Force")).await;
    let with_similar_id = env.node("near", "example:///VM-1").await;
    env.delete(NODE, &without_id).await;
    env.until_reported(MACHINE_DEPLOYMENT, "UnmatchedNodes", "are example:///VM-1 and example://zone/vm-1")
        .await;
    assert!(env.until_event("g", "UnmatchedNodes").await.starts_with("Warning"));
    assert!(env.is_intact(MACHINE, &dead[0]).await && env.is_intact(MACHINE, &dead[1]).await);

    env.delete(NODE, &with_similar_id).await;
    promptly(env.until_deleting_with_finalizer(&dead[0])).await;
}

#[tokio::test]
async fn machine_is_kept_when_its_node_is_missing_from_a_stale_cache() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (0, 2), json!({})).await;
    env.provision(&dead[0], &env.provider_id(&dead[0])).await;
    env.until_condition(MACHINE, &dead[0], "InfrastructureReady", "True/Ready", "").await;
    env.until_overdue(MACHINE_DEPLOYMENT, &dead).await;
    proxy.freeze("nodes");
    env.node(&dead[0], &env.provider_id(&dead[0])).await;
    env.annotate(MACHINE_DEPLOYMENT, "g", POLICY_ANNOTATION, Some("Force")).await;
    env.until_deleting_with_finalizer(&dead[1]).await;
    proxy.freeze("");
    assert_eq!(env.replicas_without(MACHINE_DEPLOYMENT, &dead[1..]).await, 1);
    assert!(!env.until_available(&dead[0]).await.is_deleting());
}

#[tokio::test]
async fn nothing_is_removed_while_the_cluster_is_unreachable_or_the_kubeconfig_points_elsewhere() {
    let (env, other) = (TestEnv::without_controller().await, start_control_plane().await);
    let tcp_proxy = env.tcp_proxy().await;
    env.remote_cluster("main", &tcp_proxy.kubeconfig).await;
    let _controller =
        machinist_sandbox::Daemon::start(&mut env.command(), env.dir.join("machinist.log")).unwrap();
    let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (1, 1), json!({})).await;
    env.until_overdue(MACHINE_DEPLOYMENT, &dead).await;

    env.set_kubeconfig("main", &TestEnv::on(other.kubectl()).await.kubeconfig()).await;
    env.until_reported(MACHINE_DEPLOYMENT, "ConnectionDown", "points to another cluster").await;
    env.patch(MACHINE_DEPLOYMENT, "g", unregistered_policy("Force", "3s")).await;
    tcp_proxy.set(ProxyState::Cut);
    env.set_kubeconfig("main", &tcp_proxy.kubeconfig).await;
    env.until_condition(CLUSTER, "main", "RemoteConnectionProbe", "False/ProbeFailed", "").await;
    env.until_reported(MACHINE_DEPLOYMENT, "ConnectionDown", "cluster main cannot be reached").await;
    assert_timeout_restarts(&env, &dead[0], async { tcp_proxy.set(ProxyState::Up) }).await;
}

#[tokio::test]
async fn node_that_joins_during_deletion_is_drained_and_deleted_even_with_the_force_policy() {
    let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
    env.group(MACHINE_DEPLOYMENT, 1, in_template(annotated(PRE_TERMINATE_HOOK))).await;
    cloud.until_only_instance_is(State::Running).await;
    let dead = names(&env.list(MACHINE).await);
    env.set_policy_once_overdue(MACHINE_DEPLOYMENT, &dead, "Force").await;
    env.until_deletion_waits(&dead[0], "True/WaitingForPreTerminateHook", "").await;
    env.annotate(MACHINE_DEPLOYMENT, "g", TIMEOUT_ANNOTATION, None).await;

    env.pod("app", &env.unique(&dead[0]), json!({})).await;
    let node = env.node(&dead[0], &env.provider_id(&dead[0])).await;
    env.until_deletion_waits(&dead[0], DRAINING, "app").await;
    env.annotate(MACHINE, &dead[0], PRE_TERMINATE_HOOK, None).await;
    env.after_next_reconcile(&dead[0]).await;
    assert_eq!(cloud.account().removals, []);
    env.finish_evicting("app").await;
    env.until_deletion_waits(&dead[0], REMOVING, "").await;
    assert_eq!(cloud.account().removals.first(), Some(&Removal::Forced));
    cloud.terminate();
    env.until_gone(MACHINE, &dead[0]).await;
    assert_eq!(env.find(NODE, &node).await, None);
}
