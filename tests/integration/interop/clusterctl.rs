//! Tests with the real clusterctl.

use machinist_sandbox::Daemon;

use super::{clean_up, program};
use crate::env::*;

#[tokio::test]
#[ignore = "needs clusterctl: run hack/interop"]
async fn describe_prints_the_object_tree() {
    let env = TestEnv::new().await;
    let machines = env.running_group(MACHINE_DEPLOYMENT, 2, json!({})).await;
    let set = env.list(MACHINE_SET).await.remove(0);
    let mut command = program(&env, "INTEROP_CLUSTERCTL");
    // Otherwise clusterctl would contact the internet to check for a newer release.
    command.env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true");
    command.args([
        "describe",
        "cluster",
        "main",
        "-n",
        &env.namespace,
        "--show-machinesets",
        "--grouping=false",
        "--echo",
    ]);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    println!("\n{tree}");

    let depth = |node: String| {
        let column =
            tree.lines().find_map(|line| line.split_once(&node).map(|(indent, _)| indent.chars().count()));
        column.unwrap_or_else(|| panic!("{node} is missing"))
    };
    for machine in names(&machines) {
        let (set, instance) = (
            format!("MachineSet/{}", set.name()),
            "MachineInfrastructure - LocalMachine/".to_owned() + &machine,
        );
        let branch = [
            "Cluster/main".into(),
            "MachineDeployment/g".into(),
            set,
            format!("─Machine/{machine}"),
            instance,
        ];
        assert!(branch.map(depth).is_sorted_by(|parent, child| parent < child));
    }
    assert!(tree.lines().any(|line| line.contains("MachineDeployment/g") && line.contains("2/2")));
    clean_up(&env).await;
}

#[tokio::test]
#[ignore = "needs clusterctl: run hack/interop"]
async fn move_transfers_every_object_and_deletes_no_instance() {
    let workload = TestEnv::without_controller().await;
    let ((_from, source), (_to, mut target)) =
        tokio::join!(TestEnv::with_own_control_plane(), TestEnv::with_own_control_plane());
    target.namespace.clone_from(&source.namespace);
    let start = async |env: &TestEnv| {
        let provider = format!("crd/{}.{}", SERVER.plural, SERVER.group);
        env.kubectl.run(&["label", &provider, "clusterctl.cluster.x-k8s.io="], "").await.unwrap();
        // Both controllers see the same local instances, just as both would see the same cloud.
        let mut command = source.command();
        command.env("KUBECONFIG", env.file("admin", env.admin_kubeconfig())).arg("--actuators=local");
        Daemon::start(&mut command, env.dir.join("machinist.log")).unwrap()
    };
    let _controllers = [start(&source).await, start(&target).await];

    source.remote_cluster("c", &workload.admin_kubeconfig()).await;
    source.annotate(CLUSTER, "c", PROTECT, Some("true")).await;
    source.running_group(MACHINE_DEPLOYMENT, 2, merged(in_cluster("c"), in_template(in_cluster("c")))).await;
    source.server("m", &source.provider_id("m")).await;
    let node = workload.node("m", &source.provider_id("m")).await;
    source.machine("m", SERVER, in_cluster("c")).await;
    source.until_available("m").await;
    let ids = |all: Vec<Value>| Vec::from_iter(all.iter().map(|it| it["spec"]["providerID"].clone()));
    let before = ids(source.list(MACHINE).await);

    let mut command = program(&source, "INTEROP_CLUSTERCTL");
    command.env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true");
    command.args(["move", "-n", &source.namespace, "--to-kubeconfig"]).arg(target.kubectl.kubeconfig());
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    for kind in [CLUSTER, MACHINE_DEPLOYMENT, MACHINE_SET, MACHINE, LOCAL_MACHINE, SERVER] {
        source.until_count(kind, 0).await;
    }
    assert_eq!(names(&target.list(LOCAL_TEMPLATE).await), ["good"]);
    target.provision("m", &source.provider_id("m")).await;
    let is_up = |all: &[Value]| all.iter().all(|it| it.status_reason("Available") == "True/Available");
    assert_eq!((ids(target.until_all(MACHINE, is_up).await), source.instance_count()), (before, 2));
    let (server, machine) = (target.get(SERVER, "m").await, target.get(MACHINE, "m").await);
    assert_eq!(
        server["metadata"]["labels"]["machinist.cluster.x-k8s.io/kept-for"],
        machine["metadata"]["uid"]
    );

    target.annotate(CLUSTER, "c", PROTECT, None).await;
    target.delete(CLUSTER, "c").await;
    target.until(SERVER, "m", Object::is_deleting).await;
    target.strip_finalizers(SERVER, "m").await;
    target.until_gone(CLUSTER, "c").await;
    assert_eq!((source.instance_count(), workload.find(NODE, &node).await), (0, None));
}
