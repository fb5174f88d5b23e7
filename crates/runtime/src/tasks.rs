//! Background tasks that must run for as long as the process does. For example, if a watch task ended
//! unnoticed, its cache would look synced but never change.

use std::{collections::HashMap, future::pending};

use futures::future::BoxFuture;
use tokio::task::{Id, JoinSet};

/// Named tasks. Dropping the set stops them.
#[derive(Default)]
pub struct Tasks {
    running: JoinSet<()>,
    names: HashMap<Id, String>,
}

impl Tasks {
    /// Starts a task. `name` completes the sentence "… has stopped".
    pub fn spawn(&mut self, name: impl Into<String>, task: BoxFuture<'static, ()>) {
        self.names.insert(self.running.spawn(task).id(), name.into());
    }

    /// Waits until any task ends or panics, and returns a message that names it.
    pub async fn first_to_end(&mut self) -> String {
        let (id, how) = match self.running.join_next_with_id().await {
            Some(Ok((id, ()))) => (id, "has stopped".into()),
            Some(Err(error)) => (error.id(), format!("has failed: {error}")),
            None => pending().await,
        };
        format!("{} {how}", self.names.remove(&id).unwrap_or_default())
    }

    /// Waits until all tasks have ended.
    pub async fn join(mut self) {
        while self.running.join_next().await.is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_ends_or_panics_is_named() {
        let mut tasks = Tasks::default();
        tasks.spawn("the server", Box::pin(pending()));
        tasks.spawn("the watch", Box::pin(async {}));
        assert_eq!(tasks.first_to_end().await, "the watch has stopped");

        tasks.spawn("the controller", Box::pin(async { panic!("a bug") }));
        let message = tasks.first_to_end().await;
        assert!(message.starts_with("the controller has failed") && message.contains("a bug"), "{message}");
    }
}
