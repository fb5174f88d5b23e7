//! The tags that tie an instance to its object. Once released, they are a stored format.

use std::{collections::BTreeMap, fmt::Write};

use machinist_actuator::{Instance, Launch, Listed, Report, Token};
use machinist_api::Name;
use ring::digest::{SHA256, digest};

use crate::{Failure, Fault};

/// The tags of one cloud, whose keys begin with this.
#[derive(Clone, Copy)]
pub struct Scheme(pub &'static str);

/// Keys and their values.
pub type Tags = BTreeMap<String, String>;

const TOKEN: &str = "instance-token";
const NAMESPACE: &str = "namespace";
const NAME: &str = "name";
const CLUSTER: &str = "cluster";
const CLUSTER_UID: &str = "cluster-uid";

impl Scheme {
    /// The key under which the token is.
    pub fn token_key(self) -> String {
        self.key(TOKEN)
    }

    /// Ours and the user's, for a new instance.
    pub fn for_launch(self, instance: &Instance, launch: &Launch, users: &Tags) -> Result<Tags, Failure> {
        if let Some(key) = users.keys().find(|key| key.to_ascii_lowercase().starts_with(self.0)) {
            let message = format!("the tag {key:?} begins with {}, which is the controller's own", self.0);
            return Err(Failure::new(Fault::Invalid, message));
        }
        let ours = [
            (TOKEN, Some(instance.token.to_string())),
            (NAMESPACE, Some(instance.name.namespace.clone())),
            (NAME, Some(instance.name.name.clone())),
            (CLUSTER, Some(instance.cluster.clone())),
            (CLUSTER_UID, launch.cluster_uid.clone()),
        ];
        let ours = ours.into_iter().filter_map(|(key, value)| Some((self.key(key), value?)));
        Ok(users.clone().into_iter().chain(ours).collect())
    }

    /// The object and the token that these tags name. Anyone can write tags, so they may name nothing valid.
    pub fn owner(self, tags: &Tags) -> Option<(Name, Token)> {
        let name = format!("{}/{}", self.get(tags, NAMESPACE)?, self.get(tags, NAME)?).parse().ok()?;
        Some((name, Token::parse(self.get(tags, TOKEN)?)?))
    }

    /// Whether they name this very instance.
    pub fn identify(self, tags: &Tags, instance: &Instance) -> bool {
        self.owner(tags).is_some_and(|(name, token)| name == instance.name && token == instance.token)
    }

    /// What they say of an instance that was found in `scope`.
    pub fn listed(self, tags: &Tags, scope: &str, report: Report) -> Option<Listed> {
        let ((name, token), cluster) = (self.owner(tags)?, self.get(tags, CLUSTER)?.into());
        let provider_id = report.provider_id.clone();
        let instance = Instance { cluster, provider_id, ..Instance::new(name, token, scope.into()) };
        Some(Listed { instance, cluster_uid: self.get(tags, CLUSTER_UID).map(String::from), report })
    }

    /// What a person must do for an instance of ours whose tags no longer say so.
    pub fn lost(self, id: &str, instance: &Instance) -> Failure {
        let Instance { token, name: Name { namespace, name }, .. } = instance;
        let [token_key, namespace_key, name_key] = [TOKEN, NAMESPACE, NAME].map(|key| self.key(key));
        let tags = format!("{token_key}={token}, {namespace_key}={namespace} and {name_key}={name}");
        Failure::new(Fault::Denied, format!("{id} is left alone until it has the tags {tags}"))
    }

    fn key(self, key: &str) -> String {
        format!("{}{key}", self.0)
    }

    /// Azure may give a key back in another case.
    fn get<'a>(self, tags: &'a Tags, key: &str) -> Option<&'a str> {
        let key = self.key(key);
        tags.get(&key)
            .or_else(|| Some(tags.iter().find(|it| it.0.eq_ignore_ascii_case(&key))?.1))
            .map(String::as_str)
    }
}

/// 64 hexadecimal digits that only this token of this object gives. They mark what cannot be tagged, and unlike tags
/// they are not passed on to a copy.
pub fn fingerprint(instance: &Instance) -> String {
    let hash = digest(&SHA256, format!("{} {}", instance.token, instance.name).as_bytes());
    hash.as_ref().iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
