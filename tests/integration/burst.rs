//! What many Machines at once cost in requests, and whose requests go first. Nothing here is timed.

use std::sync::{Arc, Mutex};

use futures::future::join_all;
use machinist_bench::{Load, Metric, Shape, Target, measure};
use tokio::sync::oneshot;

use crate::env::*;

/// How many reconciles of each priority run at once for one Cluster.
const NORMAL_LIMIT: usize = 8;
const HIGH_PRIORITY_LIMIT: usize = 32;
/// The kinds that are read from the API server to confirm what a cache says.
const SAFETY_CHECKS: [&str; 5] =
    ["machines", "servers", "clusters", "customresourcedefinitions", "namespaces"];

/// What the benchmark counts for a burst of 40 Machines in two Clusters.
#[derive(Debug, PartialEq)]
struct Requests {
    /// Per Machine, without the statuses of Clusters, which have a limit of their own.
    up_writes: f64,
    /// In total, while nothing changes.
    rest_writes: f64,
    /// Per Machine, without the statuses of Clusters and without LateNodeWatches, whose number depends on the timing.
    down_writes: f64,
    /// The [`SAFETY_CHECKS`] per Machine, in both phases. Their number depends on the timing, because Machines
    /// share them, and because a reconcile that had to wait repeats them.
    safety_checks: f64,
    /// The other gets and the Pod lists per Machine, in both phases.
    reads: f64,
    /// Per Machine, in both phases.
    node_lists: f64,
}

async fn requests(target: Target) -> Requests {
    let [machines, clusters] = [40, 2].map(|count| count.try_into().unwrap());
    let load = Load::new(Shape::Standalone, machines, clusters);
    let results = measure(&tools(), &target, load).await.unwrap();
    println!("{:?}", results.requests);
    let count = |prefix: &str| -> f64 {
        results.requests.iter().filter(|((_, request), _)| request.starts_with(prefix)).map(|it| it.1).sum()
    };
    let watches = count("create latenodewatches");
    // Each Cluster gets four a second at most.
    let allowed = 2.0 * (4.0 * results.values[&Metric::DownTime] + 1.0);
    assert!(watches * 40.0 <= allowed, "{watches} LateNodeWatches for each Machine");
    let cluster_writes = |phase: &str, time| {
        let of_phase = results
            .requests
            .iter()
            .filter(|((it, request), _)| *it == phase && request.starts_with("patch clusters/status"));
        let writes: f64 = of_phase.map(|it| it.1).sum();
        // Each Cluster gets one a second at most. The last comes after the phase has ended.
        assert!(
            writes * 40.0 <= 2.0 * (results.values[&time] + 3.0),
            "{writes} on Clusters for each Machine"
        );
        writes
    };
    let rounded = |per_machine: f64| (per_machine * 40.0).round() / 40.0;
    let safety_checks = SAFETY_CHECKS.iter().map(|kind| count(&format!("get {kind}"))).sum();
    Requests {
        up_writes: rounded(results.values[&Metric::UpWrites] - cluster_writes("bring up", Metric::UpTime)),
        rest_writes: results.values[&Metric::RestWrites],
        down_writes: rounded(
            results.values[&Metric::DownWrites] - watches - cluster_writes("delete", Metric::DownTime),
        ),
        safety_checks,
        reads: rounded(count("get ") + count("list pods") - safety_checks),
        node_lists: count("list nodes"),
    }
}

#[tokio::test]
async fn a_burst_stays_within_its_limit_of_requests() {
    let sent = requests(Target::Machinist).await;
    assert!((5.0..=8.0).contains(&sent.up_writes), "{sent:?}");
    assert_eq!(sent.rest_writes, 0.0, "{sent:?}");
    assert!((4.0..=6.0).contains(&sent.down_writes), "{sent:?}");
    // A few reads may be repeated, but one more for each Machine is too many.
    assert!((2.0..=2.5).contains(&sent.reads), "{sent:?}");
    // Five if none is shared or repeated.
    assert!((2.0..=10.0).contains(&sent.safety_checks), "{sent:?}");
    // A list returns every Node, so a list for each Machine would make a burst quadratic. A Machine whose
    // Node is cached needs no list. The limit allows for a watch that has to start again.
    assert!(sent.node_lists <= 0.1, "{sent:?}");
}

