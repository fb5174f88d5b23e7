//! Outside infrastructure and bootstrap providers.

use crate::env::*;

/// `flags` are the statuses by which the bootstrap object and the server say that they are done.
async fn goes_through_every_phase(recipe: Kind, server: Kind, [data_created, provisioned]: [Value; 2]) {
    let env = TestEnv::new().await;
    let in_phase =
        async |phase: &str| env.until(MACHINE, "m", |machine| machine["status"]["phase"] == phase).await;
    env.create(recipe, "m", json!({})).await;
    env.create_with_finalizer(server, "m", json!({})).await;
    let bootstrap = json!({"configRef": recipe.reference("m"), "dataSecretName": null});
    let uid =
        env.machine("m", server, json!({"spec": {"bootstrap": bootstrap}})).await["metadata"]["uid"].take();
    for kind in [recipe, server] {
        let adopted =
            env.until(kind, "m", |object| object["metadata"]["ownerReferences"][0]["uid"] == uid).await;
        assert_eq!(adopted["metadata"]["ownerReferences"][0]["controller"], true);
        assert_eq!(adopted["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"], "main");
    }
    in_phase("Pending").await;

    env.patch(recipe, "m", json!({"status": merged(data_created, json!({"dataSecretName": "data"}))})).await;
    let machine = in_phase("Provisioning").await;
    assert_eq!(machine["spec"]["bootstrap"]["dataSecretName"], "data");
    assert_eq!(machine.status_reason("BootstrapConfigReady"), "True/Ready");

    let id = env.provider_id("m");
    let complaint =
        json!([{"type": "Ready", "status": "False", "reason": "Booting", "message": "nearly there"}]);
    env.patch(server, "m", json!({"spec": {"providerID": id}, "status": {"conditions": complaint}})).await;
    let machine =
        env.until_condition(MACHINE, "m", "InfrastructureReady", "False/Booting", "nearly there").await;
    assert_eq!(machine["spec"]["providerID"], Value::Null, "nothing is copied before the flag");

    let addresses = json!([{"type": "InternalIP", "address": "192.0.2.1"}]);
    let details = json!({"addresses": addresses, "failureDomain": "zone-a", "interruptible": true});
    env.patch(server, "m", json!({"status": merged(provisioned, details)})).await;
    env.patch(server, "m", json!({"status": {"conditions": null}})).await;
    let machine = in_phase("Provisioned").await;
    assert_eq!((&machine["spec"]["providerID"], &machine["status"]["addresses"]), (&json!(id), &addresses));
    assert_eq!(machine["status"]["failureDomain"], "zone-a");

    let node = env.node("m", &id).await;
    assert_eq!(env.until_available("m").await["status"]["phase"], "Running");
    assert_eq!(env.get(NODE, &node).await["metadata"]["labels"]["cluster.x-k8s.io/interruptible"], "");

    env.delete(MACHINE, "m").await;
    env.finish_deleting(server, "m").await;
    env.until_gone(MACHINE, "m").await;
    assert_eq!((env.find(NODE, &node).await, env.find(recipe, "m").await), (None, None));
}

#[tokio::test]
async fn the_v1beta2_contract() {
    let flags = ["dataSecretCreated", "provisioned"].map(|flag| json!({"initialization": {flag: true}}));
    goes_through_every_phase(RECIPE, SERVER, flags).await;
}

#[tokio::test]
async fn the_v1beta1_contract() {
    goes_through_every_phase(OLD_RECIPE, OLD_SERVER, [json!({"ready": true}), json!({"ready": true})]).await;
}

