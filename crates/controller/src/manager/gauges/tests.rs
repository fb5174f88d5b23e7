use std::{sync::Arc, time::Instant};

use machinist_api::{DisruptionPolicy, replacement::DO_NOT_DISRUPT};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{rollout::Rollout, *};

const LONG_AGO: &str = "2020-01-01T00:00:00Z";

/// Builds an object. Each change is a path, with `|` between its keys, and a value.
fn object<K: DeserializeOwned>(mut base: Value, changes: &[(&str, Value)]) -> Decoded<K> {
    for (path, value) in changes {
        *path.split('|').fold(&mut base, |parent, key| &mut parent[key]) = value.clone();
    }
    Decoded::Valid(Arc::new(serde_json::from_value(base).unwrap()))
}

/// An owner's UID is its kind's short name and its name, such as `md/pool`.
fn metadata(uid: &str, owner: &str) -> Value {
    let owners = json!([{"apiVersion": "", "kind": "", "name": "", "uid": owner, "controller": true}]);
    json!({"namespace": "team", "name": uid.split('/').next_back(), "uid": uid, "ownerReferences": owners})
}

fn machine_spec(version: &str) -> Value {
    let reference = json!({"apiGroup": "example.com", "kind": "Server", "name": "small"});
    json!({"clusterName": "prod", "version": version, "bootstrap": {}, "infrastructureRef": reference})
}

fn group<K: DeserializeOwned>(
    uid: &str,
    owner: &str,
    version: &str,
    changes: &[(&str, Value)],
) -> Decoded<K> {
    let spec = json!({"clusterName": "prod", "replicas": 2, "template": {"spec": machine_spec(version)}});
    object(json!({"metadata": metadata(uid, owner), "spec": spec}), changes)
}

fn conditions(statuses: &[(&str, &str)], message: &str) -> (&'static str, Value) {
    let condition = |(type_, status): &(&str, &str)| json!({"type": type_, "status": status, "reason": "Any", "message": message, "lastTransitionTime": LONG_AGO});
    ("status|conditions", statuses.iter().map(condition).collect())
}

fn machine(owner: &str, changes: &[(&str, Value)]) -> Decoded<machinist_api::Machine> {
    let status = json!({"nodeRef": {"name": "node"}, "conditions": conditions(&[("Ready", "True")], "").1});
    object(json!({"metadata": metadata("m", owner), "spec": machine_spec("v1"), "status": status}), changes)
}

fn page(objects: &Objects) -> String {
    let groups = objects.count(&|_| Policies::default(), Time::now());
    Metrics::default().encode(Some(Box::new(Fleet { clusters: Vec::new(), groups })))
}

#[test]
fn each_machine_counts_in_one_group() {
    let control_plane = ("metadata|labels|cluster.x-k8s.io/control-plane", json!(""));
    let selective = ("spec|selector|matchLabels|pool", json!("other"));
    let cluster = json!({"metadata": metadata("prod", ""), "spec": {}});
    let page = page(&Objects {
        clusters: vec![object(cluster, &[("status|controlPlane|desiredReplicas", json!(3))])],
        deployments: vec![group("md/pool", "", "v2", &[])],
        sets: vec![
            group("ms/old", "md/pool", "v1", &[]),
            group("ms/new", "md/pool", "v2", &[]),
            group("ms/pool", "", "v1", &[("spec|replicas", json!(7))]),
            group("ms/leaving", "", "v1", &[selective, ("metadata|deletionTimestamp", json!(LONG_AGO))]),
        ],
        machines: vec![
            machine("ms/old", &[("metadata|deletionTimestamp", json!(LONG_AGO))]),
            machine("ms/old", &[conditions(&[("NodeHealthy", "False")], "")]),
            machine("ms/new", &[]),
            machine("ms/pool", &[]),
            machine("ms/leaving", &[]),
            machine("ms/gone", &[]),
            machine("kcp/a", std::slice::from_ref(&control_plane)),
            machine("kcp/a", &[control_plane, conditions(&[("UpToDate", "False")], "")]),
        ],
    });
    let values = |kind: &str, name: &str| {
        let labels = format!(
            r#"{{cluster_namespace="team",cluster_name="prod",group_kind="{kind}",group_name="{name}""#
        );
        let series =
            page.lines().filter_map(|line| line.strip_prefix("machinist_group_")?.split_once(&labels));
        let series = series.filter(|(name, _)| !name.ends_with("seconds"));
        series
            .map(|(name, rest)| name.replace("_machines", "") + &rest.replace("} ", "="))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        values("MachineDeployment", "pool"),
        "desired=2 machines=3 ready=1 up_to_date=1 unhealthy=1 rolling_out=0 rollout_held=0 \
         deletions_waiting,step=\"other\"=1"
    );
    assert_eq!(values("MachineSet", "pool"), "desired=7 machines=1 ready=1 unhealthy=0");
    assert_eq!(values("MachineSet", "leaving"), "desired=0 machines=0 ready=0 unhealthy=0");
    assert_eq!(values("MachineSet", "old"), "");
    assert_eq!(values("None", ""), "machines=2 ready=2 unhealthy=0");
    assert_eq!(
        values("ControlPlane", ""),
        "desired=3 machines=2 ready=1 up_to_date=1 unhealthy=0 rolling_out=1 rollout_held=0"
    );
}

