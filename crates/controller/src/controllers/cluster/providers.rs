//! Adopts a Cluster's infrastructure and control plane objects, and copies their status to the Cluster.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{
    ProviderRef,
    cluster::Endpoint,
    condition::{reasons, types},
};
use machinist_runtime::error::Result;
use serde::Deserialize;

use super::Scope;
use crate::{
    infrastructure::provider::{ContractFlag, Owner, ProviderObject},
    reconcile::result::ConditionValue,
    safeguard,
};

/// `is_reachable` says whether the workload cluster's API server responds.
pub(super) async fn sync(scope: &mut Scope<'_>, is_reachable: bool) -> Result<()> {
    let infrastructure = infrastructure(scope).await;
    scope.result.continue_on_error(types::INFRASTRUCTURE_READY, infrastructure)?;
    let control_plane = control_plane(scope, is_reachable).await;
    scope.result.continue_on_error(types::CONTROL_PLANE_AVAILABLE, control_plane)?;

    let initialized =
        match (&scope.status.initialization.control_plane_initialized, &scope.cluster.spec.control_plane_ref)
        {
            (Some(true), _) => ConditionValue::yes(reasons::INITIALIZED),
            (_, Some(reference)) => {
                ConditionValue::no(reasons::NOT_INITIALIZED, format!("waiting for {reference}"))
            }
            (_, None) => {
                ConditionValue::no(reasons::NOT_INITIALIZED, "waiting for the cluster's API server to answer")
            }
        };
    scope.result.set_condition(types::CONTROL_PLANE_INITIALIZED, initialized);
    if scope.cluster.spec.topology.is_some() {
        let message = "machinist does not implement ClusterClass, so spec.topology is ignored";
        scope
            .result
            .set_condition(types::TOPOLOGY_RECONCILED, ConditionValue::no(reasons::UNSUPPORTED, message));
    }
    Ok(())
}

async fn infrastructure(scope: &mut Scope<'_>) -> Result<()> {
    let Some(reference) = scope.cluster.spec.infrastructure_ref.clone() else {
        scope.status.initialization.infrastructure_provisioned = Some(true);
        scope.result.set_condition(types::INFRASTRUCTURE_READY, ConditionValue::yes(reasons::READY));
        return Ok(());
    };
    let Some((object, is_initialized)) =
        adopt(scope, &reference, ContractFlag::Provisioned, types::INFRASTRUCTURE_READY).await?
    else {
        return Ok(());
    };
    if is_initialized {
        scope.status.initialization.infrastructure_provisioned = Some(true);
        scope.status.failure_domains = object.failure_domains();
    }
    let condition = object.readiness(is_initialized, format!("waiting for {reference} to be provisioned"));
    scope.result.set_condition(types::INFRASTRUCTURE_READY, condition);
    Ok(())
}

async fn control_plane(scope: &mut Scope<'_>, is_reachable: bool) -> Result<()> {
    let (is_initialized, mirrored) = match scope.cluster.spec.control_plane_ref.clone() {
        // Upstream would wait forever for a control plane Machine. machinist supports clusters that already
        // exist, so a reachable API server is enough.
        None => (is_reachable || scope.status.initialization.control_plane_initialized == Some(true), None),
        Some(reference) => {
            let adopted = adopt(
                scope,
                &reference,
                ContractFlag::ControlPlaneInitialized,
                types::CONTROL_PLANE_AVAILABLE,
            )
            .await?;
            let Some((object, is_initialized)) = adopted else { return Ok(()) };
            let mirror = |type_| object.mirror(type_, reasons::AVAILABLE, reasons::NOT_AVAILABLE);
            (is_initialized, mirror(types::AVAILABLE).or_else(|| mirror(types::READY)))
        }
    };
    let default_condition = if is_initialized {
        scope.status.initialization.control_plane_initialized = Some(true);
        ConditionValue::yes(reasons::AVAILABLE)
    } else {
        ConditionValue::no(reasons::NOT_AVAILABLE, "the control plane is not initialized")
    };
    scope.result.set_condition(types::CONTROL_PLANE_AVAILABLE, mirrored.unwrap_or(default_condition));
    Ok(())
}

/// Adopts the object, and returns it with the value of `flag`. If the flag is true, also copies the object's
/// `controlPlaneEndpoint` to a Cluster that has none.
async fn adopt(
    scope: &mut Scope<'_>,
    reference: &ProviderRef,
    flag: ContractFlag,
    condition: &'static str,
) -> Result<Option<(Arc<ProviderObject>, bool)>> {
    let (namespace, owner) = (scope.cluster.namespace().unwrap_or_default(), Owner::from(&*scope.cluster));
    let found =
        scope.context.providers.find(&namespace, reference, &owner, (&mut scope.result, condition))?;
    let Some((kind, mut object)) = found else { return Ok(None) };
    if !owner.owns(&object) {
        safeguard::require_not_deleting(scope.context, &scope.cluster).await?;
    }
    kind.adopt(&mut object, &owner).await?;

    let is_initialized = object.has_flag(flag, kind.contract);
    let provider_endpoint = object
        .spec
        .to_value()
        .get("controlPlaneEndpoint")
        .and_then(|endpoint| Endpoint::deserialize(endpoint).ok());
    let has_endpoint = scope.cluster.spec.control_plane_endpoint.as_ref().is_some_and(Endpoint::is_complete);
    if is_initialized && !has_endpoint && provider_endpoint.as_ref().is_some_and(Endpoint::is_complete) {
        scope
            .context
            .clusters
            .update(&mut scope.cluster, |cluster| cluster.spec.control_plane_endpoint = provider_endpoint)
            .await?;
    }
    Ok(Some((object, is_initialized)))
}
