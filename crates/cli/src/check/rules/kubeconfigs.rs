//! Kubeconfig Secrets that the controller would refuse. No finding quotes a Secret's content.

use std::collections::HashSet;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use machinist_api::{Name, keys};
use machinist_controller::internal::validate_kubeconfig_secret;
use serde_json::{Value, json};

use crate::check::{
    finding::{
        Findings, Rule,
        Severity::{Blocks, Changes},
        kubectl_on,
    },
    input::{Fields, Input, Object},
    kinds::{CLUSTER, KUBECONFIG_SUFFIX, SECRET},
};

static REFUSED: Rule = Rule {
    severity: Blocks,
    id: "kubeconfig",
    effect: "machinist would refuse these kubeconfigs, so it could not find, drain or delete the Nodes of their \
             Clusters.",
    fix: "Store a kubeconfig with an inline token or client certificate under the key `value`. See \"Workload \
          clusters\" in docs/running.md. If a provider writes the Secret, change the provider's settings.",
};

static UNLABELED: Rule = Rule {
    severity: Blocks,
    id: "kubeconfig-label",
    effect: "machinist would refuse these Secrets, because they have neither the type cluster.x-k8s.io/secret nor \
             their Cluster's name in the label cluster.x-k8s.io/cluster-name.",
    fix: "Add the label.",
};

static UNKNOWN: Rule = Rule {
    severity: Changes,
    id: "kubeconfig-unknown",
    effect: "These Secrets have placeholders or are encrypted, and machinist would refuse them as they are written.",
    fix: "Check them again with their real values.",
};

pub(super) fn check(input: &Input, findings: &mut Findings) {
    let clusters: HashSet<_> = input.all(CLUSTER).map(|it| (it.namespace(), it.name())).collect();
    for secret in input.all(SECRET) {
        let Some(cluster) = secret.name().strip_suffix(KUBECONFIG_SUFFIX) else { continue };
        let (label, has_type) =
            (secret.label(keys::CLUSTER_NAME), secret.json.text("/type") == keys::SECRET_TYPE);
        // Some providers also write `<cluster>-user-kubeconfig`, for people. Its label names another Cluster.
        if !clusters.contains(&(secret.namespace(), cluster)) && !label.map_or(has_type, |it| it == cluster) {
            continue;
        }
        let is_encrypted = secret.json.get("sops").is_some();
        if !has_type && label != Some(cluster) && !is_encrypted {
            let label = format!("{}={cluster}", keys::CLUSTER_NAME);
            findings.add(
                &UNLABELED,
                secret,
                "",
                kubectl_on(input, "label", secret, &["--overwrite", &label]),
            );
        }
        if let Err(why) = validate(secret, cluster) {
            let is_unknown = is_encrypted || secret.origin.as_ref().is_some_and(|it| it.has_unknown_values);
            let why = why.split_once(" is refused: ").map_or(&*why, |(_, cause)| cause);
            findings.add(if is_unknown { &UNKNOWN } else { &REFUSED }, secret, why, None);
        }
    }
}

/// Validates the content only, so that a missing label does not hide a second problem.
fn validate(secret: &Object, cluster: &str) -> Result<(), String> {
    let field = |map: &str| secret.json.get(map)?.get(keys::SECRET_KEY).and_then(Value::as_str);
    let content = match (field("stringData"), field("data")) {
        (Some(text), _) => Some(ByteString(text.into())),
        // The API server ignores line breaks in base64.
        (None, Some(encoded)) => Some(
            serde_json::from_value(json!(encoded.replace(['\r', '\n'], "")))
                .map_err(|_| "its data is not base64")?,
        ),
        (None, None) => None,
    };
    let data = content.map(|content| [(keys::SECRET_KEY.into(), content)].into());
    let found = Secret { data, type_: Some(keys::SECRET_TYPE.into()), ..Secret::default() };
    validate_kubeconfig_secret(&Name::new(secret.namespace(), cluster), &found)
}

#[cfg(test)]
mod tests {
    use super::{super::testing::*, *};

    fn kubeconfig(user: &Value) -> String {
        let context = json!({"name": "c", "context": {"cluster": "c", "user": "u"}});
        let cluster = json!({"name": "c", "cluster": {"server": "https://127.0.0.1:1"}});
        json!({"contexts": [context], "clusters": [cluster], "users": [{"name": "u", "user": user}]})
            .to_string()
    }

    #[tokio::test]
    async fn the_secret_of_a_cluster_gets_the_controllers_validation() {
        let (good, exec) =
            (kubeconfig(&json!({"token": "hunter2"})), kubeconfig(&json!({"exec": {"command": "hunter2"}})));
        let secret = |name, label: Option<&str>, mut fields: Value| {
            fields["metadata"] = label.map_or(json!({}), |it| json!({"labels": {keys::CLUSTER_NAME: it}}));
            object(SECRET, name, fields)
        };
        let plain = |text: &str| json!({"stringData": {"value": text}});
        let cases = [
            (secret("a-kubeconfig", Some("a"), plain(&good)), ""),
            (
                secret(
                    "a-kubeconfig",
                    Some("a"),
                    json!({"data": {"value": ByteString(good.clone().into())}}),
                ),
                "",
            ),
            (secret("a-kubeconfig", Some("a"), plain(&exec)), "kubeconfig"),
            (secret("a-kubeconfig", Some("a"), plain("users: [*hunter2")), "kubeconfig"),
            (secret("a-kubeconfig", Some("a"), json!({"data": {"value": "hunter2!"}})), "kubeconfig"),
            (
                secret("a-kubeconfig", Some("a"), json!({"data": {"value": "ENC[x]"}, "sops": {}})),
                "kubeconfig-unknown",
            ),
            (secret("a-kubeconfig", None, plain(&exec)), "kubeconfig kubeconfig-label"),
            (secret("b-kubeconfig", Some("b"), plain(&exec)), "kubeconfig"),
            (secret("a-user-kubeconfig", Some("a"), plain(&exec)), ""),
            (secret("ci-kubeconfig", None, plain(&exec)), ""),
        ];
        for (secret, expected) in cases {
            let input = manifests([object(CLUSTER, "a", json!({})), secret.clone()]);
            assert_eq!(ids(&input), expected, "{secret}");
            assert!(!json!(findings(&input)).to_string().contains("hunter2"));
        }
    }
}
