//! A MachineDeployment or MachineSet never adopts another group's Machines, never creates too many Machines,
//! and is never reconciled by two processes.

use k8s_openapi::ByteString;
use machinist_sandbox::Daemon;
use tokio::task::JoinSet;

use crate::{
    clouds::fake::{CloudRequest, Reply, listen},
    env::*,
};

/// Returns the parts of an object that a backup and restore preserves.
fn restored(object: &Value) -> Value {
    let Value::Object(metadata) = &object["metadata"] else { panic!("{object}") };
    json!({"metadata": {"labels": metadata.get("labels"), "annotations": metadata.get("annotations")}, "spec": object["spec"]})
}

#[tokio::test]
async fn after_a_restore_each_group_adopts_only_its_own_machines() {
    for kind in [MACHINE_DEPLOYMENT, MACHINE_SET] {
        let mut env = TestEnv::new().await;
        env.local_template("good", json!({})).await;
        let cluster = json!({"cluster.x-k8s.io/cluster-name": "main"});
        for (name, version) in [("a", "v1.34.1"), ("b", "v1.34.2")] {
            let selector = json!({"matchLabels": {"cluster.x-k8s.io/cluster-name": "main", "pool": null}});
            let template = json!({"metadata": {"labels": cluster}, "spec": {"version": version}});
            env.another_group(
                kind,
                name,
                json!({"spec": {"replicas": 2, "selector": selector, "template": template}}),
            )
            .await;
        }
        let is_up = |all: &[Value]| {
            all.len() == 4 && all.iter().all(|it| it.status_reason("Available") == "True/Available")
        };
        let machines = names(&env.until_all(MACHINE, is_up).await);
        assert_eq!(env.get(kind, "a").await["spec"]["selector"]["matchLabels"], cluster);

        env.kill();
        let mut backup = Vec::new();
        for kind in [MACHINE_DEPLOYMENT, MACHINE_SET, MACHINE, LOCAL_MACHINE] {
            backup.extend(env.list(kind).await.into_iter().map(|object| (kind, object)));
        }
        for (kind, object) in backup.iter().rev() {
            env.strip_finalizers(*kind, object.name()).await;
            env.delete(*kind, object.name()).await;
        }
        for (kind, object) in &backup {
            env.create(*kind, object.name(), restored(object)).await;
        }
        let history = History::begin(&env).await;
        env.start();

        assert_eq!(names(&env.until_all(MACHINE, is_up).await), machines);
        for name in ["a", "b"] {
            env.until(kind, name, |it| {
                it["status"]["replicas"] == 2 && it["status"]["availableReplicas"] == 2
            })
            .await;
        }
        let record = history.so_far(&env).await;
        assert_eq!((record.created, record.deleted(), env.instance_count()), (0, vec![], 4));
    }
}

