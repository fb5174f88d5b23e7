//! What keeps Machines from being repaired when the evidence against them is in doubt.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::env::*;

const BRAKED: &str = "have silent Nodes";

/// Shortens the 15 s that a silent Machine waits for others to go silent.
fn start_with_short_silence(env: &TestEnv) -> InProcessController {
    InProcessController::start_with(env, &FakeActuator::default(), |settings| {
        settings.node_down_after = Duration::from_secs(4)
    })
}

/// The kubelets are frozen processes, and Kubernetes' node-lifecycle controller marks their Nodes.
#[tokio::test]
async fn no_machine_is_repaired_while_all_kubelets_are_silent_and_one_that_stays_silent_is_repaired_afterwards()
 {
    let (mut control_plane, mut env) = TestEnv::with_own_api_server().await;
    control_plane.start_controllers_with_node_lifecycle(Duration::from_secs(25)).await.unwrap();
    env.start();
    let machines = env.running_group(MACHINE_DEPLOYMENT, 6, json!({})).await;
    env.health_check("h", not_ready_for(2)).await;
    let history = History::begin(&env).await;
    let signal = |machine, signal| assert!(env.process_of(machine).signal(signal).unwrap());
    machines.iter().for_each(|machine| signal(machine, Signal::STOP));
    for machine in &machines {
        let held = env.until_replacing(machine.name(), "False/Unhealthy", BRAKED).await;
        assert!(held.condition("OwnerRemediated").is_null(), "{held}");
    }
    env.until_condition(CLUSTER, "main", "MassFailure", "True/MassFailure", "Cluster main").await;
    env.until_condition(HEALTH_CHECK, "h", "RemediationAllowed", "False/MassFailure", BRAKED).await;
    env.until_condition(MACHINE_DEPLOYMENT, "g", "Remediating", "True/Remediating", BRAKED).await;
    assert!(env.until_event("main", "MassFailure").await.starts_with("Warning"));

    let (dead, lifted) = (&machines[0], now());
    for machine in &machines[1..] {
        signal(machine, Signal::CONT);
        // A local instance only renews its Lease. A real kubelet also reports its conditions again.
        env.patch_status(NODE, node_of(machine), machinist_testkit::node::minimal("")["status"].take()).await;
    }
    env.until(CLUSTER, "main", |it| it.condition("MassFailure").is_null()).await;
    env.until_replacing(dead.name(), "True/Unhealthy", "").await;
    assert!(now().duration_since(lifted).as_secs() >= 15, "the clock did not start again");
    signal(dead, Signal::CONT);
    env.until_gone(MACHINE, dead.name()).await;
    env.until_settled(MACHINE_DEPLOYMENT, 6).await;
    assert_eq!(history.so_far(&env).await.deleted(), [dead.name()]);
}

#[tokio::test]
async fn brake_of_a_failure_domain_holds_its_silent_machines_unless_they_are_stopped_or_asked_for() {
    let env = TestEnv::without_controller().await;
    let _controller = start_with_short_silence(&env);
    let (machines, _) = env
        .mixed_group(MACHINE_DEPLOYMENT, (11, 0), json!({"spec": {"remediation": {"maxInFlight": "100%"}}}))
        .await;
    let (zone, elsewhere) = machines.split_at(5);
    for name in zone {
        env.patch(SERVER, name, json!({"status": {"failureDomain": "north"}})).await;
        env.until(MACHINE, name, |it| it["status"]["failureDomain"] == "north").await;
    }
    // A deleted Node is silent too.
    env.delete(NODE, &env.unique(&zone[4])).await;
    for name in &zone[..4] {
        env.set_node_ready(name, "Unknown").await;
    }
    env.until_condition(CLUSTER, "main", "MassFailure", "True/MassFailure", "failure domain north").await;
    env.health_check("h", not_ready_for(1)).await;
    let history = History::begin(&env).await;
    for name in zone {
        env.until_replacing(name, "False/Unhealthy", "failure domain north").await;
    }

    env.annotate(MACHINE, &zone[0], REMEDIATE, Some("")).await;
    env.until_gone(MACHINE, &zone[0]).await;
    let stopped = json!({"type": "Ready", "status": "False", "reason": "InstanceStopped"});
    env.patch(SERVER, &zone[1], json!({"status": {"conditions": [stopped]}})).await;
    env.until_gone(MACHINE, &zone[1]).await;
    env.set_node_ready(&elsewhere[0], "Unknown").await;
    env.until_gone(MACHINE, &elsewhere[0]).await;
    assert_eq!(history.so_far(&env).await.deleted(), [&zone[0], &zone[1], &elsewhere[0]]);
}

