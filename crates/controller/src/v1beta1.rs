//! Converts v1beta1 objects to v1beta2 as they are read. A companion needs this if the installed Cluster API
//! serves only v1beta1.
//!
//! Only the fields that the `unregistered` controller and `machinist status` read are converted. Writes need
//! no conversion, because the fields that are written are the same in both versions.

use std::{collections::BTreeMap, io};

use futures::TryStreamExt;
use http::{Request, Uri};
use http_body_util::{BodyExt, Either, StreamBody};
use hyper::body::{Bytes, Frame};
use kube::{Client, client::Body};
use machinist_api::{
    cluster,
    condition::types,
    machine::{self, Address},
};
use serde::Deserialize;
use serde_json::{
    Map, Value, json,
    value::{RawValue, to_raw_value},
};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};
use tower::{BoxError, service_fn};

pub(crate) const API_VERSION: &str = "cluster.x-k8s.io/v1beta1";

/// Wraps `client` so that it sends each v1beta2 request to the v1beta1 path, and converts the response.
pub(crate) fn client(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let call =
        move |mut request: Request<Body>| {
            let client = client.clone();
            async move {
                let uri = request.uri().to_string();
                let Some(rest) = uri.strip_prefix("/apis/cluster.x-k8s.io/v1beta2/") else {
                    return Ok::<_, BoxError>(client.send(request).await?.map(Either::Left));
                };
                *request.uri_mut() = format!("/apis/{API_VERSION}/{rest}").parse::<Uri>()?;
                Ok(client.send(request).await?.map(|body| {
                    // An object, a list and a watch event are each one line.
                    let bytes = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
                    let lines = FramedRead::new(bytes, LinesCodec::new());
                    Either::Right(StreamBody::new(lines.map_ok(|line| {
                        Frame::data(Bytes::from(convert_response(&line).unwrap_or(line) + "\n"))
                    })))
                }))
            }
        };
    Client::new(service_fn(call), namespace)
}

/// Converts the objects in a list, the object in a watch event, or a single object.
fn convert_response(line: &str) -> Option<String> {
    let convert = |object: Box<RawValue>| {
        convert_object(object.get()).and_then(|new| RawValue::from_string(new).ok()).unwrap_or(object)
    };
    let mut fields: BTreeMap<String, Box<RawValue>> = serde_json::from_str(line).ok()?;
    if let Some(items) = fields.get_mut("items") {
        let old: Vec<Box<RawValue>> = serde_json::from_str(items.get()).ok()?;
        *items = to_raw_value(&old.into_iter().map(convert).collect::<Vec<_>>()).ok()?;
    } else if let Some(object) = fields.get_mut("object") {
        *object = convert(object.clone());
    } else {
        return convert_object(line);
    }
    serde_json::to_string(&fields).ok()
}

/// Converts an object to v1beta2. Returns `None` if it is not a v1beta1 object of a supported kind.
fn convert_object(text: &str) -> Option<String> {
    // The API server sorts the keys of a custom resource, so `apiVersion` comes first. Other objects can
    // therefore be skipped without being parsed.
    text.strip_prefix(r#"{"apiVersion":""#)?.strip_prefix(API_VERSION)?.strip_prefix('"')?;
    let old: Value = serde_json::from_str(text).ok()?;
    let field = |path| old.pointer(path);
    let (spec, mut status) = match field("/kind")?.as_str()? {
        "Cluster" => (
            json!({"paused": field("/spec/paused")}),
            json!({
                "initialization": {"infrastructureProvisioned": field("/status/infrastructureReady")},
                "phase": field("/status/phase").filter(|phase| cluster::Phase::deserialize(*phase).is_ok()),
            }),
        ),
        "Machine" => (machine_spec(field("/spec")), machine_status(field("/status"))),
        "MachineSet" | "MachineDeployment" => (group_spec(field("/spec")), group_status(field("/status"))),
        _ => return None,
    };
    status.as_object_mut()?.insert("conditions".into(), conditions(field("/status")).into());
    let mut new = without_nulls(json!({"spec": spec, "status": status}));
    // kube cannot decode a watch's bookmark without `apiVersion` and `kind`.
    for key in ["apiVersion", "kind", "metadata"] {
        new.as_object_mut()?.insert(key.into(), old.get(key)?.clone());
    }
    Some(new.to_string())
}

fn group_spec(spec: Option<&Value>) -> Value {
    let field = |path| spec?.pointer(path);
    json!({
        "clusterName": field("/clusterName"),
        "replicas": field("/replicas"),
        "selector": field("/selector"),
        "paused": field("/paused"),
        "rollout": {"after": field("/rolloutAfter")},
        "template": {"metadata": field("/template/metadata"), "spec": machine_spec(field("/template/spec"))},
    })
}

fn group_status(status: Option<&Value>) -> Value {
    let field = |path| status?.pointer(path);
    json!({"observedGeneration": field("/observedGeneration"), "readyReplicas": field("/readyReplicas")})
}

fn machine_spec(spec: Option<&Value>) -> Value {
    let field = |path| spec?.pointer(path);
    json!({
        "clusterName": field("/clusterName"),
        "bootstrap": {
            "configRef": field("/bootstrap/configRef").map(reference),
            "dataSecretName": field("/bootstrap/dataSecretName"),
        },
        "infrastructureRef": field("/infrastructureRef").map(reference),
        "version": field("/version"),
        "providerID": field("/providerID").filter(|id| *id != ""),
        "failureDomain": field("/failureDomain"),
    })
}

fn machine_status(status: Option<&Value>) -> Value {
    let field = |path| status?.pointer(path);
    // In v1beta1, the type of an address can be any string.
    let addresses = list(field("/addresses")).map(|address| match Address::deserialize(address) {
        Ok(_) => address.clone(),
        Err(_) => json!({"type": "Hostname", "address": text(address, "address")}),
    });
    json!({
        "nodeRef": field("/nodeRef").map(|node| json!({"name": text(node, "name")})),
        "addresses": addresses.collect::<Vec<_>>(),
        "initialization": {"infrastructureProvisioned": field("/infrastructureReady")},
        "phase": field("/phase").filter(|phase| machine::Phase::deserialize(*phase).is_ok()),
        "lastUpdated": field("/lastUpdated"),
    })
}

fn reference(old: &Value) -> Value {
    let group = text(old, "apiVersion").split_once('/').map_or("", |(group, _)| group);
    json!({"apiGroup": group, "kind": text(old, "kind"), "name": text(old, "name")})
}

/// Cluster API v1.9 and later also report v1beta2 conditions. They are put first, so a lookup by type prefers
/// them.
fn conditions(status: Option<&Value>) -> Vec<Value> {
    let both = ["/v1beta2/conditions", "/conditions"]
        .into_iter()
        .flat_map(|path| list(status.and_then(|it| it.pointer(path))));
    let condition = |old: &Value| {
        let [type_, status, reason, message] =
            ["type", "status", "reason", "message"].map(|key| text(old, key));
        let type_ = if type_ == "BootstrapReady" { types::BOOTSTRAP_CONFIG_READY } else { type_ };
        let since = old.get("lastTransitionTime");
        json!({"type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": since})
    };
    both.map(condition).collect()
}

fn text<'a>(object: &'a Value, key: &str) -> &'a str {
    object.get(key).and_then(Value::as_str).unwrap_or_default()
}

