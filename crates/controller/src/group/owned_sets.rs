//! Reads a group's MachineSets together with their Machines.

use std::sync::Arc;

use kube::{ResourceExt, api::ListParams};
use machinist_api::{Machine, MachineDeployment, MachineSet, Time, keys};
use machinist_runtime::{api::Decoded, error::Result, meta::MetaExt};

use super::{Group, OwnedMachines, Replicas, revision};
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

    /// Reads from the cache the sets that the group [includes](Group::includes).
    pub(crate) fn cached_of(context: &Context, group: &impl Group) -> Self {
        let key = if group.as_deployment().is_some() {
            group.as_owner()
        } else {
            Key::owner_of(group, group.cluster_name())
        };
        Self::cached(context, &[key], |set| group.includes(set))
    }

    /// Lists from the API server the sets of the group's Cluster that `belongs` accepts. Fails if one of those
    /// sets, or one of their Machines, cannot be decoded.
    pub(crate) async fn fetch(
        context: &Context,
        group: &impl Group,
        belongs: impl Fn(&Decoded<MachineSet>) -> bool + Send + Sync,
    ) -> Result<Self> {
        let mut sets = Vec::new();
        for set in list_sets(context, group, belongs).await? {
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

/// A namespace can hold a thousand Clusters, so this asks only for the sets with the Cluster's label. Every set gets that
/// label at its first reconcile. If a cached set is not in the result, the whole namespace is listed.
async fn list_sets(
    context: &Context,
    group: &impl Group,
    belongs: impl Fn(&Decoded<MachineSet>) -> bool + Send + Sync,
) -> Result<Vec<Decoded<MachineSet>>> {
    let (cache, cluster) = (&context.sets, group.cluster_name());
    let labelled = ListParams::default().labels(&format!("{}={}", keys::CLUSTER_NAME, cluster.name));
    let listed = cache.api.list_selected(&cluster.namespace, labelled, &belongs).await?;
    let cached = cache.find(&Key::Cluster(cluster.clone())).into_iter().map(Decoded::Valid);
    let is_missing =
        |set: Decoded<MachineSet>| belongs(&set) && listed.iter().all(|it| it.uid() != set.uid());
    if cached.chain(cache.undecodable()).any(is_missing) {
        return cache.api.list(&cluster.namespace, &belongs).await;
    }
    Ok(listed)
}

/// The set that creates Machines from the MachineDeployment's template. If several match the template, choosing the
/// largest replaces the fewest Machines.
pub(crate) fn current_set<'a>(
    sets: &'a [OwnedSet],
    deployment: &MachineDeployment,
    now: Time,
) -> Option<&'a OwnedSet> {
    let candidates =
        sets.iter().filter(|it| !it.set.is_deleting() && revision::can_be_current(&it.set, deployment, now));
    candidates.max_by_key(|OwnedSet { set, machines }| {
        let joined = machines.members.iter().filter(|machine| machine.has_joined()).count();
        (set.replicas(), joined, revision::number(&**set), set.created(), set.name_any())
    })
}

impl OwnedSet {
    pub(crate) fn replicas(&self) -> Replicas {
        self.machines.replicas(&self.set)
    }
}
