use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use prometheus_client::registry::Registry;
use tokio::{sync::Semaphore, time::sleep};

use super::{limits::NORMAL_PER_CLUSTER, *};
use crate::cache::tests::{add, cache, delete};

/// Reconciles Nodes. A Node's provider ID is its cluster, and its name says how its reconcile behaves.
struct Fixture {
    cache: Arc<Cache<Node, String>>,
    queue: Arc<Queue>,
    counts: PerObject<u32>,
    /// The name and the start time of each reconcile.
    started: Mutex<Vec<(String, Instant)>>,
    /// The reconcile of a Node called `hung…` ends when it gets a permit.
    release: Semaphore,
}

async fn reconcile(node: Arc<Node>, fixture: Arc<Fixture>) -> Result<Action, ReconcileError> {
    let name = node.name_any();
    *fixture.counts.lock(&*node).await += 1;
    fixture.started.lock().push((name.clone(), Instant::now()));
    fixture.queue.enqueue_unless_own_write(Name::of(&*node));
    if name.starts_with("hung") {
        fixture.release.acquire().await.unwrap().forget();
    }
    match &*name {
        "failing" => Err(Error::Stale.into()),
        "failing-with-deadline" => {
            Err(ReconcileError { cause: Error::Stale, deadline: Some(Duration::from_secs(1)) })
        }
        _ => Ok(Action::await_change()),
    }
}

fn error_policy(node: &Node, error: &ReconcileError, fixture: &Fixture) -> Action {
    fixture.queue.retry_with_backoff(node, error)
}

impl Fixture {
    async fn start() -> Arc<Self> {
        let queue = Queue::new();
        let counts = PerObject::new(&queue);
        let fixture = Arc::new(Self {
            cache: cache(),
            queue,
            counts,
            started: Mutex::default(),
            release: Semaphore::new(0),
        });
        let metrics = ReconcileMetrics::register(&mut Registry::default());
        let services = Services { events: Events::new(None), metrics, shutdown: CancellationToken::new() };
        let controller = Builder::new("test", &fixture.cache, &fixture.queue, services)
            .limit_by_cluster(|node| Name::new("", node.spec.clone().unwrap().provider_id.unwrap()))
            .priority(|node| if node.name_any() == "urgent" { Priority::High } else { Priority::Normal })
            .min_interval(|node| Duration::from_secs((node.name_any() == "busy").into()))
            .run(reconcile, error_policy, fixture.clone());
        tokio::spawn(controller);
        settle().await;
        fixture
    }

    fn count(&self, prefix: &str) -> usize {
        self.started.lock().iter().filter(|(name, _)| name.starts_with(prefix)).count()
    }

    async fn add_hung(&self, count: usize) {
        (0..count).for_each(|number| add(&self.cache, &format!("hung-{number}"), 1, "a"));
        settle().await;
    }
}

/// The clock is paused, so this ends only once every task is idle.
async fn settle() {
    sleep(Duration::from_millis(50)).await;
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_hangs_delays_neither_another_cluster_nor_high_priority() {
    let fixture = Fixture::start().await;
    fixture.add_hung(2 * usize::from(CONCURRENCY)).await;
    for (name, cluster) in [("same", "a"), ("urgent", "a"), ("other", "b")] {
        add(&fixture.cache, name, 1, cluster);
    }
    settle().await;
    assert_eq!(
        ["hung", "same", "urgent", "other"].map(|it| fixture.count(it)),
        [NORMAL_PER_CLUSTER, 0, 1, 1]
    );

    fixture.release.add_permits(2 * usize::from(CONCURRENCY));
    sleep(Duration::from_secs(5)).await;
    assert_eq!([fixture.count("hung"), fixture.count("same")], [2 * usize::from(CONCURRENCY), 1]);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_is_deleted_while_it_waits_keeps_no_permit() {
    let fixture = Fixture::start().await;
    fixture.add_hung(NORMAL_PER_CLUSTER).await;
    let names: Vec<_> = (0..2 * NORMAL_PER_CLUSTER).map(|number| format!("gone-{number}")).collect();
    for name in &names {
        add(&fixture.cache, name, 1, "a");
    }
    settle().await;
    for name in &names {
        delete(&fixture.cache, name);
    }
    add(&fixture.cache, "last", 1, "a");
    fixture.release.add_permits(1);
    settle().await;
    assert_eq!([fixture.count("gone"), fixture.count("last")], [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn each_object_backs_off_on_its_own_and_never_past_its_deadline() {
    let fixture = Fixture::start().await;
    for name in ["failing", "failing-with-deadline", "well"] {
        add(&fixture.cache, name, 1, "a");
    }
    sleep(Duration::from_secs(20)).await;
    let with_deadline = fixture.count("failing-with-deadline");
    assert_eq!([fixture.count("failing") - with_deadline, fixture.count("well")], [8, 1]);
    assert!(with_deadline >= 20, "{with_deadline}");

    // To the controller, this looks like a change of status.
    add(&fixture.cache, "failing", 2, "a");
    settle().await;
    assert_eq!(fixture.count("failing") - fixture.count("failing-with-deadline"), 8);
}

#[tokio::test(start_paused = true)]
async fn changes_within_the_minimum_interval_share_one_reconcile() {
    let fixture = Fixture::start().await;
    for version in 1..=30 {
        add(&fixture.cache, "busy", version, "a");
        settle().await;
    }
    sleep(Duration::from_secs(5)).await;
    let started = fixture.started.lock();
    let seconds: Vec<_> = started.iter().map(|(_, at)| (*at - started[0].1).as_secs()).collect();
    assert_eq!(seconds, [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_new_spec_does_not_wait_for_the_minimum_interval() {
    let fixture = Fixture::start().await;
    for generation in 1..=3 {
        crate::cache::tests::add_generation(&fixture.cache, "busy", generation);
        settle().await;
    }
    assert_eq!(fixture.count("busy"), 3);
}

#[tokio::test(start_paused = true)]
async fn state_lasts_until_its_object_is_gone_and_a_resync_reconciles_everything() {
    let fixture = Fixture::start().await;
    add(&fixture.cache, "n", 1, "a");
    sleep(RESYNC_PERIOD).await;
    let node = fixture.cache.get(&Name::new("", "n")).unwrap();
    assert_eq!(*fixture.counts.lock(&node).await, 2);
    delete(&fixture.cache, "n");
    settle().await;
    assert_eq!(*fixture.counts.lock(&node).await, 0);
}
