//! Restores recorded objects, as if the controller that wrote them had just stopped.

use std::collections::BTreeMap;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{Config, config::Kubeconfig};
use machinist_actuator::{Actuator, Instance, Launch, Notifier, Token};
use machinist_actuator_local::LocalActuator;
use machinist_api::Name;

use crate::env::*;

const KINDS: [Kind; 10] = [
    NODE,
    CLUSTER,
    LOCAL_TEMPLATE,
    MACHINE_DEPLOYMENT,
    MACHINE_SET,
    MACHINE,
    LOCAL_MACHINE,
    SERVER,
    RECIPE,
    TOMBSTONE,
];

/// Creates the recorded objects, starts their local instances, and returns the objects as they were recorded.
/// `recording` must list owners before their dependents.
pub async fn restore(env: &TestEnv, recording: &str) -> Vec<Value> {
    let actuator =
        LocalActuator::new(tools().machinist().into(), &env.state_dir(), Notifier::channel().0).unwrap();
    let scope = actuator.scope().await.unwrap();
    let cluster_uid = env.get(NAMESPACE, "kube-system").await["metadata"]["uid"].text().to_owned();
    let mut replacements = BTreeMap::from(
        [("NAMESPACE", env.namespace.clone()), ("SCOPE", scope.clone()), ("CLUSTER-UID", cluster_uid)]
            .map(|(name, value)| (name.to_owned(), value)),
    );

    let recorded: Vec<Value> = recording.lines().map(|line| line.parse().unwrap()).collect();
    let age = now().duration_since(recorded.iter().map(created).max().unwrap());
    for object in &recorded {
        let kind = KINDS.into_iter().find(|kind| kind.kind == object["kind"]).unwrap();
        let new = restore_object(env, kind, object, &mut replacements, age).await;
        if kind.kind == LOCAL_MACHINE.kind {
            let token = new["metadata"]["annotations"]["machinist.cluster.x-k8s.io/instance-token"].text();
            let instance = Instance::new(
                Name::new(&env.namespace, new.name()),
                Token::parse(token).unwrap(),
                scope.clone(),
            );
            let access = Config::try_from(Kubeconfig::read_from(env.kubectl.kubeconfig()).unwrap()).unwrap();
            let launch = Launch { spec: json!({}), cluster_access: Some(access), ..Launch::default() };
            actuator.create(&instance, &launch).await.unwrap();
        }
    }
    recorded
}

async fn restore_object(
    env: &TestEnv,
    kind: Kind,
    recorded: &Value,
    replacements: &mut BTreeMap<String, String>,
    age: SignedDuration,
) -> Value {
    let content = |replacements: &_| {
        let server_fields = json!({"uid": null, "generation": null, "creationTimestamp": null, "deletionTimestamp": null, "deletionGracePeriodSeconds": null});
        merged(translate(recorded, replacements, age), json!({"metadata": server_fields}))
    };
    let name = content(replacements).name().to_owned();
    let uid = env.create(kind, &name, content(replacements)).await["metadata"]["uid"].text().to_owned();
    // Some annotations contain the object's own UID, so the metadata is patched once the new UID is known.
    replacements.insert(recorded["metadata"]["uid"].text().into(), uid);
    let content = content(replacements);
    let object = env.patch(kind, &name, json!({"metadata": content["metadata"]})).await;
    if object["status"].is_null() && content["status"].is_object() {
        env.patch_status(kind, &name, content["status"].clone()).await;
    }
    if recorded.is_deleting() {
        env.delete(kind, &name).await;
    }
    object
}

/// Returns `value` with the new UIDs and names, and with each timestamp moved forward by `age`.
fn translate(value: &Value, replacements: &BTreeMap<String, String>, age: SignedDuration) -> Value {
    match value {
        Value::String(text) => match text.parse::<Timestamp>() {
            Ok(time) => json!(format!("{:.0}", time + age)),
            Err(_) => {
                json!(replacements.iter().fold(text.clone(), |text, (old, new)| text.replace(old, new)))
            }
        },
        Value::Array(items) => items.iter().map(|item| translate(item, replacements, age)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key.clone(), translate(field, replacements, age))).collect()
        }
        other => other.clone(),
    }
}
