//! What a release stored carries on under this one, and nothing is replaced.
//!
//! `8528fec.jsonl` holds objects as the binary of that commit left them, one on each line, without their managed fields
//! and versions. Its namespace, the UID of `kube-system` and the local actuator's scope are replaced by names in
//! capitals. Never edit it to make this test pass.

mod restore;

use restore::restore;

use crate::world::*;

#[tokio::test]
async fn the_objects_of_8528fec_carry_on() {
    let mut world = World::bare().await;
    let stored = restore(&world, include_str!("8528fec.jsonl")).await;
    world.guard(&world.unique("drain")).await;
    let volume = world.attach("data", &world.unique("volumes")).await;
    let history = History::begin(&world).await;
    world.start();

    for (name, verdict) in [
        ("pre-drain", "True/WaitingForPreDrainHook"),
        ("drain", DRAINING),
        ("volumes", DETACHING),
        ("pre-terminate", "True/WaitingForPreTerminateHook"),
        ("instance", REMOVING),
        ("tidy-up", "True/WaitingForBootstrapDeletion"),
    ] {
        assert_eq!(world.after_another_pass(name).await.says("Deleting"), verdict, "{name}");
    }
    for name in ["pre-drain", "drain", "volumes", "pre-terminate"] {
        assert!(
            world.is_intact(SERVER, name).await && world.is_intact(NODE, &world.unique(name)).await,
            "{name}"
        );
    }

    world.annotate(MACHINE, "pre-drain", PRE_DRAIN_HOOK, None).await;
    world.let_drain_finish().await;
    world.delete(ATTACHMENT, &volume).await;
    world.patch_status(NODE, &world.unique("volumes"), json!({"volumesAttached": null})).await;
    world.annotate(MACHINE, "pre-terminate", PRE_TERMINATE_HOOK, None).await;
    world.finish_deleting(RECIPE, "tidy-up").await;
    for name in ["pre-drain", "drain", "volumes", "pre-terminate", "instance"] {
        world.finish_removal(name).await;
        assert_eq!(world.find(NODE, &world.unique(name)).await, None, "{name}");
    }
    for name in ["node", "tombstone"] {
        world.until_gone(NODE, &world.unique(name)).await;
    }
    world.until_count(TOMBSTONE, 0).await;

    world.after_another_group_pass(DEPLOYMENT).await;
    let members = world.until_settled(DEPLOYMENT, 2).await;
    let of_group = |kind: Kind| {
        let objects = stored.iter().filter(|it| it["kind"] == kind.kind && it.name().starts_with("g-"));
        objects.map(|it| (it.name().to_owned(), it["spec"]["providerID"].clone())).collect::<Vec<_>>()
    };
    let ids: Vec<_> =
        members.iter().map(|it| (it.name().to_owned(), it["spec"]["providerID"].clone())).collect();
    assert_eq!((ids, names(&world.list(SET).await)), (of_group(MACHINE), vec![of_group(SET).remove(0).0]));
    assert_eq!((history.so_far(&world).await.created, world.instance_count()), (0, 2));

    // The group's owners and its instances' identities still work.
    world.delete(CLUSTER, "main").await;
    world.until_count(MACHINE, 0).await;
    assert_eq!((world.instance_count(), world.find(NODE, node_of(&members[0])).await), (0, None));
}
