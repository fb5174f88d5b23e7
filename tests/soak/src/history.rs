//! What the watches have shown of each object.

use std::{collections::HashMap, sync::Arc};

use machinist_testkit::{Milestone, Object, kinds::Kind, manifests::DELETE_MACHINE, node::INSTANCE_LABEL};
use parking_lot::Mutex;
use serde_json::Value;

const DEPLOYMENT_LABEL: &str = "cluster.x-k8s.io/deployment-name";

/// By UID.
#[derive(Clone, Default)]
pub(crate) struct History(Arc<Mutex<HashMap<String, Trace>>>);

#[derive(Clone)]
pub(crate) struct Trace {
    pub kind: Kind,
    pub name: String,
    /// The token of the instance that a Node or a Pod runs on.
    pub instance: Option<String>,
    /// A Machine's MachineDeployment.
    pub group: Option<String>,
    /// The Machine had [`DELETE_MACHINE`] when its deletion began.
    pub had_delete_annotation: bool,
    /// The revision at which the object reached each milestone.
    pub milestones: HashMap<Milestone, u64>,
}

impl History {
    pub(crate) fn note(&self, kind: Kind, milestone: Milestone, object: &Value) {
        let mut traces = self.0.lock();
        let trace = traces.entry(object.uid().into()).or_insert_with(|| Trace {
            kind,
            name: object.name().into(),
            instance: object.label(INSTANCE_LABEL).map(Into::into),
            group: object.label(DEPLOYMENT_LABEL).map(Into::into),
            had_delete_annotation: false,
            milestones: HashMap::new(),
        });
        trace.had_delete_annotation |=
            milestone == Milestone::Deleting && object.has_annotation(DELETE_MACHINE);
        trace.milestones.insert(milestone, object.revision());
    }

    pub(crate) fn traces(&self) -> Vec<Trace> {
        self.0.lock().values().cloned().collect()
    }

    pub(crate) fn has_remaining_objects(&self) -> bool {
        self.0.lock().values().any(|trace| trace.at(Milestone::Gone).is_none())
    }
}

impl Trace {
    pub(crate) fn at(&self, milestone: Milestone) -> Option<u64> {
        self.milestones.get(&milestone).copied()
    }
}
