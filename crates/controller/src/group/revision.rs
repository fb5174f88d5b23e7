//! Whether a MachineSet still makes the Machines that its MachineDeployment wants.

use std::{sync::Arc, time::Duration};

use kube::{Resource, ResourceExt};
use machinist_api::{
    Machine, MachineDeployment, MachineSet, ProviderRef, Time, condition::reasons, keys::group,
    machine::MachineSpec,
};
use machinist_runtime::meta::MetaExt;

use super::{Group, naming};
use crate::{context::Context, reconcile::result::ConditionValue};

const UNSET: &str = "none";

/// A field's name and its value, in words for a status.
type Trait = (&'static str, String);

/// The fields that a Machine cannot change in place.
fn traits(spec: &MachineSpec) -> [Trait; 5] {
    let qualified = |it: &ProviderRef| format!("{}.{} {}", it.kind, it.api_group, it.name);
    let or_none = |value: Option<String>| value.unwrap_or_else(|| UNSET.into());
    [
        ("Version", or_none(spec.version.as_deref().map(with_prefix))),
        ("Infrastructure", qualified(&spec.infrastructure_ref)),
        ("Bootstrap", or_none(spec.bootstrap.config_ref.as_ref().map(qualified))),
        ("Bootstrap data", or_none(spec.bootstrap.data_secret_name.as_ref().map(|name| format!("{name:?}")))),
        ("Failure domain", or_none(spec.failure_domain.as_ref().map(|name| format!("{name:?}")))),
    ]
}

/// Providers expect the `v` that upstream's webhook would add.
pub(crate) fn with_prefix(version: &str) -> String {
    format!("v{}", version.trim_start_matches('v'))
}

/// Changes with those fields, and with a `rollout.after` that has passed.
pub(crate) fn fingerprint(spec: &MachineSpec, after: Option<Time>) -> u32 {
    let values = traits(spec).into_iter().map(|(_, value)| value).chain(after.map(|after| after.to_string()));
    naming::hash(&values.collect::<Vec<_>>().join("\n"))
}

pub(crate) fn passed_after(deployment: &MachineDeployment, now: Time) -> Option<Time> {
    deployment.spec.rollout.after.filter(|after| *after <= now)
}

/// How long until time alone starts a rollout.
pub(crate) fn until_rollout(deployment: &MachineDeployment, now: Time) -> Option<Duration> {
    deployment.spec.rollout.after.map(|after| after.since(now)).filter(|left| !left.is_zero())
}

/// Whether the set is to make the MachineDeployment's Machines. One that was made for this very template does, even if
/// admission has changed it since. Otherwise each pass would make one more.
pub(crate) fn serves(set: &MachineSet, deployment: &MachineDeployment, now: Time) -> bool {
    was_made_for(set, &deployment.spec().template.spec, passed_after(deployment, now))
        || shortcomings(set, deployment, now).is_empty()
}

fn was_made_for(set: &MachineSet, template: &MachineSpec, after: Option<Time>) -> bool {
    let hash = set.labels().get(group::TEMPLATE_HASH).and_then(|hash| hash.split('-').next());
    hash == Some(&fingerprint(template, after).to_string())
}

/// Each way in which the set's Machines are not what is wanted, as a line for a status.
pub(crate) fn shortcomings(set: &MachineSet, deployment: &MachineDeployment, now: Time) -> Vec<String> {
    let (has, wanted) = (&set.spec.template.spec, &deployment.spec().template.spec);
    let after = passed_after(deployment, now);
    // In a set that was made for this template, a field that the template leaves unset may have been given a default.
    let is_own = was_made_for(set, wanted, after);
    let differs = |((_, has), (_, wanted)): &(Trait, Trait)| has != wanted && !(is_own && wanted == UNSET);
    let differences = traits(has).into_iter().zip(traits(wanted)).filter(differs);
    let differences =
        differences.map(|((what, has), (_, wanted))| format!("* {what} {has}, {wanted} required"));
    // By the API server's clock, the set that was made for that time may seem older than it.
    let expired = after.filter(|it| set.created() < *it && !is_own && !was_made_for(set, has, after));
    differences.chain(expired.map(|after| format!("* Made before spec.rollout.after, {after}"))).collect()
}

pub(crate) fn number(group: &impl Resource) -> u64 {
    group.annotations().get(group::REVISION).and_then(|number| number.parse().ok()).unwrap_or(0)
}

/// What a MachineDeployment makes of the Machines of one of its sets.
#[derive(PartialEq)]
pub(crate) struct UpToDateState {
    pub up_to_date: ConditionValue,
    /// A rollout has begun that will replace them.
    pub is_superseded: bool,
    /// How long until `spec.rollout.after` passes.
    pub changes_in: Option<Duration>,
}

impl UpToDateState {
    pub(crate) fn of(set: &MachineSet, deployment: &MachineDeployment, now: Time) -> Self {
        let up_to_date = match shortcomings(set, deployment, now).join("\n") {
            none if none.is_empty() => ConditionValue::yes(reasons::UP_TO_DATE),
            lines => ConditionValue::no(reasons::NOT_UP_TO_DATE, lines),
        };
        Self {
            up_to_date,
            is_superseded: number(set) < number(deployment),
            changes_in: until_rollout(deployment, now),
        }
    }

    pub(crate) fn of_machine(context: &Context, machine: &Machine) -> Option<Self> {
        let set = controller::<MachineSet>(context, machine)?;
        Some(Self::of(&set, &*controller(context, &*set)?, Time::now()))
    }
}

/// The group that controls `child`, from the cache.
pub(crate) fn controller<G: Group>(context: &Context, child: &impl Resource) -> Option<Arc<G>> {
    let group = G::cache(context).get(&child.controller_name::<G>()?)?;
    group.valid().filter(|group| group.controls(child)).cloned()
}
