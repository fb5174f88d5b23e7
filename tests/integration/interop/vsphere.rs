//! Tests with the real vSphere provider and its default template.

use super::simulated::{NAME, VsphereCluster, WORKERS};
use crate::env::*;

const VM_TEMPLATE: Kind = Kind {
    group: "infrastructure.cluster.x-k8s.io",
    version: "v1beta1",
    kind: "VSphereMachineTemplate",
    plural: "vspheremachinetemplates",
    ..MACHINE
};
const VSPHERE_CLUSTER: Kind = Kind { kind: "VSphereCluster", plural: "vsphereclusters", ..VM_TEMPLATE };
const VSPHERE_MACHINE: Kind = Kind { kind: "VSphereMachine", plural: "vspheremachines", ..VM_TEMPLATE };

#[tokio::test]
#[ignore = "needs the vSphere provider and its simulator: run hack/interop"]
async fn vsphere_default_template_comes_up_scales_rolls_is_repaired_and_leaves_no_vm() {
    VsphereCluster::run(async |cluster| {
        let env = &cluster.env;
        let history = History::begin(env).await;
        cluster.apply_template(2).await;
        cluster.until_settled([1, 2], |_| true).await;
        env.until_condition(CLUSTER, NAME, "Available", "True/Available", "").await;
        until_add_ons_are_applied(cluster).await;

        let before = specs(env).await;
        cluster.apply_template(2).await;
        assert_eq!(specs(env).await, before, "applying the template again changed something");

        cluster.apply_template(3).await;
        let old_workers = names(&cluster.until_settled([1, 3], |_| true).await.workers);

        let spec = env.get(VM_TEMPLATE, &format!("{NAME}-worker")).await["spec"].take();
        let large = merged(json!({"spec": spec}), in_template(json!({"spec": {"numCPUs": 4}})));
        env.create(VM_TEMPLATE, "large", large).await;
        env.patch(MACHINE_DEPLOYMENT, WORKERS, made_from(VM_TEMPLATE, "large")).await;
        let rolled = cluster.until_settled([1, 3], |it| old_workers.iter().all(|old| old != it.name())).await;
        for worker in &rolled.workers {
            assert_eq!(env.get(VSPHERE_MACHINE, worker.name()).await["spec"]["numCPUs"], 4);
        }

        // The provider goes on reporting a destroyed VM as ready, so only its Node shows the failure.
        cluster.check_health().await;
        let destroyed = rolled.workers[0].name();
        cluster.vcenter.destroy(destroyed).await;
        cluster.until_settled([1, 3], |it| it.name() != destroyed).await;
        let [first, scaled, rolled, repaired] = [3, 1, 3, 1];
        assert_eq!(history.so_far(env).await.created, first + scaled + rolled + repaired);

        cluster.delete().await;
        for kind in [VSPHERE_CLUSTER, VSPHERE_MACHINE] {
            assert_eq!(names(&env.list(kind).await), [""; 0]);
        }
    })
    .await;
}

/// Waits for an object from each of the four resources of the template's ClusterResourceSet.
async fn until_add_ons_are_applied(cluster: &VsphereCluster) {
    let in_csi_namespace = |kind| Kind { scope: Scope::Fixed("vmware-system-csi"), ..kind };
    for (kind, name) in [
        (in_csi_namespace(SECRET), "vsphere-config-secret"),
        (in_csi_namespace(DAEMON_SET), "vsphere-csi-node"),
        (SECRET, "cloud-provider-vsphere-credentials"),
        (DAEMON_SET, "vsphere-cpi"),
    ] {
        eventually(name, async || cluster.workload.get(kind, name).await.unwrap().ok_or("nothing".into()))
            .await;
    }
    let set = format!("{NAME}-crs-0");
    cluster.env.until(RESOURCE_SET, &set, |it| it.condition("ResourcesApplied")["status"] == "True").await;
}

/// The generation and spec of the template's objects that machinist reconciles.
async fn specs(env: &TestEnv) -> Vec<Value> {
    let mut specs = Vec::new();
    for kind in [CLUSTER, MACHINE_DEPLOYMENT] {
        specs.extend(env.list(kind).await.iter().map(|it| json!([it["metadata"]["generation"], it["spec"]])));
    }
    specs
}
