//! The whole lifecycle of a Machine.

use std::{
    any::Any,
    sync::{Arc, Mutex},
    time::Duration,
};

use machinist_actuator::State;
use machinist_actuator_local::Process;
use tokio::sync::Notify;

use super::{Fault, FaultInjector, fault_tests};
use crate::env::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Infrastructure {
    /// An in-process controller with a fake actuator. Calls to the actuator also count as writes.
    Cloud,
    /// The real binary, killed with SIGKILL. The test acts as the infrastructure provider.
    Provider,
    /// The real binary, killed with SIGKILL. The instances are local processes.
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scenario {
    /// The Machine joins, runs a Pod and is deleted.
    Ordinary,
    /// The Machine is deleted before it has joined, and its Node registers while the instance shuts down.
    LateNode,
    /// The Node cannot be deleted until the Machine is gone.
    Tombstone,
    /// The instance disappears, and the Machine is deleted after its Node is gone.
    InstanceLost,
    /// A PodDisruptionBudget, an attached volume and a pre-terminate hook block the deletion, in that order.
    Blocked,
}

/// The state of the scenario, against which each of the controller's calls is checked.
#[derive(Default)]
struct TrackedState {
    server_runs: bool,
    has_pod: bool,
    is_deletion_blocked: bool,
    refuses_node_delete: bool,
    violations: Vec<&'static str>,
}

struct Run {
    env: TestEnv,
    infrastructure: Infrastructure,
    scenario: Scenario,
    cloud: FakeActuator,
    tracked: Arc<Mutex<TrackedState>>,
    injector: Arc<Mutex<FaultInjector>>,
    simulation_tick: Notify,
}

/// Returns whether the controller reached the write with the fault.
async fn run_with_fault(infrastructure: Infrastructure, scenario: Scenario, fault: Fault, at: usize) -> bool {
    let (injector, mut crashes) = FaultInjector::new(fault, at);
    let injector = Arc::new(Mutex::new(injector));
    let (env, cloud) = (TestEnv::without_controller().await, FakeActuator::default());
    let run = Run {
        env,
        infrastructure,
        scenario,
        cloud,
        tracked: Arc::default(),
        injector,
        simulation_tick: Notify::new(),
    };
    // Only the ordinary scenario injects faults during provisioning. The others would repeat the same faults.
    run.injector.lock().unwrap().is_counting = scenario == Scenario::Ordinary;
    let proxy = FaultProxy::on(&run.env).await;
    proxy.handle(run.call_handler());
    run.cloud.account().rule = Some(Box::new(run.call_handler()));

    let supervisor = async {
        loop {
            let controller: Box<dyn Any> = match infrastructure {
                Infrastructure::Cloud => Box::new(InProcessController::start(&run.env, &run.cloud)),
                Infrastructure::Provider | Infrastructure::Local => {
                    Box::new(run.env.spawn(&["--actuators=local"]))
                }
            };
            crashes.recv().await.unwrap().await.unwrap();
            drop(controller);
            for _ in 0..3 {
                run.simulation_tick.notified().await;
            }
            run.injector.lock().unwrap().is_crashed = false;
        }
    };
    tokio::select! {
        () = run.run_scenario() => {}
        () = run.simulate_infrastructure() => {}
        () = supervisor => {}
    }
    run.injector.lock().unwrap().has_injected()
}

impl Run {
    fn call_handler(&self) -> impl FnMut(&Call) -> ProxyAction + use<> {
        let (tracked, injector, state_dir) =
            (self.tracked.clone(), self.injector.clone(), self.env.state_dir());
        move |call| {
            let (mut tracked, mut injector) = (tracked.lock().unwrap(), injector.lock().unwrap());
            if injector.is_crashed {
                return ProxyAction::Hang;
            }
            let deletes = |what: &str| call.method == "DELETE" && call.path.contains(what);
            if deletes("/nodes/")
                && (tracked.server_runs || !Process::running(&state_dir).unwrap().is_empty())
            {
                tracked.violations.push("a Node was deleted while its instance ran");
            }
            if (deletes("/servers/") || deletes("/instances"))
                && (tracked.has_pod || tracked.is_deletion_blocked)
            {
                tracked.violations.push("an instance was deleted while a Pod, volume or hook blocked it");
            }
            if deletes("/nodes/") && tracked.refuses_node_delete {
                return ProxyAction::Forbid;
            }
            // The local Cluster is created once, at the start, and a failure there is meant to be fatal.
            if call.is_write() && !call.path.contains("/clusters") {
                injector.handle_write()
            } else {
                ProxyAction::Forward
            }
        }
    }

    async fn run_scenario(&self) {
        let Self { env, scenario, .. } = self;
        let kind = if self.infrastructure == Infrastructure::Provider { SERVER } else { LOCAL_MACHINE };
        match self.infrastructure {
            Infrastructure::Provider => env.create_with_finalizer(SERVER, "m", json!({})).await,
            Infrastructure::Cloud | Infrastructure::Local => {
                drop(env.create(kind, "m", json!({"spec": {}})).await)
            }
        }
        let timeout = if *scenario == Scenario::Tombstone { 1 } else { 0 };
        env.machine("m", kind, json!({"spec": {"deletion": {"nodeDeletionTimeoutSeconds": timeout}}})).await;
        let phase = if *scenario == Scenario::LateNode { "Provisioned" } else { "Running" };
        let machine = env.until(MACHINE, "m", |machine| machine["status"]["phase"] == phase).await;
        let node = machine["status"]["nodeRef"]["name"].as_str().map_or(env.unique("m"), String::from);
        if matches!(scenario, Scenario::Ordinary | Scenario::Blocked) {
            env.pod("app", &node, json!({})).await;
            self.tracked.lock().unwrap().has_pod = true;
        }
        assert_eq!(env.instance_count(), usize::from(self.infrastructure == Infrastructure::Local));

        self.injector.lock().unwrap().is_counting = true;
        self.tracked.lock().unwrap().refuses_node_delete = *scenario == Scenario::Tombstone;
        if *scenario == Scenario::InstanceLost {
            self.tracked.lock().unwrap().server_runs = false;
            self.cloud.terminate();
            env.until_gone(NODE, &node).await;
        }
        match scenario {
            Scenario::Blocked => self.delete_with_blockers(&node).await,
            _ => env.delete(MACHINE, "m").await,
        }
        env.until_gone(MACHINE, "m").await;
        assert_eq!(self.tracked.lock().unwrap().violations, [""; 0]);
        if *scenario == Scenario::Tombstone {
            let tombstone = env.until_tombstone().await;
            self.tracked.lock().unwrap().refuses_node_delete = false;
            env.until_gone(TOMBSTONE, &tombstone).await;
        }

        assert_eq!(env.find(NODE, &node).await, None, "the Node was leaked");
        // Only a running kubelet removes the Pod, so the Pod's absence shows that the drain came before the
        // shutdown.
        assert_eq!((env.find(kind, "m").await, env.find(POD, "app").await), (None, None));
        assert_eq!(env.list(TOMBSTONE).await, [Value::Null; 0]);
        assert!(!env.list(LATE_NODE_WATCH).await.is_empty(), "nothing watches for a late Node");
        env.until_gone(NODE_LEASE, &node).await;
        assert!(
            !self.tracked.lock().unwrap().server_runs && env.instance_count() == 0,
            "an instance was leaked"
        );
        let launched = if self.infrastructure == Infrastructure::Cloud { vec![State::Gone] } else { vec![] };
        assert_eq!((self.cloud.states(), self.cloud.account().resources.len()), (launched, 0));
    }

    async fn delete_with_blockers(&self, node: &str) {
        let env = &self.env;
        self.tracked.lock().unwrap().is_deletion_blocked = true;
        env.pdb("quorum", "app", 1).await;
        let volume = env.attach("data", node).await;
        env.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, Some("")).await;
        env.delete(MACHINE, "m").await;
        env.until_deletion_waits("m", DRAINING, "quorum").await;
        env.delete(PDB, "quorum").await;
        env.until_deletion_waits("m", DETACHING, &volume).await;
        env.delete(VOLUME_ATTACHMENT, &volume).await;
        env.patch_status(NODE, node, json!({"volumesAttached": null})).await;
        env.until_deletion_waits("m", "True/WaitingForPreTerminateHook", "").await;
        self.tracked.lock().unwrap().is_deletion_blocked = false;
        env.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, None).await;
    }

    /// Acts as the infrastructure provider or the cloud, and as the kubelet. A local instance needs none of
    /// them.
    async fn simulate_infrastructure(&self) {
        let (env, mut has_joined) = (&self.env, false);
        loop {
            let state = self.server_state().await;
            if matches!(state, State::Running | State::Stopping) {
                self.tracked.lock().unwrap().server_runs = true;
                if !has_joined && (state == State::Stopping) == (self.scenario == Scenario::LateNode) {
                    has_joined = true;
                    env.heartbeat(&env.unique("m"), 1).await;
                    env.node("m", &env.provider_id("m")).await;
                }
                if env.find(POD, "app").await.is_some_and(|pod| pod.is_deleting()) {
                    self.tracked.lock().unwrap().has_pod = false;
                    env.remove_pod("app").await;
                }
            }
            if state == State::Stopping {
                self.tracked.lock().unwrap().server_runs = false;
                match self.infrastructure {
                    Infrastructure::Cloud => self.cloud.terminate(),
                    _ => env.strip_finalizers(SERVER, "m").await,
                }
            }
            self.simulation_tick.notify_waiters();
            tokio::time::sleep(Duration::from_millis(40)).await;
        }
    }

    async fn server_state(&self) -> State {
        if self.infrastructure != Infrastructure::Provider {
            return self.cloud.states().pop().unwrap_or(State::Absent);
        }
        match self.env.find(SERVER, "m").await {
            Some(server) if server.is_deleting() => State::Stopping,
            Some(server) if server["spec"]["providerID"].is_string() => State::Running,
            Some(server) if server["metadata"]["ownerReferences"].is_array() => {
                self.env.provision("m", &self.env.provider_id("m")).await;
                State::Running
            }
            _ => State::Absent,
        }
    }
}

