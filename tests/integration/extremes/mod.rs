//! Any value that the API server stores is followed or reported, and never keeps an object from being deleted. The values
//! come from the schemas that the API server serves, so these tests also run on upstream's CRDs.

mod built_in;
mod schema;

use fastrand::Rng;
use futures::future::join_all;
use hyper::Request;
use machinist_api::{
    Cluster, ClusterResourceSet, ClusterResourceSetBinding, DisruptionPolicy, LateNodeWatch, Machine,
    MachineDeployment, MachineDrainRule, MachineHealthCheck, MachinePool, MachineSet, NodeTombstone,
};
use machinist_runtime::{
    api::{Decoded, KubeObject},
    json::truncate_depth,
};
use schema::Field;

use crate::env::*;

const CRD: Kind = Kind {
    group: "apiextensions.k8s.io",
    version: "v1",
    kind: "CustomResourceDefinition",
    plural: "customresourcedefinitions",
    ..NODE
};

/// One object, and the schema of its kind.
struct Subject<'a> {
    env: &'a TestEnv,
    kind: Kind,
    name: String,
    schema: Value,
}

impl<'a> Subject<'a> {
    /// Creates an ordinary object. Nothing that it leads to has a provider's finalizer.
    async fn create(env: &'a TestEnv, kind: Kind, name: &str) -> Self {
        let machine = json!({"clusterName": "main", "bootstrap": {"dataSecretName": ""}, "infrastructureRef": SERVER.reference(name)});
        let tombstone = json!({
            "clusterNamespace": env.namespace, "clusterName": "unreachable", "machineName": "m", "machineUID": "u",
            "machineCreated": "2026-01-01T00:00:00Z", "since": format!("{:.0}", now()),
        });
        match kind.kind {
            "Machine" => drop(env.create(kind, name, json!({"spec": machine})).await),
            "Cluster" => drop(env.create(kind, name, json!({"spec": {"paused": false}})).await),
            "MachineDrainRule" => {
                drop(env.create(kind, name, json!({"spec": {"drain": {"behavior": "Drain"}}})).await)
            }
            "MachineHealthCheck" => {
                env.health_check(name, json!({"spec": {"selector": {"matchLabels": {"pool": name}}}})).await
            }
            "DisruptionPolicy" => {
                env.policy(name, json!({"windows": [{"start": "22:00", "end": "04:00"}]})).await
            }
            "ClusterResourceSet" => {
                let resources = json!([{"kind": "ConfigMap", "name": name}]);
                let spec = json!({"clusterSelector": {"matchLabels": {"a": "b"}}, "resources": resources});
                drop(env.create(kind, name, json!({"spec": spec})).await)
            }
            "ClusterResourceSetBinding" => drop(env.create(kind, name, in_cluster("main")).await),
            "MachinePool" => drop(
                env.create(kind, name, merged(in_cluster("main"), in_template(json!({"spec": machine}))))
                    .await,
            ),
            "NodeTombstone" => drop(env.create(kind, name, json!({"spec": tombstone})).await),
            "LateNodeWatch" => {
                drop(env.create(kind, name, json!({"spec": {"instances": [tombstone]}})).await)
            }
            _ => {
                env.another_group(kind, name, merged(replicas(1), made_from(SERVER_TEMPLATE, "small"))).await
            }
        }
        let crd = env.get(CRD, &format!("{}.{}", kind.plural, kind.group)).await;
        let version = items(&crd["spec"]["versions"]).iter().find(|it| it["name"] == kind.version).unwrap();
        Self { env, kind, name: name.into(), schema: version["schema"]["openAPIV3Schema"].clone() }
    }

    fn path(&self) -> String {
        format!(
            "/apis/{}/namespaces/{}/{}/{}",
            self.kind.api_version(),
            self.env.namespace,
            self.kind.plural,
            self.name
        )
    }

