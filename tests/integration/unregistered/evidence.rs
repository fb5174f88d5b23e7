//! Before a Machine counts as dead, it must have had its time, and must really have no Node.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use machinist_actuator::{Removal, State};

use crate::env::*;

const SHORT: SignedDuration = SignedDuration::from_secs(3);

/// The clock of a Machine that would be overdue is made to start again by `restart`.
async fn waits_afresh(env: &TestEnv, victim: &str, restart: impl Future) {
    until_after(created(&env.get(MACHINE, victim).await) + SHORT * 2).await;
    let began = now();
    restart.await;
    env.patch(MACHINE_DEPLOYMENT, "g", unregistered_policy("Force", "3s")).await;
    is_deleted_after(env, victim, began + SHORT).await;
}

async fn is_deleted_after(env: &TestEnv, victim: &str, due: Timestamp) {
    let machine = env.until(MACHINE, victim, Object::is_deleting).await;
    let deleted: Timestamp = machine["metadata"]["deletionTimestamp"].text().parse().unwrap();
    // A stored time has lost its fraction of a second.
    assert!(deleted.as_second() >= due.as_second(), "deleted at {deleted}, and due at {due}");
}

#[tokio::test]
async fn the_clock_starts_again_at_each_unpause_even_for_a_controller_that_never_saw_the_pause() {
    let annotation = |value: Value| json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": value}}});
    let story = async |kind: Kind, pause: Value, unpause: Value| {
        let mut env = TestEnv::without_controller().await;
        env.start_with(&[ALL_BUT_UNREGISTERED]);
        let (_, dead) =
            env.mixed_group(MACHINE_DEPLOYMENT, (0, 1), unregistered_policy("Force", "10s")).await;
        let name = env.list(kind).await[0].name().to_owned();
        env.patch(kind, &name, pause).await;
        env.until_condition(kind, &name, "Paused", "True/Paused", "").await;
        until_after(created(&env.get(MACHINE, &dead[0]).await) + SHORT * 2).await;
        let began = now();
        env.patch(kind, &name, unpause).await;
        env.until_condition(kind, &name, "Paused", "False/NotPaused", "").await;
        let _companion = env.spawn(&["--controllers=unregistered"]);
        is_deleted_after(&env, &dead[0], began + SignedDuration::from_secs(10)).await;
    };
    tokio::join!(
        story(CLUSTER, json!({"spec": {"paused": true}}), json!({"spec": {"paused": false}})),
        story(MACHINE_DEPLOYMENT, annotation(json!("")), annotation(Value::Null)),
        story(MACHINE, annotation(json!("")), annotation(Value::Null)),
    );
}

#[tokio::test]
async fn the_clock_starts_again_when_the_instance_or_the_control_plane_comes_up() {
    let instance = async {
        let env = TestEnv::new().await;
        let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (0, 1), json!({})).await;
        let provision = async {
            env.provision(&dead[0], &env.provider_id(&dead[0])).await;
            env.until_condition(MACHINE, &dead[0], "InfrastructureReady", "True/Ready", "").await;
        };
        waits_afresh(&env, &dead[0], provision).await;
    };
    let control_plane = async {
        let mut env = TestEnv::without_controller().await;
        env.create(PLANE, "plane", json!({})).await;
        env.create(CLUSTER, "main", json!({"spec": {"controlPlaneRef": PLANE.reference("plane")}})).await;
        env.start();
        let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (0, 1), unregistered_policy("Force", "3s")).await;
        let initialized = json!({"status": {"initialization": {"controlPlaneInitialized": true}}});
        waits_afresh(&env, &dead[0], env.patch(PLANE, "plane", initialized)).await;
    };
    tokio::join!(instance, control_plane);
}

#[tokio::test]
async fn it_stops_and_says_so_while_a_node_may_be_a_dead_machines() {
    let (_plane, mut env) = TestEnv::with_own_api_server().await;
    env.start();
    let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (0, 2), json!({})).await;
    env.provision(&dead[0], "example://zone/vm-1").await;
    env.until_condition(MACHINE, &dead[0], "InfrastructureReady", "True/Ready", "").await;
    env.until_overdue(MACHINE_DEPLOYMENT, &dead).await;

    let anonymous = env.node("stranger", "").await;
    env.until_reported(MACHINE_DEPLOYMENT, "UnmatchedNodes", &format!("Node {anonymous} has no provider ID"))
        .await;
    env.annotate(MACHINE_DEPLOYMENT, "g", POLICY_ANNOTATION, Some("Force")).await;
    let near = env.node("near", "example:///VM-1").await;
    env.delete(NODE, &anonymous).await;
    env.until_reported(MACHINE_DEPLOYMENT, "UnmatchedNodes", "are example:///VM-1 and example://zone/vm-1")
        .await;
    assert!(env.until_event("g", "UnmatchedNodes").await.starts_with("Warning"));
    assert!(env.is_intact(MACHINE, &dead[0]).await && env.is_intact(MACHINE, &dead[1]).await);

    env.delete(NODE, &near).await;
    promptly(env.until_deleting_with_finalizer(&dead[0])).await;
}

#[tokio::test]
async fn a_node_that_the_watch_has_not_brought_yet_saves_its_machine() {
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
async fn nothing_is_removed_while_the_cluster_is_out_of_sight_or_is_another() {
    let (env, other) = (TestEnv::without_controller().await, start_control_plane().await);
    let tcp_proxy = env.tcp_proxy().await;
    env.remote_cluster("main", &tcp_proxy.kubeconfig).await;
    let _controller =
        machinist_sandbox::Daemon::start(&mut env.command(), env.dir.join("machinist.log")).unwrap();
    let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (1, 1), json!({})).await;
    env.until_overdue(MACHINE_DEPLOYMENT, &dead).await;

    env.set_kubeconfig("main", &TestEnv::on(other.kubectl()).await.kubeconfig()).await;
    env.until_reported(MACHINE_DEPLOYMENT, "ConnectionDown", "leads to another cluster").await;
    env.patch(MACHINE_DEPLOYMENT, "g", unregistered_policy("Force", "3s")).await;
    tcp_proxy.set(ProxyState::Cut);
    env.set_kubeconfig("main", &tcp_proxy.kubeconfig).await;
    env.until_condition(CLUSTER, "main", "RemoteConnectionProbe", "False/ProbeFailed", "").await;
    env.until_reported(MACHINE_DEPLOYMENT, "ConnectionDown", "cluster main cannot be reached").await;
    waits_afresh(&env, &dead[0], async { tcp_proxy.set(ProxyState::Up) }).await;
}

#[tokio::test]
async fn a_node_that_joins_at_the_last_moment_is_drained_and_removed_even_under_force() {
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
