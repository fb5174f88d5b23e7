//! Findings: a rule, with all the objects that it applies to, and the commands that fix them.

use std::collections::BTreeMap;

use machinist_api::Name;
use machinist_runtime::meta::is_valid_name;
use serde::Serialize;

use super::input::{Input, Object};
use crate::text::shell_command;

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Severity {
    Blocks,
    Changes,
}

#[derive(Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(super) struct Rule {
    pub severity: Severity,
    pub id: &'static str,
    /// What would happen.
    pub effect: &'static str,
    pub fix: &'static str,
}

#[derive(Serialize)]
pub(super) struct Finding {
    #[serde(flatten)]
    pub rule: &'static Rule,
    pub objects: Vec<Subject>,
}

/// One object of a finding. A finding about a whole kind has no name.
#[derive(Default, Serialize)]
pub(super) struct Subject {
    pub kind: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item: Option<usize>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// Quoted for a POSIX shell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

#[derive(Default)]
pub(super) struct Findings(BTreeMap<&'static Rule, Vec<Subject>>);

impl Findings {
    pub(super) fn add(
        &mut self,
        rule: &'static Rule,
        object: &Object,
        detail: &str,
        command: Option<String>,
    ) {
        let origin = object.origin.as_ref();
        let subject = Subject {
            kind: object.kind.name,
            namespace: object.namespace().into(),
            name: object.name().into(),
            file: origin.map(|it| it.file.to_string()),
            line: origin.map(|it| it.line),
            item: origin.and_then(|it| it.item),
            detail: detail.into(),
            command,
        };
        self.0.entry(rule).or_default().push(subject);
    }

    pub(super) fn add_for_kind(&mut self, rule: &'static Rule, kind: &'static str, detail: String) {
        self.0.entry(rule).or_default().push(Subject { kind, detail, ..Subject::default() });
    }

    /// The findings that block come first.
    pub(super) fn into_sorted(self) -> Vec<Finding> {
        self.0.into_iter().map(|(rule, objects)| Finding { rule, objects }).collect()
    }
}

/// Returns `None` for manifests, where the fix is to edit a file.
pub(super) fn kubectl(input: &Input, args: &[&str]) -> Option<String> {
    let flags = input.server.as_ref()?.kubectl_flags.iter().map(String::as_str);
    shell_command(["kubectl"].into_iter().chain(flags).chain(args.iter().copied()))
}

/// A command for a namespaced object. Returns `None` for an invalid name, which kubectl could read as a flag.
pub(super) fn kubectl_on(input: &Input, verb: &str, object: &Object, args: &[&str]) -> Option<String> {
    let (resource, name, namespace) = (object.kind.resource(), object.name(), object.namespace());
    let args = [&[verb, &resource, name, "-n", namespace], args].concat();
    kubectl(input, &args).filter(|_| is_valid_name(&Name::new(namespace, name)))
}
