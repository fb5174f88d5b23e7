//! Tests with the real kubeadm bootstrap provider.

use std::fs;

use k8s_openapi::api::core::v1::Secret;

use super::{clean_up, path, provider::Provider};
use crate::env::*;

const CONFIG: Kind =
    Kind { group: "bootstrap.cluster.x-k8s.io", kind: "KubeadmConfig", plural: "kubeadmconfigs", ..MACHINE };
const TEMPLATE: Kind = Kind { kind: "KubeadmConfigTemplate", plural: "kubeadmconfigtemplates", ..CONFIG };

#[tokio::test]
#[ignore = "needs the kubeadm bootstrap provider: run hack/interop"]
async fn kubeadm_provider_generates_bootstrap_data_for_a_machine_deployments_machine() {
    let (plane, mut env) = TestEnv::with_own_control_plane().await;
    let mut provider = Provider::install(&env, "INTEROP_KUBEADM", &path("INTEROP_KUBEADM_CONFIG")).await;
    let _manager = provider.start(&env).await;
    env.start();
    let file = |name| fs::read_to_string(plane.dir().join(name)).unwrap();
    let ca = json!({"tls.crt": file("ca.crt"), "tls.key": file("ca.key")});
    for (name, data) in [("main-ca", ca), ("main-kubeconfig", json!({"value": file("kubeconfig")}))] {
        let secret = json!({"type": "cluster.x-k8s.io/secret", "stringData": data});
        env.create(SECRET, name, merged(secret, labelled("cluster.x-k8s.io/cluster-name", "main"))).await;
    }
    env.until_condition(CLUSTER, "main", "Available", "True/Available", "").await;
    let server = env.kubeconfig()["clusters"][0]["cluster"]["server"].take();
    let port: u16 = server.text().rsplit(':').next().unwrap().parse().unwrap();
    env.patch(
        CLUSTER,
        "main",
        json!({"spec": {"controlPlaneEndpoint": {"host": "127.0.0.1", "port": port}}}),
    )
    .await;

    env.create(
        TEMPLATE,
        "join",
        in_template(json!({"spec": {"preKubeadmCommands": ["echo from-the-template"]}})),
    )
    .await;
    let bootstrap = json!({"dataSecretName": null, "configRef": TEMPLATE.reference("join")});
    let template = in_template(json!({"spec": {"version": "v1.34.3", "bootstrap": bootstrap}}));
    let machine = env.running_group(MACHINE_DEPLOYMENT, 1, template).await.remove(0);
    assert_eq!(machine.status_reason("BootstrapConfigReady"), "True/Ready");

    let name = machine["spec"]["bootstrap"]["dataSecretName"].text();
    let secret: Secret = serde_json::from_value(env.get(SECRET, name).await).unwrap();
    let data = String::from_utf8(secret.data.unwrap().remove("value").unwrap().0).unwrap();
    for text in ["#cloud-config", "echo from-the-template", "kubeadm join", &format!("127.0.0.1:{port}")] {
        assert!(data.contains(text), "{text:?} is not in the bootstrap data");
    }
    clean_up(&env).await;
    assert_eq!(env.list(CONFIG).await, [Value::Null; 0]);
}
