//! Checks the Node cache against the API server, before a caller concludes that a Node does not exist.
//!
//! Nodes cannot be selected by provider ID, so this takes a list of all Nodes. One list serves every caller that asked
//! before it began.

use std::{collections::HashSet, sync::Arc, time::Instant};

use kube::ResourceExt;
use machinist_api::Name;
use machinist_runtime::{
    api::Decoded,
    error::{Error, Result},
};
use parking_lot::Mutex;

use super::{Connection, Node};

/// The Nodes that the cache did not have in their listed version, and the Nodes that cannot be decoded.
type Uncached = Result<Vec<Decoded<Node>>>;

#[derive(Default)]
pub(super) struct NodeLists {
    /// Held while a list runs.
    running: tokio::sync::Mutex<()>,
    /// When the last finished list began, and its result.
    latest: Mutex<Option<(Instant, Uncached)>>,
    waiting: Mutex<HashSet<Name>>,
}

/// Since when a caller has been waiting for a list. The caller keeps this from one reconcile to the next.
#[derive(Default)]
pub(crate) struct ListRequest(Option<Instant>);

impl Connection {
    /// Returns the Nodes that the cache was missing in a list that began after `request` was first used. The cache
    /// changes meanwhile, so read the cache again afterwards.
    ///
    /// If another list is running, fails with [`Error::Stale`] and enqueues `machine` when that list ends. Waiting here
    /// would take up one of the cluster's few reconciles, and only those could then share a list.
    pub(crate) async fn uncached_nodes(&self, request: &mut ListRequest, machine: Name) -> Uncached {
        let result = if let Some(result) = self.listed_since(*request.0.get_or_insert_with(Instant::now)) {
            result
        } else if let Ok(_running) = self.node_lists.running.try_lock() {
            self.list_nodes().await
        } else {
            self.node_lists.waiting.lock().insert(machine);
            return Err(Error::Stale);
        };
        request.0 = None;
        result
    }

    /// Like [`uncached_nodes`](Self::uncached_nodes), but waits for its turn.
    pub(super) async fn wait_for_uncached_nodes(&self) -> Uncached {
        let asked = Instant::now();
        let _running = self.node_lists.running.lock().await;
        match self.listed_since(asked) {
            Some(result) => result,
            None => self.list_nodes().await,
        }
    }

    /// Fails if a Node cannot be decoded.
    pub(crate) fn require_valid_nodes(
        &self,
        nodes: impl IntoIterator<Item = Decoded<Node>>,
    ) -> Result<Vec<Arc<Node>>> {
        nodes.into_iter().map(|node| self.nodes.api.require_valid(node)).collect()
    }

    fn listed_since(&self, asked: Instant) -> Option<Uncached> {
        self.node_lists
            .latest
            .lock()
            .as_ref()
            .filter(|(began, _)| *began >= asked)
            .map(|(_, result)| result.clone())
    }

    async fn list_nodes(&self) -> Uncached {
        let is_uncached = |node: &Decoded<Node>| {
            let cached = self.nodes.get_valid(&Name::of(node));
            cached.is_none_or(|it| (it.uid(), it.resource_version()) != (node.uid(), node.resource_version()))
        };
        let (began, result) = (Instant::now(), self.nodes.api.list("", is_uncached).await);
        *self.node_lists.latest.lock() = Some((began, result.clone()));
        self.node_lists.waiting.lock().drain().for_each(|machine| self.events.machines.notify(&machine));
        result
    }
}
