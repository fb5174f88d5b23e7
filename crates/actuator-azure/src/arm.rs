//! A client for Azure Resource Manager (ARM). It makes the calls for one resource group, within ARM's rate
//! limits.

use std::sync::Arc;

use http::{
    Method, Request, Response,
    header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, IF_NONE_MATCH},
};
use machinist_actuator::Error;
use machinist_actuator_cloud::{Failure, FailureKind, HttpClient, TokenBucket};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

use crate::{
    Azure, Identity,
    error::ApiError,
    identity::TokenSource,
    names::{ResourceGroup, ResourceType},
};

/// Protects against endless pagination. No resource group has enough resources to reach this limit.
const MAX_PAGES: usize = 200;
/// The Compute resource provider allows fewer writes than ARM does.
const WRITES_PER_SECOND: f64 = 500.0 / 60.0;

pub(crate) type HttpResponse = Response<Vec<u8>>;

/// The rate limits of one principal in one subscription.
pub(crate) struct RateLimits {
    reads: TokenBucket,
    /// Azure throttles list calls separately, and for a long time. That throttling must not delay the reads
    /// that confirm a deletion.
    lists: TokenBucket,
    writes: TokenBucket,
    deletes: TokenBucket,
}

impl Default for RateLimits {
    fn default() -> Self {
        let [writes, deletes] = [(); 2].map(|()| TokenBucket::new(200, WRITES_PER_SECOND));
        // `reads` and `lists` add up to ARM's read limit: a burst of 250, and 25 per second.
        Self { reads: TokenBucket::new(200, 20.0), lists: TokenBucket::new(50, 5.0), writes, deletes }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    value: Vec<T>,
    next_link: Option<String>,
}

pub(crate) struct ArmClient {
    pub resource_group: ResourceGroup,
    endpoint: Url,
    http: HttpClient,
    tokens: TokenSource,
    limits: Arc<RateLimits>,
}

impl ArmClient {
    pub(crate) fn new(
        azure: &Azure,
        resource_group: ResourceGroup,
        identity: &Identity,
    ) -> Result<Self, Error> {
        Ok(Self {
            endpoint: azure.endpoint.clone(),
            http: azure.http_client.clone(),
            tokens: TokenSource::new(azure, identity)?,
            limits: azure.limits.get(&format!("{} {}", resource_group.subscription, identity.principal())),
            resource_group,
        })
    }

    pub(crate) fn url(&self, path: &str, version: &str) -> Url {
        let mut url = self.endpoint.clone();
        url.set_path(&format!("{}{path}", self.endpoint.path().trim_end_matches('/')));
        url.query_pairs_mut().append_pair("api-version", version);
        url
    }

    /// Returns the URL that lists the resources of this type in the resource group. With `names`, returns the
    /// URL of one resource, or of an action on that resource.
    pub(crate) fn url_of(&self, resource_type: ResourceType, names: &[&str]) -> Url {
        let mut url = self.url(
            &format!("{}/providers/{}", self.resource_group.id(), resource_type.path),
            resource_type.version,
        );
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.extend(names);
        }
        url
    }

    /// Parses a link from a response. Rejects a link to another origin, which must not receive the access
    /// token.
    pub(crate) fn parse_link(&self, text: &str) -> Option<Url> {
        Url::parse(text).ok().filter(|url| url.origin() == self.endpoint.origin())
    }

    /// Reads one resource. Error messages start with "cannot `action`".
    pub(crate) async fn get<T: DeserializeOwned>(&self, action: &str, url: &Url) -> Result<T, ApiError> {
        let response = self.call(action, Method::GET, url, None).await?;
        serde_json::from_slice(response.body()).map_err(|error| {
            Failure::new(
                FailureKind::OutcomeUnknown,
                format!("cannot {action}: cannot parse the response: {error}"),
            )
            .into()
        })
    }

    /// Reads all pages of a list. Fails if any page fails.
    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        action: &str,
        mut url: Url,
    ) -> Result<Vec<T>, ApiError> {
        let (mut all, failure) =
            (Vec::new(), |cause| Failure::new(FailureKind::Temporary, format!("cannot {action}: {cause}")));
        for _ in 0..MAX_PAGES {
            let page: Page<T> = self.get(action, &url).await?;
            all.extend(page.value);
            let Some(next) = page.next_link.filter(|parse_link| !parse_link.is_empty()) else {
                return Ok(all);
            };
            url = self
                .parse_link(&next)
                .ok_or_else(|| failure("the link to the next page points to another host"))?;
        }
        Err(failure("the response has too many pages").into())
    }

    /// Sends one request. A `PUT` has `If-None-Match: *`, so it can create a resource but never update one.
    pub(crate) async fn call(
        &self,
        action: &str,
        method: Method,
        url: &Url,
        body: Option<&Value>,
    ) -> Result<HttpResponse, ApiError> {
        let token = self.tokens.current().await?;
        let RateLimits { reads, lists, writes, deletes } = &*self.limits;
        let (bucket, acquired) = match method {
            Method::GET if is_list(url) => (lists, lists.take(1).await),
            Method::GET => (reads, reads.take(1).await),
            Method::DELETE => (deletes, deletes.take(1).await),
            _ => (writes, writes.take_or_queue().await),
        };
        acquired?;

        let body = body.map(Value::to_string).unwrap_or_default();
        let mut request =
            Request::builder().uri(url.as_str()).header(AUTHORIZATION, format!("Bearer {}", token.secret()));
        if method == Method::PUT {
            request = request.header(IF_NONE_MATCH, "*").header(CONTENT_TYPE, "application/json");
        } else if method == Method::POST {
            request = request.header(CONTENT_LENGTH, body.len());
        }
        let failed = |failure: Failure| Failure {
            message: format!("cannot {action}: {}", failure.message),
            ..failure
        };
        let request = (request.method(method).body(body.into()))
            .map_err(|error| failed(Failure::new(FailureKind::Temporary, error.to_string())))?;
        let response = self.http.send(request).await.map_err(failed)?;
        if response.status().is_success() {
            return Ok(response);
        }
        let error = ApiError::parse(action, &response);
        error.pause().into_iter().for_each(|pause| bucket.pause(pause));
        Err(error)
    }
}

/// The path of a resource consists of pairs of a type and a name. The path of a list ends with a type.
fn is_list(url: &Url) -> bool {
    let segments = url.path_segments().into_iter().flatten();
    segments.skip_while(|segment| !segment.eq_ignore_ascii_case("subscriptions")).count() % 2 == 1
}
