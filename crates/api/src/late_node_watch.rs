//! The LateNodeWatch: a record of instances that are gone, and whose Nodes may still register.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, tombstone::NodeTombstoneSpec};

/// Identifies the instances and their cluster.
#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "machinist.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "LateNodeWatch",
    plural = "latenodewatches",
    doc = "Records instances that have just been removed. If a kubelet's last request registers a Node for \
           one of them, the controller deletes that Node. The controller creates a LateNodeWatch, and \
           deletes it after a few minutes.",
    namespaced,
    derive = "PartialEq",
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.instances[0].clusterName"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct LateNodeWatchSpec {
    /// The instances. All are in the same Cluster, and an entry for another Cluster than the first entry's
    /// is ignored.
    #[schemars(length(min = 1))]
    pub instances: Vec<NodeTombstoneSpec>,
}

impl LateNodeWatchSpec {
    /// The Cluster that the instances were in.
    pub fn cluster(&self) -> Name {
        self.instances.first().map_or_else(|| Name::new("", ""), NodeTombstoneSpec::cluster)
    }
}
