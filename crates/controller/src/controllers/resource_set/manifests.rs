//! Reads the objects in a resource's values. An error never quotes the text, which may be from a Secret.

use std::fmt;

use serde::Deserialize;
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, options};

use super::sources::Content;

/// Other objects may need these, so they are created first, in this order.
const FIRST_KINDS: [&str; 9] = [
    "Namespace",
    "CustomResourceDefinition",
    "StorageClass",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Secret",
    "ConfigMap",
    "ServiceAccount",
    "LimitRange",
];

#[derive(Debug)]
pub(super) struct Manifest {
    pub header: Header,
    pub fields: Map<String, Value>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Header {
    pub api_version: String,
    pub kind: String,
    pub metadata: Metadata,
}

#[derive(Debug, Deserialize)]
pub(super) struct Metadata {
    pub name: String,
    namespace: Option<String>,
}

impl Header {
    /// The namespace for a kind that has one.
    pub(super) fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().filter(|it| !it.is_empty()).unwrap_or("default")
    }

    fn fits_in_url(&self) -> bool {
        self.api_version.splitn(2, '/').chain([self.namespace(), &self.metadata.name]).all(|part| {
            !["", ".", ".."].contains(&part)
                && part.chars().all(|c| c.is_ascii_graphic() && !"/%?#".contains(c))
        })
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.metadata.name)
    }
}

/// The objects, in the order in which to create them. Fails if any of them cannot be read.
pub(super) fn parse(content: &Content) -> Result<Vec<Manifest>, String> {
    let mut manifests = Vec::new();
    for (key, text) in &content.0 {
        // As kubectl reads YAML. File modes are often written as 0644.
        let options = options! { legacy_octal_numbers: true, duplicate_keys: DuplicateKeyPolicy::LastWins };
        let documents: Result<Vec<Value>, _> =
            serde_saphyr::read_with_options(&mut text.as_slice(), options).collect();
        let documents = documents.map_err(|error| {
            let line = error.location().map(|it| format!(", at line {}", it.line())).unwrap_or_default();
            format!("the value of {key} is not valid YAML or JSON{line}")
        })?;
        for (index, object) in documents.into_iter().flat_map(objects_in).enumerate() {
            manifests.push(manifest(object).map_err(|why| format!("object {} in {key} {why}", index + 1))?);
        }
    }
    if manifests.is_empty() {
        return Err("its data has no objects".into());
    }
    manifests
        .sort_by_key(|it| FIRST_KINDS.iter().position(|kind| *kind == it.header.kind).unwrap_or(usize::MAX));
    Ok(manifests)
}

/// A document is one object, an array of objects, a `List`, or empty.
fn objects_in(mut document: Value) -> Vec<Value> {
    let is_list = document.get("kind").and_then(Value::as_str).is_some_and(|kind| kind.ends_with("List"));
    if let Some(items) = document.get_mut("items").filter(|_| is_list) {
        document = items.take();
    }
    match document {
        Value::Null => Vec::new(),
        Value::Array(objects) => objects,
        object => vec![object],
    }
}

fn manifest(object: Value) -> Result<Manifest, &'static str> {
    let (Ok(header), Value::Object(fields)) = (Header::deserialize(&object), object) else {
        return Err("needs apiVersion, kind and metadata.name");
    };
    if !header.fits_in_url() {
        return Err("has an apiVersion, a name or a namespace that is not valid");
    }
    Ok(Manifest { header, fields })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<Vec<Manifest>, String> {
        parse(&Content([("k".into(), text.into())].into()))
    }

    #[test]
    fn reads_what_kubectl_reads() {
        let pod = r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "mode": 420}"#;
        let yaml = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: q\n  name: p\nmode: 0644\n";
        for text in [
            pod.to_owned(),
            format!("[\n\t{pod}\n]"),
            format!("apiVersion: v1\nkind: List\nitems:\n- {pod}"),
            format!("# Comment\n---\n---\n{yaml}---\n# Nothing\n"),
            format!("\u{feff}{}", yaml.replace('\n', "\r\n")),
        ] {
            let objects: Vec<_> =
                parsed(&text).unwrap().into_iter().map(|it| Value::from(it.fields)).collect();
            assert_eq!(objects, [pod.parse::<Value>().unwrap()], "{text}");
        }
    }

    #[test]
    fn reads_utf_16() {
        let text = "\u{feff}{apiVersion: v1, kind: Pod, metadata: {name: p}}";
        let content =
            Content([("k".into(), text.encode_utf16().flat_map(u16::to_le_bytes).collect())].into());
        assert_eq!(parse(&content).unwrap()[0].header.to_string(), "Pod p");
    }

    #[test]
    fn what_others_need_comes_first() {
        let kinds = ["Pod", "ServiceAccount", "DaemonSet", "Namespace"];
        let text = kinds
            .map(|kind| format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: x}}}}"))
            .join("\n---\n");
        let order: Vec<_> = parsed(&text).unwrap().into_iter().map(|it| it.header.kind).collect();
        assert_eq!(order, ["Namespace", "ServiceAccount", "Pod", "DaemonSet"]);
    }

    #[test]
    fn an_error_says_where_it_is_and_quotes_nothing() {
        let invalid = "object 1 in k has an apiVersion, a name or a namespace that is not valid";
        for (text, expected) in [
            ("a: 1\npassword: [hunter2\nb: }", "the value of k is not valid YAML or JSON, at line 3"),
            ("password: hunter2", "object 1 in k needs apiVersion, kind and metadata.name"),
            ("# Nothing", "its data has no objects"),
            ("{apiVersion: v1, kind: Pod, metadata: {name: a/../b}}", invalid),
            ("{apiVersion: a/../v1, kind: Pod, metadata: {name: a}}", invalid),
            ("{apiVersion: v1, kind: Pod, metadata: {name: a, namespace: 'b?c'}}", invalid),
        ] {
            assert_eq!(parsed(text).unwrap_err(), expected);
        }
    }
}
