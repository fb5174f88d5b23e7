//! The tags that link an instance to its infrastructure object. Existing instances keep their tags, so the
//! format must not change between releases.

use std::{collections::BTreeMap, fmt::Write};

use aws_lc_rs::digest::{SHA256, digest};
use machinist_actuator::{Instance, Launch, Listed, Report, Token};
use machinist_api::Name;

use crate::{Failure, FailureKind};

/// Reads and writes machinist's tags on one cloud. The field is the prefix of the tag keys.
#[derive(Clone, Copy)]
pub struct TagScheme(pub &'static str);

/// Tag keys and their values.
pub type Tags = BTreeMap<String, String>;

const TOKEN: &str = "instance-token";
const NAMESPACE: &str = "namespace";
const NAME: &str = "name";
const CLUSTER: &str = "cluster";
const CLUSTER_UID: &str = "cluster-uid";

impl TagScheme {
    /// The key of the tag that holds the instance token.
    pub fn token_key(self) -> String {
        self.key(TOKEN)
    }

    /// Returns machinist's tags and the user's tags for a new instance.
    pub fn for_launch(self, instance: &Instance, launch: &Launch, user_tags: &Tags) -> Result<Tags, Failure> {
        if let Some(key) = user_tags.keys().find(|key| key.to_ascii_lowercase().starts_with(self.0)) {
            let message = format!("the tag {key:?} uses the reserved prefix {}; rename the tag", self.0);
            return Err(Failure::new(FailureKind::Invalid, message));
        }
        let ours = [
            (TOKEN, Some(instance.token.to_string())),
            (NAMESPACE, Some(instance.name.namespace.clone())),
            (NAME, Some(instance.name.name.clone())),
            (CLUSTER, Some(instance.cluster.clone())),
            (CLUSTER_UID, launch.cluster_uid.clone()),
        ];
        let ours = ours.into_iter().filter_map(|(key, value)| Some((self.key(key), value?)));
        Ok(user_tags.clone().into_iter().chain(ours).collect())
    }

    /// Returns the object and the token that these tags name. Anyone can write tags, so the tags may be
    /// missing or invalid.
    pub fn owner(self, tags: &Tags) -> Option<(Name, Token)> {
        let name = format!("{}/{}", self.get(tags, NAMESPACE)?, self.get(tags, NAME)?).parse().ok()?;
        Some((name, Token::parse(self.get(tags, TOKEN)?)?))
    }

    /// Whether the tags have this instance's namespace, name and token.
    pub fn matches(self, tags: &Tags, instance: &Instance) -> bool {
        self.owner(tags).is_some_and(|(name, token)| name == instance.name && token == instance.token)
    }

    /// Builds the list entry for an instance that has these tags and was found in `scope`.
    pub fn to_listed(self, tags: &Tags, scope: &str, report: Report) -> Option<Listed> {
        let ((name, token), cluster) = (self.owner(tags)?, self.get(tags, CLUSTER)?.into());
        let provider_id = report.provider_id.clone();
        let instance = Instance { cluster, provider_id, ..Instance::new(name, token, scope.into()) };
        Some(Listed { instance, cluster_uid: self.get(tags, CLUSTER_UID).map(String::from), report })
    }

    /// The failure for an instance of ours whose tags were removed. The message says which tags to restore.
    pub fn missing_tags_failure(self, id: &str, instance: &Instance) -> Failure {
        let Instance { token, name: Name { namespace, name }, .. } = instance;
        let [token_key, namespace_key, name_key] = [TOKEN, NAMESPACE, NAME].map(|key| self.key(key));
        let tags = format!("{token_key}={token}, {namespace_key}={namespace} and {name_key}={name}");
        Failure::new(FailureKind::Denied, format!("{id} is not managed until you restore its tags {tags}"))
    }

    fn key(self, key: &str) -> String {
        format!("{}{key}", self.0)
    }

    /// Azure may return a key in a different letter case.
    fn get<'a>(self, tags: &'a Tags, key: &str) -> Option<&'a str> {
        let key = self.key(key);
        tags.get(&key)
            .or_else(|| Some(tags.iter().find(|it| it.0.eq_ignore_ascii_case(&key))?.1))
            .map(String::as_str)
    }
}

/// Returns 64 hexadecimal digits that are unique to this object and token. The fingerprint identifies
/// resources that cannot be tagged. Unlike tags, it is not inherited by a copy of the instance.
pub fn fingerprint(instance: &Instance) -> String {
    let hash = digest(&SHA256, format!("{} {}", instance.token, instance.name).as_bytes());
    hash.as_ref().iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
