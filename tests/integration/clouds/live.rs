//! Runs the conformance suite on a real cloud account, which costs money. docs/actuators.md explains how.

use std::{env, fs, sync::Arc, time::Duration};

use async_trait::async_trait;
use machinist_actuator::{
    Actuator, Cloud, Instance, Launch, Notifier, Token,
    conformance::{Subject, check},
};
use machinist_actuator_azure::{Azure, Identity, PUBLIC_ENDPOINT};
use machinist_actuator_cloud::{HttpClient, PollConfig, Pool};
use machinist_actuator_ec2::Ec2;
use machinist_api::Name;

use crate::env::{Object, Value};

struct Account {
    /// An EC2Machine or an AzureVirtualMachine.
    object: Value,
    namespace: String,
}

#[async_trait]
impl Subject for Account {
    async fn start(&self, notifier: Notifier) -> Arc<dyn Actuator> {
        let http = HttpClient::new().unwrap();
        let cloud: Box<dyn Cloud> = match self.object["kind"].text() {
            "EC2Machine" => Box::new(Pool::new(Ec2::new(http), notifier)),
            "AzureVirtualMachine" => {
                let mut azure = Azure::new(http, PUBLIC_ENDPOINT.parse().unwrap());
                azure.identity = Identity::from_env().unwrap();
                Box::new(Pool::new(azure, notifier))
            }
            other => panic!("expected an EC2Machine or an AzureVirtualMachine, not {other:?}"),
        };
        cloud.connect(&cloud.place(&self.object["spec"]).unwrap(), None).unwrap()
    }

    async fn prepare(&self, name: &str, scope: String) -> (Instance, Launch) {
        let instance = Instance::new(Name::new(&self.namespace, name), Token::random(), scope);
        let launch = Launch { spec: self.object["spec"].clone(), ..Launch::default() };
        (Instance { cluster: "live-test".into(), ..instance }, launch)
    }

    /// Counts with a new actuator, after a wait for the cloud's eventually consistent list to catch up.
    async fn count(&self, name: &Name) -> usize {
        tokio::time::sleep(Duration::from_secs(20)).await;
        let all = self.start(Notifier::channel().0).await.list().await.unwrap();
        all.iter().filter(|listed| listed.instance.name == *name).count()
    }

    fn patience(&self) -> Duration {
        Duration::from_mins(15)
    }

    fn settle_window(&self) -> Duration {
        PollConfig::DEFAULT_SETTLE_WINDOW
    }
}

#[tokio::test]
#[ignore = "needs a real cloud account and LIVE_MACHINE"]
async fn actuator_passes_the_conformance_suite_on_a_real_account() {
    let file = env::var("LIVE_MACHINE")
        .expect("LIVE_MACHINE must name a file with an EC2Machine or an AzureVirtualMachine");
    let namespace = format!("live-test-{}", fastrand::u32(..));
    println!("the test instances are tagged with the namespace {namespace}");
    check(&Account {
        object: serde_saphyr::from_str(&fs::read_to_string(file).unwrap()).unwrap(),
        namespace,
    })
    .await
    .unwrap();
}
