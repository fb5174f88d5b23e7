//! The removal of Machines that never joined, under the real binary.

use std::sync::{Arc, Mutex};

use super::{Fault, Saboteur, suites};
use crate::env::*;

/// Two dead Machines and room for one, so that one is trimmed and the other replaced. Only a companion's writes count.
async fn live(fault: Fault, at: usize) -> bool {
    let (mut env, (saboteur, crashes)) = (TestEnv::without_controller().await, Saboteur::new(fault, at));
    env.start_with(&[ALL_BUT_UNREGISTERED]);
    let (healthy, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (1, 2), autoscaled(2, 5)).await;
    let (proxy, saboteur) = (FaultProxy::on(&env).await, Arc::new(Mutex::new(saboteur)));
    Saboteur::attach(&saboteur, &proxy, |call| call.is_write() && !call.path.ends_with("/status"));
    let story = async {
        env.until_overdue(MACHINE_DEPLOYMENT, &dead).await;
        saboteur.lock().unwrap().is_counting = true;
        let generation =
            generation(&env.patch(MACHINE_DEPLOYMENT, "g", unregistered_policy("Replace", "1s")).await);
        env.until_all(MACHINE, |machines| {
            machines.iter().all(|it| !dead.contains(&it.name().into()) || it.is_deleting())
        })
        .await;
        // The replacement is no part of the story.
        env.annotate(MACHINE_DEPLOYMENT, "g", TIMEOUT_ANNOTATION, None).await;
        assert_eq!(env.replicas_without(MACHINE_DEPLOYMENT, &dead).await, 2);
        assert_eq!(self::generation(&env.get(MACHINE_DEPLOYMENT, "g").await), generation + 1);
        assert!(names(&env.until_count(MACHINE, 2).await).contains(&healthy[0]));
    };
    Saboteur::supervise(&saboteur, crashes, || env.spawn(&["--controllers=unregistered"]), story).await;
    saboteur.lock().unwrap().has_struck()
}

fn generation(group: &Value) -> u64 {
    group["metadata"]["generation"].as_u64().unwrap()
}

suites! {
    the_dead_cost_one_decrement_despite_kill_9_at_every_write: Fault::Crash;
    the_dead_cost_one_decrement_despite_the_loss_of_every_reply: Fault::LostReply;
}

#[tokio::test]
async fn a_slow_removal_costs_one_decrement_though_the_controller_dies_after_every_write() {
    let (mut env, (saboteur, crashes)) = (TestEnv::new().await, Saboteur::new(Fault::Crash, 1));
    let (healthy, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (4, 1), autoscaled(0, 9)).await;
    env.block_server_deletion(&dead[0]).await;
    env.until_overdue(MACHINE_DEPLOYMENT, &dead).await;
    env.stop();
    let (proxy, history) = (FaultProxy::on(&env).await, History::begin(&env).await);
    let saboteur = Arc::new(Mutex::new(Saboteur { is_counting: true, ..saboteur }));
    Saboteur::attach(&saboteur, &proxy, Call::is_write);
    let start = || {
        let mut saboteur = saboteur.lock().unwrap();
        saboteur.at = saboteur.writes + 1;
        env.spawn(&[])
    };
    let story = async {
        let before = generation(&env.patch(MACHINE_DEPLOYMENT, "g", unregistered_policy("Trim", "1s")).await);
        env.until(MACHINE, &dead[0], |machine| machine.is_deleting() && !has_unregistered_finalizer(machine))
            .await;
        // Long enough for a second decrement, if there were to be one.
        until_after(now() + k8s_openapi::jiff::SignedDuration::from_secs(7)).await;
        env.finish_removal(&dead[0]).await;
        let group = env.until(MACHINE_DEPLOYMENT, "g", |group| group["status"]["replicas"] == 4).await;
        assert_eq!((generation(&group), &group["spec"]["replicas"]), (before + 1, &json!(4)));
    };
    Saboteur::supervise(&saboteur, crashes, start, story).await;
    assert_eq!((names(&env.list(MACHINE).await), history.so_far(&env).await.created), (healthy, 0));
    let crashes = saboteur.lock().unwrap().writes;
    assert!(
        (10..50).contains(&crashes),
        "{crashes} crashes: either they missed it, or it undoes its own work"
    );
    println!("{crashes} crashes");
}
