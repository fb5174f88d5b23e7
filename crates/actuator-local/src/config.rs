use std::{fs, io, path::PathBuf};

use kube::config::AuthInfo;
use machinist_api::{Name, ProviderId, local_machine::LocalMachineSpec};
use serde::{Deserialize, Serialize};

use crate::process::{Process, ignore_not_found, write_atomically};

const FILE: &str = "instance.json";

/// The configuration that the actuator writes for a new process. The directory's name (the token) and `owner`
/// identify the instance, as tags do in a cloud.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct InstanceConfig {
    pub owner: Name,
    pub provider_id: Option<ProviderId>,
    pub node_name: String,
    pub version: Option<String>,
    pub spec: LocalMachineSpec,
    pub access: ClientConfig,
}

impl InstanceConfig {
    pub(crate) fn read(process: &Process) -> io::Result<Option<Self>> {
        let content = ignore_not_found(fs::read(process.dir.join(FILE)))?;
        Ok(content.map(|content| serde_json::from_slice(&content)).transpose()?)
    }

    pub(crate) fn write(&self, process: &Process) -> io::Result<()> {
        write_atomically(&process.dir.join(FILE), &serde_json::to_vec(self)?)
    }
}

/// A Kubernetes client configuration in a form that can be serialized.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ClientConfig {
    server: String,
    server_name: Option<String>,
    proxy: Option<String>,
    roots: Option<Vec<Vec<u8>>>,
    roots_file: Option<PathBuf>,
    insecure: bool,
    user: AuthInfo,
}

impl From<&kube::Config> for ClientConfig {
    fn from(config: &kube::Config) -> Self {
        Self {
            server: config.cluster_url.to_string(),
            server_name: config.tls_server_name.clone(),
            proxy: config.proxy_url.as_ref().map(ToString::to_string),
            roots: config.root_cert.clone(),
            roots_file: config.root_cert_file.clone(),
            insecure: config.accept_invalid_certs,
            user: config.auth_info.clone(),
        }
    }
}

impl TryFrom<&ClientConfig> for kube::Config {
    type Error = http::uri::InvalidUri;

    fn try_from(access: &ClientConfig) -> Result<Self, Self::Error> {
        let mut config = Self::new(access.server.parse()?);
        config.tls_server_name.clone_from(&access.server_name);
        config.proxy_url = access.proxy.as_deref().map(str::parse).transpose()?;
        config.root_cert.clone_from(&access.roots);
        config.root_cert_file.clone_from(&access.roots_file);
        config.accept_invalid_certs = access.insecure;
        config.auth_info = access.user.clone();
        Ok(config)
    }
}
