//! What the controller tells a person who is looking for a fault.

use crate::env::*;

#[tokio::test]
async fn the_debug_log_has_each_decision_and_write_with_its_object_and_no_secret() {
    let mut env = TestEnv::without_controller().await;
    env.start_with(&["--log-level=debug", "--log-format=json"]);
    env.remote_cluster("other", &env.kubeconfig()).await;
    let node = env.running_machine("m", in_cluster("other")).await;
    env.remove_machine("m").await;
    env.stop();

    let log = env.log();
    let lines: Vec<Value> = log.lines().map(|line| line.parse().unwrap()).collect();
    let name = format!("{}/m", env.namespace);
    let has = |message: &str, field: &str, value: &str| {
        lines.iter().any(|line| {
            (line["span"]["kind"].text(), line["span"]["object"].text()) == ("Machine", &name)
                && line["message"] == message
                && line[field].text().contains(value)
        })
    };
    assert!(has("patching", "fields", "spec.unschedulable"), "{log}");
    assert!(has("the deletion waits", "reason", "WaitingForInfrastructureDeletion"), "{log}");
    assert!(has("decided about the Node", "decision", "delete the Node"), "{log}");
    assert!(has("decided about the Node", "node", &node), "{log}");
    assert!(has("write", "path", &format!("/api/v1/nodes/{node}")), "{log}");
    let key = env.kubeconfig()["users"][0]["user"]["client-key-data"].text().to_owned();
    assert!(!key.is_empty() && !log.contains(&key));
}

#[tokio::test]
async fn the_log_level_leaves_out_the_levels_below_it() {
    let mut env = TestEnv::without_controller().await;
    for (level, name, has_info) in [("warn", "a", false), ("info", "b", true)] {
        env.start_with(&["--log-level", level]);
        env.running_machine(name, json!({})).await;
        env.stop();
        assert_eq!((env.log().contains("INFO"), env.log().contains("DEBUG")), (has_info, false));
    }
}

#[tokio::test]
async fn a_conflict_that_keeps_recurring_reaches_the_log_and_the_status() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    env.running_machine("m", json!({})).await;
    proxy.handle(|call| if call.is("DELETE", "/m") { ProxyAction::Conflict } else { ProxyAction::Forward });
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", "True/InternalError", "a webhook says no").await;
    env.until_logged("HTTP 409").await;

    proxy.handle(|_| ProxyAction::Forward);
    env.annotate(MACHINE, "m", "example.com/retry", Some("now")).await;
    env.finish_removal("m").await;
}

#[tokio::test]
async fn a_panic_in_a_reconcile_ends_the_run_with_an_error_that_names_the_controller() {
    let (env, cloud) = (TestEnv::without_controller().await, FakeActuator::default());
    cloud.account().rule = Some(Box::new(|_| panic!("a bug in the actuator")));
    env.local_machine("m", json!({})).await;
    let run = machinist_controller::run(InProcessController::settings(&env, &cloud), std::future::pending());
    let error = with_timeout(run).await.unwrap_err().to_string();
    assert!(error.starts_with("the Machine controller has failed"), "{error}");
}
