//! What one cluster can cost: memory, file descriptors and lists.

use std::{
    io::Write,
    iter::{once, repeat},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use flate2::{Compression, write::GzEncoder};
use futures::{StreamExt, stream};
use hyper::{Response, body::Bytes};

use crate::env::*;

const MEGABYTE: usize = 1_000_000;
const LIST_START: &str = r#"{"metadata":{"resourceVersion":"1"},"items":["#;

/// A Node of a megabyte, all of which the controller would keep.
fn large_node() -> String {
    let (name, message) = (fastrand::u64(..), "a".repeat(MEGABYTE));
    format!(
        r#"{{"metadata":{{"name":"{name}","resourceVersion":"2"}},"status":{{"conditions":[{{"message":"{message}"}}]}}}}"#
    )
}

fn endless_text() -> ProxyAction {
    ProxyAction::body(once(format!("{LIST_START}\"")).chain(repeat("a".repeat(MEGABYTE))))
}

fn gzip_bomb() -> ProxyAction {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(&vec![b' '; MEGABYTE]).unwrap();
    let body = stream::repeat(Bytes::from(encoder.finish().unwrap())).boxed();
    ProxyAction::Answer(Response::builder().header("content-encoding", "gzip").body(body).unwrap())
}

fn endless_pages() -> ProxyAction {
    ProxyAction::body(once(format!(r#"{{"metadata":{{"continue":"more"}},"items":[{}]}}"#, large_node())))
}

fn endless_events() -> ProxyAction {
    ProxyAction::body(std::iter::repeat_with(|| {
        format!("{{\"type\":\"ADDED\",\"object\":{}}}\n", large_node())
    }))
}

/// Three bytes of text for each condition, which would take seventy when it is decoded.
fn many_small_values() -> ProxyAction {
    let conditions = "{},".repeat(MEGABYTE);
    ProxyAction::body(once(format!(
        r#"{LIST_START}{{"metadata":{{"name":"n"}},"status":{{"conditions":[{conditions}{{}}]}}}}]}}"#
    )))
}

#[tokio::test]
async fn cluster_that_sends_too_much_in_any_form_is_refused_within_the_memory_limit_and_others_go_on() {
    let env = TestEnv::without_controller().await;
    // The chart's limit, in KiB.
    let mut controller = env.spawn_with_limits(&["-d 524288"]);
    let (too_large, too_much) =
        ("a response is larger than 20 MiB", "objects take more than 100 MiB of memory");
    let cases: [(_, _, fn() -> ProxyAction, _); 6] = [
        ("list", false, endless_text, too_large),
        ("event", true, endless_text, too_large),
        ("gzip", false, gzip_bomb, too_large),
        ("values", false, many_small_values, "more than 1500000 JSON values"),
        ("pages", false, endless_pages, too_much),
        ("events", true, endless_events, too_much),
    ];
    for (cluster, is_watch, answer, reason) in cases {
        let (proxy, kubeconfig) = FaultProxy::with_tls(&env).await;
        proxy.handle(move |call| {
            if call.is("GET", "/nodes") && call.is_watch == is_watch {
                answer()
            } else {
                ProxyAction::Forward
            }
        });
        env.remote_cluster(cluster, &kubeconfig).await;
        env.running_machine(cluster, json!({})).await;
        env.until_condition(CLUSTER, cluster, "RemoteConnectionProbe", "False/ProbeFailed", reason).await;
        env.remove_machine(cluster).await;

        proxy.handle(|_| ProxyAction::Forward);
        env.until_condition(CLUSTER, cluster, "RemoteConnectionProbe", "True/ProbeSucceeded", "").await;
        env.delete(CLUSTER, cluster).await;
    }
    controller.check().unwrap();
}

#[tokio::test]
async fn largest_objects_that_the_api_server_stores_are_read_in_smaller_pages() {
    let (_plane, mut env) = TestEnv::with_own_api_server().await;
    // The API server writes each of these characters as six bytes, so four such Nodes do not fit in one page.
    let status = json!({"nodeInfo": {"osImage": "<".repeat(MEGABYTE)}});
    for name in ["a", "b", "c", "m"] {
        let node = env.node(name, &env.provider_id(name)).await;
        env.patch_status(NODE, &node, status.clone()).await;
    }
    env.start();
    env.server("m", &env.provider_id("m")).await;
    env.machine("m", SERVER, json!({})).await;
    let machine = env.until_available("m").await;
    assert!(machine["status"]["nodeInfo"]["osImage"].text().ends_with("<…"));
    env.remove_machine("m").await;
    assert!(!env.log().contains("cannot watch"), "{}", env.log());
}

#[tokio::test]
async fn waiting_drains_share_one_pod_watch_that_leaves_out_other_nodes_while_it_can() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let selectors = Arc::new(std::sync::Mutex::new(Vec::new()));
    let recorded = selectors.clone();
    proxy.handle(move |call| {
        recorded.lock().unwrap().extend(call.is("GET", "/pods").then(|| call.query.clone()));
        ProxyAction::Forward
    });
    let until_watching = async |selector: &str| {
        eventually("one watch on Pods", async || {
            let (watched, calls) = (proxy.watched(), selectors.lock().unwrap());
            let is_selected = calls
                .iter()
                .rfind(|query| query.contains("watch=true"))
                .is_some_and(|it| it.contains(selector));
            let is_only = watched.iter().filter(|it| *it == "pods").count() == 1;
            if is_selected && is_only { Ok(()) } else { Err(format!("{watched:?} {calls:?}")) }
        })
        .await;
    };
    let names: Vec<_> = (0..6).map(|index| format!("m{index}")).collect();
    for name in &names {
        let node = env.running_machine(name, json!({})).await;
        env.pod(name, &node, json!({})).await;
        env.delete(MACHINE, name).await;
        env.until_deletion_waits(name, DRAINING, "is stopping").await;
        until_watching(if name == "m0" { &node } else { "spec.nodeName%21%3D" }).await;
    }
    let is_list_of =
        |name: &str, query: &str| query.contains(&env.unique(name)) && !query.contains("watch=true");
    let lists = selectors.lock().unwrap().iter().filter(|query| is_list_of("m3", query)).count();
    assert_eq!(lists, 1, "a drain that joins a running watch lists its Pods only once");
    for name in &names {
        env.remove_pod(name).await;
        promptly(env.until(SERVER, name, Object::is_deleting)).await;
    }
    let is_limited = |query: &String| query.contains("spec.nodeName") || query.ends_with("limit=1");
    assert!(selectors.lock().unwrap().iter().all(is_limited), "all Pods were listed");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn soft_limit_of_open_files_is_raised_to_the_hard_limit() {
    let env = TestEnv::without_controller().await;
    let controller = env.spawn_with_limits(&["-n 500", "-S -n 16"]);
    env.running_machine("m", json!({})).await;
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", controller.id())).unwrap();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(line.split_whitespace().collect::<Vec<_>>(), ["500", "500", "files"]);
}

#[tokio::test]
async fn machines_whose_nodes_are_missing_share_their_lists_of_nodes() {
    const COUNT: usize = 40;
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let names = || stream::iter((0..COUNT).map(|index| format!("m{index}")));
    let create = async |name: String| {
        let node = env.running_machine(&name, json!({})).await;
        env.delete(NODE, &node).await;
    };
    names().for_each_concurrent(8, create).await;

    // The first list is as slow as that of a large cluster: it lasts until every Machine has been deleted.
    let (lists, (release, released)) = (Arc::new(AtomicUsize::new(0)), tokio::sync::oneshot::channel());
    let (counted, mut released) = (lists.clone(), Some(released));
    proxy.handle(move |call| {
        let is_list = call.is("GET", "/nodes") && call.query.ends_with("limit=500");
        counted.fetch_add(is_list.into(), Relaxed);
        released.take_if(|_| is_list).map_or(ProxyAction::Forward, ProxyAction::Delay)
    });
    names().for_each_concurrent(8, async |name| env.delete(MACHINE, &name).await).await;
    env.running_machine("bystander", json!({})).await;
    drop(release);
    names().for_each(async |name| drop(env.until(SERVER, &name, Object::is_deleting).await)).await;
    assert!((1..=3).contains(&lists.load(Relaxed)), "{lists:?} lists");
    names().for_each_concurrent(8, async |name| env.finish_removal(&name).await).await;
}
