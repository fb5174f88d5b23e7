//! Evictions: which are worth asking for, given the budgets and earlier answers, and the asking.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, EvictParams, Preconditions},
};
use machinist_api::Name;

use crate::{
    error::{describe, is_absent},
    queue::backoff,
    text::{fit, some_of},
    workload::{Budget, Pod},
};

const AT_ONCE: usize = 10;
/// A pass that is held up in evictions cannot see its timeout or a forced deletion.
const BATCH_DEADLINE: Duration = Duration::from_secs(9);
/// How long the Pod watch gets to show an eviction that was accepted.
const ECHO: Duration = Duration::from_secs(5);
const ANSWER_BYTES: usize = 300;

/// The last answer for each Pod, by its UID.
#[derive(Default)]
pub(super) struct Attempts(HashMap<Option<String>, Attempt>);

struct Attempt {
    /// A change in the Pod or in one of its budgets is a reason to ask again at once.
    versions: Vec<Option<String>>,
    refusal: Option<String>,
    refusals: u32,
    retry_at: Instant,
}

#[derive(Default)]
pub(super) struct Batch {
    /// Lanes run side by side. One budget's Pods share a lane, since the API server makes rivals sleep and retry.
    pub lanes: Vec<Vec<Arc<Pod>>>,
    /// What holds each of the other Pods.
    pub holds: Vec<String>,
    pub retry_in: Option<Duration>,
}

impl Attempts {
    pub(super) fn batch(&self, pods: &[Arc<Pod>], budgets: &[Arc<Budget>], now: Instant) -> Batch {
        let (mut batch, mut charged) = (Batch::default(), BTreeMap::<Name, Vec<Arc<Pod>>>::new());
        for pod in pods {
            let (name, covering) = (Name::of(&**pod), covering(pod, budgets));
            let pending = self.0.get(&pod.uid()).filter(|attempt| {
                now < attempt.retry_at
                    && (attempt.refusal.is_none() || attempt.versions == versions(pod, &covering))
            });
            let sole_budget = covering.first().filter(|_| covering.len() == 1 && pod.is_serving());
            match (pending, sole_budget) {
                (Some(Attempt { refusal: None, .. }), _) => batch.holds.push(stopping(pod)),
                (_, Some(budget))
                    if charged.get(&Name::of(*budget)).map_or(0, Vec::len) >= budget.allowance() =>
                {
                    let (needs, has) = (budget.status.desired_healthy, budget.status.current_healthy);
                    let budget = budget.name_any();
                    batch.holds.push(format!(
                        "Pod {name} is held by PodDisruptionBudget {budget}, which needs {needs} healthy Pods and has {has}"
                    ));
                    continue;
                }
                (Some(Attempt { refusal: Some(why), .. }), _) => {
                    let budgets = some_of(covering.iter().map(|budget| budget.name_any()), " and ");
                    let under = if budgets.is_empty() {
                        budgets
                    } else {
                        format!(", under PodDisruptionBudget {budgets},")
                    };
                    batch.holds.push(format!("Pod {name}{under} cannot be evicted: {why}"));
                }
                (None, Some(budget)) => charged.entry(Name::of(*budget)).or_default().push(pod.clone()),
                (None, None) => batch.lanes.push(vec![pod.clone()]),
            }
            let retry_in = pending.map(|attempt| attempt.retry_at.saturating_duration_since(now));
            batch.retry_in = batch.retry_in.into_iter().chain(retry_in).min();
        }
        batch.lanes.extend(charged.into_values());
        batch
    }

    pub(super) fn note(&mut self, pod: &Pod, budgets: &[Arc<Budget>], refusal: Option<String>, now: Instant) {
        let refusals = self.0.get(&pod.uid()).map_or(0, |earlier| earlier.refusals.saturating_add(1));
        let retry_at = now + if refusal.is_some() { backoff(refusals.saturating_add(2)) } else { ECHO };
        self.0.insert(
            pod.uid(),
            Attempt { versions: versions(pod, &covering(pod, budgets)), refusal, refusals, retry_at },
        );
    }

    /// Forgets all but these Pods.
    pub(super) fn keep(&mut self, pods: &[Arc<Pod>]) {
        self.0.retain(|uid, _| pods.iter().any(|pod| pod.metadata.uid == *uid));
    }
}

pub(super) fn stopping(pod: &Pod) -> String {
    let finalizers = pod.finalizers().join(", ");
    let held =
        if finalizers.is_empty() { finalizers } else { format!(", and has the finalizers {finalizers}") };
    format!("Pod {} is stopping{held}", Name::of(pod))
}

/// Returns each Pod that was answered for, with the refusal if there was one.
pub(super) async fn send(
    client: &Client,
    lanes: Vec<Vec<Arc<Pod>>>,
    grace: Option<u32>,
) -> Vec<(Arc<Pod>, Option<String>)> {
    let lanes = lanes.into_iter().map(|lane| {
        let client = client.clone();
        stream::iter(lane).then(move |pod| evict(client.clone(), pod, grace)).boxed()
    });
    let answers = stream::iter(lanes.collect::<Vec<_>>()).flatten_unordered(AT_ONCE);
    answers.take_until(tokio::time::sleep(BATCH_DEADLINE)).boxed().collect().await
}

async fn evict(
    client: Client,
    pod: Arc<Pod>,
    grace_period_seconds: Option<u32>,
) -> (Arc<Pod>, Option<String>) {
    let (name, preconditions) =
        (Name::of(&*pod), Some(Preconditions { uid: pod.uid(), resource_version: None }));
    let delete_options =
        Some(DeleteParams { grace_period_seconds, preconditions, ..DeleteParams::default() });
    let params = EvictParams { delete_options, ..EvictParams::default() };
    let refusal = match Api::<core::Pod>::namespaced(client, &name.namespace).evict(&name.name, &params).await
    {
        Err(error) if !is_absent(&error) => Some(fit(&explain(&error), ANSWER_BYTES)),
        _ => None,
    };
    (pod, refusal)
}

/// A refusal names its budget only among its causes.
fn explain(error: &kube::Error) -> String {
    let details = if let kube::Error::Api(status) = error { status.details.as_ref() } else { None };
    let causes = details.into_iter().flat_map(|details| &details.causes).map(|cause| cause.message.clone());
    std::iter::once(describe(error)).chain(causes).collect::<Vec<_>>().join(" ")
}

fn covering<'a>(pod: &Pod, budgets: &'a [Arc<Budget>]) -> Vec<&'a Budget> {
    let mut covering: Vec<_> =
        budgets.iter().map(AsRef::as_ref).filter(|budget: &&Budget| budget.covers(pod)).collect();
    covering.sort_by_key(|budget| &budget.metadata.name);
    covering
}

fn versions(pod: &Pod, budgets: &[&Budget]) -> Vec<Option<String>> {
    budgets.iter().map(|budget| budget.resource_version()).chain([pod.resource_version()]).collect()
}
