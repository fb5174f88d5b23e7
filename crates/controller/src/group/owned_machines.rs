//! Which Machines belong to a MachineSet.

use std::{collections::HashSet, sync::Arc};

use kube::{
    ResourceExt,
    api::ListParams,
    core::{Selector, SelectorExt},
};
use machinist_api::{Machine, MachineSet, keys::group::SET_NAME, machine_set::Order};
use machinist_runtime::{
    api::Decoded,
    error::{Error, Result},
    meta::MetaExt,
};

use super::{Group, Hold, Member, Replicas, naming, spec};
use crate::{context::Context, index::Key};

pub(crate) struct OwnedMachines {
    /// The Machines that the set controls and that match its selector, and the Machines that it should adopt.
    pub members: Vec<Arc<Machine>>,
    /// The Machines that the set controls but that no longer match its selector. They do not count as
    /// replicas, and are deleted only when the set is deleted.
    pub non_matching: Vec<Arc<Machine>>,
}

impl OwnedMachines {
    /// Reads the Machines from the cache. That is enough to see that there is nothing to do, and to write a
    /// status.
    pub(crate) fn cached(context: &Context, set: &MachineSet) -> Self {
        let controlled = context.machines.find(&set.as_owner());
        let Ok(selector) = spec::selector(set) else {
            return Self { members: controlled, non_matching: Vec::new() };
        };
        let unowned = context.machines.find(&Key::Unowned(set.cluster_name()));
        let (members, mut non_matching): (Vec<_>, Vec<_>) = controlled
            .into_iter()
            .chain(unowned)
            .partition(|machine| is_member(context, set, &selector, machine));
        non_matching.retain(|machine| set.controls(&**machine));
        Self { members, non_matching }
    }

    /// Lists the members from the API server. Machines are created or deleted only after such a live read.
    pub(crate) async fn fetch(context: &Context, set: &MachineSet) -> Result<Self> {
        let (machines, namespace) = (&context.machines, set.namespace().unwrap_or_default());
        let selector = spec::selector(set).map_err(Error::Failed)?;
        let belongs = |machine: &Decoded<Machine>| {
            machine
                .valid()
                .map_or_else(|| set.controls(machine), |machine| is_member(context, set, &selector, machine))
        };
        let found = machines
            .api
            .list_selected(&namespace, ListParams::default().labels_from(&selector), belongs)
            .await?;
        let members =
            found.into_iter().map(|machine| machines.api.require_valid(machine)).collect::<Result<_>>()?;
        Ok(Self { members, ..Self::cached(context, set) })
    }

    /// Whether a Machine that the set controls also counts as one of its replicas.
    pub(crate) fn counts(context: &Context, set: &MachineSet, machine: &Machine) -> bool {
        spec::selector(set).map_or(true, |selector| is_member(context, set, &selector, machine))
    }

    pub(crate) fn replicas(&self, set: &MachineSet) -> Replicas {
        self.replicas_with_holds(set, |_| None)
    }

    /// `hold` finds the holds that the Machine itself does not show.
    pub(crate) fn replicas_with_holds(
        &self,
        set: &MachineSet,
        hold: impl Fn(&Machine) -> Option<Hold>,
    ) -> Replicas {
        let members = self.members.iter().map(|machine| {
            let member = Member::from(&**machine);
            Member { hold: member.hold.or_else(|| hold(machine)), ..member }
        });
        let order = set.spec.deletion.order.unwrap_or(Order::Random);
        let stored_surplus = set.stored_surplus();
        let desired = if set.is_deleting() { Some(0) } else { set.replicas() };
        Replicas::new(members, desired, order, stored_surplus)
    }

    /// The Machines that `members` names.
    pub(crate) fn named(&self, members: &[Member]) -> Vec<Arc<Machine>> {
        let names: HashSet<_> = members.iter().map(|member| Some(&member.name)).collect();
        self.members
            .iter()
            .filter(|machine| names.contains(&machine.metadata.name.as_ref()))
            .cloned()
            .collect()
    }
}

fn is_member(context: &Context, set: &MachineSet, selector: &Selector, machine: &Machine) -> bool {
    // If the selector does not even match the set's own template, it is wrong, and the set adopts nothing.
    let may_adopt = || {
        machine.controller().is_none()
            && !machine.is_control_plane()
            && !machine.is_deleting()
            && !set.is_deleting()
            && selector.matches(&set.spec.template.metadata.labels)
            && !belongs_to_another_set(context, set, machine)
    };
    machine.spec.cluster_name == set.spec.cluster_name
        && selector.matches(machine.labels())
        && (set.controls(machine) || may_adopt())
}

/// Whether the Machine came from another set that may still adopt it, as happens after a restore from a
/// backup.
fn belongs_to_another_set(context: &Context, set: &MachineSet, machine: &Machine) -> bool {
    let origin = machine.labels().get(SET_NAME).filter(|it| **it != naming::label_value(&set.name_any()));
    origin.is_some_and(|origin| {
        let sets = context.sets.find(&Key::Cluster(set.cluster_name()));
        spec::selects_whole_cluster(set)
            || sets
                .iter()
                .any(|other| !other.is_deleting() && naming::label_value(&other.name_any()) == *origin)
    })
}
