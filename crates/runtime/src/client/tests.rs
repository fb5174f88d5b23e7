use std::time::Duration;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    time::{Instant, sleep},
};

use super::*;

/// A client for a server that answers each request with the parts that `answer` gives for its first line. It waits for
/// the given number of seconds before each part, and never closes a connection.
async fn client_for(answer: fn(&str) -> Vec<(u64, String)>) -> Client {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut request = Vec::with_capacity(4096);
                while stream.read_buf(&mut request).await.is_ok_and(|length| length > 0) {
                    for (seconds, part) in answer(String::from_utf8_lossy(&request).lines().next().unwrap()) {
                        sleep(Duration::from_secs(seconds)).await;
                        drop(stream.write_all(part.as_bytes()).await);
                    }
                    request.clear();
                }
            });
        }
    });
    // A paused clock jumps to the next timer whenever all tasks wait, even for a socket. This keeps the jumps short.
    tokio::spawn(async {
        loop {
            sleep(Duration::from_millis(10)).await;
        }
    });
    connect(config, LeaderFence::default()).unwrap()
}

fn response(status_and_headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status_and_headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

/// Returns the body or the error, and the whole seconds that the call took.
async fn call(client: &Client, method: Method, path: &str) -> (String, u64) {
    let (request, began) =
        (Request::builder().method(method).uri(path).body(Vec::new()).unwrap(), Instant::now());
    (client.request_text(request).await.unwrap_or_else(|error| describe(&error)), began.elapsed().as_secs())
}

fn slow_answers(request: &str) -> Vec<(u64, String)> {
    let head = || (0, "HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\n".into());
    match request.split([' ', '?']).nth(1).unwrap() {
        "/trickle" => vec![head(), (10, "a".into()), (10, "b".into()), (10, "\n".into())],
        "/stall" => vec![head(), (0, "a".into())],
        "/admission" => vec![(58, response("200 OK", "stored"))],
        _ => Vec::new(),
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_is_limited_by_silence_and_a_write_by_admission_and_neither_ends_another_call() {
    let client = client_for(slow_answers).await;
    let results = tokio::join!(
        call(&client, Method::GET, "/hang"),
        call(&client, Method::GET, "/stall"),
        call(&client, Method::GET, "/trickle"),
        call(&client, Method::GET, "/trickle?watch=true&timeoutSeconds=29"),
        call(&client, Method::POST, "/admission"),
        call(&client, Method::POST, "/hang"),
    );
    let silent = ("no answer within 12s", 12);
    let expected = [silent, silent, ("ab\n", 30), ("ab\n", 30), ("stored", 58), ("no answer within 65s", 65)];
    assert_eq!(<[_; 6]>::from(results), expected.map(|(text, seconds)| (text.to_owned(), seconds)));
}

#[tokio::test(start_paused = true)]
async fn an_overdue_watch_ends_the_calls_that_are_silent_too() {
    let client = client_for(slow_answers).await;
    let (watch, write) = tokio::join!(
        call(&client, Method::GET, "/stall?watch=true&timeoutSeconds=3"),
        call(&client, Method::POST, "/hang")
    );
    assert_eq!((watch.1, write), (6, ("the connection has stopped answering".into(), 6)));
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_honoured_unless_a_budget_has_refused() {
    let client = client_for(|request| {
        let budget =
            r#"{"code":429,"message":"budget","details":{"causes":[{"reason":"DisruptionBudget"}]}}"#;
        let (head, body) = match request.split(' ').nth(1).unwrap() {
            "/budget" => ("429 No\r\nretry-after: 10", budget),
            "/webhook" => ("429 No", r#"{"code":429,"message":"webhook"}"#),
            "/unavailable" => ("503 No\r\nretry-after: 99999999999", ""),
            _ => ("429 No\r\nretry-after: 2", ""),
        };
        vec![(0, response(head, body))]
    })
    .await;
    for (path, message, seconds) in [
        ("/budget", "budget", 0),
        ("/webhook", "webhook", 0),
        ("/throttled", "the server answered HTTP 429", 32),
        ("/unavailable", "the server answered HTTP 503", 60),
    ] {
        assert_eq!(call(&client, Method::POST, path).await, (message.into(), seconds));
    }
}

#[tokio::test]
async fn no_write_is_sent_after_the_fence_is_revoked() {
    let (listener, fence) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), LeaderFence::default());
    let config = Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    let client = connect(config, fence.clone()).unwrap();
    fence.revoke();
    assert_eq!(call(&client, Method::DELETE, "/a").await.0, "this process is no longer the leader");
}

#[tokio::test]
async fn an_error_does_not_include_a_body_that_is_not_a_kubernetes_status() {
    let client = client_for(|_| vec![(0, response("500 Oops", "private"))]).await;
    assert_eq!(call(&client, Method::GET, "/a").await.0, "the server answered HTTP 500");
}
