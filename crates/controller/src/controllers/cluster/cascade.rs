//! Whether a Cluster's deletion is to take its Machines along.
//!
//! `--cascade=orphan` leaves no lasting sign on the Cluster, and a controller that was down never sees the finalizer
//! `orphan`. What lasts is that nothing names the Cluster as its owner any more. So a deletion that was not seen to
//! begin cascades only if something still does, and that finding is stored before the first of them is deleted.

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

/// An object that is younger than this at the deletion may have been adopted after the others were disowned.
const NEW: Duration = Duration::from_secs(2);

pub(super) enum Cascade {
    Delete,
    /// With the names of what is left. There may be nothing.
    Leave(String),
}

/// As much of an object that names the Cluster as the decision needs.
struct Dependent {
    label: String,
    is_owned: bool,
    /// The Cluster adopts only what nothing controls.
    is_controlled: bool,
    is_new: bool,
}

/// `was_seen` says that the watch showed the deletion to begin without `--cascade=orphan`.
pub(super) async fn decide(
    context: &Context,
    cluster: &mut Arc<Cluster>,
    was_seen: bool,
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

    if dependents.is_empty() || !was_seen && !cascades(&dependents) {
        return Ok(Step::Done(Cascade::Leave(join_first_few(
            dependents.into_iter().map(|it| it.label),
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
            label: format!("{kind} {}", metadata.name.as_deref().unwrap_or_default()),
            is_owned: owners().any(|owner| Some(&owner.uid) == cluster.metadata.uid.as_ref()),
            is_controlled: owners().any(|owner| owner.controller == Some(true)),
            is_new: deleted.since(created) < NEW,
        }
    }
}

fn cascades(dependents: &[Dependent]) -> bool {
    let may_be_disowned = dependents.iter().any(|it| !it.is_owned && !it.is_controlled && !it.is_new);
    dependents.iter().any(|it| it.is_owned && !(it.is_new && may_be_disowned))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_object_that_is_still_owned_shows_that_the_deletion_cascades() {
        for (case, objects, expected) in [
            ("nothing", "", false),
            ("disowned", "free controlled", false),
            ("owned", "owned controlled", true),
            ("one was never adopted", "owned free", true),
            ("all is new", "owned-new free-new controlled", true),
            ("adopted just after the others were disowned", "free owned-new", false),
        ] {
            let dependent = |word: &str| Dependent {
                label: String::new(),
                is_owned: word.contains("owned"),
                is_controlled: word.contains("controlled"),
                is_new: word.contains("new"),
            };
            let dependents: Vec<_> = objects.split_whitespace().map(dependent).collect();
            assert_eq!(cascades(&dependents), expected, "{case}");
        }
    }
}
