//! The contender's requests, as the API server recorded them.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
    time::Duration,
};

use anyhow::Result;
use machinist_sandbox::User;
use serde::Deserialize;

/// Longer than any manager puts a write off for.
const QUIET: Duration = Duration::from_secs(3);

pub(crate) struct Audit {
    log: BufReader<File>,
    /// The API server may be in the middle of it.
    line: String,
}

/// How many requests of each sort there were, such as `patch machines/status`, or `delete nodes (409)` if refused.
#[derive(Default)]
pub(crate) struct Tally {
    pub sorts: BTreeMap<String, usize>,
    pub writes: usize,
    pub reads: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    verb: String,
    user: Caller,
    object_ref: Target,
    response_status: Answer,
}

#[derive(Default, Deserialize)]
struct Caller {
    username: Option<String>,
}

#[derive(Default, Deserialize)]
struct Target {
    resource: Option<String>,
    subresource: Option<String>,
}

#[derive(Default, Deserialize)]
struct Answer {
    code: u16,
}

impl Audit {
    pub(crate) fn open(log: &Path) -> Result<Self> {
        Ok(Self { log: BufReader::new(File::open(log)?), line: String::new() })
    }

    /// Waits until the contender has stopped writing, and returns its requests since the last call.
    pub(crate) async fn until_quiet(&mut self) -> Result<Tally> {
        let mut tally = Tally::default();
        self.read_into(&mut tally)?;
        loop {
            let writes = tally.writes;
            tokio::time::sleep(QUIET).await;
            self.read_into(&mut tally)?;
            if tally.writes == writes {
                return Ok(tally);
            }
        }
    }

    fn read_into(&mut self, tally: &mut Tally) -> Result<()> {
        while self.log.read_line(&mut self.line)? > 0 && self.line.ends_with('\n') {
            let request: Request = serde_json::from_str(&std::mem::take(&mut self.line))?;
            if request.user.username.as_deref() == Some(User::Measured.name()) {
                tally.count(request);
            }
        }
        Ok(())
    }
}

impl Tally {
    fn count(&mut self, Request { verb, object_ref, response_status: Answer { code }, .. }: Request) {
        let is_read = matches!(&*verb, "get" | "list" | "watch");
        *(if is_read { &mut self.reads } else { &mut self.writes }) += 1;
        let resource = object_ref.resource.unwrap_or("a path".into());
        let part = object_ref.subresource.map(|part| format!("/{part}")).unwrap_or_default();
        let refusal = if code < 400 { String::new() } else { format!(" ({code})") };
        *self.sorts.entry(format!("{verb} {resource}{part}{refusal}")).or_default() += 1;
    }
}
