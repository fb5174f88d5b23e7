//! How a group repairs its failed Machines.

use crate::env::*;

const QUEUED: &str = "repairs 1 at a time";

#[tokio::test]
async fn group_repairs_one_machine_at_a_time_until_its_replacement_is_available_also_across_a_restart() {
    let mut env = TestEnv::new().await;
    let (machines, _) = env.mixed_group(MACHINE_DEPLOYMENT, (2, 0), json!({})).await;
    let (history, mut known) = (History::begin(&env).await, machines.clone());
    env.health_check("h", not_ready_for(0)).await;
    env.block_server_deletion(&machines[0]).await;
    env.set_node_ready(&machines[0], "False").await;
    let deleting = env.until(MACHINE, &machines[0], Object::is_deleting).await;
    assert_eq!(deleting.status_reason("OwnerRemediated"), "False/MachineDeleting");
    assert_eq!(deleting.status_reason("Replacing"), "True/Unhealthy");
    env.set_node_ready(&machines[1], "False").await;
    let waiting = env.until_replacing(&machines[1], "False/Unhealthy", QUEUED).await;
    assert_eq!(waiting.status_reason("OwnerRemediated"), "False/RemediationDeferred");
    assert!(env.until_event(&machines[1], "ReplacementHeld").await.starts_with("Warning"));

    env.finish_removal(&machines[0]).await;
    let replacement = env.until_new_machine(&mut known).await;
    env.start();
    env.after_next_plan().await;
    assert_eq!(history.so_far(&env).await.deleted(), [&machines[0]]);
    env.join(&replacement).await;
    env.until_promptly_deleted(&machines[1]).await;
    env.join(&env.until_new_machine(&mut known).await).await;
    env.until_condition(MACHINE_DEPLOYMENT, "g", "Remediating", "False/NotRemediating", "").await;
    env.until_all(MACHINE_SET, |sets| !sets[0].has_annotation("machinist.cluster.x-k8s.io/repairs")).await;
}

#[tokio::test]
async fn max_in_flight_allows_more_repairs_and_each_replacement_frees_one_place() {
    let env = TestEnv::new().await;
    let (machines, _) = env
        .mixed_group(MACHINE_DEPLOYMENT, (4, 0), json!({"spec": {"remediation": {"maxInFlight": "50%"}}}))
        .await;
    let (history, mut known) = (History::begin(&env).await, machines.clone());
    for name in &machines {
        env.set_node_ready(name, "False").await;
    }
    env.health_check("h", not_ready_for(0)).await;
    let first = env.until_new_machine(&mut known).await;
    env.until_new_machine(&mut known).await;
    env.after_next_plan().await;
    assert_eq!(history.so_far(&env).await.deleted().len(), 2);
    env.join(&first).await;
    env.until_new_machine(&mut known).await;
    env.after_next_plan().await;
    assert_eq!(history.so_far(&env).await.deleted().len(), 3);
}

#[tokio::test]
async fn replacement_that_fails_keeps_the_place_and_is_replaced_after_a_growing_back_off() {
    let mut env = TestEnv::new().await;
    let (machines, _) = env.mixed_group(MACHINE_SET, (2, 0), json!({})).await;
    let mut known = machines.clone();
    env.health_check("h", not_ready_for(0)).await;
    env.set_node_ready(&machines[0], "False").await;
    let mut replacement = env.until_new_machine(&mut known).await;
    env.set_node_ready(&machines[1], "False").await;
    for seconds in [5, 10] {
        let failed = now();
        env.annotate(MACHINE, &replacement, REMEDIATE, Some("")).await;
        env.until_event(&replacement, "MachineMarkedUnhealthy").await;
        assert!(
            env.until_event(&replacement, "ReplacementHeld")
                .await
                .contains(&format!("backing off for {seconds} s"))
        );
        env.start();
        replacement = env.until_new_machine(&mut known).await;
        assert!(now().as_second() - failed.as_second() >= seconds);
    }
    assert!(!env.until_replacing(&machines[1], "False/Unhealthy", QUEUED).await.is_deleting());
}

