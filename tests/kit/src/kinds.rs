//! The kinds that tests use, including those of a fake provider.
#![expect(missing_docs, reason = "each constant is named for its kind")]

use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

/// A group, version and kind, with what is needed to build its URL.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub scope: Scope,
}

/// Where a client looks for the objects of a kind.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Scope {
    /// The objects have no namespace.
    Cluster,
    /// In the client's namespace.
    Namespaced,
    /// In this namespace, for every client.
    Fixed(&'static str),
}

const fn kind(group: &'static str, version: &'static str, kind: &'static str, plural: &'static str) -> Kind {
    Kind { group, version, kind, plural, scope: Scope::Namespaced }
}

/// A kind in the fake provider's API group.
pub const fn provider_kind(name: &'static str, plural: &'static str) -> Kind {
    kind("provider.example", "v1", name, plural)
}

pub const CLUSTER: Kind = kind("cluster.x-k8s.io", "v1beta2", "Cluster", "clusters");
pub const MACHINE: Kind = kind("cluster.x-k8s.io", "v1beta2", "Machine", "machines");
pub const LOCAL_MACHINE: Kind =
    kind("infrastructure.cluster.x-k8s.io", "v1alpha1", "LocalMachine", "localmachines");
pub const LOCAL_TEMPLATE: Kind =
    Kind { kind: "LocalMachineTemplate", plural: "localmachinetemplates", ..LOCAL_MACHINE };
pub const CONTAINER_MACHINE: Kind =
    Kind { kind: "ContainerMachine", plural: "containermachines", ..LOCAL_MACHINE };
pub const CONTAINER_TEMPLATE: Kind =
    Kind { kind: "ContainerMachineTemplate", plural: "containermachinetemplates", ..LOCAL_MACHINE };
pub const EC2_MACHINE: Kind = Kind { kind: "EC2Machine", plural: "ec2machines", ..LOCAL_MACHINE };
pub const EC2_TEMPLATE: Kind =
    Kind { kind: "EC2MachineTemplate", plural: "ec2machinetemplates", ..LOCAL_MACHINE };
pub const AZURE_MACHINE: Kind =
    Kind { kind: "AzureVirtualMachine", plural: "azurevirtualmachines", ..LOCAL_MACHINE };
pub const AZURE_TEMPLATE: Kind =
    Kind { kind: "AzureVirtualMachineTemplate", plural: "azurevirtualmachinetemplates", ..LOCAL_MACHINE };
pub const JOIN_CONFIG: Kind = kind("bootstrap.cluster.x-k8s.io", "v1alpha1", "JoinConfig", "joinconfigs");
pub const JOIN_TEMPLATE: Kind =
    Kind { kind: "JoinConfigTemplate", plural: "joinconfigtemplates", ..JOIN_CONFIG };
pub const MACHINE_SET: Kind = kind("cluster.x-k8s.io", "v1beta2", "MachineSet", "machinesets");
pub const MACHINE_DEPLOYMENT: Kind =
    kind("cluster.x-k8s.io", "v1beta2", "MachineDeployment", "machinedeployments");
pub const DRAIN_RULE: Kind = kind("cluster.x-k8s.io", "v1beta2", "MachineDrainRule", "machinedrainrules");
pub const HEALTH_CHECK: Kind =
    kind("cluster.x-k8s.io", "v1beta2", "MachineHealthCheck", "machinehealthchecks");
pub const MACHINE_POOL: Kind = kind("cluster.x-k8s.io", "v1beta2", "MachinePool", "machinepools");
pub const RESOURCE_SET: Kind =
    kind("addons.cluster.x-k8s.io", "v1beta2", "ClusterResourceSet", "clusterresourcesets");
pub const RESOURCE_SET_BINDING: Kind =
    Kind { kind: "ClusterResourceSetBinding", plural: "clusterresourcesetbindings", ..RESOURCE_SET };
pub const IP_ADDRESS_CLAIM: Kind =
    kind("ipam.cluster.x-k8s.io", "v1beta2", "IPAddressClaim", "ipaddressclaims");
pub const IP_ADDRESS: Kind = Kind { kind: "IPAddress", plural: "ipaddresses", ..IP_ADDRESS_CLAIM };
pub const DISRUPTION_POLICY: Kind =
    kind("machinist.cluster.x-k8s.io", "v1alpha1", "DisruptionPolicy", "disruptionpolicies");
