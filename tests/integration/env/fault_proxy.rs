//! An HTTP proxy between the controller and the real API server, where a test can delay, refuse or lose a
//! call.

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

use super::{TestEnv, Value, json, with_timeout};

type Failure = Box<dyn std::error::Error + Send + Sync>;
pub type Rule = Box<dyn FnMut(&Call) -> ProxyAction + Send>;

pub struct Call {
    pub method: String,
    pub path: String,
    pub is_watch: bool,
}

impl Call {
    pub fn is(&self, method: &str, ending: &str) -> bool {
        self.method == method && self.path.ends_with(ending)
    }

    /// Events do not count, because they are sent asynchronously and nothing depends on them. Access reviews
    /// do not count either.
    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.path.contains("/events") && !self.path.contains("/selfsubject")
    }
}

pub enum ProxyAction {
    Forward,
    Forbid,
    /// Answers 409, as an admission webhook can.
    Conflict,
    /// Forwards the call when the sender is dropped.
    Delay(oneshot::Receiver<()>),
    /// Never forwards the call, and never answers it.
    Hang,
    /// Breaks the connection, and gives the request to the test, which can send it later.
    Capture(oneshot::Sender<Request<Body>>),
    /// Forwards the call, and then breaks the connection.
    LoseReply,
    /// Forwards the call, tells the test that the call took effect, and never answers it.
    WithholdReply(oneshot::Sender<()>),
}

pub struct FaultProxy {
    state: Arc<State>,
    _task: JoinSet<()>,
}

struct State {
    server: Client,
    rule: Mutex<Rule>,
    /// The resource whose watch events are being held back.
    frozen: watch::Sender<&'static str>,
    watches: Mutex<Vec<(String, Weak<String>)>>,
}

impl FaultProxy {
    /// Starts a proxy. Controllers that `env` starts from now on go through it.
    pub async fn on(env: &TestEnv) -> Self {
        let (proxy, kubeconfig) = Self::to(env.kubeconfig()).await;
        env.file("kubeconfig", kubeconfig);
        proxy
    }

    /// Starts a proxy to the server in `kubeconfig`, and also returns a kubeconfig that leads to the proxy.
    pub async fn to(mut kubeconfig: Value) -> (Self, Value) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut config = Config::try_from(Kubeconfig::from_yaml(&kubeconfig.to_string()).unwrap()).unwrap();
        (config.proxy_url, config.default_retry) = (None, false);
        kubeconfig["clusters"][0]["cluster"] =
            json!({"server": format!("http://{}", listener.local_addr().unwrap())});
        kubeconfig["users"][0]["user"] = json!({});

        let state = Arc::new(State {
            server: Client::try_from(config).unwrap(),
            rule: Mutex::new(Box::new(|_| ProxyAction::Forward)),
            frozen: watch::Sender::new(""),
            watches: Mutex::default(),
        });
        let (mut task, shared) = (JoinSet::new(), state.clone());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let state = shared.clone();
                let service = service_fn(move |request| state.clone().handle_request(request));
                connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        (Self { state, _task: task }, kubeconfig)
    }

    /// Decides what happens to each of the controller's calls from now on.
    pub fn handle(&self, rule: impl FnMut(&Call) -> ProxyAction + Send + 'static) {
        *self.state.rule.lock().unwrap() = Box::new(rule);
    }

    /// Delays the next matching call that is not a watch. The future resolves when the call has arrived.
    /// Dropping the future's output lets the call continue.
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
                ProxyAction::Delay(released)
            }
            None => ProxyAction::Forward,
        });
        async { with_timeout(arrival).await.unwrap() }
    }

    /// Fails the next matching call, and keeps the request. Awaiting the future sends the request to the API
    /// server.
    pub fn fail_and_replay(
        &self,
        method: &'static str,
        ending: &'static str,
    ) -> impl Future<Output = ()> + use<> {
        let ((sender, receiver), server) = (oneshot::channel(), self.state.server.clone());
        let mut sender = Some(sender);
        self.handle(move |call| {
            sender.take_if(|_| call.is(method, ending)).map_or(ProxyAction::Forward, ProxyAction::Capture)
        });
        async move { drop(server.send(with_timeout(receiver).await.unwrap()).await.unwrap()) }
    }

    /// Holds back the watch events of one resource, so that the controller's cache goes stale. `""` releases
    /// them.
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
    async fn handle_request(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<impl hyper::body::Body<Data = hyper::body::Bytes, Error = kube::Error>>, Failure>
    {
        let (mut head, body) = request.into_parts();
        let body = Body::from(body.collect().await?.to_bytes());
        let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
        let call = Call { method: head.method.to_string(), path: head.uri.path().into(), is_watch };
        let is_controller = head.headers[header::USER_AGENT].as_bytes().starts_with(b"machinist/");
        let mut action = if is_controller { self.rule.lock().unwrap()(&call) } else { ProxyAction::Forward };
        head.headers.remove(header::HOST);

        let request = Request::from_parts(head, body);
        if let ProxyAction::Capture(sender) = action {
            drop(sender.send(request));
            return Err("the connection is lost".into());
        }
        let response = match &mut action {
            ProxyAction::Hang => std::future::pending().await,
            ProxyAction::Forbid => refusal(403, "Forbidden", "it is forbidden")?,
            ProxyAction::Conflict => refusal(409, "Conflict", "a webhook says no")?,
            ProxyAction::Delay(released) => {
                let _ = released.await;
                self.server.send(request).await?
            }
            _ => self.server.send(request).await?,
        };
        match action {
            ProxyAction::LoseReply => return Err("the reply is lost".into()),
            ProxyAction::WithholdReply(applied) => {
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

fn refusal(code: u16, reason: &str, message: &str) -> Result<Response<Body>, Failure> {
    let status = json!({"kind": "Status", "code": code, "reason": reason, "message": message});
    Ok(Response::builder().status(code).body(status.to_string().into_bytes().into())?)
}
