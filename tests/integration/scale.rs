//! What many drains cost. These need a release build, Linux and several minutes, so only `hack/scale` runs them.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use machinist_sandbox::Daemon;
use machinist_testkit::{manifests, node, usage};

use crate::env::*;

async fn for_each(count: usize, action: impl AsyncFn(usize)) {
    stream::iter(0..count).for_each_concurrent(16, |index| action(index)).await;
}

/// Creates a Machine with its Server and a Node of a real Node's size, without waiting for the controller.
async fn add_machine(env: &TestEnv, name: &str) {
    let (id, images) = (env.provider_id(name), node::MAX_IMAGES);
    env.server(name, &id).await;
    env.create(
        NODE,
        name,
        node::Node { name, cluster: "main", provider_id: &id, instance: name, images }.manifest(),
    )
    .await;
    env.machine(name, SERVER, json!({})).await;
}

/// Nothing maintains the status of a PodDisruptionBudget here.
async fn add_pdb(env: &TestEnv, name: &str, app: &str, allowed: u32) {
    env.create(PDB, name, json!({"spec": {"minAvailable": 1, "selector": {"matchLabels": {"group": app}}}}))
        .await;
    let status = json!({"observedGeneration": 1, "disruptionsAllowed": allowed, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1});
    env.patch_status(PDB, name, status).await;
}

async fn until_all_machines(env: &TestEnv, controller: &mut Daemon, holds: impl Fn(&Value) -> bool) {
    let began = Instant::now();
    while !env.list(MACHINE).await.iter().all(&holds) {
        controller.check().unwrap();
        assert!(began.elapsed() < Duration::from_mins(15), "{}", controller.log_tail());
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
}

/// How long the deletion of a Machine with one Pod takes, if its kubelet and its provider answer at once.
async fn median_deletion_time(env: &TestEnv, prefix: &str) -> Duration {
    let mut times = Vec::new();
    for name in (0..11).map(|index| format!("{prefix}-{index}")) {
        add_machine(env, &name).await;
        env.pod(&name, &name, json!({})).await;
        env.until_available(&name).await;
        let began = Instant::now();
        env.delete(MACHINE, &name).await;
        for kind in [POD, SERVER, MACHINE] {
            // The usual waits poll too slowly to time this.
            while env.find(kind, &name).await.is_some_and(|it| kind == MACHINE || !it.is_deleting()) {
                assert!(began.elapsed() < Duration::from_mins(1), "{} {name} stays", kind.kind);
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            match kind {
                POD => env.remove_pod(&name).await,
                SERVER => env.strip_finalizers(SERVER, &name).await,
                _ => {}
            }
        }
        times.push(began.elapsed());
    }
    times.sort();
    times[times.len() / 2]
}

#[tokio::test]
#[ignore = "needs a release build: run hack/scale"]
async fn draining_1500_pods_under_300_rules_and_200_pdbs_takes_less_than_two_seconds_of_cpu() {
    for node_count in [1, 15] {
        let (_plane, env) = TestEnv::with_own_api_server().await;
        let mut controller = env.spawn(&[]);
        for_each(node_count, async |index| add_machine(&env, &format!("m{index}")).await).await;
        let add_pod = async |index| {
            let group = labelled("group", &format!("g{}", index % 200));
            env.pod(&format!("p{index}"), &format!("m{}", index % node_count), group).await;
        };
        for_each(1500, add_pod).await;
        for_each(200, async |index| add_pdb(&env, &format!("b{index}"), &format!("g{index}"), 100).await)
            .await;
        let add_rule = async |index| {
            let other =
                json!({"key": "group", "operator": "In", "values": [format!("other{index}"), "another"]});
            let pods = json!([{"selector": {"matchExpressions": [other]}, "namespaceSelector": {"matchLabels": {"a": "b"}}}]);
            env.create(
                DRAIN_RULE,
                &format!("r{index}"),
                json!({"spec": {"drain": {"behavior": "Skip"}, "pods": pods}}),
            )
            .await;
        };
        for_each(300, add_rule).await;
        until_all_machines(&env, &mut controller, |it| it["status"]["phase"] == "Running").await;

        let before = usage::cpu(controller.id()).unwrap();
        for_each(node_count, async |index| env.delete(MACHINE, &format!("m{index}")).await).await;
        // The Pods stop one by one, which causes the most reconciles.
        for index in 0..1500 {
            env.finish_evicting(&format!("p{index}")).await;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        for_each(node_count, async |index| env.finish_removal(&format!("m{index}")).await).await;
        let cpu = usage::cpu(controller.id()).unwrap() - before;
        println!("1,500 Pods on {node_count} Nodes: {cpu:?} of CPU");
        assert!(cpu < Duration::from_secs(2));
    }
}

#[tokio::test]
#[ignore = "needs a release build: run hack/scale"]
async fn five_thousand_waiting_drains_fit_the_memory_limit_and_few_descriptors() {
    const COUNT: usize = 5000;
    let (_plane, env) = TestEnv::with_own_api_server().await;
    let _ = env.try_create(SERVICE_ACCOUNT, "default", json!({})).await;
    add_pdb(&env, "quorum", "db", 0).await;
    let add = async |index| {
        let name = format!("m{index}");
        add_machine(&env, &name).await;
        env.create(POD, &name, manifests::pod(&name, &json!({"group": "db"}))).await;
        env.set_phase(&name, "Running").await;
    };
    for_each(COUNT, add).await;
    let mut controller = env.spawn_with_limits(&["-d 524288", "-n 128"]);
    until_all_machines(&env, &mut controller, |it| it["status"]["phase"] == "Running").await;
    let before = usage::memory(controller.id()).unwrap();
    let alone = median_deletion_time(&env, "alone").await;

    for_each(COUNT, async |index| env.delete(MACHINE, &format!("m{index}")).await).await;
    until_all_machines(&env, &mut controller, |it| {
        it.message("Deleting").contains("PodDisruptionBudget quorum")
    })
    .await;
    let beside = median_deletion_time(&env, "beside").await;
    println!("another Machine's deletion takes {alone:?} without them, and {beside:?} beside them");
    assert!(beside < 2 * alone);
    let (peak, files) =
        (usage::peak_memory(controller.id()).unwrap(), usage::open_files(controller.id()).unwrap());
    println!("5,000 waiting drains: {before:.0} MiB before, {peak:.0} MiB at the peak, {files} open files");
    assert!(peak < 256.0 && !env.log().contains("open files"));

    let began = Instant::now();
    env.remove_pod("m0").await;
    env.finish_removal("m0").await;
    println!("one of them finished {:?} after its Pod was gone", began.elapsed());

    let start = now();
    env.patch_status(PDB, "quorum", json!({"disruptionsAllowed": 1, "currentHealthy": 2})).await;
    env.until(PDB, "quorum", |it| it["status"]["disruptionsAllowed"] == 0).await;
    let meanwhile = median_deletion_time(&env, "meanwhile").await;
    let writes = env.writes_since(start).await.len();
    println!(
        "after the budget has allowed one eviction, that takes {meanwhile:?}, with {writes} writes in all"
    );
    assert!(meanwhile < 2 * alone && writes < COUNT / 5);
}
