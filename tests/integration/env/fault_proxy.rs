//! An HTTP proxy between the controller and the real API server, where a test can delay, refuse or lose a
//! call.

use std::{
    mem,
    path::Path,
    sync::{Arc, Mutex, Weak},
};

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    Request, Response,
    body::{Bytes, Frame, Incoming},
    header,
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use kube::{Client, Config, client::Body, config::Kubeconfig};
use machinist_testkit::tls_acceptor;
use tokio::{
    net::TcpListener,
    sync::{oneshot, watch},
    task::JoinSet,
};

use super::{TestEnv, Value, json, with_timeout};

type Failure = Box<dyn std::error::Error + Send + Sync>;
pub type Rule = Box<dyn FnMut(&Call) -> ProxyAction + Send>;

#[derive(Default)]
pub struct Call {
    pub method: String,
    pub path: String,
    pub query: String,
    pub is_watch: bool,
    pub body: String,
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
    /// Answers 429 with `Retry-After: 1`, as API Priority and Fairness does.
    Throttle,
    /// Answers with a body of the test's own, which may be endless.
    Answer(Response<BoxStream<'static, Bytes>>),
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
    server: Mutex<Client>,
    /// A text to replace in every response, and its replacement.
    corruption: Mutex<Option<(String, String)>>,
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
    pub async fn to(kubeconfig: Value) -> (Self, Value) {
        let (proxy, mut kubeconfig) = Self::start(kubeconfig, None).await;
        kubeconfig["users"][0]["user"] = json!({});
        (proxy, kubeconfig)
    }

    /// Starts a proxy that can be a workload cluster, and also returns the kubeconfig for the Cluster's Secret.
    pub async fn with_tls(env: &TestEnv) -> (Self, Value) {
        Self::start(env.kubeconfig(), env.kubectl.kubeconfig().parent()).await
    }

    /// With `certificates`, the directory of a control plane, the proxy serves TLS.
    async fn start(mut kubeconfig: Value, certificates: Option<&Path>) -> (Self, Value) {
        let (listener, tls) = (
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
            certificates.map(|dir| tls_acceptor(dir).unwrap()),
        );
        let state = Arc::new(State {
            server: Mutex::new(client_for(&kubeconfig)),
            corruption: Mutex::default(),
            rule: Mutex::new(Box::new(|_| ProxyAction::Forward)),
            frozen: watch::Sender::new(""),
            watches: Mutex::default(),
        });
        let scheme = if tls.is_some() { "https" } else { "http" };
        kubeconfig["clusters"][0]["cluster"]["server"] =
            json!(format!("{scheme}://{}", listener.local_addr().unwrap()));

        let (mut task, shared) = (JoinSet::new(), state.clone());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let (state, tls) = (shared.clone(), tls.clone());
                connections.spawn(async move {
                    let (http, service) = (
                        http1::Builder::new(),
                        service_fn(move |request| state.clone().handle_request(request)),
                    );
                    Ok::<_, Failure>(match tls {
                        Some(tls) => {
                            http.serve_connection(TokioIo::new(tls.accept(stream).await?), service).await
                        }
                        None => http.serve_connection(TokioIo::new(stream), service).await,
                    })
                });
            }
        });
        (Self { state, _task: task }, kubeconfig)
    }

    /// Forwards new calls to another API server. The controller keeps its connections.
    pub fn redirect(&self, kubeconfig: &Value) {
        *self.state.server.lock().unwrap() = client_for(kubeconfig);
    }

    /// Replaces a text in every response. This makes objects that no API server would store.
    pub fn corrupt(&self, text: &str, replacement: &str) {
        *self.state.corruption.lock().unwrap() = Some((text.into(), replacement.into()));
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
        let ((sender, receiver), server) = (oneshot::channel(), self.state.server.lock().unwrap().clone());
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
    ) -> Result<Response<StreamBody<BoxStream<'static, Result<Frame<Bytes>, Failure>>>>, Failure> {
        let (mut head, body) = request.into_parts();
        let bytes = body.collect().await?.to_bytes();
        let (text, body) = (String::from_utf8_lossy(&bytes).into_owned(), Body::from(bytes));
        let (query, server) =
            (head.uri.query().unwrap_or_default().to_owned(), self.server.lock().unwrap().clone());
        let is_watch = query.contains("watch=true");
        let call = Call {
            method: head.method.to_string(),
            path: head.uri.path().into(),
            query,
            is_watch,
            body: text,
        };
        let is_controller = head.headers[header::USER_AGENT].as_bytes().starts_with(b"machinist/");
        let mut action = if is_controller { self.rule.lock().unwrap()(&call) } else { ProxyAction::Forward };
        // The proxy's own client decides who the user is.
        for name in ["host", "impersonate-user", "impersonate-group"] {
            head.headers.remove(name);
        }
        let corruption = self.corruption.lock().unwrap().clone();
        if corruption.is_some() {
            head.headers.remove(header::ACCEPT_ENCODING);
        }

        let request = Request::from_parts(head, body);
        if let ProxyAction::Capture(sender) = action {
            drop(sender.send(request));
            return Err("the connection is lost".into());
        }
        if let ProxyAction::Answer(response) = action {
            return Ok(response.map(|body| StreamBody::new(body.map(|data| Ok(Frame::data(data))).boxed())));
        }
        let mut response = match &mut action {
            ProxyAction::Throttle => {
                let mut response = refusal(429, "TooManyRequests", "too many requests")?;
                response.headers_mut().insert(header::RETRY_AFTER, 1.into());
                response
            }
            ProxyAction::Hang => std::future::pending().await,
            ProxyAction::Forbid => refusal(403, "Forbidden", "it is forbidden")?,
            ProxyAction::Conflict => refusal(409, "Conflict", "a webhook says no")?,
            ProxyAction::Delay(released) => {
                let _ = released.await;
                server.send(request).await?
            }
            _ => server.send(request).await?,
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
        response.headers_mut().remove(header::CONTENT_LENGTH);
        Ok(response.map(|body| {
            let data = body.into_data_stream().map_err(Failure::from).boxed();
            let data = corruption.into_iter().fold(data, replace_text);
            let frames = data.then(move |data| {
                let (mut frozen, watched) = (self.frozen.subscribe(), watched.clone());
                async move {
                    let _ = frozen.wait_for(|plural| **watched != **plural).await;
                    data.map(Frame::data)
                }
            });
            StreamBody::new(frames.boxed())
        }))
    }
}

