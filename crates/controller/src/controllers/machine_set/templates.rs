//! The templates that a set clones its Machines' objects from.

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
        provider::{ProviderKind, ProviderObject},
    },
    reconcile::step::{Step, proceed},
    safeguard,
};

pub(super) struct Template {
    pub reference: ProviderRef,
    /// Its `spec.template`, which has the shape of a clone.
    pub content: Value,
    /// Which version of the API that content is in.
    pub api_version: String,
    pub clones: Arc<ProviderKind>,
}

/// The bootstrap template, if there is one, and then the infrastructure template.
pub(super) fn find(scope: &Scope<'_>) -> Result<Step<Vec<Template>>> {
    let mut templates = Vec::new();
    for reference in scope.group.spec.template.spec.references() {
        let (kind, object) = proceed!(look_up(scope, reference)?);
        let clones = proceed!(kind_of(scope, &spec::clone_of(reference, "clones").map_err(Error::Failed)?)?);
        let Some(content) =
            object.spec.to_value().get("template").filter(|content| content.is_object()).cloned()
        else {
            return Ok(Step::wait(reasons::TEMPLATE_UNUSABLE, format!("{reference} has no spec.template")));
        };
        let api_version = kind.objects.dyntype().api_version.clone();
        templates.push(Template { reference: reference.clone(), content, api_version, clones });
    }
    Ok(Step::Done(templates))
}

/// Makes the Cluster an owner of each template, so that it moves and goes with the Cluster, and has a built-in
/// one say what the autoscaler needs to know.
pub(super) async fn tend(scope: &Scope<'_>) -> Result<()> {
    let Some(cluster) = scope.cluster.as_ref().filter(|cluster| !cluster.is_deleting()) else {
        return Ok(());
    };
    for reference in scope.group.spec.template.spec.references() {
        let Ok(clone) = spec::clone_of(reference, "") else { continue };
        let Step::Done((kind, mut template)) = look_up(scope, reference)? else { continue };
        if !template.is_owned_by(&**cluster) {
            safeguard::require_not_deleting(scope.context, cluster).await?;
            kind.objects.update(&mut template, |template| template.add_owner(&**cluster)).await?;
        }

        if let Some(builtin) = scope.context.builtins.get(&clone) {
            let described = describe(scope, builtin, &kind, template).await;
            described.map_err(|error| match error {
                Error::Failed(why) => {
                    Error::Failed(format!("cannot learn the capacity of {reference}: {why}"))
                }
                Error::Stale => Error::Stale,
            })?;
        }
    }
    Ok(())
}

async fn describe(
    scope: &Scope<'_>,
    builtin: &Builtin,
    kind: &ProviderKind,
    mut template: Arc<ProviderObject>,
) -> Result<()> {
    let (context, cluster) = (scope.context, scope.group.cluster_name());
    let unpacked = template.spec.to_value();
    let spec = unpacked.pointer("/template/spec").unwrap_or(&Value::Null);
    // A group with no Machines may still have lost an instance.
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
