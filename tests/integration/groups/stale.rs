//! Behaviour with a stale cache, and with requests that reach the API server late.

use crate::env::*;

#[tokio::test]
async fn stale_machine_or_machine_set_cache_creates_no_extra_objects() {
    for frozen in ["machines", "machinesets"] {
        let (env, proxy) = TestEnv::with_fault_proxy().await;
        env.until_condition(CLUSTER, "main", "Available", "True/Available", "").await;
        let history = History::begin(&env).await;
        proxy.freeze(frozen);
        env.server_group(MACHINE_DEPLOYMENT, 3, json!({})).await;
        env.until_count(MACHINE_SET, 1).await;
        if frozen == "machines" {
            env.until_count(MACHINE, 3).await;
            env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
        }
        env.change_group(MACHINE_DEPLOYMENT, replicas(4)).await;
        proxy.freeze("");
        env.until(MACHINE_DEPLOYMENT, "g", |group| group["status"]["replicas"] == 4).await;
        env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
        let record = history.so_far(&env).await;
        assert_eq!((record.created, record.deleted().len(), env.list(MACHINE_SET).await.len()), (4, 0, 1));
    }
}

#[tokio::test]
async fn stale_cache_neither_misses_the_delete_machine_annotation_nor_deletes_a_second_machine() {
    for kind in [MACHINE_SET, MACHINE_DEPLOYMENT] {
        let (env, proxy) = TestEnv::with_fault_proxy().await;
        let machines = env.running_group(kind, 3, json!({})).await;
        let history = History::begin(&env).await;
        proxy.freeze("machines");
        env.annotate(MACHINE, machines[2].name(), DELETE_MACHINE, Some("")).await;
        env.change_group(kind, replicas(2)).await;
        env.until(MACHINE, machines[2].name(), Object::is_deleting).await;
        env.after_next_group_reconcile(kind).await;
        proxy.freeze("");
        env.until_settled(kind, 2).await;
        assert_eq!(history.so_far(&env).await.deleted(), [machines[2].name()]);
    }
}

#[tokio::test]
async fn scale_down_that_is_reverted_during_the_reconcile_deletes_nothing() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    env.running_group(MACHINE_SET, 2, json!({})).await;
    let (history, delayed_list) = (History::begin(&env).await, proxy.delay("GET", "/machines"));
    env.patch(MACHINE_SET, "g", replicas(0)).await;
    let release = delayed_list.await;
    env.patch(MACHINE_SET, "g", replicas(2)).await;
    drop(release);
    env.after_next_group_reconcile(MACHINE_SET).await;
    assert_eq!(history.so_far(&env).await.deleted(), [""; 0]);
}

#[tokio::test]
async fn create_request_that_arrives_after_its_retry_adds_no_machine() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let (start, history) = (now(), History::begin(&env).await);
    let late = proxy.fail_and_replay("POST", "/machines");
    env.server_group(MACHINE_SET, 1, json!({})).await;
    env.until_count(MACHINE, 1).await;
    late.await;
    env.after_next_group_reconcile(MACHINE_SET).await;
    let creates = env.changes_since(start).await.into_iter().filter(|it| it.starts_with("create machines "));
    assert_eq!((creates.count(), history.so_far(&env).await.created), (2, 1));
}