#[tokio::test]
async fn old_set_under_on_delete_is_repaired_one_at_a_time_from_the_new_template() {
    let env = TestEnv::new().await;
    let (machines, _) = env.mixed_group(MACHINE_DEPLOYMENT, (2, 0), on_delete()).await;
    let mut known = machines.clone();
    env.change_group(MACHINE_DEPLOYMENT, at_version("v1.35.0")).await;
    env.health_check("h", not_ready_for(0)).await;
    env.set_node_ready(&machines[0], "Unknown").await;
    let replacement = env.until_new_machine(&mut known).await;
    assert_eq!(env.get(MACHINE, &replacement).await["spec"]["version"], "v1.35.0");
    env.set_node_ready(&machines[1], "Unknown").await;
    env.until_replacing(&machines[1], "False/Unhealthy", QUEUED).await;
    env.join(&replacement).await;
    env.join(&env.until_new_machine(&mut known).await).await;
    env.until_settled(MACHINE_DEPLOYMENT, 2).await;
}

#[tokio::test]
async fn surge_machine_that_never_joins_does_not_keep_an_old_machine_from_being_repaired() {
    let env = TestEnv::new().await;
    let (machines, _) = env.mixed_group(MACHINE_DEPLOYMENT, (1, 0), json!({})).await;
    let mut known = machines.clone();
    env.health_check("h", not_ready_for(0)).await;
    env.change_group(MACHINE_DEPLOYMENT, at_version("v1.35.0")).await;
    env.annotate(MACHINE, &env.until_new_machine(&mut known).await, REMEDIATE, Some("")).await;
    env.until_new_machine(&mut known).await;
    env.set_node_ready(&machines[0], "False").await;
    env.until_promptly_deleted(&machines[0]).await;
}

#[tokio::test]
async fn refused_deletion_is_reported_and_tried_again() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let name = env.mixed_group(MACHINE_SET, (1, 0), json!({})).await.0.remove(0);
    let path = format!("/machines/{name}");
    proxy.handle(
        move |call| if call.is("DELETE", &path) { ProxyAction::Forbid } else { ProxyAction::Forward },
    );
    env.health_check("h", not_ready_for(0)).await;
    env.set_node_ready(&name, "False").await;
    env.until_replacing(&name, "False/Unhealthy", "the last attempt failed: cannot delete").await;
    env.until_condition(MACHINE_SET, "g", "Remediating", "True/Remediating", "cannot delete").await;
    let reported = env.after_next_reconcile(&name).await;
    env.after_next_plan().await;
    assert_eq!(env.get(MACHINE, &name).await.condition("Replacing"), reported.condition("Replacing"));
    proxy.handle(|_| ProxyAction::Forward);
    env.until_gone(MACHINE, &name).await;
}

#[tokio::test]
async fn without_a_check_a_sick_node_is_only_reported_until_it_is_deleted_and_its_provider_says_not_ready() {
    let env = TestEnv::without_controller().await;
    let release = env.release(env.with_local_cluster()).await;
    let replica = env.replica(&release.args, &release.kubeconfig);
    replica.until_ready().await;
    let (machines, _) = env.mixed_group(MACHINE_SET, (2, 0), json!({})).await;
    let history = History::begin(&env).await;
    let not_ready =
        json!({"status": {"conditions": [{"type": "Ready", "status": "False", "reason": "VMNotFound"}]}});
    env.set_node_ready(&machines[0], "Unknown").await;
    env.patch(SERVER, &machines[0], not_ready.clone()).await;
    env.delete(NODE, &env.unique(&machines[1])).await;
    assert!(env.until_event(&machines[0], "NodeUnhealthy").await.starts_with("Warning: * Node.Ready"));
    assert!(env.until_event(&machines[1], "NodeUnhealthy").await.contains("has been deleted"));
    replica.until_metric_is("unhealthy_machines", 2).await;
    env.after_next_plan().await;
    assert_eq!(history.so_far(&env).await.deleted(), [""; 0]);

    env.patch(SERVER, &machines[1], not_ready).await;
    env.until_promptly_deleted(&machines[1]).await;
    replica.until_metric_is(r#"replacements_total{cause="ProviderFailure"}"#, 1).await;
    replica.until_metric_is("unhealthy_machines", 1).await;
    assert_eq!(history.so_far(&env).await.deleted(), [&machines[1]]);
}
