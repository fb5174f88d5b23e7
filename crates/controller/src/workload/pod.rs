//! The fields of Pods and PodDisruptionBudgets that a drain uses.

use k8s_openapi::{
    api::{
        core::v1::{self as core, Namespace},
        policy::v1 as policy,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{
    Resource, ResourceExt,
    api::ObjectMeta,
    core::{Selector, SelectorExt},
};
use machinist_runtime::meta::{MetaExt, without_annotations};
use serde::{Deserialize, Deserializer};

use super::{Condition, watch::Watched};

const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = core::Pod)]
#[serde(default)]
pub(crate) struct Pod {
    #[serde(deserialize_with = "with_mirror_annotation_only")]
    pub metadata: ObjectMeta,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PodSpec {
    volumes: Vec<PodVolume>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodVolume {
    name: String,
    persistent_volume_claim: Option<core::PersistentVolumeClaimVolumeSource>,
    ephemeral: Option<serde::de::IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
    conditions: Vec<Condition>,
}

fn with_mirror_annotation_only<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    let mut metadata = ObjectMeta::deserialize(deserializer)?;
    metadata
        .annotations
        .iter_mut()
        .for_each(|annotations| annotations.retain(|key, _| key == MIRROR_ANNOTATION));
    Ok(metadata)
}

impl Pod {
    /// Whether this is a `DaemonSet` Pod or a mirror Pod. Such a Pod would be recreated on the Node at once
    /// if it were evicted.
    pub(crate) fn is_daemon_set_or_mirror(&self) -> bool {
        self.annotations().contains_key(MIRROR_ANNOTATION)
            || self.controller().is_some_and(|owner| owner.kind == "DaemonSet")
    }

    pub(crate) fn has_finished(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }

    /// Whether the Pod is Running and Ready. Evicting such a Pod always counts against its
    /// PodDisruptionBudget. For any other Pod, only the API server can tell whether the eviction is allowed.
    pub(crate) fn is_running_and_ready(&self) -> bool {
        self.status.phase == "Running"
            && self.status.conditions.iter().any(|it| it.type_ == "Ready" && it.status == "True")
    }

    /// The names of the Pod's persistent volume claims, including the claims of ephemeral volumes.
    pub(crate) fn claims(&self) -> impl Iterator<Item = String> {
        self.spec.volumes.iter().filter_map(|volume| match &volume.persistent_volume_claim {
            Some(claim) => Some(claim.claim_name.clone()),
            None => volume.ephemeral.map(|_| format!("{}-{}", self.name_any(), volume.name)),
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = policy::PodDisruptionBudget)]
#[serde(default)]
pub(crate) struct PodDisruptionBudget {
    #[serde(deserialize_with = "without_annotations")]
    pub metadata: ObjectMeta,
    spec: PodDisruptionBudgetSpec,
    pub status: PodDisruptionBudgetStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct PodDisruptionBudgetSpec {
    selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodDisruptionBudgetStatus {
    observed_generation: Option<i64>,
    disruptions_allowed: i64,
    pub current_healthy: i64,
    pub desired_healthy: i64,
}

impl Watched for PodDisruptionBudget {
    fn subscription_key(&self) -> Option<&str> {
        self.metadata.namespace.as_deref()
    }
}

impl PodDisruptionBudget {
    pub(crate) fn covers(&self, pod: &Pod) -> bool {
        let selector = || Selector::try_from(self.spec.selector.clone()?).ok();
        self.metadata.namespace == pod.metadata.namespace
            && selector().is_some_and(|it| it.matches(pod.labels()))
    }

    /// How many Ready Pods may be evicted now. Returns 0 while `status.observedGeneration` is out of date.
    pub(crate) fn disruptions_allowed(&self) -> usize {
        if self.status.observed_generation < self.metadata.generation {
            return 0;
        }
        self.status.disruptions_allowed.try_into().unwrap_or(0)
    }
}

impl Watched for Namespace {
    fn subscription_key(&self) -> Option<&str> {
        self.metadata.name.as_deref()
    }
}
