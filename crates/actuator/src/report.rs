use machinist_api::{ProviderId, machine::Address};

use crate::Instance;

/// Where an instance is in its life.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum State {
    /// Not running yet.
    Pending,
    /// Running, and known by a provider ID.
    Running,
    /// It exists and does not run, but could be started again.
    Stopped,
    /// On its way out. It may still be running Pods.
    Stopping,
    /// Gone for good. Unless that [is inferred](Report::is_inferred), its Node is deleted at once.
    Gone,
    /// Nothing was found, and the actuator cannot tell whether anything runs. The caller asks again later.
    Absent,
}

/// What an actuator knows of an instance.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// Where it is in its life.
    pub state: State,
    /// Whether it counts as [gone](State::Gone) only because lookups have not found it. The controller believes that
    /// only once its Node has stopped heartbeating.
    pub is_inferred: bool,
    /// What it is waiting for, in words for the Machine's status.
    pub detail: String,
    /// The ID that its Node has or will have, as soon as that is known.
    pub provider_id: Option<ProviderId>,
    /// The name under which it registers its Node, if the actuator is certain of it. That finds a Node with no ID.
    pub node_name: Option<String>,
    /// Its addresses.
    pub addresses: Vec<Address>,
    /// Where it was placed.
    pub failure_domain: Option<String>,
    /// Whether the cloud may take it back.
    pub interruptible: bool,
}

/// An instance that a search by tags turned up.
#[derive(Clone, Debug)]
pub struct Listed {
    /// What its tags say it is.
    pub instance: Instance,
    /// The [`cluster_uid`](crate::Launch::cluster_uid) that it was launched with.
    pub cluster_uid: Option<String>,
    /// What the search showed of it.
    pub report: Report,
}

impl Report {
    /// A report of nothing but a state.
    pub fn new(state: State, detail: impl Into<String>) -> Self {
        Self {
            state,
            is_inferred: false,
            detail: detail.into(),
            provider_id: None,
            node_name: None,
            addresses: Vec::new(),
            failure_domain: None,
            interruptible: false,
        }
    }
}
