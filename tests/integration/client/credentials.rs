//! Credentials and proxy settings that kubectl accepts.

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{KeyPair, PublicKeyData, SigningKey};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    sync::mpsc,
};

use crate::env::*;

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let length = match u16::try_from(content.len()).unwrap().to_be_bytes() {
        [0, short @ ..0x80] => vec![short],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [&[tag][..], &length, &content].concat()
}

/// A certificate for an administrator, signed by the sandbox's certificate authority. It is in X.509 version 1, as
/// MicroK8s issues, which rcgen cannot write.
fn version_1_certificate(key: &KeyPair) -> String {
    let sequence = |parts: &[&[u8]]| der(0x30, parts);
    let attribute = |id, value: &str| {
        der(0x31, &[&sequence(&[&der(6, &[&[0x55, 4, id]]), &der(12, &[value.as_bytes()])])])
    };
    let (common_name, organization) = (3, 10);
    let ecdsa_with_sha256 = sequence(&[&der(6, &[&[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2]])]);
    let signed = sequence(&[
        &der(2, &[&[1]]),
        &ecdsa_with_sha256,
        &sequence(&[&attribute(common_name, "sandbox")]),
        &sequence(&[&der(0x17, &[b"200101000000Z"]), &der(0x18, &[b"40000101000000Z"])]),
        &sequence(&[&attribute(common_name, "admin"), &attribute(organization, "system:masters")]),
        &key.subject_public_key_info(),
    ]);
    let authority =
        KeyPair::from_pem(&std::fs::read_to_string(sandbox_dir().join("ca.key")).unwrap()).unwrap();
    let certificate =
        sequence(&[&signed, &ecdsa_with_sha256, &der(3, &[&[0], &authority.sign(&signed).unwrap()])]);
    format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        BASE64_STANDARD.encode(certificate)
    )
}

/// A kubeconfig that kubectl accepts. It has a version 1 certificate for `key`, in base64 with a line break.
async fn kubeconfig_with_key(env: &TestEnv, key: &KeyPair) -> Value {
    let mut kubeconfig = env.kubeconfig();
    let mut certificate = BASE64_STANDARD.encode(version_1_certificate(key));
    certificate.insert(76, '\n');
    kubeconfig["users"][0]["user"]["client-certificate-data"] = json!(certificate);
    kubeconfig["users"][0]["user"]["client-key-data"] = json!(BASE64_STANDARD.encode(key.serialize_pem()));
    let file = env.file("kubeconfig", &kubeconfig);
    env.kubectl.run(&["--kubeconfig", file.to_str().unwrap(), "get", "machines"], "").await.unwrap();
    kubeconfig
}

#[tokio::test]
async fn version_1_certificate_and_wrapped_base64_work_as_in_kubectl() {
    let env = TestEnv::new().await;
    let mut kubeconfig = kubeconfig_with_key(&env, &KeyPair::generate().unwrap()).await;
    env.remote_cluster("c", &kubeconfig).await;
    env.local_machine("m", in_cluster("c")).await;
    env.until_available("m").await;

    kubeconfig["users"][0]["user"]["client-key-data"] =
        env.kubeconfig()["users"][0]["user"]["client-key-data"].take();
    env.set_kubeconfig("c", &kubeconfig).await;
    env.until_condition(
        CLUSTER,
        "c",
        "KubeconfigAccepted",
        "False/SecretRefused",
        "client-key-data does not belong",
    )
    .await;
}

#[tokio::test]
async fn every_type_of_client_key_works_as_in_kubectl() {
    let env = TestEnv::new().await;
    for (name, algorithm) in [
        ("p384", &rcgen::PKCS_ECDSA_P384_SHA384),
        ("p521", &rcgen::PKCS_ECDSA_P521_SHA512),
        ("ed25519", &rcgen::PKCS_ED25519),
        ("rsa", &rcgen::PKCS_RSA_SHA256),
    ] {
        let kubeconfig = kubeconfig_with_key(&env, &KeyPair::generate_for(algorithm).unwrap()).await;
        env.remote_cluster(name, &kubeconfig).await;
        env.running_machine(name, in_cluster(name)).await;
    }
}

/// Tunnels every `CONNECT` to `server`, and reports the head of each request.
async fn serve_as_proxy(listener: TcpListener, server: String, heads: mpsc::UnboundedSender<String>) {
    loop {
        let (mut client, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
        while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await.unwrap() > 0 {}
        drop(heads.send(head));
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        let mut server = TcpStream::connect(&server).await.unwrap();
        tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
    }
}

#[tokio::test]
async fn proxy_without_a_scheme_is_used_and_no_proxy_may_end_in_a_comma() {
    let (env, listener) =
        (TestEnv::without_controller().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let proxy = format!("me:p%40ss@{}", listener.local_addr().unwrap());
    let (mut kubeconfig, (sender, mut heads)) = (env.kubeconfig(), mpsc::unbounded_channel());
    let cluster = &mut kubeconfig["clusters"][0]["cluster"];
    tokio::spawn(serve_as_proxy(listener, cluster["server"].text().replace("https://", ""), sender));
    // Only the proxy is given this name, so nothing looks it up.
    (cluster["server"], cluster["tls-server-name"]) =
        (json!("https://workload.invalid:6443"), json!("127.0.0.1"));

    let _controller =
        env.spawn_command(env.command().env("HTTPS_PROXY", proxy).env("NO_PROXY", ".svc, 10.0.0.0/8,"));
    env.remote_cluster("c", &kubeconfig).await;
    env.running_machine("m", in_cluster("c")).await;
    assert!(!heads.is_empty());
    while let Ok(head) = heads.try_recv() {
        assert!(
            head.starts_with("CONNECT workload.invalid:6443 ")
                && head.contains(&BASE64_STANDARD.encode("me:p@ss")),
            "{head}"
        );
    }
}
