//! DisruptionPolicies: replacement by age, and the pace of rollouts.

use k8s_openapi::jiff::{SignedDuration, Timestamp, tz::Offset};

use crate::env::*;

const ALLOWED: &str = "DisruptionAllowed";
const WAITING: &str = "waiting for DisruptionPolicy";

/// A window of two hours, in a zone that is always 5:30 ahead of UTC. Also returns when it opens.
fn window_in(minutes: i64) -> (Value, Timestamp) {
    let opens = Timestamp::from_second((now().as_second() / 60 + minutes) * 60).unwrap();
    let local = |time| Offset::from_seconds(19_800).unwrap().to_datetime(time);
    let (start, end) = (local(opens), local(opens + SignedDuration::from_hours(2)));
    let [day, start, end] =
        [start.strftime("%a"), start.strftime("%H:%M"), end.strftime("%H:%M")].map(|it| it.to_string());
    (json!({"windows": [{"days": [day], "start": start, "end": end, "timeZone": "Asia/Kolkata"}]}), opens)
}

/// Creates a group of Machines that are each at least a second older than the next. Returns them, oldest first.
async fn group_of_different_ages(env: &TestEnv, count: usize) -> Vec<String> {
    let (mut machines, _) = env.mixed_group(MACHINE_DEPLOYMENT, (1, 0), json!({})).await;
    while machines.len() < count {
        until_after(
            created(&env.get(MACHINE, machines.last().unwrap()).await) + SignedDuration::from_secs(1),
        )
        .await;
        env.patch(MACHINE_DEPLOYMENT, "g", replicas(machines.len() + 1)).await;
        env.join(&env.until_new_machine(&mut machines).await).await;
    }
    machines
}

#[tokio::test]
async fn old_machines_are_replaced_first_and_oldest_first_within_max_in_flight_and_the_interval() {
    let mut env = TestEnv::new().await;
    let old = group_of_different_ages(&env, 3).await;
    let (history, mut known) = (History::begin(&env).await, old.clone());
    env.policy("p", json!({"maxAge": "1s", "interval": "1h"})).await;
    let new = env.until_new_machine(&mut known).await;
    env.until_replacing(&old[0], "True/MaxAge", "").await;
    let policy = env.until(DISRUPTION_POLICY, "p", |it| it["status"]["dueMachines"] == 2).await;
    assert_eq!(policy.status_reason(ALLOWED), "False/MaxInFlightReached");
    let in_flight =
        items(&policy["status"]["inFlight"]).iter().map(|it| [&it["machine"], &it["group"], &it["cause"]]);
    assert_eq!(in_flight.collect::<Vec<_>>(), [[&*old[0], "MachineDeployment g", "MaxAge"]]);
    assert!(policy.message("MachinesDue").starts_with(&format!("* Machine {} (MaxAge)", old[1])), "{policy}");

    // The old Machine goes while the controller is down, and the interval must count from then all the same.
    env.patch(
        MACHINE,
        &old[0],
        json!({"metadata": {"finalizers": ["machine.cluster.x-k8s.io", "example.com/hold"]}}),
    )
    .await;
    env.join(&new).await;
    env.until(MACHINE, &old[0], |it| it["metadata"]["finalizers"] == json!(["example.com/hold"])).await;
    env.kill();
    env.strip_finalizers(MACHINE, &old[0]).await;
    env.start();
    env.until_condition(DISRUPTION_POLICY, "p", ALLOWED, "False/WaitingForInterval", "").await;
    env.until_replacing(&old[1], "False/MaxAge", WAITING).await;

    let ended: Timestamp =
        env.get(DISRUPTION_POLICY, "p").await["status"]["lastReplacementEnded"].text().parse().unwrap();
    env.patch(DISRUPTION_POLICY, "p", json!({"spec": {"interval": "3s"}})).await;
    let second = env.until_new_machine(&mut known).await;
    assert!(created(&env.get(MACHINE, &second).await).duration_since(ended).as_secs() >= 3);
    env.until_replacing(&old[1], "True/MaxAge", "").await;

    env.delete(DISRUPTION_POLICY, "p").await;
    env.until_gone(MACHINE, &second).await;
    let record = history.so_far(&env).await;
    assert_eq!((record.most, record.fewest_available, record.deleted().len()), (4, 3, 2));
    assert!(record.deleted().contains(&&*old[0]));
}

