//! A Machine's whole life on each cloud, with a Secret for its credentials.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering},
};

use machinist_actuator::State;

use super::{Fault, Saboteur, at_every_write};
use crate::{
    clouds::{on_both, stand::*},
    world::*,
};

/// Returns whether the controller got as far as the faulty call. The stories on other grounds lose the API server's
/// replies, so this one loses the cloud's, to reads too.
async fn live<B: Backend>(fault: Fault, at: usize) -> bool {
    let (mut saboteur, crashes) = Saboteur::new(fault, at);
    saboteur.is_counting = true;
    let (saboteur, scene) = (Arc::new(Mutex::new(saboteur)), Scene::<B>::bare().await);
    let (may_end, is_early) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
    let referee = |is_cloud: bool| {
        let (saboteur, may_end, is_early) = (saboteur.clone(), may_end.clone(), is_early.clone());
        move |call: &Call| {
            let deletes_node = call.method == "DELETE" && call.path.contains("/nodes/");
            is_early.fetch_or(deletes_node && !may_end.load(Ordering::SeqCst), Ordering::SeqCst);
            let counts = match fault {
                Fault::Crash => call.is_write() && !call.path.contains("/clusters"),
                Fault::LostReply => is_cloud,
            };
            match &mut *saboteur.lock().unwrap() {
                saboteur if saboteur.is_dead => Handling::Swallow,
                saboteur if counts => saboteur.handle_write(),
                _ => Handling::Pass,
            }
        }
    };
    let tap = Tap::on(&scene).await;
    tap.handle(referee(false));
    scene.cloud.controls().rule = Some(Box::new(referee(true)));
    scene.cloud.controls().mood.lingers = true;

    let story = async {
        scene.credentials("keys", "tenant").await;
        scene.order("m", with_secret("keys")).await;
        let (_, node) = scene.until_joined("m").await;
        scene.heartbeat(&node, 1).await;
        scene.delete(SECRET, "keys").await;
        scene.delete(MACHINE, "m").await;
        scene.cloud.until_states(&[State::Stopping]).await;
        may_end.store(true, Ordering::SeqCst);
        scene.cloud.controls().mood.lingers = false;
        scene.until_all_is_gone("m").await;
        scene.until_gone(SECRET, "keys").await;
    };
    Saboteur::supervise(
        &saboteur,
        crashes,
        || scene.spawn_command(scene.bare_command().arg(SHORT_SETTLE)),
        story,
    )
    .await;
    assert!(!is_early.load(Ordering::SeqCst), "the Node was deleted while its instance ran");
    saboteur.lock().unwrap().has_struck()
}

async fn a_machine_survives_kill_9_at_every_write<B: Backend>() {
    at_every_write(B::NAME, async |at| live::<B>(Fault::Crash, at).await).await;
}

async fn a_machine_survives_the_loss_of_every_reply<B: Backend>() {
    at_every_write(B::NAME, async |at| live::<B>(Fault::LostReply, at).await).await;
}

on_both!(a_machine_survives_kill_9_at_every_write, a_machine_survives_the_loss_of_every_reply);
