//! One Machine: who runs it, how far it has got, what holds it, and what would release it.

use kube::ResourceExt;
use machinist_api::{
    Machine, Name, ProviderRef, Time,
    condition::{Condition, Truth, reasons, types},
    machine::FINALIZER,
};
use machinist_controller::internal::pause;
use machinist_runtime::meta::MetaExt;
use serde::Serialize;

use super::{
    Query,
    remedy::{self, Remedy},
    runner::Runner,
    source::Case,
    steps::{self, StepRow},
};

#[derive(PartialEq, Serialize)]
pub(super) struct Diagnosis {
    pub machine: Name,
    pub cluster: String,
    pub node: Option<String>,
    pub infrastructure: ProviderRef,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    pub controller: Runner,
    /// Why, if it is.
    pub paused: Option<String>,
    pub steps: Vec<StepRow>,
    pub hold: Option<Hold>,
    /// The mildest first.
    pub remedies: Vec<Remedy>,
    /// What could not be read.
    pub notes: Vec<String>,
}

#[derive(PartialEq, Serialize)]
pub(super) struct Hold {
    pub reason: String,
    pub message: String,
    pub since: Option<Time>,
}

impl Diagnosis {
    pub(super) fn of(case: &Case, query: &Query) -> Self {
        let (machine, cluster) = (&*case.machine, case.known_cluster());
        let (controller, hold) = (Runner::of(case), Hold::of(machine));
        Self {
            machine: Name::of(machine),
            cluster: machine.spec.cluster_name.clone(),
            node: machine.status.as_ref().and_then(|status| Some(status.node_ref.clone()?.name)),
            infrastructure: machine.spec.infrastructure_ref.clone(),
            provider_id: machine.spec.provider_id.as_ref().map(|id| id.as_str().into()),
            paused: pause(machine, cluster),
            steps: steps::of(machine, hold.as_ref()),
            remedies: remedy::all(case, query, &controller, hold.as_ref()),
            notes: case
                .cluster
                .as_ref()
                .err()
                .map(|why| format!("{why}; it may be paused"))
                .into_iter()
                .collect(),
            controller,
            hold,
        }
    }
}

pub(super) const OTHER_FINALIZERS: &str = "WaitingForFinalizers";
const UNNOTICED: &str = "NotReconciled";

/// How upstream said what holds a deletion, before v1.9.
const OLD_SIGNS: [(&str, &str); 4] = [
    ("PreDrainDeleteHookSucceeded", reasons::WAITING_FOR_PRE_DRAIN_HOOK),
    ("DrainingSucceeded", reasons::DRAINING_NODE),
    ("VolumeDetachSucceeded", reasons::WAITING_FOR_VOLUME_DETACH),
    ("PreTerminateDeleteHookSucceeded", reasons::WAITING_FOR_PRE_TERMINATE_HOOK),
];

impl Hold {
    /// None for a Machine that is up and well.
    pub(super) fn of(machine: &Machine) -> Option<Self> {
        let unmet = |type_| machine.condition(type_).filter(|condition| condition.status != Truth::True);
        if machine.is_past_finalizer(FINALIZER) {
            let message =
                format!("all is done, but for these finalizers: {}", machine.finalizers().join(", "));
            return Some(Self { reason: OTHER_FINALIZERS.into(), message, since: None });
        }
        if machine.is_deleting() {
            let hold = Self::of_deletion(machine).or_else(|| Self::of_old_deletion(machine));
            return hold.or_else(|| Some(Self::unnoticed("its deletion")));
        }
        let parts =
            [types::BOOTSTRAP_CONFIG_READY, types::INFRASTRUCTURE_READY, types::NODE_HEALTHY, types::READY];
        match parts.into_iter().find_map(unmet) {
            Some(part) => Some(Self::by(part)),
            None => machine.condition(types::READY).is_none().then(|| Self::unnoticed("it")),
        }
    }

    /// `Deleting` stays true from step to step, so its own time is only that of the first.
    fn of_deletion(machine: &Machine) -> Option<Self> {
        let deleting = machine.condition(types::DELETING).filter(|it| it.status == Truth::True)?;
        let waiting = machine.condition(types::DELETION_WAITING).filter(|it| it.reason == deleting.reason);
        let since = waiting.map(|waiting| waiting.last_transition_time);
        let message = since.and_then(|since| deleting.message.strip_prefix(&format!("since {since}: ")));
        Some(Self {
            reason: deleting.reason.clone(),
            message: message.unwrap_or(&deleting.message).into(),
            since,
        })
    }

    /// A sign stays false after a skip or a timeout, so the last one counts.
    fn of_old_deletion(machine: &Machine) -> Option<Self> {
        let mut signs = OLD_SIGNS
            .into_iter()
            .rev()
            .filter_map(|(type_, reason)| Some((machine.condition(type_)?, reason)));
        let (sign, reason) = signs.next()?;
        let since = Some(sign.last_transition_time);
        match sign.status {
            Truth::True if reason == reasons::WAITING_FOR_PRE_TERMINATE_HOOK => {
                let message =
                    format!("waiting for {} to go, or then for its Node", machine.spec.infrastructure_ref);
                Some(Self { reason: reasons::WAITING_FOR_INFRASTRUCTURE_DELETION.into(), message, since })
            }
            Truth::True => None,
            _ => Some(Self { reason: reason.into(), ..Self::by(sign) }),
        }
    }

    fn by(condition: &Condition) -> Self {
        let Condition { type_, reason, message, last_transition_time, .. } = condition.clone();
        let message = if message.is_empty() { format!("{type_} is not true") } else { message };
        Self { reason, message, since: Some(last_transition_time) }
    }

    fn unnoticed(what: &str) -> Self {
        Self {
            reason: UNNOTICED.into(),
            message: format!("no controller has reported on {what}"),
            since: None,
        }
    }
}
