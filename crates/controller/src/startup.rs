//! From settings to running reconcilers.

use std::sync::Arc;

use kube::{Api, api::PostParams, runtime::watcher};
use machinist_actuator::Notifications;
use machinist_api::{Cluster, Name, cluster::ClusterSpec};
use tokio::task::JoinSet;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    Context, Controller, Settings, access,
    builtin::Orphans,
    cache::{Cache, Cached, Change},
    client,
    cluster::Clusters,
    debt::tombstone::Tombstones,
    error::{describe, is_absent},
    machine::Machines,
    machine_deployment::MachineDeployments,
    machine_set::MachineSets,
    provider::GroupKind,
    queue::{Queue, Reconciler},
    router::Router,
    settings::Options,
    unregistered::{LoneMachines, Unregistered},
    v1beta1,
};

/// Why the controller cannot start, in one line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(String);

/// Reconciles until `shutdown` completes, then finishes the passes in flight.
pub async fn run(settings: Settings, shutdown: impl Future<Output = ()>) -> Result<(), StartError> {
    let stop = CancellationToken::new();
    let mut serving = std::pin::pin!(serve(settings, &stop));
    tokio::select! {
        outcome = &mut serving => return outcome,
        () = shutdown => stop.cancel(),
    }
    serving.await
}

async fn serve(mut settings: Settings, stop: &CancellationToken) -> Result<(), StartError> {
    let (namespace, mut options) = (settings.namespace.clone().unwrap_or_default(), Options::from(&settings));
    if options.is_dry_run && !options.is_companion() {
        return Err(StartError("a dry run writes nothing, so it needs --controllers=unregistered".into()));
    }
    if let Some(name) =
        settings.local_cluster.as_ref().filter(|it| !namespace.is_empty() && it.namespace != namespace)
    {
        return Err(StartError(format!("the local cluster {name} is outside the namespace {namespace}")));
    }

    let mut client = client::connect(settings.config.clone())
        .map_err(|error| StartError(format!("cannot use the kubeconfig: {}", describe(&error))))?;
    options.is_v1beta1 = access::serves_only_v1beta1(&client, &namespace).await.map_err(StartError)?;
    if options.is_v1beta1 {
        client = v1beta1::client(client);
    }
    access::check(&client, &namespace, &options, &settings.builtins).await.map_err(StartError)?;
    if let Some(name) = settings.local_cluster.as_ref().filter(|_| options.runs(Controller::Cluster)) {
        ensure_local_cluster(&client, name).await?;
    }

    let notifications: Vec<_> = settings
        .builtins
        .iter_mut()
        .filter_map(|it| Some((GroupKind::from(&it.resource), it.notifications.take()?)))
        .collect();
    let local = settings.local_cluster.map(|name| (name, settings.config));
    let context = Arc::new(Context::new(client, &namespace, local, settings.builtins, options, stop.clone()));
    let _watches = watch(&context, &namespace, notifications);
    // A pass that cannot see the Clusters or the CRDs could miss a reason not to destroy.
    let filled = async {
        tokio::try_join!(
            context.machines.store().wait_until_ready(),
            context.sets.store().wait_until_ready(),
            context.deployments.store().wait_until_ready(),
            context.clusters.store().wait_until_ready(),
            async {
                if context.options.is_companion() {
                    Ok(())
                } else {
                    context.tombstones.store().wait_until_ready().await
                }
            },
            context.providers.crds.store().wait_until_ready(),
        )
    };
    if stop.run_until_cancelled(filled).await.is_some() {
        let Options { controllers, is_dry_run, is_v1beta1, .. } = &context.options;
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            ?controllers,
            dry_run = is_dry_run,
            v1beta1 = is_v1beta1,
            "started"
        );
        reconcilers(&context).join_all().await;
        context.events.flush().await;
    }
    Ok(())
}

fn watch(
    context: &Context,
    namespace: &str,
    notifications: Vec<(GroupKind, Notifications)>,
) -> Vec<AbortOnDropHandle<()>> {
    let (router, own_namespace) = (&context.router, context.client.default_namespace());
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
    let actuators = context.builtins.iter().filter_map(|builtin| builtin.actuator.clone());
    for ((group_kind, queue), actuator) in router.builtin_queues.iter().zip(actuators) {
        if let Some(kind) = context.providers.pinned(group_kind) {
            let orphans = Orphans { context: context.clone(), kind: kind.clone(), actuator };
            crew.add(Controller::Machine, queue, orphans, &kind.objects);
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
            self.running.spawn(queue.run(reconciler, cache, self.context));
        } else {
            queue.close();
        }
    }
}

async fn ensure_local_cluster(client: &kube::Client, name: &Name) -> Result<(), StartError> {
    let clusters = Api::<Cluster>::namespaced(client.clone(), &name.namespace);
    // Upstream's schema refuses an empty spec.
    let cluster = Cluster::new(&name.name, ClusterSpec { paused: Some(false), ..ClusterSpec::default() });
    let outcome = match clusters.get_metadata(&name.name).await {
        Err(error) if is_absent(&error) => clusters.create(&PostParams::default(), &cluster).await.map(drop),
        other => other.map(drop),
    };
    match outcome {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        Ok(()) | Err(kube::Error::SerdeError(_)) => Ok(()),
        Err(error) => Err(StartError(format!("cannot create Cluster {name}: {}", describe(&error)))),
    }
}
