//! Sends eviction requests.
//!
//! They run in a task of their own, because admission may take a minute. The reconcile meanwhile writes the status, and
//! notices a timeout or a forced deletion.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, EvictParams, Preconditions},
};
use machinist_api::Name;
use machinist_runtime::{
    controller::Queue,
    error::{describe, is_not_found, is_refused_by_budget},
    text::sanitize,
};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::attempts::{Answer, Attempts, Candidate};
use crate::workload::{Connection, Pod};

const MAX_CONCURRENT: usize = 10;
/// No request starts later than this after the safeguards were checked. The reconcile waits this long for the answers.
const BATCH_TIME: Duration = Duration::from_secs(2);
const REFUSAL_BYTES: usize = 300;

/// Sends the evictions of one batch.
pub(super) struct Evictor {
    pub connection: Arc<Connection>,
    pub attempts: Arc<Mutex<Attempts>>,
    pub grace_period_seconds: Option<u32>,
    /// The Machine to enqueue for an answer that comes after the reconcile has stopped waiting.
    pub machine: (Arc<Queue>, Name),
}

impl Evictor {
    /// Records each request and each answer in `attempts`. Some Pods may be left for the next batch.
    pub(super) async fn send(self, sequences: Vec<Vec<Candidate>>) {
        let deadline = Instant::now() + BATCH_TIME;
        let requests = tokio::spawn(async move {
            let send_sequence = |sequence| self.send_one_by_one(sequence, deadline);
            stream::iter(sequences).for_each_concurrent(MAX_CONCURRENT, send_sequence).await;
        });
        let _ = timeout_at(deadline, requests).await;
    }

    async fn send_one_by_one(&self, sequence: Vec<Candidate>, deadline: Instant) {
        for candidate in sequence {
            let permit = timeout_at(deadline, self.connection.evictions.acquire()).await;
            if permit.is_err() || Instant::now() >= deadline {
                return;
            }
            self.attempts.lock().begin(&candidate.pod, Instant::now().into());
            let answer = self.evict(&candidate.pod).await;
            let waiting_drains = self.connection.pods.node_count();
            self.attempts.lock().record(&candidate, answer, waiting_drains, Instant::now().into());
            if Instant::now() >= deadline {
                self.machine.0.enqueue(self.machine.1.clone());
            }
        }
    }

    async fn evict(&self, pod: &Pod) -> Answer {
        let (name, preconditions) =
            (Name::of(pod), Some(Preconditions { uid: pod.uid(), resource_version: None }));
        let delete_options = DeleteParams {
            grace_period_seconds: self.grace_period_seconds,
            preconditions,
            ..DeleteParams::default()
        };
        let params = EvictParams { delete_options: Some(delete_options), ..EvictParams::default() };
        let pods = Api::<core::Pod>::namespaced(self.connection.client.clone(), &name.namespace);
        match &pods.evict(&name.name, &params).await {
            Err(error @ kube::Error::Api(status)) if is_refused_by_budget(status) => {
                Answer::RefusedByBudget(explain(error))
            }
            Err(error) if !is_not_found(error) => Answer::Failed(explain(error)),
            _ => Answer::Accepted,
        }
    }
}

/// Describes a refusal, including its causes. Only the causes name the PodDisruptionBudget.
fn explain(error: &kube::Error) -> String {
    let details = if let kube::Error::Api(status) = error { status.details.as_ref() } else { None };
    let causes = details.into_iter().flat_map(|details| &details.causes).map(|cause| cause.message.clone());
    sanitize(&std::iter::once(describe(error)).chain(causes).collect::<Vec<_>>().join(" "), REFUSAL_BYTES)
}
