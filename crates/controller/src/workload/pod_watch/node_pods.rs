//! The Pods of one Node: a list, merged with the watch events that arrived during and after that list.

use std::{
    cmp::Ordering,
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use kube::{ResourceExt, runtime::watcher::Event};
use machinist_api::Name;
use machinist_runtime::{
    api::{ApiClient, Decoded, compare_versions},
    error::ClientError,
    memory::Reservation,
};
use tokio::time::Instant;

use crate::workload::Pod;

/// A change is reported after this delay for each other Pod on the Node, and at most after [`MAX_DELAY`]. A reconcile for
/// every change would cost the square of the number of Pods. The last Pod's deletion is reported at once.
const DELAY_PER_POD: Duration = Duration::from_millis(10);
const MAX_DELAY: Duration = Duration::from_secs(1);

pub(super) struct NodePods {
    pub machines: Vec<Name>,
    /// Changes when the Pods are dropped. A list that began before that cannot be used.
    pub generation: u64,
    /// By UID.
    pods: HashMap<String, Arc<Pod>>,
    /// Until the list has arrived, the UIDs of the Pods that it must not add.
    removed: Option<HashSet<String>>,
    memory: Reservation,
    notify_at: Option<Instant>,
}

impl NodePods {
    pub(super) fn new(api: &ApiClient<Pod>) -> Self {
        let (pods, removed, memory) = (HashMap::new(), Some(HashSet::new()), api.reserve());
        Self { machines: Vec::new(), generation: 0, pods, removed, memory, notify_at: None }
    }

    pub(super) fn pods(&self) -> Option<Vec<Arc<Pod>>> {
        self.removed.is_none().then(|| self.pods.values().cloned().collect())
    }

    pub(super) fn clear(&mut self, api: &ApiClient<Pod>) {
        let (machines, generation) = (std::mem::take(&mut self.machines), self.generation + 1);
        *self = Self { machines, generation, notify_at: self.notify_at, ..Self::new(api) };
    }

    pub(super) fn fill(&mut self, listed: &[Arc<Pod>], api: &ApiClient<Pod>) {
        let Some(removed) = self.removed.take() else { return };
        let mut remaining =
            listed.iter().filter(|pod| pod.metadata.uid.as_ref().is_none_or(|uid| !removed.contains(uid)));
        if remaining.try_for_each(|pod| self.put(pod, api)).is_err() {
            self.clear(api);
        }
    }

    /// Returns when to call [`take_due_machines`](Self::take_due_machines), unless an earlier call is planned.
    pub(super) fn apply(&mut self, event: Event<Decoded<Pod>>, api: &ApiClient<Pod>) -> Option<Instant> {
        let applied = match event {
            Event::Apply(Decoded::Valid(pod)) if pod.matters_to_drain() => self.put(&pod, api),
            Event::Apply(pod) | Event::Delete(pod) => {
                let uid = pod.uid().unwrap_or_default();
                if self.removed.is_none() && !self.pods.contains_key(&uid) {
                    return None;
                }
                self.remove(uid, api)
            }
            _ => return None,
        };
        let others = u32::try_from(self.pods.len().saturating_sub(1)).unwrap_or(u32::MAX);
        let due = Instant::now() + DELAY_PER_POD.saturating_mul(others).min(MAX_DELAY);
        if applied.is_err() {
            self.clear(api);
        }
        self.notify_at.is_none_or(|planned| due < planned).then(|| *self.notify_at.insert(due))
    }

    pub(super) fn take_due_machines(&mut self) -> Vec<Name> {
        self.notify_at
            .take_if(|due| *due <= Instant::now())
            .map(|_| self.machines.clone())
            .unwrap_or_default()
    }

    fn put(&mut self, pod: &Arc<Pod>, api: &ApiClient<Pod>) -> Result<(), ClientError> {
        let uid = pod.uid().unwrap_or_default();
        let known = self.pods.get(&uid);
        let versions = known
            .and_then(|it| it.metadata.resource_version.as_ref())
            .zip(pod.metadata.resource_version.as_ref());
        if versions.and_then(|(known, new)| compare_versions(known, new)).is_none_or(Ordering::is_lt) {
            self.memory.replace(known.map_or(0, |known| size(known, api)), size(pod, api))?;
            self.pods.insert(uid, pod.clone());
        }
        Ok(())
    }

    fn remove(&mut self, uid: String, api: &ApiClient<Pod>) -> Result<(), ClientError> {
        self.memory.shrink(self.pods.remove(&uid).map_or(0, |pod| size(&pod, api)));
        if let Some(removed) = &mut self.removed {
            self.memory.grow(uid.len() + size_of::<String>())?;
            removed.insert(uid);
        }
        Ok(())
    }
}

fn size(pod: &Arc<Pod>, api: &ApiClient<Pod>) -> usize {
    api.size_of(&Decoded::Valid(pod.clone()))
}

#[cfg(test)]
mod tests {
    use kube::{Client, Config};
    use machinist_runtime::memory::MemoryLimit;
    use serde_json::json;

    use super::*;

    fn api() -> ApiClient<Pod> {
        let client = Client::try_from(Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap();
        ApiClient::limited(&client, &MemoryLimit::new("the Pods", 1))
    }

    fn pod(uid: &str, version: u32) -> Arc<Pod> {
        let pod = json!({"metadata": {"uid": uid, "resourceVersion": version.to_string()}});
        Arc::new(serde_json::from_value(pod).unwrap())
    }

    #[tokio::test]
    async fn a_list_does_not_undo_the_events_that_arrived_while_it_ran() {
        let api = api();
        let mut node = NodePods::new(&api);
        node.apply(Event::Delete(Decoded::Valid(pod("deleted", 7))), &api);
        for (uid, version) in [("changed", 8), ("added", 9), ("lagging", 1)] {
            node.apply(Event::Apply(Decoded::Valid(pod(uid, version))), &api);
        }
        assert!(node.pods().is_none());
        node.fill(&[pod("deleted", 2), pod("changed", 3), pod("lagging", 4)], &api);
        let mut pods: Vec<_> = node.pods().unwrap().iter().map(|it| it.resource_version().unwrap()).collect();
        pods.sort();
        assert_eq!(pods, ["4", "8", "9"]);
    }

    #[tokio::test]
    async fn pods_beyond_the_memory_limit_are_dropped_and_changes_are_still_reported() {
        let api = api();
        let mut node = NodePods::new(&api);
        node.fill(&(0..5000).map(|index| pod(&index.to_string(), 1)).collect::<Vec<_>>(), &api);
        assert!(node.pods().is_none() && node.pods.is_empty());
        assert!(node.apply(Event::Delete(Decoded::Valid(pod("0", 2))), &api).is_some());
    }
}
