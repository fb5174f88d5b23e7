//! What keeps a rollout from deleting a Machine.

use std::sync::Arc;

use machinist_api::Machine;
use machinist_runtime::meta::MetaExt;

use crate::group::{Hold, do_not_disrupt::DoNotDisrupt, policies::Policies};

pub(super) struct Holds<'a> {
    pub do_not_disrupt: &'a mut DoNotDisrupt,
    pub policies: Policies,
}

impl Holds<'_> {
    /// The `replacement` controller decides whose turn it is under the policies. A Machine that never had a Node runs
    /// no Pods, so it needs no turn.
    pub(super) fn of(&self, machine: &Machine) -> Option<(Hold, String)> {
        self.do_not_disrupt.hold(machine).or_else(|| {
            let policy = self.policies.selecting(machine).filter(|_| machine.has_joined())?;
            (!machine.has_rollout_turn())
                .then(|| (Hold::Policy, format!("waiting for DisruptionPolicy {policy}")))
        })
    }

    /// One status line for each thing that holds one of these Machines.
    pub(super) fn lines(&self, machines: &[Arc<Machine>]) -> Vec<String> {
        let waiting = machines.iter().filter(|it| !it.is_deleting() && !it.is_being_replaced());
        waiting.filter_map(|machine| Some(format!("* Held: {}", self.of(machine)?.1))).collect()
    }
}
