//! A client for Azure Resource Manager (ARM). It makes the calls for one resource group, within ARM's rate
//! limits.

use std::{sync::Arc, time::Duration};

use http::{
    Method, Request, Response,
    header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, IF_NONE_MATCH},
};
use machinist_actuator::Error;
use machinist_actuator_cloud::{Failure, FailureKind, HttpClient};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

use crate::{
    Azure, Identity,
    error::ApiError,
    identity::TokenSource,
    names::{ResourceGroup, ResourceType},
    rate_limits::{RateLimits, VmLimits},
};

/// Protects against endless pagination. No resource group has enough resources to reach this limit.
const MAX_PAGES: usize = 200;

pub(crate) type HttpResponse = Response<Vec<u8>>;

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
    poll_interval: Duration,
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
            poll_interval: azure.poll_config.interval,
            resource_group,
        })
    }

    pub(crate) fn new_vm_limits(&self) -> VmLimits {
        VmLimits::new(self.poll_interval)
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

    /// Reads a resource in the resource group. Returns `None` if Azure says that it does not exist.
    pub(crate) async fn find<T: DeserializeOwned>(
        &self,
        resource_type: ResourceType,
        name: &str,
    ) -> Result<Option<T>, ApiError> {
        match self.get(&format!("read {name}"), &self.url_of(resource_type, &[name])).await {
            Err(error) if error.not_found().is_some() => Ok(None),
            resource => resource.map(Some),
        }
    }

    /// Starts deleting a resource in the resource group.
    pub(crate) async fn delete(&self, resource_type: ResourceType, name: &str) -> Result<(), ApiError> {
        let url = self.url_of(resource_type, &[name]);
        self.call(&format!("delete {name}"), Method::DELETE, &url, None).await.map(drop)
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
            let Some(next) = page.next_link.filter(|link| !link.is_empty()) else {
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
        self.limits.acquire(&method, url).await?;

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
        let request = (request.method(method.clone()).body(body.into()))
            .map_err(|error| failed(Failure::new(FailureKind::Temporary, error.to_string())))?;
        let response = self.http.send(request).await.map_err(failed)?;
        if response.status().is_success() {
            return Ok(response);
        }
        let error = ApiError::parse(action, &response);
        if let Some(throttling) = error.throttling() {
            self.limits.pause(&method, url, throttling);
        }
        Err(error)
    }
}
