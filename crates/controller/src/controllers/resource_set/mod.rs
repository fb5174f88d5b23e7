//! ClusterResourceSets. Two reconcilers share the work, so that a cluster that hangs delays no other:
//!
//! - `set.rs` lists a set in the binding of each selected Cluster, and reports what became of it.
//! - `binding.rs` applies the listed sets to one Cluster.

mod apply;
mod binding;
mod manifests;
mod set;
mod sources;
mod watches;

use std::{collections::HashMap, sync::Arc};

use kube::{ResourceExt, runtime::watcher};
use machinist_api::{ClusterResourceSet, ClusterResourceSetBinding, Name};
use machinist_runtime::{
    api::ApiClient,
    cache::Cache,
    controller::{PerObject, Queue},
};
use parking_lot::Mutex;
use sources::{SourceWatch, Sources};

use crate::{
    context::Context,
    controllers::setup::{Registration, Setup},
    index::Key,
    permissions::Permissions,
    settings::{CLUSTER_CONTROLLER, Settings},
};

pub(super) const REGISTRATION: Registration = Registration { name: CLUSTER_CONTROLLER, permissions, start };

const ADDONS: &str = "addons.cluster.x-k8s.io";

struct Reconciler {
    context: Arc<Context>,
    sets: Arc<Cache<ClusterResourceSet, Key>>,
    bindings: Arc<Cache<ClusterResourceSetBinding, Key>>,
    set_queue: Arc<Queue>,
    binding_queue: Arc<Queue>,
    sources: Sources,
    /// Keeps the watches on each set's resources running.
    source_watches: PerObject<Vec<Arc<SourceWatch>>>,
    /// What the last reconcile of each binding found, for each of its sets.
    outcomes: Mutex<HashMap<Name, Vec<Outcome>>>,
}

/// The result of applying one version of one set to one Cluster.
#[derive(Clone, PartialEq)]
struct Outcome {
    set: SetVersion,
    problems: Vec<Problem>,
}

/// A set's UID and generation.
#[derive(Clone, PartialEq)]
struct SetVersion(Option<String>, Option<i64>);

/// Why a resource is not applied.
#[derive(Clone, Debug, PartialEq)]
struct Problem {
    reason: &'static str,
    message: String,
    /// False if fixing the problem causes a watch event.
    needs_retry: bool,
}

impl Problem {
    fn lasting(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), needs_retry: false }
    }

    fn temporary(reason: &'static str, message: String) -> Self {
        Self { reason, message, needs_retry: true }
    }
}

impl SetVersion {
    fn of(set: &ClusterResourceSet) -> Self {
        Self(set.uid(), set.metadata.generation)
    }
}

fn permissions(settings: &Settings, needed: &mut Permissions) {
    let watched = settings.watched_namespace();
    needed.add(watched, ADDONS, "clusterresourcesets", "get list watch patch");
    needed.add(watched, ADDONS, "clusterresourcesets/status", "patch");
    needed.add(watched, ADDONS, "clusterresourcesetbindings", "list watch create patch delete");
    needed.add(watched, "", "configmaps secrets", "list watch patch");
}

fn start(setup: &mut Setup) {
    let (context, set_queue) = (setup.context.clone(), Queue::new());
    let reconciler = Arc::new(Reconciler {
        sets: Cache::indexed(ApiClient::new(&context.client), watches::by_namespace),
        bindings: Cache::indexed(ApiClient::new(&context.client), watches::by_namespace),
        sources: Sources::new(&context.client),
        source_watches: PerObject::new(&set_queue),
        outcomes: Mutex::default(),
        set_queue,
        binding_queue: Queue::new(),
        context: context.clone(),
    });
    watches::subscribe(&reconciler);
    let (namespace, Reconciler { sets, bindings, set_queue, binding_queue, .. }) =
        (context.settings.watched_namespace(), &*reconciler);
    setup.add_task("the watch on ClusterResourceSets", sets.watch(namespace, watcher::Config::default()));
    setup.add_task("the watch on their bindings", bindings.watch(namespace, watcher::Config::default()));

    let controller = setup.controller(&REGISTRATION, sets, set_queue).limit_by_cluster(Name::of).run(
        set::reconcile,
        |set, error, it| it.set_queue.retry_with_backoff(set, error),
        reconciler.clone(),
    );
    setup.add("the ClusterResourceSet controller", controller);
    let controller = setup.controller(&REGISTRATION, bindings, binding_queue).limit_by_cluster(Name::of).run(
        binding::reconcile,
        |binding, error, it| it.binding_queue.retry_with_backoff(binding, error),
        reconciler.clone(),
    );
    setup.add("the ClusterResourceSetBinding controller", controller);
}
