//! A cluster from the vSphere provider's default template. The vSphere, kubeadm bootstrap and kubeadm
//! control-plane providers are real, and so is the workload cluster's API server. vCenter and the insides of
//! its VMs are simulated.

mod etcd;
mod guests;
mod port_forward;
mod vcenter;

use std::{cell::Cell, fs, time::Duration};

use machinist_sandbox::ControlPlane;
use machinist_testkit::{JsonClient, manifests::CLUSTER_LABEL};
use tokio::sync::Mutex;

use self::{
    guests::Guests,
    vcenter::{HOST, PASSWORD, USERNAME, Vcenter},
};
use super::{BackgroundProcess, path, program, provider::Provider};
use crate::env::*;

/// The name of the Cluster, and of its KubeadmControlPlane.
pub const NAME: &str = "shop";
/// The name of the template's MachineDeployment.
pub const WORKERS: &str = "shop-md-0";
/// The version at which the cluster starts.
pub const VERSION: &str = "v1.33.5";

const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";

/// The kubeadm control plane replaces one Machine at a time, and pauses between its steps.
const ROLLOUT_TIMEOUT: Duration = Duration::from_mins(8);

pub struct VsphereCluster {
    // Fields drop in order: the processes must go before their API servers.
    _managers: Vec<BackgroundProcess>,
    guests: Mutex<Guests>,
    pub vcenter: Vcenter,
    /// The management cluster.
    pub env: TestEnv,
    /// For the workload cluster's `kube-system`.
    pub workload: JsonClient,
    /// How long the API server's certificate lasts in the VMs that boot from now on.
    pub certificate_days: Cell<u64>,
    workload_plane: ControlPlane,
    _management_plane: ControlPlane,
}

/// The Machines of the Cluster.
pub struct Machines {
    pub control_plane: Vec<Value>,
    pub workers: Vec<Value>,
}

impl VsphereCluster {
    /// Starts machinist and the providers, and runs `steps`. No Cluster exists yet.
    pub async fn run(steps: impl AsyncFnOnce(&Self)) {
        let cluster = Self::start().await;
        tokio::select! {
            () = Box::pin(steps(&cluster)) => {}
            () = Box::pin(cluster.run_guests()) => unreachable!(),
        }
    }

    async fn start() -> Self {
        let (mut management_plane, mut env) = TestEnv::with_own_api_server().await;
        let credentials = env.file("credentials", json!({"username": USERNAME, "password": PASSWORD}));
        let mut providers = [
            Provider::install(&env, "INTEROP_VSPHERE", &path("INTEROP_VSPHERE_SOURCE").join("config")).await,
            Provider::install(&env, "INTEROP_KUBEADM", &path("INTEROP_KUBEADM_CONFIG")).await,
            Provider::install(&env, "INTEROP_KCP", &path("INTEROP_KCP_CONFIG")).await,
        ];
        providers[0].command.arg("--credentials-file").arg(credentials);
        let mut managers = Vec::new();
        for provider in &mut providers {
            managers.push(provider.start(&env).await);
        }
        // The garbage collector is slow to notice CRDs that come after its start.
        management_plane.start_controllers().await.unwrap();
        env.start_with(&[]);

        // The kubeadm control plane uses a CA that it finds, so its kubeconfig suits this API server.
        let workload_plane = start_control_plane().await;
        let file = |name| fs::read_to_string(workload_plane.dir().join(name)).unwrap();
        let ca = json!({"tls.crt": file("ca.crt"), "tls.key": file("ca.key")});
        let secret = json!({"type": "cluster.x-k8s.io/secret", "stringData": ca});
        env.create(SECRET, &format!("{NAME}-ca"), merged(secret, labelled(CLUSTER_LABEL, NAME))).await;
        Self {
            _managers: managers,
            guests: Mutex::default(),
            vcenter: Vcenter::start(&env, management_plane.dir()).await,
            env,
            workload: JsonClient::new(workload_plane.kubectl().client().unwrap(), "kube-system"),
            certificate_days: Cell::new(365),
            workload_plane,
            _management_plane: management_plane,
        }
    }

