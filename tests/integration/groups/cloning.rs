//! How a Machine and its objects are cloned from templates, and which later template changes propagate to
//! them.

use crate::env::*;

fn with_bootstrap_template() -> Value {
    let bootstrap = json!({"dataSecretName": null, "configRef": RECIPE_TEMPLATE.reference("join")});
    in_template(json!({"spec": {"bootstrap": bootstrap}}))
}

#[tokio::test]
async fn each_template_is_cloned_with_the_name_of_the_machine() {
    let env = TestEnv::new().await;
    let content =
        json!({"metadata": {"labels": {"pool": "theirs", "own": "kept"}}, "spec": {"steps": [1, {"a": 2}]}});
    env.create(RECIPE_TEMPLATE, "join", in_template(content)).await;
    let copied = json!({"note": "hello", "machinist.cluster.x-k8s.io/reported-provider-id": "a b"});
    let template = json!({"metadata": {"annotations": copied}, "spec": {"version": "1.34.3", "providerID": "example://copied"}});
    let naming = json!({"spec": {"machineNaming": {"template": "{{ .cluster.name }}-{{ .machineSet.name }}-{{ .random }}"}}});
    env.server_group(
        MACHINE_SET,
        1,
        merged(merged(with_bootstrap_template(), naming), in_template(template)),
    )
    .await;

    let machine = env.until_count(MACHINE, 1).await.remove(0);
    let name = machine.name();
    assert!(name.starts_with("main-g-") && name.len() == 12, "{name}");
    let spec = json!({"clusterName": "main", "version": "v1.34.3", "infrastructureRef": SERVER.reference(name), "bootstrap": {"configRef": RECIPE.reference(name)}});
    assert_eq!(merged(machine["spec"].clone(), json!({"deletion": null})), spec);
    let labels =
        json!({"pool": "g", "cluster.x-k8s.io/cluster-name": "main", "cluster.x-k8s.io/set-name": "g"});
    assert_eq!(machine["metadata"]["labels"], labels);
    assert_eq!(machine["metadata"]["annotations"]["note"], "hello");
    assert_eq!(
        machine["metadata"]["annotations"]["machinist.cluster.x-k8s.io/reported-provider-id"],
        Value::Null
    );

    let owners = |object: &Value| {
        object["metadata"]["ownerReferences"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| it["kind"].text().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(owners(&machine), ["MachineSet"]);
    let labels = merged(labels, json!({"machinist.cluster.x-k8s.io/kept-for": machine["metadata"]["uid"]}));
    let server = env.until(SERVER, name, |server| owners(server) == ["Machine"]).await;
    assert_eq!((&server["spec"], &server["metadata"]["labels"]), (&json!({"size": "small"}), &labels));
    let recipe = env.until(RECIPE, name, |recipe| owners(recipe) == ["Machine"]).await;
    assert_eq!(recipe["spec"], json!({"steps": [1, {"a": 2}]}));
    assert_eq!(recipe["metadata"]["labels"], merged(labels, json!({"own": "kept"})));
    let origin = ["name", "groupkind"]
        .map(|it| recipe["metadata"]["annotations"][format!("cluster.x-k8s.io/cloned-from-{it}")].text());
    assert_eq!(origin, ["join", "RecipeTemplate.provider.example"]);
    for (kind, name) in [(SERVER_TEMPLATE, "small"), (RECIPE_TEMPLATE, "join"), (MACHINE_SET, "g")] {
        env.until(kind, name, |object| owners(object) == ["Cluster"]).await;
    }
}

#[tokio::test]
async fn missing_template_is_reported_and_used_as_soon_as_it_is_created() {
    let env = TestEnv::new().await;
    env.group(MACHINE_DEPLOYMENT, 2, made_from(LOCAL_TEMPLATE, "late")).await;
    let group = env
        .until_blocked(MACHINE_DEPLOYMENT, "TemplateUnusable", "LocalMachineTemplate late does not exist")
        .await;
    assert!(
        group.message("ScalingUp").starts_with("Scaling up from 0 to 2 replicas is blocked: MachineSet g-")
    );
    assert_eq!(env.list(MACHINE).await, [Value::Null; 0]);
    env.local_template("late", json!({})).await;
    promptly(env.until_count(MACHINE, 2)).await;
    env.until_condition(MACHINE_DEPLOYMENT, "g", "Blocked", "False/NotBlocked", "").await;
    let template = env.until(LOCAL_TEMPLATE, "late", |it| it["status"].is_object()).await;
    assert_eq!(template["status"]["capacity"], json!({"cpu": "4", "memory": "16Gi", "pods": "110"}));
}

#[tokio::test]
async fn failed_clone_is_retried_for_one_machine_with_back_off_and_leaks_no_objects() {
    let ((env, proxy), start) = (TestEnv::with_fault_proxy().await, now());
    proxy.handle(|call| if call.is("POST", "/servers") { ProxyAction::Forbid } else { ProxyAction::Forward });
    env.create(RECIPE_TEMPLATE, "join", in_template(json!({"spec": {}}))).await;
    env.server_group(MACHINE_SET, 50, with_bootstrap_template()).await;
    env.until_blocked(MACHINE_SET, "CreationFailed", "it is forbidden").await;
    let attempts = env.attempts_until_pause(start, "create recipes", |pause| pause.as_millis() > 1500).await;
    assert!(attempts < 15, "{attempts} attempts");
    assert_eq!((env.list(RECIPE).await.len(), env.list(MACHINE).await.len()), (1, 0));
    env.patch(MACHINE_SET, "g", json!({"spec": {"machineNaming": {"template": "mended-{{ .random }}"}}}))
        .await;
    env.until_all(RECIPE, |recipes| recipes.len() == 1 && recipes[0].name().starts_with("mended-")).await;
    env.patch(MACHINE_SET, "g", replicas(0)).await;
    env.until_count(RECIPE, 0).await;
}

#[tokio::test]
async fn clones_created_before_a_crash_are_reused_or_deleted_with_the_machine_set() {
    for is_deleted in [true, false] {
        let (mut env, proxy) = TestEnv::with_fault_proxy().await;
        proxy.handle(
            |call| if call.is("POST", "/machines") { ProxyAction::Hang } else { ProxyAction::Forward },
        );
        env.create(RECIPE_TEMPLATE, "join", in_template(json!({"spec": {}}))).await;
        env.group(MACHINE_SET, 1, with_bootstrap_template()).await;
        let clones = env.until_count(LOCAL_MACHINE, 1).await;
        env.kill();
        proxy.handle(|_| ProxyAction::Forward);
        if is_deleted {
            env.delete(MACHINE_SET, "g").await;
        }
        env.start();
        let expected = if is_deleted {
            env.until_gone(MACHINE_SET, "g").await;
            Vec::new()
        } else {
            env.until_count(MACHINE, 1).await;
            names(&clones)
        };
        for kind in [MACHINE, LOCAL_MACHINE, RECIPE] {
            assert_eq!(names(&env.list(kind).await), expected, "{}", kind.kind);
        }
        assert_eq!(env.instance_count(), 0);
    }
}

#[tokio::test]
async fn in_place_fields_propagate_to_machines_without_a_rollout() {
    let env = TestEnv::new().await;
    let machine = env.running_group(MACHINE_DEPLOYMENT, 1, json!({})).await.remove(0);
    let (name, history) = (machine.name(), History::begin(&env).await);
    env.patch(
        MACHINE,
        name,
        merged(labelled("by-hand", "x"), json!({"spec": {"deletion": {"nodeDrainTimeoutSeconds": 7}}})),
    )
    .await;

    let role = "node-role.kubernetes.io/edge";
    let taints = json!([{"key": "edge", "effect": "NoSchedule", "propagation": "Always"}]);
    let spec =
        json!({"taints": taints, "minReadySeconds": 0, "deletion": {"nodeDeletionTimeoutSeconds": 30}});
    env.patch(
        MACHINE_DEPLOYMENT,
        "g",
        in_template(merged(merged(labelled(role, ""), annotated("note")), json!({"spec": spec}))),
    )
    .await;
    let has_all =
        |it: &Value| it["metadata"]["labels"][role] == "" && it["metadata"]["annotations"]["note"] == "";
    let machine = env.until(MACHINE, name, has_all).await;
    assert_eq!((&machine["spec"]["taints"], &machine["spec"]["minReadySeconds"]), (&taints, &json!(0)));
    assert_eq!(
        machine["spec"]["deletion"],
        json!({"nodeDrainTimeoutSeconds": 7, "nodeDeletionTimeoutSeconds": 30})
    );
    env.until(LOCAL_MACHINE, name, has_all).await;
    promptly(env.until(NODE, node_of(&machine), |it| {
        it["metadata"]["labels"][role] == "" && it["spec"]["taints"][0]["key"] == "edge"
    }))
    .await;

    let unset = json!({"metadata": {"labels": {role: null, "pool": "h"}, "annotations": null}, "spec": {"taints": null, "deletion": null}});
    env.patch(MACHINE_DEPLOYMENT, "g", in_template(unset)).await;
    env.patch(MACHINE_DEPLOYMENT, "g", json!({"spec": {"selector": {"matchLabels": {"pool": "h"}}}})).await;
    let has_none = |it: &Value| {
        it["metadata"]["labels"][role].is_null() && it["metadata"]["annotations"]["note"].is_null()
    };
    let machine = env.until(MACHINE, name, has_none).await;
    assert_eq!(
        (&machine["spec"]["taints"], &machine["spec"]["deletion"]["nodeDrainTimeoutSeconds"]),
        (&Value::Null, &json!(7))
    );
    assert_ne!(machine["spec"]["deletion"]["nodeDeletionTimeoutSeconds"], 30);
    assert_eq!(["pool", "by-hand"].map(|key| machine["metadata"]["labels"][key].text()), ["h", "x"]);
    env.until(LOCAL_MACHINE, name, has_none).await;
    env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
    let record = history.so_far(&env).await;
    assert_eq!((record.created, record.deleted(), record.fewest_available), (0, vec![], 1));
}

#[tokio::test]
async fn drain_timeout_propagates_to_a_deleting_machine_and_a_removed_hook_is_not_restored() {
    let env = TestEnv::new().await;
    let machine =
        env.running_group(MACHINE_DEPLOYMENT, 1, in_template(annotated(PRE_TERMINATE_HOOK))).await.remove(0);
    env.pod("db", node_of(&machine), json!({})).await;
    env.pdb("quorum", "db", 1).await;
    env.delete(MACHINE_DEPLOYMENT, "g").await;
    env.until_condition(MACHINE_DEPLOYMENT, "g", "Deleting", "True/Deleting", "quorum").await;

    env.annotate(MACHINE, machine.name(), PRE_TERMINATE_HOOK, None).await;
    env.patch(
        MACHINE_DEPLOYMENT,
        "g",
        in_template(json!({"spec": {"deletion": {"nodeDrainTimeoutSeconds": 1}}})),
    )
    .await;
    env.until_gone(MACHINE_DEPLOYMENT, "g").await;
    for kind in [MACHINE_SET, MACHINE, LOCAL_MACHINE] {
        assert_eq!(env.list(kind).await, [Value::Null; 0]);
    }
    assert_eq!((env.find(NODE, node_of(&machine)).await, env.instance_count()), (None, 0));
}
