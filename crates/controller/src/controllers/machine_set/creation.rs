//! Creates Machines. The infrastructure and bootstrap objects are cloned from their templates first, and then
//! the Machine is created. Until the Machine exists, the set owns the clones and no instance is created.
//!
//! An interrupted attempt is retried under the same name. If the first create request is still on its way to
//! the API server, it then conflicts with the retry instead of adding a second Machine.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::join_all;
use kube::{Resource, ResourceExt};
use machinist_api::{
    Machine, MachineSet, Name, ProviderRef, keys::group::CLONED_FROM_NAME, machine::FINALIZER,
};
use machinist_runtime::{
    api::Precondition,
    error::{Error, Result},
    meta::MetaExt,
    text::join_first_few,
};
use serde_json::json;

use super::{Scope, in_place, templates::CloneTemplate};
use crate::{
    group::{Group, OwnedMachines, naming, propagate, revision, spec},
    index::Key,
    infrastructure::provider::{ProviderKind, ProviderObject, Unavailable},
    reconcile::batch::{self, MAX_CONCURRENT_CALLS},
};

/// After creating this many Machines, the set is reconciled again, in case its spec has changed.
const MAX_CREATES_PER_RECONCILE: usize = 128;

/// Names that were tried without a Machine being created.
#[derive(Default)]
pub(super) struct CreateAttempts {
    /// Names to try again. The cache may not show their clones yet.
    unfinished: BTreeSet<String>,
    /// Names that another object already uses.
    taken: BTreeSet<String>,
}

/// A clone that the set owns and that no Machine is known to use.
pub(super) struct UnusedClone {
    kind: Arc<ProviderKind>,
    reference: ProviderRef,
    object: Arc<ProviderObject>,
}

pub(super) fn unused_clones(scope: &Scope<'_>, owned: &OwnedMachines) -> Result<Vec<UnusedClone>> {
    let (context, namespace, mut found) =
        (scope.context, scope.group.namespace().unwrap_or_default(), Vec::new());
    for clones in
        scope.group.spec.template.spec.references().filter_map(|it| spec::clone_reference(it, "").ok())
    {
        let kind = match context.providers.kind(&clones) {
            Ok(kind) => kind,
            Err(Unavailable::Unreadable(outage)) if outage.cause.is_none() => return Err(Error::Stale),
            Err(_) => continue,
        };
        for object in kind.objects.find(&scope.group.as_owner()) {
            let reference = ProviderRef { name: object.name_any(), ..clones.clone() };
            let is_used = object.controller().is_some()
                || !context.machines.names(&Key::Object(namespace.clone(), reference.clone())).is_empty()
                || owned.members.iter().any(|machine| uses(machine, &reference));
            if !is_used && !object.is_deleting() {
                found.push(UnusedClone { kind: kind.clone(), reference, object });
            }
        }
    }
    Ok(found)
}

pub(super) async fn delete_unused_clones(scope: &Scope<'_>, unused_clones: Vec<UnusedClone>) -> Result<()> {
    let delete = |UnusedClone { kind, reference, object }| async move {
        let machine = scope.context.machines.api.get(&Name::of(&*object)).await?;
        if !machine.is_some_and(|machine| uses(&machine, &reference)) {
            kind.objects.delete(&object, Precondition::ResourceVersion).await?;
        }
        Ok(())
    };
    batch::try_each(unused_clones, delete).await
}

/// Whether the Machine refers to `object`.
fn uses(machine: &Machine, object: &ProviderRef) -> bool {
    machine.spec.references().any(|reference| reference == object)
}

