//! The keys that sign a call: from a Secret, or from AWS's usual chain of sources.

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
use machinist_actuator_cloud::{Failure, Fault, Memo, Pace, Web, root_cause};

const RENEW_BEFORE_EXPIRY: Duration = Duration::from_mins(5);
/// Keys that do not expire may still be replaced in their file.
const REREAD: Duration = Duration::from_mins(1);

pub(crate) enum Keys {
    Given(Credentials),
    Own { web: Web, region: Region, current: Memo<Credentials> },
}

impl Keys {
    pub(crate) fn given(secret: &machinist_actuator::Credentials) -> Result<Self, Error> {
        let (id, key) = (secret.require("AWS_ACCESS_KEY_ID")?, secret.require("AWS_SECRET_ACCESS_KEY")?);
        let session = secret.get("AWS_SESSION_TOKEN");
        // These two go into headers, and the signer's own error would not say where they came from.
        if ![id].into_iter().chain(session).all(|text| text.bytes().all(|byte| byte.is_ascii_graphic())) {
            let name = &secret.secret().name;
            return Err(Error::Blocked(format!(
                "the key's ID or the token in Secret {name} is not one word"
            )));
        }
        Ok(Self::Given(Credentials::new(id, key, session.map(String::from), None, "Secret")))
    }

    pub(crate) fn own(web: Web, region: &str, pace: Pace) -> Self {
        Self::Own { web, region: Region::new(region.to_owned()), current: Memo::new(pace.poll) }
    }

    pub(crate) async fn current(&self) -> Result<Credentials, Failure> {
        match self {
            Self::Given(keys) => Ok(keys.clone()),
            Self::Own { web, region, current } => {
                current.get_expiring("", Box::pin(from_chain(web.clone(), region.clone())), lifetime).await
            }
        }
    }
}

async fn from_chain(web: Web, region: Region) -> Result<Credentials, Failure> {
    let client = http_client_fn(move |settings, _| {
        let timeout =
            settings.connect_timeout().zip(settings.read_timeout()).map(|(connect, read)| connect + read);
        SharedHttpConnector::new(Connector { web: web.clone(), timeout: timeout.unwrap_or(Duration::MAX) })
    });
    let config = ProviderConfig::without_region()
        .with_behavior_version(Some(BehaviorVersion::latest()))
        .with_http_client(client);
    let chain = DefaultCredentialsChain::builder().configure(config).region(region).build().await;
    chain.provide_credentials().await.map_err(|error| {
        Failure::new(
            Fault::Busy,
            format!("the controller has no credentials for AWS: {}", root_cause(&error)),
        )
    })
}

fn lifetime(keys: &Credentials) -> Duration {
    let left = keys.expiry().and_then(|expiry| expiry.duration_since(SystemTime::now()).ok());
    left.map_or(REREAD, |left| left.saturating_sub(RENEW_BEFORE_EXPIRY).max(REREAD.min(left / 2)))
}

/// Lends our HTTP client to the chain. Its own would bring a second library for cryptography.
#[derive(Debug)]
struct Connector {
    web: Web,
    timeout: Duration,
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (web, timeout) = (self.web.clone(), self.timeout);
        HttpConnectorFuture::new(async move {
            let request = request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
            let sent = web.send(request.map(|body| body.bytes().unwrap_or_default().to_vec()));
            let answer = tokio::time::timeout(timeout, sent)
                .await
                .map_err(|elapsed| ConnectorError::timeout(elapsed.into()))?
                .map_err(|failure| ConnectorError::io(failure.message.into()))?;
            HttpResponse::try_from(answer.map(Into::into))
                .map_err(|error| ConnectorError::other(error.into(), None))
        })
    }
}
