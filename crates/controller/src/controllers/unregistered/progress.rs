//! When an outside provider last reported progress on an instance that is not provisioned yet.

use std::collections::HashMap;

use kube::ResourceExt;
use machinist_api::{Machine, Name, Time, condition::types, machine::MachineStatus};
use machinist_runtime::meta::MetaExt;

use super::finalizer;
use crate::{context::Context, group::naming};

/// Progress restarts a Machine's timeout, but the Machine is overdue after this many timeouts in total. A
/// limit is needed because a provider that keeps failing also keeps changing its status.
pub(super) const MAX_TIMEOUTS: u32 = 12;

/// By Machine UID: a hash of the provider's last status, and when that status was last seen to change.
#[derive(Default)]
pub(super) struct ProviderProgress(HashMap<String, (Option<u32>, Option<Time>)>);

impl ProviderProgress {
    pub(super) fn last(&mut self, context: &Context, machine: &Machine) -> Option<Time> {
        let is_provisioned = machine.status.as_ref().is_some_and(MachineStatus::is_provisioned);
        if is_provisioned
            || finalizer::is_set(machine)
            || context.builtins.get(&machine.spec.infrastructure_ref).is_some()
        {
            return None;
        }
        // The provider may have made progress just before this process started, so the start counts as
        // progress. A dry run ignores this, so that it shows overdue Machines immediately.
        let started = Some(context.started).filter(|it| machine.created() < *it && !context.settings.dry_run);
        let status_hash = status_hash(context, machine);
        let (known, changed) = self
            .0
            .entry(machine.uid().unwrap_or_default())
            .or_insert((status_hash, status_hash.and(started)));
        if status_hash.is_some() && *known != status_hash {
            (*known, *changed) = (status_hash, Some(Time::now()));
        }
        *changed
    }

    pub(super) fn retain<'a>(&mut self, machines: impl Iterator<Item = &'a Machine>) {
        self.0 = machines.filter_map(|machine| self.0.remove_entry(machine.metadata.uid.as_ref()?)).collect();
    }
}

/// A hash of the infrastructure object's status. A companion does not read infrastructure objects, so it uses
/// the Machine's `InfrastructureReady` condition instead.
fn status_hash(context: &Context, machine: &Machine) -> Option<u32> {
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
