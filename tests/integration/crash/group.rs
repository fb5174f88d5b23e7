//! A group's life under the real binary. Only its own writes count: those of its Machines have their own suite.

use std::sync::{Arc, Mutex};

use super::{Fault, Saboteur, suites};
use crate::env::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Story {
    /// It is created, and deleted.
    Life,
    Rollout,
    /// In a paused rollout, Machines of both sets are marked, and replicas drop by two.
    MarkedInBothSets,
    /// An instance vanishes.
    Vanished,
}

async fn live(story: Story, fault: Fault, at: usize) -> bool {
    let (env, (saboteur, crashes)) = (TestEnv::without_controller().await, Saboteur::new(fault, at));
    let (proxy, saboteur) = (FaultProxy::on(&env).await, Arc::new(Mutex::new(saboteur)));
    Saboteur::attach(&saboteur, &proxy, is_a_groups_write);
    let story = tell(&env, story, || saboteur.lock().unwrap().is_counting = true);
    Saboteur::supervise(&saboteur, crashes, || env.spawn(&["--actuators=local"]), story).await;
    saboteur.lock().unwrap().has_struck()
}

/// Nothing is decided from a status, so those writes are left out.
fn is_a_groups_write(Call { method, path, .. }: &Call) -> bool {
    let is_of_group =
        ["/machinesets", "/machinedeployments", "templates/"].iter().any(|kind| path.contains(kind));
    match &**method {
        "POST" => path.ends_with("machines") || is_of_group,
        "DELETE" => path.contains("/machines/") || is_of_group,
        "PATCH" => is_of_group && !path.ends_with("/status"),
        _ => false,
    }
}

async fn tell(env: &TestEnv, story: Story, begin_faults: impl Fn()) {
    if story == Story::Life {
        begin_faults();
    }
    let history = History::begin(env).await;
    let (created, left) = match story {
        Story::Life => {
            env.running_group(MACHINE_DEPLOYMENT, 2, json!({})).await;
            env.delete(MACHINE_DEPLOYMENT, "g").await;
            env.until_gone(MACHINE_DEPLOYMENT, "g").await;
            assert_eq!(env.list(MACHINE_SET).await, [Value::Null; 0]);
            (2, 0)
        }
        Story::Rollout => {
            env.running_group(MACHINE_DEPLOYMENT, 2, json!({})).await;
            let rollout = History::begin(env).await;
            begin_faults();
            env.patch(MACHINE_DEPLOYMENT, "g", at_version("v1.35.0")).await;
            env.until_settled(MACHINE_DEPLOYMENT, 2).await;
            env.until_count(MACHINE_SET, 1).await;
            let record = rollout.so_far(env).await;
            assert_eq!((record.most, record.fewest_available), (3, 2));
            (4, 2)
        }
        Story::MarkedInBothSets => {
            scale_down_in_mid_rollout(env, begin_faults).await;
            (5, 3)
        }
        Story::Vanished => {
            let machine = env.running_group(MACHINE_DEPLOYMENT, 1, json!({})).await.remove(0);
            begin_faults();
            env.kill_instance(&machine);
            env.until_gone(MACHINE, machine.name()).await;
            env.until_settled(MACHINE_DEPLOYMENT, 1).await;
            (2, 1)
        }
    };
    let (record, machines) = (history.so_far(env).await, env.list(MACHINE).await);
    assert_eq!(
        (record.created, record.deleted().len(), env.instance_count()),
        (created, created - left, left)
    );
    assert_eq!(names(&env.list(LOCAL_MACHINE).await), names(&machines), "a clone was left");
}

async fn scale_down_in_mid_rollout(env: &TestEnv, begin_faults: impl Fn()) {
    let (old, new) = env.stalled_rollout().await;
    env.change_group(MACHINE_DEPLOYMENT, json!({"spec": {"paused": true}})).await;
    // Unpaid, the scale-down would take both new Machines. Paid twice, it would take all three of these.
    for marked in [&old[2], &new[0], &new[1]] {
        env.annotate(MACHINE, marked.name(), DELETE_MACHINE, Some("")).await;
    }
    begin_faults();
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(1)).await;
    let left = names(&env.until_count(MACHINE, 3).await);
    assert!(
        old[..2].iter().all(|it| left.contains(&it.name().to_owned()))
            && !left.contains(&old[2].name().into()),
        "{left:?}"
    );
    env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
}

suites! {
    a_group_comes_and_goes_despite_kill_9_at_every_write: Story::Life, Fault::Crash;
    a_group_comes_and_goes_despite_the_loss_of_every_reply: Story::Life, Fault::LostReply;
    a_rollout_keeps_its_limits_despite_kill_9_at_every_write: Story::Rollout, Fault::Crash;
    a_rollout_keeps_its_limits_despite_the_loss_of_every_reply: Story::Rollout, Fault::LostReply;
    the_marked_pay_once_despite_kill_9_at_every_write: Story::MarkedInBothSets, Fault::Crash;
    a_vanished_instance_is_replaced_once_despite_kill_9_at_every_write: Story::Vanished, Fault::Crash;
}
