//! Every state that a namespace's Machines pass through, from a watch.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use futures::StreamExt;
use kube::runtime::{
    WatchStreamExt,
    watcher::{self, Event, watcher},
};
use tokio::task::JoinSet;

use super::*;

pub struct History {
    kind: Kind,
    record: Arc<Mutex<Record>>,
    _watch: JoinSet<()>,
}

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub created: usize,
    deleted: BTreeSet<String>,
    pub most: usize,
    pub fewest_available: usize,
    present: BTreeMap<String, Value>,
    has_begun: bool,
}

impl History {
    pub async fn begin(world: &World) -> Self {
        Self::of(MACHINE, world).await
    }

    /// For Machines in another version.
    pub async fn of(kind: Kind, world: &World) -> Self {
        let (record, mut watch) = (Arc::<Mutex<Record>>::default(), JoinSet::new());
        let (events, shared) =
            (watcher(world.api(kind), watcher::Config::default()).default_backoff(), record.clone());
        watch.spawn(events.for_each(move |event| {
            if let Ok(event) = event {
                shared.lock().unwrap().take_in(event);
            }
            std::future::ready(())
        }));
        eventually("the watch", async || record.lock().unwrap().has_begun.then_some(()).ok_or(String::new()))
            .await;
        Self { kind, record, _watch: watch }
    }

    /// Once the watch has caught up.
    pub async fn so_far(&self, world: &World) -> Record {
        eventually("the watch to catch up", async || {
            let machines = world.list(self.kind).await;
            let record = self.record.lock().unwrap().clone();
            if record.present.values().eq(&machines) {
                Ok(record)
            } else {
                Err(format!("{:?}", record.present.keys()))
            }
        })
        .await
    }
}

impl Record {
    fn take_in(&mut self, event: Event<kube::api::DynamicObject>) {
        match event {
            Event::Init => assert!(!self.has_begun, "the watch has missed something"),
            Event::InitDone => (self.has_begun, self.fewest_available) = (true, usize::MAX),
            Event::InitApply(machine) | Event::Apply(machine) => {
                let machine = json!(machine);
                self.deleted.extend(machine.is_deleting().then(|| machine.name().to_owned()));
                self.created += usize::from(
                    self.present.insert(machine.name().into(), machine).is_none() && self.has_begun,
                );
            }
            Event::Delete(machine) => {
                self.deleted.extend(self.present.remove_entry(json!(machine).name()).map(|it| it.0))
            }
        }
        let available =
            self.present.values().filter(|it| !it.is_deleting() && it.says("Available") == "True/Available");
        self.fewest_available = self.fewest_available.min(available.count());
        self.most = self.most.max(self.present.len());
    }

    pub fn deleted(&self) -> Vec<&str> {
        self.deleted.iter().map(String::as_str).collect()
    }
}
