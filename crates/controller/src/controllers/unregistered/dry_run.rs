//! Logging what each policy would remove.

use machinist_api::{Name, unregistered::Policy};

use super::{Scope, act::having, plan::Fate, report::names, survey::Survey};
use crate::{group::Group, metrics::GaugeShare};

#[derive(Default)]
pub(super) struct Rehearsal {
    /// For each policy, how many of the group's Machines it would remove.
    shares: Vec<GaugeShare>,
    logged: String,
}

/// Logs a line for the group, and the totals, whenever the answer changes.
pub(super) fn log<G: Group>(scope: &mut Scope<'_, G>, survey: &Survey) {
    let outcomes = Policy::ALL.iter().map(|policy| outcome(survey, *policy));
    let (counts, outcomes): (Vec<_>, Vec<_>) = outcomes.unzip();
    let is_moot = counts.iter().all(|count| *count == 0);
    let line = if is_moot {
        String::new()
    } else {
        format!("its policy is {}; {}", survey.rules.policy, outcomes.join("; "))
    };
    let Rehearsal { shares, logged } = &mut scope.state.rehearsal;
    if *logged == line {
        return;
    }
    let total = |policy: &Policy| {
        scope.context.metrics.rehearsed_removals.get_or_create_owned(&[("policy", policy.name())])
    };
    shares.clear();
    shares
        .extend(Policy::ALL.iter().zip(counts).map(|(policy, count)| GaugeShare::of(&total(policy), count)));
    let group = format!("{}/{}", G::kind(&()), Name::of(&*scope.group));
    tracing::info!(object = %group, "dry run: {}", if is_moot { "no policy would remove anything" } else { &line });
    *logged = line;

    let totals: Vec<_> =
        Policy::ALL.iter().map(|policy| format!("{policy}={}", total(policy).get())).collect();
    tracing::info!("dry run: Machines that would be removed in all groups: {}", totals.join(" "));
}

fn outcome(survey: &Survey, policy: Policy) -> (usize, String) {
    let fates = survey.fates_under(policy);
    let victims = having(&fates, |fate| matches!(fate, Fate::Trim | Fate::Replace));
    if victims.is_empty() {
        return (0, format!("{policy} would remove 0"));
    }
    let before = survey.situation.replicas;
    let after = before.saturating_sub(having(&fates, |fate| fate == Fate::Trim).len());
    let (count, names) = (victims.len(), names(&victims));
    (count, format!("{policy} would remove {count} ({names}) and leave replicas at {after} of {before}"))
}
