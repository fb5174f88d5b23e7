//! How a reconciler registers itself with the manager.

use std::sync::Arc;

use futures::future::BoxFuture;
use machinist_runtime::{
    api::KubeObject,
    cache::{Cache, IndexKey},
    controller::{Builder, Queue, Services},
    tasks::Tasks,
};

use crate::{context::Context, node::NodeDeleter, permissions::Permissions, settings::Settings};

/// All that the manager knows of a reconciler.
pub(crate) struct Registration {
    /// The name in `--controllers` that switches it on.
    pub name: &'static str,
    /// Adds the permissions that it needs. They are checked at start, and the chart must grant the same.
    pub permissions: fn(&Settings, &mut Permissions),
    /// Adds its event handlers and its controller.
    pub start: fn(&mut Setup),
}

/// Collects the controllers. They run once the shared caches are synced.
pub(crate) struct Setup {
    pub context: Arc<Context>,
    pub node_deleter: Arc<NodeDeleter>,
    tasks: Vec<(&'static str, BoxFuture<'static, ()>)>,
}

impl Setup {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self { node_deleter: NodeDeleter::new(context.clone()), context, tasks: Vec::new() }
    }

    /// Begins a controller for the objects in `cache`. An object is reconciled when it changes, when it is put in
    /// `queue`, and when a shared cache has been listed again.
    pub(super) fn controller<K: KubeObject, I: IndexKey>(
        &self,
        registration: &Registration,
        cache: &Arc<Cache<K, I>>,
        queue: &Arc<Queue>,
    ) -> Builder<K, I> {
        let Context { clusters, deployments, sets, machines, providers, events, metrics, shutdown, .. } =
            &*self.context;
        for resyncs in [
            &clusters.resyncs,
            &deployments.resyncs,
            &sets.resyncs,
            &machines.resyncs,
            &providers.events.resyncs,
        ] {
            let cache = Arc::downgrade(cache);
            resyncs.subscribe(queue, move |queue, ()| {
                queue.enqueue_all(cache.upgrade().iter().flat_map(|it| it.all_names()));
            });
        }
        let services = Services {
            events: events.clone(),
            metrics: metrics.reconciles.clone(),
            shutdown: shutdown.clone(),
        };
        Builder::new(registration.name, cache, queue, services)
    }

    /// Adds a controller that is ready to run. If it ends before shutdown, the process stops with an error.
    pub(super) fn add(&mut self, name: &'static str, controller: BoxFuture<'static, ()>) {
        self.tasks.push((name, controller));
    }

    /// The same for a task that would run for ever. It is cancelled at shutdown.
    pub(super) fn add_task(&mut self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let shutdown = self.context.shutdown.clone();
        self.add(name, Box::pin(async move { shutdown.run_until_cancelled(task).await.unwrap_or_default() }));
    }

    pub(crate) fn spawn(&mut self) -> Tasks {
        let mut tasks = Tasks::default();
        self.tasks.drain(..).for_each(|(name, task)| tasks.spawn(name, task));
        tasks
    }
}
