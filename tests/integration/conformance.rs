//! Runs the conformance suite on the local actuator and the provider-contract actuator.

use std::{
    collections::HashMap,
    fs,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use kube::{Config, config::Kubeconfig};
use machinist_actuator::{
    Actuator, Instance, Launch, Notifier, Token,
    conformance::{Subject, check},
};
use machinist_actuator_local::{LocalActuator, Process};
use machinist_api::Name;

use crate::env::*;

fn instance(env: &TestEnv, name: &str, token: Token, scope: String) -> Instance {
    let (machine, cluster) = (name.into(), "main".into());
    Instance { machine, cluster, ..Instance::new(Name::new(&env.namespace, name), token, scope) }
}

struct Local(TestEnv);

#[async_trait]
impl Subject for Local {
    async fn start(&self, notifier: Notifier) -> Arc<dyn Actuator> {
        Arc::new(LocalActuator::new(tools().machinist().into(), &self.0.state_dir(), notifier).unwrap())
    }

    async fn prepare(&self, name: &str, scope: String) -> (Instance, Launch) {
        let config = Config::try_from(Kubeconfig::read_from(self.0.kubectl.kubeconfig()).unwrap()).unwrap();
        let launch =
            Launch { spec: json!({"shutdownSeconds": 1}), cluster_access: Some(config), ..Launch::default() };
        (instance(&self.0, name, Token::random(), scope), launch)
    }

    /// The suite runs one instance at a time, so every running process is that instance or a duplicate.
    async fn count(&self, _: &Name) -> usize {
        Process::running(&self.0.state_dir()).unwrap().len()
    }
}

#[tokio::test]
async fn local_actuator_passes_the_conformance_suite() {
    let subject = Local(TestEnv::without_controller().await);
    check(&subject).await.unwrap();
    assert_eq!(
        fs::read_dir(subject.0.state_dir()).unwrap().count(),
        1,
        "only the state directory's ID file may remain"
    );
}

/// The provider-contract actuator, with a fake provider that creates a server for each adopted object.
struct ProviderContract {
    env: TestEnv,
    servers: Mutex<HashMap<String, usize>>,
}

impl ProviderContract {
    async fn reconcile_provider(&self) {
        for object in self.env.api(SERVER).list(&Default::default()).await.unwrap() {
            let object = json!(object);
            let name = object.name();
            if object.is_deleting() {
                self.servers.lock().unwrap().remove(name);
                self.env.strip_finalizers(SERVER, name).await;
            } else if object["metadata"]["ownerReferences"].is_array() && object["status"].is_null() {
                *self.servers.lock().unwrap().entry(name.into()).or_default() += 1;
                let (spec, status) = (
                    json!({"providerID": self.env.provider_id(name)}),
                    json!({"initialization": {"provisioned": true}}),
                );
                self.env.patch(SERVER, name, json!({"spec": spec, "status": status})).await;
            }
        }
    }
}

#[async_trait]
impl Subject for ProviderContract {
    async fn start(&self, notifier: Notifier) -> Arc<dyn Actuator> {
        let TestEnv { client, namespace, .. } = &self.env;
        machinist_controller::internal::standalone_actuator(
            client.clone(),
            namespace,
            SERVER.resource(),
            notifier,
        )
        .await
    }

    async fn prepare(&self, name: &str, scope: String) -> (Instance, Launch) {
        self.env.create_with_finalizer(SERVER, name, json!({})).await;
        // The garbage collector would delete an object whose owner does not exist.
        let machine = self.env.machine(name, SERVER, json!({})).await;
        let token = Token::parse(machine["metadata"]["uid"].text()).unwrap();
        (instance(&self.env, name, token, scope), Launch::default())
    }

    async fn count(&self, name: &Name) -> usize {
        self.servers.lock().unwrap().get(&name.name).copied().unwrap_or_default()
    }
}

#[tokio::test]
async fn provider_contract_actuator_passes_the_conformance_suite() {
    let subject = ProviderContract { env: TestEnv::without_controller().await, servers: Mutex::default() };
    let provider = async {
        loop {
            subject.reconcile_provider().await;
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        result = check(&subject) => result.unwrap(),
        () = provider => {}
    }
}
