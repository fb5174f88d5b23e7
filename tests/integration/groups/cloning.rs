//! What a Machine is made from, and what reaches it afterwards.

use crate::world::*;

fn with_recipe() -> Value {
    let bootstrap = json!({"dataSecretName": null, "configRef": RECIPE_TEMPLATE.reference("join")});
    in_template(json!({"spec": {"bootstrap": bootstrap}}))
}

#[tokio::test]
async fn a_machine_gets_a_clone_of_each_template_under_its_own_name() {
    let world = World::new().await;
    let content =
        json!({"metadata": {"labels": {"pool": "theirs", "own": "kept"}}, "spec": {"steps": [1, {"a": 2}]}});
    world.create(RECIPE_TEMPLATE, "join", in_template(content)).await;
    let copied = json!({"note": "hello", "machinist.cluster.x-k8s.io/reported-provider-id": "a b"});
    let template = json!({"metadata": {"annotations": copied}, "spec": {"version": "1.34.3", "providerID": "example://copied"}});
    let naming = json!({"spec": {"machineNaming": {"template": "{{ .cluster.name }}-{{ .machineSet.name }}-{{ .random }}"}}});
    world.server_group(SET, 1, merged(merged(with_recipe(), naming), in_template(template))).await;

    let machine = world.until_count(MACHINE, 1).await.remove(0);
    let name = machine.name();
    assert!(name.starts_with("main-g-") && name.len() == 12, "{name}");
    let spec = json!({"clusterName": "main", "version": "v1.34.3", "infrastructureRef": SERVER.reference(name), "bootstrap": {"configRef": RECIPE.reference(name)}});
    assert_eq!(machine["spec"], spec);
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
    let server = world.until(SERVER, name, |server| owners(server) == ["Machine"]).await;
    assert_eq!((&server["spec"], &server["metadata"]["labels"]), (&json!({"size": "small"}), &labels));
    let recipe = world.until(RECIPE, name, |recipe| owners(recipe) == ["Machine"]).await;
    assert_eq!(recipe["spec"], json!({"steps": [1, {"a": 2}]}));
    assert_eq!(recipe["metadata"]["labels"], merged(labels, json!({"own": "kept"})));
    let origin = ["name", "groupkind"]
        .map(|it| recipe["metadata"]["annotations"][format!("cluster.x-k8s.io/cloned-from-{it}")].text());
    assert_eq!(origin, ["join", "RecipeTemplate.provider.example"]);
    for (kind, name) in [(SERVER_TEMPLATE, "small"), (RECIPE_TEMPLATE, "join"), (SET, "g")] {
        world.until(kind, name, |object| owners(object) == ["Cluster"]).await;
    }
}

#[tokio::test]
async fn a_missing_template_is_named_and_noticed_as_soon_as_it_comes() {
    let world = World::new().await;
    world.group(DEPLOYMENT, 2, made_from(LOCAL_TEMPLATE, "late")).await;
    let group =
        world.until_blocked(DEPLOYMENT, "TemplateUnusable", "LocalMachineTemplate late does not exist").await;
    assert!(
        group.message("ScalingUp").starts_with("Scaling up from 0 to 2 replicas is blocked: MachineSet g-")
    );
    assert_eq!(world.list(MACHINE).await, [Value::Null; 0]);
    world.local_template("late", json!({})).await;
    at_once(world.until_count(MACHINE, 2)).await;
    world.until_it_says(DEPLOYMENT, "g", "Blocked", "False/NotBlocked", "").await;
    let template = world.until(LOCAL_TEMPLATE, "late", |it| it["status"].is_object()).await;
    assert_eq!(template["status"]["capacity"], json!({"cpu": "4", "memory": "16Gi", "pods": "110"}));
}

#[tokio::test]
async fn a_clone_that_is_refused_is_tried_alone_with_back_off_and_leaves_no_litter() {
    let ((world, tap), start) = (World::tapped().await, now());
    tap.handle(|call| if call.is("POST", "/servers") { Handling::Forbid } else { Handling::Pass });
    world.create(RECIPE_TEMPLATE, "join", in_template(json!({"spec": {}}))).await;
    world.server_group(SET, 50, with_recipe()).await;
    world.until_blocked(SET, "CreationFailed", "it is forbidden").await;
    let attempts =
        world.attempts_until_pause(start, "create recipes", |pause| pause.as_millis() > 1500).await;
    assert!(attempts < 15, "{attempts} attempts");
    assert_eq!((world.list(RECIPE).await.len(), world.list(MACHINE).await.len()), (1, 0));
    world.patch(SET, "g", json!({"spec": {"machineNaming": {"template": "mended-{{ .random }}"}}})).await;
    world.until_all(RECIPE, |recipes| recipes.len() == 1 && recipes[0].name().starts_with("mended-")).await;
    world.patch(SET, "g", replicas(0)).await;
    world.until_count(RECIPE, 0).await;
}

