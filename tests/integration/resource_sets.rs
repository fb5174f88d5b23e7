//! ClusterResourceSets. The workload cluster is the test's own API server, and the manifests are for its namespace.

use crate::env::*;

const APPLIED: &str = "ResourcesApplied";
const SECRET_TYPE: &str = "addons.cluster.x-k8s.io/resource-set";

/// The manifest of a ConfigMap.
fn manifest(env: &TestEnv, name: &str, data: Value) -> String {
    let metadata = json!({"name": name, "namespace": env.namespace});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}).to_string()
}

async fn source(env: &TestEnv, name: &str, manifests: &[String]) {
    let content = json!({"data": {"all.yaml": manifests.join("\n---\n")}});
    if env.try_create(CONFIG_MAP, name, content.clone()).await.is_err() {
        env.patch(CONFIG_MAP, name, content).await;
    }
}

async fn selected_cluster(env: &TestEnv, name: &str, kubeconfig: &Value) {
    env.remote_cluster(name, kubeconfig).await;
    env.patch(CLUSTER, name, labelled("addons", "on")).await;
}

/// Each resource is `Kind/name`.
async fn set(env: &TestEnv, name: &str, strategy: &str, resources: &[&str]) {
    let resources = resources.iter().map(|it| it.split_once('/').unwrap());
    let resources: Vec<_> = resources.map(|(kind, name)| json!({"kind": kind, "name": name})).collect();
    let spec = json!({"clusterSelector": {"matchLabels": {"addons": "on"}}, "resources": resources, "strategy": strategy});
    env.create(RESOURCE_SET, name, json!({"spec": spec})).await;
}

async fn until_applied(env: &TestEnv, set: &str) -> Value {
    env.until(RESOURCE_SET, set, |it| {
        it.status_reason(APPLIED) == "True/Applied" && it.message(APPLIED).is_empty()
    })
    .await
}

#[tokio::test]
async fn apply_once_only_creates_and_reconcile_follows_its_resource() {
    let mut env = TestEnv::new().await;
    env.create(CONFIG_MAP, "existing", json!({"data": {"v": "theirs"}})).await;
    let first = |name| manifest(&env, name, json!({"v": "1", "dropped": "x"}));
    source(&env, "once", &[first("existing"), first("created")]).await;
    env.create(SECRET, "always", json!({"type": SECRET_TYPE, "stringData": {"it": first("followed")}})).await;
    selected_cluster(&env, "c", &env.admin_kubeconfig()).await;
    set(&env, "a", "ApplyOnce", &["ConfigMap/once"]).await;
    set(&env, "b", "Reconcile", &["Secret/always"]).await;
    let (a, b) = (until_applied(&env, "a").await, until_applied(&env, "b").await);
    assert_eq!(a["status"]["observedGeneration"], 1);
    assert_eq!(env.get(CONFIG_MAP, "existing").await["data"], json!({"v": "theirs"}));
    for (kind, name, owner) in [(CONFIG_MAP, "once", &a), (SECRET, "always", &b)] {
        env.until(kind, name, |it| it["metadata"]["ownerReferences"][0]["uid"] == owner.uid()).await;
    }
    assert_eq!(names(&env.list(RESOURCE_SET_BINDING).await), ["c"]);

    env.kill();
    env.delete(CONFIG_MAP, "created").await;
    source(&env, "once", &[manifest(&env, "created", json!({"v": "2"}))]).await;
    env.patch(CONFIG_MAP, "followed", json!({"metadata": {"finalizers": ["example.com/theirs"]}})).await;
    env.start();
    for version in ["2", "3"] {
        let before = env.get(RESOURCE_SET_BINDING, "c").await;
        let data = json!({"v": version});
        env.patch(SECRET, "always", json!({"stringData": {"it": manifest(&env, "followed", data.clone())}}))
            .await;
        let followed = env.until(CONFIG_MAP, "followed", |it| it["data"] == data).await;
        assert_eq!(followed["metadata"]["finalizers"], json!(["example.com/theirs"]));
        env.until(RESOURCE_SET_BINDING, "c", |it| it["spec"] != before["spec"]).await;
    }
    assert_eq!(env.find(CONFIG_MAP, "created").await, None);
}

