use std::{borrow::Cow, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, ObjectMeta},
    core::NamespaceResourceScope,
};
use machinist_api::{
    MachineSet, Name, ProviderId,
    cluster::FailureDomain,
    condition::{Truth, reasons, types},
    keys,
    machine::{Address, CLUSTER_UID},
};
use machinist_runtime::{meta::MetaExt, text::join_first_few};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Contract, raw_json::RawJson};
use crate::{index::Key, reconcile::result::ConditionValue};

/// An object of a kind that is known only at run time. A provider may put any value in any field, so each
/// field is decoded separately. A value that the schema of a Machine or a Cluster would reject is treated as
/// unset.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub(crate) struct ProviderObject {
    pub metadata: ObjectMeta,
    pub spec: RawJson,
    pub status: RawJson,
}

/// The boolean status fields by which a provider reports that its object is initialized.
#[derive(Clone, Copy)]
pub(crate) enum ContractFlag {
    Provisioned,
    DataSecretCreated,
    ControlPlaneInitialized,
}

impl ProviderObject {
    pub(super) fn keys(&self) -> Vec<Key> {
        let is_adopted =
            self.controller().is_some_and(|it| Some(&it.uid) == self.labels().get(keys::KEPT_FOR));
        let cluster = self.labels().get(keys::CLUSTER_NAME).filter(|_| is_adopted);
        let cluster = cluster.map(|cluster| Key::Cluster(Name::of(self).sibling(cluster)));
        self.owning_sets().map(|owner| Key::Owner(owner.uid.clone())).chain(cluster).collect()
    }

    pub(crate) fn has_flag(&self, flag: ContractFlag, contract: Contract) -> bool {
        let path = match (contract, flag) {
            (Contract::V1Beta2, ContractFlag::Provisioned) => "/initialization/provisioned",
            (Contract::V1Beta2, ContractFlag::DataSecretCreated) => "/initialization/dataSecretCreated",
            (Contract::V1Beta2, ContractFlag::ControlPlaneInitialized) => {
                "/initialization/controlPlaneInitialized"
            }
            (Contract::V1Beta1, ContractFlag::Provisioned | ContractFlag::DataSecretCreated) => "/ready",
            (Contract::V1Beta1, ContractFlag::ControlPlaneInitialized) => "/initialized",
        };
        self.status.to_value().pointer(path) == Some(&Value::Bool(true))
    }

    /// The owner references to MachineSets. A MachineSet owns an object that it cloned from a template until
    /// the Machine adopts the object.
    pub(crate) fn owning_sets(&self) -> impl Iterator<Item = &OwnerReference> {
        self.owner_references().iter().filter(|owner| owner.kind == MachineSet::kind(&()))
    }

    pub(crate) fn provider_id(&self) -> Option<ProviderId> {
        text(self.spec.to_value().get("providerID"), ProviderId::MAX_LENGTH).and_then(ProviderId::new)
    }

    /// Why a missing Node proves nothing for an object without a [cluster UID](Self::cluster_uid): the kubeconfig may
    /// lead to another cluster than the one that has the Node.
    pub(crate) const UNKNOWN_CLUSTER: &str =
        "no Node was found, but it is not known which cluster the instance joined";

    /// The UID of the cluster that the instance was created for, if that cluster could be reached.
    pub(crate) fn cluster_uid(&self) -> Option<&str> {
        self.annotations().get(CLUSTER_UID).map(String::as_str)
    }

    pub(crate) fn addresses(&self) -> Vec<Address> {
        let status = self.status.to_value();
        let addresses =
            list(status.get("addresses")).filter_map(|address| Address::deserialize(address).ok());
        addresses
            .filter(|it| (1..=Address::MAX_LENGTH).contains(&it.address.len()))
            .take(Address::MAX_COUNT)
            .collect()
    }

