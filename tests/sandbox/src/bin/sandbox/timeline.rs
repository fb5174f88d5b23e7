//! A timeline of watch events and process exits. Nothing here comes from machinist's logs.

use std::{
    collections::{HashMap, HashSet},
    fmt::Debug,
    time::Instant,
};

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    serde::de::DeserializeOwned,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};
use machinist_actuator_local::Process;
use machinist_api::{Machine, MachineDeployment, condition::types};
use tokio::{sync::mpsc, task::JoinSet};

enum TimelineEvent {
    Machine(Box<Event<Machine>>),
    Group(Box<Event<MachineDeployment>>),
    Node(Box<Event<Node>>),
    Pod(Box<Event<Pod>>),
    InstanceGone(String),
}

#[derive(Default)]
pub(crate) struct Observed {
    /// The last line printed for each Machine.
    pub machines: HashMap<String, String>,
    pub available: HashSet<String>,
    pub groups: HashMap<String, Group>,
    /// The Node of each Pod that runs.
    pub running_pods: HashMap<String, String>,
    pub nodes_gone: HashMap<String, Instant>,
    /// By the name of the Machine.
    pub instances_gone: HashMap<String, Instant>,
    nodes: HashSet<String>,
    pods: HashMap<String, String>,
    watches_open: usize,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Group {
    pub replicas: Option<i32>,
    /// The reason of the `UnregisteredMachines` condition.
    pub unregistered_reason: Option<String>,
}

pub(crate) struct Timeline {
    sender: mpsc::UnboundedSender<(Instant, TimelineEvent)>,
    receiver: mpsc::UnboundedReceiver<(Instant, TimelineEvent)>,
    watches: JoinSet<()>,
    /// None until the first line, because the API server holds creates for 2 s while a CRD is new.
    began: Option<Instant>,
    observed: Observed,
}

impl Timeline {
    pub(crate) async fn start(client: Client) -> Result<Self> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut timeline =
            Self { sender, receiver, watches: JoinSet::new(), began: None, observed: Observed::default() };
        timeline.watch(Api::all(client.clone()), TimelineEvent::Machine);
        timeline.watch(Api::all(client.clone()), TimelineEvent::Group);
        timeline.watch(Api::all(client.clone()), TimelineEvent::Node);
        timeline.watch(Api::all(client), TimelineEvent::Pod);
        timeline.until(|observed| observed.watches_open >= 4).await?;

        Ok(timeline)
    }

    pub(crate) fn restart(&mut self) {
        self.began = Some(Instant::now());
    }

    /// Adds the exit of a Machine's process to the timeline.
    pub(crate) fn follow(&mut self, machine: &str, process: Process) {
        let (sender, machine) = (self.sender.clone(), machine.to_owned());
        std::thread::spawn(move || {
            process.wait().map(|()| sender.send((Instant::now(), TimelineEvent::InstanceGone(machine))))
        });
    }

    /// Prints what happens until `is_reached`.
    pub(crate) async fn until(&mut self, is_reached: impl Fn(&Observed) -> bool) -> Result<()> {
        while !is_reached(&self.observed) {
            let (when, event) = self.receiver.recv().await.context("the watches ended")?;
            if let Some((kind, name, message)) = self.observed.record(when, event) {
                println!(
                    "{:>8.3} s  {kind:<9} {name:<22} {message}",
                    when.duration_since(*self.began.get_or_insert(when)).as_secs_f64()
                );
            }
        }
        Ok(())
    }

    pub(crate) fn observed(&self) -> &Observed {
        &self.observed
    }

    fn watch<K>(&mut self, api: Api<K>, wrap: fn(Box<Event<K>>) -> TimelineEvent)
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let sender = self.sender.clone();
        // A watch that fails tries again, and the demo's deadline ends one that never recovers.
        self.watches.spawn(watcher(api, watcher::Config::default()).default_backoff().for_each(
            move |event| {
                let _ = event.map(|event| sender.send((Instant::now(), wrap(Box::new(event)))));
                std::future::ready(())
            },
        ));
    }
}

