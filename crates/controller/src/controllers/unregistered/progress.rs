//! When a provider last reported progress on an instance that it has yet to provision.

use std::collections::HashMap;

use kube::ResourceExt;
use machinist_api::{Machine, Name, Time, condition::types, machine::MachineStatus};
use machinist_runtime::meta::MetaExt;

use super::hold;
use crate::{context::Context, group::naming};

/// Progress restarts a Machine's clock, but it is overdue after this many timeouts. A provider that fails again and
/// again also changes what it reports.
pub(super) const MOST_TIMEOUTS: u32 = 12;

/// By each Machine's UID: a hash of the provider's last report, and when that was last seen to change.
#[derive(Default)]
pub(super) struct Progress(HashMap<String, (Option<u32>, Option<Time>)>);

impl Progress {
    pub(super) fn last(&mut self, context: &Context, machine: &Machine) -> Option<Time> {
        let is_provisioned = machine.status.as_ref().is_some_and(MachineStatus::is_provisioned);
        if is_provisioned
            || hold::is_on(machine)
            || context.builtins.get(&machine.spec.infrastructure_ref).is_some()
        {
            return None;
        }
        // There may have been progress just before this process started. A dry run shows what is overdue so far.
        let started = Some(context.started).filter(|it| machine.created() < *it && !context.settings.dry_run);
        let report = report(context, machine);
        let (known, changed) =
            self.0.entry(machine.uid().unwrap_or_default()).or_insert((report, report.and(started)));
        if report.is_some() && *known != report {
            (*known, *changed) = (report, Some(Time::now()));
        }
        *changed
    }

    pub(super) fn keep_only<'a>(&mut self, machines: impl Iterator<Item = &'a Machine>) {
        self.0 = machines.filter_map(|machine| self.0.remove_entry(machine.metadata.uid.as_ref()?)).collect();
    }
}

/// The status of the provider's object. A companion reads none, and goes by what the Machine repeats of it.
fn report(context: &Context, machine: &Machine) -> Option<u32> {
    if context.settings.is_companion() {
        let condition = machine.condition(types::INFRASTRUCTURE_READY)?;
        return Some(naming::hash(&format!("{} {}", condition.reason, condition.message)));
    }
    let reference = &machine.spec.infrastructure_ref;
    let object =
        context.providers.kind(reference).ok()?.objects.get(&Name::of(machine).sibling(&reference.name))?;
    let status = object.valid()?.status.to_value();
    status.as_object().is_some_and(|it| !it.is_empty()).then(|| naming::hash(&status.to_string()))
}
