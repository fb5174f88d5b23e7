//! Workers join and leave a second kind cluster, which the controller reaches only through a kubeconfig
//! Secret.
//!
//! `hack/e2e` runs this module last, because it changes the release. Here [`cluster_name`] is the second
//! cluster.

use std::env;

use k8s_openapi::jiff::Timestamp;
use machinist_sandbox::Kubectl;
use machinist_testkit::AuditEntry;

use super::*;

/// The name of the Cluster in docs/running.md.
const PROD: &str = "prod";

/// An administrator's access to the second cluster.
fn workload_env() -> KindEnv {
    let mut env = TestEnv::on_kind();
    env.kubectl = Kubectl::new(&tools(), &sandbox_dir().join("workload"));
    env.client = env.kubectl.client().unwrap();
    KindEnv(env)
}

/// Takes from the release the rights that `localCluster` gave it, and deletes the Cluster of that setting.
async fn remove_local_cluster(management: &KindEnv) {
    let old_pods = names(&management.controller_pods().await);
    management.helm_upgrade("localCluster=");
    management.until_controller_pods(|pods| !names(pods).iter().any(|pod| old_pods.contains(pod))).await;
    let account = format!("--as=system:serviceaccount:{SYSTEM_NAMESPACE}:machinist");
    let rights = management.kubectl.run(&["auth", "can-i", "--list", &account], "").await.unwrap();
    assert!(rights.contains("\nmachines.") && !rights.contains("\nnodes "), "{rights}");

    management.kubectl.run(&["delete", "clusters", "--all", "--wait=false"], "").await.unwrap();
    management.until_count(CLUSTER, 0).await;
}

/// Runs the two blocks of commands under "Adding a cluster" in docs/running.md, as they are written.
fn add_cluster_as_documented(management: &KindEnv, workload: &KindEnv) {
    let blocks = documented_commands("running.md", "Adding a cluster");
    assert_eq!(blocks.len(), 2);

    let dir = tempfile::tempdir_in(sandbox_dir()).unwrap();
    std::os::unix::fs::symlink(project_file("docs"), dir.path().join("docs")).unwrap();
    let path = format!("{}:{}", env::var("KUBEBUILDER_ASSETS").unwrap(), env::var("PATH").unwrap());
    let address = inspect(&control_plane(), "NetworkSettings.Networks.kind.IPAddress");
    for (block, cluster) in blocks.into_iter().zip([workload, management]) {
        let mut shell = Command::new("bash");
        shell.env_clear().env("PATH", &path).env("HOME", dir.path()).current_dir(&dir);
        shell.env("KUBECONFIG", cluster.kubectl.kubeconfig());
        shell.env("SERVER", format!("https://{address}:6443"));
        run_command(shell.args(["-euo", "pipefail", "-c", &block])).unwrap();
    }
}

/// The requests of the user `machinist` that the second cluster has answered.
fn requests() -> Vec<AuditEntry> {
    let log = docker(&["exec", &control_plane(), "cat", "/audit/requests.log"]);
    // The API server may be in the middle of the last line.
    let entries = serde_json::Deserializer::from_str(&log).into_iter();
    entries.take_while(|it| !it.as_ref().is_err_and(serde_json::Error::is_eof)).map(Result::unwrap).collect()
}

/// Waits for a successful request of the user `machinist`, and returns when the API server received it.
async fn until_requested(operation: &str, name: &str) -> Timestamp {
    eventually(&format!("{operation} {name} in the audit log"), async || {
        let mut requests = requests();
        requests.retain(|it| it.operation() == operation && it.name() == name);
        let success = requests.iter().find(|it| (200..300).contains(&it.status_code()));
        success.map(|it| it.received_at().unwrap()).ok_or(format!("{} failed requests", requests.len()))
    })
    .await
}

/// The names of the Secrets in `kube-system`, where the bootstrap tokens are.
async fn system_secret_names(env: &KindEnv) -> Vec<String> {
    let secrets = env.system_secrets().list(&ListParams::default()).await.unwrap();
    secrets.into_iter().filter_map(|secret| secret.metadata.name).collect()
}

/// LateNodeWatches do not count, because they are meant to stay for some minutes after their Machines. The
/// Provider is the release's own record for clusterctl.
async fn until_no_object_is_left(management: &KindEnv) {
    eventually("the Cluster's objects to go", async || {
        let list = ["get", "cluster-api,nodetombstones", "--all-namespaces", "--output=name"];
        let objects = management.kubectl.run(&list, "").await.unwrap();
        if objects.trim() == "provider.clusterctl.cluster.x-k8s.io/cluster-api" {
            Ok(())
        } else {
            Err(objects)
        }
    })
    .await;
}

