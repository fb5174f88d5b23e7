//! Who we are to Azure, and the tokens that prove it.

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
use machinist_actuator_cloud::{Failure, Fault, Memo, root_cause};

use crate::Azure;

const TENANT: &str = "AZURE_TENANT_ID";
const CLIENT: &str = "AZURE_CLIENT_ID";
const SECRET: &str = "AZURE_CLIENT_SECRET";
const TOKEN_FILE: &str = "AZURE_FEDERATED_TOKEN_FILE";

const TIMEOUT: Duration = Duration::from_secs(30);
/// The library renews a token five minutes before its end, so one that it gives is good for this long.
const REUSE: Duration = Duration::from_mins(1);

/// A way to sign in.
#[derive(Clone)]
pub struct Identity {
    client: Option<String>,
    proof: Proof,
}

#[derive(Clone)]
enum Proof {
    Workload { tenant: String, token_file: PathBuf },
    Secret { tenant: String, secret: Secret },
    Managed,
}

impl Identity {
    /// What the usual variables say: a workload identity, or else a client secret, or else none.
    pub fn from_env() -> Result<Option<Self>, String> {
        let tenant = || variable(TENANT).ok_or(format!("credentials for Azure need {TENANT} too"));
        let proof = match (variable(TOKEN_FILE), variable(SECRET)) {
            (Some(file), _) => Proof::Workload { tenant: tenant()?, token_file: file.into() },
            (None, Some(secret)) => Proof::Secret { tenant: tenant()?, secret: secret.into() },
            (None, None) => return Ok(None),
        };
        let client = variable(CLIENT).ok_or(format!("credentials for Azure need {CLIENT} too"))?;
        Ok(Some(Self { client: Some(client), proof }))
    }

    /// That of the VM which we run on. `AZURE_CLIENT_ID` picks a user-assigned one.
    pub fn managed() -> Self {
        Self { client: variable(CLIENT), proof: Proof::Managed }
    }

    pub(crate) fn given(secret: &Credentials) -> Result<Self, Error> {
        let [tenant, client, secret] =
            [TENANT, CLIENT, SECRET].map(|key| secret.require(key).map(String::from));
        Ok(Self { proof: Proof::Secret { tenant: tenant?, secret: secret?.into() }, client: Some(client?) })
    }

    pub(crate) fn lacking() -> Error {
        let remedy = "name a Secret in spec.credentialsSecretName, or give the controller one";
        Error::Blocked(format!("the controller has no identity of its own in Azure; {remedy}"))
    }

    /// Azure counts calls for each of these.
    pub(crate) fn principal(&self) -> &str {
        self.client.as_deref().unwrap_or_default()
    }

    fn credential(&self, client_options: ClientOptions) -> azure_core::Result<Arc<dyn TokenCredential>> {
        let client_id = self.client.clone();
        Ok(match self.proof.clone() {
            Proof::Secret { tenant, secret } => {
                let options = Some(ClientSecretCredentialOptions { client_options });
                ClientSecretCredential::new(&tenant, client_id.unwrap_or_default(), secret, options)?
            }
            Proof::Workload { tenant, token_file } => {
                WorkloadIdentityCredential::new(Some(WorkloadIdentityCredentialOptions {
                    credential_options: ClientAssertionCredentialOptions { client_options },
                    client_id,
                    tenant_id: Some(tenant),
                    token_file_path: Some(token_file),
                }))?
            }
            Proof::Managed => {
                let user_assigned_id = client_id.map(UserAssignedId::ClientId);
                let options = ManagedIdentityCredentialOptions { user_assigned_id, client_options };
                ManagedIdentityCredential::new(Some(options))?
            }
        })
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Tokens for Resource Manager.
pub(crate) struct Tokens {
    credential: Arc<dyn TokenCredential>,
    audience: String,
    current: Memo<Secret>,
}

impl Tokens {
    pub(crate) fn new(azure: &Azure, identity: &Identity) -> Result<Self, Error> {
        let cloud = azure.authority.as_ref().map(|authority| {
            let mut cloud = CustomConfiguration::default();
            cloud.authority_host = authority.to_string();
            Arc::new(cloud.into())
        });
        let transport = Some(Transport::new(Arc::new(azure.web.client())));
        let options =
            ClientOptions { transport, cloud, retry: RetryOptions::none(), ..ClientOptions::default() };
        Ok(Self {
            credential: identity.credential(options).map_err(|error| Error::Blocked(complaint(&error)))?,
            audience: format!("{}/.default", azure.endpoint.origin().ascii_serialization()),
            current: Memo::new(azure.pace.poll),
        })
    }

    pub(crate) async fn current(&self) -> Result<Secret, Failure> {
        let fetch = async {
            match tokio::time::timeout(TIMEOUT, self.credential.get_token(&[&self.audience], None)).await {
                Ok(Ok(token)) => Ok(token.token),
                Ok(Err(error)) => Err(Failure::new(fault(&error), complaint(&error))),
                Err(_) => Err(Failure::new(Fault::Busy, "cannot sign in to Azure: no answer came")),
            }
        };
        self.current.get_expiring("", fetch, |_| REUSE).await
    }
}

fn fault(error: &azure_core::Error) -> Fault {
    let mut causes = std::iter::successors(error.source(), |error| (*error).source());
    let status = causes.find_map(|cause| cause.downcast_ref::<azure_core::Error>()?.http_status());
    if matches!(status.map(u16::from), Some(400..=403)) { Fault::Denied } else { Fault::Busy }
}

/// Without the trace and the time, which would change a Machine's status at every try.
fn complaint(error: &azure_core::Error) -> String {
    let cause = root_cause(error);
    format!("cannot sign in to Azure: {}", cause.split("Trace ID").next().unwrap_or_default().trim())
}
