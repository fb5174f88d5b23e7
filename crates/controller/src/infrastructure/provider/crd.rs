use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, GroupVersionKind, ObjectMeta},
    core::Version,
};
use machinist_api::keys::contract;
use machinist_runtime::meta::without_annotations;
use serde::{Deserialize, de::IgnoredAny};

use super::{Contract, GroupKind};

/// A CRD without its schemas, which take nearly all of its size.
#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = CustomResourceDefinition)]
#[serde(default)]
pub(crate) struct Crd {
    /// Annotations are dropped, because `kubectl apply` stores a second copy of the schemas in an annotation.
    #[serde(deserialize_with = "without_annotations")]
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Spec {
    group: String,
    names: Names,
    scope: String,
    versions: Vec<CrdVersion>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Names {
    kind: String,
    plural: String,
}

#[derive(Clone, Debug, Deserialize)]
struct CrdVersion {
    name: String,
    served: bool,
    #[serde(default)]
    schema: Validation,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Validation {
    #[serde(default, rename = "openAPIV3Schema")]
    root: Schema,
}

/// Only the properties on the path to `status.versions` are decoded.
#[derive(Clone, Debug, Default, Deserialize)]
struct Schema {
    properties: Option<Box<Properties>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Properties {
    status: Option<Schema>,
    versions: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Status {
    conditions: Option<Vec<CrdCondition>>,
}

#[derive(Clone, Debug, Deserialize)]
struct CrdCondition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
}

impl Crd {
    /// The CRD's index key: the kind that it defines. The CRD has no key until it is established.
    pub(super) fn keys(&self) -> Vec<GroupKind> {
        let mut conditions = self.status.conditions.iter().flatten();
        let is_served =
            conditions.any(|condition| condition.type_ == "Established" && condition.status == "True");
        is_served.then(|| self.group_kind()).into_iter().collect()
    }

    pub(super) fn group_kind(&self) -> GroupKind {
        GroupKind { group: self.spec.group.clone(), kind: self.spec.names.kind.clone() }
    }

    /// Picks the newest contract that the CRD has a label for, and the highest served API version that the
    /// label lists.
    pub(super) fn resolve(&self) -> Result<(ApiResource, Contract), String> {
        let name = self.name_any();
        let (label, listed, contract) =
            [(contract::V1BETA2, Contract::V1Beta2), (contract::V1BETA1, Contract::V1Beta1)]
                .into_iter()
                .find_map(|(label, contract)| {
                    Some((label, self.labels().get(label).filter(|it| !it.is_empty())?, contract))
                })
                .ok_or_else(|| {
                    let (current, previous) = (contract::V1BETA2, contract::V1BETA1);
                    format!(
                        "the CRD {name} is not a Cluster API provider's CRD: it has neither the label \
                         {current} nor {previous}"
                    )
                })?;
        let version = listed
            .split('_')
            .filter(|listed| self.serves(listed))
            .max_by_key(|version| Version::parse(version).priority())
            .ok_or_else(|| format!("the CRD {name} serves none of the versions in its label {label}"))?;
        Ok((self.in_version(version)?, contract))
    }

    pub(super) fn in_version(&self, version: &str) -> Result<ApiResource, String> {
        let (name, Spec { group, names, scope, .. }) = (self.name_any(), &self.spec);
        if scope != "Namespaced" {
            return Err(format!("the CRD {name} is not namespaced"));
        }
        if !self.serves(version) {
            return Err(format!("the CRD {name} does not serve the version {version}"));
        }
        Ok(ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(group, version, &names.kind),
            &names.plural,
        ))
    }

    pub(super) fn has_status_versions(&self) -> bool {
        let field = |it: &CrdVersion| {
            it.schema.root.properties.as_ref()?.status.as_ref()?.properties.as_ref()?.versions
        };
        self.spec.versions.iter().any(|version| field(version).is_some())
    }

    fn serves(&self, version: &str) -> bool {
        self.spec.versions.iter().any(|it| it.served && it.name == version)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn resolve(labels: &Value) -> Result<(String, Contract), String> {
        let versions = [("v1alpha4", true), ("v1beta1", true), ("v1beta10", true), ("v1", false)]
            .map(|(name, served)| json!({"name": name, "served": served}));
        let spec = json!({"group": "g", "names": {"kind": "K", "plural": "ks"}, "scope": "Namespaced", "versions": versions});
        let crd: Crd = serde_json::from_value(json!({"metadata": {"labels": labels}, "spec": spec})).unwrap();
        crd.resolve().map(|(resource, contract)| (resource.version, contract))
    }

    #[test]
    fn takes_the_newest_contract_at_its_highest_served_version() {
        let previous = json!({contract::V1BETA1: "v1beta10_v1_v1beta1"});
        assert_eq!(resolve(&previous), Ok(("v1beta10".into(), Contract::V1Beta1)));
        let both = json!({contract::V1BETA1: "v1beta1", contract::V1BETA2: "v1alpha4"});
        assert_eq!(resolve(&both), Ok(("v1alpha4".into(), Contract::V1Beta2)));
    }

    #[test]
    fn says_why_a_crd_cannot_be_used() {
        assert!(resolve(&json!({})).unwrap_err().contains("neither the label"));
        assert!(resolve(&json!({contract::V1BETA2: "v1"})).unwrap_err().contains("serves none"));
    }
}
