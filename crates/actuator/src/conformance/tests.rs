//! The suite is worth only what it catches, so it is run on a cloud with one fault at a time.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU32, Ordering},
};

use machinist_api::ProviderId;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// It answers only every third call, which is allowed.
    Hesitates,
    /// It cannot tell at first whether what it does not find is gone, which is allowed.
    Doubts,
    NeverAnswers,
    NeverStopsDoubting,
    CreatesAgain,
    CallsAnAcceptedDeleteGone,
    NeverNotifies,
    IgnoresToken,
    IgnoresName,
    IgnoresScope,
}

struct Server {
    name: Name,
    token: Token,
    stopping: bool,
}

#[derive(Clone)]
struct Cloud {
    fault: Fault,
    servers: Arc<Mutex<Vec<Server>>>,
    notifier: Notifier,
    calls: Arc<AtomicU32>,
}

impl Cloud {
    fn find(&self, servers: &[Server], instance: &Instance) -> Result<Option<usize>, Error> {
        match (self.fault, self.calls.fetch_add(1, Ordering::Relaxed) % 3) {
            (Fault::NeverAnswers, _) | (Fault::Hesitates, 0) => return Err(Error::Stale),
            (Fault::Hesitates, 1) => return Err(Error::Transient("busy".into())),
            _ => {}
        }
        if self.fault != Fault::IgnoresScope {
            instance.require_scope("here")?;
        }
        Ok(servers.iter().position(|server| {
            (server.token == instance.token || self.fault == Fault::IgnoresToken)
                && (server.name == instance.name || self.fault == Fault::IgnoresName)
        }))
    }
}

fn report(state: State) -> Report {
    Report { provider_id: ProviderId::new("fake://server"), ..Report::new(state, "") }
}

#[async_trait]
impl Actuator for Cloud {
    async fn scope(&self) -> Result<String, Error> {
        Ok("here".into())
    }

    async fn create(&self, instance: &Instance, _: &Launch) -> Result<Report, Error> {
        let mut servers = self.servers.lock().unwrap();
        if self.find(&servers, instance)?.is_none() || self.fault == Fault::CreatesAgain {
            servers.push(Server { name: instance.name.clone(), token: instance.token, stopping: false });
        }
        Ok(report(State::Running))
    }

    async fn observe(&self, instance: &Instance) -> Result<Report, Error> {
        let servers = self.servers.lock().unwrap();
        Ok(report(match self.find(&servers, instance)? {
            Some(index) if servers[index].stopping => State::Stopping,
            Some(_) => State::Running,
            None => State::Gone,
        }))
    }

    async fn delete(&self, instance: &Instance, _: Removal) -> Result<Report, Error> {
        let mut servers = self.servers.lock().unwrap();
        let Some(index) = self.find(&servers, instance)? else {
            let doubts = match self.fault {
                Fault::Doubts => !self.calls.load(Ordering::Relaxed).is_multiple_of(5),
                fault => fault == Fault::NeverStopsDoubting,
            };
            return Ok(report(if doubts && !instance.has_run { State::Absent } else { State::Gone }));
        };
        if std::mem::replace(&mut servers[index].stopping, true) {
            servers.remove(index);
            return Ok(report(State::Gone));
        }
        if self.fault != Fault::NeverNotifies {
            self.notifier.notify(instance.name.clone());
        }
        Ok(report(if self.fault == Fault::CallsAnAcceptedDeleteGone { State::Gone } else { State::Stopping }))
    }
}

#[async_trait]
impl Subject for Cloud {
    async fn start(&self, notifier: Notifier) -> Arc<dyn Actuator> {
        Arc::new(Self { notifier, ..self.clone() })
    }

    async fn prepare(&self, name: &str, scope: String) -> (Instance, Launch) {
        let instance = Instance::new(Name::new("default", name), Token::random(), scope);
        (instance, Launch::default())
    }

    async fn count(&self, name: &Name) -> usize {
        self.servers.lock().unwrap().iter().filter(|server| server.name == *name).count()
    }
}

async fn verdict(fault: Fault) -> Result<(), Violation> {
    check(&Cloud { fault, servers: Arc::default(), notifier: Notifier::channel().0, calls: Arc::default() })
        .await
}

#[tokio::test(start_paused = true)]
async fn passes_a_sound_actuator() {
    verdict(Fault::None).await.unwrap();
    verdict(Fault::Hesitates).await.unwrap();
    verdict(Fault::Doubts).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn catches_each_fault() {
    for (fault, rule) in [
        (Fault::NeverAnswers, "a call failed"),
        (Fault::NeverStopsDoubting, "not Absent"),
        (Fault::CreatesAgain, "exactly one instance"),
        (Fault::CallsAnAcceptedDeleteGone, "reported gone must not exist"),
        (Fault::NeverNotifies, "must be announced"),
        (Fault::IgnoresToken, "must spare"),
        (Fault::IgnoresName, "must spare"),
        (Fault::IgnoresScope, "another scope"),
    ] {
        let violation = verdict(fault).await.expect_err("the fault went unnoticed");
        assert!(violation.to_string().contains(rule), "{fault:?}: {violation}");
    }
}
