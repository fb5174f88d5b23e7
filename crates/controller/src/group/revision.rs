//! Whether a MachineSet still makes the Machines that its MachineDeployment wants.

use std::{sync::Arc, time::Duration};

use kube::{Resource, ResourceExt};
use machinist_api::{
    Machine, MachineDeployment, MachineSet, ProviderRef, Time, condition::reasons, keys::group,
    machine::MachineSpec,
};

use super::{Group, naming};
use crate::{Context, findings::Verdict, meta::MetaExt};

/// The fields that a Machine cannot change in place, in words for a status.
fn traits(spec: &MachineSpec) -> [(&'static str, String); 5] {
    let qualified = |it: &ProviderRef| format!("{}.{} {}", it.kind, it.api_group, it.name);
    let or_none = |value: Option<String>| value.unwrap_or_else(|| "none".into());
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

/// Each reason to replace the set's Machines, as a line for a status.
pub(crate) fn shortcomings(set: &MachineSet, deployment: &MachineDeployment, now: Time) -> Vec<String> {
    let (has, wanted) = (&set.spec.template.spec, &deployment.spec().template.spec);
    let differences = traits(has).into_iter().zip(traits(wanted)).filter(|(has, wanted)| has != wanted);
    let differences =
        differences.map(|((what, has), (_, wanted))| format!("* {what} {has}, {wanted} required"));
    // By the API server's clock, the set that was made for that time may seem older than it.
    let was_made_for = |after| {
        let hash = set.labels().get(group::TEMPLATE_HASH).and_then(|hash| hash.split('-').next());
        hash == Some(&fingerprint(has, Some(after)).to_string())
    };
    let expired =
        passed_after(deployment, now).filter(|after| set.created() < *after && !was_made_for(*after));
    differences.chain(expired.map(|after| format!("* Made before spec.rollout.after, {after}"))).collect()
}

pub(crate) fn number(group: &impl Resource) -> u64 {
    group.annotations().get(group::REVISION).and_then(|number| number.parse().ok()).unwrap_or(0)
}

/// What a MachineDeployment makes of the Machines of one of its sets.
#[derive(PartialEq)]
pub(crate) struct Standing {
    pub up_to_date: Verdict,
    /// A rollout has begun that will replace them.
    pub is_superseded: bool,
}

impl Standing {
    pub(crate) fn of(set: &MachineSet, deployment: &MachineDeployment, now: Time) -> Self {
        let up_to_date = match shortcomings(set, deployment, now).join("\n") {
            none if none.is_empty() => Verdict::yes(reasons::UP_TO_DATE),
            lines => Verdict::no(reasons::NOT_UP_TO_DATE, lines),
        };
        Self { up_to_date, is_superseded: number(set) < number(deployment) }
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
