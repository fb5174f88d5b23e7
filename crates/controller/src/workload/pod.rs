//! The parts of Pods, and of what governs their eviction, that a drain uses.

use k8s_openapi::{
    api::{
        core::v1::{self as core, Namespace},
        policy::v1::PodDisruptionBudget,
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

use super::{Condition, watch::Topical};

const MIRROR: &str = "kubernetes.io/config.mirror";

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
    metadata.annotations.iter_mut().for_each(|annotations| annotations.retain(|key, _| key == MIRROR));
    Ok(metadata)
}

impl Pod {
    /// Whether it comes with the Node: evicted, it would be back at once.
    pub(crate) fn belongs_to_node(&self) -> bool {
        self.annotations().contains_key(MIRROR)
            || self.controller().is_some_and(|owner| owner.kind == "DaemonSet")
    }

    pub(crate) fn has_finished(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }

    /// Whether evicting it is sure to be charged to its budget. For any other, the API server must be asked.
    pub(crate) fn is_serving(&self) -> bool {
        self.status.phase == "Running"
            && self.status.conditions.iter().any(|it| it.type_ == "Ready" && it.status == "True")
    }

    /// The names of its persistent volume claims.
    pub(crate) fn claims(&self) -> impl Iterator<Item = String> {
        self.spec.volumes.iter().filter_map(|volume| match &volume.persistent_volume_claim {
            Some(claim) => Some(claim.claim_name.clone()),
            None => volume.ephemeral.map(|_| format!("{}-{}", self.name_any(), volume.name)),
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = PodDisruptionBudget)]
#[serde(default)]
pub(crate) struct DisruptionBudget {
    #[serde(deserialize_with = "without_annotations")]
    pub metadata: ObjectMeta,
    spec: BudgetSpec,
    pub status: BudgetStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct BudgetSpec {
    selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BudgetStatus {
    observed_generation: Option<i64>,
    disruptions_allowed: i64,
    pub current_healthy: i64,
    pub desired_healthy: i64,
}

impl Topical for DisruptionBudget {
    fn topic(&self) -> Option<&str> {
        self.metadata.namespace.as_deref()
    }
}

impl DisruptionBudget {
    pub(crate) fn covers(&self, pod: &Pod) -> bool {
        let selector = || Selector::try_from(self.spec.selector.clone()?).ok();
        self.metadata.namespace == pod.metadata.namespace
            && selector().is_some_and(|it| it.matches(pod.labels()))
    }

    /// How many serving Pods may be evicted now. None may while its status is behind its spec.
    pub(crate) fn allowance(&self) -> usize {
        if self.status.observed_generation < self.metadata.generation {
            return 0;
        }
        self.status.disruptions_allowed.try_into().unwrap_or(0)
    }
}

impl Topical for Namespace {
    fn topic(&self) -> Option<&str> {
        self.metadata.name.as_deref()
    }
}
