//! The real binary, or an actuator in this process, aimed at a stand-in and nothing else.

use std::{ops::Deref, process::Command, time::Duration};

use machinist_actuator::{Actuator, Credentials, Instance, Launch, Token};
use machinist_api::Name;
use machinist_sandbox::Daemon;

use super::*;
use crate::world::{MACHINE, Object, SECRET, World, in_template, json, merged};

/// For a test in which an instance is gone by its absence. Any other keeps the default, and so cannot race with it.
pub const SHORT_SETTLE: &str = "--cloud-settle-window=1s";
pub const READY: &str = "InfrastructureReady";

pub struct Scene<B> {
    controller: Option<Daemon>,
    pub world: World,
    pub cloud: Stand<B>,
}

impl<B> Deref for Scene<B> {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

pub fn with_secret(name: &str) -> Value {
    json!({"credentialsSecretName": name})
}

impl<B: Backend> Scene<B> {
    /// With no controller yet.
    pub async fn bare() -> Self {
        let world = World::bare().await;
        Self { cloud: Stand::of(B::start(&world.namespace).await).await, world, controller: None }
    }

    /// With a controller whose own credentials this namespace may use.
    pub async fn new(args: &[&str]) -> Self {
        let mut scene = Self::bare().await;
        scene.restart(args);
        scene
    }

    /// `machinist run`, with no credentials.
    pub fn bare_command(&self) -> Command {
        let mut command = self.world.command();
        command.args([&format!("--actuators={}", B::NAME), "--cloud-poll-interval=100ms"]);
        command.env("AWS_EC2_METADATA_DISABLED", "true").env("SSL_CERT_FILE", sandbox_dir().join("ca.crt"));
        command.env("HOME", &self.dir).envs(B::environment(&self.cloud.url));
        command
    }

    pub fn trusting_command(&self) -> Command {
        let mut command = self.bare_command();
        command.arg(format!("--{}-credential-namespaces={}", B::NAME, self.namespace));
        command
    }

    pub fn restart(&mut self, args: &[&str]) {
        self.restart_as(self.trusting_command().envs(B::credentials("controller")).args(args));
    }

    pub fn restart_as(&mut self, command: &mut Command) {
        self.crash();
        self.controller = Some(self.spawn_command(command));
    }

    pub fn crash(&mut self) {
        self.controller = None;
    }

    pub async fn credentials(&self, name: &str, who: &str) {
        let data = BTreeMap::from_iter(B::credentials(who));
        self.create(SECRET, name, json!({"type": "cluster.x-k8s.io/secret", "stringData": data})).await;
    }

    pub async fn template(&self, name: &str, extra: Value) {
        self.create(
            B::TEMPLATE,
            name,
            in_template(json!({"spec": merged(self.cloud.backend.spec(), extra)})),
        )
        .await;
    }

    /// A Machine, and an object with the usual spec and these changes.
    pub async fn order(&self, name: &str, extra: Value) {
        self.create(B::KIND, name, json!({"spec": merged(self.cloud.backend.spec(), extra)})).await;
        self.machine(name, B::KIND, json!({})).await;
    }

    /// Gives the provider ID.
    pub async fn until_provisioned(&self, name: &str) -> String {
        self.until_it_says(MACHINE, name, READY, "True/Ready", "").await["spec"]["providerID"].text().into()
    }

    /// Gives its provider ID and the name of its Node.
    pub async fn until_joined(&self, name: &str) -> (String, String) {
        let id = self.until_provisioned(name).await;
        let node = self.node(name, &id).await;
        self.until_available(name).await;
        (id, node)
    }

    pub async fn running(&self, name: &str) -> (String, String) {
        self.order(name, json!({})).await;
        self.until_joined(name).await
    }

    /// Waits for the only Machine to go, and checks that nothing is left of it.
    pub async fn until_all_is_gone(&self, name: &str) {
        self.until_gone(MACHINE, name).await;
        assert_eq!((self.cloud.states().await, self.cloud.backend.leftovers()), (vec![State::Gone], vec![]));
        assert_eq!(
            (self.find(crate::world::NODE, &self.unique(name)).await, self.find(B::KIND, name).await),
            (None, None)
        );
    }
}

pub fn dummy<B: Backend>() -> Credentials {
    let data = B::credentials("tester").into_iter().map(|(key, value)| (key.into(), value.into()));
    Credentials::new(Name::new("a", "b"), data.collect())
}

impl<B: Backend> Stand<B> {
    pub fn actuator(&self, poll: Duration, settle: Duration, notifier: Notifier) -> Arc<dyn Actuator> {
        let cloud = B::in_process(&self.url, Pace { poll, settle }, notifier);
        cloud.connect(&cloud.place(&self.backend.spec()).unwrap(), Some(&dummy::<B>())).unwrap()
    }

    pub fn prepare(&self, name: Name, scope: String) -> (Instance, Launch) {
        let instance = Instance { cluster: "main".into(), ..Instance::new(name, Token::random(), scope) };
        (instance, Launch { spec: self.backend.spec(), ..Launch::default() })
    }
}