#[tokio::test]
async fn clones_from_before_a_crash_go_with_the_set_or_become_its_machine() {
    for is_deleted in [true, false] {
        let (mut world, tap) = World::tapped().await;
        tap.handle(|call| if call.is("POST", "/machines") { Handling::Swallow } else { Handling::Pass });
        world.create(RECIPE_TEMPLATE, "join", in_template(json!({"spec": {}}))).await;
        world.group(SET, 1, with_recipe()).await;
        let clones = world.until_count(LOCAL_MACHINE, 1).await;
        world.kill();
        tap.handle(|_| Handling::Pass);
        if is_deleted {
            world.delete(SET, "g").await;
        }
        world.start();
        let expected = if is_deleted {
            world.until_gone(SET, "g").await;
            Vec::new()
        } else {
            world.until_count(MACHINE, 1).await;
            names(&clones)
        };
        for kind in [MACHINE, LOCAL_MACHINE, RECIPE] {
            assert_eq!(names(&world.list(kind).await), expected, "{}", kind.kind);
        }
        assert_eq!(world.instance_count(), 0);
    }
}

#[tokio::test]
async fn fields_that_change_in_place_reach_each_machine_and_replace_none() {
    let world = World::new().await;
    let machine = world.running_group(DEPLOYMENT, 1, json!({})).await.remove(0);
    let (name, history) = (machine.name(), History::begin(&world).await);
    world
        .patch(
            MACHINE,
            name,
            merged(labelled("by-hand", "x"), json!({"spec": {"deletion": {"nodeDrainTimeoutSeconds": 7}}})),
        )
        .await;

    let role = "node-role.kubernetes.io/edge";
    let taints = json!([{"key": "edge", "effect": "NoSchedule", "propagation": "Always"}]);
    let spec =
        json!({"taints": taints, "minReadySeconds": 0, "deletion": {"nodeDeletionTimeoutSeconds": 30}});
    world
        .patch(
            DEPLOYMENT,
            "g",
            in_template(merged(merged(labelled(role, ""), annotated("note")), json!({"spec": spec}))),
        )
        .await;
    let has_all =
        |it: &Value| it["metadata"]["labels"][role] == "" && it["metadata"]["annotations"]["note"] == "";
    let machine = world.until(MACHINE, name, has_all).await;
    assert_eq!((&machine["spec"]["taints"], &machine["spec"]["minReadySeconds"]), (&taints, &json!(0)));
    assert_eq!(
        machine["spec"]["deletion"],
        json!({"nodeDrainTimeoutSeconds": 7, "nodeDeletionTimeoutSeconds": 30})
    );
    world.until(LOCAL_MACHINE, name, has_all).await;
    at_once(world.until(NODE, node_of(&machine), |it| {
        it["metadata"]["labels"][role] == "" && it["spec"]["taints"][0]["key"] == "edge"
    }))
    .await;

    let unset = json!({"metadata": {"labels": {role: null, "pool": "h"}, "annotations": null}, "spec": {"taints": null, "deletion": null}});
    world.patch(DEPLOYMENT, "g", in_template(unset)).await;
    world.patch(DEPLOYMENT, "g", json!({"spec": {"selector": {"matchLabels": {"pool": "h"}}}})).await;
    let has_none = |it: &Value| {
        it["metadata"]["labels"][role].is_null() && it["metadata"]["annotations"]["note"].is_null()
    };
    let machine = world.until(MACHINE, name, has_none).await;
    assert_eq!(
        (&machine["spec"]["taints"], &machine["spec"]["deletion"]),
        (&Value::Null, &json!({"nodeDrainTimeoutSeconds": 7}))
    );
    assert_eq!(["pool", "by-hand"].map(|key| machine["metadata"]["labels"][key].text()), ["h", "x"]);
    world.until(LOCAL_MACHINE, name, has_none).await;
    world.after_another_group_pass(DEPLOYMENT).await;
    let record = history.so_far(&world).await;
    assert_eq!((record.created, record.deleted(), record.fewest_available), (0, vec![], 1));
}

#[tokio::test]
async fn a_timeout_in_the_template_frees_a_drain_and_a_lifted_hook_stays_lifted() {
    let world = World::new().await;
    let machine =
        world.running_group(DEPLOYMENT, 1, in_template(annotated(PRE_TERMINATE_HOOK))).await.remove(0);
    world.pod("db", node_of(&machine), json!({})).await;
    world.budget("quorum", "db", 1).await;
    world.delete(DEPLOYMENT, "g").await;
    world.until_it_says(DEPLOYMENT, "g", "Deleting", "True/Deleting", "quorum").await;

    world.annotate(MACHINE, machine.name(), PRE_TERMINATE_HOOK, None).await;
    world
        .patch(DEPLOYMENT, "g", in_template(json!({"spec": {"deletion": {"nodeDrainTimeoutSeconds": 1}}})))
        .await;
    world.until_gone(DEPLOYMENT, "g").await;
    for kind in [SET, MACHINE, LOCAL_MACHINE] {
        assert_eq!(world.list(kind).await, [Value::Null; 0]);
    }
    assert_eq!((world.find(NODE, node_of(&machine)).await, world.instance_count()), (None, 0));
}
