//! Sends eviction requests. Shortly before an interruption, it deletes a Pod whose eviction is refused.
//!
//! The requests run in a task of their own, because admission may take a minute. The reconcile meanwhile
//! writes the status, and notices a timeout or a forced deletion.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::{api::core::v1 as core, jiff::Timestamp};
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
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    attempts::{Answer, Attempts, Candidate},
    plan::grace_left,
    shortcuts::Shortcut,
};
use crate::{
    controllers::machine::deletion::Deadline,
    workload::{Connection, Pod},
};

const MAX_CONCURRENT: usize = 10;
/// No request starts later than this after the safeguards were checked. The reconcile waits this long for the answers.
const BATCH_TIME: Duration = Duration::from_secs(2);
const REFUSAL_BYTES: usize = 300;
/// The grace period for Pods on an unreachable Node. As in Cluster API, it is short so that the kubelet stops the Pods
/// immediately if it comes back.
const GRACE_WHEN_UNREACHABLE: Duration = Duration::from_secs(1);
/// How long an eviction may take when an interruption is near. A webhook that hangs would use up the remaining time.
const URGENT_TIMEOUT: Duration = Duration::from_secs(3);

/// Sends the evictions of one batch.
pub(super) struct Evictor {
    pub connection: Arc<Connection>,
    pub attempts: Arc<Mutex<Attempts>>,
    pub is_unreachable: bool,
    pub interruption: Option<Deadline>,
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
            let answer = self.stop(&candidate.pod).await;
            let waiting_drains = self.connection.pods.node_count();
            self.attempts.lock().record(&candidate, answer, waiting_drains, Instant::now().into());
            if Instant::now() >= deadline {
                self.machine.0.enqueue(self.machine.1.clone());
            }
        }
    }

    async fn stop(&self, pod: &Pod) -> Answer {
        // A grace period in the request replaces the Pod's own, even if that is shorter. For a Pod that is stopping, it
        // counts from the first eviction.
        let spent =
            pod.grace_period().saturating_sub(grace_left(pod, Timestamp::now()).unwrap_or(Duration::MAX));
        let longest = self.interruption.map(|it| it.longest_grace().saturating_add(spent));
        let shortened = longest.filter(|it| *it < pod.grace_period());
        let grace = if self.is_unreachable { Some(GRACE_WHEN_UNREACHABLE) } else { shortened };
        let options = DeleteParams {
            grace_period_seconds: grace.map(|it| it.as_secs().try_into().unwrap_or(u32::MAX)),
            preconditions: Some(Preconditions { uid: pod.uid(), resource_version: None }),
            ..DeleteParams::default()
        };
        let name = Name::of(pod);
        let answer = match self.interruption {
            Some(deadline) => self.stop_before(deadline, &name, &options).await,
            None => self.evict(&name, &options).await,
        };
        if matches!(answer, Answer::Accepted) && shortened.is_some() && !self.is_unreachable {
            self.attempts.lock().shortcuts.add(Shortcut::ShorterGrace, name);
        }
        answer
    }

    async fn stop_before(&self, deadline: Deadline, name: &Name, options: &DeleteParams) -> Answer {
        let limit = deadline.final_period_in().unwrap_or_default().max(URGENT_TIMEOUT);
        match timeout(limit, self.evict(name, options)).await {
            Ok(Answer::Accepted) => Answer::Accepted,
            _ if deadline.is_near() => self.delete(name, options).await,
            Ok(refusal) => refusal,
            Err(_) => Answer::Failed("the request was not answered in time".into()),
        }
    }

    async fn evict(&self, name: &Name, options: &DeleteParams) -> Answer {
        let params = EvictParams { delete_options: Some(options.clone()), ..EvictParams::default() };
        match &self.pods(name).evict(&name.name, &params).await {
            Err(error @ kube::Error::Api(status)) if is_refused_by_budget(status) => {
                Answer::RefusedByBudget(explain(error))
            }
            Err(error) if !is_not_found(error) => Answer::Failed(explain(error)),
            _ => Answer::Accepted,
        }
    }

    async fn delete(&self, name: &Name, options: &DeleteParams) -> Answer {
        let record = |shortcut| self.attempts.lock().shortcuts.add(shortcut, name.clone());
        match &self.pods(name).delete(&name.name, options).await {
            Ok(_) => record(Shortcut::Deleted),
            Err(error) if is_not_found(error) => {}
            Err(error) => {
                if matches!(error, kube::Error::Api(status) if status.code == 403) {
                    record(Shortcut::DeletionForbidden);
                }
                return Answer::Failed(format!("deleting it instead has failed too: {}", explain(error)));
            }
        }
        Answer::Accepted
    }

    fn pods(&self, name: &Name) -> Api<core::Pod> {
        Api::namespaced(self.connection.client.clone(), &name.namespace)
    }
}

/// Describes a refusal, including its causes. Only the causes name the PodDisruptionBudget.
fn explain(error: &kube::Error) -> String {
    let details = if let kube::Error::Api(status) = error { status.details.as_ref() } else { None };
    let causes = details.into_iter().flat_map(|details| &details.causes).map(|cause| cause.message.clone());
    sanitize(&std::iter::once(describe(error)).chain(causes).collect::<Vec<_>>().join(" "), REFUSAL_BYTES)
}
