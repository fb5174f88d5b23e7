//! A cloud that misbehaves on demand, behind a built-in actuator of a controller that runs in the test's process.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use async_trait::async_trait;
use kube::{Config, config::Kubeconfig};
use machinist_actuator::{Actuator, Error, Instance, Launch, Notifier, Removal, Report, State, Token};
use machinist_api::{LocalMachine, Name, ProviderId};
use machinist_controller::{Builtin, Settings};
use tokio::runtime::Runtime;

use super::{Call, Handling, World, eventually, tap::Rule};

#[derive(Clone, Default)]
pub struct Cloud(Arc<Mutex<Account>>);

#[derive(Default)]
pub struct Account {
    /// Every instance that was ever launched.
    pub instances: HashMap<Token, (Name, State)>,
    /// The instances that have a disk and an interface.
    pub parts: Vec<Token>,
    pub removals: Vec<Removal>,
    /// Lookups find nothing.
    pub is_lagging: bool,
    /// This many lookups find nothing.
    pub misses: u32,
    /// A create makes the parts and then fails.
    pub is_over_quota: bool,
    /// Decides on each create and delete, as a tap does on calls to the API server.
    pub rule: Option<Rule>,
    notifier: Option<Notifier>,
}

impl Cloud {
    pub fn account(&self) -> MutexGuard<'_, Account> {
        self.0.lock().unwrap()
    }

    pub fn states(&self) -> Vec<State> {
        self.account().instances.values().map(|(_, state)| *state).collect()
    }

    /// Ends every instance, asked or not.
    pub fn terminate(&self) {
        let Account { instances, notifier, .. } = &mut *self.account();
        for (name, state) in instances.values_mut() {
            *state = State::Gone;
            notifier.as_ref().unwrap().notify(name.clone());
        }
    }

    pub async fn until_only_instance_is(&self, state: State) {
        eventually(&format!("one instance that is {state:?}"), async || {
            if self.states() == [state] { Ok(()) } else { Err(format!("{:?}", self.states())) }
        })
        .await;
    }

    async fn write(
        &self,
        method: &str,
        effect: impl FnOnce(&mut Account) -> Result<Report, Error>,
    ) -> Result<Report, Error> {
        let call = Call { method: method.into(), path: "/instances".into(), is_watch: false };
        let handling = self.account().rule.as_mut().map_or(Handling::Pass, |rule| rule(&call));
        if matches!(handling, Handling::Swallow) {
            return std::future::pending().await;
        }
        let answer = effect(&mut self.account());
        match handling {
            Handling::LoseReply => Err(Error::Transient("the reply is lost".into())),
            Handling::WithholdReply(applied) => {
                let _ = applied.send(());
                std::future::pending().await
            }
            _ => answer,
        }
    }
}

impl Account {
    fn look_up(&mut self, instance: &Instance) -> Report {
        if self.is_lagging || self.misses > 0 {
            self.misses = self.misses.saturating_sub(1);
            return Report::new(State::Absent, "not found");
        }
        let Some((name, state)) = self.instances.get(&instance.token) else {
            return Report::new(State::Gone, "");
        };
        // The same as the fixtures give, and so an ID and a name that can be reused.
        let provider_id = ProviderId::new(format!("example://{name}"));
        let node_name = Some(format!("{}-{}", name.name, name.namespace));
        Report { provider_id, node_name, ..Report::new(*state, format!("it is {state:?}")) }
    }
}

#[async_trait]
impl Actuator for Cloud {
    async fn scope(&self) -> Result<String, Error> {
        Ok("an account".into())
    }

    async fn create(&self, instance: &Instance, _: &Launch) -> Result<Report, Error> {
        self.write("POST", |account| {
            if !account.instances.contains_key(&instance.token) {
                account.parts.push(instance.token);
                if account.is_over_quota {
                    return Err(Error::Blocked("over quota".into()));
                }
                account.instances.insert(instance.token, (instance.name.clone(), State::Running));
            }
            Ok(account.look_up(instance))
        })
        .await
    }

    async fn observe(&self, instance: &Instance) -> Result<Report, Error> {
        Ok(self.account().look_up(instance))
    }

    async fn delete(&self, instance: &Instance, removal: Removal) -> Result<Report, Error> {
        self.write("DELETE", |account| {
            let mut report = account.look_up(instance);
            match report.state {
                State::Absent => {}
                State::Gone => account.parts.retain(|token| *token != instance.token),
                _ => {
                    account.removals.push(removal);
                    account.instances.insert(instance.token, (instance.name.clone(), State::Stopping));
                    report = account.look_up(instance);
                }
            }
            Ok(report)
        })
        .await
    }
}

/// A controller for which `LocalMachine` means an instance of a [`Cloud`]. Dropping it stops it dead.
pub struct Embedded(Option<Runtime>);

impl Embedded {
    pub fn start(world: &World, cloud: &Cloud) -> Self {
        Self::start_with(world, cloud, |_| {})
    }

    pub fn start_with(world: &World, cloud: &Cloud, adjust: impl FnOnce(&mut Settings)) -> Self {
        let (notifier, notifications) = Notifier::channel();
        cloud.account().notifier = Some(notifier);
        let mut config =
            Config::try_from(Kubeconfig::read_from(world.dir.join("kubeconfig")).unwrap()).unwrap();
        config.proxy_url = None;
        let mut settings = Settings::new(config);
        settings.namespace = Some(world.namespace.clone());
        settings.local_cluster = Some(Name::new(&world.namespace, "main"));
        settings.builtins =
            vec![Builtin::new::<LocalMachine>("cloud").with_actuator(cloud.clone(), notifications)];
        adjust(&mut settings);
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        runtime.spawn(async { machinist_controller::run(settings, std::future::pending()).await.unwrap() });
        Self(Some(runtime))
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        // A runtime cannot be dropped inside another, and it must be gone before its successor starts.
        let runtime = self.0.take();
        std::thread::spawn(|| drop(runtime)).join().unwrap();
    }
}

impl World {
    /// With a controller on a [`Cloud`], in place of the real binary.
    pub async fn on_a_cloud() -> (Self, Cloud, Embedded) {
        let (world, cloud) = (Self::bare().await, Cloud::default());
        let controller = Embedded::start(&world, &cloud);
        (world, cloud, controller)
    }

    /// A Machine on that cloud. Returns the name of its Node.
    pub async fn running_cloud_machine(&self, name: &str, extra: super::Value) -> String {
        self.local_machine(name, extra).await;
        let node = self.node(name, &self.provider_id(name)).await;
        self.until_available(name).await;
        node
    }
}
