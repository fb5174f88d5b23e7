//! An instance that is gone although the controller did not remove it. Its Node is deleted immediately,
//! whether or not the Machine is being deleted.

use kube::Resource;
use machinist_actuator::Report;
use machinist_api::condition::reasons;
use machinist_runtime::error::Result;

use super::{
    Scope,
    instance::report_covers_provider_id,
    node,
    removal_state::{self, RemovalState},
};
use crate::{
    controllers::machine::instance::save_provider_id,
    node::deletion::{InstanceEnd, NodeResult},
    reconcile::step::{Step, Wait, proceed},
    safeguard,
};

/// Deletes the Node of a Machine that is not being deleted, after the actuator has confirmed that the
/// instance is gone. If the Node is not deleted, returns the reason.
pub(in crate::controllers::machine) async fn handle_external_removal(
    scope: &mut Scope<'_>,
    report: &Report,
) -> Result<Option<String>> {
    save_provider_id(scope, report).await?;
    if !report_covers_provider_id(scope, report) {
        return Ok(Some(
            "the actuator did not confirm that the instance had the Machine's provider ID".into(),
        ));
    }
    removal_state::set(scope, RemovalState::RemovedExternally);
    let instance_end = scope.instance_end();
    Ok(match delete_node(scope, report, instance_end).await? {
        Step::Done(NodeResult::Deleted(_)) => {
            let note = "the instance no longer exists, so its Node was deleted";
            scope.context.events.normal(scope.machine.object_ref(&()), reasons::NODE_DELETED, note);
            None
        }
        Step::Done(NodeResult::Kept(why)) | Step::Waiting(Wait { message: why, .. }) => Some(why),
        Step::Done(_) => None,
    })
}

/// Tries to delete the Node. A wait or a failure does not stop this reconcile. It only schedules another
/// reconcile.
pub(super) async fn delete_node(
    scope: &mut Scope<'_>,
    report: &Report,
    instance_end: InstanceEnd,
) -> Result<Step<NodeResult>> {
    let pending = node::pending_deletion(scope, report);
    let attempt = async {
        proceed!(safeguard::check(scope.context, &*scope.machine));
        proceed!(scope.confirm_safeguards().await?);
        node::attempt(scope, &pending, instance_end).await?.into_step()
    };
    let wait = match attempt.await {
        Ok(Step::Waiting(wait)) => wait,
        Ok(done) => return Ok(done),
        Err(error) => scope.result.wait_on_error(reasons::DELETING_NODE, error)?,
    };
    wait.deadline.inspect(|deadline| scope.result.requeue_after(*deadline));
    Ok(Step::Waiting(wait))
}
