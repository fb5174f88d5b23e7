//! Parses kubeconfigs from Secrets. The author of a kubeconfig must not be able to run a command or read a
//! file in the controller's Pod.

use http::{HeaderValue, Uri};
use kube::{
    Config,
    config::{AuthInfo, Cluster, Context, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext},
};
use secrecy::ExposeSecret;

/// Reads the current context of an untrusted kubeconfig. An error never quotes the content.
pub(super) fn parse(content: &[u8]) -> Result<Config, String> {
    let text = std::str::from_utf8(content).map_err(|_| "it is not UTF-8 text")?;
    let kubeconfig = Kubeconfig::from_yaml(text.trim_start_matches('\u{feff}')).map_err(
        |_| "it is not a kubeconfig in YAML or JSON; check that it was base64-encoded exactly once",
    )?;
    let (cluster, user) = current_context(&kubeconfig)?;
    refuse_unsafe_fields(cluster, user)?;
    let rebuilt = single_context(inline_cluster(cluster)?, inline_user(user)?);
    Config::try_from(rebuilt).map_err(|_| "its certificate-authority-data is not PEM in base64".into())
}

fn current_context(kubeconfig: &Kubeconfig) -> Result<(&Cluster, &AuthInfo), &'static str> {
    let context = match (non_empty(kubeconfig.current_context.as_ref()), kubeconfig.contexts.as_slice()) {
        (Some(current), contexts) => contexts.iter().find(|context| context.name == current),
        (None, [only]) => Some(only),
        (None, _) => return Err("it has no current-context"),
    };
    let context = context
        .and_then(|named| named.context.as_ref())
        .ok_or("its current-context is not among its contexts")?;
    let cluster = kubeconfig.clusters.iter().find(|named| named.name == context.cluster);
    let user = kubeconfig.auth_infos.iter().find(|named| Some(&named.name) == context.user.as_ref());
    Ok((
        cluster
            .and_then(|named| named.cluster.as_ref())
            .ok_or("its context's cluster is not among its clusters")?,
        user.and_then(|named| named.auth_info.as_ref()).ok_or("its context's user is not among its users")?,
    ))
}

fn refuse_unsafe_fields(cluster: &Cluster, user: &AuthInfo) -> Result<(), String> {
    const RUNS_COMMAND: &str = "would run a command in the controller; use a token or a client certificate";
    const READS_FILE: &str = "would read a file in the controller's Pod; put the content in the kubeconfig";
    let has = |field: &Option<String>| non_empty(field.as_ref()).is_some();
    let fields = [
        ("exec", user.exec.is_some(), RUNS_COMMAND),
        ("auth-provider", user.auth_provider.is_some(), RUNS_COMMAND),
        ("tokenFile", has(&user.token_file), READS_FILE),
        ("client-certificate", has(&user.client_certificate), READS_FILE),
        ("client-key", has(&user.client_key), READS_FILE),
        ("certificate-authority", has(&cluster.certificate_authority), READS_FILE),
        (
            "proxy-url",
            has(&cluster.proxy_url),
            "would send the controller's requests through another host; remove it",
        ),
        (
            "insecure-skip-tls-verify",
            cluster.insecure_skip_tls_verify == Some(true),
            "would trust any server; use certificate-authority-data",
        ),
    ];
    fields
        .into_iter()
        .find(|(_, is_set, _)| *is_set)
        .map_or(Ok(()), |(field, _, why)| Err(format!("its {field} {why}")))
}

// `inline_cluster` and `inline_user` copy only the fields that are known to be safe. A field that a later
// version of kube adds is therefore dropped.
fn inline_cluster(cluster: &Cluster) -> Result<Cluster, &'static str> {
    let server = non_empty(cluster.server.as_ref());
    let url = server.as_ref().and_then(|server| server.parse::<Uri>().ok());
    if !url.is_some_and(|url| url.scheme_str() == Some("https") && url.query().is_none()) {
        return Err("its server is not an https:// address");
    }
    Ok(Cluster {
        server,
        certificate_authority_data: non_empty(cluster.certificate_authority_data.as_ref()),
        tls_server_name: non_empty(cluster.tls_server_name.as_ref()),
        ..Cluster::default()
    })
}