/// The public part of the bootstrap token in a JoinConfig's data. A token is 6 characters, a dot, and 16 more.
fn token_id_in(data: &str) -> String {
    let words = data.split(|it: char| !it.is_ascii_alphanumeric() && it != '.');
    let mut halves = words.filter_map(|word| word.split_once('.'));
    halves.find(|(id, secret)| (id.len(), secret.len()) == (6, 16)).unwrap().0.to_owned()
}

#[tokio::test]
#[ignore = "needs Docker: run hack/e2e"]
async fn workers_join_and_leave_a_second_cluster_with_only_the_documented_role() {
    let (management, workload) = (KindEnv::new().await, workload_env());
    let management_nodes = names(&management.list(NODE).await);
    let own_secrets = system_secret_names(&workload).await;
    remove_local_cluster(&management).await;
    add_cluster_as_documented(&management, &workload);
    management.until_condition(CLUSTER, PROD, "Available", "True/Available", "").await;

    // Two workers join the second cluster, each with a token that is then revoked.
    management.create_workers(json!({}), merged(in_cluster(PROD), in_template(in_cluster(PROD)))).await;
    let machines = management.until_settled(MACHINE_DEPLOYMENT, 2).await;
    for machine in &machines {
        let node = workload.get(NODE, node_of(machine)).await;
        assert_eq!(node["spec"]["providerID"], machine["spec"]["providerID"]);
        let data = management.get(SECRET, machine["spec"]["bootstrap"]["dataSecretName"].text()).await;
        let token_id = token_id_in(&entry(&data, "value"));
        until_requested("delete secrets", &format!("bootstrap-token-{token_id}")).await;
    }
    assert_eq!(system_secret_names(&workload).await, own_secrets);
    assert_eq!(names(&management.list(NODE).await), management_nodes);

    // A budget in the second cluster holds the drain of the worker that has the Pod.
    let pod = workload.create_web_pods(1).await.remove(0);
    workload.pdb("quorum", "web", 1).await;
    let (leaving, staying): (Vec<_>, Vec<_>) =
        machines.iter().partition(|it| pod["spec"]["nodeName"] == node_of(it));
    let (leaving, staying) = (leaving[0], staying[0]);
    let (node, container) = (node_of(leaving), container_of(leaving));
    let volumes = [leaving, staying].map(|machine| volume_of(&container_of(machine)));
    management.annotate(MACHINE, leaving.name(), DELETE_MACHINE, Some("")).await;
    management.patch(MACHINE_DEPLOYMENT, "g", replicas(1)).await;
    management.until_deletion_waits(leaving.name(), DRAINING, "is blocked by PodDisruptionBudget").await;
    assert_eq!(workload.get(NODE, node).await["spec"]["unschedulable"], true);
    assert!(workload.is_intact(POD, pod.name()).await && inspect(&container, "State.Status") == "running");

    // When the budget allows it, the Pod moves, the container goes, and then the Node.
    let opened = now();
    workload.patch(PDB, "quorum", json!({"spec": {"minAvailable": 0}})).await;
    workload.until_gone(NODE, node).await;
    assert_eq!(containers(), [container_of(staying)]);
    let evicted = until_requested("create pods/eviction", pod.name()).await;
    let exited = event_time(&container, "die", opened);
    let node_deleted = until_requested("delete nodes", node).await;
    assert!([evicted, exited, node_deleted].is_sorted(), "{evicted}, {exited}, {node_deleted}");
    let has_moved = |pod: &Value| is_ready(pod) && pod["spec"]["nodeName"] == node_of(staying);
    let moved = workload.until_all(POD, |pods| matches!(pods, [pod] if has_moved(pod))).await.remove(0);
    management.until_gone(MACHINE, leaving.name()).await;

    // The second cluster keeps running when its Cluster is deleted, so the last worker is drained too.
    management.delete(CLUSTER, PROD).await;
    management.until_gone(CLUSTER, PROD).await;
    until_requested("create pods/eviction", moved.name()).await;
    until_requested("delete nodes", node_of(staying)).await;
    assert_eq!(names(&workload.list(NODE).await), [control_plane()]);
    workload.until_all(NODE_LEASE, |leases| names(leases) == [control_plane()]).await;
    assert_eq!(system_secret_names(&workload).await, own_secrets);
    assert_eq!(containers(), [""; 0]);
    assert!(!volumes.iter().any(|volume| has_volume(volume)));
    until_no_object_is_left(&management).await;
    management.delete(SECRET, &format!("{PROD}-kubeconfig")).await;
    management.until_count(SECRET, 0).await;

    let refused = requests().into_iter().filter(|it| it.status_code() == 403);
    assert_eq!(refused.map(|it| format!("{} {}", it.operation(), it.name())).collect::<Vec<_>>(), [""; 0]);
    management.assert_controller_log_is_clean().await;
}
