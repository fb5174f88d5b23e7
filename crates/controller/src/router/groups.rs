//! Which change wakes which MachineSet or MachineDeployment.

use kube::{Resource, ResourceExt};
use machinist_api::{Machine, MachineDeployment, MachineSet, Name, keys};

use super::{Router, cluster_of, referrers, unregistered::wake_for, wake_changed};
use crate::{
    cache::{Cached, Change, Decoded, Key},
    group::Group,
    meta::{MetaExt, only_version_differs},
    provider::{GroupKind, ProviderObject},
    queue::Queue,
};

impl Router {
    pub(crate) fn set_changed(&self, change: Change<MachineSet>) {
        let Change::Object { name, before, after } = change else { return self.all_groups_changed() };
        let recheck = wake_for(before.as_ref(), after.as_ref());
        recheck(&self.unregistered.sets, name.clone());
        self.group_changed(before.as_ref(), after.as_ref());
        wake_changed(&self.set_queue, name, before.as_ref(), after.as_ref());
        for deployment in
            before.iter().chain(&after).filter_map(MetaExt::controller_name::<MachineDeployment>)
        {
            recheck(&self.unregistered.deployments, deployment.clone());
            self.deployment_queue.wake(deployment);
        }
        if let Some(set) = newly_free(before.as_ref(), after.as_ref()) {
            self.deployment_queue.wake_all(self.deployments.names(&Key::Cluster(set.cluster_name())));
        }
    }

    pub(crate) fn deployment_changed(&self, change: Change<MachineDeployment>) {
        let Change::Object { name, before, after } = change else { return self.all_groups_changed() };
        wake_for(before.as_ref(), after.as_ref())(&self.unregistered.deployments, name.clone());
        self.group_changed(before.as_ref(), after.as_ref());
        wake_changed(&self.deployment_queue, name, before.as_ref(), after.as_ref());
        if !only_status_differs(before.as_ref(), after.as_ref()) {
            before.iter().chain(&after).for_each(|deployment| self.wake_sets_of(deployment));
            let protected = before.as_ref().filter(|it| it.is_annotation_enabled(keys::PROTECT));
            if let Some(cluster) = protected.and_then(cluster_of) {
                self.machine_queue.wake_all(self.machines.names(&Key::Cluster(cluster)));
            }
        }
    }

    pub(crate) fn wake_sets_of(&self, deployment: &impl Resource) {
        self.set_queue.wake_all(self.sets.names(&Key::Owner(deployment.uid().unwrap_or_default())));
    }

    /// A clone that has no Machine yet is its MachineSet's to use or to sweep.
    pub(crate) fn clone_changed(&self, clone: &ProviderObject) {
        self.set_queue.wake_all(clone.owning_sets().map(|owner| Name::of(clone).sibling(&owner.name)));
    }

    pub(super) fn member_changed(&self, before: Option<&Decoded<Machine>>, after: Option<&Decoded<Machine>>) {
        for set in before.into_iter().chain(after).filter_map(MetaExt::controller_name::<MachineSet>) {
            self.deployment_queue
                .wake_all(self.sets.get(&set).and_then(|set| set.controller_name::<MachineDeployment>()));
            self.set_queue.wake(set);
        }
        before
            .into_iter()
            .chain(after)
            .for_each(|machine| self.recheck_machine(machine, wake_for(before, after)));
        if let Some(machine) = newly_free(before, after) {
            self.set_queue.wake_all(self.sets.names(&Key::Cluster(machine.cluster_name())));
        }
    }

    /// Wakes the sets that have templates of this kind, or make clones of it.
    pub(super) fn wake_cloners(&self, kind: &GroupKind) {
        let templates = GroupKind { group: kind.group.clone(), kind: format!("{}Template", kind.kind) };
        self.set_queue.wake_all([kind, &templates].into_iter().flat_map(|kind| referrers(&self.sets, kind)));
    }

    pub(super) fn wake_groups(&self, key: &Key) {
        for set in self.sets.names(key) {
            self.recheck_set(set.clone(), Queue::wake);
            self.set_queue.wake(set);
        }
        self.deployment_queue.wake_all(self.deployments.names(key));
    }

    pub(super) fn all_groups_changed(&self) {
        self.recheck_everything();
        self.set_queue.wake_all(self.sets.all().map(|set| Name::of(&set)));
        self.deployment_queue.wake_all(self.deployments.all().map(|deployment| Name::of(&deployment)));
    }

    fn group_changed<G: Group>(&self, before: Option<&Decoded<G>>, after: Option<&Decoded<G>>) {
        let Some(cluster) = before.or(after).and_then(Decoded::valid).map(|group| group.cluster_name())
        else {
            return;
        };
        if self.clusters.get(&cluster).is_some_and(|it| it.is_deleting()) {
            self.cluster_queue.wake(cluster.clone());
        }
        if !only_status_differs(before, after) {
            self.recheck_unjoined(cluster);
        }
    }
}

/// The object, if it has no controller and the change may let some group adopt it.
fn newly_free<'a, K: Cached>(before: Option<&Decoded<K>>, after: Option<&'a Decoded<K>>) -> Option<&'a K> {
    let free = after?.valid().filter(|object| object.controller().is_none())?;
    (!only_status_differs(before, after)).then_some(free)
}

pub(super) fn only_status_differs<K: Cached>(
    before: Option<&Decoded<K>>,
    after: Option<&Decoded<K>>,
) -> bool {
    before.zip(after).is_some_and(|(before, after)| only_version_differs(before.meta(), after.meta()))
}
