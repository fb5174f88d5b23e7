//! Slow admission, slow links and throttling.

use std::{
    net::TcpListener,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use machinist_testkit::Tasks;

use crate::env::*;

/// Installs fail-open webhooks that never answer, for the requests of this test's controller. Each takes `seconds`,
/// and they run one after another. They hang for as long as the returned listener exists.
async fn install_hanging_webhooks(env: &TestEnv, resources: &[&str], seconds: &[u32]) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let webhook = |(index, seconds)| {
        json!({
            "name": format!("{index}.policy.example"), "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "failurePolicy": "Ignore", "timeoutSeconds": seconds,
            "clientConfig": {"url": format!("https://{}", listener.local_addr().unwrap())},
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": resources, "operations": ["CREATE", "UPDATE"]}],
            "matchConditions": [{"name": "ours", "expression": format!("'{}' in request.userInfo.groups", env.namespace)}],
        })
    };
    let webhooks: Value = seconds.iter().enumerate().map(webhook).collect();
    env.create(MUTATING_WEBHOOK, &env.namespace, json!({"webhooks": webhooks})).await;
    listener
}

#[tokio::test]
async fn drain_finishes_although_admission_takes_longer_than_a_read_may() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    let pods: Vec<_> = (0..12).map(|index| format!("app-{index}")).collect();
    for pod in &pods {
        env.pod(pod, &node, json!({})).await;
    }
    let _webhooks = install_hanging_webhooks(&env, &["nodes", "pods/eviction"], &[7, 7]).await;
    let (start, began) = (now(), Instant::now());
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", DRAINING, "has not been answered yet").await;
    for pod in &pods {
        env.finish_evicting(pod).await;
    }
    env.finish_removal("m").await;
    assert!(began.elapsed() > Duration::from_secs(14), "the webhooks did not hang");

    let changes = env.changes_since(start).await;
    let count = |prefix| changes.iter().filter(|what| what.starts_with(prefix)).count();
    assert_eq!([count("patch nodes"), count("create pods/eviction")], [1, pods.len()]);
    assert!(!env.log().contains("cannot watch"), "{}", env.log());
    env.delete(MUTATING_WEBHOOK, &env.namespace).await;
}

#[tokio::test]
async fn force_does_not_wait_for_an_eviction_that_hangs() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.running_machine("m", json!({})).await;
    env.pod("app", &node, json!({})).await;
    let eviction = proxy.delay("POST", "/app/eviction");
    env.delete(MACHINE, "m").await;
    let _eviction = eviction.await;
    env.annotate(MACHINE, "m", FORCE_DELETE, Some("true")).await;
    promptly(env.finish_removal("m")).await;
}

#[tokio::test]
async fn leader_keeps_its_lease_although_admission_is_slow() {
    let env = TestEnv::without_controller().await;
    let release = env.release(env.with_local_cluster()).await;
    let _webhooks = install_hanging_webhooks(&env, &["leases"], &[5]).await;
    let leader = env.replica(&release.args, &release.kubeconfig);
    leader.until_logged("started").await;
    for _ in 0..2 {
        let before = env.get(LEASE, "machinist").await;
        env.until(LEASE, "machinist", |lease| lease.revision() > before.revision()).await;
    }
    leader.until_metric_is("leader", 1).await;
    assert!(env.get(LEASE, "machinist").await["spec"]["leaseDurationSeconds"].as_u64() >= Some(30));
    env.delete(MUTATING_WEBHOOK, &env.namespace).await;
}

#[tokio::test]
async fn leader_keeps_its_lease_while_a_reconcile_blocks_the_thread() {
    let (env, cloud) = (TestEnv::without_controller().await, FakeActuator::default());
    let mut longer_than_the_lease = Some(Duration::from_secs(16));
    cloud.account().rule = Some(Box::new(move |_| {
        longer_than_the_lease.take().into_iter().for_each(std::thread::sleep);
        ProxyAction::Forward
    }));
    env.file("kubeconfig", env.admin_kubeconfig());
    let _controller = InProcessController::start_with(&env, &cloud, |settings| settings.leader_elect = true);
    env.running_cloud_machine("m", json!({})).await;
    let before = env.until_count(LEASE, 1).await.remove(0);
    let renewed = env.until(LEASE, before.name(), |lease| lease.revision() > before.revision()).await;
    assert_eq!(renewed["spec"]["acquireTime"], before["spec"]["acquireTime"]);
}

