//! The access keys that sign a call. They come from a Secret, or from the AWS default credentials chain.

use std::time::{Duration, SystemTime};

use aws_config::{
    BehaviorVersion, Region, default_provider::credentials::DefaultCredentialsChain,
    provider_config::ProviderConfig,
};
use aws_credential_types::{Credentials, provider::ProvideCredentials};
use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn},
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use machinist_actuator::Error;
use machinist_actuator_cloud::{Failure, FailureKind, HttpClient, PollConfig, TtlCache, root_cause};

const RENEW_BEFORE_EXPIRY: Duration = Duration::from_mins(5);
/// How often to reload keys that do not expire, because their file may change.
const RELOAD_INTERVAL: Duration = Duration::from_mins(1);

pub(crate) enum AccessKeys {
    FromSecret(Credentials),
    DefaultChain { http_client: HttpClient, region: Region, current: TtlCache<Credentials> },
}

impl AccessKeys {
    pub(crate) fn from_secret(secret: &machinist_actuator::Credentials) -> Result<Self, Error> {
        let (id, key) = (secret.require("AWS_ACCESS_KEY_ID")?, secret.require("AWS_SECRET_ACCESS_KEY")?);
        let session = secret.get("AWS_SESSION_TOKEN");
        // The key ID and the session token are sent in headers. The signer's own error for an invalid value
        // would not name the Secret.
        if ![id].into_iter().chain(session).all(|text| text.bytes().all(|byte| byte.is_ascii_graphic())) {
            let name = &secret.secret().name;
            return Err(Error::Blocked(format!(
                "AWS_ACCESS_KEY_ID and AWS_SESSION_TOKEN in Secret {name} must be ASCII without spaces"
            )));
        }
        Ok(Self::FromSecret(Credentials::new(id, key, session.map(String::from), None, "Secret")))
    }

    pub(crate) fn default_chain(http_client: HttpClient, region: &str, poll_config: PollConfig) -> Self {
        Self::DefaultChain {
            http_client,
            region: Region::new(region.to_owned()),
            current: TtlCache::new(poll_config.interval),
        }
    }

    pub(crate) async fn current(&self) -> Result<Credentials, Failure> {
        match self {
            Self::FromSecret(keys) => Ok(keys.clone()),
            Self::DefaultChain { http_client, region, current } => {
                current
                    .get_with_ttl("", Box::pin(from_chain(http_client.clone(), region.clone())), lifetime)
                    .await
            }
        }
    }
}

async fn from_chain(http_client: HttpClient, region: Region) -> Result<Credentials, Failure> {
    let client = http_client_fn(move |settings, _| {
        let timeout =
            settings.connect_timeout().zip(settings.read_timeout()).map(|(connect, read)| connect + read);
        SharedHttpConnector::new(Connector {
            http_client: http_client.clone(),
            timeout: timeout.unwrap_or(Duration::MAX),
        })
    });
    let config = ProviderConfig::without_region()
        .with_behavior_version(Some(BehaviorVersion::latest()))
        .with_http_client(client);
    let chain = DefaultCredentialsChain::builder().configure(config).region(region).build().await;
    chain.provide_credentials().await.map_err(|error| {
        Failure::new(
            FailureKind::Temporary,
            format!("the controller has no credentials for AWS: {}", root_cause(&error)),
        )
    })
}

fn lifetime(keys: &Credentials) -> Duration {
    let remaining = keys.expiry().and_then(|expiry| expiry.duration_since(SystemTime::now()).ok());
    remaining.map_or(RELOAD_INTERVAL, |remaining| {
        remaining.saturating_sub(RENEW_BEFORE_EXPIRY).max(RELOAD_INTERVAL.min(remaining / 2))
    })
}

/// Lets the credentials chain use machinist's HTTP client. The chain's default client would add a second
/// cryptography library.
#[derive(Debug)]
struct Connector {
    http_client: HttpClient,
    timeout: Duration,
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (http_client, timeout) = (self.http_client.clone(), self.timeout);
        HttpConnectorFuture::new(async move {
            let request = request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
            let sent = http_client.send(request.map(|body| body.bytes().unwrap_or_default().to_vec()));
            let response = tokio::time::timeout(timeout, sent)
                .await
                .map_err(|elapsed| ConnectorError::timeout(elapsed.into()))?
                .map_err(|failure| ConnectorError::io(failure.message.into()))?;
            HttpResponse::try_from(response.map(Into::into))
                .map_err(|error| ConnectorError::other(error.into(), None))
        })
    }
}