#[tokio::test]
async fn bad_resource_is_named_and_holds_no_other() {
    let env = TestEnv::new().await;
    let good = |name| manifest(&env, name, json!({}));
    let unknown = json!({"apiVersion": "none.example/v1", "kind": "Nothing", "metadata": {"name": "n"}});
    source(&env, "unreadable", &["a: [".into()]).await;
    source(&env, "mixed", &[unknown.to_string(), good("sibling")]).await;
    source(&env, "good", &[good("last")]).await;
    env.create(SECRET, "private", json!({"stringData": {"it": good("stolen")}})).await;
    let invalid = manifest(&env, "invalid", json!({"hunter2 is no key": ""}))
        .replace("\"data\"", "\"immutable\":\"hunter2\",\"data\"");
    env.create(SECRET, "refused", json!({"type": SECRET_TYPE, "stringData": {"it": invalid}})).await;
    selected_cluster(&env, "c", &env.admin_kubeconfig()).await;
    set(
        &env,
        "a",
        "ApplyOnce",
        &["ConfigMap/unreadable", "ConfigMap/mixed", "Secret/refused", "ConfigMap/good"],
    )
    .await;
    set(&env, "b", "ApplyOnce", &["Secret/private", "ConfigMap/late"]).await;

    let a = env
        .until_condition(
            RESOURCE_SET,
            "a",
            APPLIED,
            "False/NotApplied",
            "Secret refused: cannot apply ConfigMap invalid",
        )
        .await;
    for words in [
        "* Cluster c, ConfigMap unreadable: the value of all.yaml is not valid YAML or JSON",
        "* Cluster c, ConfigMap mixed: cannot apply Nothing n: the cluster does not serve its kind in none.example/v1",
    ] {
        assert!(a.message(APPLIED).contains(words), "{}", a.message(APPLIED));
    }
    assert!(env.is_intact(CONFIG_MAP, "sibling").await && env.is_intact(CONFIG_MAP, "last").await);
    assert!(env.until_event("a", "NotApplied").await.starts_with("Warning"));
    assert!(!format!("{a}{}", env.log()).contains("hunter2"));

    env.until_condition(
        RESOURCE_SET,
        "b",
        APPLIED,
        "False/WrongSecretType",
        "ConfigMap late: it does not exist",
    )
    .await;
    source(&env, "late", &[good("awaited")]).await;
    promptly(env.until(CONFIG_MAP, "awaited", |_| true)).await;
    env.until(CONFIG_MAP, "late", |it| it["metadata"]["ownerReferences"].is_array()).await;
    assert_eq!(env.find(CONFIG_MAP, "stolen").await, None);
    assert_eq!(env.get(SECRET, "private").await["metadata"].get("ownerReferences"), None);
}

#[tokio::test]
async fn unreachable_paused_or_local_cluster_holds_no_other() {
    let (env, proxy) = TestEnv::with_tcp_proxy().await;
    proxy.set(ProxyState::Hung);
    source(&env, "r", &[manifest(&env, "applied", json!({}))]).await;
    selected_cluster(&env, "hung", &proxy.kubeconfig).await;
    selected_cluster(&env, "paused", &env.admin_kubeconfig()).await;
    env.patch(CLUSTER, "paused", json!({"spec": {"paused": true}})).await;
    env.until_condition(CLUSTER, "paused", "Paused", "True/Paused", "").await;
    env.patch(CLUSTER, "main", labelled("addons", "on")).await;
    set(&env, "a", "ApplyOnce", &["ConfigMap/r"]).await;
    env.until_condition(
        RESOURCE_SET,
        "a",
        APPLIED,
        "False/Unsupported",
        "Cluster main, ConfigMap r: this is the local",
    )
    .await;
    assert_eq!(names(&env.list(RESOURCE_SET_BINDING).await), ["hung", "main"]);
    assert_eq!(env.find(CONFIG_MAP, "applied").await, None);

    env.patch(CLUSTER, "paused", json!({"spec": {"paused": false}})).await;
    promptly(env.until(CONFIG_MAP, "applied", |_| true)).await;
}