/// Installs a mutating webhook that sets `failureDomain` on each new MachineSet in the test's namespace.
/// Returns the webhook's server and the name of its configuration.
async fn install_failure_domain_webhook(env: &TestEnv) -> (JoinSet<()>, String) {
    let (url, server) = listen(true, async |request: CloudRequest| {
        let mut review: Value = request.body.parse().unwrap();
        let patch = json!([{"op": "add", "path": "/spec/template/spec/failureDomain", "value": "a"}]);
        let patch = ByteString(patch.to_string().into());
        review["response"] =
            json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
        Some(Reply::new(review.to_string()))
    })
    .await;
    let ca_bundle = env.kubeconfig()["clusters"][0]["cluster"]["certificate-authority-data"].take();
    let webhook = json!({
        "name": "defaults.provider.example",
        "clientConfig": {"url": url, "caBundle": ca_bundle},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": env.namespace}},
        "rules": [{"apiGroups": [MACHINE_SET.group], "apiVersions": ["*"], "resources": [MACHINE_SET.plural], "operations": ["CREATE"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    env.create(MUTATING_WEBHOOK, &env.namespace, json!({"webhooks": [webhook]})).await;

    let machine = json!({"clusterName": "main", "bootstrap": {"dataSecretName": "d"}, "infrastructureRef": SERVER_TEMPLATE.reference("t")});
    let probe = json!({
        "apiVersion": MACHINE_SET.resource().api_version, "kind": MACHINE_SET.kind, "metadata": {"name": "probe"},
        "spec": {"clusterName": "main", "selector": {"matchLabels": {"a": "b"}},
            "template": {"metadata": {"labels": {"a": "b"}}, "spec": machine}},
    });
    eventually("the webhook to be called", async || {
        let command = ["create", "--dry-run=server", "-o", "json", "-n", &env.namespace, "-f", "-"];
        let output = env.kubectl.run(&command, &probe.to_string()).await.unwrap();
        output.contains("failureDomain").then_some(()).ok_or(output)
    })
    .await;
    (server, env.namespace.clone())
}

#[tokio::test]
async fn machine_set_mutated_by_a_webhook_is_not_created_again() {
    let env = TestEnv::new().await;
    let (_server, webhook) = install_failure_domain_webhook(&env).await;
    env.running_group(MACHINE_DEPLOYMENT, 2, at_version("v1.34.1")).await;
    env.delete(MUTATING_WEBHOOK, &webhook).await;
    let set = env.until_count(MACHINE_SET, 1).await.remove(0);
    assert_eq!(set["spec"]["template"]["spec"]["failureDomain"], "a");
    let history = History::begin(&env).await;

    env.patch(MACHINE_SET, set.name(), at_version("v1.34.2")).await;
    env.until_blocked(MACHINE_DEPLOYMENT, "MachineSetEdited", "Version v1.34.2, v1.34.1 required").await;
    env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
    assert_eq!((names(&env.list(MACHINE_SET).await), history.so_far(&env).await.created), (names([&set]), 0));

    env.patch(MACHINE_DEPLOYMENT, "g", at_version("v1.34.3")).await;
    let machines =
        env.until_all(MACHINE, |all| all.iter().all(|it| it["spec"]["version"] == "v1.34.3")).await;
    assert_eq!(machines.len(), 2);
}

#[tokio::test]
async fn rollout_respects_max_surge_while_old_machines_that_never_joined_are_slow_to_delete() {
    let env = TestEnv::new().await;
    let (_, dead) = env.mixed_group(MACHINE_DEPLOYMENT, (0, 3), rolling(1, 0)).await;
    for name in &dead {
        env.block_server_deletion(name).await;
    }
    let history = History::begin(&env).await;
    env.patch(MACHINE_DEPLOYMENT, "g", made_from(LOCAL_TEMPLATE, "good")).await;
    for _ in &dead {
        let all = env.until_all(SERVER, |all| all.iter().any(Object::is_deleting)).await;
        env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
        env.finish_removal(all.iter().find(|it| it.is_deleting()).unwrap().name()).await;
    }
    env.until_settled(MACHINE_DEPLOYMENT, 3).await;
    assert_eq!(history.so_far(&env).await.most, 4);
}

#[tokio::test]
async fn only_one_of_two_processes_with_default_flags_reconciles() {
    for is_in_same_namespace in [true, false] {
        let (env, other) = (TestEnv::without_controller().await, TestEnv::without_controller().await);
        let start = |own: &TestEnv, log: &str| {
            let mut command = env.command();
            command
                .env_remove("MACHINIST_LEADER_ELECT")
                .env("KUBECONFIG", own.file("admin", own.admin_kubeconfig()));
            command.args(["--actuators=local", &format!("--local-cluster={}/main", env.namespace)]);
            Daemon::start(&mut command, env.dir.join(log)).unwrap()
        };
        let second = if is_in_same_namespace { &env } else { &other };
        let _processes = [start(&env, "first.log"), start(second, "second.log")];
        let logs =
            || ["first.log", "second.log"].map(|log| std::fs::read_to_string(env.dir.join(log)).unwrap());
        eventually("one process to wait for the leader Lease", async || {
            logs().iter().any(|log| log.contains("standing by")).then_some(()).ok_or(logs().concat())
        })
        .await;

        let history = History::begin(&env).await;
        env.running_group(MACHINE_DEPLOYMENT, 5, json!({})).await;
        assert_eq!((history.so_far(&env).await.created, env.instance_count()), (5, 5));
        assert_eq!(logs().iter().filter(|log| log.contains("started")).count(), 1);
    }
}
