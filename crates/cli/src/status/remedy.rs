//! The commands that would release a Machine, of those that its controller honours.

use kube::ResourceExt;
use machinist_api::{
    MachineSet, Name, ProviderRef,
    condition::{reasons, types},
    drain_rule::POD_LABEL,
    keys,
    machine::{ABANDON, FORCE_DELETE, PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK, SKIP_DRAIN, SKIP_VOLUME_WAIT},
};
use machinist_controller::internal::is_forced;
use machinist_runtime::{
    meta::{MetaExt, api_group, is_valid_name},
    text::is_unsafe_to_print,
};
use serde::Serialize;
use serde_json::json;

use super::{
    Query,
    diagnosis::{Hold, OTHER_FINALIZERS},
    runner::{Maker, Runner},
    source::Case,
};

/// Other projects have kinds of the same names.
const MACHINES: &str = "machines.cluster.x-k8s.io";
const SETS: &str = "machinesets.cluster.x-k8s.io";
const DEPLOYMENTS: &str = "machinedeployments.cluster.x-k8s.io";
const CLUSTERS: &str = "clusters.cluster.x-k8s.io";

/// How the key ends of the hook under which a kubeadm control plane takes a server out of etcd.
const ETCD_HOOK: &str = "/kcp-cleanup";

#[derive(PartialEq, Serialize)]
pub(super) struct Remedy {
    pub purpose: String,
    /// For a POSIX shell.
    pub command: String,
}

struct Advice<'a> {
    case: &'a Case,
    query: &'a Query,
    is_ours: bool,
    remedies: Vec<Remedy>,
}

pub(super) fn all(case: &Case, query: &Query, runner: &Runner, hold: Option<&Hold>) -> Vec<Remedy> {
    let is_ours = runner.name == Maker::Machinist;
    let mut advice = Advice { case, query, is_ours, remedies: Vec::new() };
    if let Some(lease) = runner.lease.as_ref().filter(|_| runner.alive == Some(false)) {
        advice.add(
            "Find out why the controller has stopped",
            &query.kubectl_flags,
            &["get", "pods", "-n", &lease.namespace],
        );
    }
    advice.for_pause();
    match hold {
        Some(hold) if case.machine.is_deleting() => advice.for_deletion(hold),
        Some(hold) => advice.for_provisioning(hold),
        None => {}
    }
    advice.remedies
}

