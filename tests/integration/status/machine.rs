//! One Machine. The commands that are suggested are run as they are printed.

use kube::api::{Patch, PatchParams};

use crate::world::*;

fn step<'a>(diagnosis: &'a Value, name: &str) -> &'a Value {
    items(&diagnosis["steps"]).iter().find(|step| step["name"] == name).unwrap()
}

#[tokio::test]
async fn its_advice_leads_a_deletion_past_a_pause_a_budget_a_volume_and_a_hook() {
    let world = World::new().await;
    let node = world.blocked_machine("m", annotated(PRE_TERMINATE_HOOK)).await;
    world.attach("data", &node).await;
    assert!(outcome(&mut world.status(&["m"])).unwrap().ends_with("Nothing holds it."));
    world.patch(CLUSTER, "main", json!({"spec": {"paused": true}})).await;
    world.delete(MACHINE, "m").await;
    assert_eq!(world.diagnosis("m")["paused"], "Cluster main has spec.paused set");
    world.take_advice("m", "paused");

    world.until_held("m", DRAINING, "is held by PodDisruptionBudget").await;
    let (diagnosis, text) = (world.diagnosis("m"), outcome(&mut world.status(&["machine/m"])).unwrap());
    let states =
        ["node_healthy", "pre_drain_hooks", "drain", "volumes"].map(|name| &step(&diagnosis, name)["state"]);
    assert_eq!(states, ["done", "done", "waiting", "pending"]);
    assert_eq!(
        step(&diagnosis, "drain")["began"],
        world.get(MACHINE, "m").await["status"]["deletion"]["nodeDrainStartTime"]
    );
    for words in [
        "Run by    machinist, perhaps alive",
        "Held by DrainingNode, for ",
        "/db is held by PodDisruptionBudget quorum",
    ] {
        assert!(text.contains(words), "{text}");
    }
    world.take_advice("m", "describe poddisruptionbudget quorum");
    world.take_advice("m", "label pod db");

    world.until_held("m", DETACHING, "").await;
    world.take_advice("m", "exclude-wait-for-node-volume-detach");
    world.until_held("m", "True/WaitingForPreTerminateHook", "").await;
    assert_eq!(step(&world.diagnosis("m"), "volumes")["state"], "skipped");
    world.take_advice("m", PRE_TERMINATE_HOOK);
    world.until_held("m", REMOVING, "").await;
    world.take_advice("m", "describe server.provider.example m");
    assert!(
        !world.diagnosis("m")["remedies"].to_string().contains("force-delete"),
        "only its provider could"
    );
    world.finish_removal("m").await;
    assert_fails(&mut world.status(&["m"]), "there is no Machine");
}

