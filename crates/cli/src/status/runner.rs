//! Which controller runs a Machine, and whether it is alive.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use machinist_api::{Machine, Name, keys::leader};
use machinist_controller::internal::MACHINE_CONTROLLER;
use machinist_runtime::leader::lease::{held_for, holder};
use serde::Serialize;

use super::source::Case;

/// The Lease's time is by its holder's clock, and this is somebody's laptop.
const CLOCK_LEEWAY: Duration = Duration::from_secs(30);

#[derive(PartialEq, Serialize)]
pub(super) struct Runner {
    pub name: Maker,
    /// None if there is no Lease to tell by.
    pub alive: Option<bool>,
    pub lease: Option<Name>,
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Maker {
    Machinist,
    Upstream,
    Unknown,
}

impl Runner {
    /// Upstream's Lease does not say which namespaces it serves, so a shard's Machines are judged by their own record.
    pub(super) fn of(case: &Case) -> Self {
        let leases = case.leases.iter().flatten().filter_map(|it| Some((maker(it, &case.machine)?, &**it)));
        let mut leases: Vec<_> = leases.collect();
        leases.sort_by_key(|(maker, lease)| (!is_held(lease), *maker != Maker::Machinist));
        let is_sharded = leases
            .iter()
            .any(|(_, it)| it.annotations().get(leader::NAMESPACE).is_some_and(|it| !it.is_empty()));
        let name = match leases.first() {
            Some((maker, lease)) if is_held(lease) && (*maker == Maker::Machinist || !is_sharded) => *maker,
            first => last_writer(case).or(first.map(|(maker, _)| *maker)).unwrap_or(Maker::Unknown),
        };
        let lease = leases.iter().find(|(maker, _)| *maker == name).map(|(_, lease)| *lease);
        let detail = match (lease, &case.leases) {
            (Some(lease), _) => describe(lease),
            (None, Err(why)) => why.to_string(),
            (None, Ok(_)) => "there is no Lease, as when it runs without leader election".into(),
        };
        Self { name, alive: lease.map(is_held), lease: lease.map(Name::of), detail }
    }
}

fn is_held(lease: &Lease) -> bool {
    held_for(lease, CLOCK_LEEWAY).is_some()
}

/// None for a companion's Lease, or another shard's.
fn maker(lease: &Lease, machine: &Machine) -> Option<Maker> {
    if lease.name_any() == leader::UPSTREAM_LEASE {
        return Some(Maker::Upstream);
    }
    let note = |key| lease.annotations().get(key).map_or("", String::as_str);
    let runs_machines = note(leader::CONTROLLERS).split(',').any(|name| name == MACHINE_CONTROLLER);
    let scope = note(leader::NAMESPACE);
    (runs_machines && (scope.is_empty() || machine.namespace().as_deref() == Some(scope)))
        .then_some(Maker::Machinist)
}

/// Others write conditions too, but only the Machine's controller writes its phase.
fn last_writer(case: &Case) -> Option<Maker> {
    let writer = case.writers.iter().find(|writer| {
        writer.fields_v1.as_ref().is_some_and(|fields| fields.0.pointer("/f:status/f:phase").is_some())
    })?;
    Some(if writer.manager.as_deref() == Some("machinist") { Maker::Machinist } else { Maker::Upstream })
}

fn describe(lease: &Lease) -> String {
    let name = Name::of(lease);
    let version =
        lease.annotations().get(leader::VERSION).map(|it| format!(", version {it},")).unwrap_or_default();
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    match (holder(lease), renewed) {
        (Some(holder), _) if is_held(lease) => format!("{holder}{version} holds Lease {name}"),
        (Some(holder), Some(time)) => format!("{holder} last renewed Lease {name} at {:.0}", time.0),
        _ => format!("nobody holds Lease {name}"),
    }
}
