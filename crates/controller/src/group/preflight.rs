//! A MachineSet's preflight checks: whether a new Machine could join the control plane as it is now.

use kube::ResourceExt;
use machinist_api::{
    Cluster, MachineSet, Name, ProviderRef, condition::reasons, keys::group::SKIP_PREFLIGHT_CHECKS, version,
};
use machinist_runtime::error::Result;
use semver::Version;

use crate::{context::Context, infrastructure::provider::ControlPlaneVersions, reconcile::step::Step};

/// The names of the checks, as they are written in the annotation that skips them.
const ALL: &str = "All";
const IS_STABLE: &str = "ControlPlaneIsStable";
const KUBERNETES_SKEW: &str = "KubernetesVersionSkew";
const KUBEADM_SKEW: &str = "KubeadmVersionSkew";

/// Kubernetes supports a kubelet that is this many minor versions older than the API server.
const MAX_KUBELET_SKEW: u64 = 3;

/// A check's name, and why it fails.
type Failure = (&'static str, String);

/// Waits if a check fails. A Cluster without a control plane provider has no checks.
pub(crate) fn check(context: &Context, cluster: &Cluster, set: &MachineSet) -> Result<Step> {
    let Some(reference) = &cluster.spec.control_plane_ref else { return Ok(Step::Done(())) };
    let skipped = skipped_checks(context, set);
    let is_skipped = |check: &str| skipped.split(',').any(|it| [ALL, check].contains(&it.trim()));
    let control_plane = match context.providers.kind(reference) {
        Ok(kind) => kind.cached(&Name::of(cluster).sibling(&reference.name))?,
        Err(_) if is_skipped(ALL) => None,
        Err(why) => return why.into_wait(reasons::PREFLIGHT_CHECK_FAILED, reference),
    };
    let mut failures = match control_plane.map(|it| it.control_plane_versions()) {
        None => vec![(IS_STABLE, format!("{reference} does not exist"))],
        Some(None) => Vec::new(),
        Some(Some(versions)) => {
            let spec = &set.spec.template.spec;
            let uses_kubeadm = spec.bootstrap.config_ref.as_ref().is_some_and(is_kubeadm_template);
            failures(
                &reference.to_string(),
                &versions,
                spec.version.as_deref().and_then(version::parse),
                uses_kubeadm,
            )
        }
    };
    failures.retain(|(check, _)| !is_skipped(check));
    if failures.is_empty() {
        return Ok(Step::Done(()));
    }
    let (checks, whys): (Vec<_>, Vec<_>) = failures.into_iter().unzip();
    let (checks, whys) = (checks.join(","), whys.join("; "));
    let message =
        format!("{whys}. To create Machines anyway, set the annotation {SKIP_PREFLIGHT_CHECKS}={checks}");
    Ok(Step::wait(reasons::PREFLIGHT_CHECK_FAILED, message))
}

/// The set's annotation, or else that of its bootstrap template.
fn skipped_checks(context: &Context, set: &MachineSet) -> String {
    let of_template = || {
        let reference = set.spec.template.spec.bootstrap.config_ref.as_ref()?;
        let template =
            context.providers.kind(reference).ok()?.cached(&Name::of(set).sibling(&reference.name));
        template.ok()??.annotations().get(SKIP_PREFLIGHT_CHECKS).cloned()
    };
    set.annotations().get(SKIP_PREFLIGHT_CHECKS).cloned().or_else(of_template).unwrap_or_default()
}

fn is_kubeadm_template(reference: &ProviderRef) -> bool {
    reference.api_group == "bootstrap.cluster.x-k8s.io" && reference.kind == "KubeadmConfigTemplate"
}

fn failures(
    name: &str,
    ControlPlaneVersions { desired, running }: &ControlPlaneVersions,
    workers: Option<Version>,
    uses_kubeadm: bool,
) -> Vec<Failure> {
    let mut failures = Vec::new();
    match running {
        None => failures.push((IS_STABLE, format!("{name} is still being provisioned"))),
        Some(running) if running < desired => {
            failures.push((IS_STABLE, format!("{name} is being upgraded from v{running} to v{desired}")));
        }
        Some(_) => {}
    }
    let Some(workers) = workers else { return failures };
    let differs = |how: &str| format!("the version v{workers} is {how} v{desired} of {name}");
    if workers.minor > desired.minor {
        failures.push((KUBERNETES_SKEW, differs("newer than")));
    } else if desired.minor - workers.minor > MAX_KUBELET_SKEW {
        failures.push((
            KUBERNETES_SKEW,
            differs(&format!("more than {MAX_KUBELET_SKEW} minor versions older than")),
        ));
    }
    if uses_kubeadm && workers.minor != desired.minor {
        failures.push((
            KUBEADM_SKEW,
            format!("kubeadm joins only with the minor version of {name}, which is v{desired}"),
        ));
    }
    failures
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_is_created_only_for_a_stable_control_plane_within_the_supported_skew() {
        for (desired, running, workers, uses_kubeadm, expected) in [
            ("v1.34.3", "v1.34.3", "v1.34.9", true, &[][..]),
            ("v1.34", "1.34.0", "", true, &[]),
            ("v1.34.0", "v1.34.3-eks-1", "v1.34.0", false, &[]),
            ("v1.34.3", "", "v1.34.3", true, &[IS_STABLE]),
            ("v1.34.3", "v1.34.2", "v1.34.3", true, &[IS_STABLE]),
            ("v1.34.3+rke2r2", "v1.34.3+rke2r1", "v1.34.3", false, &[IS_STABLE]),
            ("v1.34.3", "v1.34.3", "v1.35.0", false, &[KUBERNETES_SKEW]),
            ("v1.34.3", "v1.34.3", "v1.31.0", false, &[]),
            ("v1.34.3", "v1.34.3", "v1.30.0", false, &[KUBERNETES_SKEW]),
            ("v1.34.3", "v1.34.3", "v1.33.0", true, &[KUBEADM_SKEW]),
        ] {
            let versions = ControlPlaneVersions {
                desired: version::parse(desired).unwrap(),
                running: version::parse(running),
            };
            let failed: Vec<_> = failures("it", &versions, version::parse(workers), uses_kubeadm)
                .into_iter()
                .map(|it| it.0)
                .collect();
            assert_eq!(failed, expected, "{versions:?}, {workers}");
        }
    }
}