    /// Reads the failure domain from the status, or from the spec, where older providers report it.
    pub(crate) fn failure_domain(&self) -> Option<String> {
        [&self.status, &self.spec]
            .into_iter()
            .find_map(|part| text(part.to_value().get("failureDomain"), FailureDomain::MAX_NAME_LENGTH))
    }

    /// Reads `status.failureDomains`, which is a list in the v1beta2 contract and a map by name in v1beta1.
    pub(crate) fn failure_domains(&self) -> Vec<FailureDomain> {
        let status = self.status.to_value();
        let field = status.get("failureDomains");
        let listed = list(field).filter_map(|domain| Some((domain.get("name")?.as_str()?, domain)));
        let mapped = field
            .and_then(Value::as_object)
            .into_iter()
            .flatten()
            .map(|(name, domain)| (name.as_str(), domain));
        let by_name: std::collections::BTreeMap<_, _> = listed.chain(mapped).collect();
        let valid = by_name
            .into_iter()
            .filter(|(name, _)| (1..=FailureDomain::MAX_NAME_LENGTH).contains(&name.len()));
        let domains = valid.map(|(name, domain)| FailureDomain {
            name: name.into(),
            control_plane: domain.get("controlPlane").and_then(Value::as_bool),
            attributes: domain
                .get("attributes")
                .and_then(|it| Deserialize::deserialize(it).ok())
                .unwrap_or_default(),
        });
        domains.take(FailureDomain::MAX_COUNT).collect()
    }

    pub(crate) fn data_secret_name(&self) -> Option<String> {
        text(self.status.to_value().get("dataSecretName"), 253)
    }

    /// Copies the object's condition of this type, to be set on the object's owner. If the condition has no
    /// valid reason, the copy gets `true_reason` or `other_reason`, depending on its status.
    pub(crate) fn mirror(
        &self,
        type_: &str,
        true_reason: &str,
        other_reason: &str,
    ) -> Option<ConditionValue> {
        let reported = self.status.to_value();
        let condition =
            list(reported.get("conditions")).find(|it| it.get("type").is_some_and(|it| it == type_))?;
        let field = |name| condition.get(name).and_then(Value::as_str).unwrap_or_default();
        let Some(status) = condition.get("status").and_then(|status| Truth::deserialize(status).ok()) else {
            let message =
                format!("the {type_} condition of {} has the status {:?}", self.name_any(), field("status"));
            return Some(ConditionValue::unknown(reasons::INVALID_CONDITION_REPORTED, message));
        };
        let (reason, message) = (field("reason"), field("message"));
        let is_valid_reason = reason.len() <= 1024
            && reason.starts_with(|c: char| c.is_ascii_alphabetic())
            && reason.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        Some(if is_valid_reason {
            ConditionValue::new(status, reason, message)
        } else {
            let parts: Vec<_> = [reason, message].into_iter().filter(|parts| !parts.is_empty()).collect();
            ConditionValue::new(
                status,
                if status == Truth::True { true_reason } else { other_reason },
                parts.join(": "),
            )
        })
    }

    /// The readiness to show on the object's owner. It comes from the first of these that is set: the
    /// object's terminal failure, its `Ready` condition, and `is_initialized`.
    pub(crate) fn readiness(
        &self,
        is_initialized: bool,
        not_ready_message: impl AsRef<str>,
    ) -> ConditionValue {
        let mirrored = self.mirror(types::READY, reasons::READY, reasons::NOT_READY);
        // Some providers do not clear the failure fields when they recover, so `Ready=True` overrides those
        // fields.
        let failure =
            self.failure().filter(|_| mirrored.as_ref().is_none_or(|ready| ready.status != Truth::True));
        failure
            .map(|failure| ConditionValue::no(reasons::TERMINAL_FAILURE, failure))
            .or(mirrored)
            .unwrap_or_else(|| {
                if is_initialized {
                    ConditionValue::yes(reasons::READY)
                } else {
                    ConditionValue::no(reasons::NOT_READY, not_ready_message)
                }
            })
    }

