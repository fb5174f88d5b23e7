use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube::core::{ParseExpressionError, Selector};
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::schema::RULES;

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
    /// Whether `labels` meet every requirement. A requirement that is not [valid](Self::validate) is never met.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.matches(labels))
    }

    /// Fails if Kubernetes would reject an operator, or its list of values.
    pub fn validate(&self) -> Result<(), String> {
        match self.match_expressions.iter().find(|requirement| !requirement.is_valid()) {
            Some(Requirement { key, operator, .. }) => Err(format!(
                "the operator {operator:?} on {key:?} must be In or NotIn with values, or Exists or DoesNotExist without"
            )),
            None => Ok(()),
        }
    }

    /// Removes each requirement that `labels` do not satisfy.
    pub fn widen_to(&mut self, labels: &BTreeMap<String, String>) {
        self.match_labels.retain(|key, value| labels.get(key) == Some(value));
        self.match_expressions.retain(|requirement| requirement.matches(labels));
    }
}

/// Refuses an empty selector.
pub(crate) fn not_empty(schema: &mut Schema) {
    let rule = "has(self.matchLabels) && self.matchLabels.size() > 0 || \
                has(self.matchExpressions) && self.matchExpressions.size() > 0";
    if let Value::Array(rules) = schema.ensure_object().entry(RULES).or_insert(json!([])) {
        rules.push(json!({"rule": rule, "message": "must not be empty"}));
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

impl Requirement {
    fn is_valid(&self) -> bool {
        match self.operator.as_str() {
            "In" | "NotIn" => !self.values.is_empty(),
            "Exists" | "DoesNotExist" => self.values.is_empty(),
            _ => false,
        }
    }

    fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let has_label =
            labels.get(&self.key).is_some_and(|it| self.values.is_empty() || self.values.contains(it));
        self.is_valid() && has_label == matches!(self.operator.as_str(), "In" | "Exists")
    }
}

impl TryFrom<&LabelSelector> for Selector {
    type Error = ParseExpressionError;

    fn try_from(selector: &LabelSelector) -> Result<Self, Self::Error> {
        // The kube crate would accept an empty list, or ignore a list that Kubernetes rejects.
        selector.validate().map_err(ParseExpressionError)?;
        let requirements =
            selector.match_expressions.iter().cloned().map(|Requirement { key, operator, values }| {
                meta::LabelSelectorRequirement { key, operator, values: Some(values) }
            });
        Self::try_from(meta::LabelSelector {
            match_expressions: Some(requirements.collect()),
            match_labels: Some(selector.match_labels.clone()),
        })
    }
}

#[cfg(test)]
mod tests {
    use kube::core::SelectorExt;

    use super::*;

    #[test]
    fn matches_the_same_labels_as_the_kube_crate() {
        for (operator, values) in
            [("In", &["a"][..]), ("NotIn", &["a"]), ("Exists", &[]), ("DoesNotExist", &[])]
        {
            let expressions = json!([{"key": "k", "operator": operator, "values": values}]);
            let selector = LabelSelector::deserialize(json!({"matchExpressions": expressions})).unwrap();
            for (key, value) in [("k", "a"), ("k", "b"), ("other", "a")] {
                let labels = [(key.into(), value.into())].into();
                let expected = Selector::try_from(&selector).unwrap().matches(&labels);
                assert_eq!(selector.matches(&labels), expected, "{operator} and {key}={value}");
            }
        }
    }
}
