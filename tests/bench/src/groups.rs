//! What users write to create, upgrade and empty a MachineDeployment.

use anyhow::Result;
use machinist_testkit::{
    JsonClient,
    kinds::{HEALTH_CHECK, MACHINE_DEPLOYMENT, RECIPE_TEMPLATE, SERVER_TEMPLATE},
    manifests::{self, Bootstrap},
    merged,
};
use serde_json::json;

use crate::load::Group;

/// Adds a check that covers all groups of a Cluster. Its timeouts are longer than any wait in a run, so that
/// no Machine is repaired.
pub(crate) async fn add_health_check(api: &JsonClient, cluster: &str) -> Result<()> {
    let startup = json!({"spec": {"checks": {"nodeStartupTimeoutSeconds": 3600}}});
    let check = merged(manifests::health_check(cluster, 3600), startup);
    api.create(HEALTH_CHECK, cluster, check).await.map(drop)
}

impl Group {
    pub(crate) async fn create(&self, api: &JsonClient) -> Result<()> {
        let Self { name, cluster, size } = self;
        api.create(SERVER_TEMPLATE, name, manifests::in_template(manifests::server())).await?;
        api.create(RECIPE_TEMPLATE, name, manifests::in_template(manifests::recipe())).await?;
        let (server, recipe) = (SERVER_TEMPLATE.reference(name), RECIPE_TEMPLATE.reference(name));
        let machine = manifests::machine(cluster, &server, Bootstrap::Config(recipe));
        let limits = json!({"maxSurge": self.max_surge(), "maxUnavailable": 0});
        let rollout =
            json!({"spec": {"rollout": {"strategy": {"type": "RollingUpdate", "rollingUpdate": limits}}}});
        let deployment = merged(manifests::deployment(cluster, *size, &machine), rollout);
        api.create(MACHINE_DEPLOYMENT, name, deployment).await.map(drop)
    }

    /// Starts a rolling upgrade to a new image.
    pub(crate) async fn upgrade(&self, api: &JsonClient) -> Result<()> {
        let template = format!("{}-new", self.name);
        let server = merged(manifests::server(), json!({"spec": {"image": "linux-1.35"}}));
        api.create(SERVER_TEMPLATE, &template, manifests::in_template(server)).await?;
        let machine = json!({"spec": {"infrastructureRef": SERVER_TEMPLATE.reference(&template)}});
        api.patch(MACHINE_DEPLOYMENT, &self.name, manifests::in_template(machine)).await.map(drop)
    }

    pub(crate) async fn scale_to_zero(&self, api: &JsonClient) -> Result<()> {
        api.patch(MACHINE_DEPLOYMENT, &self.name, json!({"spec": {"replicas": 0}})).await.map(drop)
    }
}
