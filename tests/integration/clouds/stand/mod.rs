//! A stand-in for a cloud, with the faults that a test can switch on, and a world whose controller uses it.

mod azure;
mod ec2;
mod moto;
mod scene;
mod server;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Instant,
};

use async_trait::async_trait;
pub use azure::*;
pub use ec2::Ec2;
use hyper::{HeaderMap, Response};
use machinist_actuator::{Cloud, Notifier, Removal, State};
use machinist_actuator_cloud::{Pace, Web};
pub use moto::{Moto, elements};
pub use scene::*;
pub use server::listen;
use tokio::task::JoinSet;

use crate::world::{Call, Handling, Kind, Rule, Value, eventually, sandbox_dir};

pub type Reply = Response<String>;

/// What a request is for, whichever cloud it goes to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Launch,
    Look,
    Remove(Removal),
    Other,
}

#[derive(Clone, Debug)]
pub struct Asked {
    pub method: String,
    pub path: String,
    pub headers: HeaderMap,
    /// From the query, and from a body that is a form.
    pub parameters: BTreeMap<String, String>,
    pub body: String,
    pub at: Instant,
}

impl Asked {
    pub fn get(&self, parameter: &str) -> &str {
        self.parameters.get(parameter).map_or("", String::as_str)
    }

    /// The values of `name.1`, `name.2` and so on.
    pub fn list(&self, name: &str) -> Vec<String> {
        (1..).map_while(|index| self.parameters.get(&format!("{name}.{index}")).cloned()).collect()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// An error in the cloud's own form.
#[derive(Clone, Copy)]
pub struct Refusal(pub u16, pub &'static str, pub &'static str);

#[derive(Clone, Copy, Default)]
pub struct Mood {
    /// It denies that any instance exists.
    pub lags: bool,
    /// A shutdown that is not forced does not end.
    pub lingers: bool,
}

#[derive(Default)]
pub struct Controls {
    pub mood: Mood,
    pub refusal: Option<(Verb, Refusal)>,
    /// It sees a call as a `POST` if that would change an instance.
    pub rule: Option<Rule>,
    pub log: Vec<(Verb, Asked)>,
}

/// An instance as it really is.
#[derive(Clone, Debug)]
pub struct Truth {
    pub provider_id: String,
    pub state: State,
}

#[async_trait]
pub trait Backend: Send + Sync + Sized + 'static {
    const NAME: &str;
    const KIND: Kind;
    const TEMPLATE: Kind;
    const HAS_TLS: bool;
    /// A lack of quota, of capacity and of permission.
    const HEALABLE: [Refusal; 3];
    const INVALID: Refusal;
    const THROTTLING: Refusal;

    /// It holds only the instances of this namespace.
    fn start(namespace: &str) -> impl Future<Output = Self>;
    fn verb(asked: &Asked) -> Verb;
    fn refuse(refusal: Refusal) -> Reply;
    async fn answer(&self, asked: &Asked, mood: Mood) -> Reply;

    /// Every instance that it has ever launched.
    async fn instances(&self, mood: Mood) -> Vec<Truth>;
    /// Removes one, as a person in the console would.
    async fn destroy(&self, provider_id: &str);
    /// Takes away the tag with the token.
    async fn untag(&self, provider_id: &str);
    /// Anything but instances that is left and would cost money.
    fn leftovers(&self) -> Vec<String> {
        Vec::new()
    }

    /// Makes what the example in the docs refers to. Gives the IDs there, and those to put in their place.
    async fn furnish(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }
    fn spec(&self) -> Value;
    /// Dummy credentials, for a Secret or the environment. The requests that use them show `who`.
    fn credentials(who: &str) -> Vec<(&'static str, String)>;
    /// What points the controller at `url`.
    fn environment(url: &str) -> Vec<(&'static str, String)>;
    fn in_process(url: &str, pace: Pace, notifier: Notifier) -> Box<dyn Cloud>;
    /// What a launch was given as bootstrap data, in base64.
    fn bootstrap_data(launch: &Asked) -> String;
    /// Plays the metadata service of the only instance.
    fn metadata(asked: &Asked, provider_id: &str) -> Option<String>;
}

pub struct Stand<B> {
    pub url: String,
    pub backend: Arc<B>,
    controls: Arc<Mutex<Controls>>,
    _server: JoinSet<()>,
}

/// A client that trusts the stand-ins.
pub fn web() -> Web {
    Web::trusting(&std::fs::read(sandbox_dir().join("ca.crt")).unwrap()).unwrap()
}

impl<B: Backend> Stand<B> {
    pub async fn of(backend: B) -> Self {
        let (backend, controls) = (Arc::new(backend), Arc::<Mutex<Controls>>::default());
        let shared = (backend.clone(), controls.clone());
        let (url, server) = listen(B::HAS_TLS, move |asked| handle(shared.clone(), asked)).await;
        Self { url, backend, controls, _server: server }
    }

    pub fn controls(&self) -> MutexGuard<'_, Controls> {
        self.controls.lock().unwrap()
    }

    pub fn asked(&self, verb: Verb) -> Vec<Asked> {
        self.controls().log.iter().filter(|(it, _)| *it == verb).map(|(_, asked)| asked.clone()).collect()
    }

    pub fn removals(&self) -> Vec<Removal> {
        let removal =
            |(verb, _): &(Verb, _)| if let Verb::Remove(removal) = verb { Some(*removal) } else { None };
        self.controls().log.iter().filter_map(removal).collect()
    }

    /// Waits for so many more of these requests.
    pub async fn until_asked(&self, verb: Verb, more: usize) {
        let wanted = self.asked(verb).len() + more;
        let check = async || if self.asked(verb).len() >= wanted { Ok(()) } else { Err("too few".into()) };
        eventually(&format!("{more} more of {verb:?}"), check).await;
    }

    pub async fn instances(&self) -> Vec<Truth> {
        let mood = self.controls().mood;
        self.backend.instances(mood).await
    }

    pub async fn states(&self) -> Vec<State> {
        self.instances().await.iter().map(|it| it.state).collect()
    }

    pub async fn until_states(&self, wanted: &[State]) -> Vec<Truth> {
        eventually(&format!("the instances to be {wanted:?}"), async || {
            let all = self.instances().await;
            if all.iter().map(|it| &it.state).eq(wanted) { Ok(all) } else { Err(format!("{all:?}")) }
        })
        .await
    }
}

/// None breaks the connection.
async fn handle<B: Backend>(
    (backend, controls): (Arc<B>, Arc<Mutex<Controls>>),
    asked: Asked,
) -> Option<Reply> {
    let verb = B::verb(&asked);
    let (handling, mood, refusal) = {
        let mut controls = controls.lock().unwrap();
        let method = if matches!(verb, Verb::Launch | Verb::Remove(_)) { "POST" } else { "GET" };
        let call = Call { method: method.into(), path: format!("{verb:?}"), is_watch: false };
        controls.log.push((verb, asked.clone()));
        let handling = controls.rule.as_mut().map_or(Handling::Pass, |rule| rule(&call));
        (handling, controls.mood, controls.refusal.filter(|(refused, _)| *refused == verb))
    };
    if let Handling::Swallow = handling {
        std::future::pending::<()>().await;
    }
    let reply = match refusal {
        Some((_, refusal)) => B::refuse(refusal),
        // A cloud finishes what it has begun, even if its caller dies.
        None => tokio::spawn(async move { backend.answer(&asked, mood).await }).await.unwrap(),
    };
    match handling {
        Handling::LoseReply => None,
        Handling::WithholdReply(applied) => {
            let _ = applied.send(());
            std::future::pending().await
        }
        _ => Some(reply),
    }
}

pub fn lose_writes(call: &Call) -> Handling {
    if call.is_write() { Handling::LoseReply } else { Handling::Pass }
}

pub fn reply(status: u16, body: impl ToString) -> Reply {
    Response::builder().status(status).body(body.to_string()).unwrap()
}
