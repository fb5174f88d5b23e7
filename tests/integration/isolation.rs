//! One bad object does not stop the controller from reconciling other objects.

use k8s_openapi::jiff::SignedDuration;

use crate::env::*;

#[tokio::test]
async fn undecodable_objects_are_reported_and_do_not_block_other_objects() {
    let mut env = TestEnv::without_controller().await;
    let proxy = FaultProxy::on(&env).await;
    proxy.corrupt(r#""failureDomain":"corrupt""#, r#""failureDomain":1"#);
    let domain = |name: Option<&str>| json!({"spec": {"failureDomain": name}});
    env.local_machine("listed", domain(Some("corrupt"))).await;

    env.start();
    env.running_machine("watched", json!({})).await;
    env.patch(MACHINE, "watched", domain(Some("corrupt"))).await;
    for name in ["listed", "watched"] {
        assert!(env.until_event(name, "Undecodable").await.starts_with("Warning"));
    }
    env.running_machine("sound", json!({})).await;
    env.remove_machine("sound").await;

    env.patch(MACHINE, "listed", domain(None)).await;
    env.until_available("listed").await;
}

#[tokio::test]
async fn failing_object_reports_its_error_and_backs_off_without_blocking_others() {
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
    eventually("the admission policy to take effect", async || {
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
async fn machine_whose_finalizer_cannot_be_added_reports_the_error_and_gets_no_instance() {
    let env = TestEnv::new().await;
    env.local_machine("m", json!({"spec": {"clusterName": "not a label"}})).await;
    env.until_condition(MACHINE, "m", "InfrastructureReady", "Unknown/InternalError", "not a label").await;
    assert_eq!(env.get(LOCAL_MACHINE, "m").await["metadata"]["finalizers"], Value::Null);
}