#[tokio::test]
async fn timeout_starts_again_after_a_recovery_a_restart_an_outage_and_each_kind_of_pause() {
    const TIMEOUT: u32 = 4;
    let scenario = async |interruption: &str| {
        let (mut env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
        env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
        let in_c = merged(in_cluster("c"), in_template(in_cluster("c")));
        let name = env.mixed_group(MACHINE_SET, (1, 0), in_c).await.0.remove(0);
        // The check finds the failure, and may not act on it until the interruption is in place.
        let restricted = json!({"spec": {
            "clusterName": "c", "selector": {"matchLabels": {"cluster.x-k8s.io/cluster-name": "c"}},
            "remediation": {"triggerIf": {"unhealthyLessThanOrEqualTo": 0}},
        }});
        env.health_check("h", merged(not_ready_for(TIMEOUT), restricted)).await;
        env.set_node_ready(&name, "Unknown").await;
        env.until_replacing(&name, "False/Unhealthy", "triggerIf").await;

        let paused = [(CLUSTER, "c"), (MACHINE_SET, "g"), (MACHINE, &name), (HEALTH_CHECK, "h")];
        let paused = paused.into_iter().find(|(kind, _)| kind.kind == interruption);
        match (interruption, paused) {
            (_, Some((kind, name))) => {
                env.annotate(kind, name, PAUSED, Some("")).await;
                env.until_condition(kind, name, "Paused", "True/Paused", "").await;
            }
            ("recovery", _) => env.set_node_ready(&name, "True").await,
            ("restart", _) => env.kill(),
            _ => {
                tcp_proxy.set(ProxyState::Cut);
                env.until_condition(HEALTH_CHECK, "h", "RemediationAllowed", "False/ConnectionDown", "")
                    .await;
            }
        }
        let began = Instant::now();
        env.set_node_ready(&name, "Unknown").await;
        tcp_proxy.set(ProxyState::Up);
        if let Some((kind, name)) = paused {
            env.annotate(kind, name, PAUSED, None).await;
        }
        env.patch(HEALTH_CHECK, "h", json!({"spec": {"remediation": null}})).await;
        if interruption == "restart" {
            env.start();
        }
        env.until_gone(MACHINE, &name).await;
        assert!(began.elapsed().as_secs() >= TIMEOUT.into(), "{interruption}: {:?}", began.elapsed());
    };
    tokio::join!(scenario("recovery"), scenario("restart"), scenario("outage"));
    tokio::join!(
        scenario("Cluster"),
        scenario("MachineSet"),
        scenario("Machine"),
        scenario("MachineHealthCheck")
    );
}

#[tokio::test]
async fn machine_whose_node_has_recovered_is_not_repaired_from_a_stale_cache() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let name = env.mixed_group(MACHINE_SET, (1, 0), json!({})).await.0.remove(0);
    env.set_node_ready(&name, "False").await;
    env.until_condition(MACHINE, &name, "NodeReady", "False/NodeNotReady", "").await;
    let check = proxy.delay("GET", &format!("/nodes/{}", env.unique(&name)));
    env.health_check("h", not_ready_for(0)).await;
    let held = check.await;
    env.set_node_ready(&name, "True").await;
    drop(held);
    let machine =
        env.until_condition(MACHINE, &name, "HealthCheckSucceeded", "True/HealthCheckSucceeded", "").await;
    assert!(!machine.is_deleting());
}

#[tokio::test]
async fn timeout_runs_on_while_the_kubeconfig_is_renewed() {
    let env = TestEnv::new().await;
    env.remote_cluster("c", &env.kubeconfig()).await;
    let name = env
        .mixed_group(MACHINE_SET, (1, 0), merged(in_cluster("c"), in_template(in_cluster("c"))))
        .await
        .0
        .remove(0);
    let of_c = json!({"spec": {"clusterName": "c", "selector": {"matchLabels": {"cluster.x-k8s.io/cluster-name": "c"}}}});
    env.health_check("h", merged(not_ready_for(6), of_c)).await;
    env.set_node_ready(&name, "False").await;
    let renew = async {
        for number in 0.. {
            env.set_kubeconfig(
                "c",
                &merged(
                    env.kubeconfig(),
                    json!({"extensions": [{"name": format!("{number}"), "extension": {}}]}),
                ),
            )
            .await;
            tokio::time::sleep(Duration::from_secs(3)).await;
        }
    };
    tokio::select! {
        () = env.until_gone(MACHINE, &name) => {}
        () = renew => unreachable!(),
    }
}
