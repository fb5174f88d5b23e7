use std::sync::Arc;

use anyhow::{Result, bail};
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

/// A set of background tasks. The first task that fails ends the run.
#[derive(Clone, Default)]
pub struct Tasks {
    failure: Arc<SetOnce<String>>,
    stop: CancellationToken,
}

impl Tasks {
    /// Starts a task.
    pub fn spawn(&self, task: impl Future<Output = Result<()>> + Send + 'static) {
        let Self { failure, stop } = self.clone();
        tokio::spawn(async move {
            if let Some(Err(error)) = stop.run_until_cancelled(task).await {
                // Only the first failure is kept.
                let _ = failure.set(format!("{error:#}"));
            }
        });
    }

    /// Runs `work` until it ends or a task fails, and then stops all tasks.
    pub async fn supervise<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let _end = self.stop.drop_guard_ref();
        tokio::select! {
            outcome = work => outcome,
            failure = self.failure.wait() => bail!("{failure}"),
        }
    }
}
