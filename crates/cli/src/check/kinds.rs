//! The kinds of Cluster API's core, and the versions in which machinist serves them.
//!
//! The group alone does not identify them. Providers have their own kinds in the add-on and IPAM groups.

pub(super) const CORE: &str = "cluster.x-k8s.io";
pub(super) const ADDONS: &str = "addons.cluster.x-k8s.io";
const IPAM: &str = "ipam.cluster.x-k8s.io";
const RUNTIME: &str = "runtime.cluster.x-k8s.io";

pub(super) const CURRENT: &str = "v1beta2";
pub(super) const PREVIOUS: &str = "v1beta1";
/// Every version that a core kind has had, newest first.
pub(super) const VERSIONS: [&str; 5] = [CURRENT, PREVIOUS, "v1alpha4", "v1alpha3", "v1alpha1"];

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Kind {
    pub group: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
    /// The versions that machinist serves. Empty if it does not serve a core kind, and for other kinds.
    pub served: &'static [&'static str],
}

const fn kind(
    group: &'static str,
    name: &'static str,
    plural: &'static str,
    served: &'static [&'static str],
) -> Kind {
    Kind { group, name, plural, served }
}

pub(super) const CLUSTER: Kind = kind(CORE, "Cluster", "clusters", &[CURRENT]);
pub(super) const MACHINE: Kind = kind(CORE, "Machine", "machines", &[CURRENT]);
pub(super) const SET: Kind = kind(CORE, "MachineSet", "machinesets", &[CURRENT]);
pub(super) const DEPLOYMENT: Kind = kind(CORE, "MachineDeployment", "machinedeployments", &[CURRENT]);
pub(super) const POOL: Kind = kind(CORE, "MachinePool", "machinepools", &[CURRENT]);
pub(super) const CLASS: Kind = kind(CORE, "ClusterClass", "clusterclasses", &[]);
pub(super) const EXTENSION: Kind = kind(RUNTIME, "ExtensionConfig", "extensionconfigs", &[]);

pub(super) const CORE_KINDS: [Kind; 13] = [
    CLUSTER,
    MACHINE,
    SET,
    DEPLOYMENT,
    POOL,
    CLASS,
    EXTENSION,
    kind(CORE, "MachineHealthCheck", "machinehealthchecks", &[CURRENT]),
    kind(CORE, "MachineDrainRule", "machinedrainrules", &[CURRENT]),
    kind(ADDONS, "ClusterResourceSet", "clusterresourcesets", &[CURRENT]),
    kind(ADDONS, "ClusterResourceSetBinding", "clusterresourcesetbindings", &[CURRENT]),
    kind(IPAM, "IPAddress", "ipaddresses", &[CURRENT, PREVIOUS]),
    kind(IPAM, "IPAddressClaim", "ipaddressclaims", &[CURRENT, PREVIOUS]),
];

const ADMISSION: &str = "admissionregistration.k8s.io";
pub(super) const WEBHOOKS: [Kind; 2] = [
    kind(ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", &[]),
    kind(ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", &[]),
];
pub(super) const CRD: Kind =
    kind("apiextensions.k8s.io", "CustomResourceDefinition", "customresourcedefinitions", &[]);
pub(super) const SECRET: Kind = kind("", "Secret", "secrets", &[]);
/// A Cluster's name and this suffix are the name of its kubeconfig Secret.
pub(super) const KUBECONFIG_SUFFIX: &str = "-kubeconfig";

impl Kind {
    /// The name for `kubectl`, which is also the name of the CRD.
    pub(super) fn resource(self) -> String {
        if self.group.is_empty() { self.plural.into() } else { format!("{}.{}", self.plural, self.group) }
    }

    /// Whether machinist serves this kind, but not in `version`.
    pub(super) fn drops(self, version: &str) -> bool {
        !self.served.is_empty() && !self.served.contains(&version)
    }

    /// The core kind with this resource name.
    pub(super) fn of_resource(resource: &str) -> Option<Self> {
        let names = resource.split_once('.')?;
        CORE_KINDS.into_iter().find(|kind| (kind.plural, kind.group) == names)
    }

    /// Returns `None` for a kind that no rule is about.
    pub(super) fn find(group: &str, name: &str) -> Option<Self> {
        let mut all = CORE_KINDS.into_iter().chain(WEBHOOKS).chain([CRD, SECRET]);
        all.find(|kind| kind.group == group && kind.name == name)
    }
}
