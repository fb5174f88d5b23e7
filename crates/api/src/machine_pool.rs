//! Only the CRD of the MachinePool, which has no controller. `clusterctl describe` and Cluster API's
//! providers fail without this CRD.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// machinist preserves this field, but ignores it.
#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(
    group = "cluster.x-k8s.io",
    version = "v1beta2",
    kind = "MachinePool",
    doc = "machinist does not reconcile MachinePools, so creating one has no effect. The kind exists \
           because other tools list it.",
    namespaced,
    status = "MachinePoolSpec",
    shortname = "mp",
    category = "cluster-api",
    scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicas")
)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub(crate) struct MachinePoolSpec {}
