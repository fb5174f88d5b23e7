//! What one drain keeps between reconciles: its watches and its eviction attempts. A watch starts only when
//! the drain needs it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1::Namespace;
use kube::{ResourceExt, api::ListParams, runtime::watcher};
use machinist_api::Name;
use machinist_runtime::{
    api::{ApiClient, Decoded},
    cache::Cache,
    controller::Queue,
    error::Result,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Scope, eviction::Attempts, rules::Labels};
use crate::workload::{
    Connection, Node, Pod, PodDisruptionBudget, Subscription, VolumeAttachment, WATCH_SECONDS,
};

pub(in crate::controllers::machine) struct DrainState {
    connection: Arc<Connection>,
    node: Arc<Node>,
    machine: Name,
    queue: Arc<Queue>,
    pods: Arc<Cache<Pod>>,
    pod_watch: Option<AbortOnDropHandle<()>>,
    pdbs: Option<Subscription<PodDisruptionBudget>>,
    attachments: Option<Subscription<VolumeAttachment>>,
    namespaces: Option<Subscription<Namespace>>,
    pub(super) attempts: Attempts,
    pub(super) has_checked_rules: bool,
}

impl DrainState {
    /// Returns the Machine's drain state. The state is created again if the connection or the Node has
    /// changed.
    pub(super) fn of<'a>(
        scope: &'a mut Scope<'_>,
        connection: &Arc<Connection>,
        node: &Arc<Node>,
    ) -> &'a mut Self {
        scope.drain.take_if(|it| !Arc::ptr_eq(&it.connection, connection) || it.node.uid() != node.uid());
        scope.drain.get_or_insert_with(|| {
            Box::new(Self {
                connection: connection.clone(),
                node: node.clone(),
                machine: Name::of(&*scope.machine),
                queue: scope.reconciler.queue.clone(),
                pods: Cache::new(ApiClient::new(&connection.client)),
                pod_watch: None,
                pdbs: None,
                attachments: None,
                namespaces: None,
                attempts: Attempts::default(),
                has_checked_rules: false,
            })
        })
    }

    pub(super) fn node_uid(&self) -> Option<String> {
        self.node.uid()
    }

    /// The Node's Pods from the cache. `None` unless the Pod watch is running and synced.
    pub(super) fn cached_pods(&self) -> Option<Vec<Decoded<Pod>>> {
        self.pods.outage().is_none().then(|| self.pods.all().collect())
    }

    pub(super) async fn list_pods(&self) -> Result<Vec<Decoded<Pod>>> {
        self.pods.api.list_selected("", ListParams::default().fields(&self.field_selector()), |_| true).await
    }

    pub(super) fn decode(&self, pods: Vec<Decoded<Pod>>) -> Result<Vec<Arc<Pod>>> {
        pods.into_iter().map(|pod| self.pods.api.require_valid(pod)).collect()
    }

    /// Starts the Pod watch. Its initial list enqueues the Machine, so no change since `list_pods` is missed.
    pub(super) fn watch_pods(&mut self) {
        if self.pod_watch.is_none() {
            let config = watcher::Config::default().fields(&self.field_selector()).timeout(WATCH_SECONDS);
            let machine = self.machine.clone();
            self.pods.on_any_change(&self.queue, move |queue| queue.enqueue(machine.clone()));
            self.pod_watch = Some(self.pods.spawn_watch("", config));
        }
    }

    pub(super) async fn pdbs(
        &mut self,
        namespaces: HashSet<String>,
    ) -> Result<Vec<Arc<PodDisruptionBudget>>> {
        let pdbs =
            self.pdbs.get_or_insert_with(|| self.connection.budgets.subscribe(&self.machine, &self.queue));
        Ok(pdbs.view(namespaces).await?.all().filter_map(|pdb| pdb.valid().cloned()).collect())
    }

    /// The labels of each namespace. The result has no entry for a namespace that was force-deleted and left
    /// its Pods behind.
    pub(super) async fn namespace_labels(
        &mut self,
        names: HashSet<String>,
    ) -> Result<HashMap<String, Labels>> {
        let subscribe = || self.connection.namespaces.subscribe(&self.machine, &self.queue);
        let view = self.namespaces.get_or_insert_with(subscribe).view(names.clone()).await?;
        let mut labels = HashMap::new();
        for name in names.into_iter().map(|name| Name::new("", name)) {
            let namespace = match view.get(&name) {
                Some(cached) => Some(view.api.require_valid(cached)?),
                None => view.api.get(&name).await?,
            };
            labels.extend(namespace.map(|namespace| (name.name, namespace.labels().clone())));
        }
        Ok(labels)
    }

    /// The `VolumeAttachment` objects that are attached to the Node.
    pub(super) async fn attachments(&mut self) -> Result<Vec<Arc<VolumeAttachment>>> {
        let (node, subscribe) =
            (self.node.name_any(), || self.connection.attachments.subscribe(&self.machine, &self.queue));
        let view = self.attachments.get_or_insert_with(subscribe).view([node.clone()].into()).await?;
        view.require_decoded(|_| true)?;
        Ok(view.find(&node).into_iter().filter(|attachment| attachment.is_attached()).collect())
    }

    fn field_selector(&self) -> String {
        format!("spec.nodeName={}", self.node.name_any())
    }
}
