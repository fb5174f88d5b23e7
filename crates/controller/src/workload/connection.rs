use std::{sync::Arc, time::Duration};

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::{Api, Client, Config, ResourceExt, runtime::watcher};
use machinist_api::{Name, keys};
use tokio_util::task::AbortOnDropHandle;

use super::Node;
use crate::{
    cache::{Cache, Change},
    error::{Error, Result, describe, is_absent},
    router::Router,
};

const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// The kubelet's default, for a Lease that does not say.
const LEASE_SECONDS: i32 = 40;

/// A client for a workload cluster, and its Nodes.
pub(crate) struct Connection {
    pub config: Config,
    pub nodes: Arc<Cache<Node>>,
    client: Client,
    _watch: AbortOnDropHandle<()>,
}

impl Connection {
    pub(super) fn start(cluster: Name, config: Config, client: Client, router: Router) -> Arc<Self> {
        let nodes = Cache::new(client.clone(), ());
        let watch =
            tokio::spawn(follow_nodes(nodes.clone(), move |change| router.node_changed(&cluster, change)));
        Arc::new(Self { config, nodes, client, _watch: AbortOnDropHandle::new(watch) })
    }

    /// How long the Node's last heartbeat stays valid. None if it has lapsed, or there is none.
    pub(crate) async fn heartbeat_valid_for(&self, node: &Node) -> Result<Option<Duration>> {
        let leases = Api::<Lease>::namespaced(self.client.clone(), keys::node::LEASE_NAMESPACE);
        let lease = match leases.get(&node.name_any()).await {
            Ok(lease) => lease.spec.unwrap_or_default(),
            Err(error) if is_absent(&error) => return Ok(None),
            Err(error) => {
                return Err(Error::api(format_args!("read the Lease of Node {}", node.name_any()), &error));
            }
        };
        let duration =
            Duration::from_secs(lease.lease_duration_seconds.unwrap_or(LEASE_SECONDS).unsigned_abs().into());
        Ok(lease.renew_time.and_then(|renewed| {
            duration.checked_sub(Timestamp::now().duration_since(renewed.0).try_into().unwrap_or_default())
        }))
    }
}

/// A watch on a dead connection is just quiet, so a probe runs beside it and restarts it.
async fn follow_nodes(nodes: Arc<Cache<Node>>, on_change: impl Fn(Change<Node>) + Sync) {
    let failed_probe = || async {
        loop {
            tokio::time::sleep(PROBE_INTERVAL).await;
            if nodes.outage().is_none()
                && let Err(error) = nodes.probe("").await
            {
                return describe(&error);
            }
        }
    };
    loop {
        tokio::select! {
            () = nodes.follow("", watcher::Config::default(), &on_change) => {}
            cause = failed_probe() => if nodes.interrupt(cause) {
                on_change(Change::Everything);
            }
        }
    }
}
