//! An instance that has gone by itself loses its Node at once, whatever its Machine is doing.

use kube::Resource;
use machinist_actuator::Report;
use machinist_api::condition::reasons;

use super::{
    Pass,
    instance::{Observation, covers_id},
    node::{debt, settle},
    record::{self, Seen},
};
use crate::{
    debt::NodeFate,
    error::Result,
    machine::instance::save_provider_id,
    safeguard,
    step::{Step, proceed},
};

/// A hook may hold the Machine, but not the Node of an instance that has gone by itself.
pub(super) async fn delete_node_if_gone(pass: &mut Pass<'_>, observation: &Observation) -> Result<()> {
    if record::is_gone(pass) {
        delete_node(pass, &observation.report).await?;
    }
    Ok(())
}

/// For a Machine that is not being deleted, whose actuator confirms its instance gone. Returns why a Node is left.
pub(in crate::machine) async fn follow_vanished_instance(
    pass: &mut Pass<'_>,
    report: &Report,
) -> Result<Option<String>> {
    save_provider_id(pass, report).await?;
    if !covers_id(pass, report) {
        return Ok(Some("the actuator does not say that the instance had the Machine's provider ID".into()));
    }
    record::note(pass, Seen::Gone);
    let earlier = pass.memory.deletion.ledger.deletions();
    let why_left = delete_node(pass, report).await?;
    if pass.memory.deletion.ledger.deletions() > earlier {
        let note = "the instance has vanished, so its Node was deleted";
        pass.context.events.normal(pass.machine.object_ref(&()), reasons::NODE_DELETED, note);
    }
    Ok(why_left)
}

async fn delete_node(pass: &mut Pass<'_>, report: &Report) -> Result<Option<String>> {
    let debt = debt(pass, report);
    let attempt = async {
        proceed!(safeguard::check(pass.context, &*pass.machine));
        proceed!(pass.confirm().await?);
        settle(pass, &debt).await
    };
    let wait = match attempt.await {
        Ok(Step::Done(NodeFate::Left(why))) => return Ok(Some(why)),
        Ok(Step::Done(_)) => return Ok(None),
        Ok(Step::Waiting(wait)) => wait,
        Err(error) => pass.findings.retry(reasons::DELETING_NODE, error)?,
    };
    wait.deadline.inspect(|deadline| pass.findings.recheck_in(*deadline));
    Ok(Some(wait.message))
}
