//! The decision: which dead Machines go, and for which of them the group's count is lowered.

use std::{collections::HashMap, time::Duration};

use machinist_api::unregistered::Policy;

/// How long after a victim's deletion the count is left alone. An autoscaler that chose the same Machine, from a
/// view in which it was not deleting yet, has this long to lower the count itself.
pub(super) const GRACE: Duration = Duration::from_secs(5);

/// As much of a group as the decision needs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Situation {
    pub policy: Policy,
    pub minimum: Option<usize>,
    pub replicas: usize,
    pub is_rolling_out: bool,
    /// Its sets have taken in the count, so they will not fill a place that it no longer has.
    pub sets_have_followed: bool,
}

/// As much of a Machine as the decision needs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub state: State,
    pub hold: Option<Hold>,
    pub has_node: bool,
    /// Someone else has chosen it, and may be about to lower the count for it.
    pub is_marked: bool,
}

impl Entry {
    pub(super) fn is_dead(&self) -> bool {
        matches!(self.state, State::Dead | State::Spared(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    /// It has joined, or still has time to.
    Alive,
    Dead,
    /// Dead, and to stay for this reason.
    Spared(Limit),
    /// It was deleted this long ago.
    Deleting(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Hold {
    /// The group's spec has not changed since the Machine was chosen.
    Open,
    /// It has, by our hand or another's. The count is never again lowered for this Machine.
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    /// Nothing is done, but that any hold on it is lifted.
    Free,
    /// The same, for one that is dead.
    Left(Limit),
    /// It is held and deleted, for the count to be lowered.
    Trim,
    /// It is deleted, and its place is filled.
    Replace,
    /// It stays held for at most this long.
    Wait(Duration),
    /// The count is lowered for it now.
    Pay,
    /// It stays held until the sets have followed the count.
    Linger,
}

/// Why a dead Machine stays. The earlier of two is the more worth telling.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Limit {
    BackOff,
    Rollout,
    Size,
    ScaleDown,
    Policy,
    Marked,
    Exempt,
    /// Its turn comes after the removals that are under way.
    Queued,
}

/// A fate for each of `entries`, which come in the order in which the dead are to go.
pub(super) fn decide(group: Situation, entries: &[Entry]) -> Vec<Fate> {
    let not_deleting = entries.iter().filter(|entry| !matches!(entry.state, State::Deleting(_))).count();
    let mut room = headroom(group, entries);
    let owed = entries.iter().enumerate().filter_map(|(index, entry)| Some((index, owed_since(entry)?)));
    // A count below the Machines that stand would have a set choose one more victim.
    let owed: HashMap<_, _> = owed.take(room.min(group.replicas.saturating_sub(not_deleting))).collect();
    room -= owed.len();

    let ages = || owed.values().copied();
    let grace = GRACE.saturating_sub(ages().min().unwrap_or_default());
    let obstacle = if ages().any(|age| age >= GRACE) {
        // Victims that kept on joining would keep the count from ever being lowered.
        Some(Limit::Queued)
    } else {
        (!group.is_rolling_out && not_deleting > group.replicas).then_some(Limit::ScaleDown)
    };

    let fate = |(index, entry): (usize, &Entry)| match (entry.state, entry.hold) {
        _ if owed.contains_key(&index) => {
            if grace.is_zero() {
                Fate::Pay
            } else {
                Fate::Wait(grace)
            }
        }
        // Whoever marked it may need its place to be there.
        (State::Deleting(age), Some(Hold::Open)) if age < GRACE => Fate::Wait(GRACE.saturating_sub(age)),
        (State::Deleting(_), Some(Hold::Closed)) if !group.sets_have_followed => Fate::Linger,
        (State::Deleting(_) | State::Alive, _) => Fate::Free,
        (State::Dead | State::Spared(_), _) => match (sentence(group, entry, room), entry.state, obstacle) {
            (left @ Fate::Left(_), ..) => left,
            (_, State::Spared(limit), _) | (_, _, Some(limit)) => Fate::Left(limit),
            (fate, ..) => {
                room -= usize::from(fate == Fate::Trim);
                fate
            }
        },
    };
    entries.iter().enumerate().map(fate).collect()
}

/// By how much the count may be lowered.
fn headroom(group: Situation, entries: &[Entry]) -> usize {
    let floor = match group.policy {
        _ if group.is_rolling_out => None,
        Policy::Trim | Policy::Replace => group.minimum,
        Policy::Force => Some(0),
        _ => None,
    };
    let with_node = entries.iter().filter(|entry| entry.has_node).count();
    floor.map_or(0, |floor| group.replicas.saturating_sub(floor.max(with_node)))
}

/// For a victim that the count is yet to be lowered for, how long ago it was deleted.
fn owed_since(entry: &Entry) -> Option<Duration> {
    let State::Deleting(age) = entry.state else { return None };
    (entry.hold == Some(Hold::Open) && !entry.has_node && !entry.is_marked).then_some(age)
}

/// What the policy would do with a dead Machine, if nothing stood in its way.
fn sentence(group: Situation, entry: &Entry, room: usize) -> Fate {
    match group.policy {
        _ if entry.state == State::Spared(Limit::Exempt) => Fate::Left(Limit::Exempt),
        _ if entry.is_marked => Fate::Left(Limit::Marked),
        Policy::Trim | Policy::Replace | Policy::Force if room > 0 => Fate::Trim,
        Policy::Replace | Policy::Force => Fate::Replace,
        Policy::Trim if group.is_rolling_out => Fate::Left(Limit::Rollout),
        Policy::Trim => Fate::Left(Limit::Size),
        _ => Fate::Left(Limit::Policy),
    }
}

#[cfg(test)]
mod tests {
    use Policy::{Force, Ignore, Replace, Trim};

    use super::*;

    /// Each is a word: `j`oined, `b`ooting, `d`ead, `w`aiting out a back-off, or deleted so many seconds ago;
    /// and then `n` with a Node, `m`arked, or with a hold that is `o`pen or `c`losed.
    fn fates(group: Situation, machines: &str) -> String {
        let entry = |word: &str| Entry {
            state: match word.chars().next().unwrap() {
                'j' | 'b' => State::Alive,
                'd' => State::Dead,
                'w' => State::Spared(Limit::BackOff),
                age => State::Deleting(Duration::from_secs(age.to_digit(10).unwrap().into())),
            },
            hold: word.contains('o').then_some(Hold::Open).or(word.contains('c').then_some(Hold::Closed)),
            has_node: word.contains(['j', 'n']),
            is_marked: word.contains('m'),
        };
        let fates = decide(group, &machines.split(' ').map(entry).collect::<Vec<_>>());
        let word = |fate| match fate {
            Fate::Free => "-".into(),
            Fate::Left(limit) => format!("{limit:?}"),
            fate => format!("{fate:?}"),
        };
        fates.into_iter().map(word).collect::<Vec<_>>().join(" ")
    }

    fn group(policy: Policy, minimum: Option<usize>, replicas: usize) -> Situation {
        Situation { policy, minimum, replicas, is_rolling_out: false, sets_have_followed: true }
    }

    #[test]
    fn each_policy_goes_as_far_as_it_may() {
        let rolling = |policy| Situation { is_rolling_out: true, ..group(policy, Some(0), 2) };
        for (case, group, machines, expected) in [
            ("trim", group(Trim, Some(1), 3), "d d d", "Trim Trim Size"),
            ("replace", group(Replace, Some(1), 3), "d d d", "Trim Trim Replace"),
            ("force", group(Force, Some(1), 3), "d d d", "Trim Trim Trim"),
            ("ignore", group(Ignore, Some(1), 3), "d d d", "Policy Policy Policy"),
            ("no minimum is no headroom", group(Trim, None, 2), "j d", "- Size"),
            ("but does not stop force", group(Force, None, 2), "j d", "- Trim"),
            ("already below the minimum", group(Replace, Some(5), 1), "d", "Replace"),
            ("a draining Node counts", group(Force, None, 2), "j 9n d", "- - Replace"),
            ("a hung removal does not", group(Trim, Some(0), 2), "j 9 d", "- - Trim"),
            ("the marked are another's", group(Force, None, 2), "dm d", "Marked Trim"),
            ("a scale-down goes first", group(Force, None, 2), "j b d", "- - ScaleDown"),
            ("a back-off takes no headroom", group(Replace, Some(1), 2), "w d", "BackOff Trim"),
            ("nor hides the lack of it", group(Trim, Some(1), 1), "w", "Size"),
            ("trim in a rollout", rolling(Trim), "j j d", "- - Rollout"),
            ("force in a rollout", rolling(Force), "j b d", "- - Replace"),
        ] {
            assert_eq!(fates(group, machines), expected, "{case}");
        }
    }

    #[test]
    fn the_count_is_lowered_only_for_an_open_hold_that_has_had_its_grace() {
        let usual = group(Trim, Some(1), 3);
        for (case, group, machines, expected) in [
            ("too soon", usual, "4o j j", "Wait(1s) - -"),
            ("in time", usual, "5o 9o j", "Pay Pay -"),
            ("the youngest counts", usual, "2o 9o j", "Wait(3s) Wait(3s) -"),
            ("others may join early", usual, "2o d d", "Wait(3s) Trim Size"),
            ("but not late", usual, "5o d j", "Pay Queued -"),
            ("held and never deleted", usual, "do j j", "Trim - -"),
            ("held, and then it joined", usual, "jo j j", "- - -"),
            ("its Node came after all", usual, "9on b b", "- - -"),
            ("marked meanwhile", usual, "2om 9om j", "Wait(3s) - -"),
            ("its place was filled", usual, "9o j b b", "- - - -"),
            ("the minimum was raised", group(Trim, Some(2), 3), "9o 9o j", "Pay - -"),
            ("the policy was changed", group(Ignore, Some(0), 3), "9o j j", "- - -"),
            ("a rollout has begun", Situation { is_rolling_out: true, ..usual }, "9o j j", "- - -"),
            ("the count has changed", usual, "9c j j", "- - -"),
            (
                "and the sets are behind",
                Situation { sets_have_followed: false, ..usual },
                "9c j j",
                "Linger - -",
            ),
        ] {
            assert_eq!(fates(group, machines), expected, "{case}");
        }
    }
}
