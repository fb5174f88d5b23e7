//! Each value has an effect, or is refused.

use std::{collections::BTreeSet, fs};

use crate::env::*;

fn at(path: &str, value: Value) -> Value {
    path.rsplit('.').fold(value, |value, key| json!({key: value}))
}

/// The CRDs take most of the time that rendering does.
fn without_crds(values: Value) -> Value {
    merged(json!({"crds": {"clusterAPI": false, "own": false}}), values)
}

/// The paths of the values that have a comment above them. No value may be outside of those.
fn commented_values() -> BTreeSet<String> {
    let text = fs::read_to_string(chart().join("values.yaml")).unwrap();
    let (mut path, mut is_commented, mut found) = (Vec::new(), false, BTreeSet::<String>::new());
    for line in text.lines().filter(|line| !line.is_empty()) {
        if let Some((key, rest)) = line.split_once(':').filter(|_| !line.trim().starts_with('#')) {
            path.truncate((key.len() - key.trim().len()) / 2);
            path.push(key.trim());
            let is_covered = ["resources", "tolerations", "affinity"].contains(&path[0]) && path.len() > 1;
            assert!(is_commented || is_covered || rest.is_empty(), "{path:?} has no comment");
            if is_commented {
                found.retain(|outer| !path.join(".").starts_with(&format!("{outer}.")));
                found.insert(path.join("."));
            }
        }
        is_commented = line.trim().starts_with('#');
    }
    found
}