#[tokio::test]
async fn providers_may_be_installed_and_labelled_after_the_controller_starts() {
    let env = TestEnv::new().await;
    let (server, recipe) =
        (provider_kind("LateServer", "lateservers"), provider_kind("LateRecipe", "laterecipes"));
    let bootstrap = json!({"configRef": recipe.reference("m"), "dataSecretName": null});
    env.machine("m", server, json!({"spec": {"bootstrap": bootstrap}})).await;
    let both_say = async |verdict, words| {
        for type_ in ["InfrastructureReady", "BootstrapConfigReady"] {
            env.until_condition(MACHINE, "m", type_, verdict, words).await;
        }
    };
    both_say("False/ObjectDoesNotExist", "install its provider").await;

    env.kubectl.install_crds(&(server.crd(None) + &recipe.crd(None))).await.unwrap();
    both_say("False/Unsupported", "neither the label").await;

    env.kubectl.install_crds(&(server.crd(Some("v1beta1")) + &recipe.crd(Some("v1beta1")))).await.unwrap();
    both_say("False/ObjectDoesNotExist", " m does not exist").await;
    let initialization = json!({"provisioned": true, "dataSecretCreated": true});
    let content = json!({
        "spec": {"providerID": env.provider_id("m")},
        "status": {"initialization": initialization, "dataSecretName": "data"},
    });
    tokio::join!(env.create(server, "m", content.clone()), env.create(recipe, "m", content));
    both_say("False/NotReady", " m ").await;

    // The providers are upgraded to the contract that their objects already follow.
    env.kubectl.install_crds(&(server.crd(Some("v1beta2")) + &recipe.crd(Some("v1beta2")))).await.unwrap();
    env.node("m", &env.provider_id("m")).await;
    env.until_available("m").await;
}

#[tokio::test]
async fn what_a_provider_reports_cannot_make_the_status_unstorable() {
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
async fn a_node_is_matched_by_its_clouds_own_rule() {
    let env = TestEnv::new().await;
    let tag = &env.namespace;
    for (name, on_server, on_node) in [
        ("aws", format!("aws:////i-{tag}"), format!("aws:///eu-west-1a/i-{tag}")),
        ("azure", format!("azure:///resourceGroups/RG/{tag}"), format!("azure:///resourceGroups/rg/{tag}")),
    ] {
        env.server(name, &on_server).await;
        let node = env.node(name, &on_node).await;
        env.machine(name, SERVER, json!({})).await;
        assert_eq!(env.until_available(name).await["status"]["nodeRef"]["name"], node);
        env.remove_machine(name).await;
        assert_eq!(env.find(NODE, &node).await, None);
    }
}

#[tokio::test]
async fn readiness_follows_the_node_and_others_conditions() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    env.patch(
        MACHINE,
        "m",
        json!({"spec": {"readinessGates": [{"conditionType": "Audited"}], "minReadySeconds": 2}}),
    )
    .await;
    let mut machine = env.until_condition(MACHINE, "m", "Ready", "Unknown/ReadyUnknown", "Audited").await;

    let theirs = json!({"type": "Audited", "status": "True", "reason": "Fine", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    machine["status"]["conditions"].as_array_mut().unwrap().push(theirs.clone());
    env.patch_status(MACHINE, "m", machine["status"].take()).await;
    let machine = env.until_available("m").await;
    assert_eq!(*machine.condition("Audited"), theirs);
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
async fn a_control_plane_machine_says_when_its_certificates_expire() {
    const EXPIRY: &str = "machine.cluster.x-k8s.io/certificates-expiry";
    let env = TestEnv::new().await;
    for (name, role) in [("worker", json!({})), ("m", labelled("cluster.x-k8s.io/control-plane", ""))] {
        env.create(RECIPE, name, json!({"metadata": {"annotations": {EXPIRY: "2030-01-01T01:00:00+01:00"}}}))
            .await;
        let bootstrap = json!({"spec": {"bootstrap": {"configRef": RECIPE.reference(name)}}});
        env.running_machine(name, merged(bootstrap, role)).await;
    }
    let expires = async |date: Value| {
        env.until(MACHINE, "m", |it| it["status"]["certificatesExpiryDate"] == date).await
    };
    expires(json!("2030-01-01T00:00:00Z")).await;
    assert_eq!(env.get(MACHINE, "worker").await["status"]["certificatesExpiryDate"], Value::Null);

    env.annotate(MACHINE, "m", EXPIRY, Some("2029-01-01T00:00:00Z")).await;
    expires(json!("2029-01-01T00:00:00Z")).await;
    env.annotate(MACHINE, "m", EXPIRY, Some("next year")).await;
    assert!(env.until_event("m", "InvalidCertificatesExpiry").await.contains("next year"));
    expires(json!("2029-01-01T00:00:00Z")).await;

    env.annotate(RECIPE, "m", EXPIRY, None).await;
    env.annotate(MACHINE, "m", EXPIRY, None).await;
    assert_eq!(*expires(Value::Null).await.condition("CertificatesExpiryRead"), Value::Null);
}
