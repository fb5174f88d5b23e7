//! Reads a group's MachineSets together with their Machines.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{Machine, MachineSet};
use machinist_runtime::{api::Decoded, error::Result};

use super::{Group, OwnedMachines, Replicas};
use crate::{context::Context, index::Key};

pub(crate) struct OwnedSets {
    pub sets: Vec<OwnedSet>,
}

pub(crate) struct OwnedSet {
    pub set: Arc<MachineSet>,
    pub machines: OwnedMachines,
}

impl OwnedSets {
    /// Reads from the cache the sets that are indexed under one of `keys` and that `belongs` accepts.
    pub(crate) fn cached(
        context: &Context,
        keys: &[Key],
        belongs: impl Fn(&Decoded<MachineSet>) -> bool,
    ) -> Self {
        let sets = keys
            .iter()
            .flat_map(|key| context.sets.find(key))
            .filter(|set| belongs(&Decoded::Valid(set.clone())))
            .map(|set| OwnedSet { machines: OwnedMachines::cached(context, &set), set });
        Self { sets: sets.collect() }
    }

    /// Lists from the API server the sets in the group's namespace that `belongs` accepts. Fails if one of
    /// those sets, or one of their Machines, cannot be decoded.
    pub(crate) async fn fetch(
        context: &Context,
        group: &impl Group,
        belongs: impl Fn(&Decoded<MachineSet>) -> bool + Send + Sync,
    ) -> Result<Self> {
        let mut sets = Vec::new();
        for set in context.sets.api.list(&group.namespace().unwrap_or_default(), belongs).await? {
            let set = context.sets.api.require_valid(set)?;
            sets.push(OwnedSet { machines: OwnedMachines::fetch(context, &set).await?, set });
        }
        Ok(Self { sets })
    }

    /// The [members](OwnedMachines::members) of all sets.
    pub(crate) fn machines(&self) -> Vec<Arc<Machine>> {
        self.sets.iter().flat_map(|it| &it.machines.members).cloned().collect()
    }
}

impl OwnedSet {
    pub(crate) fn replicas(&self) -> Replicas {
        self.machines.replicas(&self.set)
    }
}
