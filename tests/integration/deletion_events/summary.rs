//! The last Event of a Machine, and its line in the log.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use super::notes;
use crate::env::*;

fn last_lines(env: &TestEnv, machine: &str) -> Vec<Value> {
    let object = format!("Machine/{}/{machine}", env.namespace);
    let lines = env.log().lines().map(|line| line.parse().unwrap()).collect::<Vec<Value>>();
    lines.into_iter().filter(|line| line["message"] == "Deleted" && line["object"] == object).collect()
}

#[tokio::test]
async fn the_summary_has_the_times_and_the_timeout_from_before_a_restart() {
    let mut env = TestEnv::without_controller().await;
    env.start_with(&["--log-format=json"]);
    let node = env.blocked_machine("m", json!({"spec": {"deletion": {"nodeDrainTimeoutSeconds": 2}}})).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", REMOVING, "").await;
    eventually("the Node's Event about the timeout", async || {
        notes(&env, "default", &node, "DrainTimedOut").await.pop().ok_or("none".into())
    })
    .await;
    env.start_with(&["--log-format=json"]);
    env.finish_removal("m").await;

    let (event, id) = (env.until_event("m", "Deleted").await, env.provider_id("m"));
    let gave_up =
        format!("the drain gave up after 2 s: draining Node {node}: Pod {}/db is blocked", env.namespace);
    assert!(event.contains(&gave_up), "{event}");
    assert!(event.contains(&format!("; cause: User; provider ID: {id}; Node: {node}; took ")), "{event}");

    let lines = last_lines(&env, "m");
    let [line] = &lines[..] else { panic!("{lines:?}") };
    assert_eq!(
        ["cause", "cluster", "provider_id", "node"].map(|it| line[it].text()),
        ["User", "main", &id, &node]
    );
    assert!(line["exceptions"].text().starts_with(&gave_up), "{line}");
    let drain_seconds = line["drain_seconds"].as_f64().unwrap();
    assert!(
        drain_seconds >= 1.9 && line["total_seconds"].as_f64().unwrap() >= drain_seconds.floor(),
        "{line}"
    );
    assert!(event.contains(&format!("drain {drain_seconds:.1}s")), "{event}");
    for step in ["pre_drain_hooks", "volumes", "pre_terminate_hooks", "instance", "node", "tidy_up"] {
        assert!(line[format!("{step}_seconds")].is_number() && event.contains(step), "{step}: {line}");
    }
}

#[tokio::test]
async fn the_summary_says_what_was_skipped_or_forced_and_nothing_else() {
    let env = TestEnv::new().await;
    let forced = "the deletion was forced with the annotation machinist.cluster.x-k8s.io/force-delete; \
                  the drain and the wait for volumes were skipped, because of force-delete; ";
    let skipped = format!("the drain was skipped, because of the annotation {SKIP_DRAIN}; ");
    let unreachable = "the drain did not wait for some Pods to stop, because the kubelet was down; ";
    for (name, extra, exceptions) in [
        ("usual", json!({}), ""),
        ("forced", annotated(FORCE_DELETE), forced),
        ("skipped", annotated(SKIP_DRAIN), &skipped),
        ("unreachable-and-empty", json!({}), ""),
        ("unreachable", json!({}), unreachable),
    ] {
        let node = env.running_machine(name, extra).await;
        if name == "unreachable" {
            env.pod("web", &node, json!({})).await;
        }
        if name.starts_with("unreachable") {
            env.set_readiness(&node, "Unknown").await;
            env.until(MACHINE, name, |it| it.condition("NodeReady")["status"] == "Unknown").await;
        }
        env.remove_machine(name).await;
        let event = env.until_event(name, "Deleted").await;
        assert!(event.contains(&format!("Node {node} was deleted; {exceptions}cause: User;")), "{event}");
    }
}

#[tokio::test]
async fn the_longest_names_do_not_push_the_facts_out_of_the_event() {
    let env = TestEnv::new().await;
    // The name of an Event has only the first 230 characters of these, and cannot have a dot or a dash there.
    let name = format!("{}.{}", "m".repeat(229), "m".repeat(23));
    let id = format!("{:x<512}", env.provider_id("m"));
    let node = env.node(&"n".repeat(253 - env.unique("").len()), &id).await;
    env.server(&name, &id).await;
    env.machine(&name, SERVER, annotated(FORCE_DELETE)).await;
    env.until_available(&name).await;
    env.remove_machine(&name).await;

    let event = env.until_event(&name, "Deleted").await;
    assert!(event.contains(&format!("; cause: User; provider ID: {id:.450}")), "{event}");
    assert!(event.contains(&format!("; Node: {node}; took ")) && env.log().contains(&id), "{event}");
    assert!(event.contains("the deletion was forced") && event.ends_with("s)"), "{event}");
}

#[tokio::test]
async fn events_are_recorded_once_each_after_the_api_server_has_failed_them_for_a_while() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let machines: Vec<_> = (0..20).map(|number| format!("m-{number}")).collect();
    futures::future::join_all(machines.iter().map(|name| env.running_machine(name, json!({})))).await;
    let (mut first_event, forwarded) = (None, Arc::new(AtomicUsize::new(0)));
    let counter = forwarded.clone();
    proxy.handle(move |call| {
        if !call.is("POST", "/events") || !call.body.contains(r#""reason":"Deleted""#) {
            return ProxyAction::Forward;
        }
        match first_event.get_or_insert_with(Instant::now).elapsed() {
            it if it < Duration::from_secs(5) => ProxyAction::Capture(tokio::sync::oneshot::channel().0),
            it if it < Duration::from_secs(9) => ProxyAction::LoseReply,
            _ => {
                counter.fetch_add(1, Ordering::Relaxed);
                ProxyAction::Forward
            }
        }
    });
    futures::future::join_all(machines.iter().map(|name| env.remove_machine(name))).await;
    eventually("every Event to be sent once more", async || match forwarded.load(Ordering::Relaxed) {
        count if count >= machines.len() => Ok(()),
        count => Err(count.to_string()),
    })
    .await;
    for name in &machines {
        env.until_event(name, "Deleted").await;
    }
    let summaries = env.list(EVENT).await.into_iter().filter(|event| event["reason"] == "Deleted");
    assert_eq!(summaries.count(), machines.len());
}
