//! For `--dry-run`: logs what each policy would remove.

use machinist_api::{Name, unregistered::Policy};

use super::{Scope, act::machines_with, plan::MachineAction, report::names, snapshot::GroupSnapshot};
use crate::{group::Group, metrics::GaugeShare};

#[derive(Default)]
pub(super) struct DryRunState {
    /// For each policy, how many of the group's Machines it would remove.
    shares: Vec<GaugeShare>,
    /// The last line that was logged for the group.
    logged: String,
}

/// Logs a line for the group, and the totals for all groups, whenever the result for the group changes.
pub(super) fn log<G: Group>(scope: &mut Scope<'_, G>, snapshot: &GroupSnapshot) {
    let outcomes = Policy::ALL.iter().map(|policy| outcome(snapshot, *policy));
    let (counts, outcomes): (Vec<_>, Vec<_>) = outcomes.unzip();
    let removes_nothing = counts.iter().all(|count| *count == 0);
    let line = if removes_nothing {
        String::new()
    } else {
        format!("its policy is {}; {}", snapshot.settings.policy, outcomes.join("; "))
    };
    let DryRunState { shares, logged } = &mut scope.state.dry_run;
    if *logged == line {
        return;
    }
    let total = |policy: &Policy| {
        scope.context.metrics.dry_run_removals.get_or_create_owned(&[("policy", policy.name())])
    };
    shares.clear();
    shares
        .extend(Policy::ALL.iter().zip(counts).map(|(policy, count)| GaugeShare::of(&total(policy), count)));
    let group = format!("{}/{}", G::kind(&()), Name::of(&*scope.group));
    let message = if removes_nothing { "no policy would remove anything" } else { &line };
    tracing::info!(object = %group, "dry run: {message}");
    *logged = line;

    let totals: Vec<_> =
        Policy::ALL.iter().map(|policy| format!("{policy}={}", total(policy).get())).collect();
    tracing::info!("dry run: Machines that would be removed in all groups: {}", totals.join(" "));
}

fn outcome(snapshot: &GroupSnapshot, policy: Policy) -> (usize, String) {
    let actions = snapshot.actions_under(policy);
    let to_delete =
        machines_with(&actions, |action| matches!(action, MachineAction::Trim | MachineAction::Replace));
    if to_delete.is_empty() {
        return (0, format!("{policy} would remove 0"));
    }
    let before = snapshot.group_facts.replicas;
    let after = before.saturating_sub(machines_with(&actions, |action| action == MachineAction::Trim).len());
    let (count, names) = (to_delete.len(), names(&to_delete));
    (count, format!("{policy} would remove {count} ({names}) and leave replicas at {after} of {before}"))
}
