//! Runs the election on a thread of its own, so that no reconcile can delay a renewal of the Lease.

use std::sync::Arc;

use kube::Config;
use tokio::{
    runtime::{Builder, Handle, Runtime},
    sync::oneshot,
};
use tokio_util::task::AbortOnDropHandle;

use super::{ElectionConfig, LeaderFence, election::Election};
use crate::client;

/// The leader election of this process. Dropping it stops the thread.
pub struct ElectionThread {
    election: Arc<Election>,
    handle: Handle,
    runtime: Option<Runtime>,
}

impl ElectionThread {
    /// The election has its own client, which does not check `fence`. Otherwise the fence could block a renewal.
    pub fn start(client: Config, config: ElectionConfig, fence: LeaderFence) -> Result<Self, String> {
        let runtime =
            Builder::new_multi_thread().worker_threads(1).thread_name("election").enable_all().build();
        let runtime = runtime.map_err(|error| format!("cannot start a thread: {error}"))?;
        // A client's background task runs where the client was made.
        let entered = runtime.enter();
        let client = client::to_management_cluster(client, LeaderFence::default());
        drop(entered);
        match client {
            Ok(client) => Ok(Self {
                election: Arc::new(Election::new(client, config, fence)),
                handle: runtime.handle().clone(),
                runtime: Some(runtime),
            }),
            Err(why) => {
                runtime.shutdown_background();
                Err(why)
            }
        }
    }

    /// Waits until this process is the leader, and calls `on_standby` if another process is. The Lease is then renewed
    /// until the returned future is dropped. That future ends, with the reason, if this process must stop leading.
    pub async fn lead<F: Fn() + Send + Sync + 'static>(
        &self,
        on_standby: F,
    ) -> impl Future<Output = String> + use<F> {
        let (election, (has_acquired, acquired)) = (self.election.clone(), oneshot::channel());
        let leading = AbortOnDropHandle::new(self.handle.spawn(async move {
            let lease = election.acquire(on_standby).await;
            let _ = has_acquired.send(());
            election.keep_leading(lease).await
        }));
        if acquired.await.is_err() {
            // The task has failed, and the caller must not write before it sees that.
            self.election.fence.revoke();
        }
        async { leading.await.unwrap_or_else(|error| format!("the leader election has failed: {error}")) }
    }

    /// Releases the Lease if this process holds it, so that a standby can take over at once.
    pub async fn release(&self) {
        let election = self.election.clone();
        let _ = self.handle.spawn(async move { election.release().await }).await;
    }
}

impl Drop for ElectionThread {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
