//! Honours `Retry-After`. The request itself is repeated, so a reconcile keeps what it has done so far.

use std::time::Duration;

use http::{Request, Response, StatusCode, header::RETRY_AFTER};
use kube::{Client, client::Body, core::Status};
use tokio::time::{Instant, sleep};
use tower::service_fn;

use super::response::Content;
use crate::error::is_refused_by_budget;

/// A request is repeated at most this many times, and for at most this long. Then the caller gets the error.
const MAX_RETRIES: u32 = 15;
const MAX_TIME: Duration = Duration::from_mins(1);
/// The API server never asks for less.
const MIN_DELAY: Duration = Duration::from_secs(1);

/// The retries of one request.
pub(super) struct Retries {
    count: u32,
    began: Instant,
}

impl Retries {
    pub(super) fn new() -> Self {
        Self { count: 0, began: Instant::now() }
    }

    /// Waits for as long as a response asks. Returns whether to send the request again. The wait also follows the
    /// last attempt, because the caller may retry at once.
    pub(super) async fn wait(&mut self, delay: Duration) -> bool {
        tracing::debug!(?delay, "a request is throttled");
        sleep(delay.clamp(MIN_DELAY, MAX_TIME)).await;
        self.count += 1;
        self.count <= MAX_RETRIES && self.began.elapsed() < MAX_TIME
    }
}

/// A 429 is also how a PodDisruptionBudget or an admission webhook refuses a write. A budget names itself as the
/// cause, and a webhook sends no `Retry-After`.
pub(super) fn requested_delay(response: &Response<Content>, is_write: bool) -> Option<Duration> {
    let is_too_many = response.status() == StatusCode::TOO_MANY_REQUESTS;
    let (Content::Whole(body), true) = (response.body(), is_too_many || response.status().is_server_error())
    else {
        return None;
    };
    if serde_json::from_slice::<Status>(body).is_ok_and(|status| is_refused_by_budget(&status)) {
        return None;
    }
    let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    seconds.map(Duration::from_secs).or((is_too_many && !is_write).then_some(MIN_DELAY))
}

/// Wraps `client` so that it repeats a throttled request without limit. This is for requests at startup, where an
/// error would end the process.
pub fn without_throttling_errors(client: &Client) -> Client {
    let (namespace, client) = (client.default_namespace().to_owned(), client.clone());
    let call = move |request: Request<Body>| {
        let client = client.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect_bytes().await?;
            loop {
                let response = client.send(Request::from_parts(head.clone(), body.clone().into())).await?;
                if response.status() != StatusCode::TOO_MANY_REQUESTS {
                    return Ok::<_, kube::Error>(response);
                }
                tracing::warn!(path = head.uri.path(), "the API server is throttling requests; still trying");
                sleep(MIN_DELAY).await;
            }
        }
    };
    Client::new(service_fn(call), namespace)
}
