//! Azure identities and their access tokens.

use std::{env, error::Error as _, path::PathBuf, sync::Arc, time::Duration};

use azure_core::{
    cloud::CustomConfiguration,
    credentials::{Secret, TokenCredential},
    http::{ClientOptions, RetryOptions, Transport},
};
use azure_identity::{
    ClientAssertionCredentialOptions, ClientSecretCredential, ClientSecretCredentialOptions,
    ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId, WorkloadIdentityCredential,
    WorkloadIdentityCredentialOptions,
};
use machinist_actuator::{Credentials, Error};
use machinist_actuator_cloud::{Failure, FailureKind, TtlCache, root_cause};

use crate::Azure;

const TENANT: &str = "AZURE_TENANT_ID";
const CLIENT: &str = "AZURE_CLIENT_ID";
const SECRET: &str = "AZURE_CLIENT_SECRET";
const TOKEN_FILE: &str = "AZURE_FEDERATED_TOKEN_FILE";

const TIMEOUT: Duration = Duration::from_secs(30);
/// How long a token is cached. The Azure SDK renews a token five minutes before it expires, so every token
/// that the SDK returns is valid for at least this long.
const TOKEN_TTL: Duration = Duration::from_mins(1);

/// An identity with which to sign in to Azure.
#[derive(Clone)]
pub struct Identity {
    client_id: Option<String>,
    method: AuthMethod,
}

#[derive(Clone)]
enum AuthMethod {
    Workload { tenant: String, token_file: PathBuf },
    Secret { tenant: String, secret: Secret },
    Managed,
}

impl Identity {
    /// Reads the standard `AZURE_*` environment variables. A workload identity takes precedence over a client
    /// secret. Returns `None` if neither is configured.
    pub fn from_env() -> Result<Option<Self>, String> {
        let tenant = || env_var(TENANT).ok_or(format!("the credentials for Azure also need {TENANT}"));
        let method = match (env_var(TOKEN_FILE), env_var(SECRET)) {
            (Some(file), _) => AuthMethod::Workload { tenant: tenant()?, token_file: file.into() },
            (None, Some(secret)) => AuthMethod::Secret { tenant: tenant()?, secret: secret.into() },
            (None, None) => return Ok(None),
        };
        let client = env_var(CLIENT).ok_or(format!("the credentials for Azure also need {CLIENT}"))?;
        Ok(Some(Self { client_id: Some(client), method }))
    }

    /// The managed identity of the VM that the controller runs on. `AZURE_CLIENT_ID` selects a user-assigned
    /// identity.
    pub fn managed() -> Self {
        Self { client_id: env_var(CLIENT), method: AuthMethod::Managed }
    }

    pub(crate) fn from_secret(secret: &Credentials) -> Result<Self, Error> {
        let [tenant, client, secret] =
            [TENANT, CLIENT, SECRET].map(|key| secret.require(key).map(String::from));
        Ok(Self {
            method: AuthMethod::Secret { tenant: tenant?, secret: secret?.into() },
            client_id: Some(client?),
        })
    }

    pub(crate) fn not_configured_error() -> Error {
        let advice = "name a Secret in spec.credentialsSecretName, or give the controller an identity";
        Error::Blocked(format!("the controller has no identity of its own in Azure; {advice}"))
    }

    /// Azure applies its rate limits to each principal separately.
    pub(crate) fn principal(&self) -> &str {
        self.client_id.as_deref().unwrap_or_default()
    }

    fn credential(&self, client_options: ClientOptions) -> azure_core::Result<Arc<dyn TokenCredential>> {
        let client_id = self.client_id.clone();
        Ok(match self.method.clone() {
            AuthMethod::Secret { tenant, secret } => {
                let options = Some(ClientSecretCredentialOptions { client_options });
                ClientSecretCredential::new(&tenant, client_id.unwrap_or_default(), secret, options)?
            }
            AuthMethod::Workload { tenant, token_file } => {
                WorkloadIdentityCredential::new(Some(WorkloadIdentityCredentialOptions {
                    credential_options: ClientAssertionCredentialOptions { client_options },
                    client_id,
                    tenant_id: Some(tenant),
                    token_file_path: Some(token_file),
                }))?
            }
            AuthMethod::Managed => {
                let user_assigned_id = client_id.map(UserAssignedId::ClientId);
                let options = ManagedIdentityCredentialOptions { user_assigned_id, client_options };
                ManagedIdentityCredential::new(Some(options))?
            }
        })
    }
}

fn env_var(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Provides access tokens for Azure Resource Manager.
pub(crate) struct TokenSource {
    credential: Arc<dyn TokenCredential>,
    audience: String,
    current: TtlCache<Secret>,
}

impl TokenSource {
    pub(crate) fn new(azure: &Azure, identity: &Identity) -> Result<Self, Error> {
        let cloud = azure.authority.as_ref().map(|authority| {
            let mut cloud = CustomConfiguration::default();
            cloud.authority_host = authority.to_string();
            Arc::new(cloud.into())
        });
        let transport = Some(Transport::new(Arc::new(azure.http_client.inner())));
        let options =
            ClientOptions { transport, cloud, retry: RetryOptions::none(), ..ClientOptions::default() };
        Ok(Self {
            credential: identity
                .credential(options)
                .map_err(|error| Error::Blocked(sign_in_message(&error)))?,
            audience: format!("{}/.default", azure.endpoint.origin().ascii_serialization()),
            current: TtlCache::new(azure.poll_config.interval),
        })
    }

    pub(crate) async fn current(&self) -> Result<Secret, Failure> {
        let fetch = async {
            match tokio::time::timeout(TIMEOUT, self.credential.get_token(&[&self.audience], None)).await {
                Ok(Ok(token)) => Ok(token.token),
                Ok(Err(error)) => Err(Failure::new(classify(&error), sign_in_message(&error))),
                Err(_) => Err(Failure::new(
                    FailureKind::Temporary,
                    "cannot sign in to Azure: the request timed out",
                )),
            }
        };
        self.current.get_with_ttl("", fetch, |_| TOKEN_TTL).await
    }
}

fn classify(error: &azure_core::Error) -> FailureKind {
    let mut causes = std::iter::successors(error.source(), |error| (*error).source());
    let status = causes.find_map(|cause| cause.downcast_ref::<azure_core::Error>()?.http_status());
    if matches!(status.map(u16::from), Some(400..=403)) {
        FailureKind::Denied
    } else {
        FailureKind::Temporary
    }
}

/// Omits the trace ID and the timestamp, which would change the Machine's status on every attempt.
fn sign_in_message(error: &azure_core::Error) -> String {
    let cause = root_cause(error);
    format!("cannot sign in to Azure: {}", cause.split("Trace ID").next().unwrap_or_default().trim())
}
