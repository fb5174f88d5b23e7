//! The arithmetic: how large each set should be, and which Machines make way.

use std::collections::HashSet;

use machinist_api::{
    MachineDeployment,
    machine_deployment::{Amount, StrategyType},
    machine_set::MAX_REPLICAS,
};

use crate::group::{
    Group, Member, Roster,
    spec::{self, Rounding},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mode {
    Rolling,
    OnDelete,
    Paused,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Pace {
    pub mode: Mode,
    pub replicas: usize,
    pub surge: usize,
    pub unavailable: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Set {
    pub roster: Roster,
    /// The group's `replicas` when this set was last written. The lowest of these is what has been paid for.
    pub acted_on: Option<usize>,
    pub is_current: bool,
    /// Its Machines take up room, but it is no longer ours to size.
    pub is_deleting: bool,
}

impl Set {
    /// How many Machines it has, or may soon have. In an old set that includes those which never joined and are going.
    pub(super) fn footprint(&self) -> usize {
        let excused = if self.is_current { 0 } else { self.roster.excused() };
        self.roster.replicas.max(self.roster.counted().len() + excused)
    }
}

impl Pace {
    pub(super) fn of(deployment: &MachineDeployment) -> Result<Self, String> {
        let (spec, replicas) = (&deployment.spec, deployment.replicas().unwrap_or(0));
        let resolve = |field, amount: Option<&Amount>, default, rounding| {
            amount.map_or(Ok(default), |amount| spec::resolve(field, amount, replicas, rounding))
        };
        resolve("spec.remediation.maxInFlight", spec.remediation.max_in_flight.as_ref(), 0, Rounding::Up)?;
        let strategy = spec.rollout.strategy.as_ref();
        let limits = strategy.map(|strategy| strategy.rolling_update.clone()).unwrap_or_default();
        let (mode, surge, unavailable) = if strategy.is_some_and(|it| it.type_ == StrategyType::OnDelete) {
            (Mode::OnDelete, 0, 0)
        } else {
            let surge = resolve("maxSurge", limits.max_surge.as_ref(), 1, Rounding::Up)?;
            let unavailable = resolve("maxUnavailable", limits.max_unavailable.as_ref(), 0, Rounding::Down)?;
            // With neither, no rollout could begin.
            (Mode::Rolling, surge, unavailable.max(usize::from(surge == 0)))
        };
        Ok(Self {
            mode: if spec.paused == Some(true) { Mode::Paused } else { mode },
            replicas,
            surge,
            unavailable,
        })
    }

    pub(super) fn most(self) -> usize {
        self.replicas + self.surge
    }

    pub(super) fn fewest_available(self) -> usize {
        self.replicas.saturating_sub(self.unavailable)
    }
}

/// Sizes `sets`, which come oldest first with the current one last. Returns the order to store them in: those that
/// pay for a scale-down, those that shrink, those that stay, and last the one that grows into the room they leave.
/// `named` are the tags of Machines that the count was lowered for. They pay even before the marked.
pub(super) fn decide(sets: &mut [Set], pace: Pace, named: &str) -> Vec<usize> {
    let paid_to = sets.iter().filter_map(|set| set.acted_on).min().unwrap_or(pace.replicas);
    // While paused, the sets together follow each change of the count, and so keep the surge that they have.
    let paused_size = (total(sets, |roster| roster.replicas) + pace.replicas).saturating_sub(paid_to);
    let is_paused_midway =
        pace.mode == Mode::Paused && sets.iter().any(|set| !set.is_current && set.roster.replicas > 0);
    let size = match pace.mode {
        _ if pace.replicas == 0 => 0,
        Mode::Paused if is_paused_midway => paused_size.clamp(pace.replicas, pace.most()),
        Mode::Paused => pace.replicas,
        Mode::Rolling | Mode::OnDelete => pace.most(),
    };

    let before: Vec<_> = sets.iter().map(|set| set.roster.replicas).collect();
    let mut order = pay_with_marked(sets, paid_to.saturating_sub(pace.replicas), pace.replicas, named);
    for set in sets.iter_mut().filter(|_| !is_paused_midway) {
        set.roster.replicas = set.roster.replicas.min(pace.replicas);
    }
    match pace.mode {
        Mode::Rolling => retire_old(sets, pace),
        Mode::OnDelete => follow_deletions(sets),
        Mode::Paused => {}
    }
    let excess = total(sets, |roster| roster.replicas).saturating_sub(size);
    shrink(sets, excess, excess);
    grow(sets, pace, size);

    let rest = sets
        .iter()
        .zip(before)
        .enumerate()
        .filter(|(index, (set, _))| !set.is_deleting && !order.contains(index));
    let mut rest: Vec<_> =
        rest.map(|(index, (set, before))| (set.roster.replicas.cmp(&before), index)).collect();
    rest.sort_unstable();
    order.extend(rest.into_iter().map(|(_, index)| index));
    order
}

/// Takes a scale-down out of the sets that have marked Machines, and returns those sets. Each is stored with what is
/// then still owed, so that a crash between two of them neither loses a payment nor repeats one.
fn pay_with_marked(sets: &mut [Set], mut owed: usize, replicas: usize, named: &str) -> Vec<usize> {
    let (mut unpaid, mut payments) = (owed, vec![0; sets.len()]);
    let named: HashSet<_> = named.split(',').collect();
    let classes: [&dyn Fn(&Member) -> bool; 3] = [
        &|member| member.is_held && named.contains(&*member.tag),
        &|member| member.is_marked && !member.is_deleting(),
        &|member| member.is_marked,
    ];
    for pays in classes {
        for (set, payment) in sets.iter_mut().zip(&mut payments) {
            let paid = set.roster.condemn(unpaid, pays);
            unpaid -= paid;
            *payment += paid;
        }
    }
    let mut payers = Vec::new();
    for (index, (set, paid)) in sets.iter_mut().zip(payments).enumerate() {
        owed -= paid;
        set.acted_on = Some(if paid > 0 { replicas + owed } else { replicas });
        payers.extend((paid > 0).then_some(index));
    }
    if let Some(last) = payers.last().and_then(|last| sets.get_mut(*last)) {
        last.acted_on = Some(replicas);
    }
    payers
}

/// Even Machines that are unavailable go only as fast as new ones come up: they may all just be out of sight.
fn retire_old(sets: &mut [Set], pace: Pace) {
    let Some((current, old)) = sets.split_last_mut().filter(|(last, _)| last.is_current) else { return };
    let available = |roster: &Roster| roster.keepers().iter().filter(|member| member.is_available()).count();
    let spare = |in_old: usize| (in_old + available(&current.roster)).saturating_sub(pace.fewest_available());
    let (places, of_them_available) =
        (spare(total(old, |roster| roster.replicas)), spare(total(old, available)));
    shrink(old, places, of_them_available);
}

/// An old set gives up the place of each Machine that someone else deletes.
fn follow_deletions(sets: &mut [Set]) {
    for set in sets.iter_mut().filter(|set| !set.is_current) {
        set.roster.close_vacancies(usize::MAX);
        set.roster.condemn(usize::MAX, Member::is_deleting);
    }
}

/// Takes up to `places` from the sets, the least useful first, and at most `available` that are doing work.
fn shrink(sets: &mut [Set], mut places: usize, available: usize) {
    for set in &mut *sets {
        places -= set.roster.close_vacancies(places);
    }
    let mut take = |mut left: usize, is_wanted: fn(&Member) -> bool| {
        for set in &mut *sets {
            left -= set.roster.condemn(left, is_wanted);
        }
        left
    };
    places = take(places, Member::is_deleting);
    places = take(places, |member| !member.is_available()).min(available);
    places = take(places, |member| member.is_marked);
    take(places, |_| true);
}

/// A paused group grows what it mostly has, until its sets come to `size`.
fn grow(sets: &mut [Set], pace: Pace, size: usize) {
    let (wanted, footprint) =
        (total(sets, |roster| roster.replicas), sets.iter().map(Set::footprint).sum::<usize>());
    let mut candidates = sets.iter_mut().filter(|set| !set.is_deleting);
    let chosen = match pace.mode {
        Mode::Paused => candidates.max_by_key(|set| set.roster.replicas),
        Mode::Rolling | Mode::OnDelete => candidates.find(|set| set.is_current),
    };
    let Some(chosen) = chosen else { return };
    let (others, roster) = (footprint - chosen.footprint(), &mut chosen.roster);
    let goal = match pace.mode {
        Mode::Paused => (roster.replicas + size.saturating_sub(wanted)).min(MAX_REPLICAS),
        Mode::Rolling | Mode::OnDelete => pace.replicas,
    };
    // Growing now would reprieve a marked Machine that has just paid.
    if !roster.surplus().iter().any(|member| member.is_marked && !member.is_deleting()) {
        let room = pace.most().saturating_sub(others);
        roster.replicas = roster.replicas.max(goal.min(room));
    }
}

fn total(sets: &[Set], of: impl Fn(&Roster) -> usize) -> usize {
    sets.iter().map(|set| of(&set.roster)).sum()
}