fn list(field: Option<&Value>) -> impl Iterator<Item = &Value> {
    field.and_then(Value::as_array).into_iter().flatten()
}

fn without_nulls(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let fields = fields.into_iter().filter(|(_, field)| !field.is_null());
    fields.map(|(key, field)| (key, without_nulls(field))).collect::<Map<_, _>>().into()
}

#[cfg(test)]
mod tests {
    use kube::core::WatchEvent;
    use machinist_api::{Machine, MachineDeployment, condition::Truth};
    use serde::de::DeserializeOwned;

    use super::*;

    fn read<K: DeserializeOwned>(kind: &str, spec: &Value, status: &Value) -> K {
        let old = json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "it"}, "spec": spec, "status": status});
        serde_json::from_str(&convert_object(&old.to_string()).unwrap()).unwrap()
    }

    #[test]
    fn a_bookmark_is_still_a_bookmark() {
        let object =
            json!({"apiVersion": API_VERSION, "kind": "Machine", "metadata": {"resourceVersion": "7"}});
        let converted = convert_response(&json!({"type": "BOOKMARK", "object": object}).to_string()).unwrap();
        let event: WatchEvent<Machine> = serde_json::from_str(&converted).unwrap();
        assert!(matches!(event, WatchEvent::Bookmark(bookmark) if bookmark.metadata.resource_version == "7"));
    }

    #[test]
    fn the_fields_that_the_controller_reads_are_converted() {
        let time = "2026-01-01T00:00:00Z";
        let server =
            json!({"apiVersion": "provider.example/v1", "kind": "Server", "name": "s", "namespace": "n"});
        let spec = json!({"clusterName": "c", "bootstrap": {}, "infrastructureRef": server, "providerID": "", "nodeDrainTimeout": "1m"});
        let condition = |type_, status| json!({"type": type_, "status": status, "lastTransitionTime": time});
        let status = json!({
            "phase": "Novel",
            "addresses": [{"type": "Odd", "address": "host"}],
            "conditions": [condition("BootstrapReady", "False"), condition("InfrastructureReady", "False")],
            "v1beta2": {"conditions": [condition("InfrastructureReady", "True")]},
        });
        let machine: Machine = read("Machine", &spec, &status);
        let status_of = |type_| machine.condition(type_).unwrap().status;
        assert_eq!(
            [status_of("BootstrapConfigReady"), status_of("InfrastructureReady")],
            [Truth::False, Truth::True]
        );
        assert_eq!(
            (&*machine.spec.infrastructure_ref.api_group, machine.spec.provider_id),
            ("provider.example", None)
        );
        assert_eq!(machine.status.unwrap().addresses[0].address, "host");

        let spec =
            json!({"clusterName": "c", "paused": true, "rolloutAfter": time, "template": {"spec": spec}});
        let group: MachineDeployment = read("MachineDeployment", &spec, &Value::Null);
        assert_eq!((group.spec.paused, json!(group.spec.rollout.after)), (Some(true), json!(time)));
    }

    #[test]
    fn objects_are_converted_in_a_list_and_in_a_watch_event() {
        let old = json!({"apiVersion": API_VERSION, "kind": "Cluster", "metadata": {}, "status": {"infrastructureReady": true}});
        let list = json!({"apiVersion": API_VERSION, "items": [old], "kind": "ClusterList"});
        for (response, path) in
            [(list, "/items/0"), (json!({"type": "ADDED", "object": old}), "/object"), (old, "")]
        {
            let new: Value = convert_response(&response.to_string()).unwrap().parse().unwrap();
            assert_eq!(
                new.pointer(path).unwrap()["status"]["initialization"]["infrastructureProvisioned"],
                true
            );
        }
    }

    #[test]
    fn a_v1beta2_object_that_contains_the_text_v1beta1_is_not_converted() {
        let new = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "metadata": {"name": API_VERSION}});
        assert_eq!(convert_object(&new.to_string()), None);
    }
}
