//! Starts the watches and the controllers of the leader, and stops the process if one of them ends.

use std::{future::pending, sync::Arc};

use kube::runtime::watcher;
use machinist_runtime::{
    api::KubeObject,
    cache::{Cache, IndexKey},
    tasks::Tasks,
};

use super::health::HealthState;
use crate::{
    context::Context,
    controllers::{self, Setup},
    settings::CLUSTER_CONTROLLER,
};

/// One watch is renewed this often. If it is overdue, the client replaces the connections of all the other watches too.
const PROBE_SECONDS: u32 = 15;

/// Reconciles until shutdown, and then waits for the running reconciles.
pub(super) async fn run(context: Arc<Context>, health: &HealthState) -> Result<(), String> {
    controllers::prepare(&context).await?;
    // Event handlers are added before the watches start, so that they miss no change.
    let mut setup = Setup::new(context.clone());
    controllers::enabled(&context.settings).for_each(|controller| (controller.start)(&mut setup));
    let mut watches = start_watches(&context);
    tokio::select! {
        biased;
        message = watches.first_to_end() => Err(message),
        result = run_controllers(&context, setup, health) => result,
    }
}

async fn run_controllers(
    context: &Arc<Context>,
    mut setup: Setup,
    health: &HealthState,
) -> Result<(), String> {
    if context.shutdown.run_until_cancelled(wait_for_sync(context)).await.is_none() {
        return Ok(());
    }
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        controllers = context.settings.controllers.join(","),
        dry_run = context.settings.dry_run,
        v1beta1 = context.is_v1beta1,
        "started"
    );
    health.set_leading(context);
    let mut tasks = setup.spawn();
    tokio::select! {
        biased;
        () = context.shutdown.cancelled() => {}
        message = tasks.first_to_end() => return Err(message),
    }
    tasks.join().await;
    context.events.flush().await;
    Ok(())
}

fn start_watches(context: &Arc<Context>) -> Tasks {
    fn watch<K: KubeObject, I: IndexKey>(tasks: &mut Tasks, cache: &Arc<Cache<K, I>>, namespace: &str) {
        let name = format!("the watch on {}", K::plural(cache.dyntype()));
        tasks.spawn(name, cache.watch(namespace, watcher::Config::default()));
    }
    let (mut tasks, namespace) = (Tasks::default(), context.settings.watched_namespace());
    watch(&mut tasks, &context.machines, namespace);
    watch(&mut tasks, &context.sets, namespace);
    watch(&mut tasks, &context.deployments, namespace);
    let probing = watcher::Config::default().timeout(PROBE_SECONDS);
    tasks.spawn("the watch on clusters", context.clusters.watch(namespace, probing));
    tasks.spawn("the watch on CRDs", context.providers.watch_crds());
    if !context.settings.is_companion() {
        watch(&mut tasks, &context.drain_rules, namespace);
        watch(&mut tasks, &context.tombstones, context.client.default_namespace());
        watch(&mut tasks, &context.late_node_watches, context.client.default_namespace());
    }
    if context.settings.runs(CLUSTER_CONTROLLER) {
        watch(&mut tasks, &context.pools, namespace);
    }
    if context.settings.runs_groups() {
        watch(&mut tasks, &context.health_checks, namespace);
        watch(&mut tasks, &context.policies, namespace);
    }
    for (kind, mut notifications) in context.builtins.take_notifications() {
        let providers = context.providers.clone();
        let name = format!("the notifications of the {} actuator", kind.kind);
        tasks.spawn(
            name,
            Box::pin(async move {
                while let Some(name) = notifications.next().await {
                    providers.instance_changed(&kind, name);
                }
                // The channel closes if an actuator drops its `Notifier`. That is allowed, so this task must
                // not end, which would stop the process.
                pending::<()>().await;
            }),
        );
    }
    tasks
}

/// Waits for the shared caches. Without the Clusters or the CRDs, a reconcile could miss a reason not to
/// delete something, such as a pause.
async fn wait_for_sync(context: &Context) {
    context.machines.wait_for_sync().await;
    context.sets.wait_for_sync().await;
    context.deployments.wait_for_sync().await;
    context.clusters.wait_for_sync().await;
    context.providers.crds.wait_for_sync().await;
    if !context.settings.is_companion() {
        context.tombstones.wait_for_sync().await;
        context.late_node_watches.wait_for_sync().await;
    }
    if context.settings.runs(CLUSTER_CONTROLLER) {
        context.pools.wait_for_sync().await;
    }
    if context.settings.runs_groups() {
        context.health_checks.wait_for_sync().await;
        context.policies.wait_for_sync().await;
    }
}
