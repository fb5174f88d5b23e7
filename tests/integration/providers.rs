//! Outside infrastructure and bootstrap providers.

use crate::env::*;

/// The last argument holds the statuses with which the bootstrap object and the infrastructure object report
/// that they are ready.
async fn assert_goes_through_every_phase(
    bootstrap_kind: Kind,
    infra_kind: Kind,
    [data_created, provisioned]: [Value; 2],
) {
    let env = TestEnv::new().await;
    let until_phase =
        async |phase: &str| env.until(MACHINE, "m", |machine| machine["status"]["phase"] == phase).await;
    env.create(bootstrap_kind, "m", json!({})).await;
    env.create_with_finalizer(infra_kind, "m", json!({})).await;
    let bootstrap = json!({"configRef": bootstrap_kind.reference("m"), "dataSecretName": null});
    let uid =
        env.machine("m", infra_kind, json!({"spec": {"bootstrap": bootstrap}})).await["metadata"]["uid"]
            .take();
    for kind in [bootstrap_kind, infra_kind] {
        let adopted =
            env.until(kind, "m", |object| object["metadata"]["ownerReferences"][0]["uid"] == uid).await;
        assert_eq!(adopted["metadata"]["ownerReferences"][0]["controller"], true);
        assert_eq!(adopted["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"], "main");
    }
    until_phase("Pending").await;

    env.patch(
        bootstrap_kind,
        "m",
        json!({"status": merged(data_created, json!({"dataSecretName": "data"}))}),
    )
    .await;
    let machine = until_phase("Provisioning").await;
    assert_eq!(machine["spec"]["bootstrap"]["dataSecretName"], "data");
    assert_eq!(machine.status_reason("BootstrapConfigReady"), "True/Ready");

    let id = env.provider_id("m");
    let not_ready =
        json!([{"type": "Ready", "status": "False", "reason": "Booting", "message": "nearly there"}]);
    env.patch(infra_kind, "m", json!({"spec": {"providerID": id}, "status": {"conditions": not_ready}}))
        .await;
    let machine =
        env.until_condition(MACHINE, "m", "InfrastructureReady", "False/Booting", "nearly there").await;
    assert_eq!(
        machine["spec"]["providerID"],
        Value::Null,
        "the provider ID must not be copied before the object is provisioned"
    );

    let addresses = json!([{"type": "InternalIP", "address": "192.0.2.1"}]);
    let details = json!({"addresses": addresses, "failureDomain": "zone-a", "interruptible": true});
    env.patch(infra_kind, "m", json!({"status": merged(provisioned, details)})).await;
    env.patch(infra_kind, "m", json!({"status": {"conditions": null}})).await;
    let machine = until_phase("Provisioned").await;
    assert_eq!((&machine["spec"]["providerID"], &machine["status"]["addresses"]), (&json!(id), &addresses));
    assert_eq!(machine["status"]["failureDomain"], "zone-a");

    let node = env.node("m", &id).await;
    assert_eq!(env.until_available("m").await["status"]["phase"], "Running");
    assert_eq!(env.get(NODE, &node).await["metadata"]["labels"]["cluster.x-k8s.io/interruptible"], "");

    env.delete(MACHINE, "m").await;
    env.finish_deleting(infra_kind, "m").await;
    env.until_gone(MACHINE, "m").await;
    assert_eq!((env.find(NODE, &node).await, env.find(bootstrap_kind, "m").await), (None, None));
}

#[tokio::test]
async fn machine_goes_through_every_phase_with_v1beta2_providers() {
    let ready_statuses =
        ["dataSecretCreated", "provisioned"].map(|field| json!({"initialization": {field: true}}));
    assert_goes_through_every_phase(RECIPE, SERVER, ready_statuses).await;
}

#[tokio::test]
async fn machine_goes_through_every_phase_with_v1beta1_providers() {
    assert_goes_through_every_phase(OLD_RECIPE, OLD_SERVER, [json!({"ready": true}), json!({"ready": true})])
        .await;
}

#[tokio::test]
async fn provider_crds_can_be_installed_and_labelled_after_the_controller_starts() {
    let env = TestEnv::new().await;
    let (infra_kind, bootstrap_kind) =
        (provider_kind("LateServer", "lateservers"), provider_kind("LateRecipe", "laterecipes"));
    let bootstrap = json!({"configRef": bootstrap_kind.reference("m"), "dataSecretName": null});
    env.machine("m", infra_kind, json!({"spec": {"bootstrap": bootstrap}})).await;
    let until_both_conditions = async |status_reason, message| {
        for type_ in ["InfrastructureReady", "BootstrapConfigReady"] {
            env.until_condition(MACHINE, "m", type_, status_reason, message).await;
        }
    };
    until_both_conditions("False/ObjectDoesNotExist", "install its provider").await;

    env.kubectl.install_crds(&(infra_kind.crd(None) + &bootstrap_kind.crd(None))).await.unwrap();
    until_both_conditions("False/Unsupported", "neither the label").await;

    env.kubectl
        .install_crds(&(infra_kind.crd(Some("v1beta1")) + &bootstrap_kind.crd(Some("v1beta1"))))
        .await
        .unwrap();
    until_both_conditions("False/ObjectDoesNotExist", " m does not exist").await;
    let initialization = json!({"provisioned": true, "dataSecretCreated": true});
    let content = json!({
        "spec": {"providerID": env.provider_id("m")},
        "status": {"initialization": initialization, "dataSecretName": "data"},
    });
    tokio::join!(env.create(infra_kind, "m", content.clone()), env.create(bootstrap_kind, "m", content));
    until_both_conditions("False/NotReady", " m ").await;

    // The providers are upgraded to the contract that their objects already follow.
    env.kubectl
        .install_crds(&(infra_kind.crd(Some("v1beta2")) + &bootstrap_kind.crd(Some("v1beta2"))))
        .await
        .unwrap();
    env.node("m", &env.provider_id("m")).await;
    env.until_available("m").await;
}