#[tokio::test]
async fn every_policy_must_allow_a_replacement_and_only_the_limit_holds_a_requested_one() {
    let env = TestEnv::new().await;
    let (mut known, _) = env.mixed_group(MACHINE_SET, (3, 0), json!({})).await;
    let (closed, opens) = window_in(90);
    env.policy("nights", closed).await;
    env.policy("elsewhere", json!({"maxInFlight": 0, "selector": {"matchLabels": {"pool": "other"}}})).await;
    env.policy("age", json!({"maxAge": "1s", "maxInFlight": "100%"})).await;
    let policy = env.until(DISRUPTION_POLICY, "nights", |it| it["status"]["dueMachines"] == 3).await;
    assert_eq!(
        (policy.status_reason(ALLOWED), &policy["status"]["nextWindow"]),
        ("False/OutsideWindows".into(), &json!(opens))
    );
    env.until_condition(
        DISRUPTION_POLICY,
        "age",
        "MachinesDue",
        "True/MachinesDue",
        "DisruptionPolicy nights: OutsideWindows",
    )
    .await;
    assert_eq!(env.list(MACHINE).await.len(), 3);

    env.annotate(MACHINE, &known[0], REPLACE, Some("")).await;
    env.until_new_machine(&mut known).await;
    env.annotate(MACHINE, &known[1], REPLACE, Some("")).await;
    env.until_replacing(&known[1], "False/Requested", "DisruptionPolicy nights").await;

    env.patch(
        DISRUPTION_POLICY,
        "nights",
        json!({"spec": merged(window_in(-30).0, json!({"maxInFlight": 3}))}),
    )
    .await;
    promptly(env.until_count(MACHINE, 6)).await;
    env.until(DISRUPTION_POLICY, "nights", |it| it["status"]["nextWindow"].is_null()).await;
}

#[tokio::test]
async fn rollout_waits_for_the_window_and_then_goes_at_the_policys_pace_and_scaling_is_not_held() {
    let env = TestEnv::new().await;
    let (old, _) = env.mixed_group(MACHINE_DEPLOYMENT, (3, 0), rolling("100%", "100%")).await;
    let (history, mut known) = (History::begin(&env).await, old.clone());
    env.policy("p", window_in(90).0).await;
    env.patch(MACHINE_DEPLOYMENT, "g", at_version("v1.35.0")).await;
    env.until_condition(MACHINE_DEPLOYMENT, "g", "RollingOut", "True/RollingOut", WAITING).await;
    env.until_condition(DISRUPTION_POLICY, "p", "MachinesDue", "True/MachinesDue", "(Rollout)").await;
    env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
    assert_eq!(names(&env.list(MACHINE).await), old);

    env.patch(MACHINE_DEPLOYMENT, "g", replicas(4)).await;
    env.join(&env.until_new_machine(&mut known).await).await;
    env.patch(MACHINE_DEPLOYMENT, "g", replicas(3)).await;
    env.until_count(MACHINE, 3).await;

    env.patch(DISRUPTION_POLICY, "p", json!({"spec": window_in(-30).0})).await;
    for deleted in [2, 3] {
        let new = env.until_new_machine(&mut known).await;
        env.until_count(MACHINE, 3).await;
        env.after_next_plan().await;
        env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
        assert_eq!(
            history.so_far(&env).await.deleted().len(),
            deleted,
            "the next must wait until {new} is available"
        );
        env.join(&new).await;
    }
    env.until_settled(MACHINE_DEPLOYMENT, 3).await;
    env.until(DISRUPTION_POLICY, "p", |it| it["status"]["inFlight"].is_null()).await;
}

#[tokio::test]
async fn rollout_finishes_the_replacement_that_it_has_begun_when_the_window_closes_and_begins_no_other() {
    let env = TestEnv::new().await;
    let (mut known, _) = env.mixed_group(MACHINE_DEPLOYMENT, (3, 0), json!({})).await;
    let history = History::begin(&env).await;
    env.policy("p", json!({"maxInFlight": "100%"})).await;
    env.patch(MACHINE_DEPLOYMENT, "g", at_version("v1.35.0")).await;
    let new = env.until_new_machine(&mut known).await;
    env.patch(DISRUPTION_POLICY, "p", json!({"spec": window_in(90).0})).await;
    env.until(DISRUPTION_POLICY, "p", |it| it["status"]["dueMachines"] == 2).await;
    env.join(&new).await;
    env.until(DISRUPTION_POLICY, "p", |it| it["status"]["lastReplacementEnded"].is_string()).await;
    env.after_next_group_reconcile(MACHINE_DEPLOYMENT).await;
    let record = history.so_far(&env).await;
    assert_eq!((record.created, record.deleted().len()), (1, 1));
}

#[tokio::test]
async fn paced_rollout_to_a_bad_template_continues_to_a_good_one() {
    let env = TestEnv::new().await;
    let (mut known, _) = env.mixed_group(MACHINE_DEPLOYMENT, (2, 0), json!({})).await;
    let history = History::begin(&env).await;
    env.policy("p", json!({})).await;
    env.patch(MACHINE_DEPLOYMENT, "g", at_version("v1.35.0")).await;
    let bad = env.until_new_machine(&mut known).await;
    env.node(&bad, &env.provider_id(&bad)).await;
    env.set_node_ready(&bad, "False").await;
    env.provision(&bad, &env.provider_id(&bad)).await;
    env.until_condition(MACHINE, &bad, "NodeReady", "False/NodeNotReady", "").await;

    env.patch(MACHINE_DEPLOYMENT, "g", at_version("v1.35.1")).await;
    for _ in 0..2 {
        env.join(&env.until_new_machine(&mut known).await).await;
    }
    env.until_settled(MACHINE_DEPLOYMENT, 2).await;
    assert_eq!(history.so_far(&env).await.fewest_available, 2);
}

