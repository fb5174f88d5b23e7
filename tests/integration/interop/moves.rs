//! `clusterctl init` and `clusterctl move`, between upstream's core, the chart, and machinist as clusterctl installs it.

use machinist_actuator_local::Process;

use super::management::{
    Management, UPSTREAM_VERSION,
    fleet::{self, Fleet},
};
use crate::env::*;

/// Moves the namespace, and shows that nothing is left, lost or made, and that the target runs the group.
async fn move_fleet(fleet: &Fleet, from: &Management, to: &Management) {
    let before = fleet::instances(from).await;
    // clusterctl moves only what the Cluster owns.
    from.env.until(HEALTH_CHECK, "h", |it| it["metadata"]["ownerReferences"].is_array()).await;
    from.run(&format!(
        "clusterctl move --namespace fleet --to-kubeconfig {}",
        to.env.kubectl.kubeconfig().display()
    ))
    .await;
    for kind in [
        CLUSTER,
        MACHINE_DEPLOYMENT,
        MACHINE_SET,
        MACHINE,
        SERVER,
        HEALTH_CHECK,
        RESOURCE_SET,
        RESOURCE_SET_BINDING,
    ] {
        from.env.until_count(kind, 0).await;
        assert!(!to.env.list(kind).await.is_empty(), "{}", kind.plural);
    }
    fleet.until_running(to, 1).await;
    to.env.until_all(MACHINE, |all| all.iter().all(|it| it["status"]["nodeRef"].is_object())).await;
    fleet.scale_up_and_down(to, "g").await;
    assert_eq!(fleet::instances(to).await, before);
    to.env.until_condition(RESOURCE_SET, "addon", "ResourcesApplied", "True/Applied", "").await;
    assert_eq!(fleet.workload.find(CONFIG_MAP, "addon").await, None, "the set was applied again");
}

async fn round_trip(upstream: &Management, by_clusterctl: &Management, by_helm: &Management, fleet: &Fleet) {
    upstream.install_upstream().await;
    by_helm.install_chart().await;
    by_clusterctl.use_machinist_repository().await;
    by_clusterctl.run("clusterctl init --bootstrap - --control-plane - --wait-providers").await;
    assert_eq!(by_clusterctl.inventory().await, by_helm.inventory().await);
    // clusterctl substitutes variables in what it installs, and takes admission policies for namespaced objects.
    let specs = "kubectl get crds,validatingadmissionpolicies --output go-template='{{range .items}}{{if ne .metadata.name \
                 \"providers.clusterctl.cluster.x-k8s.io\"}}{{.spec}}{{end}}{{end}}'";
    assert!(by_clusterctl.run(specs).await == by_helm.run(specs).await, "the CRDs or the policies differ");

    fleet.apply(upstream).await;
    fleet.until_running(upstream, 1).await;
    upstream.env.until_condition(RESOURCE_SET, "addon", "ResourcesApplied", "True/Applied", "").await;
    fleet.workload.delete(CONFIG_MAP, "addon").await;
    move_fleet(fleet, upstream, by_clusterctl).await;

    let built_in =
        json!({"bootstrap": {"dataSecretName": ""}, "infrastructureRef": LOCAL_TEMPLATE.reference("good")});
    by_clusterctl.env.local_template("good", json!({})).await;
    fleet::apply(by_clusterctl, [(MACHINE_DEPLOYMENT, "built-in", fleet::group(built_in))]).await;
    by_clusterctl
        .env
        .until(MACHINE_DEPLOYMENT, "built-in", |it| it["status"]["availableReplicas"] == 1)
        .await;
    let processes = || {
        Vec::from_iter(
            Process::running(&fleet.workload.state_dir()).unwrap().iter().map(|it| format!("{it:?}")),
        )
    };
    let before = processes();
    move_fleet(fleet, by_clusterctl, by_helm).await;

    let own_crds = machinist_api::crds().into_iter().filter(|crd| crd.spec.versions[0].name == "v1alpha1");
    upstream
        .env
        .kubectl
        .install_crds(&own_crds.map(|crd| json!(crd).to_string()).collect::<String>())
        .await
        .unwrap();
    let set_version = format!("--reuse-values --set clusterctl.coreVersion={UPSTREAM_VERSION}");
    by_helm
        .run(&format!("helm upgrade machinist charts/machinist --namespace machinist-system {set_version}"))
        .await;
    move_fleet(fleet, by_helm, upstream).await;
    move_fleet(fleet, upstream, by_helm).await;

    by_helm.env.until(MACHINE_DEPLOYMENT, "built-in", |it| it["status"]["availableReplicas"] == 1).await;
    assert_eq!((processes(), before.len()), (before, 1));
    by_helm.env.delete(CLUSTER, "c").await;
    by_helm.env.until_gone(CLUSTER, "c").await;
    assert!(processes().is_empty());
}

#[tokio::test]
#[ignore = "needs clusterctl and Cluster API's manager: run hack/interop"]
async fn no_instance_is_lost_or_made_in_moves_from_upstream_between_two_of_ours_and_back() {
    let (fleet, upstream, mut by_clusterctl, mut by_helm) =
        tokio::join!(Fleet::new(), Management::start(), Management::start(), Management::start());
    // Both see the same local instances, just as both would see the same cloud.
    let flags =
        ["--actuators=local".into(), format!("--local-state-dir={}", fleet.workload.state_dir().display())];
    (by_clusterctl.machinist_flags, by_helm.machinist_flags) = (flags.to_vec(), flags.to_vec());
    tokio::select! {
        () = Box::pin(round_trip(&upstream, &by_clusterctl, &by_helm, &fleet)) => {}
        _ = futures::future::join_all([&upstream, &by_clusterctl, &by_helm].map(Management::run_pods)) => unreachable!(),
    }
}

#[tokio::test]
#[ignore = "needs clusterctl and the vSphere provider: run hack/interop"]
async fn init_after_the_chart_installs_only_the_provider() {
    let management = Management::start().await;
    management.use_machinist_repository().await;
    management
        .run("helm install machinist charts/machinist --namespace machinist-system --create-namespace")
        .await;
    let core = "kubectl get crd machines.cluster.x-k8s.io --output jsonpath='{.metadata.labels} {.spec}'";
    let before = management.run(core).await;
    management
        .run("VSPHERE_USERNAME=user VSPHERE_PASSWORD=unused clusterctl init --infrastructure vsphere")
        .await;
    let inventory = ["capv-system/infrastructure-vsphere v1.15.3", "machinist-system/cluster-api v1.14.0"];
    assert_eq!(management.inventory().await, inventory);
    assert!(management.run(core).await == before, "the core's CRDs were changed");
}
