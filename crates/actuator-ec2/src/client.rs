//! Sends signed Query API calls to one region, within the account's rate limits.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use http::{Request, header::CONTENT_TYPE};
use machinist_actuator::Error;
use machinist_actuator_cloud::{Failure, FailureKind, HttpClient, PerAccount, TokenBucket, TtlCache};
use serde::de::DeserializeOwned;
use url::{Url, form_urlencoded::Serializer};

use crate::{Ec2, endpoint::resolve, error::ApiError, keys::AccessKeys, models};

const FORM_CONTENT_TYPE: &str = "application/x-www-form-urlencoded; charset=utf-8";
/// EC2's throttling errors do not say how long to wait.
const PAUSE_WHEN_THROTTLED: Duration = Duration::from_secs(1);

/// EC2's default rate limits for one account in one region.
pub(crate) struct RateLimits {
    describe: TokenBucket,
    run_instances: TokenBucket,
    terminate: TokenBucket,
    terminated_instances: TokenBucket,
}

impl Default for RateLimits {
    fn default() -> Self {
        Self {
            describe: TokenBucket::new(100, 20.0),
            run_instances: TokenBucket::new(5, 2.0),
            terminate: TokenBucket::new(100, 5.0),
            terminated_instances: TokenBucket::new(1000, 20.0),
        }
    }
}

/// An API action and its parameters. A query may hold bootstrap data, so it does not implement `Debug`.
pub(crate) struct Query {
    action: &'static str,
    pub parameters: Vec<(String, String)>,
}

impl Query {
    pub(crate) fn new(action: &'static str) -> Self {
        Self { action, parameters: Vec::new() }
    }

    pub(crate) fn set(&mut self, name: impl Into<String>, value: &(impl ToString + ?Sized)) -> &mut Self {
        self.parameters.push((name.into(), value.to_string()));
        self
    }

    pub(crate) fn set_some(&mut self, name: impl Into<String>, value: Option<impl ToString>) -> &mut Self {
        self.parameters.extend(value.map(|value| (name.into(), value.to_string())));
        self
    }

    pub(crate) fn set_list(&mut self, name: &str, values: impl IntoIterator<Item: ToString>) -> &mut Self {
        let numbered = (1..).zip(values).map(|(index, value)| (format!("{name}.{index}"), value.to_string()));
        self.parameters.extend(numbered);
        self
    }
}

struct Service {
    name: &'static str,
    version: &'static str,
    url: Url,
}

pub(crate) struct Ec2Client {
    http: HttpClient,
    region: String,
    ec2: Service,
    sts: Service,
    keys: AccessKeys,
    /// The scope of each access key ID.
    scopes: TtlCache<String>,
    limits: Arc<PerAccount<RateLimits>>,
}

impl Ec2Client {
    pub(crate) fn new(cloud: &Ec2, region: &str, keys: AccessKeys) -> Result<Self, Error> {
        let service =
            |name, version, custom| resolve(custom, name, region).map(|url| Service { name, version, url });
        Ok(Self {
            http: cloud.http_client.clone(),
            region: region.into(),
            ec2: service("ec2", "2016-11-15", cloud.endpoint.as_ref())?,
            sts: service("sts", "2011-06-15", cloud.sts_endpoint.as_ref())?,
            keys,
            scopes: TtlCache::new(cloud.poll_config.interval),
            limits: cloud.limits.clone(),
        })
    }

    /// Returns the account and the region. Objects store this value, so its format must not change.
    pub(crate) async fn scope(&self) -> Result<String, Failure> {
        let keys = self.keys.current().await?;
        let fetch = async {
            let response: models::CallerIdentity =
                self.send(&self.sts, &Query::new("GetCallerIdentity")).await?;
            Ok(format!("aws:{}:{}", response.result.account, self.region))
        };
        self.scopes.get(keys.access_key_id(), fetch).await.map_err(Failure::before_request)
    }

    pub(crate) async fn describe<T: DeserializeOwned>(&self, query: &Query) -> Result<T, ApiError> {
        let bucket = &self.limits.get(&self.scope().await?).describe;
        bucket.take(1).await?;
        self.send_rate_limited(bucket, query).await
    }

    /// The rate limit for launches is low, so a large scale-up must queue. A queued launch returns
    /// immediately, so that it does not block a reconcile.
    pub(crate) async fn run_instances(&self, query: &Query) -> Result<models::Reservation, ApiError> {
        let bucket = &self.limits.get(&self.scope().await?).run_instances;
        bucket.take_or_queue().await?;
        self.send_rate_limited(bucket, query).await
    }

    pub(crate) async fn terminate(
        &self,
        query: &Query,
        count: usize,
    ) -> Result<models::TerminateInstancesResponse, ApiError> {
        let limits = self.limits.get(&self.scope().await?);
        limits.terminated_instances.take(count).await?;
        limits.terminate.take(1).await?;
        self.send_rate_limited(&limits.terminate, query).await
    }

    async fn send_rate_limited<T: DeserializeOwned>(
        &self,
        bucket: &TokenBucket,
        query: &Query,
    ) -> Result<T, ApiError> {
        let response = self.send(&self.ec2, query).await;
        if response.as_ref().is_err_and(ApiError::is_throttling) {
            bucket.pause(PAUSE_WHEN_THROTTLED);
        }
        response
    }

    async fn send<T: DeserializeOwned>(&self, service: &Service, query: &Query) -> Result<T, ApiError> {
        let (action, keys) = (query.action, self.keys.current().await?);
        let request = self.signed_request(service, query, keys).map_err(|error| {
            Failure::new(FailureKind::Denied, format!("cannot sign the {action} request: {error}"))
        })?;
        let response = self
            .http
            .send(request)
            .await
            .map_err(|failure| Failure { message: format!("{action}: {}", failure.message), ..failure })?;
        let text = String::from_utf8_lossy(response.body());
        if !response.status().is_success() {
            return Err(ApiError::parse(action, response.status(), &text));
        }
        quick_xml::de::from_str(&text).map_err(|error| {
            Failure::new(FailureKind::OutcomeUnknown, format!("cannot parse the {action} response: {error}"))
                .into()
        })
    }

    fn signed_request(
        &self,
        service: &Service,
        query: &Query,
        keys: Credentials,
    ) -> Result<Request<Vec<u8>>, Box<dyn std::error::Error>> {
        let body = Serializer::new(String::new())
            .extend_pairs([("Action", query.action), ("Version", service.version)])
            .extend_pairs(&query.parameters)
            .finish();
        let identity = keys.into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(service.name)
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        let (url, headers) = (service.url.as_str(), [("content-type", FORM_CONTENT_TYPE)].into_iter());
        let signable = SignableRequest::new("POST", url, headers, SignableBody::Bytes(body.as_bytes()))?;
        let (signature, _) = sign(signable, &parameters.into())?.into_parts();
        let request = Request::post(url).header(CONTENT_TYPE, FORM_CONTENT_TYPE);
        Ok(signature.headers().fold(request, |it, (name, value)| it.header(name, value)).body(body.into())?)
    }
}
