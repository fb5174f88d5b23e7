//! Turns a kubeconfig into a client configuration, by kubectl's rules. kube's own conversion refuses some values of
//! `HTTPS_PROXY` and `NO_PROXY` that kubectl accepts.
//!
//! An error names the field, and never quotes its content.

use std::{env, fs};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri};
use kube::{
    Config,
    config::{AuthInfo, Cluster, Kubeconfig},
};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use secrecy::ExposeSecret;

use super::proxy;

/// What a kubeconfig's current context refers to.
pub struct CurrentContext {
    /// The cluster.
    pub cluster: Cluster,
    /// The user, or `None` if the kubeconfig does not have the context's user.
    pub user: Option<AuthInfo>,
    namespace: Option<String>,
}

impl CurrentContext {
    /// Looks up the current context.
    pub fn of(kubeconfig: &Kubeconfig) -> Result<Self, &'static str> {
        let name = non_empty(kubeconfig.current_context.as_deref()).ok_or("it has no current-context")?;
        let context = kubeconfig.contexts.iter().find(|named| named.name == name);
        let context = context
            .and_then(|named| named.context.as_ref())
            .ok_or("its current-context is not among its contexts")?;
        let cluster = kubeconfig.clusters.iter().find(|named| named.name == context.cluster);
        let user = kubeconfig.auth_infos.iter().find(|named| Some(&named.name) == context.user.as_ref());
        Ok(Self {
            cluster: cluster
                .and_then(|named| named.cluster.clone())
                .ok_or("its context's cluster is not among its clusters")?,
            user: user.and_then(|named| named.auth_info.clone()),
            namespace: context.namespace.clone(),
        })
    }

    /// Reads the files that the context names, and the proxy settings of the environment.
    pub fn into_config(self) -> Result<Config, String> {
        let (cluster, user) = (&self.cluster, usable_user(self.user.unwrap_or_default(), &self.cluster)?);
        let (roots, is_insecure) = (trusted_roots(cluster)?, cluster.insecure_skip_tls_verify == Some(true));
        let AuthInfo { client_certificate_data, client_certificate, token_file, username, .. } = &user;
        let has_credentials = user.token.is_some()
            || user.exec.is_some()
            || user.auth_provider.is_some()
            || [client_certificate_data, client_certificate, token_file, username]
                .iter()
                .any(|it| it.is_some());
        let mut config = Config::new(server_url(cluster, roots.is_some() || is_insecure || has_credentials)?);
        config.proxy_url = match non_empty(cluster.proxy_url.as_deref()) {
            Some(address) => Some(proxy::parse_address(address).ok_or("its proxy-url is not an address")?),
            None => proxy::from_environment(&config.cluster_url, |name| env::var(name).ok()),
        };
        config.default_namespace = non_empty(self.namespace.as_deref()).unwrap_or("default").into();
        config.tls_server_name = non_empty(cluster.tls_server_name.as_deref()).map(String::from);
        config.disable_compression = cluster.disable_compression == Some(true);
        (config.root_cert, config.accept_invalid_certs, config.auth_info) = (roots, is_insecure, user);
        Ok(config)
    }
}

/// kubectl writes an unset field as the empty string.
pub fn non_empty(field: Option<&str>) -> Option<&str> {
    field.map(str::trim).filter(|text| !text.is_empty())
}

/// kubectl uses plain HTTP for a server without a scheme. We do so only if there is nothing to protect.
fn server_url(cluster: &Cluster, needs_tls: bool) -> Result<Uri, &'static str> {
    let server = non_empty(cluster.server.as_deref()).ok_or("its cluster has no server")?;
    let scheme = match (server.contains("://"), needs_tls) {
        (true, _) => "",
        (false, true) => "https://",
        (false, false) => "http://",
    };
    let url = format!("{scheme}{server}").parse::<Uri>().ok();
    url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none())
        .ok_or("its server is not an https:// address")
}

/// Like Go, skips a certificate that cannot be parsed, if there is another.
fn trusted_roots(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>, String> {
    let (data, file) =
        (cluster.certificate_authority_data.as_deref(), cluster.certificate_authority.as_deref());
    let Some((field, pem)) = read_field("certificate-authority", data, file)? else { return Ok(None) };
    let mut roots = certificates(&field, &pem)?;
    roots.retain(|root| RootCertStore::empty().add(root.clone()).is_ok());
    if roots.is_empty() {
        return Err(format!("its {field} has no valid X.509 certificate"));
    }
    Ok(Some(roots.iter().map(|root| root.to_vec()).collect()))
}

fn usable_user(mut user: AuthInfo, cluster: &Cluster) -> Result<AuthInfo, &'static str> {
    user.token = non_empty(user.token.as_ref().map(ExposeSecret::expose_secret)).map(Into::into);
    // kube panics on a token that cannot go in a header.
    if user.token.as_ref().is_some_and(|token| HeaderValue::from_str(token.expose_secret()).is_err()) {
        return Err("its token has a line break or a control character in it");
    }
    let AuthInfo {
        username,
        token_file,
        client_certificate,
        client_certificate_data,
        impersonate,
        impersonate_uid,
        ..
    } = &mut user;
    for field in
        [username, token_file, client_certificate, client_certificate_data, impersonate, impersonate_uid]
    {
        field.take_if(|text| text.trim().is_empty());
    }
    if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(cluster.try_into().map_err(|_| "its certificate authority cannot be read")?);
    }
    Ok(user)
}

/// Reads a field that is either inline in base64, or names a file. Also returns the name of the field that was used.
pub(super) fn read_field(
    name: &str,
    data: Option<&str>,
    file: Option<&str>,
) -> Result<Option<(String, Vec<u8>)>, String> {
    if let Some(data) = non_empty(data) {
        let decoded = BASE64_STANDARD.decode(data.replace(char::is_whitespace, ""));
        return Ok(Some((
            format!("{name}-data"),
            decoded.map_err(|_| format!("its {name}-data is not base64"))?,
        )));
    }
    let read = |file| fs::read(file).map_err(|error| format!("its {name}, {file}, cannot be read: {error}"));
    Ok(non_empty(file).map(read).transpose()?.map(|content| (name.into(), content)))
}

/// Fails unless `pem` has at least one certificate.
pub(super) fn certificates(field: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem).flatten().collect();
    if found.is_empty() { Err(format!("its {field} has no certificate in PEM")) } else { Ok(found) }
}
