//! The RBAC permissions that the process needs with given settings. A test checks that the Helm chart grants
//! the same permissions.

use std::{collections::BTreeSet, fmt};

use machinist_api::keys::leader::UPSTREAM_LEASE;

use crate::settings::Settings;

pub(crate) const CLUSTER_API: &str = "cluster.x-k8s.io";
pub(crate) const OWN_GROUP: &str = "machinist.cluster.x-k8s.io";
pub(crate) const COORDINATION: &str = "coordination.k8s.io";
pub(crate) const EVERYWHERE: &str = "";

/// The objects that a permission applies to.
#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Target {
    /// Empty for a cluster-wide permission.
    pub namespace: String,
    pub group: String,
    /// The resource, such as `pods`, or a subresource, such as `pods/eviction`.
    pub resource: String,
    /// The name of one object, or empty for all objects.
    pub name: String,
}

/// A set of targets and verbs.
#[derive(Default)]
pub(crate) struct Permissions(pub BTreeSet<(Target, &'static str)>);

impl Permissions {
    /// The permissions that do not depend on which controllers are enabled. Each controller's `Registration`
    /// adds more.
    ///
    /// The kinds of outside providers are not included, because they are not known at startup. If access to
    /// such a kind is forbidden, the Machine's status shows the error.
    pub(crate) fn base(settings: &Settings) -> Self {
        let (mut needed, watched, own_namespace) =
            (Self::default(), settings.watched_namespace(), &*settings.config.default_namespace);
        needed.add(
            watched,
            CLUSTER_API,
            "clusters machinedeployments machinesets machines",
            "get list watch",
        );
        needed.add(EVERYWHERE, "apiextensions.k8s.io", "customresourcedefinitions", "get list watch");
        if !settings.is_companion() {
            needed.add(watched, CLUSTER_API, "machinedrainrules", "list watch");
            needed.add(own_namespace, OWN_GROUP, "latenodewatches nodetombstones", "list watch");
        }
        if settings.runs_groups() {
            needed.add(watched, CLUSTER_API, "machinehealthchecks", "list watch");
            needed.add(watched, OWN_GROUP, "disruptionpolicies", "list watch");
            // A Node or a Pod may have the annotation `do-not-disrupt`.
            needed.add_workload_access(settings);
            if settings.local_cluster.is_some() {
                needed.add(EVERYWHERE, "", "pods", "list watch");
            }
        }
        if settings.checks_upstream_lease() {
            needed.add_named(EVERYWHERE, COORDINATION, "leases", UPSTREAM_LEASE, "list watch");
        }
        if settings.leader_elect {
            needed.add(own_namespace, COORDINATION, "leases", "create");
            needed.add_named(
                own_namespace,
                COORDINATION,
                "leases",
                &settings.lease_name(),
                "get list watch update",
            );
        }
        if !settings.dry_run {
            needed.add(watched, "events.k8s.io", "events", "create");
        }
        needed
    }

    /// Adds the permissions for reading the Nodes of workload clusters.
    pub(crate) fn add_workload_access(&mut self, settings: &Settings) {
        self.add(settings.watched_namespace(), "", "secrets", "list watch");
        if settings.local_cluster.is_some() {
            self.add(EVERYWHERE, "", "nodes", "get list watch");
            self.add_named(EVERYWHERE, "", "namespaces", "kube-system", "get");
        }
    }

    /// `resources` and `verbs` are separated by spaces.
    pub(crate) fn add(&mut self, namespace: &str, group: &str, resources: &str, verbs: &'static str) {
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
            .try_for_each(|(prefix, part)| write!(f, "{prefix}{part}"))
    }
}
