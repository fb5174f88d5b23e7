//! Maintenance that the cloud has scheduled.

use machinist_actuator::Announcement;

use crate::env::*;

const HOUR: i64 = 3600;
const HELD: &str = "False/Maintenance";
const STARTED: &str = "True/Maintenance";

/// A policy whose only window opens in three hours.
fn closed_window() -> Value {
    let [start, end] = [3, 4].map(|hours| in_seconds(hours * HOUR).strftime("%H:%M").to_string());
    json!({"windows": [{"start": start, "end": end}]})
}

#[tokio::test]
async fn machines_are_replaced_first_in_a_window_and_the_earliest_maintenance_comes_first() {
    let (env, cloud, controller) = TestEnv::with_fake_actuator().await;
    let old = env.cloud_group(2).await;
    let mut known = old.clone();
    env.policy("p", closed_window()).await;
    env.until_condition(DISRUPTION_POLICY, "p", "DisruptionAllowed", "False/OutsideWindows", "").await;
    for (name, hours) in old.iter().zip([48, 24]) {
        cloud.announce_maintenance(name, notice_for(in_seconds(hours * HOUR)));
        env.until_replacing(name, HELD, "waiting for DisruptionPolicy p").await;
    }
    old.iter().for_each(|name| cloud.announce_maintenance(name, Announcement::Unknown));
    drop(controller);
    let _controller = InProcessController::start(&env, &cloud);

    env.patch(DISRUPTION_POLICY, "p", json!({"spec": {"windows": null}})).await;
    let new = env.until_new_machine(&mut known).await;
    env.after_next_plan().await;
    assert!(!env.until_replacing(&old[1], STARTED, "").await.is_deleting());
    assert_eq!(env.get(MACHINE, &old[0]).await.status_reason("Replacing"), HELD);
    env.join_on_cloud(&new).await;
    assert_eq!(env.until_deletion_waits(&old[1], REMOVING, "").await.status_reason("DeletionCause"), STARTED);
    cloud.terminate_instance(&old[1]);
    env.until_replacing(&old[0], STARTED, "").await;
}

#[tokio::test]
async fn replacement_goes_ahead_an_hour_before_the_deadline_even_in_a_rollout_that_is_held() {
    let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
    let old = env.cloud_group(1).await.remove(0);
    env.annotate(MACHINE, &old, DO_NOT_DISRUPT, Some("true")).await;
    cloud.announce_maintenance(&old, notice_for(in_seconds(2 * HOUR)));
    env.until_replacing(&old, HELD, DO_NOT_DISRUPT).await;
    env.policy("p", merged(closed_window(), json!({"maxInFlight": 0}))).await;
    env.until_condition(DISRUPTION_POLICY, "p", "DisruptionAllowed", "False/OutsideWindows", "").await;
    env.change_group(MACHINE_DEPLOYMENT, at_version("v1.34.1")).await;
    env.until_replacing(&old, "False/Rollout", "").await;

    let last_hour = in_seconds(4);
    cloud.announce_maintenance(&old, notice_for(in_seconds(HOUR + 4)));
    env.until_replacing(&old, STARTED, "").await;
    assert!(now() >= last_hour);
    // The rollout may take the place of the first new Machine.
    let new = eventually("an available Machine", async || {
        let all = env.list(MACHINE).await;
        for machine in all.iter().filter(|it| it["spec"]["providerID"].is_string() && !it.is_deleting()) {
            let node = machinist_testkit::node::minimal(machine["spec"]["providerID"].text());
            let _ = env.try_create(NODE, &env.unique(machine.name()), node).await;
        }
        let is_deleted = all.iter().any(|it| it.name() == old && it.is_deleting());
        if is_deleted { Ok(all) } else { Err(json!(all).to_string()) }
    })
    .await;
    assert!(new.iter().any(|it| it.name() != old && it.status_reason("Available") == "True/Available"));
    assert_eq!(env.get(MACHINE, &old).await.status_reason("DeletionCause"), STARTED);
}

#[tokio::test]
async fn withdrawn_maintenance_calls_the_replacement_off() {
    let (env, cloud, _controller) = TestEnv::with_fake_actuator().await;
    let mut known = env.cloud_group(1).await;
    let old = known[0].clone();
    cloud.announce_maintenance(&old, notice_for(in_seconds(24 * HOUR)));
    let new = env.until_new_machine(&mut known).await;
    env.until_condition(MACHINE, &new, "InfrastructureReady", "True/Ready", "").await;
    cloud.announce_maintenance(&old, Announcement::Nothing);
    env.until_event(&old, "ReplacementCalledOff").await;
    env.until(MACHINE, &new, Object::is_deleting).await;
    cloud.terminate_instance(&new);
    assert_eq!(names(&env.until_settled(MACHINE_DEPLOYMENT, 1).await), [&*old]);
    env.until_event(&old, "NoticeWithdrawn").await;
}

#[tokio::test]
async fn notice_from_before_a_restart_overrides_nothing_until_the_cloud_repeats_it() {
    let (env, cloud, controller) = TestEnv::with_fake_actuator().await;
    let old = env.cloud_group(1).await.remove(0);
    env.annotate(MACHINE, &old, DO_NOT_DISRUPT, Some("true")).await;
    let (last_hour, notice) = (in_seconds(15), notice_for(in_seconds(HOUR + 15)));
    cloud.announce_maintenance(&old, notice.clone());
    env.until_replacing(&old, HELD, DO_NOT_DISRUPT).await;
    cloud.announce_maintenance(&old, Announcement::Unknown);
    drop(controller);
    until_after(last_hour).await;
    let _controller = InProcessController::start(&env, &cloud);
    env.after_next_plan().await;
    assert_eq!(env.get(MACHINE, &old).await.status_reason("Replacing"), HELD);
    cloud.announce_maintenance(&old, notice);
    env.until_replacing(&old, STARTED, "").await;
}
