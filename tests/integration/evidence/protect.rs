//! The annotation that protects a Cluster or a MachineDeployment.

use crate::world::*;

const PROTECT: &str = "machinist.cluster.x-k8s.io/protect";

async fn try_delete(world: &World, kind: Kind, name: &str) -> Result<(), String> {
    world.api(kind).delete(name, &Default::default()).await.map(drop).map_err(|error| error.to_string())
}

#[tokio::test]
async fn the_deletion_is_refused_for_any_value_but_false_and_a_move_is_not() {
    let world = World::bare().await;
    world.create(CLUSTER, "c", json!({"spec": {"paused": false}})).await;
    world.another_group(DEPLOYMENT, "g", json!({})).await;
    for (kind, name) in [(CLUSTER, "c"), (DEPLOYMENT, "g")] {
        for value in ["", "true", "no"] {
            world.annotate(kind, name, PROTECT, Some(value)).await;
            assert!(try_delete(&world, kind, name).await.unwrap_err().contains(PROTECT));
        }
    }
    world.annotate(CLUSTER, "c", PROTECT, Some(" False\n")).await;
    try_delete(&world, CLUSTER, "c").await.unwrap();
    world.annotate(DEPLOYMENT, "g", "clusterctl.cluster.x-k8s.io/delete-for-move", Some("")).await;
    try_delete(&world, DEPLOYMENT, "g").await.unwrap();
}

#[tokio::test]
async fn a_protected_group_still_scales_down_and_holds_the_deletion_of_its_cluster() {
    let world = World::new().await;
    world.running_group(DEPLOYMENT, 2, annotated(PROTECT)).await;
    world.annotate(CLUSTER, "main", PROTECT, Some("")).await;
    world.patch(DEPLOYMENT, "g", replicas(1)).await;
    let machine = world.until_settled(DEPLOYMENT, 1).await.remove(0);

    world.annotate(CLUSTER, "main", PROTECT, None).await;
    world.delete(CLUSTER, "main").await;
    world.until_it_says(CLUSTER, "main", "Deleting", WITHHELD, "MachineDeployment g is protected").await;
    assert!(world.is_intact(MACHINE, machine.name()).await);
    world.annotate(DEPLOYMENT, "g", PROTECT, None).await;
    world.until_gone(MACHINE, machine.name()).await;
}

/// Deletes whatever `deletion` does, and shows that the one Machine is untouched until the annotation goes.
async fn holds(world: &World, (kind, name): (Kind, &str), deletion: impl Future<Output = ()>) {
    let machine = world.running_group(DEPLOYMENT, 1, json!({})).await.remove(0);
    world.annotate(kind, name, PROTECT, Some("true")).await;
    deletion.await;
    let is_machine_deleted = world.get(MACHINE, machine.name()).await.is_deleting();
    let (held_kind, held) = if is_machine_deleted { (MACHINE, machine.name()) } else { (kind, name) };
    world
        .until_it_says(held_kind, held, "Deleting", WITHHELD, &format!("{} {name} is protected", kind.kind))
        .await;
    assert!(world.process_of(&machine).is_running().unwrap());
    assert_eq!(world.get(NODE, node_of(&machine)).await["spec"]["unschedulable"], Value::Null);

    world.annotate(kind, name, PROTECT, None).await;
    at_once(world.until_gone(MACHINE, machine.name())).await;
    assert_eq!(world.instance_count(), 0);
}

#[tokio::test]
async fn deleting_the_namespace_destroys_nothing_that_is_protected() {
    for protected in [(CLUSTER, "main"), (DEPLOYMENT, "g")] {
        let world = World::new().await;
        let deletion = async {
            world.delete(NAMESPACE, &world.namespace).await;
            world.until_all(MACHINE, |all| all[0].is_deleting()).await;
        };
        holds(&world, protected, deletion).await;
    }
}

#[tokio::test]
async fn without_the_admission_policy_the_deletion_destroys_nothing() {
    let (_plane, world) = World::apart_with_controllers().await;
    let binding = "validatingadmissionpolicybinding/protect.machinist.cluster.x-k8s.io";
    world.kubectl.run(&["delete", binding], "").await.unwrap();
    world.create(CLUSTER, "probe", merged(annotated(PROTECT), json!({"spec": {"paused": false}}))).await;
    eventually("the policy to go", async || try_delete(&world, CLUSTER, "probe").await).await;

    for (kind, name) in [(CLUSTER, "main"), (DEPLOYMENT, "g")] {
        for cascade in ["background", "foreground"] {
            let mut world = World::on(world.kubectl.clone()).await;
            world.start();
            world.until_logged("an admission policy is missing").await;
            assert!(!world.log().contains("deletion-order"));
            let deletion = async {
                if cascade == "background" {
                    world.delete_with(cascade, kind, name).await;
                } else {
                    world.delete_down_to_groups(kind, name).await;
                    world.until_all(MACHINE, |all| all[0].is_deleting()).await;
                }
            };
            holds(&world, (kind, name), deletion).await;
        }
    }
}