#[test]
fn a_rollout_is_held_only_while_it_waits_on_purpose() {
    let annotation = format!("metadata|annotations|{DO_NOT_DISRUPT}");
    let (old, new) = (|| machine("ms/old", &[]), || machine("ms/new", &[]));
    let kept = || machine("ms/old", &[(&annotation, json!(""))]);
    let booting = || machine("ms/new", &[conditions(&[("Ready", "False")], "")]);
    let proving = machine("ms/new", &[conditions(&[("Ready", "True"), ("Available", "False")], "")]);
    let draining = machine("ms/old", &[("metadata|deletionTimestamp", json!(LONG_AGO))]);
    let turn = (
        "metadata|annotations|machinist.cluster.x-k8s.io/replacement-started",
        json!(format!("Rollout {LONG_AGO}")),
    );
    let rolling = || conditions(&[("RollingOut", "True")], "");
    let held = format!("Pod n/job has the annotation {DO_NOT_DISRUPT}");
    let by_pod = || conditions(&[("RollingOut", "True")], &held);
    let blocked = conditions(&[("RollingOut", "True"), ("Blocked", "True")], &held);
    let unchecked =
        conditions(&[("RollingOut", "True")], &format!("cannot check for the annotation {DO_NOT_DISRUPT}"));
    let cases = [
        (rolling(), false, vec![old(), old(), booting()], Rollout::Active),
        (("spec|paused", json!(true)), false, vec![old(), old()], Rollout::Held),
        (("spec|rollout|strategy|type", json!("OnDelete")), false, vec![old(), old()], Rollout::Held),
        (("metadata|annotations|cluster.x-k8s.io/paused", json!("")), false, vec![old()], Rollout::Held),
        (rolling(), false, vec![old(), old(), proving], Rollout::Held),
        (rolling(), true, vec![old(), old(), booting()], Rollout::Held),
        (rolling(), true, vec![old(), machine("ms/old", &[turn])], Rollout::Active),
        (rolling(), true, vec![old(), draining], Rollout::Active),
        (rolling(), false, vec![kept(), booting()], Rollout::Held),
        (by_pod(), false, vec![old(), new()], Rollout::Held),
        (by_pod(), false, vec![kept(), old(), booting()], Rollout::Active),
        (unchecked, false, vec![old(), new()], Rollout::Active),
        (blocked, false, vec![kept(), old()], Rollout::Active),
    ];
    for (index, (change, has_policy, machines, expected)) in cases.into_iter().enumerate() {
        let objects = Objects {
            deployments: vec![group("md/pool", "", "v2", &[rolling(), change])],
            sets: vec![group("ms/old", "md/pool", "v1", &[]), group("ms/new", "md/pool", "v2", &[])],
            machines,
            ..Objects::default()
        };
        let policy = object::<DisruptionPolicy>(
            json!({"metadata": {"name": "p"}, "spec": {"clusterName": "prod"}}),
            &[],
        );
        let policies = Policies {
            decoded: policy.valid().filter(|_| has_policy).cloned().into_iter().collect(),
            undecodable: None,
        };
        assert_eq!(
            objects.count(&|_| policies.clone(), Time::now())[0].rollout,
            Some(expected),
            "case {index}"
        );
    }
}

#[test]
fn ten_thousand_machines_have_seven_series_for_each_group() {
    let mut objects = Objects::default();
    for index in 0..500 {
        let (deployment, set) = (format!("md/pool-{index}"), format!("ms/set-{index}"));
        objects.deployments.push(group(&deployment, "", "v1", &[]));
        objects.sets.push(group(&set, &deployment, "v1", &[]));
        objects.machines.extend((0..20).map(|_| machine(&set, &[])));
    }
    let began = Instant::now();
    let page = page(&objects);
    println!("{} bytes in {:?}", page.len(), began.elapsed());
    assert_eq!(page.lines().filter(|line| line.starts_with("machinist_group_")).count(), 7 * 500);
}
