//! A Cluster on the fake provider, with a group, a health check and a ClusterResourceSet.

use std::{collections::BTreeSet, time::Duration};

use super::Management;
use crate::env::*;

/// The workload cluster, and the provider's instances in it.
pub struct Fleet {
    pub workload: TestEnv,
}

impl Fleet {
    pub async fn new() -> Self {
        Self { workload: TestEnv::without_controller().await }
    }

    /// Applies the manifests server-side. They leave as much as they can to Cluster API's webhooks.
    pub async fn apply(&self, to: &Management) {
        let endpoint = json!({"controlPlaneEndpoint": {"host": "127.0.0.1", "port": 1}});
        let status = json!({
            "externalManagedControlPlane": true, "initialization": {"provisioned": true, "controlPlaneInitialized": true},
        });
        let in_c = labelled("cluster.x-k8s.io/cluster-name", "c");
        let kubeconfig = json!({"stringData": {"value": self.workload.admin_kubeconfig().to_string()}});
        let metadata = json!({"name": "addon", "namespace": self.workload.namespace});
        let addon = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}).to_string();
        let selector = json!({"matchLabels": {"cluster.x-k8s.io/cluster-name": "c"}});
        let resources = json!([{"kind": "ConfigMap", "name": "addon"}]);
        let references =
            json!({"infrastructureRef": NETWORK.reference("c"), "controlPlaneRef": PLANE.reference("c")});
        let objects = [
            (NETWORK, "c", json!({"spec": endpoint, "status": status})),
            (PLANE, "c", json!({"spec": endpoint, "status": status})),
            (SECRET, "c-kubeconfig", merged(kubeconfig, in_c.clone())),
            (CLUSTER, "c", merged(json!({"spec": references}), in_c)),
            (SERVER_TEMPLATE, "small", in_template(json!({"spec": {"size": "small"}}))),
            (CONFIG_MAP, "addon", json!({"data": {"addon.json": addon}})),
            (
                RESOURCE_SET,
                "addon",
                json!({"spec": {"clusterSelector": selector, "resources": resources, "strategy": "Reconcile"}}),
            ),
            (HEALTH_CHECK, "h", json!({"spec": {"clusterName": "c", "selector": selector}})),
            (MACHINE_DEPLOYMENT, "g", group(json!({}))),
        ];
        apply(to, objects).await;
    }

    /// Gives each new Server an instance and a Node, until the groups have `count` available Machines on Servers.
    pub async fn until_running(&self, on: &Management, count: usize) {
        eventually_within(Duration::from_mins(2), "the Machines", async || {
            for server in on.env.list(SERVER).await.iter().filter(|it| it["spec"]["providerID"].is_null()) {
                let id = self.workload.provider_id(server.uid());
                self.workload.node(server.name(), &id).await;
                on.env.provision(server.name(), &id).await;
            }
            let mut machines = on.env.list(MACHINE).await;
            machines.retain(|it| it["spec"]["infrastructureRef"]["kind"] == SERVER.kind);
            let states = Vec::from_iter(
                machines.iter().map(|it| (it.name(), it.status_reason("Available"), it.message("Ready"))),
            );
            let is_up = states.len() == count && states.iter().all(|(_, it, _)| it == "True/Available");
            if is_up { Ok(()) } else { Err(format!("{states:?}")) }
        })
        .await;
    }

    /// Shows that a manager runs the group: it adds a Machine, and removes that Machine and its Node again.
    pub async fn scale_up_and_down(&self, on: &Management, group: &str) {
        let (env, before) = (&on.env, instances(on).await);
        let servers = env.list(SERVER).await.len();
        let size = env.get(MACHINE_DEPLOYMENT, group).await["spec"]["replicas"].as_u64().unwrap() as usize;
        env.patch(MACHINE_DEPLOYMENT, group, replicas(size + 1)).await;
        self.until_running(on, servers + 1).await;
        let new = env.list(MACHINE).await.into_iter().find(|it| !before.contains(&instance(it))).unwrap();
        env.annotate(MACHINE, new.name(), DELETE_MACHINE, Some("")).await;
        env.patch(MACHINE_DEPLOYMENT, group, replicas(size)).await;
        env.until_gone(MACHINE, new.name()).await;
        assert_eq!((instances(on).await, self.workload.find(NODE, node_of(&new)).await), (before, None));
    }
}

/// A MachineDeployment as providers' templates write it. Its size is left to the defaults, so a test can scale it.
pub fn group(machine: Value) -> Value {
    let spec = json!({
        "clusterName": "c", "version": "1.34.3", "bootstrap": {"dataSecretName": "data"},
        "infrastructureRef": SERVER_TEMPLATE.reference("small"),
    });
    json!({"spec": {"clusterName": "c", "selector": {"matchLabels": null}, "template": {"spec": merged(spec, machine)}}})
}

pub async fn apply(to: &Management, objects: impl IntoIterator<Item = (Kind, &str, Value)>) {
    apply_with(to, &[], objects).await;
}

pub async fn apply_with(
    to: &Management,
    flags: &[&str],
    objects: impl IntoIterator<Item = (Kind, &str, Value)>,
) {
    let manifest = |(kind, name, content): (Kind, &str, Value)| {
        merged(
            content,
            json!({"apiVersion": kind.api_version(), "kind": kind.kind, "metadata": {"name": name}}),
        )
        .to_string()
    };
    let args = ["apply", "--server-side", "--namespace", &to.env.namespace, "--filename", "-"];
    to.env
        .kubectl
        .run(&[&args, flags].concat(), &objects.into_iter().map(manifest).collect::<String>())
        .await
        .unwrap();
}

fn instance(machine: &Value) -> String {
    format!("{} {}", machine.name(), machine["spec"]["providerID"].text())
}

/// The name and the provider ID of each Machine.
pub async fn instances(on: &Management) -> BTreeSet<String> {
    on.env.list(MACHINE).await.iter().map(instance).collect()
}
