//! Renders the default bootstrap data, which runs `kubeadm join`. To prevent injection, each value is written
//! to YAML as JSON, and to the shell as one quoted word.

use base64::{Engine, prelude::BASE64_STANDARD};
use machinist_api::{
    join_config::{Format, JoinConfigSpec},
    keys,
};
use serde_json::json;

use super::{placeholders::Values, registration};

const SCRIPT_PATH: &str = "/run/machinist/join";
/// Cluster API's bootstrap contract: some providers look here for the file that says that the join has succeeded.
const SUCCESS_DIR: &str = "/run/cluster-api";

/// `builtin_command` prints the provider ID on an instance of a built-in kind.
pub(super) fn render(
    spec: &JoinConfigSpec,
    values: &Values,
    version: Option<&str>,
    builtin_command: Option<&str>,
    default_format: Format,
) -> Result<String, String> {
    let api = KubeadmApi::of(version);
    let mut lines = vec!["#!/bin/sh".into(), "set -eu".into()];
    for command in &spec.pre_commands {
        lines.push(format!("sh -ec -- {}", quote(command)?));
    }
    lines.push("config=$(mktemp)\ntrap 'rm -f \"$config\"' EXIT".into());
    lines.push(format!("printf '%s\\n' {} >\"$config\"", quote(&configuration(spec, values, api)?)?));
    if let Some(command) = spec.provider_id_command.as_deref().or(builtin_command) {
        lines.push(format!("id=$(sh -ec -- {})", quote(command)?));
        lines.push(
            r#"case $id in "" | *[!A-Za-z0-9:/._\(\)@=+-]*) echo "no valid provider ID was printed" >&2 && exit 1 ;; esac"#
                .into(),
        );
        lines.push(format!("printf {} \"$id\" >>\"$config\"", quote(&api.argument("provider-id", "%s"))?));
    }
    lines.push("# kind's nodes fail checks that do not apply to them.".into());
    lines.push("if [ -e /kind/version ]; then skip=--skip-phases=preflight; else skip=; fi".into());
    lines.push("kubeadm join --config \"$config\" $skip".into());
    lines.push(format!("mkdir -p {SUCCESS_DIR}\necho success >{SUCCESS_DIR}/bootstrap-success.complete\n"));
    let script = lines.join("\n");
    Ok(match spec.format.unwrap_or(default_format) {
        Format::Script => script,
        Format::CloudInit => cloud_config(&script),
    })
}

/// Renders kubeadm's `JoinConfiguration`. It ends with the kubelet's arguments, so that the script can append
/// `provider-id` on the instance.
fn configuration(spec: &JoinConfigSpec, values: &Values, api: KubeadmApi) -> Result<String, String> {
    let token = json!({"apiServerEndpoint": values.endpoint, "token": values.token, "caCertHashes": values.ca_hashes});
    let mut taints: Vec<_> = spec.taints.iter().map(|taint| json!(taint)).collect();
    if spec.taints.iter().all(|taint| taint.key != keys::node::UNINITIALIZED) {
        taints.push(json!({"key": keys::node::UNINITIALIZED, "effect": "NoSchedule"}));
    }
    let mut lines = vec![
        format!("apiVersion: kubeadm.k8s.io/{}\nkind: JoinConfiguration\n", api.name()),
        format!("discovery:\n  bootstrapToken: {token}\n"),
        format!("nodeRegistration:\n  taints: {}\n", json!(taints)),
        format!("  ignorePreflightErrors: {}\n", json!(spec.ignore_preflight_errors)),
    ];
    if let Some(name) = &spec.node_name {
        lines.push(format!("  name: {}\n", json!(registration::node_name(values.fill_node_name(name)?)?)));
    }
    lines.push("  kubeletExtraArgs:\n".into());
    if !spec.node_labels.is_empty() {
        lines.push(api.argument("node-labels", &registration::labels(&spec.node_labels)?));
    }
    lines.extend(spec.kubelet_args.iter().map(|argument| api.argument(&argument.name, &argument.value)));
    Ok(lines.concat().trim_end().into())
}

fn cloud_config(script: &str) -> String {
    let file = json!({"path": SCRIPT_PATH, "permissions": "0600", "encoding": "b64", "content": BASE64_STANDARD.encode(script)});
    format!("#cloud-config\nwrite_files:\n  - {file}\nruncmd:\n  - {}\n", json!(["sh", SCRIPT_PATH]))
}

fn quote(text: &str) -> Result<String, String> {
    shlex::try_quote(text).map(Into::into).map_err(|_| "a command has a NUL character in it".into())
}

/// The version of kubeadm's configuration.
#[derive(Clone, Copy, Debug, PartialEq)]
enum KubeadmApi {
    V1Beta3,
    V1Beta4,
}

impl KubeadmApi {
    fn of(version: Option<&str>) -> Self {
        let minor = version
            .and_then(|it| it.trim_start_matches('v').strip_prefix("1.")?.split('.').next()?.parse().ok());
        if minor.is_some_and(|minor: u32| minor < 31) { Self::V1Beta3 } else { Self::V1Beta4 }
    }

    fn name(self) -> &'static str {
        match self {
            Self::V1Beta3 => "v1beta3",
            Self::V1Beta4 => "v1beta4",
        }
    }

    fn argument(self, name: &str, value: &str) -> String {
        match self {
            Self::V1Beta3 => format!("    {}: {}\n", json!(name), json!(value)),
            Self::V1Beta4 => format!("    - {}\n", json!({"name": name, "value": value})),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uses_v1beta3_only_before_kubernetes_1_31() {
        let versions = [Some("v1.30.9"), Some("1.9.0"), Some("v1.31.0"), Some("v2.0.0"), None];
        assert_eq!(
            versions.map(|it| KubeadmApi::of(it).name()),
            ["v1beta3", "v1beta3", "v1beta4", "v1beta4", "v1beta4"]
        );
    }
}