#[tokio::test]
async fn the_benchmark_counts_exactly_what_its_floor_sends() {
    let expected = Requests {
        up_writes: 5.0,
        rest_writes: 0.0,
        down_writes: 5.0,
        safety_checks: 0.0,
        reads: 0.0,
        node_lists: 0.0,
    };
    assert_eq!(requests(Target::Floor).await, expected);
}

#[tokio::test]
async fn the_benchmark_upgrades_a_group_with_one_eviction_for_each_pod_and_no_write_at_rest() {
    let [machines, clusters] = [4, 2].map(|count| count.try_into().unwrap());
    let load = Load { restart: true, ..Load::new(Shape::Groups, machines, clusters) };
    let tools = tools();
    let (ours, floor) =
        tokio::join!(measure(&tools, &Target::Machinist, load), measure(&tools, &Target::Floor, load));
    let (ours, floor) = (ours.unwrap(), floor.unwrap());
    for (request, count) in
        [("create machines", 1.0), ("delete machines", 1.0), ("create pods/eviction", 3.0)]
    {
        let counts = [&ours, &floor].map(|it| it.requests[&("upgrade", request.into())]);
        assert_eq!(counts, [count; 2], "{request}");
    }
    let writes = [Metric::UpWrites, Metric::UpgradeWrites, Metric::DownWrites].map(|it| floor.values[&it]);
    assert_eq!(writes, [7.0, 17.0, 10.0]);
    assert_eq!(ours.values[&Metric::RestWrites], 0.0);
    assert!(ours.values.contains_key(&Metric::RestartLag));
}

#[tokio::test]
async fn a_large_group_does_not_write_its_status_for_each_machine_that_comes_up() {
    let [machines, clusters] = [100, 1].map(|count| count.try_into().unwrap());
    let load = Load { no_upgrade: true, ..Load::new(Shape::Groups, machines, clusters) };
    let results = measure(&tools(), &Target::Machinist, load).await.unwrap();
    // A group of this size is reconciled every two seconds. The ten more are for its creation and its last Machine.
    let allowed = results.values[&Metric::UpTime] / 2.0 + 10.0;
    for kind in ["machinesets", "machinedeployments"] {
        let writes = 100.0 * results.requests[&("bring up", format!("patch {kind}/status"))];
        assert!(writes <= allowed, "{writes} on {kind}, where {allowed} are allowed");
    }
    assert_eq!(results.values[&Metric::RestWrites], 0.0);
}

#[tokio::test]
async fn a_machine_whose_provider_and_kubelet_take_their_time_comes_up_in_eight_writes() {
    let env = TestEnv::new().await;
    env.running_machine("scout", json!({})).await;
    let start = now();
    env.pending_machine("slow").await;
    env.provision("slow", &env.provider_id("slow")).await;
    env.until(MACHINE, "slow", |machine| machine["status"]["phase"] == "Provisioned").await;
    // Without this, the TTL controller writes to the new Node too, and may have our write refused.
    let settled = json!({"metadata": {"annotations": {"node.alpha.kubernetes.io/ttl": "0"}}});
    let node = merged(settled, json!({"spec": {"providerID": env.provider_id("slow")}}));
    env.create(NODE, &env.unique("slow"), node).await;
    env.until_event("slow", "SuccessfulSetNodeRef").await;
    let mut writes = env.changes_since(start).await;
    writes.retain(|write| write.contains("slow"));
    assert_eq!(writes.len(), 7, "with its Event, these should be eight: {writes:?}");
}

#[tokio::test]
async fn the_last_event_is_recorded_even_if_replies_are_lost() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let node = env.running_machine("m", json!({})).await;
    let mut has_refused_event = false;
    proxy.handle(move |call| {
        if writes_finalizer(call) {
            ProxyAction::LoseReply
        } else if call.is("POST", "/events") && !std::mem::replace(&mut has_refused_event, true) {
            ProxyAction::Forbid
        } else {
            ProxyAction::Forward
        }
    });
    env.remove_machine("m").await;
    assert!(env.until_event("m", "Deleted").await.contains(&node));
}

/// Brings Machines to where they wait for their provider, and kills the controller. Returns their Nodes.
async fn leave_removing(env: &mut TestEnv, machines: &[String]) -> Vec<String> {
    let nodes = join_all(machines.iter().map(async |name| {
        let node = env.running_machine(name, json!({})).await;
        env.delete(MACHINE, name).await;
        env.until_condition(MACHINE, name, "Deleting", REMOVING, "").await;
        node
    }))
    .await;
    env.kill();
    nodes
}

