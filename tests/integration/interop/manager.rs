//! Runs machinist as a companion next to the real Cluster API manager, with that manager's CRDs and admission
//! webhooks.

use std::fs;

use super::{BackgroundProcess, manager, path};
use crate::env::*;

/// Installs and starts the manager. The environment variable `variable` has the path of the binary, and the
/// same name with the suffix `_CONFIG` has the path of the manager's `config` directory.
async fn install(env: &TestEnv, variable: &str, version: &str) -> BackgroundProcess {
    let config = path(&format!("{variable}_CONFIG"));
    for file in fs::read_dir(config.join("crd/bases")).unwrap() {
        env.kubectl.install_crds(&fs::read_to_string(file.unwrap().path()).unwrap()).await.unwrap();
    }
    let providers = [SERVER, SERVER_TEMPLATE, NETWORK, PLANE].map(|kind| kind.crd(Some(version)));
    env.kubectl.install_crds(&providers.concat()).await.unwrap();

    let (mut command, port) = manager(env, variable);
    let running = BackgroundProcess::start(
        env,
        command.arg("--skip-crd-migration-phases=StorageVersionMigration,CleanupManagedFields"),
    );
    running.until_logged("Serving webhook server").await;
    let ca_bundle = env.kubeconfig()["clusters"][0]["cluster"]["certificate-authority-data"].take();
    let manifests = fs::read_to_string(config.join("webhook/manifests.yaml")).unwrap();
    for mut configuration in serde_saphyr::from_multiple::<Value>(&manifests).unwrap() {
        for webhook in configuration["webhooks"].as_array_mut().unwrap() {
            let url =
                format!("https://127.0.0.1:{port}{}", webhook["clientConfig"]["service"]["path"].text());
            webhook["clientConfig"] = json!({"url": url, "caBundle": ca_bundle});
        }
        env.kubectl.run(&["create", "-f", "-"], &configuration.to_string()).await.unwrap();
    }
    running
}

/// Creates a provisioned Cluster, and a MachineDeployment with four replicas and a minimum size of two.
async fn create_cluster_and_deployment(env: &TestEnv, version: &'static str) {
    let [cluster, deployment, ..] = core_kinds(version);
    let reference = |kind: Kind, name| match version {
        "v1beta1" => json!({"apiVersion": kind.resource().api_version, "kind": kind.kind, "name": name}),
        _ => kind.reference(name),
    };
    let status = json!({
        "ready": true, "initialized": true, "externalManagedControlPlane": true,
        "initialization": {"provisioned": true, "controlPlaneInitialized": true},
    });
    for kind in [NETWORK, PLANE] {
        let spec = json!({"controlPlaneEndpoint": {"host": "127.0.0.1", "port": 1}});
        env.create(kind, "main", json!({"spec": spec, "status": status})).await;
    }
    env.secret("main-kubeconfig", &env.admin_kubeconfig().to_string()).await;
    env.patch(SECRET, "main-kubeconfig", labelled("cluster.x-k8s.io/cluster-name", "main")).await;
    let spec =
        json!({"infrastructureRef": reference(NETWORK, "main"), "controlPlaneRef": reference(PLANE, "main")});
    env.create(cluster, "main", json!({"spec": spec})).await;

    env.create(SERVER_TEMPLATE, "small", in_template(json!({"spec": {"size": "small"}}))).await;
    let machine = json!({
        "clusterName": "main", "bootstrap": {"dataSecretName": "data"}, "infrastructureRef": reference(SERVER_TEMPLATE, "small"),
    });
    let spec = json!({"clusterName": "main", "replicas": 4, "selector": {}, "template": {"spec": machine}});
    let group = env.create(deployment, "g", merged(json!({"spec": spec}), autoscaled(2, 9))).await;
    assert!(group["spec"]["selector"]["matchLabels"].is_object(), "the webhooks were not called");
}

