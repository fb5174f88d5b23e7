//! Repairs and planned replacements, run by the real binary. Faults are injected at the writes that start, record and
//! finish them. `group.rs` covers the creation of Machines.

use std::sync::{Arc, Mutex};

use super::{Fault, FaultInjector, fault_tests};
use crate::env::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scenario {
    /// Both Machines of a group are unhealthy.
    Repair,
    /// Both are annotated, and a policy allows one replacement at a time.
    Requested,
    PacedRollout,
}

async fn run_with_fault(scenario: Scenario, fault: Fault, at: usize) -> bool {
    let (env, (injector, crashes)) = (TestEnv::without_controller().await, FaultInjector::new(fault, at));
    let (proxy, injector) = (FaultProxy::on(&env).await, Arc::new(Mutex::new(injector)));
    FaultInjector::attach(&injector, &proxy, is_replacement_write);
    let scenario = run_scenario(&env, scenario, || injector.lock().unwrap().is_counting = true);
    FaultInjector::supervise(&injector, crashes, || env.spawn(&["--actuators=local"]), scenario).await;
    injector.lock().unwrap().has_injected()
}

fn is_replacement_write(call: &Call) -> bool {
    let is_record = ["replacement-started", "cluster.x-k8s.io/repairs", "inFlight"]
        .iter()
        .any(|it| call.body.contains(it));
    call.method == "PATCH" && is_record || call.method == "DELETE" && call.path.contains("/machines/")
}

async fn run_scenario(env: &TestEnv, scenario: Scenario, begin_faults: impl Fn()) {
    let extra = if scenario == Scenario::PacedRollout { rolling(2, 0) } else { json!({}) };
    let old = env.running_group(MACHINE_DEPLOYMENT, 2, extra).await;
    if scenario == Scenario::Repair {
        let deadlock = json!([{"type": "KernelDeadlock", "status": "True", "timeoutSeconds": 0}]);
        env.health_check("h", json!({"spec": {"checks": {"unhealthyNodeConditions": deadlock}}})).await;
    } else {
        env.policy("p", json!({})).await;
    }
    let history = History::begin(env).await;
    begin_faults();
    for machine in &old {
        match scenario {
            Scenario::Repair => env.add_node_condition(node_of(machine), "KernelDeadlock").await,
            Scenario::Requested => env.annotate(MACHINE, machine.name(), REPLACE, Some("")).await,
            Scenario::PacedRollout => drop(env.patch(MACHINE_DEPLOYMENT, "g", at_version("v1.35.0")).await),
        }
    }
    for machine in &old {
        env.until_gone(MACHINE, machine.name()).await;
    }
    let new = env.until_settled(MACHINE_DEPLOYMENT, 2).await;
    let record = history.so_far(env).await;
    assert_eq!((record.created, record.deleted().len(), env.instance_count()), (2, 2, 2));
    if scenario == Scenario::Repair {
        assert_eq!((record.most, record.fewest_joined), (2, 1), "the two repairs overlapped");
    } else {
        assert_eq!((record.most, record.fewest_available), (3, 2));
        let has_ended = |it: &Value| {
            it["status"]["inFlight"].is_null() && it["status"]["lastReplacementEnded"].is_string()
        };
        env.until(DISRUPTION_POLICY, "p", has_ended).await;
    }
    assert_eq!(names(&env.list(LOCAL_MACHINE).await), names(&new));
}

fault_tests! {
    repairs_stay_one_at_a_time_despite_sigkill_at_every_write: Scenario::Repair, Fault::Crash;
    repairs_stay_one_at_a_time_despite_a_lost_response_to_every_write: Scenario::Repair, Fault::LostReply;
    replacement_comes_first_despite_sigkill_at_every_write: Scenario::Requested, Fault::Crash;
    replacement_comes_first_despite_a_lost_response_to_every_write: Scenario::Requested, Fault::LostReply;
    rollout_keeps_its_pace_despite_sigkill_at_every_write: Scenario::PacedRollout, Fault::Crash;
}
