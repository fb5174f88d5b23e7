//! Totals over every state that a namespace's Machines go through, from a watch.

use machinist_testkit::{Recorder, Totals, WatchStart};
use tokio::task::JoinSet;

use super::*;

pub struct History {
    kind: Kind,
    recorder: Recorder,
    _watch: JoinSet<()>,
}

impl History {
    pub async fn begin(env: &TestEnv) -> Self {
        Self::of(MACHINE, env).await
    }

    /// Like [`begin`](Self::begin), for Machines in another API version.
    pub async fn of(kind: Kind, env: &TestEnv) -> Self {
        let (recorder, mut watch) = (Recorder::default(), JoinSet::new());
        let recording = recorder.clone().record(env.json_client(), kind, WatchStart::Latest, |_, _| {});
        watch.spawn(async { recording.await.unwrap() });
        eventually("the watch", async || recorder.totals(kind).ok_or(String::new())).await;
        Self { kind, recorder, _watch: watch }
    }

    /// Waits for the watch to catch up with the API server, and returns the totals.
    pub async fn so_far(&self, env: &TestEnv) -> Totals {
        eventually("the watch to catch up", async || {
            let machines = env.list(self.kind).await;
            let totals = self.recorder.totals(self.kind).unwrap();
            if totals.is_current_with(&machines) { Ok(totals) } else { Err(format!("{totals:?}")) }
        })
        .await
    }
}
