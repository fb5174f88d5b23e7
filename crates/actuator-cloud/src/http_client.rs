use std::{error::Error, time::Duration};

use http::{Request, Response};
use reqwest::{Certificate, Client, ClientBuilder, redirect::Policy};
use url::{Host, Url};

use crate::{Failure, Fault};

/// Several times the longest page that either cloud sends: Azure's list of sizes.
const MAX_BODY: usize = 64 << 20;

/// An HTTP client that follows no redirect, which could take credentials elsewhere.
#[derive(Clone, Debug)]
pub struct Web(Client);

impl Web {
    /// It trusts the system's roots, and honours the usual variables for proxies.
    pub fn new() -> Result<Self, String> {
        Self::build(Client::builder())
    }

    /// For a stand-in on loopback: it trusts only this certificate, which is in PEM, and uses no proxy.
    pub fn trusting(root: &[u8]) -> Result<Self, String> {
        let root = Certificate::from_pem(root).map_err(|error| root_cause(&error))?;
        Self::build(Client::builder().tls_certs_only([root]).no_proxy())
    }

    fn build(builder: ClientBuilder) -> Result<Self, String> {
        // This fails only if there is one already.
        #[allow(deprecated, reason = "it is the provider that the Kubernetes client uses too")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = builder
            .user_agent(concat!("machinist/", env!("CARGO_PKG_VERSION")))
            .redirect(Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .timeout(Duration::from_secs(30))
            .build();
        client.map(Self).map_err(|error| format!("cannot set up TLS for a cloud: {}", root_cause(&error)))
    }

    /// For a library that makes calls of its own.
    pub fn client(&self) -> Client {
        self.0.clone()
    }

    /// Gives the whole answer, whatever its status.
    pub async fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>, Failure> {
        let host = request.uri().authority().map(ToString::to_string).unwrap_or_default();
        let failed = |error: reqwest::Error| {
            let fault = if error.is_connect() || error.is_builder() { Fault::Busy } else { Fault::Unsure };
            Failure::new(fault, format!("no answer from {host}: {}", root_cause(&error)))
        };
        let mut reply = self.0.execute(request.try_into().map_err(failed)?).await.map_err(failed)?;
        let mut answer = Response::new(Vec::new());
        *answer.status_mut() = reply.status();
        *answer.headers_mut() = std::mem::take(reply.headers_mut());
        while let Some(chunk) = reply.chunk().await.map_err(failed)? {
            if answer.body().len() + chunk.len() > MAX_BODY {
                return Err(Failure::new(Fault::Unsure, format!("the answer from {host} is too long")));
            }
            answer.body_mut().extend_from_slice(&chunk);
        }
        Ok(answer)
    }
}

/// The innermost of a chain of errors, which is the one that says what happened.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}

/// Reads the address of a cloud's API. Credentials and bootstrap data go there, so only loopback may do without TLS.
pub fn endpoint(text: &str) -> Result<Url, String> {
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
        return Err("an endpoint has no user, query or fragment".into());
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_needs_tls_unless_it_is_on_loopback() {
        for text in ["https://example.com", "https://example.com/a", "http://127.0.0.1:1", "http://[::1]:1"] {
            assert!(endpoint(text).is_ok(), "{text}");
        }
        for text in
            ["", "example.com", "http://example.com", "https://a:b@example.com", "https://example.com?a"]
        {
            assert!(endpoint(text).is_err(), "{text}");
        }
    }
}