impl Advice<'_> {
    fn for_pause(&mut self) {
        if let Some(cluster) = self.case.known_cluster().filter(|cluster| cluster.spec.paused == Some(true)) {
            let patch = ["--type", "merge", "-p", r#"{"spec":{"paused":false}}"#];
            self.on(
                "Unpause the Cluster, unless it is being moved",
                "patch",
                (CLUSTERS, &cluster.name_any()),
                &patch,
            );
        }
        if self.case.machine.is_annotated(keys::PAUSED) {
            self.annotate("Unpause the Machine", &[&format!("{}-", keys::PAUSED)]);
        }
    }

    fn for_provisioning(&mut self, hold: &Hold) {
        let machine = &self.case.machine;
        let is_unmet =
            |type_| !machine.status.as_ref().is_some_and(|status| status.conditions.is_true(type_));
        let is_lost = [reasons::INSTANCE_GONE, reasons::OBJECT_DELETED, reasons::TERMINAL_FAILURE];
        match &machine.spec.bootstrap.config_ref {
            _ if machine
                .condition(types::INFRASTRUCTURE_READY)
                .is_some_and(|it| is_lost.contains(&&*it.reason)) =>
            {
                self.on(
                    "Delete the Machine, which never gets a second instance",
                    "delete",
                    (MACHINES, &machine.name_any()),
                    &[],
                );
            }
            _ if hold.reason == reasons::CONNECTION_DOWN
                || hold.reason.starts_with(reasons::WAITING_FOR_CLUSTER) =>
            {
                self.inspect_cluster();
            }
            Some(config) if is_unmet(types::BOOTSTRAP_CONFIG_READY) => self.inspect(config),
            _ => self.inspect(&machine.spec.infrastructure_ref),
        }
    }

    fn for_deletion(&mut self, hold: &Hold) {
        let machine = &self.case.machine;
        match &*hold.reason {
            reasons::WAITING_FOR_PRE_DRAIN_HOOK => self.for_hooks(PRE_DRAIN_HOOK),
            reasons::WAITING_FOR_PRE_TERMINATE_HOOK => self.for_hooks(PRE_TERMINATE_HOOK),
            reasons::DRAINING_NODE => self.for_drain(&hold.message),
            reasons::WAITING_FOR_VOLUME_DETACH => {
                self.in_workload_cluster("See the attachments", &["get", "volumeattachments"]);
                self.annotate(
                    "Stop waiting, and take the volumes down with the instance",
                    &[&format!("{SKIP_VOLUME_WAIT}=")],
                );
            }
            reasons::WAITING_FOR_INFRASTRUCTURE_DELETION
            | reasons::ACTUATOR_FAILED
            | reasons::ACTUATOR_DISABLED
            | reasons::INTERNAL_ERROR => {
                self.for_instance(hold);
            }
            reasons::DELETING_NODE => self.for_node(),
            reasons::WAITING_FOR_BOOTSTRAP_DELETION => {
                machine.spec.bootstrap.config_ref.iter().for_each(|it| self.inspect(it));
            }
            OTHER_FINALIZERS => {
                self.on(
                    "Remove a finalizer whose controller has gone for good",
                    "edit",
                    (MACHINES, &machine.name_any()),
                    &[],
                );
            }
            _ => self.on("See its conditions and Events", "describe", (MACHINES, &machine.name_any()), &[]),
        }
    }

    fn for_hooks(&mut self, prefix: &str) {
        let machine = &self.case.machine;
        let hooks = machine.annotations().keys().filter(|key| key.starts_with(prefix));
        let (of_etcd, others): (Vec<_>, Vec<_>) = hooks.partition(|hook| hook.ends_with(ETCD_HOOK));
        for hook in others {
            self.annotate("Lift this hook, if its owner never will", &[&format!("{hook}-")]);
        }
        if let Some(owner) = machine.controller().filter(|_| !of_etcd.is_empty()) {
            let purpose = "See what the control plane says. Do not lift its hook: the server would go as a member of etcd";
            let resource = format!("{}.{}", owner.kind.to_lowercase(), api_group(owner));
            self.on(purpose, "describe", (&resource, &owner.name), &[]);
        }
    }

    fn for_node(&mut self) {
        self.inspect_cluster();
        let machine = &self.case.machine;
        if machine.spec.deletion.node_deletion_timeout_seconds != Some(0) {
            return;
        }
        // A group would write its template's timeout back.
        let limit = json!({"spec": {"deletion": {"nodeDeletionTimeoutSeconds": 10}}});
        let deployment = machine.labels().get(keys::group::DEPLOYMENT_NAME).cloned();
        let (resource, name, patch) = match (machine.controller_name::<MachineSet>(), deployment) {
            (None, _) => (MACHINES, machine.name_any(), limit),
            (Some(set), None) => (SETS, set.name, json!({"spec": {"template": limit}})),
            (Some(_), Some(deployment)) => (DEPLOYMENTS, deployment, json!({"spec": {"template": limit}})),
        };
        let patch = ["--type", "merge", "-p", &patch.to_string()];
        self.on("Let the Machine go before its Node", "patch", (resource, &name), &patch);
    }

    fn for_drain(&mut self, message: &str) {
        let (pods, budgets) = culprits(message);
        for Name { namespace, name } in &budgets {
            let purpose = format!("See what budget {name} lacks. Another healthy Pod would open it");
            self.in_workload_cluster(&purpose, &["describe", "poddisruptionbudget", name, "-n", namespace]);
        }
        // Upstream honours the label from v1.9 on, and v1beta1 does not tell which release it is.
        for Name { namespace, name } in pods.iter().filter(|_| !self.case.is_v1beta1) {
            let (purpose, label) =
                (format!("Leave Pod {name} to go down with the instance"), format!("{POD_LABEL}=skip"));
            self.in_workload_cluster(
                &purpose,
                &["label", "pod", name, "-n", namespace, "--overwrite", &label],
            );
        }
        let skips = [SKIP_DRAIN, SKIP_VOLUME_WAIT].map(|key| format!("{key}="));
        self.annotate(
            "Skip the drain, and take every Pod and volume down with the instance",
            &skips.each_ref().map(String::as_str),
        );
    }

    fn for_instance(&mut self, hold: &Hold) {
        let machine = &self.case.machine;
        let reference = &machine.spec.infrastructure_ref;
        self.inspect(reference);
        if !self.is_ours {
            return;
        }
        let is_builtin = self.query.builtins.iter().any(|it| it.is_kind_of(reference));
        if is_builtin && hold.reason == reasons::WAITING_FOR_INFRASTRUCTURE_DELETION && !is_forced(machine) {
            self.annotate("Cut the instance's power", &[&format!("{FORCE_DELETE}=true")]);
        }
        let proof = machine.spec.provider_id.as_ref().map_or(machine.name_any(), |id| id.as_str().into());
        self.annotate(
            "As a last resort, let the Machine go. Its instance may run on, and its Node stays",
            &[&format!("{ABANDON}={proof}")],
        );
    }

    fn inspect(&mut self, reference: &ProviderRef) {
        let resource = format!("{}.{}", reference.kind.to_lowercase(), reference.api_group);
        self.on(&format!("See what {reference} says"), "describe", (&resource, &reference.name), &[]);
    }

    fn inspect_cluster(&mut self) {
        self.on(
            "See what the Cluster says",
            "describe",
            (CLUSTERS, &self.case.machine.spec.cluster_name),
            &[],
        );
    }

    fn annotate(&mut self, purpose: &str, changes: &[&str]) {
        self.on(
            purpose,
            "annotate",
            (MACHINES, &self.case.machine.name_any()),
            &[&["--overwrite"], changes].concat(),
        );
    }

    /// A command about an object in the Machine's namespace. A word that could pass for a flag gets no command.
    fn on(&mut self, purpose: &str, verb: &str, (resource, name): (&str, &str), rest: &[&str]) {
        let namespace = self.case.machine.namespace().unwrap_or_default();
        if [resource, name].iter().all(|word| is_valid_name(&Name::new(&namespace, *word))) {
            let words = [&[verb, resource, name, "-n", &namespace], rest].concat();
            self.add(purpose, &self.query.kubectl_flags, &words);
        }
    }

    fn in_workload_cluster(&mut self, purpose: &str, words: &[&str]) {
        // Our local cluster is the only one that is reached, and not through a kubeconfig.
        let conditions = self
            .case
            .known_cluster()
            .and_then(|cluster| cluster.status.as_ref())
            .map(|status| &status.conditions);
        let is_local = conditions.is_some_and(|it| {
            it.get(types::REMOTE_CONNECTION_PROBE).is_some() && it.get(types::KUBECONFIG_ACCEPTED).is_none()
        });
        if self.is_ours && is_local {
            return self.add(purpose, &self.query.kubectl_flags, words);
        }
        let file = format!("./{}.kubeconfig", self.case.machine.spec.cluster_name);
        let purpose = format!("{purpose} (with the workload cluster's kubeconfig)");
        self.add(&purpose, &["--kubeconfig".into(), file], words);
    }

    /// A command that cannot be shown as it is, is not shown.
    fn add(&mut self, purpose: &str, flags: &[String], words: &[&str]) {
        let words =
            ["kubectl"].into_iter().chain(flags.iter().map(String::as_str)).chain(words.iter().copied());
        if let Some(command) =
            shlex::try_join(words).ok().filter(|command| !command.contains(is_unsafe_to_print))
        {
            self.remedies.push(Remedy { purpose: purpose.into(), command });
        }
    }
}