type Data = BoxStream<'static, Result<Bytes, Failure>>;

/// A text can be split between two frames, so the end of a frame is held back if it may be a part of the text. The rest
/// is passed on at once, because the controller gives up on a response that sends nothing.
fn replace_text(data: Data, (text, replacement): (String, String)) -> Data {
    let mut unfinished = Vec::new();
    let replace = move |data: Option<Bytes>| {
        unfinished.extend_from_slice(data.as_deref().unwrap_or_default());
        let last_safe = unfinished.iter().rposition(|it| it.is_ascii() && !text.as_bytes().contains(it));
        let end = if data.is_some() { last_safe.map_or(0, |last| last + 1) } else { unfinished.len() };
        let rest = unfinished.split_off(end);
        String::from_utf8(mem::replace(&mut unfinished, rest)).unwrap().replace(&text, &replacement).into()
    };
    data.map_ok(Some).chain(stream::iter([Ok(None)])).map_ok(replace).boxed()
}

fn client_for(kubeconfig: &Value) -> Client {
    let mut config = Config::try_from(Kubeconfig::from_yaml(&kubeconfig.to_string()).unwrap()).unwrap();
    (config.proxy_url, config.default_retry) = (None, false);
    Client::try_from(config).unwrap()
}

impl ProxyAction {
    /// Answers 200 with these parts.
    pub fn body(parts: impl Iterator<Item = String> + Send + 'static) -> Self {
        Self::Answer(Response::new(stream::iter(parts).map(Bytes::from).boxed()))
    }
}

fn refusal(code: u16, reason: &str, message: &str) -> Result<Response<Body>, Failure> {
    let status = json!({"kind": "Status", "code": code, "reason": reason, "message": message});
    Ok(Response::builder().status(code).body(status.to_string().into_bytes().into())?)
}
