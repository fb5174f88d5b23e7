//! The removal of Machines that never joined, under the real binary.

use std::sync::{Arc, Mutex};

use super::{Fault, Saboteur, suites};
use crate::world::*;

/// Two dead Machines and room for one, so that one is trimmed and the other replaced. Only a companion's writes count.
async fn live(fault: Fault, at: usize) -> bool {
    let (mut world, (saboteur, crashes)) = (World::bare().await, Saboteur::new(fault, at));
    world.start_with(&[ALL_BUT_UNREGISTERED]);
    let (healthy, dead) = world.mixed_group(DEPLOYMENT, (1, 2), autoscaled(2, 5)).await;
    let (tap, saboteur) = (Tap::on(&world).await, Arc::new(Mutex::new(saboteur)));
    Saboteur::attach(&saboteur, &tap, |call| call.is_write() && !call.path.ends_with("/status"));
    let story = async {
        world.until_overdue(DEPLOYMENT, &dead).await;
        saboteur.lock().unwrap().is_counting = true;
        let generation = generation(&world.patch(DEPLOYMENT, "g", rules("Replace", "1s")).await);
        world
            .until_all(MACHINE, |machines| {
                machines.iter().all(|it| !dead.contains(&it.name().into()) || it.is_deleting())
            })
            .await;
        // The replacement is no part of the story.
        world.annotate(DEPLOYMENT, "g", TIMEOUT, None).await;
        assert_eq!(world.replicas_without(DEPLOYMENT, &dead).await, 2);
        assert_eq!(self::generation(&world.get(DEPLOYMENT, "g").await), generation + 1);
        assert!(names(&world.until_count(MACHINE, 2).await).contains(&healthy[0]));
    };
    Saboteur::supervise(&saboteur, crashes, || world.spawn(&["--controllers=unregistered"]), story).await;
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
    let (mut world, (saboteur, crashes)) = (World::new().await, Saboteur::new(Fault::Crash, 1));
    let (healthy, dead) = world.mixed_group(DEPLOYMENT, (4, 1), autoscaled(0, 9)).await;
    world.jam(&dead[0]).await;
    world.until_overdue(DEPLOYMENT, &dead).await;
    world.stop();
    let (tap, history) = (Tap::on(&world).await, History::begin(&world).await);
    let saboteur = Arc::new(Mutex::new(Saboteur { is_counting: true, ..saboteur }));
    Saboteur::attach(&saboteur, &tap, Call::is_write);
    let start = || {
        let mut saboteur = saboteur.lock().unwrap();
        saboteur.at = saboteur.writes + 1;
        world.spawn(&[])
    };
    let story = async {
        let before = generation(&world.patch(DEPLOYMENT, "g", rules("Trim", "1s")).await);
        world.until(MACHINE, &dead[0], |machine| machine.is_deleting() && !is_held(machine)).await;
        // Long enough for a second decrement, if there were to be one.
        until_after(now() + k8s_openapi::jiff::SignedDuration::from_secs(7)).await;
        world.finish_removal(&dead[0]).await;
        let group = world.until(DEPLOYMENT, "g", |group| group["status"]["replicas"] == 4).await;
        assert_eq!((generation(&group), &group["spec"]["replicas"]), (before + 1, &json!(4)));
    };
    Saboteur::supervise(&saboteur, crashes, start, story).await;
    assert_eq!((names(&world.list(MACHINE).await), history.so_far(&world).await.created), (healthy, 0));
    let crashes = saboteur.lock().unwrap().writes;
    assert!(
        (10..50).contains(&crashes),
        "{crashes} crashes: either they missed it, or it undoes its own work"
    );
    println!("{crashes} crashes");
}
