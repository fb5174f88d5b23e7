//! One Machine. The commands that are suggested are run as they are printed.

use kube::api::{Patch, PatchParams};

use crate::env::*;

fn step<'a>(diagnosis: &'a Value, name: &str) -> &'a Value {
    items(&diagnosis["steps"]).iter().find(|step| step["name"] == name).unwrap()
}

#[tokio::test]
async fn its_advice_leads_a_deletion_past_a_pause_a_budget_a_volume_and_a_hook() {
    let env = TestEnv::new().await;
    let node = env.blocked_machine("m", annotated(PRE_TERMINATE_HOOK)).await;
    env.attach("data", &node).await;
    assert!(run_command(&mut env.status(&["m"])).unwrap().ends_with("Nothing holds it."));
    env.patch(CLUSTER, "main", json!({"spec": {"paused": true}})).await;
    env.delete(MACHINE, "m").await;
    assert_eq!(env.diagnosis("m")["paused"], "Cluster main has spec.paused set");
    env.run_suggested_command("m", "paused");

    env.until_deletion_waits("m", DRAINING, "is held by PodDisruptionBudget").await;
    let (diagnosis, text) = (env.diagnosis("m"), run_command(&mut env.status(&["machine/m"])).unwrap());
    let states =
        ["node_healthy", "pre_drain_hooks", "drain", "volumes"].map(|name| &step(&diagnosis, name)["state"]);
    assert_eq!(states, ["done", "done", "waiting", "pending"]);
    assert_eq!(
        step(&diagnosis, "drain")["began"],
        env.get(MACHINE, "m").await["status"]["deletion"]["nodeDrainStartTime"]
    );
    for words in [
        "Run by    machinist, perhaps alive",
        "Held by DrainingNode, for ",
        "/db is held by PodDisruptionBudget quorum",
    ] {
        assert!(text.contains(words), "{text}");
    }
    env.run_suggested_command("m", "describe poddisruptionbudget quorum");
    env.run_suggested_command("m", "label pod db");

    env.until_deletion_waits("m", DETACHING, "").await;
    env.run_suggested_command("m", "exclude-wait-for-node-volume-detach");
    env.until_deletion_waits("m", "True/WaitingForPreTerminateHook", "").await;
    assert_eq!(step(&env.diagnosis("m"), "volumes")["state"], "skipped");
    env.run_suggested_command("m", PRE_TERMINATE_HOOK);
    env.until_deletion_waits("m", REMOVING, "").await;
    env.run_suggested_command("m", "describe server.provider.example m");
    assert!(!env.diagnosis("m")["remedies"].to_string().contains("force-delete"), "only its provider could");
    env.finish_removal("m").await;
    assert_fails(&mut env.status(&["m"]), "there is no Machine");
}