#[tokio::test]
async fn new_template_rescues_a_replacement_that_never_joins() {
    let env = TestEnv::new().await;
    let (mut known, _) = env.mixed_group(MACHINE_DEPLOYMENT, (2, 0), json!({})).await;
    env.policy("p", json!({"interval": "1h"})).await;
    env.annotate(MACHINE, &known[0], REPLACE, Some("")).await;
    let never_joins = env.until_new_machine(&mut known).await;
    env.patch(MACHINE_DEPLOYMENT, "g", at_version("v1.35.0")).await;
    let new = env.until_new_machine(&mut known).await;
    env.join(&new).await;
    env.until_gone(MACHINE, &known[0]).await;
    env.until_gone(MACHINE, &never_joins).await;
    env.until_replacing(&known[1], "False/Rollout", WAITING).await;
}

#[tokio::test]
async fn machines_that_were_briefly_unavailable_do_not_escape_the_limit_of_a_rollout() {
    let env = TestEnv::new().await;
    let (machines, _) = env.mixed_group(MACHINE_DEPLOYMENT, (3, 0), json!({})).await;
    env.policy("p", json!({})).await;
    env.change_group(MACHINE_DEPLOYMENT, at_version("v1.35.0")).await;
    for (status, in_flight) in [("Unknown", 3), ("True", 1)] {
        for name in &machines {
            env.set_node_ready(name, status).await;
        }
        env.until(DISRUPTION_POLICY, "p", |it| items(&it["status"]["inFlight"]).len() == in_flight).await;
    }
}

#[tokio::test]
async fn documented_example_is_accepted_and_understood() {
    let env = TestEnv::new().await;
    let example = std::fs::read_to_string(project_file("docs/examples/disruption-policy.yaml")).unwrap();
    let example = example
        .replace("namespace: default", &format!("namespace: {}", env.namespace))
        .replace("prod", "main");
    env.kubectl.run(&["apply", "--server-side", "-f", "-"], &example).await.unwrap();
    let policy = env.until(DISRUPTION_POLICY, "monthly", |it| it["status"]["observedGeneration"] == 1).await;
    assert!(
        ["True/DisruptionAllowed", "False/OutsideWindows"].contains(&&*policy.status_reason(ALLOWED)),
        "{policy}"
    );
}

#[tokio::test]
async fn malformed_policy_is_refused_or_holds_what_it_selects() {
    let (env, proxy) = TestEnv::with_fault_proxy().await;
    let window = |change| json!({"windows": [merged(json!({"start": "00:00", "end": "24:00"}), change)]});
    for spec in [
        json!({"maxAge": "0s"}),
        json!({"maxAge": "1 month"}),
        json!({"maxAge": ""}),
        json!({"interval": "-5m"}),
        json!({"maxInFlight": -1}),
        json!({"maxInFlight": "all"}),
        json!({"windows": []}),
        window(json!({"days": []})),
        window(json!({"days": ["Caturday"]})),
        window(json!({"start": "25:00"})),
        window(json!({"end": "00:00"})),
    ] {
        let outcome =
            env.try_create(DISRUPTION_POLICY, "p", merged(in_cluster("main"), json!({"spec": spec}))).await;
        let (error, field) = (outcome.unwrap_err(), spec.as_object().unwrap().keys().next().unwrap());
        assert!(error.to_string().contains(&format!("spec.{field}")), "{spec}: {error}");
    }

    let (machines, _) = env.mixed_group(MACHINE_DEPLOYMENT, (1, 0), json!({})).await;
    let selector = json!({"selector": {"matchExpressions": [{"key": "pool", "operator": "Is"}]}});
    let malformed = [
        ("zone", window(json!({"timeZone": "Europe/Berlim"})), "not a time zone"),
        ("selector", selector, "operator"),
        ("age", json!({"maxAge": "99999999999999999999d"}), "must be a duration"),
    ];
    proxy.corrupt(r#""maxInFlight":77"#, r#""maxInFlight":[]"#);
    env.policy("garbled", json!({"maxInFlight": 77})).await;
    for (name, spec, words) in &malformed {
        env.policy(name, spec.clone()).await;
        env.until_condition(DISRUPTION_POLICY, name, ALLOWED, "False/InvalidSpec", words).await;
    }
    env.change_group(MACHINE_DEPLOYMENT, at_version("v1.35.0")).await;
    for name in ["age", "selector", "zone", "garbled"] {
        env.until_replacing(&machines[0], "False/Rollout", &format!("{WAITING} {name}")).await;
        assert_eq!(names(&env.list(MACHINE).await), machines);
        env.delete(DISRUPTION_POLICY, name).await;
    }
    promptly(env.until_count(MACHINE, 2)).await;
}
