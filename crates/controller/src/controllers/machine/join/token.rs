//! Bootstrap tokens. A token is valid while its Secret exists in the workload cluster's `kube-system`
//! namespace.

use std::{collections::BTreeMap, time::Duration};

use aws_lc_rs::rand::{SecureRandom, SystemRandom};
use k8s_openapi::{ByteString, api::core::v1::Secret, jiff::Timestamp};
use kube::{ResourceExt, api::ObjectMeta};
use machinist_api::{Name, Time, keys};
use machinist_runtime::{
    api::Precondition,
    error::{Error, Result},
};

use crate::workload::Connection;

const ID_LENGTH: usize = 6;
const SECRET_LENGTH: usize = 16;
/// kubeadm allows this group to join, and approves its certificate requests.
const GROUP: &str = "system:bootstrappers:kubeadm:default-node-token";

/// A token in the form `ID.SECRET`. It is a credential, so it does not implement `Debug`.
pub(super) struct Token(String);

impl Token {
    pub(super) fn random() -> Result<Self> {
        let (source, mut text) = (SystemRandom::new(), String::new());
        while text.len() < ID_LENGTH + SECRET_LENGTH {
            let mut bytes = [0; 256];
            source
                .fill(&mut bytes)
                .map_err(|_| Error::Failed("cannot get random numbers from the operating system".into()))?;
            text.extend(bytes.into_iter().filter(|byte| is_allowed(*byte)).map(char::from));
        }
        text.truncate(ID_LENGTH + SECRET_LENGTH);
        text.insert(ID_LENGTH, '.');
        Ok(Self(text))
    }

    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok()?;
        let (id, secret) = text.split_once('.')?;
        (is_part(id, ID_LENGTH) && is_part(secret, SECRET_LENGTH)).then(|| Self(text.into()))
    }

    pub(super) fn id(&self) -> &str {
        self.id_and_secret().0
    }

    pub(super) fn expose(&self) -> &str {
        &self.0
    }

    /// Creates or updates the token's Secret, so that the token is valid for `ttl` from now.
    pub(super) async fn create_or_renew(
        &self,
        connection: &Connection,
        machine: &Name,
        ttl: Duration,
    ) -> Result<()> {
        let (name, data) = (secret_name(self.id()), Some(self.data(machine, ttl)));
        match connection.secrets.get(&name).await? {
            Some(secret) if belongs_to(&secret, machine) => {
                connection.secrets.update(&secret, |secret| secret.data = data).await
            }
            Some(_) => Err(Error::Failed(format!(
                "the token ID {} is already used by another token; delete the Machine",
                self.id()
            ))),
            None => {
                let metadata = ObjectMeta {
                    namespace: Some(name.namespace),
                    name: Some(name.name),
                    annotations: Some(owner_annotations(machine)),
                    ..ObjectMeta::default()
                };
                let type_ = Some("bootstrap.kubernetes.io/token".into());
                connection.secrets.create_new(&Secret { metadata, type_, data, ..Secret::default() }).await
            }
        }
    }

    fn id_and_secret(&self) -> (&str, &str) {
        self.0.split_once('.').unwrap_or_default()
    }

    fn data(&self, machine: &Name, ttl: Duration) -> BTreeMap<String, ByteString> {
        let (now, (id, secret)) = (Timestamp::now(), self.id_and_secret());
        let entries = [
            ("token-id", id),
            ("token-secret", secret),
            ("expiration", &Time::from(now.checked_add(ttl).unwrap_or(now)).to_string()),
            ("usage-bootstrap-authentication", "true"),
            ("usage-bootstrap-signing", "true"),
            ("auth-extra-groups", GROUP),
            ("description", &format!("for Machine {machine}, from machinist")),
        ];
        entries.map(|(key, value)| (key.into(), ByteString(value.into()))).into()
    }
}

/// Deletes the token's Secret, but only if it was created for `machine`. The ID comes from an annotation that
/// anyone could have written.
pub(super) async fn revoke(connection: &Connection, id: &str, machine: &Name) -> Result<()> {
    if is_part(id, ID_LENGTH)
        && let Some(secret) = connection.secrets.get(&secret_name(id)).await?
        && belongs_to(&secret, machine)
    {
        connection.secrets.delete(&secret, Precondition::Uid).await?;
    }
    Ok(())
}

fn secret_name(id: &str) -> Name {
    Name::new("kube-system", format!("bootstrap-token-{id}"))
}

fn owner_annotations(machine: &Name) -> BTreeMap<String, String> {
    let annotations =
        [(keys::node::CLUSTER_NAMESPACE, &machine.namespace), (keys::node::MACHINE, &machine.name)];
    annotations.map(|(key, value)| (key.into(), value.clone())).into()
}

fn belongs_to(secret: &Secret, machine: &Name) -> bool {
    owner_annotations(machine).iter().all(|(key, value)| secret.annotations().get(key) == Some(value))
}

fn is_part(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(is_allowed)
}

fn is_allowed(byte: u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn tokens_are_well_formed_distinct_and_use_the_whole_alphabet() {
        let tokens: HashSet<_> = (0..500).map(|_| Token::random().unwrap().0).collect();
        assert_eq!(tokens.len(), 500);
        assert!(tokens.iter().all(|token| Token::parse(token.as_bytes()).is_some()));
        assert_eq!(tokens.iter().flat_map(|token| token.chars()).collect::<HashSet<_>>().len(), 37);
        for text in ["abcdef.0123456789abcde", "ABCDEF.0123456789abcdef", "../../.0123456789abcdef", ""] {
            assert!(Token::parse(text.as_bytes()).is_none(), "{text}");
        }
    }
}
