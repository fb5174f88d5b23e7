//! The scenarios with one Machine that has no group.

use std::time::Duration;

use anyhow::Result;
use machinist_testkit::{
    Milestone,
    kinds::MACHINE,
    manifests::{self, Bootstrap},
};
use serde_json::json;
use tokio::time::sleep;

use super::{Scenario, Users};
use crate::replicas::SETTLE_WINDOW;

/// What happens before the Machine is deleted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MachineEvent {
    Nothing,
    /// The user does not wait for the Machine to run.
    DeletedEarly,
    /// The instance ends by itself.
    InstanceLost,
    /// EC2 does not find the running instance, from some time before the deletion until long after it.
    InstanceNotFound,
    /// The provider replaces the instance.
    NewProviderId,
}

impl Scenario {
    pub(super) async fn use_machine(&self, event: MachineEvent, users: &Users) -> Result<()> {
        let (Self { name, cluster, infrastructure, .. }, Users { api, recorder, cloud, .. }) = (self, users);
        api.create(*infrastructure, name, json!({"spec": self.spec})).await?;
        let machine = manifests::machine(cluster, &infrastructure.reference(name), Bootstrap::ClusterSecret);
        api.create(MACHINE, name, machine).await?;
        // A Machine that is deleted before it has a finalizer disappears at once, and leaves its
        // infrastructure object for the user to delete.
        recorder.until(*infrastructure, name, Milestone::OwnedByMachine).await?;
        if event != MachineEvent::DeletedEarly {
            recorder.until(MACHINE, name, Milestone::Running).await?;
        }
        match event {
            MachineEvent::Nothing | MachineEvent::DeletedEarly => {}
            MachineEvent::InstanceLost => cloud.kill_instance(name),
            MachineEvent::InstanceNotFound => {
                cloud.hide_instance(name, SETTLE_WINDOW + Duration::from_secs(20));
            }
            MachineEvent::NewProviderId => cloud.replace_instance(name).await?,
        }
        sleep(self.pause).await;
        Ok(())
    }
}