#[tokio::test]
async fn cluster_behind_a_slow_link_syncs_from_a_compressed_list() {
    const BYTES_PER_SECOND: u32 = 16_000;
    let (_plane, mut env) = TestEnv::with_own_api_server().await;
    // The random text takes 15 s over the link. The rest would take minutes if it were not compressed.
    for index in 0..20 {
        let random: String = std::iter::repeat_with(fastrand::alphanumeric).take(16_000).collect();
        let annotations = json!({"random": random, "repetitive": "a".repeat(200_000)});
        let node = json!({"metadata": {"annotations": annotations}, "spec": {"providerID": format!("other://{index}")}});
        env.create(NODE, &format!("n{index}"), node).await;
    }
    let link = TcpProxy::slow(env.kubeconfig(), BYTES_PER_SECOND, &Tasks::default()).await.unwrap();
    env.remote_cluster("c", &link.kubeconfig).await;
    let began = Instant::now();
    env.start();
    env.running_machine("m", in_cluster("c")).await;
    assert!(began.elapsed() > Duration::from_secs(13), "the link was not slow");
    env.remove_machine("m").await;
    assert!(!env.log().contains("cannot watch"), "{}", env.log());
}

#[tokio::test]
async fn machines_come_and_go_while_a_third_of_all_calls_is_throttled() {
    let mut env = TestEnv::without_controller().await;
    let (proxy, mut random, mut calls) = (FaultProxy::on(&env).await, fastrand::Rng::with_seed(1), 0..);
    proxy.handle(move |_| {
        if calls.next() < Some(4) || random.u8(..3) == 0 {
            ProxyAction::Throttle
        } else {
            ProxyAction::Forward
        }
    });
    env.start();
    env.until_logged("started").await;
    env.running_group(MACHINE_SET, 5, json!({})).await;
    env.delete(MACHINE_SET, "g").await;
    env.until_gone(MACHINE_SET, "g").await;
    assert_eq!(env.instance_count(), 0);
    assert!(!env.log().contains("too many requests"), "{}", env.log());
}

#[tokio::test]
async fn controller_starts_after_more_throttling_than_one_request_waits_for() {
    let mut env = TestEnv::without_controller().await;
    let proxy = FaultProxy::on(&env).await;
    proxy.handle(|_| ProxyAction::Throttle);
    env.start();
    env.until_logged("the API server is throttling requests").await;
    proxy.handle(|_| ProxyAction::Forward);
    env.running_machine("m", json!({})).await;
}

#[tokio::test]
async fn throttled_eviction_is_repeated_after_the_requested_time_and_is_not_blamed_on_a_pdb() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.running_machine("m", json!({})).await;
    env.pod("db", &node, json!({})).await;
    env.pdb("quorum", "db", 0).await;
    let times = Arc::new(Mutex::new(Vec::new()));
    let recorded = times.clone();
    proxy.handle(move |call| {
        let mut times = recorded.lock().unwrap();
        times.extend(call.is("POST", "/db/eviction").then(Instant::now));
        if call.is("POST", "/db/eviction") && times.len() <= 4 {
            ProxyAction::Throttle
        } else {
            ProxyAction::Forward
        }
    });
    env.delete(MACHINE, "m").await;
    let waiting = env.until_deletion_waits("m", DRAINING, "has not been answered yet").await;
    assert!(!waiting.message("Deleting").contains("quorum"));
    env.finish_evicting("db").await;
    let times = times.lock().unwrap();
    assert!(
        times.len() == 5 && times.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_secs(1)),
        "{times:?}"
    );
}
