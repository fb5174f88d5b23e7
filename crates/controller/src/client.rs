//! API clients whose every call has a deadline.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Request, Response, header::USER_AGENT};
use kube::{Client, Config, client::Body};
use parking_lot::Mutex;
use tower::{BoxError, service_fn};

/// Short enough that a cluster which hung is picked up within 10 s of its return.
const DEADLINE: Duration = Duration::from_secs(8);

pub(crate) fn connect(mut config: Config) -> kube::Result<Client> {
    // kube would retry for minutes inside one call. We back off per object instead.
    config.default_retry = false;
    let agent = HeaderValue::from_static(concat!("machinist/", env!("CARGO_PKG_VERSION")));
    config.headers.push((USER_AGENT, agent));
    let namespace = config.default_namespace.clone();
    let pool = Arc::new(Pool { current: Mutex::new(Some(Client::try_from(config.clone())?)), config });
    Ok(Client::new(service_fn(move |request| pool.clone().call(request)), namespace))
}

/// The connections to one API server.
struct Pool {
    config: Config,
    current: Mutex<Option<Client>>,
}

impl Pool {
    /// Bounds a call from its first byte to its last. For a watch it bounds only the wait for the headers.
    async fn call(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let is_watch =
            request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        let answer = async {
            let (head, mut body) = self.client()?.send(request).await?.into_parts();
            if !(is_watch && head.status.is_success()) {
                body = body.collect_bytes().await?.into();
            }
            Ok(Response::from_parts(head, body))
        };
        tokio::time::timeout(DEADLINE, answer).await.unwrap_or_else(|_| {
            // The idle connections are likely dead as well, and each would cost another deadline.
            self.current.lock().take();
            Err(format!("no answer within {DEADLINE:?}").into())
        })
    }

    fn client(&self) -> kube::Result<Client> {
        let mut current = self.current.lock();
        match &*current {
            Some(client) => Ok(client.clone()),
            None => Ok(current.insert(Client::try_from(self.config.clone())?).clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        net::TcpListener,
    };

    use super::*;
    use crate::error::describe;

    /// Calls a server that says `reply` and then hangs.
    async fn failure_of_call(reply: &'static str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let config = Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        let server = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            assert!(stream.read(&mut [0; 1024]).unwrap() > 0);
            stream.write_all(reply.as_bytes()).unwrap();
            stream
        });
        let error = connect(config).unwrap().apiserver_version().await.unwrap_err();
        drop(server.join());
        describe(&error)
    }

    #[tokio::test]
    async fn gives_up_on_a_server_that_hangs_before_or_within_its_answer() {
        let failures = tokio::join!(
            failure_of_call(""),
            failure_of_call("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n{")
        );
        assert_eq!(<[_; 2]>::from(failures), ["no answer within 8s"; 2]);
    }

    #[tokio::test]
    async fn does_not_repeat_a_foreign_body() {
        let failure = failure_of_call("HTTP/1.1 500 Oops\r\ncontent-length: 7\r\n\r\nprivate").await;
        assert_eq!(failure, "the server answered HTTP 500");
    }
}
