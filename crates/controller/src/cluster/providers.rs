//! Owning and mirroring a Cluster's infrastructure and control-plane objects.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{
    ProviderRef,
    cluster::Endpoint,
    condition::{reasons, types},
};
use serde::Deserialize;

use super::Pass;
use crate::{
    error::Result,
    findings::Verdict,
    provider::{Milestone, Owner, ProviderObject},
    safeguard,
};

/// `answers` is whether the cluster's API server does.
pub(super) async fn sync(pass: &mut Pass<'_>, answers: bool) -> Result<()> {
    let infrastructure = infrastructure(pass).await;
    pass.findings.absorb(types::INFRASTRUCTURE_READY, infrastructure)?;
    let control_plane = control_plane(pass, answers).await;
    pass.findings.absorb(types::CONTROL_PLANE_AVAILABLE, control_plane)?;

    let initialized =
        match (&pass.status.initialization.control_plane_initialized, &pass.cluster.spec.control_plane_ref) {
            (Some(true), _) => Verdict::yes(reasons::INITIALIZED),
            (_, Some(reference)) => Verdict::no(reasons::NOT_INITIALIZED, format!("waiting for {reference}")),
            (_, None) => {
                Verdict::no(reasons::NOT_INITIALIZED, "waiting for the cluster's API server to answer")
            }
        };
    pass.findings.set(types::CONTROL_PLANE_INITIALIZED, initialized);
    if pass.cluster.spec.topology.is_some() {
        let message = "machinist does not implement ClusterClass, so spec.topology is kept and ignored";
        pass.findings.set(types::TOPOLOGY_RECONCILED, Verdict::no(reasons::UNSUPPORTED, message));
    }
    Ok(())
}

async fn infrastructure(pass: &mut Pass<'_>) -> Result<()> {
    let Some(reference) = pass.cluster.spec.infrastructure_ref.clone() else {
        pass.status.initialization.infrastructure_provisioned = Some(true);
        pass.findings.set(types::INFRASTRUCTURE_READY, Verdict::yes(reasons::READY));
        return Ok(());
    };
    let Some((object, is_done)) =
        own(pass, &reference, Milestone::Provisioned, types::INFRASTRUCTURE_READY).await?
    else {
        return Ok(());
    };
    if is_done {
        pass.status.initialization.infrastructure_provisioned = Some(true);
        pass.status.failure_domains = object.failure_domains();
    }
    let verdict = object.readiness(is_done, format!("waiting for {reference} to be provisioned"));
    pass.findings.set(types::INFRASTRUCTURE_READY, verdict);
    Ok(())
}

async fn control_plane(pass: &mut Pass<'_>, answers: bool) -> Result<()> {
    let (is_done, mirrored) = match pass.cluster.spec.control_plane_ref.clone() {
        // Upstream would wait for ever for a control-plane Machine. Here the cluster may well exist already.
        None => (answers || pass.status.initialization.control_plane_initialized == Some(true), None),
        Some(reference) => {
            let owned =
                own(pass, &reference, Milestone::ControlPlaneInitialized, types::CONTROL_PLANE_AVAILABLE)
                    .await?;
            let Some((object, is_done)) = owned else { return Ok(()) };
            let mirror = |type_| object.mirror(type_, reasons::AVAILABLE, reasons::NOT_AVAILABLE);
            (is_done, mirror(types::AVAILABLE).or_else(|| mirror(types::READY)))
        }
    };
    let own_verdict = if is_done {
        pass.status.initialization.control_plane_initialized = Some(true);
        Verdict::yes(reasons::AVAILABLE)
    } else {
        Verdict::no(reasons::NOT_AVAILABLE, "the control plane is not initialized")
    };
    pass.findings.set(types::CONTROL_PLANE_AVAILABLE, mirrored.unwrap_or(own_verdict));
    Ok(())
}

/// Adopts the object, and says whether it has reached `milestone`. If so, the Cluster takes its endpoint.
async fn own(
    pass: &mut Pass<'_>,
    reference: &ProviderRef,
    milestone: Milestone,
    condition: &'static str,
) -> Result<Option<(Arc<ProviderObject>, bool)>> {
    let (namespace, owner) = (pass.cluster.namespace().unwrap_or_default(), Owner::from(&*pass.cluster));
    let found =
        pass.context.providers.find(&namespace, reference, &owner, (&mut pass.findings, condition))?;
    let Some((kind, mut object)) = found else { return Ok(None) };
    if !owner.owns(&object) {
        safeguard::require_standing(pass.context, &pass.cluster).await?;
    }
    kind.adopt(&mut object, &owner).await?;

    let is_done = object.has_reached(milestone, kind.contract);
    let offered = object
        .spec
        .unpack()
        .get("controlPlaneEndpoint")
        .and_then(|endpoint| Endpoint::deserialize(endpoint).ok());
    let has_endpoint = pass.cluster.spec.control_plane_endpoint.as_ref().is_some_and(Endpoint::is_complete);
    if is_done && !has_endpoint && offered.as_ref().is_some_and(Endpoint::is_complete) {
        pass.context
            .clusters
            .update(&mut pass.cluster, |cluster| cluster.spec.control_plane_endpoint = offered)
            .await?;
    }
    Ok(Some((object, is_done)))
}
