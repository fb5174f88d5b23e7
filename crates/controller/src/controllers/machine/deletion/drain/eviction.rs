//! Choosing which Pods to evict now, based on PodDisruptionBudgets and earlier responses, and sending the
//! eviction requests.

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

use crate::workload::{Pod, PodDisruptionBudget};

const MAX_CONCURRENT: usize = 10;
/// Limits the time that one reconcile spends on evictions. During that time, it cannot notice the drain
/// timeout or a forced deletion.
const BATCH_DEADLINE: Duration = Duration::from_secs(9);
/// How long to wait for the Pod watch to show an accepted eviction, before the eviction is sent again.
const WATCH_DELAY: Duration = Duration::from_secs(5);
const REFUSAL_BYTES: usize = 300;

/// What one drain remembers of its evictions. Keys are UIDs.
#[derive(Default)]
pub(super) struct Attempts {
    /// The Pods that are to be evicted, each with its back-off if it has one.
    pods: HashMap<String, Option<Backoff>>,
    /// The controllers that own an evicted Pod, and how many new Pods each has put on the Node since.
    owners: HashMap<String, u32>,
}

/// Why, and until when, no eviction is sent for a Pod.
struct Backoff {
    cause: Cause,
    count: u32,
    until: Instant,
}

enum Cause {
    /// The eviction was accepted, and the Pod watch does not show it yet.
    Accepted,
    /// The eviction was refused. Holds the message, and the resourceVersions of the Pod and its
    /// PodDisruptionBudgets. If one of those changes, the eviction is retried immediately.
    Refused(String, Vec<Option<String>>),
    /// The Pod replaces an evicted Pod on the same Node, so its controller ignores the cordon. Without a
    /// back-off, evicting and recreating would run in a tight loop.
    Recreated,
}

/// The Pods to evict, sorted by what happens to each Pod next.
#[derive(Default)]
pub(super) struct Batch {
    /// The Pods to evict now. The sequences run in parallel, and each sequence evicts one Pod at a time. The
    /// Pods of one PodDisruptionBudget share a sequence, because the API server makes concurrent evictions
    /// under one PodDisruptionBudget sleep and retry.
    pub sequences: Vec<Vec<Arc<Pod>>>,
    /// The Pods whose eviction was accepted, although the Pod watch does not show it yet.
    pub accepted: Vec<Arc<Pod>>,
    /// For each other Pod, a message that says what blocks its eviction.
    pub blocked: Vec<String>,
    /// The time until the first back-off ends.
    pub retry_in: Option<Duration>,
}

impl Attempts {
    pub(super) fn batch(&self, pods: &[Arc<Pod>], pdbs: &[Arc<PodDisruptionBudget>], now: Instant) -> Batch {
        let (mut batch, mut by_pdb) = (Batch::default(), BTreeMap::<Name, Vec<Arc<Pod>>>::new());
        for pod in pods {
            let (name, covering) = (Name::of(&**pod), covering(pod, pdbs));
            let entry =
                self.pods.get(&uid(pod)).and_then(Option::as_ref).filter(|entry| match &entry.cause {
                    Cause::Refused(_, earlier) if *earlier != versions(pod, &covering) => false,
                    _ => now < entry.until,
                });
            let only_pdb = covering.first().filter(|_| covering.len() == 1 && pod.is_running_and_ready());
            match (entry.map(|entry| &entry.cause), only_pdb) {
                (Some(Cause::Accepted), _) => batch.accepted.push(pod.clone()),
                (Some(Cause::Recreated), _) => batch.blocked.push(format!(
                    "Pod {name} was recreated on the cordoned Node; skip it with a MachineDrainRule or the \
                     label {POD_LABEL}=skip"
                )),
                (_, Some(pdb))
                    if by_pdb.get(&Name::of(*pdb)).map_or(0, Vec::len) >= pdb.disruptions_allowed() =>
                {
                    let (needs, has) = (pdb.status.desired_healthy, pdb.status.current_healthy);
                    let pdb = pdb.name_any();
                    batch.blocked.push(format!(
                        "Pod {name} is blocked by PodDisruptionBudget {pdb}, which needs {needs} healthy \
                         Pods and has {has}"
                    ));
                    continue;
                }
                (Some(Cause::Refused(why, _)), _) => {
                    let pdbs = join_first_few(covering.iter().map(|pdb| pdb.name_any()), " and ");
                    let under =
                        if pdbs.is_empty() { pdbs } else { format!(", under PodDisruptionBudget {pdbs},") };
                    batch.blocked.push(format!("Pod {name}{under} cannot be evicted: {why}"));
                }
                (None, Some(pdb)) => by_pdb.entry(Name::of(*pdb)).or_default().push(pod.clone()),
                (None, None) => batch.sequences.push(vec![pod.clone()]),
            }
            let retry_in = entry.map(|entry| entry.until.saturating_duration_since(now));
            batch.retry_in = batch.retry_in.into_iter().chain(retry_in).min();
        }
        batch.sequences.extend(by_pdb.into_values());
        batch
    }

