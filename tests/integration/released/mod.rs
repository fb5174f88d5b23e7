//! This version keeps reconciling the objects that an earlier release stored, and replaces none of them.
//!
//! `8528fec.jsonl` holds the objects that the binary of that commit stored, one on each line, without
//! managedFields and resourceVersion. Upper-case placeholders replace the namespace, the UID of `kube-system`
//! and the local actuator's scope. Never edit the file to make this test pass.

mod restore;

use restore::restore;

use crate::env::*;

#[tokio::test]
async fn objects_stored_by_8528fec_are_reconciled_and_not_replaced() {
    let mut env = TestEnv::without_controller().await;
    let stored = restore(&env, include_str!("8528fec.jsonl")).await;
    env.add_blocking_pdb(&env.unique("drain")).await;
    let volume = env.attach("data", &env.unique("volumes")).await;
    let history = History::begin(&env).await;
    env.start();

    for (name, expected) in [
        ("pre-drain", "True/WaitingForPreDrainHook"),
        ("drain", DRAINING),
        ("volumes", DETACHING),
        ("pre-terminate", "True/WaitingForPreTerminateHook"),
        ("instance", REMOVING),
        ("tidy-up", "True/WaitingForBootstrapDeletion"),
    ] {
        assert_eq!(env.after_next_reconcile(name).await.status_reason("Deleting"), expected, "{name}");
    }
    for name in ["pre-drain", "drain", "volumes", "pre-terminate"] {
        assert!(env.is_intact(SERVER, name).await && env.is_intact(NODE, &env.unique(name)).await, "{name}");
    }

    env.annotate(MACHINE, "pre-drain", PRE_DRAIN_HOOK, None).await;
    env.let_drain_finish().await;
    env.delete(VOLUME_ATTACHMENT, &volume).await;
    env.patch_status(NODE, &env.unique("volumes"), json!({"volumesAttached": null})).await;
    env.annotate(MACHINE, "pre-terminate", PRE_TERMINATE_HOOK, None).await;
    env.finish_deleting(RECIPE, "tidy-up").await;
    for name in ["pre-drain", "drain", "volumes", "pre-terminate", "instance"] {
        env.finish_removal(name).await;
        assert_eq!(env.find(NODE, &env.unique(name)).await, None, "{name}");
    }
    for name in ["node", "tombstone"] {
        env.until_gone(NODE, &env.unique(name)).await;
    }
    env.until_count(TOMBSTONE, 0).await;

    env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
    let machines = env.until_settled(MACHINE_DEPLOYMENT, 2).await;
    let stored_ids = |kind: Kind| {
        let objects = stored.iter().filter(|it| it["kind"] == kind.kind && it.name().starts_with("g-"));
        objects.map(|it| (it.name().to_owned(), it["spec"]["providerID"].clone())).collect::<Vec<_>>()
    };
    let ids: Vec<_> =
        machines.iter().map(|it| (it.name().to_owned(), it["spec"]["providerID"].clone())).collect();
    assert_eq!(
        (ids, names(&env.list(MACHINE_SET).await)),
        (stored_ids(MACHINE), vec![stored_ids(MACHINE_SET).remove(0).0])
    );
    assert_eq!((history.so_far(&env).await.created, env.instance_count()), (0, 2));

    // A cascading deletion shows that the stored owner references and instance tokens still work.
    env.delete(CLUSTER, "main").await;
    env.until_count(MACHINE, 0).await;
    assert_eq!((env.instance_count(), env.find(NODE, node_of(&machines[0])).await), (0, None));
}
