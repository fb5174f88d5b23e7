//! The removal of Machines that never joined, run by the real binary.

use std::sync::{Arc, Mutex};

use super::{Fault, FaultInjector, fault_tests};
use crate::env::*;

/// Two Machines never join, and the group is one above its minimum size. So one Machine is removed by
/// lowering `replicas`, and the other is replaced. Faults are injected only at the companion's writes.
async fn run_with_fault(fault: Fault, at: usize) -> bool {
    let (mut env, (injector, crashes)) = (TestEnv::without_controller().await, FaultInjector::new(fault, at));
    env.start_with(&[ALL_BUT_UNREGISTERED]);
    let (healthy, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (1, 2), autoscaled(2, 5)).await;
    let (proxy, injector) = (FaultProxy::on(&env).await, Arc::new(Mutex::new(injector)));
    FaultInjector::attach(&injector, &proxy, |call| call.is_write() && !call.path.ends_with("/status"));
    let scenario = async {
        env.until_overdue(MACHINE_DEPLOYMENT, &dead).await;
        injector.lock().unwrap().is_counting = true;
        let generation =
            generation(&env.patch(MACHINE_DEPLOYMENT, "g", unregistered_policy("Replace", "1s")).await);
        env.until_all(MACHINE, |machines| {
            machines.iter().all(|it| !dead.contains(&it.name().into()) || it.is_deleting())
        })
        .await;
        // Restore the default timeout, so that the replacement Machine is not removed too.
        env.annotate(MACHINE_DEPLOYMENT, "g", TIMEOUT_ANNOTATION, None).await;
        assert_eq!(env.replicas_without(MACHINE_DEPLOYMENT, &dead).await, 2);
        assert_eq!(self::generation(&env.get(MACHINE_DEPLOYMENT, "g").await), generation + 1);
        assert!(names(&env.until_count(MACHINE, 2).await).contains(&healthy[0]));
    };
    FaultInjector::supervise(&injector, crashes, || env.spawn(&["--controllers=unregistered"]), scenario)
        .await;
    injector.lock().unwrap().has_injected()
}

fn generation(group: &Value) -> u64 {
    group["metadata"]["generation"].as_u64().unwrap()
}

fault_tests! {
    replicas_is_lowered_once_despite_sigkill_at_every_write: Fault::Crash;
    replicas_is_lowered_once_despite_a_lost_response_to_every_write: Fault::LostReply;
}

#[tokio::test]
async fn slow_deletion_lowers_replicas_once_even_if_the_controller_crashes_after_every_write() {
    let (mut env, (injector, crashes)) = (TestEnv::new().await, FaultInjector::new(Fault::Crash, 1));
    let (healthy, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (4, 1), autoscaled(0, 9)).await;
    env.block_server_deletion(&dead[0]).await;
    env.until_overdue(MACHINE_DEPLOYMENT, &dead).await;
    env.stop();
    let (proxy, history) = (FaultProxy::on(&env).await, History::begin(&env).await);
    let injector = Arc::new(Mutex::new(FaultInjector { is_counting: true, ..injector }));
    FaultInjector::attach(&injector, &proxy, Call::is_write);
    let start = || {
        let mut injector = injector.lock().unwrap();
        injector.at = injector.writes + 1;
        env.spawn(&[])
    };
    let scenario = async {
        let before = generation(&env.patch(MACHINE_DEPLOYMENT, "g", unregistered_policy("Trim", "1s")).await);
        env.until(MACHINE, &dead[0], |machine| machine.is_deleting() && !has_unregistered_finalizer(machine))
            .await;
        // Wait long enough for a second, wrong decrement to happen.
        until_after(now() + k8s_openapi::jiff::SignedDuration::from_secs(7)).await;
        env.finish_removal(&dead[0]).await;
        let group = env.until(MACHINE_DEPLOYMENT, "g", |group| group["status"]["replicas"] == 4).await;
        assert_eq!((generation(&group), &group["spec"]["replicas"]), (before + 1, &json!(4)));
    };
    FaultInjector::supervise(&injector, crashes, start, scenario).await;
    assert_eq!((names(&env.list(MACHINE).await), history.so_far(&env).await.created), (healthy, 0));
    let crashes = injector.lock().unwrap().writes;
    assert!(
        (10..50).contains(&crashes),
        "{crashes} crashes: either too few faults were injected, or the controller undoes its own work"
    );
    println!("{crashes} crashes");
}