    /// Reads the object, without what is nested too deeply for the test's own JSON parser.
    async fn read(&self) -> Option<Value> {
        match self.env.client.request_text(Request::get(self.path()).body(Vec::new()).unwrap()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => None,
            text => {
                text.map(|text| truncate_depth(&text, 50).unwrap_or(text).parse().unwrap()).map(Some).unwrap()
            }
        }
    }

    /// Returns the stored object, or `None` if the API server refuses the value.
    async fn set(&self, mut object: Value, field: &Field, value: Value, query: &str) -> Option<String> {
        field.set(&mut object, &self.schema, value);
        let part = &field.path[0];
        let path = format!("{}{}{query}", self.path(), if part == "status" { "/status" } else { "" });
        let request = Request::patch(path).header("content-type", "application/merge-patch+json");
        match self
            .env
            .client
            .request_text(request.body(json!({part: object[part]}).to_string().into()).unwrap())
            .await
        {
            Err(kube::Error::Api(status)) if [404, 422].contains(&status.code) => None,
            stored => Some(stored.unwrap()),
        }
    }
}

async fn assert_every_stored_extreme_is_decoded<K: KubeObject>(env: &TestEnv, kind: Kind) {
    let subject = Subject::create(env, kind, "it").await;
    let (object, mut stored) = (subject.read().await.unwrap(), 0);
    for field in schema::fields(&subject.schema).iter().filter(|field| !field.is_plain_text()) {
        for value in field.extremes() {
            let Some(json) = subject.set(object.clone(), field, value.clone(), "?dryRun=All").await else {
                continue;
            };
            if let Decoded::<K>::Invalid(invalid) = serde_json::from_str(&json).unwrap() {
                panic!("{} with {:?} = {value}: {}", kind.kind, field.path, invalid.cause);
            }
            stored += 1;
        }
    }
    assert!(stored >= 5, "the API server stored only {stored} values in a {}", kind.kind);
}

#[tokio::test]
async fn every_extreme_that_the_api_server_stores_is_decoded() {
    let env = TestEnv::without_controller().await;
    tokio::join!(
        assert_every_stored_extreme_is_decoded::<Cluster>(&env, CLUSTER),
        assert_every_stored_extreme_is_decoded::<Machine>(&env, MACHINE),
        assert_every_stored_extreme_is_decoded::<MachineSet>(&env, MACHINE_SET),
        assert_every_stored_extreme_is_decoded::<MachineDeployment>(&env, MACHINE_DEPLOYMENT),
        assert_every_stored_extreme_is_decoded::<MachineDrainRule>(&env, DRAIN_RULE),
        assert_every_stored_extreme_is_decoded::<NodeTombstone>(&env, TOMBSTONE),
        assert_every_stored_extreme_is_decoded::<LateNodeWatch>(&env, LATE_NODE_WATCH),
        assert_every_stored_extreme_is_decoded::<MachineHealthCheck>(&env, HEALTH_CHECK),
        assert_every_stored_extreme_is_decoded::<DisruptionPolicy>(&env, DISRUPTION_POLICY),
        assert_every_stored_extreme_is_decoded::<ClusterResourceSet>(&env, RESOURCE_SET),
        assert_every_stored_extreme_is_decoded::<ClusterResourceSetBinding>(&env, RESOURCE_SET_BINDING),
        assert_every_stored_extreme_is_decoded::<MachinePool>(&env, MACHINE_POOL),
    );
}

