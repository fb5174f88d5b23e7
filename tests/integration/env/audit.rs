//! The controller's writes, as the API server recorded them.

use std::sync::Mutex;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use machinist_testkit::AuditLog;

use super::{TestEnv, eventually};

pub struct Write {
    pub at: Timestamp,
    /// Such as `patch machines/status worker`.
    pub what: String,
}

impl Write {
    /// A Cluster's counts follow its Machines after a delay, and one write serves many Machines.
    pub fn is_cluster_status(&self) -> bool {
        self.what.starts_with("patch clusters/status")
    }
}

pub fn now() -> Timestamp {
    Timestamp::now()
}

impl TestEnv {
    /// The audit log from the start of this test.
    pub(super) fn audit_log(&self) -> AuditLog {
        AuditLog::open(&self.kubectl.audit_log(), self.audit_offset).unwrap()
    }

    /// Every write that this test's controller has sent since `start`, including refused writes, oldest
    /// first.
    pub async fn writes_since(&self, start: Timestamp) -> Vec<Write> {
        // A request is logged before it is handled, and again, with its user, some time after it takes
        // effect.
        let mut log = self.audit_log();
        let entries = log.read_new(&self.namespace).unwrap();
        let (in_flight, read) = (log.in_flight().clone(), Mutex::new((log, entries)));
        eventually("the audit log to catch up", async || {
            let (log, entries) = &mut *read.lock().unwrap();
            entries.extend(log.read_new(&self.namespace).unwrap());
            if log.in_flight().is_disjoint(&in_flight) { Ok(()) } else { Err(format!("{in_flight:?}")) }
        })
        .await;

        let (_, entries) = read.into_inner().unwrap();
        let mut writes: Vec<_> = entries
            .iter()
            .filter(|entry| entry.impersonated_group() == Some(&self.namespace))
            .filter(|entry| entry.user_agent.starts_with("machinist/"))
            .map(|entry| {
                let mut what = entry.operation();
                // The name of a LateNodeWatch is random.
                if !what.ends_with("latenodewatches") {
                    what = format!("{what} {}", entry.name());
                }
                Write { at: entry.received_at().unwrap(), what }
            })
            .filter(|write| write.at >= start)
            .collect();
        writes.sort_by_key(|write| write.at);
        writes
    }

    /// Like [`writes_since`](Self::writes_since), without Events and the statuses of Clusters. Those are written
    /// asynchronously, so they have no fixed place in the order.
    pub async fn changes_since(&self, start: Timestamp) -> Vec<String> {
        let writes = self.writes_since(start).await.into_iter().filter(|write| !write.is_cluster_status());
        writes.map(|write| write.what).filter(|what| !what.starts_with("create events")).collect()
    }

    /// Waits for a long pause between two writes that contain `words`, and returns the number of such writes.
    pub async fn attempts_until_pause(
        &self,
        start: Timestamp,
        words: &str,
        is_long: fn(SignedDuration) -> bool,
    ) -> usize {
        eventually(&format!("a long pause between attempts to {words}"), async || {
            let writes = self.writes_since(start).await;
            let times: Vec<_> =
                writes.iter().filter(|write| write.what.contains(words)).map(|write| write.at).collect();
            let has_paused = times.windows(2).any(|pair| is_long(pair[1].duration_since(pair[0])));
            if has_paused { Ok(times.len()) } else { Err(format!("{times:?}")) }
        })
        .await
    }
}
