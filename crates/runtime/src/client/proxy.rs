//! Chooses a proxy from the environment by the rules of Go's HTTP client, and connects through it.

use std::{net::IpAddr, time::Duration};

use http::Uri;
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::TokioIo,
};
use ipnet::IpNet;
use kube::Config;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

/// A connection that leads to the API server. It is encrypted if the proxy itself uses TLS.
pub(super) type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;
pub(super) type Connector = BoxCloneSyncService<Uri, Stream, BoxError>;

/// Keeps a NAT gateway or a load balancer from dropping the connection of a quiet watch.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

pub(super) fn connector(config: &Config, tls: ClientConfig) -> Result<Connector, String> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(TCP_KEEPALIVE));
    let Some(url) = &config.proxy_url else {
        return Ok(Connector::new(tcp.map_response(Stream::Http).map_err(BoxError::from)));
    };
    let proxy = Matcher::builder().all(url.to_string()).build().intercept(&config.cluster_url);
    let proxy = proxy.filter(|it| !it.uri().scheme_str().is_some_and(|scheme| scheme.starts_with("socks4")));
    let proxy = proxy.ok_or("its proxy is not an http, https or socks5 address")?;
    if proxy.uri().scheme_str().is_some_and(|scheme| scheme.starts_with("socks5")) {
        let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return Ok(Connector::new(socks.map_response(Stream::Http).map_err(through_proxy)));
    }
    let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
    let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy.wrap_connector(tcp));
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    Ok(Connector::new(tunnel.map_err(through_proxy)))
}

/// Without this, "connection refused" would seem to be about the API server.
fn through_proxy(error: impl std::error::Error + 'static) -> BoxError {
    format!("cannot connect through the proxy: {}", crate::error::root_cause(&error)).into()
}

/// The proxy for `server`, according to `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`. `variable` reads the environment.
pub(super) fn from_environment(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<Uri> {
    let read = |name: &str| {
        [name.into(), name.to_ascii_lowercase()]
            .iter()
            .find_map(|it| variable(it).filter(|it| !it.is_empty()))
    };
    let (name, default_port) =
        if server.scheme_str() == Some("http") { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let proxy = read(name)?;
    let host = server.host()?.trim_matches(['[', ']']).to_ascii_lowercase();
    let port = server.port_u16().unwrap_or(default_port);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let exemptions = read("NO_PROXY").unwrap_or_default().to_ascii_lowercase();
    if is_loopback || exemptions.split(',').any(|entry| is_exempt(entry.trim(), &host, port)) {
        return None;
    }
    let parsed = parse_address(&proxy);
    if parsed.is_none() {
        tracing::warn!("{name} is ignored, because it is not the address of a proxy");
    }
    parsed
}

/// An address without a scheme is that of an HTTP proxy.
pub(super) fn parse_address(address: &str) -> Option<Uri> {
    let scheme = if address.contains("://") { "" } else { "http://" };
    format!("{scheme}{}", address.trim()).parse().ok()
}

/// Whether one entry of `NO_PROXY` matches. An entry that cannot be parsed matches nothing.
fn is_exempt(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry);
    match (address, name.strip_prefix("*.").or(name.strip_prefix('.'))) {
        _ if entry == "*" => true,
        (Some(address), _) => name.trim_matches(['[', ']']).parse() == Ok(address),
        (None, Some(domain)) => host.ends_with(&format!(".{domain}")),
        (None, None) => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(server: &str, environment: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| environment.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        from_environment(&server.parse().unwrap(), variable).map(|uri| uri.to_string())
    }

    #[test]
    fn the_variable_depends_on_the_scheme_and_needs_no_scheme_itself() {
        let environment =
            [("HTTPS_PROXY", ""), ("https_proxy", "me:secret@a:3128"), ("HTTP_PROXY", "socks5://b")];
        assert_eq!(proxy("https://api.example", &environment).unwrap(), "http://me:secret@a:3128/");
        assert_eq!(proxy("http://api.example", &environment).unwrap(), "socks5://b/");
        assert_eq!(proxy("https://api.example", &[("HTTPS_PROXY", "not an address")]), None);
    }

    #[test]
    fn no_proxy_matches_as_in_go() {
        for (no_proxy, server, is_direct) in [
            ("", "localhost", true),
            ("", "127.0.0.2", true),
            ("", "[::1]", true),
            ("other,", "api.example", false),
            (" ,,other , API.example,", "api.example", true),
            ("example", "api.example", true),
            ("ample", "api.example", false),
            (".example", "api.example", true),
            ("*.example", "api.example", true),
            (".api.example", "api.example", false),
            ("api.example:6443", "api.example:6443", true),
            ("api.example:443", "api.example:6443", false),
            ("api.example:443", "api.example", true),
            ("*", "192.0.2.1", true),
            ("10.0.0.0/33,192.0.2.0/24", "192.0.2.1", true),
            ("192.0.2.1:6443", "192.0.2.1:6443", true),
            ("2.1", "192.0.2.1", false),
            ("2001:db8::1", "[2001:db8::1]:6443", true),
            ("[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
        ] {
            let found = proxy(&format!("https://{server}"), &[("HTTPS_PROXY", "p"), ("no_proxy", no_proxy)]);
            assert_eq!(found.is_none(), is_direct, "{no_proxy:?} and {server}");
        }
    }
}
