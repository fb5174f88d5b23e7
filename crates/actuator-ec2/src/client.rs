//! Signed Query calls to one region, within the account's rate limits.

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
use machinist_actuator_cloud::{Bucket, Commons, Failure, Fault, Memo, Web};
use serde::de::DeserializeOwned;
use url::{Url, form_urlencoded::Serializer};

use crate::{Ec2, endpoint::resolve, keys::Keys, refusal::Refusal, wire};

const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";
/// EC2 does not say how long to stay away.
const PAUSE_WHEN_THROTTLED: Duration = Duration::from_secs(1);

/// The default limits of an account in a region.
pub(crate) struct Limits {
    describe: Bucket,
    run: Bucket,
    terminate: Bucket,
    terminated_instances: Bucket,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            describe: Bucket::new(100, 20.0),
            run: Bucket::new(5, 2.0),
            terminate: Bucket::new(100, 5.0),
            terminated_instances: Bucket::new(1000, 20.0),
        }
    }
}

/// An action and its parameters. It may hold bootstrap data, so it is not `Debug`.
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

pub(crate) struct Client {
    web: Web,
    region: String,
    ec2: Service,
    sts: Service,
    keys: Keys,
    /// By the ID of the key that leads to each.
    scopes: Memo<String>,
    limits: Arc<Commons<Limits>>,
}

impl Client {
    pub(crate) fn new(cloud: &Ec2, region: &str, keys: Keys) -> Result<Self, Error> {
        let service =
            |name, version, setting| resolve(setting, name, region).map(|url| Service { name, version, url });
        Ok(Self {
            web: cloud.web.clone(),
            region: region.into(),
            ec2: service("ec2", "2016-11-15", cloud.endpoint.as_ref())?,
            sts: service("sts", "2011-06-15", cloud.sts_endpoint.as_ref())?,
            keys,
            scopes: Memo::new(cloud.pace.poll),
            limits: cloud.limits.clone(),
        })
    }

    /// The account and the region. Objects store it, so its form is fixed.
    pub(crate) async fn scope(&self) -> Result<String, Failure> {
        let keys = self.keys.current().await?;
        let ask = async {
            let answer: wire::CallerIdentity = self.send(&self.sts, &Query::new("GetCallerIdentity")).await?;
            Ok(format!("aws:{}:{}", answer.result.account, self.region))
        };
        self.scopes.get(keys.access_key_id(), ask).await.map_err(Failure::beforehand)
    }

    pub(crate) async fn describe<T: DeserializeOwned>(&self, query: &Query) -> Result<T, Refusal> {
        let bucket = &self.limits.of(&self.scope().await?).describe;
        bucket.take(1).await?;
        self.send_within(bucket, query).await
    }

    /// Launches are so few a second that a large group's have to queue, and must not hold up their passes.
    pub(crate) async fn run(&self, query: &Query) -> Result<wire::Reservation, Refusal> {
        let bucket = &self.limits.of(&self.scope().await?).run;
        bucket.take_or_queue().await?;
        self.send_within(bucket, query).await
    }

    pub(crate) async fn terminate(&self, query: &Query, count: usize) -> Result<wire::Termination, Refusal> {
        let limits = self.limits.of(&self.scope().await?);
        limits.terminated_instances.take(count).await?;
        limits.terminate.take(1).await?;
        self.send_within(&limits.terminate, query).await
    }

    async fn send_within<T: DeserializeOwned>(&self, bucket: &Bucket, query: &Query) -> Result<T, Refusal> {
        let answer = self.send(&self.ec2, query).await;
        if answer.as_ref().is_err_and(Refusal::is_throttling) {
            bucket.pause(PAUSE_WHEN_THROTTLED);
        }
        answer
    }

    async fn send<T: DeserializeOwned>(&self, service: &Service, query: &Query) -> Result<T, Refusal> {
        let (action, keys) = (query.action, self.keys.current().await?);
        let request = self
            .signed(service, query, keys)
            .map_err(|error| Failure::new(Fault::Denied, format!("{action} cannot be signed: {error}")))?;
        let answer = self
            .web
            .send(request)
            .await
            .map_err(|failure| Failure { message: format!("{action}: {}", failure.message), ..failure })?;
        let text = String::from_utf8_lossy(answer.body());
        if !answer.status().is_success() {
            return Err(Refusal::read(action, answer.status(), &text));
        }
        quick_xml::de::from_str(&text).map_err(|error| {
            Failure::new(Fault::Unsure, format!("the answer to {action} cannot be read: {error}")).into()
        })
    }

    fn signed(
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
        let (url, headers) = (service.url.as_str(), [("content-type", FORM)].into_iter());
        let signable = SignableRequest::new("POST", url, headers, SignableBody::Bytes(body.as_bytes()))?;
        let (signature, _) = sign(signable, &parameters.into())?.into_parts();
        let request = Request::post(url).header(CONTENT_TYPE, FORM);
        Ok(signature.headers().fold(request, |it, (name, value)| it.header(name, value)).body(body.into())?)
    }
}
