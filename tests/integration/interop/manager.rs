//! A companion beside upstream's own manager, with its CRDs and its admission webhooks.

use std::fs;

use super::{Running, manager, path};
use crate::env::*;

/// `variable` names the program, and the same with `_CONFIG` its `config` folder.
async fn install(env: &TestEnv, variable: &str, version: &str) -> Running {
    let config = path(&format!("{variable}_CONFIG"));
    for file in fs::read_dir(config.join("crd/bases")).unwrap() {
        env.kubectl.install_crds(&fs::read_to_string(file.unwrap().path()).unwrap()).await.unwrap();
    }
    let providers = [SERVER, SERVER_TEMPLATE, NETWORK, PLANE].map(|kind| kind.crd(Some(version)));
    env.kubectl.install_crds(&providers.concat()).await.unwrap();

    let (mut command, port) = manager(env, variable);
    let running = Running::start(
        env,
        command.arg("--skip-crd-migration-phases=StorageVersionMigration,CleanupManagedFields"),
    );
    running.until_logged("Serving webhook server").await;
    let authority = env.kubeconfig()["clusters"][0]["cluster"]["certificate-authority-data"].take();
    let manifests = fs::read_to_string(config.join("webhook/manifests.yaml")).unwrap();
    for mut configuration in serde_saphyr::from_multiple::<Value>(&manifests).unwrap() {
        for webhook in configuration["webhooks"].as_array_mut().unwrap() {
            let url =
                format!("https://127.0.0.1:{port}{}", webhook["clientConfig"]["service"]["path"].text());
            webhook["clientConfig"] = json!({"url": url, "caBundle": authority});
        }
        env.kubectl.run(&["create", "-f", "-"], &configuration.to_string()).await.unwrap();
    }
    running
}

/// A Cluster that is up, and a MachineDeployment of four over a minimum of two.
async fn populate(env: &TestEnv, version: &'static str) {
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

async fn beside(variable: &str, version: &'static str) {
    let plane = start_control_plane().await;
    let (env, [_, deployment, _, machine]) = (TestEnv::on(plane.kubectl()).await, core_kinds(version));
    let _manager = install(&env, variable, version).await;
    populate(&env, version).await;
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
    let ends_with = async |count: usize, created: usize| {
        let has_settled =
            |group: &Value| [&group["spec"]["replicas"], &group["status"]["replicas"]] == [count; 2];
        env.until(deployment, "g", has_settled).await;
        let left = names(&env.until_count(machine, count).await);
        assert!(left.contains(healthy), "{left:?}");
        assert_eq!(history.so_far(&env).await.created, created);
        left.into_iter().find(|name| name != healthy)
    };

    env.patch(deployment, "g", unregistered_policy("Ignore", "1s")).await;
    env.until_logged(&format!("{}. The policy is Ignore", dead.join(", "))).await;
    env.annotate(deployment, "g", POLICY_ANNOTATION, Some("Trim")).await;
    let spared = ends_with(2, 0).await.unwrap();
    assert!(env.until_event("g", "AtMinimumSize").await.contains(&spared));
    if version == "v1beta2" {
        let group = env.after_next_group_reconcile(deployment).await;
        assert_eq!(group.status_reason("ScalingDown"), "False/NotScalingDown");
        assert_eq!(
            group.status_reason(UNREGISTERED),
            "True/AtMinimumSize",
            "upstream's own writes must keep it"
        );
    }

    env.annotate(deployment, "g", POLICY_ANNOTATION, Some("Replace")).await;
    env.until_gone(machine, &spared).await;
    env.annotate(deployment, "g", POLICY_ANNOTATION, Some("Force")).await;
    assert_eq!(ends_with(1, 1).await, None);
    assert_eq!(names(&env.list(SERVER).await), [&**healthy]);
    assert!(!env.log().contains("reconcile failed"), "{}", env.log());

    env.annotate(machine, healthy, PRE_TERMINATE_HOOK, Some("")).await;
    env.delete(machine, healthy).await;
    eventually("status to name the hook", async || {
        let hold = env.diagnosis(healthy)["hold"].take();
        if hold["reason"] == "WaitingForPreTerminateHook" { Ok(()) } else { Err(hold.to_string()) }
    })
    .await;
    env.run_suggested_command(healthy, PRE_TERMINATE_HOOK);
    env.until_gone(machine, healthy).await;
}

#[tokio::test]
#[ignore = "needs Cluster API's manager: run hack/interop"]
async fn each_policy_works_beside_it() {
    beside("INTEROP_MANAGER", "v1beta2").await;
}

#[tokio::test]
#[ignore = "needs Cluster API's manager in v1.10: run hack/interop"]
async fn each_policy_works_beside_one_that_serves_only_v1beta1() {
    beside("INTEROP_OLD_MANAGER", "v1beta1").await;
}
