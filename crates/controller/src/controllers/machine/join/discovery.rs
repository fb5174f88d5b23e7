//! Finds the API server endpoint that a new Node joins, and the CA hashes with which the Node verifies that
//! server.

use std::{
    env,
    fmt::Write,
    net::{IpAddr, Ipv6Addr},
};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::Uri;
use kube::config::Kubeconfig;
use machinist_api::{Name, cluster::Endpoint, condition::reasons};
use machinist_runtime::error::Result;
use rustls_pki_types::{CertificateDer, pem::PemObject};
use webpki::EndEntityCert;

use super::Scope;
use crate::{
    reconcile::step::Step,
    workload::{ClusterInfo, Connection},
};

const CLUSTER_INFO: &str = "the cluster's ConfigMap kube-public/cluster-info";

#[derive(Debug, PartialEq)]
pub(super) struct Discovery {
    /// `HOST:PORT`. It has no character that is special to a shell or to YAML, except the brackets of an IPv6
    /// address.
    pub endpoint: String,
    /// One hash for each CA. The list is never empty.
    pub ca_hashes: Vec<String>,
}

struct Sources<'a> {
    /// The Cluster's `spec.controlPlaneEndpoint`.
    configured: Option<&'a Endpoint>,
    /// The kubeconfig in `cluster-info`.
    published: Option<&'a str>,
    /// The CAs that the controller itself trusts for this cluster, in DER.
    trusted: &'a [Vec<u8>],
    /// The address of the `kubernetes` Service, if the controller runs in a Pod.
    service_ip: Option<IpAddr>,
}

/// Never uses the address in the controller's own kubeconfig, because a Node may be unable to reach that
/// address.
pub(super) async fn find(
    scope: &mut Scope<'_>,
    connection: &Connection,
    for_kubeadm: bool,
) -> Result<Step<Discovery>> {
    // Drop the previous subscription only after subscribing again, so that the watch keeps running.
    let previous = scope.state.join.cluster_info.take();
    let subscription = connection.cluster_info.subscribe(&Name::of(&*scope.machine));
    drop(previous);
    let info = subscription.synced().await?.get(&ClusterInfo::name());
    subscription.add_keys([ClusterInfo::name().to_string()]);
    let sources = Sources {
        configured: scope.cluster.as_ref().and_then(|cluster| cluster.spec.control_plane_endpoint.as_ref()),
        published: info.as_ref().and_then(|info| info.valid()?.kubeconfig()),
        trusted: connection.config.root_cert.as_deref().unwrap_or_default(),
        service_ip: env::var("KUBERNETES_SERVICE_HOST").ok().and_then(|host| host.parse().ok()),
    };
    Ok(match sources.read(for_kubeadm) {
        Ok(found) => Step::Done(found),
        Err(why) => {
            scope.state.join.cluster_info = Some(subscription);
            Step::wait(reasons::WAITING_FOR_CLUSTER_INFO, why)
        }
    })
}

impl Sources<'_> {
    fn read(&self, for_kubeadm: bool) -> Result<Discovery, String> {
        if for_kubeadm && self.published.is_none() {
            return Err(format!(
                "kubeadm join needs {CLUSTER_INFO}, which is missing; if the cluster was not created by \
                 kubeadm, use dataTemplate"
            ));
        }
        let published = self.published.map(Kubeconfig::from_yaml).transpose();
        let published = published.map_err(|_| format!("{CLUSTER_INFO} holds no valid kubeconfig"))?;
        let cluster = published.and_then(|it| it.clusters.into_iter().next()?.cluster).unwrap_or_default();
        let ca_hashes = match cluster.certificate_authority_data {
            Some(data) => certificates(&data).and_then(|all| hashes(&all)),
            None => hashes(self.trusted),
        };
        Ok(Discovery {
            endpoint: self.endpoint(cluster.server.as_deref())?,
            ca_hashes: ca_hashes.ok_or(format!("{CLUSTER_INFO} holds no CA certificate that can be read"))?,
        })
    }

    fn endpoint(&self, server: Option<&str>) -> Result<String, String> {
        let configured =
            self.configured.and_then(|it| Some((it.host.clone()?, u16::try_from(it.port?).ok()?)));
        let published = server.and_then(|server| server.parse::<Uri>().ok());
        let published = published.and_then(|url| Some((url.host()?.into(), url.port_u16().unwrap_or(443))));
        let mut candidates = configured.into_iter().chain(published);
        let Some((host, port)) = candidates.find(|(host, port)| !self.is_service(host, *port)) else {
            return Err(format!(
                "set the Cluster's spec.controlPlaneEndpoint: neither it nor {CLUSTER_INFO} names an address \
                 other than the kubernetes Service's, which a new Node cannot reach"
            ));
        };
        let is_name = host.starts_with(|c: char| c.is_ascii_alphanumeric())
            && host.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_'));
        match host.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
            Ok(address) => Ok(format!("[{address}]:{port}")),
            Err(_) if is_name => Ok(format!("{host}:{port}")),
            Err(_) => Err(format!("the API server's host, {host:?}, is neither a name nor an IP address")),
        }
    }

    fn is_service(&self, host: &str, port: u16) -> bool {
        let host = host.trim_matches(['[', ']', '.']).to_ascii_lowercase();
        ["kubernetes", "kubernetes.default"].contains(&&*host)
            || format!("{host}.").starts_with("kubernetes.default.svc.")
            || port == 443 && self.service_ip.is_some_and(|service| host.parse() == Ok(service))
    }
}