async fn check_each_policy(variable: &str, version: &'static str) {
    let control_plane = start_control_plane().await;
    let (env, [_, deployment, _, machine]) =
        (TestEnv::on(control_plane.kubectl()).await, core_kinds(version));
    let _manager = install(&env, variable, version).await;
    create_cluster_and_deployment(&env, version).await;
    let machines = names(&env.until_count(machine, 4).await);
    for name in &machines {
        let status = json!({"ready": true, "initialization": {"provisioned": true}});
        env.patch(SERVER, name, json!({"spec": {"providerID": env.provider_id(name)}, "status": status}))
            .await;
    }
    let (healthy, dead) = (&machines[0], &machines[1..]);
    env.node(healthy, &env.provider_id(healthy)).await;
    env.until(machine, healthy, |it| it["status"]["nodeRef"].is_object()).await;
    assert_eq!(env.diagnosis(healthy)["controller"]["name"], "upstream");
    let tree = run_command(&mut env.status(&[])).unwrap();
    assert!(machines.iter().all(|name| tree.contains(&format!("Machine {name}"))), "{tree}");

    let (start, flags) = (now(), ["--dry-run", "--unregistered-timeout=1s"]);
    let dry_run = env.spawn(&flags);
    env.until_logged("in all groups: Trim=2 Replace=3 Force=3 Ignore=0").await;
    drop(dry_run);
    assert!(env.writes_since(start).await.is_empty());

    let (history, _companion) = (History::of(machine, &env).await, env.companion().await);
    let until_size = async |count: usize, created: usize| {
        let has_settled =
            |group: &Value| [&group["spec"]["replicas"], &group["status"]["replicas"]] == [count; 2];
        env.until(deployment, "g", has_settled).await;
        let remaining = names(&env.until_count(machine, count).await);
        assert!(remaining.contains(healthy), "{remaining:?}");
        assert_eq!(history.so_far(&env).await.created, created);
        remaining.into_iter().find(|name| name != healthy)
    };

    env.patch(deployment, "g", unregistered_policy("Ignore", "1s")).await;
    env.until_logged(&format!("{}. The policy is Ignore", dead.join(", "))).await;
    env.annotate(deployment, "g", POLICY_ANNOTATION, Some("Trim")).await;
    let kept = until_size(2, 0).await.unwrap();
    assert!(env.until_event("g", "AtMinimumSize").await.contains(&kept));
    if version == "v1beta2" {
        let group = env.after_next_group_reconcile(deployment).await;
        assert_eq!(group.status_reason("ScalingDown"), "False/NotScalingDown");
        assert_eq!(
            group.status_reason(UNREGISTERED),
            "True/AtMinimumSize",
            "the upstream manager's status writes must preserve the condition"
        );
    }

    env.annotate(deployment, "g", POLICY_ANNOTATION, Some("Replace")).await;
    env.until_gone(machine, &kept).await;
    env.annotate(deployment, "g", POLICY_ANNOTATION, Some("Force")).await;
    assert_eq!(until_size(1, 1).await, None);
    assert_eq!(names(&env.list(SERVER).await), [&**healthy]);
    assert!(!env.log().contains("reconcile failed"), "{}", env.log());

    env.annotate(machine, healthy, PRE_TERMINATE_HOOK, Some("")).await;
    env.delete(machine, healthy).await;
    eventually("status to name the hook", async || {
        let blocker = env.diagnosis(healthy)["hold"].take();
        if blocker["reason"] == "WaitingForPreTerminateHook" { Ok(()) } else { Err(blocker.to_string()) }
    })
    .await;
    env.run_suggested_command(healthy, PRE_TERMINATE_HOOK);
    env.until_gone(machine, healthy).await;
}

#[tokio::test]
#[ignore = "needs Cluster API's manager: run hack/interop"]
async fn each_policy_works_with_the_upstream_manager() {
    check_each_policy("INTEROP_MANAGER", "v1beta2").await;
}

#[tokio::test]
#[ignore = "needs Cluster API's manager in v1.10: run hack/interop"]
async fn each_policy_works_with_an_upstream_manager_that_serves_only_v1beta1() {
    check_each_policy("INTEROP_OLD_MANAGER", "v1beta1").await;
}
