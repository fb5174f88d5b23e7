//! Background, foreground, orphan and namespace deletion all keep the deletion order, even if the controller
//! is down at that moment.

use crate::env::*;

/// Runs `deletion`. If `controller_is_down`, the controller is killed before and restarted afterwards.
async fn run_deletion(env: &mut TestEnv, controller_is_down: bool, deletion: impl AsyncFnOnce(&TestEnv)) {
    if controller_is_down {
        env.kill();
    }
    deletion(env).await;
    if controller_is_down {
        env.start();
    }
}

/// Creates the Cluster `c`, with a control plane object and an infrastructure object from an outside
/// provider.
async fn create_managed_cluster(env: &TestEnv) {
    env.create_with_finalizer(NETWORK, "c", json!({})).await;
    env.create_with_finalizer(
        PLANE,
        "c",
        json!({"status": {"initialization": {"controlPlaneInitialized": true}}}),
    )
    .await;
    env.secret("c-kubeconfig", &env.kubeconfig().to_string()).await;
    let spec = json!({"infrastructureRef": NETWORK.reference("c"), "controlPlaneRef": PLANE.reference("c")});
    env.create(CLUSTER, "c", json!({"spec": spec})).await;
    env.until_condition(CLUSTER, "c", "ControlPlaneInitialized", "True/Initialized", "").await;
}

/// Creates the MachineDeployment `g` with one Machine on an outside provider's Server. Returns the Machine's
/// name.
async fn create_single_machine_deployment(env: &TestEnv, extra: Value) -> String {
    let (mut healthy, _) = env.mixed_group(MACHINE_DEPLOYMENT, (1, 0), extra).await;
    env.block_server_deletion(&healthy[0]).await;
    healthy.remove(0)
}

#[tokio::test]
async fn deleting_a_cluster_with_an_unmanaged_control_plane_respects_hooks_drains_and_pdbs() {
    for cluster in ["main", "c"] {
        let env = TestEnv::new().await;
        env.remote_cluster("c", &env.kubeconfig()).await;
        let node = env.blocked_machine("m", merged(in_cluster(cluster), annotated(PRE_DRAIN_HOOK))).await;
        let before = env.get(CLUSTER, cluster).await;
        env.delete(CLUSTER, cluster).await;
        env.until_deletion_waits("m", "True/WaitingForPreDrainHook", "").await;
        env.annotate(MACHINE, "m", PRE_DRAIN_HOOK, None).await;
        env.until_deletion_waits("m", DRAINING, "quorum").await;
        assert!(env.is_intact(SERVER, "m").await);

        env.let_drain_finish().await;
        env.finish_removal("m").await;
        env.until_uid_gone(CLUSTER, &before).await;
        assert_eq!(env.find(NODE, &node).await, None);
    }
}

#[tokio::test]
async fn deleting_an_unreachable_cluster_with_an_unmanaged_control_plane_waits_for_the_drain() {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
    env.blocked_machine("m", in_cluster("c")).await;
    tcp_proxy.set(ProxyState::Cut);
    env.until_condition(CLUSTER, "c", "RemoteConnectionProbe", "False/ProbeFailed", "").await;
    env.delete(CLUSTER, "c").await;
    env.until_deletion_waits("m", DRAINING, "cannot be reached").await;
    tcp_proxy.set(ProxyState::Up);
    env.until_deletion_waits("m", DRAINING, "quorum").await;
    assert!(env.is_intact(SERVER, "m").await);
}

#[tokio::test]
async fn local_cluster_is_recreated_after_its_deletion_finishes() {
    let env = TestEnv::new().await;
    env.running_local_machine("m").await;
    let first = env.get(CLUSTER, "main").await;
    env.delete(CLUSTER, "main").await;
    env.until_uid_gone(CLUSTER, &first).await;
    promptly(env.until(CLUSTER, "main", |_| true)).await;
    env.running_local_machine("m").await;
}

#[tokio::test]
async fn deleting_a_cluster_with_a_managed_control_plane_skips_the_drain() {
    let env = TestEnv::new().await;
    create_managed_cluster(&env).await;
    env.blocked_machine("m", merged(in_cluster("c"), annotated(PRE_DRAIN_HOOK))).await;
    env.delete(CLUSTER, "c").await;
    env.finish_removal("m").await;
    assert!(env.is_intact(POD, "db").await);
}

