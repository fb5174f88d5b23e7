//! Counts the target's requests in the API server's audit log.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::Result;
use machinist_sandbox::User;
use machinist_testkit::{AuditEntry, AuditLog};

/// Together, these are longer than machinist delays a write. It updates a large Cluster's counts less often.
const QUIET_PERIOD: Duration = Duration::from_secs(3);
const QUIET_PERIOD_PER_MACHINE: Duration = Duration::from_millis(1);

pub(crate) struct RequestCounter {
    log: AuditLog,
    quiet_period: Duration,
}

#[derive(Default)]
pub(crate) struct RequestCounts {
    /// The keys are like `patch machines/status`, or `delete nodes (409)` for a request that failed.
    pub by_request: BTreeMap<String, usize>,
    pub writes: usize,
    pub reads: usize,
}

impl RequestCounter {
    pub(crate) fn open(log: &Path, machines_per_cluster: usize) -> Result<Self> {
        let quiet_period = QUIET_PERIOD + QUIET_PERIOD_PER_MACHINE * machines_per_cluster.try_into()?;
        Ok(Self { log: AuditLog::open(log, 0)?, quiet_period })
    }

    /// Waits until the target has stopped writing, and returns its requests since the last call.
    pub(crate) async fn until_quiet(&mut self) -> Result<RequestCounts> {
        let mut counts = RequestCounts::default();
        self.read_into(&mut counts)?;
        loop {
            let writes = counts.writes;
            tokio::time::sleep(self.quiet_period).await;
            self.read_into(&mut counts)?;
            if counts.writes == writes {
                return Ok(counts);
            }
        }
    }

    fn read_into(&mut self, counts: &mut RequestCounts) -> Result<()> {
        let user = User::Measured.name();
        self.log.read_new(user)?.iter().filter(|it| it.username() == user).for_each(|it| counts.add(it));
        Ok(())
    }
}

impl RequestCounts {
    fn add(&mut self, request: &AuditEntry) {
        *(if request.is_read() { &mut self.reads } else { &mut self.writes }) += 1;
        let code = request.status_code();
        let failure = if code < 400 { String::new() } else { format!(" ({code})") };
        let operation = if request.is_version_check() {
            format!("check the version of {}", request.resource())
        } else {
            request.operation()
        };
        *self.by_request.entry(operation + &failure).or_default() += 1;
    }
}
