//! The lifecycle of a MachineDeployment, run by the real binary. Faults are injected only at the writes of
//! the MachineDeployment and MachineSet controllers. `machine.rs` covers the Machine controller's writes.

use std::sync::{Arc, Mutex};

use super::{Fault, FaultInjector, fault_tests};
use crate::env::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scenario {
    /// The MachineDeployment is created and then deleted.
    CreateAndDelete,
    Rollout,
    /// In a paused rollout, Machines of both MachineSets get the delete-machine annotation, and `replicas` is
    /// lowered by two.
    ScaleDownDuringRollout,
    /// An instance disappears without the controller deleting it.
    InstanceLost,
}

async fn run_with_fault(scenario: Scenario, fault: Fault, at: usize) -> bool {
    let (env, (injector, crashes)) = (TestEnv::without_controller().await, FaultInjector::new(fault, at));
    let (proxy, injector) = (FaultProxy::on(&env).await, Arc::new(Mutex::new(injector)));
    FaultInjector::attach(&injector, &proxy, is_group_write);
    let scenario = run_scenario(&env, scenario, || injector.lock().unwrap().is_counting = true);
    FaultInjector::supervise(&injector, crashes, || env.spawn(&["--actuators=local"]), scenario).await;
    injector.lock().unwrap().has_injected()
}

/// Status writes are excluded, because no decision depends on a status.
fn is_group_write(Call { method, path, .. }: &Call) -> bool {
    let is_of_group =
        ["/machinesets", "/machinedeployments", "templates/"].iter().any(|kind| path.contains(kind));
    match &**method {
        "POST" => path.ends_with("machines") || is_of_group,
        "DELETE" => path.contains("/machines/") || is_of_group,
        "PATCH" => is_of_group && !path.ends_with("/status"),
        _ => false,
    }
}

async fn run_scenario(env: &TestEnv, scenario: Scenario, begin_faults: impl Fn()) {
    if scenario == Scenario::CreateAndDelete {
        begin_faults();
    }
    let history = History::begin(env).await;
    let (created, remaining) = match scenario {
        Scenario::CreateAndDelete => {
            env.running_group(MACHINE_DEPLOYMENT, 2, json!({})).await;
            env.delete(MACHINE_DEPLOYMENT, "g").await;
            env.until_gone(MACHINE_DEPLOYMENT, "g").await;
            assert_eq!(env.list(MACHINE_SET).await, [Value::Null; 0]);
            (2, 0)
        }
        Scenario::Rollout => {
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
        Scenario::ScaleDownDuringRollout => {
            scale_down_during_rollout(env, begin_faults).await;
            (5, 3)
        }
        Scenario::InstanceLost => {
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
        (created, created - remaining, remaining)
    );
    assert_eq!(
        names(&env.list(LOCAL_MACHINE).await),
        names(&machines),
        "an infrastructure object was leaked"
    );
}

async fn scale_down_during_rollout(env: &TestEnv, begin_faults: impl Fn()) {
    let (old, new) = env.stalled_rollout().await;
    env.change_group(MACHINE_DEPLOYMENT, json!({"spec": {"paused": true}})).await;
    // If the annotations were ignored, the scale-down would delete both new Machines. If the scale-down were
    // applied twice, it would delete all three annotated Machines.
    for to_delete in [&old[2], &new[0], &new[1]] {
        env.annotate(MACHINE, to_delete.name(), DELETE_MACHINE, Some("")).await;
    }
    begin_faults();
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(1)).await;
    let remaining = names(&env.until_count(MACHINE, 3).await);
    assert!(
        old[..2].iter().all(|it| remaining.contains(&it.name().to_owned()))
            && !remaining.contains(&old[2].name().into()),
        "{remaining:?}"
    );
    env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
}

fault_tests! {
    creation_and_deletion_survive_sigkill_at_every_write: Scenario::CreateAndDelete, Fault::Crash;
    creation_and_deletion_survive_a_lost_response_to_every_write: Scenario::CreateAndDelete, Fault::LostReply;
    rollout_stays_within_its_limits_despite_sigkill_at_every_write: Scenario::Rollout, Fault::Crash;
    rollout_stays_within_its_limits_despite_a_lost_response_to_every_write:
        Scenario::Rollout, Fault::LostReply;
    scale_down_is_applied_once_to_annotated_machines_despite_sigkill_at_every_write:
        Scenario::ScaleDownDuringRollout, Fault::Crash;
    lost_instance_is_replaced_once_despite_sigkill_at_every_write: Scenario::InstanceLost, Fault::Crash;
}