    /// Has clusterctl fill in the template, with one control-plane Machine, and applies it server-side.
    pub async fn apply_template(&self, workers: usize) {
        let kubeconfig: Value =
            fs::read_to_string(self.workload_plane.kubectl().kubeconfig()).unwrap().parse().unwrap();
        let port = kubeconfig["clusters"][0]["cluster"]["server"].text().rsplit(':').next().unwrap();
        let mut clusterctl = program(&self.env, "INTEROP_CLUSTERCTL");
        clusterctl.args(["generate", "cluster", NAME, "--target-namespace", &self.env.namespace]);
        clusterctl.args(["--kubernetes-version", VERSION, "--control-plane-machine-count=1"]);
        clusterctl.arg(format!("--worker-machine-count={workers}"));
        clusterctl.arg("--from").arg(path("INTEROP_VSPHERE_SOURCE").join("templates/cluster-template.yaml"));
        clusterctl.envs([
            ("CLUSTERCTL_DISABLE_VERSIONCHECK", "true"),
            ("CONTROL_PLANE_ENDPOINT_IP", "127.0.0.1"),
            ("CONTROL_PLANE_ENDPOINT_PORT", port),
            ("CPI_IMAGE_K8S_VERSION", VERSION),
            ("VSPHERE_SERVER", HOST),
            ("VSPHERE_TLS_THUMBPRINT", &self.vcenter.thumbprint),
            ("VSPHERE_USERNAME", USERNAME),
            ("VSPHERE_PASSWORD", PASSWORD),
            ("VSPHERE_DATACENTER", "DC0"),
            ("VSPHERE_DATASTORE", "LocalDS_0"),
            ("VSPHERE_FOLDER", "/DC0/vm"),
            ("VSPHERE_NETWORK", "/DC0/network/VM Network"),
            ("VSPHERE_RESOURCE_POOL", "/DC0/host/DC0_C0/Resources"),
            ("VSPHERE_TEMPLATE", "DC0_C0_RP0_VM0"),
            ("VSPHERE_STORAGE_POLICY", ""),
            ("VSPHERE_SSH_AUTHORIZED_KEY", "ssh-ed25519 unused"),
        ]);
        let manifests = run_command(&mut clusterctl).unwrap();
        self.env.kubectl.run(&["apply", "--server-side", "-f", "-"], &manifests).await.unwrap();
    }

    /// Creates a MachineHealthCheck for all Machines of the Cluster.
    pub async fn check_health(&self) {
        let selector = json!({"spec": {"selector": {"matchLabels": {CLUSTER_LABEL: NAME}}}});
        self.env.health_check("all", merged(merged(in_cluster(NAME), selector), not_ready_for(5))).await;
    }

    pub async fn machines(&self) -> Machines {
        let all = self.env.list(MACHINE).await.into_iter();
        let (control_plane, workers) = all.partition(|it| it.label(CONTROL_PLANE_LABEL).is_some());
        Machines { control_plane, workers }
    }

    /// Waits for this many control-plane Machines and workers, all available, up to date and `wanted`. Then
    /// checks that each has one VM and one Node, that the control plane's have one etcd member each, and that
    /// there are no others.
    pub async fn until_settled(&self, counts: [usize; 2], wanted: impl Fn(&Value) -> bool) -> Machines {
        let is_settled = |machine: &Value| {
            !machine.is_deleting()
                && ["Available", "UpToDate"].iter().all(|type_| machine.condition(type_)["status"] == "True")
                && wanted(machine)
        };
        let machines = eventually_within(ROLLOUT_TIMEOUT, &format!("{counts:?} Machines"), async || {
            let machines = self.machines().await;
            if [machines.control_plane.len(), machines.workers.len()] == counts
                && machines.all().all(is_settled)
            {
                return Ok(machines);
            }
            Err(machines
                .all()
                .map(|it| format!("\n{}: {}", it.name(), it["status"]))
                .collect::<Vec<_>>()
                .concat())
        })
        .await;

        let sorted = |mut names: Vec<String>| {
            names.sort();
            names
        };
        let expected = sorted(names(machines.all()));
        assert_eq!(sorted(self.vcenter.vms().await.into_iter().map(|vm| vm.name).collect()), expected);
        assert_eq!(names(&self.workload.list(NODE).await.unwrap()), expected);
        let guests = self.guests.lock().await;
        let member = &guests[machines.control_plane[0].name()].as_ref().unwrap().etcd;
        assert_eq!(member.names().await, names(&machines.control_plane));
        machines
    }

    /// Deletes the Cluster, and checks that no Machine and no VM outlasts it.
    pub async fn delete(&self) {
        self.env.delete(CLUSTER, NAME).await;
        eventually_within(ROLLOUT_TIMEOUT, "the Cluster to go", async || {
            self.env.find(CLUSTER, NAME).await.map_or(Ok(()), |it| Err(format!("{:#}", it["status"])))
        })
        .await;
        assert_eq!(names(&self.env.list(MACHINE).await), [""; 0]);
        assert_eq!(self.vcenter.vms().await.iter().map(|vm| &vm.name).collect::<Vec<_>>(), [""; 0]);
    }
}

impl Machines {
    pub fn all(&self) -> impl Iterator<Item = &Value> {
        self.control_plane.iter().chain(&self.workers)
    }
}
