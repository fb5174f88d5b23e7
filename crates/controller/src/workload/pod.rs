//! The fields of Pods and PodDisruptionBudgets that a drain uses.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::{core::v1 as core, policy::v1 as policy};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use machinist_api::{LabelSelector, replacement::DO_NOT_DISRUPT};
use machinist_runtime::meta::{MetaExt, is_enabled, without_annotations};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{Condition, Watched};

const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

#[derive(Clone, Debug, Deserialize, Resource, Serialize)]
#[resource(inherit = core::Pod)]
#[serde(from = "StoredPod")]
pub(crate) struct Pod {
    pub metadata: ObjectMeta,
    node_name: String,
    claims: Vec<String>,
    grace_period_seconds: Option<i64>,
    is_mirror: bool,
    do_not_disrupt: bool,
    progress: Progress,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
enum Progress {
    NotReady,
    Ready,
    Finished,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredPod {
    metadata: ObjectMeta,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: String,
    termination_grace_period_seconds: Option<i64>,
    volumes: Vec<PodVolume>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodVolume {
    name: String,
    persistent_volume_claim: Option<core::PersistentVolumeClaimVolumeSource>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
    conditions: Vec<Condition>,
}

impl From<StoredPod> for Pod {
    fn from(StoredPod { mut metadata, spec, status }: StoredPod) -> Self {
        let annotations = metadata.annotations.take().unwrap_or_default();
        let is_mirror = annotations.contains_key(MIRROR_ANNOTATION);
        let do_not_disrupt = annotations.get(DO_NOT_DISRUPT).is_some_and(|value| is_enabled(value));
        let pod_name = metadata.name.as_deref().unwrap_or_default();
        let claims = spec.volumes.into_iter().filter_map(|volume| match volume.persistent_volume_claim {
            Some(claim) => Some(claim.claim_name),
            None => volume.ephemeral.map(|_| format!("{pod_name:.253}-{}", volume.name)),
        });
        let is_ready = status.conditions.iter().any(|it| it.type_ == "Ready" && it.status == "True");
        let progress = match &*status.phase {
            "Succeeded" | "Failed" => Progress::Finished,
            "Running" if is_ready => Progress::Ready,
            _ => Progress::NotReady,
        };
        Self {
            claims: claims.collect(),
            metadata,
            node_name: spec.node_name,
            grace_period_seconds: spec.termination_grace_period_seconds,
            is_mirror,
            do_not_disrupt,
            progress,
        }
    }
}

impl Pod {
    /// Whether this is a `DaemonSet` Pod or a mirror Pod. Such a Pod would be recreated on the Node at once
    /// if it were evicted.
    pub(crate) fn is_daemon_set_or_mirror(&self) -> bool {
        self.is_mirror || self.controller().is_some_and(|owner| owner.kind == "DaemonSet")
    }

    /// Whether a drain may wait for the Pod or must know its volumes, or the Pod keeps a drain from starting.
    pub(crate) fn matters_to_drain(&self) -> bool {
        !self.is_daemon_set_or_mirror() || !self.claims.is_empty() || self.do_not_disrupt
    }

    /// Whether the Pod has the annotation `do-not-disrupt`, and has neither finished nor been deleted.
    pub(crate) fn must_not_be_disrupted(&self) -> bool {
        self.do_not_disrupt && !self.has_finished() && !self.is_deleting()
    }

    pub(crate) fn node_name(&self) -> &str {
        &self.node_name
    }

    /// The grace period that the Pod is terminating with, or would get. The API server sets one on every Pod.
    pub(crate) fn grace_period(&self) -> Duration {
        let seconds = self.metadata.deletion_grace_period_seconds.or(self.grace_period_seconds);
        Duration::from_secs(seconds.and_then(|it| it.try_into().ok()).unwrap_or(0))
    }

    pub(crate) fn has_finished(&self) -> bool {
        self.progress == Progress::Finished
    }

    /// Whether the Pod is Running and Ready. Evicting such a Pod always counts against its
    /// PodDisruptionBudget. For any other Pod, only the API server can tell whether the eviction is allowed.
    pub(crate) fn is_running_and_ready(&self) -> bool {
        self.progress == Progress::Ready
    }

    /// The names of the Pod's persistent volume claims, including the claims of ephemeral volumes.
    pub(crate) fn claims(&self) -> &[String] {
        &self.claims
    }
}

#[derive(Clone, Debug, Default, Deserialize, Resource, Serialize)]
#[resource(inherit = policy::PodDisruptionBudget)]
#[serde(default)]
pub(crate) struct PodDisruptionBudget {
    #[serde(deserialize_with = "without_annotations")]
    pub metadata: ObjectMeta,
    spec: PodDisruptionBudgetSpec,
    pub status: PodDisruptionBudgetStatus,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
struct PodDisruptionBudgetSpec {
    selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodDisruptionBudgetStatus {
    observed_generation: Option<i64>,
    disruptions_allowed: i64,
    disrupted_pods: BTreeMap<String, Option<String>>,
    pub current_healthy: i64,
    pub desired_healthy: i64,
}

impl Watched for PodDisruptionBudget {}

impl PodDisruptionBudget {
    pub(crate) fn covers(&self, pod: &Pod) -> bool {
        self.metadata.namespace == pod.metadata.namespace
            && self.spec.selector.as_ref().is_some_and(|selector| selector.matches(pod.labels()))
    }

    /// How many Ready Pods may be evicted now. Returns 0 while the status is out of date.
    pub(crate) fn disruptions_allowed(&self) -> usize {
        if self.has_current_status() { self.status.disruptions_allowed.try_into().unwrap_or(0) } else { 0 }
    }

    /// How many healthy Pods are left after the evictions that it allows or has just allowed. Unlike `currentHealthy`,
    /// this stays the same while drains take turns, so the status of the Machines that wait need not be written again.
    pub(crate) fn remaining_healthy(&self) -> i64 {
        let PodDisruptionBudgetStatus { current_healthy, desired_healthy, disrupted_pods, .. } = &self.status;
        let is_in_use = self.disruptions_allowed() > 0 || !disrupted_pods.is_empty();
        *if is_in_use { current_healthy.min(desired_healthy) } else { current_healthy }
    }

    /// Whether enough Pods would stay healthy if this many Ready Pods were lost.
    pub(crate) fn can_lose(&self, ready_pods: usize) -> bool {
        self.has_current_status()
            && self.status.current_healthy >= self.status.desired_healthy
            && ready_pods <= self.disruptions_allowed()
    }

    fn has_current_status(&self) -> bool {
        self.status.observed_generation >= self.metadata.generation
    }
}
