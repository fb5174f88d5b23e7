//! One bad object stops nothing else.

use k8s_openapi::jiff::SignedDuration;

use crate::world::*;

#[tokio::test]
async fn objects_that_cannot_be_decoded_are_reported_and_stop_nothing_else() {
    let mut world = World::bare().await;
    // Valid to the API server, but past the last instant that our time type holds.
    let expiry = |time: Option<&str>| json!({"certificatesExpiryDate": time, "phase": "Pending"});
    let too_late = Some("9999-12-31T23:59:59Z");
    world.local_machine("listed", json!({})).await;
    world.patch_status(MACHINE, "listed", expiry(too_late)).await;
    // Deeper than a JSON parser will follow, so it takes kubectl to send it.
    let (open, close) = (r#"{"a":"#.repeat(200), "}".repeat(200));
    let abyss = format!(
        r#"{{"apiVersion":"provider.example/v1","kind":"Server","metadata":{{"name":"abyss"}},"spec":{open}1{close}}}"#
    );
    world.kubectl.run(&["create", "-n", &world.namespace, "-f", "-"], &abyss).await.unwrap();
    world.machine("abyss", SERVER, json!({})).await;

    world.start();
    world.running_machine("watched", json!({})).await;
    world.patch_status(MACHINE, "watched", expiry(too_late)).await;
    for name in ["listed", "watched"] {
        assert!(world.until_event(name, "Undecodable").await.starts_with("Warning"));
    }
    world
        .until_it_says(MACHINE, "abyss", "InfrastructureReady", "Unknown/InternalError", "cannot be decoded")
        .await;
    world.running_machine("sound", json!({})).await;
    world.remove_machine("sound").await;

    world.patch_status(MACHINE, "listed", expiry(None)).await;
    world.until_available("listed").await;
}

#[tokio::test]
async fn an_object_that_keeps_failing_backs_off_alone_and_says_why() {
    let world = World::new().await;
    let policy = world.unique("frozen");
    let documents = [
        ("ValidatingAdmissionPolicy", json!({
            "matchConstraints": {"resourceRules": [
                {"apiGroups": [SERVER.group], "apiVersions": ["*"], "resources": [SERVER.plural], "operations": ["UPDATE"]},
            ]},
            "validations": [{"expression": "object.metadata.name != 'frozen'", "message": "it is frozen"}],
        })),
        ("ValidatingAdmissionPolicyBinding", json!({"policyName": policy, "validationActions": ["Deny"]})),
    ]
    .map(|(kind, spec)| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": policy}, "spec": spec}).to_string())
    .join("\n");
    world.kubectl.run(&["create", "-f", "-"], &documents).await.unwrap();
    world.server("frozen", &world.provider_id("frozen")).await;
    eventually("the policy", async || {
        let edit = json!({"metadata": {"annotations": {"poke": now().to_string()}}});
        world.try_patch(SERVER, "frozen", edit).await.err().ok_or("an accepted write".into())
    })
    .await;

    let start = now();
    world.machine("frozen", SERVER, json!({})).await;
    world
        .until_it_says(MACHINE, "frozen", "InfrastructureReady", "Unknown/ActuatorFailed", "it is frozen")
        .await;
    world.running_machine("sound", json!({})).await;
    world.remove_machine("sound").await;

    let attempts = world
        .attempts_until_pause(start, "patch servers frozen", |pause| pause > SignedDuration::from_secs(2))
        .await;
    assert!(attempts <= 10, "{attempts} attempts");

    world.kubectl.run(&["delete", "-f", "-"], &documents).await.unwrap();
    world.until_it_says(MACHINE, "frozen", "InfrastructureReady", "True/Ready", "").await;
}

#[tokio::test]
async fn a_machine_that_cannot_take_its_finalizer_says_why_and_gets_no_instance() {
    let world = World::new().await;
    world.local_machine("m", json!({"spec": {"clusterName": "not a label"}})).await;
    world.until_it_says(MACHINE, "m", "InfrastructureReady", "Unknown/InternalError", "not a label").await;
    assert_eq!(world.get(LOCAL_MACHINE, "m").await["metadata"]["finalizers"], Value::Null);
}
