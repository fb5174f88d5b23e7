//! What many Machines at once cost in requests, and whose requests go first. Nothing here is timed.

use std::sync::{Arc, Mutex};

use futures::future::join_all;
use machinist_bench::{Contender, Load, Measure, Shape, measure};
use tokio::sync::oneshot;

use crate::world::*;

/// How many passes each of one Cluster's lanes takes.
const LANE: usize = 8;
const URGENT_LANE: usize = 32;

/// The benchmark's writes to bring one Machine up, at rest and to delete one, and its reads to delete one.
async fn requests(contender: Contender) -> [f64; 4] {
    let [machines, clusters] = [40, 2].map(|count| count.try_into().unwrap());
    let load = Load { machines, clusters, shape: Shape::Standalone, clutter: 0, samples: 0 };
    let figures = measure(&tools(), &contender, load).await.unwrap();
    println!("{:?}", figures.requests);
    let count =
        |sort: &str| figures.requests.iter().filter(|it| it.0.1.starts_with(sort)).map(|it| it.1).sum();
    let [up, rest, down] =
        [Measure::UpWrites, Measure::RestWrites, Measure::DownWrites].map(|it| figures.values[&it]);
    [up, rest, down, [count("get "), count("list pods")].iter().sum()]
}

#[tokio::test]
async fn a_burst_stays_within_its_budget_of_requests() {
    let [up, rest, down, reads] = requests(Contender::Machinist).await;
    assert!((5.0..=8.0).contains(&up) && rest == 0.0 && (4.0..=6.0).contains(&down), "{up}, {rest}, {down}");
    assert!((3.0..=6.0).contains(&reads), "{reads}");
}

#[tokio::test]
async fn the_benchmark_counts_exactly_what_its_floor_sends() {
    assert_eq!(requests(Contender::Floor).await, [5.0, 0.0, 5.0, 0.0]);
}

#[tokio::test]
async fn a_large_group_does_not_write_its_status_for_each_machine_that_comes_up() {
    let [machines, clusters] = [100, 1].map(|count| count.try_into().unwrap());
    let load = Load { machines, clusters, shape: Shape::Groups, clutter: 0, samples: 0 };
    let figures = measure(&tools(), &Contender::Machinist, load).await.unwrap();
    // At this size it rests for half a second. The others are for its creation, and for the last of its Machines.
    let allowed = 2.0 * figures.values[&Measure::UpTime] + 10.0;
    for kind in ["machinesets", "machinedeployments"] {
        let writes = 100.0 * figures.requests[&("bring up", format!("patch {kind}/status"))];
        assert!(writes <= allowed, "{writes} on {kind}, where {allowed} are allowed");
    }
    assert_eq!(figures.values[&Measure::RestWrites], 0.0);
}

#[tokio::test]
async fn a_machine_whose_provider_and_kubelet_take_their_time_comes_up_in_eight_writes() {
    let world = World::new().await;
    world.running_machine("scout", json!({})).await;
    let start = now();
    world.pending_machine("slow").await;
    world.provision("slow", &world.provider_id("slow")).await;
    world.until(MACHINE, "slow", |machine| machine["status"]["phase"] == "Provisioned").await;
    // Without this, the TTL controller writes to the new Node too, and may have our write refused.
    let settled = json!({"metadata": {"annotations": {"node.alpha.kubernetes.io/ttl": "0"}}});
    let node = merged(settled, json!({"spec": {"providerID": world.provider_id("slow")}}));
    world.create(NODE, &world.unique("slow"), node).await;
    world.until_event("slow", "SuccessfulSetNodeRef").await;
    let mut writes = world.changes_since(start).await;
    writes.retain(|write| write.contains("slow"));
    assert_eq!(writes.len(), 7, "with its Event, these should be eight: {writes:?}");
}

#[tokio::test]
async fn a_controller_that_is_stopped_leaves_a_removal_that_it_asked_for_in_the_status() {
    let mut world = World::new().await;
    world.running_machine("m", json!({})).await;
    world.delete(MACHINE, "m").await;
    world.until(SERVER, "m", Object::is_deleting).await;
    world.stop();
    assert_eq!(world.get(MACHINE, "m").await.says("InstanceRemoved"), "False/RemovalUnderWay");
}

