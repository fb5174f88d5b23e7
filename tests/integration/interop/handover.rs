//! Runs the steps of docs/migrating.md, as they are written there.

use super::management::{
    Management,
    fleet::{self, Fleet},
};
use crate::env::*;

async fn follow(management: &Management, heading: &str, steps: usize) {
    let blocks = documented_commands("migrating.md", heading);
    assert_eq!(blocks.len(), steps);
    for block in blocks {
        management.run(&block).await;
    }
}

/// The namespaces in which a manager's Pod exists. Each must hold its Lease.
async fn managers(management: &Management) -> Vec<&'static str> {
    let mut running = Vec::new();
    for namespace in ["capi-system", "machinist-system"] {
        let list = async |what| management.run(&format!("kubectl get --namespace {namespace} {what}")).await;
        if !list("pods --output name").await.is_empty() {
            assert_ne!(list("leases --output jsonpath={..holderIdentity}").await, "");
            running.push(namespace);
        }
    }
    running
}

async fn there_and_back(management: &Management) {
    let (env, fleet) = (&management.env, Fleet::new().await);
    management.install_upstream().await;
    fleet.apply(management).await;
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(2)).await;
    fleet.until_running(management, 2).await;
    fleet.workload.until(CONFIG_MAP, "addon", |_| true).await;
    env.until_condition(RESOURCE_SET, "addon", "ResourcesApplied", "True/Applied", "").await;
    fleet.workload.delete(CONFIG_MAP, "addon").await;
    // An object that is older than v1beta2 has managed fields in v1beta1.
    management.run("kubectl label -n fleet machinedeployments.v1beta1.cluster.x-k8s.io g old=yes --field-manager=manager").await;
    assert_eq!(managers(management).await, ["capi-system"]);
    let before = fleet::instances(management).await;

    follow(management, "From Cluster API to machinist", 5).await;
    fleet.apply(management).await;
    assert_eq!(fleet::instances(management).await, before);
    fleet.scale_up_and_down(management, "g").await;
    assert_eq!(managers(management).await, ["machinist-system"]);
    assert_eq!(management.inventory().await, ["machinist-system/cluster-api v1.14.0"]);
    env.until(CLUSTER, "c", |it| it["status"]["workers"]["versions"][0]["replicas"] == 2).await;
    assert_eq!(fleet.workload.find(CONFIG_MAP, "addon").await, None, "the set was applied again");
    assert!(management.run("machinist check --output json").await.contains(r#""findings": []"#));
    management
        .run("helm upgrade machinist charts/machinist --namespace machinist-system --reuse-values")
        .await;

    // Upstream's webhooks have never seen this group.
    let taints = json!({"taints": [{"key": "a", "effect": "NoSchedule", "propagation": "Always"}]});
    let new = (MACHINE_DEPLOYMENT, "new", fleet::group(taints));
    fleet::apply(management, [new.clone()]).await;
    fleet.until_running(management, 3).await;
    let (before, sets) = (fleet::instances(management).await, names(&env.list(MACHINE_SET).await));

    follow(management, "From machinist to Cluster API", 4).await;
    fleet::apply_with(management, &["--force-conflicts"], [new.clone()]).await;
    fleet::apply(management, [new]).await;
    for group in ["g", "new"] {
        fleet.scale_up_and_down(management, group).await;
    }
    assert_eq!(managers(management).await, ["capi-system"]);
    assert_eq!((fleet::instances(management).await, names(&env.list(MACHINE_SET).await)), (before, sets));
    assert_eq!(fleet.workload.find(CONFIG_MAP, "addon").await, None, "the set was applied again");
    env.delete(RESOURCE_SET, "addon").await;
    env.until_gone(RESOURCE_SET, "addon").await;
}

#[tokio::test]
#[ignore = "needs clusterctl and Cluster API's manager: run hack/interop"]
async fn no_machine_is_replaced_in_a_handover_to_machinist_and_back() {
    let management = Management::start().await;
    tokio::select! {
        () = Box::pin(there_and_back(&management)) => {}
        () = Box::pin(management.run_pods()) => unreachable!(),
    }
}
