//! Making Machines: the clones first, then the Machine. Until it exists the set owns them, and no instance is made.
//!
//! An attempt that broke off is taken up again under the same name. A create that is still on its way to the
//! API server then collides with its repeat, and does not add a Machine.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::join_all;
use kube::{Resource, ResourceExt, api::ObjectMeta};
use machinist_api::{
    Machine, MachineSet, Name, ProviderRef,
    keys::group::{CLONED_FROM_KIND, CLONED_FROM_NAME},
    machine::FINALIZER,
};
use machinist_runtime::{
    api::Precondition,
    error::{Error, Result},
    meta::MetaExt,
    text::join_first_few,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Scope, in_place, templates::Template};
use crate::{
    group::{Census, Group, inherit, naming, revision, spec},
    index::Key,
    infrastructure::provider::{ProviderKind, ProviderObject, Unavailable},
    reconcile::batch::{self, CALLS_AT_ONCE},
};

/// After this many, the set looks again at what is wanted of it.
const MACHINES_IN_A_PASS: usize = 128;

/// Names that were tried and did not end in a Machine.
#[derive(Default)]
pub(super) struct Attempts {
    /// The cache may not show their clones yet.
    unfinished: BTreeSet<String>,
    /// Something else has them.
    taken: BTreeSet<String>,
}

/// A clone that the set owns and that no Machine is known to use.
pub(super) struct Leftover {
    kind: Arc<ProviderKind>,
    reference: ProviderRef,
    object: Arc<ProviderObject>,
}

pub(super) fn leftovers(scope: &Scope<'_>, census: &Census) -> Result<Vec<Leftover>> {
    let (context, namespace, mut found) =
        (scope.context, scope.group.namespace().unwrap_or_default(), Vec::new());
    for clones in scope.group.spec.template.spec.references().filter_map(|it| spec::clone_of(it, "").ok()) {
        let kind = match context.providers.kind(&clones) {
            Ok(kind) => kind,
            Err(Unavailable::Unreadable(outage)) if outage.cause.is_none() => return Err(Error::Stale),
            Err(_) => continue,
        };
        for object in kind.objects.find(&scope.group.as_owner()) {
            let reference = ProviderRef { name: object.name_any(), ..clones.clone() };
            let is_used = object.controller().is_some()
                || !context.machines.names(&Key::Object(namespace.clone(), reference.clone())).is_empty()
                || census.members.iter().any(|machine| uses(machine, &reference));
            if !is_used && !object.is_deleting() {
                found.push(Leftover { kind: kind.clone(), reference, object });
            }
        }
    }
    Ok(found)
}

pub(super) async fn sweep(scope: &Scope<'_>, leftovers: Vec<Leftover>) -> Result<()> {
    let sweep = |Leftover { kind, reference, object }| async move {
        let machine = scope.context.machines.api.get(&Name::of(&*object)).await?;
        if !machine.is_some_and(|machine| uses(&machine, &reference)) {
            kind.objects.delete(&object, Precondition::ResourceVersion).await?;
        }
        Ok(())
    };
    batch::try_all(leftovers.into_iter().map(sweep).collect()).await
}

fn uses(machine: &Machine, object: &ProviderRef) -> bool {
    machine.spec.references().any(|reference| reference == object)
}

/// Makes `count` Machines, and sweeps the leftovers that they have no use for.
pub(super) async fn create(
    scope: &Scope<'_>,
    census: &Census,
    (count, templates): (usize, &[Template]),
    mut leftovers: Vec<Leftover>,
    attempts: &mut Attempts,
) -> Result<()> {
    let count = count.min(MACHINES_IN_A_PASS);
    let members: BTreeSet<_> = census.members.iter().map(|machine| machine.name_any()).collect();
    let is_free = |name: &String| {
        !members.contains(name) && !attempts.taken.contains(name) && naming::fits(&*scope.group, name)
    };
    let begun =
        attempts.unfinished.iter().cloned().chain(leftovers.iter().map(|it| it.reference.name.clone()));
    let mut names: BTreeSet<_> =
        begun.filter(is_free).collect::<BTreeSet<_>>().into_iter().take(count).collect();
    let mut queue = Vec::from_iter(names.clone());
    while queue.len() < count {
        let name = naming::machine_name(&*scope.group).map_err(Error::Failed)?;
        queue.extend((is_free(&name) && names.insert(name.clone())).then_some(name));
    }
    leftovers.retain(|leftover| !names.contains(&leftover.reference.name));
    batch::first_error([create_all(scope, templates, queue, attempts).await, sweep(scope, leftovers).await])
}

/// One at first, and then twice as many each time, so that a template that is refused is refused only once.
async fn create_all(
    scope: &Scope<'_>,
    templates: &[Template],
    mut names: Vec<String>,
    attempts: &mut Attempts,
) -> Result<()> {
    let (mut created, mut failures) = (Vec::new(), Vec::new());
    while !names.is_empty() && failures.is_empty() {
        let wave: Vec<_> = names.drain(..names.len().min(created.len() + 1).min(CALLS_AT_ONCE)).collect();
        attempts.unfinished.extend(wave.iter().cloned());
        let outcomes =
            join_all(wave.iter().map(|name| create_one(scope, templates, name)).collect::<Vec<_>>()).await;
        for (name, outcome) in wave.into_iter().zip(outcomes) {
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
        scope.tell("SuccessfulCreate", &format!("created these Machines: {}", join_first_few(created, ", ")));
    }
    batch::first_error(failures)
}

/// False if the name is taken.
async fn create_one(scope: &Scope<'_>, templates: &[Template], name: &str) -> Result<bool> {
    let (set, name) = (&*scope.group, Name::of(&*scope.group).sibling(name));
    for template in templates {
        let (clones, clone) = (&template.clones.objects, clone(set, template, &name));
        if !clones.api.create_from_json(&name, &template.api_version, clone).await? {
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

fn clone(set: &MachineSet, template: &Template, name: &Name) -> Value {
    let own = |part| template.content.pointer(part).and_then(|map| Deserialize::deserialize(map).ok());
    let metadata = ObjectMeta {
        name: Some(name.name.clone()),
        labels: own("/metadata/labels"),
        annotations: own("/metadata/annotations"),
        ..ObjectMeta::default()
    };
    let mut clone = ProviderObject { metadata, ..ProviderObject::default() };
    clone.annotations_mut().retain(|key, _| !key.starts_with(machinist_api::keys::OWN_PREFIX));
    inherit::metadata(&mut clone, &inherit::legacy(set));
    let ProviderRef { api_group, kind, name } = &template.reference;
    clone.set_annotation(CLONED_FROM_NAME, name);
    clone.set_annotation(CLONED_FROM_KIND, &format!("{kind}.{api_group}"));
    clone.add_owner(set);

    let mut content = template.content.as_object().cloned().unwrap_or_default();
    content.insert("metadata".into(), json!(clone.metadata));
    content.into()
}

/// It is born with its finalizer, so that no deletion can leave its clones behind.
fn machine(set: &MachineSet, name: &Name) -> Result<Machine, String> {
    let mut machine = Machine::new(&name.name, set.spec.template.spec.clone());
    let spec = &mut machine.spec;
    for reference in spec.bootstrap.config_ref.iter_mut().chain([&mut spec.infrastructure_ref]) {
        *reference = spec::clone_of(reference, &name.name)?;
    }
    (spec.provider_id, spec.version) = (None, spec.version.as_deref().map(revision::with_prefix));
    machine.add_finalizer(FINALIZER);
    set.adopt(&mut machine);
    in_place::update(&mut machine, set, &inherit::legacy(set));
    Ok(machine)
}