/// Brings Machines to where they wait for their provider, and kills the controller. Returns their Nodes.
async fn leave_removing(world: &mut World, machines: &[String]) -> Vec<String> {
    let nodes = join_all(machines.iter().map(async |name| {
        let node = world.running_machine(name, json!({})).await;
        world.delete(MACHINE, name).await;
        world.until_it_says(MACHINE, name, "Deleting", REMOVING, "").await;
        node
    }))
    .await;
    world.kill();
    nodes
}

/// Calls that the tap holds.
#[derive(Clone, Default)]
struct Held(Arc<Mutex<Vec<oneshot::Sender<()>>>>);

impl Held {
    fn on(tap: &Tap, is_held: fn(&Call) -> bool) -> Self {
        let held = Self::default();
        let calls = held.0.clone();
        tap.handle(move |call| {
            if !is_held(call) {
                return Handling::Pass;
            }
            let (release, released) = oneshot::channel();
            calls.lock().unwrap().push(release);
            Handling::Delay(released)
        });
        held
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

    fn release(&self, tap: &Tap) {
        tap.handle(|_| Handling::Pass);
        self.0.lock().unwrap().clear();
    }
}

fn writes_finalizer(call: &Call) -> bool {
    call.method == "PATCH" && call.path.contains("/machines/") && !call.path.ends_with("/status")
}

#[tokio::test]
async fn a_node_is_deleted_ahead_of_the_passes_that_fill_its_clusters_lane() {
    let (mut world, tap) = World::tapped().await;
    let node = leave_removing(&mut world, &["going".into()]).await.remove(0);
    join_all(
        (0..LANE + 8).map(async |number| world.machine(&format!("new-{number}"), SERVER, json!({})).await),
    )
    .await;
    let held = Held::on(&tap, writes_finalizer);
    world.start();
    held.until_at_least(LANE).await;

    world.strip_finalizers(SERVER, "going").await;
    world.until_gone(NODE, &node).await;
    assert_eq!(held.count().1, 0, "it waited for a place in the lane");
}

#[tokio::test]
async fn when_many_instances_go_at_once_no_node_waits_for_anothers_finalizer() {
    let (mut world, tap) = World::tapped().await;
    let machines: Vec<_> = (0..URGENT_LANE + 2).map(|number| format!("m-{number}")).collect();
    let nodes = leave_removing(&mut world, &machines).await;
    join_all(machines.iter().map(|name| world.strip_finalizers(SERVER, name))).await;
    let held = Held::on(&tap, writes_finalizer);
    world.start();

    for node in &nodes {
        world.until_gone(NODE, node).await;
    }
    assert_eq!(held.count().1, 0, "one waited for a place in the lane");
    held.release(&tap);
    for (name, node) in machines.iter().zip(&nodes) {
        assert!(world.until_event(name, "Deleted").await.ends_with(&format!("Node {node} was deleted")));
    }
}

#[tokio::test]
async fn groups_that_scale_together_take_turns_to_list_their_machines() {
    let (world, tap) = World::tapped().await;
    let groups = ["g", "h", "i", "j"];
    world.running_machine("m", json!({})).await;
    world.server_group(SET, 0, json!({})).await;
    for name in &groups[1..] {
        world.another_group(SET, name, merged(replicas(0), made_from(SERVER_TEMPLATE, "small"))).await;
    }
    for name in groups {
        world
            .until(SET, name, |set| set["status"]["observedGeneration"] == set["metadata"]["generation"])
            .await;
    }

    let held = Held::on(&tap, |call| call.is("GET", "/machines"));
    join_all(groups.map(|name| world.patch(SET, name, replicas(1)))).await;
    held.until_at_least(2).await;
    world.after_another_pass("m").await;
    assert!(held.count().0 <= 2, "{:?}", held.count());
    held.release(&tap);
    world.until_count(MACHINE, groups.len() + 1).await;
}
