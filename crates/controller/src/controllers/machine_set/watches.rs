//! Which changes cause a MachineSet to be reconciled.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{Machine, MachineDeployment, MachineSet};
use machinist_runtime::{cache::Change, meta::MetaExt};

use super::Reconciler;
use crate::{
    context::Context,
    group::adoptable,
    index::Key,
    infrastructure::provider::{GroupKind, ObjectChange},
};

pub(super) fn subscribe(reconciler: &Arc<Reconciler>) {
    let Context { clusters, deployments, machines, providers, .. } = &*reconciler.context;
    clusters.changes.subscribe(reconciler, |it, change| it.enqueue(&Key::Cluster(change.name.clone())));
    deployments.changes.subscribe(reconciler, Reconciler::deployment_changed);
    machines.changes.subscribe(reconciler, Reconciler::machine_changed);
    providers.events.objects.subscribe(reconciler, Reconciler::provider_object_changed);
    providers.events.kinds.subscribe(reconciler, Reconciler::provider_kind_changed);
}

impl Reconciler {
    fn deployment_changed(&self, change: &Change<MachineDeployment>) {
        if !change.is_status_only() {
            change.versions().filter_map(ResourceExt::uid).for_each(|uid| self.enqueue(&Key::Owner(uid)));
        }
    }

    fn machine_changed(&self, change: &Change<Machine>) {
        self.queue.enqueue_all(change.versions().filter_map(MetaExt::controller_name::<MachineSet>));
        if let Some(machine) = adoptable(change) {
            self.enqueue(&Key::Cluster(machine.cluster_name()));
        }
    }

    /// The object may be a set's template, or a clone that has no Machine yet.
    fn provider_object_changed(&self, change: &ObjectChange) {
        self.enqueue(&change.key());
        let owners = change.object.iter().flat_map(|clone| clone.owning_sets());
        self.queue.enqueue_all(owners.map(|owner| change.name.sibling(&owner.name)));
    }

    /// A set may have templates of this kind, or make clones of it.
    fn provider_kind_changed(&self, kind: &GroupKind) {
        let templates = GroupKind { group: kind.group.clone(), kind: format!("{}Template", kind.kind) };
        self.queue
            .enqueue_all([kind, &templates].into_iter().flat_map(|kind| kind.referrers(&self.context.sets)));
    }

    fn enqueue(&self, key: &Key) {
        self.queue.enqueue_all(self.context.sets.names(key));
    }
}
