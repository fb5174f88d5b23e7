//! Runs the generated bootstrap data in a real shell.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::env::*;

const READY: &str = "BootstrapConfigReady";
const SUCCESS_FILE: &str = "run/cluster-api/bootstrap-success.complete";

/// Returns the configuration that the script gives to `kubeadm`.
fn run(env: &TestEnv, script: &str) -> Result<Value, String> {
    run_command(&mut bootstrap_shell(&env.dir, script)).map(|yaml| serde_saphyr::from_str(&yaml).unwrap())
}

#[tokio::test]
async fn values_are_escaped_in_the_script_and_in_the_kubeadm_configuration() {
    let env = TestEnv::new().await;
    env.publish_cluster_info().await;
    let (special_characters, injection) =
        ("it's \"$(touch hacked)\"\n`touch hacked` \\ %s\u{2028}é", "$(touch${IFS}hacked);`id`#{a:[b]}%s");
    let spec = json!({
        "nodeName": "n-{{ join.machineName }}",
        "nodeLabels": {"a.example/b": "true", "c": ""},
        "taints": [{"key": "no", "value": "1.0", "effect": "NoExecute"}],
        "kubeletArgs": [{"name": "v", "value": "2"}, {"name": "odd", "value": injection}],
        "preCommands": [format!("cat >order <<'END'\n{special_characters}\nEND"), "echo second >>order; exit 0 # '"],
        "ignorePreflightErrors": ["Swap"],
        "providerIDCommand": "echo 'example://a/(b)'",
    });
    env.joining_machine("new", merged(spec.clone(), json!({"format": "Script"})), json!({})).await;
    let old = json!({"spec": {"version": "v1.30.1"}});
    env.joining_machine("old", spec, old).await;

    let secret = env.until_bootstrap_secret("new").await;
    assert_eq!((secret["type"].text(), secret["data"].get("format")), ("cluster.x-k8s.io/secret", None));
    let config = run(&env, &entry(&secret, "value")).unwrap();
    assert_eq!(fs::read_to_string(env.dir.join(SUCCESS_FILE)).unwrap(), "success\n");
    let discovery = &config["discovery"]["bootstrapToken"];
    assert_eq!(
        (discovery["apiServerEndpoint"].text(), discovery["token"].text()),
        (ENDPOINT, &*entry(&secret, "token"))
    );
    assert_eq!(discovery["caCertHashes"][0].text().len(), "sha256:".len() + 64);
    let arguments = [
        ("node-labels", "a.example/b=true,c="),
        ("v", "2"),
        ("odd", injection),
        ("provider-id", "example://a/(b)"),
    ];
    let expected = json!({
        "name": "n-new",
        "ignorePreflightErrors": ["Swap"],
        "kubeletExtraArgs": arguments.map(|(name, value)| json!({"name": name, "value": value})),
        "taints": [
            {"key": "no", "value": "1.0", "effect": "NoExecute"},
            {"key": "node.cluster.x-k8s.io/uninitialized", "effect": "NoSchedule"},
        ],
    });
    assert_eq!(
        (config["apiVersion"].text(), &config["nodeRegistration"]),
        ("kubeadm.k8s.io/v1beta4", &expected)
    );
    assert_eq!(fs::read_to_string(env.dir.join("order")).unwrap(), format!("{special_characters}\nsecond\n"));

    let secret = env.until_bootstrap_secret("old").await;
    assert_eq!(entry(&secret, "format"), "cloud-config");
    let data = entry(&secret, "value");
    let cloud_config: Value = serde_saphyr::from_str(data.strip_prefix("#cloud-config\n").unwrap()).unwrap();
    assert_eq!(cloud_config["runcmd"], json!([["sh", cloud_config["write_files"][0]["path"]]]));
    let script =
        String::from_utf8(BASE64_STANDARD.decode(cloud_config["write_files"][0]["content"].text()).unwrap())
            .unwrap();
    let config = run(&env, &script).unwrap();
    let as_map: Value = arguments.into_iter().collect();
    assert_eq!(
        (config["apiVersion"].text(), &config["nodeRegistration"]["kubeletExtraArgs"]),
        ("kubeadm.k8s.io/v1beta3", &as_map)
    );
    let files: Vec<_> =
        fs::read_dir(&env.dir).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    assert!(files.iter().all(|file| file != "hacked" && !file.starts_with("tmp.")), "{files:?}");
}

#[tokio::test]
async fn script_stops_at_the_first_failure_and_writes_no_success_file() {
    let env = TestEnv::new().await;
    env.publish_cluster_info().await;
    for (name, spec, stderr) in [
        ("fails", json!({"preCommands": ["echo broken >&2; false; true", "echo on >&2"]}), "broken"),
        ("silent", json!({"providerIDCommand": "true"}), "no valid provider ID was printed"),
        (
            "sly",
            json!({"providerIDCommand": "echo 'a --anonymous-auth'"}),
            "no valid provider ID was printed",
        ),
    ] {
        env.joining_machine(name, merged(spec, json!({"format": "Script"})), json!({})).await;
        let script = entry(&env.until_bootstrap_secret(name).await, "value");
        assert_eq!(run(&env, &script), Err(stderr.into()));
    }
    env.joining_machine("refused", json!({"format": "Script"}), json!({})).await;
    let script = entry(&env.until_bootstrap_secret("refused").await, "value");
    assert_eq!(run(&env, &format!("kubeadm() {{ echo no >&2; false; }}\n{script}")), Err("no".into()));
    assert!(!env.dir.join(SUCCESS_FILE).exists());
}

