//! Which changes cause a MachineSet to be reconciled.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{Machine, MachineDeployment, MachineSet, Name};
use machinist_runtime::{cache::Change, meta::MetaExt};

use super::Reconciler;
use crate::{
    context::Context,
    group::adoptable,
    index::Key,
    infrastructure::provider::{GroupKind, ObjectChange},
};

pub(super) fn subscribe(reconciler: &Arc<Reconciler>) {
    let Context { deployments, machines, providers, .. } = &*reconciler.context;
    reconciler
        .context
        .on_cluster_change(reconciler, |it, cluster| it.enqueue(&Key::Cluster(cluster.clone())));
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

    /// The object may be a set's template, its control plane, or a clone that has no Machine yet.
    fn provider_object_changed(&self, change: &ObjectChange) {
        self.enqueue(&change.key());
        self.enqueue_in(self.context.clusters.names(&change.key()));
        let owners = change.object.iter().flat_map(|clone| clone.owning_sets());
        self.queue.enqueue_all(owners.map(|owner| change.name.sibling(&owner.name)));
    }

    /// A set may have templates of this kind, make clones of it, or wait for a control plane of it.
    fn provider_kind_changed(&self, kind: &GroupKind) {
        let templates = GroupKind { group: kind.group.clone(), kind: format!("{}Template", kind.kind) };
        self.queue
            .enqueue_all([kind, &templates].into_iter().flat_map(|kind| kind.referrers(&self.context.sets)));
        self.enqueue_in(kind.referrers(&self.context.clusters));
    }

    fn enqueue_in(&self, clusters: Vec<Name>) {
        for cluster in clusters {
            self.enqueue(&Key::Cluster(cluster));
        }
    }

    fn enqueue(&self, key: &Key) {
        self.queue.enqueue_all(self.context.sets.names(key));
    }
}
