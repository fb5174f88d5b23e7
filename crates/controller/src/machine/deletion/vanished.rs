//! An instance that has gone by itself loses its Node at once, whatever its Machine is doing.

use kube::Resource;
use machinist_actuator::Report;
use machinist_api::condition::reasons;

use super::{
    Scope,
    instance::{Observation, covers_id},
    node::{pending, settle},
    record::{self, Seen},
};
use crate::{
    error::Result,
    machine::instance::save_provider_id,
    node_deletion::NodeResult,
    safeguard,
    step::{Step, proceed},
};

/// A hook may hold the Machine, but not the Node of an instance that has gone by itself.
pub(super) async fn delete_node_if_gone(scope: &mut Scope<'_>, observation: &Observation) -> Result<()> {
    if record::is_gone(scope) {
        delete_node(scope, &observation.report).await?;
    }
    Ok(())
}

/// For a Machine that is not being deleted, whose actuator confirms its instance gone. Returns why a Node is left.
pub(in crate::machine) async fn follow_vanished_instance(
    scope: &mut Scope<'_>,
    report: &Report,
) -> Result<Option<String>> {
    save_provider_id(scope, report).await?;
    if !covers_id(scope, report) {
        return Ok(Some("the actuator does not say that the instance had the Machine's provider ID".into()));
    }
    record::note(scope, Seen::Gone);
    let earlier = scope.state.deletion.progress.deletions();
    let why_left = delete_node(scope, report).await?;
    if scope.state.deletion.progress.deletions() > earlier {
        let note = "the instance has vanished, so its Node was deleted";
        scope.context.events.normal(scope.machine.object_ref(&()), reasons::NODE_DELETED, note);
    }
    Ok(why_left)
}

async fn delete_node(scope: &mut Scope<'_>, report: &Report) -> Result<Option<String>> {
    let pending = pending(scope, report);
    let attempt = async {
        proceed!(safeguard::check(scope.context, &*scope.machine));
        proceed!(scope.confirm().await?);
        settle(scope, &pending).await
    };
    let wait = match attempt.await {
        Ok(Step::Done(NodeResult::Left(why))) => return Ok(Some(why)),
        Ok(Step::Done(_)) => return Ok(None),
        Ok(Step::Waiting(wait)) => wait,
        Err(error) => scope.result.wait_on_error(reasons::DELETING_NODE, error)?,
    };
    wait.deadline.inspect(|deadline| scope.result.requeue_after(*deadline));
    Ok(Some(wait.message))
}
