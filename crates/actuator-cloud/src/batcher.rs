use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{Failure, Fault};

/// How long the first of a batch waits for company.
const LINGER: Duration = Duration::from_millis(50);

type Waiting<T, R> = Vec<(T, oneshot::Sender<Result<R, Failure>>)>;

/// Gathers requests into batches, and runs one batch at a time. So the slower the cloud, the larger they get.
pub struct Batcher<T, R> {
    waiting: Arc<Mutex<Waiting<T, R>>>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl<T, R> Default for Batcher<T, R> {
    fn default() -> Self {
        Self { waiting: Arc::default(), turn: Arc::default() }
    }
}

impl<T: Send + 'static, R: Send + 'static> Batcher<T, R> {
    /// Adds `item` to the next batch. If it is the first, its `run` serves them all, with one answer for each.
    pub async fn join<F>(&self, item: T, run: impl FnOnce(Vec<T>) -> F + Send + 'static) -> Result<R, Failure>
    where
        F: Future<Output = Vec<Result<R, Failure>>> + Send,
    {
        let (sender, answer) = oneshot::channel();
        let is_first = {
            let mut waiting = self.waiting.lock();
            waiting.push((item, sender));
            waiting.len() == 1
        };
        if is_first {
            let (waiting, turn) = (self.waiting.clone(), self.turn.clone());
            // A task of its own, so that the others do not depend on the first caller's staying.
            tokio::spawn(async move {
                tokio::time::sleep(LINGER).await;
                let _turn = turn.lock().await;
                let batch = std::mem::take(&mut *waiting.lock());
                let (items, senders): (_, Vec<_>) =
                    batch.into_iter().filter(|(_, it)| !it.is_closed()).unzip();
                for (sender, answer) in senders.into_iter().zip(run(items).await) {
                    let _ = sender.send(answer);
                }
            });
        }
        answer.await.unwrap_or_else(|_| Err(Failure::new(Fault::Unsure, "a batch of calls broke off")))
    }
}
