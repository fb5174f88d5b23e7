//! Removes our finalizer from a Secret with cloud credentials once no instance needs the Secret.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, runtime::controller::Action};
use machinist_api::{Name, keys::instance::FINALIZER};
use machinist_runtime::{
    api::Decoded,
    cache::Change,
    controller::{PerObject, Queue, ReconcileError},
    meta::MetaExt,
};

use crate::{
    context::Context,
    controllers::setup::{Registration, Setup},
    infrastructure::{
        builtin::{Builtin, CloudKind, secret_of},
        provider::{ProviderKind, ProviderObject},
    },
    permissions::Permissions,
    settings::{MACHINE_CONTROLLER, Settings},
};

pub(super) const REGISTRATION: Registration = Registration { name: MACHINE_CONTROLLER, permissions, start };

/// There is one reconciler for each enabled cloud.
struct Reconciler {
    context: Arc<Context>,
    queue: Arc<Queue>,
    /// The resource version of each Secret at the time when the objects that use it were last notified.
    notified_version: PerObject<Option<String>>,
    cloud: Arc<CloudKind>,
    kind: Arc<ProviderKind>,
}

fn permissions(settings: &Settings, needed: &mut Permissions) {
    if settings.enabled_builtins().any(Builtin::is_cloud) {
        needed.add(settings.watched_namespace(), "", "secrets", "patch");
    }
}

fn start(setup: &mut Setup) {
    let context = setup.context.clone();
    for cloud in &context.builtins.clouds {
        let (Some(kind), queue) = (context.providers.builtin_kind(&cloud.kind), Queue::new()) else {
            continue;
        };

        let reconciler = Reconciler {
            context: context.clone(),
            notified_version: PerObject::new(&queue),
            queue: queue.clone(),
            cloud: cloud.clone(),
            kind: kind.clone(),
        };
        let reconciler = Arc::new(reconciler);
        kind.objects.changes.subscribe(&reconciler, Reconciler::object_changed);
        kind.objects.resyncs.subscribe(&reconciler, |it, ()| it.enqueue_all());
        let controller = setup.controller(&REGISTRATION, &cloud.credentials.secrets, &queue).run(
            reconcile,
            error_policy,
            reconciler,
        );
        setup.add("the controller for credentials Secrets", controller);
        setup.add_task(
            "the watch on credentials Secrets",
            cloud.credentials.watch(context.settings.watched_namespace()),
        );
    }
}

async fn reconcile(secret: Arc<Secret>, reconciler: Arc<Reconciler>) -> Result<Action, ReconcileError> {
    let (name, objects) = (Name::of(&*secret), reconciler.kind.objects.synced().await?);
    let needs_secret = |object: &Decoded<ProviderObject>| {
        let refers_to_secret =
            |it: &Arc<ProviderObject>| secret_of(&name, &it.spec.to_value()).as_ref() == Some(&name);
        object.namespace().as_ref() == Some(&name.namespace)
            && object.has_finalizer(FINALIZER)
            && object.valid().is_none_or(refers_to_secret)
    };
    let users = || objects.all().filter(needs_secret).map(|object| Name::of(&object));
    if users().next().is_none() {
        reconciler.cloud.credentials.release(secret, || users().next().is_some()).await?;
        return Ok(Action::await_change());
    }
    // New credentials may unblock the Machines that use them.
    let mut notified_version = reconciler.notified_version.lock(&*secret).await;
    if std::mem::replace(&mut *notified_version, secret.resource_version()) != *notified_version {
        users().for_each(|user| reconciler.context.providers.instance_changed(&reconciler.cloud.kind, user));
    }
    Ok(Action::await_change())
}

fn error_policy(secret: &Secret, error: &ReconcileError, reconciler: &Reconciler) -> Action {
    reconciler.queue.retry_with_backoff(secret, error)
}

impl Reconciler {
    /// Enqueues the Secret that an object needed before the change, and no longer needs.
    fn object_changed(&self, change: &Change<ProviderObject>) {
        // An object that cannot be decoded may have needed any Secret.
        if matches!(change.before, Some(Decoded::Invalid(_))) {
            return self.enqueue_all();
        }
        let needed = |object: &Option<Decoded<ProviderObject>>| {
            let object = object.as_ref()?.valid().filter(|object| object.has_finalizer(FINALIZER))?;
            secret_of(&change.name, &object.spec.to_value())
        };
        self.queue.enqueue_all(
            needed(&change.before).filter(|secret| needed(&change.after).as_ref() != Some(secret)),
        );
    }

    fn enqueue_all(&self) {
        self.queue.enqueue_all(self.cloud.credentials.secrets.all_names());
    }
}
