//! Requests to an external remediator. A request is a clone of the check's template, with the Machine's name. It exists
//! until the Machine has recovered or is gone.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{
    Machine, Name, ProviderRef,
    condition::{reasons, types},
    health_check::{REQUEST, TemplateRef},
    keys,
};
use machinist_runtime::{
    api::Precondition,
    error::{Error, Result},
    meta::MetaExt,
};

use super::{
    decide::{Request, Update},
    observe,
    snapshot::ObservedMachine,
};
use crate::{
    context::Context,
    infrastructure::provider::{ProviderKind, Template, Unavailable},
    reconcile::{
        result::ConditionValue,
        step::{Step, proceed},
    },
};

/// Returns what to do with the condition `ExternallyRemediated`, and the error to retry for.
pub(super) async fn sync(
    context: &Context,
    observed: &ObservedMachine,
    machine: &mut Arc<Machine>,
    request: &Request,
) -> (Update, Result<()>) {
    let condition = |reason, message: &str| Update::Set(ConditionValue::no(reason, message));
    match request {
        Request::Keep => (Update::Keep, Ok(())),
        Request::Delete(template) => match delete(context, machine, template.as_ref()).await {
            Ok(()) => (Update::Remove, Ok(())),
            failed => (Update::Keep, failed),
        },
        Request::Create(template) => match create(context, observed, machine, template).await {
            Ok(Step::Done(())) => {
                let message = format!(
                    "waiting for the remediator of {} {}",
                    template.request_kind(),
                    machine.name_any()
                );
                (condition(reasons::WAITING_FOR_REMEDIATION, &message), Ok(()))
            }
            Ok(Step::Waiting(wait)) => (condition(wait.reason, &wait.message), Ok(())),
            Err(Error::Stale) => (Update::Keep, Err(Error::Stale)),
            Err(error) => {
                (condition(reasons::REMEDIATION_REQUEST_CREATION_FAILED, &error.to_string()), Err(error))
            }
        },
    }
}

async fn create(
    context: &Context,
    observed: &ObservedMachine,
    machine: &mut Arc<Machine>,
    template: &TemplateRef,
) -> Result<Step> {
    let (name, record) = (Name::of(&**machine), record_of(template));
    if machine.annotations().get(REQUEST).is_some_and(|earlier| *earlier != record) {
        delete(context, machine, None).await?;
    }
    let requests = match look_up(context, &template.api_version, template.request_kind(), &name.name) {
        (_, Ok(kind)) => kind,
        (reference, Err(why)) => return why.into_wait(reasons::REMEDIATION_TEMPLATE_NOT_FOUND, &reference),
    };
    let existing = requests.cached(&name)?;
    if existing.as_ref().is_some_and(|request| !request.is_owned_by(&**machine)) {
        let message =
            format!("{} exists already, and this Machine does not own it", requests.reference(&name.name));
        return Ok(Step::wait(reasons::REMEDIATION_REQUEST_CREATION_FAILED, message));
    }
    let source =
        if existing.is_none() { Some(proceed!(read_template(context, &name, template)?)) } else { None };
    // Stored first, so that the request is deleted later even if its check is gone by then.
    context.machines.update(machine, |machine| machine.set_annotation(REQUEST, &record)).await?;
    if let Some(source) = source {
        observe::confirm_node(context, observed).await?;
        let request = source.instantiate(&name.name, |request| {
            request.labels_mut().insert(keys::CLUSTER_NAME.into(), machine.spec.cluster_name.clone());
            request.add_owner(&**machine);
        });
        requests.objects.api.create_from_json(&name, &template.api_version, request).await?;
    }
    Ok(Step::Done(()))
}

fn read_template(context: &Context, machine: &Name, template: &TemplateRef) -> Result<Step<Template>> {
    let (reference, kind) = look_up(context, &template.api_version, &template.kind, &template.name);
    let object = match kind {
        Ok(kind) => kind.cached(&machine.sibling(&template.name))?,
        Err(why) => return why.into_wait(reasons::REMEDIATION_TEMPLATE_NOT_FOUND, &reference),
    };
    Ok(match object.map(|object| Template::new(&reference, &object)) {
        Some(Ok(template)) => Step::Done(template),
        Some(Err(why)) => Step::wait(reasons::REMEDIATION_REQUEST_CREATION_FAILED, why),
        None => Step::wait(reasons::REMEDIATION_TEMPLATE_NOT_FOUND, format!("{reference} does not exist")),
    })
}

/// `template` is used for a request that Cluster API's manager has made, which the Machine has no record of.
async fn delete(context: &Context, machine: &mut Arc<Machine>, template: Option<&TemplateRef>) -> Result<()> {
    let unrecorded =
        template.filter(|_| machine.condition(types::EXTERNALLY_REMEDIATED).is_some()).map(record_of);
    let (name, record) = (Name::of(&**machine), machine.annotations().get(REQUEST).cloned().or(unrecorded));
    if let Some((api_version, kind)) = record.as_ref().and_then(|record| record.split_once(' ')) {
        match look_up(context, api_version, kind, &name.name) {
            (_, Ok(requests)) => {
                let request = requests.objects.api.get(&name).await?;
                if let Some(request) = request.filter(|it| it.is_owned_by(&**machine) && !it.is_deleting()) {
                    requests.objects.delete(&request, Precondition::Uid).await?;
                }
            }
            (reference, Err(why @ Unavailable::Unreadable(_))) => return Err(why.into_error(&reference)),
            (_, Err(Unavailable::NotInstalled | Unavailable::Unsupported(_))) => {}
        }
    }
    context.machines.update(machine, |machine| machine.set_annotation(REQUEST, "")).await
}

fn look_up(
    context: &Context,
    api_version: &str,
    kind: &str,
    name: &str,
) -> (ProviderRef, Result<Arc<ProviderKind>, Unavailable>) {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let reference = ProviderRef { api_group: group.into(), kind: kind.into(), name: name.into() };
    let found = context.providers.kind_in_version(&reference, version);
    (reference, found)
}

fn record_of(template: &TemplateRef) -> String {
    format!("{} {}", template.api_version, template.request_kind())
}
