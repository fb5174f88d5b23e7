//! The fields that a control plane provider reports.

use machinist_api::{
    cluster::Counts,
    version::{self, VersionCount},
};
use semver::Version;
use serde_json::Value;

use super::{Contract, ProviderObject};

/// The Kubernetes versions of a control plane.
#[derive(Debug)]
pub(crate) struct ControlPlaneVersions {
    pub desired: Version,
    /// The lowest version that runs, or `None` before the first member has started.
    pub running: Option<Version>,
}

impl ProviderObject {
    pub(crate) fn control_plane_counts(&self, contract: Contract) -> Counts {
        let (spec, status) = (self.spec.to_value(), self.status.to_value());
        let field = |name| number(status.get(name));
        let desired_replicas = number(spec.get("replicas"));
        let (available_replicas, up_to_date_replicas) = match contract {
            Contract::V1Beta2 => (field("availableReplicas"), field("upToDateReplicas")),
            Contract::V1Beta1 => {
                let available =
                    field("replicas").map(|all| (all - field("unavailableReplicas").unwrap_or(0)).max(0));
                (available, field("updatedReplicas"))
            }
        };
        Counts {
            desired_replicas,
            replicas: field("replicas"),
            ready_replicas: field("readyReplicas"),
            available_replicas,
            up_to_date_replicas,
            versions: VersionCount::totals(version_counts(&status)),
            upgrade_plan: Vec::new(),
        }
    }

    /// Returns `None` if the provider states no version, or none that can be compared.
    pub(crate) fn control_plane_versions(&self) -> Option<ControlPlaneVersions> {
        let (spec, status) = (self.spec.to_value(), self.status.to_value());
        let parse = |object: &Value| version::parse(object.get("version")?.as_str()?);
        let listed = version_counts(&status).filter_map(|(version, _)| version::parse(version));
        Some(ControlPlaneVersions {
            desired: parse(&spec)?,
            running: listed.min().or_else(|| parse(&status)),
        })
    }
}

fn version_counts(status: &Value) -> impl Iterator<Item = (&str, i32)> {
    let entries = status.get("versions").and_then(Value::as_array).into_iter().flatten();
    entries.filter_map(|it| Some((it.get("version")?.as_str()?, number(it.get("replicas")).unwrap_or(0))))
}

fn number(field: Option<&Value>) -> Option<i32> {
    field?.as_u64()?.try_into().ok()
}
