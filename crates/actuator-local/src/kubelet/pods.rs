use std::pin::pin;

use futures::StreamExt;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};

use super::retry;

const WATCH_SECONDS: u32 = 30;

/// Marks the Pods on this Node as running, marks the Pods of Jobs as succeeded, and finishes the deletion of
/// terminating Pods.
pub(super) async fn run(client: &Client, node: &str) {
    let config = watcher::Config::default().fields(&format!("spec.nodeName={node}")).timeout(WATCH_SECONDS);
    let mut pods = pin!(watcher(Api::<Pod>::all(client.clone()), config).default_backoff().applied_objects());
    while let Some(event) = pods.next().await {
        match event {
            Ok(pod) => retry("update a Pod", || sync_pod(client, &pod)).await,
            Err(error) => tracing::warn!(%error, "cannot watch Pods"),
        }
    }
}

async fn sync_pod(client: &Client, pod: &Pod) -> kube::Result<()> {
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    let result = if pod.metadata.deletion_timestamp.is_some() {
        let preconditions = Preconditions { uid: pod.uid(), resource_version: None };
        let params = DeleteParams::default().grace_period(0).preconditions(preconditions);
        pods.delete(&pod.name_any(), &params).await.map(drop)
    } else if let Some(status) = next_status(pod) {
        let patch = json!({"metadata": {"resourceVersion": pod.resource_version()}, "status": status});
        pods.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Strategic(patch)).await.map(drop)
    } else {
        Ok(())
    };
    match result {
        // The watch will deliver the newer version of the Pod, if there is one.
        Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => Ok(()),
        other => other,
    }
}

fn next_status(pod: &Pod) -> Option<Value> {
    let now = Time(Timestamp::now());
    let is_job = pod.owner_references().iter().any(|owner| owner.kind == "Job");
    let (phase, ready, state) = match pod.status.as_ref()?.phase.as_deref()? {
        "Pending" => ("Running", true, json!({"running": {"startedAt": now}})),
        "Running" if is_job => {
            let terminated = json!({"exitCode": 0, "reason": "Completed", "finishedAt": now});
            ("Succeeded", false, json!({"terminated": terminated}))
        }
        _ => return None,
    };
    let conditions = [("Initialized", true), ("ContainersReady", ready), ("Ready", ready)];
    let conditions = conditions.map(|(type_, is_true)| {
        json!({"type": type_, "status": if is_true { "True" } else { "False" }, "lastTransitionTime": now})
    });
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| {
        json!({"name": container.name, "image": container.image, "ready": ready, "started": ready, "state": state})
    });
    let started = pod.status.as_ref()?.start_time.as_ref().unwrap_or(&now);
    Some(json!({
        "phase": phase,
        "startTime": started,
        "conditions": conditions,
        "containerStatuses": containers.collect::<Vec<_>>(),
    }))
}
