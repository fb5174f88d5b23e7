//! Manifests in versions that machinist does not serve.

use std::path::Path;

use crate::{
    check::{
        finding::{Findings, Rule, Severity::Blocks},
        input::{File, Input},
        kinds::{ADDONS, CORE, PREVIOUS},
    },
    text::shell_command,
};

static CONVERTIBLE: Rule = Rule {
    severity: Blocks,
    id: "v1beta1-manifest",
    effect: "machinist does not serve cluster.x-k8s.io/v1beta1, so the API server would refuse these objects.",
    fix: "Convert them with `clusterctl convert`, which is an experimental command of clusterctl v1.14. It reads \
          UTF-8 and drops comments. A template needs its variables set first. Review the result, and use it in \
          place of the original.",
};

static ADDON: Rule = Rule {
    severity: Blocks,
    id: "v1beta1-addon-manifest",
    effect: "machinist does not serve addons.cluster.x-k8s.io/v1beta1, so the API server would refuse these objects.",
    fix: "Change their apiVersion to addons.cluster.x-k8s.io/v1beta2. The spec has the same fields. \
          `clusterctl convert` leaves this group unchanged.",
};

static OTHER: Rule = Rule {
    severity: Blocks,
    id: "unserved-version",
    effect: "machinist does not serve these versions, so the API server would refuse these objects.",
    fix: "Write them in v1beta2. `clusterctl convert` reads only v1beta1. If the objects exist in a cluster, \
          upgrade Cluster API there, and export them with `kubectl get -o yaml`.",
};

pub(super) fn check(input: &Input, findings: &mut Findings) {
    for object in input.objects.iter().filter(|it| it.kind.drops(it.version())) {
        let Some(origin) = &object.origin else { continue };
        match (object.kind.group, object.version()) {
            (CORE, PREVIOUS) => findings.add(&CONVERTIBLE, object, "", convert_command(&origin.file)),
            (ADDONS, PREVIOUS) => findings.add(&ADDON, object, "", None),
            (_, version) => findings.add(&OTHER, object, version, None),
        }
    }
}

/// Returns `None` for a pipe, which cannot be read again.
fn convert_command(file: &File) -> Option<String> {
    let path = file.path.as_ref().filter(|path| !path.starts_with("/dev") && !path.starts_with("/proc"))?;
    // clusterctl would read a name that starts with `-` as a flag.
    let path = if path.to_str()?.starts_with('-') { Path::new(".").join(path) } else { path.clone() };
    let output = path.with_extension("v1beta2.yaml");
    let (path, output) = (path.to_str()?, output.to_str()?);
    if file.has_placeholders {
        let generate = shell_command(["clusterctl", "generate", "yaml", "--from", path])?;
        Some(format!("{generate} | {}", shell_command(["clusterctl", "convert", "--output", output])?))
    } else {
        shell_command(["clusterctl", "convert", path, "--output", output])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::testing::*, *};

    #[test]
    fn only_core_kinds_need_a_served_version() {
        let cases = [
            ("cluster.x-k8s.io/v1beta2", "Machine", ""),
            ("cluster.x-k8s.io/v1beta1", "MachineHealthCheck", "v1beta1-manifest"),
            ("cluster.x-k8s.io/v1alpha4", "Cluster", "unserved-version"),
            ("addons.cluster.x-k8s.io/v1beta1", "ClusterResourceSet", "v1beta1-addon-manifest"),
            ("addons.cluster.x-k8s.io/v1beta2", "ClusterResourceSet", ""),
            ("addons.cluster.x-k8s.io/v1alpha1", "HelmChartProxy", ""),
            ("ipam.cluster.x-k8s.io/v1beta1", "IPAddressClaim", ""),
            ("ipam.cluster.x-k8s.io/v1alpha1", "IPAddressClaim", "unserved-version"),
            ("infrastructure.cluster.x-k8s.io/v1beta1", "VSphereCluster", ""),
            ("machine.openshift.io/v1beta1", "Machine", ""),
        ];
        for (api_version, kind, expected) in cases {
            let input = manifests([json!({"apiVersion": api_version, "kind": kind})]);
            assert_eq!(ids(&input), expected, "{api_version} {kind}");
        }
    }

    #[test]
    fn the_convert_command_is_quoted_or_left_out() {
        let cases = [
            ("my a.yml", false, Some("clusterctl convert 'my a.yml' --output 'my a.v1beta2.yaml'")),
            ("-a.json", false, Some("clusterctl convert ./-a.json --output ./-a.v1beta2.yaml")),
            (
                "a",
                true,
                Some("clusterctl generate yaml --from a | clusterctl convert --output a.v1beta2.yaml"),
            ),
            ("a\x1b[2J.yaml", false, None),
            ("/dev/fd/63", false, None),
        ];
        for (path, has_placeholders, expected) in cases {
            assert_eq!(
                convert_command(&File { path: Some(path.into()), has_placeholders }).as_deref(),
                expected
            );
        }
    }
}
