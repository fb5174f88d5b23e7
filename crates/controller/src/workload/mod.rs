//! Connections to workload clusters. Each Cluster has one connection, which stays open while the Cluster or
//! any of its Machines needs it.

mod cluster_info;
mod connection;
pub(crate) mod drain_blockers;
mod events;
mod eviction_turns;
pub(crate) mod kubeconfig;
mod lease;
mod namespace;
mod node;
mod node_lists;
mod pod;
mod pod_watch;
mod volume;
mod watch;

pub(crate) use eviction_turns::EvictionTurns;
#[cfg(test)]
pub(crate) use lease::LeaseReadings;

use std::{sync::Arc, time::Instant};

pub(crate) use cluster_info::ClusterInfo;
pub(crate) use connection::Connection;
pub(crate) use events::NodeChange;
use events::WorkloadEvents;
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, Config};
pub(crate) use lease::{Heartbeat, LEASE_DURATION, LEASE_READ_INTERVAL};
use machinist_api::{
    Name,
    condition::{Truth, reasons},
};
use machinist_runtime::{
    api::Decoded,
    cache::{Cache, Outage},
    error::Error,
    leader::LeaderFence,
    weak_map::WeakMap,
};
pub(crate) use namespace::Namespace;
pub(crate) use node::{Condition, Node, Taint};
pub(crate) use node_lists::ListRequest;
use parking_lot::Mutex;
pub(crate) use pod::{Pod, PodDisruptionBudget};
pub(crate) use pod_watch::{PodSubscription, on_node};
use tokio_util::task::AbortOnDropHandle;
pub(crate) use volume::{BoundVolume, VolumeAttachment};
pub(crate) use watch::{Subscription, Watched};

use crate::{
    reconcile::{result::ConditionValue, step::Wait},
    secret,
};

pub(crate) struct WorkloadClusters {
    client: Client,
    /// The name of the Cluster that represents the management cluster itself, and the client configuration
    /// for it.
    local: Option<(Name, Config)>,
    pub events: Arc<WorkloadEvents>,
    fence: LeaderFence,
    accessors: WeakMap<ClusterAccessor>,
}

impl WorkloadClusters {
    pub(crate) fn new(client: Client, local: Option<(Name, Config)>, fence: LeaderFence) -> Self {
        Self { client, local, events: Arc::default(), fence, accessors: WeakMap::default() }
    }

    pub(crate) fn accessor(&self, cluster: &Name) -> Arc<ClusterAccessor> {
        self.accessors.get_or_insert_with(cluster, || match &self.local {
            Some((local, config)) if local == cluster => {
                let connection =
                    Connection::start(cluster.clone(), config.clone(), self.client.clone(), &self.events);
                ClusterAccessor { state: State::shared(Some(connection)), _secret_watch: None }
            }
            _ => ClusterAccessor::from_secret(cluster.clone(), self),
        })
    }
}

/// Gives access to one workload cluster, through the kubeconfig that was accepted last.
pub(crate) struct ClusterAccessor {
    state: Arc<Mutex<State>>,
    _secret_watch: Option<AbortOnDropHandle<()>>,
}

struct State {
    since: Instant,
    connection: Option<Arc<Connection>>,
    /// The kubeconfig that `connection` was created from.
    kubeconfig: Option<Vec<u8>>,
    /// The `KubeconfigAccepted` condition for the current version of the Secret. `None` until the Secret has
    /// been read.
    condition: Option<ConditionValue>,
    /// The current version of the Secret, if that version was accepted.
    secret: Option<Arc<Secret>>,
}

impl ClusterAccessor {
    fn from_secret(cluster: Name, workloads: &WorkloadClusters) -> Self {
        let (events, fence) = (workloads.events.clone(), workloads.fence.clone());
        let (state, name) = (State::shared(None), secret_name(&cluster));
        let watched = state.clone();
        let watch = secret::watch(&workloads.client, &name, move |secrets| {
            let mut state = watched.lock();
            let condition = state
                .reconnect(&cluster, secrets, &events, &fence)
                .err()
                .unwrap_or(ConditionValue::yes(reasons::ACCEPTED));
            let secret = secrets.get(&secret_name(&cluster)).filter(|_| condition.status == Truth::True);
            (state.secret, state.condition) = (secret.and_then(|it| it.valid().cloned()), Some(condition));
            drop(state);
            events.connections.notify(&cluster);
        });
        Self { state, _secret_watch: Some(watch) }
    }

