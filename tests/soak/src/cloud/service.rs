//! The API of the simulated cloud: a Unix socket, with one JSON line each way and with random faults.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    time::sleep,
};

use super::{Cloud, InstanceTags, Phase};
use crate::scenarios::seeded_rng;

/// How long it takes somebody to fix a permission.
const PERMISSION_FIX_TIME: Duration = Duration::from_secs(2);

#[derive(Deserialize, Serialize)]
pub(crate) enum Call {
    Create(InstanceTags),
    Observe(InstanceTags),
    Delete(InstanceTags),
    /// The answer is an empty line, and then the name of each object whose instance changes.
    Subscribe,
}

#[derive(Deserialize, Serialize)]
pub(crate) enum Answer {
    /// With its provider ID.
    Found(Phase, Option<String>),
    NotFound,
    Failed,
    Denied,
}

#[derive(Clone, Copy)]
enum CallFault {
    Unavailable,
    Denial,
    LostReply,
    /// The call takes effect, and the answer comes from a replica that is behind.
    StaleRead,
}

impl CallFault {
    fn random(rng: &mut Rng) -> Option<Self> {
        match rng.u32(..100) {
            0..3 => Some(Self::Unavailable),
            3 => Some(Self::Denial),
            4..7 => Some(Self::LostReply),
            7 => Some(Self::StaleRead),
            _ => None,
        }
    }
}

impl Cloud {
    pub(crate) async fn serve(self, listener: UnixListener) -> Result<()> {
        let mut rng = seeded_rng(self.seed, "mishaps");
        loop {
            let (stream, _) = listener.accept().await?;
            self.tasks.spawn(self.clone().handle_connection(stream, CallFault::random(&mut rng)));
        }
    }

    /// A controller may be killed at any point of this, which is no fault.
    async fn handle_connection(self, stream: UnixStream, fault: Option<CallFault>) -> Result<()> {
        let (mut stream, mut line) = (BufReader::new(stream), String::new());
        if stream.read_line(&mut line).await.is_err() || !line.ends_with('\n') {
            return Ok(());
        }
        let call = serde_json::from_str(&line)?;
        let (Call::Create(tags) | Call::Observe(tags) | Call::Delete(tags)) = &call else {
            let (mut changes, mut name) = (self.changes.subscribe(), String::new());
            while stream.write_all((name + "\n").as_bytes()).await.is_ok() {
                name = changes.recv().await?;
            }
            return Ok(());
        };
        let answer = match fault {
            None => self.answer(&call).await?,
            Some(CallFault::Unavailable) => Answer::Failed,
            Some(CallFault::Denial) => Answer::Denied,
            Some(CallFault::LostReply) => self.answer(&call).await.map(|_| Answer::Failed)?,
            Some(CallFault::StaleRead) => self.answer(&call).await.map(|_| Answer::NotFound)?,
        };
        fault.inspect(|_| self.faults.count("actuator errors"));
        let _ = stream.write_all((serde_json::to_string(&answer)? + "\n").as_bytes()).await;
        if matches!(answer, Answer::Denied) {
            sleep(PERMISSION_FIX_TIME).await;
            self.notify(&tags.machine);
        }
        Ok(())
    }

    async fn answer(&self, call: &Call) -> Result<Answer> {
        let instance = match call {
            Call::Create(tags) => Some(self.create(tags)),
            Call::Observe(tags) => self.instances.lock().get(&tags.token).cloned(),
            Call::Delete(tags) => Some(self.delete(&tags.token).await?),
            Call::Subscribe => None,
        };
        Ok(match instance {
            None => Answer::NotFound,
            Some(None) => Answer::Found(Phase::Gone, None),
            Some(Some(it)) => Answer::Found(it.phase(), it.provider_id.get().cloned()),
        })
    }
}
