//! A Machine's whole life.

use std::{
    any::Any,
    sync::{Arc, Mutex},
    time::Duration,
};

use machinist_actuator::State;
use machinist_actuator_local::Process;
use tokio::sync::Notify;

use super::{Fault, Saboteur, suites};
use crate::env::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ground {
    /// A controller in this process, whose calls to a cloud count as writes too.
    Cloud,
    /// The real binary, under `kill -9`, with the test as the provider.
    Provider,
    /// The real binary, under `kill -9`, with real processes as instances.
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Story {
    /// It joins, runs a Pod and is deleted.
    Ordinary,
    /// It is deleted before it has joined, and its Node registers as it dies.
    LateNode,
    /// Its Node cannot be deleted until the Machine has gone.
    Tombstone,
    /// Its instance vanishes, and it is deleted once its Node has gone.
    Vanished,
    /// A budget, a volume and a hook hold it in turn.
    Held,
}

/// What the controller's calls are judged by.
#[derive(Default)]
struct Facts {
    server_runs: bool,
    has_pod: bool,
    has_unregistered_finalizer: bool,
    refuses_node_delete: bool,
    violations: Vec<&'static str>,
}

struct Run {
    env: TestEnv,
    ground: Ground,
    story: Story,
    cloud: FakeActuator,
    facts: Arc<Mutex<Facts>>,
    saboteur: Arc<Mutex<Saboteur>>,
    moved_on: Notify,
}

/// Returns whether the controller got as far as the faulty write.
async fn live(ground: Ground, story: Story, fault: Fault, at: usize) -> bool {
    let (saboteur, mut crashes) = Saboteur::new(fault, at);
    let saboteur = Arc::new(Mutex::new(saboteur));
    let (env, cloud) = (TestEnv::without_controller().await, FakeActuator::default());
    let run = Run { env, ground, story, cloud, facts: Arc::default(), saboteur, moved_on: Notify::new() };
    // Only the ordinary story has faults while the Machine comes up. The others would repeat them.
    run.saboteur.lock().unwrap().is_counting = story == Story::Ordinary;
    let proxy = FaultProxy::on(&run.env).await;
    proxy.handle(run.referee());
    run.cloud.account().rule = Some(Box::new(run.referee()));

    let supervisor = async {
        loop {
            let controller: Box<dyn Any> = match ground {
                Ground::Cloud => Box::new(InProcessController::start(&run.env, &run.cloud)),
                Ground::Provider | Ground::Local => Box::new(run.env.spawn(&["--actuators=local"])),
            };
            crashes.recv().await.unwrap().await.unwrap();
            drop(controller);
            for _ in 0..3 {
                run.moved_on.notified().await;
            }
            run.saboteur.lock().unwrap().is_dead = false;
        }
    };
    tokio::select! {
        () = run.tell_story() => {}
        () = run.play_the_others() => {}
        () = supervisor => {}
    }
    run.saboteur.lock().unwrap().has_struck()
}

impl Run {
    fn referee(&self) -> impl FnMut(&Call) -> ProxyAction + use<> {
        let (facts, saboteur, state_dir) = (self.facts.clone(), self.saboteur.clone(), self.env.state_dir());
        move |call| {
            let (mut facts, mut saboteur) = (facts.lock().unwrap(), saboteur.lock().unwrap());
            if saboteur.is_dead {
                return ProxyAction::Hang;
            }
            let deletes = |what: &str| call.method == "DELETE" && call.path.contains(what);
            if deletes("/nodes/") && (facts.server_runs || !Process::running(&state_dir).unwrap().is_empty())
            {
                facts.violations.push("a Node was deleted while its instance ran");
            }
            if (deletes("/servers/") || deletes("/instances"))
                && (facts.has_pod || facts.has_unregistered_finalizer)
            {
                facts.violations.push("an instance was removed from under its Pod, volume or hook");
            }
            if deletes("/nodes/") && facts.refuses_node_delete {
                return ProxyAction::Forbid;
            }
            // The local Cluster is created once, at the start, and a failure there is meant to be fatal.
            if call.is_write() && !call.path.contains("/clusters") {
                saboteur.handle_write()
            } else {
                ProxyAction::Forward
            }
        }
    }

    async fn tell_story(&self) {
        let Self { env, story, .. } = self;
        let kind = if self.ground == Ground::Provider { SERVER } else { LOCAL_MACHINE };
        match self.ground {
            Ground::Provider => env.create_with_finalizer(SERVER, "m", json!({})).await,
            Ground::Cloud | Ground::Local => drop(env.create(kind, "m", json!({"spec": {}})).await),
        }
        let timeout = if *story == Story::Tombstone { 1 } else { 0 };
        env.machine("m", kind, json!({"spec": {"deletion": {"nodeDeletionTimeoutSeconds": timeout}}})).await;
        let phase = if *story == Story::LateNode { "Provisioned" } else { "Running" };
        let machine = env.until(MACHINE, "m", |machine| machine["status"]["phase"] == phase).await;
        let node = machine["status"]["nodeRef"]["name"].as_str().map_or(env.unique("m"), String::from);
        if matches!(story, Story::Ordinary | Story::Held) {
            env.pod("app", &node, json!({})).await;
            self.facts.lock().unwrap().has_pod = true;
        }
        assert_eq!(env.instance_count(), usize::from(self.ground == Ground::Local));

        self.saboteur.lock().unwrap().is_counting = true;
        self.facts.lock().unwrap().refuses_node_delete = *story == Story::Tombstone;
        if *story == Story::Vanished {
            self.facts.lock().unwrap().server_runs = false;
            self.cloud.terminate();
            env.until_gone(NODE, &node).await;
        }
        match story {
            Story::Held => self.delete_with_holds(&node).await,
            _ => env.delete(MACHINE, "m").await,
        }
        env.until_gone(MACHINE, "m").await;
        assert_eq!(self.facts.lock().unwrap().violations, [""; 0]);
        if *story == Story::Tombstone {
            let tombstone = env.until_tombstone().await;
            self.facts.lock().unwrap().refuses_node_delete = false;
            env.until_gone(TOMBSTONE, &tombstone).await;
        }

        assert_eq!(env.find(NODE, &node).await, None, "an orphan Node");
        // Only a kubelet that still ran can have let the Pod go.
        assert_eq!((env.find(kind, "m").await, env.find(POD, "app").await), (None, None));
        assert_eq!(env.list(TOMBSTONE).await, [Value::Null; 0]);
        env.until_gone(NODE_LEASE, &node).await;
        assert!(!self.facts.lock().unwrap().server_runs && env.instance_count() == 0, "a leaked instance");
        let launched = if self.ground == Ground::Cloud { vec![State::Gone] } else { vec![] };
        assert_eq!((self.cloud.states(), self.cloud.account().resources.len()), (launched, 0));
    }

    async fn delete_with_holds(&self, node: &str) {
        let env = &self.env;
        self.facts.lock().unwrap().has_unregistered_finalizer = true;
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
        self.facts.lock().unwrap().has_unregistered_finalizer = false;
        env.annotate(MACHINE, "m", PRE_TERMINATE_HOOK, None).await;
    }

    /// The provider or the cloud, and the kubelet. A local instance needs none of them.
    async fn play_the_others(&self) {
        let (env, mut has_joined) = (&self.env, false);
        loop {
            let state = self.server_state().await;
            if matches!(state, State::Running | State::Stopping) {
                self.facts.lock().unwrap().server_runs = true;
                if !has_joined && (state == State::Stopping) == (self.story == Story::LateNode) {
                    has_joined = true;
                    env.heartbeat(&env.unique("m"), 1).await;
                    env.node("m", &env.provider_id("m")).await;
                }
                if env.find(POD, "app").await.is_some_and(|pod| pod.is_deleting()) {
                    self.facts.lock().unwrap().has_pod = false;
                    env.remove_pod("app").await;
                }
            }
            if state == State::Stopping {
                self.facts.lock().unwrap().server_runs = false;
                match self.ground {
                    Ground::Cloud => self.cloud.terminate(),
                    _ => env.strip_finalizers(SERVER, "m").await,
                }
            }
            self.moved_on.notify_waiters();
            tokio::time::sleep(Duration::from_millis(40)).await;
        }
    }

    async fn server_state(&self) -> State {
        if self.ground != Ground::Provider {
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

suites! {
    a_cloud_machine_survives_a_crash_at_every_write: Ground::Cloud, Story::Ordinary, Fault::Crash;
    a_cloud_machine_survives_the_loss_of_every_reply: Ground::Cloud, Story::Ordinary, Fault::LostReply;
    a_vanished_instance_loses_its_node_despite_a_crash_at_every_write: Ground::Cloud, Story::Vanished, Fault::Crash;
    a_local_machine_survives_kill_9_at_every_write: Ground::Local, Story::Ordinary, Fault::Crash;
    a_providers_machine_survives_kill_9_at_every_write: Ground::Provider, Story::Ordinary, Fault::Crash;
    a_providers_machine_survives_the_loss_of_every_reply: Ground::Provider, Story::Ordinary, Fault::LostReply;
    every_hold_holds_despite_kill_9_at_every_write: Ground::Provider, Story::Held, Fault::Crash;
    a_late_node_goes_despite_kill_9_at_every_write: Ground::Provider, Story::LateNode, Fault::Crash;
    a_tombstone_takes_over_despite_kill_9_at_every_write: Ground::Provider, Story::Tombstone, Fault::Crash;
}