#[tokio::test]
async fn a_built_in_instance_can_be_forced() {
    let world = World::new().await;
    world.create(LOCAL_MACHINE, "m", json!({"spec": {"shutdownSeconds": 3600}})).await;
    world.machine("m", LOCAL_MACHINE, json!({})).await;
    world.until_available("m").await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", REMOVING, "").await;
    assert_eq!(step(&world.diagnosis("m"), "drain")["state"], "done");
    world.annotate(MACHINE, "m", "machinist.cluster.x-k8s.io/force-delete", Some("false")).await;
    world.take_advice("m", "force-delete");
    world.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn a_timeout_is_advised_on_the_group_that_would_write_its_own_back() {
    let (world, relay) = World::relayed().await;
    world.remote_cluster("c", &relay.kubeconfig).await;
    let patient = in_template(json!({"spec": {"deletion": {"nodeDeletionTimeoutSeconds": 0}}}));
    let parts = [in_cluster("c"), in_template(in_cluster("c"))];
    let (machines, _) = world.mixed_group(DEPLOYMENT, (1, 0), parts.into_iter().fold(patient, merged)).await;
    let name = &machines[0];
    world.jam(name).await;
    world.delete(MACHINE, name).await;
    world.until_held(name, REMOVING, "").await;
    relay.set(Line::Cut);
    world.until_it_says(CLUSTER, "c", "RemoteConnectionProbe", "False/ProbeFailed", "").await;
    world.finish_deleting(SERVER, name).await;
    world.until_held(name, "True/DeletingNode", "cannot be reached").await;
    world.take_advice(name, "patch machinedeployments");
    world.until_gone(MACHINE, name).await;
}

#[tokio::test]
async fn a_machine_whose_every_pass_fails_can_be_abandoned() {
    let (world, tap) = World::tapped().await;
    world.running_machine("m", json!({})).await;
    tap.handle(|call| if call.is("DELETE", "/servers/m") { Handling::Forbid } else { Handling::Pass });
    world.delete(MACHINE, "m").await;
    world.until_held("m", "True/InternalError", "").await;
    world.take_advice("m", "abandon");
    world.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn a_provider_id_stays_one_word_in_a_command() {
    let (world, id) = (World::new().await, "example://a'b\"c $(touch ran) `touch ran`;touch ran !");
    world.server("m", id).await;
    world.machine("m", SERVER, json!({})).await;
    world.until(MACHINE, "m", |machine| machine["spec"]["providerID"] == id).await;
    world.delete(MACHINE, "m").await;
    world.until_held("m", REMOVING, "").await;
    world.take_advice("m", "abandon");
    world.until_gone(MACHINE, "m").await;
    assert!(!world.dir.join("ran").exists());
}

#[tokio::test]
async fn it_advises_deleting_a_machine_only_if_its_instance_is_lost() {
    let world = World::new().await;
    world
        .create(
            RECIPE,
            "m",
            json!({"status": {"dataSecretName": "data", "initialization": {"dataSecretCreated": true}}}),
        )
        .await;
    world.running_machine("m", json!({"spec": {"bootstrap": {"configRef": RECIPE.reference("m")}}})).await;
    let advice = || world.diagnosis("m")["remedies"].to_string();
    world.delete(RECIPE, "m").await;
    world.until_it_says(MACHINE, "m", "BootstrapConfigReady", "False/ObjectDeleted", "").await;
    assert!(
        advice().contains("kubectl describe recipe") && !advice().contains("kubectl delete"),
        "{}",
        advice()
    );
    world.delete(SERVER, "m").await;
    world.strip_finalizers(SERVER, "m").await;
    world.until_it_says(MACHINE, "m", "InfrastructureReady", "False/ObjectDeleted", "").await;
    world.take_advice("m", "kubectl delete");
    world.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn it_never_advises_lifting_the_hook_that_guards_etcd() {
    let (world, hook) = (World::bare().await, PRE_TERMINATE_HOOK.replace("/hold", "/kcp-cleanup"));
    let uid = world.create(PLANE, "p", json!({})).await["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "provider.example/v1", "kind": "Plane", "name": "p", "uid": uid, "controller": true});
    world.upstreams_machine("m", "WaitingForPreTerminateHook", "").await;
    let metadata = json!({"ownerReferences": [owner], "annotations": {hook: "", PRE_TERMINATE_HOOK: ""}});
    world.patch(MACHINE, "m", json!({"metadata": metadata})).await;
    let advice = world.diagnosis("m")["remedies"].to_string();
    assert!(advice.contains("/hold-") && !advice.contains("kcp-cleanup"), "{advice}");
    world.take_advice("m", "describe plane.provider.example p");
}

impl World {
    /// A deleted Machine whose status another manager has written.
    async fn upstreams_machine(&self, name: &str, reason: &str, message: &str) {
        self.machine(name, SERVER, json!({"metadata": {"finalizers": ["machine.cluster.x-k8s.io"]}})).await;
        self.delete(MACHINE, name).await;
        let time = format!("{:.0}", now());
        let deleting = json!({"type": "Deleting", "status": "True", "reason": reason, "message": message, "lastTransitionTime": time});
        self.report_as_upstream(name, json!([deleting])).await;
    }

    async fn report_as_upstream(&self, name: &str, conditions: Value) {
        let status = Patch::Merge(json!({"status": {"phase": "Deleting", "conditions": conditions}}));
        let params = PatchParams { field_manager: Some("manager".into()), ..PatchParams::default() };
        self.api(MACHINE).patch_status(name, &params, &status).await.unwrap();
    }
}

#[tokio::test]
async fn for_upstreams_machine_it_suggests_only_what_upstream_honours() {
    let world = World::bare().await;
    let message = "Drain not completed yet:\n* Pod shop/db-0: cannot evict pod as it would violate the pod's \
                   disruption budget. The disruption budget db needs 1 healthy pods and has 1 currently";
    world.upstreams_machine("a", "DrainingNode", message).await;
    world
        .upstreams_machine("b", "WaitingForInfrastructureDeletion", "Waiting for Server to be deleted")
        .await;
    let diagnoses = ["a", "b"].map(|name| world.diagnosis(name));
    for diagnosis in &diagnoses {
        assert_eq!(diagnosis["controller"]["name"], "upstream");
        assert!(!items(&diagnosis["remedies"]).is_empty());
        assert!(!diagnosis["remedies"].to_string().contains("machinist"), "{diagnosis:#}");
    }
    assert_eq!(
        diagnoses[0]["remedies"][0]["command"],
        "kubectl --kubeconfig ./main.kubeconfig describe poddisruptionbudget db -n shop"
    );
}

#[tokio::test]
async fn it_reads_the_conditions_of_an_upstream_from_before_deleting_was_one() {
    let (world, time) = (World::bare().await, format!("{:.0}", now()));
    world.upstreams_machine("m", "Unused", "").await;
    for (signs, reason) in [
        (&[("PreDrainDeleteHookSucceeded", "True"), ("DrainingSucceeded", "False")], "DrainingNode"),
        (&[("DrainingSucceeded", "False"), ("VolumeDetachSucceeded", "False")], "WaitingForVolumeDetach"),
        (
            &[("DrainingSucceeded", "False"), ("PreTerminateDeleteHookSucceeded", "True")],
            "WaitingForInfrastructureDeletion",
        ),
    ] {
        let conditions = signs.map(|(type_, status)| {
            json!({"type": type_, "status": status, "reason": "Old", "message": "", "lastTransitionTime": time})
        });
        world.report_as_upstream("m", json!(conditions)).await;
        assert_eq!(world.diagnosis("m")["hold"]["reason"], reason);
    }
}

#[tokio::test]
async fn text_from_the_cluster_cannot_steer_the_terminal_or_pass_for_advice() {
    let (world, message) =
        (World::bare().await, "a\x1b[2J\u{9b}\u{202e}\x7f\r\n  kubectl delete all Pod a/--all");
    world.upstreams_machine("m", "DrainingNode", message).await;
    for args in [&["m"][..], &["m", "-o", "json"], &[], &["-o", "json"]] {
        let text = outcome(&mut world.status(args)).unwrap();
        assert!(text.contains("kubectl delete all"), "{text}");
        assert!(!text.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'), "{text:?}");
        assert!(
            !text.lines().any(|line| line.trim().starts_with("kubectl delete") || line.contains("pod --all")),
            "{text}"
        );
    }
    assert_eq!(world.diagnosis("m")["hold"]["message"], message);
}
