use std::{fs, path::Path};

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    PKCS_ECDSA_P256_SHA256,
};
use serde_json::json;

use crate::User;

/// Writes `ca.crt`, `ca.key`, `server.crt`, `server.key`, `accounts.key` and each user's kubeconfig into `dir`.
pub(crate) fn write(dir: &Path, port: u16) -> Result<()> {
    let mut ca = named("sandbox", Vec::new())?;
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(ca, new_key()?)?;
    let issue = |mut params: CertificateParams, purpose| -> Result<(String, String)> {
        params.extended_key_usages.push(purpose);
        let key = new_key()?;
        Ok((params.signed_by(&key, &ca)?.pem(), key.serialize_pem()))
    };

    for user in User::ALL {
        let mut params = named(user.name(), Vec::new())?;
        params.distinguished_name.push(DnType::OrganizationName, "system:masters");
        let (certificate, key) = issue(params, ExtendedKeyUsagePurpose::ClientAuth)?;
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user.name()}}],
            "clusters": [{"name": "sandbox", "cluster": {
                "server": format!("https://127.0.0.1:{port}"),
                "certificate-authority-data": STANDARD.encode(ca.pem()),
            }}],
            "users": [{"name": user.name(), "user": {
                "client-certificate-data": STANDARD.encode(certificate),
                "client-key-data": STANDARD.encode(key),
            }}],
        });
        fs::write(dir.join(user.kubeconfig()), serde_json::to_string_pretty(&kubeconfig)?)?;
    }
    let (server, server_key) =
        issue(named("kube-apiserver", vec!["127.0.0.1".into()])?, ExtendedKeyUsagePurpose::ServerAuth)?;
    let accounts = new_key()?;
    for (file, content) in [
        ("ca.crt", ca.pem()),
        ("ca.key", ca.key().serialize_pem()),
        ("server.crt", server),
        ("server.key", server_key),
        ("accounts.key", accounts.serialize_pem() + &accounts.public_key_pem()),
    ] {
        fs::write(dir.join(file), content)?;
    }
    Ok(())
}

/// The API server checks a certificate for every request. On the default curve that is a fifth of its work.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

fn named(name: &str, addresses: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(addresses)?;
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}
