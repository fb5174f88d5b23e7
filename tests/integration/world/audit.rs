//! The controller's writes, as the API server recorded them.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Seek, SeekFrom},
};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Object, World, eventually};

pub struct Write {
    pub at: Timestamp,
    /// Such as `patch machines/status worker`.
    pub what: String,
}

pub fn now() -> Timestamp {
    Timestamp::now()
}

/// The IDs of the requests that have only their first entry.
fn unanswered(log: &str) -> HashSet<String> {
    let mut ids = HashSet::new();
    for line in log
        .split_inclusive('\n')
        .filter(|line| line.starts_with(r#"{"kind":"Event""#) && line.ends_with('\n'))
    {
        let id = line.split_once(r#""auditID":""#).unwrap().1.split('"').next().unwrap();
        if line.contains(r#""stage":"RequestReceived""#) {
            ids.insert(id.to_owned());
        } else {
            ids.remove(id);
        }
    }
    ids
}

impl World {
    /// Since this world began.
    pub(super) fn audit_log(&self) -> String {
        let mut log = File::open(self.kubectl.audit_log()).unwrap();
        log.seek(SeekFrom::Start(self.audit_offset)).unwrap();
        io::read_to_string(log).unwrap()
    }

    /// Every write that this world's controller has sent since `start`, refused ones too, oldest first.
    pub async fn writes_since(&self, start: Timestamp) -> Vec<Write> {
        // A request is logged before it is handled, and again, with its user, some time after it takes effect.
        let in_flight = unanswered(&self.audit_log());
        let log = eventually("the audit log to catch up", async || {
            let log = self.audit_log();
            if unanswered(&log).is_disjoint(&in_flight) { Ok(log) } else { Err(format!("{in_flight:?}")) }
        })
        .await;

        let ours = log.lines().filter(|line| line.contains(&self.namespace));
        let mut writes: Vec<_> = ours
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|entry| entry["impersonatedUser"]["groups"][0] == self.namespace)
            .filter(|entry| entry["userAgent"].text().starts_with("machinist/"))
            .map(|entry| {
                let [resource, part, name] =
                    ["resource", "subresource", "name"].map(|key| entry["objectRef"][key].text());
                let target = format!("{resource}/{part}");
                let what = format!("{} {} {name}", entry["verb"].text(), target.trim_end_matches('/'));
                Write { at: entry["requestReceivedTimestamp"].text().parse().unwrap(), what }
            })
            .filter(|write| write.at >= start)
            .collect();
        writes.sort_by_key(|write| write.at);
        writes
    }

    /// The same without Events, which are sent on the side and so have no place in the order.
    pub async fn changes_since(&self, start: Timestamp) -> Vec<String> {
        let writes = self.writes_since(start).await.into_iter().map(|write| write.what);
        writes.filter(|what| !what.starts_with("create events")).collect()
    }

    /// Waits for a long pause between two writes that have `words` in them, and returns how many there have been.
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
