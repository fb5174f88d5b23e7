//! Deleting a Cluster: workers first, while their Nodes can still be deleted, then what they stand on.

use std::sync::Arc;

use futures::{StreamExt, stream};
use kube::ResourceExt;
use machinist_api::{Cluster, Machine, Name, cluster::FINALIZER, condition::reasons, keys};

use crate::{
    Context,
    cache::{Decoded, Key, Pin},
    error::Result,
    meta::MetaExt,
    provider::Owner,
    router::cluster_of,
    safeguard,
    step::{Step, proceed},
    text::some_of,
};

const DELETES_AT_ONCE: usize = 16;

pub(super) async fn run(context: &Context, cluster: &mut Arc<Cluster>) -> Result<Step> {
    let (namespace, owner) = (cluster.namespace().unwrap_or_default(), Owner::from(&**cluster));
    proceed!(safeguard::check(context, &**cluster));
    proceed!(delete_machines(context, cluster, Role::Worker).await?);

    proceed!(confirm(context, cluster).await?);
    if let Some(control_plane) = &cluster.spec.control_plane_ref {
        proceed!(
            context
                .providers
                .remove(&namespace, control_plane, &owner, reasons::WAITING_FOR_CONTROL_PLANE_DELETION)
                .await?
        );
    }
    proceed!(delete_machines(context, cluster, Role::ControlPlane).await?);
    if let Some(infrastructure) = &cluster.spec.infrastructure_ref {
        proceed!(
            context
                .providers
                .remove(&namespace, infrastructure, &owner, reasons::WAITING_FOR_INFRASTRUCTURE_DELETION)
                .await?
        );
    }
    context.clusters.update(cluster, |cluster| cluster.remove_finalizer(FINALIZER)).await.map(Step::Done)
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Worker,
    ControlPlane,
}

async fn confirm(context: &Context, cluster: &Cluster) -> Result<Step> {
    safeguard::confirm(context, &context.clusters, cluster, Some(Name::of(cluster))).await
}

async fn delete_machines(context: &Context, cluster: &Cluster, role: Role) -> Result<Step> {
    let machines = members(context, &Name::of(cluster), role).await?;
    let untouched: Vec<_> =
        machines.iter().filter_map(Decoded::valid).filter(|it| !it.is_deleting()).cloned().collect();
    if !untouched.is_empty() {
        proceed!(confirm(context, cluster).await?);
        let deletes = untouched.into_iter().map(|machine| async move {
            let outcome = context.machines.delete(&machine, Pin::Identity).await;
            // The watch's echo of our own write wakes nothing.
            context.router.machine_queue.wake(Name::of(&*machine));
            outcome
        });
        // All are tried before a failure counts, so that one Machine cannot hold back the rest.
        let outcomes: Vec<_> =
            stream::iter(deletes.collect::<Vec<_>>()).buffer_unordered(DELETES_AT_ONCE).collect().await;
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))?;
    }

    if machines.is_empty() {
        return Ok(Step::Done(()));
    }
    let names = some_of(machines.iter().map(ResourceExt::name_any), ", ");
    let reason = match role {
        Role::Worker => reasons::WAITING_FOR_WORKERS_DELETION,
        Role::ControlPlane => reasons::WAITING_FOR_CONTROL_PLANE_DELETION,
    };
    Ok(Step::wait(reason, format!("waiting for these Machines to go: {names}")))
}

/// The cache is believed when it shows Machines, and checked when it shows none.
async fn members(context: &Context, cluster: &Name, role: Role) -> Result<Vec<Decoded<Machine>>> {
    let is_member = |machine: &Decoded<Machine>| {
        cluster_of(machine).as_ref() == Some(cluster)
            && machine.labels().contains_key(keys::CONTROL_PLANE) == (role == Role::ControlPlane)
    };
    let cached = context.machines.find(&Key::Cluster(cluster.clone())).into_iter().map(Decoded::Valid);
    let cached: Vec<_> = cached.filter(is_member).collect();
    if cached.is_empty() {
        context.machines.fetch_all(&cluster.namespace, is_member).await
    } else {
        Ok(cached)
    }
}
