//! The diagnosis of one Machine: its controller, its progress, what blocks it, and which commands can help.

use machinist_api::{Name, ProviderRef, condition::reasons};
use machinist_controller::internal::pause;
use machinist_runtime::meta::MetaExt;
use serde::Serialize;

use super::{
    Query,
    blocker::Blocker,
    controller::{ControllerKind, ControllerStatus},
    reader::{MachineSnapshot, Reader},
    steps::{self, StepRow},
    suggestions::{self, Suggestion, WorkloadCluster},
};

#[derive(PartialEq, Serialize)]
pub(super) struct Diagnosis {
    pub machine: Name,
    pub cluster: String,
    pub node: Option<String>,
    pub infrastructure: ProviderRef,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    pub controller: ControllerStatus,
    /// Why the Machine is paused. `None` if it is not paused.
    pub paused: Option<String>,
    pub steps: Vec<StepRow>,
    #[serde(rename = "hold")]
    pub blocker: Option<Blocker>,
    /// The safest command comes first.
    #[serde(rename = "remedies")]
    pub suggestions: Vec<Suggestion>,
    /// What could not be read, and why.
    pub notes: Vec<String>,
}

impl Diagnosis {
    /// Reads the workload cluster only if the Machine waits for a drain.
    pub(super) async fn read(reader: &Reader, snapshot: &MachineSnapshot, query: &Query) -> Self {
        let machine = &*snapshot.machine;
        let (controller, blocker) = (ControllerStatus::of(snapshot), Blocker::of(machine));
        let mut notes = Vec::new();
        if let Err(error) = &snapshot.cluster {
            notes.push(format!("{error}; the Cluster may be paused"));
        }

        let is_local =
            controller.kind == ControllerKind::Machinist && snapshot.has_local_cluster_conditions();
        let mut workload = WorkloadCluster { is_local, drain_blockers: None };
        if machine.is_deleting() && blocker.as_ref().is_some_and(|it| it.reason == reasons::DRAINING_NODE) {
            match reader.drain_blockers(snapshot, is_local).await {
                Ok(found) => workload.drain_blockers = Some(found),
                Err(error) => notes.push(format!(
                    "the Pods and PodDisruptionBudgets that block the drain are unknown: {error}"
                )),
            }
        }

        Self {
            machine: Name::of(machine),
            cluster: machine.spec.cluster_name.clone(),
            node: snapshot.node_name().map(String::from),
            infrastructure: machine.spec.infrastructure_ref.clone(),
            provider_id: machine.spec.provider_id.as_ref().map(|id| id.as_str().into()),
            paused: pause(machine, snapshot.known_cluster()),
            steps: steps::of(machine, blocker.as_ref()),
            suggestions: suggestions::all(snapshot, query, &controller, blocker.as_ref(), &workload),
            notes,
            controller,
            blocker,
        }
    }
}
