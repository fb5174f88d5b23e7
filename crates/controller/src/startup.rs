//! From settings to running reconcilers.

use std::sync::Arc;

use kube::{
    Api, Config,
    api::{ApiResource, DynamicObject, ListParams, PostParams},
    runtime::watcher,
};
use machinist_actuator::Notifications;
use machinist_api::{
    Cluster, Machine, MachineDeployment, MachineDrainRule, MachineSet, Name, NodeTombstone,
    cluster::ClusterSpec,
};
use tokio::task::JoinSet;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    Builtin, Context,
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
    router::Router,
};

/// How to run.
#[non_exhaustive]
pub struct Settings {
    /// How to reach the management cluster. Its default namespace is where NodeTombstones are kept.
    pub config: Config,
    /// The only namespace to work in. All of them by default.
    pub namespace: Option<String>,
    /// The Cluster that stands for the management cluster itself. It is created if it is absent.
    pub local_cluster: Option<Name>,
    /// The infrastructure kinds that are built in.
    pub builtins: Vec<Builtin>,
}

impl Settings {
    /// Settings with everything else left at its default.
    pub fn new(config: Config) -> Self {
        Self { config, namespace: None, local_cluster: None, builtins: Vec::new() }
    }
}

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
    let namespace = settings.namespace.clone().unwrap_or_default();
    let client = client::connect(settings.config.clone())
        .map_err(|error| StartError(format!("cannot use the kubeconfig: {}", describe(&error))))?;
    check_access(&client, &namespace, &settings.builtins).await?;
    if let Some(name) = &settings.local_cluster {
        ensure_local_cluster(&client, &namespace, name).await?;
    }

    let notifications: Vec<_> = settings
        .builtins
        .iter_mut()
        .filter_map(|it| Some((GroupKind::from(&it.resource), it.notifications.take()?)))
        .collect();
    let local = settings.local_cluster.map(|name| (name, settings.config));
    let context = Arc::new(Context::new(client, &namespace, local, settings.builtins, stop.clone()));
    let _watches = watch(&context, &namespace, notifications);
    // A pass that cannot see the Clusters or the CRDs could miss a reason not to destroy.
    let filled = async {
        tokio::try_join!(
            context.machines.store().wait_until_ready(),
            context.sets.store().wait_until_ready(),
            context.deployments.store().wait_until_ready(),
            context.clusters.store().wait_until_ready(),
            context.tombstones.store().wait_until_ready(),
            context.providers.crds.store().wait_until_ready(),
        )
    };
    if stop.run_until_cancelled(filled).await.is_some() {
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "started");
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
        route(&context.drain_rules, namespace, router, Router::drain_rule_changed),
        route(&context.tombstones, own_namespace, router, Router::tombstone_changed),
        context.providers.watch_crds(),
    ];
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
    let (router, mut running) = (&context.router, JoinSet::new());
    running.spawn(router.machine_queue.run(Machines(context.clone()), &context.machines, context));
    running.spawn(router.set_queue.run(MachineSets(context.clone()), &context.sets, context));
    running.spawn(router.deployment_queue.run(
        MachineDeployments(context.clone()),
        &context.deployments,
        context,
    ));
    running.spawn(router.cluster_queue.run(Clusters(context.clone()), &context.clusters, context));
    running.spawn(router.tombstone_queue.run(Tombstones(context.clone()), &context.tombstones, context));
    let actuators = context.builtins.iter().filter_map(|builtin| builtin.actuator.clone());
    for ((group_kind, queue), actuator) in router.builtin_queues.iter().zip(actuators) {
        if let Some(kind) = context.providers.pinned(group_kind) {
            let orphans = Orphans { context: context.clone(), kind: kind.clone(), actuator };
            running.spawn(queue.run(orphans, &kind.objects, context));
        }
    }
    running
}

/// A watch would retry in silence, so what can never work is found out here.
async fn check_access(
    client: &kube::Client,
    namespace: &str,
    builtins: &[Builtin],
) -> Result<(), StartError> {
    use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;

    let core = [
        ApiResource::erase::<Cluster>(&()),
        ApiResource::erase::<Machine>(&()),
        ApiResource::erase::<MachineSet>(&()),
        ApiResource::erase::<MachineDeployment>(&()),
        ApiResource::erase::<MachineDrainRule>(&()),
    ];
    let switched_on =
        builtins.iter().filter(|builtin| builtin.actuator.is_some()).map(|builtin| builtin.resource.clone());
    let namespaced = core.into_iter().chain(switched_on).map(|resource| (resource, namespace));
    let others = [
        (ApiResource::erase::<NodeTombstone>(&()), client.default_namespace()),
        (ApiResource::erase::<Crd>(&()), ""),
    ];
    for (resource, namespace) in namespaced.chain(others) {
        let api = match namespace {
            "" => Api::<DynamicObject>::all_with(client.clone(), &resource),
            namespace => Api::namespaced_with(client.clone(), namespace, &resource),
        };
        let ApiResource { plural, api_version, .. } = &resource;
        match api.list_metadata(&ListParams::default().limit(1)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {
                let remedy = "machinist crds | kubectl apply --server-side -f -";
                return Err(StartError(format!(
                    "the cluster does not serve {plural} in {api_version}; run: {remedy}"
                )));
            }
            // A new CRD is still warming up. An object that cannot be decoded is dealt with later.
            Err(kube::Error::Api(status)) if status.code == 429 => {}
            Ok(_) | Err(kube::Error::SerdeError(_)) => {}
            Err(error) => return Err(StartError(format!("cannot list {plural}: {}", describe(&error)))),
        }
    }
    Ok(())
}

async fn ensure_local_cluster(client: &kube::Client, namespace: &str, name: &Name) -> Result<(), StartError> {
    if !namespace.is_empty() && namespace != name.namespace {
        return Err(StartError(format!("the local cluster {name} is outside the namespace {namespace}")));
    }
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
