//! Every way of deleting keeps the order, also if the controller is down at that moment.

use crate::world::*;

/// Runs `deletion`, with the controller stopped if `is_down`.
async fn deleting(world: &mut World, is_down: bool, deletion: impl AsyncFnOnce(&World)) {
    if is_down {
        world.kill();
    }
    deletion(world).await;
    if is_down {
        world.start();
    }
}

/// The Cluster `c`, with a control plane and infrastructure of a provider's.
async fn provided_cluster(world: &World) {
    world.held(NETWORK, "c", json!({})).await;
    world.held(PLANE, "c", json!({"status": {"initialization": {"controlPlaneInitialized": true}}})).await;
    world.secret("c-kubeconfig", &world.kubeconfig().to_string()).await;
    let spec = json!({"infrastructureRef": NETWORK.reference("c"), "controlPlaneRef": PLANE.reference("c")});
    world.create(CLUSTER, "c", json!({"spec": spec})).await;
    world.until_it_says(CLUSTER, "c", "ControlPlaneInitialized", "True/Initialized", "").await;
}

/// The group `g` of one Machine on an outside provider's server. Returns the Machine's name.
async fn group_of_one(world: &World, extra: Value) -> String {
    let (mut healthy, _) = world.mixed_group(DEPLOYMENT, (1, 0), extra).await;
    world.jam(&healthy[0]).await;
    healthy.remove(0)
}

#[tokio::test]
async fn a_cluster_that_lives_on_keeps_its_hooks_drains_and_budgets() {
    for cluster in ["main", "c"] {
        let world = World::new().await;
        world.remote_cluster("c", &world.kubeconfig()).await;
        let node = world.blocked_machine("m", merged(in_cluster(cluster), annotated(PRE_DRAIN_HOOK))).await;
        let before = world.get(CLUSTER, cluster).await;
        world.delete(CLUSTER, cluster).await;
        world.until_held("m", "True/WaitingForPreDrainHook", "").await;
        world.annotate(MACHINE, "m", PRE_DRAIN_HOOK, None).await;
        world.until_held("m", DRAINING, "quorum").await;
        assert!(world.is_intact(SERVER, "m").await);

        world.let_drain_finish().await;
        world.finish_removal("m").await;
        world.until_ended(CLUSTER, &before).await;
        assert_eq!(world.find(NODE, &node).await, None);
    }
}

#[tokio::test]
async fn a_cluster_that_lives_on_and_does_not_answer_holds_its_machines() {
    let (world, relay) = World::relayed().await;
    world.remote_cluster("c", &relay.kubeconfig).await;
    world.blocked_machine("m", in_cluster("c")).await;
    relay.set(Line::Cut);
    world.until_it_says(CLUSTER, "c", "RemoteConnectionProbe", "False/ProbeFailed", "").await;
    world.delete(CLUSTER, "c").await;
    world.until_held("m", DRAINING, "cannot be reached").await;
    relay.set(Line::Up);
    world.until_held("m", DRAINING, "quorum").await;
    assert!(world.is_intact(SERVER, "m").await);
}

#[tokio::test]
async fn the_local_cluster_is_made_again_once_its_deletion_has_ended() {
    let world = World::new().await;
    world.running_local_machine("m").await;
    let first = world.get(CLUSTER, "main").await;
    world.delete(CLUSTER, "main").await;
    world.until_ended(CLUSTER, &first).await;
    at_once(world.until(CLUSTER, "main", |_| true)).await;
    world.running_local_machine("m").await;
}

#[tokio::test]
async fn a_cluster_whose_control_plane_goes_with_it_is_not_drained() {
    let world = World::new().await;
    provided_cluster(&world).await;
    world.blocked_machine("m", merged(in_cluster("c"), annotated(PRE_DRAIN_HOOK))).await;
    world.delete(CLUSTER, "c").await;
    world.finish_removal("m").await;
    assert!(world.is_intact(POD, "db").await);
}

