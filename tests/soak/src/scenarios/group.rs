//! The scenarios with a MachineDeployment.

use anyhow::{Context, Result};
use machinist_testkit::{
    Milestone,
    kinds::{EC2_TEMPLATE, Kind, MACHINE, MACHINE_DEPLOYMENT, SERVER, SERVER_TEMPLATE},
    manifests::{self, Bootstrap, DELETE_MACHINE, REPLACE},
};
use serde_json::json;
use tokio::time::sleep;

use super::{Scenario, Users};
use crate::history::Intent;

pub(crate) const GROUP_SIZE: usize = 3;

/// What happens before the group is deleted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum GroupEvent {
    Nothing,
    /// The user removes one annotated Machine.
    ScaleDown,
    /// One Node fails its health check.
    BrokenKubelet,
    /// One instance ends by itself.
    InstanceLost,
    /// The user asks for the replacement of one Machine.
    Replacement,
    /// The user changes the template.
    Rollout,
}

impl GroupEvent {
    /// How many more Machines the group must create.
    pub(super) fn replacements(self) -> usize {
        match self {
            Self::Nothing | Self::ScaleDown => 0,
            Self::BrokenKubelet | Self::InstanceLost | Self::Replacement => 1,
            Self::Rollout => GROUP_SIZE,
        }
    }
}

impl Scenario {
    pub(super) fn template(&self) -> Kind {
        if self.infrastructure == SERVER { SERVER_TEMPLATE } else { EC2_TEMPLATE }
    }

    pub(super) async fn use_group(&self, event: GroupEvent, users: &Users) -> Result<()> {
        let (Self { name, cluster, .. }, Users { api, recorder, .. }) = (self, users);
        api.create(self.template(), name, manifests::in_template(json!({"spec": self.spec}))).await?;
        let machine = manifests::machine(cluster, &self.template().reference(name), Bootstrap::ClusterSecret);
        api.create(MACHINE_DEPLOYMENT, name, manifests::deployment(cluster, GROUP_SIZE, &machine)).await?;
        let prefix = &format!("{name}-");
        let first = recorder.until_count(MACHINE, Milestone::Available, prefix, GROUP_SIZE).await?;

        for leaving in self.cause(event, &first, users).await? {
            recorder.until(MACHINE, leaving, Milestone::Gone).await?;
        }
        recorder
            .until_count(MACHINE, Milestone::Available, prefix, GROUP_SIZE + event.replacements())
            .await?;
        sleep(self.pause).await;
        Ok(())
    }

    /// Returns the Machines that must now be deleted.
    async fn cause<'a>(
        &self,
        event: GroupEvent,
        machines: &'a [String],
        users: &Users,
    ) -> Result<&'a [String]> {
        let Users { api, history, cloud, .. } = users;
        let one = machines.last().context("the group has no Machine")?;
        let annotate =
            |key: &str| api.patch(MACHINE, one, json!({"metadata": {"annotations": {key: "yes"}}}));
        match event {
            GroupEvent::Nothing => return Ok(&[]),
            GroupEvent::ScaleDown => {
                history.expect_deletion(one, Intent::Delete);
                annotate(DELETE_MACHINE).await?;
                api.patch(MACHINE_DEPLOYMENT, &self.name, json!({"spec": {"replicas": GROUP_SIZE - 1}}))
                    .await?;
            }
            GroupEvent::BrokenKubelet => {
                history.expect_deletion(one, Intent::Repair);
                cloud.break_kubelet(one);
            }
            GroupEvent::InstanceLost => {
                history.expect_deletion(one, Intent::Repair);
                cloud.kill_instance(one);
            }
            GroupEvent::Replacement => {
                cloud.faults.count("requested replacements");
                history.expect_deletion(one, Intent::Replace);
                annotate(REPLACE).await?;
            }
            GroupEvent::Rollout => {
                cloud.faults.count("rollouts");
                for old in machines {
                    history.expect_deletion(old, Intent::Replace);
                }
                let upgrade = manifests::in_template(json!({"spec": {"version": "v1.34.3"}}));
                return api.patch(MACHINE_DEPLOYMENT, &self.name, upgrade).await.map(|_| machines);
            }
        }
        Ok(std::slice::from_ref(one))
    }
}
