//! Owning and mirroring a Cluster's infrastructure and control-plane objects.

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

/// `answers` is whether the cluster's API server does.
pub(super) async fn sync(scope: &mut Scope<'_>, answers: bool) -> Result<()> {
    let infrastructure = infrastructure(scope).await;
    scope.result.continue_on_error(types::INFRASTRUCTURE_READY, infrastructure)?;
    let control_plane = control_plane(scope, answers).await;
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
        let message = "machinist does not implement ClusterClass, so spec.topology is kept and ignored";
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
    let Some((object, is_done)) =
        own(scope, &reference, ContractFlag::Provisioned, types::INFRASTRUCTURE_READY).await?
    else {
        return Ok(());
    };
    if is_done {
        scope.status.initialization.infrastructure_provisioned = Some(true);
        scope.status.failure_domains = object.failure_domains();
    }
    let verdict = object.readiness(is_done, format!("waiting for {reference} to be provisioned"));
    scope.result.set_condition(types::INFRASTRUCTURE_READY, verdict);
    Ok(())
}

async fn control_plane(scope: &mut Scope<'_>, answers: bool) -> Result<()> {
    let (is_done, mirrored) = match scope.cluster.spec.control_plane_ref.clone() {
        // Upstream would wait for ever for a control-plane Machine. Here the cluster may well exist already.
        None => (answers || scope.status.initialization.control_plane_initialized == Some(true), None),
        Some(reference) => {
            let owned =
                own(scope, &reference, ContractFlag::ControlPlaneInitialized, types::CONTROL_PLANE_AVAILABLE)
                    .await?;
            let Some((object, is_done)) = owned else { return Ok(()) };
            let mirror = |type_| object.mirror(type_, reasons::AVAILABLE, reasons::NOT_AVAILABLE);
            (is_done, mirror(types::AVAILABLE).or_else(|| mirror(types::READY)))
        }
    };
    let own_verdict = if is_done {
        scope.status.initialization.control_plane_initialized = Some(true);
        ConditionValue::yes(reasons::AVAILABLE)
    } else {
        ConditionValue::no(reasons::NOT_AVAILABLE, "the control plane is not initialized")
    };
    scope.result.set_condition(types::CONTROL_PLANE_AVAILABLE, mirrored.unwrap_or(own_verdict));
    Ok(())
}

/// Adopts the object, and says whether it has reached `milestone`. If so, the Cluster takes its endpoint.
async fn own(
    scope: &mut Scope<'_>,
    reference: &ProviderRef,
    milestone: ContractFlag,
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

    let is_done = object.has_flag(milestone, kind.contract);
    let offered = object
        .spec
        .to_value()
        .get("controlPlaneEndpoint")
        .and_then(|endpoint| Endpoint::deserialize(endpoint).ok());
    let has_endpoint = scope.cluster.spec.control_plane_endpoint.as_ref().is_some_and(Endpoint::is_complete);
    if is_done && !has_endpoint && offered.as_ref().is_some_and(Endpoint::is_complete) {
        scope
            .context
            .clusters
            .update(&mut scope.cluster, |cluster| cluster.spec.control_plane_endpoint = offered)
            .await?;
    }
    Ok(Some((object, is_done)))
}