/// Stores a few random extremes in one object, waits for its status to answer them, and deletes it.
async fn try_extremes(env: &TestEnv, kind: Kind, seed: u64) {
    let (name, mut random, mut history) =
        (format!("{}-{seed}", kind.plural), Rng::with_seed(seed), Vec::new());
    if kind.kind == "Machine" {
        env.create(SERVER, &name, machinist_testkit::manifests::provisioned(&env.provider_id(&name))).await;
        env.node(&name, &env.provider_id(&name)).await;
    }
    let subject = Subject::create(env, kind, &name).await;
    let can_end_by_itself = [TOMBSTONE.kind, LATE_NODE_WATCH.kind].contains(&kind.kind);
    // A pause is meant to hold a deletion.
    let mut fields = schema::fields(&subject.schema);
    fields.retain(|field| field.path != ["spec", "paused"]);
    while history.len() < 5 {
        let field = random.choice(&fields).unwrap();
        let value = random.choice(field.extremes()).unwrap();
        let Some(object) = subject.read().await else { return assert!(can_end_by_itself) };
        if subject.set(object, field, value.clone(), "").await.is_some() {
            history.push(format!("{} = {:.80}", field.path.join("."), value.to_string()));
        }
    }
    let until = async |what: &str, holds: fn(Option<&Value>) -> bool| {
        eventually(&format!("{name} {what} after {history:#?}"), async || {
            let object = subject.read().await;
            if holds(object.as_ref()) {
                Ok(())
            } else {
                Err(format!("{:.3000}", json!(object)["status"].to_string()))
            }
        })
        .await;
    };
    if !can_end_by_itself {
        let is_current = |object: Option<&Value>| {
            object.is_some_and(|it| {
                it.condition("Paused")["observedGeneration"] == it["metadata"]["generation"]
            })
        };
        until("to get a status", is_current).await;
    }
    let deleted = env.client.request_text(Request::delete(subject.path()).body(Vec::new()).unwrap()).await;
    assert!(deleted.is_ok() || can_end_by_itself);
    until("to go", |object| object.is_none()).await;
}

/// `EXTREMES_SEEDS=100..400` tries other seeds.
#[tokio::test]
async fn object_with_random_extremes_gets_a_status_and_can_be_deleted() {
    let seeds = std::env::var("EXTREMES_SEEDS").unwrap_or("0..10".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let env = TestEnv::new().await;
    env.create(SERVER_TEMPLATE, "small", in_template(json!({"spec": {"size": "small"}}))).await;
    env.create(CLUSTER, "unreachable", json!({"spec": {"paused": false}})).await;
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        join_all(
            [
                CLUSTER,
                MACHINE,
                MACHINE_SET,
                MACHINE_DEPLOYMENT,
                TOMBSTONE,
                LATE_NODE_WATCH,
                HEALTH_CHECK,
                DISRUPTION_POLICY,
                RESOURCE_SET,
            ]
            .map(|kind| try_extremes(&env, kind, seed)),
        )
        .await;
    }
    assert!(!env.log().contains("Undecodable"), "{}", env.log());
}

#[tokio::test]
async fn group_with_timeouts_beyond_32_bits_scales_drains_and_is_deleted() {
    let env = TestEnv::new().await;
    let very_long =
        json!({"nodeDrainTimeoutSeconds": 9_999_999_999_u64, "nodeDeletionTimeoutSeconds": i64::MAX});
    let machines =
        env.running_group(MACHINE_DEPLOYMENT, 1, in_template(json!({"spec": {"deletion": very_long}}))).await;
    env.change_group(MACHINE_DEPLOYMENT, replicas(2)).await;
    env.until_settled(MACHINE_DEPLOYMENT, 2).await;
    env.add_blocking_pdb(node_of(&machines[0])).await;
    env.delete(MACHINE_DEPLOYMENT, "g").await;
    env.until_deletion_waits(machines[0].name(), DRAINING, "the drain times out 2147483647 s after").await;
    env.delete(PDB, "quorum").await;
    env.until_gone(MACHINE_DEPLOYMENT, "g").await;
}

#[tokio::test]
async fn machine_whose_conditions_others_have_filled_is_reported_and_deleted() {
    let env = TestEnv::new().await;
    let node = env.running_machine("m", json!({})).await;
    let condition = |index| json!({"type": format!("Other{index}"), "status": "True", "reason": "A", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    env.patch_status(MACHINE, "m", json!({"conditions": (0..32).map(condition).collect::<Value>()})).await;
    env.delete(MACHINE, "m").await;
    env.until_event("m", "TooManyConditions").await;
    env.finish_removal("m").await;
    assert_eq!(env.find(NODE, &node).await, None);
}