#[tokio::test]
async fn foreground_deletion_waits_as_background_deletion_does() {
    let story = async |kind: Kind, is_down: bool| {
        let mut world = World::new().await;
        world.until_collected(&[SERVER]).await;
        let name = group_of_one(&world, in_template(annotated(PRE_TERMINATE_HOOK))).await;
        world.guard(&world.unique(&name)).await;
        let target = world.list(kind).await.remove(0);
        deleting(&mut world, is_down, async |world| {
            // A controller that runs may delete the dependents before the garbage collector does.
            if is_down || kind.kind == MACHINE.kind {
                world.delete_down_to_groups(kind, target.name()).await;
                world.until_deletion_is_refused(SERVER).await;
            } else {
                world.delete_with("foreground", kind, target.name()).await;
            }
        })
        .await;

        world.until_held(&name, DRAINING, "quorum").await;
        world.let_drain_finish().await;
        let machine = world.until_held(&name, "True/WaitingForPreTerminateHook", "").await;
        let server = world.get(SERVER, &name).await;
        assert!(!server.is_deleting());
        assert_eq!(server["metadata"]["ownerReferences"][0]["uid"], machine["metadata"]["uid"]);

        world.annotate(MACHINE, &name, PRE_TERMINATE_HOOK, None).await;
        world.finish_removal(&name).await;
        world.until_ended(kind, &target).await;
        assert_eq!(world.find(NODE, &world.unique(&name)).await, None);
    };
    tokio::join!(story(MACHINE, false), story(DEPLOYMENT, true));
    tokio::join!(story(CLUSTER, false), story(CLUSTER, true));
}

#[tokio::test]
async fn foreground_and_namespace_deletion_take_workers_then_the_control_plane_then_the_infrastructure() {
    for kind in [CLUSTER, NAMESPACE] {
        let mut world = World::new().await;
        world.until_collected(&[SERVER, PLANE, NETWORK]).await;
        provided_cluster(&world).await;
        world.running_machine("worker", merged(in_cluster("c"), annotated(PRE_TERMINATE_HOOK))).await;
        world
            .running_machine("api", merged(in_cluster("c"), labelled("cluster.x-k8s.io/control-plane", "")))
            .await;
        deleting(&mut world, true, async |world| {
            if kind.is_namespaced {
                world.delete_with("foreground", CLUSTER, "c").await;
            } else {
                world.delete(NAMESPACE, &world.namespace).await;
            }
            for refused in [SERVER, PLANE, NETWORK] {
                world.until_deletion_is_refused(refused).await;
            }
        })
        .await;

        world.until_held("api", "True/WaitingForWorkersDeletion", "worker").await;
        world.until_held("worker", "True/WaitingForPreTerminateHook", "").await;
        for (kind, name) in [(SERVER, "worker"), (SERVER, "api"), (PLANE, "c"), (NETWORK, "c")] {
            assert!(world.is_intact(kind, name).await, "{name}");
        }
        world.annotate(MACHINE, "worker", PRE_TERMINATE_HOOK, None).await;
        world.finish_removal("worker").await;
        world.finish_deleting(PLANE, "c").await;
        world.until_it_says(CLUSTER, "c", "Deleting", "True/WaitingForControlPlaneDeletion", "api").await;
        assert!(world.is_intact(NETWORK, "c").await);
        world.finish_removal("api").await;
        world.finish_deleting(NETWORK, "c").await;
        world.until_gone(CLUSTER, "c").await;
    }
}

#[tokio::test]
async fn deleting_the_namespace_waits_for_the_drain_and_then_leaves_nothing() {
    let story = async |is_down: bool| {
        let (mut world, workload) = (World::new().await, World::bare().await);
        world.remote_cluster("c", &world.kubeconfig()).await;
        world.local_machine("local", in_cluster("c")).await;
        let local = world.until_available("local").await;
        let node = world.running_machine("m", in_cluster("c")).await;
        workload.guard(&node).await;
        deleting(&mut world, is_down, async |world| {
            world.delete(NAMESPACE, &world.namespace).await;
            world.until_deletion_is_refused(SERVER).await;
            world.until_deletion_is_refused(SECRET).await;
        })
        .await;

        world.until_held("m", DRAINING, "quorum").await;
        assert!(world.is_intact(SERVER, "m").await);
        workload.let_drain_finish().await;
        world.finish_removal("m").await;
        world.until_gone(NAMESPACE, &world.namespace).await;
        assert_eq!((world.find(NODE, &node).await, world.find(NODE, node_of(&local)).await), (None, None));
        assert_eq!(world.instance_count(), 0);
    };
    tokio::join!(story(false), story(true));
}

