//! Which of a set's Machines count, and in what order they would go.

use std::collections::HashSet;

use kube::ResourceExt;
use machinist_api::{
    Machine, Time,
    condition::{Truth, types},
    machine::DELETE_FIRST,
    machine_set::Order,
    unregistered,
};
use machinist_runtime::meta::MetaExt;

/// How many Machines a set may have that it does not count. More would let it order instances without end.
pub(crate) const STRAGGLERS: usize = 10;
/// Enough of a UID to tell Machines apart, and little enough for one annotation to hold the largest set.
const TAG_LENGTH: usize = 13;

/// As much of a Machine as the arithmetic needs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Member {
    pub name: String,
    /// The start of its UID.
    pub tag: String,
    pub created: Time,
    pub health: Health,
    pub has_joined: bool,
    pub is_marked: bool,
    /// It never joined, and its group's count may be about to be lowered for it.
    pub is_held: bool,
}

/// From the first to go to the last.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Health {
    Deleting,
    /// It has no Node, or a bad one.
    Unhealthy,
    Unavailable,
    Available,
}

impl Member {
    pub(crate) fn is_deleting(&self) -> bool {
        self.health == Health::Deleting
    }

    /// It never had a Node, so it holds no Pods, and its removal need not hold up its successor.
    pub(crate) fn is_straggler(&self) -> bool {
        self.is_deleting() && !self.has_joined && !self.is_held
    }

    pub(crate) fn is_available(&self) -> bool {
        self.health == Health::Available
    }
}

