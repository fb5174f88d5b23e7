//! What was read from a cluster or from manifests, and what could not be read.

use std::{fmt, path::PathBuf, rc::Rc};

use machinist_api::Time;
use serde::Serialize;
use serde_json::Value;

use super::{
    kinds::{CRD, Kind},
    metrics::Usage,
};

#[derive(Default)]
pub(super) struct Input {
    /// Only the objects of kinds that a rule is about.
    pub objects: Vec<Object>,
    /// The number of all objects that were read.
    pub count: usize,
    pub unread: Vec<Unread>,
    /// What was left out on purpose.
    pub notes: Vec<String>,
    /// `None` for manifests.
    pub server: Option<Server>,
}

/// What only a cluster can tell.
#[derive(Default)]
pub(super) struct Server {
    /// Each core kind that the API server serves, with each of its versions, newest first.
    pub served: Vec<(Kind, &'static str)>,
    /// The core kinds that are known to have no object in any namespace.
    pub empty: Vec<Kind>,
    pub usage: Vec<Usage>,
    pub kubectl_flags: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Unread {
    pub what: String,
    pub why: String,
}

pub(super) struct Object {
    pub kind: Kind,
    pub json: Value,
    /// `None` for an object from a cluster.
    pub origin: Option<Origin>,
}

/// Where in the manifests an object is.
#[derive(Clone)]
pub(super) struct Origin {
    pub file: Rc<File>,
    /// The first line of the document.
    pub line: usize,
    /// The position in a list, from 1.
    pub item: Option<usize>,
    /// Whether the document has a placeholder without a default.
    pub has_unknown_values: bool,
}

#[derive(Default)]
pub(super) struct File {
    /// `None` for standard input.
    pub path: Option<PathBuf>,
    pub has_placeholders: bool,
}

impl Input {
    pub(super) fn add(&mut self, mut json: Value, origin: Option<Origin>) {
        self.count += 1;
        let Some(kind) = Kind::find(group_and_version(json.text("/apiVersion")).0, json.text("/kind")) else {
            return;
        };
        // No rule reads a schema or the fields of a manager, and they are most of an object's size.
        let (list, large) =
            if kind == CRD { ("/spec/versions", "schema") } else { ("/metadata/managedFields", "fieldsV1") };
        let entries = json.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        entries.filter_map(Value::as_object_mut).for_each(|entry| drop(entry.remove(large)));
        self.objects.push(Object { kind, json, origin });
    }

    pub(super) fn cannot_read(&mut self, what: impl fmt::Display, why: impl fmt::Display) {
        self.unread.push(Unread { what: what.to_string(), why: why.to_string() });
    }

    pub(super) fn all(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(move |object| object.kind == kind)
    }
}

impl Server {
    pub(super) fn serves(&self, kind: Kind, version: &str) -> bool {
        self.served.iter().any(|it| it.0 == kind && it.1 == version)
    }

    pub(super) fn newest(&self, kind: Kind) -> Option<&'static str> {
        self.served.iter().find(|it| it.0 == kind).map(|it| it.1)
    }

    /// Whether programs can choose between a version that machinist serves and one that it does not.
    pub(super) fn has_old_and_new(&self) -> bool {
        self.served.iter().any(|(kind, version)| {
            kind.drops(version) && self.newest(*kind).is_some_and(|newest| !kind.drops(newest))
        })
    }
}

impl Object {
    pub(super) fn name(&self) -> &str {
        self.json.text("/metadata/name")
    }

    pub(super) fn namespace(&self) -> &str {
        self.json.text("/metadata/namespace")
    }

    pub(super) fn version(&self) -> &str {
        group_and_version(self.json.text("/apiVersion")).1
    }

    pub(super) fn label(&self, key: &str) -> Option<&str> {
        self.json.pointer("/metadata/labels")?.get(key).map(|it| it.text(""))
    }

    pub(super) fn annotation(&self, key: &str) -> Option<&str> {
        self.json.pointer("/metadata/annotations")?.get(key).map(|it| it.text(""))
    }

    /// The name of the object's owner of this kind.
    pub(super) fn owner(&self, kind: Kind) -> Option<&str> {
        let owner = self.json.items("/metadata/ownerReferences").iter().find(|owner| {
            owner.text("/kind") == kind.name && group_and_version(owner.text("/apiVersion")).0 == kind.group
        });
        owner.map(|owner| owner.text("/name"))
    }
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.path {
            Some(path) => path.display().fmt(f),
            None => f.write_str("standard input"),
        }
    }
}

pub(super) fn group_and_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// Reads fields by JSON pointer. A field of another type counts as absent.
pub(super) trait Fields {
    fn text(&self, pointer: &str) -> &str;
    fn items(&self, pointer: &str) -> &[Value];

    fn time(&self, pointer: &str) -> Option<Time> {
        self.text(pointer).to_owned().try_into().ok()
    }
}

impl Fields for Value {
    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }
}