fn inline_user(user: &AuthInfo) -> Result<AuthInfo, &'static str> {
    let token =
        user.token.as_ref().map(|token| token.expose_secret().trim()).filter(|token| !token.is_empty());
    // kube panics on a token that cannot go in a header.
    if token.is_some_and(|token| HeaderValue::from_str(token).is_err()) {
        return Err("its token has a line break or a control character in it");
    }
    let client_certificate_data = non_empty(user.client_certificate_data.as_ref());
    if token.is_none() && client_certificate_data.is_none() {
        return Err("its user has neither a token nor client-certificate-data");
    }
    Ok(AuthInfo {
        token: token.map(Into::into),
        client_key_data: user.client_key_data.clone().filter(|_| client_certificate_data.is_some()),
        client_certificate_data,
        impersonate: user.impersonate.clone(),
        impersonate_groups: user.impersonate_groups.clone(),
        ..AuthInfo::default()
    })
}

fn single_context(cluster: Cluster, user: AuthInfo) -> Kubeconfig {
    let name = || String::from("only");
    let context = Context { cluster: name(), user: Some(name()), ..Context::default() };
    Kubeconfig {
        clusters: vec![NamedCluster { name: name(), cluster: Some(cluster), ..NamedCluster::default() }],
        auth_infos: vec![NamedAuthInfo { name: name(), auth_info: Some(user), ..NamedAuthInfo::default() }],
        contexts: vec![NamedContext { name: name(), context: Some(context), ..NamedContext::default() }],
        current_context: Some(name()),
        ..Kubeconfig::default()
    }
}

/// kubectl writes an unset field as the empty string.
fn non_empty(field: Option<&String>) -> Option<String> {
    field.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVER: &str = "server: 'https://127.0.0.1:6443'";
    const TOKEN: &str = "token: hunter2";

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "current-context: a\n\
             contexts: [{{name: b, context: {{cluster: c, user: other}}}}, {{name: a, context: {{cluster: c, user: u}}}}]\n\
             clusters: [{{name: c, cluster: {{{cluster}}}}}]\n\
             users: [{{name: u, user: {{{user}}}}}, {{name: other, user: {{exec: {{command: never}}}}}}]\n"
        )
    }

    #[test]
    fn accepts_inline_credentials_in_yaml_or_json_and_with_crlf_or_a_bom() {
        let plain = kubeconfig(SERVER, TOKEN);
        let json = r#"{"contexts": [{"name": "a", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:6443", "certificate-authority": ""}}],
            "users": [{"name": "u", "user": {"token": "hunter2\n"}}]}"#;
        for text in [&plain, &plain.replace('\n', "\r\n"), &format!("\u{feff}{plain}"), json] {
            let config = parse(text.as_bytes()).unwrap();
            assert_eq!(config.cluster_url, "https://127.0.0.1:6443/");
            assert_eq!(config.auth_info.token.unwrap().expose_secret(), "hunter2");
            assert!(config.auth_info.exec.is_none());
        }
    }

    #[test]
    fn a_refusal_names_the_field_and_never_quotes_the_token() {
        let user = |field: &str| kubeconfig(SERVER, &format!("{TOKEN}, {field}"));
        let cluster = |field: &str| kubeconfig(&format!("{SERVER}, {field}"), TOKEN);
        for (text, cause) in [
            (user("exec: {command: id}"), "exec would run a command"),
            (user("auth-provider: {name: gcp, config: {cmd-path: id}}"), "auth-provider would run a command"),
            (user("tokenFile: /file"), "tokenFile would read a file"),
            (user("client-certificate: /file"), "client-certificate would read a file"),
            (user("client-key: /file"), "client-key would read a file"),
            (cluster("certificate-authority: /file"), "certificate-authority would read a file"),
            (cluster("proxy-url: 'http://127.0.0.1:1'"), "proxy-url"),
            (cluster("insecure-skip-tls-verify: true"), "insecure-skip-tls-verify"),
            (cluster("certificate-authority-data: '!'"), "not PEM"),
            (kubeconfig("server: 'http://127.0.0.1'", TOKEN), "not an https"),
            (kubeconfig(SERVER, r#"token: "hunter2\nX: y""#), "line break"),
            (kubeconfig(SERVER, "username: u"), "neither a token"),
            (kubeconfig(SERVER, TOKEN).replace("current-context: a", ""), "no current-context"),
            (kubeconfig(SERVER, TOKEN).replace("user: u}", "user: x}"), "not among its users"),
            ("users: [{token: hunter2".into(), "not a kubeconfig"),
        ] {
            let refusal = parse(text.as_bytes()).unwrap_err();
            assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{cause}: {refusal}");
        }
    }
}
