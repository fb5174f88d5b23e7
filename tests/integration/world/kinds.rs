//! The kinds that tests handle, with some of an outside provider. Tests play that provider's controller.

use kube::api::{ApiResource, GroupVersionKind};
use machinist_sandbox::Kubectl;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

#[derive(Clone, Copy)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub is_namespaced: bool,
}

const fn kind(group: &'static str, version: &'static str, kind: &'static str, plural: &'static str) -> Kind {
    Kind { group, version, kind, plural, is_namespaced: true }
}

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
pub const SET: Kind = kind("cluster.x-k8s.io", "v1beta2", "MachineSet", "machinesets");
pub const DEPLOYMENT: Kind = kind("cluster.x-k8s.io", "v1beta2", "MachineDeployment", "machinedeployments");
pub const DRAIN_RULE: Kind = kind("cluster.x-k8s.io", "v1beta2", "MachineDrainRule", "machinedrainrules");
pub const TOMBSTONE: Kind = kind("machinist.cluster.x-k8s.io", "v1alpha1", "NodeTombstone", "nodetombstones");
pub const BUDGET: Kind = kind("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets");
pub const CLAIM: Kind = kind("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub const CONFIG_MAP: Kind = kind("", "v1", "ConfigMap", "configmaps");
pub const DAEMON_SET: Kind = kind("apps", "v1", "DaemonSet", "daemonsets");
pub const REPLICA_SET: Kind = kind("apps", "v1", "ReplicaSet", "replicasets");
pub const STATEFUL_SET: Kind = kind("apps", "v1", "StatefulSet", "statefulsets");
pub const EVENT: Kind = kind("events.k8s.io", "v1", "Event", "events");
pub const JOB: Kind = kind("batch", "v1", "Job", "jobs");
pub const LEASE: Kind = kind("coordination.k8s.io", "v1", "Lease", "leases");
pub const POD: Kind = kind("", "v1", "Pod", "pods");
pub const SECRET: Kind = kind("", "v1", "Secret", "secrets");
pub const SERVICE_ACCOUNT: Kind = kind("", "v1", "ServiceAccount", "serviceaccounts");
pub const NAMESPACE: Kind = Kind { is_namespaced: false, ..kind("", "v1", "Namespace", "namespaces") };
pub const ATTACHMENT: Kind =
    Kind { is_namespaced: false, ..kind("storage.k8s.io", "v1", "VolumeAttachment", "volumeattachments") };
pub const VOLUME: Kind =
    Kind { is_namespaced: false, ..kind("", "v1", "PersistentVolume", "persistentvolumes") };
pub const NODE: Kind = Kind { is_namespaced: false, ..kind("", "v1", "Node", "nodes") };

pub const SERVER: Kind = provider_kind("Server", "servers");
pub const RECIPE: Kind = provider_kind("Recipe", "recipes");
pub const SERVER_TEMPLATE: Kind = provider_kind("ServerTemplate", "servertemplates");
pub const RECIPE_TEMPLATE: Kind = provider_kind("RecipeTemplate", "recipetemplates");
pub const NETWORK: Kind = provider_kind("Network", "networks");
pub const PLANE: Kind = provider_kind("Plane", "planes");
/// These two follow the v1beta1 contract. One has a plural that no rule would guess.
pub const OLD_SERVER: Kind = provider_kind("OldServer", "oldiron");
pub const OLD_RECIPE: Kind = provider_kind("OldRecipe", "oldrecipes");

pub fn core_kinds(version: &'static str) -> [Kind; 4] {
    [CLUSTER, DEPLOYMENT, SET, MACHINE].map(|kind| Kind { version, ..kind })
}

impl Kind {
    pub fn resource(self) -> ApiResource {
        ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(self.group, self.version, self.kind),
            self.plural,
        )
    }

    pub fn reference(self, name: &str) -> Value {
        json!({"apiGroup": self.group, "kind": self.kind, "name": name})
    }

    /// A CRD that takes any content, labelled for `contract` if there is one.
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

pub fn provider_crds() -> String {
    let current = [SERVER, RECIPE, SERVER_TEMPLATE, RECIPE_TEMPLATE, NETWORK, PLANE]
        .map(|kind| kind.crd(Some("v1beta2")));
    let previous = [OLD_SERVER, OLD_RECIPE].map(|kind| kind.crd(Some("v1beta1")));
    current.concat() + &previous.concat()
}

pub(super) async fn install_providers_once(kubectl: &Kubectl) {
    static INSTALLED: OnceCell<()> = OnceCell::const_new();
    INSTALLED.get_or_init(async || kubectl.install_crds(&provider_crds()).await.unwrap()).await;
}
