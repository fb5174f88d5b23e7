//! The TLS settings of a client. kube's own are stricter than kubectl's in two ways: they refuse an X.509 version 1
//! client certificate, as MicroK8s issues, and a server certificate that is its own certificate authority.

use std::sync::Arc;

use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use kube::{Config, client::ConfigExt, config::AuthInfo};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        Resumption, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{CryptoProvider, aws_lc_rs::sign::any_supported_type},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::ExposeSecret;

use super::{
    kubeconfig::{certificates, read_field},
    proxy,
};
use crate::error::describe;

/// The size of a client's TLS session cache. A client talks to one API server and perhaps a proxy, and the default
/// size would take 14 KiB for each Cluster.
const SESSIONS: usize = 32;

pub(super) fn client_config(config: &Config) -> Result<ClientConfig, String> {
    let (identity, mut anonymous) = (identity(&config.auth_info)?, config.clone());
    // The rest of the user stays, because a credential plugin can return a certificate too.
    let user = &mut anonymous.auth_info;
    (user.client_certificate, user.client_certificate_data) = (None, None);
    (user.client_key, user.client_key_data) = (None, None);
    let mut tls = anonymous
        .rustls_client_config()
        .map_err(|error| format!("TLS cannot be set up: {}", describe(&error)))?;
    tls.resumption = Resumption::in_memory_sessions(SESSIONS);
    if let Some(identity) = identity {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    // In a Pod, kube reloads the certificate authority from its file.
    if let (Some(roots), None, false) =
        (&config.root_cert, &config.root_cert_file, config.accept_invalid_certs)
    {
        let verifier = Verifier::new(roots, tls.crypto_provider().clone())?;
        tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    }
    Ok(tls)
}

pub(super) fn connector(
    config: &Config,
    tls: ClientConfig,
    inner: proxy::Connector,
) -> Result<HttpsConnector<proxy::Connector>, String> {
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name.try_into().map_err(|_| "its tls-server-name is not a host name or an IP address")?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    Ok(builder.enable_http1().wrap_connector(inner))
}

/// The client certificate and its key. The certificate is not parsed, because only the server needs to understand it.
fn identity(user: &AuthInfo) -> Result<Option<CertifiedKey>, String> {
    let (data, file) = (user.client_certificate_data.as_deref(), user.client_certificate.as_deref());
    let Some((field, pem)) = read_field("client-certificate", data, file)? else { return Ok(None) };
    let chain = certificates(&field, &pem)?;

    let (data, file) =
        (user.client_key_data.as_ref().map(ExposeSecret::expose_secret), user.client_key.as_deref());
    let (field, pem) =
        read_field("client-key", data, file)?.ok_or("its user has a certificate, and no client-key-data")?;
    let key = PrivateKeyDer::from_pem_slice(&pem)
        .map_err(|_| format!("its {field} has no unencrypted private key in PEM"))?;
    let key = any_supported_type(&key).map_err(|_| {
        format!(
            "its {field} is not a supported key: RSA of 2048 to 8192 bits, ECDSA P-256 to P-521, or Ed25519"
        )
    })?;
    let is_match = chain
        .first()
        .zip(key.public_key())
        .is_none_or(|(certificate, public_key)| memchr::memmem::find(certificate, &public_key).is_some());
    if !is_match {
        return Err(format!("its {field} does not belong to its client certificate"));
    }
    Ok(Some(CertifiedKey::new(chain, key)))
}

/// Like the usual verifier, but a server may also present one of the trusted certificates itself.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    roots: Vec<CertificateDer<'static>>,
}

impl Verifier {
    fn new(roots: &[Vec<u8>], provider: Arc<CryptoProvider>) -> Result<Self, &'static str> {
        let (mut store, roots) = (RootCertStore::empty(), roots.iter().cloned().map(CertificateDer::from));
        store.add_parsable_certificates(roots.clone());
        let usual = WebPkiServerVerifier::builder_with_provider(store.into(), provider).build();
        Ok(Self {
            usual: usual.map_err(|_| "its certificate authority has no usable certificate")?,
            roots: roots.collect(),
        })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // webpki gives this error only after it has checked that the certificate has not expired.
            Err(Error::InvalidCertificate(CertificateError::Other(error)))
                if matches!(error.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
                    && self.roots.contains(certificate) =>
            {
                verify_server_name(&certificate.try_into()?, name).map(|()| ServerCertVerified::assertion())
            }
            result => result,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed_authority(expires: i32) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["api.example".into()]).unwrap();
        (params.is_ca, params.not_after) =
            (IsCa::Ca(BasicConstraints::Unconstrained), date_time_ymd(expires, 1, 1));
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().into()
    }

    fn verifier(roots: Vec<Vec<u8>>) -> Verifier {
        let mut config = Config::new("https://api.example".parse().unwrap());
        let roots = config.root_cert.insert(roots).clone();
        Verifier::new(&roots, client_config(&config).unwrap().crypto_provider().clone()).unwrap()
    }

    #[test]
    fn a_server_may_present_a_trusted_certificate_if_it_is_valid_for_the_name_and_the_time() {
        let [trusted, expired, unknown] = [4000, 2000, 4000].map(self_signed_authority);
        let verifier = verifier(vec![trusted.to_vec(), expired.to_vec()]);
        let accepts = |certificate, name: &'static str| {
            verifier
                .verify_server_cert(certificate, &[], &name.try_into().unwrap(), &[], UnixTime::now())
                .is_ok()
        };
        assert!(accepts(&trusted, "api.example"));
        assert!(!accepts(&trusted, "other.example"));
        assert!(!accepts(&expired, "api.example") && !accepts(&unknown, "api.example"));
    }

    #[test]
    fn a_certificate_authority_may_have_a_key_on_p521() {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512).unwrap();
        let authority = rcgen::CertifiedIssuer::self_signed(authority, key).unwrap();
        let server = CertificateParams::new(["api.example".into()]).unwrap();
        let server = server.signed_by(&KeyPair::generate().unwrap(), &authority).unwrap();
        let verifier = verifier(vec![authority.der().to_vec()]);
        let name = "api.example".try_into().unwrap();
        verifier.verify_server_cert(server.der(), &[], &name, &[], UnixTime::now()).unwrap();
    }
}
