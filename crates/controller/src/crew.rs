//! The watches and the reconcilers of a process that is in charge.

use std::sync::Arc;

use kube::runtime::watcher;
use machinist_actuator::Notifications;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Context, Controller,
    builtin::{Keeper, Orphans},
    cache::{Cache, Cached, Change},
    cluster::{Clusters, local, orphan_objects},
    machine::Machines,
    machine_deployment::MachineDeployments,
    machine_set::MachineSets,
    monitor::Monitor,
    node_deletion::tombstone::Tombstones,
    provider::GroupKind,
    queue::{Queue, Reconciler},
    router::Router,
    settings::Options,
    sweep,
    unregistered::{LoneMachines, Unregistered},
};

/// Reconciles until the context's `shutdown`, and then finishes the passes in flight.
pub(crate) async fn work(
    context: &Arc<Context>,
    notifications: Vec<(GroupKind, Notifications)>,
    monitor: &Monitor,
) {
    let _watches = watch(context, notifications);
    // A pass that cannot see the Clusters or the CRDs could miss a reason not to destroy.
    let filled = async {
        context.machines.wait_for_sync().await;
        context.sets.wait_for_sync().await;
        context.deployments.wait_for_sync().await;
        context.clusters.wait_for_sync().await;
        context.providers.crds.wait_for_sync().await;
        if !context.options.is_companion() {
            context.tombstones.wait_for_sync().await;
        }
    };
    if context.shutdown.run_until_cancelled(filled).await.is_some() {
        let Options { controllers, is_dry_run, is_v1beta1, .. } = &context.options;
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            controllers = Controller::names(controllers),
            dry_run = is_dry_run,
            v1beta1 = is_v1beta1,
            "started"
        );
        monitor.follow(context);
        reconcilers(context).join_all().await;
        context.events.flush().await;
    }
}

fn watch(context: &Context, notifications: Vec<(GroupKind, Notifications)>) -> Vec<AbortOnDropHandle<()>> {
    let (router, namespace, own_namespace) =
        (&context.router, &*context.namespace, context.client.default_namespace());
    let mut watches = vec![
        route(&context.machines, namespace, router, Router::machine_changed),
        route(&context.sets, namespace, router, Router::set_changed),
        route(&context.deployments, namespace, router, Router::deployment_changed),
        route(&context.clusters, namespace, router, Router::cluster_changed),
        context.providers.watch_crds(),
    ];
    if !context.options.is_companion() {
        watches.push(route(&context.drain_rules, namespace, router, Router::drain_rule_changed));
        watches.push(route(&context.tombstones, own_namespace, router, Router::tombstone_changed));
    }
    watches.extend(context.clouds.iter().map(|cloud| cloud.keyring.watch(namespace)));
    let forward = async |router: Router, kind: GroupKind, mut notifications: Notifications| {
        while let Some(name) = notifications.next().await {
            router.object_changed(&kind, name);
        }
    };
    for (kind, notifications) in notifications {
        watches.push(AbortOnDropHandle::new(tokio::spawn(forward(
            context.router.clone(),
            kind,
            notifications,
        ))));
    }
    watches
}

fn route<K: Cached>(
    cache: &Arc<Cache<K>>,
    namespace: &str,
    router: &Router,
    on_change: fn(&Router, Change<K>),
) -> AbortOnDropHandle<()> {
    let router = router.clone();
    cache.spawn(namespace, watcher::Config::default(), move |change| on_change(&router, change))
}

fn reconcilers(context: &Arc<Context>) -> JoinSet<()> {
    let Context { router, machines, sets, deployments, clusters, tombstones, .. } = &**context;
    let (mut crew, own, unregistered) =
        (Crew { context, running: JoinSet::new() }, || context.clone(), &router.unregistered);
    crew.add(Controller::Machine, &router.machine_queue, Machines(own()), machines);
    crew.add(Controller::Machine, &router.tombstone_queue, Tombstones(own()), tombstones);
    crew.add(Controller::MachineSet, &router.set_queue, MachineSets(own()), sets);
    crew.add(Controller::MachineDeployment, &router.deployment_queue, MachineDeployments(own()), deployments);
    crew.add(Controller::Cluster, &router.cluster_queue, Clusters(own()), clusters);
    crew.add(Controller::Unregistered, &unregistered.deployments, Unregistered::new(context), deployments);
    crew.add(Controller::Unregistered, &unregistered.sets, Unregistered::new(context), sets);
    crew.add(Controller::Unregistered, &unregistered.machines, LoneMachines(own()), machines);
    for (group_kind, queue) in router.builtin_queues.iter() {
        let Some(kind) = context.providers.builtin_kind(group_kind) else { continue };
        crew.add(Controller::Machine, queue, Orphans { context: own(), kind: kind.clone() }, &kind.objects);
        if let Some(cloud) = context.cloud(group_kind) {
            let keeper = Keeper { context: own(), cloud: cloud.clone(), kind: kind.clone() };
            crew.add(Controller::Machine, &cloud.keyring.queue, keeper, &cloud.keyring.kept);
        }
    }
    if context.options.runs(Controller::Machine) && !context.clouds.is_empty() {
        crew.running.spawn(sweep::run(own()));
    }
    if context.options.runs(Controller::Cluster) {
        crew.running.spawn(orphan_objects::watch_kinds_in_use(own()));
        if let Some(name) = &context.options.local_cluster {
            crew.running.spawn(local::keep(own(), name.clone()));
        }
    }
    crew.running
}

struct Crew<'a> {
    context: &'a Context,
    running: JoinSet<()>,
}

impl Crew<'_> {
    fn add<R: Reconciler>(
        &mut self,
        part_of: Controller,
        queue: &Arc<Queue>,
        reconciler: R,
        cache: &Arc<Cache<R::Object>>,
    ) {
        if self.context.options.runs(part_of) {
            self.running.spawn(queue.run(part_of, reconciler, cache, self.context));
        } else {
            queue.close();
        }
    }
}
