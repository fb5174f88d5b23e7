//! The MachinePool's CRD, and nothing more. `clusterctl describe` and upstream's providers fail without it.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Kept as it is, and ignored.
#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "MachinePool",
    doc = "Not reconciled by machinist: creating one does nothing. It is served because other tools list it.",
    namespaced,
    status = "MachinePoolSpec",
    shortname = "mp",
    category = "cluster-api",
    scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicas")
)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub(crate) struct MachinePoolSpec {}