#[tokio::test]
async fn control_plane_endpoint_takes_precedence_and_kubeadm_data_waits_for_cluster_info() {
    let (_control_plane, mut env) = TestEnv::with_own_api_server().await;
    env.start();
    let template =
        "{{ join.endpoint }} {{ join.caHash }} {{ join.token }} {{ join.machineName }} {{ v1.other }}";
    env.joining_machine("kubeadm", json!({"format": "Script"}), json!({})).await;
    env.joining_machine("own", json!({"dataTemplate": template}), json!({})).await;
    let waiting = "False/WaitingForClusterInfo";
    env.until_condition(MACHINE, "kubeadm", READY, waiting, "kube-public/cluster-info, which is missing")
        .await;
    env.until_condition(MACHINE, "own", READY, waiting, "set the Cluster's spec.controlPlaneEndpoint").await;
    assert_eq!((env.tokens().await, env.list(SECRET).await), (vec![], vec![]));

    env.patch(CLUSTER, "main", json!({"spec": {"controlPlaneEndpoint": {"host": "fd00::1", "port": 443}}}))
        .await;
    let own = promptly(env.until_bootstrap_secret("own")).await;
    env.after_next_reconcile("kubeadm").await;
    env.publish_cluster_info().await;
    let script = entry(&promptly(env.until_bootstrap_secret("kubeadm")).await, "value");
    let discovery = run(&env, &script).unwrap()["discovery"]["bootstrapToken"].take();
    assert_eq!(discovery["apiServerEndpoint"], "[fd00::1]:443");
    let (hash, token) = (discovery["caCertHashes"][0].text(), entry(&own, "token"));
    assert_eq!(entry(&own, "value"), format!("[fd00::1]:443 {hash} {token} own {{{{ v1.other }}}}"));
}

#[tokio::test]
async fn invalid_config_is_reported_on_the_machine_and_creates_no_token() {
    let env = TestEnv::new().await;
    env.publish_cluster_info().await;
    let control_plane = labelled("cluster.x-k8s.io/control-plane", "");
    for (name, spec, extra, reason, text) in [
        (
            "role",
            json!({"nodeLabels": {"node-role.kubernetes.io/a": ""}}),
            json!({}),
            "InvalidSpec",
            "a kubelet may not set",
        ),
        ("name", json!({"nodeName": "$(hostname)"}), json!({}), "InvalidSpec", "not a DNS name"),
        (
            "typo",
            json!({"dataTemplate": "{{ join.tokn }}"}),
            json!({}),
            "InvalidSpec",
            "join.tokn, which is not one of",
        ),
        ("master", json!({}), control_plane, "Unsupported", "only for workers"),
        ("lost", json!({}), in_cluster("absent"), "WaitingForCluster", "Cluster absent does not exist"),
    ] {
        env.joining_machine(name, spec, extra).await;
        env.until_condition(MACHINE, name, READY, &format!("False/{reason}"), text).await;
    }
    assert_eq!((env.tokens().await, env.list(SECRET).await), (vec![], vec![]));
    env.patch(JOIN_CONFIG, "name", json!({"spec": {"nodeName": "mended"}})).await;
    promptly(env.until_bootstrap_secret("name")).await;
}

#[tokio::test]
async fn schema_rejects_values_that_cannot_be_escaped_or_would_have_no_effect() {
    let env = TestEnv::without_controller().await;
    let argument = |name, value| json!({"kubeletArgs": [{"name": name, "value": value}]});
    for (spec, text) in [
        (argument("v", "2 --anonymous-auth"), "no space, quote or backslash"),
        (argument("v", "2\n"), "no space, quote or backslash"),
        (argument("v", "\""), "no space, quote or backslash"),
        (argument("--v", "2"), "kubeletArgs[0].name"),
        (argument("provider-id", "a"), "use providerIDCommand"),
        (
            json!({"dataTemplate": "a", "preCommands": ["true"]}),
            "the only other allowed field is tokenTTLSeconds",
        ),
        (json!({"tokenTTLSeconds": 86400}), "tokenTTLSeconds"),
        (json!({"nodeName": "fixed"}), "so that each Node has a different name"),
    ] {
        let error = env.try_create(JOIN_TEMPLATE, "t", in_template(json!({"spec": spec}))).await.unwrap_err();
        assert!(error.to_string().contains(text), "{error}");
    }
    env.create(JOIN_TEMPLATE, "t", in_template(json!({"spec": {}}))).await;
    let edit = in_template(json!({"spec": {"format": "CloudInit"}}));
    assert!(
        env.try_patch(JOIN_TEMPLATE, "t", edit).await.unwrap_err().to_string().contains("cannot be changed")
    );
}
