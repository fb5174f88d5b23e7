//! The defaulting and validation that Cluster API does in its webhooks.

use std::sync::Arc;

use kube::{
    ResourceExt,
    core::{Expression, Selector, SelectorExt},
};
use machinist_api::{
    LabelSelector, MachineSet, ProviderRef,
    condition::reasons,
    keys::{self, group},
    machine_deployment::Amount,
    machine_set::{MAX_REPLICAS, MachineSetStatus},
};
use machinist_runtime::cache::Cache;

use super::{Group, naming, propagate};
use crate::{index::Key, reconcile::step::Step};

/// Sets the cluster-name label, and completes a selector that is empty or that matches another Cluster's
/// Machines. cluster-autoscaler finds a group's Machines by the selector alone. Any other selector is left
/// unchanged: on Cluster API's own CRDs, a write would conflict with its owner's next server-side apply.
pub(super) fn fill_in_labels<G: Group>(group: &mut G, sets: &Cache<MachineSet, Key>) {
    let cluster = (keys::CLUSTER_NAME.to_owned(), group.spec().cluster_name.clone());
    group.labels_mut().extend([cluster.clone()]);
    let added = if group.spec().selector == LabelSelector::default() {
        vec![cluster, (G::NAME_LABEL.to_owned(), naming::label_value(&group.name_any()))]
    } else if selects_another_cluster(group, sets) {
        vec![cluster]
    } else {
        return;
    };
    let spec = group.spec_mut();
    spec.selector.match_labels.extend(added.clone());
    spec.template.metadata.labels.extend(added);
}

fn selects_another_cluster(group: &impl Group, sets: &Cache<MachineSet, Key>) -> bool {
    let selects = |selector: &Selector, other: &Arc<MachineSet>| {
        other.metadata.namespace == group.meta().namespace
            && other.spec.cluster_name != group.spec().cluster_name
            && selector.matches(&other.spec.template.metadata.labels)
    };
    match group.spec().selector.match_labels.get(keys::CLUSTER_NAME) {
        Some(named) => *named != group.spec().cluster_name,
        None => selector(group)
            .is_ok_and(|selector| sets.all().any(|it| it.valid().is_some_and(|it| selects(&selector, it)))),
    }
}

/// The default for `spec.replicas`. `present` is the group's current size, or `None` for a new group.
pub(crate) fn default_replicas(group: &impl Group, present: Option<usize>) -> usize {
    let bound = |key| group.annotations().get(key)?.trim().parse::<usize>().ok();
    let replicas = match bound(group::MIN_SIZE).zip(bound(group::MAX_SIZE)) {
        Some((min, max)) if min <= max => present.unwrap_or(min).clamp(min, max),
        _ => present.unwrap_or(1),
    };
    replicas.min(MAX_REPLICAS)
}

/// Waits if the group's spec is invalid. Such a group is scaled neither up nor down.
pub(crate) fn check(group: &impl Group) -> Step {
    or_invalid(validate(group))
}

pub(crate) fn or_invalid<T>(checked: Result<T, String>) -> Step<T> {
    checked.map_or_else(|why| Step::wait(reasons::INVALID_SPEC, why), Step::Done)
}

pub(crate) fn validate(group: &impl Group) -> Result<(), String> {
    let (spec, template) = (group.spec(), &group.spec().template.spec);
    if let Some(replicas) = spec.replicas.filter(|_| group.replicas().is_none_or(|it| it > MAX_REPLICAS)) {
        return Err(format!("spec.replicas is {replicas}, and must be from 0 to {MAX_REPLICAS}"));
    }
    if template.cluster_name != spec.cluster_name {
        return Err("spec.template.spec.clusterName must be the same as spec.clusterName".into());
    }
    let selector = parse_selector(&spec.selector)?;
    if !selector.matches(&propagate::template_metadata(group).labels) {
        return Err(format!("spec.selector ({selector}) does not match spec.template.metadata.labels"));
    }
    if template.bootstrap.config_ref.is_none() && template.bootstrap.data_secret_name.is_none() {
        return Err("spec.template.spec.bootstrap needs configRef or dataSecretName".into());
    }
    template.references().try_for_each(|reference| clone_reference(reference, "").map(drop))?;
    naming::machine_name(group).map(drop)
}

/// A reference to the clone of `template` that is called `name`.
pub(crate) fn clone_reference(template: &ProviderRef, name: &str) -> Result<ProviderRef, String> {
    let kind = template.kind.strip_suffix("Template").filter(|kind| !kind.is_empty());
    let kind = kind.ok_or_else(|| format!("{template} is not a template: its kind must end in Template"))?;
    Ok(ProviderRef { api_group: template.api_group.clone(), kind: kind.into(), name: name.into() })
}