pub const TOMBSTONE: Kind = kind("machinist.cluster.x-k8s.io", "v1alpha1", "NodeTombstone", "nodetombstones");
pub const LATE_NODE_WATCH: Kind = Kind { kind: "LateNodeWatch", plural: "latenodewatches", ..TOMBSTONE };
pub const PDB: Kind = kind("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets");
pub const PERSISTENT_VOLUME_CLAIM: Kind = kind("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub const CONFIG_MAP: Kind = kind("", "v1", "ConfigMap", "configmaps");
pub const DAEMON_SET: Kind = kind("apps", "v1", "DaemonSet", "daemonsets");
pub const REPLICA_SET: Kind = kind("apps", "v1", "ReplicaSet", "replicasets");
pub const STATEFUL_SET: Kind = kind("apps", "v1", "StatefulSet", "statefulsets");
pub const EVENT: Kind = kind("events.k8s.io", "v1", "Event", "events");
pub const JOB: Kind = kind("batch", "v1", "Job", "jobs");
pub const LEASE: Kind = kind("coordination.k8s.io", "v1", "Lease", "leases");
pub const NODE_LEASE: Kind = Kind { scope: Scope::Fixed("kube-node-lease"), ..LEASE };
pub const POD: Kind = kind("", "v1", "Pod", "pods");
pub const POD_TEMPLATE: Kind = kind("", "v1", "PodTemplate", "podtemplates");
pub const SECRET: Kind = kind("", "v1", "Secret", "secrets");
pub const SERVICE_ACCOUNT: Kind = kind("", "v1", "ServiceAccount", "serviceaccounts");
pub const NAMESPACE: Kind = Kind { scope: Scope::Cluster, ..kind("", "v1", "Namespace", "namespaces") };
pub const VOLUME_ATTACHMENT: Kind =
    Kind { scope: Scope::Cluster, ..kind("storage.k8s.io", "v1", "VolumeAttachment", "volumeattachments") };
pub const PERSISTENT_VOLUME: Kind =
    Kind { scope: Scope::Cluster, ..kind("", "v1", "PersistentVolume", "persistentvolumes") };
pub const VALIDATING_WEBHOOK: Kind = Kind {
    scope: Scope::Cluster,
    ..kind(
        "admissionregistration.k8s.io",
        "v1",
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
    )
};
pub const MUTATING_WEBHOOK: Kind = Kind {
    kind: "MutatingWebhookConfiguration",
    plural: "mutatingwebhookconfigurations",
    ..VALIDATING_WEBHOOK
};
pub const NODE: Kind = Kind { scope: Scope::Cluster, ..kind("", "v1", "Node", "nodes") };

/// The fake provider's infrastructure machine.
pub const SERVER: Kind = provider_kind("Server", "servers");
/// The fake provider's bootstrap config.
pub const RECIPE: Kind = provider_kind("Recipe", "recipes");
pub const SERVER_TEMPLATE: Kind = provider_kind("ServerTemplate", "servertemplates");
pub const RECIPE_TEMPLATE: Kind = provider_kind("RecipeTemplate", "recipetemplates");
/// The fake provider's infrastructure cluster.
pub const NETWORK: Kind = provider_kind("Network", "networks");
/// The fake provider's control plane.
pub const PLANE: Kind = provider_kind("Plane", "planes");
/// Follows the v1beta1 contract. Its plural cannot be derived from its kind.
pub const OLD_SERVER: Kind = provider_kind("OldServer", "oldiron");
/// Follows the v1beta1 contract.
pub const OLD_RECIPE: Kind = provider_kind("OldRecipe", "oldrecipes");
/// A request to an external remediator.
pub const REBOOT: Kind = provider_kind("Reboot", "reboots");
pub const REBOOT_TEMPLATE: Kind = provider_kind("RebootTemplate", "reboottemplates");

/// Cluster, MachineDeployment, MachineSet and Machine, in this version.
pub fn core_kinds(version: &'static str) -> [Kind; 4] {
    [CLUSTER, MACHINE_DEPLOYMENT, MACHINE_SET, MACHINE].map(|kind| Kind { version, ..kind })
}

impl Kind {
    /// The value of an object's `apiVersion`.
    pub fn api_version(self) -> String {
        if self.group.is_empty() { self.version.into() } else { format!("{}/{}", self.group, self.version) }
    }

    /// The same kind, for kube's dynamic API.
    pub fn resource(self) -> ApiResource {
        ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(self.group, self.version, self.kind),
            self.plural,
        )
    }

    /// A Cluster API reference to the object with this name.
    pub fn reference(self, name: &str) -> Value {
        json!({"apiGroup": self.group, "kind": self.kind, "name": name})
    }

    /// An entry for `ownerReferences`.
    pub fn owner(self, name: &str, uid: &str) -> Value {
        json!({"apiVersion": self.api_version(), "kind": self.kind, "name": name, "uid": uid})
    }

    /// A CRD that accepts any content, with the label for `contract` if there is one. The CRD has no status
    /// subresource, so a fake provider can set the spec and the status in one write.
    pub fn crd(self, contract: Option<&str>) -> String {
        let labels = contract
            .map_or(json!({}), |contract| json!({format!("cluster.x-k8s.io/{contract}"): self.version}));
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{}.{}", self.plural, self.group), "labels": labels},
            "spec": {
                "group": self.group,
                "scope": "Namespaced",
                "names": {"kind": self.kind, "plural": self.plural},
                "versions": [{"name": self.version, "served": true, "storage": true, "schema": schema}],
            },
        });
        format!("{crd}\n")
    }
}

/// The CRDs of the fake provider's kinds that follow the v1beta2 contract.
pub fn provider_crds() -> String {
    [NETWORK, PLANE, RECIPE, RECIPE_TEMPLATE, SERVER, SERVER_TEMPLATE]
        .map(|kind| kind.crd(Some("v1beta2")))
        .concat()
}