#[tokio::test]
async fn a_built_in_instance_can_be_forced() {
    let env = TestEnv::new().await;
    env.create(LOCAL_MACHINE, "m", json!({"spec": {"shutdownSeconds": 3600}})).await;
    env.machine("m", LOCAL_MACHINE, json!({})).await;
    env.until_available("m").await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", REMOVING, "").await;
    assert_eq!(step(&env.diagnosis("m"), "drain")["state"], "done");
    env.annotate(MACHINE, "m", "machinist.cluster.x-k8s.io/force-delete", Some("false")).await;
    env.run_suggested_command("m", "force-delete");
    env.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn a_timeout_is_advised_on_the_group_that_would_write_its_own_back() {
    let (env, tcp_proxy) = TestEnv::with_tcp_proxy().await;
    env.remote_cluster("c", &tcp_proxy.kubeconfig).await;
    let patient = in_template(json!({"spec": {"deletion": {"nodeDeletionTimeoutSeconds": 0}}}));
    let parts = [in_cluster("c"), in_template(in_cluster("c"))];
    let (machines, _) =
        env.mixed_group(MACHINE_DEPLOYMENT, (1, 0), parts.into_iter().fold(patient, merged)).await;
    let name = &machines[0];
    env.block_server_deletion(name).await;
    env.delete(MACHINE, name).await;
    env.until_deletion_waits(name, REMOVING, "").await;
    tcp_proxy.set(ProxyState::Cut);
    env.until_condition(CLUSTER, "c", "RemoteConnectionProbe", "False/ProbeFailed", "").await;
    env.finish_deleting(SERVER, name).await;
    env.until_deletion_waits(name, "True/DeletingNode", "cannot be reached").await;
    env.run_suggested_command(name, "patch machinedeployments");
    env.until_gone(MACHINE, name).await;
}

#[tokio::test]
async fn a_machine_whose_every_pass_fails_can_be_abandoned() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    env.running_machine("m", json!({})).await;
    proxy.handle(
        |call| if call.is("DELETE", "/servers/m") { ProxyAction::Forbid } else { ProxyAction::Forward },
    );
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", "True/InternalError", "").await;
    env.run_suggested_command("m", "abandon");
    env.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn a_provider_id_stays_one_word_in_a_command() {
    let (env, id) = (TestEnv::new().await, "example://a'b\"c $(touch ran) `touch ran`;touch ran !");
    env.server("m", id).await;
    env.machine("m", SERVER, json!({})).await;
    env.until(MACHINE, "m", |machine| machine["spec"]["providerID"] == id).await;
    env.delete(MACHINE, "m").await;
    env.until_deletion_waits("m", REMOVING, "").await;
    env.run_suggested_command("m", "abandon");
    env.until_gone(MACHINE, "m").await;
    assert!(!env.dir.join("ran").exists());
}

#[tokio::test]
async fn it_advises_deleting_a_machine_only_if_its_instance_is_lost() {
    let env = TestEnv::new().await;
    env.create(
        RECIPE,
        "m",
        json!({"status": {"dataSecretName": "data", "initialization": {"dataSecretCreated": true}}}),
    )
    .await;
    env.running_machine("m", json!({"spec": {"bootstrap": {"configRef": RECIPE.reference("m")}}})).await;
    let advice = || env.diagnosis("m")["remedies"].to_string();
    env.delete(RECIPE, "m").await;
    env.until_condition(MACHINE, "m", "BootstrapConfigReady", "False/ObjectDeleted", "").await;
    assert!(
        advice().contains("kubectl describe recipe") && !advice().contains("kubectl delete"),
        "{}",
        advice()
    );
    env.delete(SERVER, "m").await;
    env.strip_finalizers(SERVER, "m").await;
    env.until_condition(MACHINE, "m", "InfrastructureReady", "False/ObjectDeleted", "").await;
    env.run_suggested_command("m", "kubectl delete");
    env.until_gone(MACHINE, "m").await;
}

#[tokio::test]
async fn it_never_advises_lifting_the_hook_that_guards_etcd() {
    let (env, hook) =
        (TestEnv::without_controller().await, PRE_TERMINATE_HOOK.replace("/hold", "/kcp-cleanup"));
    let uid = env.create(PLANE, "p", json!({})).await["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "provider.example/v1", "kind": "Plane", "name": "p", "uid": uid, "controller": true});
    env.upstreams_machine("m", "WaitingForPreTerminateHook", "").await;
    let metadata = json!({"ownerReferences": [owner], "annotations": {hook: "", PRE_TERMINATE_HOOK: ""}});
    env.patch(MACHINE, "m", json!({"metadata": metadata})).await;
    let advice = env.diagnosis("m")["remedies"].to_string();
    assert!(advice.contains("/hold-") && !advice.contains("kcp-cleanup"), "{advice}");
    env.run_suggested_command("m", "describe plane.provider.example p");
}

impl TestEnv {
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
    let env = TestEnv::without_controller().await;
    let message = "Drain not completed yet:\n* Pod shop/db-0: cannot evict pod as it would violate the pod's \
                   disruption budget. The disruption budget db needs 1 healthy pods and has 1 currently";
    env.upstreams_machine("a", "DrainingNode", message).await;
    env.upstreams_machine("b", "WaitingForInfrastructureDeletion", "Waiting for Server to be deleted").await;
    let diagnoses = ["a", "b"].map(|name| env.diagnosis(name));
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
    let (env, time) = (TestEnv::without_controller().await, format!("{:.0}", now()));
    env.upstreams_machine("m", "Unused", "").await;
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
        env.report_as_upstream("m", json!(conditions)).await;
        assert_eq!(env.diagnosis("m")["hold"]["reason"], reason);
    }
}

#[tokio::test]
async fn text_from_the_cluster_cannot_steer_the_terminal_or_pass_for_advice() {
    let (env, message) = (
        TestEnv::without_controller().await,
        "a\x1b[2J\u{9b}\u{202e}\x7f\r\n  kubectl delete all Pod a/--all",
    );
    env.upstreams_machine("m", "DrainingNode", message).await;
    for args in [&["m"][..], &["m", "-o", "json"], &[], &["-o", "json"]] {
        let text = run_command(&mut env.status(args)).unwrap();
        assert!(text.contains("kubectl delete all"), "{text}");
        assert!(!text.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'), "{text:?}");
        assert!(
            !text.lines().any(|line| line.trim().starts_with("kubectl delete") || line.contains("pod --all")),
            "{text}"
        );
    }
    assert_eq!(env.diagnosis("m")["hold"]["message"], message);
}