#[tokio::test]
async fn orphaning_a_cluster_destroys_nothing() {
    for is_down in [false, true] {
        let mut world = World::new().await;
        world.until_collected(&[SERVER, PLANE, NETWORK, SERVER_TEMPLATE]).await;
        provided_cluster(&world).await;
        let member = group_of_one(&world, merged(in_cluster("c"), in_template(in_cluster("c")))).await;
        world.running_machine("m", in_cluster("c")).await;
        deleting(&mut world, is_down, async |world| {
            world.delete_with("orphan", CLUSTER, "c").await;
            if is_down {
                world.until(CLUSTER, "c", |it| items(&it["metadata"]["finalizers"]).len() == 1).await;
            }
        })
        .await;

        world.until_gone(CLUSTER, "c").await;
        assert!(world.until_event("c", "Orphaned").await.contains("MachineDeployment g"));
        for (kind, name) in
            [(DEPLOYMENT, "g"), (MACHINE, "m"), (PLANE, "c"), (NETWORK, "c"), (SERVER_TEMPLATE, "small")]
        {
            let object = world.get(kind, name).await;
            assert!(!object.is_deleting() && object["metadata"]["ownerReferences"].is_null(), "{object}");
        }
        assert!(world.is_intact(MACHINE, &member).await);
    }
}

#[tokio::test]
async fn orphaning_a_machine_leaves_its_instance_and_its_node() {
    for is_down in [false, true] {
        let mut world = World::new().await;
        world.until_collected(&[SERVER]).await;
        let node = world.running_machine("m", json!({})).await;
        let (local_node, process) = world.running_local_machine("local").await;
        deleting(&mut world, is_down, async |world| {
            for name in ["m", "local"] {
                world.delete_with("orphan", MACHINE, name).await;
                if is_down {
                    world.until(MACHINE, name, |it| items(&it["metadata"]["finalizers"]).len() == 1).await;
                }
            }
        })
        .await;

        for (kind, name, node) in [(SERVER, "m", node), (LOCAL_MACHINE, "local", local_node)] {
            world.until_gone(MACHINE, name).await;
            assert!(world.until_event(name, "Orphaned").await.contains(&node));
            assert!(world.is_intact(kind, name).await);
            assert_eq!(world.get(NODE, &node).await["spec"]["unschedulable"], Value::Null);
        }
        assert!(process.is_running().unwrap());
    }
}

#[tokio::test]
async fn orphaning_is_noticed_whichever_watch_is_behind() {
    for (kind, name, behind, read) in [
        (MACHINE, "m", "machines", "/machines/m"),
        (MACHINE, "m", "servers", "/servers/m"),
        (CLUSTER, "main", "clusters", "/clusters/main"),
    ] {
        let (world, tap) = World::tapped().await;
        world.until_collected(&[SERVER]).await;
        let node = world.running_machine("m", json!({})).await;
        let target = world.get(kind, name).await;
        tap.freeze(behind);
        let check = tap.delay("GET", read);
        world.delete_with("orphan", kind, name).await;
        drop(check.await);
        // The second check shows that the first pass is over.
        drop(tap.delay("GET", read).await);
        tap.freeze("");
        world.until_ended(kind, &target).await;
        world.until_event(name, "Orphaned").await;
        assert!(world.is_intact(SERVER, "m").await, "{behind}");
        assert_eq!(world.get(NODE, &node).await["spec"]["unschedulable"], Value::Null);
    }
}

#[tokio::test]
async fn a_providers_object_that_has_lost_its_machine_is_named_and_goes_only_after_its_node() {
    let world = World::new().await;
    world.held(RECIPE, "m", json!({})).await;
    let bootstrap = json!({"spec": {"bootstrap": {"configRef": RECIPE.reference("m")}}});
    let node = world.running_machine("m", merged(bootstrap, annotated(PRE_TERMINATE_HOOK))).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", "True/WaitingForPreTerminateHook", "").await;
    world.strip_finalizers(MACHINE, "m").await;

    world
        .until_it_says(
            CLUSTER,
            "main",
            "OrphanObjects",
            "True/OwnerVanished",
            &format!("Server m (Node {node})"),
        )
        .await;
    world.until(RECIPE, "m", Object::is_deleting).await;
    assert!(world.is_intact(SERVER, "m").await);
    world.delete(NODE, &node).await;
    at_once(world.until(SERVER, "m", Object::is_deleting)).await;
    world.until_it_says(CLUSTER, "main", "OrphanObjects", "False/NoneFound", "").await;
}
