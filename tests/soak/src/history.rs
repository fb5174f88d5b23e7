//! What the watches have shown of each object.

use std::{collections::HashMap, sync::Arc};

use machinist_testkit::{Mark, Object, kinds::Kind, node::INSTANCE_LABEL};
use parking_lot::Mutex;

/// It names a Machine that is to be the next to go from its group.
pub(crate) const DELETE_MACHINE: &str = "cluster.x-k8s.io/delete-machine";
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
    /// It had [`DELETE_MACHINE`].
    pub was_chosen: bool,
    /// The revision at which it reached each.
    pub marks: HashMap<Mark, u64>,
}

impl History {
    pub(crate) fn note(&self, kind: Kind, mark: Mark, object: &Object) {
        let mut traces = self.0.lock();
        let trace = traces.entry(object.uid().into()).or_insert_with(|| Trace {
            kind,
            name: object.name().into(),
            instance: object.label(INSTANCE_LABEL).map(Into::into),
            group: object.label(DEPLOYMENT_LABEL).map(Into::into),
            was_chosen: false,
            marks: HashMap::new(),
        });
        trace.was_chosen |= mark == Mark::Deleting && object.is_annotated(DELETE_MACHINE);
        trace.marks.insert(mark, object.revision());
    }

    pub(crate) fn traces(&self) -> Vec<Trace> {
        self.0.lock().values().cloned().collect()
    }

    pub(crate) fn has_survivors(&self) -> bool {
        self.0.lock().values().any(|trace| trace.at(Mark::Gone).is_none())
    }
}

impl Trace {
    pub(crate) fn at(&self, mark: Mark) -> Option<u64> {
        self.marks.get(&mark).copied()
    }
}