fault_tests! {
    cloud_machine_survives_a_crash_at_every_write: Infrastructure::Cloud, Scenario::Ordinary, Fault::Crash;
    cloud_machine_survives_a_lost_response_to_every_write:
        Infrastructure::Cloud, Scenario::Ordinary, Fault::LostReply;
    node_of_a_lost_instance_is_deleted_despite_a_crash_at_every_write:
        Infrastructure::Cloud, Scenario::InstanceLost, Fault::Crash;
    local_machine_survives_sigkill_at_every_write: Infrastructure::Local, Scenario::Ordinary, Fault::Crash;
    provider_machine_survives_sigkill_at_every_write:
        Infrastructure::Provider, Scenario::Ordinary, Fault::Crash;
    provider_machine_survives_a_lost_response_to_every_write:
        Infrastructure::Provider, Scenario::Ordinary, Fault::LostReply;
    pdb_volume_and_hook_block_deletion_despite_sigkill_at_every_write:
        Infrastructure::Provider, Scenario::Blocked, Fault::Crash;
    late_node_is_deleted_despite_sigkill_at_every_write:
        Infrastructure::Provider, Scenario::LateNode, Fault::Crash;
    node_tombstone_deletes_the_node_despite_sigkill_at_every_write:
        Infrastructure::Provider, Scenario::Tombstone, Fault::Crash;
}
