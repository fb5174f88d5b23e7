//! Decides which overdue Machines are deleted, and for which of them the group's `replicas` is lowered.

use std::{collections::HashMap, time::Duration};

use machinist_api::unregistered::Policy;

/// How long to wait after deleting a Machine before lowering `replicas`. cluster-autoscaler may have selected
/// the same Machine before it saw the deletion, and has this long to lower `replicas` itself.
pub(super) const GRACE_PERIOD: Duration = Duration::from_secs(5);

/// The facts about a group that the decision needs.
#[derive(Clone, Copy, Debug)]
pub(super) struct GroupFacts {
    pub policy: Policy,
    pub minimum: Option<usize>,
    pub replicas: usize,
    /// How many Machines wait for their replacements. The group has these in addition to `replicas`.
    pub being_replaced: usize,
    pub is_rolling_out: bool,
    /// The sets have been scaled down to `replicas`, so they will not replace a Machine that was trimmed.
    pub sets_are_scaled_down: bool,
}

/// The facts about a Machine that the decision needs.
#[derive(Clone, Copy, Debug)]
pub(super) struct MachineFacts {
    pub state: OverdueState,
    pub finalizer: Option<FinalizerState>,
    pub has_node: bool,
    /// Someone else has set the `delete-machine` annotation, and may be about to lower `replicas` for this
    /// Machine.
    pub has_delete_annotation: bool,
}

