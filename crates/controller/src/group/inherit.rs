//! What a group hands down in place. Each heir lists what it was given, so that only that is ever taken back.

use std::collections::{BTreeMap, BTreeSet};

use kube::{Resource, ResourceExt};
use machinist_api::{
    Machine,
    keys::{self, group},
    machine::{FORCE_DELETE, MachineSpec},
    machine_set::TemplateMeta,
};

use super::{Group, naming};

/// The labels and annotations for each of the group's Machines.
pub(crate) fn legacy<G: Group>(group: &G) -> TemplateMeta {
    let TemplateMeta { mut labels, mut annotations } = group.spec().template.metadata.clone();
    let deployment = group.labels().get_key_value(group::DEPLOYMENT_NAME);
    labels.extend(deployment.map(|(key, name)| (key.clone(), name.clone())));
    labels.insert(G::NAME_LABEL.into(), naming::label_value(&group.name_any()));
    labels.insert(keys::CLUSTER_NAME.into(), group.spec().cluster_name.clone());
    // The others say which instance and which Node are one Machine's.
    annotations.retain(|key, _| !key.starts_with(keys::OWN_PREFIX) || key == FORCE_DELETE);
    TemplateMeta { labels, annotations }
}

pub(crate) fn metadata(heir: &mut impl Resource, legacy: &TemplateMeta) {
    let hand_down =
        |map: &mut BTreeMap<_, _>, withdrawn: BTreeSet<String>, given: &BTreeMap<String, String>| {
            map.retain(|key, _| !withdrawn.contains(key));
            map.extend(given.clone());
        };
    let withdrawn = relist(heir, "label:", legacy.labels.keys().map(String::as_str));
    hand_down(heir.labels_mut(), withdrawn, &legacy.labels);
    let withdrawn = relist(heir, "annotation:", legacy.annotations.keys().map(String::as_str));
    hand_down(heir.annotations_mut(), withdrawn, &legacy.annotations);
}

/// Defines the fields that change in place, once for both of the ways in which they are handed down.
macro_rules! in_place_fields {
    ($($name:literal => $($field:ident).+,)*) => {
        /// A field that the template leaves unset may be set on one Machine, as when a timeout frees its drain.
        pub(crate) fn fields(machine: &mut Machine, template: &MachineSpec) {
            let unset = MachineSpec::default();
            let given = [$(($name, template.$($field).+ != unset.$($field).+)),*];
            let given: Vec<_> = given.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect();
            let withdrawn = relist(machine, "spec:", given.iter().copied());
            $(if given.contains(&$name) || withdrawn.contains($name) {
                machine.spec.$($field).+.clone_from(&template.$($field).+);
            })*
        }

        /// From a MachineDeployment's template to a MachineSet's.
        pub(crate) fn all_fields(spec: &mut MachineSpec, template: &MachineSpec) {
            $(spec.$($field).+.clone_from(&template.$($field).+);)*
        }
    };
}

in_place_fields! {
    "minReadySeconds" => min_ready_seconds,
    "readinessGates" => readiness_gates,
    "taints" => taints,
    "nodeDrainTimeoutSeconds" => deletion.node_drain_timeout_seconds,
    "nodeVolumeDetachTimeoutSeconds" => deletion.node_volume_detach_timeout_seconds,
    "nodeDeletionTimeoutSeconds" => deletion.node_deletion_timeout_seconds,
}

/// Replaces the entries of one sort in the heir's list, and returns those that are no longer given.
fn relist<'a>(
    heir: &mut impl Resource,
    sort: &str,
    given: impl Iterator<Item = &'a str>,
) -> BTreeSet<String> {
    let list = heir.annotations_mut().remove(group::INHERITED).unwrap_or_default();
    let (earlier, mut entries): (BTreeSet<_>, BTreeSet<_>) =
        list.split_terminator(',').map(String::from).partition(|entry| entry.starts_with(sort));
    entries.extend(given.map(|key| format!("{sort}{key}")));
    let withdrawn =
        earlier.difference(&entries).filter_map(|entry| entry.strip_prefix(sort)).map(String::from).collect();
    if !entries.is_empty() {
        heir.annotations_mut().insert(group::INHERITED.into(), Vec::from_iter(entries).join(","));
    }
    withdrawn
}
