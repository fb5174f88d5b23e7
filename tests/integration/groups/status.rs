//! What a group says when it cannot do as it is told.

use crate::world::*;

#[tokio::test]
async fn a_spec_that_cannot_be_followed_creates_nothing_and_says_why() {
    let world = World::new().await;
    world.local_template("good", json!({})).await;
    let selecting = |selector| json!({"spec": {"selector": selector}});
    let cases = [
        (
            selecting(json!({"matchLabels": {"pool": "other"}})),
            "does not match spec.template.metadata.labels",
        ),
        (selecting(json!({"matchExpressions": [{"key": "a", "operator": "Near"}]})), "the operator \"Near\""),
        (
            selecting(json!({"matchExpressions": [{"key": "a,b", "operator": "DoesNotExist"}]})),
            "cannot be part of a label",
        ),
        (in_template(in_cluster("other")), "must be the same as spec.clusterName"),
        (made_from(LOCAL_MACHINE, "good"), "is not a template"),
        (json!({"spec": {"machineNaming": {"template": "always-the-same"}}}), "must contain {{ .random }}"),
    ];
    for (index, (fault, words)) in cases.into_iter().enumerate() {
        for kind in [SET, DEPLOYMENT] {
            let name = format!("{}-{index}", kind.plural);
            world.another_group(kind, &name, merged(replicas(2), fault.clone())).await;
            let group = world.until_it_says(kind, &name, "Blocked", "True/InvalidSpec", words).await;
            assert!(group.message("ScalingUp").contains(words));
        }
    }
    assert!(world.until_event("machinesets-0", "InvalidSpec").await.starts_with("Warning: spec.selector"));
    assert_eq!(world.get(DEPLOYMENT, "machinedeployments-0").await["status"]["phase"], "Failed");
    assert_eq!((world.list(MACHINE).await.len(), world.list(SET).await.len()), (0, 6));
}

#[tokio::test]
async fn a_million_replicas_are_refused_by_the_schema_or_else_by_the_controller() {
    let world = World::new().await;
    world.server_group(DEPLOYMENT, 1, json!({})).await;
    world.until_count(MACHINE, 1).await;
    let outcome = world.try_patch(DEPLOYMENT, "g", replicas(1_000_000)).await;
    if tools().upstream_crds().is_some() {
        world.until_blocked(DEPLOYMENT, "InvalidSpec", "must be from 0 to 5000").await;
    } else {
        assert!(outcome.unwrap_err().to_string().contains("must be from 0 to 5000"));
    }
    assert_eq!(world.list(SET).await[0]["spec"]["replicas"], 1);
}

#[tokio::test]
async fn a_blocked_drain_shows_in_kubectl_describe_at_every_level() {
    let world = World::new().await;
    let machine = world.running_group(DEPLOYMENT, 2, json!({})).await.remove(0);
    let set = world.list(SET).await.remove(0);
    world.pod("db", node_of(&machine), json!({})).await;
    world.budget("quorum", "db", 1).await;
    world.annotate(MACHINE, machine.name(), MARK, Some("")).await;
    world.patch(DEPLOYMENT, "g", replicas(1)).await;
    let held = world.until_held(machine.name(), DRAINING, "quorum").await;
    let since = format!("since {}", held.condition("DeletionWaiting")["lastTransitionTime"].text());

    for (kind, name) in [(SET, set.name()), (DEPLOYMENT, "g")] {
        at_once(world.until_it_says(kind, name, "ScalingDown", "True/ScalingDown", "quorum")).await;
    }
    let kubectl = async |verb, kind: Kind, name| {
        let target = format!("{}.{}/{name}", kind.plural, kind.group);
        world.kubectl.run(&[verb, &target, "-n", &world.namespace], "").await.unwrap()
    };
    for (kind, name) in [(MACHINE, machine.name()), (SET, set.name()), (DEPLOYMENT, "g")] {
        let shown = kubectl("describe", kind, name).await;
        for words in [machine.name(), "DrainingNode", &since, &format!("{}/db", world.namespace), "quorum"] {
            assert!(shown.contains(words), "{words:?} is not in {shown}");
        }
    }
    let table = kubectl("get", DEPLOYMENT, "g").await;
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().take(9).collect();
    assert_eq!(row, ["g", "main", "True", "1", "2", "1", "1", "2", "ScalingDown"]);
    world.delete(BUDGET, "quorum").await;
    world.until_settled(DEPLOYMENT, 1).await;
}

#[tokio::test]
async fn a_group_waits_for_its_cluster() {
    let world = World::new().await;
    world.server_group(DEPLOYMENT, 1, merged(in_cluster("late"), in_template(in_cluster("late")))).await;
    world.until_blocked(DEPLOYMENT, "WaitingForCluster", "Cluster late does not exist").await;
    assert_eq!(world.list(MACHINE).await, [Value::Null; 0]);
    world.create(CLUSTER, "late", json!({"spec": {"paused": false}})).await;
    at_once(world.until_count(MACHINE, 1)).await;
}
