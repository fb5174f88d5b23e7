//! A group's counts and conditions, from its Machines.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::{
    Machine,
    condition::{Truth, reasons, types},
    machine_set::MachineSetStatus,
};
use machinist_runtime::{
    meta::MetaExt,
    text::{join_first_few, sanitize},
};

use crate::reconcile::{
    result::{ConditionValue, ReconcileResult},
    step::Wait,
};

const MACHINES_SHOWN: usize = 3;
/// So that every Machine that is shown fits in one message.
const LINE_BYTES: usize = 600;

pub(crate) struct Tally<'a> {
    pub machines: &'a [Arc<Machine>],
    /// How many of them count towards `desired`.
    pub counted: usize,
    pub desired: usize,
    /// Only the Machines of a MachineDeployment can be out of date.
    pub can_be_outdated: bool,
    pub strays: &'a [Arc<Machine>],
}

impl Tally<'_> {
    pub(crate) fn count(&self, type_: &str) -> usize {
        self.machines
            .iter()
            .filter(|it| it.condition(type_).is_some_and(|it| it.status == Truth::True))
            .count()
    }

    pub(super) fn sum_up(
        &self,
        status: &mut MachineSetStatus,
        result: &mut ReconcileResult,
        obstacle: Option<&Wait>,
    ) {
        let stored = |count: usize| i32::try_from(count).ok();
        status.replicas = stored(self.machines.len());
        status.ready_replicas = stored(self.count(types::READY));
        status.available_replicas = stored(self.count(types::AVAILABLE));
        status.up_to_date_replicas = stored(self.count(types::UP_TO_DATE));

        result.set_condition(types::SCALING_UP, self.scaling_up(obstacle));
        result.set_condition(types::SCALING_DOWN, self.scaling_down());
        let readiness = [reasons::READY, reasons::NOT_READY, reasons::READY_UNKNOWN];
        result.set_condition(types::MACHINES_READY, self.aggregate(types::READY, readiness));
        let freshness = [reasons::UP_TO_DATE, reasons::NOT_UP_TO_DATE, reasons::UP_TO_DATE_UNKNOWN];
        let up_to_date = if self.can_be_outdated || self.machines.is_empty() {
            self.aggregate(types::UP_TO_DATE, freshness)
        } else {
            ConditionValue::unknown(
                reasons::UP_TO_DATE_UNKNOWN,
                "only a MachineDeployment compares Machines with its template",
            )
        };
        result.set_condition(types::MACHINES_UP_TO_DATE, up_to_date);
    }

    fn scaling_up(&self, obstacle: Option<&Wait>) -> ConditionValue {
        if self.counted >= self.desired {
            return ConditionValue::no(reasons::NOT_SCALING_UP, "");
        }
        let why = obstacle.map(|wait| format!(" is blocked: {}", wait.message)).unwrap_or_default();
        let message = format!("Scaling up from {} to {} replicas{why}", self.counted, self.desired);
        ConditionValue::new(Truth::True, reasons::SCALING_UP, message)
    }

    fn scaling_down(&self) -> ConditionValue {
        if self.machines.len() > self.desired {
            let message = format!("Scaling down from {} to {} replicas", self.machines.len(), self.desired);
            ConditionValue::new(Truth::True, reasons::SCALING_DOWN, with_holdups(message, self.machines))
        } else if self.strays.is_empty() {
            ConditionValue::no(reasons::NOT_SCALING_DOWN, "")
        } else {
            let names = join_first_few(self.strays.iter().map(|it| it.name_any()), ", ");
            ConditionValue::no(
                reasons::NOT_SCALING_DOWN,
                format!("these Machines no longer match the selector, and are left: {names}"),
            )
        }
    }

    fn aggregate(&self, type_: &str, [good, bad, unknown]: [&str; 3]) -> ConditionValue {
        let status = |machine: &Machine| machine.condition(type_).map_or(Truth::Unknown, |it| it.status);
        let others: Vec<_> = self.machines.iter().filter(|machine| status(machine) != Truth::True).collect();
        let message = lines(others.iter().copied(), |machine| match machine.condition(type_) {
            Some(_) if type_ == types::READY && machine.is_deleting() => holdup(machine),
            Some(condition) => condition.message.clone(),
            None => format!("{type_} is not reported yet"),
        });
        if self.machines.is_empty() {
            ConditionValue::yes(reasons::NO_REPLICAS)
        } else if others.is_empty() {
            ConditionValue::yes(good)
        } else if others.iter().any(|machine| status(machine) == Truth::False) {
            ConditionValue::no(bad, message)
        } else {
            ConditionValue::unknown(unknown, message)
        }
    }
}

/// Adds what the longest deletions are waiting for.
pub(super) fn with_holdups(message: String, machines: &[Arc<Machine>]) -> String {
    match lines(machines.iter().filter(|machine| machine.is_deleting()), holdup) {
        none if none.is_empty() => message,
        holdups => format!("{message}\n{holdups}"),
    }
}

/// The step, since when, and what holds it.
fn holdup(machine: &Machine) -> String {
    let mut holds = [types::PAUSED, types::DELETING].into_iter().filter_map(|type_| machine.condition(type_));
    let hold = holds.find(|condition| condition.status == Truth::True);
    hold.map_or_else(|| reasons::DELETING.into(), |it| format!("{} {}", it.reason, it.message))
}

/// A line for each of the first few Machines. Deletions come first, and of those the longest that have a Node.
pub(crate) fn lines<'a>(
    machines: impl Iterator<Item = &'a Arc<Machine>>,
    about: impl Fn(&Machine) -> String,
) -> String {
    let mut machines: Vec<_> = machines.collect();
    machines.sort_by_key(|it| {
        (
            !it.is_deleting(),
            !it.has_joined(),
            &it.metadata.deletion_timestamp,
            it.created(),
            &it.metadata.name,
        )
    });
    let shown = machines.iter().take(MACHINES_SHOWN).map(|machine| {
        let about = about(machine);
        let separator = if about.starts_with("* ") { "\n" } else { " " };
        sanitize(
            &format!("* Machine {}:{separator}{about}", machine.name_any()).replace('\n', "\n  "),
            LINE_BYTES,
        )
    });
    shown.chain((machines.len() > MACHINES_SHOWN).then(|| "* and more".into())).collect::<Vec<_>>().join("\n")
}
