//! Runs the conformance checks on a fake cloud with one fault at a time, to prove that they detect each
//! fault.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU32, Ordering},
};

use machinist_api::ProviderId;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// Only every third call succeeds, which is allowed.
    FailsIntermittently,
    /// A missing instance is reported as absent before it is reported as gone, which is allowed.
    ReportsAbsentAtFirst,
    AlwaysFails,
    ReportsAbsentForever,
    CreatesAgain,
    ReportsGoneTooEarly,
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
struct FakeCloud {
    fault: Fault,
    servers: Arc<Mutex<Vec<Server>>>,
    notifier: Notifier,
    calls: Arc<AtomicU32>,
}

impl FakeCloud {
    fn find(&self, servers: &[Server], instance: &Instance) -> Result<Option<usize>, Error> {
        match (self.fault, self.calls.fetch_add(1, Ordering::Relaxed) % 3) {
            (Fault::AlwaysFails, _) | (Fault::FailsIntermittently, 0) => return Err(Error::Stale),
            (Fault::FailsIntermittently, 1) => return Err(Error::Transient("busy".into())),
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
impl Actuator for FakeCloud {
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
            let reports_absent = match self.fault {
                Fault::ReportsAbsentAtFirst => !self.calls.load(Ordering::Relaxed).is_multiple_of(5),
                fault => fault == Fault::ReportsAbsentForever,
            };
            return Ok(report(if reports_absent && !instance.has_run { State::Absent } else { State::Gone }));
        };
        if std::mem::replace(&mut servers[index].stopping, true) {
            servers.remove(index);
            return Ok(report(State::Gone));
        }
        if self.fault != Fault::NeverNotifies {
            self.notifier.notify(instance.name.clone());
        }
        Ok(report(if self.fault == Fault::ReportsGoneTooEarly { State::Gone } else { State::Stopping }))
    }
}

#[async_trait]
impl Subject for FakeCloud {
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

async fn check_with(fault: Fault) -> Result<(), Violation> {
    check(&FakeCloud {
        fault,
        servers: Arc::default(),
        notifier: Notifier::channel().0,
        calls: Arc::default(),
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn passes_a_correct_actuator() {
    check_with(Fault::None).await.unwrap();
    check_with(Fault::FailsIntermittently).await.unwrap();
    check_with(Fault::ReportsAbsentAtFirst).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn detects_each_fault() {
    for (fault, rule) in [
        (Fault::AlwaysFails, "a call failed"),
        (Fault::ReportsAbsentForever, "not Absent"),
        (Fault::CreatesAgain, "exactly one instance"),
        (Fault::ReportsGoneTooEarly, "reported gone must not exist"),
        (Fault::NeverNotifies, "must be reported through the notifier"),
        (Fault::IgnoresToken, "must not remove"),
        (Fault::IgnoresName, "must not remove"),
        (Fault::IgnoresScope, "another scope"),
    ] {
        let violation = check_with(fault).await.expect_err("the fault was not detected");
        assert!(violation.to_string().contains(rule), "{fault:?}: {violation}");
    }
}