#[tokio::test]
async fn binding_ends_with_its_cluster_or_its_last_set_and_what_was_applied_stays() {
    let mut env = TestEnv::new().await;
    for name in ["a", "b"] {
        source(&env, name, &[manifest(&env, &format!("of-{name}"), json!({}))]).await;
        set(&env, name, "ApplyOnce", &[&format!("ConfigMap/{name}")]).await;
        env.until_condition(RESOURCE_SET, name, APPLIED, "True/Applied", "selects no Cluster").await;
    }
    env.stop();
    assert!(env.list(CONFIG_MAP).await.iter().all(|it| it["metadata"].get("ownerReferences").is_none()));
    env.start();
    selected_cluster(&env, "c", &env.admin_kubeconfig()).await;
    selected_cluster(&env, "d", &env.admin_kubeconfig()).await;
    let has_both = |binding: &Value| binding.to_string().matches("\"applied\":true").count() == 2;
    env.until_all(RESOURCE_SET_BINDING, |all| all.len() == 2 && all.iter().all(has_both)).await;

    env.delete(CLUSTER, "d").await;
    env.until_gone(CLUSTER, "d").await;
    assert_eq!(env.find(RESOURCE_SET_BINDING, "d").await, None);
    env.delete(RESOURCE_SET, "a").await;
    env.until_gone(RESOURCE_SET, "a").await;
    let binding = env.get(RESOURCE_SET_BINDING, "c").await;
    assert_eq!(
        (items(&binding["spec"]["bindings"]).len(), items(&binding["metadata"]["ownerReferences"]).len()),
        (1, 1)
    );
    env.delete(RESOURCE_SET, "b").await;
    env.until_gone(RESOURCE_SET, "b").await;
    env.until_gone(RESOURCE_SET_BINDING, "c").await;
    assert!(env.is_intact(CONFIG_MAP, "of-a").await && env.is_intact(CONFIG_MAP, "of-b").await);
}

#[tokio::test]
async fn set_says_that_it_waits_for_a_kubeconfig_or_for_a_paused_cluster() {
    let env = TestEnv::new().await;
    source(&env, "r", &[manifest(&env, "applied", json!({}))]).await;
    selected_cluster(&env, "c", &env.admin_kubeconfig()).await;
    env.until_condition(CLUSTER, "c", "RemoteConnectionProbe", "True/ProbeSucceeded", "").await;
    // The connection stays open, as it does for a later Cluster of the same name.
    env.delete(SECRET, "c-kubeconfig").await;
    env.until_condition(CLUSTER, "c", "KubeconfigAccepted", "False/ObjectDoesNotExist", "").await;
    set(&env, "a", "ApplyOnce", &["ConfigMap/r"]).await;
    env.until_condition(
        RESOURCE_SET,
        "a",
        APPLIED,
        "False/ConnectionDown",
        "Secret c-kubeconfig does not exist",
    )
    .await;

    env.patch(CLUSTER, "c", json!({"spec": {"paused": true}})).await;
    env.until_condition(RESOURCE_SET, "a", APPLIED, "Unknown/Paused", "while they are paused: c").await;
    env.secret("c-kubeconfig", &env.admin_kubeconfig().to_string()).await;
    assert_eq!(env.find(CONFIG_MAP, "applied").await, None);
    env.patch(CLUSTER, "c", json!({"spec": {"paused": false}})).await;
    until_applied(&env, "a").await;
    assert!(env.is_intact(CONFIG_MAP, "applied").await);
}