    /// Records the response to an eviction. `refusal` is `None` if the eviction was accepted.
    pub(super) fn record(
        &mut self,
        pod: &Pod,
        pdbs: &[Arc<PodDisruptionBudget>],
        refusal: Option<String>,
        now: Instant,
    ) {
        let entry = self.pods.entry(uid(pod)).or_default();
        let count = entry.as_ref().map_or(0, |earlier| earlier.count.saturating_add(1));
        *entry = Some(if let Some(why) = refusal {
            Backoff {
                cause: Cause::Refused(why, versions(pod, &covering(pod, pdbs))),
                count,
                until: now + delay(count),
            }
        } else {
            if let Some(owner) = pod.controller() {
                self.owners.entry(owner.uid.clone()).or_default();
            }
            Backoff { cause: Cause::Accepted, count, until: now + WATCH_DELAY }
        });
    }

    /// Starts tracking the new Pods in `pods`, and forgets the Pods that are not in `pods`.
    pub(super) fn track(&mut self, pods: &[Arc<Pod>], now: Instant) {
        let mut earlier = std::mem::take(&mut self.pods);
        for pod in pods {
            let entry = earlier.remove(&uid(pod)).unwrap_or_else(|| {
                let recreations = self.owners.get_mut(&pod.controller()?.uid)?;
                *recreations = recreations.saturating_add(1);
                Some(Backoff { cause: Cause::Recreated, count: 0, until: now + delay(*recreations) })
            });
            self.pods.insert(uid(pod), entry);
        }
    }
}

fn delay(earlier: u32) -> Duration {
    backoff(earlier.saturating_add(2))
}

fn uid(pod: &Pod) -> String {
    pod.uid().unwrap_or_default()
}

/// Sends the evictions. Returns each Pod that got a response in time, with the message if it was refused.
pub(super) async fn send(
    client: &Client,
    sequences: Vec<Vec<Arc<Pod>>>,
    grace: Option<u32>,
) -> Vec<(Arc<Pod>, Option<String>)> {
    let sequences = sequences.into_iter().map(|sequence| {
        let client = client.clone();
        stream::iter(sequence).then(move |pod| evict(client.clone(), pod, grace)).boxed()
    });
    let answers = stream::iter(sequences.collect::<Vec<_>>()).flatten_unordered(MAX_CONCURRENT);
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
        Err(error) if !is_not_found(&error) => Some(sanitize(&explain(&error), REFUSAL_BYTES)),
        _ => None,
    };
    (pod, refusal)
}

/// Describes a refusal, including its causes. Only the causes name the PodDisruptionBudget.
fn explain(error: &kube::Error) -> String {
    let details = if let kube::Error::Api(status) = error { status.details.as_ref() } else { None };
    let causes = details.into_iter().flat_map(|details| &details.causes).map(|cause| cause.message.clone());
    std::iter::once(describe(error)).chain(causes).collect::<Vec<_>>().join(" ")
}

/// The PodDisruptionBudgets that select the Pod, sorted by name.
fn covering<'a>(pod: &Pod, pdbs: &'a [Arc<PodDisruptionBudget>]) -> Vec<&'a PodDisruptionBudget> {
    let mut covering: Vec<_> =
        pdbs.iter().map(AsRef::as_ref).filter(|pdb: &&PodDisruptionBudget| pdb.covers(pod)).collect();
    covering.sort_by_key(|pdb| &pdb.metadata.name);
    covering
}

fn versions(pod: &Pod, pdbs: &[&PodDisruptionBudget]) -> Vec<Option<String>> {
    pdbs.iter().map(|pdb| pdb.resource_version()).chain([pod.resource_version()]).collect()
}
