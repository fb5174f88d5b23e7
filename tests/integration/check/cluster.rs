//! `machinist check` on a cluster.

use futures::StreamExt;
use kube::{
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use machinist_sandbox::User;
use machinist_testkit::AuditLog;

use super::*;

fn check(env: &TestEnv, args: &[&str]) -> Command {
    let mut command = env.as_user(tools().machinist());
    command.arg("check").args(args);
    command
}

/// Runs in a shell the commands of the finding `id`.
fn run_fixes(env: &TestEnv, report: &Value, id: &str) {
    let finding = items(&report["findings"]).iter().find(|it| it["id"] == id).unwrap();
    for object in items(&finding["objects"]) {
        run_command(env.as_user("sh").args(["-ec", object["command"].as_str().unwrap()])).unwrap();
    }
}

/// A CRD with both versions, which stores `storage`. It serves v1beta2 only if it stores it.
fn core_crd(kind: Kind, storage: &str) -> String {
    let mut crd: Value = kind.crd(None).parse().unwrap();
    let version = |name| {
        let flags = json!({"name": name, "storage": name == storage, "served": name <= storage});
        merged(crd["spec"]["versions"][0].clone(), flags)
    };
    crd["spec"]["versions"] = json!([version("v1beta1"), version("v1beta2")]);
    crd["metadata"]["annotations"] = json!({"api-approved.kubernetes.io": "unapproved"});
    format!("{crd}\n")
}

#[tokio::test]
async fn a_cluster_that_machinist_runs_is_clean_and_what_is_not_read_is_named() {
    let env = TestEnv::new().await;
    env.running_group(MACHINE_DEPLOYMENT, 1, json!({})).await;
    let (code, found) = report(&mut check(&env, &["-n", &env.namespace]));
    assert_eq!((code, &*ids(&found)), (0, ""), "{found:#}");

    let (code, text) =
        outcome(check(&env, &["--kubeconfig"]).arg(env.file("nobody", env.kubeconfig_of("nobody"))));
    assert!(
        code == 2 && text.contains("- machines.cluster.x-k8s.io: ") && text.contains("forbidden"),
        "{text}"
    );
    for (flag, value, words) in [
        ("-n", "mistyped", "mistyped"),
        ("-n", "../secrets", "invalid namespace"),
        ("--context", "absent", "absent"),
    ] {
        let (code, text) = outcome(&mut check(&env, &[flag, value]));
        assert!(code == 2 && text.contains(words), "{text}");
    }
}

#[tokio::test]
async fn guides_a_cluster_from_v1beta1_until_nothing_blocks_and_only_reads() {
    let mut plane = start_control_plane().await;
    let env = TestEnv::on(plane.kubectl()).await;
    let measured = env.kubectl.clone().acting_as(User::Measured).kubeconfig();
    let run = || report(check(&env, &[]).env("KUBECONFIG", &measured));
    let until = async |expected: &str| {
        eventually(expected, async || {
            let (code, found) = run();
            if ids(&found) == expected { Ok((code, found)) } else { Err(format!("{found:#}")) }
        })
        .await
    };
    let install = async |storage| {
        env.kubectl
            .install_crds(&[CLUSTER, MACHINE].map(|kind| core_crd(kind, storage)).concat())
            .await
            .unwrap();
    };
    let (code, text) = outcome(&mut check(&env, &[]));
    assert!(code == 2 && text.contains("serves no Machines"), "{text}");

    install("v1beta1").await;
    let old = env.api(Kind { version: "v1beta1", ..CLUSTER });
    for name in ["dev", "prod"] {
        let cluster = json!({"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "Cluster",
            "metadata": {"name": name}, "spec": {"topology": {"class": "a"}}});
        old.patch(name, &PatchParams::apply("it's gitops"), &Patch::Apply(cluster)).await.unwrap();
    }
    let exec = json!({"exec": {"command": "hunter2"}});
    let kubeconfig = merged(env.admin_kubeconfig(), json!({"users": [{"name": "admin", "user": exec}]}));
    env.create(SECRET, "prod-kubeconfig", json!({"stringData": {"value": kubeconfig.to_string()}})).await;
    let (code, found) = until("kubeconfig kubeconfig-label old-cluster-api topology").await;
    let text = found.to_string();
    assert!(code == 1 && text.contains("its exec would run") && !text.contains("hunter2"), "{text}");
    run_fixes(&env, &found, "kubeconfig-label");
    env.set_kubeconfig("prod", &env.admin_kubeconfig()).await;

    install("v1beta2").await;
    until("stored-version topology v1beta1-writer").await;
    env.annotate(CLUSTER, "dev", "second-manager", Some("")).await;
    plane.start_controllers().await.unwrap();
    eventually("the garbage collector's watch, which must not count", async || {
        let metrics = env.kubectl.run(&["get", "--raw", "/metrics"], "").await.unwrap();
        let is_watch =
            |line: &str| line.starts_with("apiserver_longrunning") && line.contains("\"machines\"");
        if metrics.lines().any(is_watch) { Ok(()) } else { Err("no watch".into()) }
    })
    .await;
    let reader = tokio::spawn(watcher(old, watcher::Config::default()).default_backoff().count());
    let (_, found) = until("stored-version topology v1beta1-reader v1beta1-writer").await;
    for id in ["v1beta1-writer", "stored-version", "topology"] {
        run_fixes(&env, &found, id);
    }
    reader.abort();
    let (code, found) = until("").await;
    assert!(code == 0 && found["notes"][0].text().contains("clusters in v1beta1"), "{found:#}");
    let (code, text) = outcome(&mut check(&env, &["--skip-metrics"]));
    assert!(code == 0 && text.starts_with("Note: The metrics were skipped"), "{text}");

    let mut requests = AuditLog::open(&env.kubectl.audit_log(), 0).unwrap().read_new("machinist/").unwrap();
    requests.retain(|it| it.username() == User::Measured.name());
    assert!(requests.iter().any(|it| it.operation() == "get secrets"));
    let writes: Vec<_> = requests.iter().filter(|it| !it.is_read()).map(|it| it.operation()).collect();
    assert_eq!(writes, [""; 0]);
}