fn certificates(data: &str) -> Option<Vec<Vec<u8>>> {
    let pem = BASE64_STANDARD.decode(data.trim()).ok()?;
    CertificateDer::pem_slice_iter(&pem).map(|it| Some(it.ok()?.to_vec())).collect()
}

/// Hashes each certificate's public key, in the format of kubeadm's `caCertHashes`.
fn hashes(certificates: &[Vec<u8>]) -> Option<Vec<String>> {
    let hash = |der: &Vec<u8>| {
        let der = CertificateDer::from(der.as_slice());
        let sum = digest(&SHA256, &EndEntityCert::try_from(&der).ok()?.subject_public_key_info());
        Some(sum.as_ref().iter().fold(String::from("sha256:"), |mut text, byte| {
            let _ = write!(text, "{byte:02x}");
            text
        }))
    };
    Some(certificates.iter().filter_map(hash).collect::<Vec<_>>()).filter(|all| !all.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_endpoint_comes_from_the_cluster_or_cluster_info_and_is_never_the_service() {
        let published = Some("https://published:6443");
        for (configured, server, expected) in [
            (Some("configured"), published, Ok("configured:443")),
            (None, published, Ok("published:6443")),
            (None, Some("https://published"), Ok("published:443")),
            (Some("fd00::1"), None, Ok("[fd00::1]:443")),
            (None, Some("https://[fd00::1]:6443"), Ok("[fd00::1]:6443")),
            (Some("kubernetes.example.com"), None, Ok("kubernetes.example.com:443")),
            (Some("kubernetes.default.svc"), published, Ok("published:6443")),
            (Some("Kubernetes.default.svc.cluster.local."), published, Ok("published:6443")),
            (Some("10.96.0.1"), published, Ok("published:6443")),
            (None, Some("https://10.96.0.1:443"), Err("set the Cluster's spec.controlPlaneEndpoint")),
            (None, None, Err("set the Cluster's spec.controlPlaneEndpoint")),
            (Some("a;reboot"), published, Err("neither a name nor an IP address")),
            (Some("https://configured"), published, Err("neither a name nor an IP address")),
            (Some("--help"), published, Err("neither a name nor an IP address")),
        ] {
            let configured = configured.map(|host| Endpoint { host: Some(host.into()), port: Some(443) });
            let sources = Sources {
                configured: configured.as_ref(),
                published: None,
                trusted: &[],
                service_ip: "10.96.0.1".parse().ok(),
            };
            match (sources.endpoint(server), expected) {
                (Err(why), Err(words)) => assert!(why.contains(words), "{why}"),
                (found, expected) => assert_eq!(found.as_deref().ok(), expected.ok()),
            }
        }
    }

    #[test]
    fn each_ca_is_pinned_by_the_hash_that_openssl_gives_its_public_key() {
        let pem = "\
-----BEGIN CERTIFICATE-----
MIIBbDCCAROgAwIBAgIUD8Cy50ZYC6AAMVnZtImChdLx4JswCgYIKoZIzj0EAwIw
DDEKMAgGA1UEAwwBazAeFw0yNjEyMjYxMjU1MDNaFw0yNjEyMjcxMjU1MDNaMAwx
CjAIBgNVBAMMAWswWTATBgcqhkjOPQIBBggqhkjOPQMBBwNCAASeFHIuRp3Ga5No
9+OdpOobzgjxdRJioDWbTsNNo48XGvxMfeK7PMRoEg/06AIajoBo4jZRrt0X5PMZ
QiB1NcKRo1MwUTAdBgNVHQ4EFgQUgQcdMADNnVYoIjn00cw9w7Ws8DQwHwYDVR0j
BBgwFoAUgQcdMADNnVYoIjn00cw9w7Ws8DQwDwYDVR0TAQH/BAUwAwEB/zAKBggq
hkjOPQQDAgNHADBEAiA8mwhx3V2b4vE3uxEAdh5igTZLrt42gTRnsmJmR2840wIg
TbeS7xVJG5XgbrBvwRBhgKusA2UyKdl63L26CjjFHJs=
-----END CERTIFICATE-----
";
        let hash = "sha256:9cc8a8fc1203bc8f105f95638284f428d767d5ab8aaadb39341bbb74667b5112";
        let found = |pem: &str| hashes(&certificates(&BASE64_STANDARD.encode(pem))?);
        assert_eq!(found(&pem.repeat(2)).unwrap(), [hash; 2]);
        assert_eq!(found("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"), None);
    }
}
