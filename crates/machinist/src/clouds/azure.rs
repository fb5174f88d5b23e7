use anyhow::{Error, Result};
use clap::{Args, builder::BoolishValueParser};
use machinist_actuator_azure::{Azure, Identity, PROVIDER_ID_COMMAND, PUBLIC_ENDPOINT};
use machinist_actuator_cloud::{HttpClient, Url, parse_endpoint};
use machinist_controller::Builtin;

use super::{namespace_or_all, switch_on};

#[derive(Args)]
#[group(skip)]
#[expect(clippy::struct_field_names, reason = "they are the names of the flags")]
pub(super) struct Flags {
    /// The namespaces that may use the controller's own identity in Azure, separated by commas, or `*` [default: none]
    #[arg(long, env = "MACHINIST_AZURE_CREDENTIAL_NAMESPACES", value_name = "NAMES")]
    #[arg(value_delimiter = ',', value_parser = namespace_or_all)]
    azure_credential_namespaces: Vec<String>,

    /// Have that be the managed identity of its host, and not the workload identity or secret in its environment
    #[arg(long, env = "MACHINIST_AZURE_MANAGED_IDENTITY", value_parser = BoolishValueParser::new())]
    azure_managed_identity: bool,

    /// Where Azure Resource Manager is
    #[arg(long, env = "MACHINIST_AZURE_ENDPOINT", value_name = "URL")]
    #[arg(default_value = PUBLIC_ENDPOINT, value_parser = parse_endpoint)]
    azure_endpoint: Url,
}

impl super::Flags {
    pub(crate) fn azure(&self, kind: Builtin) -> Result<Builtin> {
        let Flags { azure_credential_namespaces: trusted, azure_managed_identity, azure_endpoint } =
            &self.azure;
        let mut azure = Azure::new(HttpClient::new().map_err(Error::msg)?, azure_endpoint.clone());
        azure.identity = if *azure_managed_identity {
            Some(Identity::managed())
        } else {
            Identity::from_env().map_err(Error::msg)?
        };
        azure.poll_config = self.poll_config(azure.poll_config);
        Ok(switch_on(kind.with_provider_id_command(PROVIDER_ID_COMMAND), azure, trusted))
    }
}