    /// The object's `failureReason` and `failureMessage`. In the provider contract, they mean that the
    /// provider has stopped retrying.
    fn failure(&self) -> Option<String> {
        let status = self.status.to_value();
        let part = |name| {
            let places = [Some(&status), status.pointer("/deprecated/v1beta1")];
            places.into_iter().find_map(|status| text(status?.get(name), usize::MAX))
        };
        [part("failureReason"), part("failureMessage")]
            .into_iter()
            .flatten()
            .reduce(|all, it| format!("{all}: {it}"))
    }

    /// For an object that is being deleted: a message with its finalizers, its conditions and its failure.
    pub(crate) fn deletion_blockers(&self) -> String {
        let status = self.status.to_value();
        let conditions = list(status.get("conditions")).filter_map(|condition| {
            let field = |name| condition.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());
            let why: Vec<_> = ["reason", "message"].into_iter().filter_map(field).collect();
            // Skip a condition that is True and has no message, because it explains nothing.
            (field("status") != Some("True") || field("message").is_some()).then_some(format!(
                "{}={} ({})",
                field("type")?,
                field("status")?,
                why.join(": ")
            ))
        });
        let reported = join_first_few(conditions.chain(self.failure()), "; ");
        let reported =
            if reported.is_empty() { reported } else { format!("; its status reports: {reported}") };
        format!("it still has the finalizers {}{reported}", self.finalizers().join(", "))
    }
}

fn text(field: Option<&Value>, max_length: usize) -> Option<String> {
    field?.as_str().filter(|text| (1..=max_length).contains(&text.len())).map(Into::into)
}

fn list(field: Option<&Value>) -> impl Iterator<Item = &Value> {
    field.and_then(Value::as_array).into_iter().flatten()
}

impl Resource for ProviderObject {
    type DynamicType = Arc<ApiResource>;
    type Scope = NamespaceResourceScope;

    fn kind(resource: &Arc<ApiResource>) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &Arc<ApiResource>) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &Arc<ApiResource>) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &Arc<ApiResource>) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with_status(status: Value) -> ProviderObject {
        ProviderObject { status: status.into(), ..ProviderObject::default() }
    }

    #[test]
    fn a_mirrored_condition_always_has_a_valid_reason_and_status() {
        for (condition, expected) in [
            (json!({"status": "True"}), ConditionValue::yes("Ready")),
            (
                json!({"status": "False", "reason": "Quota", "message": "full"}),
                ConditionValue::no("Quota", "full"),
            ),
            (
                json!({"status": "False", "reason": "no room", "message": "full"}),
                ConditionValue::no("NotReady", "no room: full"),
            ),
        ] {
            let mut condition = condition;
            condition["type"] = json!("Ready");
            assert_eq!(with_status(json!({"conditions": [condition]})).readiness(false, ""), expected);
        }
        let invalid = with_status(json!({"conditions": [{"type": "Ready", "status": 7}]}));
        assert_eq!(invalid.readiness(true, "").reason, "InvalidConditionReported");
    }

    #[test]
    fn a_failure_is_terminal_unless_the_ready_condition_is_true() {
        for (ready, reason) in [("False", "TerminalFailure"), ("True", "Ready")] {
            let status = json!({"conditions": [{"type": "Ready", "status": ready}], "deprecated": {"v1beta1": {"failureMessage": "no"}}});
            assert_eq!(with_status(status).readiness(true, "").reason, reason);
        }
    }

    #[test]
    fn reads_failure_domains_from_a_list_or_a_map() {
        let listed =
            with_status(json!({"failureDomains": [{"name": "b"}, {"name": "a", "controlPlane": true}, 7]}));
        let mapped = with_status(json!({"failureDomains": {"a": {"controlPlane": true}, "b": {}, "": {}}}));
        assert_eq!(
            json!(listed.failure_domains()),
            json!([{"name": "a", "controlPlane": true}, {"name": "b"}])
        );
        assert_eq!(listed.failure_domains(), mapped.failure_domains());
    }
}
