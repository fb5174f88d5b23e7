//! Which changes cause a set or a binding to be reconciled.

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use machinist_api::{ClusterResourceSet, ClusterResourceSetBinding, Name};
use machinist_runtime::cache::Change;

use super::Reconciler;
use crate::index::Key;

pub(super) fn by_namespace(object: &impl Resource) -> Vec<Key> {
    vec![Key::Namespace(object.namespace().unwrap_or_default())]
}

pub(super) fn subscribe(reconciler: &Arc<Reconciler>) {
    let Reconciler { context, sets, bindings, sources, .. } = &**reconciler;
    context.on_cluster_change(reconciler, |it, cluster| {
        it.binding_queue.enqueue(cluster.clone());
        it.enqueue_sets_in(&cluster.namespace);
    });
    context.workloads.events.connections.subscribe(reconciler, |it, cluster| {
        it.binding_queue.enqueue(cluster.clone());
    });
    sets.changes.subscribe(reconciler, Reconciler::set_changed);
    sets.resyncs.subscribe(reconciler, |it, ()| it.binding_queue.enqueue_all(it.bindings.all_names()));
    bindings.changes.subscribe(reconciler, Reconciler::binding_changed);
    bindings.resyncs.subscribe(reconciler, |it, ()| it.set_queue.enqueue_all(it.sets.all_names()));
    sources.changes.subscribe(reconciler, |it, (namespace, resource)| {
        for set in it.sets.find(&Key::Namespace(namespace.clone())) {
            if set.spec.resources.contains(resource) {
                it.set_queue.enqueue(Name::of(&*set));
                it.enqueue_bindings_of(&Name::of(&*set));
            }
        }
    });
}

impl Reconciler {
    fn set_changed(&self, change: &Change<ClusterResourceSet>) {
        if !change.is_status_only() {
            self.enqueue_bindings_of(&change.name);
        }
    }

    fn binding_changed(&self, change: &Change<ClusterResourceSetBinding>) {
        if change.after.is_none() {
            self.outcomes.lock().remove(&change.name);
        }
        self.enqueue_sets_in(&change.name.namespace);
    }

    pub(super) fn enqueue_sets_in(&self, namespace: &str) {
        self.set_queue.enqueue_all(self.sets.names(&Key::Namespace(namespace.into())));
    }

    fn enqueue_bindings_of(&self, set: &Name) {
        let bindings = self.bindings.find(&Key::Namespace(set.namespace.clone()));
        let listing = bindings.iter().filter(|binding| binding.record_of(&set.name).is_some());
        self.binding_queue.enqueue_all(listing.map(|binding| Name::of(&**binding)));
    }
}