impl From<&Machine> for Member {
    fn from(machine: &Machine) -> Self {
        let says =
            |type_, status| machine.condition(type_).is_some_and(|condition| condition.status == status);
        let has_joined = machine.has_joined();
        let health = if machine.is_deleting() {
            Health::Deleting
        } else if !has_joined
            || says(types::NODE_HEALTHY, Truth::False)
            || says(types::HEALTH_CHECK_SUCCEEDED, Truth::False)
        {
            Health::Unhealthy
        } else if says(types::AVAILABLE, Truth::True) {
            Health::Available
        } else {
            Health::Unavailable
        };
        Self {
            name: machine.name_any(),
            tag: machine.uid().unwrap_or_default().chars().take(TAG_LENGTH).collect(),
            created: machine.created(),
            health,
            has_joined,
            is_marked: machine.is_annotated(DELETE_FIRST),
            is_held: machine.has_finalizer(unregistered::FINALIZER),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Roster {
    pub replicas: usize,
    /// The Machines that count, in the order in which they would go.
    counted: Vec<Member>,
    /// How many stragglers it has that do not count.
    excused: usize,
}

impl Roster {
    /// `chosen` is an earlier [`choice`](Self::choice). It tells a Machine that is paying for a scale-down from one
    /// that was deleted to be replaced, and that therefore cannot pay in a marked Machine's stead.
    /// With no `replicas`, it is as many as are meant to stay.
    pub(crate) fn new(
        members: impl Iterator<Item = Member>,
        replicas: Option<usize>,
        order: Order,
        chosen: &str,
    ) -> Self {
        let chosen: HashSet<_> = chosen.split(',').collect();
        let is_chosen = |member: &Member| chosen.contains(&*member.tag);
        let mut counted: Vec<_> = members.collect();
        counted.sort_by(|left, right| {
            let rank = |it: &Member| match (is_chosen(it), it.is_marked && !it.is_deleting()) {
                (true, _) => (0, it.health),
                (false, true) => (1, it.health),
                (false, false) => (2, it.health),
            };
            let by_age = match order {
                Order::Random => std::cmp::Ordering::Equal,
                Order::Oldest => left.created.cmp(&right.created),
                Order::Newest => right.created.cmp(&left.created),
            };
            rank(left).cmp(&rank(right)).then(by_age).then_with(|| left.name.cmp(&right.name))
        });
        // If not all stragglers can be excused, those that are paying for a scale-down must be the ones to count.
        counted.reverse();
        let excused = counted.extract_if(.., |member| member.is_straggler()).take(STRAGGLERS).count();
        counted.reverse();
        Self {
            replicas: replicas.unwrap_or_else(|| counted.iter().filter(|it| !is_chosen(it)).count()),
            counted,
            excused,
        }
    }

    pub(crate) fn counted(&self) -> &[Member] {
        &self.counted
    }

    pub(crate) fn excused(&self) -> usize {
        self.excused
    }

    /// Those beyond `replicas`, which are deleting or about to be.
    pub(crate) fn surplus(&self) -> &[Member] {
        self.counted.get(..self.excess()).unwrap_or_default()
    }

    /// Those that fill a place. One that is deleting keeps its place until it has gone.
    pub(crate) fn keepers(&self) -> &[Member] {
        self.counted.get(self.excess()..).unwrap_or_default()
    }

    pub(crate) fn vacancies(&self) -> usize {
        self.replicas.saturating_sub(self.counted.len())
    }

    /// The surplus, as it is stored.
    pub(crate) fn choice(&self) -> String {
        self.surplus().iter().map(|member| &*member.tag).collect::<Vec<_>>().join(",")
    }

    /// Whether a stored choice still says the same. That some of those it names have gone is no reason to write.
    pub(crate) fn agrees_with(&self, chosen: &str) -> bool {
        let tags: HashSet<_> = chosen.split(',').collect();
        let is_chosen = |member: &Member| tags.contains(&*member.tag);
        self.surplus().is_empty() == chosen.is_empty()
            && self.surplus().iter().all(is_chosen)
            && !self.keepers().iter().any(is_chosen)
    }

    /// Gives up at most `limit` vacancies, and says how many.
    pub(crate) fn close_vacancies(&mut self, limit: usize) -> usize {
        let closed = self.vacancies().min(limit);
        self.replicas -= closed;
        closed
    }

    /// Lowers `replicas` so that at most `limit` keepers that `is_wanted` become surplus, and says how many.
    /// Any vacancies go with the first, because a set that has some deletes nothing.
    pub(crate) fn condemn(&mut self, limit: usize, is_wanted: impl Fn(&Member) -> bool) -> usize {
        let (mut keepers, mut condemned) = (self.counted.split_off(self.excess()), 0);
        self.counted.extend(keepers.extract_if(.., |member| {
            let goes = condemned < limit && is_wanted(member);
            condemned += usize::from(goes);
            goes
        }));
        if condemned > 0 {
            self.replicas = keepers.len();
        }
        self.counted.append(&mut keepers);
        condemned
    }

    fn excess(&self) -> usize {
        self.counted.len().saturating_sub(self.replicas)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;

    /// Each is a word: its name, which is also its age, then `d`eleting, `h`eld, `m`arked, `n`ever joined,
    /// `s`ick or `u`navailable.
    fn roster(members: &str, replicas: usize, order: Order, chosen: &str) -> Roster {
        let member = |word: &str| {
            let name: String = word.chars().take_while(char::is_ascii_digit).collect();
            let traits = [
                ('d', Health::Deleting),
                ('n', Health::Unhealthy),
                ('s', Health::Unhealthy),
                ('u', Health::Unavailable),
            ];
            Member {
                created: Timestamp::from_second(-name.parse::<i64>().unwrap()).unwrap().into(),
                tag: name.clone(),
                name,
                health: traits
                    .iter()
                    .find(|(letter, _)| word.contains(*letter))
                    .map_or(Health::Available, |it| it.1),
                has_joined: !word.contains('n'),
                is_marked: word.contains('m'),
                is_held: word.contains('h'),
            }
        };
        Roster::new(members.split(' ').map(member), Some(replicas), order, chosen)
    }

    #[test]
    fn victims_are_taken_in_order() {
        for (case, members, replicas, order, chosen, expected) in [
            ("by name", "2 1 3", 2, Order::Random, "", "1"),
            ("oldest", "2 1 3", 2, Order::Oldest, "", "3"),
            ("newest", "2 1 3", 1, Order::Newest, "", "1,2"),
            ("by rank", "1 2u 3s 4n 5d 6m", 1, Order::Random, "", "6,5,3,4,2"),
            ("a mark alone costs nothing", "1m 2", 2, Order::Random, "", ""),
            ("one that is to be replaced does not pay", "1d 2m 3", 2, Order::Random, "", "2"),
            ("even if it is marked too", "1dm 2m 3", 2, Order::Random, "", "2"),
            ("one that is paying goes on paying", "1d 2m 3", 2, Order::Random, "1", "1"),
            ("the choice outlasts a change of health", "1s 2 3", 2, Order::Random, "3", "3"),
            ("but is no sentence", "1 2 3", 3, Order::Random, "3", ""),
            ("a straggler does not count", "1dn 2 3", 2, Order::Random, "", ""),
            ("unless it is held", "1dnh 2 3", 2, Order::Random, "", "1"),
        ] {
            assert_eq!(roster(members, replicas, order, chosen).choice(), expected, "{case}");
        }
    }

    #[test]
    fn only_so_many_stragglers_leave_their_places() {
        let hung = |count: usize| (0..count).map(|name| format!("{name}dn")).collect::<Vec<_>>().join(" ");
        let vacancies = |count| roster(&hung(count), 3, Order::Random, "").vacancies();
        assert_eq!([STRAGGLERS, STRAGGLERS + 1, STRAGGLERS + 3].map(vacancies), [3, 2, 0]);
        let at_the_cap = format!("{} 20dnm 21m", hung(STRAGGLERS));
        assert_eq!(roster(&at_the_cap, 1, Order::Random, "20").choice(), "20");
        assert_eq!(roster("1d", 1, Order::Random, "").vacancies(), 0, "one that had a Node keeps its place");
    }
}
