//! An instance that has gone by itself loses its Node at once, whatever its Machine is doing.

use kube::Resource;
use machinist_actuator::Report;
use machinist_api::condition::reasons;
use machinist_runtime::error::Result;

use super::{
    Scope,
    instance::covers_id,
    node,
    record::{self, Seen},
};
use crate::{
    controllers::machine::instance::save_provider_id,
    node::deletion::{Freshness, NodeResult},
    reconcile::step::{Step, Wait, proceed},
    safeguard,
};

/// For a Machine that is not being deleted, whose actuator confirms its instance gone. Returns why a Node is left.
pub(in crate::controllers::machine) async fn follow_vanished_instance(
    scope: &mut Scope<'_>,
    report: &Report,
) -> Result<Option<String>> {
    save_provider_id(scope, report).await?;
    if !covers_id(scope, report) {
        return Ok(Some("the actuator does not say that the instance had the Machine's provider ID".into()));
    }
    record::note(scope, Seen::Gone);
    let freshness = scope.freshness();
    Ok(match delete_node(scope, report, freshness).await? {
        Step::Done(NodeResult::Deleted(_)) => {
            let note = "the instance has vanished, so its Node was deleted";
            scope.context.events.normal(scope.machine.object_ref(&()), reasons::NODE_DELETED, note);
            None
        }
        Step::Done(NodeResult::Kept(why)) | Step::Waiting(Wait { message: why, .. }) => Some(why),
        Step::Done(_) => None,
    })
}

/// Tries to delete the Node. A wait or a failure does not stop the reconcile: it only asks for another one.
pub(super) async fn delete_node(
    scope: &mut Scope<'_>,
    report: &Report,
    freshness: Freshness,
) -> Result<Step<NodeResult>> {
    let pending = node::pending_deletion(scope, report);
    let attempt = async {
        proceed!(safeguard::check(scope.context, &*scope.machine));
        proceed!(scope.confirm().await?);
        node::attempt(scope, &pending, freshness).await?.into_step()
    };
    let wait = match attempt.await {
        Ok(Step::Waiting(wait)) => wait,
        Ok(done) => return Ok(done),
        Err(error) => scope.result.wait_on_error(reasons::DELETING_NODE, error)?,
    };
    wait.deadline.inspect(|deadline| scope.result.requeue_after(*deadline));
    Ok(Step::Waiting(wait))
}
