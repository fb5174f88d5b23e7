//! A removal that hangs or fails blocks nothing else, and leaves no finalizer behind.

use kube::api::DeleteParams;

use crate::env::*;

#[tokio::test]
async fn stuck_removal_blocks_neither_other_removals_nor_other_groups_nor_scaling() {
    let env = TestEnv::new().await;
    let (healthy, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (2, 2), autoscaled(0, 9)).await;
    env.block_server_deletion(&dead[0]).await;
    let skip_remediation =
        |value| env.annotate(MACHINE, &dead[1], "cluster.x-k8s.io/skip-remediation", value);
    skip_remediation(Some("")).await;
    env.patch(MACHINE_DEPLOYMENT, "g", unregistered_policy("Trim", "1s")).await;
    env.until(MACHINE, &dead[0], |machine| machine.is_deleting() && !has_unregistered_finalizer(machine))
        .await;
    let other = [made_from(SERVER_TEMPLATE, "small"), replicas(1), unregistered_policy("Force", "1s")]
        .into_iter()
        .reduce(merged);
    env.another_group(MACHINE_SET, "other", other.unwrap()).await;
    skip_remediation(None).await;
    env.until(MACHINE_SET, "other", |group| {
        group["spec"]["replicas"] == 0 && group["status"]["replicas"] == 0
    })
    .await;
    assert_eq!(env.replicas_without(MACHINE_DEPLOYMENT, &dead[1..]).await, 2);

    let history = History::begin(&env).await;
    env.patch(MACHINE_DEPLOYMENT, "g", merged(replicas(3), unregistered_policy("Trim", "1h"))).await;
    let machines = names(&promptly(env.until_count(MACHINE, 4)).await);
    let new_machine =
        machines.into_iter().find(|name| !healthy.contains(name) && !dead.contains(name)).unwrap();
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(2)).await;
    env.until_gone(MACHINE, &new_machine).await;
    env.until_deletion_waits(&dead[0], REMOVING, "provider.example/busy").await;
    assert_eq!(history.so_far(&env).await.deleted().len(), 2);
}

#[tokio::test]
async fn machine_that_cannot_be_deleted_does_not_prevent_trimming_the_next_one() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let (_, mut dead) = env.mixed_group(MACHINE_SET, (0, 2), autoscaled(1, 5)).await;
    env.until_overdue(MACHINE_SET, &dead).await;
    let machines = env.list(MACHINE).await;
    dead.sort_by_key(|name| machines.iter().find(|it| it.name() == name).map(created));
    let oldest = format!("machines/{}", dead[0]);
    proxy.handle(
        move |call| if call.is("DELETE", &oldest) { ProxyAction::Forbid } else { ProxyAction::Forward },
    );
    env.annotate(MACHINE_SET, "g", POLICY_ANNOTATION, Some("Trim")).await;

    assert_eq!(env.replicas_without(MACHINE_SET, &dead[1..]).await, 1);
    assert!(
        env.until_event("g", "InternalError").await.contains(&format!("cannot delete Machine {}", dead[0]))
    );
    assert!(
        !env.until(MACHINE, &dead[0], |machine| !has_unregistered_finalizer(machine)).await.is_deleting()
    );
}

#[tokio::test]
async fn failure_to_lower_replicas_is_reported_and_the_deleted_machine_is_replaced() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (0, 1), autoscaled(0, 5)).await;
    env.until_overdue(MACHINE_DEPLOYMENT, &dead).await;
    let deletion = proxy.delay("DELETE", &format!("machines/{}", dead[0]));
    env.annotate(MACHINE_DEPLOYMENT, "g", POLICY_ANNOTATION, Some("Trim")).await;
    let deletion = deletion.await;
    proxy.handle(|call| {
        if call.is("PATCH", "machinedeployments/g") { ProxyAction::Forbid } else { ProxyAction::Forward }
    });
    drop(deletion);
    env.until_reported(MACHINE_DEPLOYMENT, "InternalError", "cannot update MachineDeployment g").await;
    // On a slow computer, the finalizer's timeout may end the failures first.
    tokio::select! {
        () = env.raise_backoff_to_a_minute(MACHINE_DEPLOYMENT, "g") => {}
        () = env.until_gone(MACHINE, &dead[0]) => {}
    }
    assert_eq!(before_backoff_ends(env.replicas_without(MACHINE_DEPLOYMENT, &dead)).await, 1);
    env.until_count(MACHINE, 1).await;
}

#[tokio::test]
async fn finalizer_is_removed_even_if_the_group_is_deleted_misconfigured_paused_or_orphaned() {
    let scenario = async |change: &dyn Fn(&TestEnv) -> futures::future::LocalBoxFuture<'_, ()>| {
        let (mut env, proxy) = TestEnv::with_fault_proxy().await;
        let (_, dead) = env.mixed_group(MACHINE_SET, (0, 1), autoscaled(0, 5)).await;
        env.until_overdue(MACHINE_SET, &dead).await;
        let deletion = proxy.delay("DELETE", &format!("machines/{}", dead[0]));
        env.annotate(MACHINE_SET, "g", POLICY_ANNOTATION, Some("Trim")).await;
        let deletion = deletion.await;
        env.kill();
        env.delete(MACHINE, &dead[0]).await;
        drop(deletion);
        env.until_deleting_with_finalizer(&dead[0]).await;
        change(&env).await;
        env.start_with(&["--dry-run"]);
        env.until_logged("a dry run cannot remove").await;
        env.start();
        env.until_gone(MACHINE, &dead[0]).await;
        assert!(env.find(MACHINE_SET, "g").await.is_none_or(|group| group["spec"]["replicas"] == 1));
    };
    tokio::join!(
        scenario(&|env| Box::pin(env.delete(MACHINE_SET, "g"))),
        scenario(&|env| Box::pin(env.annotate(MACHINE_SET, "g", POLICY_ANNOTATION, Some("nonsense")))),
        scenario(&|env| Box::pin(env.annotate(MACHINE_SET, "g", "cluster.x-k8s.io/paused", Some("")))),
        scenario(&|env| Box::pin(async {
            env.api(MACHINE_SET).delete("g", &DeleteParams::orphan()).await.unwrap();
            env.until_all(MACHINE, |machines| machines[0]["metadata"]["ownerReferences"].is_null()).await;
        })),
    );
}
