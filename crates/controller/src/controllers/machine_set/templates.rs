//! The infrastructure and bootstrap templates that a MachineSet clones for each Machine.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{Name, ProviderRef, condition::reasons};
use machinist_runtime::{
    error::{Error, Result},
    meta::MetaExt,
};
use serde_json::{Value, json};

use super::Scope;
use crate::{
    group::{Group, spec},
    infrastructure::{
        builtin::Builtin,
        provider::{ProviderKind, ProviderObject, Template},
    },
    reconcile::step::{Step, proceed},
    safeguard,
};

pub(super) struct CloneTemplate {
    pub template: Template,
    /// The API version of the template, and so of each clone.
    pub api_version: String,
    /// The kind of the clones.
    pub clones: Arc<ProviderKind>,
}

/// The bootstrap template, if there is one, and then the infrastructure template.
pub(super) fn find(scope: &Scope<'_>) -> Result<Step<Vec<CloneTemplate>>> {
    let mut templates = Vec::new();
    for reference in scope.group.spec.template.spec.references() {
        let (kind, object) = proceed!(look_up(scope, reference)?);
        let clones =
            proceed!(kind_of(scope, &spec::clone_reference(reference, "clones").map_err(Error::Failed)?)?);
        let template = match Template::new(reference, &object) {
            Ok(template) => template,
            Err(why) => return Ok(Step::wait(reasons::TEMPLATE_UNUSABLE, why)),
        };
        let api_version = kind.objects.dyntype().api_version.clone();
        templates.push(CloneTemplate { template, api_version, clones });
    }
    Ok(Step::Done(templates))
}

/// Makes the Cluster an owner of each template, so that the template is moved and deleted with the Cluster.
/// For a built-in template, also writes the capacity that cluster-autoscaler needs to scale up from zero.
pub(super) async fn update_owner_and_capacity(scope: &Scope<'_>) -> Result<()> {
    let Some(cluster) = scope.cluster.as_ref().filter(|cluster| !cluster.is_deleting()) else {
        return Ok(());
    };
    for reference in scope.group.spec.template.spec.references() {
        let Ok(clone) = spec::clone_reference(reference, "") else { continue };
        let Step::Done((kind, mut template)) = look_up(scope, reference)? else { continue };
        if !template.is_owned_by(&**cluster) {
            safeguard::require_not_deleting(scope.context, cluster).await?;
            kind.objects.update(&mut template, |template| template.add_owner(&**cluster)).await?;
        }

        if let Some(builtin) = scope.context.builtins.get(&clone) {
            let updated = update_capacity(scope, builtin, &kind, template).await;
            updated.map_err(|error| match error {
                Error::Failed(why) => {
                    Error::Failed(format!("cannot determine the capacity of {reference}: {why}"))
                }
                Error::Stale => Error::Stale,
            })?;
        }
    }
    Ok(())
}

async fn update_capacity(
    scope: &Scope<'_>,
    builtin: &Builtin,
    kind: &ProviderKind,
    mut template: Arc<ProviderObject>,
) -> Result<()> {
    let (context, cluster) = (scope.context, scope.group.cluster_name());
    let unpacked = template.spec.to_value();
    let spec = unpacked.pointer("/template/spec").unwrap_or(&Value::Null);
    // Register the location for the sweep. Even a group with no Machines may have left a stray instance
    // there.
    if let Some(cloud) = context.builtins.cloud(&(&builtin.resource).into()) {
        cloud.locations.lock().extend(cloud.location(&cluster, spec));
    }
    if template.status.to_value().get("capacity").is_none()
        && let Step::Done(actuator) = context.builtins.actuator(builtin, &cluster, spec).await?
    {
        let status = actuator.capacity(spec).await?;
        kind.objects.update_status(&mut template, |template| template.status = json!(status).into()).await?;
    }
    Ok(())
}

fn look_up(
    scope: &Scope<'_>,
    reference: &ProviderRef,
) -> Result<Step<(Arc<ProviderKind>, Arc<ProviderObject>)>> {
    let kind = proceed!(kind_of(scope, reference)?);
    let why = match kind.cached(&Name::new(scope.group.namespace().unwrap_or_default(), &reference.name)) {
        Ok(Some(template)) => return Ok(Step::Done((kind, template))),
        Ok(None) => format!("{reference} does not exist"),
        Err(Error::Failed(why)) => why,
        Err(Error::Stale) => return Err(Error::Stale),
    };
    Ok(Step::wait(reasons::TEMPLATE_UNUSABLE, why))
}

fn kind_of(scope: &Scope<'_>, reference: &ProviderRef) -> Result<Step<Arc<ProviderKind>>> {
    match scope.context.providers.kind(reference) {
        Ok(kind) => Ok(Step::Done(kind)),
        Err(why) => why.into_wait(reasons::TEMPLATE_UNUSABLE, reference),
    }
}
