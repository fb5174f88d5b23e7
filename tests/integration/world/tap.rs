//! A loopback hop between the controller and the real API server, where a test can delay, refuse or lose a call.

use std::sync::{Arc, Mutex, Weak};

use futures::StreamExt;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::{Request, Response, body::Incoming, header, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kube::{Client, Config, client::Body, config::Kubeconfig};
use tokio::{
    net::TcpListener,
    sync::{oneshot, watch},
    task::JoinSet,
};

use super::{Value, World, in_time, json};

type Failure = Box<dyn std::error::Error + Send + Sync>;
pub type Rule = Box<dyn FnMut(&Call) -> Handling + Send>;

pub struct Call {
    pub method: String,
    pub path: String,
    pub is_watch: bool,
}

impl Call {
    pub fn is(&self, method: &str, ending: &str) -> bool {
        self.method == method && self.path.ends_with(ending)
    }

    /// Events do not count: they are sent on the side, and nothing depends on them. Nor do questions about rights.
    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.path.contains("/events") && !self.path.contains("/selfsubject")
    }
}

pub enum Handling {
    Pass,
    Forbid,
    /// It is passed on when the sender is dropped.
    Delay(oneshot::Receiver<()>),
    /// It is never passed on, and never answered.
    Swallow,
    /// Its connection breaks, and the sender is given the request, to pass on later.
    Divert(oneshot::Sender<Request<Body>>),
    /// It takes effect, and then its connection breaks.
    LoseReply,
    /// It takes effect, which the sender is told, and is never answered.
    WithholdReply(oneshot::Sender<()>),
}

pub struct Tap {
    state: Arc<State>,
    _task: JoinSet<()>,
}

struct State {
    server: Client,
    rule: Mutex<Rule>,
    /// The resource whose watches deliver nothing for now.
    frozen: watch::Sender<&'static str>,
    watches: Mutex<Vec<(String, Weak<String>)>>,
}

impl Tap {
    /// Controllers that the world starts from now on go through the tap.
    pub async fn on(world: &World) -> Self {
        let (tap, kubeconfig) = Self::to(world.kubeconfig()).await;
        world.file("kubeconfig", kubeconfig);
        tap
    }

    /// Also returns the given kubeconfig, but through the tap.
    pub async fn to(mut kubeconfig: Value) -> (Self, Value) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut config = Config::try_from(Kubeconfig::from_yaml(&kubeconfig.to_string()).unwrap()).unwrap();
        (config.proxy_url, config.default_retry) = (None, false);
        kubeconfig["clusters"][0]["cluster"] =
            json!({"server": format!("http://{}", listener.local_addr().unwrap())});
        kubeconfig["users"][0]["user"] = json!({});

        let state = Arc::new(State {
            server: Client::try_from(config).unwrap(),
            rule: Mutex::new(Box::new(|_| Handling::Pass)),
            frozen: watch::Sender::new(""),
            watches: Mutex::default(),
        });
        let (mut task, shared) = (JoinSet::new(), state.clone());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let state = shared.clone();
                let service = service_fn(move |request| state.clone().relay(request));
                connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        (Self { state, _task: task }, kubeconfig)
    }

    /// Decides what happens to each of the controller's calls from now on.
    pub fn handle(&self, rule: impl FnMut(&Call) -> Handling + Send + 'static) {
        *self.state.rule.lock().unwrap() = Box::new(rule);
    }

    /// Delays the next such call that is not a watch. The future ends when it has come.
    /// Dropping its value lets the call go on.
    pub fn delay(
        &self,
        method: &'static str,
        ending: &str,
    ) -> impl Future<Output = oneshot::Sender<()>> + use<> {
        let ((arrived, arrival), ending) = (oneshot::channel(), ending.to_owned());
        let mut arrived = Some(arrived);
        self.handle(move |call| match arrived.take_if(|_| call.is(method, &ending) && !call.is_watch) {
            Some(arrived) => {
                let (release, released) = oneshot::channel();
                drop(arrived.send(release));
                Handling::Delay(released)
            }
            None => Handling::Pass,
        });
        async { in_time(arrival).await.unwrap() }
    }

    /// Fails the next such call, and keeps it. It reaches the API server when the future is awaited.
    pub fn overtake(&self, method: &'static str, ending: &'static str) -> impl Future<Output = ()> + use<> {
        let ((keeper, kept), server) = (oneshot::channel(), self.state.server.clone());
        let mut keeper = Some(keeper);
        self.handle(move |call| {
            keeper.take_if(|_| call.is(method, ending)).map_or(Handling::Pass, Handling::Divert)
        });
        async move { drop(server.send(in_time(kept).await.unwrap()).await.unwrap()) }
    }

    /// Holds back the events of one resource, so that the controller's view of it goes stale. `""` thaws.
    pub fn freeze(&self, plural: &'static str) {
        self.state.frozen.send_replace(plural);
    }

    /// The resources that are being watched.
    pub fn watched(&self) -> Vec<String> {
        let watches = self.state.watches.lock().unwrap();
        watches.iter().filter(|(_, open)| open.strong_count() > 0).map(|(plural, _)| plural.clone()).collect()
    }

    pub fn has_ever_watched(&self, plural: &str) -> bool {
        self.state.watches.lock().unwrap().iter().any(|(watched, _)| watched == plural)
    }
}

impl State {
    async fn relay(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<impl hyper::body::Body<Data = hyper::body::Bytes, Error = kube::Error>>, Failure>
    {
        let (mut head, body) = request.into_parts();
        let body = Body::from(body.collect().await?.to_bytes());
        let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
        let call = Call { method: head.method.to_string(), path: head.uri.path().into(), is_watch };
        let is_controller = head.headers[header::USER_AGENT].as_bytes().starts_with(b"machinist/");
        let mut handling = if is_controller { self.rule.lock().unwrap()(&call) } else { Handling::Pass };
        head.headers.remove(header::HOST);

        let request = Request::from_parts(head, body);
        if let Handling::Divert(keeper) = handling {
            drop(keeper.send(request));
            return Err("the connection is lost".into());
        }
        let response = match &mut handling {
            Handling::Swallow => std::future::pending().await,
            Handling::Forbid => {
                let status = json!({"kind": "Status", "code": 403, "reason": "Forbidden", "message": "it is forbidden"});
                Response::builder().status(403).body(status.to_string().into_bytes().into())?
            }
            Handling::Delay(released) => {
                let _ = released.await;
                self.server.send(request).await?
            }
            _ => self.server.send(request).await?,
        };
        match handling {
            Handling::LoseReply => return Err("the reply is lost".into()),
            Handling::WithholdReply(applied) => {
                let _ = applied.send(());
                std::future::pending().await
            }
            _ => {}
        }

        let watched = Arc::new(
            if is_watch && is_controller { call.path.rsplit('/').next().unwrap() } else { "-" }.to_owned(),
        );
        self.watches.lock().unwrap().push(((*watched).clone(), Arc::downgrade(&watched)));
        Ok(response.map(|body| {
            StreamBody::new(BodyStream::new(body).then(move |frame| {
                let (mut frozen, watched) = (self.frozen.subscribe(), watched.clone());
                async move {
                    let _ = frozen.wait_for(|plural| **watched != **plural).await;
                    frame
                }
            }))
        }))
    }
}
