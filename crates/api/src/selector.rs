use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube::core::{ParseExpressionError, Selector, SelectorExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Selects objects by their labels. All requirements must match. An empty selector selects every object.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct LabelSelector {
    /// Labels that must have exactly these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Additional requirements on labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    match_expressions: Vec<Requirement>,
}

impl LabelSelector {
    /// Removes each requirement that `labels` do not satisfy.
    pub fn widen_to(&mut self, labels: &BTreeMap<String, String>) {
        self.match_labels.retain(|key, value| labels.get(key) == Some(value));
        self.match_expressions.retain(|requirement| {
            let alone = Self { match_expressions: vec![requirement.clone()], ..Self::default() };
            Selector::try_from(&alone).is_ok_and(|selector| selector.matches(labels))
        });
    }
}

/// A requirement on one label.
#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
struct Requirement {
    /// The label's key.
    key: String,
    /// `In`, `NotIn`, `Exists` or `DoesNotExist`.
    operator: String,
    /// The values for `In` and `NotIn`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    values: Vec<String>,
}

impl TryFrom<&LabelSelector> for Selector {
    type Error = ParseExpressionError;

    fn try_from(selector: &LabelSelector) -> Result<Self, Self::Error> {
        let requirements = selector.match_expressions.iter().cloned().map(|Requirement { key, operator, values }| {
            // The kube crate would accept an empty list, or ignore a list that Kubernetes rejects.
            let is_valid = match operator.as_str() {
                "In" | "NotIn" => !values.is_empty(),
                "Exists" | "DoesNotExist" => values.is_empty(),
                _ => false,
            };
            if !is_valid {
                return Err(ParseExpressionError(format!(
                    "the operator {operator:?} on {key:?} must be In or NotIn with values, or Exists or DoesNotExist without"
                )));
            }
            Ok(meta::LabelSelectorRequirement { key, operator, values: Some(values) })
        });
        Self::try_from(meta::LabelSelector {
            match_expressions: Some(requirements.collect::<Result<_, _>>()?),
            match_labels: Some(selector.match_labels.clone()),
        })
    }
}
