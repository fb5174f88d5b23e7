//! Parses kubeconfigs from Secrets. The author of a kubeconfig must not be able to run a command or read a
//! file in the controller's Pod.

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Client, Config,
    config::{AuthInfo, Cluster, Kubeconfig},
};
use machinist_api::Name;
use machinist_runtime::{
    client::{
        self,
        kubeconfig::{CurrentContext, non_empty},
    },
    leader::LeaderFence,
};

use crate::secret;

/// Says why the controller would refuse the kubeconfig Secret of `cluster`. It sends no request, and an error
/// never quotes the content.
pub fn validate_kubeconfig_secret(cluster: &Name, found: &Secret) -> Result<(), String> {
    let name = super::secret_name(cluster);
    let content =
        secret::content(&name, Some(found), &cluster.name).map_err(|condition| condition.message)?;
    connect(&name, content, LeaderFence::default()).map(drop)
}

/// Builds a client from the kubeconfig in the Secret `name`. An error never quotes the content.
pub(super) fn connect(name: &Name, content: &[u8], fence: LeaderFence) -> Result<(Config, Client), String> {
    let connected = parse(content).and_then(|config| Ok((config.clone(), client::connect(config, fence)?)));
    connected.map_err(|why| format!("the kubeconfig in Secret {} is refused: {why}", name.name))
}

/// Reads the current context of an untrusted kubeconfig.
fn parse(mut content: &[u8]) -> Result<Config, String> {
    let mut kubeconfig = Kubeconfig::default();
    for document in serde_saphyr::read(&mut content) {
        let merged = kubeconfig.merge(document.map_err(|error| describe_syntax(&error))?);
        kubeconfig = merged.map_err(|_| "its YAML documents differ in kind or apiVersion")?;
    }
    if let (None, [only]) = (non_empty(kubeconfig.current_context.as_deref()), kubeconfig.contexts.as_slice())
    {
        kubeconfig.current_context = Some(only.name.clone());
    }
    let mut current = CurrentContext::of(&kubeconfig)?;
    let user = current.user.ok_or("its context's user is not among its users")?;
    refuse_unsafe_fields(&current.cluster, &user)?;
    (current.cluster, current.user) = (inline_cluster(current.cluster), Some(inline_user(user)));
    let config = current.into_config()?;
    let AuthInfo { token, username, client_certificate_data, .. } = &config.auth_info;
    if config.cluster_url.scheme_str() != Some("https") {
        Err("its server is not an https:// address".into())
    } else if token.is_none() && username.is_none() && client_certificate_data.is_none() {
        Err("its user has neither a token, client-certificate-data nor a username".into())
    } else {
        Ok(config)
    }
}

/// The parser's own message can quote the content, so only its position is used.
fn describe_syntax(error: &serde_saphyr::Error) -> String {
    match error.location().map(|it| (it.line(), it.column())) {
        None | Some((1, 1)) => {
            "it is not a kubeconfig in YAML or JSON; check that it was base64-encoded exactly once".into()
        }
        Some((line, column)) => format!(
            "it is not a kubeconfig in YAML or JSON: there is an error in line {line}, column {column}"
        ),
    }
}

fn refuse_unsafe_fields(cluster: &Cluster, user: &AuthInfo) -> Result<(), String> {
    const RUNS_COMMAND: &str = "would run a command in the controller; use a token or a client certificate";
    const READS_FILE: &str = "would read a file in the controller's Pod; put the content in the kubeconfig";
    let has = |field: &Option<String>| non_empty(field.as_deref()).is_some();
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
fn inline_cluster(cluster: Cluster) -> Cluster {
    Cluster {
        server: cluster.server,
        certificate_authority_data: cluster.certificate_authority_data,
        tls_server_name: cluster.tls_server_name,
        disable_compression: cluster.disable_compression,
        ..Cluster::default()
    }
}

fn inline_user(user: AuthInfo) -> AuthInfo {
    AuthInfo {
        token: user.token,
        username: user.username,
        password: user.password,
        client_certificate_data: user.client_certificate_data,
        client_key_data: user.client_key_data,
        impersonate: user.impersonate,
        impersonate_uid: user.impersonate_uid,
        impersonate_groups: user.impersonate_groups,
        impersonate_user_extra: user.impersonate_user_extra,
        ..AuthInfo::default()
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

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
    fn accepts_inline_credentials_in_yaml_or_json_and_with_crlf_a_bom_or_utf16() {
        let plain = kubeconfig(SERVER, TOKEN);
        let json = r#"{"contexts": [{"name": "a", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:6443", "certificate-authority": ""}}],
            "users": [{"name": "u", "user": {"token": "hunter2\n"}}]}"#;
        let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            &plain,
            &plain.replace('\n', "\r\n"),
            &format!("\u{feff}{plain}"),
            &format!("---\n{plain}---\n"),
            json,
        ];
        for content in texts.map(|text| text.as_bytes().to_vec()).into_iter().chain([utf16]) {
            let config = parse(&content).unwrap();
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
            (cluster("certificate-authority-data: '!'"), "certificate-authority-data is not base64"),
            (cluster("certificate-authority-data: aHVudGVyMg=="), "has no certificate in PEM"),
            (kubeconfig("server: 'http://127.0.0.1'", TOKEN), "not an https"),
            (kubeconfig(SERVER, r#"token: "hunter2\nX: y""#), "line break"),
            (kubeconfig(SERVER, "token: ''"), "neither a token"),
            (kubeconfig(SERVER, TOKEN).replace("current-context: a", ""), "no current-context"),
            (kubeconfig(SERVER, TOKEN).replace("user: u}", "user: x}"), "not among its users"),
            (kubeconfig(SERVER, "token: hunter2, as: [a"), "there is an error in line 4"),
            (kubeconfig(SERVER, TOKEN).replace("users:", "\tusers:"), "there is an error in line 4"),
            ("aHVudGVyMgo=".into(), "base64-encoded exactly once"),
        ] {
            let refusal = parse(text.as_bytes()).unwrap_err();
            assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{cause}: {refusal}");
        }
    }
}
