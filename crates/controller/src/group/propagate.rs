//! Propagates labels, annotations and fields from a group to existing objects, without replacing them.
//!
//! Each object lists what it received in the `inherited` annotation. Only entries in that list are ever
//! removed, so values that others have set are kept.

use std::collections::{BTreeMap, BTreeSet};

use kube::{Resource, ResourceExt};
use machinist_api::{
    Machine,
    keys::{self, group},
    machine::{FORCE_DELETE, MachineSpec},
    machine_set::TemplateMeta,
    replacement::DO_NOT_DISRUPT,
};

use super::{Group, naming};

/// The labels and annotations for each of the group's Machines.
pub(crate) fn template_metadata<G: Group>(group: &G) -> TemplateMeta {
    let TemplateMeta { mut labels, mut annotations } = group.spec().template.metadata.clone();
    let deployment = group.labels().get_key_value(group::DEPLOYMENT_NAME);
    labels.extend(deployment.map(|(key, name)| (key.clone(), name.clone())));
    labels.insert(G::NAME_LABEL.into(), naming::label_value(&group.name_any()));
    labels.insert(keys::CLUSTER_NAME.into(), group.spec().cluster_name.clone());
    // machinist's other annotations identify the instance and the Node of one particular Machine.
    annotations.retain(|key, _| {
        !key.starts_with(keys::OWN_PREFIX) || [FORCE_DELETE, DO_NOT_DISRUPT].contains(&key.as_str())
    });
    TemplateMeta { labels, annotations }
}

/// Sets the template's labels and annotations on `target`, and removes those that the template no longer has.
pub(crate) fn metadata(target: &mut impl Resource, template_metadata: &TemplateMeta) {
    let apply = |map: &mut BTreeMap<_, _>, removed: BTreeSet<String>, current: &BTreeMap<String, String>| {
        map.retain(|key, _| !removed.contains(key));
        map.extend(current.clone());
    };
    let removed = update_inherited(target, "label:", template_metadata.labels.keys().map(String::as_str));
    apply(target.labels_mut(), removed, &template_metadata.labels);
    let removed =
        update_inherited(target, "annotation:", template_metadata.annotations.keys().map(String::as_str));
    apply(target.annotations_mut(), removed, &template_metadata.annotations);
}

/// Lists the fields that change in place once, and generates both functions that propagate them.
macro_rules! in_place_fields {
    ($($name:literal => $($field:ident).+,)*) => {
        /// Copies the fields from a MachineSet's template to a Machine. If the template leaves a field unset,
        /// a value that a user has set on the Machine is kept, such as a timeout that ends a drain.
        pub(crate) fn fields(machine: &mut Machine, template: &MachineSpec) {
            let unset = MachineSpec::default();
            let current = [$(($name, template.$($field).+ != unset.$($field).+)),*];
            let current: Vec<_> =
                current.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect();
            let removed = update_inherited(machine, "spec:", current.iter().copied());
            $(if current.contains(&$name) || removed.contains($name) {
                machine.spec.$($field).+.clone_from(&template.$($field).+);
            })*
        }

        /// Copies the fields, set or not, from a MachineDeployment's template to a MachineSet's template.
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

/// Replaces the entries with `prefix` in the `inherited` annotation of `target`. Returns the keys that were
/// dropped from the list.
fn update_inherited<'a>(
    target: &mut impl Resource,
    prefix: &str,
    current: impl Iterator<Item = &'a str>,
) -> BTreeSet<String> {
    let list = target.annotations_mut().remove(group::INHERITED).unwrap_or_default();
    let (earlier, mut entries): (BTreeSet<_>, BTreeSet<_>) =
        list.split_terminator(',').map(String::from).partition(|entry| entry.starts_with(prefix));
    entries.extend(current.map(|key| format!("{prefix}{key}")));
    let removed = earlier
        .difference(&entries)
        .filter_map(|entry| entry.strip_prefix(prefix))
        .map(String::from)
        .collect();
    if !entries.is_empty() {
        target.annotations_mut().insert(group::INHERITED.into(), Vec::from_iter(entries).join(","));
    }
    removed
}
