//! The flags and the setup of the Azure actuator.

use anyhow::{Error, Result};
use clap::{Args, builder::BoolishValueParser};
use machinist_actuator_azure::{Azure, Identity, PROVIDER_ID_COMMAND, PUBLIC_ENDPOINT};
use machinist_actuator_cloud::{HttpClient, Url, parse_endpoint};
use machinist_controller::Builtin;

use super::{enable, namespace_or_all};

#[derive(Args)]
#[group(skip)]
#[expect(clippy::struct_field_names, reason = "they are the names of the flags")]
pub(super) struct Flags {
    /// The namespaces that may use the controller's own Azure identity, separated by commas, or `*` for all
    /// [default: none]
    #[arg(long, env = "MACHINIST_AZURE_CREDENTIAL_NAMESPACES", value_name = "NAMES")]
    #[arg(value_delimiter = ',', value_parser = namespace_or_all)]
    azure_credential_namespaces: Vec<String>,

    /// Use the host's managed identity as the controller's own Azure identity. By default, the workload
    /// identity or client secret in the environment variables is used
    #[arg(long, env = "MACHINIST_AZURE_MANAGED_IDENTITY", value_parser = BoolishValueParser::new())]
    azure_managed_identity: bool,

    /// The URL of Azure Resource Manager
    #[arg(long, env = "MACHINIST_AZURE_ENDPOINT", value_name = "URL")]
    #[arg(default_value = PUBLIC_ENDPOINT, value_parser = parse_endpoint)]
    azure_endpoint: Url,
}

impl super::Flags {
    pub(crate) fn azure(&self, kind: Builtin) -> Result<Builtin> {
        let Flags { azure_credential_namespaces, azure_managed_identity, azure_endpoint } = &self.azure;
        let mut azure = Azure::new(HttpClient::new().map_err(Error::msg)?, azure_endpoint.clone());
        azure.identity = if *azure_managed_identity {
            Some(Identity::managed())
        } else {
            Identity::from_env().map_err(Error::msg)?
        };
        azure.poll_config = self.poll_config(azure.poll_config);
        Ok(enable(kind.with_provider_id_command(PROVIDER_ID_COMMAND), azure, azure_credential_namespaces))
    }
}