/// Calls that the proxy is delaying.
#[derive(Clone, Default)]
struct DelayedCalls(Arc<Mutex<Vec<oneshot::Sender<()>>>>);

impl DelayedCalls {
    fn on(proxy: &FaultProxy, is_delayed: fn(&Call) -> bool) -> Self {
        let delayed = Self::default();
        let calls = delayed.0.clone();
        proxy.handle(move |call| {
            if !is_delayed(call) {
                return ProxyAction::Forward;
            }
            let (release, released) = oneshot::channel();
            calls.lock().unwrap().push(release);
            ProxyAction::Delay(released)
        });
        delayed
    }

    /// How many the controller still waits for, and how many it has given up on.
    fn count(&self) -> (usize, usize) {
        let calls = self.0.lock().unwrap();
        let abandoned = calls.iter().filter(|call| call.is_closed()).count();
        (calls.len() - abandoned, abandoned)
    }

    async fn until_at_least(&self, count: usize) {
        let is_reached = || self.count().0 >= count;
        eventually("calls to hold", async || is_reached().then_some(()).ok_or(format!("{:?}", self.count())))
            .await;
    }

    fn release(&self, proxy: &FaultProxy) {
        proxy.handle(|_| ProxyAction::Forward);
        self.0.lock().unwrap().clear();
    }
}

fn writes_finalizer(call: &Call) -> bool {
    call.method == "PATCH" && call.path.contains("/machines/") && !call.path.ends_with("/status")
}

#[tokio::test]
async fn a_node_is_deleted_while_other_reconciles_use_its_clusters_whole_limit() {
    let (mut env, proxy) = TestEnv::with_fault_proxy().await;
    let node = leave_removing(&mut env, &["going".into()]).await.remove(0);
    join_all(
        (0..NORMAL_LIMIT + 8)
            .map(async |number| env.machine(&format!("new-{number}"), SERVER, json!({})).await),
    )
    .await;
    let delayed = DelayedCalls::on(&proxy, writes_finalizer);
    env.start();
    delayed.until_at_least(NORMAL_LIMIT).await;

    env.strip_finalizers(SERVER, "going").await;
    env.until_gone(NODE, &node).await;
    assert_eq!(delayed.count().1, 0, "the Node waited for another reconcile to time out");
}

#[tokio::test]
async fn when_many_instances_go_at_once_no_node_waits_for_anothers_finalizer() {
    let (mut env, proxy) = TestEnv::with_fault_proxy().await;
    let machines: Vec<_> = (0..HIGH_PRIORITY_LIMIT + 2).map(|number| format!("m-{number}")).collect();
    let nodes = leave_removing(&mut env, &machines).await;
    join_all(machines.iter().map(|name| env.strip_finalizers(SERVER, name))).await;
    let delayed = DelayedCalls::on(&proxy, writes_finalizer);
    env.start();

    for node in &nodes {
        env.until_gone(NODE, node).await;
    }
    assert_eq!(delayed.count().1, 0, "a Node waited for another reconcile to time out");
    delayed.release(&proxy);
    for (name, node) in machines.iter().zip(&nodes) {
        assert!(env.until_event(name, "Deleted").await.contains(&format!("Node {node} was deleted")));
    }
}

#[tokio::test]
async fn groups_that_scale_together_take_turns_to_list_their_machines() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let groups = ["g", "h", "i", "j"];
    env.running_machine("m", json!({})).await;
    env.server_group(MACHINE_SET, 0, json!({})).await;
    for name in &groups[1..] {
        env.another_group(MACHINE_SET, name, merged(replicas(0), made_from(SERVER_TEMPLATE, "small"))).await;
    }
    for name in groups {
        env.until(MACHINE_SET, name, |set| {
            set["status"]["observedGeneration"] == set["metadata"]["generation"]
        })
        .await;
    }

    let delayed = DelayedCalls::on(&proxy, |call| call.is("GET", "/machines"));
    join_all(groups.map(|name| env.patch(MACHINE_SET, name, replicas(1)))).await;
    delayed.until_at_least(2).await;
    env.after_next_reconcile("m").await;
    assert!(delayed.count().0 <= 2, "{:?}", delayed.count());
    delayed.release(&proxy);
    env.until_count(MACHINE, groups.len() + 1).await;
}
