//! Logging what each policy would remove.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{Name, unregistered::Policy};
use parking_lot::Mutex;

use super::{Pass, act::having, plan::Fate, report::names, survey::Survey};
use crate::group::Group;

/// For each policy, how many of one group's Machines it would remove.
pub(crate) type Tally = Mutex<Vec<usize>>;

#[derive(Default)]
pub(super) struct Rehearsal {
    /// It leaves the totals when its group goes.
    tally: Option<Arc<Tally>>,
    logged: String,
}

/// Logs a line for the group, and the totals, whenever the answer changes.
pub(super) fn log<G: Group>(pass: &mut Pass<'_, G>, survey: &Survey) {
    let outcomes = Policy::ALL.iter().map(|policy| outcome(survey, *policy));
    let (counts, outcomes): (Vec<_>, Vec<_>) = outcomes.unzip();
    let is_moot = counts.iter().all(|count| *count == 0);
    let line = if is_moot {
        String::new()
    } else {
        format!("its policy is {}; {}", survey.rules.policy, outcomes.join("; "))
    };
    let Rehearsal { tally, logged } = &mut pass.memory.rehearsal;
    if *logged == line {
        return;
    }
    let (group, tallies) = (format!("{}/{}", G::kind(&()), Name::of(&*pass.group)), &pass.context.rehearsals);
    let key = Name::new("", pass.group.uid().unwrap_or_default());
    *tally.insert(tallies.get_or_start(&key, Tally::default)).lock() = counts;
    tracing::info!(object = %group, "dry run: {}", if is_moot { "no policy would remove anything" } else { &line });
    *logged = line;

    let tallies = tallies.all();
    let total = |(index, policy)| {
        let count: usize = tallies.iter().filter_map(|tally| tally.lock().get(index).copied()).sum();
        format!("{policy}={count}")
    };
    let totals: Vec<_> = Policy::ALL.iter().enumerate().map(total).collect();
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