    /// Returns the connection only if its Node cache is up to date, because an outage must not look like a
    /// deleted Node.
    pub(crate) fn connection(&self) -> Result<Arc<Connection>, Outage> {
        let state = self.state.lock();
        match &state.connection {
            Some(connection) => connection.nodes.outage().map_or_else(|| Ok(connection.clone()), Err),
            None => Err(Outage {
                since: state.since,
                cause: state.condition.clone().map(|condition| condition.message),
                is_unanswered: false,
            }),
        }
    }

    /// Like [`connection`](Self::connection), but also requires that the cluster has this UID. In a different
    /// cluster, the caller's Node would appear to be deleted.
    pub(crate) fn connection_to(&self, cluster_uid: Option<&str>) -> Result<Arc<Connection>, Outage> {
        let connection = self.connection()?;
        let (found, since) = (connection.cluster_uid(), connection.connected_since());
        let Some(expected) = cluster_uid.filter(|expected| *expected != found) else { return Ok(connection) };
        let cause =
            format!("its kubeconfig now points to another cluster, whose UID is {found} and not {expected}");
        Err(Outage { since, cause: Some(cause), is_unanswered: false })
    }

    /// Whether the Secret is missing or refused. An earlier version of it may still be in use.
    pub(crate) fn lacks_kubeconfig(&self) -> bool {
        self.kubeconfig_condition().is_some_and(|condition| condition.status == Truth::False)
    }

    /// Whether any version of the Secret has been accepted.
    pub(crate) fn has_had_kubeconfig(&self) -> bool {
        self.state.lock().connection.is_some()
    }

    pub(crate) fn accepted_secret(&self) -> Option<Arc<Secret>> {
        self.state.lock().secret.clone()
    }

    pub(crate) fn kubeconfig_condition(&self) -> Option<ConditionValue> {
        self.state.lock().condition.clone()
    }
}

impl State {
    fn shared(connection: Option<Arc<Connection>>) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            since: Instant::now(),
            connection,
            kubeconfig: None,
            condition: None,
            secret: None,
        }))
    }

    /// Opens a new connection if the kubeconfig has changed. If the Secret is missing or refused, the
    /// existing connection stays open, because deletions may still need it.
    fn reconnect(
        &mut self,
        cluster: &Name,
        secrets: &Cache<Secret>,
        events: &Arc<WorkloadEvents>,
        fence: &LeaderFence,
    ) -> Result<(), ConditionValue> {
        let name = secret_name(cluster);
        if let Some(outage) = secrets.outage() {
            let message = format!("cannot read Secret {}: {}", name.name, outage.cause());
            return Err(ConditionValue::unknown(reasons::INTERNAL_ERROR, message));
        }
        let secret = secrets.get(&name);
        let content =
            secret::content(&name, secret.as_ref().and_then(Decoded::valid).map(|it| &**it), &cluster.name)?;
        if self.kubeconfig.as_deref() == Some(content) {
            return Ok(());
        }
        let (config, client) = kubeconfig::connect(&name, content, fence.clone())
            .map_err(|why| ConditionValue::no(reasons::SECRET_REFUSED, why))?;
        let connection = Connection::start(cluster.clone(), config, client, events);
        // Some control planes renew the token every few minutes. That is no outage, and must restart no timeout.
        if let Some(earlier) = self.connection.as_ref().filter(|earlier| earlier.nodes.outage().is_none()) {
            connection.nodes.continue_from(earlier.nodes.source());
        }
        self.connection = Some(connection);
        self.kubeconfig = Some(content.to_vec());
        Ok(())
    }
}

/// Builds the `Wait` for a step that needs a cluster that cannot be reached.
pub(crate) fn wait_for_connection(
    reason: &'static str,
    cluster: &Name,
    outage: &Outage,
) -> Result<Wait, Error> {
    let message = format!("cluster {} cannot be reached: {}", cluster.name, outage.cause_or_stale()?);
    Ok(Wait::new(reason, message))
}

pub(crate) fn secret_name(cluster: &Name) -> Name {
    cluster.sibling(format!("{}-kubeconfig", cluster.name))
}
