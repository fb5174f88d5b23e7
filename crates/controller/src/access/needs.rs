//! The permissions that some settings call for. The chart grants the same, and a test holds the two together.

use std::{collections::BTreeSet, fmt};

use machinist_api::keys::{leader::UPSTREAM_LEASE, node::LEASE_NAMESPACE};

use crate::{Controller, Settings, election};

const CLUSTER_API: &str = "cluster.x-k8s.io";
const OWN: &str = "machinist.cluster.x-k8s.io";
const COORDINATION: &str = "coordination.k8s.io";
const EVERYWHERE: &str = "";

#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Target {
    /// Empty for the whole cluster.
    pub namespace: String,
    pub group: String,
    /// With any subresource after a slash.
    pub resource: String,
    /// Empty for all objects.
    pub name: String,
}

#[derive(Default)]
pub(super) struct Needs(pub BTreeSet<(Target, &'static str)>);

/// Those on providers' kinds are left out: the kinds are not known yet, and a Machine's status names a refusal.
pub(super) fn of(settings: &Settings) -> Needs {
    let (mut needs, scope, own) =
        (Needs::default(), settings.watched_namespace(), &*settings.config.default_namespace);
    needs.add(scope, CLUSTER_API, "clusters machinedeployments machinesets machines", "get list watch");
    needs.add(EVERYWHERE, "apiextensions.k8s.io", "customresourcedefinitions", "get list watch");
    if !settings.is_companion() {
        needs.add(scope, CLUSTER_API, "machinedrainrules", "list watch");
        needs.add(own, OWN, "nodetombstones", "list watch");
    }
    if settings.yields_to_upstream() {
        needs.add_named(EVERYWHERE, COORDINATION, "leases", UPSTREAM_LEASE, "list watch");
    }
    if settings.leader_elect {
        needs.add(own, COORDINATION, "leases", "create");
        needs.add_named(
            own,
            COORDINATION,
            "leases",
            &election::lease_name(settings),
            "get list watch update",
        );
    }
    if !settings.dry_run {
        needs.add(scope, "events.k8s.io", "events", "create");
        settings.controllers.iter().for_each(|controller| needs.for_writing(*controller, settings));
    }
    let reaches_nodes = [Controller::Cluster, Controller::Machine, Controller::Unregistered];
    if reaches_nodes.into_iter().any(|controller| settings.runs(controller)) {
        needs.add(scope, "", "secrets", "list watch");
        if settings.local_cluster.is_some() {
            needs.for_local_cluster(settings);
        }
    }
    needs
}

impl Needs {
    fn for_writing(&mut self, controller: Controller, settings: &Settings) {
        let (scope, own) = (settings.watched_namespace(), &*settings.config.default_namespace);
        match controller {
            Controller::Cluster => {
                self.add(scope, CLUSTER_API, "clusters clusters/status", "patch");
                self.add(scope, CLUSTER_API, "machinedeployments machinesets machines", "delete");
                self.add(scope, "", "secrets", "patch");
                if settings.local_cluster.is_some() {
                    self.add(scope, CLUSTER_API, "clusters", "create");
                }
            }
            Controller::Machine => {
                self.add(scope, CLUSTER_API, "machines machines/status", "patch");
                self.add(scope, "", "namespaces", "get");
                self.add(
                    EVERYWHERE,
                    "admissionregistration.k8s.io",
                    "validatingadmissionpolicybindings",
                    "get",
                );
                self.add(own, OWN, "nodetombstones", "create delete");
                self.add(own, OWN, "nodetombstones/status", "patch");
                self.add(own, "events.k8s.io", "events", "create");
                for builtin in settings.enabled_builtins() {
                    let (group, plural) = (&builtin.resource.group, &builtin.resource.plural);
                    self.add(scope, group, plural, "get list watch patch delete");
                    self.add(scope, group, &format!("{plural}/status"), "patch");
                    self.add(scope, "", "secrets", if builtin.is_cloud() { "get patch" } else { "get" });
                }
            }
            Controller::MachineSet => {
                self.add(scope, CLUSTER_API, "machinesets machinesets/status", "patch");
                self.add(scope, CLUSTER_API, "machines", "create patch delete");
            }
            Controller::MachineDeployment => {
                self.add(scope, CLUSTER_API, "machinedeployments machinedeployments/status", "patch");
                self.add(scope, CLUSTER_API, "machinesets", "create patch delete");
            }
            Controller::Unregistered => {
                self.add(scope, CLUSTER_API, "machinedeployments machinedeployments/status", "patch");
                self.add(scope, CLUSTER_API, "machinesets machinesets/status", "patch");
                self.add(scope, CLUSTER_API, "machines", "patch delete");
            }
        }
    }

    fn for_local_cluster(&mut self, settings: &Settings) {
        self.add(EVERYWHERE, "", "nodes", "get list watch");
        self.add_named(EVERYWHERE, "", "namespaces", "kube-system", "get");
        if settings.runs(Controller::Machine) {
            self.add(EVERYWHERE, "", "nodes", "patch delete");
            self.add(EVERYWHERE, "", "namespaces persistentvolumeclaims persistentvolumes", "get");
            self.add(EVERYWHERE, "", "namespaces pods", "list watch");
            self.add(EVERYWHERE, "", "pods/eviction", "create");
            self.add(EVERYWHERE, "policy", "poddisruptionbudgets", "list watch");
            self.add(EVERYWHERE, "storage.k8s.io", "volumeattachments", "list watch");
            self.add(LEASE_NAMESPACE, COORDINATION, "leases", "get delete");
        }
    }

    fn add(&mut self, namespace: &str, group: &str, resources: &str, verbs: &'static str) {
        resources.split(' ').for_each(|resource| self.add_named(namespace, group, resource, "", verbs));
    }

    fn add_named(&mut self, namespace: &str, group: &str, resource: &str, name: &str, verbs: &'static str) {
        let [namespace, group, resource, name] = [namespace, group, resource, name].map(String::from);
        let target = Target { namespace, group, resource, name };
        self.0.extend(verbs.split(' ').map(|verb| (target.clone(), verb)));
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource)?;
        let parts = [(".", &self.group), (" named ", &self.name), (" in ", &self.namespace)];
        parts
            .iter()
            .filter(|(_, part)| !part.is_empty())
            .try_for_each(|(joint, part)| write!(f, "{joint}{part}"))
    }
}
