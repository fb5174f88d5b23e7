//! The kinds on the stage, with those of a made-up provider.
#![expect(missing_docs, reason = "each constant is named for its kind")]

use serde_json::{Value, json};

/// All that has a namespace is in this one, but for the Nodes' Leases.
pub const NAMESPACE: &str = "default";
const PROVIDER_GROUP: &str = "provider.example";

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    plural: &'static str,
    namespace: Option<&'static str>,
}

const fn namespaced(api_version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { api_version, name, plural, namespace: Some(NAMESPACE) }
}

const fn core(name: &'static str, plural: &'static str) -> Kind {
    namespaced("cluster.x-k8s.io/v1beta2", name, plural)
}

const fn provided(name: &'static str, plural: &'static str) -> Kind {
    namespaced("provider.example/v1", name, plural)
}

pub const CLUSTER: Kind = core("Cluster", "clusters");
pub const DEPLOYMENT: Kind = core("MachineDeployment", "machinedeployments");
pub const MACHINE: Kind = core("Machine", "machines");

pub const NETWORK: Kind = provided("Network", "networks");
pub const PLANE: Kind = provided("Plane", "planes");
pub const RECIPE: Kind = provided("Recipe", "recipes");
pub const RECIPE_TEMPLATE: Kind = provided("RecipeTemplate", "recipetemplates");
pub const SERVER: Kind = provided("Server", "servers");
pub const SERVER_TEMPLATE: Kind = provided("ServerTemplate", "servertemplates");

pub const LOCAL_MACHINE: Kind =
    namespaced("infrastructure.cluster.x-k8s.io/v1alpha1", "LocalMachine", "localmachines");
pub const LOCAL_TEMPLATE: Kind =
    Kind { name: "LocalMachineTemplate", plural: "localmachinetemplates", ..LOCAL_MACHINE };

pub const BUDGET: Kind = namespaced("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
pub const LEASE: Kind = namespaced("coordination.k8s.io/v1", "Lease", "leases");
pub const POD: Kind = namespaced("v1", "Pod", "pods");
pub const POD_TEMPLATE: Kind = namespaced("v1", "PodTemplate", "podtemplates");
pub const SECRET: Kind = namespaced("v1", "Secret", "secrets");
pub const SERVICE_ACCOUNT: Kind = namespaced("v1", "ServiceAccount", "serviceaccounts");

pub const NODE_LEASE: Kind = Kind { namespace: Some("kube-node-lease"), ..LEASE };
pub const NODE: Kind = Kind { namespace: None, ..namespaced("v1", "Node", "nodes") };
pub const ATTACHMENT: Kind =
    Kind { namespace: None, ..namespaced("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments") };

impl Kind {
    pub(crate) fn path(self) -> String {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let scope = self.namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        format!("/{root}/{}{scope}/{}", self.api_version, self.plural)
    }

    /// How Cluster API refers to the object of this name.
    pub fn reference(self, name: &str) -> Value {
        json!({"apiGroup": self.api_version.split('/').next(), "kind": self.name, "name": name})
    }

    /// An entry for `ownerReferences`.
    pub fn owner(self, name: &str, uid: &str) -> Value {
        json!({"apiVersion": self.api_version, "kind": self.name, "name": name, "uid": uid})
    }
}

/// The provider's CRDs. They take any content, and have no status subresource, so that it answers in one write.
pub fn provider_crds() -> String {
    let crd = |kind: Kind| {
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let name = format!("{}.{PROVIDER_GROUP}", kind.plural);
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": name, "labels": {"cluster.x-k8s.io/v1beta2": "v1"}},
            "spec": {
                "group": PROVIDER_GROUP,
                "scope": "Namespaced",
                "names": {"kind": kind.name, "plural": kind.plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
            },
        })
        .to_string()
    };
    [NETWORK, PLANE, RECIPE, RECIPE_TEMPLATE, SERVER, SERVER_TEMPLATE].map(crd).join("\n")
}
