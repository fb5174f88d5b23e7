use std::sync::Arc;

use anyhow::{Result, bail};
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

/// Work in the background, whose first failure ends the run.
#[derive(Clone, Default)]
pub struct Tasks {
    failure: Arc<SetOnce<String>>,
    over: CancellationToken,
}

impl Tasks {
    /// Starts one.
    pub fn spawn(&self, task: impl Future<Output = Result<()>> + Send + 'static) {
        let Self { failure, over } = self.clone();
        tokio::spawn(async move {
            if let Some(Err(error)) = over.run_until_cancelled(task).await {
                // Only the first is kept.
                let _ = failure.set(format!("{error:#}"));
            }
        });
    }

    /// Runs `work` unless a task fails, and then ends them all.
    pub async fn support<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let _end = self.over.drop_guard_ref();
        tokio::select! {
            outcome = work => outcome,
            failure = self.failure.wait() => bail!("{failure}"),
        }
    }
}
