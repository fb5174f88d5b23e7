use std::{error::Error, time::Duration};

use http::{Request, Response};
use reqwest::{Certificate, Client, ClientBuilder, redirect::Policy};
use url::{Host, Url};

use crate::{Failure, FailureKind};

/// Several times the size of the largest response of either cloud, which is Azure's list of VM sizes.
const MAX_BODY_BYTES: usize = 64 << 20;

/// An HTTP client that does not follow redirects, because a redirect could send credentials to another host.
#[derive(Clone, Debug)]
pub struct HttpClient(Client);

impl HttpClient {
    /// Creates a client that trusts the system's root certificates, and uses the standard proxy environment
    /// variables.
    pub fn new() -> Result<Self, String> {
        Self::build(Client::builder())
    }

    /// Creates a client for a fake cloud on loopback. The client trusts only this PEM certificate, and uses
    /// no proxy.
    pub fn with_root_certificate(root: &[u8]) -> Result<Self, String> {
        let root = Certificate::from_pem(root).map_err(|error| root_cause(&error))?;
        Self::build(Client::builder().tls_certs_only([root]).no_proxy())
    }

    fn build(builder: ClientBuilder) -> Result<Self, String> {
        // This fails only if a default provider is already installed.
        #[allow(deprecated, reason = "it is the provider that the Kubernetes client uses too")]
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let client = builder
            .user_agent(concat!("machinist/", env!("CARGO_PKG_VERSION")))
            .redirect(Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .timeout(Duration::from_secs(30))
            .build();
        client
            .map(Self)
            .map_err(|error| format!("cannot set up TLS for the cloud API client: {}", root_cause(&error)))
    }

    /// Returns the underlying client, for a library that sends its own requests.
    pub fn inner(&self) -> Client {
        self.0.clone()
    }

    /// Sends a request and reads the whole response. An HTTP error status is not a failure.
    pub async fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>, Failure> {
        let host = request.uri().authority().map(ToString::to_string).unwrap_or_default();
        let to_failure = |error: reqwest::Error| {
            let kind = if error.is_connect() || error.is_builder() {
                FailureKind::Temporary
            } else {
                FailureKind::OutcomeUnknown
            };
            Failure::new(kind, format!("no response from {host}: {}", root_cause(&error)))
        };
        let mut incoming =
            self.0.execute(request.try_into().map_err(to_failure)?).await.map_err(to_failure)?;
        let mut response = Response::new(Vec::new());
        *response.status_mut() = incoming.status();
        *response.headers_mut() = std::mem::take(incoming.headers_mut());
        while let Some(chunk) = incoming.chunk().await.map_err(to_failure)? {
            if response.body().len() + chunk.len() > MAX_BODY_BYTES {
                return Err(Failure::new(
                    FailureKind::OutcomeUnknown,
                    format!("the response from {host} is too large"),
                ));
            }
            response.body_mut().extend_from_slice(&chunk);
        }
        Ok(response)
    }
}

/// Returns the message of the innermost error in a chain, which is the most specific message.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}

/// Parses the URL of a cloud's API. Credentials and bootstrap data are sent to this URL, so TLS is required
/// except on loopback.
pub fn parse_endpoint(text: &str) -> Result<Url, String> {
    let url =
        Url::parse(text).map_err(|error| format!("expected a URL such as https://example.com: {error}"))?;
    let is_loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    if !(url.scheme() == "https" || url.scheme() == "http" && is_loopback) {
        return Err("expected https://, or http:// with a loopback address".into());
    }
    if url.query().or(url.fragment()).or(url.password()).is_some() || !url.username().is_empty() {
        return Err("the URL must not contain a user name, password, query or fragment".into());
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_needs_tls_unless_it_is_on_loopback() {
        for text in ["https://example.com", "https://example.com/a", "http://127.0.0.1:1", "http://[::1]:1"] {
            assert!(parse_endpoint(text).is_ok(), "{text}");
        }
        for text in
            ["", "example.com", "http://example.com", "https://a:b@example.com", "https://example.com?a"]
        {
            assert!(parse_endpoint(text).is_err(), "{text}");
        }
    }
}
