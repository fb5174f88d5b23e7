//! One bad object stops nothing else.

use k8s_openapi::jiff::SignedDuration;

use crate::env::*;

#[tokio::test]
async fn objects_that_cannot_be_decoded_are_reported_and_stop_nothing_else() {
    let mut env = TestEnv::without_controller().await;
    // Valid to the API server, but past the last instant that our time type holds.
    let expiry = |time: Option<&str>| json!({"certificatesExpiryDate": time, "phase": "Pending"});
    let too_late = Some("9999-12-31T23:59:59Z");
    env.local_machine("listed", json!({})).await;
    env.patch_status(MACHINE, "listed", expiry(too_late)).await;
    // Deeper than a JSON parser will follow, so it takes kubectl to send it.
    let (open, close) = (r#"{"a":"#.repeat(200), "}".repeat(200));
    let abyss = format!(
        r#"{{"apiVersion":"provider.example/v1","kind":"Server","metadata":{{"name":"abyss"}},"spec":{open}1{close}}}"#
    );
    env.kubectl.run(&["create", "-n", &env.namespace, "-f", "-"], &abyss).await.unwrap();
    env.machine("abyss", SERVER, json!({})).await;

    env.start();
    env.running_machine("watched", json!({})).await;
    env.patch_status(MACHINE, "watched", expiry(too_late)).await;
    for name in ["listed", "watched"] {
        assert!(env.until_event(name, "Undecodable").await.starts_with("Warning"));
    }
    env.until_condition(
        MACHINE,
        "abyss",
        "InfrastructureReady",
        "Unknown/InternalError",
        "cannot be decoded",
    )
    .await;
    env.running_machine("sound", json!({})).await;
    env.remove_machine("sound").await;

    env.patch_status(MACHINE, "listed", expiry(None)).await;
    env.until_available("listed").await;
}

#[tokio::test]
async fn an_object_that_keeps_failing_backs_off_alone_and_says_why() {
    let env = TestEnv::new().await;
    let policy = env.unique("frozen");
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
    env.kubectl.run(&["create", "-f", "-"], &documents).await.unwrap();
    env.server("frozen", &env.provider_id("frozen")).await;
    eventually("the policy", async || {
        let edit = json!({"metadata": {"annotations": {"poke": now().to_string()}}});
        env.try_patch(SERVER, "frozen", edit).await.err().ok_or("an accepted write".into())
    })
    .await;

    let start = now();
    env.machine("frozen", SERVER, json!({})).await;
    env.until_condition(MACHINE, "frozen", "InfrastructureReady", "Unknown/ActuatorFailed", "it is frozen")
        .await;
    env.running_machine("sound", json!({})).await;
    env.remove_machine("sound").await;

    let attempts = env
        .attempts_until_pause(start, "patch servers frozen", |pause| pause > SignedDuration::from_secs(2))
        .await;
    assert!(attempts <= 10, "{attempts} attempts");

    env.kubectl.run(&["delete", "-f", "-"], &documents).await.unwrap();
    env.until_condition(MACHINE, "frozen", "InfrastructureReady", "True/Ready", "").await;
}

#[tokio::test]
async fn a_machine_that_cannot_take_its_finalizer_says_why_and_gets_no_instance() {
    let env = TestEnv::new().await;
    env.local_machine("m", json!({"spec": {"clusterName": "not a label"}})).await;
    env.until_condition(MACHINE, "m", "InfrastructureReady", "Unknown/InternalError", "not a label").await;
    assert_eq!(env.get(LOCAL_MACHINE, "m").await["metadata"]["finalizers"], Value::Null);
}