/// The Pods and the budgets that a drain's message names, in our words or in upstream's.
fn culprits(message: &str) -> (Vec<Name>, Vec<Name>) {
    let (mut pods, mut budgets, mut before) = (Vec::<Name>::new(), Vec::new(), "");
    for word in message.split_whitespace() {
        let bare = word.trim_end_matches([',', ':', ';']);
        let is_listed =
            ["Pod", "Pods"].contains(&before) || pods.last().is_some_and(|last| before == format!("{last},"));
        if is_listed && let Ok(pod) = bare.parse() {
            pods.push(pod);
        } else if let ("PodDisruptionBudget" | "budget", Some(pod)) = (before, pods.last()) {
            budgets.extend(Some(pod.sibling(bare)).filter(|it| is_valid_name(it) && !budgets.contains(it)));
        }
        before = word;
    }
    (pods, budgets)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(message: &str) -> String {
        let (pods, budgets) = culprits(message);
        let join = |names: Vec<Name>| names.iter().map(Name::to_string).collect::<Vec<_>>().join(" ");
        format!("{} | {}", join(pods), join(budgets))
    }

    #[test]
    fn finds_the_pods_and_budgets_of_either_controllers_message() {
        let ours = "draining Node n: Pod a/p is held by PodDisruptionBudget b, which needs 1 healthy Pods and has 1; \
                    Pod a/q, under PodDisruptionBudget b, cannot be evicted: no; Pod a/--all is odd";
        assert_eq!(named(ours), "a/p a/q | a/b");
        let upstreams = "* Pods a/p, a/q, ... (2 more): deletionTimestamp set\n* Pod c/r: cannot evict pod as it would \
                         violate the pod's disruption budget. The disruption budget web needs 2 healthy pods";
        assert_eq!(named(upstreams), "a/p a/q c/r | c/web");
    }
}
