use std::fmt;

use machinist_api::{Name, ProviderId};
use serde_json::Value;
use uuid::Uuid;

use crate::Error;

/// Which instance a call is about. An actuator touches an instance only if name and token both match its tags.
#[derive(Clone, Debug)]
pub struct Instance {
    /// The infrastructure object that describes it.
    pub name: Name,
    /// What tells it from every other instance that has had this name.
    pub token: Token,
    /// What [`Actuator::scope`](crate::Actuator::scope) said before it was created.
    pub scope: String,
    /// The Machine that it serves.
    pub machine: String,
    /// The Cluster that it joins.
    pub cluster: String,
    /// Whether an earlier call, perhaps by an earlier process, reported it running. Its creation is then long over,
    /// and cannot be why it is not found.
    pub has_run: bool,
    /// Whether an earlier call, perhaps by an earlier process, found it and reported it stopping or gone.
    pub removal_begun: bool,
    /// Whether its Node may still heartbeat. What it leaves behind is then not removed on an
    /// [inferred](crate::Report::is_inferred) absence.
    pub may_heartbeat: bool,
    /// The ID that an earlier call reported. It may help to find the instance, and never proves whose it is.
    pub provider_id: Option<ProviderId>,
}

impl Instance {
    /// One of which nothing else is known, not even its Machine.
    pub fn new(name: Name, token: Token, scope: String) -> Self {
        let (machine, cluster) = (String::new(), String::new());
        Self {
            name,
            token,
            scope,
            machine,
            cluster,
            has_run: false,
            removal_begun: false,
            may_heartbeat: false,
            provider_id: None,
        }
    }

    /// A name that is short enough for the hostname label, and distinct for objects of one name in two namespaces.
    pub fn host_name(&self) -> String {
        let stem: String = self.name.name.chars().take(57).collect();
        format!("{}-{:.5}", stem.trim_end_matches('.'), self.token.to_string())
    }

    /// Refuses to judge this instance from any scope but its own.
    pub fn require_scope(&self, current: &str) -> Result<(), Error> {
        if self.scope == current {
            return Ok(());
        }
        Err(Error::Blocked(format!(
            "the instance was created in {}, but this controller works in {current}; run it with its earlier settings",
            self.scope
        )))
    }
}

/// A random identity. It is a UUID, so it is safe in a path, a tag or a query wherever it was read from.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Token(Uuid);

impl Token {
    /// A token that nothing has had before.
    pub fn random() -> Self {
        Self(Uuid::new_v4())
    }

    /// Reads a stored token.
    pub fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What it takes to start an instance. It holds credentials, so it is not `Debug`.
#[derive(Clone, Default)]
pub struct Launch {
    /// The `spec` of the infrastructure object.
    pub spec: Value,
    /// The Machine's Kubernetes version.
    pub version: Option<String>,
    /// The content of the Machine's bootstrap Secret.
    pub bootstrap_data: Vec<u8>,
    /// How the controller reaches the cluster, if it can. Only for instances that cannot run bootstrap data.
    pub cluster_access: Option<kube::Config>,
    /// The UID of the cluster's `kube-system`, if it can be reached. It tells two clusters of one name apart.
    pub cluster_uid: Option<String>,
}

/// How to remove an instance.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Removal {
    /// Let it shut down.
    Graceful,
    /// Cut the power, where the actuator can. Where it cannot, this is the same as graceful.
    Forced,
}