#[tokio::test]
async fn foreground_deletion_waits_for_the_drain_and_hooks_like_background_deletion() {
    let scenario = async |kind: Kind, controller_is_down: bool| {
        let mut env = TestEnv::new().await;
        env.until_garbage_collector_watches(&[SERVER]).await;
        let name = create_single_machine_deployment(&env, in_template(annotated(PRE_TERMINATE_HOOK))).await;
        env.add_blocking_pdb(&env.unique(&name)).await;
        let target = env.list(kind).await.remove(0);
        run_deletion(&mut env, controller_is_down, async |env| {
            // A running controller may delete the dependents before the garbage collector tries to.
            if controller_is_down || kind.kind == MACHINE.kind {
                env.delete_down_to_groups(kind, target.name()).await;
                env.until_deletion_is_refused(SERVER).await;
            } else {
                env.delete_with("foreground", kind, target.name()).await;
            }
        })
        .await;

        env.until_deletion_waits(&name, DRAINING, "quorum").await;
        env.let_drain_finish().await;
        let machine = env.until_deletion_waits(&name, "True/WaitingForPreTerminateHook", "").await;
        let server = env.get(SERVER, &name).await;
        assert!(!server.is_deleting());
        assert_eq!(server["metadata"]["ownerReferences"][0]["uid"], machine["metadata"]["uid"]);

        env.annotate(MACHINE, &name, PRE_TERMINATE_HOOK, None).await;
        env.finish_removal(&name).await;
        env.until_uid_gone(kind, &target).await;
        assert_eq!(env.find(NODE, &env.unique(&name)).await, None);
    };
    tokio::join!(scenario(MACHINE, false), scenario(MACHINE_DEPLOYMENT, true));
    tokio::join!(scenario(CLUSTER, false), scenario(CLUSTER, true));
}

#[tokio::test]
async fn foreground_and_namespace_deletion_delete_workers_then_control_plane_then_infrastructure() {
    for kind in [CLUSTER, NAMESPACE] {
        let mut env = TestEnv::new().await;
        env.until_garbage_collector_watches(&[SERVER, PLANE, NETWORK]).await;
        create_managed_cluster(&env).await;
        env.running_machine("worker", merged(in_cluster("c"), annotated(PRE_TERMINATE_HOOK))).await;
        env.running_machine("api", merged(in_cluster("c"), labelled("cluster.x-k8s.io/control-plane", "")))
            .await;
        run_deletion(&mut env, true, async |env| {
            if kind.scope != Scope::Cluster {
                return env.delete_cluster_until_refused("c", &[SERVER, PLANE, NETWORK]).await;
            }
            env.delete(NAMESPACE, &env.namespace).await;
            for refused in [SERVER, PLANE, NETWORK] {
                env.until_deletion_is_refused(refused).await;
            }
        })
        .await;

        env.until_deletion_waits("api", "True/WaitingForWorkersDeletion", "worker").await;
        env.until_deletion_waits("worker", "True/WaitingForPreTerminateHook", "").await;
        for (kind, name) in [(SERVER, "worker"), (SERVER, "api"), (PLANE, "c"), (NETWORK, "c")] {
            assert!(env.is_intact(kind, name).await, "{name}");
        }
        env.annotate(MACHINE, "worker", PRE_TERMINATE_HOOK, None).await;
        env.finish_removal("worker").await;
        env.finish_deleting(PLANE, "c").await;
        env.until_condition(CLUSTER, "c", "Deleting", "True/WaitingForControlPlaneDeletion", "api").await;
        assert!(env.is_intact(NETWORK, "c").await);
        env.finish_removal("api").await;
        env.finish_deleting(NETWORK, "c").await;
        env.until_gone(CLUSTER, "c").await;
    }
}

#[tokio::test]
async fn namespace_deletion_waits_for_the_drain_and_leaves_no_node_or_instance() {
    let scenario = async |controller_is_down: bool| {
        let (mut env, workload) = (TestEnv::new().await, TestEnv::without_controller().await);
        env.remote_cluster("c", &env.kubeconfig()).await;
        env.local_machine("local", in_cluster("c")).await;
        let local = env.until_available("local").await;
        let node = env.running_machine("m", in_cluster("c")).await;
        workload.add_blocking_pdb(&node).await;
        run_deletion(&mut env, controller_is_down, async |env| {
            env.delete(NAMESPACE, &env.namespace).await;
            env.until_deletion_is_refused(SERVER).await;
            env.until_deletion_is_refused(SECRET).await;
        })
        .await;

        env.until_deletion_waits("m", DRAINING, "quorum").await;
        assert!(env.is_intact(SERVER, "m").await);
        workload.let_drain_finish().await;
        env.finish_removal("m").await;
        env.until_gone(NAMESPACE, &env.namespace).await;
        assert_eq!((env.find(NODE, &node).await, env.find(NODE, node_of(&local)).await), (None, None));
        assert_eq!(env.instance_count(), 0);
    };
    tokio::join!(scenario(false), scenario(true));
}

