//! No group takes another's Machines, makes more than it may, or is run twice.

use k8s_openapi::ByteString;
use machinist_sandbox::Daemon;
use tokio::task::JoinSet;

use crate::{
    clouds::stand::{Asked, Reply, listen},
    world::*,
};

const WEBHOOK: Kind = Kind {
    group: "admissionregistration.k8s.io",
    version: "v1",
    kind: "MutatingWebhookConfiguration",
    plural: "mutatingwebhookconfigurations",
    is_namespaced: false,
};

/// What a backup keeps of an object.
fn restored(object: &Value) -> Value {
    let Value::Object(metadata) = &object["metadata"] else { panic!("{object}") };
    json!({"metadata": {"labels": metadata.get("labels"), "annotations": metadata.get("annotations")}, "spec": object["spec"]})
}

#[tokio::test]
async fn after_a_restore_each_group_takes_back_only_its_own() {
    for kind in [DEPLOYMENT, SET] {
        let mut world = World::new().await;
        world.local_template("good", json!({})).await;
        let cluster = json!({"cluster.x-k8s.io/cluster-name": "main"});
        for (name, version) in [("a", "v1.34.1"), ("b", "v1.34.2")] {
            let selector = json!({"matchLabels": {"cluster.x-k8s.io/cluster-name": "main", "pool": null}});
            let template = json!({"metadata": {"labels": cluster}, "spec": {"version": version}});
            world
                .another_group(
                    kind,
                    name,
                    json!({"spec": {"replicas": 2, "selector": selector, "template": template}}),
                )
                .await;
        }
        let is_up =
            |all: &[Value]| all.len() == 4 && all.iter().all(|it| it.says("Available") == "True/Available");
        let machines = names(&world.until_all(MACHINE, is_up).await);
        assert_eq!(world.get(kind, "a").await["spec"]["selector"]["matchLabels"], cluster);

        world.kill();
        let mut backup = Vec::new();
        for kind in [DEPLOYMENT, SET, MACHINE, LOCAL_MACHINE] {
            backup.extend(world.list(kind).await.into_iter().map(|object| (kind, object)));
        }
        for (kind, object) in backup.iter().rev() {
            world.strip_finalizers(*kind, object.name()).await;
            world.delete(*kind, object.name()).await;
        }
        for (kind, object) in &backup {
            world.create(*kind, object.name(), restored(object)).await;
        }
        let history = History::begin(&world).await;
        world.start();

        assert_eq!(names(&world.until_all(MACHINE, is_up).await), machines);
        for name in ["a", "b"] {
            world
                .until(kind, name, |it| {
                    it["status"]["replicas"] == 2 && it["status"]["availableReplicas"] == 2
                })
                .await;
        }
        let record = history.so_far(&world).await;
        assert_eq!((record.created, record.deleted(), world.instance_count()), (0, vec![], 4));
    }
}

