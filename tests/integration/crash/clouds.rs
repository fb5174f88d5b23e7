//! A Machine's whole life on each cloud, with a Secret for its credentials.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering},
};

use machinist_actuator::State;

use super::{Fault, Saboteur, at_every_write};
use crate::{
    clouds::{fake::*, on_both},
    env::*,
};

/// Returns whether the controller got as far as the faulty call. The stories on other grounds lose the API server's
/// replies, so this one loses the cloud's, to reads too.
async fn live<B: Backend>(fault: Fault, at: usize) -> bool {
    let (mut saboteur, crashes) = Saboteur::new(fault, at);
    saboteur.is_counting = true;
    let (saboteur, fixture) = (Arc::new(Mutex::new(saboteur)), CloudFixture::<B>::without_controller().await);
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
                saboteur if saboteur.is_dead => ProxyAction::Hang,
                saboteur if counts => saboteur.handle_write(),
                _ => ProxyAction::Forward,
            }
        }
    };
    let proxy = FaultProxy::on(&fixture).await;
    proxy.handle(referee(false));
    fixture.cloud.controls().rule = Some(Box::new(referee(true)));
    fixture.cloud.controls().behavior.delays_shutdown = true;

    let story = async {
        fixture.credentials("keys", "tenant").await;
        fixture.create_machine("m", with_secret("keys")).await;
        let (_, node) = fixture.until_joined("m").await;
        fixture.heartbeat(&node, 1).await;
        fixture.delete(SECRET, "keys").await;
        fixture.delete(MACHINE, "m").await;
        fixture.cloud.until_states(&[State::Stopping]).await;
        may_end.store(true, Ordering::SeqCst);
        fixture.cloud.controls().behavior.delays_shutdown = false;
        fixture.until_all_is_gone("m").await;
        fixture.until_gone(SECRET, "keys").await;
    };
    Saboteur::supervise(
        &saboteur,
        crashes,
        || fixture.spawn_command(fixture.command_without_credentials().arg(SHORT_SETTLE)),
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
