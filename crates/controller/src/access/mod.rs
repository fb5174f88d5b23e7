//! A watch would retry in silence, so what can never work is found out at the start.

mod needs;
mod rights;

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ListParams},
};
use machinist_api::{Cluster, Machine, MachineDeployment, MachineDrainRule, MachineSet, NodeTombstone};

use crate::{Settings, error::describe, v1beta1};

/// Returns whether the cluster serves Cluster API only in v1beta1.
pub(crate) async fn check(client: &Client, settings: &Settings) -> Result<bool, String> {
    rights::check(client, &needs::of(settings)).await?;
    let is_v1beta1 = serves_only_v1beta1(client, settings.scope()).await?;
    let client = if is_v1beta1 { v1beta1::client(client.clone()) } else { client.clone() };
    check_crds(&client, settings, is_v1beta1).await.map(|()| is_v1beta1)
}

/// Whether Cluster API is installed, in a release from before v1beta2.
pub(crate) async fn serves_only_v1beta1(client: &Client, namespace: &str) -> Result<bool, String> {
    let machines = ApiResource::erase::<Machine>(&());
    Ok(!serves(client, &machines, namespace).await?
        && serves(&v1beta1::client(client.clone()), &machines, namespace).await?)
}

pub(crate) async fn require_machines(client: &Client, namespace: &str) -> Result<(), String> {
    let is_served = serves(client, &ApiResource::erase::<Machine>(&()), namespace).await?;
    is_served.then_some(()).ok_or("the cluster serves no Machines: is this the management cluster?".into())
}

/// False only if that is certain.
pub(crate) async fn serves_tombstones(client: &Client) -> bool {
    let version = ApiResource::erase::<NodeTombstone>(&()).api_version;
    !matches!(client.list_api_group_resources(&version).await, Err(kube::Error::Api(status)) if status.code == 404)
}

async fn check_crds(client: &Client, settings: &Settings, is_v1beta1: bool) -> Result<(), String> {
    let namespace = settings.scope();
    let mut needed = vec![
        (ApiResource::erase::<Cluster>(&()), namespace),
        (ApiResource::erase::<Machine>(&()), namespace),
        (ApiResource::erase::<MachineSet>(&()), namespace),
        (ApiResource::erase::<MachineDeployment>(&()), namespace),
    ];
    let remedy = if settings.is_companion() {
        "a companion needs Cluster API to be installed"
    } else if is_v1beta1 {
        return Err(
            "the cluster serves Cluster API only in v1beta1, where only --controllers=unregistered works"
                .into(),
        );
    } else {
        needed.push((ApiResource::erase::<MachineDrainRule>(&()), namespace));
        needed.extend(settings.switched_on().map(|builtin| (builtin.resource.clone(), namespace)));
        needed.push((ApiResource::erase::<NodeTombstone>(&()), client.default_namespace()));
        "run: machinist crds | kubectl apply --server-side -f -"
    };
    for (resource, namespace) in needed {
        if !serves(client, &resource, namespace).await? {
            return Err(format!(
                "the cluster does not serve {} in {}; {remedy}",
                resource.plural, resource.api_version
            ));
        }
    }
    Ok(())
}

async fn serves(client: &Client, resource: &ApiResource, namespace: &str) -> Result<bool, String> {
    let api = match namespace {
        "" => Api::<DynamicObject>::all_with(client.clone(), resource),
        namespace => Api::namespaced_with(client.clone(), namespace, resource),
    };
    match api.list_metadata(&ListParams::default().limit(1)).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
        // A new CRD is still warming up. An object that cannot be decoded is dealt with later.
        Err(kube::Error::Api(status)) if status.code == 429 => Ok(true),
        Ok(_) | Err(kube::Error::SerdeError(_)) => Ok(true),
        Err(error) => Err(format!("cannot list {}: {}", resource.plural, describe(&error))),
    }
}