/// Each value, something to set it to, what must then appear, and any other values that it needs.
fn samples() -> Vec<(&'static str, Value, &'static str, Value)> {
    let (none, odd, digest) = (|| json!({}), || json!({"odd": "one"}), format!("sha256:{}", "ab".repeat(32)));
    let scraped = || at("monitoring.serviceMonitor.enabled", json!(true));
    let alerting = || merged(scraped(), at("monitoring.alerts.enabled", json!(true)));
    let contained = || at("actuators.container", json!({"enabled": true, "namespaces": ["a"]}));
    let (ec2, azure) =
        (|| at("actuators.ec2.enabled", json!(true)), || at("actuators.azure.enabled", json!(true)));
    let shard = json!({"watchNamespace": "team"});
    vec![
        ("image.repository", json!("localhost:5000/m"), r#""image":"localhost:5000/m:"#, none()),
        ("image.tag", json!("odd"), r#""machinist:odd""#, none()),
        ("image.digest", json!(digest), "@sha256:abab", none()),
        ("image.pullPolicy", json!("Never"), r#""imagePullPolicy":"Never""#, none()),
        ("image.pullSecrets", json!(["odd"]), r#""imagePullSecrets":[{"name":"odd"}]"#, none()),
        ("replicas", json!(3), r#""replicas":3"#, none()),
        ("controllers", json!(["machineset", "machine"]), "--controllers=machineset,machine", none()),
        ("dryRun", json!(true), "--dry-run", json!({"controllers": ["unregistered"], "replicas": 1})),
        ("watchNamespace", json!("team"), "--namespace=team", none()),
        ("ignoreUpstreamLease", json!(true), "--ignore-upstream-lease", shard),
        ("localCluster", json!("a/b.c"), "--local-cluster=a/b.c", none()),
        ("actuators.local.enabled", json!(true), "--actuators=local", json!({"replicas": 1})),
        ("actuators.local.claimName", json!("odd"), r#""claimName":"odd""#, preset_values("trial")),
        ("actuators.container.enabled", json!(true), "--actuators=container,local", preset_values("trial")),
        ("actuators.container.namespaces", json!(["b", "c"]), "--container-namespaces=b,c", contained()),
        (
            "actuators.container.engine",
            json!("tcp://[::1]:1"),
            "--container-engine=tcp://[::1]:1",
            contained(),
        ),
        ("actuators.container.engine", json!("unix:///a b"), r#""path":"/a b""#, contained()),
        (
            "actuators.container.socketGroup",
            json!(1_000_000),
            r#""supplementalGroups":[1000000]"#,
            contained(),
        ),
        ("actuators.ec2.enabled", json!(true), "--actuators=ec2", none()),
        ("actuators.ec2.credentialNamespaces", json!(["a", "*"]), "--ec2-credential-namespaces=a,*", ec2()),
        ("actuators.ec2.endpoint", json!("https://{region}.a"), "--ec2-endpoint=https://{region}.a", ec2()),
        ("actuators.ec2.stsEndpoint", json!("https://a:1/b"), "--sts-endpoint=https://a:1/b", ec2()),
        ("actuators.azure.enabled", json!(true), "--actuators=azure", none()),
        ("actuators.azure.credentialNamespaces", json!(["a"]), "--azure-credential-namespaces=a", azure()),
        ("actuators.azure.managedIdentity", json!(true), "--azure-managed-identity", azure()),
        ("actuators.azure.endpoint", json!("https://a"), "--azure-endpoint=https://a", azure()),
        ("clouds.pollInterval", json!("7s"), "--cloud-poll-interval=7s", ec2()),
        ("clouds.settleWindow", json!("7m"), "--cloud-settle-window=7m", ec2()),
        ("clouds.sweepInterval", json!("1h"), "--sweep-interval=1h", azure()),
        ("clouds.sweepDeleteAfter", json!("24h"), "--sweep-delete-after=24h", azure()),
        ("joinConfigs", json!(true), ":tokens", json!({"joinConfigs": false, "localCluster": "a/b"})),
        ("unregistered.timeout", json!("1h30m900s"), "--unregistered-timeout=1h30m900s", none()),
        ("unregistered.policy", json!("Force"), "--unregistered-policy=Force", none()),
        ("logFormat", json!("text"), "--log-format=text", none()),
        ("logLevel", json!("debug"), "--log-level=debug", none()),
        ("crds.clusterAPI", json!(true), r#""name":"machines.cluster.x-k8s.io""#, none()),
        ("crds.own", json!(true), r#""name":"nodetombstones.machinist.cluster.x-k8s.io""#, none()),
        ("serviceAccount.annotations", odd(), r#""annotations":{"odd":"one"}"#, none()),
        ("podLabels", odd(), r#""odd":"one""#, none()),
        ("podAnnotations", odd(), r#""annotations":{"odd":"one"}"#, none()),
        ("resources", json!({"limits": {"cpu": 2}}), r#""limits":{"cpu":2"#, none()),
        ("priorityClassName", json!("odd"), r#""priorityClassName":"odd""#, none()),
        ("nodeSelector", odd(), r#""nodeSelector":{"odd":"one"}"#, none()),
        ("tolerations", json!([{"key": "odd"}]), r#""tolerations":[{"key":"odd"}]"#, none()),
        ("affinity", json!({"podAffinity": {}}), r#""podAffinity":{}"#, none()),
        ("monitoring.serviceMonitor.enabled", json!(true), "ServiceMonitor", none()),
        ("monitoring.serviceMonitor.interval", json!("45s"), r#""interval":"45s""#, scraped()),
        ("monitoring.serviceMonitor.labels", odd(), r#""odd":"one""#, scraped()),
        ("monitoring.alerts.enabled", json!(true), "MachinistDeletionStuck", scraped()),
        ("monitoring.alerts.stuckDeletionSeconds", json!(2_000_000), "> 2000000", alerting()),
        ("monitoring.alerts.labels", odd(), r#""odd":"one""#, alerting()),
        ("extraEnv", json!([{"name": "ODD"}]), r#""env":[{"name":"ODD"}]"#, none()),
        ("extraVolumes", json!([{"name": "odd"}]), r#"{"name":"odd"}]"#, preset_values("trial")),
        ("extraVolumeMounts", json!([{"name": "odd", "mountPath": "/odd"}]), r#""mountPath":"/odd""#, none()),
    ]
}

#[tokio::test]
async fn every_value_has_a_comment_and_an_effect_and_the_binary_takes_every_flag() {
    assert_eq!(
        samples().iter().map(|(path, ..)| (*path).to_owned()).collect::<BTreeSet<_>>(),
        commented_values()
    );
    let (mut baselines, mut lists) = (std::collections::HashMap::new(), BTreeSet::new());
    for (path, value, effect, needs) in samples() {
        let objects = |values| render("system", "machinist", &without_crds(values)).unwrap();
        // Neither of these is accepted without the other.
        let partner = if path == "actuators.container.enabled" {
            at("actuators.container.namespaces", json!(["a"]))
        } else {
            json!({})
        };
        let after = objects(merged(merged(needs.clone(), partner), at(path, value)));
        let before = baselines.entry(needs.to_string()).or_insert_with(|| json!(objects(needs)).to_string());
        assert!(
            json!(after).to_string().contains(effect) && !before.contains(effect),
            "{path}: {}",
            json!(after)
        );
        lists.insert(arguments(&after));
    }

    let template = fs::read_to_string(chart().join("templates/deployment.yaml")).unwrap();
    for flag in template.split([' ', '"', '=', '\n']).filter(|word| word.starts_with("--")) {
        assert!(lists.iter().flatten().any(|arg| arg.starts_with(flag)), "no sample gives {flag}");
    }
    // Its first call comes after it has checked its flags, each and together.
    let env = TestEnv::without_controller().await;
    let stranger = json!({"users": [{"name": "admin", "user": {"token": "unknown"}}]});
    for args in lists {
        let mut command = env.pod_command(&args, &merged(env.admin_kubeconfig(), stranger.clone()));
        assert_fails(&mut command, "cannot use the API server: Unauthorized");
    }
}

fn assert_refused(values: Value, words: &str) {
    let complaint = render("system", "machinist", &without_crds(values.clone())).map(|_| values).unwrap_err();
    assert!(complaint.contains(words), "expected {words:?} in {complaint}");
}

#[test]
fn an_unknown_key_is_named_at_any_depth() {
    let parents = commented_values().into_iter().flat_map(|path| {
        path.match_indices('.').map(|(dot, _)| format!("{}.typo", &path[..dot])).collect::<Vec<_>>()
    });
    let paths: BTreeSet<_> =
        parents.chain(["at-the-root", "resources.typo", "affinity.typo"].map(String::from)).collect();
    let all = paths
        .iter()
        .map(|path| at(&path.replace("typo", &path.replace('.', "-")), json!(1)))
        .fold(json!({}), merged);
    let complaint = render("system", "machinist", &all).unwrap_err();
    for path in paths {
        assert!(complaint.contains(&path.replace('.', "-")), "{path} is accepted: {complaint}");
    }
}

#[test]
fn values_that_the_controller_would_refuse_or_ignore_are_refused_with_the_cause() {
    let only = |controller: &str, more| merged(json!({"controllers": [controller], "replicas": 1}), more);
    for (values, words) in [
        (json!({"controllers": ["gc"]}), "machineset"),
        (json!({"dryRun": true, "replicas": 1}), "dryRun needs controllers"),
        (json!({"dryRun": true, "controllers": ["unregistered"]}), "needs replicas: 1"),
        (json!({"ignoreUpstreamLease": true}), "needs a watchNamespace"),
        (json!({"localCluster": "main"}), "NAMESPACE/NAME"),
        (json!({"localCluster": "a/b\n- --dry-run"}), "NAMESPACE/NAME"),
        (json!({"localCluster": "a/b", "watchNamespace": "ab"}), "must be in watchNamespace"),
        (only("machineset", json!({"localCluster": "a/b"})), "localCluster needs"),
        (at("actuators.local.enabled", json!(true)), "needs replicas: 1"),
        (only("cluster", at("actuators.local.enabled", json!(true))), "needs machine"),
        (at("actuators.container.enabled", json!(true)), "needs the namespaces that may use it"),
        (at("actuators.container.namespaces", json!(["a"])), "need it to be enabled"),
        (at("actuators.container.engine", json!("ssh://engine")), "engine"),
        (at("actuators.ec2.credentialNamespaces", json!(["a"])), "needs actuators.ec2.enabled"),
        (at("actuators.azure.endpoint", json!("http://example.com")), "endpoint"),
        (at("clouds.sweepDeleteAfter", json!("1h")), "needs actuators.ec2 or actuators.azure"),
        (
            merged(at("actuators.ec2.enabled", json!(true)), at("clouds.sweepDeleteAfter", json!("0s"))),
            "above zero",
        ),
        (only("machine", at("unregistered.policy", json!("Trim"))), "need unregistered"),
        (at("unregistered.timeout", json!("20")), "such as 900s"),
        (at("unregistered.timeout", json!("0s")), "above zero"),
        (at("monitoring.alerts.enabled", json!(true)), "needs monitoring.serviceMonitor"),
        (at("actuators.local.claimName", json!("a")), "needs actuators.local.enabled"),
        (at("monitoring.serviceMonitor.interval", json!("5s")), "need it to be enabled"),
        (at("monitoring.alerts.stuckDeletionSeconds", json!(5)), "need it to be enabled"),
        (json!({"extraEnv": [{"name": "MACHINIST_DRY_RUN"}]}), "may not set"),
        (json!({"podLabels": {"app.kubernetes.io/name": "other"}}), "may not set"),
    ] {
        assert_refused(values, words);
    }
}
