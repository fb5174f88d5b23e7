//! Compares machinist's CRD schemas with upstream's. Any object that upstream accepts must also be accepted
//! by machinist, with no field pruned.

use std::fs;

use machinist_sandbox::Tools;
use serde_json::{Value, json};

const GROUPS: [&str; 3] = ["cluster.x-k8s.io", "addons.cluster.x-k8s.io", "ipam.cluster.x-k8s.io"];

/// The fields that Cluster API v1.14 adds.
const NEWER_FIELDS: [&str; 4] =
    [".versions", ".upgradePlan", ".waitForPreDrainHookStartTime", ".waitForPreTerminateHookStartTime"];

fn upstream_crd(name: &str) -> Value {
    let tools = Tools::from_env().unwrap();
    let files = fs::read_dir(tools.upstream_crds().expect("set UPSTREAM_CRDS and run hack/test")).unwrap();
    files
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "yaml"))
        .map(|path| serde_saphyr::from_str::<Value>(&fs::read_to_string(path).unwrap()).unwrap())
        .find(|crd| crd["metadata"]["name"] == name)
        .unwrap_or_else(|| panic!("the upstream CRD {name} was not found"))
}

fn v1beta2(crd: &Value) -> &Value {
    crd["spec"]["versions"].as_array().unwrap().iter().find(|version| version["name"] == "v1beta2").unwrap()
}

/// Adds to `mismatches` each way in which `ours` is stricter than `theirs`, or prunes or merges differently.
fn compare(path: &str, ours: &Value, theirs: &Value, mismatches: &mut Vec<String>) {
    let list = |schema: &Value, key: &str| schema[key].as_array().cloned().unwrap_or_default();
    let mut report = |what: &str| mismatches.push(format!("{path}: {what}"));
    if theirs.is_null() && NEWER_FIELDS.iter().any(|field| path.ends_with(field)) {
        return;
    }
    if ours["type"] != theirs["type"] {
        return report("is missing, or has another type");
    }
    if ours["x-kubernetes-preserve-unknown-fields"] == true {
        return;
    }
    for (key, sign) in ["maxLength", "maxItems", "maximum"]
        .map(|key| (key, 1.0))
        .into_iter()
        .chain(["minLength", "minItems", "minimum", "minProperties"].map(|key| (key, -1.0)))
    {
        if ours[key]
            .as_f64()
            .is_some_and(|ours| theirs[key].as_f64().is_none_or(|theirs| ours * sign < theirs * sign))
        {
            report(key);
        }
    }
    if !list(ours, "required").iter().all(|field| list(theirs, "required").contains(field)) {
        report("required");
    }
    if ours["enum"].is_array()
        && (theirs["enum"].is_null()
            || !list(theirs, "enum").iter().all(|it| list(ours, "enum").contains(it)))
    {
        report("enum");
    }
    // The patterns must be equal, except for parentheses and backslashes.
    let pattern =
        |schema: &Value| schema["pattern"].as_str().map(|pattern| pattern.replace(['(', ')', '\\'], ""));
    if pattern(ours).is_some() && pattern(ours) != pattern(theirs) {
        report("pattern");
    }
    for key in ["format", "x-kubernetes-list-type", "x-kubernetes-list-map-keys", "additionalProperties"] {
        if ours[key] != theirs[key] {
            report(key);
        }
    }
    // machinist's schemas also have the defaults of upstream's webhooks.
    if theirs.get("default").is_some_and(|default| *default != ours["default"]) {
        report("default");
    }
    let fields = |schema: &Value| {
        schema["properties"].as_object().into_iter().flat_map(|it| it.keys().cloned()).collect::<Vec<_>>()
    };
    for field in fields(ours).into_iter().chain(fields(theirs)).collect::<std::collections::BTreeSet<_>>() {
        if !(path.is_empty() && ["apiVersion", "kind", "metadata"].contains(&&*field)) {
            compare(
                &format!("{path}.{field}"),
                &ours["properties"][&field],
                &theirs["properties"][&field],
                mismatches,
            );
        }
    }
    if theirs["items"].is_object() {
        compare(&format!("{path}[]"), &ours["items"], &theirs["items"], mismatches);
    }
}

#[test]
fn crd_schemas_have_the_upstream_fields_and_are_not_stricter() {
    let shared = machinist_api::crds().into_iter().filter(|crd| GROUPS.contains(&&*crd.spec.group));
    let shared: Vec<_> = shared.map(|crd| json!(crd)).collect();
    assert_eq!(shared.len(), 11);
    for ours in shared {
        let name = ours["metadata"]["name"].as_str().unwrap();
        let theirs = upstream_crd(name);
        for key in ["kind", "plural", "singular", "shortNames", "categories"] {
            assert_eq!(ours["spec"]["names"][key], theirs["spec"]["names"][key], "{name}: {key}");
        }
        let (ours, theirs, mut mismatches) = (v1beta2(&ours), v1beta2(&theirs), Vec::new());
        let subresources = |version: &Value| version["subresources"].as_object().cloned().unwrap_or_default();
        assert_eq!(subresources(ours), subresources(theirs), "{name}");
        compare(
            "",
            &ours["schema"]["openAPIV3Schema"],
            &theirs["schema"]["openAPIV3Schema"],
            &mut mismatches,
        );
        assert_eq!(mismatches, [""; 0], "{name}");
    }
}