/// Has a webhook give each new MachineSet of this world a `failureDomain`. Returns its server and its name.
async fn default_failure_domain(world: &World) -> (JoinSet<()>, String) {
    let (url, server) = listen(true, async |asked: Asked| {
        let mut review: Value = asked.body.parse().unwrap();
        let patch = json!([{"op": "add", "path": "/spec/template/spec/failureDomain", "value": "a"}]);
        let patch = ByteString(patch.to_string().into());
        review["response"] =
            json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
        Some(Reply::new(review.to_string()))
    })
    .await;
    let authority = world.kubeconfig()["clusters"][0]["cluster"]["certificate-authority-data"].take();
    let webhook = json!({
        "name": "defaults.provider.example",
        "clientConfig": {"url": url, "caBundle": authority},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": world.namespace}},
        "rules": [{"apiGroups": [SET.group], "apiVersions": ["*"], "resources": [SET.plural], "operations": ["CREATE"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    world.create(WEBHOOK, &world.namespace, json!({"webhooks": [webhook]})).await;

    let machine = json!({"clusterName": "main", "bootstrap": {"dataSecretName": "d"}, "infrastructureRef": SERVER_TEMPLATE.reference("t")});
    let probe = json!({
        "apiVersion": SET.resource().api_version, "kind": SET.kind, "metadata": {"name": "probe"},
        "spec": {"clusterName": "main", "selector": {"matchLabels": {"a": "b"}},
            "template": {"metadata": {"labels": {"a": "b"}}, "spec": machine}},
    });
    eventually("the webhook to be called", async || {
        let command = ["create", "--dry-run=server", "-o", "json", "-n", &world.namespace, "-f", "-"];
        let answer = world.kubectl.run(&command, &probe.to_string()).await.unwrap();
        answer.contains("failureDomain").then_some(()).ok_or(answer)
    })
    .await;
    (server, world.namespace.clone())
}

#[tokio::test]
async fn a_set_that_admission_has_edited_is_the_only_one() {
    let world = World::new().await;
    let (_server, webhook) = default_failure_domain(&world).await;
    world.running_group(DEPLOYMENT, 2, at_version("v1.34.1")).await;
    world.delete(WEBHOOK, &webhook).await;
    let set = world.until_count(SET, 1).await.remove(0);
    assert_eq!(set["spec"]["template"]["spec"]["failureDomain"], "a");
    let history = History::begin(&world).await;

    world.patch(SET, set.name(), at_version("v1.34.2")).await;
    world.until_blocked(DEPLOYMENT, "MachineSetEdited", "Version v1.34.2, v1.34.1 required").await;
    world.after_another_group_pass(DEPLOYMENT).await;
    assert_eq!((names(&world.list(SET).await), history.so_far(&world).await.created), (names([&set]), 0));

    world.patch(DEPLOYMENT, "g", at_version("v1.34.3")).await;
    let machines =
        world.until_all(MACHINE, |all| all.iter().all(|it| it["spec"]["version"] == "v1.34.3")).await;
    assert_eq!(machines.len(), 2);
}

#[tokio::test]
async fn a_rollout_keeps_to_its_surge_while_old_machines_that_never_joined_are_slow_to_go() {
    let world = World::new().await;
    let (_, dead) = world.mixed_group(DEPLOYMENT, (0, 3), rolling(1, 0)).await;
    for name in &dead {
        world.jam(name).await;
    }
    let history = History::begin(&world).await;
    world.patch(DEPLOYMENT, "g", made_from(LOCAL_TEMPLATE, "good")).await;
    for _ in &dead {
        let all = world.until_all(SERVER, |all| all.iter().any(Object::is_deleting)).await;
        world.after_another_group_pass(DEPLOYMENT).await;
        world.finish_removal(all.iter().find(|it| it.is_deleting()).unwrap().name()).await;
    }
    world.until_settled(DEPLOYMENT, 3).await;
    assert_eq!(history.so_far(&world).await.most, 4);
}

#[tokio::test]
async fn of_two_processes_with_default_flags_one_acts() {
    for is_in_same_namespace in [true, false] {
        let (world, other) = (World::bare().await, World::bare().await);
        let start = |own: &World, log: &str| {
            let mut command = world.command();
            command
                .env_remove("MACHINIST_LEADER_ELECT")
                .env("KUBECONFIG", own.file("admin", own.admin_kubeconfig()));
            command.args(["--actuators=local", &format!("--local-cluster={}/main", world.namespace)]);
            Daemon::start(&mut command, world.dir.join(log)).unwrap()
        };
        let second = if is_in_same_namespace { &world } else { &other };
        let _processes = [start(&world, "first.log"), start(second, "second.log")];
        let logs =
            || ["first.log", "second.log"].map(|log| std::fs::read_to_string(world.dir.join(log)).unwrap());
        eventually("one to stand by", async || {
            logs().iter().any(|log| log.contains("standing by")).then_some(()).ok_or(logs().concat())
        })
        .await;

        let history = History::begin(&world).await;
        world.running_group(DEPLOYMENT, 5, json!({})).await;
        assert_eq!((history.so_far(&world).await.created, world.instance_count()), (5, 5));
        assert_eq!(logs().iter().filter(|log| log.contains("started")).count(), 1);
    }
}