impl MachineFacts {
    pub(super) fn is_overdue(&self) -> bool {
        matches!(self.state, OverdueState::Overdue | OverdueState::OverdueButKept(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OverdueState {
    /// The Machine has joined, or its timeout has not ended.
    NotOverdue,
    Overdue,
    /// The Machine is overdue, but must be kept for this reason.
    OverdueButKept(KeepReason),
    /// The Machine was deleted this long ago.
    Deleting(Duration),
}

/// How the group generation that was recorded with the finalizer compares to the group's current generation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FinalizerState {
    /// The group's spec has not changed since the Machine was selected.
    Current,
    /// This controller or someone else has changed the spec. `replicas` is never again lowered for this
    /// Machine.
    Outdated,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum MachineAction {
    /// Do nothing, except to remove the finalizer if the Machine has it.
    Nothing,
    /// The same as `Nothing`, for an overdue Machine. The reason is reported.
    Keep(KeepReason),
    /// Add the finalizer and delete the Machine, so that `replicas` can be lowered later.
    Trim,
    /// Delete the Machine without lowering `replicas`, so that it is replaced.
    Replace,
    /// Keep the finalizer, and decide again after this long.
    Wait(Duration),
    /// Lower `replicas` for this Machine now.
    LowerReplicas,
    /// Keep the finalizer until the sets have been scaled down.
    WaitForSets,
}

/// Why an overdue Machine is not deleted. If there are several reasons, the condition shows the first.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum KeepReason {
    BackOff,
    Rollout,
    MinimumSize,
    ScaleDown,
    Policy,
    DeleteAnnotation,
    Exempt,
    /// The Machine must wait for the removals that are in progress.
    Queued,
}

/// Returns an action for each of `machines`, which are sorted in the order in which they should be deleted.
pub(super) fn decide(group: GroupFacts, machines: &[MachineFacts]) -> Vec<MachineAction> {
    let not_deleting =
        machines.iter().filter(|machine| !matches!(machine.state, OverdueState::Deleting(_))).count();
    let not_deleting = not_deleting.saturating_sub(group.being_replaced);
    let mut room = headroom(group, machines);
    let to_lower =
        machines.iter().enumerate().filter_map(|(index, machine)| Some((index, pending_trim_age(machine)?)));
    // If `replicas` went below the number of Machines that are not deleting, a set would delete another
    // Machine.
    let to_lower: HashMap<_, _> =
        to_lower.take(room.min(group.replicas.saturating_sub(not_deleting))).collect();
    room -= to_lower.len();

    let ages = || to_lower.values().copied();
    let grace = GRACE_PERIOD.saturating_sub(ages().min().unwrap_or_default());
    let blocker = if ages().any(|age| age >= GRACE_PERIOD) {
        // Each new deletion restarts the grace period, so without this `replicas` might never be lowered.
        Some(KeepReason::Queued)
    } else {
        (!group.is_rolling_out && not_deleting > group.replicas).then_some(KeepReason::ScaleDown)
    };

    let action = |(index, machine): (usize, &MachineFacts)| match (machine.state, machine.finalizer) {
        _ if to_lower.contains_key(&index) => {
            if grace.is_zero() {
                MachineAction::LowerReplicas
            } else {
                MachineAction::Wait(grace)
            }
        }
        // The Machine must still count as a replica, in case whoever annotated it lowers `replicas` for it.
        (OverdueState::Deleting(age), Some(FinalizerState::Current)) if age < GRACE_PERIOD => {
            MachineAction::Wait(GRACE_PERIOD.saturating_sub(age))
        }
        (OverdueState::Deleting(_), Some(FinalizerState::Outdated)) if !group.sets_are_scaled_down => {
            MachineAction::WaitForSets
        }
        (OverdueState::Deleting(_) | OverdueState::NotOverdue, _) => MachineAction::Nothing,
        (OverdueState::Overdue | OverdueState::OverdueButKept(_), _) => {
            match (action_for_policy(group, machine, room), machine.state, blocker) {
                (keep @ MachineAction::Keep(_), ..) => keep,
                (_, OverdueState::OverdueButKept(keep_reason), _) | (_, _, Some(keep_reason)) => {
                    MachineAction::Keep(keep_reason)
                }
                (action, ..) => {
                    room -= usize::from(action == MachineAction::Trim);
                    action
                }
            }
        }
    };
    machines.iter().enumerate().map(action).collect()
}

/// By how much `replicas` may be lowered.
fn headroom(group: GroupFacts, machines: &[MachineFacts]) -> usize {
    let floor = match group.policy {
        _ if group.is_rolling_out || group.being_replaced > 0 => None,
        Policy::Trim | Policy::Replace => group.minimum,
        Policy::Force => Some(0),
        _ => None,
    };
    let with_node = machines.iter().filter(|machine| machine.has_node).count();
    floor.map_or(0, |floor| group.replicas.saturating_sub(floor.max(with_node)))
}

/// If `replicas` still has to be lowered for this Machine, returns how long ago the Machine was deleted.
fn pending_trim_age(machine: &MachineFacts) -> Option<Duration> {
    let OverdueState::Deleting(age) = machine.state else { return None };
    (machine.finalizer == Some(FinalizerState::Current)
        && !machine.has_node
        && !machine.has_delete_annotation)
        .then_some(age)
}

/// What the policy does with an overdue Machine, ignoring the back-off and other removals in progress.
fn action_for_policy(group: GroupFacts, machine: &MachineFacts, room: usize) -> MachineAction {
    match group.policy {
        _ if machine.state == OverdueState::OverdueButKept(KeepReason::Exempt) => {
            MachineAction::Keep(KeepReason::Exempt)
        }
        _ if machine.has_delete_annotation => MachineAction::Keep(KeepReason::DeleteAnnotation),
        Policy::Trim | Policy::Replace | Policy::Force if room > 0 => MachineAction::Trim,
        Policy::Replace | Policy::Force => MachineAction::Replace,
        Policy::Trim if group.is_rolling_out => MachineAction::Keep(KeepReason::Rollout),
        Policy::Trim => MachineAction::Keep(KeepReason::MinimumSize),
        _ => MachineAction::Keep(KeepReason::Policy),
    }
}

#[cfg(test)]
mod tests {
    use Policy::{Force, Ignore, Replace, Trim};

    use super::*;

    /// Each word in `machines` is a Machine. It starts with `j`oined, `b`ooting, over`d`ue, `w`aiting for the
    /// back-off, or the seconds since its deletion. Further letters mean that it has a `n`ode, the delete
    /// `a`nnotation, or a finalizer that is `c`urrent or `o`utdated.
    fn actions(group: GroupFacts, machines: &str) -> String {
        let machine = |word: &str| MachineFacts {
            state: match word.chars().next().unwrap() {
                'j' | 'b' => OverdueState::NotOverdue,
                'd' => OverdueState::Overdue,
                'w' => OverdueState::OverdueButKept(KeepReason::BackOff),
                age => OverdueState::Deleting(Duration::from_secs(age.to_digit(10).unwrap().into())),
            },
            finalizer: word
                .contains('c')
                .then_some(FinalizerState::Current)
                .or(word.contains('o').then_some(FinalizerState::Outdated)),
            has_node: word.contains(['j', 'n']),
            has_delete_annotation: word.contains('a'),
        };
        let actions = decide(group, &machines.split(' ').map(machine).collect::<Vec<_>>());
        let word = |action| match action {
            MachineAction::Nothing => "-".into(),
            MachineAction::Keep(keep_reason) => format!("{keep_reason:?}"),
            action => format!("{action:?}"),
        };
        actions.into_iter().map(word).collect::<Vec<_>>().join(" ")
    }

    fn group(policy: Policy, minimum: Option<usize>, replicas: usize) -> GroupFacts {
        GroupFacts {
            policy,
            minimum,
            replicas,
            being_replaced: 0,
            is_rolling_out: false,
            sets_are_scaled_down: true,
        }
    }

    #[test]
    fn each_policy_removes_as_many_machines_as_it_allows() {
        let rolling = |policy| GroupFacts { is_rolling_out: true, ..group(policy, Some(0), 2) };
        for (case, group, machines, expected) in [
            ("Trim", group(Trim, Some(1), 3), "d d d", "Trim Trim MinimumSize"),
            (
                "a replacement",
                GroupFacts { being_replaced: 1, ..group(Force, Some(0), 2) },
                "jn b d",
                "- - Replace",
            ),
            ("Replace", group(Replace, Some(1), 3), "d d d", "Trim Trim Replace"),
            ("Force", group(Force, Some(1), 3), "d d d", "Trim Trim Trim"),
            ("Ignore", group(Ignore, Some(1), 3), "d d d", "Policy Policy Policy"),
            ("Trim needs a minimum", group(Trim, None, 2), "j d", "- MinimumSize"),
            ("Force needs no minimum", group(Force, None, 2), "j d", "- Trim"),
            ("already below the minimum", group(Replace, Some(5), 1), "d", "Replace"),
            ("a draining Node counts", group(Force, None, 2), "j 9n d", "- - Replace"),
            ("a stuck deletion does not count", group(Trim, Some(0), 2), "j 9 d", "- - Trim"),
            ("annotated Machines are kept", group(Force, None, 2), "da d", "DeleteAnnotation Trim"),
            ("a scale-down goes first", group(Force, None, 2), "j b d", "- - ScaleDown"),
            ("a back-off uses no headroom", group(Replace, Some(1), 2), "w d", "BackOff Trim"),
            ("the minimum is reported before a back-off", group(Trim, Some(1), 1), "w", "MinimumSize"),
            ("Trim in a rollout", rolling(Trim), "j j d", "- - Rollout"),
            ("Force in a rollout", rolling(Force), "j b d", "- - Replace"),
        ] {
            assert_eq!(actions(group, machines), expected, "{case}");
        }
    }

    #[test]
    fn replicas_are_lowered_only_for_a_current_finalizer_after_the_grace_period() {
        let usual = group(Trim, Some(1), 3);
        for (case, group, machines, expected) in [
            ("within the grace period", usual, "4c j j", "Wait(1s) - -"),
            ("after the grace period", usual, "5c 9c j", "LowerReplicas LowerReplicas -"),
            ("the latest deletion counts", usual, "2c 9c j", "Wait(3s) Wait(3s) -"),
            ("more deletions within the grace period", usual, "2c d d", "Wait(3s) Trim MinimumSize"),
            ("no more deletions after it", usual, "5c d j", "LowerReplicas Queued -"),
            ("has the finalizer but was never deleted", usual, "dc j j", "Trim - -"),
            ("joined after it got the finalizer", usual, "jc j j", "- - -"),
            ("got a Node after the deletion", usual, "9cn b b", "- - -"),
            ("annotated after the deletion", usual, "2ca 9ca j", "Wait(3s) - -"),
            ("already replaced", usual, "9c j b b", "- - - -"),
            ("the minimum was raised", group(Trim, Some(2), 3), "9c 9c j", "LowerReplicas - -"),
            ("the policy was changed", group(Ignore, Some(0), 3), "9c j j", "- - -"),
            ("a rollout has begun", GroupFacts { is_rolling_out: true, ..usual }, "9c j j", "- - -"),
            ("replicas have changed", usual, "9o j j", "- - -"),
            (
                "replicas have changed, and the sets are not scaled down yet",
                GroupFacts { sets_are_scaled_down: false, ..usual },
                "9o j j",
                "WaitForSets - -",
            ),
        ] {
            assert_eq!(actions(group, machines), expected, "{case}");
        }
    }
}
