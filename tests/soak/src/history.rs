//! What the watches have shown of each object.

use std::{collections::HashMap, sync::Arc};

use machinist_testkit::{Milestone, Object, kinds::Kind, manifests::DEPLOYMENT_LABEL, node::INSTANCE_LABEL};
use parking_lot::Mutex;
use serde_json::Value;

#[derive(Clone, Default)]
pub(crate) struct History {
    /// By UID.
    traces: Arc<Mutex<HashMap<String, Trace>>>,
    /// By the name of a Machine or a MachineDeployment.
    intents: Arc<Mutex<HashMap<String, Intent>>>,
}

/// Why a Machine may be deleted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Intent {
    /// A user asked for that.
    Delete,
    /// The Machine is broken.
    Repair,
    /// The Machine works, so its replacement must be available first.
    Replace,
}

#[derive(Clone)]
pub(crate) struct Trace {
    pub kind: Kind,
    pub name: String,
    /// The ID of the instance that a Node or a Pod runs on.
    pub instance: Option<String>,
    /// A Machine's MachineDeployment.
    pub group: Option<String>,
    /// What allowed a Machine's deletion at the time when it began.
    pub intent: Option<Intent>,
    /// A Pod's deletion came from the Eviction API.
    pub was_evicted: bool,
    /// The revision at which the object reached each milestone.
    pub milestones: HashMap<Milestone, u64>,
}

impl History {
    /// Call this before the action that leads to the deletion of a Machine, or of a whole group.
    pub(crate) fn expect_deletion(&self, name: &str, intent: Intent) {
        self.intents.lock().insert(name.into(), intent);
    }

    pub(crate) fn note(&self, kind: Kind, milestone: Milestone, object: &Value) {
        let mut traces = self.traces.lock();
        let trace = traces.entry(object.uid().into()).or_insert_with(|| Trace {
            kind,
            name: object.name().into(),
            instance: object.label(INSTANCE_LABEL).map(Into::into),
            group: object.label(DEPLOYMENT_LABEL).map(Into::into),
            intent: None,
            was_evicted: false,
            milestones: HashMap::new(),
        });
        if milestone == Milestone::Deleting {
            let intents = self.intents.lock();
            trace.intent =
                trace.group.iter().chain([&trace.name]).find_map(|name| intents.get(name)).copied();
            trace.was_evicted = object.status_reason("DisruptionTarget") == "True/EvictionByEvictionAPI";
        }
        trace.milestones.insert(milestone, object.revision());
    }

    pub(crate) fn traces(&self) -> Vec<Trace> {
        self.traces.lock().values().cloned().collect()
    }

    pub(crate) fn has_remaining_objects(&self) -> bool {
        self.traces.lock().values().any(|trace| trace.at(Milestone::Gone).is_none())
    }
}

impl Trace {
    pub(crate) fn at(&self, milestone: Milestone) -> Option<u64> {
        self.milestones.get(&milestone).copied()
    }
}
