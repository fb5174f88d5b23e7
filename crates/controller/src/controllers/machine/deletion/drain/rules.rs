//! Whether a Pod is evicted, skipped or waited for. The Pod's drain label decides. Without that label, the
//! first MachineDrainRule that matches decides.

use std::collections::BTreeMap;

use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use machinist_api::{
    LabelSelector, MachineDrainRule,
    drain_rule::{Behavior, Drain, POD_LABEL},
};
use machinist_runtime::api::Decoded;

use crate::workload::Pod;

pub(super) type Labels = BTreeMap<String, String>;

/// The rules that apply to one Machine, in order of name.
#[derive(Default)]
pub(super) struct Rules(Vec<Rule>);

struct Rule {
    drain: Drain,
    /// Selectors for a Pod and for its namespace.
    pods: Vec<(Selector, Selector)>,
}

impl Rules {
    /// Selects the rules for a Machine. Fails if an invalid rule may apply, because that rule may be meant to
    /// protect a Pod.
    pub(super) fn select(
        mut all: Vec<Decoded<MachineDrainRule>>,
        machine: &Labels,
        cluster: &Labels,
    ) -> Result<Self, String> {
        all.sort_by_key(ResourceExt::name_any);
        let mut rules = Vec::new();
        for rule in all {
            let broken =
                |why: &str| format!("MachineDrainRule {} must be fixed or deleted: {why}", rule.name_any());
            let spec = match &rule {
                Decoded::Valid(rule) => &rule.spec,
                Decoded::Invalid(remains) => return Err(broken(&remains.cause)),
            };
            let machines = spec.machines.iter().map(|it| parse(&it.selector, &it.cluster_selector));
            if any_matches(
                &machines.collect::<Result<Vec<_>, _>>().map_err(|why| broken(&why))?,
                machine,
                cluster,
            ) {
                let pods = spec.pods.iter().map(|it| parse(&it.selector, &it.namespace_selector));
                let pods = pods.collect::<Result<_, _>>().map_err(|why| broken(&why))?;
                rules.push(Rule { drain: spec.drain, pods });
            }
        }
        Ok(Self(rules))
    }

    pub(super) fn need_namespace_labels(&self) -> bool {
        self.0.iter().flat_map(|rule| &rule.pods).any(|(_, namespace)| !namespace.selects_all())
    }

    /// `namespace` holds the labels of the Pod's namespace.
    pub(super) fn for_pod(&self, pod: &Pod, namespace: &Labels) -> Drain {
        let label = pod.labels().get(POD_LABEL).map(|value| value.replacen('-', "", 1).to_ascii_lowercase());
        let behavior = match label.as_deref() {
            Some("skip") => Behavior::Skip,
            Some("waitcompleted") => Behavior::WaitCompleted,
            _ => match self.0.iter().find(|rule| any_matches(&rule.pods, pod.labels(), namespace)) {
                Some(rule) => return rule.drain,
                None => Behavior::Drain,
            },
        };
        Drain { behavior, order: None }
    }
}

fn parse(own: &LabelSelector, parent: &LabelSelector) -> Result<(Selector, Selector), String> {
    let parse = |selector: &LabelSelector| Selector::try_from(selector).map_err(|error| error.0);
    Ok((parse(own)?, parse(parent)?))
}

fn any_matches(entries: &[(Selector, Selector)], own: &Labels, parent: &Labels) -> bool {
    entries.is_empty() || entries.iter().any(|entry| entry.0.matches(own) && entry.1.matches(parent))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn select(specs: &[(&str, Value)]) -> Result<Rules, String> {
        let rules = specs.iter().map(|(name, spec)| {
            serde_json::from_str(&json!({"metadata": {"name": name}, "spec": spec}).to_string()).unwrap()
        });
        Rules::select(rules.collect(), &labels("os", "linux"), &labels("stage", "prod"))
    }

    fn labels(key: &str, value: &str) -> Labels {
        [(key.into(), value.into())].into()
    }

    fn having(key: &str, value: &str) -> Value {
        json!({"matchLabels": {key: value}})
    }

    #[test]
    fn the_label_comes_first_and_then_the_first_rule_by_name() {
        let order = |order: i32| json!({"behavior": "Drain", "order": order});
        let rules = select(&[
            (
                "d",
                json!({"drain": order(4), "pods": [
                    {"selector": having("app", "db")}, {"selector": having("app", "log")},
                ]}),
            ),
            (
                "c",
                json!({"drain": order(3), "pods": [
                    {"selector": having("app", "db"), "namespaceSelector": having("team", "a")},
                ]}),
            ),
            (
                "b",
                json!({"drain": order(2), "machines": [
                    {"selector": having("os", "linux"), "clusterSelector": having("stage", "dev")},
                ]}),
            ),
        ])
        .unwrap();
        for (pod, team, expected) in [
            (labels("app", "db"), "a", (Behavior::Drain, Some(3))),
            (labels("app", "db"), "b", (Behavior::Drain, Some(4))),
            (labels("app", "log"), "a", (Behavior::Drain, Some(4))),
            (labels("app", "web"), "a", (Behavior::Drain, None)),
            (labels(POD_LABEL, "SKIP"), "a", (Behavior::Skip, None)),
            (labels(POD_LABEL, "wait-completed"), "a", (Behavior::WaitCompleted, None)),
            (labels(POD_LABEL, "WaitCompleted"), "a", (Behavior::WaitCompleted, None)),
            (labels(POD_LABEL, "later"), "a", (Behavior::Drain, None)),
        ] {
            let object = serde_json::from_value(json!({"metadata": {"labels": pod}})).unwrap();
            let Drain { behavior, order } = rules.for_pod(&object, &labels("team", team));
            assert_eq!((behavior, order), expected, "{pod:?} of team {team}");
        }
    }

    #[test]
    fn an_invalid_rule_blocks_only_the_machines_that_it_may_apply_to() {
        for broken in [
            json!({"operator": "Like"}),
            json!({"operator": "In"}),
            json!({"operator": "Exists", "values": ["a"]}),
        ] {
            let mut requirement = broken;
            requirement["key"] = json!("app");
            let pods = json!([{"selector": {"matchExpressions": [requirement]}}]);
            let rule = |os| {
                let machines = json!([{"selector": having("os", os)}]);
                json!({"drain": {"behavior": "Skip"}, "machines": machines, "pods": pods})
            };
            assert!(
                select(&[("r", rule("linux"))])
                    .err()
                    .unwrap()
                    .starts_with("MachineDrainRule r must be fixed")
            );
            assert!(select(&[("r", rule("windows"))]).is_ok());
        }
    }
}
