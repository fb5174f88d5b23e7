//! What the process tells a kubelet and Prometheus.

mod census;
mod metrics;
mod server;

use std::sync::{
    Arc, OnceLock, Weak,
    atomic::{AtomicBool, Ordering},
};

pub(crate) use metrics::{GaugeShare, Metrics};
use server::Routes;
use tokio_util::task::AbortOnDropHandle;

use crate::{Context, Settings};

pub(crate) struct Monitor {
    state: Arc<State>,
    _servers: Vec<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct State {
    metrics: Arc<Metrics>,
    is_ready: AtomicBool,
    /// Set once its caches are filled.
    context: OnceLock<Weak<Context>>,
}

impl Monitor {
    pub(crate) async fn start(settings: &Settings) -> Result<Self, String> {
        let (state, mut servers) = (Arc::<State>::default(), Vec::new());
        let mut addresses: Vec<_> = settings.health_addr.into_iter().chain(settings.metrics_addr).collect();
        addresses.dedup();
        for address in addresses {
            let (health, metrics) =
                (settings.health_addr == Some(address), settings.metrics_addr == Some(address));
            servers.push(server::start(address, Routes { health, metrics }, state.clone()).await?);
        }
        Ok(Self { state, _servers: servers })
    }

    pub(crate) fn metrics(&self) -> &Arc<Metrics> {
        &self.state.metrics
    }

    /// A standby is ready too, or no rolling update could ever replace the leader.
    pub(crate) fn declare_ready(&self) {
        self.state.is_ready.store(true, Ordering::Relaxed);
    }

    /// From now on this process reconciles, and reports on what its caches hold.
    pub(crate) fn follow(&self, context: &Arc<Context>) {
        self.state.context.get_or_init(|| Arc::downgrade(context));
        self.state.metrics.leader.set(1);
        self.declare_ready();
    }
}

impl State {
    fn scrape(&self) -> String {
        if let Some(context) = self.context.get().and_then(Weak::upgrade) {
            census::take(&context);
        }
        self.metrics.encode()
    }
}