#[tokio::test]
async fn invalid_provider_status_does_not_prevent_machine_status_updates() {
    let env = TestEnv::new().await;
    env.running_machine("m", json!({})).await;
    let good = json!({"type": "Hostname", "address": "good"});
    let status = json!({
        "addresses": [{"type": "Carrier pigeon", "address": "x"}, {"type": "Hostname", "address": ""}, 7, good],
        "failureDomain": "z".repeat(300),
        "conditions": [{"type": "Ready", "status": "False", "reason": "not a reason!", "message": "\u{1b}é".repeat(30_000)}],
    });
    env.patch(SERVER, "m", json!({"status": status})).await;
    let machine =
        env.until_condition(MACHINE, "m", "InfrastructureReady", "False/NotReady", "not a reason!").await;
    assert_eq!(
        (&machine["status"]["addresses"], &machine["status"]["failureDomain"]),
        (&json!([good]), &Value::Null)
    );
    assert!(!machine.message("InfrastructureReady").contains('\u{1b}'));
}

#[tokio::test]
async fn ready_and_available_follow_the_node_and_readiness_gates() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.patch(
        MACHINE,
        "m",
        json!({"spec": {"readinessGates": [{"conditionType": "Audited"}], "minReadySeconds": 2}}),
    )
    .await;
    let mut machine = env.until_condition(MACHINE, "m", "Ready", "Unknown/ReadyUnknown", "Audited").await;

    let gate_condition = json!({"type": "Audited", "status": "True", "reason": "Fine", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    machine["status"]["conditions"].as_array_mut().unwrap().push(gate_condition.clone());
    env.patch_status(MACHINE, "m", machine["status"].take()).await;
    let machine = env.until_available("m").await;
    assert_eq!(*machine.condition("Audited"), gate_condition);
    assert!(
        machine.condition("Available")["lastTransitionTime"].text()
            > machine.condition("Ready")["lastTransitionTime"].text()
    );

    let conditions = json!([{"type": "Ready", "status": "False", "message": "no network"}]);
    env.patch_status(NODE, &node, json!({"conditions": conditions})).await;
    let machine = env.until_condition(MACHINE, "m", "NodeReady", "False/NodeNotReady", "no network").await;
    assert_eq!([machine.status_reason("Ready"), machine.status_reason("Available")], ["False/NotReady"; 2]);
    assert_eq!(machine["status"]["phase"], "Running");
}

#[tokio::test]
async fn control_plane_machine_reports_its_certificates_expiry_date() {
    const EXPIRY: &str = "machine.cluster.x-k8s.io/certificates-expiry";
    let env = TestEnv::new().await;
    for (name, role) in [("worker", json!({})), ("m", labelled("cluster.x-k8s.io/control-plane", ""))] {
        env.create(RECIPE, name, json!({"metadata": {"annotations": {EXPIRY: "2030-01-01T01:00:00+01:00"}}}))
            .await;
        let bootstrap = json!({"spec": {"bootstrap": {"configRef": RECIPE.reference(name)}}});
        env.running_machine(name, merged(bootstrap, role)).await;
    }
    let until_expiry_date = async |date: Value| {
        env.until(MACHINE, "m", |it| it["status"]["certificatesExpiryDate"] == date).await
    };
    until_expiry_date(json!("2030-01-01T00:00:00Z")).await;
    assert_eq!(env.get(MACHINE, "worker").await["status"]["certificatesExpiryDate"], Value::Null);

    env.annotate(MACHINE, "m", EXPIRY, Some("2029-01-01T00:00:00Z")).await;
    until_expiry_date(json!("2029-01-01T00:00:00Z")).await;
    env.annotate(MACHINE, "m", EXPIRY, Some("next year")).await;
    assert!(env.until_event("m", "InvalidCertificatesExpiry").await.contains("next year"));
    until_expiry_date(json!("2029-01-01T00:00:00Z")).await;

    env.annotate(RECIPE, "m", EXPIRY, None).await;
    env.annotate(MACHINE, "m", EXPIRY, None).await;
    assert_eq!(*until_expiry_date(Value::Null).await.condition("CertificatesExpiryRead"), Value::Null);
}