/// Creates `count` Machines, and deletes the unused clones that the new Machines do not take over.
pub(super) async fn create(
    scope: &Scope<'_>,
    owned: &OwnedMachines,
    (count, templates): (usize, &[CloneTemplate]),
    mut unused_clones: Vec<UnusedClone>,
    attempts: &mut CreateAttempts,
) -> Result<()> {
    let count = count.min(MAX_CREATES_PER_RECONCILE);
    let members: BTreeSet<_> = owned.members.iter().map(|machine| machine.name_any()).collect();
    let is_free = |name: &String| {
        !members.contains(name)
            && !attempts.taken.contains(name)
            && naming::matches_pattern(&*scope.group, name)
    };
    let started =
        attempts.unfinished.iter().cloned().chain(unused_clones.iter().map(|it| it.reference.name.clone()));
    let mut names: BTreeSet<_> =
        started.filter(is_free).collect::<BTreeSet<_>>().into_iter().take(count).collect();
    let mut queue = Vec::from_iter(names.clone());
    while queue.len() < count {
        let name = naming::machine_name(&*scope.group).map_err(Error::Failed)?;
        queue.extend((is_free(&name) && names.insert(name.clone())).then_some(name));
    }
    unused_clones.retain(|unused| !names.contains(&unused.reference.name));
    batch::first_error([
        create_all(scope, templates, queue, attempts).await,
        delete_unused_clones(scope, unused_clones).await,
    ])
}

/// Creates the Machines in batches that start at one and double in size. If the API server rejects the
/// template, only one request fails.
async fn create_all(
    scope: &Scope<'_>,
    templates: &[CloneTemplate],
    mut names: Vec<String>,
    attempts: &mut CreateAttempts,
) -> Result<()> {
    let (mut created, mut failures) = (Vec::new(), Vec::new());
    while !names.is_empty() && failures.is_empty() {
        let next_names: Vec<_> =
            names.drain(..names.len().min(created.len() + 1).min(MAX_CONCURRENT_CALLS)).collect();
        attempts.unfinished.extend(next_names.iter().cloned());
        let outcomes =
            join_all(next_names.iter().map(|name| create_one(scope, templates, name)).collect::<Vec<_>>())
                .await;
        for (name, outcome) in next_names.into_iter().zip(outcomes) {
            match outcome {
                Ok(true) => created.extend(attempts.unfinished.take(&name)),
                Ok(false) => {
                    attempts.taken.insert(name);
                    failures.push(Err(Error::Stale));
                }
                Err(error) => failures.push(Err(error)),
            }
        }
    }
    if !created.is_empty() {
        scope.record_event(
            "SuccessfulCreate",
            &format!("created these Machines: {}", join_first_few(created, ", ")),
        );
    }
    batch::first_error(failures)
}

/// Returns `false` if another object already uses the name.
async fn create_one(scope: &Scope<'_>, templates: &[CloneTemplate], name: &str) -> Result<bool> {
    let (set, name) = (&*scope.group, Name::of(&*scope.group).sibling(name));
    for CloneTemplate { template, api_version, clones } in templates {
        let clone = template.instantiate(&name.name, |clone| {
            propagate::metadata(clone, &propagate::template_metadata(set));
            clone.add_owner(set);
        });
        let clones = &clones.objects;
        if !clones.api.create_from_json(&name, api_version, clone).await? {
            let is_ours = |earlier: Arc<ProviderObject>| {
                !earlier.is_deleting()
                    && earlier.owning_sets().any(|owner| Some(&owner.uid) == set.metadata.uid.as_ref())
                    && earlier.annotations().get(CLONED_FROM_NAME) == Some(&template.reference.name)
            };
            if !clones.api.get(&name).await?.is_some_and(is_ours) {
                return Ok(false);
            }
        }
    }
    let machine = machine(set, &name).map_err(Error::Failed)?;
    scope.context.machines.api.create_from_json(&name, &Machine::api_version(&()), json!(machine)).await
}

/// The Machine is created with its finalizer, so that even an immediate deletion removes its clones.
fn machine(set: &MachineSet, name: &Name) -> Result<Machine, String> {
    let mut machine = Machine::new(&name.name, set.spec.template.spec.clone());
    let spec = &mut machine.spec;
    for reference in spec.bootstrap.config_ref.iter_mut().chain([&mut spec.infrastructure_ref]) {
        *reference = spec::clone_reference(reference, &name.name)?;
    }
    (spec.provider_id, spec.version) = (None, spec.version.as_deref().map(revision::with_prefix));
    machine.add_finalizer(FINALIZER);
    set.adopt(&mut machine);
    in_place::update(&mut machine, set, &propagate::template_metadata(set));
    Ok(machine)
}
