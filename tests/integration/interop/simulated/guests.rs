//! Does for each simulated VM what kubeadm, the kubelet and the cloud provider would do in a real one.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    time::{Duration, SystemTime},
};

use machinist_testkit::{has_status_code, node};
use rcgen::{CertificateParams, DnType, KeyPair};

use super::{CONTROL_PLANE_LABEL, VsphereCluster, etcd::Member, port_forward::PortForwarder, vcenter::Vm};
use crate::env::*;

const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";
const STATIC_PODS: [&str; 4] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd"];
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// What runs in a control-plane VM.
pub struct ControlPlaneGuest {
    pub etcd: Member,
    kubelet: PortForwarder,
}

/// By the name of the VM. A worker runs nothing.
pub type Guests = BTreeMap<String, Option<ControlPlaneGuest>>;

impl VsphereCluster {
    /// Starts a VM's guest when the VM is first powered on, and stops it for good when the VM is off or gone.
    /// It never returns.
    pub(super) async fn run_guests(&self) {
        let mut addresses = (1..=u8::MAX).map(|host| format!("192.0.2.{host}"));
        let mut booted = BTreeSet::new();
        loop {
            let vms: Vec<_> = self.vcenter.vms().await.into_iter().filter(|vm| vm.is_on).collect();
            let mut guests = self.guests.lock().await;
            let stopped = guests.extract_if(.., |name, _| vms.iter().all(|vm| vm.name != *name));
            for name in stopped.map(|(name, _)| name).collect::<Vec<_>>() {
                self.report_silent_kubelet(&name).await;
            }
            for vm in &vms {
                if booted.insert(vm.name.clone()) {
                    self.vcenter.set_address(vm, &addresses.next().unwrap()).await;
                    let guest = self.boot(vm, &guests).await;
                    guests.insert(vm.name.clone(), guest);
                }
            }
            drop(guests);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn boot(&self, vm: &Vm, others: &Guests) -> Option<ControlPlaneGuest> {
        let machine = self.env.get(MACHINE, &vm.name).await;
        let version = machine["spec"]["version"].text();
        let node = merged(
            node::minimal(&format!("vsphere://{}", vm.bios_uuid)),
            json!({"status": {"nodeInfo": merged(node::info(), json!({"kubeletVersion": version}))}}),
        );
        if machine.label(CONTROL_PLANE_LABEL).is_none() {
            self.workload.create(NODE, &vm.name, node).await.unwrap();
            return None;
        }

        let dir = self.env.dir.join(&vm.name);
        write_certificate(&dir, self.certificate_days.get());
        let existing = others.values().flatten().next().map(|guest| &guest.etcd);
        let etcd = Member::start(&vm.name, &dir, existing).await;
        let guest = ControlPlaneGuest { kubelet: PortForwarder::start(dir, etcd.port).await, etcd };
        let role = json!({
            "metadata": {"labels": {CONTROL_PLANE_ROLE: ""}},
            "spec": {"taints": [{"key": CONTROL_PLANE_ROLE, "effect": "NoSchedule"}]},
            "status": {
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": guest.kubelet.port}},
            },
        });
        self.workload.create(NODE, &vm.name, merged(node, role)).await.unwrap();
        for component in STATIC_PODS {
            self.create_mirror_pod(component, &vm.name).await;
        }
        if existing.is_none() {
            let configuration = json!({
                "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "kubernetesVersion": version,
            });
            let content = json!({"data": {"ClusterConfiguration": configuration.to_string()}});
            self.workload.create(CONFIG_MAP, "kubeadm-config", content).await.unwrap();
        }
        Some(guest)
    }

    async fn create_mirror_pod(&self, component: &str, node: &str) {
        let name = format!("{component}-{node}");
        let pod = json!({
            "metadata": {
                "labels": {"tier": "control-plane", "component": component},
                "annotations": {"kubernetes.io/config.mirror": "static"},
            },
            "spec": {"nodeName": node, "containers": [{"name": component, "image": component}]},
        });
        self.workload.create(POD, &name, pod).await.unwrap();
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        self.workload.patch(POD, &format!("{name}/status"), json!({"status": status})).await.unwrap();
    }

    /// Does what the node-lifecycle controller would. The Node stays, so only machinist can have deleted it.
    async fn report_silent_kubelet(&self, node: &str) {
        let ready = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": now().to_string()});
        let patch = json!({"status": {"conditions": [ready]}});
        if let Err(error) = self.workload.patch(NODE, &format!("{node}/status"), patch).await {
            assert!(has_status_code(&error, 404), "{error:#}");
        }
    }
}

fn write_certificate(dir: &Path, days: u64) {
    let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, "kube-apiserver");
    params.not_after = (SystemTime::now() + Duration::from_hours(24 * days)).into();
    let key = KeyPair::generate().unwrap();
    fs::create_dir(dir).unwrap();
    fs::write(dir.join("server.crt"), params.self_signed(&key).unwrap().pem()).unwrap();
    fs::write(dir.join("server.key"), key.serialize_pem()).unwrap();
}
