//! Predicts how the API server would answer evictions, from the present status of each PodDisruptionBudget.
//!
//! A drain makes no such prediction: it sends every eviction, and the API server decides.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::policy::v1 as policy;
use kube::{Client, ResourceExt};
use machinist_api::Name;
use machinist_runtime::{api::ApiClient, error::Result};
use serde::Serialize;

use super::{PodAction, PodPreview, as_drain_sees};
use crate::workload::PodDisruptionBudget;

/// What PodDisruptionBudgets do to an eviction.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum BudgetVerdict {
    /// The eviction is allowed now.
    Allowed,
    /// Earlier evictions use up the budget. This one is allowed once those Pods are Ready on another Node.
    Delayed,
    /// The eviction is refused, and the drain itself does nothing that would change that.
    Blocked,
}

/// A PodDisruptionBudget, and what it does to the evictions from some Nodes together.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BudgetPreview {
    /// The budget's namespace and name.
    #[serde(flatten)]
    pub name: Name,
    /// How many of the Pods to evict it covers.
    pub evictions: usize,
    /// From its status. It is 0 while the status is out of date.
    pub disruptions_allowed: usize,
    /// From its status.
    pub current_healthy: i64,
    /// From its status.
    pub desired_healthy: i64,
    /// The worst verdict on any of those evictions.
    pub verdict: BudgetVerdict,
}

pub(super) struct Budgets(Vec<Budget>);

struct Budget {
    object: PodDisruptionBudget,
    /// Whether `unhealthyPodEvictionPolicy` is `AlwaysAllow`.
    allows_unhealthy: bool,
}

/// How much of one budget the earlier evictions have used.
#[derive(Default)]
struct Used {
    disruptions: usize,
    /// How many of `disruptions` are of Pods without a controller, which nothing creates again.
    for_good: usize,
}

impl Budgets {
    pub(super) async fn read(client: &Client) -> Result<Self> {
        let listed = ApiClient::<policy::PodDisruptionBudget>::new(client).list_valid("", |_| true).await?;
        listed.iter().map(|it| Budget::new(it)).collect::<Result<_>>().map(Self)
    }

    /// Fills in the budgets and the verdict of each Pod of one Node.
    pub(super) fn judge(&self, pods: &mut [PodPreview]) {
        let mut used = HashMap::new();
        for pod in pods {
            let covering = self.covering(pod);
            pod.budget_verdict = verdict(pod, &covering, &mut used);
            pod.budgets = covering.iter().map(|it| it.object.name_any()).collect();
        }
    }

    /// Like [`judge`](Self::judge), for the Pods of any number of Nodes, with one result for each budget.
    pub(super) fn summarize<'a>(&self, pods: impl IntoIterator<Item = &'a PodPreview>) -> Vec<BudgetPreview> {
        let (mut used, mut previews) = (HashMap::new(), BTreeMap::new());
        for pod in pods {
            let covering = self.covering(pod);
            let Some(verdict) = verdict(pod, &covering, &mut used) else { continue };
            for Budget { object, .. } in covering {
                let preview = previews.entry(Name::of(object)).or_insert_with_key(|name| BudgetPreview {
                    name: name.clone(),
                    evictions: 0,
                    disruptions_allowed: object.disruptions_allowed(),
                    current_healthy: object.status.current_healthy,
                    desired_healthy: object.status.desired_healthy,
                    verdict,
                });
                (preview.evictions, preview.verdict) = (preview.evictions + 1, preview.verdict.max(verdict));
            }
        }
        previews.into_values().collect()
    }

    /// The API server checks no budget for a Pod that is pending or has finished.
    fn covering(&self, pod: &PodPreview) -> Vec<&Budget> {
        let phase = pod.source.whole.status.as_ref().and_then(|status| status.phase.as_deref());
        let is_checked = pod.action == PodAction::Evict && !pod.finished && phase != Some("Pending");
        self.0.iter().filter(|budget| is_checked && budget.object.covers(&pod.source.pod)).collect()
    }
}

impl Budget {
    fn new(whole: &policy::PodDisruptionBudget) -> Result<Self> {
        let policy = whole.spec.as_ref().and_then(|spec| spec.unhealthy_pod_eviction_policy.as_deref());
        Ok(Self { object: as_drain_sees(whole)?, allows_unhealthy: policy == Some("AlwaysAllow") })
    }
}

fn verdict(pod: &PodPreview, covering: &[&Budget], used: &mut HashMap<Name, Used>) -> Option<BudgetVerdict> {
    let Budget { object, allows_unhealthy } = match covering {
        [] => return None,
        [only] => only,
        // The API server refuses to evict a Pod that has several budgets.
        _ => return Some(BudgetVerdict::Blocked),
    };
    let (has, needs) = (object.status.current_healthy, object.status.desired_healthy);
    if !pod.source.pod.is_running_and_ready() && (*allows_unhealthy || needs > 0 && has >= needs) {
        return Some(BudgetVerdict::Allowed);
    }
    let (used, allowed) = (used.entry(Name::of(object)).or_default(), object.disruptions_allowed());
    if used.for_good >= allowed {
        return Some(BudgetVerdict::Blocked);
    }
    used.disruptions += 1;
    used.for_good += usize::from(pod.controller.is_none());
    Some(if used.disruptions <= allowed { BudgetVerdict::Allowed } else { BudgetVerdict::Delayed })
}
