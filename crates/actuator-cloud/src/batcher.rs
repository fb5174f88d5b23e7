use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{Failure, FailureKind};

/// How long the first request of a batch waits for more requests.
const BATCH_DELAY: Duration = Duration::from_millis(50);

type Waiting<T, R> = Vec<(T, oneshot::Sender<Result<R, Failure>>)>;

/// Collects requests into batches, and runs one batch at a time. When the cloud is slower, the batches are
/// larger.
pub struct Batcher<T, R> {
    waiting: Arc<Mutex<Waiting<T, R>>>,
    run_lock: Arc<tokio::sync::Mutex<()>>,
}

impl<T, R> Default for Batcher<T, R> {
    fn default() -> Self {
        Self { waiting: Arc::default(), run_lock: Arc::default() }
    }
}

impl<T: Send + 'static, R: Send + 'static> Batcher<T, R> {
    /// Adds `item` to the next batch, and waits for its result. The `run` function of the first caller
    /// processes the whole batch, and must return one result for each item.
    pub async fn submit<F>(
        &self,
        item: T,
        run: impl FnOnce(Vec<T>) -> F + Send + 'static,
    ) -> Result<R, Failure>
    where
        F: Future<Output = Vec<Result<R, Failure>>> + Send,
    {
        let (sender, receiver) = oneshot::channel();
        let is_first = {
            let mut waiting = self.waiting.lock();
            waiting.push((item, sender));
            waiting.len() == 1
        };
        if is_first {
            let (waiting, run_lock) = (self.waiting.clone(), self.run_lock.clone());
            // The batch runs in its own task, so that it completes even if the first caller is cancelled.
            tokio::spawn(async move {
                tokio::time::sleep(BATCH_DELAY).await;
                let _guard = run_lock.lock().await;
                let batch = std::mem::take(&mut *waiting.lock());
                let (items, senders): (_, Vec<_>) =
                    batch.into_iter().filter(|(_, it)| !it.is_closed()).unzip();
                for (sender, result) in senders.into_iter().zip(run(items).await) {
                    let _ = sender.send(result);
                }
            });
        }
        receiver.await.unwrap_or_else(|_| {
            Err(Failure::new(FailureKind::OutcomeUnknown, "a batch of cloud API calls was interrupted"))
        })
    }
}
