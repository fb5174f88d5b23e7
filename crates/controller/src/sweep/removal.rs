//! Deleting a stray instance, and then its Node.

use std::{sync::Arc, time::Duration};

use kube::Resource;
use machinist_actuator::{Removal, State};
use machinist_api::{Machine, Name, condition::reasons};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::Stray;
use crate::{
    cache::{Decoded, Pin},
    error::{Error, Result},
    safeguard,
    step::{Step, proceed},
    workload::{Connection, Node},
};

/// The actuator answers from memory, so asking often costs no call.
const ASK_AGAIN: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_hours(1);

/// Says what becomes of a stray that has been one for `age`.
pub(super) async fn begin_if_due(stray: Stray, age: Duration, removals: &mut JoinSet<()>) -> String {
    let Some(grace) = stray.context.options.sweep_delete_after else {
        return "which is only reported".into();
    };
    let connection = match stray.clearance() {
        Err(why) => return format!("which is kept because {why}"),
        Ok(_) if age < grace => return "which will be deleted after the grace period".into(),
        Ok(connection) => connection,
    };
    let nodes = stray.nodes(&connection);
    match begin(&stray).await {
        Ok(Step::Done(())) => {
            removals.spawn(see_through(stray, connection, nodes));
            "which is being deleted".into()
        }
        Ok(Step::Waiting(wait)) => format!("which is kept because {}", wait.message),
        Err(error) => format!("which cannot be deleted: {error}"),
    }
}

/// What the caches showed is checked with the API server first.
async fn begin(stray: &Stray) -> Result<Step> {
    let (context, Stray { cluster, instance, .. }) = (&stray.context, stray);
    proceed!(safeguard::check(context, &**cluster));
    proceed!(safeguard::confirm(context, &context.clusters, cluster, Some(Name::of(&**cluster))).await?);
    let may_be_its = |machine: &Decoded<Machine>| {
        machine.valid().is_none_or(|it| it.spec.provider_id == instance.provider_id)
    };
    if stray.kind.objects.fetch(&instance.name).await?.is_some_and(|object| stray.is_named_by(&object))
        || !context.machines.fetch_all(&instance.name.namespace, may_be_its).await?.is_empty()
    {
        return Ok(Step::wait(reasons::DELETION_WITHHELD, "a Machine may have it after all"));
    }
    if let Err(why) = stray.clearance() {
        return Ok(Step::wait(reasons::DELETION_WITHHELD, why));
    }
    match stray.actuator.delete(instance, Removal::Graceful).await?.state {
        State::Stopping | State::Gone => Ok(Step::Done(())),
        _ => Ok(Step::wait(reasons::DELETION_WITHHELD, "the cloud does not show it just now")),
    }
}

async fn see_through(stray: Stray, connection: Arc<Connection>, nodes: Vec<Arc<Node>>) {
    let (context, mut failure) = (&stray.context, Error::Failed("it is still there".into()));
    let finish = async || {
        if stray.actuator.delete(&stray.instance, Removal::Graceful).await?.state != State::Gone {
            return Ok(false);
        }
        for node in &nodes {
            connection.nodes.delete(node, Pin::Identity).await?;
        }
        Ok(true)
    };
    let persist = async {
        while !finish().await.unwrap_or_else(|error| {
            failure = error;
            false
        }) {
            sleep(ASK_AGAIN).await;
        }
    };
    let subject = stray.cluster.object_ref(&());
    if timeout(PATIENCE, persist).await.is_ok() {
        context.metrics.strays_removed.inc();
        context.events.normal(
            subject,
            "StrayRemoved",
            &format!("{stray} had no Machine, and has been deleted"),
        );
    } else {
        context.events.warning(
            subject,
            "StrayNotRemoved",
            &format!("gave up on deleting {stray}: {failure}"),
        );
    }
}
