//! Which Machines are a MachineSet's.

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

use super::{Group, Member, Roster, naming, spec};
use crate::{context::Context, index::Key};

pub(crate) struct Census {
    /// Those that it controls and selects, and those that it is to adopt.
    pub members: Vec<Arc<Machine>>,
    /// Those that it controls and no longer selects. They do not count, and go only with the set.
    pub strays: Vec<Arc<Machine>>,
}

impl Census {
    /// Enough to find that there is nothing to do, and to write a status.
    pub(crate) fn cached(context: &Context, set: &MachineSet) -> Self {
        let controlled = context.machines.find(&set.as_owner());
        let Ok(selector) = spec::selector(set) else {
            return Self { members: controlled, strays: Vec::new() };
        };
        let free = context.machines.find(&Key::Unowned(set.cluster_name()));
        let (members, mut strays): (Vec<_>, Vec<_>) = controlled
            .into_iter()
            .chain(free)
            .partition(|machine| is_member(context, set, &selector, machine));
        strays.retain(|machine| set.controls(&**machine));
        Self { members, strays }
    }

    /// From the API server. Nothing is created or deleted on the strength of any other count.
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

    /// Whether a Machine that the set controls is a member, and no stray.
    pub(crate) fn counts(context: &Context, set: &MachineSet, machine: &Machine) -> bool {
        spec::selector(set).map_or(true, |selector| is_member(context, set, &selector, machine))
    }

    pub(crate) fn roster(&self, set: &MachineSet) -> Roster {
        let members = self.members.iter().map(|machine| Member::from(&**machine));
        let order = set.spec.deletion.order.unwrap_or(Order::Random);
        let chosen = set.stored_surplus();
        Roster::new(members, if set.is_deleting() { Some(0) } else { set.replicas() }, order, chosen)
    }

    /// The Machines behind `some`, and all the others.
    pub(crate) fn split_off(&self, some: &[Member]) -> (Vec<Arc<Machine>>, Vec<Arc<Machine>>) {
        let names: HashSet<_> = some.iter().map(|member| &member.name).collect();
        self.members.iter().cloned().partition(|machine| names.contains(&machine.name_any()))
    }
}

fn is_member(context: &Context, set: &MachineSet, selector: &Selector, machine: &Machine) -> bool {
    // A selector that does not even match the template says nothing about what to take over.
    let may_adopt = || {
        machine.controller().is_none()
            && !machine.is_control_plane()
            && !machine.is_deleting()
            && !set.is_deleting()
            && selector.matches(&set.spec.template.metadata.labels)
            && !is_anothers(context, set, machine)
    };
    machine.spec.cluster_name == set.spec.cluster_name
        && selector.matches(machine.labels())
        && (set.controls(machine) || may_adopt())
}

/// Whether the Machine came from another set that may yet take it back, as after a restore from a backup.
fn is_anothers(context: &Context, set: &MachineSet, machine: &Machine) -> bool {
    let origin = machine.labels().get(SET_NAME).filter(|it| **it != naming::label_value(&set.name_any()));
    origin.is_some_and(|origin| {
        let sets = context.sets.find(&Key::Cluster(set.cluster_name()));
        spec::selects_whole_cluster(set)
            || sets
                .iter()
                .any(|other| !other.is_deleting() && naming::label_value(&other.name_any()) == *origin)
    })
}