/// The group's selector without the cluster-name label, which a Machine may not have yet. Callers compare
/// `spec.clusterName` instead.
pub(crate) fn selector(group: &impl Group) -> Result<Selector, String> {
    let mut selector = group.spec().selector.clone();
    selector.match_labels.remove(keys::CLUSTER_NAME);
    parse_selector(&selector)
}

/// Whether the selector has nothing but the cluster-name label, and so does not identify the group's
/// Machines.
pub(crate) fn selects_whole_cluster(group: &impl Group) -> bool {
    selector(group).is_ok_and(|selector| selector.selects_all())
}

pub(super) fn selector_text(group: &impl Group) -> Option<String> {
    let mut selector = group.spec().selector.clone();
    selector.match_labels.insert(keys::CLUSTER_NAME.into(), group.spec().cluster_name.clone());
    let text = parse_selector(&selector).ok()?.to_string();
    (1..=MachineSetStatus::MAX_SELECTOR_LENGTH).contains(&text.len()).then_some(text)
}

/// The selector is sent in a query string, so its keys and values may contain only label characters.
pub(crate) fn parse_selector(selector: &LabelSelector) -> Result<Selector, String> {
    let selector = Selector::try_from(selector).map_err(|error| format!("spec.selector: {}", error.0))?;
    let words = selector.clone().into_iter().flat_map(|expression| match expression {
        Expression::In(key, values) | Expression::NotIn(key, values) => {
            values.into_iter().chain([key]).collect()
        }
        Expression::Equal(key, value) | Expression::NotEqual(key, value) => vec![key, value],
        Expression::Exists(key) | Expression::DoesNotExist(key) => vec![key],
    });
    match words
        .into_iter()
        .find(|word| !word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c)))
    {
        Some(word) => Err(format!("spec.selector: {word:?} cannot be part of a label")),
        None => Ok(selector),
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Rounding {
    Up,
    Down,
}

/// Converts `amount` to a number of Machines, for a group of size `replicas`. `field` is named in the error.
pub(crate) fn resolve(
    field: &str,
    amount: &Amount,
    replicas: usize,
    rounding: Rounding,
) -> Result<usize, String> {
    let resolved = match amount {
        Amount::Count(count) => usize::try_from(*count).ok(),
        Amount::Percentage(text) => {
            text.strip_suffix('%').and_then(|digits| digits.parse::<usize>().ok()).map(|share| {
                let hundredths = share.saturating_mul(replicas);
                match rounding {
                    Rounding::Up => hundredths.div_ceil(100),
                    Rounding::Down => hundredths / 100,
                }
            })
        }
    };
    let resolved =
        resolved.ok_or_else(|| format!("{field} must be a count such as 2, or a percentage such as 25%"));
    Ok(resolved?.min(MAX_REPLICAS))
}

#[cfg(test)]
mod tests {
    use machinist_api::machine_set::MachineSetSpec;

    use super::*;

    #[test]
    fn unset_replicas_keep_the_size_within_the_autoscalers_bounds() {
        for (bounds, present, expected) in [
            (None, None, 1),
            (None, Some(10), 10),
            (None, Some(0), 0),
            (Some(("2", "5")), None, 2),
            (Some(("2", "5")), Some(10), 5),
            (Some(("2", "5")), Some(0), 2),
            (Some(("5", "2")), Some(10), 10),
            (Some(("two", "5")), Some(10), 10),
            (Some(("1000000", "2000000")), None, MAX_REPLICAS),
        ] {
            let mut set = MachineSet::new("s", MachineSetSpec::default());
            let annotations =
                bounds.into_iter().flat_map(|(min, max)| [(group::MIN_SIZE, min), (group::MAX_SIZE, max)]);
            set.annotations_mut().extend(annotations.map(|(key, value)| (key.into(), value.into())));
            assert_eq!(default_replicas(&set, present), expected, "{bounds:?}, {present:?}");
        }
    }

    #[test]
    fn a_percentage_is_rounded_as_requested_and_invalid_amounts_are_rejected() {
        let of_ten =
            |text: &str, rounding| resolve("it", &Amount::Percentage(text.into()), 10, rounding).ok();
        assert_eq!((of_ten("25%", Rounding::Up), of_ten("25%", Rounding::Down)), (Some(3), Some(2)));
        assert_eq!(of_ten("18446744073709551615%", Rounding::Up), Some(MAX_REPLICAS));
        assert_eq!(["25", "-5%", "%", "2.5%"].map(|text| of_ten(text, Rounding::Up)), [None; 4]);
        assert!(resolve("it", &Amount::Count(-1), 10, Rounding::Up).is_err());
    }
}
