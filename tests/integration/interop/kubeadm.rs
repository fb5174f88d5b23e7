use std::fs;

use k8s_openapi::api::core::v1::Secret;

use super::{Running, clear_up, manager, path};
use crate::world::*;

const CONFIG: Kind =
    Kind { group: "bootstrap.cluster.x-k8s.io", kind: "KubeadmConfig", plural: "kubeadmconfigs", ..MACHINE };
const TEMPLATE: Kind = Kind { kind: "KubeadmConfigTemplate", plural: "kubeadmconfigtemplates", ..CONFIG };

async fn install(world: &World) -> Running {
    for file in fs::read_dir(path("INTEROP_KUBEADM_CRDS")).unwrap() {
        // Its release adds this label to the bare CRDs.
        let crd: Value = serde_saphyr::from_str(&fs::read_to_string(file.unwrap().path()).unwrap()).unwrap();
        world
            .kubectl
            .install_crds(&merged(crd, labelled("cluster.x-k8s.io/v1beta2", "v1beta2")).to_string())
            .await
            .unwrap();
    }
    Running::start(world, &mut manager(world, "INTEROP_KUBEADM").0)
}

#[tokio::test]
#[ignore = "needs the kubeadm bootstrap provider: run hack/interop"]
async fn it_gives_a_groups_machine_its_bootstrap_data() {
    let world = World::new().await;
    let file = |name| fs::read_to_string(sandbox_dir().join(name)).unwrap();
    // A join needs only the certificate, but the provider insists on some key beside it.
    let ca = json!({"tls.crt": file("ca.crt"), "tls.key": file("server.key")});
    for (name, data) in [("main-ca", ca), ("main-kubeconfig", json!({"value": file("kubeconfig")}))] {
        let secret = json!({"type": "cluster.x-k8s.io/secret", "stringData": data});
        world.create(SECRET, name, merged(secret, labelled("cluster.x-k8s.io/cluster-name", "main"))).await;
    }
    world.until_it_says(CLUSTER, "main", "Available", "True/Available", "").await;
    let server = world.kubeconfig()["clusters"][0]["cluster"]["server"].take();
    let port: u16 = server.text().rsplit(':').next().unwrap().parse().unwrap();
    world
        .patch(
            CLUSTER,
            "main",
            json!({"spec": {"controlPlaneEndpoint": {"host": "127.0.0.1", "port": port}}}),
        )
        .await;

    let _provider = install(&world).await;
    world
        .create(
            TEMPLATE,
            "join",
            in_template(json!({"spec": {"preKubeadmCommands": ["echo from-the-template"]}})),
        )
        .await;
    let bootstrap = json!({"dataSecretName": null, "configRef": TEMPLATE.reference("join")});
    let template = in_template(json!({"spec": {"version": "v1.34.3", "bootstrap": bootstrap}}));
    let machine = world.running_group(DEPLOYMENT, 1, template).await.remove(0);
    assert_eq!(machine.says("BootstrapConfigReady"), "True/Ready");

    let name = machine["spec"]["bootstrap"]["dataSecretName"].text();
    let secret: Secret = serde_json::from_value(world.get(SECRET, name).await).unwrap();
    let data = String::from_utf8(secret.data.unwrap().remove("value").unwrap().0).unwrap();
    for words in ["#cloud-config", "echo from-the-template", "kubeadm join", &format!("127.0.0.1:{port}")] {
        assert!(data.contains(words), "{words:?} is not in the bootstrap data");
    }
    clear_up(&world).await;
    assert_eq!(world.list(CONFIG).await, [Value::Null; 0]);
}
