//! The rules. They read objects as JSON, so they work on every version and on incomplete manifests.

mod clients;
mod features;
mod installation;
mod kubeconfigs;
mod machines;
mod versions;

use machinist_api::Time;

use super::{
    finding::{Finding, Findings},
    input::Input,
};

pub(super) fn apply(input: &Input, now: Time) -> Vec<Finding> {
    let mut findings = Findings::default();
    versions::check(input, &mut findings);
    installation::check(input, &mut findings);
    clients::check(input, now, &mut findings);
    features::check(input, &mut findings);
    kubeconfigs::check(input, &mut findings);
    machines::check(input, now, &mut findings);
    findings.into_sorted()
}

#[cfg(test)]
mod testing {
    use serde_json::{Value, json};

    use super::*;
    use crate::check::{
        input::{Origin, Server},
        kinds::{CORE_KINDS, Kind},
    };

    pub(super) const NOW: &str = "2026-06-10T12:00:00Z";

    /// An object in v1beta2 in the namespace `ns`, with `fields` added to it and to its metadata.
    pub(super) fn object(kind: Kind, name: &str, mut fields: Value) -> Value {
        let api_version = if kind.group.is_empty() { "v1".into() } else { format!("{}/v1beta2", kind.group) };
        fields.as_object_mut().unwrap().entry("apiVersion").or_insert(api_version.into());
        fields["kind"] = json!(kind.name);
        fields["metadata"]["name"] = json!(name);
        fields["metadata"]["namespace"] = json!("ns");
        fields
    }

    /// A cluster that serves every core kind in these versions.
    pub(super) fn cluster(versions: &[&'static str], objects: impl IntoIterator<Item = Value>) -> Input {
        let served = CORE_KINDS.iter().flat_map(|kind| versions.iter().map(|it| (*kind, *it))).collect();
        let mut input = Input { server: Some(Server { served, ..Server::default() }), ..Input::default() };
        for object in objects {
            input.add(object, None);
        }
        input
    }

    pub(super) fn upstream(objects: impl IntoIterator<Item = Value>) -> Input {
        cluster(&["v1beta2", "v1beta1"], objects)
    }

    pub(super) fn manifests(objects: impl IntoIterator<Item = Value>) -> Input {
        let mut input = Input::default();
        for object in objects {
            input.add(
                object,
                Some(Origin { file: std::rc::Rc::default(), line: 1, item: None, has_unknown_values: false }),
            );
        }
        input
    }

    pub(super) fn findings(input: &Input) -> Vec<Finding> {
        apply(input, NOW.to_owned().try_into().unwrap())
    }

    /// The IDs of the findings, joined by spaces.
    pub(super) fn ids(input: &Input) -> String {
        findings(input).iter().map(|it| it.rule.id).collect::<Vec<_>>().join(" ")
    }
}
