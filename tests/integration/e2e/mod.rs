//! Real kubelets on kind, with the controller as the chart's Pods. `hack/e2e` sets that up, and runs these one by one.

mod actuator;
mod docker;
mod scenarios;

use std::{fs, ops::Deref, process::Command};

use docker::*;
use kube::{Api, api::ListParams};

use crate::env::*;

const SYSTEM: &str = "machinist-system";

/// The namespace `default`, where the chart's values-kind.yaml lets containers be made.
struct Site(TestEnv);

impl Deref for Site {
    type Target = TestEnv;

    fn deref(&self) -> &TestEnv {
        &self.0
    }
}

impl Site {
    async fn new() -> Self {
        let site = Self(TestEnv::on_kind());
        assert_eq!(
            names(&site.list(MACHINE).await),
            [""; 0],
            "an earlier test has failed, and left its Machines"
        );
        site
    }

    /// The documented example, as the group `g`, with these additions to its JoinConfigs and to itself.
    async fn workers(&self, join: Value, group: Value) {
        let example = fs::read_to_string(project_file("docs/examples/container-group.yaml")).unwrap();
        let objects: Vec<Value> = serde_saphyr::from_multiple(&example).unwrap();
        // The image is left to its default wherever that is the control plane's.
        let version = merged(objects[2].clone(), group.clone())["spec"]["template"]["spec"]["version"].take();
        let default =
            docker(&["images", "--quiet", "--no-trunc", &format!("kindest/node:{}", version.text())]);
        let image = (default != inspect(&control_plane(), "Image")).then(node_image);
        let container = json!({"image": image, "kindCluster": cluster_name()});
        let additions = [
            (CONTAINER_TEMPLATE, "workers-v1", in_template(json!({"spec": container}))),
            (JOIN_TEMPLATE, "workers-v1", in_template(json!({"spec": join}))),
            (MACHINE_DEPLOYMENT, "g", group),
        ];
        for (object, (kind, name, addition)) in objects.into_iter().zip(additions) {
            self.create(kind, name, merged(object, addition)).await;
        }
    }

    /// A ReplicaSet `web` of Pods that keep apart, on the workers.
    async fn application(&self, count: usize) -> Vec<Value> {
        let images = self.get(NODE, &control_plane()).await["status"]["images"].take();
        let pause =
            items(&images).iter().flat_map(|it| items(&it["names"])).find(|it| it.text().contains("/pause:"));
        let selector = json!({"matchLabels": {"app": "web"}});
        let with_own_api_server =
            json!([{"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}]);
        let spec = json!({
            "nodeSelector": {"example.com/pool": "workers"},
            "tolerations": [{"key": "dedicated", "operator": "Exists"}],
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": with_own_api_server}},
            "containers": [{"name": "app", "image": pause.unwrap(), "imagePullPolicy": "Never"}],
        });
        let template = merged(labelled("app", "web"), json!({"spec": spec}));
        self.create(
            REPLICA_SET,
            "web",
            json!({"spec": {"replicas": count, "selector": selector, "template": template}}),
        )
        .await;
        self.until_all(POD, |pods| pods.len() == count && pods.iter().all(is_ready)).await
    }

    fn system<K: kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), SYSTEM)
    }

    async fn controller_pods(&self) -> Vec<Value> {
        let pods =
            self.system::<k8s_openapi::api::core::v1::Pod>().list(&ListParams::default()).await.unwrap();
        pods.into_iter().map(|pod| json!(pod)).collect()
    }

    async fn until_controller_pods(&self, holds: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        eventually("the controller's Pods", async || {
            let pods = self.controller_pods().await;
            if holds(&pods) { Ok(pods) } else { Err(format!("{pods:?}")) }
        })
        .await
    }

    fn helm_upgrade(&self, setting: &str) {
        let mut command: Command = helm();
        command
            .env("KUBECONFIG", self.kubectl.kubeconfig())
            .args(["upgrade", "-n", SYSTEM, "machinist"])
            .arg(chart());
        run_command(command.args(["--reuse-values", "--wait", "--set", setting])).unwrap();
    }

    /// Deletes the group, and requires that nothing of it is left anywhere, and that the chart's roles were enough.
    async fn clear_up(self) {
        let others = "replicasets,poddisruptionbudgets,machinedeployments";
        self.kubectl.run(&["delete", "-n", "default", "--all", others], "").await.unwrap();
        for kind in [MACHINE, CONTAINER_MACHINE, JOIN_CONFIG, SECRET] {
            self.until_count(kind, 0).await;
        }
        assert_eq!(names(&self.list(NODE).await), [control_plane()]);
        assert_eq!((containers(), self.tokens().await), (vec![], vec![]));
        let templates = "containermachinetemplates,joinconfigtemplates";
        self.kubectl.run(&["delete", "-n", "default", "--all", templates], "").await.unwrap();
        self.kubectl.run(&["delete", "-n", "default", "--all", "--force", "pods"], "").await.unwrap();

        let log = ["logs", "-n", SYSTEM, "--selector=app.kubernetes.io/name=machinist", "--tail=-1"];
        let log = self.kubectl.run(&log, "").await.unwrap();
        assert!(log.contains("started") && !log.contains("forbidden") && !log.contains("panicked"), "{log}");
    }
}

fn is_ready(pod: &Value) -> bool {
    pod.condition("Ready")["status"] == "True"
}