impl Observed {
    fn record(&mut self, when: Instant, event: TimelineEvent) -> Option<(&'static str, String, String)> {
        let (kind, (name, message)) = match event {
            TimelineEvent::Machine(event) => ("Machine", self.machine(*event)?),
            TimelineEvent::Group(event) => ("group", self.group(*event)?),
            TimelineEvent::Node(event) => ("Node", self.node(when, *event)?),
            TimelineEvent::Pod(event) => ("Pod", self.pod(*event)?),
            TimelineEvent::InstanceGone(machine) => {
                self.instances_gone.insert(machine.clone(), when);
                ("instance", (machine, "gone: the process has exited".into()))
            }
        };
        Some((kind, name, message))
    }

    fn machine(&mut self, event: Event<Machine>) -> Option<(String, String)> {
        let machine = match event {
            Event::Apply(machine) | Event::InitApply(machine) => machine,
            Event::Delete(machine) => {
                return self
                    .machines
                    .remove_entry(&machine.name_any())
                    .map(|(name, _)| (name, "gone".into()));
            }
            other => return self.count_open(&other),
        };
        let (name, status) = (machine.name_any(), machine.status.unwrap_or_default());
        if status.conditions.is_true(types::AVAILABLE) {
            self.available.insert(name.clone());
        }
        let waiting =
            status.conditions.get(types::DELETING).filter(|_| status.conditions.is_true(types::DELETING));
        let replacing =
            status.conditions.get(types::REPLACING).filter(|_| status.conditions.is_true(types::REPLACING));
        let message = match (status.phase, waiting) {
            (None, _) => "created".into(),
            (Some(_), None) if let Some(replacing) = replacing => format!("Replacing: {}", replacing.reason),
            (Some(phase), None) => format!("{phase:?}"),
            (Some(phase), Some(waiting)) => format!("{phase:?}: {}", waiting.reason),
        };
        (self.machines.insert(name.clone(), message.clone()).as_ref() != Some(&message))
            .then_some((name, message))
    }

    fn group(&mut self, event: Event<MachineDeployment>) -> Option<(String, String)> {
        let (Event::Apply(group) | Event::InitApply(group)) = event else { return self.count_open(&event) };
        let (name, conditions) = (group.name_any(), group.status.unwrap_or_default().group.conditions);
        let unregistered_reason = conditions.get(types::UNREGISTERED_MACHINES).map(|it| it.reason.clone());
        let remark =
            unregistered_reason.as_ref().map(|why| format!(", {}: {why}", types::UNREGISTERED_MACHINES));
        let message = format!("replicas {}{}", group.spec.group.replicas?, remark.unwrap_or_default());
        let group = Group { replicas: group.spec.group.replicas, unregistered_reason };
        (self.groups.insert(name.clone(), group.clone()) != Some(group)).then_some((name, message))
    }

    fn node(&mut self, when: Instant, event: Event<Node>) -> Option<(String, String)> {
        match event {
            Event::Apply(node) | Event::InitApply(node) => {
                self.nodes.insert(node.name_any()).then(|| (node.name_any(), "registered".into()))
            }
            Event::Delete(node) => {
                self.nodes_gone.insert(node.name_any(), when);
                Some((node.name_any(), "gone".into()))
            }
            other => self.count_open(&other),
        }
    }

    fn pod(&mut self, event: Event<Pod>) -> Option<(String, String)> {
        let pod = match event {
            Event::Apply(pod) | Event::InitApply(pod) => pod,
            Event::Delete(pod) => return Some((pod.name_any(), "gone".into())),
            other => return self.count_open(&other),
        };
        let (name, node, status) = (pod.name_any(), pod.spec?.node_name?, pod.status?);
        let was_evicted =
            status.conditions.iter().flatten().any(|condition| condition.type_ == "DisruptionTarget");
        let message = match status.phase.as_deref() {
            _ if was_evicted => {
                self.running_pods.remove(&name);
                "evicted".into()
            }
            Some("Running") => {
                self.running_pods.insert(name.clone(), node.clone());
                format!("running on {node}")
            }
            _ => return None,
        };
        (self.pods.insert(name.clone(), message.clone()).as_ref() != Some(&message))
            .then_some((name, message))
    }

    fn count_open<K>(&mut self, event: &Event<K>) -> Option<(String, String)> {
        self.watches_open += usize::from(matches!(event, Event::InitDone));
        None
    }
}
