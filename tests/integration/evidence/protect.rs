//! The annotation that protects a Cluster or a MachineDeployment from deletion.

use crate::env::*;

async fn try_delete(env: &TestEnv, kind: Kind, name: &str) -> Result<(), String> {
    env.api(kind).delete(name, &Default::default()).await.map(drop).map_err(|error| error.to_string())
}

#[tokio::test]
async fn deletion_is_denied_unless_the_annotation_is_false_or_the_object_is_being_moved() {
    let env = TestEnv::without_controller().await;
    env.create(CLUSTER, "c", json!({"spec": {"paused": false}})).await;
    env.another_group(MACHINE_DEPLOYMENT, "g", json!({})).await;
    for (kind, name) in [(CLUSTER, "c"), (MACHINE_DEPLOYMENT, "g")] {
        for value in ["", "true", "no"] {
            env.annotate(kind, name, PROTECT, Some(value)).await;
            assert!(try_delete(&env, kind, name).await.unwrap_err().contains(PROTECT));
        }
    }
    env.annotate(CLUSTER, "c", PROTECT, Some(" False\n")).await;
    try_delete(&env, CLUSTER, "c").await.unwrap();
    env.annotate(MACHINE_DEPLOYMENT, "g", "clusterctl.cluster.x-k8s.io/delete-for-move", Some("")).await;
    try_delete(&env, MACHINE_DEPLOYMENT, "g").await.unwrap();
}

#[tokio::test]
async fn protected_machine_deployment_still_scales_down_and_blocks_cluster_deletion() {
    let env = TestEnv::new().await;
    env.running_group(MACHINE_DEPLOYMENT, 2, annotated(PROTECT)).await;
    env.annotate(CLUSTER, "main", PROTECT, Some("")).await;
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(1)).await;
    let machine = env.until_settled(MACHINE_DEPLOYMENT, 1).await.remove(0);

    env.annotate(CLUSTER, "main", PROTECT, None).await;
    env.delete(CLUSTER, "main").await;
    env.until_condition(CLUSTER, "main", "Deleting", WITHHELD, "MachineDeployment g is protected").await;
    assert!(env.is_intact(MACHINE, machine.name()).await);
    env.annotate(MACHINE_DEPLOYMENT, "g", PROTECT, None).await;
    env.until_gone(MACHINE, machine.name()).await;
}

/// Protects the object, runs `deletion`, and asserts that the only Machine keeps its instance and its Node
/// until the annotation is removed.
async fn assert_protected(env: &TestEnv, (kind, name): (Kind, &str), deletion: impl Future<Output = ()>) {
    let machine = env.running_group(MACHINE_DEPLOYMENT, 1, json!({})).await.remove(0);
    env.annotate(kind, name, PROTECT, Some("true")).await;
    deletion.await;
    let is_machine_deleted = env.get(MACHINE, machine.name()).await.is_deleting();
    let (blocked_kind, blocked_name) =
        if is_machine_deleted { (MACHINE, machine.name()) } else { (kind, name) };
    env.until_condition(
        blocked_kind,
        blocked_name,
        "Deleting",
        WITHHELD,
        &format!("{} {name} is protected", kind.kind),
    )
    .await;
    assert!(env.process_of(&machine).is_running().unwrap());
    assert_eq!(env.get(NODE, node_of(&machine)).await["spec"]["unschedulable"], Value::Null);

    env.annotate(kind, name, PROTECT, None).await;
    promptly(env.until_gone(MACHINE, machine.name())).await;
    assert_eq!(env.instance_count(), 0);
}

#[tokio::test]
async fn namespace_deletion_keeps_the_instances_of_a_protected_object() {
    for protected in [(CLUSTER, "main"), (MACHINE_DEPLOYMENT, "g")] {
        let env = TestEnv::new().await;
        let deletion = async {
            env.delete(NAMESPACE, &env.namespace).await;
            env.until_all(MACHINE, |all| all[0].is_deleting()).await;
        };
        assert_protected(&env, protected, deletion).await;
    }
}

#[tokio::test]
async fn controller_enforces_protection_when_the_admission_policy_is_missing() {
    let (_control_plane, env) = TestEnv::with_own_control_plane().await;
    let binding = "validatingadmissionpolicybinding/protect.machinist.cluster.x-k8s.io";
    env.kubectl.run(&["delete", binding], "").await.unwrap();
    env.create(CLUSTER, "probe", merged(annotated(PROTECT), json!({"spec": {"paused": false}}))).await;
    eventually("the admission policy to stop applying", async || try_delete(&env, CLUSTER, "probe").await)
        .await;

    for (kind, name) in [(CLUSTER, "main"), (MACHINE_DEPLOYMENT, "g")] {
        for cascade in ["background", "foreground"] {
            let mut env = TestEnv::on(env.kubectl.clone()).await;
            env.start();
            env.until_logged("an admission policy is missing").await;
            assert!(!env.log().contains("deletion-order"));
            let deletion = async {
                if cascade == "background" {
                    env.delete_with(cascade, kind, name).await;
                } else {
                    env.delete_down_to_groups(kind, name).await;
                    env.until_all(MACHINE, |all| all[0].is_deleting()).await;
                }
            };
            assert_protected(&env, (kind, name), deletion).await;
        }
    }
}
