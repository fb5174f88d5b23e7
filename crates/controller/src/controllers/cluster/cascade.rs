//! Decides whether deleting a Cluster also deletes its Machines and other dependents.
//!
//! `--cascade=orphan` adds the finalizer `orphan` only briefly, so a controller that was not running never
//! sees it. The only lasting evidence is that no object has an owner reference to the Cluster any more. So if
//! the controller did not see the deletion start, the deletion cascades only if some object still has such a
//! reference. The decision is stored in an annotation before the first dependent is deleted.

use std::{sync::Arc, time::Duration};

use kube::{Resource, ResourceExt, api::ObjectMeta};
use machinist_api::{Cluster, Name, Time, condition::reasons, keys};
use machinist_runtime::{cache::Cache, error::Result, meta::MetaExt, text::join_first_few};

use crate::{
    context::Context,
    index::{InCluster, Key, cluster_of},
    infrastructure::provider::Unavailable,
    reconcile::step::{Step, proceed},
    safeguard,
};

/// An object that was created less than this long before the Cluster's deletion may have been adopted after
/// the garbage collector orphaned the other objects. Its owner reference is therefore weak evidence.
const NEW_OBJECT_AGE: Duration = Duration::from_secs(2);

pub(super) enum Cascade {
    Delete,
    /// The dependents are not deleted. The string lists them, and is empty if there are none.
    Orphan(String),
}

/// The facts that the decision needs about an object that belongs to the Cluster.
struct Dependent {
    kind_and_name: String,
    is_owned: bool,
    /// The Cluster adopts only objects that have no controller, so a controlled object is not expected to
    /// have an owner reference to the Cluster.
    is_controlled: bool,
    is_new: bool,
}

/// `was_seen_cascading` means that the watch saw the deletion start without `--cascade=orphan`.
pub(super) async fn decide(
    context: &Context,
    cluster: &mut Arc<Cluster>,
    was_seen_cascading: bool,
) -> Result<Step<Cascade>> {
    if safeguard::is_cascading(cluster) {
        return Ok(Step::Done(Cascade::Delete));
    }
    proceed!(safeguard::not_orphaning(&**cluster));
    let name = Name::of(&**cluster);
    let belongs = |it: &_| cluster_of(it).as_ref() == Some(&name);
    let deployments = context.deployments.api.list(&name.namespace, belongs).await?;
    let mut dependents: Vec<_> =
        deployments.iter().map(|it| Dependent::of(cluster, "MachineDeployment", it.meta())).collect();
    dependents.extend(list(&context.sets, cluster).await?);
    dependents.extend(list(&context.machines, cluster).await?);
    for reference in cluster.spec.control_plane_ref.iter().chain(&cluster.spec.infrastructure_ref) {
        let object = match context.providers.kind(reference) {
            Ok(kind) => kind.objects.api.get(&name.sibling(&reference.name)).await?,
            Err(Unavailable::NotInstalled) => None,
            Err(why) => return why.into_wait(reasons::DELETING, reference),
        };
        dependents.extend(object.map(|it| Dependent::of(cluster, &reference.kind, &it.metadata)));
    }

    let uid = cluster.uid().unwrap_or_default();

    if !was_seen_cascading && !cascades(&dependents) {
        return Ok(Step::Done(Cascade::Orphan(join_first_few(
            dependents.into_iter().map(|it| it.kind_and_name),
            ", ",
        ))));
    }
    for deployment in &deployments {
        proceed!(safeguard::not_protected("MachineDeployment", deployment));
    }
    context.clusters.update(cluster, |cluster| cluster.set_annotation(keys::CASCADE, &uid)).await?;
    Ok(Step::Done(Cascade::Delete))
}

async fn list<K: InCluster>(cache: &Cache<K, Key>, cluster: &Cluster) -> Result<Vec<Dependent>> {
    let (name, kind) = (Name::of(cluster), K::kind(cache.dyntype()).into_owned());
    let objects = cache.api.list(&name.namespace, |it| cluster_of(it).as_ref() == Some(&name)).await?;
    Ok(objects.iter().map(|it| Dependent::of(cluster, &kind, it.meta())).collect())
}

impl Dependent {
    fn of(cluster: &Cluster, kind: &str, metadata: &ObjectMeta) -> Self {
        let owners = || metadata.owner_references.iter().flatten();
        let [created, deleted] = [&metadata.creation_timestamp, &cluster.metadata.deletion_timestamp]
            .map(|time| time.clone().map_or_else(Time::now, Time::from));
        Self {
            kind_and_name: format!("{kind} {}", metadata.name.as_deref().unwrap_or_default()),
            is_owned: owners().any(|owner| Some(&owner.uid) == cluster.metadata.uid.as_ref()),
            is_controlled: owners().any(|owner| owner.controller == Some(true)),
            is_new: deleted.since(created) < NEW_OBJECT_AGE,
        }
    }
}

fn cascades(dependents: &[Dependent]) -> bool {
    let some_may_be_orphaned = dependents.iter().any(|it| !it.is_owned && !it.is_controlled && !it.is_new);
    dependents.iter().any(|it| it.is_owned && !(it.is_new && some_may_be_orphaned))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_object_that_is_still_owned_shows_that_the_deletion_cascades() {
        for (case, objects, expected) in [
            ("nothing", "", false),
            ("orphaned", "orphan controlled", false),
            ("owned", "owned controlled", true),
            ("one was never adopted", "owned orphan", true),
            ("all are new", "owned-new orphan-new controlled", true),
            ("adopted just after the others were orphaned", "orphan owned-new", false),
        ] {
            let dependent = |word: &str| Dependent {
                kind_and_name: String::new(),
                is_owned: word.contains("owned"),
                is_controlled: word.contains("controlled"),
                is_new: word.contains("new"),
            };
            let dependents: Vec<_> = objects.split_whitespace().map(dependent).collect();
            assert_eq!(cascades(&dependents), expected, "{case}");
        }
    }
}
