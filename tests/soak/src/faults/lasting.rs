//! The faults that last, and that later faults overlap with.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use machinist_testkit::{ClusterView, TcpProxy};
use tokio::{sync::Mutex, time::sleep};

use super::webhook::{SLOW, THROTTLING, Webhook};
use crate::cloud::Cloud;

#[derive(Clone)]
pub(crate) struct LastingFaults {
    pub proxies: Arc<[(TcpProxy, ClusterView)]>,
    cloud: Cloud,
    webhook: Webhook,
    /// Two faults of one type take turns.
    turns: Arc<Turns>,
}

#[derive(Default)]
struct Turns {
    partition: Mutex<()>,
    throttling: Mutex<()>,
    slow_webhook: Mutex<()>,
}

impl LastingFaults {
    pub(crate) fn new(proxies: Vec<(TcpProxy, ClusterView)>, cloud: Cloud, webhook: Webhook) -> Self {
        Self { proxies: proxies.into(), cloud, webhook, turns: Arc::default() }
    }

    /// All kubelets of the Cluster lose their API server. The instances keep running.
    pub(super) async fn partition(self, cluster: &'static str, time: Duration) -> Result<()> {
        let _turn = self.turns.partition.lock().await;
        self.cloud.trouble.send_modify(|it| it.partitioned = Some(cluster));
        sleep(time).await;
        self.cloud.trouble.send_modify(|it| it.partitioned = None);
        Ok(())
    }

    /// Half of the calls to EC2 and to the workload clusters, and half of all writes, are refused.
    pub(super) async fn throttle(self, time: Duration) -> Result<()> {
        let _turn = self.turns.throttling.lock().await;
        let set = |is_on| {
            self.cloud.trouble.send_modify(|it| it.is_throttling = is_on);
            self.proxies.iter().for_each(|(_, view)| view.set_throttling(is_on));
        };
        set(true);
        self.webhook.intercept(THROTTLING, time).await?;
        set(false);
        Ok(())
    }

    pub(super) async fn slow_down_writes(self, time: Duration) -> Result<()> {
        let _turn = self.turns.slow_webhook.lock().await;
        self.webhook.intercept(SLOW, time).await
    }
}
