//! Decides how large each MachineSet should be, and which Machines are selected for deletion.

use std::collections::HashSet;

use machinist_api::{
    MachineDeployment,
    machine_deployment::{Amount, StrategyType},
    machine_set::MAX_REPLICAS,
};

use crate::group::{
    Group, Member, Replicas,
    spec::{self, Rounding},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RolloutMode {
    Rolling,
    OnDelete,
    Paused,
}

/// The MachineDeployment's `replicas` and rollout strategy, with percentages converted to numbers.
#[derive(Clone, Copy, Debug)]
pub(super) struct RolloutLimits {
    pub mode: RolloutMode,
    pub replicas: usize,
    pub max_surge: usize,
    pub max_unavailable: usize,
}

/// The facts about a MachineSet that [`decide`] reads and updates.
#[derive(Clone, Debug)]
pub(super) struct SetState {
    pub replicas: Replicas,
    /// The MachineDeployment's `replicas` that this set was last scaled for. The lowest value among the sets
    /// shows how much of a scale-down has already been applied.
    pub scaled_for: Option<usize>,
    pub is_current: bool,
    /// The Machines of a deleting set count towards `maxSurge`, but the set is no longer scaled.
    pub is_deleting: bool,
}

impl SetState {
    /// How many Machines the set has, or may soon have. For an old set, this includes deleting Machines that
    /// never joined.
    pub(super) fn max_size(&self) -> usize {
        let uncounted = if self.is_current { 0 } else { self.replicas.uncounted() };
        self.replicas.desired.max(self.replicas.counted().len() + uncounted)
    }
}

impl RolloutLimits {
    pub(super) fn of(deployment: &MachineDeployment) -> Result<Self, String> {
        let (spec, replicas) = (&deployment.spec, deployment.replicas().unwrap_or(0));
        let resolve = |field, amount: Option<&Amount>, default, rounding| {
            amount.map_or(Ok(default), |amount| spec::resolve(field, amount, replicas, rounding))
        };
        resolve("spec.remediation.maxInFlight", spec.remediation.max_in_flight.as_ref(), 0, Rounding::Up)?;
        let strategy = spec.rollout.strategy.as_ref();
        let rolling_update = strategy.map(|strategy| strategy.rolling_update.clone()).unwrap_or_default();
        let (mode, max_surge, max_unavailable) =
            if strategy.is_some_and(|it| it.type_ == StrategyType::OnDelete) {
                (RolloutMode::OnDelete, 0, 0)
            } else {
                let max_surge = resolve("maxSurge", rolling_update.max_surge.as_ref(), 1, Rounding::Up)?;
                let max_unavailable =
                    resolve("maxUnavailable", rolling_update.max_unavailable.as_ref(), 0, Rounding::Down)?;
                // If both limits were 0, a rollout could never start.
                (RolloutMode::Rolling, max_surge, max_unavailable.max(usize::from(max_surge == 0)))
            };
        Ok(Self {
            mode: if spec.paused == Some(true) { RolloutMode::Paused } else { mode },
            replicas,
            max_surge,
            max_unavailable,
        })
    }

    pub(super) fn max_machines(self) -> usize {
        self.replicas + self.max_surge
    }

    pub(super) fn min_available(self) -> usize {
        self.replicas.saturating_sub(self.max_unavailable)
    }
}

/// Sets the desired size of each of `sets`, which are sorted oldest first with the current set last.
///
/// Returns the indexes of the sets in the order in which to write them: first the sets that lose specific
/// Machines to a scale-down, then other sets that shrink, then sets that keep their size, and last the set
/// that grows into the freed room.
///
/// `stored_surplus` lists the Machines for which the `unregistered` controller has lowered `replicas`. They
/// are selected even before Machines with the `delete-machine` annotation.
pub(super) fn decide(sets: &mut [SetState], mut limits: RolloutLimits, stored_surplus: &str) -> Vec<usize> {
    if limits.mode == RolloutMode::OnDelete {
        // An old set creates no Machines, so the current set creates its replacements.
        limits.max_surge += old(sets).map(Replicas::missing_replacements).sum::<usize>();
    }
    let is_held =
        limits.mode == RolloutMode::Rolling && old(sets).flat_map(Replicas::kept).any(Member::is_held);
    let last_scaled_for = sets.iter().filter_map(|set| set.scaled_for).min().unwrap_or(limits.replicas);
    // While the rollout is paused, the total size of the sets changes by as much as `replicas` does, so the
    // current surge is kept.
    let paused_size =
        (total(sets, |replicas| replicas.desired) + limits.replicas).saturating_sub(last_scaled_for);
    let is_paused_midway = limits.mode == RolloutMode::Paused
        && sets.iter().any(|set| !set.is_current && set.replicas.desired > 0);
    let size = match limits.mode {
        _ if limits.replicas == 0 => 0,
        RolloutMode::Paused if is_paused_midway => paused_size.clamp(limits.replicas, limits.max_machines()),
        RolloutMode::Paused => limits.replicas,
        RolloutMode::Rolling | RolloutMode::OnDelete => limits.max_machines(),
    };

    let before: Vec<_> = sets.iter().map(|set| set.replicas.desired).collect();
    let scale_down = last_scaled_for.saturating_sub(limits.replicas);
    let mut order = scale_down_by_choice(sets, scale_down, limits.replicas, stored_surplus, is_held);
    for set in sets.iter_mut().filter(|_| !is_paused_midway) {
        set.replicas.desired = set.replicas.desired.min(limits.replicas);
    }
    match limits.mode {
        RolloutMode::Rolling => scale_down_old_sets(sets, limits),
        RolloutMode::OnDelete => shrink_after_deletions(sets),
        RolloutMode::Paused => {}
    }
    let excess = total(sets, |replicas| replicas.desired).saturating_sub(size);
    let left = shrink(sets, excess, excess, |member| !member.must_not_be_disrupted());
    shrink(sets, left, left, |_| true);
    grow(sets, limits, size, is_held);

    let rest = sets
        .iter()
        .zip(before)
        .enumerate()
        .filter(|(index, (set, _))| !set.is_deleting && !order.contains(index));
    let mut rest: Vec<_> =
        rest.map(|(index, (set, before))| (set.replicas.desired.cmp(&before), index)).collect();
    rest.sort_unstable();
    order.extend(rest.into_iter().map(|(_, index)| index));
    order
}

/// Applies a scale-down by `remaining` to the sets that have Machines in `stored_surplus` or with the
/// `delete-machine` annotation, and returns the indexes of those sets. Each set's `scaled_for` records how
/// much of the scale-down remains after that set. A crash between two writes therefore neither loses nor
/// repeats a part of the scale-down.
///
/// The rest of a scale-down is normally left to the rollout. If that `is_held`, the rest is applied here too.
fn scale_down_by_choice(
    sets: &mut [SetState],
    mut remaining: usize,
    replicas: usize,
    stored_surplus: &str,
    is_held: bool,
) -> Vec<usize> {
    let (mut unassigned, mut selected_per_set) = (remaining, vec![0; sets.len()]);
    let stored_surplus: HashSet<_> = stored_surplus.split(',').collect();
    let classes: [&dyn Fn(&Member) -> bool; 3] = [
        &|member| member.has_unregistered_finalizer && stored_surplus.contains(&*member.uid_prefix),
        &|member| member.has_delete_annotation && !member.is_deleting(),
        &|member| member.has_delete_annotation,
    ];
    let others: [&dyn Fn(&Member) -> bool; 4] = [
        &Member::is_deleting,
        &|member| !member.is_available() && !member.must_not_be_disrupted(),
        &|member| !member.must_not_be_disrupted(),
        &|_| true,
    ];
    for (class, predicate) in classes.iter().chain(others.iter().filter(|_| is_held)).enumerate() {
        if class == classes.len() {
            unassigned = unassigned.min(total(sets, |it| it.kept().len()).saturating_sub(replicas));
        }
        for (set, in_set) in sets.iter_mut().zip(&mut selected_per_set) {
            let selected = set.replicas.select_for_deletion(unassigned, predicate);
            unassigned -= selected;
            *in_set += selected;
        }
    }
    let mut scaled_down = Vec::new();
    for (index, (set, selected)) in sets.iter_mut().zip(selected_per_set).enumerate() {
        remaining -= selected;
        set.scaled_for = Some(if selected > 0 { replicas + remaining } else { replicas });
        scaled_down.extend((selected > 0).then_some(index));
    }
    if let Some(last) = scaled_down.last().and_then(|last| sets.get_mut(*last)) {
        last.scaled_for = Some(replicas);
    }
    scaled_down
}

/// Scales down the old sets. Even unavailable Machines are deleted only as fast as new Machines become
/// available, because an outage makes all Machines look unavailable.
fn scale_down_old_sets(sets: &mut [SetState], limits: RolloutLimits) {
    let Some((current, old)) = sets.split_last_mut().filter(|(last, _)| last.is_current) else { return };
    let available =
        |replicas: &Replicas| replicas.kept().iter().filter(|member| member.is_available()).count();
    let spare =
        |in_old: usize| (in_old + available(&current.replicas)).saturating_sub(limits.min_available());
    let (count, of_them_available) =
        (spare(total(old, |replicas| replicas.desired)), spare(total(old, available)));
    shrink(old, count, of_them_available, |member| !member.is_held());
}

/// For the `OnDelete` strategy: an old set shrinks by one for each Machine that someone else deletes. It keeps the place
/// of a Machine that waits for its replacement, in case that is called off.
fn shrink_after_deletions(sets: &mut [SetState]) {
    for set in sets.iter_mut().filter(|set| !set.is_current) {
        let kept_places = set.replicas.missing_replacements();
        set.replicas.drop_missing(usize::MAX);
        set.replicas.select_for_deletion(usize::MAX, Member::is_deleting);
        set.replicas.desired += kept_places;
    }
}

/// Lowers the total size of the sets by at most `count`, starting with the least useful replicas. Selects only Machines
/// that `may_go`, and at most `available` that are available. Returns how much of `count` is left.
fn shrink(sets: &mut [SetState], mut count: usize, available: usize, may_go: fn(&Member) -> bool) -> usize {
    for set in &mut *sets {
        count -= set.replicas.drop_missing(count);
    }
    let mut take = |mut left: usize, predicate: fn(&Member) -> bool| {
        for set in &mut *sets {
            left -= set.replicas.select_for_deletion(left, |member| predicate(member) && may_go(member));
        }
        left
    };
    count = take(count, Member::is_deleting);
    count = take(count, |member| !member.has_joined);
    count = take(count, |member| !member.is_available()).min(available);
    count = take(count, |member| member.has_delete_annotation);
    take(count, |_| true)
}

/// Scales up the current set. While the rollout is paused, scales up the largest set instead, until the total
/// size of the sets is `size`. If the rollout `is_held`, no replacement is created for a Machine that must stay.
fn grow(sets: &mut [SetState], limits: RolloutLimits, size: usize, is_held: bool) {
    let staying_in = |set: &Replicas| {
        let can_go = set.kept().iter().filter(|member| !member.is_held() && !member.is_deleting()).count();
        set.desired - can_go
    };
    let staying: usize = old(sets).filter(|_| is_held).map(staying_in).sum();
    let (wanted, max_size) =
        (total(sets, |replicas| replicas.desired), sets.iter().map(SetState::max_size).sum::<usize>());
    let mut candidates = sets.iter_mut().filter(|set| !set.is_deleting);
    let chosen = match limits.mode {
        RolloutMode::Paused => candidates.max_by_key(|set| set.replicas.desired),
        RolloutMode::Rolling | RolloutMode::OnDelete => candidates.find(|set| set.is_current),
    };
    let Some(chosen) = chosen else { return };
    let (others, replicas) = (max_size - chosen.max_size(), &mut chosen.replicas);
    let goal = match limits.mode {
        RolloutMode::Paused => (replicas.desired + size.saturating_sub(wanted)).min(MAX_REPLICAS),
        RolloutMode::Rolling | RolloutMode::OnDelete => limits.replicas.saturating_sub(staying),
    };
    if is_held {
        replicas.drop_missing(replicas.desired.saturating_sub(goal));
    }
    // Scaling up now would cancel the deletion of an annotated Machine that was just selected.
    if !replicas.surplus().iter().any(|member| member.has_delete_annotation && !member.is_deleting()) {
        let room = limits.max_machines().saturating_sub(others);
        replicas.desired = replicas.desired.max(goal.min(room));
    }
}

fn old(sets: &[SetState]) -> impl Iterator<Item = &Replicas> {
    sets.iter().filter(|set| !set.is_current).map(|set| &set.replicas)
}

fn total(sets: &[SetState], of: impl Fn(&Replicas) -> usize) -> usize {
    sets.iter().map(|set| of(&set.replicas)).sum()
}
