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
use machinist_api::{Name, drain_rule::POD_LABEL};
use machinist_runtime::{
    clock::backoff,
    error::{describe, is_not_found},
    meta::MetaExt,
    text::{join_first_few, sanitize},
};

use crate::workload::{DisruptionBudget, Pod};

const AT_ONCE: usize = 10;
/// A pass that is held up in evictions cannot see its timeout or a forced deletion.
const BATCH_DEADLINE: Duration = Duration::from_secs(9);
/// How long the Pod watch gets to show an eviction that was accepted.
const ECHO: Duration = Duration::from_secs(5);
const ANSWER_BYTES: usize = 300;

/// What one drain remembers of its evictions. Keys are UIDs.
#[derive(Default)]
pub(super) struct Attempts {
    pods: HashMap<String, Option<Pause>>,
    /// The controllers that have lost a Pod to us, and how many they have put on the Node since.
    owners: HashMap<String, u32>,
}

/// Why a Pod is not asked for just now.
struct Pause {
    cause: Cause,
    count: u32,
    until: Instant,
}

enum Cause {
    Accepted,
    /// A change in these versions of the Pod and its budgets is a reason to ask again at once.
    Refused(String, Vec<Option<String>>),
    /// It replaces a Pod that we evicted, so it ignores the cordon. Unpaced, that would go round and round.
    Returned,
}

#[derive(Default)]
pub(super) struct Batch {
    /// Lanes run side by side. One budget's Pods share a lane, since the API server makes rivals sleep and retry.
    pub lanes: Vec<Vec<Arc<Pod>>>,
    /// Evicted, though the watch has yet to show it.
    pub accepted: Vec<Arc<Pod>>,
    /// What holds each of the other Pods.
    pub holds: Vec<String>,
    pub retry_in: Option<Duration>,
}

impl Attempts {
    pub(super) fn batch(&self, pods: &[Arc<Pod>], budgets: &[Arc<DisruptionBudget>], now: Instant) -> Batch {
        let (mut batch, mut charged) = (Batch::default(), BTreeMap::<Name, Vec<Arc<Pod>>>::new());
        for pod in pods {
            let (name, covering) = (Name::of(&**pod), covering(pod, budgets));
            let pause =
                self.pods.get(&uid(pod)).and_then(Option::as_ref).filter(|pause| match &pause.cause {
                    Cause::Refused(_, earlier) if *earlier != versions(pod, &covering) => false,
                    _ => now < pause.until,
                });
            let sole_budget = covering.first().filter(|_| covering.len() == 1 && pod.is_serving());
            match (pause.map(|pause| &pause.cause), sole_budget) {
                (Some(Cause::Accepted), _) => batch.accepted.push(pod.clone()),
                (Some(Cause::Returned), _) => batch.holds.push(format!(
                    "Pod {name} came back in spite of the cordon; a MachineDrainRule or the label {POD_LABEL}=skip would leave it"
                )),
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
                (Some(Cause::Refused(why, _)), _) => {
                    let budgets = join_first_few(covering.iter().map(|budget| budget.name_any()), " and ");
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
            let retry_in = pause.map(|pause| pause.until.saturating_duration_since(now));
            batch.retry_in = batch.retry_in.into_iter().chain(retry_in).min();
        }
        batch.lanes.extend(charged.into_values());
        batch
    }

    pub(super) fn note(
        &mut self,
        pod: &Pod,
        budgets: &[Arc<DisruptionBudget>],
        refusal: Option<String>,
        now: Instant,
    ) {
        let pause = self.pods.entry(uid(pod)).or_default();
        let count = pause.as_ref().map_or(0, |earlier| earlier.count.saturating_add(1));
        *pause = Some(if let Some(why) = refusal {
            Pause {
                cause: Cause::Refused(why, versions(pod, &covering(pod, budgets))),
                count,
                until: now + delay(count),
            }
        } else {
            if let Some(owner) = pod.controller() {
                self.owners.entry(owner.uid.clone()).or_default();
            }
            Pause { cause: Cause::Accepted, count, until: now + ECHO }
        });
    }

    /// Takes in the Pods that are to be evicted now, and forgets all others.
    pub(super) fn follow(&mut self, pods: &[Arc<Pod>], now: Instant) {
        let mut earlier = std::mem::take(&mut self.pods);
        for pod in pods {
            let pause = earlier.remove(&uid(pod)).unwrap_or_else(|| {
                let returns = self.owners.get_mut(&pod.controller()?.uid)?;
                *returns = returns.saturating_add(1);
                Some(Pause { cause: Cause::Returned, count: 0, until: now + delay(*returns) })
            });
            self.pods.insert(uid(pod), pause);
        }
    }
}

fn delay(earlier: u32) -> Duration {
    backoff(earlier.saturating_add(2))
}

fn uid(pod: &Pod) -> String {
    pod.uid().unwrap_or_default()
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
        Err(error) if !is_not_found(&error) => Some(sanitize(&explain(&error), ANSWER_BYTES)),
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

fn covering<'a>(pod: &Pod, budgets: &'a [Arc<DisruptionBudget>]) -> Vec<&'a DisruptionBudget> {
    let mut covering: Vec<_> =
        budgets.iter().map(AsRef::as_ref).filter(|budget: &&DisruptionBudget| budget.covers(pod)).collect();
    covering.sort_by_key(|budget| &budget.metadata.name);
    covering
}

fn versions(pod: &Pod, budgets: &[&DisruptionBudget]) -> Vec<Option<String>> {
    budgets.iter().map(|budget| budget.resource_version()).chain([pod.resource_version()]).collect()
}
