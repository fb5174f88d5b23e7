//! Decides whether a Machine is ready, is starting normally or has a problem, and finds the problem's root cause.

use std::time::Duration;

use kube::ResourceExt;
use machinist_api::{
    Cluster, Machine, Time,
    condition::{Truth, reasons, types},
    keys::group::MAX_PROVISION_TIME,
    unregistered::{DEFAULT_TIMEOUT, TIMEOUT, parse_timeout, timeout_beside_autoscaler},
};
use machinist_controller::internal::pause;
use machinist_runtime::meta::MetaExt;

use super::{
    blocker::{Blocker, NOT_RECONCILED},
    group::Group,
    problem::{self, Problem},
};
use crate::target::{Kind, node_name};

// These two reasons exist only in the output of `machinist status`. No condition has them.
pub(super) const CORDONED: &str = "Cordoned";
pub(super) const OVERDUE: &str = "Overdue";

/// A controller that is running writes the first status of a new Machine within this time.
const FIRST_STATUS_TIMEOUT: Duration = Duration::from_secs(30);
/// A Machine with one of these reasons needs its workload cluster.
const NEEDS_CONNECTION: [&str; 4] = [
    reasons::CONNECTION_DOWN,
    reasons::DRAINING_NODE,
    reasons::WAITING_FOR_VOLUME_DETACH,
    reasons::DELETING_NODE,
];

pub(super) enum Health {
    Ready,
    /// The Machine is new, and nothing has failed. The string says what it waits for.
    Starting(String),
    Troubled {
        /// What the Machine's own status says.
        own: Problem,
        /// The problem of the Cluster that causes it.
        in_cluster: Option<Problem>,
    },
}

impl Health {
    pub(super) fn root_cause(&self) -> Option<&Problem> {
        match self {
            Self::Troubled { own, in_cluster } => Some(in_cluster.as_ref().unwrap_or(own)),
            Self::Ready | Self::Starting(_) => None,
        }
    }
}

/// A Machine, and the objects that its health depends on.
#[derive(Clone, Copy)]
pub(super) struct MachineFacts<'a> {
    pub machine: &'a Machine,
    /// `None` if the Cluster does not exist or could not be read.
    pub cluster: Option<&'a Cluster>,
    /// The Machine's MachineDeployment, or else its MachineSet.
    pub group: Option<Group<'a>>,
    pub is_cordoned: bool,
}

