//! A fake actuator with faults that a test can switch on.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use async_trait::async_trait;
use machinist_actuator::{
    Actuator, Announcement, Error, Instance, Launch, Notifier, Removal, Report, State, Token,
};
use machinist_api::{Name, ProviderId};

use super::{Call, InProcessController, ProxyAction, TestEnv, eventually, fault_proxy::Rule};

#[derive(Clone, Default)]
pub struct FakeActuator(Arc<Mutex<Account>>);

#[derive(Default)]
pub struct Account {
    /// Every instance that was ever launched.
    pub instances: HashMap<Token, (Name, State)>,
    /// The instances that still have a disk and a network interface.
    pub resources: Vec<Token>,
    pub removals: Vec<Removal>,
    /// Lookups find nothing.
    pub is_lagging: bool,
    /// This many lookups find nothing.
    pub misses: u32,
    /// A create makes the disk and the network interface, and then fails.
    pub is_over_quota: bool,
    /// Decides what happens to each create and delete, as a [`FaultProxy`](super::FaultProxy) does for API
    /// calls.
    pub rule: Option<Rule>,
    /// What the cloud says about interruptions and about maintenance, by the Machine's name.
    announcements: HashMap<String, [Announcement; 2]>,
    pub(super) notifier: Option<Notifier>,
}

impl FakeActuator {
    pub fn account(&self) -> MutexGuard<'_, Account> {
        self.0.lock().unwrap()
    }

    pub fn states(&self) -> Vec<State> {
        self.account().instances.values().map(|(_, state)| *state).collect()
    }

    /// Terminates every instance, whether or not the controller asked for that.
    pub fn terminate(&self) {
        self.terminate_where(|_| true);
    }

    pub fn terminate_instance(&self, machine: &str) {
        self.terminate_where(|name| name.name == machine);
    }

    fn terminate_where(&self, is_chosen: impl Fn(&Name) -> bool) {
        let Account { instances, notifier, .. } = &mut *self.account();
        for (name, state) in instances.values_mut().filter(|(name, _)| is_chosen(name)) {
            *state = State::Gone;
            notifier.as_ref().unwrap().notify(name.clone());
        }
    }

    pub fn announce_interruption(&self, machine: &str, announcement: Announcement) {
        self.announce(machine, |[interruption, _]| *interruption = announcement);
    }

    pub fn announce_maintenance(&self, machine: &str, announcement: Announcement) {
        self.announce(machine, |[_, maintenance]| *maintenance = announcement);
    }

    fn announce(&self, machine: &str, edit: impl FnOnce(&mut [Announcement; 2])) {
        let Account { instances, announcements, notifier, .. } = &mut *self.account();
        edit(announcements.entry(machine.into()).or_default());
        for (name, _) in instances.values().filter(|(name, _)| name.name == machine) {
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
        let call = Call { method: method.into(), path: "/instances".into(), ..Call::default() };
        let action = self.account().rule.as_mut().map_or(ProxyAction::Forward, |rule| rule(&call));
        if matches!(action, ProxyAction::Hang) {
            return std::future::pending().await;
        }
        let answer = effect(&mut self.account());
        match action {
            ProxyAction::LoseReply => Err(Error::Transient("the reply is lost".into())),
            ProxyAction::WithholdReply(applied) => {
                let _ = applied.send(());
                std::future::pending().await
            }
            ProxyAction::Forward => answer,
            _ => panic!("the fake actuator has no such fault"),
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
        // The fixtures use the same provider ID and Node name, so a test can reuse both.
        let provider_id = ProviderId::new(format!("example://{name}"));
        let node_name = Some(format!("{}-{}", name.name, name.namespace));
        let [interruption, maintenance] = self.announcements.get(&name.name).cloned().unwrap_or_default();
        Report {
            provider_id,
            node_name,
            interruption,
            maintenance,
            ..Report::new(*state, format!("it is {state:?}"))
        }
    }
}

#[async_trait]
impl Actuator for FakeActuator {
    async fn scope(&self) -> Result<String, Error> {
        Ok("an account".into())
    }

    async fn create(&self, instance: &Instance, _: &Launch) -> Result<Report, Error> {
        self.write("POST", |account| {
            if !account.instances.contains_key(&instance.token) {
                account.resources.push(instance.token);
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
                State::Gone => account.resources.retain(|token| *token != instance.token),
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

impl TestEnv {
    /// An environment with an [`InProcessController`] in place of the real binary.
    pub async fn with_fake_actuator() -> (Self, FakeActuator, InProcessController) {
        let (env, cloud) = (Self::without_controller().await, FakeActuator::default());
        let controller = InProcessController::start(&env, &cloud);
        (env, cloud, controller)
    }

    /// Creates an available Machine on the fake actuator, and returns the name of its Node.
    pub async fn running_cloud_machine(&self, name: &str, extra: super::Value) -> String {
        self.local_machine(name, extra).await;
        let node = self.node(name, &self.provider_id(name)).await;
        self.until_available(name).await;
        node
    }
}
