//! Install, upgrade and uninstall, on API servers of their own. There is no kubelet, so a process plays the Pod.

use std::{fs, process::Command};

use machinist_sandbox::{Daemon, Kubectl};

use crate::env::*;

const SYSTEM: &str = "machinist-system";
const MACHINES_CRD: &str = "machines.cluster.x-k8s.io";

struct Site(Kubectl);

impl Site {
    fn helm(&self, verb: &str) -> Command {
        let mut command = helm();
        command.env("KUBECONFIG", self.0.kubeconfig()).args([verb, "machinist", "--namespace", SYSTEM]);
        command
    }

    /// An install or an upgrade, with the ready-made values of this name.
    fn deploy(&self, verb: &str, values: &str) -> Command {
        let mut command = self.helm(verb);
        command.arg(chart()).arg("--values").arg(chart().join(format!("values-{values}.yaml")));
        command
    }

    async fn kubectl(&self, words: &str) -> String {
        self.0.run(&words.split(' ').collect::<Vec<_>>(), "").await.unwrap()
    }

    async fn get(&self, words: &str) -> Value {
        self.kubectl(&format!("get {words} -o json")).await.parse().unwrap()
    }

    /// With the installed Deployment's arguments, and a real token of its service account.
    async fn start_pod(&self, env: &TestEnv) -> Daemon {
        let args = arguments(&[self.get(&format!("deployment machinist -n {SYSTEM}")).await]);
        let mut kubeconfig = env.admin_kubeconfig();
        let token = self.kubectl(&format!("create token machinist -n {SYSTEM}")).await;
        kubeconfig["users"][0]["user"] = json!({"token": token.trim()});
        kubeconfig["contexts"][0]["context"]["namespace"] = json!(SYSTEM);
        Daemon::start(&mut env.pod_command(&args, &kubeconfig), env.dir.join("machinist.log")).unwrap()
    }

    /// Whatever must outlive the chart, by UID. None of it may be on its way out.
    async fn fleet(&self) -> Vec<Value> {
        let objects =
            self.get("crds,clusters,machinedeployments,machinesets,machines,localmachines,nodes").await;
        assert!(!items(&objects["items"]).iter().any(Object::is_deleting));
        items(&objects["items"]).iter().map(|object| object["metadata"]["uid"].clone()).collect()
    }
}

/// Returns the path of a chart in which Machines have another short name, as checked out on Windows.
fn later_chart(env: &TestEnv) -> std::path::PathBuf {
    let (copy, crds) = (env.dir.join("chart"), env.dir.join("chart/files/crds.yaml"));
    run_command(Command::new("cp").arg("-R").arg(chart()).arg(&copy)).unwrap();
    fs::write(&crds, fs::read_to_string(&crds).unwrap().replace("- ma\n", "- later\n").replace('\n', "\r\n"))
        .unwrap();
    copy
}

#[tokio::test]
async fn running_machines_outlive_an_upgrade_a_rollback_a_value_turned_off_and_an_uninstall() {
    let mut plane = start_control_plane().await;
    let (site, mut env) = (Site(plane.kubectl()), TestEnv::on(plane.kubectl()).await);
    site.kubectl(&format!("create namespace {SYSTEM}")).await;
    site.kubectl(&format!("label namespace {SYSTEM} pod-security.kubernetes.io/enforce=restricted")).await;
    run_command(site.helm("install").arg(chart())).unwrap();
    site.kubectl("wait --for=condition=Established crds --all").await;
    plane.start_controllers().await.unwrap();
    env.namespace = SYSTEM.into();
    env.until_count(POD, 2).await;

    // From here on it is the trial in docs/operations.md.
    run_command(&mut site.deploy("upgrade", "trial")).unwrap();
    env.namespace = "default".into();
    let pod = site.start_pod(&env).await;
    site.kubectl(&format!("apply -f {}", project_file("docs/examples/node-group.yaml").display())).await;
    env.until(MACHINE_DEPLOYMENT, "pool", |group| group["status"]["availableReplicas"] == 2).await;
    let fleet = site.fleet().await;

    let short_name =
        async || site.get(&format!("crd {MACHINES_CRD}")).await["spec"]["names"]["shortNames"][0].take();
    run_command(site.helm("upgrade").arg(later_chart(&env)).arg("--reuse-values")).unwrap();
    assert_eq!(short_name().await, "later");
    run_command(&mut site.helm("rollback")).unwrap();
    assert_eq!(short_name().await, "ma");
    assert!(pod.terminate().unwrap().success());

    site.kubectl(&format!("annotate crd {MACHINES_CRD} helm.sh/resource-policy-")).await;
    assert_fails(&mut site.deploy("upgrade", "companion"), "is not marked to be kept");
    site.kubectl(&format!("annotate crd {MACHINES_CRD} helm.sh/resource-policy=keep")).await;
    run_command(&mut site.deploy("upgrade", "companion")).unwrap();
    run_command(&mut site.helm("rollback")).unwrap();
    run_command(&mut site.helm("uninstall")).unwrap();
    assert_eq!(site.kubectl(&format!("get deployments,roles -n {SYSTEM} -o name")).await, "");
    assert_eq!((site.fleet().await, env.instance_count()), (fleet.clone(), 2));

    run_command(&mut site.deploy("install", "trial")).unwrap();
    let _pod = site.start_pod(&env).await;
    assert_eq!(site.fleet().await, fleet);
    // The instances' token went with the old service account, so they can no longer stop a Pod.
    site.kubectl("delete replicaset web").await;
    site.kubectl("delete pods --all --all-namespaces --force").await;
    site.kubectl("scale machinedeployment pool --replicas=0").await;
    env.until_count(MACHINE, 0).await;
    assert_eq!((env.list(NODE).await.len(), env.instance_count()), (0, 0));
    site.kubectl(&format!("apply -f {}", project_file("docs/examples").display())).await;
}

#[tokio::test]
async fn upstreams_crds_are_never_overwritten_or_adopted() {
    let plane = start_control_plane().await;
    let site = Site(plane.kubectl());
    site.kubectl(&format!("create namespace {SYSTEM}")).await;
    let install = || {
        let mut command = site.helm("install");
        command.arg(chart()).arg("--take-ownership");
        command
    };
    let marked = json!({"metadata": {"annotations": {"controller-gen.kubebuilder.io/version": "v0.20.0"}}});
    site.0.install_crds(&merged(MACHINE.crd(None).parse().unwrap(), marked).to_string()).await.unwrap();
    assert_fails(&mut install(), &format!("the CRD {MACHINES_CRD} was made by controller-gen"));
    site.kubectl(&format!("label crd {MACHINES_CRD} cluster.x-k8s.io/provider=cluster-api")).await;
    let before = site.get(&format!("crd {MACHINES_CRD}")).await;
    assert_fails(&mut install(), "has the label cluster.x-k8s.io/provider");
    assert_fails(&mut install(), "set crds.clusterAPI=false");
    let blind = ["--api-versions", "cluster.x-k8s.io/v1beta1"];
    assert_fails(site.helm("template").arg(chart()).args(blind), "use values-companion.yaml");

    run_command(&mut site.deploy("install", "dry-run")).unwrap();
    run_command(&mut site.deploy("upgrade", "companion")).unwrap();
    assert_eq!(site.kubectl("get crds -o name").await.lines().count(), 1);
    run_command(site.helm("upgrade").arg(chart()).arg("--set=crds.clusterAPI=false")).unwrap();
    run_command(&mut site.helm("uninstall")).unwrap();
    assert_eq!(site.get(&format!("crd {MACHINES_CRD}")).await, before);
}
