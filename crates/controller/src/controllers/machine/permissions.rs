//! What the Machine controller must be allowed to do.

use machinist_api::keys::node::LEASE_NAMESPACE;

use crate::{
    permissions::{CLUSTER_API, COORDINATION, EVERYWHERE, OWN_GROUP, Permissions},
    settings::Settings,
};

pub(super) fn permissions(settings: &Settings, needed: &mut Permissions) {
    let watched = settings.watched_namespace();
    needed.add(watched, CLUSTER_API, "machines machines/status", "patch");
    needed.add(watched, "", "namespaces", "get");
    needed.add(EVERYWHERE, "admissionregistration.k8s.io", "validatingadmissionpolicybindings", "get");
    needed.add(&settings.config.default_namespace, OWN_GROUP, "latenodewatches nodetombstones", "create");
    for builtin in settings.enabled_builtins() {
        let (group, plural) = (&builtin.resource.group, &builtin.resource.plural);
        needed.add(watched, group, plural, "get list watch patch delete");
        needed.add(watched, group, &format!("{plural}/status"), "patch");
        needed.add(watched, "", "secrets", "get");
    }
    needed.add_workload_access(settings);
    if settings.local_cluster.is_some() {
        needed.add(EVERYWHERE, "", "nodes", "patch delete");
        needed.add(EVERYWHERE, "", "namespaces persistentvolumeclaims persistentvolumes", "get");
        needed.add(EVERYWHERE, "", "namespaces pods", "list watch");
        needed.add(EVERYWHERE, "", "pods/eviction", "create");
        needed.add(EVERYWHERE, "policy", "poddisruptionbudgets", "list watch");
        needed.add(EVERYWHERE, "storage.k8s.io", "volumeattachments", "list watch delete");
        needed.add(LEASE_NAMESPACE, COORDINATION, "leases", "get delete");
    }
}
