//! Notices that no controller is running. Leases are read at intervals, because they change every few seconds.

use std::time::{Duration, Instant};

use machinist_api::{Cluster, Name};
use tokio::time::timeout;

use super::progress::Message;
use crate::{connection::Connection, status::controller_of};

const INTERVAL: Duration = Duration::from_secs(10);
/// The progress is not printed during a read, so the read must be short.
const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct ControllerCheck {
    read_at: Option<Instant>,
    hold: Option<Message>,
}

impl ControllerCheck {
    /// Returns a message if the controller's Lease is not held. Returns `None` if it is held, if there is no
    /// Lease, or if Leases cannot be read.
    pub(super) async fn hold(&mut self, connection: &Connection, cluster: &Name) -> Option<Message> {
        if self.read_at.is_none_or(|at| at.elapsed() >= INTERVAL) {
            let read = timeout(TIMEOUT, controller_of::<Cluster>(connection, cluster));
            let why = read.await.ok().and_then(|it| it.not_running);
            self.hold =
                why.map(|why| Message::new("NoController", format!("no controller is running: {why}")));
            self.read_at = Some(Instant::now());
        }
        self.hold.clone()
    }
}