impl MachineFacts<'_> {
    pub(super) fn health(self, now: Time) -> Health {
        let machine = self.machine;
        let problem = |reason, message: String| {
            Problem::new(Kind::Machine.name(), &machine.name_any(), reason, message)
        };
        if let Some(why) = pause(machine, self.cluster) {
            return Health::Troubled { own: problem(reasons::PAUSED, why), in_cluster: None };
        }
        let Some(blocker) = Blocker::of(machine) else {
            return node_name(machine).filter(|_| self.is_cordoned).map_or(Health::Ready, |node| {
                let own = problem(CORDONED, format!("Node {node} is cordoned, so it gets no new Pods"));
                Health::Troubled { own: own.symptom(), in_cluster: None }
            });
        };
        let is_starting = !blocker.is_failure && self.is_new();
        let in_cluster = self.cause_in_cluster(&blocker, is_starting);
        let own = if !is_starting || in_cluster.is_some() {
            // If the Machine waits for the workers' deletion, the root cause is whatever holds the workers.
            let is_symptom = blocker.reason == reasons::WAITING_FOR_WORKERS_DELETION;
            Problem { is_symptom, ..problem(&blocker.reason, blocker.message) }
        } else if self.is_overdue(&blocker, now) {
            let reason = if blocker.reason == NOT_RECONCILED { NOT_RECONCILED } else { OVERDUE };
            problem(reason, blocker.message)
        } else {
            return Health::Starting(blocker.message);
        };
        Health::Troubled { own, in_cluster }
    }

    /// Whether the Machine has never been available, and neither a health check nor its Node says that it is down.
    fn is_new(self) -> bool {
        let machine = self.machine;
        if machine.is_deleting() || machine.failed_health_check().is_some() {
            return false;
        }
        // Both conditions are `False` after the first reconcile, and `Deleting` has not changed since.
        let changed = |type_| machine.condition(type_).map(|it| it.last_transition_time);
        let was_never_available = changed(types::AVAILABLE)
            .zip(changed(types::DELETING))
            .is_some_and(|(last, first)| last <= first);
        let is_silent = machine.condition(types::NODE_READY).is_none_or(|it| it.status == Truth::Unknown);
        let stays_down = machine.condition(types::NODE_DOWN).is_some();
        !machine.has_joined() || was_never_available && !is_silent && !stays_down
    }

    fn is_overdue(self, blocker: &Blocker, now: Time) -> bool {
        let annotation = |key| parse_timeout(self.group?.annotation(key)?).ok();
        let timeout = match annotation(TIMEOUT) {
            _ if blocker.reason == NOT_RECONCILED => FIRST_STATUS_TIMEOUT,
            Some(timeout) => timeout,
            None => {
                timeout_beside_autoscaler(DEFAULT_TIMEOUT, annotation(MAX_PROVISION_TIME).unwrap_or_default())
            }
        };
        // Only the controller knows its flag `--unregistered-timeout`.
        let reported = self.group.and_then(|group| group.true_condition(types::UNREGISTERED_MACHINES));
        now.since(self.machine.created()) > timeout
            || reported.is_some_and(|it| crate::text::mentions(&it.message, &self.machine.name_any()))
    }

    fn cause_in_cluster(self, blocker: &Blocker, is_starting: bool) -> Option<Problem> {
        let (machine, cluster) = (self.machine, self.cluster?);
        let (provider, connection) =
            (problem::provider_failure(cluster), problem::connection_failure(cluster));
        let condition = if machine.is_control_plane() && !problem::is_initialized(cluster) {
            // There is nothing to connect to until this Machine has started.
            provider.filter(|_| is_starting)
        } else if is_starting && !machine.has_joined() {
            provider.or(connection)
        } else if NEEDS_CONNECTION.contains(&&*blocker.reason) {
            connection.map(|connection| provider.unwrap_or(connection))
        } else {
            let is_silent =
                [reasons::NODE_HEALTHY_UNKNOWN, reasons::NODE_DELETED].contains(&&*blocker.reason);
            problem::cluster_condition(cluster, types::MASS_FAILURE, Truth::True).filter(|_| is_silent)
        };
        condition.map(|condition| Problem::in_cluster(cluster, condition))
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;
    use serde_json::{Value, json};

    use super::*;

    fn at(second: i64) -> Time {
        Timestamp::from_second(second).unwrap().into()
    }

    /// Each word is `TYPE=STATUS/REASON`, or `TYPE=STATUS/REASON/SECOND` for a later transition.
    fn conditions(words: &str) -> Value {
        let condition = |word: &str| {
            let parts: Vec<_> = word.split(['=', '/']).collect();
            let time = at(parts.get(3).map_or(0, |second| second.parse().unwrap()));
            json!({"type": parts[0], "status": parts[1], "reason": parts[2], "message": "", "lastTransitionTime": time})
        };
        words.split_whitespace().map(condition).collect()
    }

    /// The root cause for a Machine that is `age` seconds old. It has a Node if it has the condition `NodeReady`.
    fn verdict(of_machine: &str, of_cluster: &str, age: i64) -> String {
        let reference = json!({"apiGroup": "g", "kind": "K", "name": "n"});
        let node = of_machine.contains("NodeReady=").then(|| json!({"name": "n"}));
        let machine: Machine = serde_json::from_value(json!({
            "metadata": {"name": "m"},
            "spec": {"clusterName": "c", "bootstrap": {}, "infrastructureRef": reference},
            "status": {"conditions": conditions(of_machine), "nodeRef": node},
        }))
        .unwrap();
        let cluster: Cluster = serde_json::from_value(json!({
            "metadata": {"name": "c"},
            "spec": {"controlPlaneRef": reference},
            "status": {"conditions": conditions(of_cluster)},
        }))
        .unwrap();
        let facts =
            MachineFacts { machine: &machine, cluster: Some(&cluster), group: None, is_cordoned: false };
        facts.health(at(age)).root_cause().map_or("none".into(), |it| format!("{} {}", it.kind, it.reason))
    }

    const AWAITS_SECRET: &str = "BootstrapConfigReady=False/NotReady";

    #[test]
    fn a_new_machine_has_a_problem_only_if_it_has_failed_or_is_overdue() {
        let not_ready =
            "NodeReady=False/X NodeHealthy=False/NodeNotHealthy Deleting=False/X Available=False/X";
        for (machine, age, wanted) in [
            ("", 30, "none"),
            ("", 31, "Machine NotReconciled"),
            (AWAITS_SECRET, 1200, "none"),
            (AWAITS_SECRET, 1201, "Machine Overdue"),
            ("NodeHealthy=Unknown/InspectionFailed", 60, "none"),
            ("InfrastructureReady=False/InstanceProvisionFailed", 1, "Machine InstanceProvisionFailed"),
            (&format!("{AWAITS_SECRET} InfrastructureReady=False/Unsupported"), 1, "Machine Unsupported"),
            (not_ready, 60, "none"),
            (&format!("{not_ready}/50"), 60, "Machine NodeNotHealthy"),
            (&format!("{not_ready} NodeDown=True/X"), 400, "Machine NodeNotHealthy"),
        ] {
            assert_eq!(verdict(machine, "", age), wanted, "{machine}");
        }
    }

    #[test]
    fn the_cluster_is_the_root_cause_only_of_what_it_explains() {
        let no_secret = "KubeconfigAccepted=False/ObjectDoesNotExist RemoteConnectionProbe=False/ProbeFailed";
        let cut_off = "ControlPlaneInitialized=True/X ControlPlaneAvailable=False/InspectionFailed \
                       RemoteConnectionProbe=False/ProbeFailed";
        let silent = "NodeReady=Unknown/X NodeHealthy=Unknown/NodeHealthyUnknown";
        for (machine, cluster, wanted) in [
            (AWAITS_SECRET, &*format!("{no_secret} ControlPlaneAvailable=False/NotAvailable"), "none"),
            (
                AWAITS_SECRET,
                &format!("{no_secret} ControlPlaneAvailable=False/Unsupported"),
                "Cluster Unsupported",
            ),
            ("NodeReady=Unknown/X NodeHealthy=Unknown/ConnectionDown", cut_off, "Cluster ProbeFailed"),
            ("InfrastructureReady=False/InstanceGone", cut_off, "Machine InstanceGone"),
            (silent, "MassFailure=True/MassFailure", "Cluster MassFailure"),
            (silent, "", "Machine NodeHealthyUnknown"),
        ] {
            assert_eq!(verdict(machine, cluster, 60), wanted, "{machine} in {cluster}");
        }
    }
}
