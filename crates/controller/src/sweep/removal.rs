//! Deleting a stray instance, and then its Node.

use std::{collections::HashMap, sync::Arc, time::Duration};

use kube::{Resource, ResourceExt};
use machinist_actuator::{Removal, State, Token};
use machinist_api::{Machine, Name, condition::reasons};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::Stray;
use crate::{
    cache::{Decoded, Precondition},
    error::Result,
    safeguard,
    step::{Step, proceed},
    workload::{Connection, Node},
};

/// The actuator answers from memory, so asking often costs no call.
const ASK_AGAIN: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_hours(1);

/// The strays whose end is awaited.
#[derive(Default)]
pub(super) struct Removals(HashMap<Token, AbortOnDropHandle<()>>);

impl Removals {
    /// Says what becomes of a stray that nothing has spoken for during `age`.
    pub(super) async fn begin_if_due(&mut self, stray: Stray, age: Duration) -> String {
        let Some(grace) = stray.context.options.sweep_delete_after else {
            return "which is only reported".into();
        };
        let connection = match stray.clearance() {
            Err(why) => return format!("which is kept because {why}"),
            Ok(_) if age < grace => return "which will be deleted after the grace period".into(),
            Ok(connection) => connection,
        };
        match confirm(&stray).await {
            Ok(Step::Done(())) => {}
            Ok(Step::Waiting(wait)) => return format!("which is kept because {}", wait.message),
            Err(error) => return format!("which is kept because {error}"),
        }
        let (token, nodes) = (stray.instance.token, stray.nodes(&connection));
        let answer = stray.actuator.delete(&stray.instance, Removal::Graceful).await;
        // A call that failed may have worked all the same, and no later sweep would see the instance.
        self.0.retain(|_, task| !task.is_finished());
        self.0.insert(token, AbortOnDropHandle::new(tokio::spawn(see_out(stray, connection, nodes))));
        answer.map_or_else(
            |error| format!("which cannot be deleted: {error}"),
            |_| "which is being deleted".into(),
        )
    }
}

/// Checks with the API server what the caches showed.
async fn confirm(stray: &Stray) -> Result<Step> {
    let Stray { context, cluster, instance, .. } = stray;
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
    Ok(stray.clearance().map_or_else(|why| Step::wait(reasons::DELETION_WITHHELD, why), |_| Step::Done(())))
}

async fn see_out(stray: Stray, connection: Arc<Connection>, nodes: Vec<Arc<Node>>) {
    let (context, subject, began) = (&stray.context, stray.cluster.object_ref(&()), Instant::now());
    loop {
        let holdup = match finish(&stray, &connection, &nodes).await {
            Ok(Step::Done(())) => break,
            Ok(Step::Waiting(wait)) => wait.message,
            Err(error) => error.to_string(),
        };
        if began.elapsed() > PATIENCE {
            return context.events.warning(
                subject,
                "StrayNotRemoved",
                &format!("gave up on {stray}: {holdup}"),
            );
        }
        sleep(ASK_AGAIN).await;
    }
    context.metrics.strays_removed.inc();
    context.events.normal(subject, "StrayRemoved", &format!("{stray} had no Machine, and has been deleted"));
}

/// It never asks again for an instance that still exists to go. Only a sweep does, with its checks.
async fn finish(stray: &Stray, connection: &Connection, nodes: &[Arc<Node>]) -> Result<Step> {
    let Stray { context, cluster, actuator, instance, .. } = stray;
    let report = actuator.observe(instance).await?;
    if report.state != State::Gone {
        return Ok(Step::wait(reasons::DELETING, "it is still there"));
    }
    for name in nodes.iter().filter(|_| report.is_inferred).map(|node| node.name_any()) {
        if connection.may_heartbeat(&name).await? {
            return Ok(Step::wait(
                reasons::DELETING,
                format!("it is not found, but Node {name} still heartbeats"),
            ));
        }
    }
    proceed!(safeguard::check_cluster(context, &Name::of(&**cluster))?);
    for node in nodes
        .iter()
        .filter(|node| connection.nodes.get(&Name::of(&***node)).is_some_and(|it| it.uid() == node.uid()))
    {
        connection.nodes.delete(node, Precondition::Uid).await?;
    }
    let report = actuator.delete(instance, Removal::Graceful).await?;
    Ok(if report.state == State::Gone {
        Step::Done(())
    } else {
        Step::wait(reasons::DELETING, report.detail)
    })
}