#[tokio::test]
async fn orphan_deletion_of_a_cluster_keeps_its_dependents() {
    for controller_is_down in [false, true] {
        let mut env = TestEnv::new().await;
        env.until_garbage_collector_watches(&[SERVER, PLANE, NETWORK, SERVER_TEMPLATE]).await;
        create_managed_cluster(&env).await;
        let owned_machine =
            create_single_machine_deployment(&env, merged(in_cluster("c"), in_template(in_cluster("c"))))
                .await;
        env.running_machine("m", in_cluster("c")).await;
        run_deletion(&mut env, controller_is_down, async |env| {
            env.delete_with("orphan", CLUSTER, "c").await;
            if controller_is_down {
                env.until(CLUSTER, "c", |it| items(&it["metadata"]["finalizers"]).len() == 1).await;
            }
        })
        .await;

        env.until_gone(CLUSTER, "c").await;
        assert!(env.until_event("c", "Orphaned").await.contains("MachineDeployment g"));
        for (kind, name) in [
            (MACHINE_DEPLOYMENT, "g"),
            (MACHINE, "m"),
            (PLANE, "c"),
            (NETWORK, "c"),
            (SERVER_TEMPLATE, "small"),
        ] {
            let object = env.get(kind, name).await;
            assert!(!object.is_deleting() && object["metadata"]["ownerReferences"].is_null(), "{object}");
        }
        assert!(env.is_intact(MACHINE, &owned_machine).await);
    }
}

#[tokio::test]
async fn orphan_deletion_of_a_machine_keeps_its_instance_and_node() {
    for controller_is_down in [false, true] {
        let mut env = TestEnv::new().await;
        env.until_garbage_collector_watches(&[SERVER]).await;
        let node = env.running_machine("m", json!({})).await;
        let (local_node, process) = env.running_local_machine("local").await;
        run_deletion(&mut env, controller_is_down, async |env| {
            for name in ["m", "local"] {
                env.delete_with("orphan", MACHINE, name).await;
                if controller_is_down {
                    env.until(MACHINE, name, |it| items(&it["metadata"]["finalizers"]).len() == 1).await;
                }
            }
        })
        .await;

        for (kind, name, node) in [(SERVER, "m", node), (LOCAL_MACHINE, "local", local_node)] {
            env.until_gone(MACHINE, name).await;
            assert!(env.until_event(name, "Orphaned").await.contains(&node));
            assert!(env.is_intact(kind, name).await);
            assert_eq!(env.get(NODE, &node).await["spec"]["unschedulable"], Value::Null);
        }
        assert!(process.is_running().unwrap());
    }
}

#[tokio::test]
async fn orphan_deletion_is_detected_whichever_watch_is_stale() {
    for (kind, name, stale_watch, read) in [
        (MACHINE, "m", "machines", "/machines/m"),
        (MACHINE, "m", "servers", "/servers/m"),
        (CLUSTER, "main", "clusters", "/clusters/main"),
    ] {
        let (env, proxy) = TestEnv::with_fault_proxy().await;
        env.until_garbage_collector_watches(&[SERVER]).await;
        let node = env.running_machine("m", json!({})).await;
        let target = env.get(kind, name).await;
        proxy.freeze(stale_watch);
        let check = proxy.delay("GET", read);
        env.delete_with("orphan", kind, name).await;
        drop(check.await);
        // The second read shows that the first reconcile has finished.
        drop(proxy.delay("GET", read).await);
        proxy.freeze("");
        env.until_uid_gone(kind, &target).await;
        env.until_event(name, "Orphaned").await;
        assert!(env.is_intact(SERVER, "m").await, "{stale_watch}");
        assert_eq!(env.get(NODE, &node).await["spec"]["unschedulable"], Value::Null);
    }
}

#[tokio::test]
async fn infrastructure_object_without_a_machine_is_reported_and_deleted_only_after_its_node() {
    let env = TestEnv::new().await;
    env.create_with_finalizer(RECIPE, "m", json!({})).await;
    let bootstrap = json!({"spec": {"bootstrap": {"configRef": RECIPE.reference("m")}}});
    let node = env.running_machine("m", merged(bootstrap, annotated(PRE_TERMINATE_HOOK))).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", "True/WaitingForPreTerminateHook", "").await;
    env.strip_finalizers(MACHINE, "m").await;

    env.until_condition(
        CLUSTER,
        "main",
        "OrphanObjects",
        "True/OwnerVanished",
        &format!("Server m (Node {node})"),
    )
    .await;
    env.until(RECIPE, "m", Object::is_deleting).await;
    assert!(env.is_intact(SERVER, "m").await);
    env.delete(NODE, &node).await;
    promptly(env.until(SERVER, "m", Object::is_deleting)).await;
    env.until_condition(CLUSTER, "main", "OrphanObjects", "False/NoneFound", "").await;
}
