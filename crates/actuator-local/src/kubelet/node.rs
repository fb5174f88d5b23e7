use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{
    api::{
        coordination::v1::Lease,
        core::v1::{Node, NodeAddress, NodeCondition, NodeSpec, NodeStatus, NodeSystemInfo, Taint},
    },
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{MicroTime, Time},
    },
    jiff::Timestamp,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use machinist_api::keys;
use serde_json::json;

use super::{CAPACITY, retry};
use crate::config::InstanceConfig;

/// The same values as a real kubelet's defaults.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
const LEASE_SECONDS: i32 = 40;

/// Creates the Node. Like a real kubelet, the process registers only once, and does not recreate a deleted
/// Node.
pub(super) async fn register(client: &Client, config: &InstanceConfig) -> Node {
    let (nodes, node) = (Api::<Node>::all(client.clone()), build_node(config));
    let provider_id = |node: &Node| node.spec.as_ref().and_then(|spec| spec.provider_id.clone());
    retry("register the Node", || async {
        match nodes.create(&PostParams::default(), &node).await {
            // An earlier attempt may have succeeded although its response was lost. Another instance's Node
            // is never adopted.
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                let existing = nodes.get(&config.node_name).await?;
                if provider_id(&existing) == provider_id(&node) {
                    Ok(existing)
                } else {
                    Err(kube::Error::Api(status))
                }
            }
            other => other,
        }
    })
    .await
}

pub(super) async fn heartbeat(client: &Client, node: &Node) {
    let leases = Api::<Lease>::namespaced(client.clone(), keys::node::LEASE_NAMESPACE);
    let (name, params) = (node.name_any(), PatchParams::apply("machinist-local-instance").force());
    loop {
        retry("renew the Lease", || async {
            let lease = json!({
                "apiVersion": "coordination.k8s.io/v1",
                "kind": "Lease",
                "metadata": {"name": name, "ownerReferences": [node.owner_ref(&())]},
                "spec": {
                    "holderIdentity": name,
                    "leaseDurationSeconds": LEASE_SECONDS,
                    "renewTime": MicroTime(Timestamp::now()),
                },
            });
            leases.patch(&name, &params, &Patch::Apply(lease)).await
        })
        .await;
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
    }
}

fn build_node(config: &InstanceConfig) -> Node {
    let labels = [("kubernetes.io/hostname", config.node_name.as_str()), ("kubernetes.io/os", "linux")];
    // kubeadm registers a worker with this taint, and the Machine controller removes the taint.
    let uninitialized =
        Taint { key: keys::node::UNINITIALIZED.into(), effect: "NoSchedule".into(), ..Taint::default() };
    // Controllers for other namespaces may share the cluster. This annotation tells those controllers that
    // they do not own the Node.
    let namespace = (keys::node::CLUSTER_NAMESPACE.into(), config.owner.namespace.clone());
    Node {
        metadata: ObjectMeta {
            name: Some(config.node_name.clone()),
            annotations: Some([namespace].into()),
            labels: Some(labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect()),
            ..ObjectMeta::default()
        },
        spec: Some(NodeSpec {
            provider_id: config.provider_id.as_ref().map(ToString::to_string),
            taints: Some(vec![uninitialized]),
            ..NodeSpec::default()
        }),
        status: Some(healthy_status(config)),
    }
}

fn healthy_status(config: &InstanceConfig) -> NodeStatus {
    let now = Some(Time(Timestamp::now()));
    let conditions =
        [("Ready", "True"), ("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False")];
    let conditions = conditions.map(|(type_, status)| NodeCondition {
        type_: type_.into(),
        status: status.into(),
        reason: Some("HollowKubelet".into()),
        message: None,
        last_heartbeat_time: now.clone(),
        last_transition_time: now.clone(),
    });
    let capacity: BTreeMap<_, _> =
        CAPACITY.into_iter().map(|(resource, amount)| (resource.into(), Quantity(amount.into()))).collect();
    let version = config.version.as_deref().unwrap_or("0.0.0").trim_start_matches('v');
    NodeStatus {
        conditions: Some(conditions.into()),
        allocatable: Some(capacity.clone()),
        capacity: Some(capacity),
        addresses: Some(vec![NodeAddress { type_: "InternalIP".into(), address: "127.0.0.1".into() }]),
        node_info: Some(NodeSystemInfo {
            kubelet_version: format!("v{version}"),
            operating_system: "linux".into(),
            os_image: "machinist local instance".into(),
            ..NodeSystemInfo::default()
        }),
        ..NodeStatus::default()
    }
}
