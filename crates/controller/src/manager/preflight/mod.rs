//! Checks the permissions and the CRDs at startup. If one is missing, the process exits with a clear error.
//! Without these checks, the watches would retry forever.

mod admission_policies;
mod rbac;

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ListParams},
};
use machinist_api::{
    Cluster, ClusterResourceSet, ClusterResourceSetBinding, DisruptionPolicy, LateNodeWatch, Machine,
    MachineDeployment, MachineDrainRule, MachineHealthCheck, MachinePool, MachineSet, NodeTombstone,
};
use machinist_runtime::{client::without_throttling_errors, error::describe};

use crate::{
    controllers,
    permissions::Permissions,
    settings::{CLUSTER_CONTROLLER, Settings},
    v1beta1,
};

/// Returns the client that the controllers must use, and whether the cluster serves Cluster API only in
/// v1beta1.
pub(crate) async fn check(client: Client, settings: &Settings) -> Result<(Client, bool), String> {
    let mut needed = Permissions::base(settings);
    controllers::enabled(settings).for_each(|controller| (controller.permissions)(settings, &mut needed));
    let patient = without_throttling_errors(&client);
    rbac::check(&patient, &needed).await?;
    let (patient, is_v1beta1) =
        for_served_version(&patient, settings.watched_namespace()).await?.unwrap_or((patient, false));
    check_crds(&patient, settings, is_v1beta1).await?;
    if settings.runs_machines() {
        admission_policies::warn_if_missing(&patient).await;
    }
    Ok((if is_v1beta1 { v1beta1::client(client) } else { client }, is_v1beta1))
}

/// Returns a client for the newest API version in which Machines are served, and whether that version is
/// v1beta1. Returns `None` if Machines are not served.
pub async fn for_served_version(client: &Client, namespace: &str) -> Result<Option<(Client, bool)>, String> {
    let machines = ApiResource::erase::<Machine>(&());
    if serves(client, &machines, namespace).await? {
        return Ok(Some((client.clone(), false)));
    }
    let old = v1beta1::client(client.clone());
    Ok(serves(&old, &machines, namespace).await?.then_some((old, true)))
}

async fn check_crds(client: &Client, settings: &Settings, is_v1beta1: bool) -> Result<(), String> {
    let namespace = settings.watched_namespace();
    let mut needed = vec![
        (ApiResource::erase::<Cluster>(&()), namespace),
        (ApiResource::erase::<Machine>(&()), namespace),
        (ApiResource::erase::<MachineSet>(&()), namespace),
        (ApiResource::erase::<MachineDeployment>(&()), namespace),
    ];
    let hint = if settings.is_companion() {
        "--controllers=unregistered needs Cluster API to be installed"
    } else if is_v1beta1 {
        return Err(
            "the cluster serves Cluster API only in v1beta1, where only --controllers=unregistered works"
                .into(),
        );
    } else {
        needed.push((ApiResource::erase::<MachineDrainRule>(&()), namespace));
        needed.extend(settings.enabled_builtins().map(|builtin| (builtin.resource.clone(), namespace)));
        needed.push((ApiResource::erase::<LateNodeWatch>(&()), client.default_namespace()));
        needed.push((ApiResource::erase::<NodeTombstone>(&()), client.default_namespace()));
        if settings.runs(CLUSTER_CONTROLLER) {
            needed.push((ApiResource::erase::<MachinePool>(&()), namespace));
            needed.push((ApiResource::erase::<ClusterResourceSet>(&()), namespace));
            needed.push((ApiResource::erase::<ClusterResourceSetBinding>(&()), namespace));
        }
        if settings.runs_groups() {
            needed.push((ApiResource::erase::<MachineHealthCheck>(&()), namespace));
            needed.push((ApiResource::erase::<DisruptionPolicy>(&()), namespace));
        }
        "run: machinist crds | kubectl apply --server-side -f -"
    };
    for (resource, namespace) in needed {
        if !serves(client, &resource, namespace).await? {
            return Err(format!(
                "the cluster does not serve {} in {}; {hint}",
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
        // An object that cannot be decoded is reported later, by its controller.
        Ok(_) | Err(kube::Error::SerdeError(_)) => Ok(true),
        Err(error) => Err(format!("cannot list {}: {}", resource.plural, describe(&error))),
    }
}
