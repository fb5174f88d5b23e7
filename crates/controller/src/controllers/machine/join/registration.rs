//! Validates the labels and the name that a kubelet registers its Node with. A kubelet would refuse invalid
//! values too, but its error would be visible only on the instance.

use std::collections::BTreeMap;

use crate::controllers::machine::node_metadata;

/// Under `kubernetes.io` and `k8s.io`, a kubelet may set only labels in these domains, and the labels below.
const ALLOWED_DOMAINS: [&str; 2] = ["kubelet.kubernetes.io", "node.kubernetes.io"];
const ALLOWED_LABELS: [&str; 10] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

/// The value of `--node-labels`.
pub(super) fn labels(labels: &BTreeMap<String, String>) -> Result<String, String> {
    let pair = |(key, value): (&String, &String)| {
        let (domain, name) =
            key.split_once('/').map_or((None, &**key), |(domain, name)| (Some(domain), name));
        if !domain.is_none_or(is_dns_name)
            || !is_label_value(name)
            || !(value.is_empty() || is_label_value(value))
        {
            return Err(format!("nodeLabels has {key:?}: {value:?}, which is not a valid label"));
        }
        let is_within = |parent: &str| domain.is_some_and(|it| node_metadata::is_within(it, parent));
        let is_allowed = ALLOWED_DOMAINS.into_iter().any(is_within) || ALLOWED_LABELS.contains(&&**key);
        if (is_within("kubernetes.io") || is_within("k8s.io")) && !is_allowed {
            return Err(format!(
                "a kubelet may not set the label {key}; to set a Node role, put the label on the Machine"
            ));
        }
        Ok(format!("{key}={value}"))
    };
    Ok(labels.iter().map(pair).collect::<Result<Vec<_>, _>>()?.join(","))
}

/// Validates a Node name. The name must also be a valid label value, because it is used in the hostname
/// label.
pub(super) fn node_name(name: String) -> Result<String, String> {
    if is_dns_name(&name) && is_label_value(&name) {
        Ok(name)
    } else {
        Err(format!(
            "nodeName expands to {name:?}, which is not a DNS name in lower case of at most 63 characters"
        ))
    }
}

fn is_dns_name(text: &str) -> bool {
    let is_part = |part: &str| is_word(part, &['-']) && !part.contains(char::is_uppercase);
    text.len() <= 253 && text.split('.').all(is_part)
}

fn is_label_value(text: &str) -> bool {
    text.len() <= 63 && is_word(text, &['-', '_', '.'])
}

fn is_word(text: &str, separators: &[char]) -> bool {
    !text.is_empty()
        && text.trim_matches(separators) == text
        && text.chars().all(|c| c.is_ascii_alphanumeric() || separators.contains(&c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_only_labels_that_a_kubelet_may_set() {
        for (key, value, refusal) in [
            ("example.com/Pool", "a_b.c", None),
            ("spot", "", None),
            ("node.kubernetes.io/pool", "a", None),
            ("topology.kubernetes.io/zone", "a", None),
            ("notkubernetes.io/a", "a", None),
            ("node-role.kubernetes.io/worker", "", Some("may not set")),
            ("k8s.io/a", "", Some("may not set")),
            ("pool", "a,admin=true", Some("not a valid label")),
            ("pool", "a --v=9", Some("not a valid label")),
            ("a/b/c", "", Some("not a valid label")),
            ("/a", "", Some("not a valid label")),
            ("pool", &"a".repeat(64), Some("not a valid label")),
        ] {
            match (labels(&[(key.into(), value.into())].into()), refusal) {
                (Err(why), Some(words)) => assert!(why.contains(words), "{why}"),
                (text, _) => assert_eq!((text, refusal), (Ok(format!("{key}={value}")), None)),
            }
        }
    }
}
